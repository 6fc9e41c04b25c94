//! What the HTTP pages read from the running broker.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::timeout;

use crate::base::config::{Endpoint, MetricsConfig};
use crate::base::expiry::ExpiryClock;
use crate::base::memory::{Budget, Memory};
use crate::base::metrics::{Count, DiskStats, ShardStats};
use crate::broker::observer::Observations;
use crate::broker::shard::Inboxes;
use crate::catalog::Snapshot;
use crate::disk::Ballast;

/// The parts of a running broker from which the HTTP pages are made.
#[derive(Clone)]
pub struct PageSources {
    pub config: MetricsConfig,
    pub catalog: Arc<Snapshot>,
    pub inboxes: Inboxes,
    /// The address that clients of the first listener are told.
    pub advertised: Endpoint,
    /// Each shard's counters and memory budgets.
    pub shards: Vec<(Arc<ShardStats>, Memory)>,
    /// How many of the shards have a ring.
    pub rings: usize,
    pub max_connections: usize,
    pub max_partitions: usize,
    /// The memory that each kind of entry in the catalog may take.
    pub max_entry_bytes: usize,
    pub direct_io: bool,
    pub data_dir: PathBuf,
    /// The counters of the control thread's own file I/O, such as the catalog's.
    pub control_disk_stats: Arc<DiskStats>,
    pub ballast: Arc<Ballast>,
    pub expiry: Arc<ExpiryClock>,
    pub observations: watch::Receiver<Option<Arc<Observations>>>,
    /// The name of each listener that has a certificate, and when that expires, in Unix seconds.
    pub certificates: Vec<(String, Arc<Count>)>,
}

impl PageSources {
    /// The observer's latest results. Just after start-up it may still be reading its history, so
    /// this waits a little, and then returns `None`.
    pub(super) async fn observations(&self) -> Option<Arc<Observations>> {
        let mut observations = self.observations.clone();
        let first = timeout(Inboxes::GATHER_TIMEOUT, observations.wait_for(Option::is_some));
        first.await.ok()?.ok()?.clone()
    }

    /// The budget for figures and unsent pieces. The control thread borrows the first shard's.
    pub fn budget(&self) -> &Arc<Budget> {
        &self.shards[0].1.scrapes
    }

    /// Each shard's counters.
    pub fn stats(&self) -> impl Iterator<Item = &ShardStats> + Clone {
        self.shards.iter().map(|(stats, _)| &**stats)
    }

    /// One counter, summed over the shards.
    pub fn total(&self, count: fn(&ShardStats) -> &Count) -> u64 {
        self.stats().map(|stats| count(stats).get()).sum()
    }
}
