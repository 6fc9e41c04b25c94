//! Giving a partition a segment to append to: its first, or the next.

use crate::storage::checkpoint::Record;
use crate::storage::partition::{Phase, Space};
use crate::storage::segment::RollReason;
use crate::storage::{Partition, StorageError, Store};

impl Store {
    /// Creates or rolls, and records that, so recovery knows which segment later appends are in.
    pub(in crate::storage) async fn prepare_files(
        &self,
        partition: &Partition,
    ) -> Result<(), StorageError> {
        let writer = self.writer(partition).await?;
        match partition.phase.get() {
            Phase::Ready => return Ok(()),
            Phase::Unrecorded => {}
            Phase::Missing => {
                writer.create_partition().await?;
                self.record_active(partition);
            }
            Phase::Closing(reason) => {
                partition.log.borrow_mut().active.index_max_timestamp();
                writer.finish().await?;
                let next = partition.log.borrow().end().offset;
                writer.create_segment(next).await?;
                self.roll(partition, reason);
                self.record_active(partition);
            }
        }
        self.checkpoints.commit().await?;
        partition.phase.set(Phase::Ready);
        Ok(())
    }

    fn record_active(&self, partition: &Partition) {
        self.checkpoints.push(&Record::Progress(partition.id, partition.log.borrow().progress()));
        self.record_timeline(partition);
        partition.phase.set(Phase::Unrecorded);
    }

    fn roll(&self, partition: &Partition, reason: Option<RollReason>) {
        let closed = partition.log.borrow_mut().roll();
        self.checkpoints.push(&Record::Closed(partition.id, closed));
        self.files.close(partition, closed.base);
        partition.space.set(Space::trimmed(partition.log.borrow().end().position));
        partition.stats.segments.add(1);
        match reason {
            Some(RollReason::Size) => self.env.stats.rolls_by_size.add(1),
            Some(RollReason::Time) => self.env.stats.rolls_by_time.add(1),
            Some(RollReason::Index) => self.env.stats.rolls_by_index.add(1),
            None => {}
        }
    }
}
