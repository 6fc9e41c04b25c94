//! All the shards together, as the control thread sees them. It starts them in step, gives them
//! each new catalog, and stops them. Each shard's side of start-up is in `init.rs`.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Inboxes;
use super::error::{ShardSetError, ring_remedy};
use super::init::{Command, Progress, ShardInit, SharedState, StartupPlan};
use crate::base::config::IoBackend;
use crate::base::memory::Memory;
use crate::base::metrics::{Count, RecoveryStats, ShardStats};
use crate::catalog::{RecoveredLogs, Snapshot};
use crate::disk::Volume;
use crate::storage::{StorageError, log_recovery};

/// A recovery that takes longer than this logs its progress.
const FIRST_PROGRESS: Duration = Duration::from_secs(2);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// The control thread's handle on the shards. Dropping it stops their threads, and waits for them.
pub struct ShardSet {
    pub inboxes: Inboxes,
    /// Each shard's counters and memory budgets.
    pub stats: Vec<(Arc<ShardStats>, Memory)>,
    /// How many shards have a ring.
    pub rings: usize,
    /// Closing a shard's channel stops it.
    commands: Vec<mpsc::UnboundedSender<Command>>,
    threads: Vec<JoinHandle<()>>,
}

impl Drop for ShardSet {
    fn drop(&mut self) {
        self.commands.clear();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl ShardSet {
    /// Recovers the last run, deals its partitions out to the new shards, and begins the next run.
    ///
    /// `launch` runs one shard: on a thread, which it returns, or in a simulation as a task.
    /// `begin_epoch` is told where the recovered logs end. It stores a new leader epoch that starts
    /// there, and returns the catalog with which the shards serve.
    pub async fn start(
        plan: StartupPlan,
        launch: impl Fn(ShardInit) -> io::Result<Option<JoinHandle<()>>>,
        begin_epoch: impl AsyncFnOnce(RecoveredLogs) -> Result<Arc<Snapshot>, StorageError>,
        volume: &Volume,
        rng: &mut fastrand::Rng,
    ) -> Result<Self, ShardSetError> {
        let started = Instant::now();
        let plan = Arc::new(plan);
        let shards = plan.limits.shards;
        let (inboxes, receivers) = Inboxes::new(shards);
        // On a failure `set` is dropped after the channel below, so no shard is left waiting to
        // send.
        let mut set = Self { inboxes, stats: vec![], rings: 0, commands: vec![], threads: vec![] };
        let (progress, mut reports) = mpsc::channel(shards);
        let shared = SharedState::default();
        let memories = Memory::for_shards(plan.limits.memory_bytes, shards);
        for (index, (inbox, memory)) in receivers.into_iter().zip(memories).enumerate() {
            let (command_sender, commands) = mpsc::unbounded_channel();
            let init = ShardInit {
                index,
                plan: plan.clone(),
                memory,
                stats: Arc::default(),
                shared: shared.clone(),
                journal_seed: rng.u64(..),
                inboxes: set.inboxes.clone(),
                inbox,
                progress: progress.clone(),
                commands,
            };
            set.stats.push((init.stats.clone(), init.memory.clone()));
            set.commands.push(command_sender);
            set.threads.extend(launch(init).map_err(ShardSetError::Thread)?);
        }
        drop(progress);
        let mut ticks = interval_at(started + FIRST_PROGRESS, PROGRESS_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut next_report = async || loop {
            tokio::select! {
                biased;
                report = reports.recv() => break report.unwrap_or(Err(StorageError::Closed.into())),
                _ = ticks.tick() => log_progress(&plan.catalog, &set.stats),
            }
        };

        // Step 1. Collect what each shard has recovered.
        let mut recovered = Vec::new();
        let mut refusals = Vec::new();
        for _ in 0..shards {
            if let Progress::Recovered { partitions, ring_refused } = next_report().await? {
                recovered.extend(partitions);
                refusals.extend(ring_refused);
            }
        }
        let set_aside = set.stats.iter().map(|(stats, _)| stats.bytes_set_aside.get()).sum();
        log_recovery(&recovered, started.elapsed(), set_aside);
        if let Some(error) = refusals.first() {
            let remedy = ring_remedy(error);
            tracing::warn!(
                "io_uring is refused: {error}. Using threads, just as durably. {remedy}"
            );
        }
        if plan.config.io_backend != IoBackend::Blocking {
            set.rings = shards - refusals.len();
        }

        // Step 2. Begin a leader epoch, and give each partition to its owner in this run.
        let logs = recovered.iter().map(|partition| (partition.id(), partition.offsets()));
        let catalog = begin_epoch(logs.collect()).await?;
        let mut by_owner: Vec<_> = (0..shards).map(|_| Vec::new()).collect();
        for mut partition in recovered {
            let (placement, spec) =
                catalog.find_stored(partition.id()).expect("recovery found it there");
            partition.set_spec(spec);
            by_owner[set.inboxes.owner(placement)].push(partition);
        }
        for (shard, partitions) in set.commands.iter().zip(by_owner) {
            let _ = shard.send(Command::Open(catalog.clone(), partitions));
        }
        for _ in 0..shards {
            next_report().await?;
        }

        // Step 3. Every new checkpoint is durable, so switch to the new run. A crash before this
        // point only repeats the recovery of the last one.
        plan.last_run.next(shards).begin(volume).await?;
        set.commands.iter().for_each(|shard| drop(shard.send(Command::Serve)));
        Ok(set)
    }

    /// Gives every shard a new catalog. All owners take on their new partitions before any shard
    /// can route a request to them.
    pub async fn publish(&self, catalog: Arc<Snapshot>) -> Result<(), StorageError> {
        let new = catalog.clone();
        self.inboxes
            .ask_all(async move |shard| shard.adopt(&new, Some(&shard.catalog())).await)
            .await?;
        self.inboxes.ask_all(async move |shard| shard.switch_to(catalog)).await.map(drop)
    }

    /// On `Ok`, the partitions of the topics whose deletion has been published are gone for good.
    pub async fn remove_deleted(&self) -> Result<(), StorageError> {
        let removals = self.inboxes.ask_all(async |shard| shard.remove_deleted().await).await?;
        removals.into_iter().collect()
    }

    /// Closes every shard's store. The threads go on until the set is dropped.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.inboxes.ask_all(async |shard| shard.store.close().await).await?.into_iter().collect()
    }
}

fn log_progress(catalog: &Snapshot, shards: &[(Arc<ShardStats>, Memory)]) {
    let total = |count: fn(&RecoveryStats) -> &Count| -> u64 {
        shards.iter().map(|(stats, _)| count(&stats.recovery).get()).sum()
    };
    tracing::info!(
        "recovering {} partitions: {} examined, {} MB of journal replayed, {} finished",
        catalog.topics().map(|topic| topic.partitions.len()).sum::<usize>(),
        total(|stats| &stats.partitions_examined),
        total(|stats| &stats.journal_bytes_read) / 1_000_000,
        total(|stats| &stats.partitions_finished),
    );
}
