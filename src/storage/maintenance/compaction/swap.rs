//! Putting compacted segments in the place of their inputs.
//!
//! One checkpoint commit decides the swap. After a crash before it, recovery removes the `.cleaned`
//! files. After a crash past it, recovery finishes the renames. So the range is all old or all new.

use std::rc::Rc;
use std::time::Duration;

use crate::disk::SyncPoint;
use crate::storage::StorageError;
use crate::storage::checkpoint::{CheckpointRecord, Checkpointer};
use crate::storage::maintenance::file_deleter::FileDeleter;
use crate::storage::partition::{Files, Partition, PartitionTable};
use crate::storage::segment::Segment;
use crate::storage::tasks::RETRY_AFTER;

pub struct Swap<'a> {
    pub partition: &'a Partition,
    pub partitions: &'a PartitionTable,
    pub files: &'a Files,
    pub checkpointer: &'a Checkpointer,
    pub deleter: &'a Rc<FileDeleter>,
}

impl Swap<'_> {
    /// `outputs` are durable under their `.cleaned` names, and cover the same offsets as `inputs`.
    pub async fn run(&self, inputs: &[Segment], outputs: &[Segment]) -> Result<(), StorageError> {
        let Self { partition, checkpointer, .. } = self;
        let offsets = inputs[0].base..inputs[inputs.len() - 1].next;
        checkpointer.push(CheckpointRecord::SwapBegun(partition.id, offsets));
        for output in outputs {
            checkpointer.push(CheckpointRecord::Closed(partition.id, (*output).into()));
        }
        let commit = async || checkpointer.commit().await;
        self.retry(|_| true, commit).await?;
        // Half of the renames leave the files in a state that only recovery can sort out.
        let renamed = self.rename(inputs, outputs).await;
        renamed.inspect_err(|error| partition.take_offline(error.clone()))?;
        checkpointer.push(CheckpointRecord::SwapDone(partition.id));
        self.retry(|_| true, commit).await
    }

    async fn rename(&self, inputs: &[Segment], outputs: &[Segment]) -> Result<(), StorageError> {
        let Self { partition, files, deleter, .. } = self;
        let readers_gone = partition.locks.closed_segments.write().await;
        for input in inputs {
            files.close(partition, input.base);
            let is_being_read = partition.slow_reads().replace(input.base);
            let delay_ms =
                if is_being_read { partition.log().config().file_delete_delay_ms } else { 0 };
            deleter.discard(partition, input, Duration::from_millis(delay_ms)).await?;
        }
        for output in outputs {
            for extension in output.extensions() {
                let from = partition.cleaned_path(output.base, extension);
                let to = partition.path(output.base, extension);
                self.retry(may_pass, async || Ok(files.volume.rename(&from, &to).await?)).await?;
            }
        }
        partition.change_closed(|log| log.replace_closed(outputs));
        drop(readers_gone);
        let sync = async || Ok(files.volume.sync_dir(&partition.name, SyncPoint::Swapped).await?);
        self.retry(may_pass, sync).await
    }

    /// Repeats `step` while it fails in a way that `should_retry` accepts. A record that has been
    /// pushed may become durable at any time, so a swap that has begun cannot be given up.
    async fn retry(
        &self,
        should_retry: impl Fn(&StorageError) -> bool,
        step: impl AsyncFn() -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        loop {
            match step().await {
                Err(error) if should_retry(&error) && !self.partitions.is_closing() => {
                    self.partition.warn(&error);
                }
                result => return result,
            }
            self.partition.state().check_not_failed()?;
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

/// A shortage may pass. A failed sync may not be tried again, whatever its cause.
fn may_pass(error: &StorageError) -> bool {
    matches!(error, StorageError::Disk(error) if error.is_shortage() && !error.is_failed_sync())
}
