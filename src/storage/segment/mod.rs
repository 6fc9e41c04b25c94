//! The record of a segment: what Kafka's files cannot say about themselves.

mod active;
pub mod files;
pub mod salvage;
pub mod scanner;
pub mod window;

use serde::{Deserialize, Serialize};

pub use self::active::{Active, MAX_ABORTED_BYTES, RollReason};
use crate::base::{Offset, Position, Timestamp};
use crate::kafka::format::{index, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub base: Offset,
    /// The base of its successor. Compaction may have removed the offsets just before it.
    pub next: Offset,
    pub size: Position,
    pub max_timestamp: Timestamp,
    /// By the broker's clock, as is `last_append`.
    pub first_append: Timestamp,
    pub last_append: Timestamp,
    /// A longer length field is damage, and sizes no read.
    pub largest_batch: u32,
    pub indexes: Digests,
    /// When compaction can first drop one of its tombstones.
    pub tombstones_expire: Option<Timestamp>,
    /// No transaction that it ends began before this, so its `.txnindex` can be rebuilt from here.
    pub open_from: Offset,
}

impl Segment {
    pub const ALL_EXTENSIONS: [&str; 5] =
        [names::LOG, names::INDEX, names::TIME_INDEX, names::GAPS, names::TXN_INDEX];

    /// A reader has a segment's whole list of gaps in memory.
    pub const MAX_GAPS_BYTES: usize = 2 << 20;

    pub fn empty(base: Offset) -> Self {
        Self {
            base,
            next: base,
            size: Position::START,
            max_timestamp: Timestamp::NONE,
            first_append: Timestamp::NONE,
            last_append: Timestamp::NONE,
            largest_batch: 0,
            indexes: Digests::default(),
            tombstones_expire: None,
            open_from: base,
        }
    }

    /// The base and the extension, if `name` is that of a segment's file.
    pub fn parse_name(name: &str) -> Option<(Offset, &'static str)> {
        Self::ALL_EXTENSIONS.into_iter().find_map(|it| Some((names::segment_base(name, it)?, it)))
    }

    pub fn is_empty(&self) -> bool {
        self.size == Position::START
    }

    /// Whether it has a file for this index.
    pub fn has_index(&self, kind: IndexKind) -> bool {
        IndexKind::ALWAYS.contains(&kind) || self.indexes[kind as usize].bytes > 0
    }

    pub fn has_gaps(&self) -> bool {
        self.has_index(IndexKind::Gaps)
    }

    pub fn has_unlisted_gaps(&self) -> bool {
        self.has_gaps()
            && self.indexes[IndexKind::Gaps as usize] == Digest::of(index::UNLISTED_GAPS)
    }

    pub fn index_kinds(&self) -> impl Iterator<Item = IndexKind> + use<> {
        IndexKind::ALL.map(|kind| self.has_index(kind).then_some(kind)).into_iter().flatten()
    }

    /// Those of all its files.
    pub fn extensions(&self) -> impl Iterator<Item = &'static str> + use<> {
        [names::LOG].into_iter().chain(self.index_kinds().map(IndexKind::extension))
    }

    pub fn note_append(&mut self, time: Timestamp) {
        if self.first_append == Timestamp::NONE {
            self.first_append = time;
        }
        self.last_append = self.last_append.max(time);
    }

    /// A segment that was begun while the clock ran ahead would never be old enough to roll. Says
    /// whether its date has changed.
    pub fn redate_if_begun_after(&mut self, now: Timestamp) -> bool {
        let is_ahead = self.first_append > now;
        self.first_append = self.first_append.min(now);
        is_ahead
    }

    /// The time of its newest record. One dated in the future counts from its append.
    pub fn newest(&self) -> Timestamp {
        match self.max_timestamp {
            Timestamp(0..) => self.max_timestamp.min(self.last_append),
            _ => self.last_append,
        }
    }

    /// No earlier than the time of its oldest record.
    pub fn oldest(&self) -> Timestamp {
        self.newest().min(self.first_append)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IndexKind {
    Offset,
    Time,
    /// Without it, a flipped bit in a compacted batch's offset would pass for a gap.
    Gaps,
    Aborted,
}

impl IndexKind {
    pub const COUNT: usize = 4;
    pub const ALL: [Self; Self::COUNT] = [Self::Offset, Self::Time, Self::Gaps, Self::Aborted];
    /// The others have a file only once they have an entry.
    pub const ALWAYS: [Self; 2] = [Self::Offset, Self::Time];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Offset => names::INDEX,
            Self::Time => names::TIME_INDEX,
            Self::Gaps => names::GAPS,
            Self::Aborted => names::TXN_INDEX,
        }
    }
}

/// What a segment's index files hold, by [`IndexKind`].
pub type Digests = [Digest; IndexKind::COUNT];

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
