//! The metrics of consumer groups, under our names and kafka_exporter's.

use std::sync::Arc;

use super::lag::{GroupLag, LagReport, PartitionLag};
use super::page::Kind::Gauge;
use super::page::{Family, Label, Page, Value, families};
use super::planner;
use crate::base::config::{ExporterNames, MetricsConfig};
use crate::broker::observer::Observations;
use crate::catalog::Snapshot;
use crate::coordinator::lag::{Finding, Findings};

/// The most text that the groups' series may take. Clients choose how many offsets there are and
/// how long the groups' names are, so there has to be a limit.
const MAX_BYTES: usize = 128 << 20;

/// A metric, and how to compute it for one partition or for all of a topic's.
type Column = (Family, fn(&[PartitionLag]) -> Option<Value<'static>>);

families! {
    UNAVAILABLE = Gauge("sapwood_coordinators_unavailable", "Coordinators whose groups are missing from this page.");
    MEMBERS = Gauge("kafka_consumergroup_members", "Members of the group.");
    LOST = Counter("sapwood_consumergroup_lost_records_total", "Records that were deleted before the group had committed them.");
    CAUSE = Gauge("sapwood_consumergroup_lag_cause", "1 for each cause for which the group is behind.");
    UNCOMMITTED = Gauge("sapwood_consumergroup_uncommitted_partitions", "Assigned partitions that hold records, and have no committed offset.");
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
pub fn add_to(
    page: &mut Page,
    catalog: &Snapshot,
    report: &LagReport,
    findings: &[Arc<Findings>],
    observed: &Observations,
    config: MetricsConfig,
) {
    page.add(UNAVAILABLE, &[], report.unanswered);
    page.limit_growth(MAX_BYTES);
    let has_exporters = config.exporter_names >= ExporterNames::Basic;
    let named = || report.groups.iter().map(|group| (group_label(&group.group), group));
    for (name, group) in named() {
        page.add(REBALANCES, &[name], group.rebalances);
    }
    for (name, group) in named().filter(|_| has_exporters) {
        page.add(MEMBERS, &[name], group.consumers.members.len());
    }
    for (name, group) in named() {
        for lags in group.partitions.chunk_by(|a, b| a.topic == b.topic) {
            let topic = &*lags[0].topic;
            let lost = group.lost_records.total(topic, lags.iter().map(|lag| lag.gap).sum());
            page.add(LOST, &[name, ("topic", topic.into())], lost);
        }
    }
    for ((name, _), findings) in named().zip(findings) {
        add_causes(page, name, findings);
    }
    for (name, group) in named() {
        for run in group.uncommitted.chunk_by(|a, b| !config.per_partition && a.0 == b.0) {
            let (topic, id) = &run[0];
            let labels =
                [name, ("topic", (**topic).into()), ("partition", (id.index as u64).into())];
            page.add(UNCOMMITTED, &labels[..if config.per_partition { 3 } else { 2 }], run.len());
        }
    }
    add_columns(page, &OURS, &report.groups, config.per_partition);
    if has_exporters {
        add_columns(page, &EXPORTERS, &report.groups, config.per_partition);
        add_columns(page, &SUMS, &report.groups, false);
    }
    planner::add_groups_to(page, catalog, report, observed);
    if page.is_full() {
        tracing::warn!(
            "the groups' metrics pass {MAX_BYTES} bytes, and the rest are left out; delete unused \
             groups, or set sapwood.metrics.detail=topic"
        );
    }
}

fn add_causes(page: &mut Page, group: Label<'_>, findings: &Findings) {
    for (topic, findings) in findings {
        for Finding { reason, subject, client_id, .. } in findings {
            let Some(cause) = reason.cause() else { continue };
            let labels = [
                group,
                ("topic", (**topic).into()),
                ("cause", cause.name().into()),
                ("subject", subject.as_str().into()),
                ("client_id", client_id.as_str().into()),
            ];
            page.add(CAUSE, &labels, 1_u64);
        }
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
