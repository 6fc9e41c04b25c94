//! Inherited settings: the broker settings that travel with a data directory.
//!
//! They are the defaults of topic settings, and the others that decide how long things are kept. An
//! import takes them from Kafka's file, and a restore from the last start that the catalog
//! recorded. Without them, a broker started with no file would apply seven days' retention to data
//! that was meant to be kept for longer. A setting that the broker is given wins over an inherited
//! one.

use std::path::Path;

use super::{
    BrokerConfig, Config, ConfigEntry, ConfigError, ConfigType, ConfigValues, Defaults, LogConfig,
    Origin, Overrides, Result, table,
};

/// The settings that are inherited besides the defaults of topic settings.
const LIFETIMES: [&str; 4] = [
    "log.cleaner.enable",
    "offsets.retention.minutes",
    "producer.id.expiration.ms",
    "transactional.id.expiration.ms",
];
/// A file with none of these is not a broker's, and would pass for one that has every default.
const BROKER_KEYS: [&str; 6] =
    ["log.dirs", "log.dir", "node.id", "broker.id", "process.roles", "zookeeper.connect"];

/// The `server.properties` of a Kafka node that is being imported.
pub struct KafkaConfig {
    /// Those of its settings that can be inherited.
    pub inherited: Overrides,
    values: ConfigValues,
}

impl KafkaConfig {
    /// Reads the file, and refuses it if it is not that of the node with this id.
    pub fn read(path: &Path, node_id: i32) -> Result<Self> {
        let mut config = Config::new();
        config.read_file(path)?;
        let values = config.unchecked();
        if BROKER_KEYS.iter().all(|key| values.given(key).is_none()) {
            return Err(ConfigError::NotServerProperties(path.into()));
        }
        for entry in ["node.id", "broker.id"].into_iter().filter_map(|key| values.find(key)) {
            if entry.value.parse().is_ok_and(|id: i32| id >= 0 && id != node_id) {
                let problem = format!("is not node {node_id}, whose data this is");
                return Err(entry.error(problem + "; give that node's file"));
            }
        }
        let mut inherited = Overrides::new();
        for entry @ ConfigEntry { key, value, .. } in values.all() {
            let Some(kind) = inheritable_kind(key) else { continue };
            let invalid = || entry.invalid(format!("expected {kind}"));
            inherited.insert(key.clone(), kind.normalise(value).ok_or_else(invalid)?);
        }
        Ok(Self { inherited, values })
    }

    pub fn given(&self, key: &str) -> Option<&str> {
        self.values.given(key)
    }
}

/// The type of the setting called `key`, if that is one that can be inherited.
fn inheritable_kind(key: &str) -> Option<ConfigType> {
    let is_inheritable = LIFETIMES.contains(&key) || table::topic_with_synonym(key).is_some();
    table::broker(key).filter(|_| is_inheritable).map(|setting| setting.kind)
}

/// Whether all of `settings` can be inherited. The catalog checks its stored records with this.
pub fn can_inherit(settings: &Overrides) -> bool {
    settings
        .iter()
        .all(|(key, value)| inheritable_kind(key).is_some_and(|kind| kind.is_normal(value)))
}

impl BrokerConfig {
    /// Those of the broker's settings that travel with its data.
    pub fn inheritable(&self) -> Overrides {
        let normal = |ConfigEntry { key, value, .. }: &ConfigEntry| {
            Some((key.clone(), inheritable_kind(key)?.normalise(value)?))
        };
        self.values.all().filter_map(normal).collect()
    }

    /// Whether one of the `last` start's settings is missing now, and what takes its place would
    /// delete more. A setting that is given with another value, under any of its names, is the
    /// operator's decision.
    pub fn has_lost_retention(&self, inherited: &Overrides, last: &Overrides) -> bool {
        let given = self.inheritable();
        let is_new = |name| given.get(name).is_some_and(|value| last.get(name) != Some(value));
        // The settings as they would be if none of the last start's had gone missing.
        let mut intact = self.values.clone();
        for (key, value) in last.iter().filter(|(key, _)| !given.contains_key(*key)) {
            if !table::names_of(key).into_iter().any(is_new) {
                intact.add(ConfigEntry::new(key, value, Origin::Import));
            }
        }
        let now = retention_limits(self.values.inheriting(inherited));
        let before = retention_limits(intact.inheriting(inherited));
        now.into_iter().zip(before).any(|(now, before)| now < before)
    }
}

/// Each limit that the broker-wide settings put on what is kept. A greater number always keeps
/// more.
fn retention_limits(values: ConfigValues) -> Vec<u64> {
    let mut kept = vec![
        values.get("offsets.retention.minutes"),
        values.get("transactional.id.expiration.ms"),
        u64::from(!values.get::<bool>("log.cleaner.enable")),
    ];
    let defaults = Defaults::new(values);
    // A topic may have its own policy, and still take its limits from the broker.
    let plain = LogConfig::resolve(&Overrides::new(), &defaults);
    for log in [plain, LogConfig::with_delete_policy(&defaults)] {
        kept.extend([
            log.retention_ms.map_or(u64::MAX, i64::cast_unsigned),
            log.retention_bytes.unwrap_or(u64::MAX),
            log.delete_retention_ms.cast_unsigned(),
            log.min_compaction_lag_ms.cast_unsigned(),
        ]);
    }
    kept
}
