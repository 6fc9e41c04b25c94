//! Getting a coordinator's leave to write in a transaction.

use std::rc::Rc;

use futures_util::future::join_all;
use rustc_hash::FxHashSet;

use crate::base::PartitionId;
use crate::base::memory::Charge;
use crate::broker::api::Context;
use crate::broker::api::coordinator_router::CoordinatorRouter;
use crate::broker::api::scatter::{Place, Route};
use crate::broker::shard::Shard;
use crate::coordinator::Transactions;
use crate::coordinator::transactions::{Claim, Protocol, Target};
use crate::kafka::format::batch::Batch;
use crate::kafka::format::transaction::Identity;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::messages::produce::ProducedTopic;
use crate::storage::TransactionGrant;

/// What an entry of [`Admitted`] takes, with the table's spare room.
const ADMITTED_BYTES: usize = 48;

/// A request that writes in a transaction, with its version.
#[derive(Clone, Copy)]
pub enum Writer {
    Produce(i16),
    Commit(i16),
}

impl Writer {
    pub fn protocol(self) -> Protocol {
        if matches!(self, Self::Produce(12..) | Self::Commit(5..)) {
            Protocol::V2
        } else {
            Protocol::V1
        }
    }

    /// The code that its client knows what to do with.
    pub fn code_for(self, error: ErrorCode) -> ErrorCode {
        use ErrorCode as Code;
        match (error, self) {
            (Code::PRODUCER_FENCED, _) => Code::INVALID_PRODUCER_EPOCH,
            (Code::KAFKA_STORAGE_ERROR, Self::Produce(..4)) => Code::NOT_LEADER_OR_FOLLOWER,
            // No id has been given out, since there is no topic for them yet.
            (Code::NOT_COORDINATOR, _) => Code::INVALID_PRODUCER_ID_MAPPING,
            (Code::TRANSACTION_ABORTABLE, Self::Produce(..11) | Self::Commit(..4)) => {
                Code::INVALID_TXN_STATE
            }
            (Code::CONCURRENT_TRANSACTIONS, Self::Commit(..5)) => {
                Code::COORDINATOR_LOAD_IN_PROGRESS
            }
            (Code::CONCURRENT_TRANSACTIONS, Self::Produce(..12))
            | (Code::COORDINATOR_NOT_AVAILABLE, Self::Produce(_)) => Code::NOT_ENOUGH_REPLICAS,
            _ => error,
        }
    }
}

/// One transactional batch of a Produce request.
pub struct Write {
    pub place: Place,
    pub route: Route,
    pub batch: Batch,
}

/// The partitions about which a connection's producer has asked at its epoch. From then on, each of
/// them knows by itself whether it is in the transaction.
pub struct Admitted {
    producer: Identity,
    partitions: FxHashSet<PartitionId>,
    charge: Charge,
}

/// `then` runs if the claim is granted, and whatever it forwards arrives before the markers.
pub async fn claim<T: Send + 'static>(
    cx: &Context,
    claim: Claim,
    then: impl FnOnce(&Rc<Shard>, Vec<Target>) -> T + Send + 'static,
) -> Result<T, ErrorCode> {
    let then = |shard: &Rc<Shard>, targets: Result<_, _>| targets.map(|it| then(shard, it));
    desk(cx, &claim.id)
        .ask_then(move |it, scene| it.admit(scene, &claim), then)
        .await
        .answer()
        .await?
}

pub fn desk<'a>(cx: &'a Context, id: &str) -> CoordinatorRouter<'a, Transactions> {
    CoordinatorRouter::of(cx, id).unless(id.is_empty(), ErrorCode::INVALID_REQUEST)
}

/// Returns once the partitions take the transaction's batches.
pub async fn enrol(cx: &Context, asked: Claim) -> Result<(), ErrorCode> {
    let enrolment = TransactionGrant {
        producer: asked.producer,
        starts_at_zero: asked.protocol == Protocol::V2,
    };
    join_all(claim(cx, asked, move |shard, targets| shard.enrol(enrolment, &targets)).await?).await;
    Ok(())
}

/// `topics` are those of the request that `writes`, which are not empty, came in.
pub async fn admit_writes(
    cx: &Context,
    (id, version): (Option<String>, i16),
    topics: &[ProducedTopic],
    writes: &[Write],
) -> Result<(), ErrorCode> {
    let id = id.ok_or(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED)?;
    let (writer, producer) = (Writer::Produce(version), writes[0].batch.header.producer.identity());
    if writes.iter().any(|it| it.batch.header.producer.identity() != producer) {
        return Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
    }
    let is_new = |write: &&Write| {
        let admitted = cx.admitted.borrow();
        admitted
            .as_ref()
            .is_none_or(|it| it.producer != producer || !it.partitions.contains(&write.route.id))
    };
    let new: Vec<_> = writes.iter().filter(is_new).collect();
    if new.is_empty() {
        return Ok(());
    }
    let named = new.chunk_by(|a, b| a.place.topic == b.place.topic).map(|run| TopicPartitions {
        name: topics[run[0].place.topic].name.clone(),
        partitions: run.iter().map(|it| it.route.id.index).collect(),
    });
    let protocol = writer.protocol();
    let asked = Claim {
        id,
        producer,
        topics: named.collect(),
        protocol,
        may_add: protocol == Protocol::V2,
    };
    let outcome = enrol(cx, asked).await;
    match outcome {
        Ok(()) => remember(cx, producer, new.iter().map(|it| it.route.id)),
        // Under V2 a first batch has sequence 0, and so cannot be passed.
        Err(error) if protocol == Protocol::V1 && writer.code_for(error).is_retriable() => {
            for Write { route, batch, .. } in writes {
                let (id, header) = (route.id, batch.header);
                let hold = move |shard: &Rc<Shard>| {
                    shard
                        .store
                        .partition(id)
                        .into_iter()
                        .for_each(|it| shard.store.await_retry(&it, &header));
                };
                cx.shard.tell(route.owner, hold).await;
            }
        }
        Err(_) => {}
    }
    outcome.map_err(|error| writer.code_for(error))
}

/// Without memory for it, the connection only has to ask each time.
fn remember(cx: &Context, producer: Identity, partitions: impl Iterator<Item = PartitionId>) {
    let (budget, mut admitted) = (&cx.shard.memory.sessions, cx.admitted.borrow_mut());
    admitted.take_if(|it| it.producer != producer);
    let fresh =
        || Admitted { producer, partitions: FxHashSet::default(), charge: budget.charge(0) };
    let admitted = admitted.get_or_insert_with(fresh);
    for id in partitions.take_while(|_| budget.has_room()) {
        admitted.partitions.insert(id);
        admitted.charge.grow(ADMITTED_BYTES);
    }
}
