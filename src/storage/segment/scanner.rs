//! Reads a segment's file batch by batch, for fetches, compaction and recovery. No batch is given
//! out before its CRC, offset, length, leader epoch and magic byte have been checked.

use std::sync::Arc;

use bytes::Bytes;

use crate::base::memory::Budget;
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
    /// The bytes of the file from `window_start` on, which is a block boundary.
    window: Bytes,
    window_start: Position,
}

impl Scanner {
    pub fn new(at: Position, expected: ExpectedOffset, gaps: Gaps, epochs: LeaderEpochs) -> Self {
        Self { at, expected, gaps, epochs, window: Bytes::new(), window_start: at.floor(BLOCK) }
    }

    pub fn position(&self) -> Position {
        self.at
    }

    /// The bytes in memory from the next batch on.
    pub fn ahead(&self) -> &[u8] {
        self.window.get(self.at - self.window_start..).unwrap_or_default()
    }

    pub fn is_loaded(&self) -> bool {
        !self.window.is_empty()
    }

    /// Frees the bytes that have been read ahead. The scanner keeps its place.
    pub fn unload(&mut self) {
        self.window = Bytes::new();
        self.window_start = self.at.floor(BLOCK);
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
        let end = self.at - self.window_start;
        self.window.slice(end - bytes..end)
    }

    /// Returns the records of the batch that has just been accepted.
    pub fn records_of(&self, header: &Header) -> Bytes {
        self.behind(header.size() - HEADER_BYTES)
    }

    /// Brings `bytes` from the next batch on into memory, or all there are before `end`.
    pub async fn refill(
        &mut self,
        file: &File,
        bytes: usize,
        end: Position,
        budget: &Arc<Budget>,
    ) -> Result<(), DiskError> {
        let start = self.at.floor(BLOCK);
        let len = ((self.at + bytes) - start).next_multiple_of(BLOCK).min(end - start);
        let mut buf = AlignedBuf::charged(len, Some(budget.charge(len.next_multiple_of(BLOCK))));
        let whole_blocks = self.window.len() / BLOCK * BLOCK;
        buf.extend(self.window.get(start - self.window_start..whole_blocks).unwrap_or_default());
        self.window = file.fill(buf, start.into(), len).await?.share().slice(..len);
        self.window_start = start;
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
            self.refill(file, needed.max(step), extent.end, budget).await?;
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
