//! Reads of a segment's file at any position, in which an unreadable block shows as zeros.

use std::ops::Range;

use bytes::Bytes;

use crate::disk::{BLOCK, DiskError, File, Mode, Volume};

pub const STEP_BYTES: u64 = 1 << 20;

pub struct Window {
    file: Option<File>,
    start: u64,
    bytes: Bytes,
}

impl Window {
    /// A missing file is an empty one.
    pub async fn open(volume: &Volume, path: &str) -> Result<Self, DiskError> {
        let file = match volume.open(path, Mode::DIRECT).await {
            Err(error) if error.is_missing() => None,
            opened => Some(opened?),
        };
        Ok(Self { file, start: 0, bytes: Bytes::new() })
    }

    pub fn len(&self) -> Option<u64> {
        self.file.as_ref().map(File::opened_len)
    }

    /// As much of `range` as the file has.
    pub async fn read(&mut self, range: Range<u64>) -> Result<Bytes, DiskError> {
        let len = self.len().unwrap_or(0);
        let (Some(file), Range { start, end }) = (&self.file, range.start..range.end.min(len))
        else {
            return Ok(Bytes::new());
        };
        if start >= end {
            return Ok(Bytes::new());
        }
        if start < self.start || end > self.start + self.bytes.len() as u64 {
            let wanted = start - start % BLOCK as u64..len.min(end.max(start + STEP_BYTES));
            (self.start, self.bytes) = (wanted.start, file.read_what_is_left(wanted).await?);
        }
        Ok(self.bytes.slice((start - self.start) as usize..(end - self.start) as usize))
    }

    pub async fn is_blank(&mut self, range: Range<u64>) -> Result<bool, DiskError> {
        for part in parts(range) {
            if self.read(part).await?.iter().any(|byte| *byte != 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// `range`, in pieces that are fit to read at once.
pub fn parts(Range { start, end }: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    (start..end).step_by(STEP_BYTES as usize).map(move |at| at..end.min(at + STEP_BYTES))
}
