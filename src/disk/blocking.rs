//! The back end that makes ordinary system calls on tokio's thread pool. It runs anywhere.

use std::fs;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::{Advice, FallocateFlags, OFlags};
use rustix::io::ReadWriteFlags;

use super::{AlignedBuf, Disk, Entry, Handle, Mode, Pending, Sharing};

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

    /// Its files cannot be written, and may be on a filesystem that is mounted read-only.
    pub fn read_only() -> Self {
        Self { direct: false, writable: false }
    }

    /// Past the page cache, if the filesystem of the existing `file` allows that.
    pub fn direct_beside(self, file: &Path) -> Self {
        Self { direct: Self::allows_direct(file).unwrap_or(false), ..self }
    }

    /// Whether the filesystem lets the existing `file` be read with `O_DIRECT` in our blocks.
    pub fn allows_direct(file: &Path) -> io::Result<bool> {
        let read = Self { direct: true, writable: false }.open_now(file, Mode::DIRECT).and_then(
            |(file, _)| {
                let mut buf = AlignedBuf::new(1);
                buf.read_from(&*file.0, 0, buf.capacity())
            },
        );
        match read {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(false),
            read => read.map(|()| true),
        }
    }

    pub(super) fn open_file(self, path: PathBuf, mode: Mode) -> Pending<(BlockingFile, u64)> {
        on_pool(move || self.open_now(&path, mode))
    }

    fn open_now(self, path: &Path, mode: Mode) -> io::Result<(BlockingFile, u64)> {
        let flags = if mode.direct && self.direct { OFlags::DIRECT } else { OFlags::empty() };
        let mut options = fs::File::options();
        options
            .read(true)
            .write(self.writable)
            .create(mode.create)
            .custom_flags(flags.bits() as i32);
        let file = options.open(path)?;
        if mode.direct && !self.direct {
            // After a failed sync the cache can hold clean pages that never reached the device.
            let _ = rustix::fs::fadvise(&file, 0, None, Advice::DontNeed);
        }
        let len = file.metadata()?.len();
        Ok((BlockingFile(Arc::new(file)), len))
    }
}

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
                let metadata = match entry.file_type()?.is_symlink() {
                    true => fs::metadata(entry.path()),
                    false => entry.metadata(),
                };
                match metadata {
                    Ok(it) => entries.push(Entry { name, len: it.is_file().then_some(it.len()) }),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(entries)
        })
    }

    fn create_dir(&self, dir: PathBuf) -> Pending<()> {
        on_pool(|| fs::create_dir(dir))
    }

    fn sync_dir(&self, dir: PathBuf) -> Pending<()> {
        on_pool(|| fs::File::open(dir)?.sync_all())
    }

    fn rename(&self, from: PathBuf, to: PathBuf) -> Pending<()> {
        on_pool(|| fs::rename(from, to))
    }

    fn share(&self, sharing: Sharing, from: PathBuf, to: PathBuf) -> Pending<()> {
        on_pool(move || match sharing {
            // A link to a symbolic link would be only that.
            Sharing::HardLink => fs::hard_link(fs::canonicalize(from)?, to),
            Sharing::Reflink => {
                let (from, to) = (fs::File::open(from)?, fs::File::create_new(to)?);
                Ok(rustix::fs::ioctl_ficlone(to, from)?)
            }
        })
    }

    fn sync_all(&self, dir: PathBuf) -> Pending<()> {
        on_pool(|| Ok(rustix::fs::syncfs(fs::File::open(dir)?)?))
    }

    fn remove(&self, file: PathBuf) -> Pending<()> {
        on_pool(|| fs::remove_file(file))
    }

    fn remove_dir(&self, dir: PathBuf) -> Pending<()> {
        on_pool(|| fs::remove_dir_all(dir))
    }
}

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

    fn is_nameless(&self) -> Pending<bool> {
        self.call(|file| Ok(file.metadata()?.nlink() == 0))
    }
}
