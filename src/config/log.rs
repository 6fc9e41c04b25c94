//! A topic's settings: its own overrides, else the broker's, else the defaults.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::Values;
use super::kind::{Kind, list};
use super::table::{self, Setting};

/// A topic's own settings, checked.
pub type Overrides = BTreeMap<String, String>;

/// Where a value comes from, numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Static = 4,
    Default = 5,
}

/// What a partition's log goes by.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    pub segment_bytes: usize,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: usize,
    pub index_interval_bytes: usize,
    pub max_message_bytes: usize,
    pub max_decompressed_record_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// A codec's name, or `producer`.
    pub compression: &'static str,
    pub gzip_level: i32,
    pub zstd_level: i32,
    pub compact: bool,
    /// `None` if the policy is not `delete` or the limit is off, as for `retention_bytes`.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub file_delete_delay_ms: u64,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_dirty_ratio: f64,
    /// Whether the policy includes `delete`.
    pub delete: bool,
}

impl LogConfig {
    pub fn resolve(overrides: &Overrides, broker: &Values) -> Self {
        let topic = Resolver { overrides, broker };
        let policy = |wanted| list(&topic.get::<String>("cleanup.policy")).any(|it| it == wanted);
        let limit = |name| Some(topic.get::<i64>(name)).filter(|it| *it >= 0 && policy("delete"));
        Self {
            segment_bytes: topic.get("segment.bytes"),
            segment_ms: topic.get("segment.ms"),
            segment_jitter_ms: topic.get("segment.jitter.ms"),
            segment_index_bytes: topic.get("segment.index.bytes"),
            index_interval_bytes: topic.get("index.interval.bytes"),
            max_message_bytes: topic.get("max.message.bytes"),
            max_decompressed_record_bytes: topic.get("max.decompressed.message.bytes"),
            log_append_time: topic.choice("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: topic.get("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: topic.get("message.timestamp.after.max.ms"),
            compression: topic.choice("compression.type"),
            gzip_level: topic.get("compression.gzip.level"),
            zstd_level: topic.get("compression.zstd.level"),
            compact: policy("compact"),
            retention_ms: limit("retention.ms"),
            retention_bytes: limit("retention.bytes").map(i64::cast_unsigned),
            file_delete_delay_ms: topic.get("file.delete.delay.ms"),
            delete_retention_ms: topic.get("delete.retention.ms"),
            min_compaction_lag_ms: topic.get("min.compaction.lag.ms"),
            max_compaction_lag_ms: topic.get("max.compaction.lag.ms"),
            min_dirty_ratio: topic.get("min.cleanable.dirty.ratio"),
            delete: policy("delete"),
        }
    }

    #[cfg(test)]
    pub fn with(settings: &[(&str, &str)]) -> Self {
        let overrides = check_overrides(settings.iter().map(|&(key, value)| (key, Some(value))));
        Self::resolve(&overrides.unwrap(), &Values::default())
    }
}

/// Every topic setting with the value in force and its source.
pub fn describe_topic<'a>(
    overrides: &'a Overrides,
    broker: &'a Values,
) -> impl Iterator<Item = (&'static str, String, Source)> + 'a {
    table::TOPIC.iter().map(move |setting| {
        let (value, source) = Resolver { overrides, broker }.lookup(setting);
        (setting.name, value, source)
    })
}

/// Checks a topic's settings. The error is a sentence for whoever sent them.
pub fn check_overrides<'a>(
    given: impl Iterator<Item = (&'a str, Option<&'a str>)>,
) -> Result<Overrides, String> {
    let mut overrides = Overrides::new();
    for (key, value) in given {
        let setting = table::topic(key).ok_or_else(|| {
            let meant = table::closest(key, table::TOPIC.iter().map(|setting| setting.name));
            let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
            format!("Unknown topic config name: {key}{hint}")
        })?;
        let value = value.ok_or_else(|| format!("Null value not supported for {key}"))?;
        let normal = setting.kind.normalise(value).filter(|normal| fits(key, normal));
        let normal = normal.ok_or_else(|| {
            format!("Invalid value {value} for configuration {key}: expected {}", setting.kind)
        })?;
        if (key, normal.as_str()) == ("remote.storage.enable", "true") {
            return Err(format!("{key} must be false: sapwood has no tiered storage"));
        }
        overrides.insert(key.into(), normal);
    }
    Ok(overrides)
}

/// The rules that a [`Kind`] cannot express.
fn fits(key: &str, value: &str) -> bool {
    let pair = |item: &str| {
        item.split_once(':').is_some_and(|(a, b)| a.parse::<u32>().and(b.parse::<u32>()).is_ok())
    };
    match key {
        "compression.gzip.level" => value != "0",
        _ if key.ends_with("throttled.replicas") => value == "*" || list(value).all(pair),
        _ => true,
    }
}

struct Resolver<'a> {
    overrides: &'a Overrides,
    broker: &'a Values,
}

impl Resolver<'_> {
    fn lookup(&self, setting: &Setting) -> (String, Source) {
        if let Some(value) = self.overrides.get(setting.name) {
            return (value.clone(), Source::Topic);
        }
        for synonym in setting.synonyms {
            let Some(value) = self.broker.given(synonym.name) else { continue };
            let value = match value.parse::<i64>() {
                // A negative number means "no limit" in any unit.
                Ok(number @ 0..) => number.saturating_mul(synonym.scale).to_string(),
                _ => value.to_owned(),
            };
            return (value, Source::Static);
        }
        (setting.default.unwrap_or_default().to_owned(), Source::Default)
    }

    fn get<T: FromStr>(&self, name: &str) -> T {
        let (value, _) = self.lookup(table::topic(name).expect("the name is in the table"));
        value.parse().ok().expect("the value was checked against its kind")
    }

    fn choice(&self, name: &str) -> &'static str {
        let value: String = self.get(name);
        match table::topic(name).map(|setting| setting.kind) {
            Some(Kind::OneOf(choices)) => choices.iter().find(|it| **it == value).unwrap_or(&""),
            _ => unreachable!("{name} is not a choice"),
        }
    }
}
