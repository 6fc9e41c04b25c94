//! The read path: from the tail if the batches are there, else from disk.

mod cold;
mod time;

use std::rc::Rc;

use bytes::Bytes;

use super::{Partition, ReadError, Store};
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
    /// Reads visible batches from the one that holds `offset`, within one segment.
    pub async fn read(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offset: Offset,
        limit: Limit,
    ) -> Result<Fetched, ReadError> {
        let bounds = partition.bounds()?;
        if offset < bounds.start || offset > partition.log.borrow().end().offset {
            return Err(ReadError::OutOfRange(offset));
        }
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
        let read = self.read_from_disk(partition, offset, limit).await;
        match &read {
            Err(error) if error.is_damage() => partition.report_damage(error),
            _ => {}
        }
        Ok(read?)
    }
}
