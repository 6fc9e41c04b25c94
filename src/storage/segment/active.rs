//! A segment that is being written: Kafka's rules for which batches are indexed, and when it rolls.

use super::metadata::{IndexKind, Segment};
use crate::base::config::LogConfig;
use crate::base::{Offset, Position, Timestamp};
use crate::kafka::format::batch::Header;
use crate::kafka::format::index::{self, OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES};
use crate::kafka::format::transaction::AbortedTxn;
use crate::storage::stored::{self, Digest, convert};

/// `retention.ms=0` is a common way to empty a topic, and should not cost a roll for each batch.
const MIN_RETENTION_ROLL_MS: i64 = 100;
/// The limit on a `.txnindex`, since a reader holds all of it in memory. Kafka sets no limit.
pub const MAX_ABORTED_BYTES: usize = 4 << 20;

/// Encoded index entries, by [`IndexKind`].
pub type IndexEntries = [Vec<u8>; IndexKind::COUNT];

/// A place between two batches of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boundary {
    /// The offset of the first record after it.
    pub offset: Offset,
    pub position: Position,
    /// The largest timestamp in the segment's batches before it.
    pub max_timestamp: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RollReason {
    Size,
    Time,
    Index,
}

/// The last segment of a log, or one that compaction, a repair or an import is building.
#[derive(Clone, Debug, PartialEq)]
pub struct ActiveSegment {
    pub segment: Segment,
    /// Index entries that are not in the index files yet. They follow those that are.
    pub pending: IndexEntries,
    /// The index files cover the batches before this position.
    indexed_on_disk: Position,
    /// The position of the last batch that was given an entry in the offset index.
    last_indexed: Position,
    last_time_entry: Timestamp,
    /// The last offset of the first batch to reach the segment's largest timestamp.
    max_timestamp_at: Offset,
    first_batch_timestamp: Timestamp,
}

convert!(ActiveSegment, stored::ActiveSegment, {
    segment, pending, indexed_on_disk, last_indexed, last_time_entry, max_timestamp_at,
    first_batch_timestamp
});

impl ActiveSegment {
    pub fn new(base: Offset) -> Self {
        Self {
            segment: Segment::empty(base),
            pending: IndexEntries::default(),
            indexed_on_disk: Position::START,
            last_indexed: Position::START,
            last_time_entry: Timestamp::NONE,
            max_timestamp_at: base,
            first_batch_timestamp: Timestamp::NONE,
        }
    }

    pub fn end(&self) -> Boundary {
        let Segment { next, size, max_timestamp, .. } = self.segment;
        Boundary { offset: next, position: size, max_timestamp }
    }

    pub fn indexed_on_disk(&self) -> Position {
        self.indexed_on_disk
    }

    /// Accounts for the next batch, and indexes it if more than `index_interval` bytes have passed
    /// since the last entry.
    pub fn append(&mut self, header: &Header, index_interval: usize) {
        self.skip_to(header.base_offset);
        let segment = &mut self.segment;
        let at = segment.size;
        if segment.is_empty() {
            self.first_batch_timestamp = header.max_timestamp;
        }
        if header.max_timestamp > segment.max_timestamp {
            segment.max_timestamp = header.max_timestamp;
            self.max_timestamp_at = header.last_offset();
        }
        segment.next = header.last_offset().next();
        segment.size = at + header.size();
        segment.largest_batch = segment.largest_batch.max(header.size() as u32);
        if at - self.last_indexed > index_interval {
            let entries = &mut self.pending[IndexKind::Offset];
            index::put_offset_entry(entries, segment.base, header.last_offset(), at);
            self.last_indexed = at;
            self.index_max_timestamp();
        }
    }

    /// Adds an entry to the `.txnindex`, if there is one to add.
    pub fn note_aborted(&mut self, aborted: Option<AbortedTxn>) {
        if let Some(aborted) = aborted {
            aborted.put(&mut self.pending[IndexKind::Aborted]);
        }
    }

    /// Lists a gap, unless `offset` comes next anyway. Only compaction leaves gaps.
    pub fn skip_to(&mut self, offset: Offset) {
        let Segment { base, next, size, .. } = self.segment;
        if offset != next {
            index::put_offset_entry(&mut self.pending[IndexKind::Gaps], base, offset, size);
            self.segment.next = offset;
        }
    }

    /// Adds a time entry if the largest timestamp has grown. As in Kafka, a segment gets one last
    /// entry when it closes.
    pub fn index_max_timestamp(&mut self) {
        let Segment { base, max_timestamp, .. } = self.segment;
        if self.lacks_closing_entry() {
            let entries = &mut self.pending[IndexKind::Time];
            index::put_time_entry(entries, base, max_timestamp, self.max_timestamp_at);
            self.last_time_entry = max_timestamp;
        }
    }

    pub fn lacks_closing_entry(&self) -> bool {
        self.segment.max_timestamp > self.last_time_entry
    }

    /// The size of an index, counting both its file and its pending entries.
    pub fn index_bytes(&self, kind: IndexKind) -> usize {
        self.segment.indexes[kind].bytes as usize + self.pending[kind].len()
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.iter().map(Vec::len).sum()
    }

    /// Notes that `entries` have been appended to the index files. They are all that was pending
    /// when the segment had the size `through`.
    pub fn entries_stored(&mut self, entries: &IndexEntries, through: Position) {
        for kind in IndexKind::ALL {
            debug_assert!(self.pending[kind].starts_with(&entries[kind]));
            self.segment.indexes[kind] = self.segment.indexes[kind].extended(&entries[kind]);
            self.pending[kind] = self.pending[kind].split_off(entries[kind].len());
        }
        self.indexed_on_disk = through;
    }

    /// Takes all the entries, for a caller that writes each index file whole.
    pub fn take_entries(&mut self) -> IndexEntries {
        let entries = std::mem::take(&mut self.pending);
        self.segment.indexes = entries.each_ref().map(|entries| Digest::of(entries));
        self.indexed_on_disk = self.segment.size;
        entries
    }

    /// Keeps later time entries above those of `rebuilt`, whose entries replace the index files.
    pub fn continue_time_index_of(&mut self, rebuilt: &Self) {
        self.last_time_entry = self.last_time_entry.max(rebuilt.last_time_entry);
    }

    /// Says why the segment must roll before it takes the batch with this header, if it must.
    /// `seed` picks the partition's share of `segment.jitter.ms`.
    pub fn must_roll(
        &self,
        header: &Header,
        config: &LogConfig,
        now: Timestamp,
        seed: u64,
    ) -> Option<RollReason> {
        let Segment { base, next, size, .. } = self.segment;
        let entries = |kind: IndexKind, entry_bytes: usize| self.index_bytes(kind) / entry_bytes;
        let fits = |entry_bytes| config.segment_index_bytes / entry_bytes;
        let record_age = header.max_timestamp.since(self.first_batch_timestamp);
        if self.segment.is_empty() {
            None
        } else if size - Position::START + header.size() > config.segment_bytes {
            Some(RollReason::Size)
        } else if self.is_too_old(config, now, seed)
            || (self.first_batch_timestamp.0 >= 0 && record_age > self.lifetime_ms(config, seed))
        {
            Some(RollReason::Time)
        } else if entries(IndexKind::Offset, OFFSET_ENTRY_BYTES) >= fits(OFFSET_ENTRY_BYTES)
            // One slot is kept for the closing entry.
            || entries(IndexKind::Time, TIME_ENTRY_BYTES) + 1 >= fits(TIME_ENTRY_BYTES)
            || self.index_bytes(IndexKind::Aborted) >= MAX_ABORTED_BYTES
            || next + header.last_offset_delta.into() - base > i32::MAX.into()
        {
            Some(RollReason::Index)
        } else {
            None
        }
    }

    /// Whether enough time has passed since its first append for it to roll.
    pub fn is_too_old(&self, config: &LogConfig, now: Timestamp, seed: u64) -> bool {
        self.rolls_in_ms(config, now, seed).is_some_and(|left_ms| left_ms <= 0)
    }

    /// How long it has until then. An empty segment never rolls.
    pub fn rolls_in_ms(&self, config: &LogConfig, now: Timestamp, seed: u64) -> Option<i64> {
        // If a segment spans no more than the retention, its records are gone within twice that.
        let retention = config.retention_ms.unwrap_or(i64::MAX).max(MIN_RETENTION_ROLL_MS);
        let lifetime = self.lifetime_ms(config, seed).min(retention);
        let age_ms = now.since(self.segment.first_append);
        (!self.segment.is_empty()).then_some(lifetime.saturating_sub(age_ms))
    }

    fn lifetime_ms(&self, config: &LogConfig, seed: u64) -> i64 {
        let for_compaction = if config.compact { config.max_compaction_lag_ms } else { i64::MAX };
        let longest = config.segment_ms.min(for_compaction);
        let jitter = config.segment_jitter_ms.min(longest);
        if jitter == 0 {
            return longest;
        }
        longest - fastrand::Rng::with_seed(seed ^ self.segment.base.0 as u64).i64(0..jitter)
    }
}
