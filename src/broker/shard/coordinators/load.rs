//! Reads a coordinator's partition from end to end.

use std::rc::Rc;
use std::time::Duration;

use super::Coordinator;
use crate::broker::shard::Shard;
use crate::kafka::format::transaction::Aborts;
use crate::kafka::format::{batch, record};
use crate::storage::{Bounds, Fetched, Limit, Partition, ReadError, Spec};

/// Small, since all of a shard's partitions load at once.
const READ: Limit = Limit { bytes: 256 << 10, at_least_one: true };
const WAIT_FOR_MEMORY: Duration = Duration::from_millis(5);

pub async fn load<C: Coordinator>(
    shard: &Shard,
    spec: &Spec,
    partition: &Rc<Partition>,
) -> Result<C::Loader, ReadError> {
    // Otherwise a tombstone could go after its value has been read, and before it is reached.
    let _paused = partition.pause_compaction().await;
    let Bounds { start: mut offset, high_watermark, .. } = partition.bounds()?;
    let (mut loader, mut unreadable) = (C::Loader::default(), 0);
    while offset < high_watermark {
        let fetched =
            shard.store.read_listing_aborts(partition, offset..high_watermark, READ).await?;
        if fetched.next == offset {
            tokio::time::sleep(WAIT_FOR_MEMORY).await;
        }
        offset = fetched.next;
        unreadable += replay::<C>(shard, partition, &mut loader, fetched);
    }
    if unreadable > 0 {
        let name = spec.name();
        tracing::warn!("passed over {unreadable} records in {name} that are in no known layout");
    }
    Ok(loader)
}

/// Gives the number of records that it could not make sense of.
fn replay<C: Coordinator>(
    shard: &Shard,
    partition: &Partition,
    loader: &mut C::Loader,
    fetched: Fetched,
) -> usize {
    let (mut decompressor, mut unreadable) = (shard.decompressor.borrow_mut(), 0);
    let (batches, aborts) = (fetched.pieces.concat(), Aborts::new(fetched.aborted));
    for (header, bytes) in batch::split(&batches) {
        if header.is_control() || aborts.of(&header).is_some() {
            continue;
        }
        let open = partition.open_transaction(header.producer.id);
        let open_for =
            open.filter(|(_, first)| *first <= header.base_offset).map(|_| header.producer.id);
        unreadable += match batch::expand(&header, bytes, &mut decompressor) {
            None => header.record_count as usize,
            Some(plain) => {
                record::iter(plain).filter(|it| C::replay(loader, *it, open_for).is_err()).count()
            }
        };
    }
    unreadable
}
