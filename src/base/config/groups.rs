//! The settings of consumer groups and their offsets.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{AlterConfigError, ConfigEntry, ConfigValues, Overrides, Result, both};

const SESSION: &str = "consumer.session.timeout.ms";
const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";

#[derive(Clone)]
pub struct GroupsConfig {
    /// The session timeouts that a member of a classic group may ask for.
    pub classic_session_ms: RangeInclusive<i32>,
    pub classic_max_size: usize,
    pub initial_delay: Duration,
    pub consumer_max_size: usize,
    /// The server-side assignors that members may ask for. The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a live classic group may become a consumer group.
    pub upgrades: bool,
    /// Whether a live consumer group may become a classic one.
    pub downgrades: bool,
    /// The longest metadata of a committed offset, in UTF-16 units, as Kafka counts.
    pub max_commit_metadata: usize,
    pub retention_ms: i64,
    pub retention_check_interval: Duration,
    /// This and `topic_segment_bytes` are those of `__consumer_offsets`, when it is created.
    pub topic_partitions: usize,
    pub topic_segment_bytes: usize,
    pub max_groups: Option<usize>,
    /// `None` stands for a share of the broker's memory.
    pub memory_bytes: Option<usize>,
    /// How late a consumer must be before its lag is given a cause.
    pub lag_threshold: Duration,
    session_ms: BoundedSetting,
    heartbeat_ms: BoundedSetting,
}

/// The timeouts of a member that speaks the consumer protocol, which the broker decides.
#[derive(Clone, Copy)]
pub struct MemberTimeouts {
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
struct BoundedSetting {
    key: &'static str,
    default: i32,
    bounds: RangeInclusive<i32>,
}

impl GroupsConfig {
    pub(super) fn resolve(values: &ConfigValues) -> Result<Self> {
        let classic_session_ms = bounds(values, "group", "session.timeout.ms");
        let assignors = assignors(&values.entry("group.consumer.assignors"));
        let ((session_ms, heartbeat_ms), (classic_session_ms, assignors)) =
            both(member_timeouts(values), both(classic_session_ms, assignors))?;
        let policy = values.get::<String>("group.consumer.migration.policy");
        Ok(Self {
            classic_session_ms,
            classic_max_size: values.get("group.max.size"),
            initial_delay: values.millis("group.initial.rebalance.delay.ms"),
            consumer_max_size: values.get("group.consumer.max.size"),
            assignors,
            upgrades: matches!(&*policy, "bidirectional" | "upgrade"),
            downgrades: matches!(&*policy, "bidirectional" | "downgrade"),
            max_commit_metadata: values.get("offset.metadata.max.bytes"),
            retention_ms: values.get::<i64>("offsets.retention.minutes") * 60_000,
            retention_check_interval: values.millis("offsets.retention.check.interval.ms"),
            topic_partitions: values.get("offsets.topic.num.partitions"),
            topic_segment_bytes: values.get("offsets.topic.segment.bytes"),
            max_groups: values.optional("sapwood.groups.max"),
            memory_bytes: values.optional("sapwood.groups.memory.bytes"),
            lag_threshold: values.millis("sapwood.groups.lag.threshold.ms"),
            session_ms,
            heartbeat_ms,
        })
    }

    /// The timeouts in a group that has `overrides`.
    pub fn timeouts(&self, overrides: &Overrides) -> MemberTimeouts {
        let session_ms = self.session_ms.in_force(overrides);
        MemberTimeouts { session_ms, heartbeat_ms: self.heartbeat_ms.in_force(overrides) }
    }

    /// Checks a group's overrides against the broker's bounds, and against each other.
    pub fn check_overrides(&self, overrides: &Overrides) -> Result<(), AlterConfigError> {
        for setting @ BoundedSetting { key, bounds, .. } in [&self.session_ms, &self.heartbeat_ms] {
            if setting.overridden(overrides).is_some_and(|value| !bounds.contains(&value)) {
                return Err(AlterConfigError::OutOfBounds { key, bounds: bounds.clone() });
            }
        }
        let MemberTimeouts { session_ms, heartbeat_ms } = self.timeouts(overrides);
        if heartbeat_ms < session_ms { Ok(()) } else { Err(AlterConfigError::SlowHeartbeat) }
    }

    /// The assignor called `name`, if it is enabled.
    pub fn assignor(&self, name: &str) -> Option<Assignor> {
        self.assignors.iter().copied().find(|assignor| assignor.name() == name)
    }
}

impl BoundedSetting {
    fn resolve(values: &ConfigValues, key: &'static str) -> Result<Self> {
        let name = key.trim_start_matches("consumer.");
        let bounds = bounds(values, "group.consumer", name)?;
        let broker_key = format!("group.{key}");
        let default = values.get(&broker_key);
        if !bounds.contains(&default) {
            let (min, max) = bounds.into_inner();
            let end = if default < min { "min" } else { "max" };
            let remedy = format!("move group.consumer.{end}.{name} too");
            return Err(values.error(&broker_key, format!("is not from {min} to {max}; {remedy}")));
        }
        Ok(Self { key, default, bounds })
    }

    fn overridden(&self, overrides: &Overrides) -> Option<i32> {
        overrides.get(self.key)?.parse().ok()
    }

    /// The group's value, else the default. It is clamped, since the bounds may have moved since it
    /// was checked.
    fn in_force(&self, overrides: &Overrides) -> i32 {
        let value = self.overridden(overrides).unwrap_or(self.default);
        value.clamp(*self.bounds.start(), *self.bounds.end())
    }
}

/// The session timeout and the heartbeat interval of the consumer protocol.
fn member_timeouts(values: &ConfigValues) -> Result<(BoundedSetting, BoundedSetting)> {
    let (session_ms, heartbeat_ms) =
        both(BoundedSetting::resolve(values, SESSION), BoundedSetting::resolve(values, HEARTBEAT))?;
    if heartbeat_ms.default >= session_ms.default {
        let problem = format!("must be less than group.{SESSION}");
        return Err(values.error(&format!("group.{HEARTBEAT}"), problem));
    }
    Ok((session_ms, heartbeat_ms))
}

/// The range from `FAMILY.min.NAME` to `FAMILY.max.NAME`.
fn bounds(values: &ConfigValues, family: &str, name: &str) -> Result<RangeInclusive<i32>> {
    let [min_key, max_key] = ["min", "max"].map(|end| format!("{family}.{end}.{name}"));
    let bounds = values.get(&min_key)..=values.get(&max_key);
    if bounds.is_empty() {
        return Err(values.error(&min_key, format!("is more than {max_key}")));
    }
    Ok(bounds)
}

fn assignors(entry: &ConfigEntry) -> Result<Vec<Assignor>> {
    const PACKAGE: &str = "org.apache.kafka.coordinator.group.assignor.";
    let parse = |name: &str| match name.trim_start_matches(PACKAGE) {
        "uniform" | "UniformAssignor" => Some(Assignor::Uniform),
        "range" | "RangeAssignor" => Some(Assignor::Range),
        _ => None,
    };
    let parsed: Option<Vec<_>> = entry.items().map(parse).collect();
    let invalid = || entry.invalid("expected uniform, range or both");
    parsed.filter(|assignors| !assignors.is_empty()).ok_or_else(invalid)
}
