//! A topic's settings: its own overrides, else the broker's, else the defaults.

use std::str::FromStr;

use super::kind::{ConfigType, list};
use super::{Defaults, Overrides, table};

/// The settings in force for a topic's logs.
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
    /// Whether the cleanup policy includes `compact`.
    pub compact: bool,
    /// This and `retention_bytes` are `None` if the limit is off, or the policy lacks `delete`.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub file_delete_delay_ms: u64,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_dirty_ratio: f64,
    /// Whether the cleanup policy includes `delete`.
    pub delete: bool,
}

impl LogConfig {
    pub fn resolve(overrides: &Overrides, defaults: &Defaults) -> Self {
        let topic = Resolver { overrides, defaults };
        let policies: String = topic.get("cleanup.policy");
        let delete = list(&policies).any(|policy| policy == "delete");
        let limit = |name| Some(topic.get::<i64>(name)).filter(|limit| delete && *limit >= 0);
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
            compact: list(&policies).any(|policy| policy == "compact"),
            retention_ms: limit("retention.ms"),
            retention_bytes: limit("retention.bytes").map(i64::cast_unsigned),
            file_delete_delay_ms: topic.get("file.delete.delay.ms"),
            delete_retention_ms: topic.get("delete.retention.ms"),
            min_compaction_lag_ms: topic.get("min.compaction.lag.ms"),
            max_compaction_lag_ms: topic.get("max.compaction.lag.ms"),
            min_dirty_ratio: topic.get("min.cleanable.dirty.ratio"),
            delete,
        }
    }

    /// The settings of a topic whose only override is `cleanup.policy=delete`.
    pub fn with_delete_policy(defaults: &Defaults) -> Self {
        Self::resolve(&[("cleanup.policy".into(), "delete".into())].into(), defaults)
    }
}

/// Looks up a topic's settings by name.
struct Resolver<'a> {
    overrides: &'a Overrides,
    defaults: &'a Defaults,
}

impl Resolver<'_> {
    fn get<T: FromStr>(&self, name: &str) -> T {
        let setting = table::topic(name).expect("the name is in the table");
        let (value, _) = self.defaults.lookup(self.overrides, setting);
        value.parse().ok().expect("the value was checked against its kind")
    }

    /// The value of a `OneOf` setting, as the table's own static string.
    fn choice(&self, name: &str) -> &'static str {
        let value: String = self.get(name);
        let Some(ConfigType::OneOf(choices)) = table::topic(name).map(|setting| setting.kind)
        else {
            unreachable!("{name} is not a choice")
        };
        choices.iter().find(|choice| **choice == value).unwrap_or(&"")
    }
}
