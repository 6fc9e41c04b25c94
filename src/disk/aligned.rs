//! Memory that direct I/O accepts, and that can be shared while it is still being filled.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{io, slice};

use bytes::Bytes;

use crate::base::memory::Charge;

/// The unit of direct I/O. It suits both 512-byte and 4 KiB sectors.
pub const BLOCK: usize = 4096;

/// An append-only buffer of whole blocks. A filled byte never changes, so the kernel and other
/// threads can read the front while the owner writes behind it.
pub struct AlignedBuf {
    allocation: Arc<Allocation>,
    len: usize,
}

struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
    _charge: Option<Charge>,
}

// SAFETY: the allocation is plain memory. Only its one `AlignedBuf` writes, and only where no view
// reads.
unsafe impl Send for Allocation {}
// SAFETY: threads that share it read only filled bytes, which never change.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `start` came from `alloc` with this layout, and no view is left.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// The front of a buffer, as it was when it was shared.
struct View(AlignedBuf);

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AlignedBuf {
    /// Makes an empty buffer with room for `bytes`, rounded up to a block.
    pub fn new(bytes: usize) -> Self {
        Self::charged(bytes, None)
    }

    /// Like [`Self::new`], and holds `charge` until the buffer and every view of it are gone.
    pub fn charged(bytes: usize, charge: Option<Charge>) -> Self {
        let layout = Layout::from_size_align(bytes.max(1).next_multiple_of(BLOCK), BLOCK)
            .expect("sizes are checked against limits far below isize::MAX");
        // SAFETY: the layout's size is a block at least.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Self { allocation: Arc::new(Allocation { start, layout, _charge: charge }), len: 0 }
    }

    /// Copies `bytes` to aligned memory, and adds zeros to the end of their last block.
    pub fn padded(bytes: &[u8]) -> Bytes {
        let mut buf = Self::new(bytes.len());
        buf.extend(bytes);
        buf.pad();
        buf.share()
    }

    pub fn capacity(&self) -> usize {
        self.allocation.layout.size()
    }

    /// Appends as much of `bytes` as fits, and gives back the rest.
    pub fn extend<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let (fits, rest) = bytes.split_at(bytes.len().min(self.capacity() - self.len));
        // SAFETY: the spare room holds `fits`, and cannot overlap it since nobody can borrow it.
        unsafe {
            self.spare().as_mut_ptr().copy_from_nonoverlapping(fits.as_ptr().cast(), fits.len());
        }
        self.len += fits.len();
        rest
    }

    /// Appends zeros up to the end of the block.
    pub fn pad(&mut self) {
        self.extend(&[0; BLOCK][..self.len.next_multiple_of(BLOCK) - self.len]);
    }

    /// The bytes filled so far, without a copy.
    pub fn share(&self) -> Bytes {
        Bytes::from_owner(View(Self { allocation: self.allocation.clone(), len: self.len }))
    }

    /// The part of the buffer that has not been filled yet.
    pub(super) fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the range lies inside the allocation, and every view ends at or before `len`.
        unsafe {
            let spare = self.allocation.start.add(self.len).cast().as_ptr();
            slice::from_raw_parts_mut(spare, self.capacity() - self.len)
        }
    }

    /// # Safety
    ///
    /// The first `bytes` of [`Self::spare`] must have been written.
    pub(super) unsafe fn assume_filled(&mut self, bytes: usize) {
        self.len += bytes;
    }

    /// Appends what one `pread` of up to `len` bytes at position `at` returns.
    pub(super) fn read_from(&mut self, file: impl AsFd, at: u64, len: usize) -> io::Result<()> {
        let (filled, _) = rustix::io::pread(file, &mut self.spare()[..len], at)?;
        self.len += filled.len();
        Ok(())
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes have been written, and are never written again.
        unsafe { slice::from_raw_parts(self.allocation.start.as_ptr(), self.len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_keeps_its_bytes_while_the_buffer_fills_and_after_it_is_gone() {
        let mut buf = AlignedBuf::new(10);
        buf.extend(b"front");
        let view = buf.share();
        assert_eq!(buf.extend(&[7; BLOCK]), [7; 5]);
        drop(buf);
        assert_eq!((&view[..], view.as_ptr().addr() % BLOCK), (&b"front"[..], 0));
    }
}
