//! How far the active segment's bytes have come on their way to the disk.

use std::collections::VecDeque;
use std::ops::Range;

use crate::base::{Offset, Position, Timestamp};

/// A place between two batches of the active segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub offset: Offset,
    pub position: Position,
    /// Of the segment's batches before it.
    pub max_timestamp: Timestamp,
}

/// Batches that are committed together.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub from: End,
    pub to: End,
}

impl Span {
    pub fn bytes(&self) -> usize {
        self.to.position - self.from.position
    }
}

pub struct Marks {
    /// A commit has been started for what lies before this.
    pub claimed: End,
    /// In the segment file.
    pub written: End,
    /// In the segment file, and synced.
    pub synced: Position,
    /// Synced, in the segment or in the journal.
    pub durable: End,
    /// The high watermark. With one copy it is `durable`.
    pub visible: End,
    /// In the journal, but behind bytes that are not yet durable.
    stranded: VecDeque<Span>,
    /// From a transaction's first offset to its marker, for each marker that is not yet visible.
    being_ended: VecDeque<Range<Offset>>,
}

impl Marks {
    pub fn at(end: End) -> Self {
        Self {
            claimed: end,
            written: end,
            synced: end.position,
            durable: end,
            visible: end,
            stranded: VecDeque::new(),
            being_ended: VecDeque::new(),
        }
    }

    pub fn await_marker(&mut self, first: Offset, marker: Offset) {
        self.being_ended.push_back(first..marker);
    }

    pub fn first_being_ended(&self) -> Option<Offset> {
        self.being_ended.iter().map(|it| it.start).min()
    }

    /// Whether the journal holds batches that wait for a direct commit before them.
    pub fn has_stranded(&self) -> bool {
        !self.stranded.is_empty()
    }

    /// Spans must be reported in order.
    pub fn journaled(&mut self, span: Span) {
        match span.from.offset <= self.durable.offset {
            true => self.reach(span.to),
            false => self.stranded.push_back(span),
        }
    }

    pub fn segment_synced(&mut self, end: End) {
        self.synced = end.position;
        self.reach(end);
        while let Some(span) =
            self.stranded.pop_front_if(|it| it.from.offset <= self.durable.offset)
        {
            self.reach(span.to);
        }
    }

    fn reach(&mut self, end: End) {
        if end.offset > self.durable.offset {
            (self.durable, self.visible) = (end, end);
            while self.being_ended.pop_front_if(|it| it.end < end.offset).is_some() {}
        }
        if end.offset > self.claimed.offset {
            self.claimed = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(offset: u32) -> End {
        End {
            offset: Offset(offset.into()),
            position: Position(offset * 100),
            max_timestamp: Timestamp::NONE,
        }
    }

    #[test]
    fn a_journaled_batch_waits_for_the_direct_commit_before_it() {
        let mut marks = Marks::at(end(0));
        marks.journaled(Span { from: end(0), to: end(1) });
        marks.journaled(Span { from: end(5), to: end(6) });
        assert_eq!(marks.visible, end(1));
        marks.segment_synced(end(5));
        assert_eq!(marks.visible, end(6));
    }
}
