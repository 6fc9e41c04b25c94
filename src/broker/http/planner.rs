//! Puts the groups' lag beside the observer's findings, for the planner and its metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::lag::{GroupLag, PartitionLag, Survey};
use super::page::Kind::Gauge;
use super::page::{Family, Page};
use crate::base::PartitionId;
use crate::broker::observer::Findings;
use crate::catalog::{self, Snapshot};
use crate::planner::advice::{Assumptions, Reader, Topic};
use crate::planner::forecast::Backlog;

#[rustfmt::skip]
const RECOMMENDED: Family = Family("sapwood_topic_recommended_partitions", Gauge, "Partitions that the topic's neediest group needs, by the planner's defaults.");

pub fn add_to(page: &mut Page, catalog: &Snapshot, survey: &Survey, findings: &Findings) {
    let assumed = Assumptions::default();
    for topic in topics(catalog.topics(), survey, findings) {
        if let Some(Ok(best)) = topic.recommend(&assumed) {
            let labels = [("topic", topic.name.into()), ("basis", best.basis().into())];
            page.add(RECOMMENDED, &labels, u64::from(best.plan.partitions));
        }
    }
}

/// These topics, each with the groups that have an offset in it.
pub fn topics<'a>(
    wanted: impl Iterator<Item = &'a Arc<catalog::Topic>>,
    survey: &'a Survey,
    findings: &Findings,
) -> impl Iterator<Item = Topic<'a>> {
    let mut by_topic = BTreeMap::<&str, Vec<_>>::new();
    readers(survey, findings).for_each(|(topic, it)| by_topic.entry(topic).or_default().push(it));
    wanted.map(move |topic| Topic {
        name: &topic.name,
        partitions: topic.partitions.len() as u32,
        traffic: findings.topics.get(&topic.id).cloned().unwrap_or_default(),
        present_inflows: findings.inflows.get(&topic.id).cloned().unwrap_or_default(),
        readers: by_topic.remove(&*topic.name).unwrap_or_default(),
    })
}

/// Each group's part in each topic.
pub fn readers<'a>(
    survey: &'a Survey,
    findings: &Findings,
) -> impl Iterator<Item = (&'a str, Reader<'a>)> {
    survey.groups.iter().flat_map(move |group| {
        let standing = findings.groups.get(&group.group).copied().unwrap_or_default();
        group.partitions.chunk_by(|a, b| a.topic == b.topic).map(move |lags| {
            let waited =
                lags.iter().filter(|it| it.records > 0).map(|it| it.millis.unwrap_or(0)).max();
            let mut capacity = standing.verdict(waited.map(Duration::from_millis));
            let mut floor = standing.floor;
            // It may have been measured on the group's other topics.
            let traffic = findings.topics.get(&lags[0].id.topic);
            if let Some(it) =
                traffic.filter(|it| it.records > 0 && lags.len() < group.partitions.len())
            {
                let record_bytes = it.bytes as f64 / it.records as f64;
                capacity = capacity.map(|own| own.for_records_of(record_bytes));
                floor = floor.map(|own| own.for_records_of(record_bytes));
            }
            let backlogs = backlogs(group, lags);
            (&*lags[0].topic, Reader { group: &group.group, backlogs, capacity, floor })
        })
    })
}

/// `lags` are the group's in one topic. A partition may have an owner and no offset yet.
fn backlogs(group: &GroupLag, lags: &[PartitionLag]) -> BTreeMap<i32, Backlog> {
    let backlog = |it: &PartitionLag| Backlog { owner: None, records: it.records, bytes: it.bytes };
    let mut backlogs: BTreeMap<_, _> = lags.iter().map(|it| (it.id.index, backlog(it))).collect();
    let id = |index| PartitionId { topic: lags[0].id.topic, index };
    for (partition, owner) in group.owners.range(id(0)..=id(i32::MAX)) {
        backlogs.entry(partition.index).or_default().owner = Some(owner.0);
    }
    backlogs
}
