//! A buffered view of a file that someone else may be writing.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use super::InspectError;
use super::error::Damage;
use crate::kafka::format::trailer;

const READ_AHEAD_BYTES: usize = 64 << 10;

pub struct Window {
    path: PathBuf,
    file: File,
    /// The length when it was opened. Readers stop there, or they might chase a writer for ever.
    pub len: u64,
    start: u64,
    buffer: Vec<u8>,
}

impl Window {
    pub fn open(path: PathBuf) -> Result<Self, InspectError> {
        // Opening a pipe would wait for a writer.
        if !path.metadata().map_err(InspectError::io(&path))?.is_file() {
            return Err(InspectError::Unknown(path));
        }
        let file = File::open(&path).map_err(InspectError::io(&path))?;
        let len = file.metadata().map_err(InspectError::io(&path))?.len();
        Ok(Self { path, file, len, start: 0, buffer: Vec::new() })
    }

    /// `count` bytes from `at`, or fewer where the file ends.
    pub fn read(&mut self, at: u64, count: usize) -> Result<&[u8], InspectError> {
        if at < self.start || at + count as u64 > self.start + self.buffer.len() as u64 {
            self.start = at;
            self.buffer.clear();
            self.file.seek(SeekFrom::Start(at)).map_err(InspectError::io(&self.path))?;
            // The buffer grows with what is there, not with what a damaged length asks for.
            let mut wanted = (&self.file).take(count.max(READ_AHEAD_BYTES) as u64);
            wanted.read_to_end(&mut self.buffer).map_err(InspectError::io(&self.path))?;
        }
        Ok(self.held(at, count))
    }

    /// What the last `read` gave, without holding the window exclusively.
    pub fn held(&self, at: u64, count: usize) -> &[u8] {
        let bytes = &self.buffer[(at - self.start) as usize..];
        &bytes[..count.min(bytes.len())]
    }

    pub fn is_zero_from(&mut self, at: u64) -> Result<bool, InspectError> {
        self.is_zero(at..self.len)
    }

    /// Zeros, which may end in the trailer of a segment that is being written.
    pub fn is_padding_from(&mut self, at: u64) -> Result<bool, InspectError> {
        let last = self.len.saturating_sub(trailer::BYTES as u64).max(at);
        Ok(self.is_zero(at..last)?
            && trailer::is_padding(self.read(last, (self.len - last) as usize)?))
    }

    fn is_zero(&mut self, range: Range<u64>) -> Result<bool, InspectError> {
        static ZEROS: [u8; 4096] = [0; 4096];
        for at in range.clone().step_by(ZEROS.len()) {
            let count = (range.end - at).min(ZEROS.len() as u64);
            if !ZEROS.starts_with(self.read(at, count as usize)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Makes the next `read` look at the file again.
    pub fn forget(&mut self) {
        self.buffer.clear();
    }

    pub fn damaged(&self, byte: u64, damage: Damage) -> InspectError {
        InspectError::Damaged { path: self.path.clone(), byte, damage }
    }
}
