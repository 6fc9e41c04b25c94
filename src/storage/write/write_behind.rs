//! Moving journaled bytes to their segments: in large writes, or when their memory is needed.

use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;

use crate::disk::SpacePriority;
use crate::storage::pace::{BACKGROUND, paced};
use crate::storage::{Partition, StorageError, Store};

const WRITE_BEHIND_BYTES: usize = 256 << 10;
/// Pending index entries are otherwise stored at checkpoints.
const PENDING_INDEX_BYTES: usize = 64 << 10;
/// How many of the oldest chunks one round of the sweep writes.
const SWEEP_CHUNKS: usize = 64;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);

impl Store {
    /// Starts a write if the partition has gathered enough for one.
    pub(super) fn write_behind(self: &Rc<Self>, partition: Rc<Partition>) {
        let unwritten = {
            let marks = &partition.log.borrow().marks;
            marks.claimed.position - marks.written.position
        };
        if unwritten >= WRITE_BEHIND_BYTES && !partition.flags.writing_behind.replace(true) {
            let store = self.clone();
            spawn_local(async move {
                let _ = store.write_out(&partition).await;
                partition.flags.writing_behind.set(false);
            });
        }
    }

    async fn write_out(&self, partition: &Partition) -> Result<(), StorageError> {
        let writer = self.writer(partition).await?;
        writer.write().await?;
        if partition.log.borrow().active.pending_bytes() >= PENDING_INDEX_BYTES
            && let Err(error) = writer.store_indexes(SpacePriority::Ordinary).await
        {
            partition.complain(&error.into());
        }
        Ok(())
    }

    /// Keeps the tails inside their budget.
    pub(in crate::storage) async fn sweep_forever(self: Rc<Self>) {
        loop {
            while self.tails.evict() {
                let write = async |partition: Rc<Partition>| self.write_out(&partition).await;
                if paced(BACKGROUND, self.tails.oldest_dirty(SWEEP_CHUNKS), write).await.is_err() {
                    self.tails.pass_over_stalled();
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
            self.due.sweep.notified().await;
        }
    }
}
