//! One pass of compaction over one partition.

use std::ops::Range;

use super::memory::PassMemory;
use super::rewrite::Rewrite;
use super::spill::Spill;
use super::superseded::SupersededReader;
use super::survey::{Survey, Surveyed};
use super::target::{PassContext, PassError, Target};
use crate::base::Offset;
use crate::storage::StorageError;
use crate::storage::checkpoint::CheckpointRecord;

/// Compacts the log up to the end of `dirty`. If that is empty, it only removes the tombstones that
/// have expired.
///
/// A pass that cannot spill takes as many of the dirty keys as fit in memory, so that a nearly full
/// disk is still freed. This says whether it has stopped short in that way.
pub async fn run(
    target: &Target<'_>,
    memory: &PassMemory,
    dirty: Range<Offset>,
) -> Result<bool, StorageError> {
    let name = &target.partition.name;
    let mut result = attempt(target, memory, dirty.clone(), true).await;
    if let Err(PassError::Spill(error)) = &result {
        tracing::warn!("{name}: {error}; compacting it in memory, which takes longer");
        result = attempt(target, memory, dirty.clone(), false).await;
    }
    let end = result.map_err(|(PassError::Log(error) | PassError::Spill(error))| error)?;
    if end < dirty.end {
        tracing::info!(
            partition = %name,
            last_offset = end.0 - 1,
            "compaction stopped short, for want of disk space for its keys",
        );
    }
    Ok(end < dirty.end)
}

/// Gives the offset before which the log is now clean.
async fn attempt(
    target: &Target<'_>,
    memory: &PassMemory,
    dirty: Range<Offset>,
    may_spill: bool,
) -> Result<Offset, PassError> {
    let mut keys = Spill::new(target, memory, "keys");
    let mut superseded = Spill::new(target, memory, "offsets");
    let survey = Survey { target, memory, may_spill, keys: &mut keys, superseded: &mut superseded };
    let surveyed = survey.run(dirty).await;
    // The new segments may need the space.
    keys.remove().await;
    let rewritten = async {
        let Surveyed { end, findings } = surveyed?;
        let merge = target.lend(superseded.merge().await?);
        let rewrite =
            Rewrite::new(target, end, findings, SupersededReader::new(&superseded, merge));
        let freed_bytes = rewrite.run().await?;
        record(target, end, freed_bytes).await?;
        Ok(end)
    };
    let result = rewritten.await;
    superseded.remove().await;
    result
}

async fn record(target: &Target<'_>, end: Offset, freed_bytes: u64) -> Result<(), StorageError> {
    let Target { context, partition, .. } = target;
    let PassContext { env, checkpointer, .. } = context;
    checkpointer.push(CheckpointRecord::CleanBelow(partition.id, end));
    partition.log_mut().compacted_below(end);
    env.stats.compactions.add(1);
    checkpointer.commit().await?;
    if freed_bytes > 0 {
        tracing::info!(
            partition = %partition.name,
            last_offset = end.0 - 1,
            freed_bytes,
            "compaction removed records",
        );
    }
    Ok(())
}
