//! DeleteRecords, which moves the log start offsets of partitions forward.

use futures_util::{StreamExt, stream};

use super::Context;
use crate::base::{Offset, PartitionId};
use crate::broker::api::caller::ChangeLog;
use crate::broker::api::scatter::{ANY_EPOCH, Place, Scatter, gather, owned_partition, route};
use crate::broker::shard::Shard;
use crate::catalog::{Change, is_internal};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::partitions::*;

/// A shard trims this many partitions at once, so that they share a sync.
const CONCURRENT_TRIMS: usize = 32;

pub async fn delete_records(cx: &Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let catalog = cx.shard.catalog();
    let mut topics = Vec::new();
    let mut trims = Scatter::new();
    for TopicToTrim { name, partitions } in request.topics {
        let topic = catalog.topic(&name);
        let mut answers = Vec::new();
        // As in Kafka, a topic with an empty `cleanup.policy` allows it.
        let only_compacts = topic.is_some_and(|topic| topic.config.compact && !topic.config.delete);
        for PartitionToTrim { index, offset } in partitions {
            let place = Place { topic: topics.len(), partition: answers.len() };
            let mut answer = TrimmedPartition { index, ..Default::default() };
            match route(&cx.shard, topic, index, ANY_EPOCH) {
                Ok(_) if is_internal(&name) => answer.error = ErrorCode::INVALID_TOPIC_EXCEPTION,
                Ok(_) if only_compacts => answer.error = ErrorCode::POLICY_VIOLATION,
                Ok(route) => trims.push(route.owner, place, (route.id, offset)),
                Err(error) => answer.error = error,
            }
            answers.push(answer);
        }
        topics.push(TrimmedTopic { name, partitions: answers });
    }
    let log = cx.change_log();
    let trim_all = async move |shard: &Shard, trims: Vec<_>| {
        let trims = stream::iter(trims).map(|(id, offset)| trim(shard, id, offset, &log));
        trims.buffered(CONCURRENT_TRIMS).collect().await
    };
    for (place, start) in gather(&cx.shard, &trims.0, trim_all).await {
        let answer = &mut topics[place.topic].partitions[place.partition];
        match start {
            Ok(start) => answer.log_start = start,
            Err(error) => answer.error = error,
        }
    }
    DeleteRecordsResponse { throttle_time_ms: 0, topics }
}

/// Deletes the records before `offset`, and returns the new log start offset.
async fn trim(
    shard: &Shard,
    id: PartitionId,
    offset: Offset,
    log: &ChangeLog,
) -> Result<Offset, ErrorCode> {
    let partition = owned_partition(shard, id)?;
    let before = partition.bounds().map_err(|error| ErrorCode::from(&error))?;
    let offset = if offset == HIGH_WATERMARK { before.high_watermark } else { offset };
    let trimmed = shard.store.retention.delete_before(&partition, offset).await;
    let start = trimmed.map_err(|error| ErrorCode::from(&error))?;
    if offset > before.start {
        let change = Change::of("deleted records", &partition.name);
        log.write(change.was(before.start).is(offset));
    }
    Ok(start)
}
