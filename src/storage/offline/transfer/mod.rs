//! Logs that come in from Kafka, go to a backup, or go out to Kafka. Every batch that is copied is
//! checked on its way.

mod adopt;
mod backup;
mod check;
pub mod copy;
mod export;
mod generations;
mod kafka_log;
pub mod link_snapshot;
mod staging;
mod unread;

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};

pub use self::adopt::{Adopted, Adoption};
pub use self::backup::{AHEAD, Backup, Copied, Original};
pub use self::copy::walk;
pub use self::export::Export;
pub use self::generations::{GENERATIONS_DIR, Generation};
pub use self::kafka_log::KafkaLog;
pub use self::link_snapshot::LinkSnapshot;
pub use self::staging::{Staging, has_been_served, settle};
use crate::base::PartitionId;
use crate::disk::Volume;
use crate::storage::StorageError;
use crate::storage::checkpoint::{Checkpoint, Saved};
use crate::storage::layout::Run;
use crate::storage::state_log::StateLog;

/// Each has a few MiB of buffers.
const PARTITIONS_AT_ONCE: usize = 12;

/// Gives the outcomes in any order, or the first failure.
pub async fn each_partition<T, R, E>(
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<R, E>,
) -> Result<Vec<R>, E> {
    stream::iter(items).map(|it| work(it)).buffer_unordered(PARTITIONS_AT_ONCE).try_collect().await
}

/// Those of a stopped daemon, by shard.
async fn checkpoints(volume: &Volume) -> Result<Vec<Checkpoint>, StorageError> {
    let (run, _) = StateLog::<Run>::check(volume, crate::storage::layout::MANIFEST).await?;
    read_all(volume, (0..run.shards).map(|shard| run.checkpoint(shard))).await
}

async fn read_all(
    volume: &Volume,
    paths: impl Iterator<Item = String>,
) -> Result<Vec<Checkpoint>, StorageError> {
    let mut all = Vec::new();
    for path in paths {
        all.push(StateLog::check(volume, &path).await?.0);
    }
    Ok(all)
}

async fn saved_logs(volume: &Volume) -> Result<BTreeMap<PartitionId, Saved>, StorageError> {
    Ok(checkpoints(volume).await?.into_iter().flat_map(|it| it.partitions).collect())
}
