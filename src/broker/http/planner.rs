//! Combines the groups' lag with the observer's results into the planner's inputs, for `/advice`
//! and for the planner's metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::lag::{GroupLag, LagReport, PartitionLag};
use super::page::{Family, Page, families};
use crate::base::PartitionId;
use crate::broker::observer::Observations;
use crate::catalog::{self, Snapshot};
use crate::planner::advice::{Assumptions, ObservedGroup, ObservedTopic};
use crate::planner::forecast::Backlog;

families! {
    RECOMMENDED = Gauge("sapwood_topic_recommended_partitions", "Partitions that the topic's neediest group needs, by the planner's defaults.");
    CAPACITY = Gauge("sapwood_consumergroup_member_capacity_bytes_per_second", "What the median member has processed under backlog, over all of the group's topics.");
    NEEDED = Gauge("sapwood_consumergroup_recommended_partitions", "Partitions of the topic that the group needs, at its measured capacity.");
}

pub fn add_to(page: &mut Page, catalog: &Snapshot, report: &LagReport, observed: &Observations) {
    let assumed = Assumptions::default();
    for topic in topics(catalog.topics(), report, observed) {
        if let Some(Ok(best)) = topic.recommend(&assumed) {
            let labels = [("topic", topic.name.into()), ("basis", best.basis().into())];
            page.add(RECOMMENDED, &labels, u64::from(best.plan.partitions));
        }
    }
}

/// Adds the series of the groups whose capacity has been measured. A member's capacity is shared by
/// all that it reads, so a group has one series for it, and a sum counts it once.
pub fn add_groups_to(
    page: &mut Page,
    catalog: &Snapshot,
    report: &LagReport,
    observed: &Observations,
) {
    for group in &report.groups {
        let Some(estimate) = observed.groups.get(&group.group) else { continue };
        if let Ok(capacity) = estimate.capacity_or_reason(longest_wait(&group.partitions)) {
            let labels = [("consumergroup", (*group.group).into())];
            page.add(CAPACITY, &labels, capacity.bytes_per_second.round());
        }
    }
    let assumed = Assumptions::default();
    for topic in topics(catalog.topics(), report, observed) {
        for (group, partitions) in topic.measured_needs(&assumed) {
            let labels = [("consumergroup", group.into()), ("topic", topic.name.into())];
            page.add(NEEDED, &labels, u64::from(partitions));
        }
    }
}

/// The planner's view of each `wanted` topic, with the groups that have an offset in it.
pub fn topics<'a>(
    wanted: impl Iterator<Item = &'a Arc<catalog::Topic>>,
    report: &'a LagReport,
    observed: &Observations,
) -> impl Iterator<Item = ObservedTopic<'a>> {
    let mut by_topic = BTreeMap::<&str, Vec<_>>::new();
    for (topic, reader) in readers(report, observed) {
        by_topic.entry(topic).or_default().push(reader);
    }
    wanted.map(move |topic| ObservedTopic {
        name: &topic.name,
        partitions: topic.partitions.len() as u32,
        traffic: observed.topics.get(&topic.id).cloned().unwrap_or_default(),
        present_inflows: observed.inflows.get(&topic.id).cloned().unwrap_or_default(),
        groups: by_topic.remove(&*topic.name).unwrap_or_default(),
    })
}

/// A reader for each pair of a group and a topic that it has an offset in, with the topic's name.
pub fn readers<'a>(
    report: &'a LagReport,
    observed: &Observations,
) -> impl Iterator<Item = (&'a str, ObservedGroup<'a>)> {
    report.groups.iter().flat_map(move |group| {
        let estimate = observed.groups.get(&group.group).copied().unwrap_or_default();
        group.partitions.chunk_by(|a, b| a.topic == b.topic).map(move |lags| {
            let mut capacity = estimate.capacity_or_reason(longest_wait(lags));
            let mut floor = estimate.floor;
            // The group's rates may have been measured on its other topics, so scale them to the
            // size of this topic's records.
            let reads_others = lags.len() < group.partitions.len();
            let traffic = observed.topics.get(&lags[0].id.topic);
            if let Some(traffic) = traffic.filter(|traffic| reads_others && traffic.records > 0) {
                let record_bytes = traffic.bytes as f64 / traffic.records as f64;
                capacity = capacity.map(|own| own.for_records_of(record_bytes));
                floor = floor.map(|own| own.for_records_of(record_bytes));
            }
            let backlogs = backlogs(group, lags);
            (&*lags[0].topic, ObservedGroup { group: &group.group, backlogs, capacity, floor })
        })
    })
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
