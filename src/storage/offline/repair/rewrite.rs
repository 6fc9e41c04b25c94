//! Carrying out a case. Its segments are written under `.cleaned` names, the checkpoint records the
//! swap, and then they are renamed.

use bytes::Bytes;

use super::Progress;
use super::aborts::{StandIns, Witness};
use super::infer::described_start;
use super::partition_plan::{Job, PartitionPlan};
use super::segment_plan::{Reach, SegmentPlan, Step};
use crate::base::{Offset, PartitionId, Timestamp};
use crate::disk::{DiskError, File, Mode, SyncPoint, Volume};
use crate::kafka::format::batch::Batch;
use crate::kafka::format::names;
use crate::kafka::format::readability::{Readability, ReadabilityCheck};
use crate::storage::aside::Aside;
use crate::storage::checkpoint::{Checkpoint, Ending, Saved};
use crate::storage::recovery::settle_swap;
use crate::storage::segment::files::Files;
use crate::storage::segment::window::{STEP_BYTES, parts};
use crate::storage::segment::{Active, Segment};
use crate::storage::write::writer::Writer;
use crate::storage::{StorageError, layout};

impl PartitionPlan {
    /// Leaves the directory with the log's own segments, under their own names.
    pub async fn prepare(
        &mut self,
        volume: &Volume,
        checkpoint: &mut Checkpoint,
        now: Timestamp,
    ) -> Result<(), StorageError> {
        if self.is_guess && self.jobs.is_empty() {
            checkpoint.partitions.remove(&self.partition.id);
            return Ok(());
        }
        volume.create_dir(&self.partition.name).await?;
        volume.sync_dir("", SyncPoint::PartitionName).await?;
        for job in &mut self.jobs {
            let path = self.partition.path(job.record.base, names::LOG);
            if self.is_guess {
                promote(volume, &job.source.path).await?;
            }
            if let Some(gaps_path) = &job.gaps_path {
                promote(volume, gaps_path).await?;
            }
            job.source.path = path;
        }
        for path in &self.strays {
            self.aside(now, layout::file_name(path)).move_there(volume, path).await?;
        }
        self.settle(volume, checkpoint).await
    }

    pub async fn settle(
        &self,
        volume: &Volume,
        checkpoint: &mut Checkpoint,
    ) -> Result<(), StorageError> {
        if let Some(saved) = checkpoint.partitions.get_mut(&self.partition.id) {
            settle_swap(volume, &self.partition, saved).await?;
            saved.swapping = None;
        }
        Ok(())
    }

    /// Writes the drafts, and puts their swap in `checkpoint`.
    pub async fn rewrite(
        &self,
        volume: &Volume,
        checkpoint: &mut Checkpoint,
        now: Timestamp,
        progress: &dyn Progress,
    ) -> Result<(), StorageError> {
        let (Some(saved), Some(first)) =
            (checkpoint.partitions.get_mut(&self.partition.id), self.jobs.first())
        else {
            return Ok(());
        };
        let mut swapped = first.record.base..first.record.base;
        for job in &self.jobs {
            let segment = self.rewrite_segment(volume, job, saved, now, progress).await?;
            swapped.end = segment.next;
            saved.closed.retain(|it| it.base != segment.base);
            saved.closed.extend((segment.next > segment.base).then_some(segment));
            saved.closed.sort_by_key(|it| it.base);
            if job.source.reach != Reach::Closed {
                self.start_segment(volume, segment.next).await?;
                saved.progress.active = Active::after(segment.next, &saved.progress.transactions);
                (saved.held, saved.ending) = (Vec::new(), Ending::Exact);
            }
        }
        if self.is_guess {
            let start = described_start(volume, &self.partition).await.unwrap_or_default();
            saved.start = start.clamp(swapped.start, swapped.end);
        }
        saved.swapping = Some(swapped);
        Ok(volume.sync_dir(&self.partition.name, SyncPoint::CleanedNames).await?)
    }

    async fn rewrite_segment(
        &self,
        volume: &Volume,
        job @ Job { record, source, changes_log, batches, .. }: &Job,
        saved: &mut Saved,
        now: Timestamp,
        progress: &dyn Progress,
    ) -> Result<Segment, StorageError> {
        let (base, config) = (record.base, self.partition.log.borrow().config.clone());
        let mut outline = SegmentPlan::of(volume, source, &saved.held).await?;
        let mut aside = self.aside(now, &names::segment_file(base, "damaged"));
        let path = self.partition.cleaned_path(base, names::LOG);
        let mut draft = if *changes_log { Some(Draft::create(volume, &path).await?) } else { None };
        let (mut rebuilt, mut found) = (Active::after(base, &saved.progress.transactions), 0);
        rebuilt.segment.open_from = rebuilt.segment.open_from.min(record.open_from);
        let mut witness = Witness::call(volume, self, job).await?;
        let mut readability = ReadabilityCheck::default();
        let (mut stand_ins, mut is_done) = (StandIns::new(record.next), false);
        while !is_done {
            let step = outline.next().await?;
            is_done = step.is_none();
            found += u64::from(matches!(step, Some(Step::Keep(_) | Step::Mend(_))));
            let known = (&witness, &saved.progress.transactions);
            let batches = match step {
                Some(Step::Keep(batch) | Step::Mend(batch) | Step::Replay(batch)) => {
                    match readability.of(&batch) {
                        Readability::Readable => vec![stand_ins.screen(batch)],
                        Readability::Repackable(repacked) => {
                            aside.add(volume, batch.to_bytes()).await?;
                            vec![repacked]
                        }
                        Readability::Unreadable => {
                            aside.add(volume, batch.to_bytes()).await?;
                            stand_ins.fill(batch.header.offsets(), false, known)
                        }
                    }
                }
                Some(Step::Fill { offsets, may_hold_marker }) => {
                    stand_ins.fill(offsets, may_hold_marker, known)
                }
                Some(Step::Skip(offsets)) => stand_ins.fill(offsets, true, known),
                Some(Step::Drop { is_blank: true, .. }) => continue,
                Some(Step::Drop { bytes, .. }) => {
                    for part in parts(bytes) {
                        aside.add(volume, outline.salvage.window.read(part).await?).await?;
                    }
                    continue;
                }
                // Only the end of the log has offsets to spare.
                None if source.reach == Reach::Closed => break,
                None => stand_ins.abort_doomed(outline.next),
            };
            for mut batch in batches {
                batch.header.leader_epoch = self.partition.epochs.at(batch.header.base_offset);
                let (producers, transactions) =
                    (&mut saved.progress.producers, &mut saved.progress.transactions);
                rebuilt.note_aborted(match batch.header.base_offset < record.next {
                    true => witness.follow(&batch),
                    false => producers.follow(transactions, &batch.header, &batch.records, now),
                });
                rebuilt.append(&batch.header, config.index_interval_bytes);
                progress.advance(batch.size() as u64);
                if let Some(draft) = &mut draft {
                    draft.add(batch).await?;
                }
            }
        }
        if found != *batches {
            let what = "does not read the same each time; copy the directory to a sound disk";
            return Err(StorageError::Unexpected { path: volume.path(&source.path), what });
        }
        match &mut draft {
            Some(draft) => draft.finish().await?,
            // A kill may have left its end unsynced, and the journal is about to be given up.
            None => volume.open(&source.path, Mode::DIRECT).await?.sync(SyncPoint::Cleaned).await?,
        }
        rebuilt.skip_to(outline.next.max(rebuilt.segment.next));
        rebuilt.index_max_timestamp();

        let (pending, mut segment) = (rebuilt.store_all(), rebuilt.segment);
        for kind in segment.index_kinds() {
            let (path, entries) =
                (self.partition.cleaned_path(base, kind.extension()), &pending[kind as usize]);
            volume
                .write(&path, entries.clone().into())
                .await?
                .sync(SyncPoint::CleanedIndex)
                .await?;
        }
        // Records of unknown age count as new, so that a repair never hastens a deletion.
        (segment.first_append, segment.last_append) = (record.first_append, record.last_append);
        if segment.next > record.next {
            segment.note_append(now);
        }
        Ok(Segment { tombstones_expire: record.tombstones_expire, ..segment })
    }

    /// Also removes the empty successor that an interrupted roll or repair has left.
    async fn start_segment(&self, volume: &Volume, base: Offset) -> Result<(), StorageError> {
        let last = self.jobs.last().map(|job| job.record.base);
        for entry in volume.list(&self.partition.name).await? {
            if Segment::parse_name(&entry.name).is_some_and(|(it, _)| Some(it) > last) {
                volume.remove(&format!("{}/{}", self.partition.name, entry.name)).await?;
            }
        }
        // Whatever is left of a segment without offsets is aside by now. Its name stays, since that
        // may be all that tells where the log ends.
        volume.write(&self.partition.path(base, names::LOG), Bytes::new()).await?;
        let files = Files::new(volume.clone(), 0);
        Ok(Writer::lock(&files, &self.partition).await?.create_segment(base).await?)
    }

    fn aside(&self, now: Timestamp, file: &str) -> Aside {
        let PartitionId { topic, index } = self.partition.id;
        Aside::new(now, format_args!("repair-{topic}-{index}-{file}"))
    }
}

/// Gives a `.cleaned` file its proper name, durably.
async fn promote(volume: &Volume, path: &str) -> Result<(), DiskError> {
    let Some(proper) = names::without_suffix(path, names::CLEANED) else { return Ok(()) };
    volume.open(path, Mode::BUFFERED).await?.sync(SyncPoint::Cleaned).await?;
    volume.rename(path, proper).await?;
    volume.sync_parent(path, SyncPoint::SwapSettled).await
}

struct Draft {
    file: File,
    written: u64,
    unwritten: Vec<u8>,
}

impl Draft {
    async fn create(volume: &Volume, path: &str) -> Result<Self, DiskError> {
        let file = volume.open(path, Mode::BUFFERED.or_create()).await?;
        Ok(Self { file, written: 0, unwritten: Vec::new() })
    }

    async fn add(&mut self, batch: Batch) -> Result<(), DiskError> {
        self.unwritten.extend(batch.header.to_bytes());
        self.unwritten.extend_from_slice(&batch.records);
        if self.unwritten.len() as u64 >= STEP_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn finish(&mut self) -> Result<(), DiskError> {
        self.flush().await?;
        self.file.sync(SyncPoint::Cleaned).await
    }

    async fn flush(&mut self) -> Result<(), DiskError> {
        let (at, bytes) = (self.written, Bytes::from(std::mem::take(&mut self.unwritten)));
        self.written += bytes.len() as u64;
        self.file.write(at, vec![bytes]).await
    }
}
