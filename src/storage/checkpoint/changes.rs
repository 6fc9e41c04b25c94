//! Getting the changes to a partition's producers and transactions ready for a commit.
//!
//! They must be committed together with the active segment, as it was at the same instant. There
//! may be too many to encode in one step, and appends go on between steps. A producer that changes
//! again is simply taken again, and its later record replaces the earlier. So when a step finds no
//! more, the records so far say how things stand at that instant.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use tokio::task::yield_now;

use super::record::CheckpointRecord;
use crate::base::PartitionId;
use crate::storage::partition::Partition;
use crate::storage::state_log::Encoded;
use crate::storage::stored::Changes;

type Record = Encoded<CheckpointRecord>;

/// The records that have been taken from logs, and not pushed yet. If a partition cannot be flushed,
/// its records wait here for the next try.
#[derive(Default)]
pub struct CollectedChanges(RefCell<FxHashMap<PartitionId, Vec<Record>>>);

impl CollectedChanges {
    /// Takes the partition's changes. There is no wait between the last of them and the return.
    pub async fn collect(&self, partition: &Partition) {
        // The steps slowly get longer, so that appends cannot keep ahead of them for ever.
        for step in 0.. {
            for _ in 0..2 + step / 64 {
                let Some(changes) = partition.log_mut().take_changes() else { return };
                let record = encode(partition.id, &changes);
                self.0.borrow_mut().entry(partition.id).or_default().push(record);
            }
            yield_now().await;
        }
    }

    /// Adds a record behind those of the partition that are waiting. If none are, it gives the
    /// record back, to be pushed at once.
    pub fn queue(&self, id: PartitionId, changes: &Changes) -> Option<Record> {
        let record = encode(id, changes);
        let mut collected = self.0.borrow_mut();
        let Some(waiting) = collected.get_mut(&id) else { return Some(record) };
        waiting.push(record);
        None
    }

    /// The partition's records, in order.
    pub fn take(&self, id: PartitionId) -> Vec<Record> {
        self.0.borrow_mut().remove(&id).unwrap_or_default()
    }
}

fn encode(id: PartitionId, changes: &Changes) -> Record {
    Encoded::new(&CheckpointRecord::Changes(id, changes.into()))
}
