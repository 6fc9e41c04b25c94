//! The work on a partition's active segment that no append has asked for: creating it, rolling it on
//! time, retrying a stalled write, leaving its files exactly as Kafka's once it is quiet, and
//! bringing it to rest.
//!
//! A partition *at rest* is as a clean stop would leave it, in its files and in the checkpoint. No
//! regular task looks at it, a stop has nothing to do for it, and a start does not wait for its
//! files. For example, `orders-0` takes its last append at 0 s:
//!
//! | Time | Event |
//! |---|---|
//! | 1.5 s | It is quiet. Its batches are written, and its padding is cut off |
//! | By 10 s | A checkpoint syncs the segment, and records its end |
//! | 10 s | Its time index is closed, the checkpoint says that its end is exact, and its tail is freed |
//! | 7 days | Its deadline for a roll comes, unless an append wakes it first |
//!
//! Waking costs one commit to the checkpoint, which all the partitions that are waking share. A
//! topic that is written once a minute would wait for that in every append. So a partition that an
//! append has woken *lingers*: it stays awake through longer pauses, if not too many others do.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::deadlines::Deadlines;
use super::retention::Retention;
use crate::base::{PartitionId, Timestamp};
use crate::disk::SpacePriority;
use crate::storage::checkpoint::Checkpointer;
use crate::storage::partition::{Files, Partition, PartitionTable, State, Writer};
use crate::storage::segment::RollReason;
use crate::storage::tasks::{RETRY_AFTER, WorkQueue};
use crate::storage::write::Roller;
use crate::storage::{StorageError, StoreEnv};

/// A partition is quiet after this many of the store's ticks without an append: a second and a half.
const QUIET_TICKS: u16 = 6;
/// It may come to rest after this many: ten seconds.
const REST_TICKS: u16 = 40;
/// One that lingers may after this many: a quarter of an hour.
const LINGER_TICKS: u16 = 3600;
/// The most idle partitions that linger on a shard. Each adds to every tick, and to a stop.
const MAX_LINGERING: usize = 500;
/// A quiet partition's tail spares its next append a read, and takes at least a block. With more
/// partitions awake than this, that comes to over 16 MiB, and quiet ones give their tails up.
const MAX_QUIET_TAILS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Job {
    /// Makes the first segment, before an append has to wait for it.
    Create,
    /// Rolls the segment, or wakes the partition so that it can roll.
    PrepareSegment,
    RetryFlush,
    /// Writes what is only in the journal, cuts off the padding, and stores the index entries.
    MakeFilesExact,
    Rest,
}

pub struct Upkeep {
    env: Rc<StoreEnv>,
    partitions: Rc<PartitionTable>,
    files: Rc<Files>,
    checkpointer: Rc<Checkpointer>,
    roller: Rc<Roller>,
    retention: Rc<Retention>,
    /// When partitions at rest must roll, and when those that are paused may go on.
    deadlines: Deadlines,
    /// The partitions whose last job has failed.
    paused: RefCell<FxHashSet<PartitionId>>,
    /// Rolls have a deadline, and exact files are promised soon. So neither queues behind the other,
    /// or behind the jobs that can wait.
    urgent: WorkQueue,
    quiet: WorkQueue,
    unhurried: WorkQueue,
}

impl Upkeep {
    pub fn new(
        env: Rc<StoreEnv>,
        partitions: Rc<PartitionTable>,
        files: Rc<Files>,
        checkpointer: Rc<Checkpointer>,
        roller: Rc<Roller>,
        retention: Rc<Retention>,
    ) -> Self {
        Self {
            deadlines: Deadlines::new(env.clock.clone(), partitions.clone()),
            paused: RefCell::default(),
            urgent: WorkQueue::default(),
            quiet: WorkQueue::default(),
            unhurried: WorkQueue::default(),
            env,
            partitions,
            files,
            checkpointer,
            roller,
            retention,
        }
    }

    /// Looks at the partitions that are awake, and at those whose deadline has come.
    pub fn tick(&self) {
        let now = self.env.date();
        let mut lingering = 0;
        self.partitions.for_each_awake(|partition| {
            partition.idle_ticks.update(|ticks| ticks.saturating_add(1));
            if partition.lingers.get() && partition.idle_ticks.get() >= REST_TICKS {
                lingering += 1;
                partition.lingers.set(lingering <= MAX_LINGERING);
            }
            self.check(partition, now);
        });
        let due = self.deadlines.take_due(Some(now.0));
        for partition in &due {
            self.paused.borrow_mut().remove(&partition.id);
            self.check(partition, now);
        }
        self.env.stats.partition_visits.add((self.partitions.awake_count() + due.len()) as u64);
    }

    /// Queues the job that the partition needs. If it is at rest and needs none, sets its deadline.
    pub fn check(&self, partition: &Rc<Partition>, now: Timestamp) {
        match self.next_job(partition, now) {
            Some(Job::PrepareSegment | Job::RetryFlush) => self.urgent.push(partition.id),
            Some(Job::MakeFilesExact) => self.quiet.push(partition.id),
            Some(Job::Create | Job::Rest) => self.unhurried.push(partition.id),
            None if partition.state().is_at_rest() => {
                if let Some(wait_ms) = rolls_in_ms(partition, now) {
                    self.deadlines.set(partition.id, wait_ms);
                }
            }
            None => {}
        }
    }

    /// Begins a roll if one is due, and says what the partition needs.
    fn next_job(&self, partition: &Rc<Partition>, now: Timestamp) -> Option<Job> {
        if partition.state().check_not_failed().is_err()
            || self.paused.borrow().contains(&partition.id)
        {
            return None;
        }
        if partition.log_mut().redate_active_segment(now) {
            self.checkpointer.mark_dirty(partition);
        }
        let is_too_old = rolls_in_ms(partition, now).is_some_and(|left_ms| left_ms <= 0);
        if is_too_old {
            partition.state_mut().begin_roll(Some(RollReason::Time));
        }
        match *partition.state() {
            State::Uncreated => Some(Job::Create),
            State::Unchecked(_) | State::Resting => is_too_old.then_some(Job::PrepareSegment),
            State::Recording | State::Rolling { .. } => Some(Job::PrepareSegment),
            State::Ready { stall: Some(_) } => Some(Job::RetryFlush),
            _ if partition.idle_ticks.get() < QUIET_TICKS => None,
            _ if !partition.are_files_exact() => Some(Job::MakeFilesExact),
            _ => self.may_rest(partition).then_some(Job::Rest),
        }
    }

    fn may_rest(&self, partition: &Partition) -> bool {
        let rests_after = if partition.lingers.get() { LINGER_TICKS } else { REST_TICKS };
        partition.idle_ticks.get() >= rests_after
            && matches!(*partition.state(), State::Ready { stall: None })
            && partition.are_files_exact()
            && !partition.log().is_dirty()
            && !self.partitions.is_closing()
            // A full disk has no room for the records of partitions that rest and wake in turn.
            && !self.env.volume.is_full()
    }

    /// The task that does the jobs.
    pub async fn run(self: Rc<Self>) {
        let work = async |id| {
            let Some(partition) = self.partitions.get(id) else { return };
            // The partition may need another job by now, or none.
            let Some(job) = self.next_job(&partition, self.env.date()) else { return };
            if !self.partitions.is_closing()
                && let Err(error) = self.run_job(&partition, job).await
            {
                partition.warn(&error);
                self.paused.borrow_mut().insert(id);
                self.deadlines.set(id, RETRY_AFTER.as_millis() as i64);
            }
        };
        tokio::join!(
            biased;
            self.urgent.serve(&work),
            self.quiet.serve(&work),
            self.unhurried.serve(&work),
        );
    }

    async fn run_job(&self, partition: &Rc<Partition>, job: Job) -> Result<(), StorageError> {
        match job {
            Job::Create | Job::PrepareSegment => self.roller.prepare_segment(partition).await,
            Job::RetryFlush => Writer::lock(&self.files, partition).await?.flush().await,
            Job::MakeFilesExact => self.make_files_exact(partition).await,
            Job::Rest => self.rest(partition).await,
        }
    }

    async fn make_files_exact(&self, partition: &Rc<Partition>) -> Result<(), StorageError> {
        let writer = Writer::lock(&self.files, partition).await?;
        writer.write().await?;
        writer.trim().await?;
        writer.update_epoch_file().await;
        if partition.log().head.active.pending_bytes() > 0 {
            writer.store_indexes(SpacePriority::Ordinary).await?;
            self.checkpointer.mark_dirty(partition);
        }
        if self.partitions.awake_count() > MAX_QUIET_TAILS && partition.are_files_exact() {
            partition.log_mut().drop_tail();
        }
        Ok(())
    }

    /// Gives up if an append comes meanwhile. That does not wait for this.
    async fn rest(&self, partition: &Rc<Partition>) -> Result<(), StorageError> {
        let writer = Writer::lock(&self.files, partition).await?;
        if !self.may_rest(partition) {
            return Ok(());
        }
        let closed = writer.close_provisionally().await?;
        if !self.may_rest(partition) {
            return Ok(());
        }
        self.checkpointer.push_rest(partition, closed);
        self.files.close(partition, partition.log().active().base);
        drop(writer);
        self.check(partition, self.env.date());
        self.retention.reconsider(partition);
        // Nothing waits for the record, so the last of many partitions commits for all.
        if self.unhurried.is_empty() { self.checkpointer.commit().await } else { Ok(()) }
    }
}

fn rolls_in_ms(partition: &Partition, now: Timestamp) -> Option<i64> {
    let log = partition.log();
    log.head.active.rolls_in_ms(log.config(), now, partition.jitter_seed)
}
