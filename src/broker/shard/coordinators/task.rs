//! Drives one coordinator. It has one round on its way to the disk at a time, and the requests that
//! arrive meanwhile make up the next.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, timeout_at};

use super::load::load;
use super::{Coordinator, Job};
use crate::broker::shard::Shard;
use crate::coordinator::CoordinatorContext;
use crate::kafka::format::batch::{self, Batch};
use crate::kafka::format::names;
use crate::storage::{AppendCompletions, AppendError, Partition, ReadError, Spec, StorageError};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// So that a run of large requests leaves the shard time for others.
const TURN: Duration = Duration::from_millis(2);
/// Members cannot be heard while an append is under way. Beyond this, their timeouts stand still.
const STALL: Duration = Duration::from_millis(100);

pub struct Task<C> {
    shard: Rc<Shard>,
    spec: Spec,
    partition: Rc<Partition>,
    jobs: mpsc::UnboundedReceiver<Job<C>>,
    /// Its part of the broker's [`super::Usage`].
    usage: (usize, usize),
    compaction: Option<JoinHandle<()>>,
    segments_seen: u64,
    has_complained: bool,
    /// How far the coordinator's clock is behind.
    stalled: Duration,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Write(#[from] AppendError),
    #[error("a change of {0} bytes is too large to store")]
    TooLarge(usize),
}

impl<C: Coordinator> Task<C> {
    pub async fn run(shard: Rc<Shard>, spec: Spec, jobs: mpsc::UnboundedReceiver<Job<C>>) {
        let Some(partition) = shard.store.partition(spec.id) else { return };
        let mut task = Self {
            shard,
            spec,
            partition,
            jobs,
            usage: (0, 0),
            compaction: None,
            segments_seen: 0,
            has_complained: false,
            stalled: Duration::ZERO,
        };
        while let Err(failure) = task.serve().await {
            task.count((0, 0));
            if matches!(failure, Failure::Write(AppendError::Storage(StorageError::Closed))) {
                return;
            } else if !std::mem::replace(&mut task.has_complained, true) {
                let name = names::partition_dir(&task.spec.topic_name, task.spec.id.index);
                tracing::warn!(
                    "the {} in {name} are unavailable: {failure}; trying again",
                    C::KEEPS
                );
            }
            task.stand_down().await;
        }
    }

    /// After a failure its state is ahead of the log, so that is dropped and read again.
    async fn serve(&mut self) -> Result<(), Failure> {
        let loader = load::<C>(&self.shard, &self.spec, &self.partition).await?;
        let mut coordinator = self.in_scene(|scene| C::finish(loader, scene, &self.shard));
        self.take_turn(&mut coordinator, None);
        loop {
            while let Some(mut round) = coordinator.outbox().next_round() {
                self.append(round.take_batches(self.shard.clock.now())).await?;
                round.release();
            }
            self.compact_if_rolled();

            let next = match coordinator.next_deadline() {
                Some(deadline) => timeout_at(deadline + self.stalled, self.jobs.recv()).await,
                None => Ok(self.jobs.recv().await),
            };
            if matches!(next, Ok(None)) {
                return Ok(());
            }
            let (began, mut job) = (Instant::now(), next.ok().flatten());
            loop {
                self.take_turn(&mut coordinator, job);
                if coordinator.outbox().is_backed_up() || self.jobs.is_empty() {
                    break;
                } else if began.elapsed() > TURN {
                    break tokio::task::yield_now().await;
                }
                job = self.jobs.try_recv().ok();
            }
        }
    }

    fn take_turn(&mut self, coordinator: &mut C, job: Option<Job<C>>) {
        self.in_scene(|scene| {
            coordinator.catch_up(scene);
            job.into_iter().for_each(|job| job(coordinator, scene));
        });
        coordinator.hand_over(&self.shard, &self.spec);
        self.count(coordinator.usage());
    }

    fn in_scene<T>(&self, act: impl FnOnce(CoordinatorContext<'_>) -> T) -> T {
        let (Shard { catalog, clock, expiry, .. }, all) = (&*self.shard, C::all_on(&self.shard));
        let (config, catalog) = (&all.config.groups, &**catalog.borrow());
        let room = C::room(&all.config, all.usage.get());
        let (time, expiry) = (expiry.date(&**clock), expiry.now(&**clock));
        act(CoordinatorContext {
            now: Instant::now() - self.stalled,
            time,
            expiry,
            config,
            catalog,
            room,
        })
    }

    fn count(&mut self, usage: (usize, usize)) {
        C::all_on(&self.shard).usage.replace(std::mem::replace(&mut self.usage, usage), usage);
    }

    async fn append(&mut self, batches: Vec<Batch>) -> Result<(), Failure> {
        match batches.iter().map(Batch::size).max() {
            None => return Ok(()),
            // The coordinators' limits keep batches well under this. Recovery would take one for damage.
            Some(size) if size > batch::MAX_BYTES => return Err(Failure::TooLarge(size)),
            Some(_) => {}
        }
        let ((reply, outcomes), began) = (oneshot::channel(), Instant::now());
        let (receipts, now) =
            (AppendCompletions::new(batches.len(), reply), self.shard.clock.now());
        batches
            .into_iter()
            .for_each(|it| self.shard.store.append(self.spec.id, it, now, receipts.issue()));
        drop(receipts);
        let outcomes = outcomes.await.map_err(|_| AppendError::from(StorageError::Closed))?;
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        self.stalled += began.elapsed().saturating_sub(STALL);
        self.has_complained = false;
        Ok(())
    }

    /// The cleaner's own rounds are too far apart to keep up with commits.
    fn compact_if_rolled(&mut self) {
        let segments = self.spec.stats.segments.get();
        if segments > self.segments_seen.max(1) {
            if self.compaction.as_ref().is_some_and(|it| !it.is_finished()) {
                return;
            }
            let (store, partition) = (self.shard.store.clone(), self.partition.clone());
            self.compaction = Some(spawn_local(async move { store.compact_now(&partition).await }));
        }
        self.segments_seen = segments;
    }

    /// Refuses every request until the log is sure to hold no more than can be read from it.
    async fn stand_down(&mut self) {
        loop {
            let until = Instant::now() + PAUSE_AFTER_FAILURE;
            while Instant::now() < until
                && let Ok(Some(_refused)) = timeout_at(until, self.jobs.recv()).await
            {}
            if !self.partition.has_appends_in_doubt() {
                return;
            }
        }
    }
}
