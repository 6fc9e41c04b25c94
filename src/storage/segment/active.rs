//! The segment that takes appends: Kafka's rules for what is indexed and when it closes.

use serde::{Deserialize, Serialize};

use super::{Digest, IndexKind, Segment};
use crate::base::config::LogConfig;
use crate::base::{Offset, Position, Timestamp};
use crate::kafka::format::batch::Header;
use crate::kafka::format::index::{self, OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES};
use crate::kafka::format::transaction::Aborted;
use crate::storage::log::{End, Transactions};

/// `retention.ms=0` is a common way to empty a topic, and should not cost a roll for each batch.
const MIN_RETENTION_ROLL_MS: i64 = 100;
/// A reader has a segment's whole list of aborted transactions in memory. Kafka sets no limit.
pub const MAX_ABORTED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RollReason {
    Size,
    Time,
    Index,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Active {
    pub segment: Segment,
    /// Index entries that follow those in the files, by [`IndexKind`].
    pub pending: [Vec<u8>; IndexKind::COUNT],
    /// The index files cover the batches before this.
    pub indexed_on_disk: Position,
    last_indexed: Position,
    last_time_entry: Timestamp,
    /// The last offset of the first batch to reach the segment's largest timestamp.
    max_timestamp_at: Offset,
    first_batch_timestamp: Timestamp,
}

impl Active {
    pub fn new(base: Offset) -> Self {
        Self {
            segment: Segment::empty(base),
            pending: Default::default(),
            indexed_on_disk: Position::START,
            last_indexed: Position::START,
            last_time_entry: Timestamp::NONE,
            max_timestamp_at: base,
            first_batch_timestamp: Timestamp::NONE,
        }
    }

    /// For a segment that begins while `transactions` are open.
    pub fn after(base: Offset, transactions: &Transactions) -> Self {
        let mut active = Self::new(base);
        active.segment.open_from = transactions.first_open().unwrap_or(base);
        active
    }

    pub fn end(&self) -> End {
        let Segment { next, size, max_timestamp, .. } = self.segment;
        End { offset: next, position: size, max_timestamp }
    }

    pub fn append(&mut self, header: &Header, index_interval: usize) {
        self.skip_to(header.base_offset);
        let (segment, last) = (&mut self.segment, header.last_offset());
        let at = segment.size;
        if segment.is_empty() {
            self.first_batch_timestamp = header.max_timestamp;
        }
        if header.max_timestamp > segment.max_timestamp {
            (segment.max_timestamp, self.max_timestamp_at) = (header.max_timestamp, last);
        }
        segment.next = last.next();
        segment.size = at + header.size();
        segment.largest_batch = segment.largest_batch.max(header.size() as u32);
        if at - self.last_indexed > index_interval {
            let entries = &mut self.pending[IndexKind::Offset as usize];
            index::put_offset_entry(entries, segment.base, last, at);
            self.last_indexed = at;
            self.index_max_timestamp();
        }
    }

    pub fn note_aborted(&mut self, aborted: impl IntoIterator<Item = Aborted>) {
        aborted.into_iter().for_each(|it| it.put(&mut self.pending[IndexKind::Aborted as usize]));
    }

    /// Notes a gap, unless `offset` comes next anyway. Only compaction leaves one.
    pub fn skip_to(&mut self, offset: Offset) {
        let Segment { base, next, size, .. } = &mut self.segment;
        if offset != *next {
            index::put_offset_entry(
                &mut self.pending[IndexKind::Gaps as usize],
                *base,
                offset,
                *size,
            );
            *next = offset;
        }
    }

    /// Adds a time entry if the largest timestamp has grown. Closing does this once more.
    pub fn index_max_timestamp(&mut self) {
        let Segment { base, max_timestamp, .. } = self.segment;
        if max_timestamp > self.last_time_entry {
            let entries = &mut self.pending[IndexKind::Time as usize];
            index::put_time_entry(entries, base, max_timestamp, self.max_timestamp_at);
            self.last_time_entry = max_timestamp;
        }
    }

    /// In its file, and pending.
    pub fn index_bytes(&self, kind: IndexKind) -> usize {
        self.segment.indexes[kind as usize].bytes as usize + self.pending[kind as usize].len()
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.iter().map(Vec::len).sum()
    }

    /// Notes that the index files now end with `entries`, which were pending at size `through`.
    pub fn stored(&mut self, entries: &[Vec<u8>; IndexKind::COUNT], through: Position) {
        for (kind, entries) in entries.iter().enumerate() {
            self.segment.indexes[kind] = self.segment.indexes[kind].extended(entries);
            self.pending[kind] = self.pending[kind].split_off(entries.len());
        }
        self.indexed_on_disk = through;
    }

    /// Notes that the index files hold all its entries, and gives those.
    pub fn store_all(&mut self) -> [Vec<u8>; IndexKind::COUNT] {
        let entries = std::mem::take(&mut self.pending);
        self.segment.indexes = entries.each_ref().map(|entries| Digest::of(entries));
        self.indexed_on_disk = self.segment.size;
        entries
    }

    /// Keeps later time entries above those of `rebuilt`, which replaces the index files.
    pub fn follow(&mut self, rebuilt: &Self) {
        self.last_time_entry = self.last_time_entry.max(rebuilt.last_time_entry);
    }

    /// Why the segment must close before it takes the batch with this header, if it must.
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

    /// Whether it has been open long enough since its first append. `seed` spreads the jitter.
    pub fn is_too_old(&self, config: &LogConfig, now: Timestamp, seed: u64) -> bool {
        // A segment that spans no more than its retention is gone within twice that.
        let for_retention =
            config.retention_ms.map_or(i64::MAX, |it| it.max(MIN_RETENTION_ROLL_MS));
        let lifetime = self.lifetime_ms(config, seed).min(for_retention);
        !self.segment.is_empty() && now.since(self.segment.first_append) >= lifetime
    }

    fn lifetime_ms(&self, config: &LogConfig, seed: u64) -> i64 {
        let longest = match config.compact {
            true => config.segment_ms.min(config.max_compaction_lag_ms),
            false => config.segment_ms,
        };
        match config.segment_jitter_ms.min(longest) {
            0 => longest,
            most => {
                longest - fastrand::Rng::with_seed(seed ^ self.segment.base.0 as u64).i64(0..most)
            }
        }
    }
}
