//! The part of a log's state that outlives a restart, and the look-ups in its list of segments.

use std::ops::Range;

use super::head::LogHead;
use super::timeline::Timeline;
use crate::base::Offset;
use crate::storage::segment::{Boundary, Segment};

/// What the checkpoint keeps of a log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogState {
    /// The closed segments, oldest first. Each ends where the next begins.
    pub closed: Vec<Segment>,
    pub head: LogHead,
    /// The first offset that may be read. It may lie inside a segment, or past several whose files
    /// are yet to be deleted.
    pub start: Offset,
    /// Compaction has passed over every offset before this.
    pub clean_below: Offset,
    pub timeline: Timeline,
}

impl LogState {
    /// The active segment.
    pub fn active(&self) -> &Segment {
        &self.head.active.segment
    }

    /// The end of the last batch that was appended, whether or not it is durable.
    pub fn end(&self) -> Boundary {
        self.head.active.end()
    }

    /// All the segments, oldest first.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments_from(Offset(i64::MIN))
    }

    /// The segments from the one that holds `offset` on.
    pub fn segments_from(&self, offset: Offset) -> impl Iterator<Item = &Segment> {
        self.closed[self.index_of(offset)..].iter().chain([self.active()])
    }

    /// The segment that holds `offset`. That is the first segment for an offset before the log,
    /// and the active one for an offset past it.
    pub fn segment_of(&self, offset: Offset) -> &Segment {
        self.closed.get(self.index_of(offset)).unwrap_or(self.active())
    }

    pub(super) fn index_of(&self, offset: Offset) -> usize {
        self.closed.partition_point(|segment| segment.next <= offset)
    }

    pub fn size_bytes(&self) -> u64 {
        Segment::total_bytes(self.segments())
    }

    /// Estimates the bytes that the records at `offsets` take, as if all the records of a segment
    /// had one size. Records that retention has removed count like those of the first segment.
    pub fn bytes_in(&self, offsets: Range<Offset>) -> u64 {
        let mut from = offsets.start;
        let parts = self.segments_from(from).map_while(|Segment { base, next, size, .. }| {
            let to = offsets.end.min(*next);
            let records = u64::try_from(to - std::mem::replace(&mut from, *next)).ok()?;
            Some(records.saturating_mul((*size).into()) / (*next - *base).max(1) as u64)
        });
        parts.sum()
    }
}
