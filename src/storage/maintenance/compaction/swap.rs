//! Putting compacted segments in the place of their inputs.
//!
//! One checkpoint record decides it. Before that, recovery removes the `.cleaned` files; after
//! it, recovery finishes the renames. Either way the range is all old or all new.

use std::time::Duration;

use crate::disk::SyncPoint;
use crate::storage::checkpoint::Record;
use crate::storage::partition::Health;
use crate::storage::segment::Segment;
use crate::storage::{Partition, StorageError, Store};

const RETRY_AFTER: Duration = Duration::from_secs(1);

impl Store {
    /// `outputs` are durable, and cover the same offsets as `inputs`.
    pub(super) async fn swap(
        &self,
        partition: &Partition,
        inputs: &[Segment],
        outputs: Vec<Segment>,
    ) -> Result<(), StorageError> {
        let offsets = inputs[0].base..inputs[inputs.len() - 1].next;
        self.checkpoints.push(&Record::SwapBegun(partition.id, offsets.clone()));
        outputs.iter().for_each(|it| self.checkpoints.push(&Record::Closed(partition.id, *it)));
        let commit = async || self.checkpoints.commit().await;
        self.persist(partition, |_| true, commit).await?;

        let (volume, is_shortage) = (
            &self.env.volume,
            |error: &StorageError| matches!(error, StorageError::Disk(it) if it.is_shortage() && !it.is_failed_sync()),
        );
        let renamed = async {
            let readers_gone = partition.closed_files.write().await;
            for input in inputs {
                self.files.close(partition, input.base);
                self.discard(partition, input, Duration::ZERO).await?;
            }
            for output @ &Segment { base, .. } in &outputs {
                for extension in output.extensions() {
                    let (from, to) =
                        (partition.cleaned_path(base, extension), partition.path(base, extension));
                    self.persist(partition, is_shortage, async || {
                        Ok(volume.rename(&from, &to).await?)
                    })
                    .await?;
                }
            }
            partition.change_closed(|log| {
                let first = log.closed.partition_point(|it| it.base < offsets.start);
                log.closed.splice(first..first + inputs.len(), outputs.iter().copied());
            });
            drop(readers_gone);
            self.persist(partition, is_shortage, async || {
                Ok(volume.sync_dir(&partition.name, SyncPoint::Swapped).await?)
            })
            .await
        };
        renamed.await.inspect_err(|error| partition.set_health(Health::Offline(error.clone())))?;
        self.checkpoints.push(&Record::SwapDone(partition.id));
        self.persist(partition, |_| true, commit).await
    }

    /// Repeats `step` while it fails in a way that `may_pass`. A record that has been pushed may
    /// become durable at any time, so there is no way back.
    async fn persist(
        &self,
        partition: &Partition,
        may_pass: impl Fn(&StorageError) -> bool,
        step: impl AsyncFn() -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        loop {
            match step().await {
                Err(error) if may_pass(&error) && !self.closing.get() => partition.complain(&error),
                result => return result,
            }
            partition.check_unfenced()?;
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}
