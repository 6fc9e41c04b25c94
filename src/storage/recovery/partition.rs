//! The steps that one partition goes through in recovery: `reconcile`, then `replay` for each of its
//! entries in the journal, and then `finish`.

use super::dates;
use super::leftovers::{finish_swap, remove_empty_successor};
use super::recovered::{PartitionFaults, RecoveredPartition};
use super::survey::Survey;
use super::torn_end::SegmentEnd;
use crate::base::PartitionId;
use crate::kafka::format::batch::{self, HEADER_BYTES};
use crate::kafka::format::names;
use crate::storage::aside::AsideWriter;
use crate::storage::checkpoint::{Ending, HeldEntry, SavedPartition};
use crate::storage::journal::{Entry, JournalFindings};
use crate::storage::layout::Run;
use crate::storage::log::ChunkSpan;
use crate::storage::partition::{Files, Partition, PartitionSpec, State, Writer};
use crate::storage::{StorageError, StoreEnv};

/// The largest chunk that a tail takes during the replay.
const CHUNK_BYTES: usize = 64 << 10;

/// What all the partitions of a recovering shard share.
pub struct RecoveryContext<'a> {
    pub env: &'a StoreEnv,
    /// The run that is being recovered, and the id of the shard's journal in it.
    pub run: Run,
    pub journal_id: u64,
    pub files: Files,
}

/// Whether the checkpoint alone says all that a start needs to know of the partition, and all that
/// the next stop would have to do for it has been done.
pub fn is_at_rest(spec: &PartitionSpec, saved: &SavedPartition) -> bool {
    let SavedPartition { log, swapping, held, ending, acknowledged } = saved;
    let end = log.end().offset;
    *ending == Ending::Exact
        && !spec.is_deleted
        && swapping.is_none()
        && held.is_empty()
        && log.start.max(*acknowledged).max(spec.epochs.current_since()) <= end
        && log.timeline.end() == end
        && log.head.active.pending_bytes() == 0
        && !log.head.active.lacks_closing_entry()
}

pub struct RecoveringPartition<'a> {
    context: &'a RecoveryContext<'a>,
    spec: PartitionSpec,
    /// The partition as the checkpoint has it, with what has since been learnt of how far it was
    /// acknowledged. If recovery fails, this is what the new run records.
    saved: SavedPartition,
    /// The partition as it is being brought up to date.
    partition: Partition,
    survey: Survey,
    faults: PartitionFaults,
    /// The active segment's file has changed, or holds bytes that may not be synced.
    needs_sync: bool,
    /// `Some` once the log has run into a bad batch or a gap. Its journal entries then wait here,
    /// because only the whole journal can show whether acknowledged records are missing.
    deferred: Option<Vec<Entry>>,
}

impl<'a> RecoveringPartition<'a> {
    pub fn new(
        context: &'a RecoveryContext<'a>,
        spec: PartitionSpec,
        saved: SavedPartition,
    ) -> Self {
        let partition = Partition::new(spec.clone(), saved.log.clone(), State::READY);
        let (survey, faults) = Default::default();
        Self { context, spec, saved, partition, survey, faults, needs_sync: false, deferred: None }
    }

    /// Brings the files and the checkpoint into line. It finishes or undoes interrupted work, cuts
    /// indexes back to their recorded lengths, takes in the batches past the recorded end, and
    /// replays the entries that an earlier recovery had to hold.
    pub async fn reconcile(&mut self) -> Result<(), StorageError> {
        let RecoveryContext { env, run, files, .. } = self.context;
        let partition = &self.partition;
        if self.spec.is_deleted {
            return Err(StorageError::Removed);
        } else if self.saved.ending == Ending::Lost {
            return Err(self.inconsistent("may lack records that a damaged journal held"));
        }
        dates::begin(&mut partition.log_mut());
        let listing = finish_swap(&env.volume, &partition.name, &self.saved).await?;
        self.saved.swapping = None;
        let writer = Writer::lock(files, partition).await?;
        (self.survey, self.faults) = Survey::take(env, *run, partition, &writer, listing).await?;
        let recorded_len = self.saved.log.active().size.into();
        let has_unrecorded_bytes = self.survey.active_len > recorded_len;
        if has_unrecorded_bytes && self.saved.ending == Ending::Copied {
            writer.cut(names::LOG, recorded_len).await?;
        }
        drop(writer);
        if has_unrecorded_bytes && self.saved.ending != Ending::Copied {
            self.adopt_unrecorded_batches().await?;
        }
        for HeldEntry { time, offset, batches } in self.saved.held.clone() {
            self.replay(Entry { partition: self.spec.id, time, offset, batches }).await?;
        }
        Ok(())
    }

    /// Takes in the intact batches past the recorded end. What follows those is cut now if it is only
    /// padding. Anything else is left for [`finish`](Self::finish) to judge.
    async fn adopt_unrecorded_batches(&mut self) -> Result<(), StorageError> {
        self.needs_sync = true;
        let file_len = self.survey.active_len;
        let segment = segment_end(self.context, &self.partition);
        segment.adopt_batches(file_len).await?;
        let (at, next) = segment.end();
        if at == file_len {
            return Ok(());
        }
        let mut window = segment.window().await?;
        // Three things can show that the log had got further than `next`. The first is the trailer of
        // the last write.
        let by_trailer = window.durable_end(self.spec.id, self.context.journal_id).await?;
        self.saved.acknowledged = self.saved.acknowledged.max(by_trailer);
        if next >= self.saved.acknowledged && window.is_blank(at..file_len).await? {
            return segment.cut().await;
        }
        // The second is a roll, which syncs a segment before it makes the next. The third is the
        // journal, so the decision waits until that has been read.
        let by_roll = self.survey.rolled_at.unwrap_or_default();
        self.saved.acknowledged = self.saved.acknowledged.max(by_roll);
        self.deferred = Some(Vec::new());
        Ok(())
    }

    /// Appends those of the entry's batches that come next in the log. Gives the memory that the tail
    /// has taken for them.
    pub async fn replay(&mut self, entry: Entry) -> Result<usize, StorageError> {
        let partition = &self.partition;
        if self.has_failed() {
            return Ok(0);
        } else if self.deferred.is_some() || self.lies_behind_gap(&entry) {
            self.deferred.get_or_insert_default().push(entry);
            return Ok(0);
        }
        dates::note_commits_before(&mut partition.log_mut(), &entry);
        let mut memory = 0;
        for (header, bytes) in batch::split(&entry.batches) {
            let end = partition.log().end();
            // A batch of another epoch was left out by an earlier recovery, and has lost its offset.
            if header.base_offset != end.offset || !partition.epochs.agrees_with(&header) {
                continue;
            }
            let mut resumed = None;
            if !partition.log().tail().can_append_at(end.position) {
                resumed = self.resume_tail().await?;
            }
            let records = &bytes[HEADER_BYTES..];
            let grown = partition.log_mut().append(&header, records, entry.time, CHUNK_BYTES);
            memory += resumed.iter().chain(&grown).map(|new| new.end - new.start).sum::<usize>();
            self.needs_sync = true;
        }
        dates::note_entry(&mut partition.log_mut(), &entry);
        Ok(memory)
    }

    /// Whether a replay of `entry` would begin by reading the segment's last block.
    pub fn needs_last_block_for(&self, entry: &Entry) -> bool {
        let log = self.partition.log();
        self.deferred.is_none()
            && !entry.batches.is_empty()
            && entry.offset == log.end().offset
            && !log.tail().can_append_at(log.end().position)
    }

    pub async fn resume_tail(&self) -> Result<Option<ChunkSpan>, StorageError> {
        Ok(Writer::lock(&self.context.files, &self.partition).await?.resume_tail().await?)
    }

    fn lies_behind_gap(&self, entry: &Entry) -> bool {
        !entry.batches.is_empty() && entry.offset > self.partition.log().end().offset
    }

    /// Writes the replayed batches to the segment, and frees their memory.
    pub async fn write_tail(&self) -> Result<(), StorageError> {
        Writer::lock(&self.context.files, &self.partition).await?.write().await?;
        self.partition.log_mut().drop_tail();
        Ok(())
    }

    /// Takes in what the whole journal has shown of this partition.
    pub fn note_findings(&mut self, findings: &JournalFindings) {
        self.saved.note_findings(self.spec.id, findings);
        if let Some(damage) = findings.journal_hole(self.spec.id) {
            self.fail(damage.clone());
        }
    }

    /// Settles where the log ends, and makes that durable in the segment.
    pub async fn finish(&mut self) -> Result<(), StorageError> {
        let RecoveryContext { env, files, .. } = self.context;
        if self.deferred.is_some() || self.partition.log().end().offset < self.saved.acknowledged {
            self.resolve_deferred().await?;
        }
        if self.needs_sync {
            let writer = Writer::lock(files, &self.partition).await?;
            writer.write().await?;
            writer.trim().await?;
            writer.sync().await?;
        }
        // An empty segment right after the recovered one is what a crash in a roll leaves.
        let end = self.partition.log().end().offset;
        self.faults.interrupted_roll = self.survey.empty_successor == Some(end);
        if let Some(base) = self.survey.empty_successor.filter(|base| *base != end) {
            remove_empty_successor(&env.volume, &self.partition, base).await?;
        }
        let mut log = self.partition.log_mut();
        log.drop_tail();
        if log.start > end {
            return Err(self.inconsistent("ends before its log start"));
        }
        dates::finish(&mut log, self.saved.log.end().offset, env.date());
        Ok(())
    }

    /// Gets the log past a bad batch or a gap, as far as it can. Entries that still lie behind a gap
    /// then were never acknowledged, and are set aside.
    async fn resolve_deferred(&mut self) -> Result<(), StorageError> {
        self.write_tail().await?;
        self.needs_sync = true;
        let entries = self.deferred.take().unwrap_or_default();
        let RecoveryContext { env, run, .. } = self.context;
        let partition = &self.partition;
        let batches = entries.iter().flat_map(|entry| batch::split(&entry.batches));
        let journaled =
            Vec::from_iter(batches.filter(|(header, _)| partition.epochs.agrees_with(header)));
        let aside = |extension| {
            let PartitionId { topic, index } = partition.id;
            AsideWriter::new(
                env.clock.now(),
                format_args!("{}-{topic}-{index}.{extension}", run.number),
            )
        };
        let segment = segment_end(self.context, partition);
        let damage =
            segment.extend_and_cut(&journaled, self.saved.acknowledged, aside(names::LOG)).await?;
        self.faults.damage = self.faults.damage.take().or(damage);

        let mut unacknowledged = aside("journaled");
        for entry in entries {
            if self.lies_behind_gap(&entry) {
                unacknowledged.add_unless_full(env, entry.batches.clone()).await?;
            }
            dates::note_entry(&mut partition.log_mut(), &entry);
        }
        Ok(())
    }

    /// Gives up on the partition, which will be offline. The first reason is the one that is kept.
    pub fn fail(&mut self, error: StorageError) {
        self.faults.fatal.get_or_insert(error);
    }

    pub fn has_failed(&self) -> bool {
        self.faults.fatal.is_some()
    }

    pub fn must_hold_entries(&self) -> bool {
        self.has_failed() && !self.spec.is_deleted
    }

    /// Keeps a journal entry in the checkpoint, if the partition has failed to replay it.
    pub fn hold(&mut self, entry: &Entry) {
        if self.must_hold_entries() {
            self.saved.held.push(HeldEntry::of(entry));
        }
    }

    pub fn into_recovered(self) -> RecoveredPartition {
        let Self { spec, mut saved, partition, faults, .. } = self;
        let mut records_past_checkpoint = None;
        if faults.fatal.is_none() {
            let log = partition.into_log();
            if saved.ending == Ending::Open {
                records_past_checkpoint = Some(log.end().offset - saved.log.end().offset);
            }
            saved = SavedPartition { log, held: Vec::new(), ending: Ending::Open, ..saved };
        }
        let faults = Some(Box::new(faults));
        RecoveredPartition { spec, saved: Box::new(saved), faults, records_past_checkpoint }
    }

    fn inconsistent(&self, what: &'static str) -> StorageError {
        StorageError::Inconsistent {
            path: self.context.env.volume.path(&self.partition.name),
            what,
        }
    }
}

fn segment_end<'a>(context: &'a RecoveryContext<'a>, partition: &'a Partition) -> SegmentEnd<'a> {
    SegmentEnd { env: context.env, files: &context.files, partition }
}
