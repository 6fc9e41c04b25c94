//! The back end that reads, writes, syncs and reserves through io_uring.
//!
//! Calls on names, and truncation, go to the thread pool: the kernel would hand them to a thread
//! too, and older kernels lack their entries.
//!
//! The kernel cancels an entry that needs a worker thread when it cannot start one, as under a
//! limit on processes. Nothing else cancels ours, so such an entry has not run, and not failed
//! either. It is submitted again to the thread pool, which can go on with the threads that it has.

#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::rc::Rc;
use std::slice;

use bytes::Bytes;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};
use rustix::fs::FallocateFlags;
use rustix::io::{Errno, ReadWriteFlags};

use super::blocking::BlockingFile;
use super::ring::Ring;
use super::{
    AlignedBuf, Blocking, Disk, Entry, FileLock, FileStat, Handle, Mode, NameChange, Pending,
};

pub struct Uring {
    ring: Rc<Ring>,
    pool: Blocking,
}

impl Uring {
    /// Starts a ring on this thread. `lock` stays held until the ring's last write has ended.
    pub fn start(pool: Blocking, lock: Option<&FileLock>) -> io::Result<Self> {
        Ok(Self { ring: Ring::start(lock.map(AsFd::as_fd))?, pool })
    }
}

impl Disk for Uring {
    fn open(&self, path: PathBuf, mode: Mode) -> Pending<(Box<dyn Handle>, u64)> {
        let opening = self.pool.open_file(path, mode);
        let ring = self.ring.clone();
        Box::pin(async {
            let (file, len) = opening.await?;
            Ok((Box::new(UringFile { file, ring }) as _, len))
        })
    }

    fn list(&self, dir: PathBuf) -> Pending<Vec<Entry>> {
        self.pool.list(dir)
    }

    fn change_name(&self, path: PathBuf, change: NameChange) -> Pending<()> {
        self.pool.change_name(path, change)
    }

    fn sync_dir(&self, dir: PathBuf) -> Pending<()> {
        self.pool.sync_dir(dir)
    }
}

struct UringFile {
    file: BlockingFile,
    ring: Rc<Ring>,
}

impl UringFile {
    fn fd(&self) -> Fd {
        Fd(self.file.0.as_raw_fd())
    }

    /// Runs `entry`, or `on_pool` if the kernel cancels that.
    ///
    /// # Safety
    ///
    /// `entry` must point to no memory, and name no descriptor but this file's.
    unsafe fn run_without_buffer(
        &self,
        entry: squeue::Entry,
        on_pool: impl FnOnce(&BlockingFile) -> Pending<()> + 'static,
    ) -> Pending<()> {
        // SAFETY: the clone keeps the descriptor open, and the caller vouches for the rest.
        let running = unsafe { self.ring.run(entry, self.file.clone()) };
        Box::pin(async {
            match running.await? {
                (Err(Errno::CANCELED), file) => on_pool(&file).await,
                (outcome, _) => Ok(outcome.map(drop)?),
            }
        })
    }
}

impl Handle for UringFile {
    fn read(&self, at: u64, len: usize, mut buf: AlignedBuf) -> Pending<AlignedBuf> {
        let into = buf.spare()[..len].as_mut_ptr().cast();
        let entry = opcode::Read::new(self.fd(), into, len as u32).offset(at).build();
        // SAFETY: the tuple keeps the descriptor open and owns the buffer, which is on the heap.
        let running = unsafe { self.ring.run(entry, (self.file.clone(), buf)) };
        Box::pin(async move {
            match running.await? {
                (Err(Errno::CANCELED), (file, buf)) => file.read(at, len, buf).await,
                (count, (_, mut buf)) => {
                    // SAFETY: the kernel wrote `count` bytes at the start of the spare room.
                    unsafe { buf.assume_filled(count?) };
                    Ok(buf)
                }
            }
        })
    }

    fn write(&self, at: u64, pieces: Vec<Bytes>, durable: bool) -> Pending<usize> {
        // SAFETY: the slices go wherever `pieces` goes, and moving a `Bytes` leaves its bytes put.
        let unbound = |piece: &Bytes| unsafe { slice::from_raw_parts(piece.as_ptr(), piece.len()) };
        let slices: Vec<IoSlice<'static>> = pieces.iter().map(unbound).map(IoSlice::new).collect();
        let flags = if durable { ReadWriteFlags::DSYNC } else { ReadWriteFlags::empty() };
        // An `IoSlice` is guaranteed to be laid out as an `iovec`.
        let entry = opcode::Writev::new(self.fd(), slices.as_ptr().cast(), slices.len() as u32);
        let entry = entry.offset(at).rw_flags(flags.bits() as _).build();
        // SAFETY: the tuple keeps the descriptor open and owns both the vector and its bytes.
        let running = unsafe { self.ring.run(entry, (self.file.clone(), slices, pieces)) };
        Box::pin(async move {
            match running.await? {
                (Err(Errno::CANCELED), (file, _, pieces)) => file.write(at, pieces, durable).await,
                (count, _) => Ok(count?),
            }
        })
    }

    fn sync(&self) -> Pending<()> {
        let entry = opcode::Fsync::new(self.fd()).flags(FsyncFlags::DATASYNC).build();
        // SAFETY: the entry has only our descriptor.
        unsafe { self.run_without_buffer(entry, BlockingFile::sync) }
    }

    fn reserve(&self, Range { start, end }: Range<u64>) -> Pending<()> {
        let entry = opcode::Fallocate::new(self.fd(), end - start).offset(start);
        let entry = entry.mode(FallocateFlags::KEEP_SIZE.bits() as i32).build();
        // SAFETY: the entry has only our descriptor.
        unsafe { self.run_without_buffer(entry, move |file| file.reserve(start..end)) }
    }

    fn set_len(&self, len: u64) -> Pending<()> {
        self.file.set_len(len)
    }

    fn stat(&self) -> Pending<FileStat> {
        self.file.stat()
    }
}
