//! Loads a coordinator by reading its partition from start to end. Aborted records are left out.

use std::rc::Rc;

use super::Coordinator;
use crate::broker::shard::Shard;
use crate::kafka::format::reader::RecordReader;
use crate::kafka::format::transaction::AbortedTxns;
use crate::storage::{Bounds, Partition, PartitionSpec, ReadError, ReadLimit};

/// Each read is small, since all of a shard's coordinators load at once.
const READ_LIMIT: ReadLimit = ReadLimit { bytes: 256 << 10, at_least_one: true };

pub async fn load<C: Coordinator>(
    shard: &Shard,
    spec: &PartitionSpec,
    partition: &Rc<Partition>,
) -> Result<C::Loader, ReadError> {
    // Otherwise compaction could drop a tombstone after its value has been read, and before it is
    // reached.
    let _paused = partition.pause_compaction().await;
    let Bounds { start: mut offset, high_watermark, .. } = partition.bounds()?;
    let mut loader = C::loader(shard.catalog());
    let mut reader = RecordReader::default();
    let mut unreadable = 0;
    while offset < high_watermark {
        let rest = offset..high_watermark;
        let fetched = shard.store.reader.read_listing_aborts(partition, rest, READ_LIMIT).await?;
        offset = fetched.next;
        let _turn = C::all_on(shard).turn.acquire().await;
        tokio::task::yield_now().await;
        let batches = fetched.batches();
        let aborts = AbortedTxns::new(fetched.aborted);
        for (header, records) in batches {
            if header.is_control() || aborts.of(&header).is_some() {
                continue;
            }
            let open = partition.open_transaction(header.producer.id);
            let open = open.filter(|(_, first)| *first <= header.base_offset);
            let transaction = open.map(|_| header.producer.id);
            let mut replayed = 0;
            if reader.open(&header, records).is_ok() {
                while let Ok(Some(record)) = reader.next_record() {
                    replayed += i64::from(C::replay(&mut loader, record, transaction));
                }
            }
            unreadable += i64::from(header.record_count) - replayed;
        }
    }
    if unreadable > 0 {
        let name = spec.name();
        tracing::warn!("passed over {unreadable} records in {name} that are in no known layout");
    }
    Ok(loader)
}
