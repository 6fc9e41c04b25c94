//! The metrics page. Apart from the groups, it is made from atomics and a catalog snapshot.

use std::sync::Arc;

use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::proto::MetricType::{COUNTER, GAUGE};

use super::lag::GroupLag;
use super::page::{Family, Page};
use crate::catalog::Snapshot;
use crate::config::Endpoint;
use crate::memory::Memory;
use crate::metrics::{Count, PartitionStats, ShardStats};
use crate::shard::Inboxes;

#[derive(Clone)]
pub struct Sources {
    pub catalog: Arc<Snapshot>,
    pub inboxes: Inboxes,
    pub advertised: Endpoint,
    pub shards: Vec<(Arc<ShardStats>, Memory)>,
    /// How many of the shards have a ring.
    pub rings: usize,
    pub direct_io: bool,
}

type OfPartition = fn(&PartitionStats) -> &Count;
type OfShard = fn(&ShardStats, &Memory) -> u64;

#[rustfmt::skip]
const PER_PARTITION: [(Family, OfPartition); 8] = [
    (("sapwood_partition_ingress_bytes_total", COUNTER, "Bytes of batches appended, as stored."), |it| &it.ingress_bytes),
    (("sapwood_partition_ingress_records_total", COUNTER, "Records appended."), |it| &it.ingress_records),
    (("sapwood_partition_egress_bytes_total", COUNTER, "Bytes of batches sent in Fetch responses."), |it| &it.egress_bytes),
    (("sapwood_partition_egress_records_total", COUNTER, "Records sent in Fetch responses."), |it| &it.egress_records),
    (("sapwood_partition_size_bytes", GAUGE, "Bytes in the log, without reserved space."), |it| &it.size_bytes),
    (("sapwood_partition_segments", GAUGE, "Closed segments and the active one."), |it| &it.segments),
    (("kafka_topic_partition_current_offset", GAUGE, "The high watermark."), |it| &it.high_watermark),
    (("kafka_topic_partition_oldest_offset", GAUGE, "The first offset that can be read."), |it| &it.log_start),
];

#[rustfmt::skip]
const PER_SHARD: [(Family, OfShard); 4] = [
    (("sapwood_memory_used_bytes", GAUGE, "Memory in use for requests, responses and caches."), |_, it| it.used() as u64),
    (("sapwood_memory_budget_bytes", GAUGE, "The shard's share of sapwood.memory.bytes."), |_, it| it.total as u64),
    (("sapwood_cache_hits_total", COUNTER, "Reads served from a partition's tail in memory."), |it, _| it.cache_hits.get()),
    (("sapwood_cache_misses_total", COUNTER, "Reads served from disk."), |it, _| it.cache_misses.get()),
];

impl Sources {
    pub fn render(&self, groups: &[GroupLag]) -> prometheus::Result<String> {
        let mut page = Page::default();
        let partitions = || {
            self.catalog.topics().flat_map(|topic| {
                topic
                    .partitions
                    .iter()
                    .enumerate()
                    .map(move |(index, it)| (topic, index, &it.stats))
            })
        };
        for (family, count) in PER_PARTITION {
            page.add(
                family,
                partitions().map(|(topic, index, stats)| {
                    let labels =
                        vec![("topic", topic.name.to_string()), ("partition", index.to_string())];
                    (labels, count(stats).get())
                }),
            )?;
        }
        let topics = self.catalog.topics();
        page.add(
            ("kafka_topic_partitions", GAUGE, "Partitions of the topic."),
            topics.map(|it| (vec![("topic", it.name.to_string())], it.partitions.len() as u64)),
        )?;
        super::groups::add_to(&mut page, groups)?;
        page.add(("kafka_brokers", GAUGE, "Brokers in the cluster."), [(Vec::new(), 1)])?;
        let (id, address) = (self.catalog.node_id.to_string(), self.advertised.to_string());
        let broker = vec![("id", id), ("address", address)];
        page.add(("kafka_broker_info", GAUGE, "This broker's id and address."), [(broker, 1)])?;
        for (family, value) in PER_SHARD {
            let shards = self.shards.iter().enumerate();
            page.add(
                family,
                shards.map(|(index, (stats, memory))| {
                    (vec![("shard", index.to_string())], value(stats, memory))
                }),
            )?;
        }

        let by_reason = |reason: &str, count: fn(&ShardStats) -> &Count| {
            let total = self.shards.iter().map(|(stats, _)| count(stats).get()).sum();
            (vec![("reason", reason.to_owned())], total)
        };
        page.add(
            ("sapwood_segment_rolls_total", COUNTER, "Segments closed, by the limit reached."),
            [
                by_reason("size", |it| &it.rolls_by_size),
                by_reason("time", |it| &it.rolls_by_time),
                by_reason("index", |it| &it.rolls_by_index),
            ],
        )?;
        page.add(
            ("sapwood_segments_deleted_total", COUNTER, "Segments that retention has removed."),
            [
                by_reason("size", |it| &it.deleted_by_size),
                by_reason("time", |it| &it.deleted_by_time),
            ],
        )?;
        let passes = self.shards.iter().map(|(stats, _)| stats.compactions.get()).sum();
        let help = "Passes of compaction that have been completed.";
        page.add(("sapwood_compactions_total", COUNTER, help), [(Vec::new(), passes)])?;
        let set_aside = self.shards.iter().map(|(stats, _)| stats.bytes_set_aside.get()).sum();
        let help = "Bytes of unfinished writes that start-up left out, and copied aside.";
        page.add(
            ("sapwood_recovery_set_aside_bytes_total", COUNTER, help),
            [(Vec::new(), set_aside)],
        )?;
        let offline = partitions().map(|(.., stats)| stats.offline.get()).sum();
        let help = "Partitions that are fenced, wholly or in part.";
        page.add(("sapwood_partitions_offline", GAUGE, help), [(Vec::new(), offline)])?;

        let backends = [("uring", self.rings), ("blocking", self.shards.len() - self.rings)];
        let running = backends.into_iter().filter(|(_, shards)| *shards > 0).map(|(name, _)| {
            (vec![("backend", name.to_owned()), ("direct", self.direct_io.to_string())], 1)
        });
        page.add(
            ("sapwood_io_backend_info", GAUGE, "The disk back end that really runs."),
            running,
        )?;
        let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
        page.add(("sapwood_build_info", GAUGE, "The running version."), [(version, 1)])?;
        TextEncoder::new().encode_utf8(&ProcessCollector::for_self().collect(), &mut page.0)?;
        Ok(page.0)
    }
}
