//! The metrics of consumer groups, under our names and kafka_exporter's.

use prometheus::proto::MetricType::{COUNTER, GAUGE};

use super::lag::{GroupLag, PartitionLag};
use super::page::{Family, Labels, Page};

type OfPartition = fn(&PartitionLag) -> u64;
type OfGroup = fn(&GroupLag) -> u64;

const LAG: &str = "Records from the committed offset to the high watermark.";
const SECONDS: Family = (
    "sapwood_consumergroup_lag_seconds",
    GAUGE,
    "Time since the oldest uncommitted record was appended.",
);

#[rustfmt::skip]
const PER_PARTITION: [(Family, OfPartition); 3] = [
    (("sapwood_consumergroup_lag_records", GAUGE, LAG), |it| it.records),
    (("kafka_consumergroup_lag", GAUGE, LAG), |it| it.records),
    (("kafka_consumergroup_current_offset", GAUGE, "The committed offset."), |it| it.committed.0 as u64),
];

#[rustfmt::skip]
const PER_TOPIC: [(Family, OfPartition); 2] = [
    (("kafka_consumergroup_lag_sum", GAUGE, "The lag in records, over a topic's partitions."), |it| it.records),
    (("kafka_consumergroup_current_offset_sum", GAUGE, "The sum of a topic's committed offsets."), |it| it.committed.0 as u64),
];

#[rustfmt::skip]
const PER_GROUP: [(Family, OfGroup); 2] = [
    (("kafka_consumergroup_members", GAUGE, "Members of the group."), |it| it.members as u64),
    (("sapwood_consumergroup_rebalances_total", COUNTER, "Assignments that have been made."), |it| it.rebalances),
];

pub fn add_to(page: &mut Page, groups: &[GroupLag]) -> prometheus::Result<()> {
    let of_group = |group: &GroupLag| vec![("consumergroup", group.group.to_string())];
    let of_topic = |group, lag: &PartitionLag| -> Labels {
        [of_group(group), vec![("topic", lag.topic.to_string())]].concat()
    };
    let partitions = || {
        let all =
            groups.iter().flat_map(|group| group.partitions.iter().map(move |it| (group, it)));
        all.map(|(group, lag)| {
            let mut labels = of_topic(group, lag);
            labels.push(("partition", lag.index.to_string()));
            (labels, lag)
        })
    };
    for (family, value) in PER_PARTITION {
        page.add(family, partitions().map(|(labels, lag)| (labels, value(lag))))?;
    }
    let seconds = partitions().filter_map(|(labels, lag)| Some((labels, lag.millis? as f64 / 1e3)));
    page.add_fractions(SECONDS, seconds)?;
    for (family, value) in PER_TOPIC {
        let sums = groups.iter().flat_map(|group| {
            group.partitions.chunk_by(|a, b| a.topic == b.topic).map(move |lags| {
                (of_topic(group, &lags[0]), lags.iter().map(|it| value(it) as f64).sum())
            })
        });
        page.add_fractions(family, sums)?;
    }
    for (family, value) in PER_GROUP {
        page.add(family, groups.iter().map(|group| (of_group(group), value(group))))?;
    }
    Ok(())
}
