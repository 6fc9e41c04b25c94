//! One shard's life, from recovery to its last job.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::coordinators::{Coordinators, Usage};
use super::inbox::{Forwarder, Inbox};
use super::{Inboxes, Plan, Shard, ShardSetError};
use crate::base::clock::Clock;
use crate::base::memory::Memory;
use crate::base::metrics::ShardStats;
use crate::base::worker::Worker;
use crate::catalog::Snapshot;
use crate::disk::{Disk, Volume};
use crate::kafka::format::compression::Decompressor;
use crate::storage::{Env, FormerProducers, Recovered, Store, recover_shard};

/// What a shard is given of the world, which is real or simulated.
pub struct ShardEnv {
    pub disk: Rc<dyn Disk>,
    pub ring_refused: Option<io::Error>,
    pub clock: Rc<dyn Clock>,
    pub worker: Worker,
}

/// What a shard reports after each step of its start.
pub(super) enum Step {
    Recovered { partitions: Vec<Recovered>, ring_refused: Option<io::Error> },
    Opened,
}

pub struct ShardInit {
    pub(super) index: usize,
    pub(super) plan: Arc<Plan>,
    pub(super) memory: Memory,
    pub(super) stats: Arc<ShardStats>,
    pub(super) group_usage: Arc<Usage>,
    pub(super) transaction_usage: Arc<Usage>,
    pub(super) former_producers: Arc<FormerProducers>,
    pub(super) random: u64,
    pub(super) inboxes: Inboxes,
    pub(super) inbox: Inbox,
    pub(super) steps: mpsc::Sender<Result<Step, ShardSetError>>,
    /// The catalog with this run's leader epoch, and the partitions that are its own in this run.
    pub(super) assigned: oneshot::Receiver<(Arc<Snapshot>, Vec<Recovered>)>,
    pub(super) run_begun: oneshot::Receiver<()>,
    /// Dropped to stop the thread.
    pub(super) dismissed: oneshot::Receiver<()>,
}

impl ShardInit {
    /// A failure to start goes to the fleet.
    pub async fn take(self, site: Result<ShardEnv, ShardSetError>) {
        let steps = self.steps.clone();
        if let Err(error) = async { self.serve(site?).await }.await {
            let _ = steps.send(Err(error)).await;
        }
    }

    /// Returns early, with `Ok`, if another shard has failed to start.
    async fn serve(mut self, site: ShardEnv) -> Result<(), ShardSetError> {
        let ShardEnv { disk, ring_refused, clock, worker } = site;
        let plan = self.plan.clone();
        self.stats.runtime.get_or_init(|| Handle::current().metrics());
        let expansion = plan.config.max_expanded_bytes.min(self.memory.largest_expansion());
        let env = Env {
            volume: Volume::new(disk, &plan.data_dir)
                .counting_in(self.stats.disk.clone())
                .drawing_on(plan.ballast.clone()),
            clock: clock.clone(),
            expiry: plan.expiry.clone(),
            memory: self.memory.clone(),
            stats: self.stats.clone(),
            journal_bytes: plan.config.journal_bytes,
            descriptors: plan.descriptors_each,
            producer_expiry_ms: plan.config.producer_expiry_ms,
            former_producers: self.former_producers.clone(),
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
        let Ok((catalog, assigned)) = self.assigned.await else { return Ok(()) };
        let run = plan.last_run.next(plan.shards);
        let opened = Store::open(env, (run, self.index), self.random, assigned).await?;
        let _ = self.steps.send(Ok(Step::Opened)).await;
        let Ok(()) = self.run_begun.await else { return Ok(()) };

        let shard = Rc::new(Shard {
            index: self.index,
            store: opened.start(),
            sessions: super::Sessions::new(self.memory.sessions.clone()),
            memory: self.memory,
            stats: self.stats,
            clock,
            expiry: plan.expiry.clone(),
            decompressor: RefCell::new(Decompressor::new(expansion)),
            groups: Coordinators::new(plan.config.clone(), self.group_usage),
            transactions: Coordinators::new(plan.config.clone(), self.transaction_usage),
            courier: Forwarder::start(self.inboxes.clone()),
            catalog: RefCell::new(catalog.clone()),
            inboxes: self.inboxes,
        });
        shard.adopt(&catalog, None);
        tokio::task::spawn_local(async move {
            while let Some(job) = self.inbox.recv().await {
                job(&shard);
            }
        });
        let _ = self.dismissed.await;
        Ok(())
    }
}
