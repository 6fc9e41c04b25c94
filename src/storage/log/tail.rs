//! The end of the active segment, in memory.
//!
//! An append copies its batch here once. That one copy is the source of the journal's entry, the
//! buffer of the `O_DIRECT` write, and the cache that tailing consumers read.
//!
//! The tail mirrors the file in chunks of whole 4,096-byte blocks. For example, a segment has 5,000
//! bytes on disk and an empty tail, and then takes a batch of 6,000 bytes:
//!
//! ```text
//! position  0        4,096    5,000     8,192            11,000    16,384
//! file      |--------|--------|
//! tail               |- chunk 1 --------|- chunk 2 ------|· · · · ·|
//!                    |read back|------ the batch --------|  room
//! ```
//!
//! 1. An `O_DIRECT` write must start on a block, so the 904 bytes from 4,096 are first read back.
//! 2. The batch fills that chunk with 3,192 bytes. Its other 2,808 start a second one, twice as big.
//! 3. The write covers 4,096 to 12,288. It shares the first chunk, and takes a padded copy of the
//!    last block, since later appends go on filling the original.
//! 4. The next write starts at 8,192, and so writes that last block again with more in it.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::base::memory::Charge;
use crate::base::{Offset, Position};
use crate::disk::{AlignedBuf, BLOCK};
use crate::kafka::format::batch::Header;
use crate::storage::segment::{Boundary, Segment};

#[derive(Default)]
pub struct Tail {
    /// Consecutive parts of the segment, up to its end. Each starts on a block.
    chunks: VecDeque<Chunk>,
    /// Where each batch that is wholly in the tail starts: its offset less the segment's base, and
    /// its position.
    batches: VecDeque<(u32, Position)>,
}

struct Chunk {
    start: Position,
    buf: AlignedBuf,
    /// The charge is here and not in the buffer. A consumer that is slow to take a response keeps
    /// the buffer alive, and must not hold up producers by that.
    charge: Option<Charge>,
}

/// The part of the segment that a chunk has room for.
pub type ChunkSpan = Range<Position>;

/// Whole batches, in pieces that may break anywhere.
pub struct Slice {
    pub pieces: Vec<Bytes>,
    pub offsets: Range<Offset>,
    /// Where the first byte is in the segment.
    pub position: Position,
}

impl Tail {
    /// Whether the tail has the bytes that lie before `end` in its block, which an append needs.
    pub fn can_append_at(&self, end: Position) -> bool {
        !self.chunks.is_empty() || end == end.floor(BLOCK)
    }

    /// Starts an empty tail with the partly filled block in which the segment ends, at `end`.
    pub(super) fn resume(&mut self, end: Position, last_block: &[u8]) -> ChunkSpan {
        assert!(self.chunks.is_empty() && last_block.len() == end - end.floor(BLOCK));
        self.grow(end.floor(BLOCK), last_block, BLOCK)
    }

    /// Copies a batch in, at the end of `segment`. It takes at most one new chunk, which is twice
    /// the size of the last up to `chunk_bytes`, or as large as the rest of the batch.
    pub(super) fn append(
        &mut self,
        segment: &Segment,
        header: &Header,
        records: &[u8],
        chunk_bytes: usize,
    ) -> Option<ChunkSpan> {
        assert!(self.can_append_at(segment.size), "the last block was not read back");
        self.batches.push_back(((segment.next - segment.base) as u32, segment.size));
        let header_bytes = header.to_bytes();
        // `extend` gives back what did not fit.
        let (head, records, last_bytes) = match self.chunks.back_mut() {
            Some(Chunk { buf, .. }) => (buf.extend(&header_bytes), buf.extend(records), buf.len()),
            None => (&header_bytes[..], records, 0),
        };
        let left = head.len() + records.len();
        if left == 0 {
            return None;
        }
        let start = segment.size + (header.size() - left);
        let span = self.grow(start, head, left.max(chunk_bytes.min(2 * last_bytes)));
        self.chunks.back_mut()?.buf.extend(records);
        Some(span)
    }

    fn grow(&mut self, start: Position, first_bytes: &[u8], capacity: usize) -> ChunkSpan {
        let mut buf = AlignedBuf::new(capacity);
        buf.extend(first_bytes);
        let span = start..start + buf.capacity();
        self.chunks.push_back(Chunk { start, buf, charge: None });
        span
    }

    pub(super) fn charge_last_chunk(&mut self, charge: Charge) {
        self.chunks.back_mut().expect("a chunk has just been taken").charge = Some(charge);
    }

    pub fn has_chunk(&self, span: &ChunkSpan) -> bool {
        let found = self.chunks.binary_search_by_key(&span.start, |chunk| chunk.start);
        found.is_ok_and(|index| self.chunks[index].buf.capacity() == span.end - span.start)
    }

    /// Whether the tail has every byte from `position` on.
    pub fn holds(&self, position: Position) -> bool {
        self.chunks.front().is_some_and(|first| first.start <= position)
    }

    /// Drops the chunks that start before `position`.
    pub(super) fn evict_before(&mut self, position: Position) {
        while self.chunks.pop_front_if(|chunk| chunk.start < position).is_some() {}
        let Some(first) = self.chunks.front() else { return *self = Self::default() };
        self.batches.drain(..self.batches.partition_point(|(_, at)| *at < first.start));
        if self.batches.len() < self.batches.capacity() / 4 {
            self.batches.shrink_to(self.batches.len() * 2);
        }
    }

    /// The bytes in `range`, which the tail must hold.
    pub fn slices(&self, range: Range<Position>) -> impl Iterator<Item = &[u8]> {
        self.parts(range).map(|(buf, part)| &buf[part])
    }

    /// The same bytes, as references to the chunks that keep them alive.
    fn share(&self, range: Range<Position>) -> Vec<Bytes> {
        self.parts(range).map(|(buf, part)| buf.share().slice(part)).collect()
    }

    fn parts(&self, range: Range<Position>) -> impl Iterator<Item = (&AlignedBuf, Range<usize>)> {
        let is_before = |chunk: &Chunk| chunk.start + chunk.buf.len() <= range.start;
        let first = self.chunks.partition_point(is_before);
        self.chunks.range(first..).map_while(move |Chunk { start, buf, .. }| {
            let part = range.start - *start..buf.len().min(range.end - *start);
            (!part.is_empty()).then_some((buf, part))
        })
    }

    /// The whole blocks that cover `range`, for an `O_DIRECT` write. The last is a copy, padded with
    /// zeros, and its last bytes are `trailer`.
    pub fn blocks(&self, range: Range<Position>, trailer: &[u8]) -> Vec<Bytes> {
        let last_block = range.end.floor(BLOCK);
        let mut pieces = self.share(range.start.floor(BLOCK)..last_block);
        let filled = range.end - last_block + trailer.len();
        if filled > 0 {
            let mut last = AlignedBuf::new(filled);
            for bytes in self.slices(last_block..range.end) {
                last.extend(bytes);
            }
            last.extend(&[0; BLOCK][..filled.next_multiple_of(BLOCK) - filled]);
            last.extend(trailer);
            pieces.push(last.share());
        }
        pieces
    }

    /// Reads from the batch that holds `offsets.start`, or gives `None` if that is not in the tail.
    /// It stops at `offsets.end` or at `end`, whichever is first. `base` is the segment's. `limit`
    /// is told the size of the first batch, and answers with the most bytes to take.
    pub fn read(
        &self,
        base: Offset,
        offsets: Range<Offset>,
        mut end: Boundary,
        limit: impl FnOnce(usize) -> usize,
    ) -> Option<Slice> {
        let count_to =
            |offset| self.batches.partition_point(|(delta, _)| base + (*delta).into() <= offset);
        if offsets.end < end.offset {
            let (delta, position) = self.batches[count_to(offsets.end).checked_sub(1)?];
            end = Boundary { offset: base + delta.into(), position, ..end };
        }
        let start_of = |index: usize| match self.batches.get(index) {
            Some(&(delta, at)) if at < end.position => (base + delta.into(), at),
            _ => (end.offset, end.position),
        };
        let second = count_to(offsets.start);
        let (first, from) = start_of(second.checked_sub(1)?);
        let most = from + limit(start_of(second).1 - from);
        let (next, to) = if end.position <= most {
            (end.offset, end.position)
        } else {
            start_of(self.batches.partition_point(|(_, at)| *at <= most) - 1)
        };
        Some(Slice { pieces: self.share(from..to), offsets: first..next, position: from })
    }
}
