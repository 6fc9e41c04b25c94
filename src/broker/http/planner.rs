//! Combines the groups' lag with the observer's results into the planner's inputs, for `/advice`
//! and for the planner's metrics.

use std::collections::BTreeMap;
use std::ops::ControlFlow::Continue;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::lag::{GroupLag, PartitionLag};
use super::page::{Family, Page, Place, Progress, families};
use crate::base::{PartitionId, Uuid};
use crate::broker::observer::Observations;
use crate::catalog::{Snapshot, Topic};
use crate::planner::advice::{Assumptions, Need, ObservedGroup, ObservedTopic, basis};
use crate::planner::capacity::{Capacity, CapacityEstimate, UnmeasuredReason};
use crate::planner::floor::SustainedRate;
use crate::planner::forecast::Backlog;

families! {
    RECOMMENDED = Gauge("sapwood_topic_recommended_partitions", "Partitions that the topic's neediest group needs, by the planner's defaults.");
}

/// A group that has an offset in a topic.
pub struct Reader {
    pub group: Arc<str>,
    pub backlogs: BTreeMap<i32, Backlog>,
    capacity: Result<Capacity, UnmeasuredReason>,
    floor: Option<SustainedRate>,
}

/// What the planner makes of one group.
pub struct GroupPlans {
    /// What a member has been measured to process, in bytes a second.
    pub capacity: Option<f64>,
    /// The partitions that it needs of each topic for which it has been measured.
    pub needed_partitions: BTreeMap<Arc<str>, u32>,
}

/// What the groups that have been added need of each topic that they read.
#[derive(Default)]
pub struct TopicNeeds(FxHashMap<Uuid, TopicNeed>);

#[derive(Clone, Copy, Default)]
struct TopicNeed {
    /// The greatest need among the groups of whose speed anything is known.
    greatest: Option<Need>,
    /// Whether there are other groups. They all need the same, so that is worked out only once.
    has_others: bool,
}

impl TopicNeeds {
    pub fn add(
        &mut self,
        catalog: &Snapshot,
        observed: &Observations,
        group: &GroupLag,
    ) -> GroupPlans {
        let estimate = estimate(observed, group);
        let assumed = Assumptions::default();
        let mut needed_partitions = BTreeMap::new();
        for (topic, lags) in topics_read(catalog, group) {
            let all = self.0.entry(topic.id).or_default();
            if estimate.capacity.is_none() && estimate.floor.is_none() {
                all.has_others = true;
                continue;
            }
            let reader = &mut [Reader::new(observed, group, topic, lags)];
            let alone = observed_topic(topic, reader, observed);
            all.greatest = all.greatest.max(need(&alone));
            let measured = alone.measured_needs(&assumed);
            needed_partitions.extend(measured.map(|(_, count)| (topic.name.clone(), count)));
        }
        let capacity = estimate.capacity_or_reason(longest_wait(&group.partitions)).ok();
        GroupPlans { capacity: capacity.map(|own| own.bytes_per_second), needed_partitions }
    }
}

/// Adds each topic's recommended count, until the piece is full.
pub fn add_to(
    page: &mut Page,
    catalog: &Snapshot,
    observed: &Observations,
    needs: &TopicNeeds,
    from: &Place,
) -> Progress {
    for topic in catalog.topics_from(&from.topic) {
        page.stop_if_full("", &topic.name, 0)?;
        let TopicNeed { mut greatest, has_others } =
            needs.0.get(&topic.id).copied().unwrap_or_default();
        if has_others || greatest.is_none() {
            greatest = greatest.max(need(&observed_topic(topic, &mut [], observed)));
        }
        if let Some(Need::Count { partitions, is_measured, .. }) = greatest {
            let labels = [("topic", (*topic.name).into()), ("basis", basis(is_measured).into())];
            page.add(RECOMMENDED, &labels, u64::from(partitions));
        }
    }
    Continue(())
}

/// The need by the planner's defaults, or `None` while there is too little history.
fn need(topic: &ObservedTopic<'_>) -> Option<Need> {
    topic.recommend(&Assumptions::default()).as_ref().map(Need::of)
}

/// The planner's view of a topic. It takes the readers' backlogs.
pub fn observed_topic<'a>(
    topic: &'a Topic,
    readers: &'a mut [Reader],
    observed: &Observations,
) -> ObservedTopic<'a> {
    let groups = readers.iter_mut().map(|Reader { group, backlogs, capacity, floor }| {
        let backlogs = std::mem::take(backlogs);
        ObservedGroup { group, backlogs, capacity: *capacity, floor: *floor }
    });
    ObservedTopic {
        name: &topic.name,
        partitions: topic.partitions.len() as u32,
        traffic: observed.topics.traffic(topic),
        present_inflows: observed.inflows.get(&topic.id).cloned().unwrap_or_default(),
        groups: groups.collect(),
    }
}

/// Each topic that the group has an offset in, with its lags there.
pub fn topics_read<'a>(
    catalog: &'a Snapshot,
    group: &'a GroupLag,
) -> impl Iterator<Item = (&'a Topic, &'a [PartitionLag])> {
    let runs = group.partitions.chunk_by(|a, b| a.id.topic == b.id.topic);
    runs.filter_map(|lags| Some((&**catalog.topic_by_id(lags[0].id.topic)?, lags)))
}

impl Reader {
    /// `lags` are the group's in `topic`.
    pub fn new(
        observed: &Observations,
        group: &GroupLag,
        topic: &Topic,
        lags: &[PartitionLag],
    ) -> Self {
        let estimate = estimate(observed, group);
        let mut capacity = estimate.capacity_or_reason(longest_wait(lags));
        let mut floor = estimate.floor;
        // The group's rates may have been measured on its other topics, so scale them to the size
        // of this topic's records.
        let reads_others = lags.len() < group.partitions.len();
        let has_rates = capacity.is_ok() || floor.is_some();
        let traffic = (reads_others && has_rates).then(|| observed.topics.traffic(topic));
        if let Some(traffic) = traffic.filter(|traffic| traffic.records > 0) {
            let record_bytes = traffic.bytes as f64 / traffic.records as f64;
            capacity = capacity.map(|own| own.for_records_of(record_bytes));
            floor = floor.map(|own| own.for_records_of(record_bytes));
        }
        let mut backlogs = backlogs(group, lags);
        // Only a forecast goes by the partitions, and there is none without a capacity.
        if capacity.is_err() {
            backlogs = sum_by_owner(backlogs);
        }
        Self { group: group.group.clone(), backlogs, capacity, floor }
    }
}

fn estimate(observed: &Observations, group: &GroupLag) -> CapacityEstimate {
    let idle = || CapacityEstimate::idle(observed.window, group.consumers.started);
    observed.groups.get(&group.group).copied().unwrap_or_else(idle)
}

/// How long the oldest uncommitted record has waited, if there is one.
fn longest_wait(lags: &[PartitionLag]) -> Option<Duration> {
    let behind = lags.iter().filter(|lag| lag.records > 0);
    behind.map(|lag| Duration::from_millis(lag.millis.unwrap_or(0))).max()
}

/// The backlog of each partition of one topic, by index. `lags` are the group's in that topic. A
/// partition may have an owner and no offset yet.
fn backlogs(group: &GroupLag, lags: &[PartitionLag]) -> BTreeMap<i32, Backlog> {
    let backlog = |&PartitionLag { records, bytes, .. }| Backlog { owner: None, records, bytes };
    let mut backlogs = BTreeMap::from_iter(lags.iter().map(|lag| (lag.id.index, backlog(lag))));
    let id = |index| PartitionId { topic: lags[0].id.topic, index };
    for (partition, owner) in group.owners.range(id(0)..=id(i32::MAX)) {
        backlogs.entry(partition.index).or_default().owner = Some(owner.0);
    }
    backlogs
}

/// Adds up each owner's backlogs under the first of its partitions.
fn sum_by_owner(backlogs: BTreeMap<i32, Backlog>) -> BTreeMap<i32, Backlog> {
    let mut sums = BTreeMap::new();
    for (index, Backlog { owner, records, bytes }) in backlogs {
        let (_, sum) =
            sums.entry(owner).or_insert((index, Backlog { owner, records: 0, bytes: 0 }));
        sum.records = sum.records.saturating_add(records);
        sum.bytes = sum.bytes.saturating_add(bytes);
    }
    sums.into_values().collect()
}

#[test]
fn summed_backlogs_keep_the_lag_and_the_members_in_an_entry_for_each_owner() {
    let owners = [None, Some(7), Some(9)];
    let backlog = |index: i32| Backlog { owner: owners[index as usize % 3], records: 2, bytes: 50 };
    let sums = sum_by_owner((0..3000_i32).map(|index| (index, backlog(index))).collect());
    let found = Vec::from_iter(sums.values().map(|sum| (sum.owner, sum.records, sum.bytes)));
    assert_eq!(found, owners.map(|owner| (owner, 2000, 50_000)));
}
