//! Finding a record by its timestamp. Each segment's largest timestamp picks the segment, and its
//! time index picks the place to start reading.
//!
//! A segment's recorded largest timestamp is only an upper bound. The record that had it may lie
//! before the log's start, or compaction may have removed it and left its batch's header.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::fetched::ReadLimit;
use super::reader::Reader;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::{self, Header};
use crate::kafka::format::compression::Decompressor;
use crate::kafka::format::{index, names, record};
use crate::storage::partition::Partition;
use crate::storage::segment::{IndexKind, Segment};
use crate::storage::{ReadError, Refusal};

const STEP: ReadLimit = ReadLimit { bytes: 128 << 10, at_least_one: true };
const WAIT_FOR_MEMORY: Duration = Duration::from_millis(5);

/// A record's timestamp and offset, if a record was found.
type Found = Option<(Timestamp, Offset)>;
/// Orders records as a search for the largest timestamp does: among equals, the first wins.
type Rank = (Timestamp, Reverse<Offset>);

/// The part of a segment that consumers can read.
struct LiveSegment {
    offsets: Range<Offset>,
    /// No record in it has a later timestamp.
    max_timestamp: Timestamp,
}

impl LiveSegment {
    fn best_possible(&self) -> Rank {
        (self.max_timestamp, Reverse(self.offsets.start))
    }
}

/// A batch, and the log's start when it was read. Its records before that are deleted.
struct LiveBatch {
    header: Header,
    bytes: Bytes,
    log_start: Offset,
}

/// Look-ups in one partition. They go by offsets, which stay valid while segments are merged or
/// deleted.
pub struct TimeSearch<'a> {
    pub reader: &'a Reader,
    pub partition: &'a Rc<Partition>,
    pub decompressor: &'a RefCell<Decompressor>,
}

impl TimeSearch<'_> {
    /// Finds the first readable record whose timestamp is at or after `target`.
    pub async fn first_from(&self, target: Timestamp) -> Result<Found, ReadError> {
        for segment in self.segments()?.into_iter().filter(|live| live.max_timestamp >= target) {
            let mut found = None;
            let from = self.seek(&segment, target).await?;
            let visit = |batch: LiveBatch| {
                if batch.header.max_timestamp >= target {
                    found = self.best_in(&batch, |time| (time >= target).then_some(()))?;
                }
                Ok(found.is_some())
            };
            if self.scan_until(from..segment.offsets.end, visit).await? {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Finds the first of the readable records that have the largest timestamp.
    pub async fn largest(&self) -> Result<Found, ReadError> {
        let mut segments = self.segments()?;
        segments.sort_by_key(|segment| Reverse(segment.best_possible()));
        let mut best: Option<(Rank, LiveBatch)> = None;
        for segment in segments {
            if best.as_ref().is_some_and(|(rank, _)| *rank >= segment.best_possible()) {
                break;
            }
            // The index leads straight to the record with the recorded timestamp. Only if that is
            // gone does the search go on through the segment, and then through its earlier part.
            let indexed = self.seek(&segment, segment.max_timestamp).await?;
            for offsets in [indexed..segment.offsets.end, segment.offsets.start..indexed] {
                let visit = |batch: LiveBatch| {
                    let Some(time) = self.largest_in(&batch)? else { return Ok(false) };
                    let rank = (time, Reverse(batch.header.base_offset));
                    if best.as_ref().is_none_or(|(best, _)| rank > *best) {
                        best = Some((rank, batch));
                    }
                    Ok(time >= segment.max_timestamp)
                };
                if self.scan_until(offsets, visit).await? {
                    break;
                }
            }
        }
        let Some((_, batch)) = best else { return Ok(None) };
        self.best_in(&batch, Some)
    }

    /// The segments that have readable offsets, oldest first.
    fn segments(&self) -> Result<Vec<LiveSegment>, ReadError> {
        let start = self.partition.bounds()?.start;
        let log = self.partition.log();
        let end = log.marks().high_watermark();
        let active =
            Segment { next: end.offset, max_timestamp: end.max_timestamp, ..*log.active() };
        let live = log.closed.iter().chain([&active]).map(|segment| LiveSegment {
            offsets: segment.base.max(start)..segment.next,
            max_timestamp: segment.max_timestamp,
        });
        Ok(live.filter(|segment| !segment.offsets.is_empty()).collect())
    }

    /// Gives an offset in `segment`, such that no earlier batch has a timestamp from `target` on.
    async fn seek(&self, segment: &LiveSegment, target: Timestamp) -> Result<Offset, ReadError> {
        let Range { start, end } = segment.offsets;
        let _segments_stay = self.partition.locks.closed_segments.read().await;
        self.partition.bounds()?;
        let base = self.partition.log().segment_of(start).base;
        let floor = |entries: &[u8]| index::time_floor(entries, base, target);
        let entry = self.reader.indexes.search(self.partition, base, IndexKind::Time, floor).await;
        Ok(entry.map_or(start, |(_, offset)| offset.clamp(start, end)))
    }

    /// Shows `visit` each batch that holds one of these offsets, until it answers `true`. Says
    /// whether it did.
    async fn scan_until(
        &self,
        Range { start: mut next, end }: Range<Offset>,
        mut visit: impl FnMut(LiveBatch) -> Result<bool, ReadError>,
    ) -> Result<bool, ReadError> {
        loop {
            let log_start = self.partition.bounds()?.start;
            next = next.max(log_start);
            if next >= end {
                return Ok(false);
            }
            let fetched = match self.reader.read(self.partition, next, STEP).await {
                // Retention has overtaken the search.
                Err(ReadError::OutOfRange(_)) => continue,
                fetched => fetched?,
            };
            if fetched.bytes == 0 {
                tokio::time::sleep(WAIT_FOR_MEMORY).await;
            }
            let all = Bytes::from(fetched.pieces.concat());
            for (header, bytes) in batch::split(&all) {
                let batch = LiveBatch { header, bytes: all.slice_ref(bytes), log_start };
                if header.base_offset < end && visit(batch)? {
                    return Ok(true);
                }
            }
            next = fetched.next;
        }
    }

    /// The largest timestamp among the batch's records. Only a batch that has lost some of them to
    /// the log's start is decompressed for that.
    fn largest_in(&self, batch: &LiveBatch) -> Result<Option<Timestamp>, ReadError> {
        if batch.header.base_offset >= batch.log_start {
            return Ok((batch.header.record_count > 0).then_some(batch.header.max_timestamp));
        }
        Ok(self.best_in(batch, Some)?.map(|(time, _)| time))
    }

    /// Among the batch's records that are not deleted, finds the first whose timestamp has the
    /// highest `score`. One whose score is `None` does not count.
    fn best_in<S: Ord>(
        &self,
        LiveBatch { header, bytes, log_start }: &LiveBatch,
        score: impl Fn(Timestamp) -> Option<S>,
    ) -> Result<Found, ReadError> {
        if header.record_count == 0 {
            return Ok(None);
        }
        let mut decompressor = self.decompressor.borrow_mut();
        let Some(plain) = batch::expand(header, bytes, &mut decompressor) else {
            let base = self.partition.log().segment_of(header.base_offset).base;
            let path = self.reader.env.volume.path(&self.partition.path(base, names::LOG));
            return Err(Refusal::ExpansionLimit.at(path).into());
        };
        let all = record::iter(plain)
            .map(|record| (header.timestamp_of(&record), header.offset_of(&record)));
        let scored = all.filter(|(time, offset)| offset >= log_start && score(*time).is_some());
        Ok(scored.max_by_key(|(time, offset)| (score(*time), Reverse(*offset))))
    }
}
