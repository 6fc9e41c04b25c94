//! Compaction. A pass maps each key in the dirty range to its last offset, then rewrites the closed
//! segments up to there, oldest first, without the records that have been superseded.
//!
//! Keys are kept whole, so no two are ever confused. When they fill their memory, the pass stops
//! short and the next one goes on from there.

pub mod emptied;
pub mod filter;
mod keys;
mod output;
mod pass;
mod swap;

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use self::filter::RecordFilter;
use self::pass::Pass;
use crate::base::Offset;
use crate::storage::log::CompactionDue;
use crate::storage::{Partition, StorageError, Store};

const MIN_BACKOFF: Duration = Duration::from_millis(10);

impl Store {
    pub async fn clean_forever(self: Rc<Self>, backoff: Duration) {
        let mut has_more = false;
        while !self.closing.get() {
            tokio::time::sleep(if has_more { MIN_BACKOFF } else { backoff.max(MIN_BACKOFF) }).await;
            has_more = false;
            if self.env.expiry_time().is_held() {
                continue;
            }
            for partition in self.partitions_where(|it| it.log.borrow().config.compact) {
                if let Ok(_alone) = partition.compacting.try_lock() {
                    has_more |= self.clean(&partition, self.env.memory.largest_key_map()).await;
                }
            }
        }
    }

    /// Compacts the partition if that is due, whether the cleaner is busy elsewhere, on hold or
    /// turned off. It is for the coordinators' own logs.
    pub async fn compact_now(self: &Rc<Self>, partition: &Rc<Partition>) {
        let _alone = partition.compacting.lock().await;
        // With the cleaner's keys, this still leaves half of the tails' budget to appends.
        let key_bytes = self.env.memory.largest_key_map() / 2;
        let mut has_more = true;
        while has_more {
            let _turn = self.compacting_on_demand.lock().await;
            has_more = self.clean(partition, key_bytes).await;
        }
    }

    /// Says whether a pass ran, and stopped short. The caller holds `compacting`.
    async fn clean(&self, partition: &Rc<Partition>, key_bytes: usize) -> bool {
        let cleaned = self.clean_if_due(partition, key_bytes).await;
        cleaned.inspect_err(|error| partition.give_up_cleaning(error)).unwrap_or(false)
    }

    async fn clean_if_due(
        &self,
        partition: &Rc<Partition>,
        key_bytes: usize,
    ) -> Result<bool, StorageError> {
        if partition.cleaning.get().is_impossible || partition.check_unfenced().is_err() {
            return Ok(false);
        }
        let due = partition.log.borrow().compaction_due(self.env.expiry_time());
        let dirty = match due {
            CompactionDue::Yes(dirty) => dirty,
            CompactionDue::IfTombstones(dirty) if self.has_tombstone(partition, &dirty).await? => {
                dirty
            }
            CompactionDue::IfTombstones(_) | CompactionDue::No => return Ok(false),
        };
        Pass::new(self, partition, key_bytes).run(dirty).await
    }

    async fn has_tombstone(
        &self,
        partition: &Rc<Partition>,
        dirty: &Range<Offset>,
    ) -> Result<bool, StorageError> {
        let unseen = dirty.start.max(partition.cleaning.get().no_tombstones_below)..dirty.end;
        if unseen.is_empty() {
            return Ok(false);
        }
        let found =
            Pass::new(self, partition, 0).search(unseen, RecordFilter::find_tombstone).await?;
        partition.cleaning.update(|mut cleaning| {
            cleaning.no_tombstones_below = found.unwrap_or(dirty.end);
            cleaning
        });
        Ok(found.is_some())
    }
}
