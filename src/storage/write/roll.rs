//! Giving a partition a segment to append to: its first, its next, or the one that was at rest.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::base::metrics::ShardStats;
use crate::storage::StorageError;
use crate::storage::checkpoint::{CheckpointRecord, Checkpointer};
use crate::storage::partition::{Files, Partition, PartitionTable, State, Writer};
use crate::storage::segment::RollReason;

/// How many partitions are created at once. One request may append to thousands of new partitions,
/// and other partitions' commits must not queue for a writer's permit behind all of them.
const CREATED_AT_ONCE: usize = 16;

pub struct Roller {
    partitions: Rc<PartitionTable>,
    files: Rc<Files>,
    checkpointer: Rc<Checkpointer>,
    stats: Arc<ShardStats>,
    creations: Semaphore,
}

impl Roller {
    pub fn new(
        partitions: Rc<PartitionTable>,
        files: Rc<Files>,
        checkpointer: Rc<Checkpointer>,
        stats: Arc<ShardStats>,
    ) -> Self {
        Self { partitions, files, checkpointer, stats, creations: Semaphore::new(CREATED_AT_ONCE) }
    }

    /// Creates the partition, wakes it or finishes its roll, if it needs that. The checkpoint
    /// records the segment before any append reaches it, so recovery knows where to look for those.
    pub async fn prepare_segment(&self, partition: &Partition) -> Result<(), StorageError> {
        let is_new = !partition.state().has_files();
        let turn = if is_new { Some(self.creations.acquire().await) } else { None };
        let writer = Writer::lock(&self.files, partition).await?;
        let state = partition.state().clone();
        match state {
            State::Uncreated => {
                writer.create_partition().await?;
                self.partitions.note_awake(partition);
                self.checkpointer.collect_changes(partition).await;
                self.push_new_segment(partition);
            }
            State::Rolling { reason, .. } => {
                partition.log_mut().close_time_index();
                writer.finish().await?;
                let next = partition.log().end().offset;
                writer.create_segment(next).await?;
                self.checkpointer.collect_changes(partition).await;
                self.close_segment(partition, reason);
                self.push_new_segment(partition);
            }
            // A stop may have passed the partition over already, and would leave it open.
            State::Resting if self.partitions.is_closing() => return Ok(()),
            State::Resting => self.checkpointer.push_wake(partition),
            State::Unchecked(_) => unreachable!("a writer waits for the check"),
            // The records have been pushed, and no commit of them is known to have succeeded.
            State::Recording => {}
            State::Ready { .. } | State::Failed { .. } | State::Offline { .. } => return Ok(()),
        }
        // No file is needed for the commit, so any number of partitions can share it.
        let _exclusive = writer.into_lock();
        drop(turn);
        self.checkpointer.commit().await?;
        partition.state_mut().segment_recorded();
        Ok(())
    }

    fn close_segment(&self, partition: &Partition, reason: Option<RollReason>) {
        let closed = partition.roll();
        self.checkpointer.push(CheckpointRecord::Closed(partition.id, closed.into()));
        self.files.close(partition, closed.base);
        self.partitions.note_for_compaction(partition);
        match reason {
            Some(RollReason::Size) => self.stats.rolls_by_size.add(1),
            Some(RollReason::Time) => self.stats.rolls_by_time.add(1),
            Some(RollReason::Index) => self.stats.rolls_by_index.add(1),
            None => {}
        }
    }

    fn push_new_segment(&self, partition: &Partition) {
        self.checkpointer.push_head(partition.id, partition.log().head.active_to_stored());
        self.checkpointer.push_timeline(partition);
        partition.state_mut().segment_created();
    }
}
