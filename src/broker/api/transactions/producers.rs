//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, TxnOffsetCommit and EndTxn.

use super::verification::{WriteRequest, add_partitions};
use crate::broker::api::Context;
use crate::broker::api::coordinator_router::CoordinatorRouter;
use crate::broker::api::find_coordinator::ensure_topic;
use crate::catalog::{Change, OFFSETS_TOPIC};
use crate::coordinator::transaction::{
    AddPartitions, LAST_EPOCH, TransactionVersion, TxnPartition,
};
use crate::coordinator::{CoordinatorState, partition_of};
use crate::kafka::format::transaction::ProducerIdentity;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

/// From this version on, InitProducerId knows PRODUCER_FENCED.
const INIT_FENCED_FROM: i16 = 4;
/// From this version on, the other requests here know it.
const FENCED_FROM: i16 = 2;
/// From this version on, EndTxn speaks [`TransactionVersion::V2`].
const END_RAISES_EPOCH_FROM: i16 = 5;

fn code_for<T>(outcome: &Result<T, ErrorCode>, knows_fenced: bool) -> ErrorCode {
    match outcome {
        Ok(_) => ErrorCode::NONE,
        Err(ErrorCode::PRODUCER_FENCED) if !knows_fenced => ErrorCode::INVALID_PRODUCER_EPOCH,
        Err(error) => *error,
    }
}

pub async fn init_producer_id(
    cx: &Context,
    request: InitProducerIdRequest,
    version: i16,
) -> InitProducerIdResponse {
    let identity = async {
        if (request.producer_id == -1) != (request.producer_epoch == -1) {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        let new_id = cx.new_producer_id().await?;
        // A producer that is only idempotent needs no coordinator.
        let Some(id) = &request.transactional_id else {
            return Ok(ProducerIdentity { id: new_id, epoch: 0 });
        };
        let log = cx.change_log();
        let is_operator = cx.notes.is_operator();
        let pending = CoordinatorRouter::for_transaction(cx, id).post(move |owner, cx, reply| {
            let id = request.transactional_id.as_deref().unwrap_or_default();
            // A producer that only asks for its own next epoch fences nobody.
            let before = owner.describe(id).filter(|_| request.producer_id == -1);
            owner.init_producer_id(cx, &request, new_id, reply);
            if let Some((before, after)) = before.zip(owner.describe(id)) {
                let change = describe_fencing(&before, &after, is_operator);
                log.write_when_durable(owner.outbox(), Vec::from_iter(change));
            }
        });
        pending.await.answer().await?
    };
    let identity = identity.await;
    let ProducerIdentity { id: producer_id, epoch: producer_epoch } =
        identity.unwrap_or(ProducerIdentity::NONE);
    let error = code_for(&identity, version >= INIT_FENCED_FROM);
    InitProducerIdResponse { error, producer_id, producer_epoch, throttle_time_ms: 0 }
}

/// What an InitProducerId has done to the id's earlier producer. Every start of an application
/// fences one, so that is told only if it aborts a transaction, or if an operator has asked for it.
fn describe_fencing(
    before: &DescribedTransaction,
    after: &DescribedTransaction,
    is_operator: bool,
) -> Option<Change> {
    let producer = |state: &DescribedTransaction| {
        format!("producer {} epoch {}", state.producer_id, state.producer_epoch)
    };
    let action = if before.state == "Ongoing" {
        "aborted a transaction and fenced its producer"
    } else if is_operator {
        "fenced a producer"
    } else {
        return None;
    };
    let change = Change::of(action, &before.id).was(producer(before)).is(producer(after));
    (change.old != change.new).then_some(change)
}

pub async fn add_partitions_to_txn(
    cx: &Context,
    request: AddPartitionsToTxnRequest,
    version: i16,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if version < ADDS_MANY_FROM {
        let AddPartitionsToTxnRequest {
            transactional_id, producer_id, producer_epoch, topics, ..
        } = request;
        let asked = PartitionsToAdd {
            transactional_id,
            producer_id,
            producer_epoch,
            topics,
            verify_only: false,
        };
        response.topics = add_or_verify(cx, &asked, version).await;
        return response;
    }
    for asked in request.transactions {
        let topics = add_or_verify(cx, &asked, version).await;
        response
            .transactions
            .push(AddedPartitions { transactional_id: asked.transactional_id, topics });
    }
    response
}

/// Serves one transaction of an AddPartitionsToTxn. It does nothing unless all partitions exist.
async fn add_or_verify(cx: &Context, asked: &PartitionsToAdd, version: i16) -> Vec<TopicErrors> {
    let catalog = cx.shard.catalog();
    let exists = |name: &str, index| TxnPartition::find(&catalog, name, index).is_some();
    let all_exist =
        |topic: &TopicPartitions| topic.partitions.iter().all(|&index| exists(&topic.name, index));
    // A broker asks on behalf of a write, which adds its partition under V2 and must find it under V1.
    let for_write =
        (version >= ADDS_MANY_FROM).then(|| TransactionVersion::v2_if(!asked.verify_only));
    let ask = async |topics| {
        let producer = ProducerIdentity { id: asked.producer_id, epoch: asked.producer_epoch };
        let add = AddPartitions { id: asked.transactional_id.clone(), producer, topics, for_write };
        code_for(&add_partitions(cx, add, None).await, version >= FENCED_FROM)
    };
    let mut error = ErrorCode::OPERATION_NOT_ATTEMPTED;
    if asked.topics.iter().all(all_exist) {
        error = ask(asked.topics.clone()).await;
    }
    let mut topics = TopicErrors::for_each(asked.topics.clone(), |name, index| {
        if exists(name, index) { error } else { ErrorCode::UNKNOWN_TOPIC_OR_PARTITION }
    });
    if asked.verify_only && error == ErrorCode::TRANSACTION_ABORTABLE {
        // Some partition is not in the transaction, and only such partitions get the error.
        for TopicErrors { name, partitions } in &mut topics {
            for PartitionError { index, error } in partitions {
                *error =
                    ask(vec![TopicPartitions { name: name.clone(), partitions: vec![*index] }])
                        .await;
            }
        }
    }
    topics
}

/// The partition of `__consumer_offsets` that holds the group's offsets, as a list of one.
async fn offsets_partition(cx: &Context, group: &str) -> Result<Vec<TopicPartitions>, ErrorCode> {
    ensure_topic(cx, OFFSETS_TOPIC).await;
    let count = cx.shard.catalog().topic(OFFSETS_TOPIC).map(|topic| topic.partitions.len());
    let index = partition_of(group, count.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?);
    Ok(vec![TopicPartitions { name: OFFSETS_TOPIC.into(), partitions: vec![index as i32] }])
}

pub async fn add_offsets_to_txn(
    cx: &Context,
    request: AddOffsetsToTxnRequest,
    version: i16,
) -> AddOffsetsToTxnResponse {
    let producer = ProducerIdentity { id: request.producer_id, epoch: request.producer_epoch };
    let topics = offsets_partition(cx, &request.group).await;
    let id = request.transactional_id;
    let add = topics.map(|topics| AddPartitions { id, producer, topics, for_write: None });
    let added = async { add_partitions(cx, add?, None).await }.await;
    AddOffsetsToTxnResponse { error: code_for(&added, version >= FENCED_FROM), throttle_time_ms: 0 }
}

/// The transaction coordinator passes the offsets on itself, so that they cannot arrive after its
/// marker.
pub async fn txn_offset_commit(
    cx: &Context,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> TxnOffsetCommitResponse {
    let id = request.transactional_id.clone();
    let producer = ProducerIdentity { id: request.producer_id, epoch: request.producer_epoch };
    let writer = WriteRequest::TxnOffsetCommit(version);
    let offsets = OffsetCommitRequest::from(request);
    let named = offsets.partitions();
    let staged = async {
        if offsets.group.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        let topics = offsets_partition(cx, &offsets.group).await?;
        let request = AddPartitions { id, producer, topics, for_write: Some(writer.protocol()) };
        add_partitions(cx, request, Some(offsets)).await
    };
    let mut staged = staged.await.map(Vec::into_iter);
    let topics = TopicErrors::for_each(named, |_, _| match &mut staged {
        Ok(errors) => errors.next().expect("each partition is answered"),
        Err(error) => writer.code_for(*error),
    });
    TxnOffsetCommitResponse { topics, throttle_time_ms: 0 }
}

pub async fn end_txn(cx: &Context, request: EndTxnRequest, version: i16) -> EndTxnResponse {
    let protocol = TransactionVersion::v2_if(version >= END_RAISES_EPOCH_FROM);
    let ended = async {
        let is_exhausted = request.producer_epoch >= LAST_EPOCH - 1;
        let spare_id = if is_exhausted { Some(cx.new_producer_id().await?) } else { None };
        let pending = CoordinatorRouter::for_transaction(cx, &request.transactional_id)
            .post(move |owner, cx, reply| owner.end_txn(cx, &request, protocol, spare_id, reply));
        pending.await.answer().await?
    };
    let ended = ended.await;
    let ProducerIdentity { id: producer_id, epoch: producer_epoch } =
        ended.unwrap_or(ProducerIdentity::NONE);
    let error = code_for(&ended, version >= FENCED_FROM);
    EndTxnResponse { error, producer_id, producer_epoch, throttle_time_ms: 0 }
}
