//! What recovery hands over.

use std::ops::Range;

use super::survey::Findings;
use crate::base::{Offset, PartitionId};
use crate::storage::Spec;
use crate::storage::checkpoint::Saved;

/// A partition on its way to the shard that owns it in the new run.
pub struct Recovered {
    pub(in crate::storage) spec: Spec,
    pub(in crate::storage) saved: Saved,
    pub(in crate::storage) findings: Findings,
}

impl Recovered {
    pub fn id(&self) -> PartitionId {
        self.spec.id
    }

    /// Those that its segments span, unless recovery has failed to find its end.
    pub fn offsets(&self) -> Option<Range<Offset>> {
        let active = &self.saved.progress.active.segment;
        let first = self.saved.closed.first().unwrap_or(active);
        self.findings.fatal.is_none().then_some(first.base..active.next)
    }

    /// For the leader epoch that begins after recovery.
    pub fn take_spec(&mut self, spec: Spec) {
        assert_eq!(spec.id, self.spec.id);
        self.spec = spec;
    }
}
