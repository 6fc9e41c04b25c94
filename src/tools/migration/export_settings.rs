//! The settings that an exported topic is to have in Kafka.
//!
//! Those that decide a deletion are always among them, even at their defaults, since Kafka's own
//! defaults may be others.

use super::import_settings::{
    BY_SIZE, BY_TIME, COMPACTION_OFF, MAX_LAG, MIN_LAG, POLICY, RETENTION_OFF,
};
use crate::base::config::{ConfigSource, Defaults, DynamicScope, LogConfig, Overrides, table};
use crate::catalog::{Snapshot, Topic};

/// The smallest `segment.bytes` that Kafka 4.1 accepts.
const MIN_SEGMENT_BYTES: usize = 1 << 20;
const RETENTION: [&str; 3] = [POLICY, BY_TIME, BY_SIZE];
const COMPACTION: [&str; 3] = [MIN_LAG, MAX_LAG, "delete.retention.ms"];

pub struct ExportSettings {
    /// The defaults of topic settings, as the broker's last start had them.
    defaults: Defaults,
    /// Whether the broker itself would apply retention now. If it would wait for its operator, so
    /// must Kafka.
    pub expires: bool,
    /// Whether the broker itself would compact now.
    compacts: bool,
}

impl ExportSettings {
    pub fn of(catalog: &Snapshot, has_been_served: bool) -> Self {
        let settings = if catalog.is_new_import {
            &catalog.inherited_settings
        } else {
            &catalog.last_settings
        };
        let mut defaults = Defaults::default().inheriting(settings);
        for scope in [DynamicScope::Cluster, DynamicScope::Broker] {
            defaults = defaults.with(scope, catalog.defaults.dynamic(scope).clone());
        }
        // The settings in force are not known for a backup, which would hold expiry at its first
        // start, or for a directory of release 0.1, which has no `stored_at` and no settings.
        let is_known =
            catalog.is_new_import || (has_been_served && catalog.expiry.stored_at.is_some());
        let expires = is_known && catalog.expiry.reason().is_none();
        let has_cleaner = settings.get("log.cleaner.enable").is_none_or(|value| value != "false");
        Self { defaults, expires, compacts: expires && has_cleaner }
    }

    /// The overrides with which Kafka is to create `topic`.
    pub fn of_topic(&self, topic: &Topic) -> Overrides {
        let config = LogConfig::resolve(&topic.overrides, &self.defaults);
        let mut settings = Overrides::new();
        for setting in table::TOPIC.iter().filter(|setting| setting.effect.is_some()) {
            let (mut value, source) = self.defaults.lookup(&topic.overrides, setting);
            if setting.name == "segment.bytes" {
                value = config.segment_bytes.max(MIN_SEGMENT_BYTES).to_string();
            }
            if source != ConfigSource::Default || decides_deletion(setting.name, &config) {
                settings.insert(setting.name.into(), value);
            }
        }
        if !self.expires {
            settings.extend(RETENTION_OFF.map(|(key, off)| (key.into(), off.into())));
        }
        if config.compact && !self.compacts {
            settings.extend(COMPACTION_OFF.map(|(key, off)| (key.into(), off.into())));
        }
        settings
    }

    /// Whether a topic with the settings `in_kafka` deletes no more than `topic` would here.
    pub fn is_kept_by(&self, topic: &Topic, in_kafka: &Overrides) -> bool {
        let config = LogConfig::resolve(&topic.overrides, &self.defaults);
        let is_off =
            |setting| RETENTION_OFF.contains(&setting) || COMPACTION_OFF.contains(&setting);
        let ours = self.of_topic(topic);
        let mut decisive = ours.iter().filter(|(key, _)| decides_deletion(key, &config));
        decisive.all(|(key, ours)| {
            in_kafka.get(key).is_some_and(|theirs| theirs == ours || is_off((key, theirs)))
        })
    }
}

fn decides_deletion(key: &str, config: &LogConfig) -> bool {
    RETENTION.contains(&key) || (config.compact && COMPACTION.contains(&key))
}
