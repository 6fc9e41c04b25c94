//! The bytes of a connection's responses that its socket has yet to take. Nothing here does I/O.
//!
//! Fetched records can be dropped from memory and read again from the log, so the bytes that are
//! held may have gaps. For example, a response has a header of 60 bytes, 1,000 bytes of records and
//! 10 more bytes, and the socket has taken 300:
//!
//! ```text
//! position            0    60      300        500            1,060  1,070
//! at first                          |--------------------------|------|
//! after drop_records                                           |------|
//! after fill                        |----------|               |------|
//! ```
//!
//! In the second state, [`Unsent::gap`] asks for bytes 240 to 1,000 of those records.
//!
//! A batch may be far larger than what is read again at a time, so its own CRC cannot check that.
//! Records were checked when they were first read, and a checksum of each *block* of them is kept
//! when they are dropped. They are read again in whole blocks, which must match.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;

use bytes::{Buf, Bytes};

/// The answers to a full queue of requests go out in one write.
const PIECES_PER_WRITE: usize = 256;
/// An idle connection keeps room for this many pieces.
const IDLE_CAPACITY: usize = 64;
const BLOCK_BYTES: usize = 16 << 10;

/// `S` says where some records can be read again.
pub struct Unsent<S> {
    /// The bytes in memory, in order, each with its position.
    pieces: VecDeque<(usize, Bytes)>,
    /// The positions of the records that can be read again, in order.
    records: Vec<(Range<usize>, S)>,
    /// The records that have ever been dropped, in order.
    blocks: Vec<Block>,
    /// The positions that are still to be sent.
    left: Range<usize>,
}

/// Up to [`BLOCK_BYTES`] of one partition's records.
#[derive(PartialEq)]
struct Block {
    positions: Range<usize>,
    crc: u32,
}

/// The records that were read again are not those that were dropped.
#[derive(Debug)]
pub struct Mismatch;

impl<S: Copy> Unsent<S> {
    pub fn new() -> Self {
        Self { pieces: VecDeque::new(), records: Vec::new(), blocks: Vec::new(), left: 0..0 }
    }

    pub fn len(&self) -> usize {
        self.left.len()
    }

    pub fn is_empty(&self) -> bool {
        self.left.is_empty()
    }

    /// Adds a response. The ranges of its `records` count from its own first byte.
    pub fn push(&mut self, pieces: Vec<Bytes>, records: impl Iterator<Item = (Range<usize>, S)>) {
        let start = self.left.end;
        let shifted =
            |(range, source): (Range<usize>, S)| (start + range.start..start + range.end, source);
        self.records.extend(records.map(shifted));
        for piece in pieces.into_iter().filter(|piece| !piece.is_empty()) {
            let position = self.left.end;
            self.left.end += piece.len();
            self.pieces.push_back((position, piece));
        }
    }

    /// Calls `write` with the next bytes, up to `most` of them or to the first gap.
    pub fn with_front<T>(&self, most: usize, write: impl FnOnce(&[IoSlice<'_>]) -> T) -> T {
        let mut slices = [IoSlice::new(&[]); PIECES_PER_WRITE];
        let mut count = 0;
        let mut bytes = 0;
        for (position, piece) in self.pieces.iter().take(PIECES_PER_WRITE) {
            if *position != self.left.start + bytes || bytes == most {
                break;
            }
            slices[count] = IoSlice::new(&piece[..piece.len().min(most - bytes)]);
            bytes += slices[count].len();
            count += 1;
        }
        write(&slices[..count])
    }

    /// Drops the next `written` bytes, which the socket has taken.
    pub fn advance(&mut self, written: usize) {
        self.left.start += written;
        let sent = self.left.start;
        while self
            .pieces
            .pop_front_if(|(position, piece)| *position + piece.len() <= sent)
            .is_some()
        {}
        if let Some((position, piece)) =
            self.pieces.front_mut().filter(|(position, _)| *position < sent)
        {
            piece.advance(sent - *position);
            *position = sent;
        }
        if self.is_empty() {
            self.left = 0..0;
            self.blocks = Vec::new();
            self.records.clear();
            self.records.shrink_to(IDLE_CAPACITY);
            self.pieces.shrink_to(IDLE_CAPACITY);
        }
    }

    /// Drops the records that can be read again. Returns how much memory the rest takes. It is
    /// copied, since a piece may keep a far larger buffer alive.
    pub fn drop_records(&mut self) -> usize {
        let mut kept = VecDeque::new();
        for (start, piece) in &self.pieces {
            let end = start + piece.len();
            let later = &self.records[self.first_ending_after(*start)..];
            let inside =
                later.iter().map(|(range, _)| range.clone()).take_while(|range| range.start < end);
            let mut from = *start;
            for dropped in inside.chain(std::iter::once(end..end)) {
                if from < dropped.start {
                    let bytes = &piece[from - start..dropped.start - start];
                    kept.push_back((from, Bytes::copy_from_slice(bytes)));
                }
                add_to_blocks(&mut self.blocks, &dropped, *start, piece);
                from = dropped.end;
            }
        }
        self.pieces = kept;
        self.blocks.shrink_to_fit();
        let lists = self.pieces.capacity() * size_of::<(usize, Bytes)>()
            + size_of_val(&*self.records)
            + size_of_val(&*self.blocks);
        lists + self.pieces.iter().map(|(_, piece)| piece.len()).sum::<usize>()
    }

    /// Whether the next bytes have been dropped.
    pub fn has_gap(&self) -> bool {
        self.pieces.front().map_or(self.left.end, |(position, _)| *position) != self.left.start
    }

    /// Which part of which records to read again, given that there [is a gap](Self::has_gap). It is
    /// as many blocks as fit in `most` bytes, and at least one. Some of the first may have been sent.
    pub fn gap(&self, most: usize) -> (S, Range<usize>) {
        let (records, source) = &self.records[self.first_ending_after(self.left.start)];
        let blocks = self.unsent_blocks();
        let start = blocks[0].positions.start;
        let limit = start + most.min(records.end - start);
        let count = blocks.partition_point(|block| block.positions.end <= limit).max(1);
        (*source, start - records.start..blocks[count - 1].positions.end - records.start)
    }

    /// Puts back what [`Self::gap`] has asked for.
    pub fn fill(&mut self, pieces: Vec<Bytes>) -> Result<(), Mismatch> {
        let start = self.unsent_blocks()[0].positions.start;
        let mut found = Vec::new();
        let mut position = start;
        for piece in &pieces {
            add_to_blocks(&mut found, &(start..usize::MAX), position, piece);
            position += piece.len();
        }
        if found.is_empty() || !self.unsent_blocks().starts_with(&found) {
            return Err(Mismatch);
        }
        for piece in pieces.into_iter().rev().filter(|piece| !piece.is_empty()) {
            position -= piece.len();
            self.pieces.push_front((position, piece));
        }
        // This drops the part of the first block that had been sent.
        self.advance(0);
        Ok(())
    }

    fn unsent_blocks(&self) -> &[Block] {
        &self.blocks[self.blocks.partition_point(|block| block.positions.end <= self.left.start)..]
    }

    /// The index of the first records that end after `position`.
    fn first_ending_after(&self, position: usize) -> usize {
        self.records.partition_point(|(range, _)| range.end <= position)
    }
}

/// Adds to `blocks` what a `piece` at `position` has of these `records`, unless they cover it already.
fn add_to_blocks(blocks: &mut Vec<Block>, records: &Range<usize>, position: usize, piece: &[u8]) {
    let covered = blocks.last().map_or(0, |block| block.positions.end);
    let mut at = records.start.max(position).max(covered);
    let end = records.end.min(position + piece.len());
    while at < end {
        let has_room = |Block { positions, .. }: &mut Block| {
            positions.start >= records.start && positions.len() < BLOCK_BYTES
        };
        let Block { positions, crc } =
            blocks.pop_if(has_room).unwrap_or(Block { positions: at..at, crc: 0 });
        let block_end = end.min(positions.start + BLOCK_BYTES);
        let mut hasher = crc32fast::Hasher::new_with_initial(crc);
        hasher.update(&piece[at - position..block_end - position]);
        blocks.push(Block { positions: positions.start..block_end, crc: hasher.finalize() });
        at = block_end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The unit of the tests' sizes, with which records have several blocks.
    const SCALE: usize = BLOCK_BYTES / 50;

    fn random(bytes: usize) -> Vec<u8> {
        let mut random = vec![0; bytes];
        fastrand::Rng::with_seed(0).fill(&mut random);
        random
    }

    /// Cuts `bytes` into pieces at random.
    fn cut(mut bytes: &[u8], rng: &mut fastrand::Rng) -> Vec<Bytes> {
        let next = || {
            let len = rng.usize(..40 * SCALE).min(bytes.len());
            (!bytes.is_empty()).then(|| Bytes::copy_from_slice(bytes.split_off(..len).unwrap()))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn the_socket_gets_the_same_bytes_however_often_records_are_dropped() {
        let stream = random(600 * SCALE);
        let mut unsent = Unsent::new();
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            for start in [0, 300 * SCALE] {
                // Here a source is where its records begin in the stream.
                let records = [20..90, 95..96, 120..300]
                    .map(|range| range.start * SCALE..range.end * SCALE)
                    .map(|range| (range.clone(), start + range.start));
                unsent.push(cut(&stream[start..][..300 * SCALE], &mut rng), records.into_iter());
            }
            let mut sent = Vec::new();
            while !unsent.is_empty() {
                if rng.bool() {
                    unsent.drop_records();
                    let kept: usize = unsent.pieces.iter().map(|(_, piece)| piece.len()).sum();
                    assert!(kept <= 98 * SCALE);
                }
                if unsent.has_gap() {
                    let (source, range) = unsent.gap(rng.usize(..200 * SCALE));
                    unsent.fill(cut(&stream[source..][range], &mut rng)).unwrap();
                }
                let before = sent.len();
                unsent.with_front(rng.usize(..70 * SCALE), |slices| {
                    slices.iter().for_each(|slice| sent.extend_from_slice(slice));
                });
                unsent.advance(sent.len() - before);
            }
            assert!(sent == stream, "seed {seed}");
        }
    }

    #[test]
    fn records_that_come_back_changed_or_short_are_never_sent() {
        let records = Bytes::from(random(3 * BLOCK_BYTES));
        let mut unsent = Unsent::new();
        unsent.push(vec![records.clone()], std::iter::once((0..records.len(), ())));
        unsent.advance(100);
        unsent.drop_records();
        let ((), range) = unsent.gap(usize::MAX);
        let again = records.slice(range);
        for at in [0, BLOCK_BYTES, again.len() - 1] {
            let mut changed = again.to_vec();
            changed[at] ^= 1;
            assert!(unsent.fill(vec![changed.into()]).is_err());
        }
        assert!(unsent.fill(vec![again.slice(..5)]).is_err() && unsent.fill(vec![]).is_err());
        assert!(unsent.has_gap());
        unsent.fill(vec![again]).unwrap();
        assert!(!unsent.has_gap());
    }
}
