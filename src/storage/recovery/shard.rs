//! Taking all of one shard's partitions through recovery together, since they share a journal.

use std::collections::{BTreeMap, BTreeSet};

use super::partition::{RecoveringPartition, RecoveryContext, is_at_rest};
use super::recovered::RecoveredPartition;
use crate::base::PartitionId;
use crate::disk::{BLOCK, SpacePriority, Volume};
use crate::storage::aside::AsideWriter;
use crate::storage::checkpoint::{Checkpoint, SavedPartition};
use crate::storage::journal::{BadBlocks, Entry, JournalFindings, JournalItem, JournalReader};
use crate::storage::layout::Run;
use crate::storage::partition::{Files, PartitionSpec};
use crate::storage::state_log::StateLog;
use crate::storage::tasks::{FOREGROUND, run_all};
use crate::storage::{StorageError, StoreEnv};

/// The partitions of a shard that is being recovered.
struct Partitions<'a> {
    context: &'a RecoveryContext<'a>,
    recovering: BTreeMap<PartitionId, Box<RecoveringPartition<'a>>>,
    at_rest: BTreeMap<PartitionId, RecoveredPartition>,
}

impl Partitions<'_> {
    fn add(&mut self, spec: PartitionSpec, saved: SavedPartition) {
        if is_at_rest(&spec, &saved) {
            self.at_rest.insert(spec.id, RecoveredPartition::at_rest(spec, saved));
        } else {
            let id = spec.id;
            self.recovering.insert(id, RecoveringPartition::new(self.context, spec, saved).into());
        }
    }

    /// Replays an entry, and gives the memory that this has taken.
    async fn replay(&mut self, entry: Entry) -> usize {
        let id = entry.partition;
        // A partition wakes before it is written. But if damage has taken the checkpoint's last
        // commit, the journal may still show that it did.
        let has_woken = |found: &RecoveredPartition| entry.offset >= found.saved.log.end().offset;
        if self.at_rest.get(&id).is_some_and(has_woken)
            && let Some(RecoveredPartition { spec, saved, .. }) = self.at_rest.remove(&id)
        {
            let mut woken = RecoveringPartition::new(self.context, spec, *saved);
            woken.reconcile().await.unwrap_or_else(|error| woken.fail(error));
            self.recovering.insert(id, woken.into());
        }
        // Any other entry belongs to a partition that has since come to rest, or been removed.
        let Some(partition) = self.recovering.get_mut(&id) else { return 0 };
        partition.replay(entry).await.map_err(|error| partition.fail(error)).unwrap_or(0)
    }

    /// Runs `step` on every recovering partition that has not failed. If it fails, so does only
    /// that partition.
    async fn for_each(
        &mut self,
        step: impl AsyncFn(&mut RecoveringPartition<'_>) -> Result<(), StorageError>,
    ) {
        let step = async |partition: &mut RecoveringPartition<'_>| {
            step(partition).await.unwrap_or_else(|error| partition.fail(error));
            Ok(())
        };
        let healthy = self.recovering.values_mut().filter(|partition| !partition.has_failed());
        let _ = run_all(FOREGROUND, healthy.map(Box::as_mut), step).await;
    }

    /// Like [`Self::for_each`], for these partitions alone.
    async fn for_each_of(
        &mut self,
        ids: BTreeSet<PartitionId>,
        step: impl AsyncFn(&mut RecoveringPartition<'_>) -> Result<(), StorageError>,
    ) {
        let taken = ids.iter().filter_map(|id| self.recovering.remove_entry(id));
        let mut chosen =
            Self { context: self.context, recovering: taken.collect(), at_rest: BTreeMap::new() };
        chosen.for_each(step).await;
        self.recovering.extend(chosen.recovering);
    }

    /// Reads the last blocks that `entries` will be appended to, many at a time, where the replay
    /// would wait for each in turn. Gives the memory that this has taken.
    async fn resume_tails(&mut self, entries: &[Entry]) -> usize {
        let needs_block = |entry: &&Entry| {
            let partition = self.recovering.get(&entry.partition);
            partition.is_some_and(|partition| partition.needs_last_block_for(entry))
        };
        let ids =
            BTreeSet::from_iter(entries.iter().filter(needs_block).map(|entry| entry.partition));
        let memory = ids.len() * BLOCK;
        self.for_each_of(ids, async |partition| partition.resume_tail().await.map(drop)).await;
        memory
    }
}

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

    let mut partitions =
        Partitions { context: &context, recovering: BTreeMap::new(), at_rest: BTreeMap::new() };
    for (id, saved) in saved {
        let spec = spec_of(id).ok_or_else(|| unknown_topic(&env.volume, &path))?;
        partitions.add(spec, saved);
    }
    let progress = &env.stats.recovery;
    progress.partitions_examined.add(partitions.at_rest.len() as u64);
    partitions
        .for_each(async |partition| {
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
    progress.partitions_finished.add(partitions.at_rest.len() as u64);
    partitions
        .for_each(async |partition| {
            partition.finish().await.inspect(|()| progress.partitions_finished.add(1))
        })
        .await;

    // The journal is about to be recycled, and may have the only copy of a failed partition's
    // latest records. They move to the checkpoint.
    let Partitions { mut recovering, at_rest, .. } = partitions;
    if recovering.values().any(|partition| partition.must_hold_entries()) {
        let mut reader = open_journal().await?;
        while let Some(item) = reader.next().await? {
            let JournalItem::Entries(entries) = item else { continue };
            for entry in entries {
                recovering.entry(entry.partition).and_modify(|partition| partition.hold(&entry));
            }
        }
    }
    let recovered = recovering.into_values().map(|partition| partition.into_recovered());
    Ok(recovered.chain(at_rest.into_values()).collect())
}

async fn replay_journal(
    env: &StoreEnv,
    reader: &mut JournalReader,
    mut findings: JournalFindings,
    partitions: &mut Partitions<'_>,
) -> Result<(), StorageError> {
    let mut tail_bytes = 0;
    let mut with_tails = BTreeSet::new();
    while let Some(item) = reader.next().await? {
        findings.note(&item);
        if let JournalItem::Hole(hole) = &item {
            let damage = &hole.damage;
            tracing::error!("{damage}. Any partition that has lost records by it is named below");
        }
        let JournalItem::Entries(entries) = item else { continue };
        tail_bytes += partitions.resume_tails(&entries).await;
        for entry in entries {
            env.stats.recovery.journal_bytes_read.add(entry.batches.len() as u64);
            with_tails.insert(entry.partition);
            tail_bytes += partitions.replay(entry).await;
        }
        if tail_bytes > env.memory.tails.limit() {
            let ids = std::mem::take(&mut with_tails);
            partitions.for_each_of(ids, async |partition| partition.write_tail().await).await;
            tail_bytes = 0;
        }
    }
    partitions.recovering.values_mut().for_each(|partition| partition.note_findings(&findings));
    Ok(())
}
