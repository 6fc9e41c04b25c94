//! Copying the logs of a data directory, less what the last backup has.
//!
//! A closed segment that has not changed is linked from that backup. So is its active one, which is
//! then added to: its checkpoint says that whatever lies past its end is not its own. Every file is
//! checked before it is linked, and one that fails is copied anew.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;

use super::check::SegmentCheck;
use super::copy::{CopyTarget, pump, read_index, write_synced};
use super::{LinkSnapshot, Staging, checkpoints, each_partition, read_all, saved_logs};
use crate::base::{Offset, PartitionId};
use crate::disk::{BLOCK, File, Mode, Sharing, Volume};
use crate::kafka::format::names;
use crate::storage::checkpoint::{Checkpoint, Ending, Saved};
use crate::storage::offline::repair::{Audit, Progress, Report};
use crate::storage::segment::{IndexKind, Segment};
use crate::storage::{Spec, StorageError, layout};

/// Said of a target. The original may have been restored from an older backup.
pub const AHEAD: &str =
    "is ahead of the directory that is to be backed up; give an empty directory";

/// The directory that is backed up.
#[derive(Clone, Copy)]
pub struct Original<'a> {
    pub volume: &'a Volume,
    /// If its daemon is running: what that has pinned, and on how many shards.
    pub pinned: Option<LinkSnapshot>,
}

pub struct Backup<'a> {
    original: Original<'a>,
    target: &'a Volume,
    previous: BTreeMap<PartitionId, Saved>,
    progress: &'a dyn Progress,
    copied: RefCell<Copied>,
}

/// What a backup has done.
#[derive(Default)]
pub struct Copied {
    pub partitions: usize,
    /// Of all its segments.
    pub bytes: u64,
    /// Of segments and journals.
    pub copied_bytes: u64,
    /// The offsets that the previous backup has, and that now lie before their log's start.
    pub expired: BTreeMap<PartitionId, Range<Offset>>,
    /// The files of the previous backup that are damaged or missing.
    pub damaged: Vec<PathBuf>,
}

/// One partition on its way.
struct Log<'a> {
    shard: usize,
    spec: &'a Spec,
    dir: String,
    saved: &'a Saved,
    staged: &'a Volume,
}

impl<'a> Backup<'a> {
    pub fn new(original: Original<'a>, target: &'a Volume, progress: &'a dyn Progress) -> Self {
        Self { original, target, previous: BTreeMap::new(), progress, copied: RefCell::default() }
    }

    /// Copies the partitions in `specs`, and puts `staging`, which has the catalog, in the place of the
    /// previous backup. `outgoing` are the directories of that one's partitions.
    pub async fn take(
        mut self,
        specs: &BTreeMap<PartitionId, Spec>,
        (staging, outgoing): (Staging, BTreeSet<String>),
    ) -> Result<Copied, StorageError> {
        if !outgoing.is_empty() {
            let previous = saved_logs(self.target).await;
            self.previous = self.if_sound(previous)?.unwrap_or_default();
        }
        let mut shards = match self.original {
            Original { volume, pinned: None } => checkpoints(volume).await?,
            Original { volume, pinned: Some(pins) } => {
                read_all(volume, (0..pins.shards).map(|shard| pins.checkpoint(shard))).await?
            }
        };
        for checkpoint in &mut shards {
            checkpoint.partitions.retain(|id, _| specs.contains_key(id));
            for (id, saved) in &checkpoint.partitions {
                self.compare(&specs[id], saved)?;
            }
        }
        self.progress.expect(self.copied.borrow().bytes);
        let logs = shards.iter().enumerate().flat_map(|(shard, checkpoint)| {
            checkpoint.partitions.iter().map(move |(id, saved)| (shard, &specs[id], saved))
        });
        let copy = async |(shard, spec, saved): (usize, &Spec, &Saved)| {
            let log = Log { shard, spec, dir: spec.name(), saved, staged: &staging.volume };
            self.copy_log(&log).await?;
            staging.finish_partition((&log.dir, spec.id), (&spec.epochs, saved.start)).await
        };
        each_partition(logs, copy).await?;
        let needs_recovery = !shards.iter().all(ends_are_known);
        for (shard, checkpoint) in shards.iter_mut().enumerate() {
            if ends_are_known(checkpoint) {
                checkpoint.journal_files = Default::default();
            }
            for &number in &checkpoint.journal_files.numbers {
                self.copy_whole(&layout::journal_file(shard, number), &staging.volume).await?;
            }
            for saved in checkpoint.partitions.values_mut() {
                saved.swapping = None;
                if saved.ending.is_known() {
                    saved.ending = Ending::Copied;
                }
            }
        }
        staging.store_checkpoints(shards).await?;
        if needs_recovery {
            self.verify(&staging.volume, specs).await?;
        }
        staging.commit(outgoing).await?;
        Ok(self.copied.into_inner())
    }

    /// Counts a log, and notes what it has lost since the previous backup.
    fn compare(&self, spec: &Spec, saved: &Saved) -> Result<(), StorageError> {
        let mut copied = self.copied.borrow_mut();
        copied.partitions += 1;
        copied.bytes += saved.size_bytes();
        let Some(previous) = self.previous.get(&spec.id) else { return Ok(()) };
        let end = |it: &Saved| it.progress.active.segment.next;
        // After a crash, a log may go on past its recorded end.
        if saved.ending.is_known() && end(previous) > end(saved) {
            return Err(StorageError::Unexpected {
                path: self.target.path(&spec.name()),
                what: AHEAD,
            });
        }
        let expired = previous.start..saved.start.min(end(previous));
        if !expired.is_empty() {
            copied.expired.insert(spec.id, expired);
        }
        Ok(())
    }

    /// The journals of a killed broker, and the ends of its logs, are copied unchecked, since only
    /// recovery can tell how much of them counts. So that copy gets the checks of `sapwood verify`.
    async fn verify(
        &self,
        staged: &Volume,
        specs: &BTreeMap<PartitionId, Spec>,
    ) -> Result<(), StorageError> {
        let mut report = Report::default();
        Audit::take(staged, specs, &mut report, self.progress).await?;
        let Some(damage) = report.damage.first() else { return Ok(()) };
        let file = damage.path.strip_prefix(staged.root()).unwrap_or(&damage.path);
        let path = self.original.volume.root().join(file);
        Err(StorageError::Unexpected { path, what: "is damaged" })
    }

    /// Takes the outcome of reading the previous backup. Damage there is noted, and is no error.
    fn if_sound<T>(&self, read: Result<T, StorageError>) -> Result<Option<T>, StorageError> {
        let path = match read {
            Ok(found) => return Ok(Some(found)),
            Err(StorageError::Damaged { path, .. } | StorageError::Unexpected { path, .. }) => path,
            Err(StorageError::Disk(error)) if !error.is_shortage() => error.path().into(),
            Err(error) => return Err(error),
        };
        self.copied.borrow_mut().damaged.push(path);
        Ok(None)
    }

    async fn copy_whole(&self, path: &str, staged: &Volume) -> Result<(), StorageError> {
        let from = self.original.volume.open(path, Mode::DIRECT).await?;
        let twin = CopyTarget::open(staged, path, from.opened_len()).await?;
        pump((&from, 0..from.opened_len()), Some(&twin), |_| true).await?;
        self.copied.borrow_mut().copied_bytes += from.opened_len();
        Ok(twin.finish(from.opened_len()).await?)
    }

    async fn copy_log(&self, log: &Log<'_>) -> Result<(), StorageError> {
        if log.saved.ending == Ending::Lost {
            let what = "may lack records that a damaged journal held";
            return Err(StorageError::Unexpected {
                path: self.original.volume.path(&log.dir),
                what,
            });
        }
        log.staged.create_dir(&log.dir).await?;
        for segment in log.saved.segments() {
            let check = SegmentCheck {
                base: segment.base,
                epochs: &log.spec.epochs,
                gaps: self.read_index(log, segment, IndexKind::Gaps).await?,
                progress: self.progress,
            };
            let is_unchanged =
                self.previous.get(&log.spec.id).is_some_and(|Saved { closed, .. }| {
                    let found = closed.binary_search_by_key(&segment.base, |it| it.base);
                    found.is_ok_and(|at| closed[at] == *segment)
                });
            if !(is_unchanged && self.keep_closed(log, segment, &check).await?) {
                self.copy_segment(log, segment, &check).await?;
            }
            let mut indexes = Vec::new();
            for kind in segment.index_kinds() {
                if !(is_unchanged && self.keep_index(log, segment, kind).await?) {
                    let path = names::segment_path(&log.dir, segment.base, kind.extension());
                    indexes.push((path, self.read_index(log, segment, kind).await?));
                }
            }
            write_synced(log.staged, indexes).await?;
        }
        Ok(())
    }

    /// Links a closed segment of the previous backup, if that is sound. Says whether it has.
    async fn keep_closed(
        &self,
        log: &Log<'_>,
        segment: &Segment,
        check: &SegmentCheck<'_>,
    ) -> Result<bool, StorageError> {
        let checked = async {
            let kept = self.open_kept(log, segment.base, names::LOG, segment.size.into()).await?;
            check.between(&kept, &Segment::empty(segment.base), segment, None).await
        };
        Ok(self.if_sound(checked.await)?.is_some()
            && self.link(log, segment.base, names::LOG).await)
    }

    /// The same, for one of its indexes.
    async fn keep_index(
        &self,
        log: &Log<'_>,
        segment: &Segment,
        kind: IndexKind,
    ) -> Result<bool, StorageError> {
        let (base, extension) = (segment.base, kind.extension());
        let checked = async {
            self.open_kept(log, base, extension, segment.indexes[kind as usize].bytes).await?;
            read_index(
                (self.target, &names::segment_path(&log.dir, base, extension)),
                segment,
                kind,
            )
            .await
        };
        Ok(self.if_sound(checked.await)?.is_some() && self.link(log, base, extension).await)
    }

    /// Opens a file of the previous backup that should be `len` bytes long.
    async fn open_kept(
        &self,
        log: &Log<'_>,
        base: Offset,
        extension: &str,
        len: u64,
    ) -> Result<File, StorageError> {
        let path = names::segment_path(&log.dir, base, extension);
        let file = self.target.open(&path, Mode::DIRECT).await?;
        if file.opened_len() != len {
            return Err(StorageError::Unexpected {
                path: file.path().into(),
                what: "has the wrong length",
            });
        }
        Ok(file)
    }

    /// Links the previous backup's active segment, if it is sound and `segment` has only grown since.
    /// Gives the segment as it was then. `original` is its file.
    async fn keep_front(
        &self,
        log: &Log<'_>,
        (segment, original): (&Segment, &File),
        check: &SegmentCheck<'_>,
    ) -> Result<Option<Segment>, StorageError> {
        let origin = |it: &Segment| (it.base, it.first_append, it.has_gaps(), it.tombstones_expire);
        let previous = self.previous.get(&log.spec.id).filter(|it| it.ending == Ending::Copied);
        let Some(before) = previous.map(|it| it.progress.active.segment) else { return Ok(None) };
        if origin(&before) != origin(segment) || before.size > segment.size {
            return Ok(None);
        }
        let end = u64::from(before.size);
        let last = end.saturating_sub(u64::from(before.largest_batch).max(BLOCK as u64))..end;
        let checked = async {
            let path = names::segment_path(&log.dir, before.base, names::LOG);
            let kept = self.target.open(&path, Mode::DIRECT).await?;
            check.between(&kept, &Segment::empty(before.base), &before, None).await?;
            Ok(kept.read(last.clone()).await?)
        };
        let Some(kept_end) = self.if_sound(checked.await)? else { return Ok(None) };
        // Compaction, or a broker that was restored from an older backup, would not have left the same
        // last batch at the same position.
        let is_front = before == *segment || kept_end == original.read(last).await?;
        Ok((is_front && self.link(log, before.base, names::LOG).await).then_some(before))
    }

    async fn copy_segment(
        &self,
        log: &Log<'_>,
        segment @ &Segment { base, size, .. }: &Segment,
        check: &SegmentCheck<'_>,
    ) -> Result<(), StorageError> {
        let path = names::segment_path(&log.dir, base, names::LOG);
        // The operator knows the segment by its own name, and not by that of its pin.
        let damaged = |position, what| StorageError::Damaged {
            path: self.original.volume.path(&path),
            position,
            what,
        };
        let from = self.source_of(log, base, names::LOG).await?;
        let from = self.original.volume.open(&from, Mode::DIRECT).await?;
        if from.opened_len() < size.into() {
            return Err(damaged(from.opened_len(), "it is cut short"));
        }
        // After a crash, recovery has yet to say how much of the rest is the log's.
        let runs_on =
            base == log.saved.progress.active.segment.base && !log.saved.ending.is_known();
        let end = if runs_on { from.opened_len() } else { size.into() };
        let front =
            if runs_on { None } else { self.keep_front(log, (segment, &from), check).await? };
        let front = front.unwrap_or(Segment::empty(base));
        let added_bytes = end - u64::from(front.size);
        self.copied.borrow_mut().copied_bytes += added_bytes;
        let twin = CopyTarget::open(log.staged, &path, added_bytes).await?;
        match check.between(&from, &front, segment, Some(&twin)).await {
            Err(StorageError::Damaged { position, what, .. }) => {
                return Err(damaged(position, what));
            }
            checked => checked?,
        }
        pump((&from, size.into()..end), Some(&twin), |_| true).await?;
        Ok(twin.finish(end).await?)
    }

    /// From the original.
    async fn read_index(
        &self,
        log: &Log<'_>,
        segment: &Segment,
        kind: IndexKind,
    ) -> Result<Bytes, StorageError> {
        let from = self.source_of(log, segment.base, kind.extension()).await?;
        read_index((self.original.volume, &from), segment, kind).await
    }

    /// Says whether it could. Some filesystems have no links.
    async fn link(&self, log: &Log<'_>, base: Offset, extension: &str) -> bool {
        let path = names::segment_path(&log.dir, base, extension);
        log.staged.share(Sharing::HardLink, &self.target.path(&path), &path).await.is_ok()
    }

    async fn source_of(
        &self,
        log: &Log<'_>,
        base: Offset,
        extension: &str,
    ) -> Result<String, StorageError> {
        if let Some(pins) = self.original.pinned {
            return Ok(pins.file((log.shard, log.spec.id), base, extension));
        }
        // A swap that has been decided may have yet to rename the file.
        let path = names::segment_path(&log.dir, base, extension);
        let cleaned = names::cleaned(&path);
        let is_swapped = log.saved.swapping.as_ref().is_some_and(|it| it.contains(&base));
        Ok(if is_swapped && self.original.volume.exists(&cleaned).await? { cleaned } else { path })
    }
}

fn ends_are_known(checkpoint: &Checkpoint) -> bool {
    checkpoint.partitions.values().all(|saved| saved.ending.is_known())
}
