//! Sorted *runs* of entries, each a key and a number, and their merging. Nothing here does I/O.
//!
//! ```text
//! run     blocks, end to end
//! block   CRC-32C of the rest  u32   packed length  u32   plain length  u32   entries, under zstd
//! entry   front   back   the middle's length   the middle   the change in the number   (varints)
//! ```
//!
//! The CRC is XORed with the block's *serial*, which counts up from a random number that only the
//! pass knows. A write that the disk loses or misplaces can leave a sound block of another run, or
//! of an earlier pass's file, and its offsets would remove the wrong records.
//!
//! A key is stored as what it does not share with the one before. After `user-0017/eu` at offset
//! 900, `user-0023/eu` at offset 850 is a front of 7, a back of 3, the middle `23`, and −50. With
//! that and zstd, a run is about as small as a compressed log, whose keys may be many times its size.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use bytes::Buf;
use zstd::bulk::{Compressor, Decompressor};

use super::memory::Allowance;
use super::target::IO_BYTES;
use crate::disk::BLOCK;
use crate::kafka::varint::{INT_BYTES, LONG_BYTES};
use crate::kafka::varint::{put_signed, put_unsigned, take_signed, take_unsigned};

const CRC_BYTES: usize = 4;
const HEADER_BYTES: usize = 12;
const ZSTD_LEVEL: i32 = 1;
const CANNOT_FAIL: &str = "zstd fails in memory only when there is none";

/// A run does not read back as it was written.
#[derive(Debug)]
pub struct Corrupt;

/// The next bytes of a run.
#[derive(Default)]
pub struct Piece {
    pub bytes: Vec<u8>,
    /// Set on a run's last piece.
    pub summary: Option<RunSummary>,
}

/// What a merge must know of a run before it reads that.
#[derive(Clone, Copy)]
pub struct RunSummary {
    /// The memory that the merge needs for the run, besides the bytes that it reads ahead.
    cursor_bytes: usize,
    first_serial: u32,
}

/// A run that has been stored.
pub struct Run {
    pub positions: Range<u64>,
    pub summary: RunSummary,
}

/// Encodes one run after another.
pub struct RunWriter {
    block_bytes: usize,
    compressor: Compressor<'static>,
    /// The last entry.
    key: Vec<u8>,
    number: i64,
    longest_key: usize,
    block: Vec<u8>,
    finished_blocks: Vec<u8>,
    /// The serials of the run's first block, and of its next.
    first_serial: u32,
    serial: u32,
}

impl RunWriter {
    pub fn new(block_bytes: usize) -> Self {
        let serial = fastrand::u32(..);
        Self {
            block_bytes,
            compressor: Compressor::new(ZSTD_LEVEL).expect(CANNOT_FAIL),
            key: Vec::new(),
            number: 0,
            longest_key: 0,
            block: Vec::new(),
            finished_blocks: Vec::new(),
            first_serial: serial,
            serial,
        }
    }

    /// Adds an entry. They must come in the order of their keys, and then of their numbers.
    pub fn push(&mut self, key: &[u8], number: i64) {
        debug_assert!((&self.key[..], self.number) <= (key, number), "a run is out of order");
        let front = common_prefix(&self.key, key);
        let back = common_suffix(&self.key[front..], &key[front..]);
        let middle = &key[front..key.len() - back];
        // A long key gets a block of its own, so a merge never holds it twice.
        if self.block.len() + middle.len() > self.block_bytes {
            self.end_block();
        }
        for length in [front, back, middle.len()] {
            put_unsigned(&mut self.block, length as u64);
        }
        self.block.extend_from_slice(middle);
        put_signed(&mut self.block, number - self.number);
        self.key.truncate(front);
        self.key.extend_from_slice(&key[front..]);
        self.number = number;
        self.longest_key = self.longest_key.max(key.len());
    }

    /// Whether it is time to take a piece.
    pub fn is_full(&self) -> bool {
        self.finished_blocks.len() >= IO_BYTES
    }

    /// Takes the bytes so far. After the run's last piece, the next entry begins another run.
    pub fn take_piece(&mut self, is_last: bool) -> Piece {
        let mut summary = None;
        if is_last {
            self.end_block();
            summary = Some(RunSummary {
                cursor_bytes: 2 * self.block_bytes + self.longest_key,
                first_serial: std::mem::replace(&mut self.first_serial, self.serial),
            });
            (self.key, self.number, self.longest_key) = Default::default();
        }
        Piece { bytes: std::mem::take(&mut self.finished_blocks), summary }
    }

    fn end_block(&mut self) {
        if self.block.is_empty() {
            return;
        }
        let packed = self.compressor.compress(&self.block).expect(CANNOT_FAIL);
        let start = self.finished_blocks.len();
        let header = [0, packed.len() as u32, self.block.len() as u32].map(u32::to_be_bytes);
        self.finished_blocks.extend_from_slice(header.as_flattened());
        self.finished_blocks.extend_from_slice(&packed);
        let (crc, rest) = self.finished_blocks[start..].split_at_mut(CRC_BYTES);
        crc.copy_from_slice(&(crc_fast::crc32_iscsi(rest) ^ self.serial).to_be_bytes());
        self.serial = self.serial.wrapping_add(1);
        self.block.clear();
    }
}

/// How many bytes at the start of `one` and `other` are the same.
pub fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    let words = one.as_chunks::<8>().0.iter().zip(other.as_chunks::<8>().0);
    let at = 8 * words.take_while(|(one, other)| one == other).count();
    at + one[at..].iter().zip(&other[at..]).take_while(|(one, other)| one == other).count()
}

fn common_suffix(one: &[u8], other: &[u8]) -> usize {
    one.iter().rev().zip(other.iter().rev()).take_while(|(one, other)| one == other).count()
}

/// A place in one run.
#[derive(Default)]
struct Cursor {
    /// The entry at which it stands.
    key: Vec<u8>,
    number: i64,
    /// The plain block, and how much of it has been decoded.
    block: Vec<u8>,
    decoded: usize,
    /// The bytes that have been read after that block, and the positions of those that have not.
    ahead: Vec<u8>,
    unread: Range<u64>,
    /// The serial that the next block must have.
    serial: u32,
    /// A packed length above this is damage, which could otherwise bring the whole run into memory.
    max_packed_bytes: usize,
}

enum Step {
    Moved,
    NeedsBytes,
    Ended,
}

impl Cursor {
    fn step(&mut self, decompressor: &mut Decompressor<'_>) -> Result<Step, Corrupt> {
        if self.block.is_empty() && !self.load_block(decompressor)? {
            return if !self.unread.is_empty() {
                Ok(Step::NeedsBytes)
            } else if self.ahead.is_empty() {
                Ok(Step::Ended)
            } else {
                Err(Corrupt)
            };
        }
        self.decode_entry().ok_or(Corrupt)?;
        if self.decoded == self.block.len() {
            (self.block, self.decoded) = Default::default();
        }
        Ok(Step::Moved)
    }

    /// Says whether the whole of the next block had been read.
    fn load_block(&mut self, decompressor: &mut Decompressor<'_>) -> Result<bool, Corrupt> {
        let Some(mut header) = self.ahead.get(..HEADER_BYTES) else { return Ok(false) };
        let [crc, packed_bytes, plain_bytes] = [(); 3].map(|()| header.get_u32());
        if packed_bytes as usize > self.max_packed_bytes {
            return Err(Corrupt);
        }
        let end = HEADER_BYTES + packed_bytes as usize;
        let Some(block) = self.ahead.get(..end) else { return Ok(false) };
        if crc_fast::crc32_iscsi(&block[CRC_BYTES..]) != crc ^ self.serial {
            return Err(Corrupt);
        }
        self.serial = self.serial.wrapping_add(1);
        let plain = decompressor.decompress(&block[HEADER_BYTES..], plain_bytes as usize);
        self.block = plain.map_err(|_| Corrupt)?;
        self.ahead = self.ahead.split_off(end);
        Ok(true)
    }

    fn decode_entry(&mut self) -> Option<()> {
        let mut rest = &self.block[self.decoded..];
        let front = take_unsigned::<INT_BYTES>(&mut rest)? as usize;
        let back = take_unsigned::<INT_BYTES>(&mut rest)? as usize;
        let length = take_unsigned::<INT_BYTES>(&mut rest)? as usize;
        let middle = rest.split_off(..length)?;
        let replaced = front..self.key.len().checked_sub(back)?;
        let old_middle = self.key.get_mut(replaced.clone())?;
        if old_middle.len() == length {
            old_middle.copy_from_slice(middle);
        } else {
            self.key.splice(replaced, middle.iter().copied());
        }
        self.number = self.number.checked_add(take_signed::<LONG_BYTES>(&mut rest)?)?;
        self.decoded = self.block.len() - rest.len();
        Some(())
    }
}

/// The cursor with the smallest entry is the greatest, so that it is at the top of a heap.
impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key.cmp(&self.key).then(other.number.cmp(&self.number))
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor {}

/// Gives the entries of several runs in order. Until it [has ended](Self::has_ended), the caller
/// [supplies](Self::supply) the bytes that it [wants](Self::wanted), and lets it
/// [advance](Self::advance).
pub struct Merge {
    ready: BinaryHeap<Box<Cursor>>,
    /// The cursors that need bytes. Any of them may have the smallest entry.
    waiting: Vec<Cursor>,
    read_bytes: usize,
    decompressor: Decompressor<'static>,
    _allowance: Allowance,
}

impl Merge {
    /// How many of the first `runs` can be merged at once. That is never fewer than two.
    pub fn capacity<'a>(runs: impl Iterator<Item = &'a Run>, allowance: &mut Allowance) -> usize {
        let totals = runs.scan(0, |total, run| {
            *total += run.summary.cursor_bytes + BLOCK;
            Some(*total)
        });
        totals.take_while(|total| allowance.covers(*total)).count().max(2)
    }

    pub fn new(runs: Vec<Run>, mut allowance: Allowance) -> Self {
        let needed =
            |read_bytes| runs.iter().map(|run| run.summary.cursor_bytes + read_bytes).sum();
        let mut read_bytes = IO_BYTES;
        while read_bytes > BLOCK && !allowance.covers(needed(read_bytes)) {
            read_bytes /= 2;
        }
        allowance.stretch_to(needed(read_bytes));
        let cursor = |run: Run| Cursor {
            unread: run.positions,
            serial: run.summary.first_serial,
            max_packed_bytes: 2 * run.summary.cursor_bytes,
            ..Cursor::default()
        };
        Self {
            ready: BinaryHeap::new(),
            waiting: runs.into_iter().map(cursor).collect(),
            read_bytes,
            decompressor: Decompressor::new().expect(CANNOT_FAIL),
            _allowance: allowance,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ready.is_empty() && self.waiting.is_empty()
    }

    /// The positions to read next, if any. They end at a boundary of the disk's blocks, so that no
    /// block is read twice.
    pub fn wanted(&self) -> Option<Range<u64>> {
        let Range { start, end } = self.waiting.last()?.unread;
        Some(start..end.min(start - start % BLOCK as u64 + self.read_bytes as u64))
    }

    /// Takes the first of the bytes that are wanted, or all of them.
    pub fn supply(&mut self, bytes: &[u8]) {
        let cursor = self.waiting.last_mut().expect("bytes were wanted");
        cursor.ahead.extend_from_slice(bytes);
        cursor.unread.start += bytes.len() as u64;
    }

    /// Gives entries to `visit`, until that returns `false` or more bytes are wanted.
    pub fn advance(&mut self, mut visit: impl FnMut(&[u8], i64) -> bool) -> Result<(), Corrupt> {
        if let Some(mut cursor) = self.waiting.pop() {
            match cursor.step(&mut self.decompressor)? {
                Step::Moved => self.ready.push(Box::new(cursor)),
                Step::NeedsBytes => self.waiting.push(cursor),
                Step::Ended => {}
            }
        }
        let mut wants_more = true;
        while wants_more
            && self.waiting.is_empty()
            && let Some(mut first) = self.ready.peek_mut()
        {
            wants_more = visit(&first.key, first.number);
            match first.step(&mut self.decompressor)? {
                Step::Moved => {}
                Step::NeedsBytes => self.waiting.push(*PeekMut::pop(first)),
                Step::Ended => drop(PeekMut::pop(first)),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::memory::PassMemory;
    use super::*;
    use crate::base::memory::Memory;

    type Entry = (Vec<u8>, i64);

    /// Gives the bytes of a file with these runs, and their places in it.
    fn write(runs: &[Vec<Entry>]) -> (Vec<u8>, Vec<Run>) {
        let mut writer = RunWriter::new(40);
        let mut file = Vec::new();
        let write_one = |entries: &Vec<Entry>| {
            entries.iter().for_each(|(key, number)| writer.push(key, *number));
            let Piece { bytes, summary } = writer.take_piece(true);
            let start = file.len() as u64;
            file.extend(bytes);
            Run { positions: start..file.len() as u64, summary: summary.unwrap() }
        };
        let runs = runs.iter().map(write_one).collect();
        (file, runs)
    }

    /// Merges with reads of at most `step` bytes, and a pause after every third entry.
    fn merge(file: &[u8], runs: Vec<Run>, step: u64) -> Result<Vec<Entry>, Corrupt> {
        let mut merge =
            Merge::new(runs, PassMemory::charge(&Memory::new(8 << 20), 0).for_merging());
        let mut merged = Vec::new();
        while !merge.has_ended() {
            if let Some(Range { start, end }) = merge.wanted() {
                merge.supply(&file[start as usize..end.min(start + step) as usize]);
            }
            merge.advance(|key, number| {
                merged.push((key.to_vec(), number));
                merged.len() % 3 > 0
            })?;
        }
        Ok(merged)
    }

    #[test]
    fn any_flipped_bit_is_noticed() {
        let runs = [Vec::from_iter((0..20).map(|number| (vec![number as u8; 5], number)))];
        for bit in 0..8 * write(&runs).0.len() {
            let (mut file, runs) = write(&runs);
            file[bit / 8] ^= 1 << (bit % 8);
            assert!(merge(&file, runs, 1000).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_sound_block_in_the_wrong_place_is_noticed() {
        let runs = [1, 2].map(|number| vec![(b"key".to_vec(), number)]);
        let (mut file, places) = write(&runs);
        file.rotate_left(places[1].positions.start as usize);
        assert!(merge(&file, places, 1000).is_err());

        let (earlier_file, _) = write(&runs[..1]);
        let (_, places) = write(&runs[1..]);
        assert!(merge(&earlier_file, places, 1000).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn a_merge_gives_every_entry_in_order(
            mut runs in vec(vec((vec(0..3u8, 0..50), 0..i64::MAX), 0..30), 0..6),
            step in 1..200u64,
        ) {
            runs.iter_mut().for_each(|run| run.sort());
            let mut expected = runs.concat();
            expected.sort();
            let (file, runs) = write(&runs);
            prop_assert_eq!(merge(&file, runs, step).unwrap(), expected);
        }
    }
}
