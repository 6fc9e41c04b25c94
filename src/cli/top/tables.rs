//! Lays out one interval's figures as a report, for the live view and for `--once`.

use unicode_width::UnicodeWidthStr;

use crate::cli::Result;
use crate::cli::report::{Field, Quantity, Report, field, fitting};
use crate::tools::top::{Activity, GroupActivity, Shard, Traffic};

/// The lines that are not rows: two for the broker and the disk, and a blank line and a heading for
/// each table.
const OTHER_LINES: usize = 2 + 4 * 2;
/// The width that the columns of figures take beside the names, in the tables of traffic and of
/// lag.
const TRAFFIC_WIDTH: usize = 58;
const LAG_WIDTH: usize = 42;
const SHORTEST_NAME: usize = 9;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Order {
    Ingress,
    Egress,
    Size,
}

impl Order {
    pub fn key(self, traffic: &Traffic) -> f64 {
        let [ingress_bytes, _, egress_bytes, _] = traffic.flows;
        [ingress_bytes, egress_bytes, traffic.size_bytes as f64][self as usize]
    }
}

/// How much room the tables have.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The most rows of shards, topics, partitions and groups, in that order.
    pub rows: [usize; 4],
    width: usize,
}

impl Layout {
    pub fn unbounded(most_rows: usize) -> Self {
        Self { rows: [most_rows; 4], width: usize::MAX }
    }

    /// Fits the tables to a terminal. Lines are dealt out to them in turn, so that what a short
    /// table leaves goes to the others.
    pub fn fitting(activity: &Activity, width: usize, lines: usize, most_rows: usize) -> Self {
        let counts = activity.counts();
        let tables_with = |row| (0..4).filter(move |&table| row < counts[table]);
        let wanted = (0..lines.min(most_rows)).flat_map(tables_with);
        let mut rows = [0; 4];
        wanted.take(lines.saturating_sub(OTHER_LINES).max(4)).for_each(|table| rows[table] += 1);
        Self { rows, width }
    }
}

/// Cuts a name to `width` columns. It drops the middle, since names often differ only at their
/// ends.
fn shorten(name: &str, width: usize) -> String {
    let width = width.max(SHORTEST_NAME);
    if name.width() <= width {
        return name.into();
    }
    let end: Vec<_> = fitting(name.chars().rev(), (width - 1) / 2).collect();
    fitting(name.chars(), width / 2).chain(['~']).chain(end.into_iter().rev()).collect()
}

pub fn fill(report: &mut Report, activity: &Activity, layout: Layout) -> Result<()> {
    let broker = &activity.broker;
    let [shards, topics, partitions, groups] = layout.rows;
    let beside_traffic = |name| shorten(name, layout.width.saturating_sub(TRAFFIC_WIDTH));
    let beside_lag = |name| shorten(name, layout.width.saturating_sub(LAG_WIDTH) / 2);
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

    report.table("shards", activity.shards.iter().take(shards), |(index, shard)| {
        let Shard { busy_seconds, syncs, sync_seconds, .. } = *shard;
        let sync_time = (syncs > 0.0).then(|| Quantity::Seconds(sync_seconds / syncs));
        [
            field("shard", *index),
            field("busy_ratio", Quantity::Ratio(busy_seconds)).titled("busy"),
            field("syncs_per_second", Quantity::Rate(syncs)).titled("syncs/s"),
            field("mean_sync_seconds", sync_time).titled("mean sync"),
            field("memory_used_bytes", Quantity::Bytes(shard.memory_used_bytes)).titled("memory"),
            field("memory_budget_bytes", Quantity::Bytes(shard.memory_budget_bytes))
                .titled("budget"),
        ]
    })?;
    report.table("topics", activity.topics.iter().take(topics), |(topic, traffic)| {
        with_traffic(vec![field("topic", beside_traffic(topic))], traffic)
    })?;
    let partitions = activity.partitions.iter().take(partitions);
    report.table("partitions", partitions, |((topic, index), traffic)| {
        let partition = field("partition", *index).titled("part");
        with_traffic(vec![field("topic", beside_traffic(topic)), partition], traffic)
    })?;
    let groups = activity.groups.iter().take(groups);
    report.table("groups", groups, |GroupActivity { group, topic, members, lag }| {
        [
            field("group", beside_lag(group)),
            field("topic", beside_lag(topic)),
            field("members", *members),
            field("lag_records", lag.records).titled("lag"),
            field("lag_seconds", Quantity::Seconds(lag.seconds)).titled("behind"),
            field("lost_records", lag.lost_records).titled("lost"),
        ]
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_keeps_both_ends() {
        let names = [20, 12, 11, 0].map(|width| shorten("orders-eu-v2", width));
        assert_eq!(names, ["orders-eu-v2", "orders-eu-v2", "order~eu-v2", "orde~u-v2"]);
        assert_eq!(shorten("注文注文注文注文", 11), "注文~注文");
    }
}
