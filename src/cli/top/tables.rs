//! An interval's figures as a report.

use super::activity::{Activity, GroupActivity};
use super::reading::{Shard, Traffic};
use crate::cli::Failure;
use crate::cli::report::{Field, Quantity, Report, field};

/// Two objects, and a blank line and a heading for each table.
const OTHER_LINES: usize = 2 + 4 * 2;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Order {
    Ingress,
    Egress,
    Size,
}

/// The most rows of shards, topics, partitions and groups.
#[derive(Clone, Copy)]
pub struct Rows([usize; 4]);

impl Rows {
    pub fn each(rows: usize) -> Self {
        Self([rows; 4])
    }

    /// Deals the lines out in turn, so that what a short table leaves goes to the others.
    pub fn fitting(activity: &Activity, lines: usize, most: usize) -> Self {
        let Activity { shards, topics, partitions, groups, .. } = activity;
        let wanted = [shards.len(), topics.len(), partitions.len(), groups.len()];
        let turns = (0..lines.min(most)).flat_map(|row| (0..4).filter(move |&it| row < wanted[it]));
        let mut rows = [0; 4];
        turns.take(lines.saturating_sub(OTHER_LINES).max(4)).for_each(|table| rows[table] += 1);
        Self(rows)
    }
}

pub fn fill(report: &mut Report, activity: &Activity, rows: Rows) -> Result<(), Failure> {
    let (broker, Rows([shards, topics, partitions, groups])) = (&activity.broker, rows);
    let about = [
        field("version", &*broker.version),
        field("backend", &*broker.backend),
        field("connections", broker.connections),
        field("partitions_offline", broker.partitions_offline),
        field("interval_seconds", Quantity::Seconds(activity.seconds)).json_only(),
    ];
    report.object("broker", Some(&about))?;
    let disk = [
        field("free_bytes", broker.disk_free_bytes.map(Quantity::Bytes)).titled("free"),
        field("size_bytes", broker.disk_size_bytes.map(Quantity::Bytes)).titled("size"),
        field("errors", broker.disk_errors),
    ];
    report.object("disk", Some(&disk))?;

    report.table("shards")?;
    for (index, shard) in activity.shards.iter().take(shards) {
        let Shard { busy_seconds, syncs, sync_seconds, .. } = *shard;
        let sync_time = (syncs > 0.0).then(|| Quantity::Seconds(sync_seconds / syncs));
        report.row(&[
            field("shard", *index),
            field("busy_ratio", Quantity::Ratio(busy_seconds)).titled("busy"),
            field("syncs_per_second", Quantity::Rate(syncs)).titled("syncs/s"),
            field("mean_sync_seconds", sync_time).titled("mean sync"),
            field("memory_used_bytes", Quantity::Bytes(shard.memory_used_bytes)).titled("memory"),
            field("memory_budget_bytes", Quantity::Bytes(shard.memory_budget_bytes))
                .titled("budget"),
        ])?;
    }
    report.table("topics")?;
    for (topic, traffic) in activity.topics.iter().take(topics) {
        report.row(&with_traffic(vec![field("topic", &**topic)], traffic))?;
    }
    report.table("partitions")?;
    for ((topic, index), traffic) in activity.partitions.iter().take(partitions) {
        let name = vec![field("topic", &**topic), field("partition", *index).titled("part")];
        report.row(&with_traffic(name, traffic))?;
    }
    report.table("groups")?;
    for GroupActivity { group, topic, members, lag } in activity.groups.iter().take(groups) {
        report.row(&[
            field("group", &**group),
            field("topic", &**topic),
            field("members", *members),
            field("lag_records", lag.records).titled("lag"),
            field("lag_seconds", Quantity::Seconds(lag.seconds)).titled("behind"),
        ])?;
    }
    Ok(())
}

fn with_traffic<'a>(mut fields: Vec<Field<'a>>, traffic: &Traffic) -> Vec<Field<'a>> {
    let [bytes_in, records_in, bytes_out, records_out] = traffic.flows;
    let bytes = |rate: f64| Quantity::Bytes(rate.round() as u64);
    fields.extend([
        field("ingress_bytes_per_second", bytes(bytes_in)).titled("in/s"),
        field("ingress_records_per_second", Quantity::Rate(records_in)).titled("rec in/s"),
        field("egress_bytes_per_second", bytes(bytes_out)).titled("out/s"),
        field("egress_records_per_second", Quantity::Rate(records_out)).titled("rec out/s"),
        field("size_bytes", Quantity::Bytes(traffic.size_bytes)).titled("size"),
    ]);
    fields
}
