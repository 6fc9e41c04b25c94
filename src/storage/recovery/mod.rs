//! Recovering one shard of the last run, from its checkpoint, its journal, and whatever lies past
//! each recorded end. No log is read from its start.
//!
//! It only ever adds what the journal holds, contains what is damaged, and cuts what may never have been
//! acknowledged, so a crash in the middle of it is harmless.

mod dates;
mod survey;
mod tidy;
mod torn_end;

use std::collections::BTreeMap;
use std::ops::Range;

pub(super) use self::survey::Findings;
use self::survey::Survey;
pub(super) use self::tidy::settle_swap;
use self::torn_end::SegmentEnd;
use super::aside::Aside;
use super::checkpoint::{Checkpoint, Ending, Held, Saved};
use super::files::Files;
use super::journal::{BadBlocks, Entry, Found, JournalFindings, JournalReader};
use super::layout::Run;
use super::log::Tail;
use super::pace::{FLAT_OUT, paced};
use super::partition::Phase;
use super::record_log::RecordLog;
use super::writer::Writer;
use super::{Env, Partition, PartitionId, Spec, StorageError};
use crate::disk::Need;
use crate::format::batch::{self, HEADER_BYTES, Header};
use crate::format::{Offset, names};

const CHUNK_BYTES: usize = 64 << 10;

/// A partition on its way to the shard that owns it in the new run.
pub struct Recovered {
    pub(super) spec: Spec,
    pub(super) saved: Saved,
    pub(super) findings: Findings,
}

impl Recovered {
    pub fn id(&self) -> PartitionId {
        self.spec.id
    }

    /// Those that its segments span, unless recovery has failed to find its end.
    pub fn offsets(&self) -> Option<Range<Offset>> {
        let active = &self.saved.progress.active.segment;
        let first = self.saved.closed.first().unwrap_or(active);
        self.findings.fatal.is_none().then_some(first.base..active.next)
    }

    /// For the leader epoch that begins after recovery.
    pub fn take_spec(&mut self, spec: Spec) {
        assert_eq!(spec.id, self.spec.id);
        self.spec = spec;
    }
}

struct Patient {
    spec: Spec,
    /// As the checkpoint has it. It stands if recovery fails.
    saved: Saved,
    partition: Partition,
    survey: Survey,
    /// The active segment's file has changed, or holds bytes that may not be synced.
    needs_sync: bool,
    /// Once the log has run into a bad batch or a gap, its entries wait here. What the gap means is known
    /// only when the whole journal has been read.
    deferred: Option<Vec<Entry>>,
}

pub async fn recover_shard(
    env: &Env,
    (run, shard): (Run, usize),
    spec_of: impl Fn(PartitionId) -> Option<Spec>,
) -> Result<Vec<Recovered>, StorageError> {
    let (env, path) =
        (&Env { volume: env.volume.with(Need::Vital), ..env.clone() }, run.checkpoint(shard));
    let checkpoint: Checkpoint = RecordLog::load(&env.volume, &path).await?;
    let mut findings = checkpoint.journal_findings();
    let Checkpoint { journal, journal_files, partitions } = checkpoint;
    let unknown = |what| StorageError::Unexpected { path: env.volume.path(&path), what };
    let files = Files::new(env.volume.clone(), env.descriptors);
    let recovery = Recovery { env, run, journal_id: journal.journal_id, files };

    let mut patients = BTreeMap::new();
    for (id, saved) in partitions {
        let spec = spec_of(id).ok_or_else(|| unknown("names a topic that the catalog lacks"))?;
        patients.insert(id, Patient::new(spec, saved));
    }
    let progress = &env.stats.recovery;
    for_each(&mut patients, async |patient| {
        recovery.examine(patient).await.inspect(|()| progress.partitions_examined.add(1))
    })
    .await;

    let open_journal =
        || JournalReader::open(&env.volume, shard, (&journal_files, journal), BadBlocks::Fail);
    let mut reader = open_journal().await?;
    recovery.replay_journal(&mut reader, &mut findings, &mut patients).await?;
    let mut torn = Aside::new(env.clock.now(), format_args!("{}-journal-{shard}", run.number));
    for frame in reader.left_out() {
        torn.keep(env, frame).await?;
    }
    for_each(&mut patients, async |patient| {
        recovery.finish(patient).await.inspect(|()| progress.partitions_finished.add(1))
    })
    .await;

    // The journal is about to be recycled, and may be the only place that has these records.
    let needs_holding = |patient: &Patient| patient.has_failed() && !patient.spec.is_deleted;
    if patients.values().any(needs_holding) {
        let mut reader = open_journal().await?;
        while let Some(found) = reader.next().await? {
            let Found::Frame(entries) = found else { continue };
            for entry in entries {
                let patient = patients.get_mut(&entry.partition).filter(|it| needs_holding(it));
                patient.into_iter().for_each(|it| it.saved.held.push(Held::of(&entry)));
            }
        }
    }
    Ok(patients.into_values().map(Patient::discharge).collect())
}

/// Runs `step` on every partition that has not failed. One's failure stops no other.
async fn for_each(
    patients: &mut BTreeMap<PartitionId, Patient>,
    step: impl AsyncFn(&mut Patient) -> Result<(), StorageError>,
) {
    let step = async |patient: &mut Patient| {
        patient.survey.findings.fatal = step(patient).await.err();
        Ok(())
    };
    let _ = paced(FLAT_OUT, patients.values_mut().filter(|it| !it.has_failed()), step).await;
}

struct Recovery<'a> {
    env: &'a Env,
    run: Run,
    journal_id: u64,
    files: Files,
}

impl Recovery<'_> {
    async fn replay_journal(
        &self,
        reader: &mut JournalReader,
        findings: &mut JournalFindings,
        patients: &mut BTreeMap<PartitionId, Patient>,
    ) -> Result<(), StorageError> {
        let mut unwritten_bytes = 0;
        while let Some(found) = reader.next().await? {
            findings.note(&found);
            let entries = match found {
                Found::Frame(entries) => entries,
                Found::Confirmation(_) => continue,
                Found::Hole(hole) => {
                    tracing::error!(
                        "{}. Any partition that has lost records by it is named below",
                        hole.damage
                    );
                    continue;
                }
            };
            for entry in entries {
                self.env.stats.recovery.journal_bytes_read.add(entry.batches.len() as u64);
                // Any other belongs to a partition that has been removed.
                let Some(patient) = patients.get_mut(&entry.partition) else { continue };
                match self.replay(patient, entry).await {
                    Ok(bytes) => unwritten_bytes += bytes,
                    Err(error) => patient.survey.findings.fatal = Some(error),
                }
            }
            if unwritten_bytes > self.env.memory.tails.limit() {
                for_each(patients, async |patient| self.write_out(patient).await).await;
                unwritten_bytes = 0;
            }
        }
        for (id, patient) in patients {
            patient.saved.note_findings(*id, findings);
            let fatal = &mut patient.survey.findings.fatal;
            *fatal = fatal.take().or(findings.doubt(*id).cloned());
        }
        Ok(())
    }

    /// Compares the files with the checkpoint, and takes in the batches past its end.
    async fn examine(&self, patient: &mut Patient) -> Result<(), StorageError> {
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
    async fn examine_end(&self, patient: &mut Patient, len: u64) -> Result<(), StorageError> {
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
        // A segment is synced before its successor is made.
        patient.saved.acknowledged =
            patient.saved.acknowledged.max(patient.survey.successor.unwrap_or_default());
        patient.deferred = Some(Vec::new());
        Ok(())
    }

    /// Appends those of the entry's batches that come next, and gives the memory that they took.
    async fn replay(&self, patient: &mut Patient, entry: Entry) -> Result<usize, StorageError> {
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
    async fn mend(&self, patient: &mut Patient) -> Result<(), StorageError> {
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

    async fn write_out(&self, patient: &Patient) -> Result<(), StorageError> {
        Writer::lock(&self.files, &patient.partition).await?.write().await?;
        patient.partition.log.borrow_mut().tail = Tail::default();
        Ok(())
    }

    async fn finish(&self, patient: &mut Patient) -> Result<(), StorageError> {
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
        let now = self.env.clock.now();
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

impl Patient {
    fn new(spec: Spec, saved: Saved) -> Self {
        Self {
            partition: Partition::new(spec.clone(), saved.clone(), Phase::Ready),
            spec,
            saved,
            survey: Survey::default(),
            needs_sync: false,
            deferred: None,
        }
    }

    fn has_failed(&self) -> bool {
        self.survey.findings.fatal.is_some()
    }

    fn discharge(self) -> Recovered {
        let Self { spec, mut saved, partition, survey: Survey { findings, .. }, .. } = self;
        if findings.fatal.is_none() {
            let log = partition.log.into_inner();
            (saved.progress, saved.timeline) = (log.progress(), log.timeline);
            (saved.held, saved.ending) = (Vec::new(), Ending::Open);
        }
        Recovered { spec, saved, findings }
    }
}
