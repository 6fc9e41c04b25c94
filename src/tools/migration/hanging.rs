//! Transactions that are open in a partition, and that their coordinator has finished with. Nothing will
//! ever end them. Kafka's retention passes such a transaction, and ours waits for it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::MigrationError;
use super::image::each_record;
use super::topics::Topic;
use crate::base::{Offset, PartitionId};
use crate::catalog::TRANSACTIONS_TOPIC;
use crate::kafka::format::batch::Header;
use crate::kafka::format::record::Record;
use crate::kafka::format::walker::Walker;
use crate::kafka::protocol::transaction_records::{KEY_VERSION, TransactionValue};
use crate::kafka::protocol::{DecodeError, Versioned, version_of};
use crate::storage::offline::transfer::{Adopted, walk};

/// Ongoing, PrepareCommit and PrepareAbort. In these states the coordinator has yet to write the markers.
const UNFINISHED_STATES: [i8; 3] = [1, 2, 3];

/// A note for each, with the command that aborts it.
pub async fn notes(
    topics: &[Topic],
    logs: &BTreeMap<PartitionId, Adopted>,
) -> Result<Vec<String>, MigrationError> {
    if logs.values().all(|log| log.open_transactions().next().is_none()) {
        return Ok(Vec::new());
    }
    let unfinished = unfinished(topics).await?;
    let mut notes = Vec::new();
    for Topic { name, id, partitions } in topics {
        for index in 0..partitions.len() as i32 {
            let open = logs[&PartitionId { topic: *id, index }].open_transactions();
            let hanging = open.filter(|(producer_id, _)| {
                !unfinished.contains(&(*producer_id, name.clone(), index))
            });
            notes.extend(hanging.map(|(_, first)| {
                format!(
                    "{name}-{index} has a hanging transaction from offset {first}. Kafka's retention went past \
                     it; here retention stops there, as compaction and read_committed consumers do in both. \
                     Once sapwood serves, end it with `kafka-transactions --bootstrap-server HOST:PORT abort \
                     --topic {name} --partition {index} --start-offset {first}`"
                )
            }));
        }
    }
    Ok(notes)
}

/// The producer id, topic and partition of each marker that a coordinator will still write.
async fn unfinished(topics: &[Topic]) -> Result<BTreeSet<(i64, String, i32)>, MigrationError> {
    let mut latest = BTreeMap::new();
    let coordinators = topics.iter().filter(|topic| topic.name == TRANSACTIONS_TOPIC);
    for log in coordinators.flat_map(|topic| &topic.partitions).map(|partition| &partition.log) {
        for segment in log.live_segments() {
            let file = log.open(segment).await?;
            let (mut walker, mut outcome) = (Walker::new(0, segment.base..Offset::MAX), Ok(()));
            let replay = |header: &Header, bytes: &[u8]| {
                if outcome.is_ok() {
                    outcome = each_record(header, bytes, |record| replay(&mut latest, record));
                }
            };
            // The import has read these already, so a flaw is a torn end that it has left out.
            walk((&file, segment.len), None, (&mut walker, &()), replay).await?;
            outcome.map_err(|why| MigrationError::Unreadable(file.path().into(), why))?;
        }
    }
    let mut unfinished = BTreeSet::new();
    for TransactionValue { producer_id, topics, .. } in latest.into_values() {
        for topic in topics.into_iter().flatten() {
            unfinished.extend(
                topic.partitions.iter().map(|index| (producer_id, topic.name.clone(), *index)),
            );
        }
    }
    Ok(unfinished)
}

/// Keeps each transactional id's latest value, if that is of an unfinished transaction.
fn replay(
    latest: &mut BTreeMap<Vec<u8>, TransactionValue>,
    record: Record<'_>,
) -> Result<(), DecodeError> {
    let Some(key) = record.key.filter(|key| version_of(key) == Some(KEY_VERSION)) else {
        return Ok(());
    };
    let value = record.value.map(|bytes| TransactionValue::decode(&Bytes::copy_from_slice(bytes)));
    match value.transpose()?.filter(|value| UNFINISHED_STATES.contains(&value.state)) {
        Some(value) => latest.insert(key.into(), value),
        None => latest.remove(key),
    };
    Ok(())
}
