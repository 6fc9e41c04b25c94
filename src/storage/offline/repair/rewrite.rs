//! Carries out a [`PartitionPlan`], in three steps with a write of the checkpoint between them.
//!
//! 1. `prepare` moves stray files aside, and finishes any swap that was under way.
//! 2. `rewrite` writes the repaired segments under `.cleaned` names, and records their swap.
//! 3. `finish_swap` renames them into place.

use bytes::Bytes;

use super::Repairer;
use super::aborts::AbortTracker;
use super::append_clock::AppendClock;
use super::infer::start_by_epoch_file;
use super::partition_plan::{PartitionPlan, SegmentJob};
use super::segment_plan::{EndRule, SegmentPlan, Step};
use crate::base::{Offset, PartitionId, Timestamp};
use crate::disk::{DiskError, File, Mode, SyncPoint, Volume};
use crate::kafka::format::batch::Batch;
use crate::kafka::format::names;
use crate::kafka::format::readability::{Readability, ReadabilityCheck};
use crate::storage::aside::AsideWriter;
use crate::storage::checkpoint::{Checkpoint, Ending, SavedPartition};
use crate::storage::partition::Files;
use crate::storage::partition::writer::Writer;
use crate::storage::recovery::finish_swap;
use crate::storage::segment::Segment;
use crate::storage::segment::window::{STEP_BYTES, parts};
use crate::storage::{Refusal, StorageError, layout};

impl PartitionPlan {
    /// Leaves the directory with only the log's own segments, under their own names.
    pub async fn prepare(
        &mut self,
        &Repairer { volume, now, .. }: &Repairer<'_>,
        checkpoint: &mut Checkpoint,
    ) -> Result<(), StorageError> {
        if self.is_inferred && self.jobs.is_empty() {
            // There is no trace of the partition, so the daemon will create it.
            checkpoint.partitions.remove(&self.partition.id);
            return Ok(());
        }
        volume.create_dir(&self.partition.name).await?;
        volume.sync_dir("", SyncPoint::PartitionName).await?;
        for job in &mut self.jobs {
            if self.is_inferred {
                promote(volume, &job.source.path).await?;
            }
            if let Some(gaps_path) = &job.gaps_path {
                promote(volume, gaps_path).await?;
            }
            job.source.path = self.partition.path(job.recorded.base, names::LOG);
        }
        for path in &self.strays {
            self.aside(now, layout::file_name(path)).move_file(volume, path).await?;
        }
        self.finish_swap(volume, checkpoint).await
    }

    /// Renames the files of the swap that `checkpoint` records, and takes it off the record.
    pub async fn finish_swap(
        &self,
        volume: &Volume,
        checkpoint: &mut Checkpoint,
    ) -> Result<(), StorageError> {
        if let Some(saved) = checkpoint.partitions.get_mut(&self.partition.id) {
            finish_swap(volume, &self.partition.name, saved).await?;
            saved.swapping = None;
        }
        Ok(())
    }

    /// Writes the `.cleaned` files durably, and puts their swap in `checkpoint`.
    pub async fn rewrite(
        &self,
        repairer @ &Repairer { volume, now, .. }: &Repairer<'_>,
        checkpoint: &mut Checkpoint,
    ) -> Result<(), StorageError> {
        let Some(saved) = checkpoint.partitions.get_mut(&self.partition.id) else { return Ok(()) };
        let Some(first) = self.jobs.first() else { return Ok(()) };
        let mut swapped = first.recorded.base..first.recorded.base;
        let newest = self.jobs.iter().map(|job| job.summary.max_timestamp).max();
        let mut clock = AppendClock::new(now, newest.filter(|_| self.is_inferred));
        for job in &self.jobs {
            let segment = self.rewrite_segment(repairer, job, saved, &mut clock).await?;
            swapped.end = segment.next;
            saved.log.closed.retain(|closed| closed.base != segment.base);
            saved.log.closed.extend((segment.next > segment.base).then_some(segment));
            saved.log.closed.sort_by_key(|closed| closed.base);
            // A repaired active segment is closed, and an empty one follows it.
            if job.source.end_rule != EndRule::Closed {
                self.start_segment(volume, segment.next).await?;
                saved.log.head.active = saved.log.head.new_segment(segment.next);
                saved.held.clear();
                saved.ending = Ending::Exact;
            }
        }
        if self.is_inferred {
            let start = start_by_epoch_file(volume, &self.partition).await.unwrap_or_default();
            saved.log.start = start.clamp(swapped.start, swapped.end);
        }
        saved.swapping = Some(swapped);
        Ok(volume.sync_dir(&self.partition.name, SyncPoint::CleanedNames).await?)
    }

    /// Writes the `.cleaned` files of one segment, and returns its record for the checkpoint.
    /// Batches past its recorded end also update the producers and transactions in `saved`.
    async fn rewrite_segment(
        &self,
        &Repairer { volume, now, progress, .. }: &Repairer<'_>,
        job @ SegmentJob { recorded, source, summary, .. }: &SegmentJob,
        saved: &mut SavedPartition,
        clock: &mut AppendClock,
    ) -> Result<Segment, StorageError> {
        let index_interval = self.partition.log().config().index_interval_bytes;
        let mut plan = SegmentPlan::of(volume, source, &saved.held).await?;
        let mut aside = self.aside(now, &names::segment_file(recorded.base, "damaged"));
        let mut cleaned = None;
        if summary.changes_log {
            let path = self.partition.cleaned_path(recorded.base, names::LOG);
            let file = volume.open(&path, Mode::BUFFERED.or_create()).await?;
            cleaned = Some(CleanedLog { file, written: 0, unwritten: Vec::new() });
        }
        let head = &mut saved.log.head;
        let mut rebuilt = head.new_segment(recorded.base);
        rebuilt.segment.open_from = rebuilt.segment.open_from.min(recorded.open_from);
        let mut aborts = AbortTracker::new(volume, &self.partition, job).await?;
        let mut readability = ReadabilityCheck::default();
        let mut intact_batches = 0;
        let mut is_done = false;
        while !is_done {
            let step = plan.next().await?;
            is_done = step.is_none();
            intact_batches += u64::from(matches!(step, Some(Step::Keep(_) | Step::Mend(_))));
            let batches = match step {
                Some(Step::Keep(batch) | Step::Mend(batch) | Step::Replay(batch)) => {
                    match readability.of(&batch) {
                        Readability::Readable => vec![aborts.override_marker(batch)],
                        Readability::Repackable(repacked) => {
                            aside.add(volume, batch.to_bytes()).await?;
                            vec![repacked]
                        }
                        Readability::Unreadable => {
                            aside.add(volume, batch.to_bytes()).await?;
                            aborts.fill(batch.header.offsets(), false, &head.transactions)
                        }
                    }
                }
                Some(Step::Fill { offsets, may_hold_marker }) => {
                    aborts.fill(offsets, may_hold_marker, &head.transactions)
                }
                Some(Step::Skip(offsets)) => aborts.fill(offsets, true, &head.transactions),
                Some(Step::Drop { is_blank: true, .. }) => continue,
                Some(Step::Drop { bytes, .. }) => {
                    for part in parts(bytes) {
                        aside.add(volume, plan.salvage.window.read(part).await?).await?;
                    }
                    continue;
                }
                // Only the end of the log has offsets to spare for the remaining aborts.
                None if source.end_rule == EndRule::Closed => break,
                None => aborts.abort_all(plan.end()),
            };
            for mut batch in batches {
                batch.header.leader_epoch = self.partition.epochs.at(batch.header.base_offset);
                rebuilt.note_aborted(if batch.header.base_offset < recorded.next {
                    aborts.follow(&batch)
                } else {
                    head.track(
                        &batch.header,
                        &batch.records,
                        clock.date(batch.header.max_timestamp),
                    )
                });
                rebuilt.append(&batch.header, index_interval);
                progress.advance(batch.size() as u64);
                if let Some(cleaned) = &mut cleaned {
                    cleaned.add(batch).await?;
                }
            }
        }
        // A repair must not lose more than verifying has reported.
        if intact_batches != summary.batches {
            return Err(Refusal::UnstableReads.at(volume.path(&source.path)));
        }
        let log = match cleaned {
            Some(mut cleaned) => cleaned.flush().await.map(|()| cleaned.file)?,
            // A kill may have left the old log's end unsynced, and the journal is about to go.
            None => volume.open(&source.path, Mode::DIRECT).await?,
        };
        log.sync(SyncPoint::Cleaned).await?;

        rebuilt.skip_to(plan.end().max(rebuilt.segment.next));
        rebuilt.index_max_timestamp();
        let indexes = rebuilt.take_entries();
        for kind in rebuilt.segment.index_kinds() {
            let path = self.partition.cleaned_path(recorded.base, kind.extension());
            let file = volume.write(&path, indexes[kind].clone().into()).await?;
            file.sync(SyncPoint::CleanedIndex).await?;
        }
        let Segment { first_append, last_append, tombstones_expire, .. } = *recorded;
        let mut segment =
            Segment { first_append, last_append, tombstones_expire, ..rebuilt.segment };
        // Records of unknown age count as new, so that a repair never hastens a deletion.
        if segment.next > recorded.next {
            segment.note_append(now);
        }
        Ok(segment)
    }

    /// Creates an empty active segment at `base`. First it removes any that an interrupted roll or
    /// repair has left after the last job's.
    async fn start_segment(&self, volume: &Volume, base: Offset) -> Result<(), StorageError> {
        let last = self.jobs.last().map(|job| job.recorded.base);
        for entry in volume.list(&self.partition.name).await? {
            if Segment::parse_name(&entry.name).is_some_and(|(found, _)| Some(found) > last) {
                volume.remove(&format!("{}/{}", self.partition.name, entry.name)).await?;
            }
        }
        // If the repaired segment has no offsets, this is its own file, whose bytes are aside by
        // now. It is emptied and not removed, since its name may be all that tells where the log
        // ends.
        volume.write(&self.partition.path(base, names::LOG), Bytes::new()).await?;
        let files = Files::new(volume.clone(), 0, None);
        Ok(Writer::lock(&files, &self.partition).await?.create_segment(base).await?)
    }

    fn aside(&self, now: Timestamp, file: &str) -> AsideWriter {
        let PartitionId { topic, index } = self.partition.id;
        AsideWriter::new(now, format_args!("repair-{topic}-{index}-{file}"))
    }
}

/// Gives a `.cleaned` file its proper name, durably. Leaves any other file as it is.
async fn promote(volume: &Volume, path: &str) -> Result<(), DiskError> {
    let Some(proper) = names::without_suffix(path, names::CLEANED) else { return Ok(()) };
    volume.open(path, Mode::BUFFERED).await?.sync(SyncPoint::Cleaned).await?;
    volume.rename(path, proper).await?;
    volume.sync_parent(path, SyncPoint::SwapRecovered).await
}

/// A `.log.cleaned` that is being written, through a buffer.
struct CleanedLog {
    file: File,
    written: u64,
    unwritten: Vec<u8>,
}

impl CleanedLog {
    async fn add(&mut self, batch: Batch) -> Result<(), DiskError> {
        self.unwritten.extend(batch.header.to_bytes());
        self.unwritten.extend_from_slice(&batch.records);
        if self.unwritten.len() as u64 >= STEP_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<(), DiskError> {
        let at = self.written;
        self.written += self.unwritten.len() as u64;
        self.file.write(at, vec![std::mem::take(&mut self.unwritten).into()]).await
    }
}
