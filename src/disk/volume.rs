//! The data directory as the daemon uses it. Errors name their file, and a full disk is met from the
//! ballast.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use rustix::io::Errno;
use tokio::time::Instant;

use super::{
    BLOCK, Ballast, Disk, DiskError, Entry, File, Mode, Pending, Sharing, SpacePriority, SyncPoint,
};
use crate::base::metrics::DiskStats;

/// The suffix of a file that is about to replace another.
pub const DRAFT: &str = "tmp";
/// What a filesystem may need beside the bytes themselves, for a name or a map of extents.
const METADATA_BYTES: u64 = 2 * BLOCK as u64;

/// A directory on a back end, given by its absolute path. Other paths are relative to it.
#[derive(Clone)]
pub struct Volume {
    pub(super) disk: Rc<dyn Disk>,
    root: Rc<Path>,
    pub(super) stats: Arc<DiskStats>,
    ballast: Option<Arc<Ballast>>,
    /// Of its own calls, and those of the files that it opens.
    pub(super) need: SpacePriority,
}

impl Volume {
    pub fn new(disk: Rc<dyn Disk>, root: &Path) -> Self {
        Self {
            disk,
            root: root.into(),
            stats: Arc::default(),
            ballast: None,
            need: SpacePriority::Upkeep,
        }
    }

    pub fn counting_in(self, stats: Arc<DiskStats>) -> Self {
        Self { stats, ..self }
    }

    pub fn drawing_on(self, ballast: Arc<Ballast>) -> Self {
        Self { ballast: Some(ballast), ..self }
    }

    pub fn with(&self, need: SpacePriority) -> Self {
        Self { need, ..self.clone() }
    }

    /// With its root at `dir`.
    pub fn within(&self, dir: &str) -> Self {
        Self { root: self.path(dir).into(), ..self.clone() }
    }

    /// For the ballast's own file.
    pub(super) fn plain(&self) -> Self {
        Self { ballast: None, ..self.clone() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The path as an operator would type it.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub async fn open(&self, path: &str, mode: Mode) -> Result<File, DiskError> {
        let failed = self.failed(if mode.create { "create" } else { "open" }, path);
        let path = self.path(path);
        let open = || self.disk.open(path.clone(), mode);
        let opened =
            if mode.create { self.allocating(self.need, 0, open).await } else { open().await };
        let (handle, len) = opened.map_err(failed)?;
        Ok(File::new(self.clone(), (path, mode), handle, len))
    }

    pub async fn list_if_there(&self, dir: &str) -> Result<Vec<Entry>, DiskError> {
        self.list(dir)
            .await
            .or_else(|error| if error.is_missing() { Ok(Vec::new()) } else { Err(error) })
    }

    pub async fn exists(&self, file: &str) -> Result<bool, DiskError> {
        match self.open(file, Mode::BUFFERED).await {
            Err(error) if error.is_missing() => Ok(false),
            opened => opened.map(|_| true),
        }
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
            let created = self.disk.create_dir(dir.into()).await;
            tolerate(created, ErrorKind::AlreadyExists)
                .map_err(|cause| DiskError::new("create", dir, cause))?;
        }
        Ok(())
    }

    /// Syncs every ancestor, since whoever made them may not have. One that we may not read, or
    /// whose filesystem has no syncs, is not of our making.
    pub async fn sync_root(&self) -> Result<(), DiskError> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        for dir in self.root.ancestors().skip(1).filter(|_| self.disk.heeds(SyncPoint::RootName)) {
            let synced = self.disk.sync_dir(dir.into()).await;
            [PermissionDenied, InvalidInput, ReadOnlyFilesystem]
                .into_iter()
                .fold(synced, tolerate)
                .map_err(|cause| DiskError::new("sync", dir, cause))?;
        }
        Ok(())
    }

    /// The entries of `dir`, by name.
    pub async fn list(&self, dir: &str) -> Result<Vec<Entry>, DiskError> {
        let mut entries = self.disk.list(self.path(dir)).await.map_err(self.failed("list", dir))?;
        entries.sort_unstable();
        Ok(entries)
    }

    /// Succeeds if it is already there.
    pub async fn create_dir(&self, dir: &str) -> Result<(), DiskError> {
        let created = self.allocating(self.need, 0, || self.disk.create_dir(self.path(dir))).await;
        tolerate(created, ErrorKind::AlreadyExists).map_err(self.failed("create", dir))
    }

    pub async fn sync_dir(&self, dir: &str, barrier: SyncPoint) -> Result<(), DiskError> {
        if !self.disk.heeds(barrier) {
            return Ok(());
        }
        self.timed(self.disk.sync_dir(self.path(dir))).await.map_err(self.failed("sync", dir))
    }

    pub async fn share(&self, sharing: Sharing, from: &Path, to: &str) -> Result<(), DiskError> {
        let share = || self.disk.share(sharing, from.into(), self.path(to));
        let failed = |cause| DiskError::new("link", from, cause).counted(&self.stats);
        self.allocating(self.need, 0, share).await.map_err(failed)
    }

    /// Succeeds if it is already gone.
    pub async fn remove(&self, file: &str) -> Result<(), DiskError> {
        let removed = self.disk.remove(self.path(file)).await;
        tolerate(removed, ErrorKind::NotFound).map_err(self.failed("remove", file))
    }

    /// With all that is in it. Succeeds if it is already gone.
    pub async fn remove_dir(&self, dir: &str) -> Result<(), DiskError> {
        let removed = self.disk.remove_dir(self.path(dir)).await;
        tolerate(removed, ErrorKind::NotFound).map_err(self.failed("remove", dir))
    }

    pub async fn rename(&self, from: &str, to: &str) -> Result<(), DiskError> {
        let rename = || self.disk.rename(self.path(from), self.path(to));
        self.allocating(self.need, 0, rename).await.map_err(self.failed("rename", from))
    }

    /// The whole of a small file.
    pub async fn read(&self, path: &str) -> Result<Bytes, DiskError> {
        let file = self.open(path, Mode::BUFFERED).await?;
        file.read(0..file.opened_len()).await
    }

    pub async fn read_if_there(&self, path: &str) -> Result<Option<Bytes>, DiskError> {
        match self.read(path).await {
            Err(error) if error.is_missing() => Ok(None),
            read => read.map(Some),
        }
    }

    /// Gives a small file these contents, without syncing them.
    pub async fn write(&self, path: &str, contents: Bytes) -> Result<File, DiskError> {
        let file = self.open(path, Mode::BUFFERED.or_create()).await?;
        if file.opened_len() > 0 {
            file.set_len(0).await?;
        }
        file.write(0, vec![contents]).await?;
        Ok(file)
    }

    /// Replaces a file durably. A crash leaves all of the old contents or all of the new.
    pub async fn replace(&self, path: &str, contents: Bytes) -> Result<(), DiskError> {
        let draft = format!("{path}.{DRAFT}");
        let drafted = async { self.write(&draft, contents).await?.sync(SyncPoint::Draft).await };
        if let Err(error) = drafted.await {
            let _ = self.remove(&draft).await;
            return Err(error);
        }
        self.rename(&draft, path).await?;
        self.sync_parent(path, SyncPoint::Replacement).await
    }

    pub async fn sync_parent(&self, path: &str, barrier: SyncPoint) -> Result<(), DiskError> {
        self.sync_dir(path.rsplit_once('/').map_or("", |(dir, _)| dir), barrier).await
    }

    /// Makes a call that may take `bytes` of the disk, and again for as long as that is full and the
    /// ballast gives way.
    pub(super) async fn allocating<T>(
        &self,
        need: SpacePriority,
        bytes: u64,
        call: impl Fn() -> Pending<T>,
    ) -> io::Result<T> {
        let Some(ballast) = &self.ballast else { return call().await };
        if need == SpacePriority::Ordinary && ballast.is_short() {
            return Err(Errno::NOSPC.into());
        }
        let mut wanted = bytes + METADATA_BYTES;
        loop {
            match call().await {
                Err(it) if super::error::is_full(&it) && ballast.give(self, need, wanted).await => {
                    wanted = wanted.saturating_mul(2);
                }
                result => return result,
            }
        }
    }

    pub(super) async fn timed<T>(&self, sync: impl Future<Output = T>) -> T {
        let (began, _pending) = (Instant::now(), self.stats.stall.begin());
        let outcome = sync.await;
        self.stats.syncs.observe_time(began.elapsed());
        outcome
    }

    fn failed(&self, action: &'static str, path: &str) -> impl FnOnce(io::Error) -> DiskError {
        move |cause| DiskError::new(action, &self.path(path), cause).counted(&self.stats)
    }
}

fn tolerate(result: io::Result<()>, harmless: ErrorKind) -> io::Result<()> {
    result.or_else(|error| if error.kind() == harmless { Ok(()) } else { Err(error) })
}
