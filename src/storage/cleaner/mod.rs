//! Compaction. A pass maps each key in the dirty range to its last offset, then rewrites the closed
//! segments up to there, oldest first, without the records that have been superseded.
//!
//! Keys are kept whole, so no two are ever confused. When they fill their memory, the pass stops
//! short and the next one goes on from there.

mod keys;
mod output;
mod pass;
mod sieve;
mod swap;

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use self::pass::Pass;
use self::sieve::Sieve;
use super::log::CompactionDue;
use super::{Partition, StorageError, Store};
use crate::format::Offset;

const MIN_BACKOFF: Duration = Duration::from_millis(10);

impl Store {
    pub(super) async fn clean_forever(self: Rc<Self>, backoff: Duration) {
        while !self.closing.get() {
            tokio::time::sleep(backoff.max(MIN_BACKOFF)).await;
            let mut due = self.partitions_where(|it| it.log.borrow().config.compact);
            // A pass may stop short, so whatever has had one is looked at again at once.
            while !due.is_empty() {
                let mut cleaned = Vec::new();
                for partition in due {
                    match self.clean_if_due(&partition).await {
                        Ok(had_pass) => cleaned.extend(had_pass.then_some(partition)),
                        Err(error) => partition.give_up_cleaning(&error),
                    }
                }
                due = cleaned;
                due.retain(|partition| partition.cleaning.get().stopped_short);
            }
        }
    }

    async fn clean_if_due(&self, partition: &Rc<Partition>) -> Result<bool, StorageError> {
        if partition.cleaning.get().is_impossible || partition.check_unfenced().is_err() {
            return Ok(false);
        }
        let due = partition.log.borrow().compaction_due(self.env.clock.now());
        let dirty = match due {
            CompactionDue::Yes(dirty) => dirty,
            CompactionDue::IfTombstones(dirty) if self.has_tombstone(partition, &dirty).await? => {
                dirty
            }
            CompactionDue::IfTombstones(_) | CompactionDue::No => return Ok(false),
        };
        Pass::new(self, partition).run(dirty).await.map(|()| true)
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
        let found = Pass::new(self, partition).search(unseen, Sieve::find_tombstone).await?;
        partition.cleaning.update(|mut cleaning| {
            cleaning.no_tombstones_below = found.unwrap_or(dirty.end);
            cleaning
        });
        Ok(found.is_some())
    }
}
