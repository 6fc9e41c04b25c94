//! The reads and writes that import, backup and export share. A copy is pipelined: the next chunk
//! is read while the last one is checked and written.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::link_snapshot::LinkSnapshot;
use crate::base::PartitionId;
use crate::disk::{AlignedBuf, BLOCK, DiskError, File, Mode, SyncPoint, Volume};
use crate::kafka::format::batch::{HEADER_BYTES, Header};
use crate::kafka::format::check::Flaw;
use crate::kafka::format::walker::BatchWalker;
use crate::storage::StorageError;
use crate::storage::checkpoint::{Checkpoint, SavedPartition};
use crate::storage::layout::{MANIFEST, Run};
use crate::storage::offline::repair::Progress;
use crate::storage::segment::Digest;
use crate::storage::state_log::StateLog;

pub const CHUNK_BYTES: u64 = 1 << 20;
/// A smaller copy goes through the page cache.
const MIN_DIRECT_BYTES: u64 = 1 << 20;
/// Each partition that is being copied has a few MiB of buffers.
const PARTITIONS_AT_ONCE: usize = 12;

/// Runs `work` on several partitions at a time. Returns the outcomes in any order, or the first
/// failure.
pub async fn each_partition<T, R, E>(
    partitions: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<R, E>,
) -> Result<Vec<R>, E> {
    let outcomes = stream::iter(partitions).map(|partition| work(partition));
    outcomes.buffer_unordered(PARTITIONS_AT_ONCE).try_collect().await
}

/// Reads each shard's checkpoint: those of `snapshot`, or else those that the stopped daemon left.
pub async fn checkpoints(
    volume: &Volume,
    snapshot: Option<LinkSnapshot>,
) -> Result<Vec<Checkpoint>, StorageError> {
    let run = match snapshot {
        Some(LinkSnapshot { shards, .. }) => Run { number: 0, shards },
        None => StateLog::<Run>::check(volume, MANIFEST).await?.0,
    };
    let mut checkpoints = Vec::new();
    for shard in 0..run.shards {
        let path = snapshot.map_or(run.checkpoint(shard), |snapshot| snapshot.checkpoint(shard));
        checkpoints.push(StateLog::check(volume, &path).await?.0);
    }
    Ok(checkpoints)
}

/// What the checkpoints of a stopped daemon, or of a backup, record about each log.
pub async fn saved_logs(
    volume: &Volume,
) -> Result<BTreeMap<PartitionId, SavedPartition>, StorageError> {
    Ok(checkpoints(volume, None).await?.into_iter().flat_map(|shard| shard.partitions).collect())
}

/// A file that is being filled with the same bytes as another, at the same positions.
pub struct CopyTarget(File);

impl CopyTarget {
    /// Opens or creates the file, keeping what it has, in order to add `bytes` to it.
    pub async fn open(volume: &Volume, path: &str, bytes: u64) -> Result<Self, DiskError> {
        let mode = if bytes >= MIN_DIRECT_BYTES { Mode::DIRECT } else { Mode::BUFFERED };
        Ok(Self(volume.open(path, mode.or_create()).await?))
    }

    /// Cuts the file to `len`, since it was written in whole blocks, and syncs it.
    pub async fn finish(self, len: u64) -> Result<(), DiskError> {
        self.0.set_len(len).await?;
        self.0.sync(SyncPoint::Staged).await
    }
}

/// Writes and syncs small files, given by path and contents. They go together so that a filesystem
/// with a journal can cover them with one commit.
///
/// Each file has a sync of its own, on the descriptor that wrote it. One `syncfs` at the end would
/// be quicker, but that does nothing on FUSE, and reports no errors before Linux 5.8.
pub async fn write_synced(
    volume: &Volume,
    files: impl IntoIterator<Item = (String, Bytes)>,
) -> Result<(), DiskError> {
    let write = async |(path, contents): (String, Bytes)| {
        volume.write(&path, contents).await?.sync(SyncPoint::Staged).await
    };
    try_join_all(files.into_iter().map(write)).await.map(drop)
}

/// Passes the bytes of `range` to `verify` a chunk at a time, until it returns `false`. Meanwhile
/// writes the blocks that hold them to `target`, if there is one.
pub async fn copy_verified(
    source: &File,
    range: Range<u64>,
    target: Option<&CopyTarget>,
    mut verify: impl FnMut(&[u8]) -> bool,
) -> Result<(), DiskError> {
    let read = async |at: u64| {
        if at >= range.end {
            return Ok(Bytes::new());
        }
        let len = (range.end - at).min(CHUNK_BYTES) as usize;
        let mut buf = source.fill(AlignedBuf::new(len), at, len).await?;
        buf.pad();
        Ok(buf.share())
    };
    let mut at = range.start - range.start % BLOCK as u64;
    let mut chunk = if range.is_empty() { Bytes::new() } else { read(at).await? };
    while !chunk.is_empty() {
        let end = range.end.min(at + CHUNK_BYTES);
        let write = async {
            let Some(CopyTarget(file)) = target else { return Ok(()) };
            file.write(at, vec![chunk.clone()]).await
        };
        let wanted = range.start.saturating_sub(at) as usize..(end - at) as usize;
        let (written, next, is_sound) =
            tokio::join!(biased; write, read(end), async { verify(&chunk[wanted]) });
        written?;
        chunk = if is_sound { next? } else { Bytes::new() };
        at = end;
    }
    Ok(())
}

/// Checks the batches from the position of `walker` to `end`, passes each to `each`, and copies
/// them to `target`, if there is one. Returns the flaw at which `walker` stopped, if any.
pub async fn copy_batches(
    source: &File,
    end: u64,
    target: Option<&CopyTarget>,
    walker: &mut BatchWalker,
    progress: &dyn Progress,
    mut each: impl FnMut(&Header, &[u8]),
) -> Result<Option<Flaw>, DiskError> {
    let mut fed = Ok(());
    let copying = copy_verified(source, walker.position..end, target, |chunk| {
        progress.advance(chunk.len() as u64);
        fed = walker.feed(chunk, &mut each);
        fed.is_ok()
    });
    copying.await?;
    Ok(fed.and(walker.finish()).err())
}

/// Like [`copy_batches`], to the end of the file and without a copy.
pub async fn read_batches(
    file: &File,
    walker: &mut BatchWalker,
    each: impl FnMut(&Header, &[u8]),
) -> Result<Option<Flaw>, DiskError> {
    copy_batches(file, file.opened_len(), None, walker, &(), each).await
}

/// The header of the file's first batch, unchecked, or `None` if the file is too short for one.
pub async fn first_header(file: &File) -> Result<Option<Header>, DiskError> {
    Ok(Header::parse(&file.read(0..file.opened_len().min(HEADER_BYTES as u64)).await?))
}

/// The error for a flaw at which `walker` has stopped.
pub fn damage(file: &File, walker: &BatchWalker, flaw: Flaw) -> StorageError {
    StorageError::Damaged { path: file.path().into(), position: walker.position, what: flaw.text() }
}

/// The error for a file that as a whole is not what it should be.
pub fn inconsistent(path: impl Into<std::path::PathBuf>, what: &'static str) -> StorageError {
    StorageError::Inconsistent { path: path.into(), what }
}

/// Reads and checks as much of one of our own index files as `digest` covers. An index without
/// entries need not have a file.
pub async fn read_index(
    volume: &Volume,
    path: &str,
    digest: Digest,
) -> Result<Bytes, StorageError> {
    if digest.bytes == 0 {
        return Ok(Bytes::new());
    }
    read_open_index(&volume.open(path, Mode::DIRECT).await?, digest).await
}

pub async fn read_open_index(file: &File, digest: Digest) -> Result<Bytes, StorageError> {
    let entries = file.read(0..file.opened_len().min(digest.bytes)).await?;
    let mismatch = || inconsistent(file.path(), "does not match its checksum");
    (Digest::of(&entries) == digest).then_some(entries).ok_or_else(mismatch)
}
