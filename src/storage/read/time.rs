//! Finding a record by its timestamp: the segment by its record, the place by its time index.
//!
//! A segment's recorded largest timestamp is only an upper bound. The record that had it may lie
//! before the log's start, or compaction may have removed it and left its batch's header.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::Limit;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::batch::{self, Header};
use crate::kafka::format::compression::Decompressor;
use crate::kafka::format::{index, names, record};
use crate::storage::segment::IndexKind;
use crate::storage::{Partition, ReadError, StorageError, Store};

const STEP: Limit = Limit { bytes: 128 << 10, at_least_one: true };
const WAIT_FOR_MEMORY: Duration = Duration::from_millis(5);

impl Store {
    /// The first visible record whose timestamp is at or after `target`.
    pub async fn find_time(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        target: Timestamp,
        decompressor: &RefCell<Decompressor>,
    ) -> Result<Option<(Timestamp, Offset)>, ReadError> {
        let search = Search { store: self, partition, decompressor };
        for segment in search.segments()?.into_iter().filter(|it| it.max_timestamp >= target) {
            let mut found = None;
            let from = search.seek(&segment, target).await?;
            let visit = |batch: Visible| {
                if batch.header.max_timestamp >= target {
                    found = search.best_in(&batch, |time| (time >= target).then_some(()))?;
                }
                Ok(stop_if(found.is_some()))
            };
            search.scan(from..segment.offsets.end, visit).await?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The first of the visible records that have the largest timestamp.
    pub async fn find_max_time(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        decompressor: &RefCell<Decompressor>,
    ) -> Result<Option<(Timestamp, Offset)>, ReadError> {
        let search = Search { store: self, partition, decompressor };
        let mut segments = search.segments()?;
        segments.sort_by_key(|segment| Reverse(segment.best_possible()));
        let mut best: Option<(Rank, Visible)> = None;
        for segment in segments {
            if best.as_ref().is_some_and(|(rank, _)| *rank >= segment.best_possible()) {
                break;
            }
            // The index leads straight to the record with the recorded timestamp. Only if that is
            // gone does the search go on through the segment, and then through its earlier part.
            let (bound, Range { start, end }) = (segment.max_timestamp, segment.offsets.clone());
            let indexed = search.seek(&segment, bound).await?;
            for offsets in [indexed..end, start..indexed] {
                let mut has_reached_bound = false;
                let visit = |batch: Visible| {
                    let Some(time) = search.largest_in(&batch)? else { return Ok(stop_if(false)) };
                    let rank = (time, Reverse(batch.header.base_offset));
                    if best.as_ref().is_none_or(|(best, _)| rank > *best) {
                        best = Some((rank, batch));
                    }
                    has_reached_bound = time >= bound;
                    Ok(stop_if(has_reached_bound))
                };
                search.scan(offsets, visit).await?;
                if has_reached_bound {
                    break;
                }
            }
        }
        let Some((_, batch)) = best else { return Ok(None) };
        search.best_in(&batch, Some)
    }
}

/// Orders records as a search for the largest timestamp does: among equals the first wins.
type Rank = (Timestamp, Reverse<Offset>);

/// The part of a segment that consumers can read.
struct LiveSegment {
    offsets: Range<Offset>,
    /// No record in it has a later one.
    max_timestamp: Timestamp,
}

impl LiveSegment {
    fn best_possible(&self) -> Rank {
        (self.max_timestamp, Reverse(self.offsets.start))
    }
}

/// A batch, and the log's start when it was read. Its records before that are deleted.
struct Visible {
    header: Header,
    bytes: Bytes,
    log_start: Offset,
}

/// One look-up. It goes by offsets, which stay valid while segments are merged or deleted.
struct Search<'a> {
    store: &'a Rc<Store>,
    partition: &'a Rc<Partition>,
    decompressor: &'a RefCell<Decompressor>,
}

impl Search<'_> {
    /// Oldest first.
    fn segments(&self) -> Result<Vec<LiveSegment>, ReadError> {
        let (bounds, log) = (self.partition.bounds()?, self.partition.log.borrow());
        let live = log.segments().zip(log.max_timestamps()).map(|(segment, (_, max_timestamp))| {
            let offsets = segment.base.max(bounds.start)..segment.next.min(bounds.high_watermark);
            LiveSegment { offsets, max_timestamp }
        });
        Ok(live.filter(|segment| !segment.offsets.is_empty()).collect())
    }

    /// An offset in `segment`. No batch before the one that holds it reaches `target`.
    async fn seek(&self, segment: &LiveSegment, target: Timestamp) -> Result<Offset, ReadError> {
        let Range { start, end } = segment.offsets;
        let _files_stay = self.partition.closed_files.read().await;
        self.partition.bounds()?;
        let base = self.partition.log.borrow().segment_of(start).base;
        let floor = |entries: &[u8]| index::time_floor(entries, base, target);
        let entry = self.store.search_index(self.partition, base, IndexKind::Time, floor).await?;
        Ok(entry.map_or(start, |(_, offset)| offset.clamp(start, end)))
    }

    /// Shows `visit` each batch that holds one of `offsets`, until it has seen enough.
    async fn scan(
        &self,
        Range { start: mut next, end }: Range<Offset>,
        mut visit: impl FnMut(Visible) -> Result<ControlFlow<()>, ReadError>,
    ) -> Result<(), ReadError> {
        loop {
            let log_start = self.partition.bounds()?.start;
            next = next.max(log_start);
            if next >= end {
                return Ok(());
            }
            let fetched = match self.store.read(self.partition, next, STEP).await {
                // Retention has overtaken the search.
                Err(ReadError::OutOfRange(_)) => continue,
                fetched => fetched?,
            };
            if fetched.bytes == 0 {
                tokio::time::sleep(WAIT_FOR_MEMORY).await;
            }
            let all = Bytes::from(fetched.pieces.concat());
            for (header, bytes) in batch::split(&all).take_while(|(it, _)| it.base_offset < end) {
                if visit(Visible { header, bytes: all.slice_ref(bytes), log_start })?.is_break() {
                    return Ok(());
                }
            }
            next = fetched.next;
        }
    }

    /// The largest timestamp among the batch's records. Only a batch that has lost some to the log's
    /// start is decompressed for it.
    fn largest_in(&self, batch: &Visible) -> Result<Option<Timestamp>, ReadError> {
        if batch.header.base_offset >= batch.log_start {
            return Ok((batch.header.record_count > 0).then_some(batch.header.max_timestamp));
        }
        Ok(self.best_in(batch, Some)?.map(|(time, _)| time))
    }

    /// Of the records that are not deleted and whose timestamp has a `score`, the first with the
    /// highest.
    fn best_in<S: Ord>(
        &self,
        batch: &Visible,
        score: impl Fn(Timestamp) -> Option<S>,
    ) -> Result<Option<(Timestamp, Offset)>, ReadError> {
        let Visible { header, bytes, log_start } = batch;
        if header.record_count == 0 {
            return Ok(None);
        }
        let mut decompressor = self.decompressor.borrow_mut();
        let Some(plain) = batch::expand(header, bytes, &mut decompressor) else {
            let base = self.partition.log.borrow().segment_of(header.base_offset).base;
            let path = self.store.env.volume.path(&self.partition.path(base, names::LOG));
            let what = "has a batch that expands beyond sapwood.batch.expanded.max.bytes";
            return Err(StorageError::Unexpected { path, what }.into());
        };
        let all = record::iter(plain).map(|it| (header.timestamp_of(&it), header.offset_of(&it)));
        let scored = all.filter(|(time, offset)| offset >= log_start && score(*time).is_some());
        Ok(scored.max_by_key(|(time, offset)| (score(*time), Reverse(*offset))))
    }
}

fn stop_if(is_done: bool) -> ControlFlow<()> {
    if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
