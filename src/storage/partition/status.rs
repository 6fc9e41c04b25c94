//! What a partition shows of itself to threads other than its shard's.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use super::slow_reads::SlowReads;
use crate::base::{Offset, Timestamp};
use crate::storage::log::Log;

/// The end of a transaction is remembered only if it was open for this long, so that the short ones
/// which follow do not replace it.
const LONG_TRANSACTION_MS: i64 = 2000;

/// The offsets that matter to a consumer. None of them passes the high watermark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// Between here and `start`, only markers and aborted records were deleted. A consumer that
    /// stood there has lost nothing.
    pub deleted_end: Offset,
    /// The first offset that can be read.
    pub start: Offset,
    /// No transaction that is still open has records before this.
    pub last_stable: Offset,
    /// From here to the high watermark there are only markers and aborted records.
    pub records_end: Offset,
    /// The offset after the last acknowledged record.
    pub high_watermark: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted,
    ReadCommitted,
}

impl Bounds {
    pub(super) fn of(log: &Log) -> Self {
        let high_watermark = log.marks().high_watermark().offset;
        Self {
            deleted_end: log.deleted_end(),
            start: log.start,
            last_stable: log.last_stable(),
            records_end: log.head.transactions.records_end().min(high_watermark),
            high_watermark,
        }
    }

    /// The offset at which a consumer with this isolation level stops.
    pub fn end_for(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::ReadUncommitted => self.high_watermark,
            Isolation::ReadCommitted => self.last_stable,
        }
    }
}

/// When the last long transaction in a partition ended, and how long it had held records back.
#[derive(Clone, Copy)]
struct Hold {
    ended: Timestamp,
    /// Several producers may end their transactions one after another, so this is no less than the
    /// previous hold's, less the time between the two ends.
    held_ms: i64,
}

/// A partition's state as its shard last published it. Requests, coordinators and metrics on any
/// thread read it without a lock. Each value is read on its own, so two may be a moment apart.
#[derive(Debug, Default)]
pub struct PartitionStatus {
    /// This alone goes the other way, from connections to the shard, and takes a lock.
    pub(in crate::storage) slow_reads: SlowReads,
    /// The fields of [`Bounds`], in order.
    bounds: [AtomicI64; 5],
    /// When the oldest open transaction first appended, or 0 if none is open.
    open_since: AtomicI64,
    /// See [`Self::held_from`].
    held_from: AtomicI64,
    /// The fields of [`Hold`], in order.
    last_hold: [AtomicI64; 2],
    size_bytes: AtomicU64,
    segment_count: AtomicU64,
    has_fault: AtomicBool,
}

impl PartitionStatus {
    pub fn bounds(&self) -> Bounds {
        let [deleted_end, start, last_stable, records_end, high_watermark] =
            self.bounds.each_ref().map(|offset| Offset(offset.load(Acquire)));
        Bounds { deleted_end, start, last_stable, records_end, high_watermark }
    }

    /// When the oldest open transaction first appended to the partition.
    pub fn open_since(&self) -> Option<Timestamp> {
        Some(Timestamp(self.open_since.load(Relaxed))).filter(|since| since.0 > 0)
    }

    /// While a transaction is open, a `read_committed` consumer that has reached this offset has
    /// nothing left to read. Markers and aborted records may lie between it and the last stable
    /// offset.
    pub fn held_from(&self) -> Offset {
        Offset(self.held_from.load(Relaxed))
    }

    /// The latest time at which a `read_committed` consumer could first have read a record that was
    /// `appended` then, as far as recent transactions show.
    pub fn readable_at(&self, appended: Timestamp) -> Timestamp {
        let Hold { ended, held_ms } = self.last_hold();
        Timestamp(appended.0.saturating_add(held_ms)).min(ended).max(appended)
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes.load(Relaxed)
    }

    /// The number of closed segments, and one for the active segment.
    pub fn segment_count(&self) -> u64 {
        self.segment_count.load(Relaxed)
    }

    /// Whether the partition has failed, or some of it has been found damaged.
    pub fn has_fault(&self) -> bool {
        self.has_fault.load(Relaxed)
    }

    pub fn set_bounds(&self, bounds: Bounds) {
        let Bounds { deleted_end, start, last_stable, records_end, high_watermark } = bounds;
        let offsets = [deleted_end, start, last_stable, records_end, high_watermark];
        // The high watermark is stored first and read last, so a reader finds no offset past it.
        for (shared, offset) in self.bounds.iter().zip(offsets).rev() {
            shared.store(offset.0, Release);
        }
    }

    pub(super) fn publish_offsets(&self, log: &Log) {
        let bounds = Bounds::of(log);
        let open_since = log.head.transactions.open_since();
        if open_since != self.open_since() {
            self.publish_oldest_transaction(log, bounds.last_stable, open_since);
        }
        self.set_bounds(bounds);
    }

    /// Call this when the oldest open transaction has changed, before the new bounds are set.
    fn publish_oldest_transaction(&self, log: &Log, last_stable: Offset, since: Option<Timestamp>) {
        if let Some((began, ended)) = self.open_since().zip(log.timeline.last_append())
            && ended.since(began) >= LONG_TRANSACTION_MS
        {
            let previous = self.last_hold();
            let held_ms =
                ended.since(began).max(previous.held_ms - ended.since(previous.ended).max(0));
            self.last_hold[0].store(ended.0, Relaxed);
            self.last_hold[1].store(held_ms, Relaxed);
        }
        let before = self.bounds();
        let first = log.head.transactions.first_open().unwrap_or(last_stable);
        // Unless the log ended where the transaction begins, it is not known where the last record
        // before it is. Allow for one marker then.
        let held_from =
            if before.high_watermark == first { before.records_end } else { first + -1 };
        self.held_from.store(held_from.0, Relaxed);
        self.open_since.store(since.map_or(0, |time| time.0), Relaxed);
    }

    fn last_hold(&self) -> Hold {
        let [ended, held_ms] = self.last_hold.each_ref().map(|part| part.load(Relaxed));
        Hold { ended: Timestamp(ended), held_ms }
    }

    pub(super) fn publish_segments(&self, log: &Log) {
        self.segment_count.store(log.closed.len() as u64 + 1, Relaxed);
        self.size_bytes.store(log.size_bytes(), Relaxed);
    }

    /// Counts an append, or a roll, without adding up all the segments again.
    pub(super) fn grow(&self, bytes: u64, segments: u64) {
        // Only the partition's shard writes, so it needs no atomic addition.
        self.size_bytes.store(self.size_bytes() + bytes, Relaxed);
        self.segment_count.store(self.segment_count() + segments, Relaxed);
    }

    /// Says whether this is the first fault.
    pub(super) fn note_fault(&self) -> bool {
        !self.has_fault.swap(true, Relaxed)
    }
}
