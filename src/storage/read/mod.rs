//! The read path: from the tail if the batches are there, else from disk.

mod cold;
mod committed;
pub mod indexes;
pub mod priority;
mod time;

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::{Bounds, Partition, ReadError, Store};
use crate::base::Offset;
use crate::kafka::format::transaction::Aborted;

/// How much a read may return.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub bytes: usize,
    /// The first batch comes whole even if it is larger, so that a consumer can get past it.
    pub at_least_one: bool,
}

impl Limit {
    fn for_first_batch(self, size: usize) -> usize {
        if self.at_least_one { self.bytes.max(size) } else { self.bytes }
    }
}

/// Whole, checked batches, in pieces that may break anywhere. There may be none even below the
/// high watermark: the first is over the limit, or memory for reads has run out for now.
#[derive(Debug, Default)]
pub struct Fetched {
    pub pieces: Vec<Bytes>,
    pub bytes: usize,
    pub records: u64,
    /// The offset to read from next.
    pub next: Offset,
    /// Those that it has a part of, if it was read as committed.
    pub aborted: Vec<Aborted>,
}

impl Store {
    /// Reads visible batches of one segment, from the one that holds `offset` or the next after it.
    pub async fn read(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offset: Offset,
        limit: Limit,
    ) -> Result<Fetched, ReadError> {
        self.read_within(partition, offset..Offset::MAX, limit).await
    }

    /// No batch holds both `end` and the offset before it.
    async fn read_within(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        Range { start: mut offset, end }: Range<Offset>,
        limit: Limit,
    ) -> Result<Fetched, ReadError> {
        loop {
            let fetched = self.read_segment(partition, offset..end, limit).await?;
            // Compaction may have left nothing in the rest of the segment.
            if fetched.bytes > 0 || fetched.next == offset {
                return Ok(fetched);
            }
            offset = fetched.next;
        }
    }

    async fn read_segment(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offsets: Range<Offset>,
        limit: Limit,
    ) -> Result<Fetched, ReadError> {
        let (offset, bounds) = (offsets.start, partition.bounds_around(offsets.start)?);
        if offset >= bounds.high_watermark.min(offsets.end)
            || (limit.bytes == 0 && !limit.at_least_one)
        {
            return Ok(Fetched { next: offset, ..Fetched::default() });
        }
        let cached = {
            let log = partition.log.borrow();
            let (base, end) = (log.active.segment.base, log.marks.visible);
            log.tail.read(base, offsets.clone(), end, |size| limit.for_first_batch(size))
        };
        if let Some(slice) = cached {
            self.env.stats.cache_hits.add(1);
            return Ok(Fetched {
                bytes: slice.pieces.iter().map(Bytes::len).sum(),
                pieces: slice.pieces,
                records: (slice.offsets.end - slice.offsets.start) as u64,
                next: slice.offsets.end.max(offset),
                aborted: Vec::new(),
            });
        }
        self.env.stats.cache_misses.add(1);
        self.read_from_disk(partition, offsets, limit)
            .await
            .inspect_err(|it| partition.note_failure(it))
    }
}

impl Partition {
    fn note_failure(&self, error: &ReadError) {
        match error {
            ReadError::Storage(error) if error.is_damage() => self.report_damage(error),
            _ => {}
        }
    }

    fn bounds_around(&self, offset: Offset) -> Result<Bounds, ReadError> {
        let bounds = self.bounds()?;
        let is_inside = (bounds.start..=self.log.borrow().end().offset).contains(&offset);
        if is_inside { Ok(bounds) } else { Err(ReadError::OutOfRange(offset)) }
    }
}
