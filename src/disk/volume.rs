//! The data directory as the daemon uses it: whole transfers, and errors that name their file.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use super::{AlignedBuf, BLOCK, Disk, DiskError, Entry, Handle, Mode, SECTOR};
use crate::metrics::DiskStats;

/// The suffix of a file that is about to replace another.
pub const DRAFT: &str = "tmp";
/// Linux's `IOV_MAX`.
const MAX_PIECES: usize = 1024;

/// A directory on a back end, given by its absolute path. Other paths are relative to it.
#[derive(Clone)]
pub struct Volume {
    disk: Rc<dyn Disk>,
    root: Rc<Path>,
    stats: Arc<DiskStats>,
}

impl Volume {
    pub fn new(disk: Rc<dyn Disk>, root: &Path) -> Self {
        Self { disk, root: root.into(), stats: Arc::default() }
    }

    pub fn counting_in(self, stats: Arc<DiskStats>) -> Self {
        Self { stats, ..self }
    }

    /// The path as an operator would type it.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub async fn open(&self, path: &str, mode: Mode) -> Result<File, DiskError> {
        let failed = self.failed(if mode.create { "create" } else { "open" }, path);
        let (path, stats) = (self.path(path), self.stats.clone());
        let (handle, opened_len) = self.disk.open(path.clone(), mode).await.map_err(failed)?;
        Ok(File { handle, path, opened_len, direct: mode.direct, stats })
    }

    pub async fn exists(&self, file: &str) -> Result<bool, DiskError> {
        match self.open(file, Mode::BUFFERED).await {
            Err(error) if error.is_missing() => Ok(false),
            opened => opened.map(|_| true),
        }
    }

    /// Makes the directory itself and any missing ancestor, durably.
    pub async fn create_root(&self) -> Result<(), DiskError> {
        let mut missing = Vec::new();
        for dir in self.root.ancestors() {
            match self.disk.list(dir.into()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => missing.push(dir),
                _ => break,
            }
        }
        for dir in missing.into_iter().rev() {
            let failed = |cause| DiskError::new("create", dir, cause);
            let created = self.disk.create_dir(dir.into()).await;
            tolerate(created, ErrorKind::AlreadyExists).map_err(failed)?;
            self.disk.sync_dir(dir.parent().unwrap_or(dir).into()).await.map_err(failed)?;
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
        let created = self.disk.create_dir(self.path(dir)).await;
        tolerate(created, ErrorKind::AlreadyExists).map_err(self.failed("create", dir))
    }

    pub async fn sync_dir(&self, dir: &str) -> Result<(), DiskError> {
        timed(&self.stats, self.disk.sync_dir(self.path(dir)))
            .await
            .map_err(self.failed("sync", dir))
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
        self.disk.rename(self.path(from), self.path(to)).await.map_err(self.failed("rename", from))
    }

    /// The whole of a small file.
    pub async fn read(&self, path: &str) -> Result<Bytes, DiskError> {
        let file = self.open(path, Mode::BUFFERED).await?;
        file.read(0..file.opened_len).await
    }

    /// Gives a small file these contents, without syncing them.
    pub async fn write(&self, path: &str, contents: Bytes) -> Result<File, DiskError> {
        let file = self.open(path, Mode::BUFFERED.or_create()).await?;
        if file.opened_len > 0 {
            file.set_len(0).await?;
        }
        file.write(0, vec![contents]).await?;
        Ok(file)
    }

    /// Replaces a file durably. A crash leaves all of the old contents or all of the new.
    pub async fn replace(&self, path: &str, contents: Bytes) -> Result<(), DiskError> {
        let draft = format!("{path}.{DRAFT}");
        self.write(&draft, contents).await?.sync().await?;
        self.rename(&draft, path).await?;
        self.sync_parent(path).await
    }

    pub async fn sync_parent(&self, path: &str) -> Result<(), DiskError> {
        self.sync_dir(path.rsplit_once('/').map_or("", |(dir, _)| dir)).await
    }

    fn failed(&self, action: &'static str, path: &str) -> impl FnOnce(io::Error) -> DiskError {
        move |cause| DiskError::new(action, &self.path(path), cause).counted(&self.stats)
    }
}

async fn timed<T>(stats: &DiskStats, sync: impl Future<Output = T>) -> T {
    let (began, _pending) = (Instant::now(), stats.stall.begin());
    let outcome = sync.await;
    stats.syncs.observe_time(began.elapsed());
    outcome
}

fn tolerate(result: io::Result<()>, harmless: ErrorKind) -> io::Result<()> {
    result.or_else(|error| if error.kind() == harmless { Ok(()) } else { Err(error) })
}

pub struct File {
    handle: Box<dyn Handle>,
    path: PathBuf,
    opened_len: u64,
    direct: bool,
    stats: Arc<DiskStats>,
}

impl File {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The length that the file had when it was opened.
    pub fn opened_len(&self) -> u64 {
        self.opened_len
    }

    /// Reads exactly `range`, which need not be aligned.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes, DiskError> {
        let skip = range.start as usize % BLOCK;
        let len = skip + (range.end - range.start) as usize;
        let buf = self.fill(AlignedBuf::new(len), range.start - skip as u64, len).await?;
        Ok(buf.share().slice(skip..len))
    }

    /// Reads until `buf`, whose first byte stands for the one at `start`, holds at least `len`.
    /// It may go on to the end of that block.
    pub async fn fill(
        &self,
        mut buf: AlignedBuf,
        start: u64,
        len: usize,
    ) -> Result<AlignedBuf, DiskError> {
        while buf.len() < len {
            let had = buf.len();
            let read = self.handle.read(start + had as u64, len.next_multiple_of(BLOCK) - had, buf);
            buf = read.await.map_err(self.failed("read"))?;
            // A direct read stops inside a sector only at the end of the file.
            let ended = buf.len() == had || (self.direct && !buf.len().is_multiple_of(SECTOR));
            if ended && buf.len() < len {
                return Err(self.failed("read")(ErrorKind::UnexpectedEof.into()));
            }
        }
        Ok(buf)
    }

    /// Writes all of `pieces`, end to end.
    pub async fn write(&self, at: u64, pieces: Vec<Bytes>) -> Result<(), DiskError> {
        let _pending = self.stats.stall.begin();
        self.write_all(at, pieces, false).await
    }

    /// Writes all of `pieces`, and returns once they would survive a power cut.
    pub async fn write_durably(&self, at: u64, pieces: Vec<Bytes>) -> Result<(), DiskError> {
        timed(&self.stats, self.write_all(at, pieces, true)).await
    }

    async fn write_all(
        &self,
        mut at: u64,
        mut pieces: Vec<Bytes>,
        durable: bool,
    ) -> Result<(), DiskError> {
        loop {
            pieces.retain(|piece| !piece.is_empty());
            if pieces.is_empty() {
                return Ok(());
            }
            let next = pieces[..pieces.len().min(MAX_PIECES)].to_vec();
            let mut written = match self.handle.write(at, next, durable).await {
                Ok(0) => Err(ErrorKind::WriteZero.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result,
            }
            .map_err(self.failed("write"))?;
            at += written as u64;
            for piece in &mut pieces {
                let done = written.min(piece.len());
                piece.advance(done);
                written -= done;
            }
        }
    }

    pub async fn sync(&self) -> Result<(), DiskError> {
        timed(&self.stats, self.handle.sync()).await.map_err(self.failed("sync"))
    }

    /// Sets space aside, where the filesystem can.
    pub async fn reserve(&self, range: Range<u64>) -> Result<(), DiskError> {
        let reserved = self.handle.reserve(range).await;
        tolerate(reserved, ErrorKind::Unsupported).map_err(self.failed("reserve space in"))
    }

    pub async fn set_len(&self, len: u64) -> Result<(), DiskError> {
        self.handle.set_len(len).await.map_err(self.failed("set the length of"))
    }

    pub async fn is_nameless(&self) -> Result<bool, DiskError> {
        self.handle.is_nameless().await.map_err(self.failed("examine"))
    }

    fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> DiskError {
        move |cause| DiskError::new(action, &self.path, cause).counted(&self.stats)
    }
}
