//! Lays out one interval's figures as a report, for the live view and for `--once`.

use unicode_width::UnicodeWidthStr;

use crate::cli::Result;
use crate::cli::report::{Field, Quantity, Report, field, fitting};
use crate::tools::top::{Activity, GroupActivity, LagCause, Shard, Traffic, Usage};

/// The tables are those of shards, topics, partitions, groups, causes, users and clients.
const TABLES: usize = 7;
/// The lines of the broker and the disk.
const SUMMARY_LINES: usize = 2;
/// A table takes a blank line and a heading, besides its rows.
const LINES_PER_TABLE: usize = 2;
/// The width that the other columns take beside the names, in the tables of traffic, of lag and of
/// clients.
const TRAFFIC_WIDTH: usize = 58;
const LAG_WIDTH: usize = 60;
const CLIENTS_WIDTH: usize = 46;
/// The same in the table of causes. The remedy is not counted, and is cut first.
const CAUSES_WIDTH: usize = 26;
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
    /// The most rows of each table, or `None` if it is left out.
    rows: [Option<usize>; TABLES],
    width: usize,
}

impl Layout {
    pub fn unbounded(most_rows: usize) -> Self {
        Self { rows: [Some(most_rows); TABLES], width: usize::MAX }
    }

    /// Fits the tables to a terminal. Lines are dealt out to them in turn, so that what a short
    /// table leaves goes to the others.
    pub fn fitting(activity: &Activity, width: usize, lines: usize, most_rows: usize) -> Self {
        let counts = counts(activity);
        // The last three must earn their room. A lone user is in the table of clients anyway.
        let least = [0, 0, 0, 0, 1, 2, 1];
        let mut rows = std::array::from_fn(|table| (counts[table] >= least[table]).then_some(0));
        let shown = Vec::from_iter((0..TABLES).filter(|table| rows[*table].is_some()));
        let room = lines.saturating_sub(SUMMARY_LINES + LINES_PER_TABLE * shown.len());
        let tables_with = |row| shown.iter().filter(move |table| row < counts[**table]);
        for table in (0..lines.min(most_rows)).flat_map(tables_with).take(room.max(shown.len())) {
            rows[*table] = rows[*table].map(|rows| rows + 1);
        }
        Self { rows, width }
    }

    /// For each table that is shown, the rows that it has room for, and those that there are.
    pub fn shown(&self, activity: &Activity) -> impl Iterator<Item = (usize, usize)> {
        let tables = self.rows.into_iter().zip(counts(activity));
        tables.filter_map(|(room, count)| Some((room?, count)))
    }

    /// Cuts one of `names` names that share the width with `other` columns.
    fn beside(&self, other: usize, names: usize) -> impl Fn(&str) -> String {
        move |name| shorten(name, self.width.saturating_sub(other) / names)
    }
}

fn counts(activity: &Activity) -> [usize; TABLES] {
    let Activity { shards, topics, partitions, groups, users, clients, .. } = activity;
    let causes = activity.causes().count();
    [shards.len(), topics.len(), partitions.len(), groups.len(), causes, users.len(), clients.len()]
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
    let [shards, topics, partitions, groups, ..] = layout.rows.map(Option::unwrap_or_default);
    let [.., causes, users, clients] = layout.rows;
    let beside_traffic = layout.beside(TRAFFIC_WIDTH, 1);
    let beside_lag = layout.beside(LAG_WIDTH, 2);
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
            field("lag_seconds", lag.seconds.map(Quantity::Seconds)).titled("behind"),
            field("lost_records", lag.lost_records).titled("lost"),
            field("cause", lag.causes.first().map(|first| first.cause.name())),
        ]
    })?;
    if let Some(rows) = causes {
        let shorten = layout.beside(CAUSES_WIDTH, 4);
        let if_any = |name: &str| (!name.is_empty()).then(|| shorten(name));
        let causes = activity.causes().take(rows);
        report.table("causes", causes, |(group, LagCause { cause, subject, client_id })| {
            [
                field("group", shorten(&group.group)),
                field("topic", shorten(&group.topic)),
                field("cause", cause.name()),
                field("subject", if_any(subject)),
                field("client_id", if_any(client_id)).titled("client"),
                field("remedy", cause.remedy()),
            ]
        })?;
    }
    let shorten = layout.beside(CLIENTS_WIDTH, 2);
    if let Some(rows) = users {
        report.table("users", activity.users.iter().take(rows), |one| {
            with_usage(user_fields(one.user.as_deref().map(&shorten)), &one.usage)
        })?;
    }
    if let Some(rows) = clients {
        report.table("clients", activity.clients.iter().take(rows), |one| {
            let mut fields = user_fields(one.user.as_deref().map(&shorten));
            fields
                .push(field("client_id", one.client_id.as_deref().map(&shorten)).titled("client"));
            with_usage(fields, &one.usage)
        })?;
    }
    Ok(())
}

/// The row for all other users or clients has a word in a table, and null in JSON.
fn user_fields(user: Option<String>) -> Vec<Field<'static>> {
    let shown = user.clone().unwrap_or_else(|| "(others)".into());
    vec![field("user", user).json_only(), field("user", shown).text_only()]
}

fn with_usage<'a>(mut fields: Vec<Field<'a>>, usage: &Usage) -> Vec<Field<'a>> {
    fields.extend([
        field("ingress_bytes_per_second", bytes(usage.received_bytes)).titled("in/s"),
        field("egress_bytes_per_second", bytes(usage.sent_bytes)).titled("out/s"),
        field("requests_per_second", Quantity::Rate(usage.requests)).titled("requests/s"),
        // The waits of several connections add up.
        field("throttled_ratio", Quantity::Ratio(usage.throttled_seconds.min(1.0)))
            .titled("throttled"),
    ]);
    fields
}

fn bytes(rate: f64) -> Quantity {
    Quantity::Bytes(rate.round() as u64)
}

fn with_traffic<'a>(mut fields: Vec<Field<'a>>, traffic: &Traffic) -> Vec<Field<'a>> {
    let [bytes_in, records_in, bytes_out, records_out] = traffic.flows;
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
