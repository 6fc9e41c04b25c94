//! One shard's thread, from pinning through recovery to its last job.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::runtime::{Builder, Handle, LocalOptions};
use tokio::sync::{mpsc, oneshot};

use super::groups::{Coordinators, GroupUsage};
use super::inbox::Inbox;
use super::{FleetError, Inboxes, Plan, Shard};
use crate::clock::SystemClock;
use crate::config::IoBackend;
use crate::disk::{Blocking, Disk, Uring, Volume};
use crate::format::compression::Decompressor;
use crate::memory::Memory;
use crate::metrics::ShardStats;
use crate::storage::{Env, Recovered, Store, Worker, recover_shard};

/// Enough for the turns that a shard's readers and writers can hold together.
const POOL_THREADS: usize = 64;

/// What a shard reports after each step of its start.
pub(super) enum Step {
    Recovered { partitions: Vec<Recovered>, ring_refused: Option<io::Error> },
    Opened,
}

pub(super) struct Seat {
    pub index: usize,
    pub plan: Arc<Plan>,
    pub memory: Memory,
    pub stats: Arc<ShardStats>,
    pub group_usage: Arc<GroupUsage>,
    pub journal_id: u64,
    pub inboxes: Inboxes,
    pub inbox: Inbox,
    pub steps: mpsc::Sender<Result<Step, FleetError>>,
    /// The partitions that are its own in this run.
    pub assigned: oneshot::Receiver<Vec<Recovered>>,
    pub run_begun: oneshot::Receiver<()>,
    /// Dropped to stop the thread.
    pub dismissed: oneshot::Receiver<()>,
}

impl Seat {
    pub fn run(self) {
        let steps = self.steps.clone();
        // The worker starts first, so that it is not pinned.
        let worker = Worker::start(format!("cleaner-{}", self.index));
        let started =
            worker.and_then(|worker| Ok((worker, self.runtime()?))).map_err(FleetError::Thread);
        let result = started.and_then(|(worker, runtime)| runtime.block_on(self.serve(worker)));
        if let Err(error) = result {
            let _ = steps.try_send(Err(error));
        }
    }

    fn runtime(&self) -> io::Result<tokio::runtime::LocalRuntime> {
        let unpinned = sched_getaffinity(None)?;
        if let Some(cpus) = &self.plan.cpus {
            let mut one = CpuSet::new();
            one.set(cpus[self.index % cpus.len()]);
            sched_setaffinity(None, &one)?;
        }
        Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(POOL_THREADS)
            .thread_name(format!("disk-{}", self.index))
            // The pool's threads would otherwise inherit the shard's one CPU.
            .on_thread_start(move || sched_setaffinity(None, &unpinned).unwrap_or(()))
            .build_local(LocalOptions::default())
    }

    /// Returns early, with `Ok`, if another shard has failed to start.
    async fn serve(mut self, worker: Worker) -> Result<(), FleetError> {
        let plan = self.plan.clone();
        self.stats.runtime.get_or_init(|| Handle::current().metrics());
        let (disk, ring_refused) = self.disk()?;
        let expansion = plan.config.max_expanded_bytes.min(self.memory.largest_expansion());
        let env = Env {
            volume: Volume::new(disk, &plan.data_dir).counting_in(self.stats.disk.clone()),
            clock: Rc::new(SystemClock),
            memory: self.memory.clone(),
            stats: self.stats.clone(),
            journal_bytes: plan.config.journal_bytes,
            descriptors: plan.descriptors_each,
            producer_expiry_ms: plan.config.producer_expiry_ms,
            retention_check_interval: plan.config.retention_check_interval,
            cleaner_backoff: plan.config.cleaner_backoff,
            max_expanded_bytes: expansion,
            worker,
        };

        let spec_of = |id| plan.catalog.find_stored(id).map(|(_, spec)| spec);
        let mut partitions = Vec::new();
        for old_shard in (self.index..plan.last_run.shards).step_by(plan.shards) {
            partitions.extend(recover_shard(&env, (plan.last_run, old_shard), spec_of).await?);
        }
        let _ = self.steps.send(Ok(Step::Recovered { partitions, ring_refused })).await;
        let Ok(assigned) = self.assigned.await else { return Ok(()) };
        let (run, clock) = (plan.last_run.next(plan.shards), env.clock.clone());
        let opened = Store::open(env, (run, self.index), self.journal_id, assigned).await?;
        let _ = self.steps.send(Ok(Step::Opened)).await;
        let Ok(()) = self.run_begun.await else { return Ok(()) };

        let shard = Rc::new(Shard {
            index: self.index,
            store: opened.start(),
            memory: self.memory,
            stats: self.stats,
            clock,
            decompressor: RefCell::new(Decompressor::new(expansion)),
            coordinators: Coordinators::new(plan.config.clone(), self.group_usage),
            catalog: RefCell::new(plan.catalog.clone()),
            inboxes: self.inboxes,
        });
        shard.adopt(&plan.catalog, None);
        tokio::task::spawn_local(async move {
            while let Some(job) = self.inbox.recv().await {
                job(&shard);
            }
        });
        let _ = self.dismissed.await;
        Ok(())
    }

    fn disk(&self) -> Result<(Rc<dyn Disk>, Option<io::Error>), FleetError> {
        let (pool, wanted) = (Blocking::new(self.plan.direct_io), self.plan.config.io_backend);
        if wanted == IoBackend::Blocking {
            return Ok((Rc::new(pool), None));
        }
        match Uring::start(pool, Some(&self.plan.io_lock)) {
            Ok(uring) => Ok((Rc::new(uring), None)),
            Err(error) if wanted == IoBackend::Uring => Err(FleetError::Ring(error)),
            Err(error) => Ok((Rc::new(pool), Some(error))),
        }
    }
}
