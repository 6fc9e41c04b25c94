//! A buffered view of a file that a broker may be writing. It uses plain blocking reads, so it
//! works on any file system and needs no runtime.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use super::InspectError;
use super::error::Damage;
use crate::kafka::format::trailer;
use crate::storage::segment::window::parts;

const READ_AHEAD_BYTES: usize = 64 << 10;

pub struct Window {
    path: PathBuf,
    file: File,
    /// The file's length when it was opened. Readers stop there, or they might chase a writer for
    /// ever.
    pub len: u64,
    /// The position in the file of the first byte of `buffer`.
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

    /// Returns `count` bytes from position `at`, or fewer where the file ends.
    pub fn read(&mut self, at: u64, count: usize) -> Result<&[u8], InspectError> {
        if at < self.start || at + count as u64 > self.start + self.buffer.len() as u64 {
            self.start = at;
            self.buffer.clear();
            self.file.seek(SeekFrom::Start(at)).map_err(InspectError::io(&self.path))?;
            // The buffer grows with what is there, not with what a damaged length asks for.
            let mut wanted = (&self.file).take(count.max(READ_AHEAD_BYTES) as u64);
            wanted.read_to_end(&mut self.buffer).map_err(InspectError::io(&self.path))?;
        }
        Ok(self.buffered(at, count))
    }

    /// Returns the same bytes as the last `read`, without borrowing the window mutably.
    pub fn buffered(&self, at: u64, count: usize) -> &[u8] {
        let bytes = &self.buffer[(at - self.start) as usize..];
        &bytes[..count.min(bytes.len())]
    }

    /// Whether the rest of the file is zeros, which may end in the trailer of an active segment.
    pub fn is_padding_from(&mut self, at: u64) -> Result<bool, InspectError> {
        let last = trailer::place(self.len).start.max(at);
        Ok(self.is_zero(at..last)?
            && trailer::is_padding(self.read(last, (self.len - last) as usize)?))
    }

    pub fn is_zero(&mut self, range: Range<u64>) -> Result<bool, InspectError> {
        for Range { start, end } in parts(range) {
            if !trailer::is_zero(self.read(start, (end - start) as usize)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Makes the next `read` look at the file again.
    pub fn invalidate(&mut self) {
        self.buffer.clear();
    }

    pub fn damaged(&self, byte: u64, damage: Damage) -> InspectError {
        InspectError::Damaged { path: self.path.clone(), byte, damage }
    }
}
