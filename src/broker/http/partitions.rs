//! The metrics of topics and their partitions, under our names and kafka_exporter's.

use super::page::Kind::{Counter, Gauge};
use super::page::{Family, Page};
use crate::base::config::{ExporterNames, MetricsConfig};
use crate::catalog::{PartitionInfo, Snapshot};

/// A metric, and how to read it from one partition.
type Column = (Family, fn(&PartitionInfo) -> u64);

const COUNT: Family = Family("kafka_topic_partitions", Gauge, "Partitions of the topic.");

#[rustfmt::skip]
const OURS: [Column; 6] = [
    (Family("sapwood_partition_ingress_bytes_total", Counter, "Bytes of batches appended, as stored."), |partition| partition.stats.ingress_bytes.get()),
    (Family("sapwood_partition_ingress_records_total", Counter, "Records appended."), |partition| partition.stats.ingress_records.get()),
    (Family("sapwood_partition_egress_bytes_total", Counter, "Bytes of batches sent in Fetch responses."), |partition| partition.stats.egress_bytes.get()),
    (Family("sapwood_partition_egress_records_total", Counter, "Records sent in Fetch responses."), |partition| partition.stats.egress_records.get()),
    (Family("sapwood_partition_size_bytes", Gauge, "Bytes in the log, without reserved space."), |partition| partition.status.size_bytes()),
    (Family("sapwood_partition_segments", Gauge, "Closed segments and the active one."), |partition| partition.status.segment_count()),
];

#[rustfmt::skip]
const OFFSETS: [Column; 2] = [
    (Family("kafka_topic_partition_current_offset", Gauge, "The high watermark."), |partition| partition.status.bounds().high_watermark.0 as u64),
    (Family("kafka_topic_partition_oldest_offset", Gauge, "The first offset that can be read."), |partition| partition.status.bounds().start.0 as u64),
];

/// As in Metadata, a partition's only replica is always in sync.
#[rustfmt::skip]
const REPLICAS: [Column; 5] = [
    (Family("kafka_topic_partition_leader", Gauge, "The leader's id."), |partition| partition.leadership.leader as u64),
    (Family("kafka_topic_partition_replicas", Gauge, "Replicas of the partition."), |partition| partition.leadership.replicas.len() as u64),
    (Family("kafka_topic_partition_in_sync_replica", Gauge, "Replicas that are in sync."), |partition| partition.leadership.replicas.len() as u64),
    (Family("kafka_topic_partition_leader_is_preferred", Gauge, "1 if the first replica leads."), |partition| (partition.leadership.replicas.first() == Some(&partition.leadership.leader)).into()),
    (Family("kafka_topic_partition_under_replicated_partition", Gauge, "1 if a replica is out of sync."), |_| 0),
];

pub fn add_to(page: &mut Page, catalog: &Snapshot, config: MetricsConfig) {
    let MetricsConfig { per_partition, exporter_names } = config;
    let offsets = OFFSETS.iter().filter(|_| exporter_names >= ExporterNames::Basic);
    let replicas =
        REPLICAS.iter().filter(|_| exporter_names == ExporterNames::Full && per_partition);
    for &(family, value) in OURS.iter().chain(offsets).chain(replicas) {
        for topic in catalog.topics() {
            let name = ("topic", (*topic.name).into());
            let values = topic.partitions.iter().map(value);
            if per_partition {
                for (index, value) in values.enumerate() {
                    page.add(family, &[name, ("partition", index.into())], value);
                }
            } else {
                page.add(family, &[name], values.sum::<u64>());
            }
        }
    }
    for topic in catalog.topics().filter(|_| exporter_names >= ExporterNames::Basic) {
        page.add(COUNT, &[("topic", (*topic.name).into())], topic.partitions.len());
    }
}
