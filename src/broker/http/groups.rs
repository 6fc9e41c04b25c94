//! The metrics of consumer groups, under our names and kafka_exporter's.

use super::lag::{GroupLag, LagReport, PartitionLag};
use super::page::Kind::Gauge;
use super::page::{Family, Label, Page, Value, families};
use super::planner;
use crate::base::config::{ExporterNames, MetricsConfig};
use crate::broker::observer::Observations;

/// The most text that the groups' series may take. Clients choose how many offsets there are and
/// how long the groups' names are, so there has to be a limit.
const MAX_BYTES: usize = 128 << 20;

/// A metric, and how to compute it for one partition or for all of a topic's.
type Column = (Family, fn(&[PartitionLag]) -> Option<Value<'static>>);

families! {
    UNAVAILABLE = Gauge("sapwood_coordinators_unavailable", "Coordinators whose groups are missing from this page.");
    MEMBERS = Gauge("kafka_consumergroup_members", "Members of the group.");
    CAPACITY = Gauge("sapwood_consumergroup_member_capacity_bytes_per_second", "What the median member has processed under backlog.");
    LOST = Counter("sapwood_consumergroup_lost_records_total", "Records that were deleted before the group had committed them.");
    REBALANCES = Counter("sapwood_consumergroup_rebalances_total", "Assignments that have been made.");
}

#[rustfmt::skip]
const LAG: &str = "Records from the committed offset to the last one that is neither a marker nor aborted.";

#[rustfmt::skip]
const OURS: [Column; 2] = [
    (Family("sapwood_consumergroup_lag_records", Gauge, LAG), records),
    (Family("sapwood_consumergroup_lag_seconds", Gauge, "Time since the oldest uncommitted record was appended."), seconds),
];
#[rustfmt::skip]
const EXPORTERS: [Column; 2] = [
    (Family("kafka_consumergroup_lag", Gauge, LAG), records),
    (Family("kafka_consumergroup_current_offset", Gauge, "The committed offset."), offsets),
];
#[rustfmt::skip]
const SUMS: [Column; 2] = [
    (Family("kafka_consumergroup_lag_sum", Gauge, "The lag in records, over a topic's partitions."), records),
    (Family("kafka_consumergroup_current_offset_sum", Gauge, "The sum of a topic's committed offsets."), offsets),
];

/// Adds the groups' series. They must come last on the page, since they put a limit on its size.
pub fn add_to(page: &mut Page, report: &LagReport, observed: &Observations, config: MetricsConfig) {
    page.add(UNAVAILABLE, &[], report.unanswered);
    page.limit_growth(MAX_BYTES);
    let has_exporters = config.exporter_names >= ExporterNames::Basic;
    let named = || report.groups.iter().map(|group| (group_label(&group.group), group));
    for (name, group) in named() {
        page.add(REBALANCES, &[name], group.rebalances);
    }
    for (name, group) in named().filter(|_| has_exporters) {
        page.add(MEMBERS, &[name], group.members);
    }
    for (name, group) in named() {
        for lags in group.partitions.chunk_by(|a, b| a.topic == b.topic) {
            let topic = &*lags[0].topic;
            let lost = group.lost_records.total(topic, lags.iter().map(|lag| lag.gap).sum());
            page.add(LOST, &[name, ("topic", topic.into())], lost);
        }
    }
    add_columns(page, &OURS, &report.groups, config.per_partition);
    if has_exporters {
        add_columns(page, &EXPORTERS, &report.groups, config.per_partition);
        add_columns(page, &SUMS, &report.groups, false);
    }
    for (topic, reader) in planner::readers(report, observed) {
        if let Ok(capacity) = reader.capacity {
            let labels = [group_label(reader.group), ("topic", topic.into())];
            page.add(CAPACITY, &labels, capacity.bytes_per_second.round());
        }
    }
    if page.is_full() {
        tracing::warn!(
            "the groups' metrics pass {MAX_BYTES} bytes, and the rest are left out; delete unused \
             groups, or set sapwood.metrics.detail=topic"
        );
    }
}

/// Adds each column's series for every group: one for each partition, or else one for each topic.
fn add_columns(page: &mut Page, columns: &[Column], groups: &[GroupLag], per_partition: bool) {
    for (family, value) in columns {
        for group in groups {
            for lags in group.partitions.chunk_by(|a, b| !per_partition && a.topic == b.topic) {
                let Some(value) = value(lags) else { continue };
                let topic = ("topic", (*lags[0].topic).into());
                let partition = ("partition", (lags[0].id.index as u64).into());
                let labels = [group_label(&group.group), topic, partition];
                page.add(*family, &labels[..if per_partition { 3 } else { 2 }], value);
            }
        }
    }
}

fn group_label(group: &str) -> Label<'_> {
    ("consumergroup", group.into())
}

fn records(lags: &[PartitionLag]) -> Option<Value<'static>> {
    Some(lags.iter().map(|lag| lag.records).sum::<u64>().into())
}

fn offsets(lags: &[PartitionLag]) -> Option<Value<'static>> {
    Some(lags.iter().map(|lag| lag.committed.0 as u64).fold(0, u64::saturating_add).into())
}

fn seconds(lags: &[PartitionLag]) -> Option<Value<'static>> {
    Some((lags.iter().filter_map(|lag| lag.millis).max()? as f64 / 1e3).into())
}
