//! The metrics of the broker as a whole, of its shards and of its disk.

use super::PageSources;
use super::page::Kind::{Counter, Gauge};
use super::page::{Family, Page, families};
use crate::base::clock::SystemClock;
use crate::base::config::ExporterNames;
use crate::base::expiry::Hold;
use crate::base::memory::Memory;
use crate::base::metrics::{Count, DiskStats, Latencies, ShardStats};
use crate::disk::Space;

type OfShard = fn(&ShardStats, &Memory) -> f64;
type Total = fn(&ShardStats) -> &Count;

families! {
    BUILD = Gauge("sapwood_build_info", "The running version.");
    BACKEND = Gauge("sapwood_io_backend_info", "The disk back end that really runs.");
    BROKERS = Gauge("kafka_brokers", "Brokers in the cluster.");
    BROKER = Gauge("kafka_broker_info", "This broker's id and address.");
    OFFLINE = Gauge("sapwood_partitions_offline", "Partitions that have failed, wholly or in part.");
    HOLD = Gauge("sapwood_retention_hold", "1 while expiry is on hold for this reason.");
    MAX_CONNECTIONS = Gauge("sapwood_connections_max", "Further client connections are refused.");
    FREE = Gauge("sapwood_disk_free_bytes", "Space that the broker may still use.");
    SIZE = Gauge("sapwood_disk_size_bytes", "Size of the data directory's filesystem.");
    BALLAST = Gauge("sapwood_disk_ballast_bytes", "Space held back for commits, deletions and start-up on a full disk.");
    SYNCS = Histogram("sapwood_disk_sync_duration_seconds", "Time for a sync, or a write that includes one.");
    DISK_ERRORS = Counter("sapwood_disk_errors_total", "Disk operations that have failed.");
    ROLLS = Counter("sapwood_segment_rolls_total", "Segments closed, by the limit reached.");
    DELETED = Counter("sapwood_segments_deleted_total", "Segments that retention has removed.");
}

/// Metrics that have a series for each shard.
#[rustfmt::skip]
const PER_SHARD: [(Family, OfShard); 7] = [
    (Family("sapwood_disk_stalled_seconds", Gauge, "Time that writes and syncs have waited with none ending."), |stats, _| stats.disk.stall.length().as_secs_f64()),
    (Family("sapwood_memory_pressure_ratio", Gauge, "How full the fullest is of the uses of memory that clients wait for."), |_, memory| memory.pressure()),
    (Family("sapwood_shard_busy_seconds_total", Counter, "Time spent working rather than waiting."), |stats, _| stats.busy().as_secs_f64()),
    (Family("sapwood_memory_used_bytes", Gauge, "What the shard has of the memory budget, with what it has borrowed."), |_, memory| memory.used() as f64),
    (Family("sapwood_memory_budget_bytes", Gauge, "sapwood.memory.bytes, divided by the number of shards."), |_, memory| memory.share() as f64),
    (Family("sapwood_cache_hits_total", Counter, "Reads served from a partition's tail in memory."), |stats, _| stats.cache_hits.get() as f64),
    (Family("sapwood_cache_misses_total", Counter, "Reads served from disk."), |stats, _| stats.cache_misses.get() as f64),
];

/// Counters that are summed over the shards, each with its `reason` label if it has one.
#[rustfmt::skip]
const TOTALS: &[(Family, Option<&str>, Total)] = &[
    (Family("sapwood_connections", Gauge, "Open client connections."), None, |stats| &stats.connections),
    (ROLLS, Some("size"), |stats| &stats.rolls_by_size),
    (ROLLS, Some("time"), |stats| &stats.rolls_by_time),
    (ROLLS, Some("index"), |stats| &stats.rolls_by_index),
    (DELETED, Some("size"), |stats| &stats.deleted_by_size),
    (DELETED, Some("time"), |stats| &stats.deleted_by_time),
    (Family("sapwood_compactions_total", Counter, "Passes of compaction that have been completed."), None, |stats| &stats.compactions),
    (Family("sapwood_compaction_spilled_bytes_total", Counter, "Bytes that compaction has written to temporary files, because its keys did not fit in memory."), None, |stats| &stats.compaction_spilled_bytes),
    (Family("sapwood_recovery_set_aside_bytes_total", Counter, "Bytes of unfinished writes that start-up left out, and copied aside."), None, |stats| &stats.bytes_set_aside),
];

pub fn add_to(page: &mut Page, sources: &PageSources, space: Option<&Space>) {
    add_identity(page, sources);
    add_disk(page, sources, space);
    let partitions = sources.catalog.topics().flat_map(|topic| &topic.partitions);
    page.add(OFFLINE, &[], partitions.filter(|partition| partition.status.has_fault()).count());
    let reason = sources.expiry.state(&SystemClock).reason();
    for hold in Hold::ALL {
        page.add(HOLD, &[("reason", hold.name().into())], u64::from(reason == Some(hold)));
    }
    page.add(MAX_CONNECTIONS, &[], sources.max_connections);
    for (family, value) in PER_SHARD {
        for (index, (stats, memory)) in sources.shards.iter().enumerate() {
            page.add(family, &[("shard", index.into())], value(stats, memory));
        }
    }
    for (family, reason, count) in TOTALS.iter().copied() {
        let label = reason.map(|reason| ("reason", reason.into()));
        page.add(family, label.as_slice(), sources.total(count));
    }
}

/// Adds the `_info` metrics, whose labels say what is running.
fn add_identity(page: &mut Page, sources: &PageSources) {
    page.add(BUILD, &[("version", env!("CARGO_PKG_VERSION").into())], 1u64);
    let direct = ("direct", if sources.direct_io { "true" } else { "false" }.into());
    let backends = [("uring", sources.rings), ("blocking", sources.shards.len() - sources.rings)];
    for (backend, _) in backends.into_iter().filter(|(_, shards)| *shards > 0) {
        page.add(BACKEND, &[("backend", backend.into()), direct], 1u64);
    }
    if sources.config.exporter_names >= ExporterNames::Basic {
        page.add(BROKERS, &[], 1u64);
        let id = sources.catalog.node_id as u64;
        let address = sources.advertised.to_string();
        page.add(BROKER, &[("id", id.into()), ("address", address.as_str().into())], 1u64);
    }
}

fn add_disk(page: &mut Page, sources: &PageSources, space: Option<&Space>) {
    if let Some(&Space { total_bytes, usable_bytes }) = space {
        let dir = sources.data_dir.to_string_lossy();
        page.add(FREE, &[("dir", (*dir).into())], usable_bytes);
        page.add(SIZE, &[("dir", (*dir).into())], total_bytes);
    }
    page.add(BALLAST, &[], sources.ballast.bytes());
    for (index, stats) in sources.stats().enumerate() {
        let syncs = Latencies::merge([&stats.disk.syncs]);
        page.add_histogram(SYNCS, &[("shard", index.into())], syncs);
    }
    let disks = sources.stats().map(|stats| &stats.disk).chain([&sources.control_disk_stats]);
    let mut add_errors = |op: &str, count: fn(&DiskStats) -> &Count| {
        let total: u64 = disks.clone().map(|disk| count(disk).get()).sum();
        page.add(DISK_ERRORS, &[("op", op.into())], total);
    };
    add_errors("read", |stats| &stats.read_errors);
    add_errors("write", |stats| &stats.write_errors);
    add_errors("sync", |stats| &stats.sync_errors);
}
