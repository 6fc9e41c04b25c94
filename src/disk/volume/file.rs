//! An open file. Each read or write transfers all that was asked for, or fails with an error that
//! names the file.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};

use super::{SpacePriority, Volume};
use crate::disk::{AlignedBuf, BLOCK, DiskError, FileStat, Handle, Mode, SECTOR, SyncPoint};

/// The most pieces that one system call takes, which is Linux's `IOV_MAX`.
const MAX_PIECES: usize = 1024;

pub struct File {
    handle: Box<dyn Handle>,
    path: PathBuf,
    opened_len: u64,
    direct: bool,
    volume: Volume,
}

impl File {
    /// Opens the file at the absolute `path`. Callers use [`Volume::open`].
    pub(super) async fn open(volume: &Volume, path: PathBuf, mode: Mode) -> io::Result<Self> {
        let open = || volume.disk.open(path.clone(), mode);
        let create = || volume.allocate(volume.priority, 0, open);
        let (handle, opened_len) = if mode.create { create().await? } else { open().await? };
        Ok(Self { handle, path, opened_len, direct: mode.direct, volume: volume.clone() })
    }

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

    /// Like [`Self::read`], but returns zeros for each block that the device cannot read.
    pub async fn read_zeroing_bad_blocks(&self, range: Range<u64>) -> Result<Bytes, DiskError> {
        match self.read(range.clone()).await {
            Err(error) if error.is_media_error() => {}
            read => return read,
        }
        let mut bytes = Vec::new();
        for at in range.clone().step_by(BLOCK) {
            let end = range.end.min(at + BLOCK as u64);
            match self.read(at..end).await {
                Err(error) if error.is_media_error() => bytes.extend((at..end).map(|_| 0)),
                read => bytes.extend_from_slice(&read?),
            }
        }
        Ok(bytes.into())
    }

    /// Reads until `buf` holds at least `len` bytes, and possibly to the end of that block. The
    /// first byte of `buf` is the one at position `start` of the file.
    pub async fn fill(
        &self,
        mut buf: AlignedBuf,
        start: u64,
        len: usize,
    ) -> Result<AlignedBuf, DiskError> {
        while buf.len() < len {
            let had = buf.len();
            let read = self.handle.read(start + had as u64, len.next_multiple_of(BLOCK) - had, buf);
            buf = match read.await {
                Ok(buf) => buf,
                // The buffer has gone with the call, so all of it is read again.
                Err(error) if is_transient(&error) => {
                    buf = AlignedBuf::new(len);
                    continue;
                }
                Err(error) => return Err(self.failed("read")(error)),
            };
            // A direct read stops inside a sector only at the end of the file.
            let ended = buf.len() == had || (self.direct && !buf.len().is_multiple_of(SECTOR));
            if ended && buf.len() < len {
                return Err(self.failed("read")(ErrorKind::UnexpectedEof.into()));
            }
        }
        Ok(buf)
    }

    /// Writes all of `pieces` end to end, from position `at`. They are not durable until a sync.
    pub async fn write(&self, at: u64, pieces: Vec<Bytes>) -> Result<(), DiskError> {
        let _pending = self.volume.stats.stall.begin();
        self.write_all(at, pieces, false).await
    }

    /// Writes all of `pieces`, and returns once they would survive a power cut. This is one call
    /// with `RWF_DSYNC`, so it does not wait for the file's other writes.
    pub async fn write_durably(
        &self,
        at: u64,
        pieces: Vec<Bytes>,
        point: SyncPoint,
    ) -> Result<(), DiskError> {
        self.volume.timed(self.write_all(at, pieces, self.volume.disk.should_sync(point))).await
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
            let next = &pieces[..pieces.len().min(MAX_PIECES)];
            let bytes = next.iter().map(|piece| piece.len() as u64).sum();
            let write = || self.handle.write(at, next.to_vec(), durable);
            let mut written = match self.volume.allocate(self.volume.priority, bytes, write).await {
                Ok(0) => return Err(self.failed("write")(ErrorKind::WriteZero.into())),
                Err(error) if is_transient(&error) => continue,
                result => result.map_err(self.failed("write"))?,
            };
            at += written as u64;
            for piece in &mut pieces {
                let done = written.min(piece.len());
                piece.advance(done);
                written -= done;
            }
        }
    }

    /// Makes the writes that have completed durable, with `fdatasync`.
    pub async fn sync(&self, point: SyncPoint) -> Result<(), DiskError> {
        if !self.volume.disk.should_sync(point) {
            return Ok(());
        }
        self.volume.timed(self.handle.sync()).await.map_err(self.failed("sync"))
    }

    /// Allocates disk space for `range`, so that writing it cannot find the disk full. On a
    /// filesystem that cannot do that, this does nothing.
    pub async fn reserve(
        &self,
        range: Range<u64>,
        priority: SpacePriority,
    ) -> Result<(), DiskError> {
        self.try_reserve(range, priority).await.map(drop)
    }

    /// Like [`Self::reserve`], and returns false if the filesystem does not support it.
    pub(super) async fn try_reserve(
        &self,
        range: Range<u64>,
        priority: SpacePriority,
    ) -> Result<bool, DiskError> {
        let reserve = || self.handle.reserve(range.clone());
        loop {
            match self.volume.allocate(priority, range.end - range.start, reserve).await {
                Ok(()) => return Ok(true),
                Err(error) if is_transient(&error) => {}
                Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(false),
                Err(error) => return Err(self.failed("reserve space in")(error)),
            }
        }
    }

    pub(super) async fn stat(&self) -> Result<FileStat, DiskError> {
        self.handle.stat().await.map_err(self.failed("examine"))
    }

    pub async fn set_len(&self, len: u64) -> Result<(), DiskError> {
        self.handle.set_len(len).await.map_err(self.failed("set the length of"))
    }

    /// Whether the file's last name has been removed.
    pub async fn is_unlinked(&self) -> Result<bool, DiskError> {
        Ok(self.stat().await?.is_unlinked)
    }

    /// Returns a function that turns the failure of `action` into an error, and counts it.
    fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> DiskError {
        move |cause| DiskError::new(action, &self.path, cause).counted(&self.volume.stats)
    }
}

/// Whether the call did nothing, and may simply be made again.
fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
}
