//! ListOffsets and OffsetForLeaderEpoch, which look up offsets on the shards that own the
//! partitions.

use std::collections::HashMap;
use std::rc::Rc;

use futures_util::{StreamExt, stream};

use super::Context;
use super::error_codes::isolation;
use super::scatter::{Place, Route, Scatter, gather, owned_partition, route};
use crate::base::{Offset, Timestamp};
use crate::broker::shard::Shard;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::list_offsets::*;
use crate::storage::{Isolation, ReadError, TimeSearch};

/// How many of a request's partitions a shard searches at one time. A search by time waits for
/// several reads, one after another.
const LOOK_UPS_AT_ONCE: usize = 16;

/// The timestamp, offset and leader epoch that a look-up has found, or `None` if no record matches.
type Found = Result<Option<(Timestamp, Offset, i32)>, ErrorCode>;

pub async fn list_offsets(
    cx: Rc<Context>,
    request: ListOffsetsRequest,
    version: i16,
) -> ListOffsetsResponse {
    let catalog = cx.shard.catalog();
    let isolation = isolation(request.isolation_level);
    // As in Kafka, a partition that is named twice gets an error.
    let mut mentions = HashMap::<_, usize>::new();
    for topic in &request.topics {
        for partition in &topic.partitions {
            *mentions.entry((&topic.name, partition.index)).or_default() += 1;
        }
    }
    let mut topics = Vec::new();
    let mut queries = Scatter::new();
    for ListOffsetsTopic { name, partitions } in &request.topics {
        let mut answers = Vec::new();
        for &ListOffsetsPartition { index, current_leader_epoch, timestamp } in partitions {
            let place = Place { topic: topics.len(), partition: answers.len() };
            let mut answer = ListedOffset { index, ..Default::default() };
            match route(&cx.shard, catalog.topic(name), index, current_leader_epoch) {
                _ if mentions[&(name, index)] > 1 => answer.error = ErrorCode::INVALID_REQUEST,
                _ if !is_known(timestamp, version) => answer.error = ErrorCode::UNSUPPORTED_VERSION,
                Ok(route) => queries.push(route.owner, place, (route, timestamp, isolation)),
                Err(error) => answer.error = error,
            }
            answers.push(answer);
        }
        topics.push(ListedTopic { name: name.clone(), partitions: answers });
    }
    let look_up_all = async |shard: &Shard, queries: Vec<_>| {
        let each = |(route, timestamp, isolation)| look_up(shard, route, timestamp, isolation);
        stream::iter(queries).map(each).buffered(LOOK_UPS_AT_ONCE).collect().await
    };
    for (place, found) in gather(&cx.shard, &queries.0, look_up_all).await {
        let answer = &mut topics[place.topic].partitions[place.partition];
        match found {
            Ok(Some(found)) => (answer.timestamp, answer.offset, answer.leader_epoch) = found,
            Ok(None) => {}
            Err(error) => answer.error = error,
        }
    }
    ListOffsetsResponse { throttle_time_ms: 0, topics }
}

/// Whether a timestamp means anything in this version of the request.
fn is_known(timestamp: Timestamp, version: i16) -> bool {
    match timestamp {
        MAX_TIMESTAMP => version >= 7,
        EARLIEST_LOCAL => version >= 8,
        LATEST_TIERED => version >= 9,
        EARLIEST_PENDING_UPLOAD => version >= 11,
        _ => timestamp >= EARLIEST,
    }
}

pub async fn offset_for_leader_epoch(
    cx: Rc<Context>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let catalog = cx.shard.catalog();
    let mut topics = Vec::new();
    let mut queries = Scatter::new();
    for EpochQueryTopic { name, partitions } in request.topics {
        let mut answers = Vec::new();
        for EpochQuery { index, current_leader_epoch, leader_epoch } in partitions {
            let place = Place { topic: topics.len(), partition: answers.len() };
            let mut answer = EpochEnd { index, ..Default::default() };
            match route(&cx.shard, catalog.topic(&name), index, current_leader_epoch) {
                Ok(route) if (0..=route.leader_epoch).contains(&leader_epoch) => {
                    queries.push(route.owner, place, (route, leader_epoch));
                }
                Ok(_) => {}
                Err(error) => answer.error = error,
            }
            answers.push(answer);
        }
        topics.push(EpochEndTopic { name, partitions: answers });
    }
    let ends = async |shard: &Shard, queries: Vec<(Route, i32)>| {
        queries.into_iter().map(|(route, epoch)| epoch_end(shard, route, epoch)).collect()
    };
    for (place, found) in gather(&cx.shard, &queries.0, ends).await {
        let answer = &mut topics[place.topic].partitions[place.partition];
        match found {
            Ok(found) => (answer.leader_epoch, answer.end_offset) = found,
            Err(error) => answer.error = error,
        }
    }
    OffsetForLeaderEpochResponse { throttle_time_ms: 0, topics }
}

/// The latest epoch up to `asked` that the partition has had, and the offset at which that epoch
/// ends.
fn epoch_end(shard: &Shard, route: Route, asked: i32) -> Result<(i32, Offset), ErrorCode> {
    let partition = owned_partition(shard, route.id)?;
    let bounds = partition.bounds().map_err(|error| ErrorCode::from(&ReadError::from(error)))?;
    if asked == route.leader_epoch {
        return Ok((asked, bounds.high_watermark));
    }
    let (epoch, end) = partition.epochs.end_of(asked);
    Ok((epoch, end.max(bounds.start)))
}

async fn look_up(shard: &Shard, route: Route, timestamp: Timestamp, isolation: Isolation) -> Found {
    let partition = owned_partition(shard, route.id)?;
    let reader = &shard.store.reader;
    let search = TimeSearch { reader, partition: &partition, codecs: &shard.store.codecs };
    let found = async {
        let bounds = partition.bounds()?;
        let end = bounds.end_for(isolation);
        let found = match timestamp {
            LATEST => return Ok(Some((Timestamp::NONE, end))),
            EARLIEST | EARLIEST_LOCAL => return Ok(Some((Timestamp::NONE, bounds.start))),
            // There is no tiered storage.
            LATEST_TIERED | EARLIEST_PENDING_UPLOAD => return Ok(None),
            MAX_TIMESTAMP => search.largest().await,
            _ => search.first_from(timestamp).await,
        };
        found.map(|found| found.filter(|(_, offset)| *offset < end))
    };
    let found = found.await.map_err(|error| ErrorCode::from(&error))?;
    Ok(found.map(|(timestamp, offset)| (timestamp, offset, partition.epochs.at(offset))))
}
