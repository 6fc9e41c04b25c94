//! The requests of operators' tools: ListTransactions, DescribeTransactions and WriteTxnMarkers.

use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;

use crate::broker::api::Context;
use crate::broker::api::coordinator_router::{ask_each, encode_listing, list_all};
use crate::broker::api::request::{Handled, IncomingRequest};
use crate::broker::shard::Shard;
use crate::catalog::Change;
use crate::coordinator::TransactionCoordinator;
use crate::coordinator::transaction::{Filter, TransactionVersion, TxnPartition};
use crate::kafka::format::transaction::{Decision, Marker, ProducerIdentity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::security::acl::{Operation::Describe, Resource};

pub fn list_transactions(call: IncomingRequest<'_>) -> Handled {
    let cx = call.cx.clone();
    let version = call.header.version;
    let (request, accepted) = call.accept::<ListTransactionsRequest>()?;
    let listed = async move {
        let filter = Arc::new(Filter::new(request)?);
        let unknown_states = filter.unknown_states();
        let list = list_all::<ListTransactionsRequest, TransactionCoordinator, _>(
            &cx,
            version,
            move |owner, cx, after| owner.list(cx, &filter, after),
            |listed| cx.may(Describe, Resource::TransactionalId(&listed.id)),
        );
        Ok((ListTransactionsResponse { unknown_states, ..Default::default() }, Some(list.await?)))
    };
    let refuse = |error| (ListTransactionsResponse { error, ..Default::default() }, None);
    let listing = async move { listed.await.unwrap_or_else(refuse) };
    Ok(accepted.answer_with(listing, encode_listing::<ListTransactionsRequest>))
}

pub async fn describe_transactions(
    cx: Rc<Context>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let _permit = cx.shard.transactions.admit_query(&cx.shard.memory).await;
    let pending =
        ask_each(&cx, request.ids, String::clone, |owner: &mut TransactionCoordinator, _, id| {
            owner.describe(&id).ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND)
        });
    let mut transactions = Vec::new();
    for (id, pending) in pending.await {
        let answer = pending.answer().await.flatten();
        let answer = if id.is_empty() { Err(ErrorCode::INVALID_REQUEST) } else { answer };
        let refuse = |error| DescribedTransaction { id, error, ..Default::default() };
        transactions.push(answer.unwrap_or_else(refuse));
    }
    DescribeTransactionsResponse { transactions, throttle_time_ms: 0 }
}

/// Lets an operator end a transaction that no coordinator knows of, such as one that a repair has
/// left.
pub async fn write_txn_markers(
    cx: &Context,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let mut markers = Vec::new();
    for asked in request.markers {
        let MarkerToWrite { producer_id, coordinator_epoch, .. } = asked;
        let producer = ProducerIdentity { id: producer_id, epoch: asked.producer_epoch };
        let decision = Decision::commit_if(asked.is_committed);
        let marker = Marker { producer, decision, coordinator_epoch };
        let raises_epoch = asked.transaction_version >= TransactionVersion::V2 as i8;
        let mut topics =
            TopicErrors::for_each(asked.topics, |_, _| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        for TopicErrors { name, partitions } in &mut topics {
            for PartitionError { index, error } in partitions {
                let Some(found) = TxnPartition::find(&cx.shard.catalog(), name, *index) else {
                    continue;
                };
                let log = cx.change_log();
                let action = if asked.is_committed {
                    "committed a transaction by hand"
                } else {
                    "aborted a transaction by hand"
                };
                let change = Change::of(action, format!("{name}-{index}"))
                    .was(format!("producer {producer_id}"));
                let ending = async move |shard| {
                    let error = end_by_hand(shard, marker, raises_epoch, found).await;
                    if !error.is_error() {
                        log.write(change);
                    }
                    error
                };
                let ended = cx.shard.ask(cx.shard.owner(found.slot), ending).await;
                *error = ended.unwrap_or(ErrorCode::NOT_LEADER_OR_FOLLOWER);
            }
        }
        markers.push(WrittenMarker { producer_id, topics });
    }
    WriteTxnMarkersResponse { markers }
}

/// Writes the marker if the partition has an open transaction of that producer. The marker must have
/// the transaction's epoch or, if it `raises_epoch`, a later one.
async fn end_by_hand(
    owner: Rc<Shard>,
    marker: Marker,
    raises_epoch: bool,
    target: TxnPartition,
) -> ErrorCode {
    let expected = if raises_epoch { Ordering::Greater } else { Ordering::Equal };
    let partition = owner.store.partition(target.id);
    match partition.and_then(|partition| partition.open_transaction(marker.producer.id)) {
        None => ErrorCode::INVALID_TXN_STATE,
        Some((epoch, _)) if marker.producer.epoch.cmp(&epoch) != expected => {
            ErrorCode::INVALID_PRODUCER_EPOCH
        }
        Some(_) if owner.write_markers(marker, &[target]).await.is_empty() => ErrorCode::NONE,
        Some(_) => ErrorCode::KAFKA_STORAGE_ERROR,
    }
}
