//! The batches that a producer holds until they are acknowledged, each with the line numbers of its
//! records.

use crate::base::Timestamp;
use crate::kafka::format::draft::{Draft, DraftBuilder};
use crate::kafka::format::record::{MAX_FRAMING_BYTES, Record};

/// The memory that a record's line number takes.
pub const LINE_BYTES: usize = size_of::<u64>();

/// The most that `record` adds to a batch.
#[inline]
pub fn size_of_record(record: &Record<'_>) -> usize {
    MAX_FRAMING_BYTES + record.content_bytes()
}

/// A batch that still takes records. It has at least one.
pub struct OpenBatch {
    builder: DraftBuilder,
    pub lines: Vec<u64>,
}

impl OpenBatch {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { builder: DraftBuilder::with_capacity(bytes), lines: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.builder.size()
    }

    #[inline]
    pub fn push(&mut self, line: u64, timestamp: Timestamp, record: Record<'_>) {
        self.builder.push(timestamp, record);
        self.lines.push(line);
    }

    pub fn close(self) -> ClosedBatch {
        ClosedBatch { draft: self.builder.finish(), lines: self.lines, fate: Fate::Unwritten }
    }
}

/// What is known of a batch. It only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It has not been sent, or it was refused each time.
    Unwritten,
    /// The log may have it. It must be sent again unchanged, so that the broker can tell a repeat.
    InDoubt,
    Written,
}

pub struct ClosedBatch {
    pub draft: Draft,
    /// The line of each record, in rising order. There is at least one.
    pub lines: Vec<u64>,
    pub fate: Fate,
}

impl ClosedBatch {
    pub fn first_line(&self) -> u64 {
        self.lines[0]
    }

    pub fn last_line(&self) -> u64 {
        self.lines[self.lines.len() - 1]
    }

    /// Whether a response with this `append_time` shows that the broker has put its own time on the
    /// records. Kafka answers a repeat with the batch's largest timestamp, on any topic.
    pub fn is_restamped(&self, append_time: Timestamp) -> bool {
        append_time.0 >= 0 && append_time != self.draft.max_timestamp()
    }

    pub fn memory_bytes(&self) -> usize {
        self.draft.size() + LINE_BYTES * self.lines.len()
    }

    /// Splits the batch into pieces of at most `max_bytes`, or of one record. No piece has lines
    /// from both sides of `stop_line`.
    pub fn split(self, max_bytes: usize, stop_line: u64) -> Vec<Self> {
        let mut pieces = Vec::<OpenBatch>::new();
        for (&line, (timestamp, record)) in self.lines.iter().zip(self.draft.records()) {
            let fits = |piece: &OpenBatch| {
                piece.size() + size_of_record(&record) <= max_bytes
                    && (piece.lines[0] < stop_line) == (line < stop_line)
            };
            if !pieces.last().is_some_and(fits) {
                pieces.push(OpenBatch::with_capacity(max_bytes.min(self.draft.size())));
            }
            pieces.last_mut().expect("there is a piece").push(line, timestamp, record);
        }
        pieces.into_iter().map(|piece| Self { fate: self.fate, ..piece.close() }).collect()
    }
}
