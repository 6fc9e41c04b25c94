//! The messages by which a transaction involves its coordinator, its partitions and its groups'
//! coordinators. Each is plain data, as is its response, so that it can cross a network too.
//!
//! ```text
//! connection ─ AddPartitions ─► transaction ─ Grant, WriteMarkers ───────────► partition
//!                               coordinator ─ StageOffsets, CompleteOffsets ─► group coordinator
//! ```
//!
//! The transaction coordinator sends a message once what it has decided is durable, and each
//! receiver gets its messages in the order of those decisions. So no grant and no offset arrives
//! after the marker of its transaction. Any transport must keep that order, as [`Shard::forward`]
//! does.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::{FutureExt, join_all};
use tokio::sync::oneshot::{self, Receiver};
use tokio::task::spawn_local;

use crate::base::PartitionId;
use crate::broker::shard::Shard;
use crate::coordinator::transaction::{AddPartitions, TransactionVersion, TxnPartition};
use crate::coordinator::{CoordinatorState, Reply};
use crate::kafka::format::batch::Header;
use crate::kafka::format::transaction::{Marker, ProducerIdentity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::committed_offsets::OffsetCommitRequest;
use crate::storage::{AppendError, AppendRequest, StorageError, TransactionGrant};

/// A `coordinator` is the index of its partition in `__transaction_state` or `__consumer_offsets`.
pub enum TxnMessage {
    /// Asks a transaction coordinator to add or verify partitions. It is answered once they have
    /// their `Grant`. With `offsets`, the one partition holds a group's offsets, and gets
    /// `StageOffsets` instead.
    AddPartitions { coordinator: i32, request: AddPartitions, offsets: Option<OffsetCommitRequest> },
    /// Lets a producer append to partitions until its next marker. This is not stored.
    Grant { grant: TransactionGrant, partitions: Vec<PartitionId> },
    /// Tells a partition that a batch was refused with a retriable error before it got there, so
    /// that the producer's later batches must not overtake it.
    ExpectRetry { partition: PartitionId, header: Header },
    /// Appends a marker to partitions. It is answered once they are durable.
    WriteMarkers { marker: Marker, partitions: Vec<PartitionId> },
    /// Has a group coordinator store offsets that take effect if the producer's transaction
    /// commits.
    StageOffsets { coordinator: i32, producer: ProducerIdentity, offsets: OffsetCommitRequest },
    /// Has a group coordinator store a marker, and apply or drop the staged offsets.
    CompleteOffsets { coordinator: i32, marker: Marker },
}

/// An error code for each marker or offset, in the order of the message. Other messages get an
/// empty list. If no response comes, the receiver was unavailable, and the message may or may not
/// have acted.
pub type TxnResponse = Result<Vec<ErrorCode>, ErrorCode>;
type TxnReply = Reply<TxnResponse>;

impl Shard {
    /// Sends a connection's message to shard `owner`, and waits if that shard's inbox is full.
    pub async fn send_message(
        self: &Rc<Self>,
        owner: usize,
        message: TxnMessage,
    ) -> Receiver<TxnResponse> {
        let (reply, response) = oneshot::channel();
        self.tell(owner, |shard| shard.receive(message, reply)).await;
        response
    }

    /// Sends a coordinator's message to shard `owner`, behind those of earlier calls.
    fn forward_message(self: &Rc<Self>, owner: usize, message: TxnMessage, reply: TxnReply) {
        self.forward(owner, |shard| shard.receive(message, reply));
    }

    /// Acts on a message or queues it at its coordinator before returning, so that the order is
    /// kept.
    fn receive(self: &Rc<Self>, message: TxnMessage, reply: TxnReply) {
        match message {
            TxnMessage::AddPartitions { coordinator, request, offsets } => {
                let shard = self.clone();
                self.transactions.post(coordinator, move |transactions, cx| {
                    let added = transactions.add_partitions(cx, &request);
                    transactions.outbox().when_durable(move || match (added, offsets) {
                        (Err(error), _) => drop(reply.send(Err(error))),
                        (Ok(partitions), None) => shard.send_grants(&request, &partitions, reply),
                        (Ok(partitions), Some(offsets)) => {
                            let coordinator = partitions[0].id.index;
                            let producer = request.producer;
                            let message =
                                TxnMessage::StageOffsets { coordinator, producer, offsets };
                            shard.forward_message(shard.owner(partitions[0].slot), message, reply);
                        }
                    });
                });
            }
            TxnMessage::Grant { grant, partitions } => {
                let partitions = partitions.into_iter().filter_map(|id| self.store.partition(id));
                partitions.for_each(|partition| partition.grant(grant));
                let _ = reply.send(Ok(Vec::new()));
            }
            TxnMessage::ExpectRetry { partition, header } => {
                if let Some(partition) = self.store.partition(partition) {
                    self.store.appender.expect_retry(&partition, &header);
                }
                let _ = reply.send(Ok(Vec::new()));
            }
            TxnMessage::WriteMarkers { marker, partitions } => {
                let batch = marker.to_batch(self.expiry.date(&*self.clock));
                let batches = partitions.into_iter().map(|id| (id, batch.clone()));
                let (append, outcomes) = AppendRequest::new(batches.collect());
                self.store.appender.append(append);
                spawn_local(async { reply.send(Ok(outcomes.await.map(marker_code).collect())) });
            }
            TxnMessage::StageOffsets { coordinator, producer, offsets } => {
                self.groups.post(coordinator, move |groups, cx| {
                    let errors = groups.txn_offset_commit(cx, offsets, producer);
                    groups.outbox().reply(reply, Ok(errors));
                });
            }
            TxnMessage::CompleteOffsets { coordinator, marker } => {
                self.groups.post(coordinator, move |groups, cx| {
                    groups.complete_transaction(cx, marker);
                    groups.outbox().reply(reply, Ok(vec![ErrorCode::NONE]));
                });
            }
        }
    }

    /// Sends one `Grant` to each shard that owns any of `added`, and replies when all have
    /// answered.
    fn send_grants(
        self: &Rc<Self>,
        request: &AddPartitions,
        added: &[TxnPartition],
        reply: TxnReply,
    ) {
        let starts_at_zero = request.for_write == Some(TransactionVersion::V2);
        let grant = TransactionGrant { producer: request.producer, starts_at_zero };
        let owners = self.by_owner(added).into_iter();
        let mut messages = owners
            .map(|(owner, owned)| (owner, TxnMessage::Grant { grant, partitions: ids_of(&owned) }));
        // A Produce may be waiting, so a sole owner answers it directly, which saves a hop.
        if messages.len() == 1
            && let Some((owner, message)) = messages.next()
        {
            return self.forward_message(owner, message, reply);
        }
        // `join_all` drains the iterator, so every grant is sent before this returns.
        let responses = join_all(messages.map(|(owner, message)| self.request(owner, message)));
        spawn_local(responses.map(|_| reply.send(Ok(Vec::new()))));
    }

    /// Sends a marker to each partition before it returns. The future gives the partitions that
    /// have not durably got theirs.
    pub fn write_markers(
        self: &Rc<Self>,
        marker: Marker,
        partitions: &[TxnPartition],
    ) -> impl Future<Output = Vec<TxnPartition>> + use<> {
        let mut sent = Vec::new();
        for (owner, owned) in self.by_owner(partitions) {
            let message = TxnMessage::WriteMarkers { marker, partitions: ids_of(&owned) };
            sent.push((self.request(owner, message), owned));
        }
        for partition in partitions.iter().filter(|partition| partition.holds_offsets) {
            let message = TxnMessage::CompleteOffsets { coordinator: partition.id.index, marker };
            sent.push((self.request(self.owner(partition.slot), message), vec![*partition]));
        }
        async {
            let mut failed = Vec::new();
            for (response, mut partitions) in sent {
                let mut errors = response.await.into_iter().flatten().flatten();
                partitions.retain(|_| errors.next() != Some(ErrorCode::NONE));
                failed.extend(partitions);
            }
            failed
        }
    }

    /// Like [`Self::forward_message`], for a sender that waits for the response itself.
    fn request(self: &Rc<Self>, owner: usize, message: TxnMessage) -> Receiver<TxnResponse> {
        let (reply, response) = oneshot::channel();
        self.forward_message(owner, message, reply);
        response
    }

    /// Groups partitions by their shard, and leaves out those that only a group coordinator writes
    /// to.
    fn by_owner(&self, partitions: &[TxnPartition]) -> BTreeMap<usize, Vec<TxnPartition>> {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions.iter().filter(|partition| !partition.holds_offsets) {
            by_owner.entry(self.owner(partition.slot)).or_default().push(*partition);
        }
        by_owner
    }
}

fn ids_of(partitions: &[TxnPartition]) -> Vec<PartitionId> {
    partitions.iter().map(|partition| partition.id).collect()
}

/// The outcome of appending a marker. A partition that has been deleted needs none, so that is a
/// success.
fn marker_code<T>(outcome: Result<T, AppendError>) -> ErrorCode {
    use AppendError::{NoPartition, Storage};
    let is_done = matches!(outcome, Ok(_) | Err(NoPartition | Storage(StorageError::Removed)));
    if is_done { ErrorCode::NONE } else { ErrorCode::KAFKA_STORAGE_ERROR }
}
