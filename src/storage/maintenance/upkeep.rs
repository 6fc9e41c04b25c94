//! The work on a partition's active segment that no append has asked for: creating it, rolling it on
//! time, retrying a stalled write, and leaving its files exactly as Kafka's once it is quiet.

use std::rc::Rc;

use tokio::sync::Semaphore;

use crate::base::Timestamp;
use crate::disk::SpacePriority;
use crate::storage::StorageError;
use crate::storage::checkpoint::Checkpointer;
use crate::storage::partition::{Files, Partition, State, Writer};
use crate::storage::segment::RollReason;
use crate::storage::tasks::{BACKGROUND, PartitionTasks, RETRY_AFTER};
use crate::storage::write::Roller;

/// A partition is quiet after this many of the store's ticks without an append: a second and a half.
const QUIET_TICKS: u8 = 6;

#[derive(Clone, Copy)]
enum Job {
    PrepareSegment,
    RetryFlush,
    /// Writes what is only in the journal, cuts off the padding, and stores the index entries.
    MakeFilesExact,
}

pub struct Upkeep {
    files: Rc<Files>,
    checkpointer: Rc<Checkpointer>,
    roller: Rc<Roller>,
    tasks: PartitionTasks,
    /// Rolls have a deadline, so they do not queue behind the other jobs.
    roll_permits: Semaphore,
    other_permits: Semaphore,
}

impl Upkeep {
    pub fn new(files: Rc<Files>, checkpointer: Rc<Checkpointer>, roller: Rc<Roller>) -> Self {
        let [roll_permits, other_permits] = [BACKGROUND; 2].map(Semaphore::new);
        Self { files, checkpointer, roller, tasks: Default::default(), roll_permits, other_permits }
    }

    /// Starts the job that the partition needs, if it needs one and has none running.
    pub fn check(self: &Rc<Self>, partition: &Rc<Partition>, now: Timestamp, idle_ticks: u8) {
        if partition.state().check_not_failed().is_err() {
            return;
        }
        if partition.log_mut().redate_active_segment(now) {
            self.checkpointer.mark_dirty(partition);
        }
        let log = partition.log();
        if log.head.active.is_too_old(log.config(), now, partition.jitter_seed) {
            partition.state_mut().begin_roll(Some(RollReason::Time));
        }
        let job = if partition.state().needs_segment() {
            Job::PrepareSegment
        } else if partition.state().stall().is_some() {
            Job::RetryFlush
        } else if idle_ticks >= QUIET_TICKS && !partition.are_files_exact() {
            Job::MakeFilesExact
        } else {
            return;
        };
        let upkeep = self.clone();
        let partition = partition.clone();
        self.tasks.spawn_if_idle(partition.id, async move {
            if let Err(error) = upkeep.run(&partition, job).await {
                partition.warn(&error);
                tokio::time::sleep(RETRY_AFTER).await;
            }
        });
    }

    async fn run(&self, partition: &Rc<Partition>, job: Job) -> Result<(), StorageError> {
        let is_roll = matches!(*partition.state(), State::Rolling { .. });
        let permits = if is_roll { &self.roll_permits } else { &self.other_permits };
        let _permit = permits.acquire().await;
        match job {
            Job::PrepareSegment => self.roller.prepare_segment(partition).await,
            Job::RetryFlush => Writer::lock(&self.files, partition).await?.flush().await,
            Job::MakeFilesExact => {
                let writer = Writer::lock(&self.files, partition).await?;
                writer.write().await?;
                writer.trim().await?;
                if partition.log().head.active.pending_bytes() > 0 {
                    writer.store_indexes(SpacePriority::Ordinary).await?;
                    self.checkpointer.mark_dirty(partition);
                }
                Ok(())
            }
        }
    }
}
