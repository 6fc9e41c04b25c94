//! All of the daemon's file I/O.
//!
//! A back end implements [`Disk`] and [`Handle`], one system call a method. Everyone else uses
//! [`Volume`] and [`File`], which finish short transfers and name the file in each error.
//!
//! Nothing is durable until it is synced: a file's bytes and length by [`Handle::sync`], and its
//! name by [`Disk::sync_dir`] on its directory. Whatever is created is for its owner alone.

mod aligned;
mod ballast;
mod blocking;
mod error;
mod file;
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
pub use ballast::{Ballast, SpacePriority};
pub use blocking::Blocking;
pub use error::DiskError;
pub use file::File;
pub use lock::Lock;
#[cfg(any(test, fuzzing))]
pub use simulated::Simulated;
#[cfg(test)]
pub use simulated::{Call, Faults};
pub use space::Space;
pub use sync_point::SyncPoint;
pub use uring::Uring;
pub use volume::{DRAFT, Volume};

/// What a device writes atomically, at the least.
const SECTOR: usize = 512;

/// An operation under way. Dropping it cancels nothing: the back end keeps the buffers and the
/// descriptor until the kernel is done with them.
pub type Pending<T> = LocalBoxFuture<'static, io::Result<T>>;

pub trait Disk {
    /// Also gives the file's length.
    fn open(&self, path: PathBuf, mode: Mode) -> Pending<(Box<dyn Handle>, u64)>;
    /// Leaves out names that are not UTF-8, since none of ours is.
    fn list(&self, dir: PathBuf) -> Pending<Vec<Entry>>;
    fn create_dir(&self, dir: PathBuf) -> Pending<()>;
    fn sync_dir(&self, dir: PathBuf) -> Pending<()>;
    fn rename(&self, from: PathBuf, to: PathBuf) -> Pending<()>;
    /// Makes the file `to`, which shares its blocks with `from`.
    fn share(&self, sharing: Sharing, from: PathBuf, to: PathBuf) -> Pending<()>;
    fn remove(&self, file: PathBuf) -> Pending<()>;
    /// With all that is in it. A symbolic link is removed, not followed.
    fn remove_dir(&self, dir: PathBuf) -> Pending<()>;
    /// Asked before each sync. Only the simulated disk ever says no.
    fn heeds(&self, _: SyncPoint) -> bool {
        true
    }
}

/// An open file. If it is direct, positions, lengths and addresses are multiples of [`BLOCK`].
pub trait Handle {
    /// Appends up to `len` bytes to `buf`.
    fn read(&self, at: u64, len: usize, buf: AlignedBuf) -> Pending<AlignedBuf>;
    /// Gives the count written. With `durable`, those bytes and no others are also synced.
    fn write(&self, at: u64, pieces: Vec<Bytes>, durable: bool) -> Pending<usize>;
    /// On `Ok`, what completed before this call survives a power cut.
    fn sync(&self) -> Pending<()>;
    /// Sets space aside without changing the length.
    fn reserve(&self, range: Range<u64>) -> Pending<()>;
    /// Also gives back what was reserved beyond `len`.
    fn set_len(&self, len: u64) -> Pending<()>;
    /// Whether its last name has been removed.
    fn is_nameless(&self) -> Pending<bool>;
    /// The space that it takes, with what is reserved and without its holes.
    fn allocated_bytes(&self) -> Pending<u64>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Two names for one file.
    HardLink,
    /// Two files, until either is written.
    Reflink,
}

#[derive(Clone, Copy, Debug)]
pub struct Mode {
    /// Past the page cache, where the filesystem allows it.
    pub direct: bool,
    /// Made if it is missing. An existing file keeps its contents.
    pub create: bool,
}

impl Mode {
    pub const DIRECT: Self = Self { direct: true, create: false };
    pub const BUFFERED: Self = Self { direct: false, create: false };

    pub const fn or_create(self) -> Self {
        Self { create: true, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub name: String,
    /// `None` for anything but a file.
    pub len: Option<u64>,
}
