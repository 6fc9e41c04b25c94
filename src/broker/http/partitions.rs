//! The metrics of topics and their partitions, under our names and kafka_exporter's.

use std::ops::ControlFlow::Continue;

use self::Series::{OfPartition, OfTopic};
use super::page::Kind::{Counter, Gauge};
use super::page::{Family, Page, Place, Progress};
use crate::base::config::{ExporterNames, MetricsConfig};
use crate::catalog::{PartitionInfo, Snapshot, Topic};

/// A metric, and how to read its series.
pub type Column = (Family, Series);

#[derive(Clone, Copy)]
pub enum Series {
    OfTopic(fn(&Topic) -> usize),
    /// It is summed over the topic if partitions have no series of their own.
    OfPartition(fn(&PartitionInfo) -> u64),
}

#[rustfmt::skip]
const OURS: [Column; 6] = [
    (Family("sapwood_partition_ingress_bytes_total", Counter, "Bytes of batches appended, as stored."), OfPartition(|partition| partition.stats.ingress_bytes.get())),
    (Family("sapwood_partition_ingress_records_total", Counter, "Records appended."), OfPartition(|partition| partition.stats.ingress_records.get())),
    (Family("sapwood_partition_egress_bytes_total", Counter, "Bytes of batches sent in Fetch responses."), OfPartition(|partition| partition.stats.egress_bytes.get())),
    (Family("sapwood_partition_egress_records_total", Counter, "Records sent in Fetch responses."), OfPartition(|partition| partition.stats.egress_records.get())),
    (Family("sapwood_partition_size_bytes", Gauge, "Bytes in the log, without reserved space."), OfPartition(|partition| partition.status.size_bytes())),
    (Family("sapwood_partition_segments", Gauge, "Closed segments and the active one."), OfPartition(|partition| partition.status.segment_count())),
];

#[rustfmt::skip]
const EXPORTERS: [Column; 3] = [
    (Family("kafka_topic_partitions", Gauge, "Partitions of the topic."), OfTopic(|topic| topic.partitions.len())),
    (Family("kafka_topic_partition_current_offset", Gauge, "The high watermark."), OfPartition(|partition| partition.status.bounds().high_watermark.0 as u64)),
    (Family("kafka_topic_partition_oldest_offset", Gauge, "The first offset that can be read."), OfPartition(|partition| partition.status.bounds().start.0 as u64)),
];

/// As in Metadata, a partition's only replica is always in sync.
#[rustfmt::skip]
const REPLICAS: [Column; 5] = [
    (Family("kafka_topic_partition_leader", Gauge, "The leader's id."), OfPartition(|partition| partition.leadership.leader as u64)),
    (Family("kafka_topic_partition_replicas", Gauge, "Replicas of the partition."), OfPartition(|partition| partition.leadership.replicas.len() as u64)),
    (Family("kafka_topic_partition_in_sync_replica", Gauge, "Replicas that are in sync."), OfPartition(|partition| partition.leadership.replicas.len() as u64)),
    (Family("kafka_topic_partition_leader_is_preferred", Gauge, "1 if the first replica leads."), OfPartition(|partition| (partition.leadership.replicas.first() == Some(&partition.leadership.leader)).into())),
    (Family("kafka_topic_partition_under_replicated_partition", Gauge, "1 if a replica is out of sync."), OfPartition(|_| 0)),
];

/// The metrics that are served.
pub fn columns(config: MetricsConfig) -> impl Iterator<Item = Column> {
    let MetricsConfig { per_partition, exporter_names } = config;
    let exporters = (exporter_names >= ExporterNames::Basic).then_some(EXPORTERS);
    let replicas = (exporter_names == ExporterNames::Full && per_partition).then_some(REPLICAS);
    OURS.into_iter().chain(exporters.into_iter().flatten()).chain(replicas.into_iter().flatten())
}

/// Adds one metric's series, until the piece is full.
pub fn add_to(
    page: &mut Page,
    catalog: &Snapshot,
    config: MetricsConfig,
    (family, series): Column,
    from: &Place,
) -> Progress {
    for topic in catalog.topics_from(&from.topic) {
        let first = if *topic.name == from.topic { from.partition } else { 0 };
        page.stop_if_full("", &topic.name, first)?;
        let name = ("topic", (*topic.name).into());
        match series {
            OfTopic(value) => page.add(family, &[name], value(topic)),
            OfPartition(value) if config.per_partition => {
                for (index, partition) in topic.partitions.iter().enumerate().skip(first as usize) {
                    page.stop_if_full("", &topic.name, index as i32)?;
                    page.add(family, &[name, ("partition", index.into())], value(partition));
                }
            }
            OfPartition(value) => {
                page.add(family, &[name], topic.partitions.iter().map(value).sum::<u64>());
            }
        }
    }
    Continue(())
}
