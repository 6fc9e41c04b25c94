//! One shard's side of start-up. The control thread's side is `ShardSet::start`, which lets no
//! shard begin a step until all have finished the one before.
//!
//! 1. The shard recovers its part of the last run, with [`recover_shard`].
//! 2. It opens a [`Store`] for the partitions that it owns in this run.
//! 3. It runs the jobs in its inbox, until it is stopped.

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::coordinators::{Coordinators, SharedUsage};
use super::inbox::{Forwarder, Inbox};
use super::{Inboxes, Shard, ShardSetError};
use crate::base::clock::Clock;
use crate::base::config::BrokerConfig;
use crate::base::expiry::ExpiryClock;
use crate::base::memory::Memory;
use crate::base::metrics::ShardStats;
use crate::base::worker::Worker;
use crate::catalog::Snapshot;
use crate::disk::{Ballast, Disk, Volume};
use crate::storage::layout::Run;
use crate::storage::{
    FormerProducers, ProducerLimit, RecoveredPartition, Store, StoreEnv, recover_shard,
};

/// What the broker may use of the machine.
#[derive(Clone, Copy)]
pub struct ResourceLimits {
    pub shards: usize,
    /// The one budget that all shards borrow from.
    pub memory_bytes: usize,
    /// How many segment files each shard may keep open.
    pub shard_descriptors: usize,
    /// The full size of the disk's ballast.
    pub ballast_bytes: u64,
}

/// What every shard starts from.
pub struct StartupPlan {
    pub config: Arc<BrokerConfig>,
    /// The catalog as the last run left it.
    pub catalog: Arc<Snapshot>,
    pub data_dir: PathBuf,
    /// The run to recover. A run is the time from one start of the broker to the next.
    pub last_run: Run,
    pub limits: ResourceLimits,
    pub ballast: Arc<Ballast>,
    pub expiry: Arc<ExpiryClock>,
}

/// A shard's disk, clock and worker thread, which are real in the daemon and simulated in tests.
pub struct ShardEnv {
    pub disk: Rc<dyn Disk>,
    /// Why `disk` is not a ring, if one was wanted and the kernel refused it.
    pub ring_refused: Option<io::Error>,
    pub clock: Rc<dyn Clock>,
    pub worker: Worker,
}

/// What a shard reports to the control thread after each step of its start.
pub(super) enum Progress {
    Recovered { partitions: Vec<RecoveredPartition>, ring_refused: Option<io::Error> },
    Opened,
}

/// What the control thread tells a shard, once every shard has finished the step before.
pub(super) enum Command {
    /// Open a store with these partitions. The catalog has this run's leader epoch.
    Open(Arc<Snapshot>, Vec<RecoveredPartition>),
    /// The new run has begun, so the store may be written.
    Serve,
}

/// What all shards count or remember together.
#[derive(Clone, Default)]
pub(super) struct SharedState {
    group_usage: Arc<SharedUsage>,
    transaction_usage: Arc<SharedUsage>,
    producer_limit: Arc<ProducerLimit>,
    former_producers: Arc<FormerProducers>,
}

/// All that one shard starts from, in a form that can be sent to its thread.
pub struct ShardInit {
    pub(super) index: usize,
    pub(super) plan: Arc<StartupPlan>,
    pub(super) memory: Memory,
    pub(super) stats: Arc<ShardStats>,
    pub(super) shared: SharedState,
    /// The random part of the id of the shard's new journal.
    pub(super) journal_seed: u64,
    pub(super) inboxes: Inboxes,
    pub(super) inbox: Inbox,
    pub(super) progress: mpsc::Sender<Result<Progress, ShardSetError>>,
    /// The shard stops when this channel is closed, whichever step it is waiting at.
    pub(super) commands: mpsc::UnboundedReceiver<Command>,
}

impl ShardInit {
    /// Runs the shard until it is stopped. A failure to start, including one to make `env`, is
    /// reported to [`ShardSet::start`](super::ShardSet::start).
    pub async fn run(self, env: Result<ShardEnv, ShardSetError>) {
        let progress = self.progress.clone();
        if let Err(error) = async { self.recover_and_serve(env?).await }.await {
            let _ = progress.send(Err(error)).await;
        }
    }

    /// Returns early, with `Ok`, if another shard has failed to start.
    async fn recover_and_serve(mut self, env: ShardEnv) -> Result<(), ShardSetError> {
        let ShardEnv { disk, ring_refused, clock, worker } = env;
        let StartupPlan { config, data_dir, last_run, limits, ballast, expiry, .. } = &*self.plan;
        self.stats.runtime.get_or_init(|| Handle::current().metrics());
        let volume = Volume::new(disk, data_dir).with_stats(self.stats.disk.clone());
        let env = StoreEnv {
            volume: volume.with_ballast(ballast.clone()),
            clock: clock.clone(),
            expiry: expiry.clone(),
            memory: self.memory.clone(),
            stats: self.stats.clone(),
            journal_bytes: config.journal_bytes,
            descriptors: limits.shard_descriptors,
            producer_expiry_ms: config.producer_expiry_ms,
            producer_limit: self.shared.producer_limit,
            former_producers: self.shared.former_producers,
            retention_check_interval: config.retention_check_interval,
            cleaner_backoff: config.cleaner_backoff,
            worker,
        };

        // Step 1. The last run may have had another number of shards. If it had 5 and this one has
        // 2, then shard 0 recovers the old shards 0, 2 and 4.
        let spec_of = |id| self.plan.catalog.find_stored(id).map(|(_, spec)| spec);
        let mut partitions = Vec::new();
        for old_shard in (self.index..last_run.shards).step_by(limits.shards) {
            partitions.extend(recover_shard(&env, *last_run, old_shard, spec_of).await?);
        }
        let _ = self.progress.send(Ok(Progress::Recovered { partitions, ring_refused })).await;

        // Step 2. The partitions that this shard owns now may have been recovered by others.
        let Some(Command::Open(catalog, owned)) = self.commands.recv().await else { return Ok(()) };
        let run = last_run.next(limits.shards);
        let opened = Store::open(env, run, self.index, self.journal_seed, owned).await?;
        let _ = self.progress.send(Ok(Progress::Opened)).await;

        // Step 3. Connections and other shards' appends all arrive as jobs in the inbox.
        let Some(Command::Serve) = self.commands.recv().await else { return Ok(()) };
        let shard = Rc::new(Shard {
            index: self.index,
            store: opened.start(),
            sessions: super::FetchSessions::new(self.memory.sessions.clone()),
            clients: Default::default(),
            memory: self.memory,
            stats: self.stats,
            clock,
            expiry: expiry.clone(),
            groups: Coordinators::new(config.clone(), self.shared.group_usage),
            transactions: Coordinators::new(config.clone(), self.shared.transaction_usage),
            forwarder: Forwarder::start(self.inboxes.clone()),
            catalog: RefCell::new(catalog.clone()),
            inboxes: self.inboxes,
        });
        shard.adopt(&catalog, None).await;
        tokio::task::spawn_local(async move {
            while let Some(job) = self.inbox.recv().await {
                job(&shard);
            }
        });
        // No command follows, so this waits for the channel to be closed.
        self.commands.recv().await;
        Ok(())
    }
}
