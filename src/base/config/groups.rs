//! The settings of consumer groups and their offsets.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::kind::list;
use super::{ChangeError, ConfigError, Overrides, Values};

const SESSION: &str = "consumer.session.timeout.ms";
const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";

#[derive(Clone)]
pub struct GroupsConfig {
    pub classic_session_ms: RangeInclusive<i32>,
    pub classic_max_size: usize,
    pub initial_delay: Duration,
    pub consumer_max_size: usize,
    /// The first is the default.
    pub assignors: Vec<Assignor>,
    pub upgrades: bool,
    pub downgrades: bool,
    /// In UTF-16 units, as Kafka counts.
    pub max_commit_metadata: usize,
    pub retention_ms: i64,
    pub retention_check_interval: Duration,
    pub topic_partitions: usize,
    pub topic_segment_bytes: usize,
    pub max_groups: usize,
    pub memory_bytes: usize,
    session_ms: Bounded,
    heartbeat_ms: Bounded,
}

/// Those of a member that speaks the consumer protocol.
#[derive(Clone, Copy)]
pub struct Timeouts {
    pub session_ms: i32,
    pub heartbeat_ms: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }
}

/// A setting that each group may change, within the broker's bounds.
#[derive(Clone)]
struct Bounded {
    key: &'static str,
    default: i32,
    bounds: RangeInclusive<i32>,
}

impl GroupsConfig {
    pub(super) fn resolve(values: &Values) -> Result<Self, ConfigError> {
        let session_ms = Bounded::resolve(values, SESSION)?;
        let heartbeat_ms = Bounded::resolve(values, HEARTBEAT)?;
        if heartbeat_ms.default >= session_ms.default {
            let problem = format!("must be less than group.{SESSION}");
            return Err(values.error(&format!("group.{HEARTBEAT}"), problem));
        }
        let millis = |key| Duration::from_millis(values.get(key));
        let policy = values.get::<String>("group.consumer.migration.policy");
        Ok(Self {
            classic_session_ms: bounds(values, "group", "session.timeout.ms")?,
            classic_max_size: values.get("group.max.size"),
            initial_delay: millis("group.initial.rebalance.delay.ms"),
            consumer_max_size: values.get("group.consumer.max.size"),
            assignors: assignors(values)?,
            upgrades: matches!(&*policy, "bidirectional" | "upgrade"),
            downgrades: matches!(&*policy, "bidirectional" | "downgrade"),
            max_commit_metadata: values.get("offset.metadata.max.bytes"),
            retention_ms: values.get::<i64>("offsets.retention.minutes") * 60_000,
            retention_check_interval: millis("offsets.retention.check.interval.ms"),
            topic_partitions: values.get("offsets.topic.num.partitions"),
            topic_segment_bytes: values.get("offsets.topic.segment.bytes"),
            max_groups: values.get("sapwood.groups.max"),
            memory_bytes: values.get("sapwood.groups.memory.bytes"),
            session_ms,
            heartbeat_ms,
        })
    }

    /// For a group with these settings of its own.
    pub fn timeouts(&self, own: &Overrides) -> Timeouts {
        Timeouts {
            session_ms: self.session_ms.in_force(own),
            heartbeat_ms: self.heartbeat_ms.in_force(own),
        }
    }

    /// The rules that span a group's own settings and the broker's.
    pub fn check_own(&self, own: &Overrides) -> Result<(), ChangeError> {
        for setting @ Bounded { key, bounds, .. } in [&self.session_ms, &self.heartbeat_ms] {
            if setting.own(own).is_some_and(|value| !bounds.contains(&value)) {
                return Err(ChangeError::OutOfBounds { key, bounds: bounds.clone() });
            }
        }
        let Timeouts { session_ms, heartbeat_ms } = self.timeouts(own);
        if heartbeat_ms < session_ms { Ok(()) } else { Err(ChangeError::SlowHeartbeat) }
    }

    pub fn assignor(&self, name: &str) -> Option<Assignor> {
        self.assignors.iter().copied().find(|it| it.name() == name)
    }
}

impl Bounded {
    fn resolve(values: &Values, key: &'static str) -> Result<Self, ConfigError> {
        let bounds = bounds(values, "group.consumer", key.trim_start_matches("consumer."))?;
        let broker_key = format!("group.{key}");
        let default = values.get(&broker_key);
        if !bounds.contains(&default) {
            let (min, max) = bounds.into_inner();
            let problem = format!(
                "is not from {min} to {max}; move its group.consumer.min or group.consumer.max \
                 setting too"
            );
            return Err(values.error(&broker_key, problem));
        }
        Ok(Self { key, default, bounds })
    }

    fn own(&self, own: &Overrides) -> Option<i32> {
        own.get(self.key)?.parse().ok()
    }

    /// The bounds may have moved since the group's value was checked.
    fn in_force(&self, own: &Overrides) -> i32 {
        self.own(own).unwrap_or(self.default).clamp(*self.bounds.start(), *self.bounds.end())
    }
}

fn bounds(values: &Values, family: &str, name: &str) -> Result<RangeInclusive<i32>, ConfigError> {
    let [min_key, max_key] = ["min", "max"].map(|end| format!("{family}.{end}.{name}"));
    let bounds = values.get(&min_key)..=values.get(&max_key);
    match bounds.is_empty() {
        true => Err(values.error(&min_key, format!("is more than {max_key}"))),
        false => Ok(bounds),
    }
}

fn assignors(values: &Values) -> Result<Vec<Assignor>, ConfigError> {
    const KEY: &str = "group.consumer.assignors";
    const PACKAGE: &str = "org.apache.kafka.coordinator.group.assignor.";
    let parse = |name: &str| match name.trim_start_matches(PACKAGE) {
        "uniform" | "UniformAssignor" => Some(Assignor::Uniform),
        "range" | "RangeAssignor" => Some(Assignor::Range),
        _ => None,
    };
    let parsed: Option<Vec<_>> = list(&values.get::<String>(KEY)).map(parse).collect();
    let invalid = || values.error(KEY, "is not valid: expected uniform, range or both");
    parsed.filter(|assignors| !assignors.is_empty()).ok_or_else(invalid)
}
