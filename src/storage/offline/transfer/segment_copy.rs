//! Copying a log's segments to a backup, less what the previous backup has.
//!
//! A closed segment that has not changed is linked from the previous backup. So is the segment that
//! was active then, and its new batches are appended to the shared file. That does the previous
//! backup no harm, because its checkpoint says that whatever lies past its end is not its own.
//! Every file is checked before it is linked, and one that fails is copied anew.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;

use super::copy::{self, CopyTarget, copy_batches, copy_verified, inconsistent, write_synced};
use super::link_snapshot::LinkSnapshot;
use super::staging::Staging;
use crate::base::{Offset, PartitionId};
use crate::disk::{BLOCK, File, Mode, Sharing, Volume};
use crate::kafka::format::batch::Header;
use crate::kafka::format::check::Flaw;
use crate::kafka::format::walker::BatchWalker;
use crate::kafka::format::{index, names};
use crate::storage::checkpoint::{Ending, SavedPartition};
use crate::storage::offline::repair::Progress;
use crate::storage::segment::{IndexKind, Segment};
use crate::storage::{PartitionSpec, StorageError};

/// The directory that is backed up.
#[derive(Clone, Copy)]
pub struct BackupSource<'a> {
    pub volume: &'a Volume,
    /// The links to read in place of the logs' own files, if the daemon is running.
    pub snapshot: Option<LinkSnapshot>,
}

/// What a backup has done with the logs.
#[derive(Default)]
pub struct CopySummary {
    pub partitions: usize,
    /// The size of all segments, whether they were copied or linked.
    pub bytes: u64,
    /// The bytes of segments and journals that had to be copied.
    pub copied_bytes: u64,
    /// The offsets that the previous backup has, and that now lie before their log's start.
    pub expired: BTreeMap<PartitionId, Range<Offset>>,
    /// The files of the previous backup that are damaged or missing.
    pub damaged: Vec<PathBuf>,
}

/// What all the logs of one backup share.
pub(super) struct CopyContext<'a> {
    pub source: BackupSource<'a>,
    pub staging: &'a Staging,
    pub progress: &'a dyn Progress,
    pub summary: RefCell<CopySummary>,
}

impl CopyContext<'_> {
    /// `saved` describes the log as it is to be copied, and `previous` as the previous backup has
    /// it.
    pub async fn copy_log(
        &self,
        shard: usize,
        spec: &PartitionSpec,
        saved: &SavedPartition,
        previous: Option<&SavedPartition>,
    ) -> Result<(), StorageError> {
        if saved.ending == Ending::Lost {
            let path = self.source.volume.path(&spec.name());
            return Err(inconsistent(path, "may lack records that a damaged journal held"));
        }
        self.staging.volume.create_dir(&spec.name()).await?;
        for segment in saved.log.segments() {
            let gaps = Bytes::new();
            let copy = SegmentCopy { context: self, shard, spec, saved, previous, segment, gaps };
            copy.run().await?;
        }
        self.staging.finish_partition(&spec.name(), spec.id, &spec.epochs, saved.log.start).await
    }

    /// Takes the outcome of reading the previous backup. Damage there is no error: it is noted in
    /// the summary, and `None` is returned.
    pub fn if_sound<T>(&self, read: Result<T, StorageError>) -> Result<Option<T>, StorageError> {
        match read {
            Err(error) if error.is_damage() => {
                self.summary.borrow_mut().damaged.extend(error.path().map(PathBuf::from));
                Ok(None)
            }
            read => read.map(Some),
        }
    }
}

/// The copy of one segment and its indexes.
struct SegmentCopy<'a> {
    context: &'a CopyContext<'a>,
    shard: usize,
    spec: &'a PartitionSpec,
    saved: &'a SavedPartition,
    previous: Option<&'a SavedPartition>,
    segment: &'a Segment,
    /// The contents of the segment's `.gaps` file, which say where its offsets may skip.
    gaps: Bytes,
}

impl SegmentCopy<'_> {
    async fn run(mut self) -> Result<(), StorageError> {
        let segment = self.segment;
        self.gaps = self.read_index(IndexKind::Gaps).await?;
        let closed = self.previous.map_or(&[][..], |previous| &previous.log.closed);
        let found = closed.binary_search_by_key(&segment.base, |closed| closed.base);
        let is_unchanged = found.is_ok_and(|at| closed[at] == *segment);

        let empty = Segment::empty(segment.base);
        let check = async |file: &File| self.check_batches(file, &empty, segment, None).await;
        if !(is_unchanged && self.reuse(names::LOG, segment.size.into(), check).await?) {
            self.copy_batches().await?;
        }
        let mut indexes = Vec::new();
        for kind in segment.index_kinds() {
            let digest = segment.indexes[kind];
            let check = async |file: &File| copy::read_open_index(file, digest).await.map(drop);
            if !(is_unchanged && self.reuse(kind.extension(), digest.bytes, check).await?) {
                indexes.push((self.path(kind.extension()), self.read_index(kind).await?));
            }
        }
        Ok(write_synced(&self.context.staging.volume, indexes).await?)
    }

    /// Links the previous backup's file, if that is `len` bytes long and passes `check`. Returns
    /// whether it did.
    async fn reuse(
        &self,
        extension: &str,
        len: u64,
        check: impl AsyncFnOnce(&File) -> Result<(), StorageError>,
    ) -> Result<bool, StorageError> {
        let checked = async {
            let file =
                self.context.staging.target.open(&self.path(extension), Mode::DIRECT).await?;
            if file.opened_len() != len {
                return Err(inconsistent(file.path(), "has the wrong length"));
            }
            check(&file).await
        };
        Ok(self.context.if_sound(checked.await)?.is_some() && self.link(extension).await)
    }

    /// Links the previous backup's active segment, if it is sound and is a prefix of `source`.
    /// Returns that segment as it was then, or `None` if nothing was linked.
    async fn reuse_prefix(&self, source: &File) -> Result<Option<Segment>, StorageError> {
        let origin = |of: &Segment| (of.base, of.first_append, of.has_gaps(), of.tombstones_expire);
        let Some(previous) = self.previous else { return Ok(None) };
        let before = *previous.log.active();
        let has_grown = origin(&before) == origin(self.segment) && before.size <= self.segment.size;
        if previous.ending != Ending::Copied || !has_grown {
            return Ok(None);
        }
        let end = u64::from(before.size);
        let tail = end.saturating_sub(u64::from(before.largest_batch).max(BLOCK as u64))..end;
        let checked = async {
            let file =
                self.context.staging.target.open(&self.path(names::LOG), Mode::DIRECT).await?;
            self.check_batches(&file, &Segment::empty(before.base), &before, None).await?;
            Ok(file.read(tail.clone()).await?)
        };
        let Some(previous_tail) = self.context.if_sound(checked.await)? else { return Ok(None) };
        // Compaction, or a broker that was restored from an older backup, would not have left the
        // same last batch at the same position.
        let is_prefix = before == *self.segment || previous_tail == source.read(tail).await?;
        Ok((is_prefix && self.link(names::LOG).await).then_some(before))
    }

    /// Copies the `.log` file, or only its new end if the previous backup has the rest.
    async fn copy_batches(&self) -> Result<(), StorageError> {
        let volume = self.context.source.volume;
        let &Segment { base, size, .. } = self.segment;
        let path = self.path(names::LOG);
        // The operator knows the segment by its own name, and not by that of its link.
        let damaged =
            |position, what| StorageError::Damaged { path: volume.path(&path), position, what };
        let source = volume.open(&self.source_path(names::LOG).await?, Mode::DIRECT).await?;
        if source.opened_len() < size.into() {
            return Err(damaged(source.opened_len(), "it is cut short"));
        }
        // After a crash, only recovery can say how much of the active file belongs to the log.
        let is_end_known = base != self.saved.log.active().base || self.saved.ending.is_known();
        let end = if is_end_known { size.into() } else { source.opened_len() };
        let prefix = if is_end_known { self.reuse_prefix(&source).await? } else { None };
        let prefix = prefix.unwrap_or(Segment::empty(base));
        let added_bytes = end - u64::from(prefix.size);
        self.context.summary.borrow_mut().copied_bytes += added_bytes;
        let target = CopyTarget::open(&self.context.staging.volume, &path, added_bytes).await?;
        match self.check_batches(&source, &prefix, self.segment, Some(&target)).await {
            Err(StorageError::Damaged { position, what, .. }) => Err(damaged(position, what)),
            checked => checked,
        }?;
        copy_verified(&source, size.into()..end, Some(&target), |_| true).await?;
        Ok(target.finish(end).await?)
    }

    /// Checks the batches that the segment gained between two of its states, and writes them to
    /// `target`. That includes each batch's offset and leader epoch, which its CRC does not cover.
    async fn check_batches(
        &self,
        file: &File,
        before: &Segment,
        after: &Segment,
        target: Option<&CopyTarget>,
    ) -> Result<(), StorageError> {
        let mut walker = BatchWalker::new(before.size.into(), before.next..after.next);
        let mut position = before.size;
        let mut next = before.next;
        let mut first_flaw = None;
        let check = |header: &Header, _: &[u8]| {
            let expected = || index::after_gap(&self.gaps, after.base, position).unwrap_or(next);
            if self.gaps != index::UNLISTED_GAPS && header.base_offset != expected() {
                first_flaw.get_or_insert((position.into(), Flaw::Offset));
            } else if !self.spec.epochs.agrees_with(header) {
                first_flaw.get_or_insert((position.into(), Flaw::LeaderEpoch));
            }
            position = position + header.size();
            next = header.last_offset().next();
        };
        let progress = self.context.progress;
        let flaw =
            copy_batches(file, after.size.into(), target, &mut walker, progress, check).await?;
        let flaw = first_flaw.or(flaw.map(|flaw| (walker.position, flaw)));
        let Some((position, flaw)) = flaw else { return Ok(()) };
        Err(StorageError::Damaged { path: file.path().into(), position, what: flaw.text() })
    }

    async fn read_index(&self, kind: IndexKind) -> Result<Bytes, StorageError> {
        let path = self.source_path(kind.extension()).await?;
        let digest = self.segment.indexes[kind];
        copy::read_index(self.context.source.volume, &path, digest).await
    }

    /// Links a file of the previous backup. Returns `false` if that fails, since some filesystems
    /// have no hard links.
    async fn link(&self, extension: &str) -> bool {
        let Staging { target, volume } = self.context.staging;
        let path = self.path(extension);
        volume.share(Sharing::HardLink, &target.path(&path), &path).await.is_ok()
    }

    /// Where one of the segment's files is to be read from.
    async fn source_path(&self, extension: &str) -> Result<String, StorageError> {
        let BackupSource { volume, snapshot } = self.context.source;
        let base = self.segment.base;
        if let Some(snapshot) = snapshot {
            return Ok(snapshot.file((self.shard, self.spec.id), base, extension));
        }
        // A compaction's swap that has been decided may have yet to rename the file.
        let path = self.path(extension);
        let cleaned = names::cleaned(&path);
        let is_swapped = self.saved.swapping.as_ref().is_some_and(|bases| bases.contains(&base));
        Ok(if is_swapped && volume.exists(&cleaned).await? { cleaned } else { path })
    }

    fn path(&self, extension: &str) -> String {
        names::segment_path(&self.spec.name(), self.segment.base, extension)
    }
}
