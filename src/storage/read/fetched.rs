//! What a read asks for, and what it gets.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use bytes::{Buf, Bytes, BytesMut};

use crate::base::{Offset, PartitionId, Position};
use crate::kafka::format::batch::{HEADER_BYTES, Header};
use crate::kafka::format::transaction::AbortedTxn;
use crate::storage::StorageError;
use crate::storage::partition::{Isolation, Partition};

/// How much a read may return.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimit {
    pub bytes: usize,
    /// The first batch comes whole even if it is larger, so that a consumer can get past it.
    pub at_least_one: bool,
}

impl ReadLimit {
    /// While memory is short, reads shrink to this. So little is admitted ahead of large reads, and
    /// a socket's own buffer can take the whole of it.
    pub const SMALL_BYTES: usize = 64 << 10;

    /// The most that one reader should take of `spare` bytes of memory. Each leaves half for the
    /// next, so a few slow ones cannot hold it all.
    pub fn share_of(spare: usize) -> usize {
        (spare / 2).max(Self::SMALL_BYTES)
    }

    pub(super) fn at_most(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.min(bytes), ..self }
    }

    /// The limit in bytes, given that the first batch has this `size`.
    pub(super) fn for_first_batch(self, size: usize) -> usize {
        if self.at_least_one { self.bytes.max(size) } else { self.bytes }
    }
}

/// Asks for batches below the high watermark, from the one that holds `offsets.start` or the next
/// after it. They all come from one segment.
#[derive(Clone, Debug)]
pub struct ReadQuery {
    /// Its end must be a batch boundary.
    pub offsets: Range<Offset>,
    pub limit: ReadLimit,
    /// Whether to list the aborted transactions among the batches.
    pub lists_aborts: bool,
}

impl ReadQuery {
    /// A `read_committed` consumer reads only below the last stable offset, and needs the list of
    /// aborted transactions whose records it must drop.
    pub fn new(
        partition: &Partition,
        offset: Offset,
        isolation: Isolation,
        limit: ReadLimit,
    ) -> Result<Self, StorageError> {
        let lists_aborts = matches!(isolation, Isolation::ReadCommitted);
        let end = if lists_aborts { partition.bounds()?.last_stable } else { Offset::MAX };
        Ok(Self { offsets: offset..end, limit, lists_aborts })
    }
}

/// Whole, checked batches, in pieces that may break anywhere. There may be none even below the high
/// watermark, if the first is over the limit.
#[derive(Debug, Default)]
pub struct Fetched {
    pub pieces: Vec<Bytes>,
    pub bytes: usize,
    pub records: u64,
    /// The offset to read from next.
    pub next: Offset,
    /// The aborted transactions that overlap the batches, if the reader asked for them.
    pub aborted: Vec<AbortedTxn>,
    /// It is set if the batches are one run of bytes in one segment.
    pub origin: Option<Origin>,
}

/// Where a read's first byte is stored, so that its bytes can be freed and read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub(super) generation: u64,
    pub(super) base: Offset,
    pub(super) position: Position,
}

impl Origin {
    pub(super) fn of(partition: &Partition, base: Offset, position: Position) -> Self {
        Self { generation: partition.log().generation(), base, position }
    }
}

impl Fetched {
    pub fn nothing_at(next: Offset) -> Self {
        Self { next, ..Self::default() }
    }

    /// Adds what a `later` read has found, which began where this one stopped.
    pub fn join(mut self, mut later: Self) -> Self {
        if self.bytes == 0 {
            return later;
        }
        let is_continued = |origin: &Origin| {
            later.origin == Some(Origin { position: origin.position + self.bytes, ..*origin })
        };
        self.origin = self.origin.filter(|origin| later.bytes == 0 || is_continued(origin));
        // An aborted transaction that has records in both reads is listed in both.
        later.aborted.retain(|aborted| aborted.first_offset >= self.next);
        self.aborted.append(&mut later.aborted);
        self.pieces.append(&mut later.pieces);
        self.bytes += later.bytes;
        self.records += later.records;
        Self { next: later.next, ..self }
    }

    /// Each batch's header and records. Only what lies in two pieces is copied.
    pub fn batches(&self) -> impl Iterator<Item = (Header, Bytes)> + use<> {
        let mut pieces = VecDeque::from(self.pieces.clone());
        std::iter::from_fn(move || {
            let header = Header::parse(&split_front(&mut pieces, HEADER_BYTES)?)?;
            Some((header, split_front(&mut pieces, header.size() - HEADER_BYTES)?))
        })
    }
}

/// Takes `len` bytes from the front of `pieces`, if they have so many.
fn split_front(pieces: &mut VecDeque<Bytes>, len: usize) -> Option<Bytes> {
    while pieces.pop_front_if(|piece| piece.is_empty()).is_some() {}
    if pieces.front().is_some_and(|piece| piece.len() >= len) {
        return Some(pieces[0].split_to(len));
    }
    let mut joined = BytesMut::with_capacity(len);
    while joined.len() < len {
        let piece = pieces.front_mut()?;
        let taken = piece.len().min(len - joined.len());
        joined.extend_from_slice(&piece[..taken]);
        piece.advance(taken);
        pieces.pop_front_if(|piece| piece.is_empty());
    }
    Some(joined.freeze())
}

/// What is known of the batches that a read would find, without reading them. With it, a fetch can
/// divide its byte limit among partitions first, and so reads nothing that it has to leave out.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// About how many bytes a read without a limit would return.
    pub bytes: usize,
    /// The sizes that the first batch may have.
    pub first_batch: RangeInclusive<usize>,
    /// The memory that reads on the partition's shard could have without waiting.
    pub spare_memory: usize,
}

/// The outcome of a read that does not wait for memory.
pub(super) enum Attempt {
    Read(Fetched),
    /// Nothing can be returned until this many bytes of memory are free.
    Lacks(usize),
}

/// Where a read starts. It is good only until compaction replaces some of the partition's segments.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ReadKey {
    partition: PartitionId,
    generation: u64,
    pub offset: Offset,
}

impl ReadKey {
    pub fn of(partition: &Partition, offset: Offset) -> Self {
        Self { partition: partition.id, generation: partition.log().generation(), offset }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::format::batch::Batch;

    #[test]
    fn batches_come_whole_wherever_their_pieces_break() {
        let batches = [Batch::sample(0), Batch::empty(Offset(1)..Offset(2)), Batch::sample(2)];
        let all = batches.each_ref().map(Batch::to_bytes).concat();
        let expected = batches.map(|batch| (batch.header, batch.records));
        for size in 1..=all.len() {
            let pieces = all.chunks(size).map(Bytes::copy_from_slice).collect();
            assert!(Fetched { pieces, ..Fetched::default() }.batches().eq(expected.clone()));
        }
    }
}
