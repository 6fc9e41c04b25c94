//! All the shards together: starting them in step, giving them the catalog, stopping them.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::future::join_all;
use rustix::io::Errno;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::coordinators::Usage;
use super::init::{ShardInit, Step};
use super::{Inboxes, Shard};
use crate::base::config::{BrokerConfig, IoBackend};
use crate::base::expiry::ExpiryClock;
use crate::base::memory::Memory;
use crate::base::metrics::{Count, RecoveryStats, ShardStats};
use crate::catalog::{RecoveredLogs, Snapshot};
use crate::disk::{Ballast, Volume};
use crate::storage::layout::Run;
use crate::storage::{FormerProducers, Recovered, Spec, StorageError};

const FIRST_PROGRESS: Duration = Duration::from_secs(2);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// What every shard starts from.
pub struct Plan {
    pub config: Arc<BrokerConfig>,
    pub catalog: Arc<Snapshot>,
    pub data_dir: PathBuf,
    pub last_run: Run,
    pub shards: usize,
    pub memory_each: usize,
    pub descriptors_each: usize,
    pub ballast: Arc<Ballast>,
    pub expiry: Arc<ExpiryClock>,
}

#[derive(Debug, thiserror::Error)]
pub enum ShardSetError {
    #[error("{0}{remedy}", remedy = .0.remedy())]
    Storage(#[from] StorageError),
    #[error("cannot start a shard's thread: {0}; lower --shards, or check sapwood.cpus")]
    Thread(io::Error),
    #[error("io_uring is refused: {0}. {remedy}, or set sapwood.io.backend=auto", remedy = ring_remedy(.0))]
    Ring(io::Error),
}

pub fn ring_remedy(error: &io::Error) -> &'static str {
    match Errno::from_io_error(error) {
        Some(Errno::NOMEM) => "Raise the memlock limit (ulimit -l, or LimitMEMLOCK in systemd)",
        Some(Errno::PERM | Errno::ACCESS | Errno::NOSYS) => {
            "In a container, use the seccomp profile in deploy/seccomp.json, which allows \
             io_uring_setup, io_uring_enter and io_uring_register. On the host, set the sysctl \
             kernel.io_uring_disabled to 0"
        }
        _ => "It needs Linux 5.6 or later",
    }
}

pub struct ShardSet {
    pub inboxes: Inboxes,
    pub gauges: Vec<(Arc<ShardStats>, Memory)>,
    /// How many shards have a ring.
    pub rings: usize,
    _threads: Threads,
}

/// Dropping it stops the threads and waits for them.
#[derive(Default)]
struct Threads {
    dismissals: Vec<oneshot::Sender<()>>,
    handles: Vec<JoinHandle<()>>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.dismissals.clear();
        self.handles.drain(..).for_each(|handle| drop(handle.join()));
    }
}

impl ShardSet {
    /// Recovers the last run, deals its partitions out to the new shards, and begins the next.
    /// `launch` gives each seat a thread, or in a simulation a task. `begin_epoch` is told where
    /// the logs end, and gives the catalog with which the shards start.
    pub async fn start(
        plan: Plan,
        launch: impl Fn(ShardInit) -> io::Result<Option<JoinHandle<()>>>,
        begin_epoch: impl AsyncFnOnce(RecoveredLogs) -> Result<Arc<Snapshot>, StorageError>,
        volume: &Volume,
        rng: &mut fastrand::Rng,
    ) -> Result<Self, ShardSetError> {
        // Declared first and so dropped last: on failure, the channels below release the threads.
        let mut threads = Threads::default();
        let plan = Arc::new(plan);
        let (inboxes, receivers) = Inboxes::new(plan.shards);
        let (step_sender, mut steps) = mpsc::channel(plan.shards);
        let (mut gauges, mut assignments, mut signals) = (Vec::new(), Vec::new(), Vec::new());
        let [group_usage, transaction_usage] = <[Arc<Usage>; 2]>::default();
        let former_producers = Arc::<FormerProducers>::default();
        for (index, inbox) in receivers.into_iter().enumerate() {
            let (assign, assigned) = oneshot::channel();
            let (signal, run_begun) = oneshot::channel();
            let (dismiss, dismissed) = oneshot::channel();
            let (stats, memory) = (Arc::<ShardStats>::default(), Memory::new(plan.memory_each));
            gauges.push((stats.clone(), memory.clone()));
            assignments.push((assign, Vec::new()));
            signals.push(signal);
            threads.dismissals.push(dismiss);
            let seat = ShardInit {
                index,
                plan: plan.clone(),
                memory,
                stats,
                group_usage: group_usage.clone(),
                transaction_usage: transaction_usage.clone(),
                former_producers: former_producers.clone(),
                random: rng.u64(..),
                inboxes: inboxes.clone(),
                inbox,
                steps: step_sender.clone(),
                assigned,
                run_begun,
                dismissed,
            };
            threads.handles.extend(launch(seat).map_err(ShardSetError::Thread)?);
        }
        drop(step_sender);
        let mut ticks = interval_at(Instant::now() + FIRST_PROGRESS, PROGRESS_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut next_step = async || loop {
            tokio::select! {
                biased;
                step = steps.recv() => break step.unwrap_or(Err(StorageError::Closed.into())),
                _ = ticks.tick() => log_progress(&plan.catalog, &gauges),
            }
        };

        let (mut refusals, mut logs) = (Vec::new(), RecoveredLogs::new());
        for _ in 0..plan.shards {
            if let Step::Recovered { partitions, ring_refused } = next_step().await? {
                refusals.extend(ring_refused);
                for partition in partitions {
                    logs.insert(partition.id(), partition.offsets());
                    assignments[inboxes.owner(stored(&plan.catalog, &partition).0)]
                        .1
                        .push(partition);
                }
            }
        }
        if let Some(error) = refusals.first() {
            let remedy = ring_remedy(error);
            tracing::warn!(
                "io_uring is refused: {error}. Using threads, just as durably. {remedy}"
            );
        }
        let catalog = begin_epoch(logs).await?;
        for (assign, mut partitions) in assignments {
            for partition in &mut partitions {
                partition.take_spec(stored(&catalog, partition).1);
            }
            let _ = assign.send((catalog.clone(), partitions));
        }
        for _ in 0..plan.shards {
            next_step().await?;
        }
        plan.last_run.next(plan.shards).begin(volume).await?;
        signals.into_iter().for_each(|signal| signal.send(()).unwrap_or(()));
        let rings = match plan.config.io_backend {
            IoBackend::Blocking => 0,
            IoBackend::Auto | IoBackend::Uring => plan.shards - refusals.len(),
        };
        Ok(Self { inboxes, gauges, rings, _threads: threads })
    }

    /// Every owner takes on its new partitions before any shard can route a request to them.
    /// On `Ok`, the partitions of deleted topics are gone for good.
    pub async fn publish(&self, catalog: Arc<Snapshot>) -> Result<(), StorageError> {
        let new = catalog.clone();
        self.on_each(async move |shard| shard.adopt(&new, Some(&shard.catalog()))).await;
        self.on_each(async move |shard| shard.switch_to(catalog)).await;
        self.try_on_each(async |shard| shard.remove_deleted().await).await
    }

    /// Closes every store. Dropping the fleet then ends the threads.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.try_on_each(async |shard| shard.store.close().await).await
    }

    async fn try_on_each(
        &self,
        task: impl AsyncFnOnce(Rc<Shard>) -> Result<(), StorageError> + Clone + Send + 'static,
    ) -> Result<(), StorageError> {
        let results = self.on_each(task).await;
        results.into_iter().try_for_each(|it| it.unwrap_or(Err(StorageError::Closed)))
    }

    async fn on_each<T: Send + 'static>(
        &self,
        task: impl AsyncFnOnce(Rc<Shard>) -> T + Clone + Send + 'static,
    ) -> Vec<Option<T>> {
        join_all((0..self.inboxes.count()).map(|shard| self.inboxes.ask(shard, task.clone()))).await
    }
}

fn log_progress(catalog: &Snapshot, gauges: &[(Arc<ShardStats>, Memory)]) {
    let total = |count: fn(&RecoveryStats) -> &Count| -> u64 {
        gauges.iter().map(|(stats, _)| count(&stats.recovery).get()).sum()
    };
    tracing::info!(
        "recovering {} partitions: {} examined, {} MB of journal replayed, {} finished",
        catalog.topics().map(|topic| topic.partitions.len()).sum::<usize>(),
        total(|it| &it.partitions_examined),
        total(|it| &it.journal_bytes_read) / 1_000_000,
        total(|it| &it.partitions_finished),
    );
}

/// The partition's slot and description.
fn stored(catalog: &Snapshot, recovered: &Recovered) -> (usize, Spec) {
    catalog.find_stored(recovered.id()).expect("recovery found it in this catalog")
}
