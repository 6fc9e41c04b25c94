//! ListTransactions, DescribeTransactions, DescribeProducers and WriteTxnMarkers.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use crate::base::{Offset, PartitionId};
use crate::broker::api::Context;
use crate::broker::api::coordinator_router::{ask_all, ask_each};
use crate::broker::api::scatter::{Place, Scatter, gather, owned, route};
use crate::broker::shard::Shard;
use crate::coordinator::Transactions;
use crate::coordinator::transactions::{Filter, Target};
use crate::kafka::format::transaction::{Decision, Identity, Marker};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::commits::TopicErrors;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::messages::transactions::*;
use crate::storage::ProducerState;

pub async fn list_transactions(
    cx: Rc<Context>,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let _turn = cx.shard.transactions.admit_query(&cx.shard.memory).await;
    let listed = async {
        let filter = Arc::new(Filter::new(request)?);
        let unknown_states = filter.unknown_states();
        let asking =
            ask_all(&cx.shard.inboxes, move |it: &mut Transactions, scene| it.list(scene, &filter));
        Ok(ListTransactionsResponse {
            unknown_states,
            transactions: asking.await?,
            ..Default::default()
        })
    };
    listed.await.unwrap_or_else(|error| ListTransactionsResponse { error, ..Default::default() })
}

pub async fn describe_transactions(
    cx: Rc<Context>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let _turn = cx.shard.transactions.admit_query(&cx.shard.memory).await;
    let ids = request.ids.into_iter().map(|id| (id, ()));
    let answers = ask_each(&cx, ids, |it: &mut Transactions, _, id, ()| it.describe(id)).await;
    let transactions = answers.map(|id, answer| {
        let error = match answer {
            _ if id.is_empty() => ErrorCode::INVALID_REQUEST,
            Ok(Some(described)) => return described,
            Ok(None) => ErrorCode::TRANSACTIONAL_ID_NOT_FOUND,
            Err(error) => error,
        };
        DescribedTransaction { id, error, ..Default::default() }
    });
    DescribeTransactionsResponse { transactions: transactions.await, throttle_time_ms: 0 }
}

/// A partition is answered once, however often it is named.
pub async fn describe_producers(
    cx: Rc<Context>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let _turn = cx.shard.transactions.admit_query(&cx.shard.memory).await;
    let (catalog, mut seen) = (cx.shard.catalog(), BTreeSet::new());
    let (mut topics, mut queries) = (Vec::new(), Scatter::new());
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
    for (place, found) in gather(&cx.shard, &queries.0, look_up).await {
        let answer = &mut topics[place.topic].partitions[place.partition];
        match found {
            Ok(producers) => answer.producers = producers,
            Err(error) => answer.error = error,
        }
    }
    DescribeProducersResponse { topics, throttle_time_ms: 0 }
}

fn producers_of(shard: &Shard, id: PartitionId) -> Result<Vec<DescribedProducer>, ErrorCode> {
    let partition = owned(shard, id)?;
    partition.bounds().map_err(|error| ErrorCode::from(&error))?;
    let describe = |it: ProducerState| DescribedProducer {
        id: it.producer.id,
        epoch: it.producer.epoch.into(),
        last_sequence: it.last_sequence.unwrap_or(-1),
        last_timestamp: it.last_append,
        coordinator_epoch: it.coordinator_epoch.unwrap_or(-1),
        open_from: it.open_from.unwrap_or(Offset(-1)),
    };
    Ok(partition.producers().into_iter().map(describe).collect())
}

/// For an operator to end a transaction that no coordinator knows of, as a repair may leave one.
pub async fn write_txn_markers(
    cx: &Context,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let mut markers = Vec::new();
    for MarkerToWrite {
        producer_id,
        producer_epoch: epoch,
        is_committed,
        topics,
        coordinator_epoch,
    } in request.markers
    {
        let (producer, decision) =
            (Identity { id: producer_id, epoch }, Decision::commit_if(is_committed));
        let mut topics =
            TopicErrors::for_each(topics, |_, _| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        for TopicErrors { name, partitions } in &mut topics {
            for answer in partitions {
                let Some(target) = Target::find(&cx.shard.catalog(), name, answer.index) else {
                    continue;
                };
                let marker = Marker { producer, decision, coordinator_epoch };
                let ending = async move |shard| end_by_hand(shard, marker, target).await;
                let ended = cx.shard.ask(cx.shard.owner(target.slot), ending).await;
                answer.error = ended.unwrap_or(ErrorCode::NOT_LEADER_OR_FOLLOWER);
                if !answer.error.is_error() {
                    let (peer, index) = (cx.peer, answer.index);
                    tracing::warn!(
                        "{peer} ended producer {producer_id}'s transaction in {name}-{index} by hand: {decision:?}"
                    );
                }
            }
        }
        markers.push(WrittenMarker { producer_id, topics });
    }
    WriteTxnMarkersResponse { markers }
}

async fn end_by_hand(owner: Rc<Shard>, marker: Marker, target: Target) -> ErrorCode {
    match owner.store.partition(target.id).and_then(|it| it.open_transaction(marker.producer.id)) {
        None => ErrorCode::INVALID_TXN_STATE,
        Some((epoch, _)) if epoch != marker.producer.epoch => ErrorCode::INVALID_PRODUCER_EPOCH,
        Some(_) if owner.write_markers(marker, &[target]).await.is_empty() => ErrorCode::NONE,
        Some(_) => ErrorCode::KAFKA_STORAGE_ERROR,
    }
}
