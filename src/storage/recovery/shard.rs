//! Taking all of one shard's partitions through recovery together, since they share a journal.

use std::collections::BTreeMap;

use super::partition::{RecoveringPartition, RecoveryContext};
use super::recovered::RecoveredPartition;
use crate::base::PartitionId;
use crate::disk::{SpacePriority, Volume};
use crate::storage::aside::AsideWriter;
use crate::storage::checkpoint::Checkpoint;
use crate::storage::journal::{BadBlocks, JournalFindings, JournalItem, JournalReader};
use crate::storage::layout::Run;
use crate::storage::partition::{Files, PartitionSpec};
use crate::storage::state_log::StateLog;
use crate::storage::tasks::{FOREGROUND, run_all};
use crate::storage::{StorageError, StoreEnv};

type Partitions<'a> = BTreeMap<PartitionId, RecoveringPartition<'a>>;

/// Fails if [`recover_shard`] would find the checkpoint or the journal's files at fault. It changes
/// nothing, and replays nothing.
pub async fn check_shard(
    volume: &Volume,
    run: Run,
    shard: usize,
    is_in_catalog: impl Fn(PartitionId) -> bool,
) -> Result<(), StorageError> {
    let path = run.checkpoint(shard);
    let (Checkpoint { journal, journal_files, partitions }, _) =
        StateLog::check(volume, &path).await?;
    if !partitions.into_keys().all(is_in_catalog) {
        return Err(unknown_topic(volume, &path));
    }
    JournalReader::open(volume, shard, &journal_files, journal, BadBlocks::Fail).await.map(drop)
}

fn unknown_topic(volume: &Volume, checkpoint: &str) -> StorageError {
    let what = "names a topic that the catalog lacks";
    StorageError::Inconsistent { path: volume.path(checkpoint), what }
}

/// Recovers the partitions that `shard` owned in the past `run`. A fault in one partition is noted
/// in its result. The call itself fails only if the checkpoint or the journal's files are at fault.
pub async fn recover_shard(
    env: &StoreEnv,
    run: Run,
    shard: usize,
    spec_of: impl Fn(PartitionId) -> Option<PartitionSpec>,
) -> Result<Vec<RecoveredPartition>, StorageError> {
    let env =
        &StoreEnv { volume: env.volume.with_priority(SpacePriority::Critical), ..env.clone() };
    let path = run.checkpoint(shard);
    let checkpoint: Checkpoint = StateLog::load(&env.volume, &path).await?;
    let findings = checkpoint.journal_findings();
    let Checkpoint { journal, journal_files, partitions: saved } = checkpoint;
    let files = Files::new(env.volume.clone(), env.descriptors, None);
    let context = RecoveryContext { env, run, journal_id: journal.journal_id, files };

    let mut partitions = Partitions::new();
    for (id, saved) in saved {
        let spec = spec_of(id).ok_or_else(|| unknown_topic(&env.volume, &path))?;
        partitions.insert(id, RecoveringPartition::new(&context, spec, saved));
    }
    let progress = &env.stats.recovery;
    for_each(&mut partitions, async |partition| {
        partition.reconcile().await.inspect(|()| progress.partitions_examined.add(1))
    })
    .await;

    let open_journal =
        || JournalReader::open(&env.volume, shard, &journal_files, journal, BadBlocks::Fail);
    let mut reader = open_journal().await?;
    replay_journal(env, &mut reader, findings, &mut partitions).await?;
    // Keep a copy of the frames that were damaged, or in flight at the crash.
    let mut torn =
        AsideWriter::new(env.clock.now(), format_args!("{}-journal-{shard}", run.number));
    for frame in reader.left_out() {
        torn.add_unless_full(env, frame).await?;
    }
    for_each(&mut partitions, async |partition| {
        partition.finish().await.inspect(|()| progress.partitions_finished.add(1))
    })
    .await;

    // The journal is about to be recycled, and may have the only copy of a failed partition's
    // latest records. They move to the checkpoint.
    if partitions.values().any(RecoveringPartition::must_hold_entries) {
        let mut reader = open_journal().await?;
        while let Some(item) = reader.next().await? {
            let JournalItem::Entries(entries) = item else { continue };
            for entry in entries {
                partitions.entry(entry.partition).and_modify(|partition| partition.hold(&entry));
            }
        }
    }
    Ok(partitions.into_values().map(RecoveringPartition::into_recovered).collect())
}

/// Runs `step` on every partition that has not failed. If it fails, so does only that partition.
async fn for_each(
    partitions: &mut Partitions<'_>,
    step: impl AsyncFn(&mut RecoveringPartition<'_>) -> Result<(), StorageError>,
) {
    let step = async |partition: &mut RecoveringPartition<'_>| {
        step(partition).await.unwrap_or_else(|error| partition.fail(error));
        Ok(())
    };
    let healthy = partitions.values_mut().filter(|partition| !partition.has_failed());
    let _ = run_all(FOREGROUND, healthy, step).await;
}

async fn replay_journal(
    env: &StoreEnv,
    reader: &mut JournalReader,
    mut findings: JournalFindings,
    partitions: &mut Partitions<'_>,
) -> Result<(), StorageError> {
    let mut tail_bytes = 0;
    while let Some(item) = reader.next().await? {
        findings.note(&item);
        if let JournalItem::Hole(hole) = &item {
            let damage = &hole.damage;
            tracing::error!("{damage}. Any partition that has lost records by it is named below");
        }
        let JournalItem::Entries(entries) = item else { continue };
        for entry in entries {
            env.stats.recovery.journal_bytes_read.add(entry.batches.len() as u64);
            // An entry without a partition belongs to one that has been removed.
            let Some(partition) = partitions.get_mut(&entry.partition) else { continue };
            match partition.replay(entry).await {
                Ok(bytes) => tail_bytes += bytes,
                Err(error) => partition.fail(error),
            }
        }
        if tail_bytes > env.memory.tails.limit() {
            for_each(partitions, async |partition| partition.write_tail().await).await;
            tail_bytes = 0;
        }
    }
    partitions.values_mut().for_each(|partition| partition.note_findings(&findings));
    Ok(())
}
