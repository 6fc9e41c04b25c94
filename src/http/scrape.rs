//! The metrics page. It reads atomics and a catalog snapshot, and asks nothing of any shard.

use std::sync::Arc;

use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::proto::MetricType::{COUNTER, GAUGE};
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use crate::catalog::Snapshot;
use crate::memory::Memory;
use crate::metrics::{Count, PartitionStats, ShardStats};

#[derive(Clone)]
pub struct Sources {
    pub catalog: Arc<Snapshot>,
    pub shards: Vec<(Arc<ShardStats>, Memory)>,
    /// How many of the shards have a ring.
    pub rings: usize,
    pub direct_io: bool,
}

/// A name without its prefix, a type, and the help text.
type Family = (&'static str, MetricType, &'static str);
type Series = (Vec<(&'static str, String)>, u64);
type OfPartition = fn(&PartitionStats) -> &Count;
type OfShard = fn(&ShardStats, &Memory) -> u64;

#[rustfmt::skip]
const PER_PARTITION: [(Family, OfPartition); 6] = [
    (("partition_ingress_bytes_total", COUNTER, "Bytes of batches appended, as stored."), |it| &it.ingress_bytes),
    (("partition_ingress_records_total", COUNTER, "Records appended."), |it| &it.ingress_records),
    (("partition_egress_bytes_total", COUNTER, "Bytes of batches sent in Fetch responses."), |it| &it.egress_bytes),
    (("partition_egress_records_total", COUNTER, "Records sent in Fetch responses."), |it| &it.egress_records),
    (("partition_size_bytes", GAUGE, "Bytes in the log, without reserved space."), |it| &it.size_bytes),
    (("partition_segments", GAUGE, "Closed segments and the active one."), |it| &it.segments),
];

#[rustfmt::skip]
const PER_SHARD: [(Family, OfShard); 4] = [
    (("memory_used_bytes", GAUGE, "Memory in use for requests, responses and caches."), |_, it| it.used() as u64),
    (("memory_budget_bytes", GAUGE, "The shard's share of sapwood.memory.bytes."), |_, it| it.total as u64),
    (("cache_hits_total", COUNTER, "Reads served from a partition's tail in memory."), |it, _| it.cache_hits.get()),
    (("cache_misses_total", COUNTER, "Reads served from disk."), |it, _| it.cache_misses.get()),
];

impl Sources {
    pub fn render(&self) -> prometheus::Result<String> {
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
            ("segment_rolls_total", COUNTER, "Segments closed, by the limit reached."),
            [
                by_reason("size", |it| &it.rolls_by_size),
                by_reason("time", |it| &it.rolls_by_time),
                by_reason("index", |it| &it.rolls_by_index),
            ],
        )?;
        page.add(
            ("segments_deleted_total", COUNTER, "Segments that retention has removed."),
            [
                by_reason("size", |it| &it.deleted_by_size),
                by_reason("time", |it| &it.deleted_by_time),
            ],
        )?;
        let passes = self.shards.iter().map(|(stats, _)| stats.compactions.get()).sum();
        let help = "Passes of compaction that have been completed.";
        page.add(("compactions_total", COUNTER, help), [(Vec::new(), passes)])?;
        let set_aside = self.shards.iter().map(|(stats, _)| stats.bytes_set_aside.get()).sum();
        let help = "Bytes of unfinished writes that start-up left out, and copied aside.";
        page.add(("recovery_set_aside_bytes_total", COUNTER, help), [(Vec::new(), set_aside)])?;
        let offline = partitions().map(|(.., stats)| stats.offline.get()).sum();
        let help = "Partitions that are fenced, wholly or in part.";
        page.add(("partitions_offline", GAUGE, help), [(Vec::new(), offline)])?;

        let backends = [("uring", self.rings), ("blocking", self.shards.len() - self.rings)];
        let running = backends.into_iter().filter(|(_, shards)| *shards > 0).map(|(name, _)| {
            (vec![("backend", name.to_owned()), ("direct", self.direct_io.to_string())], 1)
        });
        page.add(("io_backend_info", GAUGE, "The disk back end that really runs."), running)?;
        let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
        page.add(("build_info", GAUGE, "The running version."), [(version, 1)])?;
        TextEncoder::new().encode_utf8(&ProcessCollector::for_self().collect(), &mut page.0)?;
        Ok(page.0)
    }
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn add(
        &mut self,
        (name, kind, help): Family,
        series: impl IntoIterator<Item = Series>,
    ) -> prometheus::Result<()> {
        let metrics: Vec<_> = series.into_iter().map(|series| metric(kind, series)).collect();
        if metrics.is_empty() {
            return Ok(());
        }
        let mut family = MetricFamily::default();
        family.set_name(format!("sapwood_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(metrics);
        TextEncoder::new().encode_utf8(&[family], &mut self.0)
    }
}

fn metric(kind: MetricType, (labels, value): Series) -> Metric {
    let pair = |(name, value): (&str, String)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value);
        pair
    };
    let mut metric = Metric::from_label(labels.into_iter().map(pair).collect());
    if kind == COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value as f64);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value as f64);
        metric.set_gauge(gauge);
    }
    metric
}
