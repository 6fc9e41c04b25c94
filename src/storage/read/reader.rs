//! Reading a partition's batches by offset.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::cold::ColdReader;
use super::fetched::{Fetched, ReadLimit};
use super::indexes::Indexes;
use super::throttle::ReadThrottle;
use crate::base::Offset;
use crate::storage::partition::{Files, Partition};
use crate::storage::{ReadError, StoreEnv};

/// Serves the reads of one shard's partitions.
pub struct Reader {
    pub throttle: Rc<ReadThrottle>,
    pub(super) env: Rc<StoreEnv>,
    pub(super) indexes: Rc<Indexes>,
    cold: Rc<ColdReader>,
}

impl Reader {
    pub(in crate::storage) fn new(
        env: Rc<StoreEnv>,
        files: Rc<Files>,
        indexes: Rc<Indexes>,
    ) -> Self {
        let throttle = Rc::new(ReadThrottle::new());
        let cold = ColdReader::new(env.clone(), files, indexes.clone(), throttle.clone());
        Self { throttle, env, indexes, cold: Rc::new(cold) }
    }

    /// Reads batches below the high watermark, from the one that holds `offset` or the next after
    /// it. They all come from one segment.
    pub async fn read(
        &self,
        partition: &Rc<Partition>,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        self.read_within(partition, offset..Offset::MAX, limit).await
    }

    /// Reads for a `read_committed` consumer: only below the last stable offset, and with the list
    /// of aborted transactions whose records it must drop.
    pub async fn read_committed(
        &self,
        partition: &Rc<Partition>,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        self.read_listing_aborts(partition, offset..partition.bounds()?.last_stable, limit).await
    }

    /// Reads `offsets`, and lists the aborted transactions among them. Past the last stable offset,
    /// that includes batches of transactions that are still open.
    pub async fn read_listing_aborts(
        &self,
        partition: &Rc<Partition>,
        offsets: Range<Offset>,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        loop {
            let generation = partition.log().generation();
            let mut fetched = self.read_within(partition, offsets.clone(), limit).await?;
            if fetched.bytes == 0 {
                return Ok(fetched);
            }
            if partition.log().next_with_aborts(offsets.start).is_some() {
                let _segments_stay = partition.locks.closed_segments.read().await;
                let listed = self.indexes.aborted_in(partition, offsets.start..fetched.next).await;
                fetched.aborted = listed.map_err(|error| report(partition, error.into()))?;
            }
            // If compaction has run meanwhile, it may have removed an aborted record that was read,
            // and its index entry with it. The consumer would then take the record for committed.
            if partition.log().generation() == generation {
                return Ok(fetched);
            }
        }
    }

    /// `offsets.end` must be a batch boundary.
    async fn read_within(
        &self,
        partition: &Rc<Partition>,
        mut offsets: Range<Offset>,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        loop {
            let fetched = self.read_segment(partition, offsets.clone(), limit).await?;
            if fetched.bytes > 0 || fetched.next == offsets.start {
                return Ok(fetched);
            }
            // Compaction has left nothing in the rest of that segment.
            offsets.start = fetched.next;
        }
    }

    async fn read_segment(
        &self,
        partition: &Rc<Partition>,
        offsets: Range<Offset>,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        let offset = offsets.start;
        let end = partition.check_offset(offset)?.high_watermark.min(offsets.end);
        if offset >= end || (limit.bytes == 0 && !limit.at_least_one) {
            return Ok(Fetched { next: offset, ..Fetched::default() });
        }
        let cached = {
            let log = partition.log();
            let most_bytes = |first_size| limit.for_first_batch(first_size);
            log.tail().read(
                log.active().base,
                offsets.clone(),
                log.marks().high_watermark(),
                most_bytes,
            )
        };
        let Some(slice) = cached else {
            self.env.stats.cache_misses.add(1);
            let fetched = self.cold.read(partition, offsets, limit).await;
            return fetched.map_err(|error| report(partition, error));
        };
        self.env.stats.cache_hits.add(1);
        Ok(Fetched {
            bytes: slice.pieces.iter().map(Bytes::len).sum(),
            pieces: slice.pieces,
            records: (slice.offsets.end - slice.offsets.start) as u64,
            next: slice.offsets.end.max(offset),
            aborted: Vec::new(),
        })
    }

    /// Frees the cursors and indexes that have not been used for a while.
    pub(in crate::storage) fn drop_unused(&self) {
        self.cold.drop_unused();
        self.indexes.drop_unused();
    }
}

/// Tells the operator of `error` if it is damage, and gives it back.
fn report(partition: &Partition, error: ReadError) -> ReadError {
    match &error {
        ReadError::Storage(cause) if cause.is_damage() => partition.report_damage(cause),
        _ => {}
    }
    error
}
