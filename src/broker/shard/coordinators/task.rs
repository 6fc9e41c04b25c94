//! The task that drives one coordinator. It has one write on its way to the disk at a time, and the
//! requests that arrive meanwhile make up the next.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local, yield_now};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::load::load;
use super::{Coordinator, Coordinators, Job};
use crate::base::memory::Charge;
use crate::broker::shard::Shard;
use crate::coordinator::{Claimant, CoordinatorContext, Headroom, MemoryUse, PendingWrite};
use crate::kafka::format::batch::{self, Batch};
use crate::storage::{
    AppendError, AppendRequest, Partition, PartitionSpec, ReadError, StorageError,
};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// How long the task handles requests before it yields, so that large ones do not hold up the
/// shard.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// Heartbeats are not handled while an append is under way. So the part of an append beyond this
/// time does not count towards any timeout, or a slow disk would cost members their sessions.
const MAX_COUNTED_APPEND: Duration = Duration::from_millis(100);

pub struct Task<C> {
    shard: Rc<Shard>,
    spec: PartitionSpec,
    partition: Rc<Partition>,
    jobs: mpsc::UnboundedReceiver<Job<C>>,
    /// This coordinator's part of the broker's [`super::SharedUsage`].
    usage: MemoryUse,
    /// The same bytes, in the budget for state.
    charge: Charge,
    compaction: Option<JoinHandle<()>>,
    /// How many segments the partition had when it was last looked at.
    segments_seen: u64,
    /// Whether a failure has been logged since the last successful append.
    has_warned: bool,
    /// How far the coordinator's clock is behind the shard's, because of slow appends.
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
    pub async fn run(shard: Rc<Shard>, spec: PartitionSpec, jobs: mpsc::UnboundedReceiver<Job<C>>) {
        let Some(partition) = shard.store.partition(spec.id) else { return };
        let mut task = Self {
            charge: shard.memory.state.charge(0),
            shard,
            spec,
            partition,
            jobs,
            usage: MemoryUse::default(),
            compaction: None,
            segments_seen: 0,
            has_warned: false,
            stalled: Duration::ZERO,
        };
        while let Err(failure) = task.serve().await {
            task.report_usage(MemoryUse::default());
            if matches!(failure, Failure::Write(AppendError::Storage(StorageError::Closed))) {
                return;
            } else if !std::mem::replace(&mut task.has_warned, true) {
                let what = format!("{} in {}", C::NOUN, task.spec.name());
                tracing::warn!("the {what} are unavailable: {failure}; trying again");
            }
            task.refuse_until_readable().await;
        }
    }

    /// Loads the coordinator, and serves jobs until the queue closes. After a failure the state is
    /// ahead of the log, so it is dropped, and the next call loads it again.
    async fn serve(&mut self) -> Result<(), Failure> {
        let loader = load::<C>(&self.shard, &self.spec, &self.partition).await?;
        let mut coordinator = self.with_context(|cx| C::load(loader, cx, fastrand::Rng::new()));
        self.handle_event(&mut coordinator, None);
        let shard = self.shard.clone();
        loop {
            while let Some(mut write) = coordinator.outbox().next_write() {
                self.append(&mut write).await?;
                write.complete();
            }
            self.compact_if_rolled();

            let deadline = coordinator.next_deadline().map(|deadline| deadline + self.stalled);
            let mut job = tokio::select! {
                biased;
                _turn = C::all_on(&shard).turn.acquire(), if coordinator.is_sweeping() => {
                    self.handle_event(&mut coordinator, Some(Box::new(C::sweep)));
                    yield_now().await;
                    self.jobs.try_recv().ok()
                }
                job = self.jobs.recv() => match job {
                    None => return Ok(()),
                    job => job,
                },
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => None,
            };
            let began = Instant::now();
            loop {
                self.handle_event(&mut coordinator, job);
                if coordinator.outbox().is_backed_up() || self.jobs.is_empty() {
                    break;
                } else if began.elapsed() > TIME_SLICE {
                    break yield_now().await;
                }
                job = self.jobs.try_recv().ok();
            }
        }
    }

    /// Lets the coordinator catch up with the time and the catalog, and then runs `job`, if any.
    fn handle_event(&mut self, coordinator: &mut C, job: Option<Job<C>>) {
        self.with_context(|cx| {
            coordinator.catch_up(cx);
            job.into_iter().for_each(|job| job(coordinator, cx));
        });
        coordinator.after_event(&self.shard, &self.spec);
        self.report_usage(coordinator.usage());
    }

    fn with_context<T>(&self, act: impl FnOnce(CoordinatorContext<'_>) -> T) -> T {
        let Shard { catalog, clock, expiry, .. } = &*self.shard;
        let all @ Coordinators { config, usage, patterns, .. } = C::all_on(&self.shard);
        act(CoordinatorContext {
            now: Instant::now() - self.stalled,
            time: expiry.date(&**clock),
            expiry: expiry.now(&**clock),
            config,
            transaction_stats: &self.shard.stats.transactions,
            catalog: &catalog.borrow(),
            patterns,
            headroom: Headroom::new(all.limit(&self.shard), usage.get()),
            client: Claimant::default(),
        })
    }

    fn report_usage(&mut self, usage: MemoryUse) {
        let old = std::mem::replace(&mut self.usage, usage);
        C::all_on(&self.shard).usage.replace(old, usage);
        self.charge.resize(usage.bytes);
    }

    async fn append(&mut self, write: &mut PendingWrite) -> Result<(), Failure> {
        // Retention and compaction go by this date, so it is not simply the wall clock's.
        let date = self.shard.expiry.date(&*self.shard.clock);
        let batches = write.take_batches(date);
        let Some(size) = batches.iter().map(Batch::size).max() else { return Ok(()) };
        // The coordinators' limits keep batches well under this size. Recovery would take a larger
        // one for damage.
        if size > batch::MAX_BYTES {
            return Err(Failure::TooLarge(size));
        }
        let began = Instant::now();
        let batches = batches.into_iter().map(|batch| (self.spec.id, batch));
        let (append, outcomes) = AppendRequest::new(batches.collect());
        self.shard.store.appender.append(append);
        outcomes.await.try_for_each(|outcome| outcome.map(drop))?;
        self.stalled += began.elapsed().saturating_sub(MAX_COUNTED_APPEND);
        self.has_warned = false;
        Ok(())
    }

    /// Compacts the partition when it gains a segment. The cleaner's own passes are too far apart
    /// to keep up with commits.
    fn compact_if_rolled(&mut self) {
        let segments = self.spec.status.segment_count();
        if segments > self.segments_seen.max(1) {
            if self.compaction.as_ref().is_some_and(|task| !task.is_finished()) {
                return;
            }
            let compactor = self.shard.store.compactor.clone();
            let partition = self.partition.clone();
            self.compaction =
                Some(spawn_local(async move { compactor.compact_now(&partition).await }));
        }
        self.segments_seen = segments;
    }

    /// Drops every job until no failed append can still turn up in the log, so that the next load
    /// reads all that the log holds.
    async fn refuse_until_readable(&mut self) {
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
