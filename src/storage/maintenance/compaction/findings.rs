//! What the survey has found out about each segment, so that the rewrite can leave most alone.

use std::ops::Range;

use crate::base::expiry::ExpiryTime;
use crate::base::{Offset, Position, Timestamp};
use crate::storage::segment::Segment;

/// Whether a rewrite would change a segment. A later kind overrules an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    /// The survey has not read it, because there are no new keys to look for.
    Unread,
    Unchanged,
    /// It keeps all its keys, but has transactions or emptied batches. What becomes of those depends
    /// on other segments.
    Uncertain,
    Changed,
}

struct SegmentFindings {
    next: Offset,
    outlook: Outlook,
    tombstones_expire: Option<Timestamp>,
    /// From its first batch that has a record to its last record.
    records: Option<Range<Offset>>,
}

/// Each method takes any offset of the segment that it speaks of.
pub struct Findings {
    segments: Vec<SegmentFindings>,
    now: ExpiryTime,
}

impl Findings {
    pub fn new(segments: &[Segment], now: ExpiryTime) -> Self {
        let findings = |&Segment { next, size, tombstones_expire, .. }| {
            let has_expired = tombstones_expire.is_some_and(|horizon| now.has_reached(horizon));
            let outlook = if has_expired {
                Outlook::Changed
            } else if size == Position::START {
                Outlook::Unchanged
            } else {
                Outlook::Unread
            };
            SegmentFindings { next, outlook, tombstones_expire, records: None }
        };
        Self { segments: segments.iter().map(findings).collect(), now }
    }

    pub fn outlook(&self, offset: Offset) -> Outlook {
        self.segments[self.index_of(offset)].outlook
    }

    /// The offsets outside which a segment that has been read has no records.
    pub fn records(&self, offset: Offset) -> Option<Range<Offset>> {
        self.segments[self.index_of(offset)].records.clone()
    }

    pub fn note(&mut self, offset: Offset, outlook: Outlook) {
        let index = self.index_of(offset);
        let known = &mut self.segments[index].outlook;
        *known = outlook.max(*known);
    }

    /// Notes a tombstone in a batch with this delete horizon. It is left alone only if its time has
    /// started and not run out, and the segment knows when to come back for it.
    pub fn note_tombstone(&mut self, offset: Offset, horizon: Option<Timestamp>) {
        let listed = self.segments[self.index_of(offset)].tombstones_expire;
        let is_waiting = |horizon| {
            !self.now.has_reached(horizon) && listed.is_some_and(|listed| listed <= horizon)
        };
        if !horizon.is_some_and(is_waiting) {
            self.note(offset, Outlook::Changed);
        }
    }

    pub fn note_records(&mut self, offsets: Range<Offset>) {
        let index = self.index_of(offsets.start);
        let records = self.segments[index].records.get_or_insert(offsets.clone());
        *records = records.start.min(offsets.start)..records.end.max(offsets.end);
    }

    fn index_of(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.next <= offset)
    }
}
