//! Moving a file's bytes past a check: the next piece is read while the last is checked and written.

use std::ops::Range;

use bytes::Bytes;
use futures_util::future::try_join_all;

use crate::disk::{AlignedBuf, BLOCK, DiskError, File, Mode, SyncPoint, Volume};
use crate::kafka::format::batch::{HEADER_BYTES, Header};
use crate::kafka::format::walker::{Flaw, Walker};
use crate::storage::StorageError;
use crate::storage::offline::repair::Progress;
use crate::storage::segment::{Digest, IndexKind, Segment};

pub const PIECE_BYTES: u64 = 1 << 20;
/// A smaller file goes through the page cache.
const DIRECT_FROM_BYTES: u64 = 1 << 20;

/// A file that is being filled with the same bytes as another, at the same positions.
pub struct CopyTarget {
    file: File,
}

impl CopyTarget {
    /// It keeps what it has. `bytes` are to be added.
    pub async fn open(volume: &Volume, path: &str, bytes: u64) -> Result<Self, DiskError> {
        let mode = if bytes >= DIRECT_FROM_BYTES { Mode::DIRECT } else { Mode::BUFFERED };
        Ok(Self { file: volume.open(path, mode.or_create()).await? })
    }

    pub async fn finish(self, len: u64) -> Result<(), DiskError> {
        self.file.set_len(len).await?;
        self.file.sync(SyncPoint::Staged).await
    }
}

/// Writes and syncs small files, given by path and contents. They go together so that a filesystem with
/// a journal can cover them with one commit.
///
/// Each file has a sync of its own, on the descriptor that wrote it. One `syncfs` at the end would be
/// quicker, but that does nothing on FUSE, and reports no errors before Linux 5.8.
pub async fn write_synced(
    volume: &Volume,
    files: impl IntoIterator<Item = (String, Bytes)>,
) -> Result<(), DiskError> {
    let write = async |(path, contents): (String, Bytes)| {
        volume.write(&path, contents).await?.sync(SyncPoint::Staged).await
    };
    try_join_all(files.into_iter().map(write)).await.map(drop)
}

/// Shows `look` the bytes of `range` until it says no, and writes the blocks that hold them to `twin`.
pub async fn pump(
    (from, range): (&File, Range<u64>),
    twin: Option<&CopyTarget>,
    mut look: impl FnMut(&[u8]) -> bool,
) -> Result<(), DiskError> {
    let read = async |at: u64| {
        if at >= range.end {
            return Ok(Bytes::new());
        }
        let len = (range.end - at).min(PIECE_BYTES) as usize;
        let mut buf = from.fill(AlignedBuf::new(len), at, len).await?;
        buf.pad();
        Ok(buf.share())
    };
    let mut at = range.start - range.start % BLOCK as u64;
    let mut piece = if range.is_empty() { Bytes::new() } else { read(at).await? };
    while !piece.is_empty() {
        let end = range.end.min(at + PIECE_BYTES);
        let write = async {
            let Some(twin) = twin else { return Ok(()) };
            twin.file.write(at, vec![piece.clone()]).await
        };
        let wanted = range.start.saturating_sub(at) as usize..(end - at) as usize;
        let (written, next, goes_on) =
            tokio::join!(biased; write, read(end), async { look(&piece[wanted]) });
        written?;
        (at, piece) = (end, if goes_on { next? } else { Bytes::new() });
    }
    Ok(())
}

/// The same, from where `walker` stands to `end`, batch by batch. Gives the flaw that stopped it.
pub async fn walk(
    (from, end): (&File, u64),
    twin: Option<&CopyTarget>,
    (walker, progress): (&mut Walker, &dyn Progress),
    mut each: impl FnMut(&Header, &[u8]),
) -> Result<Option<Flaw>, DiskError> {
    let mut fed = Ok(());
    let pumping = pump((from, walker.position..end), twin, |piece| {
        progress.advance(piece.len() as u64);
        fed = walker.feed(piece, &mut each);
        fed.is_ok()
    });
    pumping.await?;
    Ok(fed.and(walker.finish()).err())
}

pub async fn first_header(file: &File) -> Result<Option<Header>, DiskError> {
    Ok(Header::parse(&file.read(0..file.opened_len().min(HEADER_BYTES as u64)).await?))
}

pub fn damage(file: &File, walker: &Walker, flaw: Flaw) -> StorageError {
    StorageError::Damaged { path: file.path().into(), position: walker.position, what: flaw.text() }
}

/// As much of one of our own index files as the segment's record vouches for.
pub async fn read_index(
    (volume, path): (&Volume, &str),
    segment: &Segment,
    kind: IndexKind,
) -> Result<Bytes, StorageError> {
    let digest = segment.indexes[kind as usize];
    if digest.bytes == 0 {
        return Ok(Bytes::new());
    }
    let file = volume.open(path, Mode::DIRECT).await?;
    let entries = file.read(0..file.opened_len().min(digest.bytes)).await?;
    let what = "does not match its checksum";
    let wrong = || StorageError::Unexpected { path: volume.path(path), what };
    (Digest::of(&entries) == digest).then_some(entries).ok_or_else(wrong)
}
