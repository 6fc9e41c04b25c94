//! Buffered reads of a file at any position, for recovery and repair.
//!
//! A block that the disk cannot read shows as zeros, unless the window is strict.

use std::ops::Range;

use bytes::Bytes;

use crate::base::{Offset, PartitionId};
use crate::disk::{BLOCK, DiskError, File, Mode, Volume};
use crate::kafka::format::trailer;

/// The least that a window reads from disk at once, and the size of each of [`parts`].
pub const STEP_BYTES: u64 = 1 << 20;

pub struct FileWindow {
    /// `None` if the file is missing.
    file: Option<File>,
    /// The position of `bytes`, which are the last that were read from disk.
    start: u64,
    bytes: Bytes,
    is_strict: bool,
}

impl FileWindow {
    /// Opens a window on the file. A missing file reads as an empty one.
    pub async fn open(volume: &Volume, path: &str) -> Result<Self, DiskError> {
        let file = match volume.open(path, Mode::DIRECT).await {
            Err(error) if error.is_missing() => None,
            opened => Some(opened?),
        };
        Ok(Self { file, start: 0, bytes: Bytes::new(), is_strict: false })
    }

    /// Makes an unreadable block an error, so that nothing is cut because of a failure that may
    /// pass.
    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// The file's length when it was opened, or `None` if it is missing.
    pub fn len(&self) -> Option<u64> {
        self.file.as_ref().map(File::opened_len)
    }

    /// Returns as much of `range` as the file has.
    pub async fn read(&mut self, range: Range<u64>) -> Result<Bytes, DiskError> {
        let len = self.len().unwrap_or(0);
        let Range { start, end } = range.start..range.end.min(len);
        let Some(file) = self.file.as_ref().filter(|_| start < end) else {
            return Ok(Bytes::new());
        };
        if start < self.start || end > self.start + self.bytes.len() as u64 {
            let wanted = start - start % BLOCK as u64..len.min(end.max(start + STEP_BYTES));
            self.bytes = if self.is_strict {
                file.read(wanted.clone()).await?
            } else {
                file.read_zeroing_bad_blocks(wanted.clone()).await?
            };
            self.start = wanted.start;
        }
        Ok(self.bytes.slice((start - self.start) as usize..(end - self.start) as usize))
    }

    /// Whether `range` holds only zeros, or the padding at the end of a segment that was being
    /// written.
    pub async fn is_blank(&mut self, mut range: Range<u64>) -> Result<bool, DiskError> {
        let last_bytes = self.last_bytes();
        if range.end > last_bytes.start
            && trailer::is_padding(&self.read(last_bytes.clone()).await?)
        {
            range.end = last_bytes.start;
        }
        for part in parts(range) {
            if !trailer::is_zero(&self.read(part).await?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The offset below which the file's trailer says that partition `id` was durable, or 0 if the
    /// file does not end in a trailer of the run that had this journal.
    pub async fn durable_end(
        &mut self,
        id: PartitionId,
        journal: u64,
    ) -> Result<Offset, DiskError> {
        let bytes = self.read(self.last_bytes()).await?;
        Ok(trailer::decode(id.trailer_key(journal), &bytes).unwrap_or_default())
    }

    fn last_bytes(&self) -> Range<u64> {
        trailer::place(self.len().unwrap_or(0))
    }
}

/// Whether the file has nothing but zeros, as a preallocated one has.
pub async fn is_blank_file(volume: &Volume, path: &str) -> Result<bool, DiskError> {
    let mut window = FileWindow::open(volume, path).await?.strict();
    window.is_blank(0..window.len().unwrap_or(0)).await
}

/// Splits `range` into parts that are small enough to read at once.
pub fn parts(Range { start, end }: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    (start..end).step_by(STEP_BYTES as usize).map(move |at| at..end.min(at + STEP_BYTES))
}
