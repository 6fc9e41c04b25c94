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

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;

use bytes::{Buf, Bytes};

const PIECES_PER_WRITE: usize = 128;
/// An idle connection keeps room for this many pieces.
const IDLE_CAPACITY: usize = 64;

/// `S` says where some records can be read again.
pub struct Unsent<S> {
    /// The bytes in memory, in order, each with its position.
    pieces: VecDeque<(usize, Bytes)>,
    /// The positions of the records that can be read again, in order.
    records: Vec<(Range<usize>, S)>,
    /// The positions that are still to be sent.
    left: Range<usize>,
}

impl<S: Copy> Unsent<S> {
    pub fn new() -> Self {
        Self { pieces: VecDeque::new(), records: Vec::new(), left: 0..0 }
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
                from = dropped.end;
            }
        }
        self.pieces = kept;
        let lists =
            self.pieces.capacity() * size_of::<(usize, Bytes)>() + size_of_val(&*self.records);
        lists + self.pieces.iter().map(|(_, piece)| piece.len()).sum::<usize>()
    }

    /// If the next bytes have been dropped, which part of which records they are.
    pub fn gap(&self) -> Option<(S, Range<usize>)> {
        let sent = self.left.start;
        if self.pieces.front().map_or(self.left.end, |(position, _)| *position) == sent {
            return None;
        }
        let (range, source) = &self.records[self.first_ending_after(sent)];
        Some((*source, sent - range.start..range.len()))
    }

    /// Puts back the first bytes of the [gap](Self::gap).
    pub fn fill(&mut self, pieces: Vec<Bytes>) {
        let mut position = self.left.start + pieces.iter().map(Bytes::len).sum::<usize>();
        assert!(position <= self.pieces.front().map_or(self.left.end, |(next, _)| *next));
        for piece in pieces.into_iter().rev().filter(|piece| !piece.is_empty()) {
            position -= piece.len();
            self.pieces.push_front((position, piece));
        }
    }

    /// The index of the first records that end after `position`.
    fn first_ending_after(&self, position: usize) -> usize {
        self.records.partition_point(|(range, _)| range.end <= position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cuts `bytes` into pieces at random.
    fn cut(mut bytes: &[u8], rng: &mut fastrand::Rng) -> Vec<Bytes> {
        let next = || {
            let len = rng.usize(..40).min(bytes.len());
            (!bytes.is_empty()).then(|| Bytes::copy_from_slice(bytes.split_off(..len).unwrap()))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn the_socket_gets_the_same_bytes_however_often_records_are_dropped() {
        let stream = Vec::from_iter((0..600).map(|number| (number % 251) as u8));
        let mut unsent = Unsent::new();
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            for start in [0, 300] {
                // Here a source is where its records begin in the stream.
                let records =
                    [20..90, 95..96, 120..300].map(|range| (range.clone(), start + range.start));
                unsent.push(cut(&stream[start..][..300], &mut rng), records.into_iter());
            }
            let mut sent = Vec::new();
            while !unsent.is_empty() {
                if rng.bool() {
                    unsent.drop_records();
                    assert!(
                        unsent.pieces.iter().map(|(_, piece)| piece.len()).sum::<usize>() <= 98
                    );
                }
                if let Some((source, range)) = unsent.gap() {
                    let len = rng.usize(1..=range.len());
                    unsent.fill(cut(&stream[source + range.start..][..len], &mut rng));
                }
                let before = sent.len();
                unsent.with_front(rng.usize(..70), |slices| {
                    slices.iter().for_each(|slice| sent.extend_from_slice(slice));
                });
                unsent.advance(sent.len() - before);
            }
            assert_eq!(sent, stream, "seed {seed}");
        }
    }
}
