//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, TxnOffsetCommit and EndTxn.

use tokio::sync::oneshot;

use super::admission::{Writer, claim, desk, enrol};
use crate::broker::api::Context;
use crate::broker::api::coordinator::has_topic;
use crate::catalog::OFFSETS_TOPIC;
use crate::coordinator::partition_of;
use crate::coordinator::transactions::{Claim, LAST_EPOCH, Protocol, Target};
use crate::kafka::format::transaction::{Decision, Identity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::commits::*;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::messages::transactions::*;

/// The first versions that know PRODUCER_FENCED.
const INIT_FENCED_FROM: i16 = 4;
const FENCED_FROM: i16 = 2;
const END_RAISES_EPOCH_FROM: i16 = 5;

fn code_for<T>(outcome: &Result<T, ErrorCode>, knows_fenced: bool) -> ErrorCode {
    match outcome {
        Ok(_) => ErrorCode::NONE,
        Err(ErrorCode::PRODUCER_FENCED) if !knows_fenced => ErrorCode::INVALID_PRODUCER_EPOCH,
        Err(error) => *error,
    }
}

async fn new_producer_id(cx: &Context) -> Result<i64, ErrorCode> {
    cx.catalog.new_producer_id().await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)
}

pub async fn init_producer_id(
    cx: &Context,
    request: InitProducerIdRequest,
    version: i16,
) -> InitProducerIdResponse {
    let holder = Identity { id: request.producer_id, epoch: request.producer_epoch };
    let given = async {
        if (holder.id == -1) != (holder.epoch == -1) {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        let new_id = new_producer_id(cx).await?;
        let Some(id) = request.transactional_id else {
            return Ok(Identity { id: new_id, epoch: 0 });
        };
        let (holder, terms) = (
            (holder != Identity::NONE).then_some(holder),
            (request.transaction_timeout_ms, new_id),
        );
        let pending =
            desk(cx, &id).post(move |it, scene, reply| it.init(scene, (&id, holder), terms, reply));
        pending.await.answer().await?
    };
    let given = given.await;
    let Identity { id: producer_id, epoch: producer_epoch } = given.unwrap_or(Identity::NONE);
    let error = code_for(&given, version >= INIT_FENCED_FROM);
    InitProducerIdResponse { error, producer_id, producer_epoch, throttle_time_ms: 0 }
}

pub async fn add_partitions_to_txn(
    cx: &Context,
    request: AddPartitionsToTxnRequest,
    version: i16,
) -> PartitionErrorsResponse {
    let AddPartitionsToTxnRequest { transactional_id: id, producer_id, producer_epoch, topics } =
        request;
    let catalog = cx.shard.catalog();
    let exists = |name: &str, index| Target::find(&catalog, name, index).is_some();
    let outcome =
        if topics.iter().all(|it| it.partitions.iter().all(|index| exists(&it.name, *index))) {
            let (producer, topics) =
                (Identity { id: producer_id, epoch: producer_epoch }, topics.clone());
            enrol(cx, Claim { id, producer, topics, protocol: Protocol::V1, may_add: true }).await
        } else {
            Err(ErrorCode::OPERATION_NOT_ATTEMPTED)
        };
    let topics = TopicErrors::for_each(topics, |name, index| match exists(name, index) {
        true => code_for(&outcome, version >= FENCED_FROM),
        false => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    });
    PartitionErrorsResponse { topics, throttle_time_ms: 0 }
}

/// The partition that has the group's offsets.
async fn offsets_of(cx: &Context, group: &str) -> Result<Vec<TopicPartitions>, ErrorCode> {
    has_topic(cx, OFFSETS_TOPIC).await;
    let count = cx.shard.catalog().topic(OFFSETS_TOPIC).map(|topic| topic.partitions.len());
    let index = partition_of(group, count.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?);
    Ok(vec![TopicPartitions { name: OFFSETS_TOPIC.into(), partitions: vec![index as i32] }])
}

pub async fn add_offsets_to_txn(
    cx: &Context,
    request: AddOffsetsToTxnRequest,
    version: i16,
) -> AddOffsetsToTxnResponse {
    let producer = Identity { id: request.producer_id, epoch: request.producer_epoch };
    let added = async {
        let (id, topics) = (request.transactional_id, offsets_of(cx, &request.group).await?);
        enrol(cx, Claim { id, producer, topics, protocol: Protocol::V1, may_add: true }).await
    };
    AddOffsetsToTxnResponse {
        error: code_for(&added.await, version >= FENCED_FROM),
        throttle_time_ms: 0,
    }
}

/// The transaction's coordinator passes the offsets on itself, so they cannot arrive after its marker.
pub async fn txn_offset_commit(
    cx: &Context,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> PartitionErrorsResponse {
    let (id, writer) = (request.transactional_id.clone(), Writer::Commit(version));
    let producer = Identity { id: request.producer_id, epoch: request.producer_epoch };
    let request = OffsetCommitRequest::from(request);
    let named = request.partitions();
    let committed = async {
        if request.group.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        let (topics, protocol) = (offsets_of(cx, &request.group).await?, writer.protocol());
        let asked = Claim { id, producer, topics, protocol, may_add: protocol == Protocol::V2 };
        let passed_on = claim(cx, asked, move |shard, targets| {
            let ((reply, answer), Target { id, slot, .. }) = (oneshot::channel(), targets[0]);
            shard.forward(shard.owner(slot), move |shard| {
                shard.groups.post(id.index, move |groups, scene| {
                    let response = groups.commit_in_transaction(scene, request, producer);
                    groups.outbox.reply(reply, response.topics);
                });
            });
            answer
        });
        passed_on.await?.await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)
    };
    let refuse = |error| TopicErrors::for_each(named, |_, _| writer.code_for(error));
    PartitionErrorsResponse { topics: committed.await.unwrap_or_else(refuse), throttle_time_ms: 0 }
}

pub async fn end_txn(cx: &Context, request: EndTxnRequest, version: i16) -> EndTxnResponse {
    let (id, producer) = (
        request.transactional_id,
        Identity { id: request.producer_id, epoch: request.producer_epoch },
    );
    let protocol = if version >= END_RAISES_EPOCH_FROM { Protocol::V2 } else { Protocol::V1 };
    let ended = async {
        let spare_id = match producer.epoch >= LAST_EPOCH - 1 {
            true => Some(new_producer_id(cx).await?),
            false => None,
        };
        let wish = ((Decision::commit_if(request.is_committed), protocol), spare_id);
        let pending =
            desk(cx, &id).post(move |it, scene, reply| it.end(scene, (&id, producer), wish, reply));
        pending.await.answer().await?
    };
    let ended = ended.await;
    let Identity { id: producer_id, epoch: producer_epoch } = ended.unwrap_or(Identity::NONE);
    let error = code_for(&ended, version >= FENCED_FROM);
    EndTxnResponse { error, producer_id, producer_epoch, throttle_time_ms: 0 }
}
