//! The record of a segment: what Kafka's files cannot say about themselves.

use serde::{Deserialize, Serialize};

use crate::format::{Offset, Position, Timestamp, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub base: Offset,
    /// The offset after its last batch.
    pub next: Offset,
    pub size: Position,
    pub max_timestamp: Timestamp,
    /// By the broker's clock, as is `last_append`.
    pub first_append: Timestamp,
    pub last_append: Timestamp,
    /// A longer length field is damage, and sizes no read.
    pub largest_batch: u32,
    /// What its index files hold, by [`IndexKind`].
    pub indexes: [Digest; 2],
}

impl Segment {
    pub fn empty(base: Offset) -> Self {
        Self {
            base,
            next: base,
            size: Position::START,
            max_timestamp: Timestamp::NONE,
            first_append: Timestamp::NONE,
            last_append: Timestamp::NONE,
            largest_batch: 0,
            indexes: [Digest::default(); 2],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.size == Position::START
    }

    pub fn note_append(&mut self, time: Timestamp) {
        if self.first_append == Timestamp::NONE {
            self.first_append = time;
        }
        self.last_append = self.last_append.max(time);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IndexKind {
    Offset,
    Time,
}

impl IndexKind {
    pub const BOTH: [Self; 2] = [Self::Offset, Self::Time];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Offset => names::INDEX,
            Self::Time => names::TIME_INDEX,
        }
    }
}

/// The length and CRC-32 of an append-only file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub bytes: u64,
    crc: u32,
}

impl Digest {
    pub fn of(contents: &[u8]) -> Self {
        Self::default().extended(contents)
    }

    pub fn extended(self, more: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(more);
        Self { bytes: self.bytes + more.len() as u64, crc: hasher.finalize() }
    }
}
