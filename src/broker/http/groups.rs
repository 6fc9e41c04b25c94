//! The metrics of consumer groups, under our names and kafka_exporter's.

use std::ops::ControlFlow::Continue;

use self::Series::{Causes, OfGroup, OfOffset, OfTopic, Uncommitted};
use super::group_figures::{CauseFigures, GroupFigures, OffsetFigures, PackedGroups, TopicFigures};
use super::page::Kind::{Counter, Gauge};
use super::page::{Family, Page, Place, Progress, Value, families};
use crate::base::config::{ExporterNames, MetricsConfig};

/// A metric, and how to read its series.
pub type Column = (Family, Series);

/// A series is left out if its value is `None`.
#[derive(Clone, Copy)]
pub enum Series {
    OfGroup(fn(&GroupFigures<'_>) -> Option<Value<'static>>),
    OfTopic(fn(&TopicFigures<'_>) -> Option<Value<'static>>),
    /// It is taken over the whole topic if partitions have no series of their own.
    OfOffset(fn(OffsetFigures) -> Option<Value<'static>>),
    Uncommitted,
    Causes,
}

families! {
    UNAVAILABLE = Gauge("sapwood_coordinators_unavailable", "Coordinators whose groups are missing from this page.");
}

const LAG: &str =
    "Records from the committed offset to the last one that is neither a marker nor aborted.";

/// A member's capacity is shared by all that it reads, so a group has one series for it, and a sum
/// counts it once.
#[rustfmt::skip]
const OURS: [Column; 8] = [
    (Family("sapwood_consumergroup_rebalances_total", Counter, "Assignments that have been made."), OfGroup(|group| Some(group.rebalances.into()))),
    (Family("sapwood_consumergroup_lost_records_total", Counter, "Records that were deleted before the group had committed them."), OfTopic(|topic| Some(topic.lost_records?.into()))),
    (Family("sapwood_consumergroup_lag_cause", Gauge, "1 for each cause for which the group is behind."), Causes),
    (Family("sapwood_consumergroup_uncommitted_partitions", Gauge, "Assigned partitions that hold records, and have no committed offset."), Uncommitted),
    (Family("sapwood_consumergroup_lag_records", Gauge, LAG), OfOffset(records)),
    (Family("sapwood_consumergroup_lag_seconds", Gauge, "Time since the oldest uncommitted record was appended."), OfOffset(seconds)),
    (Family("sapwood_consumergroup_member_capacity_bytes_per_second", Gauge, "What the median member has processed under backlog, over all of the group's topics."), OfGroup(|group| Some(group.capacity?.round().into()))),
    (Family("sapwood_consumergroup_recommended_partitions", Gauge, "Partitions of the topic that the group needs, at its measured capacity."), OfTopic(|topic| Some(u64::from(topic.needed_partitions?).into()))),
];

#[rustfmt::skip]
const EXPORTERS: [Column; 5] = [
    (Family("kafka_consumergroup_members", Gauge, "Members of the group."), OfGroup(|group| Some(group.members.into()))),
    (Family("kafka_consumergroup_lag", Gauge, LAG), OfOffset(records)),
    (Family("kafka_consumergroup_current_offset", Gauge, "The committed offset."), OfOffset(committed)),
    (Family("kafka_consumergroup_lag_sum", Gauge, "The lag in records, over a topic's partitions."), OfTopic(|topic| records(topic.total()?))),
    (Family("kafka_consumergroup_current_offset_sum", Gauge, "The sum of a topic's committed offsets."), OfTopic(|topic| committed(topic.total()?))),
];

pub fn add_unavailable(page: &mut Page, coordinators: usize) {
    page.add(UNAVAILABLE, &[], coordinators);
}

/// The metrics that are served.
pub fn columns(config: MetricsConfig) -> impl Iterator<Item = Column> {
    let exporters = (config.exporter_names >= ExporterNames::Basic).then_some(EXPORTERS);
    OURS.into_iter().chain(exporters.into_iter().flatten())
}

/// Adds one metric's series, until the piece is full.
pub fn add_to(
    page: &mut Page,
    groups: &PackedGroups,
    config: MetricsConfig,
    column: Column,
    from: &Place,
) -> Progress {
    let start = Place::default();
    for group in groups.starting_at(&from.group) {
        let from = if group.name == from.group { from } else { &start };
        page.stop_if_full(group.name, &from.topic, from.partition)?;
        if let (family, OfGroup(value)) = column {
            page.add_if_any(family, &[("consumergroup", group.name.into())], value(&group));
            continue;
        }
        for topic in group.topics_from(&from.topic) {
            let first = if topic.name == from.topic { from.partition } else { 0 };
            add_topic(page, group.name, &topic, config, column, first)?;
        }
    }
    Continue(())
}

/// Adds a group's series in one topic, from those of partition `first` on.
fn add_topic(
    page: &mut Page,
    group: &str,
    topic: &TopicFigures<'_>,
    config: MetricsConfig,
    (family, series): Column,
    first: i32,
) -> Progress {
    page.stop_if_full(group, topic.name, first)?;
    let labels = [("consumergroup", group.into()), ("topic", topic.name.into())];
    let mut add_partition = |index: i32, value| {
        page.stop_if_full(group, topic.name, index)?;
        let partition = ("partition", (index as u64).into());
        page.add_if_any(family, &[labels[0], labels[1], partition], value);
        Continue(())
    };
    match series {
        OfOffset(value) if config.per_partition => {
            for offset in topic.offsets_from(first) {
                add_partition(offset.partition, value(offset))?;
            }
        }
        Uncommitted if config.per_partition => {
            for index in topic.uncommitted_from(first) {
                add_partition(index, Some(1_u64.into()))?;
            }
        }
        OfOffset(value) => page.add_if_any(family, &labels, topic.total().and_then(value)),
        Uncommitted => {
            let count = Some(topic.uncommitted_from(0).count()).filter(|count| *count > 0);
            page.add_if_any(family, &labels, count.map(Value::from));
        }
        OfTopic(value) => page.add_if_any(family, &labels, value(topic)),
        Causes => {
            for CauseFigures { cause, subject, client_id } in topic.causes() {
                let own = [("cause", cause), ("subject", subject), ("client_id", client_id)];
                let own = own.map(|(label, text)| (label, text.into()));
                page.add(family, &[&labels[..], &own].concat(), 1_u64);
            }
        }
        OfGroup(_) => {}
    }
    Continue(())
}

fn records(offset: OffsetFigures) -> Option<Value<'static>> {
    Some(offset.lag_records.into())
}

fn committed(offset: OffsetFigures) -> Option<Value<'static>> {
    Some(offset.committed.into())
}

fn seconds(offset: OffsetFigures) -> Option<Value<'static>> {
    Some((offset.lag_millis? as f64 / 1e3).into())
}
