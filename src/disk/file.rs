//! An open file, whose transfers are whole or fail.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};

use super::{AlignedBuf, BLOCK, DiskError, Handle, Mode, SECTOR, SpacePriority, SyncPoint, Volume};

/// Linux's `IOV_MAX`.
const MAX_PIECES: usize = 1024;

pub struct File {
    handle: Box<dyn Handle>,
    path: PathBuf,
    opened_len: u64,
    direct: bool,
    volume: Volume,
}

impl File {
    pub(super) fn new(
        volume: Volume,
        (path, mode): (PathBuf, Mode),
        handle: Box<dyn Handle>,
        opened_len: u64,
    ) -> Self {
        Self { handle, path, opened_len, direct: mode.direct, volume }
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

    /// The same, with zeros for each block that the device cannot read.
    pub async fn read_what_is_left(&self, range: Range<u64>) -> Result<Bytes, DiskError> {
        match self.read(range.clone()).await {
            Err(error) if error.is_bad_medium() => {}
            read => return read,
        }
        let mut bytes = Vec::new();
        for at in range.clone().step_by(BLOCK) {
            let end = range.end.min(at + BLOCK as u64);
            match self.read(at..end).await {
                Err(error) if error.is_bad_medium() => {
                    bytes.resize((end - range.start) as usize, 0)
                }
                read => bytes.extend_from_slice(&read?),
            }
        }
        Ok(bytes.into())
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
            buf = match read.await {
                Ok(buf) => buf,
                // The buffer has gone with the call, so all of it is read again.
                Err(error) if is_passing(&error) => {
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

    /// Writes all of `pieces`, end to end.
    pub async fn write(&self, at: u64, pieces: Vec<Bytes>) -> Result<(), DiskError> {
        let _pending = self.volume.stats.stall.begin();
        self.write_all(at, pieces, false).await
    }

    /// Writes all of `pieces`, and returns once they would survive a power cut.
    pub async fn write_durably(
        &self,
        at: u64,
        pieces: Vec<Bytes>,
        barrier: SyncPoint,
    ) -> Result<(), DiskError> {
        self.volume.timed(self.write_all(at, pieces, self.volume.disk.heeds(barrier))).await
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
            let written = self.volume.allocating(self.volume.need, bytes, write).await;
            let mut written = match written {
                Ok(0) => Err(ErrorKind::WriteZero.into()),
                Err(error) if is_passing(&error) => continue,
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

    pub async fn sync(&self, barrier: SyncPoint) -> Result<(), DiskError> {
        if !self.volume.disk.heeds(barrier) {
            return Ok(());
        }
        self.volume.timed(self.handle.sync()).await.map_err(self.failed("sync"))
    }

    /// Sets space aside, where the filesystem can.
    pub async fn reserve(&self, range: Range<u64>, need: SpacePriority) -> Result<(), DiskError> {
        self.try_reserve(range, need).await.map(drop)
    }

    /// Also says whether the filesystem knows the request.
    pub(super) async fn try_reserve(
        &self,
        range: Range<u64>,
        need: SpacePriority,
    ) -> Result<bool, DiskError> {
        let reserve = || self.handle.reserve(range.clone());
        loop {
            match self.volume.allocating(need, range.end - range.start, reserve).await {
                Ok(()) => return Ok(true),
                Err(error) if is_passing(&error) => {}
                Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(false),
                Err(error) => return Err(self.failed("reserve space in")(error)),
            }
        }
    }

    /// The space that it takes, with what is reserved and without its holes.
    pub(super) async fn allocated_bytes(&self) -> Result<u64, DiskError> {
        self.handle.allocated_bytes().await.map_err(self.failed("examine"))
    }

    pub async fn set_len(&self, len: u64) -> Result<(), DiskError> {
        self.handle.set_len(len).await.map_err(self.failed("set the length of"))
    }

    pub async fn is_nameless(&self) -> Result<bool, DiskError> {
        self.handle.is_nameless().await.map_err(self.failed("examine"))
    }

    fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> DiskError {
        move |cause| DiskError::new(action, &self.path, cause).counted(&self.volume.stats)
    }
}

/// The call did nothing, and may simply be made again.
fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
}
