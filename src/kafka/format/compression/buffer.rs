//! Where a decoder puts its output, until the reader has taken it.

use super::DecompressError;

/// Bytes that have been taken are overwritten once the buffer would grow beyond this. It is small
/// enough to stay in the CPU's cache.
const REUSED_FROM_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    /// `bytes[start..end]` have been decoded and not yet taken.
    start: usize,
    end: usize,
    has_overwritten: bool,
    /// Neither the buffer nor a codec's window may grow beyond this.
    max_memory_bytes: usize,
}

impl Buffer {
    /// The most that a buffer takes besides the largest block, if its reader keeps up.
    pub const BASE_BYTES: usize = 2 * REUSED_FROM_BYTES;

    pub fn reset(&mut self, max_memory_bytes: usize) {
        *self =
            Self { bytes: std::mem::take(&mut self.bytes), max_memory_bytes, ..Self::default() };
    }

    /// Offers all of the output again. Returns `false` if some of it is gone.
    pub fn rewind(&mut self) -> bool {
        self.start = 0;
        !self.has_overwritten
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    #[inline]
    pub fn pending(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> &[u8] {
        self.start += count;
        &self.bytes[..self.end][self.start - count..self.start]
    }

    /// Fails unless an allocation of this size is allowed.
    pub fn check_memory(&self, bytes: usize) -> Result<(), DecompressError> {
        let limit = self.max_memory_bytes;
        if bytes > limit { Err(DecompressError::NeedsMemory { limit }) } else { Ok(()) }
    }

    /// The most room that can be had without growing.
    pub fn spare_bytes(&self) -> usize {
        self.bytes.len() - self.pending().len()
    }

    /// Gives room for `count` more bytes. [`Self::commit`] then says how many have been written.
    pub fn room(&mut self, count: usize) -> Result<&mut [u8], DecompressError> {
        if self.start > 0 && self.end + count > REUSED_FROM_BYTES {
            self.bytes.copy_within(self.start..self.end, 0);
            self.end -= std::mem::take(&mut self.start);
            self.has_overwritten = true;
        }
        let needed = self.end + count;
        if needed > self.bytes.capacity() {
            self.check_memory(needed)?;
            // Doubling what is held keeps the copies few while a large record is gathered.
            self.bytes.reserve_exact(needed.max(2 * self.end) - self.bytes.len());
        }
        if needed > self.bytes.len() {
            self.bytes.resize(needed, 0);
        }
        Ok(&mut self.bytes[self.end..needed])
    }

    /// Adds the first `count` bytes of the last room to the output, and returns them.
    pub fn commit(&mut self, count: usize) -> &[u8] {
        self.end += count;
        &self.bytes[self.end - count..self.end]
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<&[u8], DecompressError> {
        self.room(bytes.len())?.copy_from_slice(bytes);
        Ok(self.commit(bytes.len()))
    }
}
