//! The facts about one segment that are kept outside its files.

use std::ops::{Index, IndexMut};

use crate::base::{Offset, Position, Timestamp};
use crate::kafka::format::{index, names};
use crate::storage::stored::{self, Digest, convert};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub base: Offset,
    /// The base offset of the next segment. Compaction may have removed the offsets just before it.
    pub next: Offset,
    /// The length of its batches in the `.log` file, without any padding.
    pub size: Position,
    pub max_timestamp: Timestamp,
    /// When its first and last batches were appended, by the broker's clock.
    pub first_append: Timestamp,
    pub last_append: Timestamp,
    /// The size of its largest batch. A longer length field is damage, and never sizes a read.
    pub largest_batch: u32,
    pub indexes: Digests,
    /// When compaction can first drop one of its tombstones.
    pub tombstones_expire: Option<Timestamp>,
    /// Every transaction that ends in this segment began at or after this offset. A rebuild of the
    /// `.txnindex` starts reading there.
    pub open_from: Offset,
}

convert!(Segment, stored::Segment, {
    base, next, size, max_timestamp, first_append, last_append, largest_batch, indexes,
    tombstones_expire, open_from
});

impl Segment {
    pub const ALL_EXTENSIONS: [&str; 5] =
        [names::LOG, names::INDEX, names::TIME_INDEX, names::GAPS, names::TXN_INDEX];

    /// The limit on a `.gaps` file, since a reader holds all of it in memory.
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

    /// Gives the base offset and the extension, if `name` is that of a segment's file.
    pub fn parse_name(name: &str) -> Option<(Offset, &'static str)> {
        let parse = |extension| Some((names::segment_base(name, extension)?, extension));
        Self::ALL_EXTENSIONS.into_iter().find_map(parse)
    }

    /// The length of all the batches in `segments`.
    pub fn total_bytes<'a>(segments: impl IntoIterator<Item = &'a Self>) -> u64 {
        segments.into_iter().map(|segment| u64::from(segment.size)).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.size == Position::START
    }

    /// Whether the segment has a file for this index.
    pub fn has_index(&self, kind: IndexKind) -> bool {
        IndexKind::ALWAYS.contains(&kind) || self.indexes[kind].bytes > 0
    }

    /// Whether compaction has removed whole batches, so that offsets skip.
    pub fn has_gaps(&self) -> bool {
        self.has_index(IndexKind::Gaps)
    }

    /// Whether its offsets may skip anywhere. An imported segment can have too many gaps to list.
    pub fn has_unlisted_gaps(&self) -> bool {
        self.has_gaps() && self.indexes[IndexKind::Gaps] == Digest::of(index::UNLISTED_GAPS)
    }

    /// The indexes that it has files for.
    pub fn index_kinds(&self) -> impl Iterator<Item = IndexKind> + use<> {
        IndexKind::ALL.map(|kind| self.has_index(kind).then_some(kind)).into_iter().flatten()
    }

    /// The extensions of all its files.
    pub fn extensions(&self) -> impl Iterator<Item = &'static str> + use<> {
        [names::LOG].into_iter().chain(self.index_kinds().map(IndexKind::extension))
    }

    pub fn note_append(&mut self, time: Timestamp) {
        if self.first_append == Timestamp::NONE {
            self.first_append = time;
        }
        self.last_append = self.last_append.max(time);
    }

    /// The time of its newest record, from which retention counts. A record that is dated in the
    /// future counts from its append instead.
    pub fn newest(&self) -> Timestamp {
        match self.max_timestamp {
            Timestamp(0..) => self.max_timestamp.min(self.last_append),
            _ => self.last_append,
        }
    }

    /// An upper bound on the time of its oldest record.
    pub fn oldest(&self) -> Timestamp {
        self.newest().min(self.first_append)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IndexKind {
    Offset,
    Time,
    /// Lists where compaction has made offsets skip. This one is not Kafka's. Without it, a flipped
    /// bit in a compacted batch's offset would pass for a gap.
    Gaps,
    /// Kafka's `.txnindex`, which lists aborted transactions.
    Aborted,
}

impl IndexKind {
    pub const COUNT: usize = 4;
    pub const ALL: [Self; Self::COUNT] = [Self::Offset, Self::Time, Self::Gaps, Self::Aborted];
    /// Every segment has files for these. The others get a file with their first entry.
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

impl<T> Index<IndexKind> for [T; IndexKind::COUNT] {
    type Output = T;

    fn index(&self, kind: IndexKind) -> &T {
        &self[kind as usize]
    }
}

impl<T> IndexMut<IndexKind> for [T; IndexKind::COUNT] {
    fn index_mut(&mut self, kind: IndexKind) -> &mut T {
        &mut self[kind as usize]
    }
}

/// What each of a segment's index files should hold, by [`IndexKind`].
pub type Digests = [Digest; IndexKind::COUNT];

impl Digest {
    pub fn of(contents: &[u8]) -> Self {
        Self::default().extended(contents)
    }

    /// The digest of the same file after `more` has been appended to it.
    pub fn extended(self, more: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(more);
        Self { bytes: self.bytes + more.len() as u64, crc: hasher.finalize() }
    }
}
