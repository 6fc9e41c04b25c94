//! Reads a segment's file batch by batch, for fetches, compaction and recovery. No batch is given
//! out before its CRC, offset, length, leader epoch and magic byte have been checked.

use std::sync::Arc;

use bytes::Bytes;

use crate::base::memory::{Budget, Charge};
use crate::base::{Offset, Position};
use crate::disk::{AlignedBuf, BLOCK, DiskError, File};
use crate::kafka::format::batch::{HEADER_BYTES, Header};
use crate::kafka::format::check::{self, BatchCheck, Flaw};
use crate::kafka::format::epochs::LeaderEpochs;
use crate::kafka::format::index;
use crate::storage::StorageError;

/// What is known of the batches in a file.
#[derive(Clone, Copy)]
pub struct Extent {
    /// The position at which the batches end. The file may be longer.
    pub end: Position,
    /// A length above this is damage, which bounds the memory that a bad one can take.
    pub largest_batch: usize,
    /// The offset at which the segment ends, if its gaps are not listed.
    pub offset_limit: Option<Offset>,
}

/// The offset that the next batch must have. A batch's CRC does not cover its offset.
#[derive(Clone, Copy)]
pub enum ExpectedOffset {
    /// Its base offset, which follows from the batch before it.
    Base(Offset),
    /// Its last offset, which is all that an index entry gives.
    Last(Offset),
}

/// Where a segment's offsets may skip, as they do where compaction has removed batches.
#[derive(Clone)]
pub enum Gaps {
    /// Nowhere.
    None,
    /// Where the `entries` of the `.gaps` file of the segment at `base` say.
    Listed { base: Offset, entries: Bytes },
    /// Anywhere: the gaps were never listed, or the caller checks those that it finds against a
    /// digest.
    Unknown,
}

impl Gaps {
    /// Takes the contents of the `.gaps` file of the segment at `base`.
    pub fn of(base: Offset, entries: Bytes) -> Self {
        if entries == index::UNLISTED_GAPS { Self::Unknown } else { Self::Listed { base, entries } }
    }

    /// The offset with which the log goes on at `position`, if a gap is listed there.
    pub fn offset_at(&self, position: Position) -> Option<Offset> {
        let Self::Listed { base, entries } = self else { return None };
        index::after_gap(entries, *base, position)
    }
}

/// What stands at the scanner's position.
pub enum Peeked {
    /// A batch whose header is sound. Its CRC has not been checked.
    Batch(Header),
    /// The next header is not in memory.
    Unread,
    /// There are no more batches.
    End,
}

/// Bytes of a file, from a block boundary on.
#[derive(Clone, Default)]
pub struct Window {
    start: Position,
    bytes: Bytes,
}

impl Window {
    /// The memory that it keeps alive.
    pub fn capacity(&self) -> usize {
        self.bytes.len().next_multiple_of(BLOCK)
    }

    /// The bytes that it has from `position` on.
    pub fn bytes_from(&self, position: Position) -> &[u8] {
        let bytes = self.bytes.get(position - self.start..).filter(|_| self.start <= position);
        bytes.unwrap_or_default()
    }

    /// The [capacity](Self::capacity) that [`Self::copy_from`] would have.
    pub fn capacity_from(&self, position: Position) -> usize {
        self.bytes_from(position.floor(BLOCK)).len().next_multiple_of(BLOCK)
    }

    /// Copies the blocks from the one with `position` on, so that the rest can be freed.
    pub fn copy_from(&self, position: Position, charge: Charge) -> Self {
        let start = position.floor(BLOCK);
        let mut buf = AlignedBuf::charged(self.capacity_from(position), Some(charge));
        buf.extend(self.bytes_from(start));
        Self { start, bytes: buf.share() }
    }
}

/// A place in a segment's file, with the bytes that have been read ahead of it.
///
/// A fetch drives it by hand, with [`Self::peek`], then [`Self::accept`] or [`Self::skip`], and
/// [`Self::refill`] when bytes are lacking. [`Self::next`] does all that for other readers.
pub struct Scanner {
    /// The position of the next batch.
    at: Position,
    expected: ExpectedOffset,
    gaps: Gaps,
    epochs: LeaderEpochs,
    window: Window,
}

impl Scanner {
    pub fn new(at: Position, expected: ExpectedOffset, gaps: Gaps, epochs: LeaderEpochs) -> Self {
        Self { at, expected, gaps, epochs, window: Window::default() }
    }

    pub fn position(&self) -> Position {
        self.at
    }

    pub fn expected(&self) -> ExpectedOffset {
        self.expected
    }

    /// The bytes in memory from the next batch on.
    pub fn ahead(&self) -> &[u8] {
        self.window.bytes_from(self.at)
    }

    /// Gives the scanner bytes of its file that another has read.
    pub fn with_window(self, window: Window) -> Self {
        Self { window, ..self }
    }

    pub fn into_window(self) -> Window {
        self.window
    }

    /// Replaces the gaps, for a caller that lists only those near the scanner's position.
    pub fn set_gaps(&mut self, gaps: Gaps) {
        self.gaps = gaps;
    }

    /// The offset with which the log goes on, if there is a gap `bytes` further on.
    pub fn gap_after(&self, bytes: usize) -> Option<Offset> {
        self.gaps.offset_at(self.at + bytes)
    }

    /// Whether the offsets may skip at the position `bytes` further on.
    pub fn may_skip_after(&self, bytes: usize) -> bool {
        matches!(self.gaps, Gaps::Unknown) || self.gap_after(bytes).is_some()
    }

    /// Checks the next batch's header, without reading from disk or moving on.
    pub fn peek(&self, extent: Extent) -> Result<Peeked, Flaw> {
        let left = extent.end - self.at;
        if left == 0 {
            return Ok(Peeked::End);
        }
        if left < HEADER_BYTES {
            return Err(Flaw::CutShort);
        }
        let Some(header) = Header::parse(self.ahead()) else { return Ok(Peeked::Unread) };
        let mut check = BatchCheck::within(Offset(0)..extent.offset_limit.unwrap_or(Offset::MAX));
        check.max_bytes = extent.largest_batch.min(left);
        check.epochs = Some(&self.epochs);
        match (self.expected, &self.gaps) {
            (ExpectedOffset::Base(offset), Gaps::Unknown) => check.base_offsets.start = offset,
            (ExpectedOffset::Base(offset), _) => {
                let base = self.gap_after(0).unwrap_or(offset);
                check.base_offsets = base..base.next();
            }
            // An imported segment may have Kafka's own index, where an entry can stand for several
            // batches.
            (ExpectedOffset::Last(offset), Gaps::Unknown) => {
                check.last_offsets.end = check.last_offsets.end.min(offset.next());
            }
            (ExpectedOffset::Last(offset), _) => {
                check.last_offsets = offset..check.last_offsets.end.min(offset.next());
            }
        }
        check.header(&header).map(|()| Peeked::Batch(header))
    }

    /// Steps over the peeked batch without reading its records. The next batch's offset then
    /// confirms this one's header, unless a gap lies between them.
    pub fn skip(&mut self, header: &Header) {
        self.at = self.at + header.size();
        self.expected = ExpectedOffset::Base(header.last_offset().next());
    }

    /// Checks the CRC of the peeked batch, which must be in memory, and steps over it.
    pub fn accept(&mut self, header: &Header) -> Result<(), Flaw> {
        check::checksum(header, self.ahead())?;
        self.skip(header);
        Ok(())
    }

    /// Returns the last `bytes` that were accepted. All of them must have been since the last
    /// refill.
    pub fn behind(&self, bytes: usize) -> Bytes {
        let end = self.at - self.window.start;
        self.window.bytes.slice(end - bytes..end)
    }

    /// Returns the records of the batch that has just been accepted.
    pub fn records_of(&self, header: &Header) -> Bytes {
        self.behind(header.size() - HEADER_BYTES)
    }

    /// The memory that [`Self::refill`] takes with these arguments.
    pub fn memory_to_refill(&self, bytes: usize, end: Position) -> usize {
        (end.min(self.at + bytes) - self.at.floor(BLOCK)).next_multiple_of(BLOCK)
    }

    /// Brings `bytes` from the next batch on into memory, or all there are before `end`. Whole
    /// blocks that it has already are not read again. The new buffer holds `charge`.
    pub async fn refill(
        &mut self,
        file: &File,
        bytes: usize,
        end: Position,
        charge: Charge,
    ) -> Result<(), DiskError> {
        let start = self.at.floor(BLOCK);
        let len = self.memory_to_refill(bytes, end).min(end - start);
        let mut buf = AlignedBuf::charged(len, Some(charge));
        let known = self.window.bytes_from(start);
        buf.extend(&known[..known.len() / BLOCK * BLOCK]);
        let bytes = file.fill(buf, start.into(), len).await?.share().slice(..len);
        self.window = Window { start, bytes };
        Ok(())
    }

    /// Checks the next batch, steps over it and returns its header, or `None` at the end. Reads at
    /// least `step` bytes at a time.
    pub async fn next(
        &mut self,
        file: &File,
        extent: Extent,
        step: usize,
        budget: &Arc<Budget>,
    ) -> Result<Option<Header>, StorageError> {
        loop {
            let needed = match self.peek(extent).map_err(|flaw| self.damage(file.path(), flaw))? {
                Peeked::End => return Ok(None),
                Peeked::Unread => HEADER_BYTES,
                Peeked::Batch(header) if header.size() > self.ahead().len() => header.size(),
                Peeked::Batch(header) => {
                    self.accept(&header).map_err(|flaw| self.damage(file.path(), flaw))?;
                    return Ok(Some(header));
                }
            };
            let bytes = needed.max(step);
            let charge = budget.charge(self.memory_to_refill(bytes, extent.end));
            self.refill(file, bytes, extent.end, charge).await?;
        }
    }

    /// As [`Self::next`], but goes on through the batches that are in memory, and returns the bytes
    /// of them all.
    pub async fn next_chunk(
        &mut self,
        file: &File,
        extent: Extent,
        step: usize,
        budget: &Arc<Budget>,
    ) -> Result<Option<Bytes>, StorageError> {
        let from = self.at;
        self.next(file, extent, step, budget).await?;
        // A flaw ends the chunk, and the next call reports it.
        while let Ok(Peeked::Batch(header)) = self.peek(extent)
            && header.size() <= self.ahead().len()
            && self.accept(&header).is_ok()
        {}
        Ok((self.at > from).then(|| self.behind(self.at - from)))
    }

    /// The error for a flaw in the next batch of the file at `path`.
    pub fn damage(&self, path: &std::path::Path, flaw: Flaw) -> StorageError {
        StorageError::Damaged { path: path.into(), position: self.at.into(), what: flaw.text() }
    }
}
