//! Describing one of Kafka's closed segments from its first batch, its last few, and the files
//! beside it. This lets an import that links segments leave them unread. On any doubt, the segment
//! is read after all.

use bytes::{Buf, Bytes};

use super::copy::{first_header, read_batches};
use super::kafka_log::{KafkaLog, KafkaSegment};
use crate::base::{Offset, Position, Timestamp};
use crate::disk::DiskError;
use crate::kafka::format::batch::{self, HEADER_BYTES, Header, MAGIC};
use crate::kafka::format::index::{OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES, UNLISTED_GAPS};
use crate::kafka::format::transaction::{ABORTED_ENTRY_BYTES, AbortedTxn};
use crate::kafka::format::walker::BatchWalker;
use crate::kafka::format::{names, producer_snapshot};
use crate::storage::segment::{Digest, IndexKind, Segment};

pub struct UnreadSegment {
    /// Lacks the times of its appends, which the caller fills in.
    pub segment: Segment,
    pub indexes: [Bytes; IndexKind::COUNT],
    /// The header of the first batch. The last batch has the same leader epoch.
    pub first: Header,
    /// Kafka's snapshot of the producers at the segment's end.
    pub producers: Vec<producer_snapshot::Entry>,
}

impl UnreadSegment {
    /// `next` is the base offset of the segment that follows. Returns `None` if a file is missing,
    /// or if the files do not agree.
    pub async fn infer(
        log: &KafkaLog,
        source @ &KafkaSegment { base, len, .. }: &KafkaSegment,
        next: Offset,
    ) -> Result<Option<Self>, DiskError> {
        let read = async |base, extension| {
            log.volume.read_if_exists(&names::segment_path(&log.dir, base, extension)).await
        };
        let Some(offsets) = read(base, names::INDEX).await? else { return Ok(None) };
        let Some(times) = read(base, names::TIME_INDEX).await? else { return Ok(None) };
        let aborted = read(base, names::TXN_INDEX).await?.unwrap_or_default();
        let Some(snapshot) = read(next, producer_snapshot::EXTENSION).await? else {
            return Ok(None);
        };
        let Some(positions) = positions(&offsets, len) else { return Ok(None) };
        let Some(max_timestamp) = largest_timestamp(&times) else { return Ok(None) };
        let Some(producers) = producer_snapshot::parse(&snapshot) else { return Ok(None) };
        if !aborted.len().is_multiple_of(ABORTED_ENTRY_BYTES) || len < HEADER_BYTES as u64 {
            return Ok(None);
        }

        let file = log.open(source).await?;
        let is_first = |header: &Header| header.base_offset == base && header.magic == MAGIC;
        let Some(first) = first_header(&file).await?.filter(is_first) else { return Ok(None) };
        // Read from the last indexed batch to the end.
        let mut walker = BatchWalker::new(positions[positions.len() - 2], base..next);
        let mut agrees = true;
        let check = |last: &Header, _: &[u8]| {
            agrees &=
                last.leader_epoch == first.leader_epoch && last.max_timestamp <= max_timestamp;
        };
        let flaw = read_batches(&file, &mut walker, check).await?;
        if flaw.is_some() || !agrees || walker.next != next {
            return Ok(None);
        }

        // No batch runs past an indexed position, so none is longer than the widest step between
        // two.
        let longest = positions.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(len);
        let begun = AbortedTxn::all_from(&aborted, base)
            .map(|entry| entry.first_offset.min(entry.last_stable));
        let open_from = begun.fold(base, Ord::min);
        // The segment may have gaps, if it was compacted under an earlier policy.
        let indexes = [offsets, times, Bytes::from_static(UNLISTED_GAPS), aborted];
        let segment = Segment {
            next,
            size: Position::START + len as usize,
            max_timestamp,
            largest_batch: longest.min(batch::MAX_BYTES as u64) as u32,
            indexes: indexes.each_ref().map(|entries| Digest::of(entries)),
            open_from,
            ..Segment::empty(base)
        };
        Ok(Some(Self { segment, indexes, first, producers }))
    }
}

/// Returns 0, the positions in an offset index, and `len`, if those rise. They do not in an index
/// that Kafka has preallocated and not trimmed.
fn positions(index: &[u8], len: u64) -> Option<Vec<u64>> {
    let (entries, []) = index.as_chunks::<OFFSET_ENTRY_BYTES>() else { return None };
    let indexed = entries.iter().map(|entry| u64::from((&entry[4..]).get_u32()));
    let positions = Vec::from_iter([0].into_iter().chain(indexed).chain([len]));
    (positions.is_sorted_by(|a, b| a < b) && entries.is_sorted()).then_some(positions)
}

/// Returns the last timestamp in a time index, if its timestamps rise.
fn largest_timestamp(index: &[u8]) -> Option<Timestamp> {
    let (entries, []) = index.as_chunks::<TIME_ENTRY_BYTES>() else { return None };
    let mut times = entries.iter().map(|entry| Timestamp((&entry[..]).get_i64()));
    times.clone().is_sorted_by(|a, b| a < b).then(|| times.next_back().unwrap_or(Timestamp::NONE))
}
