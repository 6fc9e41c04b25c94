//! Reading part of a response again. A connection frees the records that its client is slow to take,
//! if others need the memory, and comes back for a little at a time.
//!
//! Retention or compaction may take the segment out of the log meanwhile. Its file then stays for
//! `file.delete.delay.ms` under a name that ends in `.deleted`, and the rest is read from there.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::cold::ColdReader;
use super::fetched::Origin;
use super::reader::Reader;
use crate::disk::{AlignedBuf, BLOCK, File, Mode};
use crate::kafka::format::names;
use crate::storage::partition::slow_reads::SegmentVersion;
use crate::storage::partition::{Files, Partition, PartitionStatus};

/// While this lasts, compaction does not remove the file of a read at once if it replaces it.
pub struct SlowRead {
    status: Arc<PartitionStatus>,
    segment: SegmentVersion,
}

impl Drop for SlowRead {
    fn drop(&mut self) {
        self.status.slow_reads.end(self.segment);
    }
}

impl Origin {
    /// Says that the read which began here may have to be made again. Any thread may call it, with
    /// the `status` of the read's partition.
    pub fn begin_slow_read(self, status: Arc<PartitionStatus>) -> SlowRead {
        let segment = self.segment();
        status.slow_reads.begin(segment);
        SlowRead { status, segment }
    }

    /// The bytes in `range` of the read that began here, or `None` if they cannot be read. It waits
    /// for memory, as [`Reader::read_in_turn`] does.
    ///
    /// The caller must check them against what it had. They are not whole batches, so nothing here
    /// can tell if the file is damaged, or was replaced before the [`SlowRead`] began.
    pub async fn read_again(
        self,
        reader: &Reader,
        partition: &Partition,
        range: Range<usize>,
    ) -> Option<Vec<Bytes>> {
        let ColdReader { env, files, memory, throttle, .. } = &*reader.cold;
        let start = self.position + range.start;
        let end = self.position + range.end;
        let first_block = start.floor(BLOCK);
        let mut charge = memory.reserve((end - first_block).next_multiple_of(BLOCK)).await;
        let _segments_stay = partition.locks.closed_segments.read().await;
        partition.bounds().ok()?;

        // The tail has whatever has not been written yet, and it may have more.
        let split = if partition.log().active().base != self.base {
            end
        } else if partition.log().tail().holds(start) {
            start
        } else {
            partition.log().extent(self.base).end.clamp(start, end)
        };
        let mut pieces = Vec::new();
        if split < end {
            charge.shrink(end - split);
            let mut copy =
                AlignedBuf::charged(end - split, Some(env.memory.reads.charge(end - split)));
            for bytes in partition.log().tail().slices(split..end) {
                copy.extend(bytes);
            }
            pieces.push(copy.share());
        }
        if start < split {
            let len = split - first_block;
            let _permit = files.read_permit().await;
            let file = self.open(files, partition).await?;
            let _room = throttle.room_at_device(len).await;
            let buf = AlignedBuf::charged(len, Some(charge));
            let buf = file.fill(buf, first_block.into(), len).await.ok()?;
            pieces.insert(0, buf.share().slice(start - first_block..len));
        }
        Some(pieces)
    }

    /// Opens the file that was read, under whichever name it has now.
    async fn open(self, files: &Files, partition: &Partition) -> Option<Rc<File>> {
        let path = partition.path(self.base, names::LOG);
        if !partition.slow_reads().is_replaced(self.segment()) {
            if partition.log().segment_of(self.base).base == self.base {
                return files.log(partition, self.base).await.ok();
            }
            // Retention renames a file only some time after its segment has left the log.
            if let Ok(file) = files.volume.open(&path, Mode::DIRECT).await {
                return Some(file.into());
            }
        }
        let deleted = format!("{path}.{}", names::DELETED);
        files.volume.open(&deleted, Mode::DIRECT).await.ok().map(Rc::new)
    }

    fn segment(self) -> SegmentVersion {
        (self.base, self.generation)
    }
}
