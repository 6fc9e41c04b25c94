//! A directory as the daemon uses it. Every error names its file, and work that finds the disk full
//! draws on the ballast.

mod ballast;
mod file;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use rustix::io::Errno;
use tokio::time::Instant;

pub use self::ballast::Ballast;
pub use self::file::File;
use super::error::is_full;
use super::{BLOCK, Disk, DiskError, Entry, Mode, NameChange, Pending, Sharing, SyncPoint};
use crate::base::metrics::DiskStats;

/// The suffix of a temporary file that is about to replace another.
pub const TEMP_SUFFIX: &str = "tmp";
/// The space that a filesystem may need beside the bytes themselves, for a name or a map of
/// extents.
const METADATA_BYTES: u64 = 2 * BLOCK as u64;

/// How much of the ballast some work may use when the disk is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpacePriority {
    /// Work that can wait, and may use none of the ballast: producers' records, and their
    /// compaction.
    Ordinary,
    /// Offset commits and segment rolls, which may use half of the ballast.
    Maintenance,
    /// Start-up and the records that decide deletions, which may use all of the ballast.
    Critical,
}

/// A directory on a back end, given by its absolute path. Other paths are relative to it.
#[derive(Clone)]
pub struct Volume {
    disk: Rc<dyn Disk>,
    root: Rc<Path>,
    stats: Arc<DiskStats>,
    ballast: Option<Arc<Ballast>>,
    /// How much of the ballast this volume's calls may use, and those of the files that it opens.
    priority: SpacePriority,
}

impl Volume {
    pub fn new(disk: Rc<dyn Disk>, root: &Path) -> Self {
        let priority = SpacePriority::Maintenance;
        Self { disk, root: root.into(), stats: Arc::default(), ballast: None, priority }
    }

    /// Has the volume count its syncs and errors in `stats`.
    pub fn with_stats(self, stats: Arc<DiskStats>) -> Self {
        Self { stats, ..self }
    }

    /// Has the volume draw on `ballast` when the disk is full.
    pub fn with_ballast(self, ballast: Arc<Ballast>) -> Self {
        Self { ballast: Some(ballast), ..self }
    }

    /// The same volume, for work of another priority.
    pub fn with_priority(&self, priority: SpacePriority) -> Self {
        Self { priority, ..self.clone() }
    }

    /// The same volume, with its root at the subdirectory `dir`.
    pub fn within(&self, dir: &str) -> Self {
        Self { root: self.path(dir).into(), ..self.clone() }
    }

    /// The same volume without a ballast, for work on the ballast's own file.
    fn without_ballast(&self) -> Self {
        Self { ballast: None, ..self.clone() }
    }

    /// Whether the disk has been found full, and ordinary work is being refused.
    pub fn is_full(&self) -> bool {
        self.ballast.as_ref().is_some_and(|ballast| ballast.is_depleted())
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The absolute form of `path`, as an operator would type it.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub async fn open(&self, path: &str, mode: Mode) -> Result<File, DiskError> {
        let failed = self.failed(if mode.create { "create" } else { "open" }, path);
        File::open(self, self.path(path), mode).await.map_err(failed)
    }

    /// Like [`Self::list`], but a missing directory counts as an empty one.
    pub async fn list_if_exists(&self, dir: &str) -> Result<Vec<Entry>, DiskError> {
        Ok(none_if_missing(self.list(dir).await)?.unwrap_or_default())
    }

    pub async fn exists(&self, file: &str) -> Result<bool, DiskError> {
        Ok(none_if_missing(self.open(file, Mode::BUFFERED).await)?.is_some())
    }

    /// Makes the directory itself and any missing ancestor. [`Self::sync_root`] makes that durable.
    pub async fn create_root(&self) -> Result<(), DiskError> {
        let mut missing = Vec::new();
        for dir in self.root.ancestors() {
            match self.disk.list(dir.into()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => missing.push(dir),
                _ => break,
            }
        }
        for dir in missing.into_iter().rev() {
            let created = self.disk.change_name(dir.into(), NameChange::CreateDir).await;
            tolerate(created, ErrorKind::AlreadyExists)
                .map_err(|cause| DiskError::new("create", dir, cause))?;
        }
        Ok(())
    }

    /// Makes the directory's own name durable. It syncs every ancestor, since whoever made them may
    /// not have. An ancestor that we may not read, or whose filesystem has no syncs, was not made
    /// by us and is skipped.
    pub async fn sync_root(&self) -> Result<(), DiskError> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        for dir in
            self.root.ancestors().skip(1).filter(|_| self.disk.should_sync(SyncPoint::RootName))
        {
            let synced = self.disk.sync_dir(dir.into()).await;
            [PermissionDenied, InvalidInput, ReadOnlyFilesystem]
                .into_iter()
                .fold(synced, tolerate)
                .map_err(|cause| DiskError::new("sync", dir, cause))?;
        }
        Ok(())
    }

    /// The entries of `dir`, sorted by name.
    pub async fn list(&self, dir: &str) -> Result<Vec<Entry>, DiskError> {
        let mut entries = self.disk.list(self.path(dir)).await.map_err(self.failed("list", dir))?;
        entries.sort_unstable();
        Ok(entries)
    }

    /// What may still be written to the volume's filesystem.
    pub async fn usable_bytes(&self) -> Result<u64, DiskError> {
        self.disk.usable_bytes(self.path("")).await.map_err(self.failed("examine", ""))
    }

    /// Creates a directory, or succeeds if it already exists.
    pub async fn create_dir(&self, dir: &str) -> Result<(), DiskError> {
        let created = self.add_name(dir, NameChange::CreateDir).await;
        tolerate(created, ErrorKind::AlreadyExists).map_err(self.failed("create", dir))
    }

    /// Makes the names in `dir` durable.
    pub async fn sync_dir(&self, dir: &str, point: SyncPoint) -> Result<(), DiskError> {
        if !self.disk.should_sync(point) {
            return Ok(());
        }
        self.timed(self.disk.sync_dir(self.path(dir))).await.map_err(self.failed("sync", dir))
    }

    /// Creates the file `to`, which shares its blocks with the file at the absolute path `from`.
    pub async fn share(&self, sharing: Sharing, from: &Path, to: &str) -> Result<(), DiskError> {
        let failed = |cause| DiskError::new("link", from, cause).counted(&self.stats);
        self.add_name(to, NameChange::ShareFrom(from.into(), sharing)).await.map_err(failed)
    }

    /// Removes a file, or succeeds if it is already gone.
    pub async fn remove(&self, file: &str) -> Result<(), DiskError> {
        let removed = self.disk.change_name(self.path(file), NameChange::RemoveFile).await;
        tolerate(removed, ErrorKind::NotFound).map_err(self.failed("remove", file))
    }

    /// Removes a directory with all that is in it, or succeeds if it is already gone.
    pub async fn remove_dir(&self, dir: &str) -> Result<(), DiskError> {
        let removed = self.disk.change_name(self.path(dir), NameChange::RemoveDir).await;
        tolerate(removed, ErrorKind::NotFound).map_err(self.failed("remove", dir))
    }

    pub async fn rename(&self, from: &str, to: &str) -> Result<(), DiskError> {
        let renamed = self.add_name(from, NameChange::RenameTo(self.path(to))).await;
        renamed.map_err(self.failed("rename", from))
    }

    /// Reads the whole of a small file.
    pub async fn read(&self, path: &str) -> Result<Bytes, DiskError> {
        let file = self.open(path, Mode::BUFFERED).await?;
        file.read(0..file.opened_len()).await
    }

    pub async fn read_if_exists(&self, path: &str) -> Result<Option<Bytes>, DiskError> {
        none_if_missing(self.read(path).await)
    }

    /// Gives a small file these contents, without syncing them.
    pub async fn write(&self, path: &str, contents: Bytes) -> Result<File, DiskError> {
        let file = self.open(path, Mode::BUFFERED.or_create()).await?;
        // A file that is cut to nothing gives up its block, and ext4 then writes it out on closing.
        if file.opened_len() > contents.len() as u64 {
            file.set_len(0).await?;
        }
        file.write(0, vec![contents]).await?;
        Ok(file)
    }

    /// Replaces a file durably. A crash leaves all of the old contents or all of the new.
    pub async fn replace(&self, path: &str, contents: Bytes) -> Result<(), DiskError> {
        let temp = format!("{path}.{TEMP_SUFFIX}");
        let written = async { self.write(&temp, contents).await?.sync(SyncPoint::TempFile).await };
        if let Err(error) = written.await {
            let _ = self.remove(&temp).await;
            return Err(error);
        }
        self.rename(&temp, path).await?;
        self.sync_parent(path, SyncPoint::Replacement).await
    }

    /// Makes the name `path` durable, by syncing the directory that holds it.
    pub async fn sync_parent(&self, path: &str, point: SyncPoint) -> Result<(), DiskError> {
        self.sync_dir(path.rsplit_once('/').map_or("", |(dir, _)| dir), point).await
    }

    /// Makes a change that adds a name to a directory, for which the directory may need space.
    async fn add_name(&self, path: &str, change: NameChange) -> io::Result<()> {
        let call = || self.disk.change_name(self.path(path), change.clone());
        self.allocate(self.priority, 0, call).await
    }

    /// Makes a call that may take `bytes` of disk space. While the disk is full, it releases more
    /// and more of the ballast and calls again, as far as `priority` allows.
    async fn allocate<T>(
        &self,
        priority: SpacePriority,
        bytes: u64,
        call: impl Fn() -> Pending<T>,
    ) -> io::Result<T> {
        let Some(ballast) = &self.ballast else { return call().await };
        if priority == SpacePriority::Ordinary && ballast.is_depleted() {
            return Err(Errno::NOSPC.into());
        }
        let mut wanted = bytes + METADATA_BYTES;
        loop {
            match call().await {
                Err(error) if is_full(&error) && ballast.release(self, priority, wanted).await => {
                    wanted = wanted.saturating_mul(2);
                }
                result => return result,
            }
        }
    }

    /// Awaits `sync`, and records how long it took.
    async fn timed<T>(&self, sync: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let _pending = self.stats.stall.begin();
        let outcome = sync.await;
        self.stats.syncs.observe_time(began.elapsed());
        outcome
    }

    /// Returns a function that turns the failure of `action` into an error, and counts it.
    fn failed(&self, action: &'static str, path: &str) -> impl FnOnce(io::Error) -> DiskError {
        move |cause| DiskError::new(action, &self.path(path), cause).counted(&self.stats)
    }
}

fn none_if_missing<T>(result: Result<T, DiskError>) -> Result<Option<T>, DiskError> {
    result.map(Some).or_else(|error| if error.is_missing() { Ok(None) } else { Err(error) })
}

/// Turns an error of the `harmless` kind into success.
fn tolerate(result: io::Result<()>, harmless: ErrorKind) -> io::Result<()> {
    result.or_else(|error| if error.kind() == harmless { Ok(()) } else { Err(error) })
}
