//! One partition's log as its shard knows it. Nothing here does I/O or reads a clock.

mod admission;
mod expiry;
pub mod former_producers;
mod marks;
mod producers;
mod tail;
mod timeline;
mod transactions;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::admission::{ProducerError, TransactionGrant};
use self::expiry::Aged;
pub use self::expiry::{CompactionDue, ExpiryReason};
pub use self::marks::{End, Marks, Span};
pub use self::producers::{ProducerState, Producers};
pub use self::tail::{ChunkSpan, Tail};
pub use self::timeline::{Bucket, Excerpt, Timeline};
pub use self::transactions::Transactions;
use super::segment::{Active, IndexKind, Segment};
use crate::base::config::LogConfig;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::Header;

/// All that changes with each append. A checkpoint records it as of the segment's last sync.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub active: Active,
    pub producers: Producers,
    pub transactions: Transactions,
}

impl Default for Progress {
    fn default() -> Self {
        let (producers, transactions) = Default::default();
        Self { active: Active::new(Offset(0)), producers, transactions }
    }
}

pub struct Log {
    pub config: Arc<LogConfig>,
    /// Oldest first, without gaps.
    pub closed: Vec<Segment>,
    /// The first offset that may be read. It may lie inside a segment, or past a few.
    pub start: Offset,
    /// From here to `start`, only markers and aborted records are known to have been deleted.
    pub deleted_end: Offset,
    /// Compaction has passed all before this.
    pub clean_below: Offset,
    pub active: Active,
    pub producers: Producers,
    pub transactions: Transactions,
    /// By producer id.
    pub enrolled: FxHashMap<i64, TransactionGrant>,
    pub tail: Tail,
    pub marks: Marks,
    pub timeline: Timeline,
    pub aged: Aged,
}

impl Log {
    /// A log whose files hold all of this, synced.
    pub fn new(config: Arc<LogConfig>, closed: Vec<Segment>, progress: Progress) -> Self {
        let Progress { active, producers, transactions } = progress;
        let marks = Marks::at(active.end());
        let (start, deleted_end, clean_below, enrolled, tail, timeline, aged) = Default::default();
        Self {
            config,
            closed,
            start,
            deleted_end,
            clean_below,
            active,
            producers,
            transactions,
            enrolled,
            tail,
            marks,
            timeline,
            aged,
        }
    }

    pub fn advance_start(&mut self, start: Offset) {
        if start > self.start {
            self.start = start;
            self.deleted_end = start.min(self.transactions.records_end());
        }
    }

    pub fn progress(&self) -> Progress {
        Progress {
            active: self.active.clone(),
            producers: self.producers.clone(),
            transactions: self.transactions.clone(),
        }
    }

    pub fn end(&self) -> End {
        self.active.end()
    }

    /// The first offset of the oldest transaction whose marker is not yet visible.
    pub fn first_unstable(&self) -> Option<Offset> {
        self.transactions.first_open().into_iter().chain(self.marks.first_being_ended()).min()
    }

    /// Every transaction that has records before this offset has been decided.
    pub fn last_stable(&self) -> Offset {
        self.first_unstable().unwrap_or(Offset::MAX).min(self.marks.visible.offset).max(self.start)
    }

    /// The base of the first segment from `offset` on that lists aborted transactions.
    pub fn next_with_aborts(&self, offset: Offset) -> Option<Offset> {
        let later = &self.closed[self.closed.partition_point(|it| it.next <= offset)..];
        let closed = later.iter().find(|it| it.has_index(IndexKind::Aborted));
        let active =
            (self.active.index_bytes(IndexKind::Aborted) > 0).then_some(&self.active.segment);
        closed.or(active).map(|segment| segment.base)
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments().map(|segment| u64::from(segment.size)).sum()
    }

    /// Taking a segment's records to be all of one size. Those that retention has removed are taken
    /// to have been like the first that are left.
    pub fn bytes_in(&self, offsets: Range<Offset>) -> u64 {
        let first = self.closed.partition_point(|segment| segment.next <= offsets.start);
        let segments = self.closed[first..].iter().chain([&self.active.segment]);
        let mut from = offsets.start;
        let parts = segments.map_while(|Segment { base, next, size, .. }| {
            let to = offsets.end.min(*next);
            let records = u64::try_from(to - std::mem::replace(&mut from, *next)).ok()?;
            Some(records.saturating_mul((*size).into()) / (*next - *base).max(1) as u64)
        });
        parts.sum()
    }

    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.closed.iter().chain([&self.active.segment])
    }

    /// The base and the largest visible timestamp of each segment.
    pub fn max_timestamps(&self) -> impl Iterator<Item = (Offset, Timestamp)> {
        let closed = self.closed.iter().map(|segment| (segment.base, segment.max_timestamp));
        closed.chain([(self.active.segment.base, self.marks.visible.max_timestamp)])
    }

    /// The segment that holds `offset`, or would.
    pub fn segment_of(&self, offset: Offset) -> &Segment {
        let index = self.closed.partition_point(|segment| segment.next <= offset);
        self.closed.get(index).unwrap_or(&self.active.segment)
    }

    pub fn segment_of_mut(&mut self, offset: Offset) -> &mut Segment {
        let index = self.closed.partition_point(|segment| segment.next <= offset);
        self.closed.get_mut(index).unwrap_or(&mut self.active.segment)
    }

    /// Accounts for the next batch, whose bytes are already in the segment file.
    pub fn adopt(&mut self, header: &Header, records: &[u8], now: Timestamp) {
        if header.is_control() {
            self.enrolled.remove(&header.producer.id);
        }
        self.active.note_aborted(self.producers.follow(
            &mut self.transactions,
            header,
            records,
            now,
        ));
        self.active.append(header, self.config.index_interval_bytes);
    }

    /// Appends the next batch to the tail. Gives the chunk that the tail took for it, if any.
    pub fn append(
        &mut self,
        header: &Header,
        records: &[u8],
        now: Timestamp,
        chunk_bytes: usize,
    ) -> Option<ChunkSpan> {
        let chunk = self.tail.append(&self.active.segment, header, records, chunk_bytes);
        self.adopt(header, records, now);
        chunk
    }

    /// Gives `rebuilt` the last entries that the indexes of its segment have.
    pub fn conclude(&mut self, rebuilt: &mut Active) {
        if rebuilt.segment.base != self.active.segment.base {
            rebuilt.skip_to(self.segment_of(rebuilt.segment.base).next);
            rebuilt.index_max_timestamp();
        } else if self.active.pending[IndexKind::Time as usize].is_empty() {
            rebuilt.index_max_timestamp();
            self.active.follow(rebuilt);
        }
    }

    /// Closes the active segment, all of which must be synced and indexed, and starts the next.
    pub fn roll(&mut self) -> Segment {
        let closed = self.active.segment;
        debug_assert_eq!(self.marks.synced, closed.size);
        self.closed.push(closed);
        self.active = Active::after(closed.next, &self.transactions);
        self.tail = Tail::default();
        self.marks = Marks::at(self.active.end());
        closed
    }
}
