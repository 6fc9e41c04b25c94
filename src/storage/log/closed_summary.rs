//! What would otherwise take a walk over all of a log's closed segments, at every fetch or change.

use std::collections::BTreeSet;

use crate::base::Offset;
use crate::storage::segment::{IndexKind, Segment};

#[derive(Default)]
pub struct ClosedSummary {
    bytes: u64,
    /// The bases of the segments that list aborted transactions.
    with_aborts: BTreeSet<Offset>,
}

impl ClosedSummary {
    pub fn of(segments: &[Segment]) -> Self {
        let mut summary = Self::default();
        summary.add(segments);
        summary
    }

    pub fn add(&mut self, segments: &[Segment]) {
        self.bytes += Segment::total_bytes(segments);
        let listed = segments.iter().filter(|segment| segment.has_index(IndexKind::Aborted));
        self.with_aborts.extend(listed.map(|segment| segment.base));
    }

    pub fn remove(&mut self, segments: &[Segment]) {
        self.bytes -= Segment::total_bytes(segments);
        for segment in segments {
            self.with_aborts.remove(&segment.base);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The first base from `base` on whose segment lists aborted transactions.
    pub fn next_with_aborts(&self, base: Offset) -> Option<Offset> {
        self.with_aborts.range(base..).next().copied()
    }
}
