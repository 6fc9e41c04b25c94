//! The broker-wide layers of settings under a topic's overrides, and which of them gives each
//! value. From the strongest, they are this broker's dynamic settings, the cluster's dynamic
//! defaults, the static settings and the table's defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ConfigValues;
use super::table::{self, Setting};

/// The dynamic settings of a topic, a group, a broker or the cluster, checked and in normal form.
pub type Overrides = BTreeMap<String, String>;

/// Where a value comes from, numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigSource {
    Topic = 1,
    Broker = 2,
    Cluster = 3,
    Static = 4,
    Default = 5,
    Group = 8,
}

/// The broker-wide layers, strongest first.
const BROKER_WIDE: [ConfigSource; 4] =
    [ConfigSource::Broker, ConfigSource::Cluster, ConfigSource::Static, ConfigSource::Default];

/// Whether a dynamic broker setting is for this broker, or is a default for the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DynamicScope {
    Broker,
    Cluster,
}

/// The settings that a topic has unless it overrides them.
#[derive(Clone, Default)]
pub struct Defaults {
    /// Indexed by `DynamicScope`.
    dynamic: [Overrides; 2],
    static_config: ConfigValues,
}

/// One layer's value for a setting, under one of its names.
#[derive(Clone, Copy)]
pub struct ConfigSynonym<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: ConfigSource,
}

/// A setting as DescribeConfigs shows it.
pub struct ConfigDescription<'a> {
    pub setting: &'static Setting,
    pub value: Option<String>,
    /// The values that the layers have for it, strongest first.
    pub synonyms: Vec<ConfigSynonym<'a>>,
    pub read_only: bool,
}

impl ConfigDescription<'_> {
    pub fn source(&self) -> ConfigSource {
        self.synonyms.first().map_or(ConfigSource::Default, |strongest| strongest.source)
    }
}

impl Defaults {
    pub fn new(static_config: ConfigValues) -> Self {
        Self { static_config, ..Self::default() }
    }

    pub fn producer_expiry_ms(&self) -> i64 {
        self.static_config.get("producer.id.expiration.ms")
    }

    pub fn retention_check_interval(&self) -> Duration {
        self.static_config.millis("log.retention.check.interval.ms")
    }

    /// How often compaction looks for work, or `None` if it is turned off.
    pub fn cleaner_backoff(&self) -> Option<Duration> {
        let has_cleaner: bool = self.static_config.get("log.cleaner.enable");
        has_cleaner.then(|| self.static_config.millis("log.cleaner.backoff.ms"))
    }

    /// The most that one shard's journal takes.
    pub fn journal_bytes(&self) -> u64 {
        self.static_config.get("sapwood.journal.bytes")
    }

    /// The settings that requests have made for `scope`.
    pub fn dynamic(&self, scope: DynamicScope) -> &Overrides {
        &self.dynamic[scope as usize]
    }

    /// Replaces the dynamic settings of `scope`.
    #[must_use]
    pub fn with(mut self, scope: DynamicScope, overrides: Overrides) -> Self {
        self.dynamic[scope as usize] = overrides;
        self
    }

    /// Adds the `inherited` settings where no static one is given.
    #[must_use]
    pub fn inheriting(self, inherited: &Overrides) -> Self {
        Self { static_config: self.static_config.inheriting(inherited), ..self }
    }

    /// The value in force for a setting of a topic that has `overrides`, and its source. As in
    /// Kafka, a stronger synonym wins whichever layer has it.
    pub fn lookup(&self, overrides: &Overrides, setting: &Setting) -> (String, ConfigSource) {
        if let Some(value) = overrides.get(setting.name) {
            return (value.clone(), ConfigSource::Topic);
        }
        for synonym in setting.synonyms {
            let given = [ConfigSource::Broker, ConfigSource::Cluster, ConfigSource::Static];
            let found = given.into_iter().find_map(|source| self.layer(source, synonym.name));
            let Some(ConfigSynonym { value, source, .. }) = found else { continue };
            return match value.parse::<i64>() {
                // A negative number means "no limit" in any unit.
                Ok(number @ 0..) => (number.saturating_mul(synonym.scale).to_string(), source),
                _ => (value.to_owned(), source),
            };
        }
        (setting.default.unwrap_or_default().to_owned(), ConfigSource::Default)
    }

    /// Describes a setting of a topic or a group, whichever `source` says has these `overrides`.
    pub fn describe_resource<'a>(
        &'a self,
        source: ConfigSource,
        overrides: &'a Overrides,
        setting: &'static Setting,
    ) -> ConfigDescription<'a> {
        let own = overrides.get(setting.name);
        let own = own.map(|value| ConfigSynonym { name: setting.name, value, source });
        let mut synonyms = Vec::from_iter(own);
        synonyms.extend(setting.broker_name().into_iter().flat_map(|name| self.synonyms(name)));
        let (value, _) = self.lookup(overrides, setting);
        ConfigDescription { setting, value: Some(value), synonyms, read_only: false }
    }

    /// Describes a broker setting. For the cluster it is `None` unless a default has been set,
    /// since Kafka lists only those.
    pub fn describe_broker(
        &self,
        scope: DynamicScope,
        setting: &'static Setting,
    ) -> Option<ConfigDescription<'_>> {
        let name = setting.name;
        let synonyms = match scope {
            DynamicScope::Cluster => vec![self.layer(ConfigSource::Cluster, name)?],
            DynamicScope::Broker => self.synonyms(name),
        };
        let value = synonyms.first().map(|strongest| strongest.value.to_owned());
        Some(ConfigDescription { setting, value, synonyms, read_only: !table::is_dynamic(name) })
    }

    /// Each layer's values for the broker setting `name`, and for the other names that supply the
    /// same topic setting. Kafka starts the list at the first value of `name` itself. So with only
    /// `log.roll.hours` set, `segment.ms` takes its value, lists nothing, and is called a default.
    fn synonyms(&self, name: &'static str) -> Vec<ConfigSynonym<'_>> {
        let names = table::topic_with_synonym(name).map_or(vec![name], |_| table::names_of(name));
        let in_layer = |source| names.iter().filter_map(move |name| self.layer(source, name));
        BROKER_WIDE.into_iter().flat_map(in_layer).skip_while(|found| found.name != name).collect()
    }

    /// The value that one layer has under `name`, if any.
    fn layer(&self, source: ConfigSource, name: &'static str) -> Option<ConfigSynonym<'_>> {
        let dynamic = |scope| self.dynamic(scope).get(name).map(String::as_str);
        let value = match source {
            ConfigSource::Topic | ConfigSource::Group => None,
            ConfigSource::Broker => dynamic(DynamicScope::Broker),
            ConfigSource::Cluster => dynamic(DynamicScope::Cluster),
            ConfigSource::Static => self.static_config.given(name),
            ConfigSource::Default => table::broker(name)?.default,
        };
        value.map(|value| ConfigSynonym { name, value, source })
    }
}
