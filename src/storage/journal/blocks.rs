//! Reading one file of the journal, block by block. Every frame starts on a block, so after a bad
//! one the next can be found by looking at each block in turn.

use bytes::{Buf, Bytes};

use super::frame::{FrameHeader, MAX_FRAME_BYTES};
use crate::disk::{BLOCK, DiskError, File, Mode, Volume};

/// What to make of blocks that the device cannot read.
#[derive(Clone, Copy)]
pub enum BadBlocks {
    Fail,
    ReadAsZeros,
}

pub enum Block {
    /// An intact header, of this run's journal or an earlier one's.
    Header(FrameHeader),
    /// What is left of a header of this run's journal.
    Damaged,
}

pub struct BlockReader {
    pub file: File,
    pub at: u64,
    /// The bytes from `at` on that have been read already.
    ahead: Bytes,
    copied_to: u64,
    /// Where the last search for a header began.
    searched_from: u64,
    bad_blocks: BadBlocks,
}

impl BlockReader {
    pub async fn open(
        volume: &Volume,
        path: &str,
        bad_blocks: BadBlocks,
    ) -> Result<Self, DiskError> {
        let file = volume.open(path, Mode::DIRECT).await?;
        Ok(Self { file, at: 0, ahead: Bytes::new(), copied_to: 0, searched_from: 0, bad_blocks })
    }

    /// Moves to the next block that starts with a header, intact or not.
    pub async fn next_header(&mut self, journal_id: u64) -> Result<Option<Block>, DiskError> {
        self.searched_from = self.at;
        while self.at < self.file.opened_len() {
            self.load(BLOCK).await?;
            if let Some(header) = FrameHeader::parse(&self.ahead) {
                return Ok(Some(Block::Header(header)));
            } else if FrameHeader::is_damaged(&self.ahead, journal_id) {
                return Ok(Some(Block::Damaged));
            }
            self.skip(BLOCK);
        }
        Ok(None)
    }

    /// For use after a search has found no header. Gives the bytes at which that search began,
    /// unless they are zeros.
    pub async fn unrecognised(&mut self) -> Result<Option<Bytes>, DiskError> {
        (self.at, self.ahead) = (self.searched_from, Bytes::new());
        let bytes = self.take(MAX_FRAME_BYTES).await?;
        let used = bytes.chunks(BLOCK).take_while(|block| block.iter().any(|byte| *byte != 0));
        let len: usize = used.map(<[u8]>::len).sum();
        Ok((len > 0).then(|| bytes.slice(..len)))
    }

    /// The next `bytes`, or as many as the file has. It does not move past them.
    pub async fn take(&mut self, bytes: usize) -> Result<Bytes, DiskError> {
        self.load(bytes).await?;
        Ok(self.ahead.slice(..bytes.min(self.ahead.len())))
    }

    /// Like [`take`](Self::take), but it gives a copy, and leaves out what has been copied before.
    /// So no byte of the file is kept twice.
    pub async fn copy(&mut self, bytes: usize) -> Result<Bytes, DiskError> {
        let found = self.take(bytes).await?;
        let known = found.len().min(self.copied_to.saturating_sub(self.at) as usize);
        self.copied_to = self.copied_to.max(self.at + found.len() as u64);
        Ok(Bytes::copy_from_slice(&found[known..]))
    }

    async fn load(&mut self, bytes: usize) -> Result<(), DiskError> {
        if self.ahead.len() < bytes {
            // Most files are left after a look at their first block.
            let step = if self.at == 0 { bytes } else { MAX_FRAME_BYTES };
            let end = self.file.opened_len().min(self.at + step as u64);
            self.ahead = match self.bad_blocks {
                BadBlocks::Fail => self.file.read(self.at..end).await?,
                BadBlocks::ReadAsZeros => self.file.read_zeroing_bad_blocks(self.at..end).await?,
            };
        }
        Ok(())
    }

    pub fn skip(&mut self, bytes: usize) {
        self.at += bytes as u64;
        self.ahead.advance(bytes.min(self.ahead.len()));
    }
}
