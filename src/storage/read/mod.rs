//! The read path: from the tail if the batches are there, else from disk.

mod cold;
mod time;

use std::rc::Rc;

use bytes::Bytes;

use super::{Bounds, Partition, ReadError, Store};
use crate::format::Offset;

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
}

impl Store {
    /// Reads visible batches of one segment, from the one that holds `offset` or the next after it.
    pub async fn read(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        mut offset: Offset,
        limit: Limit,
    ) -> Result<Fetched, ReadError> {
        loop {
            let fetched = self.read_segment(partition, offset, limit).await?;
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
        offset: Offset,
        limit: Limit,
    ) -> Result<Fetched, ReadError> {
        let bounds = partition.bounds_around(offset)?;
        if offset >= bounds.high_watermark || (limit.bytes == 0 && !limit.at_least_one) {
            return Ok(Fetched { next: offset, ..Fetched::default() });
        }
        let cached = {
            let log = partition.log.borrow();
            let (base, end) = (log.active.segment.base, log.marks.visible);
            log.tail.read(base, offset, end, |size| limit.for_first_batch(size))
        };
        if let Some(slice) = cached {
            self.env.stats.cache_hits.add(1);
            return Ok(Fetched {
                bytes: slice.pieces.iter().map(Bytes::len).sum(),
                pieces: slice.pieces,
                records: (slice.offsets.end - slice.offsets.start) as u64,
                next: slice.offsets.end.max(offset),
            });
        }
        self.env.stats.cache_misses.add(1);
        self.read_from_disk(partition, offset, limit).await.inspect_err(|error| match error {
            ReadError::Storage(error) if error.is_damage() => partition.report_damage(error),
            _ => {}
        })
    }
}

impl Partition {
    fn bounds_around(&self, offset: Offset) -> Result<Bounds, ReadError> {
        let bounds = self.bounds()?;
        let is_inside = (bounds.start..=self.log.borrow().end().offset).contains(&offset);
        if is_inside { Ok(bounds) } else { Err(ReadError::OutOfRange(offset)) }
    }
}
