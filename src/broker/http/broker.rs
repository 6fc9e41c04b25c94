//! The metrics of the broker as a whole, of its shards and of its disk.

use super::Sources;
use super::page::Kind::{Counter, Gauge, Histogram};
use super::page::{Family, Page};
use crate::base::clock::SystemClock;
use crate::base::config::ExporterNames;
use crate::base::expiry::Hold;
use crate::base::memory::Memory;
use crate::base::metrics::{Count, DiskStats, Latencies, ShardStats};
use crate::disk::Space;

type OfShard = fn(&ShardStats, &Memory) -> f64;
type Total = fn(&ShardStats) -> &Count;

#[rustfmt::skip]
mod families {
    use super::*;

    pub const BUILD: Family = Family("sapwood_build_info", Gauge, "The running version.");
    pub const BACKEND: Family = Family("sapwood_io_backend_info", Gauge, "The disk back end that really runs.");
    pub const BROKERS: Family = Family("kafka_brokers", Gauge, "Brokers in the cluster.");
    pub const BROKER: Family = Family("kafka_broker_info", Gauge, "This broker's id and address.");
    pub const OFFLINE: Family = Family("sapwood_partitions_offline", Gauge, "Partitions that are fenced, wholly or in part.");
    pub const HOLD: Family = Family("sapwood_retention_hold", Gauge, "1 while expiry is on hold for this reason.");
    pub const MAX_CONNECTIONS: Family = Family("sapwood_connections_max", Gauge, "Further client connections are refused.");
    pub const FREE: Family = Family("sapwood_disk_free_bytes", Gauge, "Space that the broker may still use.");
    pub const SIZE: Family = Family("sapwood_disk_size_bytes", Gauge, "Size of the data directory's filesystem.");
    pub const BALLAST: Family = Family("sapwood_disk_ballast_bytes", Gauge, "Space held back for commits, deletions and start-up on a full disk.");
    pub const SYNCS: Family = Family("sapwood_disk_sync_duration_seconds", Histogram, "Time for a sync, or a write that includes one.");
    pub const DISK_ERRORS: Family = Family("sapwood_disk_errors_total", Counter, "Disk operations that have failed.");
    const ROLLS: Family = Family("sapwood_segment_rolls_total", Counter, "Segments closed, by the limit reached.");
    const DELETED: Family = Family("sapwood_segments_deleted_total", Counter, "Segments that retention has removed.");

    pub const PER_SHARD: [(Family, OfShard); 7] = [
        (Family("sapwood_disk_stalled_seconds", Gauge, "Time that writes and syncs have waited with none ending."), |it, _| it.disk.stall.length().as_secs_f64()),
        (Family("sapwood_memory_pressure_ratio", Gauge, "The fuller of the budgets for requests and for responses."), |_, it| it.pressure()),
        (Family("sapwood_shard_busy_seconds_total", Counter, "Time spent working rather than waiting."), |it, _| it.busy().as_secs_f64()),
        (Family("sapwood_memory_used_bytes", Gauge, "Memory in use for requests, responses and caches."), |_, it| it.used() as f64),
        (Family("sapwood_memory_budget_bytes", Gauge, "The shard's share of sapwood.memory.bytes."), |_, it| it.total as f64),
        (Family("sapwood_cache_hits_total", Counter, "Reads served from a partition's tail in memory."), |it, _| it.cache_hits.get() as f64),
        (Family("sapwood_cache_misses_total", Counter, "Reads served from disk."), |it, _| it.cache_misses.get() as f64),
    ];

    /// Each with its `reason` label, if it has one.
    pub const TOTALS: [(Family, Option<&str>, Total); 8] = [
        (Family("sapwood_connections", Gauge, "Open client connections."), None, |it| &it.connections),
        (ROLLS, Some("size"), |it| &it.rolls_by_size),
        (ROLLS, Some("time"), |it| &it.rolls_by_time),
        (ROLLS, Some("index"), |it| &it.rolls_by_index),
        (DELETED, Some("size"), |it| &it.deleted_by_size),
        (DELETED, Some("time"), |it| &it.deleted_by_time),
        (Family("sapwood_compactions_total", Counter, "Passes of compaction that have been completed."), None, |it| &it.compactions),
        (Family("sapwood_recovery_set_aside_bytes_total", Counter, "Bytes of unfinished writes that start-up left out, and copied aside."), None, |it| &it.bytes_set_aside),
    ];
}
use families::*;

pub fn add_to(page: &mut Page, sources: &Sources, space: Option<Space>) {
    add_identity(page, sources);
    add_disk(page, sources, space);
    let partitions = sources.catalog.topics().flat_map(|topic| &topic.partitions);
    page.add(OFFLINE, &[], partitions.map(|it| it.stats.offline.get()).sum::<u64>());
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
    for (family, reason, count) in TOTALS {
        let total: u64 = sources.stats().map(|it| count(it).get()).sum();
        page.add(family, reason.map(|it| ("reason", it.into())).as_slice(), total);
    }
}

fn add_identity(page: &mut Page, sources: &Sources) {
    page.add(BUILD, &[("version", env!("CARGO_PKG_VERSION").into())], 1u64);
    let direct = ("direct", if sources.direct_io { "true" } else { "false" }.into());
    let backends = [("uring", sources.rings), ("blocking", sources.shards.len() - sources.rings)];
    for (backend, _) in backends.into_iter().filter(|(_, shards)| *shards > 0) {
        page.add(BACKEND, &[("backend", backend.into()), direct], 1u64);
    }
    if sources.config.exporter_names >= ExporterNames::Basic {
        page.add(BROKERS, &[], 1u64);
        let (id, address) = (sources.catalog.node_id as u64, sources.advertised.to_string());
        page.add(BROKER, &[("id", id.into()), ("address", address.as_str().into())], 1u64);
    }
}

fn add_disk(page: &mut Page, sources: &Sources, space: Option<Space>) {
    if let Some(Space { total_bytes, usable_bytes }) = space {
        let dir = sources.data_dir.to_string_lossy();
        page.add(FREE, &[("dir", (*dir).into())], usable_bytes);
        page.add(SIZE, &[("dir", (*dir).into())], total_bytes);
    }
    page.add(BALLAST, &[], sources.reserve.bytes());
    for (index, stats) in sources.stats().enumerate() {
        let syncs = Latencies::merge([&stats.disk.syncs]);
        page.add_histogram(SYNCS, &[("shard", index.into())], (syncs, 1e9));
    }
    let disks = sources.stats().map(|it| &it.disk).chain([&sources.control_disk]);
    let mut add_errors = |op: &str, count: fn(&DiskStats) -> &Count| {
        let total: u64 = disks.clone().map(|it| count(it).get()).sum();
        page.add(DISK_ERRORS, &[("op", op.into())], total);
    };
    add_errors("read", |it| &it.read_errors);
    add_errors("write", |it| &it.write_errors);
    add_errors("sync", |it| &it.sync_errors);
}
