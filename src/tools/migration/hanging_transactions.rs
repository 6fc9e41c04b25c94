//! Finding transactions that are open in a partition although their coordinator has finished with
//! them. Nothing will ever end them. Kafka's retention passes such a transaction and ours waits for
//! it, so the operator has to be told.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::error::MigrationError;
use super::image::read_records;
use super::topics::{KafkaPartition, KafkaTopic};
use crate::base::{Offset, PartitionId};
use crate::catalog::TRANSACTIONS_TOPIC;
use crate::kafka::format::record::Record;
use crate::kafka::format::walker::BatchWalker;
use crate::kafka::protocol::transaction_records::{KEY_VERSION, TransactionValue};
use crate::kafka::protocol::{Versioned, version_of};
use crate::storage::offline::transfer::ImportedLog;

/// Ongoing, PrepareCommit and PrepareAbort. In these states the coordinator has yet to write the
/// markers.
const UNFINISHED_STATES: [i8; 3] = [1, 2, 3];

/// Returns a note for each hanging transaction, with the command that aborts it.
pub async fn notes(
    topics: &[KafkaTopic],
    logs: &BTreeMap<PartitionId, ImportedLog>,
) -> Result<Vec<String>, MigrationError> {
    if logs.values().all(|log| log.open_transactions().next().is_none()) {
        return Ok(Vec::new());
    }
    let pending = pending_markers(topics).await?;
    let mut notes = Vec::new();
    for KafkaTopic { name, partitions, .. } in topics {
        for &KafkaPartition { id, .. } in partitions {
            let index = id.index;
            let is_hanging =
                |(producer, _): &_| !pending.contains(&(*producer, name.clone(), index));
            notes.extend(logs[&id].open_transactions().filter(is_hanging).map(|(_, first)| {
                format!(
                    "{name}-{index} has a hanging transaction from offset {first}. Kafka's retention went past \
                     it; here retention stops there, as compaction and read_committed consumers do in both. \
                     Once sapwood serves, end it with `sapwood transaction abort \
                     --topic {name} --partition {index} --start-offset {first}`"
                )
            }));
        }
    }
    Ok(notes)
}

/// The producer id, topic and partition of each marker that a coordinator will still write.
async fn pending_markers(
    topics: &[KafkaTopic],
) -> Result<BTreeSet<(i64, String, i32)>, MigrationError> {
    // Each transactional id's latest value, if that is of an unfinished transaction.
    let mut unfinished = BTreeMap::new();
    let mut replay = |Record { key, value, .. }: Record<'_>| {
        if let Some(key) = key.filter(|key| version_of(key) == Some(KEY_VERSION)) {
            let value = value.map(|bytes| TransactionValue::decode(&Bytes::copy_from_slice(bytes)));
            match value.transpose()?.filter(|value| UNFINISHED_STATES.contains(&value.state)) {
                Some(value) => unfinished.insert(key.to_vec(), value),
                None => unfinished.remove(key),
            };
        }
        Ok(())
    };
    let coordinators = topics.iter().filter(|topic| topic.name == TRANSACTIONS_TOPIC);
    for log in coordinators.flat_map(|topic| &topic.partitions).map(|partition| &partition.log) {
        for segment in log.live_segments() {
            let mut walker = BatchWalker::new(0, segment.base..Offset::MAX);
            // The import has read these already, so a flaw is a torn end that it has left out.
            read_records(&log.open(segment).await?, &mut walker, Offset(0), &mut replay).await?;
        }
    }
    let mut pending = BTreeSet::new();
    for TransactionValue { producer_id, topics, .. } in unfinished.into_values() {
        for topic in topics.into_iter().flatten() {
            let marker = |index: &i32| (producer_id, topic.name.clone(), *index);
            pending.extend(topic.partitions.iter().map(marker));
        }
    }
    Ok(pending)
}
