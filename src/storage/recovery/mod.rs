//! Recovering one shard of the last run, from its checkpoint, its journal, and whatever lies past
//! each recorded end. No log is read from its start.
//!
//! It only ever adds what the journal holds, contains what is damaged, and cuts what may never have been
//! acknowledged, so a crash in the middle of it is harmless.

mod dates;
mod recovered;
mod steps;
mod survey;
mod tidy;
mod torn_end;

use std::collections::BTreeMap;

pub use self::recovered::Recovered;
use self::steps::{RecoveringPartition, Recovery};
pub(super) use self::survey::Findings;
pub(super) use self::tidy::settle_swap;
use super::aside::Aside;
use super::checkpoint::{Checkpoint, Held};
use super::journal::{BadBlocks, Found, JournalFindings, JournalReader};
use super::layout::Run;
use super::pace::{FLAT_OUT, paced};
use super::segment::files::Files;
use super::state_log::StateLog;
use super::{Env, Spec, StorageError};
use crate::base::PartitionId;
use crate::disk::SpacePriority;

pub async fn recover_shard(
    env: &Env,
    (run, shard): (Run, usize),
    spec_of: impl Fn(PartitionId) -> Option<Spec>,
) -> Result<Vec<Recovered>, StorageError> {
    let (env, path) = (
        &Env { volume: env.volume.with(SpacePriority::Vital), ..env.clone() },
        run.checkpoint(shard),
    );
    let checkpoint: Checkpoint = StateLog::load(&env.volume, &path).await?;
    let mut findings = checkpoint.journal_findings();
    let Checkpoint { journal, journal_files, partitions } = checkpoint;
    let unknown = |what| StorageError::Unexpected { path: env.volume.path(&path), what };
    let files = Files::new(env.volume.clone(), env.descriptors);
    let recovery = Recovery { env, run, journal_id: journal.journal_id, files };

    let mut patients = BTreeMap::new();
    for (id, saved) in partitions {
        let spec = spec_of(id).ok_or_else(|| unknown("names a topic that the catalog lacks"))?;
        patients.insert(id, RecoveringPartition::new(spec, saved));
    }
    let progress = &env.stats.recovery;
    for_each(&mut patients, async |patient| {
        recovery.examine(patient).await.inspect(|()| progress.partitions_examined.add(1))
    })
    .await;

    let open_journal =
        || JournalReader::open(&env.volume, shard, (&journal_files, journal), BadBlocks::Fail);
    let mut reader = open_journal().await?;
    replay_journal(&recovery, &mut reader, &mut findings, &mut patients).await?;
    let mut torn = Aside::new(env.clock.now(), format_args!("{}-journal-{shard}", run.number));
    for frame in reader.left_out() {
        torn.keep(env, frame).await?;
    }
    for_each(&mut patients, async |patient| {
        recovery.finish(patient).await.inspect(|()| progress.partitions_finished.add(1))
    })
    .await;

    // The journal is about to be recycled, and may be the only place that has these records.
    let needs_holding =
        |patient: &RecoveringPartition| patient.has_failed() && !patient.spec.is_deleted;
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
    Ok(patients.into_values().map(RecoveringPartition::discharge).collect())
}

/// Runs `step` on every partition that has not failed. One's failure stops no other.
async fn for_each(
    patients: &mut BTreeMap<PartitionId, RecoveringPartition>,
    step: impl AsyncFn(&mut RecoveringPartition) -> Result<(), StorageError>,
) {
    let step = async |patient: &mut RecoveringPartition| {
        patient.survey.findings.fatal = step(patient).await.err();
        Ok(())
    };
    let _ = paced(FLAT_OUT, patients.values_mut().filter(|it| !it.has_failed()), step).await;
}

async fn replay_journal(
    recovery: &Recovery<'_>,
    reader: &mut JournalReader,
    findings: &mut JournalFindings,
    patients: &mut BTreeMap<PartitionId, RecoveringPartition>,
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
            recovery.env.stats.recovery.journal_bytes_read.add(entry.batches.len() as u64);
            // Any other belongs to a partition that has been removed.
            let Some(patient) = patients.get_mut(&entry.partition) else { continue };
            match recovery.replay(patient, entry).await {
                Ok(bytes) => unwritten_bytes += bytes,
                Err(error) => patient.survey.findings.fatal = Some(error),
            }
        }
        if unwritten_bytes > recovery.env.memory.tails.limit() {
            for_each(patients, async |patient| recovery.write_out(patient).await).await;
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
