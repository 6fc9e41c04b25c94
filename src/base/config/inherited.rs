//! The settings that come with data, from Kafka's file in an import or from the catalog in a restore:
//! those that decide how long things are kept, and the other defaults of topics.

use std::path::Path;

use super::{
    BrokerConfig, Config, ConfigError, Defaults, Given, LogConfig, Origin, Overrides, Values, table,
};

/// Beside the defaults of topic settings.
const LIFETIMES: [&str; 4] = [
    "log.cleaner.enable",
    "offsets.retention.minutes",
    "producer.id.expiration.ms",
    "transactional.id.expiration.ms",
];
/// A file with none of these is not a broker's, and would pass for one that has every default.
const BROKERS_MARKS: [&str; 6] =
    ["log.dirs", "log.dir", "node.id", "broker.id", "process.roles", "zookeeper.connect"];

/// Kafka's `server.properties`.
pub struct KafkaConfig {
    pub inherited: Overrides,
    values: Values,
}

impl KafkaConfig {
    /// Refuses a file that is not that of the node with this id.
    pub fn read(path: &Path, node_id: i32) -> Result<Self, ConfigError> {
        let mut config = Config::new();
        config.read_file(path)?;
        let (values, mut inherited) = (config.unchecked(), Overrides::new());
        if BROKERS_MARKS.iter().all(|key| values.given(key).is_none()) {
            return Err(ConfigError::NotABrokers(path.into()));
        }
        let is_other = |id: &str| id.parse().is_ok_and(|id: i32| id >= 0 && id != node_id);
        if let Some(key) =
            ["node.id", "broker.id"].iter().find(|key| values.given(key).is_some_and(is_other))
        {
            let problem =
                format!("is not node {node_id}, whose data this is; give that node's file");
            return Err(values.error(key, problem));
        }
        for given @ Given { key, value, .. } in values.all() {
            let Some(kind) = setting(key).map(|it| it.kind) else { continue };
            let invalid = || given.error(format!("is not valid: expected {kind}"));
            inherited.insert(key.clone(), kind.normalise(value).ok_or_else(invalid)?);
        }
        Ok(Self { inherited, values })
    }

    pub fn given(&self, key: &str) -> Option<&str> {
        self.values.given(key)
    }
}

fn setting(key: &str) -> Option<&'static table::Setting> {
    table::broker(key)
        .filter(|_| LIFETIMES.contains(&key) || table::topic_with_synonym(key).is_some())
}

/// For what has been stored.
pub fn can_inherit(settings: &Overrides) -> bool {
    settings.iter().all(|(key, value)| {
        setting(key).is_some_and(|it| it.kind.normalise(value).as_ref() == Some(value))
    })
}

impl BrokerConfig {
    /// Its settings that travel with its data.
    pub fn inheritable(&self) -> Overrides {
        let normal = |Given { key, value, .. }: &Given| {
            Some((key.clone(), setting(key)?.kind.normalise(value)?))
        };
        self.values.all().filter_map(normal).collect()
    }

    /// Whether one of the `last` start's settings is missing now, and what takes its place would
    /// delete more. A setting that is given with another value, under any of its names, is the operator's decision.
    pub fn has_lost_retention(&self, inherited: &Overrides, last: &Overrides) -> bool {
        let (given, mut before) = (self.inheritable(), self.values.clone());
        let is_new =
            |name: &str| given.get(name).is_some_and(|value| last.get(name) != Some(value));
        for (key, value) in last.iter().filter(|(key, _)| !given.contains_key(*key)) {
            let synonyms = table::topic_with_synonym(key).map_or(&[][..], |topic| topic.synonyms);
            if !synonyms.iter().any(|synonym| is_new(synonym.name)) {
                before.add(Given {
                    key: key.clone(),
                    value: value.clone(),
                    origin: Origin::Import,
                });
            }
        }
        let [now, before] = [&self.values, &before].map(|it| kept_for(it.inheriting(inherited)));
        now.into_iter().zip(before).any(|(now, before)| now < before)
    }
}

/// How much each of the broker's defaults keeps. More is safer in each.
fn kept_for(values: Values) -> Vec<u64> {
    let mut kept = vec![
        values.get("offsets.retention.minutes"),
        values.get("transactional.id.expiration.ms"),
        u64::from(!values.get::<bool>("log.cleaner.enable")),
    ];
    let defaults = Defaults::new(values);
    // A topic may have its own policy, and still take its limits from the broker.
    for overrides in [Overrides::new(), [("cleanup.policy".into(), "delete".into())].into()] {
        let log = LogConfig::resolve(&overrides, &defaults);
        kept.extend([
            log.retention_ms.map_or(u64::MAX, i64::cast_unsigned),
            log.retention_bytes.unwrap_or(u64::MAX),
            log.delete_retention_ms.cast_unsigned(),
            log.min_compaction_lag_ms.cast_unsigned(),
        ]);
    }
    kept
}

impl Values {
    /// With each of `inherited` that is not given, under any of its names.
    pub fn inheriting(&self, inherited: &Overrides) -> Self {
        let is_given = |key: &str| match table::topic_with_synonym(key) {
            Some(topic) => topic.synonyms.iter().any(|it| self.given(it.name).is_some()),
            None => self.given(key).is_some(),
        };
        let mut values = self.clone();
        for (key, value) in inherited.iter().filter(|(key, _)| !is_given(key)) {
            values.add(Given { key: key.clone(), value: value.clone(), origin: Origin::Import });
        }
        values
    }
}
