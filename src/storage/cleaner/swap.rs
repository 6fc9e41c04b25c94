//! Putting compacted segments in the place of their inputs.
//!
//! One checkpoint record decides it. Before that, recovery removes the `.cleaned` files; after
//! it, recovery finishes the renames. Either way the range is all old or all new.

use std::time::Duration;

use crate::storage::checkpoint::Record;
use crate::storage::log::Segment;
use crate::storage::partition::Health;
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
        self.commit_at_all_costs(partition).await?;

        let renamed = async {
            let readers_gone = partition.closed_files.write().await;
            for input in inputs {
                self.files.close(partition, input.base);
                self.discard(partition, input, Duration::ZERO).await?;
            }
            for output in &outputs {
                for extension in output.extensions() {
                    let to = partition.path(output.base, extension);
                    self.env
                        .volume
                        .rename(&partition.cleaned_path(output.base, extension), &to)
                        .await?;
                }
            }
            partition.change_closed(|log| {
                let first = log.closed.partition_point(|it| it.base < offsets.start);
                log.closed.splice(first..first + inputs.len(), outputs.iter().copied());
            });
            drop(readers_gone);
            self.env.volume.sync_dir(&partition.name).await
        };
        if let Err(error) = renamed.await {
            partition.set_health(Health::Offline(error.clone().into()));
            return Err(error.into());
        }
        self.checkpoints.push(&Record::SwapDone(partition.id));
        self.commit_at_all_costs(partition).await
    }

    /// A record that has been pushed may become durable at any time, so there is no way back.
    async fn commit_at_all_costs(&self, partition: &Partition) -> Result<(), StorageError> {
        while let Err(error) = self.checkpoints.commit().await {
            partition.check_unfenced()?;
            if self.closing.get() {
                return Err(error);
            }
            partition.complain(&error);
            tokio::time::sleep(RETRY_AFTER).await;
        }
        Ok(())
    }
}
