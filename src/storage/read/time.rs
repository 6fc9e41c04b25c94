//! Finding a record by its timestamp. Each segment's largest timestamp picks the segment, and its
//! indexes pick the place to start reading, a few KiB before the record.
//!
//! A segment's recorded largest timestamp is only an upper bound, and so are its index entries. The
//! record that had one may lie before the log's start, or compaction may have removed it and left
//! its batch's header. A search then reads on, and [notes](super::stretches) what it finds.

use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use bytes::Bytes;

use super::fetched::{ReadKey, ReadLimit};
use super::reader::Reader;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::Header;
use crate::kafka::format::codecs::Codecs;
use crate::kafka::format::names;
use crate::kafka::format::reader::RecordHead;
use crate::storage::partition::Partition;
use crate::storage::segment::Segment;
use crate::storage::{ReadError, StorageError};

/// With Kafka's default index interval, the first read of a search is its last.
const FIRST_STEP: ReadLimit = ReadLimit { bytes: 8 << 10, at_least_one: true };
const STEP: ReadLimit = ReadLimit { bytes: 256 << 10, at_least_one: true };

/// A record's timestamp and offset.
type Found = (Timestamp, Offset);

/// What a search for a time has come to, in some range of offsets.
enum Searched {
    Found(Found),
    /// Every record there is earlier, and none is later than this. It is `None` if there are none.
    AtMost(Option<Timestamp>),
}

/// The part of a segment that consumers can read.
struct LiveSegment {
    base: Offset,
    offsets: Range<Offset>,
    /// No record in it has a later timestamp.
    max_timestamp: Timestamp,
}

/// Orders records as a search for the largest timestamp does: among equals, the first wins.
fn rank((timestamp, offset): Found) -> (Timestamp, Reverse<Offset>) {
    (timestamp, Reverse(offset))
}

/// Look-ups in one partition. They go by offsets, which stay valid while segments are merged or
/// deleted.
pub struct TimeSearch<'a> {
    pub reader: &'a Reader,
    pub partition: &'a Rc<Partition>,
    pub codecs: &'a Codecs,
}

impl TimeSearch<'_> {
    /// Finds the first readable record whose timestamp is at or after `target`.
    pub async fn first_from(&self, target: Timestamp) -> Result<Option<Found>, ReadError> {
        for segment in self.segments()?.iter().filter(|live| live.max_timestamp >= target) {
            let from = self.seek(segment, target).await?;
            if let Searched::Found(found) = self.search(segment, from, target).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Finds the first of the readable records that have the largest timestamp.
    pub async fn largest(&self) -> Result<Option<Found>, ReadError> {
        let best_possible = |live: &LiveSegment| rank((live.max_timestamp, live.offsets.start));
        let mut segments = self.segments()?;
        segments.sort_by_key(|segment| Reverse(best_possible(segment)));
        let mut best = None;
        for segment in &segments {
            if best.map(rank) >= Some(best_possible(segment)) {
                break;
            }
            let found = self.largest_in(segment).await?;
            best = best.into_iter().chain(found).max_by_key(|found| rank(*found));
        }
        Ok(best)
    }

    /// The indexes lead straight to the record with the recorded timestamp. If that is gone, each
    /// search of the whole segment gives a lower bound, until one is a record's.
    async fn largest_in(&self, segment: &LiveSegment) -> Result<Option<Found>, ReadError> {
        let mut target = segment.max_timestamp;
        let mut from = self.seek(segment, target).await?;
        loop {
            match self.search(segment, from, target).await? {
                Searched::Found(found) => return Ok(Some(found)),
                Searched::AtMost(_) if from > segment.offsets.start => from = segment.offsets.start,
                Searched::AtMost(Some(bound)) => target = bound,
                Searched::AtMost(None) => return Ok(None),
            }
        }
    }

    /// The segments that have readable offsets, oldest first.
    fn segments(&self) -> Result<Vec<LiveSegment>, ReadError> {
        let start = self.partition.bounds()?.start;
        let log = self.partition.log();
        let end = log.marks().high_watermark();
        let active =
            Segment { next: end.offset, max_timestamp: end.max_timestamp, ..*log.active() };
        let live = log.closed.iter().chain([&active]).map(|segment| LiveSegment {
            base: segment.base,
            offsets: segment.base.max(start)..segment.next,
            max_timestamp: segment.max_timestamp,
        });
        Ok(live.filter(|segment| !segment.offsets.is_empty()).collect())
    }

    /// Gives an offset in `segment`, such that no earlier batch has a timestamp from `target` on.
    async fn seek(&self, segment: &LiveSegment, target: Timestamp) -> Result<Offset, ReadError> {
        let Range { start, end } = segment.offsets;
        // Records without a timestamp have no entries in the time index.
        if target <= Timestamp::NONE {
            return Ok(start);
        }
        let _segments_stay = self.partition.locks.closed_segments.read().await;
        self.partition.bounds()?;
        let base = self.partition.log().segment_of(start).base;
        // Without its indexes, a search starts at the segment's first batch, and is only slower.
        let indexed = self.reader.indexes.start_for_time(self.partition, base, target).await;
        let indexed = indexed.inspect_err(|error| self.partition.warn(error));
        Ok(indexed.map_or(start, |offset| offset.clamp(start, end)))
    }

    /// Searches `segment` from the offset `next` on for the first record at or after `target`.
    async fn search(
        &self,
        segment: &LiveSegment,
        mut next: Offset,
        target: Timestamp,
    ) -> Result<Searched, ReadError> {
        let Self { reader, partition, .. } = *self;
        let end = segment.offsets.end;
        let mut limit = FIRST_STEP;
        let mut largest = None;
        loop {
            next = next.max(partition.bounds()?.start);
            if next >= end {
                return Ok(Searched::AtMost(largest));
            }
            let key = ReadKey::of(partition, segment.base);
            let known = reader.stretches.at(key, next);
            if let Some(stretch) = known.filter(|stretch| stretch.max_timestamp < Some(target)) {
                largest = largest.max(stretch.max_timestamp);
                next = stretch.end;
                continue;
            }
            let fetched = match reader.read(partition, next, limit).await {
                // Retention has overtaken the search.
                Err(ReadError::OutOfRange(_)) => continue,
                fetched => fetched?,
            };
            let mut largest_here = None;
            let mut stop = fetched.next;
            for (header, records) in fetched.batches() {
                if header.base_offset >= end {
                    stop = end;
                    break;
                }
                match self.search_batch(&header, records, target).await? {
                    Searched::AtMost(bound) => largest_here = largest_here.max(bound),
                    found => return Ok(found),
                }
            }
            // A search that has needed a second read is one that the indexes could not guide.
            if limit.bytes == STEP.bytes {
                reader.stretches.note(key, next..stop, largest_here);
            }
            largest = largest.max(largest_here);
            next = stop;
            limit = STEP;
            reader.throttle.yield_after(STEP.bytes).await;
        }
    }

    /// Only a batch whose header leaves room for a match is decompressed.
    async fn search_batch(
        &self,
        header: &Header,
        records: Bytes,
        target: Timestamp,
    ) -> Result<Searched, ReadError> {
        if header.record_count == 0 || header.max_timestamp < target {
            return Ok(Searched::AtMost((header.record_count > 0).then_some(header.max_timestamp)));
        }
        let log_start = self.partition.bounds()?.start;
        let mut largest = None;
        let visit = |RecordHead { offset, timestamp, .. }: RecordHead<'_>| {
            if offset >= log_start {
                if timestamp >= target {
                    return ControlFlow::Break((timestamp, offset));
                }
                largest = largest.max(Some(timestamp));
            }
            ControlFlow::Continue(())
        };
        let found = self.codecs.for_each_head(header, records, visit).await.map_err(|_| {
            let base = self.partition.log().segment_of(header.base_offset).base;
            let path = self.reader.env.volume.path(&self.partition.path(base, names::LOG));
            let what = "has a batch whose records cannot be decoded";
            let error = StorageError::Inconsistent { path, what };
            self.partition.report_damage(&error);
            error
        })?;
        Ok(found.map_or(Searched::AtMost(largest), Searched::Found))
    }
}
