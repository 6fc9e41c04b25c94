//! Verifies with the coordinator that a producer's writes are in its transaction (KIP-890).
//!
//! A connection asks before its first batch for each partition and epoch. The coordinator then
//! gives the partition a [`TransactionGrant`](crate::storage::TransactionGrant), which lasts until
//! the marker. Later batches go straight to the partition, which checks them against the grant.

use super::VerifiedPartitions;
use crate::broker::api::Context;
use crate::broker::api::coordinator_router::CoordinatorRouter;
use crate::broker::api::scatter::{Place, Route};
use crate::broker::shard::{TxnMessage, TxnResponse};
use crate::catalog::Snapshot;
use crate::coordinator::transaction::{AddPartitions, TransactionVersion};
use crate::kafka::format::batch::Batch;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

/// A request that writes in a transaction, with its version.
#[derive(Clone, Copy)]
pub enum WriteRequest {
    Produce(i16),
    TxnOffsetCommit(i16),
}

impl WriteRequest {
    pub fn protocol(self) -> TransactionVersion {
        let is_v2 = matches!(self, Self::Produce(12..) | Self::TxnOffsetCommit(5..));
        TransactionVersion::v2_if(is_v2)
    }

    /// Translates an error into one that a client of this request and version knows what to do
    /// with.
    pub fn code_for(self, error: ErrorCode) -> ErrorCode {
        use ErrorCode as Code;
        match (error, self) {
            (Code::PRODUCER_FENCED, _) => Code::INVALID_PRODUCER_EPOCH,
            (Code::KAFKA_STORAGE_ERROR, Self::Produce(..4)) => Code::NOT_LEADER_OR_FOLLOWER,
            // There is no topic for transactional ids yet, so none has been given a producer id.
            (Code::NOT_COORDINATOR, _) => Code::INVALID_PRODUCER_ID_MAPPING,
            (Code::TRANSACTION_ABORTABLE, Self::Produce(..11) | Self::TxnOffsetCommit(..4)) => {
                Code::INVALID_TXN_STATE
            }
            (Code::CONCURRENT_TRANSACTIONS, Self::TxnOffsetCommit(..5)) => {
                Code::COORDINATOR_LOAD_IN_PROGRESS
            }
            (Code::CONCURRENT_TRANSACTIONS, Self::Produce(..12))
            | (Code::COORDINATOR_NOT_AVAILABLE, Self::Produce(_)) => Code::NOT_ENOUGH_REPLICAS,
            _ => error,
        }
    }
}

/// One transactional batch of a Produce request.
pub struct TransactionalBatch {
    pub place: Place,
    pub route: Route,
    pub batch: Batch,
}

/// Asks the coordinator to add or verify partitions, and returns once they take the producer's
/// batches. With `offsets`, it returns once those are stored, with an error code for each.
pub async fn add_partitions(
    cx: &Context,
    request: AddPartitions,
    offsets: Option<OffsetCommitRequest>,
) -> TxnResponse {
    let router = CoordinatorRouter::for_transaction(cx, &request.id);
    router.send(|coordinator| TxnMessage::AddPartitions { coordinator, request, offsets }).await
}

/// Makes sure that the partitions of a Produce request's transactional batches are in the
/// transaction. `writes` must not be empty, and `catalog` is the one that routed them.
pub async fn verify_batches(
    cx: &Context,
    (id, version): (Option<String>, i16),
    catalog: &Snapshot,
    writes: &[TransactionalBatch],
) -> Result<(), ErrorCode> {
    let id = id.ok_or(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED)?;
    let producer = writes[0].batch.header.producer.identity();
    if writes.iter().any(|write| write.batch.header.producer.identity() != producer) {
        return Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
    }
    let is_new = |write: &&TransactionalBatch| match &*cx.verified_partitions.borrow() {
        Some(known) => !known.is_for(producer) || !known.contains(write.route.id),
        None => true,
    };
    let new: Vec<_> = writes.iter().filter(is_new).collect();
    if new.is_empty() {
        return Ok(());
    }
    let named = new.chunk_by(|a, b| a.place.topic == b.place.topic).map(|run| TopicPartitions {
        name: catalog.topic_by_id(run[0].route.id.topic).expect("it was routed").name.to_string(),
        partitions: run.iter().map(|write| write.route.id.index).collect(),
    });
    let writer = WriteRequest::Produce(version);
    let protocol = writer.protocol();
    let request =
        AddPartitions { id, producer, topics: named.collect(), for_write: Some(protocol) };
    let Err(error) = add_partitions(cx, request, None).await else {
        let budget = &cx.shard.memory.sessions;
        let mut known = cx.verified_partitions.borrow_mut();
        known.take_if(|known| !known.is_for(producer));
        let known = known.get_or_insert_with(|| VerifiedPartitions::new(producer, budget));
        known.extend(budget, new.iter().map(|write| write.route.id));
        return Ok(());
    };
    // The producer will send these batches again, and its later ones must not overtake them. Under
    // V2 they cannot, since a first batch must have sequence 0.
    if protocol == TransactionVersion::V1 && writer.code_for(error).is_retriable() {
        for TransactionalBatch { route, batch, .. } in writes {
            let message = TxnMessage::ExpectRetry { partition: route.id, header: batch.header };
            let _response = cx.shard.send_message(route.owner, message).await;
        }
    }
    Err(writer.code_for(error))
}
