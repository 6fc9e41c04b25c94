//! Reading part of a response again. A connection frees the records that its client is slow to take,
//! if others need the memory, and comes back for a little at a time.

use std::ops::Range;

use bytes::Bytes;

use super::cold::ColdReader;
use super::fetched::Origin;
use super::reader::Reader;
use crate::disk::{AlignedBuf, BLOCK};
use crate::storage::partition::Partition;

impl Origin {
    /// Whether the segment is still there, and is certain not to have been compacted.
    fn is_unchanged(self, partition: &Partition) -> bool {
        let log = partition.log();
        let is_uncompacted = log.generation() == self.generation || log.active().base == self.base;
        partition.bounds().is_ok() && log.segment_of(self.base).base == self.base && is_uncompacted
    }

    /// The bytes in `range` of the read that began here. They were checked then, and are not now.
    /// It waits for memory, as [`Reader::read_in_turn`] does. Gives `None` if they cannot be read.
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
        if !self.is_unchanged(partition) {
            return None;
        }

        // The tail has whatever has not been written yet, and it may have more.
        let is_cached =
            partition.log().active().base == self.base && partition.log().tail().holds(start);
        let split =
            if is_cached { start } else { partition.log().extent(self.base).end.clamp(start, end) };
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
            let file = files.log(partition, self.base).await.ok()?;
            let _room = throttle.room_at_device(len).await;
            let buf = AlignedBuf::charged(len, Some(charge));
            let buf = file.fill(buf, first_block.into(), len).await.ok()?;
            pieces.insert(0, buf.share().slice(start - first_block..len));
        }
        Some(pieces)
    }
}
