//! The back end that makes ordinary system calls on tokio's thread pool. It runs anywhere.

use std::fs;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustix::fs::{Advice, AtFlags, FallocateFlags, OFlags, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags};

use super::permissions::{DIR_MODE, FILE_MODE};
use super::{AlignedBuf, BLOCK, Disk, Entry, FileStat, Handle, Mode, NameChange, Pending, Sharing};

/// This is well within the ten seconds after which tokio ends an idle thread of its pool.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(2);
/// The unit of `st_blocks`, on every filesystem.
const STAT_BLOCK_BYTES: u64 = 512;

#[derive(Clone, Copy)]
pub struct Blocking {
    /// Whether files are opened with `O_DIRECT` when their mode asks for it.
    direct: bool,
    writable: bool,
}

impl Blocking {
    pub fn new(direct: bool) -> Self {
        Self { direct, writable: true }
    }

    /// A back end that opens files only for reading, so they may be on a read-only mount.
    pub fn read_only() -> Self {
        Self { direct: false, writable: false }
    }

    /// Bypasses the page cache if the filesystem of the existing `file` allows that.
    pub fn direct_if_allowed(self, file: &Path) -> Self {
        Self { direct: Self::allows_direct(file).unwrap_or(false), ..self }
    }

    /// Whether the filesystem lets the existing `file` be read with `O_DIRECT` in our blocks.
    pub fn allows_direct(file: &Path) -> io::Result<bool> {
        let probe = || {
            let flags = OFlags::DIRECT.bits() as i32;
            let file = fs::File::options().read(true).custom_flags(flags).open(file)?;
            if !accepts_block_alignment(&file)? {
                return Ok(false);
            }
            // A filesystem that does not state its alignment shows it by refusing a read.
            AlignedBuf::new(BLOCK).read_from(&file, 0, BLOCK).map(|()| true)
        };
        match probe() {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(false),
            allowed => allowed,
        }
    }

    /// Keeps the runtime's pool from losing its last thread, and never ends. At a limit on
    /// processes, tokio queues work for the threads that it has, but panics if it has none.
    pub async fn keep_a_thread() {
        loop {
            let _ = tokio::task::spawn_blocking(|| ()).await;
            tokio::time::sleep(KEEP_ALIVE_EVERY).await;
        }
    }

    /// Opens a file on the pool, and returns it with its length.
    pub(super) fn open_file(self, path: PathBuf, mode: Mode) -> Pending<(BlockingFile, u64)> {
        on_pool(move || self.open_now(&path, mode))
    }

    fn open_now(self, path: &Path, mode: Mode) -> io::Result<(BlockingFile, u64)> {
        let mut is_direct = mode.direct && self.direct;
        let flags = if is_direct { OFlags::DIRECT } else { OFlags::empty() };
        let file = fs::File::options()
            .read(true)
            .write(self.writable)
            .create(mode.create)
            .mode(FILE_MODE)
            .custom_flags(flags.bits() as i32)
            .open(path)?;
        // A partition's directory may be a link to another filesystem than the one that was probed.
        if is_direct && !accepts_block_alignment(&file)? {
            rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
            is_direct = false;
        }
        if mode.direct && !is_direct {
            // After a failed sync the cache can hold clean pages that never reached the device.
            let _ = rustix::fs::fadvise(&file, 0, None, Advice::DontNeed);
        }
        let len = file.metadata()?.len();
        Ok((BlockingFile(Arc::new(file)), len))
    }
}

/// Returns false if the kernel says that direct I/O on `file` is impossible, or needs a coarser
/// alignment than [`BLOCK`], as on a device with 16 KiB sectors. Linux says so from 6.1, on most
/// filesystems.
fn accepts_block_alignment(file: &fs::File) -> io::Result<bool> {
    match rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN) {
        Ok(stat) if stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0 => {
            let alignments = [stat.stx_dio_offset_align, stat.stx_dio_mem_align];
            Ok(alignments.into_iter().all(|alignment| BLOCK.is_multiple_of(alignment as usize)))
        }
        Ok(_) | Err(Errno::NOSYS) => Ok(true),
        Err(error) => Err(error.into()),
    }
}

/// Starts `call` on tokio's thread pool at once, without waiting to be polled.
fn on_pool<T: Send + 'static>(call: impl FnOnce() -> io::Result<T> + Send + 'static) -> Pending<T> {
    let task = tokio::task::spawn_blocking(call);
    Box::pin(async { task.await? })
}

impl Disk for Blocking {
    fn open(&self, path: PathBuf, mode: Mode) -> Pending<(Box<dyn Handle>, u64)> {
        let opening = self.open_file(path, mode);
        Box::pin(async { opening.await.map(|(file, len)| (Box::new(file) as _, len)) })
    }

    fn list(&self, dir: PathBuf) -> Pending<Vec<Entry>> {
        on_pool(|| {
            let mut entries = Vec::new();
            for entry in fs::read_dir(dir)? {
                let entry = entry?;
                let Ok(name) = entry.file_name().into_string() else { continue };
                let is_link = entry.file_type()?.is_symlink();
                let metadata = if is_link { fs::metadata(entry.path()) } else { entry.metadata() };
                match metadata.map(|metadata| metadata.is_file().then_some(metadata.len())) {
                    Ok(len) => entries.push(Entry { name, len }),
                    // The entry has just been removed, or is a dangling link.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(entries)
        })
    }

    fn change_name(&self, path: PathBuf, change: NameChange) -> Pending<()> {
        on_pool(|| match change {
            NameChange::CreateDir => fs::DirBuilder::new().mode(DIR_MODE).create(path),
            NameChange::RenameTo(to) => fs::rename(path, to),
            // A hard link to a symbolic link would not share the file behind it.
            NameChange::ShareFrom(from, Sharing::HardLink) => {
                fs::hard_link(fs::canonicalize(from)?, path)
            }
            NameChange::ShareFrom(from, Sharing::Reflink) => {
                let from = fs::File::open(from)?;
                let to =
                    fs::File::options().write(true).create_new(true).mode(FILE_MODE).open(path)?;
                Ok(rustix::fs::ioctl_ficlone(to, from)?)
            }
            NameChange::RemoveFile => fs::remove_file(path),
            NameChange::RemoveDir => fs::remove_dir_all(path),
        })
    }

    fn sync_dir(&self, dir: PathBuf) -> Pending<()> {
        on_pool(|| fs::File::open(dir)?.sync_all())
    }
}

/// An open file, shared with the calls on it that the pool is still running.
#[derive(Clone)]
pub(super) struct BlockingFile(pub Arc<fs::File>);

impl BlockingFile {
    fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&fs::File) -> io::Result<T> + Send + 'static,
    ) -> Pending<T> {
        let file = self.0.clone();
        on_pool(move || call(&file))
    }
}

impl Handle for BlockingFile {
    fn read(&self, at: u64, len: usize, mut buf: AlignedBuf) -> Pending<AlignedBuf> {
        self.call(move |file| buf.read_from(file, at, len).map(|()| buf))
    }

    fn write(&self, at: u64, pieces: Vec<Bytes>, durable: bool) -> Pending<usize> {
        let flags = if durable { ReadWriteFlags::DSYNC } else { ReadWriteFlags::empty() };
        self.call(move |file| {
            let slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
            Ok(rustix::io::pwritev2(file, &slices, at, flags)?)
        })
    }

    fn sync(&self) -> Pending<()> {
        self.call(fs::File::sync_data)
    }

    fn reserve(&self, Range { start, end }: Range<u64>) -> Pending<()> {
        let keep_size = FallocateFlags::KEEP_SIZE;
        self.call(move |file| Ok(rustix::fs::fallocate(file, keep_size, start, end - start)?))
    }

    fn set_len(&self, len: u64) -> Pending<()> {
        self.call(move |file| file.set_len(len))
    }

    fn stat(&self) -> Pending<FileStat> {
        self.call(|file| {
            let metadata = file.metadata()?;
            let allocated_bytes = metadata.blocks() * STAT_BLOCK_BYTES;
            Ok(FileStat { allocated_bytes, is_unlinked: metadata.nlink() == 0 })
        })
    }
}
