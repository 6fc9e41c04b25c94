//! The record of one of Kafka's closed segments, from its two ends and the files beside it. This is what
//! lets an import that links segments leave them unread. On any doubt, the segment is read after all.

use bytes::{Buf, Bytes};

use super::copy::{first_header, walk};
use super::kafka_log::{KafkaLog, KafkaSegment};
use crate::base::{Offset, Position, Timestamp};
use crate::disk::DiskError;
use crate::kafka::format::batch::{self, HEADER_BYTES, Header, MAGIC};
use crate::kafka::format::index::{OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES, UNLISTED_GAPS};
use crate::kafka::format::transaction::{ABORTED_ENTRY_BYTES, Aborted};
use crate::kafka::format::walker::Walker;
use crate::kafka::format::{names, producer_snapshot};
use crate::storage::segment::{Digest, IndexKind, Segment};

pub struct Unread {
    /// Without the times of its appends.
    pub segment: Segment,
    pub indexes: [Bytes; IndexKind::COUNT],
    /// Its last batch has the same leader epoch.
    pub first: Header,
    /// As of its end.
    pub producers: Vec<producer_snapshot::Entry>,
}

/// `next` is the base of its successor.
pub async fn survey(
    log: &KafkaLog,
    kafkas @ &KafkaSegment { base, len, .. }: &KafkaSegment,
    next: Offset,
) -> Result<Option<Unread>, DiskError> {
    let read = async |base, extension| {
        log.volume.read_if_there(&names::segment_path(&log.dir, base, extension)).await
    };
    let (Some(offsets), Some(times), aborted, Some(snapshot)) = (
        read(base, names::INDEX).await?,
        read(base, names::TIME_INDEX).await?,
        read(base, names::TXN_INDEX).await?.unwrap_or_default(),
        read(next, producer_snapshot::EXTENSION).await?,
    ) else {
        return Ok(None);
    };
    let (Some(positions), Some(max_timestamp), Some(producers), true) = (
        positions(&offsets, len),
        largest_timestamp(&times),
        producer_snapshot::parse(&snapshot),
        aborted.len().is_multiple_of(ABORTED_ENTRY_BYTES) && len >= HEADER_BYTES as u64,
    ) else {
        return Ok(None);
    };

    let file = log.open(kafkas).await?;
    let first = first_header(&file).await?;
    let Some(first) = first.filter(|it| (it.base_offset, it.magic) == (base, MAGIC)) else {
        return Ok(None);
    };
    let mut walker = Walker::new(positions[positions.len() - 2], base..next);
    let mut agrees = true;
    let check = |it: &Header, _: &[u8]| {
        agrees &= it.leader_epoch == first.leader_epoch && it.max_timestamp <= max_timestamp;
    };
    let flaw = walk((&file, len), None, (&mut walker, &()), check).await?;
    if flaw.is_some() || !agrees || walker.next != next {
        return Ok(None);
    }

    // No batch runs past an indexed position.
    let longest = positions.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(len);
    let begun = Aborted::all_from(&aborted, base).map(|it| it.first.min(it.stable));
    let open_from = begun.fold(base, Ord::min);
    // It may have been compacted under an earlier policy.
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
    Ok(Some(Unread { segment, indexes, first, producers }))
}

/// Those of an offset index, between 0 and the file's end, if all rise. A preallocated one's do not.
fn positions(index: &[u8], len: u64) -> Option<Vec<u64>> {
    let (entries, []) = index.as_chunks::<OFFSET_ENTRY_BYTES>() else { return None };
    let indexed = entries.iter().map(|entry| u64::from((&entry[4..]).get_u32()));
    let positions = Vec::from_iter([0].into_iter().chain(indexed).chain([len]));
    (positions.is_sorted_by(|a, b| a < b) && entries.is_sorted()).then_some(positions)
}

fn largest_timestamp(index: &[u8]) -> Option<Timestamp> {
    let (entries, []) = index.as_chunks::<TIME_ENTRY_BYTES>() else { return None };
    let mut times = entries.iter().map(|entry| Timestamp((&entry[..]).get_i64()));
    times.clone().is_sorted_by(|a, b| a < b).then(|| times.next_back().unwrap_or(Timestamp::NONE))
}
