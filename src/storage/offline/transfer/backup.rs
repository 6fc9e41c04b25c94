//! Copying the logs of a data directory to a backup, with the checkpoints that describe them.
//!
//! A restore is the same copy, from a backup to a new directory.

use std::collections::{BTreeMap, BTreeSet};

use super::copy::{
    CopyTarget, checkpoints, copy_verified, each_partition, inconsistent, saved_logs,
};
use super::segment_copy::{BackupSource, CopyContext, CopySummary};
use super::staging::Staging;
use crate::base::PartitionId;
use crate::disk::Mode;
use crate::storage::checkpoint::{Ending, SavedPartition};
use crate::storage::offline::repair::{Progress, RepairPlan, VerifyReport};
use crate::storage::{PartitionSpec, Refusal, StorageError, layout};

/// Copies the partitions in `specs` to `staging`, which has the catalog already, and commits it in
/// place of the previous backup. `outgoing` names the directories of that backup's partitions.
pub async fn copy_logs(
    source: BackupSource<'_>,
    specs: &BTreeMap<PartitionId, PartitionSpec>,
    staging: &Staging,
    outgoing: BTreeSet<String>,
    progress: &dyn Progress,
) -> Result<CopySummary, StorageError> {
    let context = CopyContext { source, staging, progress, summary: Default::default() };
    let mut previous = BTreeMap::new();
    if !outgoing.is_empty() {
        previous = context.if_sound(saved_logs(&staging.target).await)?.unwrap_or_default();
    }
    let mut shards = checkpoints(source.volume, source.snapshot).await?;
    for checkpoint in &mut shards {
        checkpoint.partitions.retain(|id, _| specs.contains_key(id));
        for (id, saved) in &checkpoint.partitions {
            count_log(&context, &specs[id], saved, previous.get(id))?;
        }
    }
    progress.expect(context.summary.borrow().bytes);
    let logs = shards.iter().enumerate().flat_map(|(shard, checkpoint)| {
        checkpoint.partitions.iter().map(move |(id, saved)| (shard, &specs[id], saved))
    });
    let copy = async |(shard, spec, saved): (usize, &PartitionSpec, &SavedPartition)| {
        context.copy_log(shard, spec, saved, previous.get(&spec.id)).await
    };
    each_partition(logs, copy).await?;

    let mut needs_recovery = false;
    for (shard, checkpoint) in shards.iter_mut().enumerate() {
        // Only the logs of a killed daemon need its journal.
        if checkpoint.partitions.values().all(|saved| saved.ending.is_known()) {
            checkpoint.journal_files = Default::default();
        } else {
            needs_recovery = true;
        }
        for &number in &checkpoint.journal_files.numbers {
            copy_unchecked(&context, &layout::journal_file(shard, number)).await?;
        }
        for saved in checkpoint.partitions.values_mut() {
            saved.swapping = None;
            if saved.ending.is_known() {
                saved.ending = Ending::Copied;
            }
        }
    }
    staging.store_checkpoints(shards).await?;
    if needs_recovery {
        // The journals and the ends of the logs were copied unchecked, since only recovery can tell
        // how much of them counts. So the copy gets the checks of `sapwood verify`.
        let mut report = VerifyReport::default();
        RepairPlan::verify(&staging.volume, specs, &mut report, progress).await?;
        if let Some(damage) = report.damage.first() {
            let file = damage.path.strip_prefix(staging.volume.root()).unwrap_or(&damage.path);
            return Err(inconsistent(source.volume.root().join(file), "is damaged"));
        }
    }
    staging.commit(outgoing).await?;
    Ok(context.summary.into_inner())
}

/// Adds a log to the summary, with the offsets that it has lost since the previous backup. Refuses
/// a target that has records which the log lacks, as when the source was restored from an older
/// backup.
fn count_log(
    context: &CopyContext<'_>,
    spec: &PartitionSpec,
    saved: &SavedPartition,
    previous: Option<&SavedPartition>,
) -> Result<(), StorageError> {
    let mut summary = context.summary.borrow_mut();
    summary.partitions += 1;
    summary.bytes += saved.log.size_bytes();
    let Some(previous) = previous else { return Ok(()) };
    let previous_end = previous.log.active().next;
    // After a crash, a log may go on past its recorded end.
    if saved.ending.is_known() && previous_end > saved.log.active().next {
        return Err(Refusal::TargetAhead.at(context.staging.target.path(&spec.name())));
    }
    let expired = previous.log.start..saved.log.start.min(previous_end);
    if !expired.is_empty() {
        summary.expired.insert(spec.id, expired);
    }
    Ok(())
}

async fn copy_unchecked(context: &CopyContext<'_>, path: &str) -> Result<(), StorageError> {
    let file = context.source.volume.open(path, Mode::DIRECT).await?;
    let target = CopyTarget::open(&context.staging.volume, path, file.opened_len()).await?;
    copy_verified(&file, 0..file.opened_len(), Some(&target), |_| true).await?;
    context.summary.borrow_mut().copied_bytes += file.opened_len();
    Ok(target.finish(file.opened_len()).await?)
}
