//! Reads a partition of `__consumer_offsets` from end to end.

use std::rc::Rc;
use std::time::Duration;

use crate::coordinator::Loader;
use crate::format::{batch, names, record};
use crate::shard::Shard;
use crate::storage::{Bounds, Limit, Partition, ReadError, Spec};

/// Small, since all of a shard's partitions load at once.
const READ: Limit = Limit { bytes: 256 << 10, at_least_one: true };
const WAIT_FOR_MEMORY: Duration = Duration::from_millis(5);

pub async fn load(
    shard: &Shard,
    spec: &Spec,
    partition: &Rc<Partition>,
) -> Result<Loader, ReadError> {
    // Otherwise a tombstone could go after its value has been read, and before it is reached.
    let _paused = partition.pause_compaction().await;
    let Bounds { start: mut offset, high_watermark } = partition.bounds()?;
    let (mut loader, mut unreadable) = (Loader::default(), 0);
    while offset < high_watermark {
        let fetched = shard.store.read(partition, offset, READ).await?;
        if fetched.next == offset {
            tokio::time::sleep(WAIT_FOR_MEMORY).await;
        }
        offset = fetched.next;
        unreadable += replay(shard, &mut loader, &fetched.pieces.concat());
    }
    if unreadable > 0 {
        let name = names::partition_dir(&spec.topic_name, spec.id.index);
        tracing::warn!("passed over {unreadable} records in {name} that are in no known layout");
    }
    Ok(loader)
}

/// Gives the number of records that it could not make sense of.
fn replay(shard: &Shard, loader: &mut Loader, batches: &[u8]) -> usize {
    let (mut decompressor, mut unreadable) = (shard.decompressor.borrow_mut(), 0);
    for (header, bytes) in batch::split(batches).filter(|(header, _)| !header.is_control()) {
        unreadable += match batch::expand(&header, bytes, &mut decompressor) {
            None => header.record_count as usize,
            Some(plain) => record::iter(plain)
                .filter(|it| loader.replay(it.key.unwrap_or_default(), it.value).is_err())
                .count(),
        };
    }
    unreadable
}
