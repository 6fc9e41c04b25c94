//! Checkpoints: sync the segments that have changed, record their ends, and free the journal.

use std::rc::Rc;
use std::time::Duration;

use crate::disk::SpacePriority;
use crate::storage::checkpoint::Record;
use crate::storage::pace::{BACKGROUND, paced};
use crate::storage::write::RETRY_AFTER;
use crate::storage::{Partition, StorageError, Store};

/// A checkpoint also falls due by bytes: half the journal, or as much as all of it beside it.
const AT_LEAST_EVERY: Duration = Duration::from_secs(10);
/// Fewer pending index bytes than this go into the record, which is cheaper than two more syncs.
const STORE_INDEXES_FROM_BYTES: usize = 2048;

impl Store {
    pub(in crate::storage) async fn checkpoint_forever(self: Rc<Self>) {
        loop {
            let timed_out = tokio::time::timeout(AT_LEAST_EVERY, self.due.checkpoint.notified());
            let is_due = match timed_out.await {
                Ok(()) => {
                    self.journal.is_half_full() || self.direct_bytes.get() >= self.env.journal_bytes
                }
                Err(_) => true,
            };
            if !is_due {
                continue;
            }
            let result = self.checkpoint().await;
            let was_failing = self.trouble.checkpoint_failing.replace(result.is_err());
            self.due.spare_journal_file.notify_one();
            self.due.wipe.notify_one();
            self.due.commit.notify_one();
            if let Err(error) = result {
                if !was_failing {
                    tracing::warn!("the journal cannot be freed: {error}; trying again");
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }

    pub(in crate::storage) async fn checkpoint(&self) -> Result<(), StorageError> {
        let _alone = self.checkpointing.lock().await;
        // While the file cannot be written, nothing more piles up for it.
        self.checkpoints.commit().await?;

        // Whatever these frames hold was appended by now, so its partition is on the list.
        let (tail, partitions) = (self.journal.durable_end(), self.unrecorded.take());
        if partitions.is_empty() && self.journal.is_released_to(tail) {
            return Ok(());
        }
        self.direct_bytes.set(0);
        let record = async |partition: Rc<Partition>| {
            let Err(error) = self.record(&partition).await else { return Ok(()) };
            if partition.is_removed() {
                return Ok(());
            }
            self.mark_unrecorded(&partition);
            let marks = &partition.log.borrow().marks;
            let needs_journal = marks.synced < marks.durable.position;
            if needs_journal { Err(error) } else { Ok(()) }
        };
        let covered = paced(BACKGROUND, partitions, record).await;
        if covered.is_ok() {
            self.checkpoints.push(&Record::Journal(tail));
        }
        self.checkpoints.commit().await.and(covered)?;
        self.journal.release(tail);
        Ok(())
    }

    async fn record(&self, partition: &Partition) -> Result<(), StorageError> {
        let writer = self.writer(partition).await;
        partition.flags.unrecorded.set(false);
        let writer = writer?;
        if partition.log.borrow().active.pending_bytes() >= STORE_INDEXES_FROM_BYTES
            && let Err(error) = writer.store_indexes(SpacePriority::Ordinary).await
        {
            partition.complain(&error.into());
        }
        let progress = partition.log.borrow().progress();
        writer.flush().await?;
        self.checkpoints.push(&Record::Progress(partition.id, progress));
        self.record_timeline(partition);
        Ok(())
    }

    /// Adds what the checkpoint lacks of the partition's timeline to its next commit.
    pub(in crate::storage) fn record_timeline(&self, partition: &Partition) {
        let timeline = &partition.log.borrow().timeline;
        let known_below = partition.timeline_recorded_below.replace(timeline.end());
        if let Some(excerpt) = timeline.excerpt(known_below) {
            self.checkpoints.push(&Record::Timeline(partition.id, excerpt));
        }
    }
}
