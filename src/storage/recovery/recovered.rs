//! What recovery hands over to the new run.

use std::ops::Range;

use crate::base::{Offset, PartitionId};
use crate::storage::StorageError;
use crate::storage::checkpoint::SavedPartition;
use crate::storage::partition::PartitionSpec;

/// What recovery has found in a partition, and left to the shard that takes it over.
#[derive(Default)]
pub struct PartitionFaults {
    /// The end of the log is unknown, so nothing may be read or appended.
    pub fatal: Option<StorageError>,
    /// Some batches cannot be read. The others are served.
    pub damage: Option<StorageError>,
    /// The crash came in the middle of a roll, which must be finished.
    pub interrupted_roll: bool,
    /// The bases of the segments whose indexes must be rebuilt.
    pub bad_indexes: Vec<Offset>,
    /// The names of files that retention had not yet removed.
    pub expired_files: Vec<String>,
}

/// A partition on its way to the shard that owns it in the new run.
pub struct RecoveredPartition {
    pub(in crate::storage) spec: PartitionSpec,
    /// The boxes keep lists of these small, which are copied from thread to thread.
    pub(in crate::storage) saved: Box<SavedPartition>,
    /// It is `None` if the partition is at rest, and its files have not been looked at.
    pub(in crate::storage) faults: Option<Box<PartitionFaults>>,
    /// It is `None` if the last run closed the partition, or if recovery has failed.
    pub(super) records_past_checkpoint: Option<i64>,
}

impl RecoveredPartition {
    pub(super) fn at_rest(spec: PartitionSpec, saved: SavedPartition) -> Self {
        Self { spec, saved: Box::new(saved), faults: None, records_past_checkpoint: None }
    }

    pub(super) fn is_offline(&self) -> bool {
        self.faults.as_ref().is_some_and(|faults| faults.fatal.is_some())
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.faults.as_ref().is_some_and(|faults| faults.damage.is_some())
    }

    pub fn id(&self) -> PartitionId {
        self.spec.id
    }

    /// The offsets that its segments span, or `None` if recovery has failed to find their end.
    pub fn offsets(&self) -> Option<Range<Offset>> {
        let log = &self.saved.log;
        let first = log.closed.first().unwrap_or(log.active());
        (!self.is_offline()).then_some(first.base..log.end().offset)
    }

    /// Replaces its spec by one that has the leader epoch which begins after recovery.
    pub fn set_spec(&mut self, spec: PartitionSpec) {
        assert_eq!(spec.id, self.spec.id);
        self.spec = spec;
    }
}
