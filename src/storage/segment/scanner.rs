//! Walks a segment file batch by batch, believing nothing that it has not checked.

use std::sync::Arc;

use bytes::Bytes;

use crate::base::memory::Budget;
use crate::base::{Offset, Position};
use crate::disk::{AlignedBuf, BLOCK, DiskError, File};
use crate::kafka::format::batch::{HEADER_BYTES, Header};
pub use crate::kafka::format::check::Flaw;
use crate::kafka::format::check::{self, BatchCheck};
use crate::kafka::format::epochs::Epochs;
use crate::kafka::format::index;
use crate::storage::StorageError;

/// What is known of the batches in a file.
#[derive(Clone, Copy)]
pub struct Extent {
    pub end: Position,
    pub largest_batch: usize,
    /// The offset at which the segment ends, if its gaps are not listed.
    pub unlisted_to: Option<Offset>,
}

/// The offset that the next batch must have. Its CRC does not cover it.
#[derive(Clone, Copy)]
pub enum Expected {
    Base(Offset),
    /// An index entry gives only this.
    Last(Offset),
}

/// Where the offsets may skip.
#[derive(Clone)]
pub enum Gaps {
    None,
    Listed {
        base: Offset,
        entries: Bytes,
    },
    /// Anywhere: they were never listed, or the caller checks what it finds against a digest.
    Unknown,
}

impl Gaps {
    /// As the `.gaps` of the segment at `base` has them.
    pub fn of(base: Offset, entries: Bytes) -> Self {
        if entries == index::UNLISTED_GAPS { Self::Unknown } else { Self::Listed { base, entries } }
    }
}

pub enum Peeked {
    /// Its framing is sound. Its CRC has not been checked.
    Batch(Header),
    /// The next header is not in memory.
    Unread,
    End,
}

#[allow(non_snake_case)]
pub fn Flaw(_: &str) -> Flaw {
    Flaw::Missing
}

pub struct Scanner {
    at: Position,
    expected: Expected,
    gaps: Gaps,
    epochs: Epochs,
    /// Bytes of the file from `window_start`, which is on a block.
    window: Bytes,
    window_start: Position,
}

impl Scanner {
    pub fn new(at: Position, expected: Expected, gaps: Gaps, epochs: Epochs) -> Self {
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

    /// Gives its memory back, and keeps its place.
    pub fn unload(&mut self) {
        (self.window, self.window_start) = (Bytes::new(), self.at.floor(BLOCK));
    }

    /// The offset with which the log goes on, if there is a gap `bytes` further on.
    pub fn gap_after(&self, bytes: usize) -> Option<Offset> {
        match &self.gaps {
            Gaps::Listed { base, entries } => index::after_gap(entries, *base, self.at + bytes),
            Gaps::None | Gaps::Unknown => None,
        }
    }

    pub fn may_skip_after(&self, bytes: usize) -> bool {
        matches!(self.gaps, Gaps::Unknown) || self.gap_after(bytes).is_some()
    }

    pub fn peek(&self, extent: Extent) -> Result<Peeked, Flaw> {
        let left = extent.end - self.at;
        if left == 0 {
            return Ok(Peeked::End);
        }
        if left < HEADER_BYTES {
            return Err(Flaw::CutShort);
        }
        let Some(header) = Header::parse(self.ahead()) else { return Ok(Peeked::Unread) };
        let mut check = BatchCheck::within(Offset(0)..extent.unlisted_to.unwrap_or(Offset::MAX));
        check.max_bytes = extent.largest_batch.min(left);
        check.epochs = Some(&self.epochs);
        match (self.expected, &self.gaps) {
            (Expected::Base(offset), Gaps::Unknown) => check.base_offsets.start = offset,
            (Expected::Base(offset), _) => {
                let base = self.gap_after(0).unwrap_or(offset);
                check.base_offsets = base..base.next();
            }
            // Such a segment may have Kafka's own index, where an entry can stand for several batches.
            (Expected::Last(offset), Gaps::Unknown) => {
                check.last_offsets.end = check.last_offsets.end.min(offset.next());
            }
            (Expected::Last(offset), _) => {
                check.last_offsets = offset..check.last_offsets.end.min(offset.next());
            }
        }
        check.header(&header).map(|()| Peeked::Batch(header))
    }

    /// Steps over the peeked batch unread. The next one's offset vouches for its header, unless a
    /// gap lies between them.
    pub fn skip(&mut self, header: &Header) {
        self.at = self.at + header.size();
        self.expected = Expected::Base(header.last_offset().next());
    }

    /// Checks the peeked batch, which must be in memory, and steps over it.
    pub fn accept(&mut self, header: &Header) -> Result<(), Flaw> {
        check::checksum(header, self.ahead())?;
        self.skip(header);
        Ok(())
    }

    /// The last `bytes` accepted, none of them before the last refill.
    pub fn behind(&self, bytes: usize) -> Bytes {
        let end = self.at - self.window_start;
        self.window.slice(end - bytes..end)
    }

    /// Those of the batch that has just been accepted.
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

    /// The next batch, checked, reading `step` bytes at a time.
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

    /// The next batch and those after it that are in memory, checked.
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

    pub fn damage(&self, path: &std::path::Path, flaw: Flaw) -> StorageError {
        StorageError::Damaged { path: path.into(), position: self.at.into(), what: flaw.text() }
    }
}
