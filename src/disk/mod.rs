//! All of the daemon's file I/O.
//!
//! Callers use [`Volume`] for a directory and [`File`] for an open file. Those finish short
//! transfers, name the file in each error, and draw on the [`Ballast`] when the disk is full.
//! Below them is a back end, which implements [`Disk`] and [`Handle`]:
//!
//! | Back end | Used for |
//! |---|---|
//! | [`Uring`] | A shard's files, through the shard's own io_uring |
//! | [`Blocking`] | The control thread, commands, and shards that are refused a ring |
//! | `Simulated` | Tests. It lives in memory, and can fail calls and lose power |
//!
//! A produced batch ends its journey here. Storage's group commit calls [`File::write_durably`] on
//! the journal, or [`File::write`] and then [`File::sync`] on a segment. `uring.rs` turns each call
//! into a submission entry, and `ring.rs` gives that to the kernel.
//!
//! Nothing is durable until it is synced: a file's bytes and length by [`File::sync`], and its name
//! by [`Volume::sync_dir`] on its directory. Each sync is named by a [`SyncPoint`]. Files and
//! directories are created for their owner alone.

mod aligned;
mod blocking;
mod error;
mod lock;
pub mod permissions;
mod ring;
#[cfg(any(test, fuzzing))]
mod simulated;
mod space;
pub mod sync_point;
mod uring;
mod volume;

#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

pub use aligned::{AlignedBuf, BLOCK};
pub use blocking::Blocking;
pub use error::DiskError;
pub use lock::FileLock;
#[cfg(any(test, fuzzing))]
pub use simulated::Simulated;
#[cfg(test)]
pub use simulated::{DiskCall, Faults};
pub use space::Space;
pub use sync_point::SyncPoint;
pub use uring::Uring;
pub use volume::{Ballast, File, SpacePriority, TEMP_SUFFIX, Volume};

/// The smallest unit that a device writes atomically.
const SECTOR: usize = 512;

/// An operation under way. Dropping it cancels nothing: the back end keeps the buffers and the
/// descriptor until the kernel is done with them.
pub type Pending<T> = LocalBoxFuture<'static, io::Result<T>>;

/// A back end's operations on paths, which are absolute.
pub trait Disk {
    /// Opens a file, and returns it with its length.
    fn open(&self, path: PathBuf, mode: Mode) -> Pending<(Box<dyn Handle>, u64)>;
    /// Lists a directory. Names that are not UTF-8 are left out, since none of ours is.
    fn list(&self, dir: PathBuf) -> Pending<Vec<Entry>>;
    /// Makes, moves or removes the name `path`.
    fn change_name(&self, path: PathBuf, change: NameChange) -> Pending<()>;
    /// On `Ok`, the changes to the names in `dir` that completed before this call are durable.
    fn sync_dir(&self, dir: PathBuf) -> Pending<()>;
    /// What may still be written to the filesystem that holds `dir`.
    fn usable_bytes(&self, dir: PathBuf) -> Pending<u64> {
        Box::pin(async { Ok(Space::of(dir).await?.usable_bytes) })
    }
    /// Whether to make the sync at this point. Only the simulated disk ever says no, to prove that
    /// the tests notice a missing sync.
    fn should_sync(&self, _: SyncPoint) -> bool {
        true
    }
}

/// A back end's open file. With direct I/O, positions, lengths and addresses must be multiples of
/// [`BLOCK`]. A read or a write may transfer less than was asked for.
pub trait Handle {
    /// Appends up to `len` bytes from position `at` to `buf`.
    fn read(&self, at: u64, len: usize, buf: AlignedBuf) -> Pending<AlignedBuf>;
    /// Writes `pieces` end to end, and returns how many bytes were written. With `durable`, those
    /// bytes and no others are also synced.
    fn write(&self, at: u64, pieces: Vec<Bytes>, durable: bool) -> Pending<usize>;
    /// On `Ok`, the writes that completed before this call survive a power cut.
    fn sync(&self) -> Pending<()>;
    /// Allocates disk space for `range` without changing the file's length.
    fn reserve(&self, range: Range<u64>) -> Pending<()>;
    /// Sets the file's length, and gives back the space that was reserved beyond it.
    fn set_len(&self, len: u64) -> Pending<()>;
    fn stat(&self) -> Pending<FileStat>;
}

/// What [`Disk::change_name`] does to a path.
#[derive(Clone)]
pub enum NameChange {
    CreateDir,
    /// Moves the file or directory to this path. It replaces a file that is there.
    RenameTo(PathBuf),
    /// Creates the file, sharing its blocks with the existing file at this path.
    ShareFrom(PathBuf, Sharing),
    RemoveFile,
    /// Removes the directory with all that is in it. A symbolic link is removed, not followed.
    RemoveDir,
}

pub struct FileStat {
    /// The disk space that the file takes, including what is reserved and excluding its holes.
    pub allocated_bytes: u64,
    /// Whether the file's last name has been removed.
    pub is_unlinked: bool,
}

/// How a new file shares its blocks with an existing one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Two names for one file.
    HardLink,
    /// Two files, which share each block until one of them writes it.
    Reflink,
}

/// How a file is opened.
#[derive(Clone, Copy, Debug)]
pub struct Mode {
    /// Whether to bypass the page cache with `O_DIRECT`, where the filesystem allows that.
    pub direct: bool,
    /// Whether to create the file if it is missing. An existing file keeps its contents.
    pub create: bool,
}

impl Mode {
    pub const DIRECT: Self = Self { direct: true, create: false };
    pub const BUFFERED: Self = Self { direct: false, create: false };

    pub const fn or_create(self) -> Self {
        Self { create: true, ..self }
    }
}

/// A name in a directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub name: String,
    /// A file's length, or `None` for a directory or anything else.
    pub len: Option<u64>,
}
