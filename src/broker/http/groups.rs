//! The metrics of consumer groups, under our names and kafka_exporter's.

use super::lag::{GroupLag, PartitionLag, Survey};
use super::page::Kind::{Counter, Gauge};
use super::page::{Family, Label, Page, Value};
use super::planner;
use crate::base::config::{ExporterNames, MetricsConfig};
use crate::broker::observer::Findings;

/// Clients choose how many offsets there are, and how long their groups' names. Series stop here.
const MAX_BYTES: usize = 128 << 20;

/// One partition's value, or that of all of a topic's.
type Column = (Family, fn(&[PartitionLag]) -> Option<Value<'static>>);

#[rustfmt::skip]
mod families {
    use super::*;

    const LAG: &str = "Records from the committed offset to the last one that is neither a marker nor aborted.";
    pub const SILENT: Family = Family("sapwood_coordinators_unavailable", Gauge, "Coordinators whose groups are missing from this page.");
    pub const MEMBERS: Family = Family("kafka_consumergroup_members", Gauge, "Members of the group.");
    pub const CAPACITY: Family = Family("sapwood_consumergroup_member_capacity_bytes_per_second", Gauge, "What the median member has processed under backlog.");
    pub const LOST: Family = Family("sapwood_consumergroup_lost_records_total", Counter, "Records that were deleted before the group had committed them.");
    pub const REBALANCES: Family = Family("sapwood_consumergroup_rebalances_total", Counter, "Assignments that have been made.");

    pub const OURS: [Column; 2] = [
        (Family("sapwood_consumergroup_lag_records", Gauge, LAG), records),
        (Family("sapwood_consumergroup_lag_seconds", Gauge, "Time since the oldest uncommitted record was appended."), seconds),
    ];
    pub const EXPORTERS: [Column; 2] = [
        (Family("kafka_consumergroup_lag", Gauge, LAG), records),
        (Family("kafka_consumergroup_current_offset", Gauge, "The committed offset."), offsets),
    ];
    pub const SUMS: [Column; 2] = [
        (Family("kafka_consumergroup_lag_sum", Gauge, "The lag in records, over a topic's partitions."), records),
        (Family("kafka_consumergroup_current_offset_sum", Gauge, "The sum of a topic's committed offsets."), offsets),
    ];
}
use families::*;

pub fn add_to(page: &mut Page, survey: &Survey, findings: &Findings, config: MetricsConfig) {
    page.add(SILENT, &[], survey.silent);
    let limit = page.size() + MAX_BYTES;
    let mut add = |family, labels: &[Label<'_>], value| {
        page.add(family, labels, value);
        (page.size() < limit).then_some(())
    };
    let mut measured = planner::readers(survey, findings)
        .filter_map(|(topic, it)| Some((it.group, topic, it.capacity.ok()?.bytes_per_second)));
    let added = add_all(&mut add, &survey.groups, config).and_then(|()| {
        measured.try_for_each(|(group, topic, rate)| {
            add(
                CAPACITY,
                &[("consumergroup", group.into()), ("topic", topic.into())],
                rate.round().into(),
            )
        })
    });
    if added.is_none() {
        tracing::warn!(
            "the groups' metrics pass {MAX_BYTES} bytes, and the rest are left out; delete unused \
             groups, or set sapwood.metrics.detail=topic"
        );
    }
}

fn add_all(
    add: &mut impl FnMut(Family, &[Label<'_>], Value<'static>) -> Option<()>,
    groups: &[GroupLag],
    MetricsConfig { per_partition, exporter_names }: MetricsConfig,
) -> Option<()> {
    let has_exporters = exporter_names >= ExporterNames::Basic;
    let named = || groups.iter().map(|it| (("consumergroup", (*it.group).into()), it));
    for (name, group) in named() {
        add(REBALANCES, &[name], group.rebalances.into())?;
    }
    for (name, group) in named().filter(|_| has_exporters) {
        add(MEMBERS, &[name], group.members.into())?;
    }
    for (name, group) in named() {
        for lags in group.partitions.chunk_by(|a, b| a.topic == b.topic) {
            let topic = &*lags[0].topic;
            let lost = group.losses.total(topic, lags.iter().map(|it| it.gap).sum());
            add(LOST, &[name, ("topic", topic.into())], lost.into())?;
        }
    }

    let exporters =
        EXPORTERS.map(|it| (it, per_partition)).into_iter().chain(SUMS.map(|it| (it, false)));
    let columns = OURS.map(|it| (it, per_partition)).into_iter();
    for ((family, value), per_partition) in columns.chain(exporters.filter(|_| has_exporters)) {
        for (name, group) in named() {
            for lags in group.partitions.chunk_by(|a, b| !per_partition && a.topic == b.topic) {
                let (Some(value), PartitionLag { topic, id, .. }) = (value(lags), &lags[0]) else {
                    continue;
                };
                let labels =
                    [name, ("topic", (**topic).into()), ("partition", (id.index as u64).into())];
                add(family, &labels[..if per_partition { 3 } else { 2 }], value)?;
            }
        }
    }
    Some(())
}

fn records(lags: &[PartitionLag]) -> Option<Value<'static>> {
    Some(lags.iter().map(|it| it.records).sum::<u64>().into())
}

fn offsets(lags: &[PartitionLag]) -> Option<Value<'static>> {
    Some(lags.iter().map(|it| it.committed.0 as u64).fold(0, u64::saturating_add).into())
}

fn seconds(lags: &[PartitionLag]) -> Option<Value<'static>> {
    Some((lags.iter().filter_map(|it| it.millis).max()? as f64 / 1e3).into())
}
