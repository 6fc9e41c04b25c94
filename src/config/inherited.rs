//! The settings that an import takes over from Kafka's file: those that decide how long things are
//! kept, and the other defaults of topics.

use std::path::Path;

use super::{Config, ConfigError, Given, Origin, Overrides, Values, table};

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

impl Values {
    /// With each of `inherited` that is not given, under any of its names.
    pub(super) fn inheriting(&self, inherited: &Overrides) -> Self {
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
