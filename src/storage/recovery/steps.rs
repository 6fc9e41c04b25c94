//! The steps that one partition goes through in recovery: `examine`, `replay` for each of its entries in
//! the journal, and `finish`.

use super::recovered::Recovered;
use super::survey::Survey;
use super::tidy::settle_swap;
use super::torn_end::SegmentEnd;
use super::{dates, tidy};
use crate::base::PartitionId;
use crate::kafka::format::batch::{self, HEADER_BYTES, Header};
use crate::kafka::format::names;
use crate::storage::aside::Aside;
use crate::storage::checkpoint::{Ending, Held, Saved};
use crate::storage::journal::Entry;
use crate::storage::layout::Run;
use crate::storage::log::Tail;
use crate::storage::partition::Phase;
use crate::storage::segment::files::Files;
use crate::storage::write::writer::Writer;
use crate::storage::{Env, Partition, Spec, StorageError};

const CHUNK_BYTES: usize = 64 << 10;

pub struct RecoveringPartition {
    pub spec: Spec,
    /// As the checkpoint has it. It stands if recovery fails.
    pub saved: Saved,
    partition: Partition,
    pub survey: Survey,
    /// The active segment's file has changed, or holds bytes that may not be synced.
    needs_sync: bool,
    /// Once the log has run into a bad batch or a gap, its entries wait here. What the gap means is known
    /// only when the whole journal has been read.
    deferred: Option<Vec<Entry>>,
}

pub struct Recovery<'a> {
    pub env: &'a Env,
    pub run: Run,
    pub journal_id: u64,
    pub files: Files,
}

impl Recovery<'_> {
    /// Compares the files with the checkpoint, and takes in the batches past its end.
    pub async fn examine(&self, patient: &mut RecoveringPartition) -> Result<(), StorageError> {
        let partition = &patient.partition;
        if patient.spec.is_deleted {
            return Err(StorageError::Removed);
        }
        if patient.saved.ending == Ending::Lost {
            let what = "may lack records that a damaged journal held";
            return Err(StorageError::Unexpected {
                path: self.env.volume.path(&partition.name),
                what,
            });
        }
        dates::begin(&mut partition.log.borrow_mut());
        let entries = settle_swap(&self.env.volume, partition, &patient.saved).await?;
        patient.saved.swapping = None;
        let entries = tidy::move_blank_strays(self.env, partition, self.run, entries).await?;
        tidy::remove_orphans(&self.env.volume, partition, &entries).await?;
        patient.survey = Survey::take(&self.env.volume, partition, &entries)?;
        let writer = Writer::lock(&self.files, partition).await?;
        for (kind, len) in patient.survey.overlong_indexes.iter().copied() {
            writer.cut(kind.extension(), len).await?;
        }
        for path in &patient.survey.early_indexes {
            self.env.volume.remove(path).await?;
        }
        let (len, recorded) =
            (patient.survey.active_len, patient.saved.progress.active.segment.size.into());
        if len > recorded && patient.saved.ending == Ending::Copied {
            writer.cut(names::LOG, recorded).await?;
        }
        drop(writer);
        if len > recorded && patient.saved.ending != Ending::Copied {
            self.examine_end(patient, len).await?;
        }
        for Held { time, offset, batches } in patient.saved.held.clone() {
            self.replay(patient, Entry { partition: patient.spec.id, time, offset, batches })
                .await?;
        }
        Ok(())
    }

    /// Takes in the intact batches past the recorded end of a file of `len` bytes. It cuts what follows
    /// them only if that is padding.
    async fn examine_end(
        &self,
        patient: &mut RecoveringPartition,
        len: u64,
    ) -> Result<(), StorageError> {
        patient.needs_sync = true;
        let segment = self.segment_end(&patient.partition);
        segment.adopt_batches(len).await?;
        let (at, next) = segment.end();
        if at == len {
            return Ok(());
        }
        let mut window = segment.window().await?;
        let durable = window.trailer(patient.spec.id.trailer_key(self.journal_id)).await?;
        patient.saved.acknowledged = patient.saved.acknowledged.max(durable.unwrap_or_default());
        if next >= patient.saved.acknowledged && window.is_blank(at..len).await? {
            return segment.cut().await;
        }
        patient.saved.acknowledged =
            patient.saved.acknowledged.max(patient.survey.rolled_at.unwrap_or_default());
        patient.deferred = Some(Vec::new());
        Ok(())
    }

    /// Appends those of the entry's batches that come next, and gives the memory that they took.
    pub async fn replay(
        &self,
        patient: &mut RecoveringPartition,
        entry: Entry,
    ) -> Result<usize, StorageError> {
        if patient.has_failed() {
            return Ok(0);
        }
        let partition = &patient.partition;
        if patient.deferred.is_some() || lies_behind_gap(partition, &entry) {
            patient.deferred.get_or_insert_default().push(entry);
            return Ok(0);
        }
        let mut memory = 0;
        for (header, bytes) in batch::split(&entry.batches) {
            let end = partition.log.borrow().end();
            if header.base_offset != end.offset || !is_of_its_epoch(partition, &header) {
                continue;
            }
            let mut resumed = None;
            if !partition.log.borrow().tail.can_append_at(end.position) {
                resumed = Writer::lock(&self.files, partition).await?.resume_tail().await?;
            }
            let (mut log, records) = (partition.log.borrow_mut(), &bytes[HEADER_BYTES..]);
            let grown = log.append(&header, records, entry.time, CHUNK_BYTES);
            memory += resumed.iter().chain(&grown).map(|it| it.end - it.start).sum::<usize>();
            patient.needs_sync = true;
        }
        dates::note_entry(&mut partition.log.borrow_mut(), &entry);
        Ok(memory)
    }

    /// Gets the log past a bad batch or a gap, as far as it can. Entries that still lie behind a gap were
    /// never acknowledged.
    async fn mend(&self, patient: &mut RecoveringPartition) -> Result<(), StorageError> {
        self.write_out(patient).await?;
        patient.needs_sync = true;
        let (partition, entries) =
            (&patient.partition, patient.deferred.take().unwrap_or_default());
        let batches = entries.iter().flat_map(|entry| batch::split(&entry.batches));
        let journaled =
            Vec::from_iter(batches.filter(|(header, _)| is_of_its_epoch(partition, header)));
        let aside = |extension| {
            let (run, PartitionId { topic, index }) = (self.run.number, partition.id);
            Aside::new(self.env.clock.now(), format_args!("{run}-{topic}-{index}.{extension}"))
        };
        let segment = self.segment_end(partition);
        let damage =
            segment.mend(&journaled, patient.saved.acknowledged, &mut aside(names::LOG)).await?;
        let findings = &mut patient.survey.findings;
        findings.damage = findings.damage.take().or(damage);

        let mut stranded = aside("journaled");
        for entry in entries {
            if lies_behind_gap(partition, &entry) {
                stranded.keep(self.env, entry.batches.clone()).await?;
            }
            dates::note_entry(&mut partition.log.borrow_mut(), &entry);
        }
        Ok(())
    }

    fn segment_end<'a>(&'a self, partition: &'a Partition) -> SegmentEnd<'a> {
        SegmentEnd { env: self.env, files: &self.files, partition }
    }

    pub async fn write_out(&self, patient: &RecoveringPartition) -> Result<(), StorageError> {
        Writer::lock(&self.files, &patient.partition).await?.write().await?;
        patient.partition.log.borrow_mut().tail = Tail::default();
        Ok(())
    }

    pub async fn finish(&self, patient: &mut RecoveringPartition) -> Result<(), StorageError> {
        if patient.deferred.is_some()
            || patient.partition.log.borrow().end().offset < patient.saved.acknowledged
        {
            self.mend(patient).await?;
        }
        let partition = &patient.partition;
        if patient.needs_sync {
            let writer = Writer::lock(&self.files, partition).await?;
            writer.write().await?;
            writer.trim().await?;
            writer.sync().await?;
        }
        let recovered = partition.log.borrow().active.segment;
        if let Some(base) = patient.survey.judge_successor(&recovered) {
            let path = partition.path(base, names::LOG);
            self.env.volume.remove(&path).await?;
            tracing::warn!(
                "removed {:?}, which was empty and not a segment",
                self.env.volume.path(&path)
            );
        }
        let mut log = partition.log.borrow_mut();
        log.tail = Tail::default();
        if log.start > log.end().offset {
            let path = self.env.volume.path(&partition.name);
            return Err(StorageError::Unexpected { path, what: "ends before its log start" });
        }
        let now = self.env.date();
        dates::finish(&mut log, now);
        let segment = &mut log.active.segment;
        if segment.next > patient.saved.progress.active.segment.next {
            // The crash may have taken the entry that dated them, and they must not expire early.
            segment.note_append(now);
        }
        Ok(())
    }
}

fn lies_behind_gap(partition: &Partition, entry: &Entry) -> bool {
    !entry.batches.is_empty() && entry.offset > partition.log.borrow().end().offset
}

/// A batch of another epoch was left out by an earlier recovery, and its offset is no longer its own.
fn is_of_its_epoch(partition: &Partition, header: &Header) -> bool {
    header.leader_epoch == partition.epochs.at(header.base_offset)
}

impl RecoveringPartition {
    pub fn new(spec: Spec, saved: Saved) -> Self {
        Self {
            partition: Partition::new(spec.clone(), saved.clone(), Phase::Ready),
            spec,
            saved,
            survey: Survey::default(),
            needs_sync: false,
            deferred: None,
        }
    }

    pub fn has_failed(&self) -> bool {
        self.survey.findings.fatal.is_some()
    }

    pub fn discharge(self) -> Recovered {
        let Self { spec, mut saved, partition, survey: Survey { findings, .. }, .. } = self;
        if findings.fatal.is_none() {
            let log = partition.log.into_inner();
            (saved.progress, saved.timeline) = (log.progress(), log.timeline);
            (saved.held, saved.ending) = (Vec::new(), Ending::Open);
        }
        Recovered { spec, saved, findings }
    }
}
