//! DescribeProducers. A partition may have millions, so its owner only hands over a list that shares
//! their memory. The connection's shard works through that a step at a time.

use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::task::yield_now;

use crate::base::{Offset, PartitionId};
use crate::broker::api::Context;
use crate::broker::api::scatter::{Place, Scatter, gather, owned_partition, route};
use crate::broker::shard::Shard;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::storage::{ProducerList, ProducerState};

/// A producer is in the response twice for a moment: as it is built, and as it is encoded.
const BYTES_EACH: usize = 2 * size_of::<DescribedProducer>();
const PRODUCERS_PER_STEP: usize = 4096;

/// A partition is answered once, however often it is named.
pub async fn describe_producers(
    cx: Rc<Context>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let _permit = cx.shard.transactions.admit_query(&cx.shard.memory).await;
    let catalog = cx.shard.catalog();
    let mut seen = BTreeSet::new();
    let mut topics = Vec::new();
    let mut queries = Scatter::new();
    for TopicPartitions { name, partitions } in request.topics {
        let mut answers = Vec::new();
        for index in partitions {
            let place = Place { topic: topics.len(), partition: answers.len() };
            let mut answer = PartitionProducers { index, ..Default::default() };
            match route(&cx.shard, catalog.topic(&name), index, -1) {
                Ok(route) if !seen.insert(route.id) => continue,
                Ok(route) => queries.push(route.owner, place, route.id),
                Err(error) => answer.error = error,
            }
            answers.push(answer);
        }
        topics.push(TopicProducers { name, partitions: answers });
    }
    let look_up = async |shard: &Shard, ids: Vec<_>| {
        ids.into_iter().map(|id| producers_of(shard, id)).collect()
    };
    let lists = gather(&cx.shard, &queries.0, look_up).await;
    let most: usize = lists.iter().flat_map(|(_, list)| list).map(ProducerList::most).sum();
    let _charge = cx.shard.memory.responses.reserve(most * BYTES_EACH).await;
    let mut described = 0_usize;
    for (place, list) in lists {
        let answer = &mut topics[place.topic].partitions[place.partition];
        let Ok(list) = list.inspect_err(|error| answer.error = *error) else { continue };
        answer.producers.reserve_exact(list.most());
        for producer in list.iter() {
            answer.producers.push(describe(producer));
            described += 1;
            if described.is_multiple_of(PRODUCERS_PER_STEP) {
                yield_now().await;
            }
        }
    }
    DescribeProducersResponse { topics, throttle_time_ms: 0 }
}

fn producers_of(shard: &Shard, id: PartitionId) -> Result<ProducerList, ErrorCode> {
    let partition = owned_partition(shard, id)?;
    partition.bounds().map_err(|error| ErrorCode::from(&error))?;
    Ok(partition.producers())
}

fn describe(state: ProducerState) -> DescribedProducer {
    DescribedProducer {
        id: state.producer.id,
        epoch: state.producer.epoch.into(),
        last_sequence: state.last_sequence.unwrap_or(-1),
        last_timestamp: state.last_append,
        coordinator_epoch: state.coordinator_epoch.unwrap_or(-1),
        open_from: state.open_from.unwrap_or(Offset(-1)),
    }
}
