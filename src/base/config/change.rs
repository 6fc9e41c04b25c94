//! Settings that arrive in requests: which may be set, to what, and how lists are edited.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::kind::{ConfigType, list};
use super::table::{self, Setting};
use super::unknown_keys::is_kafka_setting;
use super::{Defaults, LogConfig, Overrides};

/// The longest string that a response can carry. Appending could otherwise go on without end.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

/// The type of resource whose settings are changed, which decides the table that a key is looked up
/// in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConfigResourceType {
    Topic,
    Group,
    Broker,
}

/// An operation of IncrementalAlterConfigs. `Append` and `Subtract` take a list, and edit one.
pub enum AlterConfigOp {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}

/// Why a change of settings is refused. The text is sent to the client.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AlterConfigError {
    #[error("Unknown {subject} config name: {key}{}", hint(*.meant))]
    Unknown { subject: &'static str, key: String, meant: Option<&'static str> },
    #[error("Null value not supported for {0}")]
    Null(String),
    #[error("Invalid value {value} for configuration {key}: expected {kind}")]
    BadValue { key: &'static str, value: String, kind: ConfigType },
    #[error("The value of {0} would be longer than {MAX_VALUE_BYTES} bytes")]
    TooLong(&'static str),
    #[error("remote.storage.enable must be false: sapwood has no tiered storage")]
    RemoteStorage,
    #[error(
        "Cannot update these configs dynamically: [{0}]. Only the defaults of topic settings, \
         under their first broker name, change while running"
    )]
    Static(String),
    #[error("Cannot append to or subtract from {0}: it is not a list")]
    NotAList(&'static str),
    #[error(
        "min.compaction.lag.ms ({min}) would exceed max.compaction.lag.ms ({max}); lower the one \
         or raise the other"
    )]
    LagsCross { min: i64, max: i64 },
    #[error(
        "{key} must be from {} to {}, as the broker's group.consumer.min and group.consumer.max \
         settings have it", .bounds.start(), .bounds.end()
    )]
    OutOfBounds { key: &'static str, bounds: RangeInclusive<i32> },
    #[error("consumer.heartbeat.interval.ms must be less than consumer.session.timeout.ms")]
    SlowHeartbeat,
}

fn hint(meant: Option<&str>) -> String {
    meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default()
}

/// Checks each of a new topic's settings.
pub fn check_overrides<'a>(
    given: impl Iterator<Item = (&'a str, Option<&'a str>)>,
) -> Result<Overrides, AlterConfigError> {
    let mut overrides = Overrides::new();
    for (key, value) in given {
        let value = value.ok_or_else(|| AlterConfigError::Null(key.into()))?;
        AlterConfigOp::Set(value.into()).apply(ConfigResourceType::Topic, key, &mut overrides)?;
    }
    Ok(overrides)
}

/// Checks that the minimum compaction lag does not exceed the maximum, in a topic with `overrides`.
pub fn check_compaction_lags(
    overrides: &Overrides,
    defaults: &Defaults,
) -> Result<(), AlterConfigError> {
    let config = LogConfig::resolve(overrides, defaults);
    let LogConfig { min_compaction_lag_ms: min, max_compaction_lag_ms: max, .. } = config;
    if min > max { Err(AlterConfigError::LagsCross { min, max }) } else { Ok(()) }
}

impl AlterConfigOp {
    /// Applies the operation to `key` in `overrides`, and stores the result in its normal form.
    pub fn apply(
        &self,
        subject: ConfigResourceType,
        key: &str,
        overrides: &mut Overrides,
    ) -> Result<(), AlterConfigError> {
        let (Self::Set(operand) | Self::Append(operand) | Self::Subtract(operand)) = self else {
            // Any name will do, as in Kafka: tools clear settings that they may never have set.
            overrides.remove(key);
            return Ok(());
        };
        let setting = subject.changeable(key)?;
        // A list starts from the built-in default, not from the broker's value, as in Kafka.
        let old = overrides.get(key).map(String::as_str).or(setting.default).unwrap_or_default();
        let value = match self {
            Self::Set(_) | Self::Delete => operand.clone(),
            _ if !setting.kind.is_list() => return Err(AlterConfigError::NotAList(setting.name)),
            Self::Append(_) => without(list(old).chain(list(operand)), BTreeSet::new()),
            Self::Subtract(_) => without(list(old), list(operand).collect()),
        };
        overrides.insert(key.into(), check_value(setting, value)?);
        Ok(())
    }
}

impl ConfigResourceType {
    /// Whether `overrides` could have been accepted for such a resource. The catalog checks its
    /// stored records with this, so a later version must not narrow what a setting takes.
    pub fn can_have(self, overrides: &Overrides) -> bool {
        let kind = |key| self.changeable(key).map(|setting| setting.kind);
        overrides.iter().all(|(key, value)| kind(key).is_ok_and(|kind| kind.is_normal(value)))
    }

    /// The setting called `key`, if a request may change it.
    fn changeable(self, key: &str) -> Result<&'static Setting, AlterConfigError> {
        let (subject, settings) = match self {
            Self::Topic => ("topic", table::TOPIC),
            Self::Group => ("group", table::GROUP),
            Self::Broker => ("broker", &table::ALL_BROKER[..]),
        };
        let is_broker = self == Self::Broker;
        let found = settings.iter().find(|setting| setting.name == key);
        if is_broker && !table::is_dynamic(key) && (found.is_some() || is_kafka_setting(key)) {
            return Err(AlterConfigError::Static(key.into()));
        }
        found.ok_or_else(|| {
            let synonym = table::topic(key).filter(|_| is_broker).and_then(Setting::broker_name);
            let meant = synonym.or(table::closest(key, settings.iter().map(|known| known.name)));
            AlterConfigError::Unknown { subject, key: key.into(), meant }
        })
    }
}

/// Joins `items`, leaving out repeats and the `unwanted`.
fn without<'a>(items: impl Iterator<Item = &'a str>, mut unwanted: BTreeSet<&'a str>) -> String {
    items.filter(|item| unwanted.insert(item)).collect::<Vec<_>>().join(",")
}

/// Returns `value` in its normal form, if the setting takes it.
fn check_value(setting: &Setting, value: String) -> Result<String, AlterConfigError> {
    let &Setting { name: key, kind, .. } = setting;
    let normal = kind.normalise(&value).filter(|normal| fits(key, normal));
    let normal = normal.ok_or(AlterConfigError::BadValue { key, value, kind })?;
    if key == "remote.storage.enable" && normal == "true" {
        return Err(AlterConfigError::RemoteStorage);
    }
    if normal.len() > MAX_VALUE_BYTES { Err(AlterConfigError::TooLong(key)) } else { Ok(normal) }
}

/// Whether `value` keeps the rules that a [`ConfigType`] cannot express.
fn fits(key: &str, value: &str) -> bool {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    let pair = |item: &str| item.split_once(':').is_some_and(|(a, b)| is_number(a) && is_number(b));
    match key {
        "compression.gzip.level" => value != "0",
        _ if key.ends_with("throttled.replicas") => value == "*" || list(value).all(pair),
        _ => true,
    }
}

#[cfg(test)]
impl LogConfig {
    pub fn with(settings: &[(&str, &str)]) -> Self {
        let overrides = check_overrides(settings.iter().map(|&(key, value)| (key, Some(value))));
        Self::resolve(&overrides.unwrap(), &Defaults::default())
    }
}
