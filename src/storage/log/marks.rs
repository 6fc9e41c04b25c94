//! How far the active segment's bytes have come on their way to the disk.
//!
//! An append becomes durable in one of two ways: a journal frame carries it, or the segment file is
//! written and synced. The marks follow both, and always stand in this order:
//!
//! ```text
//! synced ≤ written ≤ end of the log
//! synced ≤ durable ≤ submitted ≤ end of the log        high watermark ≤ durable
//! ```
//!
//! For example, a log at offset 0 takes a large batch (offsets 0 to 99) and then a small one (100):
//!
//! | Event | submitted | written | synced | durable |
//! |---|---|---|---|---|
//! | The large batch starts a direct commit | 100 | 0 | 0 | 0 |
//! | Its write completes | 100 | 100 | 0 | 0 |
//! | The small batch goes into a journal frame | 101 | 100 | 0 | 0 |
//! | The frame completes | 101 | 100 | 0 | 0 |
//! | The segment's sync completes | 101 | 100 | 100 | 101 |
//!
//! The frame alone moves nothing, because a crash could still leave a gap before offset 100. Its
//! span waits in `journaled_ahead` until the sync, which then acknowledges both batches.

use std::collections::VecDeque;
use std::ops::Range;

use crate::base::{Offset, Position, Timestamp};
use crate::storage::segment::Boundary;

/// Consecutive batches that are committed together.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub from: Boundary,
    pub to: Boundary,
}

impl Span {
    pub fn bytes(&self) -> usize {
        self.to.position - self.from.position
    }
}

pub struct Marks {
    /// A commit has been started for everything before this.
    submitted: Boundary,
    /// Everything before this is in the segment file, though perhaps not synced.
    written: Boundary,
    /// Everything before this is in the segment file, and synced.
    synced: Position,
    /// Everything before this would survive a power cut, in the segment or in the journal.
    durable: Boundary,
    /// Everything before this is acknowledged, and shown to readers. With one copy of the log it
    /// equals `durable`.
    high_watermark: Boundary,
    /// Spans that are in the journal, but follow bytes that are not durable yet.
    journaled_ahead: VecDeque<Span>,
    /// For markers at or past the high watermark: from the transaction's first offset to the marker.
    /// One is left out if a later marker's transaction began earlier, so both ends ascend.
    being_ended: VecDeque<Range<Offset>>,
    /// The journal has been told that everything before this is durable.
    confirmed: Offset,
    /// When the journal last recorded the time of one of the log's appends.
    last_dated: Timestamp,
}

impl Marks {
    /// The marks of a segment that is synced up to its `end`.
    pub(super) fn at(end: Boundary) -> Self {
        Self {
            submitted: end,
            written: end,
            synced: end.position,
            durable: end,
            high_watermark: end,
            journaled_ahead: VecDeque::new(),
            being_ended: VecDeque::new(),
            confirmed: end.offset,
            last_dated: Timestamp::NONE,
        }
    }

    pub fn submitted(&self) -> Boundary {
        self.submitted
    }

    pub fn written(&self) -> Boundary {
        self.written
    }

    pub fn durable(&self) -> Boundary {
        self.durable
    }

    pub fn high_watermark(&self) -> Boundary {
        self.high_watermark
    }

    pub fn last_dated(&self) -> Timestamp {
        self.last_dated
    }

    pub fn has_unsynced_writes(&self) -> bool {
        self.synced < self.written.position
    }

    /// Whether some durable batches are durable only in the journal.
    pub fn relies_on_journal(&self) -> bool {
        self.synced < self.durable.position
    }

    /// Whether the journal holds batches that wait for a direct commit before them.
    pub fn is_journaled_ahead(&self) -> bool {
        !self.journaled_ahead.is_empty()
    }

    /// The first offset of the oldest transaction whose marker is appended but not yet visible.
    pub fn first_being_ended(&self) -> Option<Offset> {
        self.being_ended.front().map(|transaction| transaction.start)
    }

    pub(super) fn await_marker(&mut self, first_to_marker: Range<Offset>) {
        let first = first_to_marker.start;
        while self.being_ended.pop_back_if(|earlier| earlier.start > first).is_some() {}
        self.being_ended.push_back(first_to_marker);
    }

    pub(super) fn submit(&mut self, end: Boundary) {
        assert!(self.submitted.offset <= end.offset, "a commit goes backwards");
        self.submitted = end;
    }

    /// Spans must be reported in order. One may belong to a segment that has rolled since.
    pub(super) fn journaled(&mut self, span: Span) {
        assert!(span.to.offset <= self.submitted.offset, "journaled what was never submitted");
        if span.from.offset <= self.durable.offset {
            self.make_durable(span.to);
        } else {
            self.journaled_ahead.push_back(span);
        }
    }

    pub(super) fn dated(&mut self, time: Timestamp) {
        self.last_dated = time;
    }

    pub(super) fn wrote(&mut self, end: Boundary) {
        assert!(self.written.position <= end.position, "a write goes backwards");
        self.written = end;
    }

    pub(super) fn segment_synced(&mut self, end: Boundary) {
        assert!((self.synced..=self.written.position).contains(&end.position), "a stray sync");
        self.synced = end.position;
        self.make_durable(end);
        while let Some(span) =
            self.journaled_ahead.pop_front_if(|span| span.from.offset <= self.durable.offset)
        {
            self.make_durable(span.to);
        }
    }

    pub(super) fn confirm(&mut self) -> bool {
        std::mem::replace(&mut self.confirmed, self.durable.offset) < self.durable.offset
    }

    /// Moves on from a segment of `closed_size` bytes to an empty one that starts at `start`.
    pub(super) fn roll(&mut self, closed_size: Position, start: Boundary) {
        assert_eq!((self.synced, self.durable.offset), (closed_size, start.offset));
        *self = Self { confirmed: self.confirmed, last_dated: self.last_dated, ..Self::at(start) };
    }

    pub(super) fn shrink(&mut self) {
        self.journaled_ahead.shrink_to_fit();
        self.being_ended.shrink_to_fit();
    }

    fn make_durable(&mut self, end: Boundary) {
        if end.offset > self.durable.offset {
            self.durable = end;
            self.high_watermark = end;
            while self.being_ended.pop_front_if(|ended| ended.end < end.offset).is_some() {}
        }
        // A flush also covers the batches that no commit has taken yet.
        if end.offset > self.submitted.offset {
            self.submitted = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(offset: u32) -> Boundary {
        let position = Position(offset * 100);
        Boundary { offset: Offset(offset.into()), position, max_timestamp: Timestamp::NONE }
    }

    #[test]
    fn a_journaled_batch_waits_for_the_direct_commit_before_it() {
        let mut marks = Marks::at(end(0));
        marks.submit(end(6));
        marks.journaled(Span { from: end(0), to: end(1) });
        marks.journaled(Span { from: end(5), to: end(6) });
        assert_eq!(marks.high_watermark, end(1));
        marks.wrote(end(5));
        marks.segment_synced(end(5));
        assert_eq!(marks.high_watermark, end(6));
    }
}
