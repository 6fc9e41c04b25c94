//! Applies the formula to what a broker has seen of a topic and its groups.
//!
//! `Advice` and the types in it are the JSON of `/advice` and of `sapwood advise`. Scripts rely on
//! that, so add fields, but never change one.

pub mod disk;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::disk::{BrokerDisk, TopicDisk};
use super::capacity::{Capacity, UnmeasuredReason};
use super::costs::Growth;
use super::exact::Exact;
use super::figures::{Figure, Percent, Throughput};
use super::floor::SustainedRate;
use super::forecast::{Backlog, count_members, forecast};
use super::history::Traffic;
use super::hot_key::{HotKey, SkewedPlan};
use super::stability::MIN_WINDOWS;
use super::syntax::Flow;
use super::terms::{DEFAULT_EGRESS, DEFAULT_INGRESS, DEFAULT_RECORD_BYTES};
use super::{Inputs, Multiplier, Plan, PlanError, Rate, plan};

/// The value of `limited_by` when no number of partitions can serve a hot key.
pub const HOT_KEY: &str = "hot key";

/// The inputs that a broker cannot measure. A rate in records is converted at each topic's own mean
/// record size.
#[derive(Default)]
pub struct Assumptions {
    pub ingress: Option<Flow>,
    /// The egress of a group that has not been measured.
    pub egress: Option<Flow>,
    pub multiplier: Multiplier,
}

/// What the broker has seen of one topic.
pub struct ObservedTopic<'a> {
    pub name: &'a str,
    pub partitions: u32,
    pub traffic: Traffic,
    /// Each partition's ingress just now, in bytes per second. It is empty if the topic is idle.
    pub present_inflows: Vec<f64>,
    pub groups: Vec<ObservedGroup<'a>>,
}

/// A group, as far as it concerns one topic.
pub struct ObservedGroup<'a> {
    pub group: &'a str,
    /// The backlog of each partition for which the group has an offset or an owner.
    pub backlogs: BTreeMap<i32, Backlog>,
    /// What one member can process, or why that has not been measured.
    pub capacity: Result<Capacity, UnmeasuredReason>,
    pub floor: Option<SustainedRate>,
}

/// The partition count that one group needs. A topic's is the largest of its groups'.
pub struct Recommendation<'a> {
    pub plan: Plan,
    /// Whether no number of partitions can serve a hot key. The plan is then for the other keys.
    pub is_beyond_help: bool,
    /// The group that needs this count, or `None` if no group reads the topic.
    pub set_by: Option<&'a ObservedGroup<'a>>,
}

/// What ranks one group's recommendation against another's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Count {
        partitions: u32,
        is_beyond_help: bool,
        consumer_partitions: u32,
        is_measured: bool,
    },
    /// A count that is too large to have outranks all others.
    TooLarge,
}

#[derive(Serialize, Deserialize)]
pub struct Advice {
    pub topics: Vec<TopicAdvice>,
    /// The whole broker's disk. It is `None` in the advice on one topic.
    pub disk: Option<BrokerDisk>,
}

#[derive(Serialize, Deserialize)]
pub struct TopicAdvice {
    pub topic: String,
    pub current_partitions: u32,
    /// The recommended count. If there is none, a warning says why.
    pub partitions: Option<u32>,
    /// `measured` if the count rests on a group's measured capacity, and otherwise `default`.
    pub basis: Option<String>,
    /// `producer`, `consumer` or `hot key`.
    pub limited_by: Option<String>,
    /// The group that needs the most partitions.
    pub set_by: Option<String>,
    pub windows: u64,
    pub observed_seconds: f64,
    pub avg_bytes_per_second: Option<f64>,
    pub peak_bytes_per_second: Option<u64>,
    /// The busiest partition's traffic over the mean of all.
    pub skew: Option<f64>,
    pub hot_partition: Option<i32>,
    pub multiplier: f64,
    pub groups: Vec<GroupAdvice>,
    pub growth: Vec<Growth>,
    /// The caller adds this, from [`disk::StoredTopic::advise`].
    pub disk: Option<TopicDisk>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct GroupAdvice {
    pub group: String,
    pub members: usize,
    pub measured: bool,
    /// Why the group has not been measured.
    pub reason: Option<UnmeasuredReason>,
    pub capacity: Option<Capacity>,
    /// The highest rate that a member has been seen to sustain.
    pub sustained_bytes_per_second: Option<f64>,
    /// The rate that the group's count rests on: its measured capacity, or else the higher of the
    /// sustained rate and the assumed one.
    pub egress_bytes_per_second: f64,
    pub lag_records: u64,
    pub lag_bytes: u64,
    pub catch_up: CatchUp,
    pub catch_up_seconds: Option<f64>,
    /// The partition that holds the catch-up back most.
    pub slowest_partition: Option<i32>,
    /// The count that this group needs.
    pub partitions: Option<u32>,
}

/// Whether a group will clear its lag. It is `Unknown` without a measured capacity and some
/// history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CatchUp {
    #[serde(rename = "caught up")]
    CaughtUp,
    Expected,
    Never,
    Unknown,
}

/// The word for what a count rests on.
pub fn basis(is_measured: bool) -> &'static str {
    if is_measured { "measured" } else { "default" }
}

impl Need {
    pub fn of(outcome: &Result<Recommendation<'_>, PlanError>) -> Self {
        outcome.as_ref().map_or(Self::TooLarge, |found| Self::Count {
            partitions: found.plan.partitions,
            is_beyond_help: found.is_beyond_help,
            consumer_partitions: found.plan.consumer_partitions,
            is_measured: found.is_measured(),
        })
    }
}

impl Recommendation<'_> {
    pub fn basis(&self) -> &'static str {
        basis(self.is_measured())
    }

    fn limited_by(&self) -> &'static str {
        if self.is_beyond_help { HOT_KEY } else { self.plan.limited_by.name() }
    }

    fn is_measured(&self) -> bool {
        self.set_by.is_some_and(|group| group.capacity.is_ok())
    }
}

impl ObservedTopic<'_> {
    /// The largest count that any group needs, or `None` while there is too little history.
    pub fn recommend(
        &self,
        assumed: &Assumptions,
    ) -> Option<Result<Recommendation<'_>, PlanError>> {
        let unread = self.groups.is_empty().then_some(None);
        let hot_key = self.hot_key();
        let each = self.groups.iter().map(Some).chain(unread);
        each.filter_map(|group| self.plan_for(group, hot_key, assumed)).max_by_key(Need::of)
    }

    /// The count that each measured group needs, whatever is assumed of the others.
    pub fn measured_needs(&self, assumed: &Assumptions) -> impl Iterator<Item = (&str, u32)> {
        let hot_key = self.hot_key();
        let measured = self.groups.iter().filter(|group| group.capacity.is_ok());
        measured.filter_map(move |group| {
            let needs = self.plan_for(Some(group), hot_key, assumed)?.ok()?;
            Some((group.group, needs.plan.partitions))
        })
    }

    /// The whole advice for this topic: the recommendation, each group's catch-up, and the warnings.
    pub fn advise(&self, assumed: &Assumptions) -> TopicAdvice {
        let Traffic { windows, millis, peak, .. } = self.traffic;
        let outcome = self.recommend(assumed);
        let mut warnings = match &outcome {
            Some(Ok(best)) => best.plan.warnings(self.partitions, ""),
            Some(Err(error)) => vec![format!("there is no count: {error}")],
            None => vec![format!(
                "there is no count before {MIN_WINDOWS} windows of history, and it has {windows}"
            )],
        };
        let hot_key = self.hot_key().filter(|_| outcome.is_some());
        warnings.extend(hot_key.map(|key| {
            format!(
                "partition {} takes {} times the mean, as if a hot key brought {} of the traffic, \
                 and more partitions will not split a hot key",
                key.partition,
                Figure((key.skew * 10.0).ceil() / 10.0),
                Percent(key.share),
            )
        }));
        let inflows = self.inflows();
        let advise = |group| self.advise_group(group, hot_key, &inflows, assumed);
        let groups: Vec<_> = self.groups.iter().map(advise).collect();
        warnings.extend(groups.iter().filter_map(|group| outrun_by_hot_key(group, &inflows)));
        let best = outcome.and_then(Result::ok);
        let partitions = best.as_ref().map(|best| best.plan.partitions);
        TopicAdvice {
            topic: self.name.into(),
            current_partitions: self.partitions,
            partitions,
            basis: best.as_ref().map(|best| best.basis().into()),
            limited_by: best.as_ref().map(|best| best.limited_by().into()),
            set_by: best.and_then(|best| best.set_by).map(|group| group.group.into()),
            windows,
            observed_seconds: millis as f64 / 1e3,
            avg_bytes_per_second: self.avg().map(|avg| avg.bytes_per_second()),
            peak_bytes_per_second: (windows > 0).then_some(peak),
            skew: self.traffic.skew(),
            hot_partition: hot_key.map(|key| key.partition),
            multiplier: assumed.multiplier.value(),
            groups,
            growth: partitions.map_or(Vec::new(), |to| Growth::options(self.partitions, to)),
            disk: None,
            warnings,
        }
    }

    fn advise_group(
        &self,
        group: &ObservedGroup<'_>,
        hot_key: Option<HotKey>,
        inflows: &[f64],
        assumed: &Assumptions,
    ) -> GroupAdvice {
        let ObservedGroup { backlogs, capacity, floor, .. } = group;
        let lag_records = backlogs.values().map(|backlog| backlog.records).sum();
        let measured = capacity.ok().filter(|_| lag_records > 0 && !inflows.is_empty());
        let forecast =
            measured.map(|capacity| forecast(backlogs, inflows, capacity.bytes_per_second));
        let (catch_up, catch_up_seconds) = match forecast.map(|forecast| forecast.seconds) {
            _ if lag_records == 0 => (CatchUp::CaughtUp, Some(0.0)),
            Some(seconds) if seconds.is_finite() => (CatchUp::Expected, Some(seconds)),
            Some(_) => (CatchUp::Never, None),
            None => (CatchUp::Unknown, None),
        };
        let needs = self.plan_for(Some(group), hot_key, assumed).and_then(Result::ok);
        GroupAdvice {
            group: group.group.into(),
            members: count_members(backlogs),
            measured: capacity.is_ok(),
            reason: capacity.err(),
            capacity: capacity.ok(),
            sustained_bytes_per_second: floor.map(|floor| floor.bytes_per_second),
            egress_bytes_per_second: self.egress(Some(group), assumed).bytes_per_second(),
            lag_records,
            lag_bytes: backlogs.values().map(|backlog| backlog.bytes).sum(),
            catch_up,
            catch_up_seconds,
            slowest_partition: forecast.and_then(|forecast| forecast.partition),
            partitions: needs.map(|needs| needs.plan.partitions),
        }
    }

    /// The count for one group, or for an assumed one. It is `None` while there is too little
    /// history.
    fn plan_for<'a>(
        &self,
        set_by: Option<&'a ObservedGroup<'a>>,
        hot_key: Option<HotKey>,
        assumed: &Assumptions,
    ) -> Option<Result<Recommendation<'a>, PlanError>> {
        let inputs = Inputs {
            avg: self.avg().filter(|_| self.traffic.windows >= MIN_WINDOWS.into())?,
            peak: Some(Rate::from_bytes_per_second(self.traffic.peak)),
            ingress: self.in_bytes(&assumed.ingress, DEFAULT_INGRESS),
            egress: self.egress(set_by, assumed),
            multiplier: assumed.multiplier.clone(),
            keep_up_at_peak: false,
        };
        let planned = match hot_key {
            Some(hot_key) => hot_key.plan(&inputs, self.partitions),
            None => plan(&inputs).map(|plan| SkewedPlan { plan, is_beyond_help: false }),
        };
        let recommend =
            |SkewedPlan { plan, is_beyond_help }| Recommendation { plan, is_beyond_help, set_by };
        Some(planned.map(recommend))
    }

    fn hot_key(&self) -> Option<HotKey> {
        HotKey::among(self.traffic.shares_among(self.partitions)?)
    }

    /// The ingress that each partition is expected to take while a group catches up, in bytes per
    /// second: its mean, or its present rate if that is higher. It is empty if there is no history.
    fn inflows(&self) -> Vec<f64> {
        let Some(avg) = self.avg().map(|avg| avg.bytes_per_second()) else { return Vec::new() };
        let inflow = |index: usize| {
            let share = self.traffic.share_of(index, self.partitions);
            (avg * share).max(self.present_inflows.get(index).copied().unwrap_or(0.0))
        };
        (0..self.partitions as usize).map(inflow).collect()
    }

    fn avg(&self) -> Option<Rate> {
        let Traffic { bytes, millis, .. } = self.traffic;
        (millis > 0).then(|| Rate(Exact::ratio(u128::from(bytes) * 1000, millis.into())))
    }

    /// A member's measured capacity, or else the higher of what it has sustained and what is
    /// assumed.
    fn egress(&self, group: Option<&ObservedGroup<'_>>, assumed: &Assumptions) -> Rate {
        let rate = |bytes: f64| Rate(Exact::ratio((bytes * 1e3).round() as u128, 1000));
        if let Some(capacity) = group.and_then(|group| group.capacity.ok()) {
            return rate(capacity.bytes_per_second);
        }
        let floor = group.and_then(|group| group.floor).map_or(0.0, |floor| floor.bytes_per_second);
        self.in_bytes(&assumed.egress, DEFAULT_EGRESS).max(rate(floor))
    }

    /// Converts an assumed rate to bytes per second, at this topic's mean record size.
    fn in_bytes(&self, flow: &Option<Flow>, default: u64) -> Rate {
        let Some(flow) = flow else { return Rate::from_bytes_per_second(default) };
        Rate(flow.bytes(&match self.traffic {
            Traffic { records: 0, .. } => DEFAULT_RECORD_BYTES.into(),
            Traffic { bytes, records, .. } => Exact::ratio(bytes.into(), records.into()),
        }))
    }
}

/// A warning, if what keeps the group from catching up is one key that is too much for a member.
fn outrun_by_hot_key(group: &GroupAdvice, inflows: &[f64]) -> Option<String> {
    let capacity = group.capacity.filter(|_| group.catch_up == CatchUp::Never)?.bytes_per_second;
    let hot_key = HotKey::among(inflows)?;
    let key_inflow = hot_key.share * inflows.iter().sum::<f64>();
    (key_inflow >= capacity).then(|| {
        format!(
            "{} will never catch up: a hot key brings {} to partition {}, and a member manages {}. \
             More partitions or members will not help; spread that key, or make the handler faster",
            group.group,
            Throughput(key_inflow),
            hot_key.partition,
            Throughput(capacity),
        )
    })
}

#[cfg(test)]
mod tests;
