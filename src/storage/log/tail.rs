//! The end of the active segment, in memory. One copy serves as the source of the journal's
//! entries, the buffer of the direct write and the cache of tailing consumers.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::End;
use crate::base::{Offset, Position};
use crate::disk::{AlignedBuf, BLOCK};
use crate::kafka::format::batch::Header;
use crate::storage::segment::Segment;

#[derive(Default)]
pub struct Tail {
    /// End to end, the last one ending where the segment does. Each starts on a block.
    chunks: VecDeque<Chunk>,
    /// Where each batch that is wholly here starts: records after the segment's base, and bytes.
    batches: VecDeque<(u32, Position)>,
}

struct Chunk {
    start: Position,
    buf: AlignedBuf,
}

/// The part of the segment that a chunk has room for.
pub type ChunkSpan = Range<Position>;

/// Whole batches, in pieces that may break anywhere.
pub struct Slice {
    pub pieces: Vec<Bytes>,
    pub offsets: Range<Offset>,
}

impl Tail {
    /// A direct write starts on a block, so an append needs the bytes before it in its block.
    pub fn can_append_at(&self, end: Position) -> bool {
        !self.chunks.is_empty() || end == end.floor(BLOCK)
    }

    /// Starts an empty tail with the bytes of the segment's last, partly filled block.
    pub fn resume(&mut self, start: Position, last_block: &[u8]) -> ChunkSpan {
        self.grow(start, last_block, BLOCK)
    }

    /// Takes one new chunk at most: twice the last one up to `chunk_bytes`, or what it needs.
    pub fn append(
        &mut self,
        segment: &Segment,
        header: &Header,
        records: &[u8],
        chunk_bytes: usize,
    ) -> Option<ChunkSpan> {
        self.batches.push_back(((segment.next - segment.base) as u32, segment.size));
        let header_bytes = header.to_bytes();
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
        self.chunks.push_back(Chunk { start, buf });
        span
    }

    pub fn holds(&self, position: Position) -> bool {
        self.chunks.front().is_some_and(|first| first.start <= position)
    }

    /// Drops the chunks that start before `position`.
    pub fn evict_before(&mut self, position: Position) {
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

    fn share(&self, range: Range<Position>) -> Vec<Bytes> {
        self.parts(range).map(|(buf, part)| buf.share().slice(part)).collect()
    }

    fn parts(&self, range: Range<Position>) -> impl Iterator<Item = (&AlignedBuf, Range<usize>)> {
        let first = self.chunks.partition_point(|it| it.start + it.buf.len() <= range.start);
        self.chunks.range(first..).map_while(move |Chunk { start, buf }| {
            let part = range.start - *start..buf.len().min(range.end - *start);
            (!part.is_empty()).then_some((buf, part))
        })
    }

    /// The whole blocks that cover `range`. The last is a padded copy, since appends go on in it, and
    /// ends with `trailer`.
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

    /// The batches from the one that holds `offsets.start` towards `offsets.end` or `end`, if that one
    /// is here. `limit` is given that batch's size, and answers with the most bytes to take.
    pub fn read(
        &self,
        base: Offset,
        offsets: Range<Offset>,
        mut end: End,
        limit: impl FnOnce(usize) -> usize,
    ) -> Option<Slice> {
        let count_to = |offset| self.batches.partition_point(|it| base + it.0.into() <= offset);
        if offsets.end < end.offset {
            let (first, position) = self.batches[count_to(offsets.end).checked_sub(1)?];
            (end.offset, end.position) = (base + first.into(), position);
        }
        let after = count_to(offsets.start);
        let place = |index: usize| match self.batches.get(index) {
            Some(&(first, at)) if at < end.position => (base + first.into(), at),
            _ => (end.offset, end.position),
        };
        let (first, from) = place(after.checked_sub(1)?);
        let most = from + limit(place(after).1 - from);
        let (next, to) = match end.position <= most {
            true => (end.offset, end.position),
            false => place(self.batches.partition_point(|(_, at)| *at <= most) - 1),
        };
        Some(Slice { pieces: self.share(from..to), offsets: first..next })
    }
}
