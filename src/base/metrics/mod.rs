//! Counters that the data path bumps and a scrape reads.
//!
//! Each partition owns plain atomics. The `prometheus` crate's vectors would cost a look-up, and
//! they key on label values joined with no separator, which merges `orders`/11 with `orders1`/1.

pub mod clients;
mod histogram;
mod requests;
mod stall;
pub mod units;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::runtime::RuntimeMetrics;

pub use self::histogram::{Amounts, Distribution, Latencies, Sizes};
pub use self::requests::RequestStats;
use self::stall::StallTimer;

/// A counter or gauge that any thread may read. Its accesses are relaxed, so it orders nothing
/// else.
#[derive(Debug, Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }
}

/// The traffic of one partition's clients.
#[derive(Debug, Default)]
pub struct PartitionStats {
    pub ingress_bytes: Count,
    pub ingress_records: Count,
    pub egress_bytes: Count,
    pub egress_records: Count,
}

/// The counters of one shard. `broker/http` gives each its metric name and help text.
#[derive(Debug, Default)]
pub struct ShardStats {
    pub rolls_by_size: Count,
    pub rolls_by_time: Count,
    pub rolls_by_index: Count,
    pub deleted_by_size: Count,
    pub deleted_by_time: Count,
    pub compactions: Count,
    pub compaction_spilled_bytes: Count,
    /// How often upkeep or retention has looked at a partition. It shows that idle ones cost no time.
    pub partition_visits: Count,
    pub bytes_set_aside: Count,
    /// Pairs of an idempotent producer and a partition.
    pub producer_pairs: Count,
    /// The limit on those for the whole broker, and so the same in every shard.
    pub max_producer_pairs: Count,
    pub refused_producers: Count,
    pub transactions: Arc<TransactionStats>,
    pub cache_hits: Count,
    pub cache_misses: Count,
    pub connections: Count,
    pub failed_handshakes: Count,
    pub failed_logins: Count,
    pub denials: Count,
    /// How often producers (at index 0) and consumers (at index 1) have been throttled.
    pub throttled: [Count; 2],
    pub batch_bytes: Sizes,
    pub batch_records: Amounts,
    pub requests: RequestStats,
    pub disk: Arc<DiskStats>,
    pub recovery: RecoveryStats,
    /// The metrics of the shard's tokio runtime, once that has started.
    pub runtime: OnceLock<RuntimeMetrics>,
}

impl ShardStats {
    /// The time that the shard's thread has spent in tasks, rather than waiting for the ring or a
    /// socket.
    pub fn busy(&self) -> Duration {
        self.runtime.get().map_or(Duration::ZERO, |runtime| runtime.worker_total_busy_duration(0))
    }
}

/// The counters of one shard's transaction coordinators.
#[derive(Debug, Default)]
pub struct TransactionStats {
    /// Transactions that have a partition, and whose last marker has not been written yet.
    pub open: Count,
    pub committed: Count,
    pub aborted: Count,
    pub timed_out: Count,
}

/// The counters of one thread's file I/O.
#[derive(Debug, Default)]
pub struct DiskStats {
    pub syncs: Latencies,
    /// How long writes and syncs have been waiting with none of them finishing.
    pub stall: StallTimer,
    pub read_errors: Count,
    pub write_errors: Count,
    pub sync_errors: Count,
}

/// How far a shard's recovery has come, for the progress lines in the log.
#[derive(Debug, Default)]
pub struct RecoveryStats {
    pub partitions_examined: Count,
    pub journal_bytes_read: Count,
    pub partitions_finished: Count,
}
