//! Recovering one shard of the last run, from its checkpoint, its journal, and whatever lies past
//! each recorded end. No log is read from its start.
//!
//! It only ever adds what the journal holds and cuts what was never acknowledged, so a crash in
//! the middle of it is harmless.

mod dates;
mod survey;
mod tidy;
mod torn_end;

use std::collections::BTreeMap;
use std::ops::Range;

pub(super) use self::survey::Findings;
use self::survey::Survey;
pub(super) use self::tidy::settle_swap;
use super::aside::Aside;
use super::checkpoint::{Checkpoint, Ending, Held, Saved};
use super::files::Files;
use super::journal::{BadBlocks, Entry, Found, JournalReader};
use super::layout::Run;
use super::log::Tail;
use super::pace::{FLAT_OUT, paced};
use super::partition::Phase;
use super::record_log::RecordLog;
use super::writer::Writer;
use super::{Env, Partition, PartitionId, Spec, StorageError};
use crate::disk::Need;
use crate::format::batch::{self, HEADER_BYTES};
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
    /// Journal entries that lie behind a gap.
    stranded: Aside,
    /// A hole in the journal that may have had its records, unless a later entry follows on.
    doubt: Option<StorageError>,
}

pub async fn recover_shard(
    env: &Env,
    (run, shard): (Run, usize),
    spec_of: impl Fn(PartitionId) -> Option<Spec>,
) -> Result<Vec<Recovered>, StorageError> {
    let (env, path) =
        (&Env { volume: env.volume.with(Need::Vital), ..env.clone() }, run.checkpoint(shard));
    let Checkpoint { journal, journal_files, partitions } =
        RecordLog::load(&env.volume, &path).await?;
    let unknown = |what| StorageError::Unexpected { path: env.volume.path(&path), what };
    let recovery = Recovery { env, run, files: Files::new(env.volume.clone(), env.descriptors) };

    let mut patients = BTreeMap::new();
    for (id, saved) in partitions {
        let spec = spec_of(id).ok_or_else(|| unknown("names a topic that the catalog lacks"))?;
        patients.insert(id, Patient::new(spec, saved, run));
    }
    let progress = &env.stats.recovery;
    for_each(&mut patients, async |patient| {
        recovery.examine(patient).await.inspect(|()| progress.partitions_examined.add(1))
    })
    .await;

    let open_journal =
        || JournalReader::open(&env.volume, shard, (&journal_files, journal), BadBlocks::Fail);
    let mut reader = open_journal().await?;
    recovery.replay_journal(&mut reader, &mut patients).await?;
    let mut torn = Aside::new(format_args!("{}-journal-{shard}", run.number));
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
    files: Files,
}

impl Recovery<'_> {
    async fn replay_journal(
        &self,
        reader: &mut JournalReader,
        patients: &mut BTreeMap<PartitionId, Patient>,
    ) -> Result<(), StorageError> {
        let mut unwritten_bytes = 0;
        while let Some(found) = reader.next().await? {
            let entries = match found {
                Found::Frame(entries) => entries,
                Found::Hole(damage) => {
                    let open = patients.values_mut().filter(|it| it.saved.ending == Ending::Open);
                    open.for_each(|patient| patient.doubt = Some(damage.clone()));
                    tracing::error!("{damage}. Partitions that it may have held are fenced");
                    continue;
                }
            };
            for entry in entries {
                self.env.stats.recovery.journal_bytes_read.add(entry.batches.len() as u64);
                // Any other belongs to a partition that has been removed.
                let Some(patient) = patients.get_mut(&entry.partition) else { continue };
                if entry.offset <= patient.partition.log.borrow().end().offset {
                    patient.doubt = None;
                } else if patient.doubt.is_some() {
                    continue;
                }
                match self.replay(patient, &entry).await {
                    Ok(bytes) => unwritten_bytes += bytes,
                    Err(error) => patient.survey.findings.fatal = Some(error),
                }
            }
            if unwritten_bytes > self.env.memory.tails.limit() {
                for_each(patients, async |patient| self.write_out(patient).await).await;
                unwritten_bytes = 0;
            }
        }
        for patient in patients.values_mut().filter(|patient| patient.doubt.is_some()) {
            patient.saved.ending = Ending::Lost;
            let fatal = &mut patient.survey.findings.fatal;
            *fatal = fatal.take().or(patient.doubt.take());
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
        } else if len > recorded {
            patient.needs_sync = true;
            let end = torn_end::adopt_batches(self.env, &self.files, partition, len).await?;
            if u64::from(end) < len {
                torn_end::set_aside(self.env, &self.files, partition, self.run, len).await?;
                writer.cut(names::LOG, end.into()).await?;
            }
        }
        drop(writer);
        for Held { time, offset, batches } in patient.saved.held.clone() {
            self.replay(patient, &Entry { partition: patient.spec.id, time, offset, batches })
                .await?;
        }
        Ok(())
    }

    /// Appends those of the entry's batches that come next. After a gap, none ever does.
    /// Gives the memory that they took.
    async fn replay(&self, patient: &mut Patient, entry: &Entry) -> Result<usize, StorageError> {
        if patient.has_failed() {
            return Ok(0);
        }
        let partition = &patient.partition;
        let mut memory = 0;
        for (header, bytes) in batch::split(&entry.batches) {
            let end = partition.log.borrow().end();
            if header.base_offset > end.offset {
                patient.stranded.keep(self.env, entry.batches.clone()).await?;
                break;
            } else if header.base_offset < end.offset {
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
        let mut log = partition.log.borrow_mut();
        dates::note_entry(&mut log.timeline, entry);
        let segment = &mut log.active.segment;
        if (segment.base..segment.next).contains(&entry.offset) {
            segment.note_append(entry.time);
        }
        Ok(memory)
    }

    async fn write_out(&self, patient: &Patient) -> Result<(), StorageError> {
        Writer::lock(&self.files, &patient.partition).await?.write().await?;
        patient.partition.log.borrow_mut().tail = Tail::default();
        Ok(())
    }

    async fn finish(&self, patient: &mut Patient) -> Result<(), StorageError> {
        let partition = &patient.partition;
        if patient.needs_sync {
            let writer = Writer::lock(&self.files, partition).await?;
            writer.write().await?;
            writer.trim().await?;
            writer.sync().await?;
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
        patient.survey.judge_successor(&self.env.volume, partition, segment)
    }
}

impl Patient {
    fn new(spec: Spec, saved: Saved, run: Run) -> Self {
        let PartitionId { topic, index } = spec.id;
        Self {
            partition: Partition::new(spec.clone(), saved.clone(), Phase::Ready),
            spec,
            saved,
            survey: Survey::default(),
            needs_sync: false,
            stranded: Aside::new(format_args!("{}-{topic}-{index}.journaled", run.number)),
            doubt: None,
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
