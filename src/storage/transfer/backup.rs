//! Copying the logs of a data directory, less what the last backup has.
//!
//! A closed segment that has not changed is linked from that backup. So is its active one, which is
//! then added to: its checkpoint says that whatever lies past its end is not its own.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use super::pump::{Twin, pump, read_index, walk};
use super::{Pins, Staging, checkpoints, each_partition, read_all, saved_logs};
use crate::disk::{BLOCK, File, Mode, Sharing, Volume};
use crate::format::batch::Header;
use crate::format::walker::Walker;
use crate::format::{Offset, names};
use crate::storage::audit::Progress;
use crate::storage::checkpoint::{Ending, Saved};
use crate::storage::log::{IndexKind, Segment};
use crate::storage::{PartitionId, Spec, StorageError, layout};

/// Said of a target. The original may have been restored from an older backup.
pub const AHEAD: &str =
    "is ahead of the directory that is to be backed up; give an empty directory";

/// The directory that is backed up.
#[derive(Clone, Copy)]
pub struct Original<'a> {
    pub volume: &'a Volume,
    /// If its daemon is running: what that has pinned, and on how many shards.
    pub pinned: Option<(Pins, usize)>,
}

pub struct Backup<'a> {
    original: Original<'a>,
    target: &'a Volume,
    previous: BTreeMap<PartitionId, Saved>,
    progress: &'a dyn Progress,
    pub partitions: usize,
    /// Of all its segments.
    pub bytes: u64,
    /// Of segments and journals.
    pub copied_bytes: Cell<u64>,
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
        let (previous, partitions, bytes, copied_bytes) = Default::default();
        Self { original, target, previous, progress, partitions, bytes, copied_bytes }
    }

    /// Copies the partitions in `specs`, and puts `staging`, which has the catalog, in the place of the
    /// previous backup. `outgoing` are the directories of that one's partitions.
    pub async fn take(
        &mut self,
        specs: &BTreeMap<PartitionId, Spec>,
        (staging, outgoing): (Staging, BTreeSet<String>),
    ) -> Result<(), StorageError> {
        if !outgoing.is_empty() {
            self.previous = saved_logs(self.target).await?;
        }
        let mut shards = match self.original {
            Original { volume, pinned: None } => checkpoints(volume).await?,
            Original { volume, pinned: Some((pins, shards)) } => {
                read_all(volume, (0..shards).map(|shard| pins.checkpoint(shard))).await?
            }
        };
        for checkpoint in &mut shards {
            checkpoint.partitions.retain(|id, _| specs.contains_key(id));
            if let Some((id, _)) =
                checkpoint.partitions.iter().find(|(id, it)| self.is_behind(id, it))
            {
                let path = self.target.path(&specs[id].name());
                return Err(StorageError::Unexpected { path, what: AHEAD });
            }
            self.partitions += checkpoint.partitions.len();
            self.bytes += checkpoint.partitions.values().map(Saved::size_bytes).sum::<u64>();
        }
        self.progress.expect(self.bytes);
        let logs = shards.iter().enumerate().flat_map(|(shard, checkpoint)| {
            checkpoint.partitions.iter().map(move |(id, saved)| (shard, &specs[id], saved))
        });
        let copy = async |(shard, spec, saved): (usize, &Spec, &Saved)| {
            let log = Log { shard, spec, dir: spec.name(), saved, staged: &staging.volume };
            self.copy_log(&log).await?;
            staging.describe((&log.dir, spec.id), (&spec.epochs, saved.start)).await
        };
        each_partition(logs, copy).await?;
        for (shard, checkpoint) in shards.iter_mut().enumerate() {
            if checkpoint.partitions.values().all(|it| it.ending.is_known()) {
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
        staging.commit(shards, outgoing).await
    }

    /// After a crash, a log may go on past its recorded end.
    fn is_behind(&self, id: &PartitionId, saved: &Saved) -> bool {
        let end = |it: &Saved| it.progress.active.segment.next;
        saved.ending.is_known() && self.previous.get(id).is_some_and(|it| end(it) > end(saved))
    }

    async fn copy_whole(&self, path: &str, staged: &Volume) -> Result<(), StorageError> {
        let from = self.original.volume.open(path, Mode::DIRECT).await?;
        let twin = Twin::open(staged, path, from.opened_len()).await?;
        pump((&from, 0..from.opened_len()), Some(&twin), |_| true).await?;
        self.copied_bytes.update(|bytes| bytes + from.opened_len());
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
        let previous = self.previous.get(&log.spec.id);
        let entries = match previous {
            Some(_) => self.target.list_if_there(&log.dir).await?,
            None => Vec::new(),
        };
        let len_before = |base, extension| {
            let name = names::segment_file(base, extension);
            entries[entries.binary_search_by(|it| it.name.cmp(&name)).ok()?].len
        };
        for segment @ &Segment { base, size, indexes, .. } in log.saved.segments() {
            let is_unchanged = previous.is_some_and(|Saved { closed, .. }| {
                closed
                    .binary_search_by_key(&base, |it| it.base)
                    .is_ok_and(|at| closed[at] == *segment)
            });
            let keep = async |extension, len| {
                is_unchanged
                    && len_before(base, extension) == Some(len)
                    && self.link(log, base, extension).await
            };
            if keep(names::LOG, size.into()).await {
                self.progress.advance(size.into());
            } else {
                let front = previous.filter(|it| it.ending == Ending::Copied);
                let front = front.map(|it| &it.progress.active.segment);
                let is_whole = |it: &&Segment| len_before(base, names::LOG) >= Some(it.size.into());
                self.copy_segment(log, segment, front.filter(is_whole)).await?;
            }
            for kind in segment.index_kinds() {
                if !keep(kind.extension(), indexes[kind as usize].bytes).await {
                    self.copy_index(log, segment, kind).await?;
                }
            }
        }
        Ok(())
    }

    /// `before` is the active segment of the previous backup.
    async fn copy_segment(
        &self,
        log: &Log<'_>,
        segment @ &Segment { base, next, size, .. }: &Segment,
        before: Option<&Segment>,
    ) -> Result<(), StorageError> {
        let path = names::segment_path(&log.dir, base, names::LOG);
        let from = self.source_of(log, base, names::LOG).await?;
        let from = self.original.volume.open(&from, Mode::DIRECT).await?;
        if from.opened_len() < size.into() {
            let (path, position) = (from.path().into(), from.opened_len());
            return Err(StorageError::Damaged { path, position, what: "it is cut short" });
        }
        // After a crash, recovery has yet to say how much of the rest is the log's.
        let runs_on =
            base == log.saved.progress.active.segment.base && !log.saved.ending.is_known();
        let end = if runs_on { from.opened_len() } else { size.into() };
        let mut walker = Walker::new(0, base..next);
        if let Some(before) = before.filter(|_| !runs_on)
            && self.is_front_of((before, &path), (segment, &from)).await?
            && self.link(log, base, names::LOG).await
        {
            walker = Walker::new(before.size.into(), before.next..next);
            self.progress.advance(walker.position);
        }
        self.copied_bytes.update(|bytes| bytes + end - walker.position);
        let twin = Twin::open(log.staged, &path, end - walker.position).await?;
        let (mut position, mut misdated) = (walker.position, None);
        let check_epoch = |header: &Header, _: &[u8]| {
            let is_wrong = header.leader_epoch != log.spec.epochs.at(header.base_offset);
            misdated = misdated.or(is_wrong.then_some(position));
            position += header.size() as u64;
        };
        let flaw =
            walk((&from, size.into()), Some(&twin), (&mut walker, self.progress), check_epoch)
                .await?;
        let misdated = misdated.map(|at| (at, "a batch has the wrong leader epoch"));
        if let Some((position, what)) = misdated.or(flaw.map(|it| (walker.position, it.text()))) {
            return Err(StorageError::Damaged {
                path: self.original.volume.path(&path),
                position,
                what,
            });
        }
        pump((&from, size.into()..end), Some(&twin), |_| true).await?;
        Ok(twin.finish(end).await?)
    }

    /// Whether `segment` has only grown since it was `before`. Compaction, or a broker that was restored
    /// from an older backup, would not have left the same last batch at the same position.
    async fn is_front_of(
        &self,
        (before, path): (&Segment, &str),
        (segment, file): (&Segment, &File),
    ) -> Result<bool, StorageError> {
        let origin = |it: &Segment| (it.base, it.first_append, it.has_gaps(), it.tombstones_expire);
        if origin(before) != origin(segment) || before.size > segment.size {
            return Ok(false);
        } else if before == segment {
            return Ok(true);
        }
        let end = u64::from(before.size);
        let last = end.saturating_sub(u64::from(before.largest_batch).max(BLOCK as u64))..end;
        let kept = self.target.open(path, Mode::DIRECT).await?.read(last.clone()).await?;
        Ok(kept == file.read(last).await?)
    }

    async fn copy_index(
        &self,
        log: &Log<'_>,
        segment: &Segment,
        kind: IndexKind,
    ) -> Result<(), StorageError> {
        let from = self.source_of(log, segment.base, kind.extension()).await?;
        let entries = read_index((self.original.volume, &from), segment, kind).await?;
        let path = names::segment_path(&log.dir, segment.base, kind.extension());
        Ok(log.staged.write(&path, entries).await.map(drop)?)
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
        if let Some((pins, _)) = self.original.pinned {
            return Ok(pins.file((log.shard, log.spec.id), base, extension));
        }
        // A swap that has been decided may have yet to rename the file.
        let path = names::segment_path(&log.dir, base, extension);
        let cleaned = names::cleaned(&path);
        let is_swapped = log.saved.swapping.as_ref().is_some_and(|it| it.contains(&base));
        Ok(if is_swapped && self.original.volume.exists(&cleaned).await? { cleaned } else { path })
    }
}
