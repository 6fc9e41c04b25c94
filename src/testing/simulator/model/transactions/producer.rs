//! A transactional producer, of either protocol. It outlives the broker's runs, and now and then
//! one of its requests comes late or crosses another.

use std::cell::{RefCell, RefMut};

use super::history::{History, PARTITIONS, Status};
use super::{GROUP, TIMEOUT_MS};
use crate::base::Offset;
use crate::base::clock::Clock;
use crate::kafka::format::batch::{self, Batch};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::record::Record;
use crate::kafka::format::transaction::{Decision, ProducerIdentity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::testing::simulator::model::{Verdict, World, ensure, one_in, pause, pick};
use crate::testing::simulator::{Node, requests};

#[derive(Clone, Copy)]
pub struct ProducerState {
    identity: ProducerIdentity,
    is_v2: bool,
    sequences: [i32; PARTITIONS.len()],
    open: Option<OpenTransaction>,
    /// The producer's id and epoch before it last ended a transaction under V2.
    former: Option<ProducerIdentity>,
}

#[derive(Clone, Copy)]
struct OpenTransaction {
    number: usize,
    /// When it began, by [`World::age_ms`].
    began: i64,
    /// [`World::leaps_ahead`] when it began.
    leaps_ahead: u32,
    ending: Option<Decision>,
}

#[derive(Clone, Copy)]
pub struct Producer<'a> {
    pub world: &'a World,
    pub node: &'a Node,
    pub index: usize,
    /// It is `None` whenever the producer must start over, as it must if one of its writes is in
    /// doubt.
    pub state: &'a RefCell<Option<ProducerState>>,
}

impl Producer<'_> {
    pub async fn run(self) -> Verdict {
        loop {
            pause(if one_in(25) { 2 * TIMEOUT_MS as u64 } else { 10 }).await;
            let state = self.state.take();
            let state = match state {
                None => self.init().await?,
                Some(_) if one_in(30) => None,
                Some(state @ ProducerState { open: Some(open), .. })
                    if open.ending.is_some() || one_in(3) =>
                {
                    self.end(state, open).await?
                }
                Some(state) => self.write(state).await?,
            };
            self.state.replace(state);
        }
    }

    fn history(&self) -> RefMut<'_, History> {
        self.world.transactions.history.borrow_mut()
    }

    fn id(&self) -> String {
        super::transactional_id(self.index)
    }

    /// Returns whether a request has worked. Apart from the disk's faults, only a timeout of the
    /// transaction excuses a lasting failure.
    fn has_worked(&self, what: &str, open: OpenTransaction, error: ErrorCode) -> Verdict<bool> {
        use ErrorCode as Code;
        let is_excused = match error {
            Code::PRODUCER_FENCED | Code::INVALID_PRODUCER_EPOCH | Code::INVALID_TXN_STATE => {
                self.world.age_ms() - open.began >= TIMEOUT_MS.into()
                    || self.world.leaps_ahead.get() > open.leaps_ahead
            }
            Code::CONCURRENT_TRANSACTIONS
            | Code::COORDINATOR_LOAD_IN_PROGRESS
            | Code::NOT_ENOUGH_REPLICAS => true,
            Code::KAFKA_STORAGE_ERROR => !self.world.faults.get().is_none(),
            _ => false,
        };
        if is_excused { Ok(false) } else { self.world.has_worked(what, error) }
    }

    async fn init(&self) -> Verdict<Option<ProducerState>> {
        let request = requests::init_producer_id(&self.id(), TIMEOUT_MS);
        let InitProducerIdResponse { error, producer_id: id, producer_epoch: epoch, .. } =
            self.node.call(&request).await;
        if error == ErrorCode::CONCURRENT_TRANSACTIONS
            || !self.world.has_worked("InitProducerId", error)?
        {
            return Ok(None);
        }
        self.world.identities.borrow_mut().insert((id, epoch));
        self.world.check_offset_in_transaction(self.node, self.index).await?;
        let identity = ProducerIdentity { id, epoch };
        let sequences = Default::default();
        let is_v2 = fastrand::bool();
        Ok(Some(ProducerState { identity, is_v2, sequences, open: None, former: None }))
    }

    async fn write(&self, mut state: ProducerState) -> Verdict<Option<ProducerState>> {
        let open = *state.open.get_or_insert_with(|| OpenTransaction {
            number: self.history().begin(Status::Open),
            began: self.world.age_ms(),
            leaps_ahead: self.world.leaps_ahead.get(),
            ending: None,
        });
        let partition = fastrand::usize(..PARTITIONS.len());
        let has_worked = if one_in(4) {
            self.commit_offset(state, open).await?
        } else if state.is_v2 || self.add_partition(state, open, partition).await? {
            let error = self.produce(state, open.number, partition).await?;
            state.sequences[partition] += 1;
            self.has_worked("Produce", open, error)?
        } else {
            false
        };
        if let Some(identity) = state.former.filter(|_| has_worked && one_in(3)) {
            self.send_late_requests(ProducerState { identity, ..state }, partition).await?;
        }
        Ok(has_worked.then_some(state))
    }

    async fn add_partition(
        &self,
        state: ProducerState,
        open: OpenTransaction,
        partition: usize,
    ) -> Verdict<bool> {
        let (name, index) = PARTITIONS[partition];
        let ProducerIdentity { id: producer_id, epoch: producer_epoch } = state.identity;
        let topics = vec![TopicPartitions { name: name.into(), partitions: vec![index] }];
        let transactional_id = self.id();
        let request = AddPartitionsToTxnRequest {
            transactional_id,
            producer_id,
            producer_epoch,
            topics,
            ..Default::default()
        };
        let error = self.node.call(&request).await.topics[0].partitions[0].error;
        self.has_worked("AddPartitionsToTxn", open, error)
    }

    /// Writes one record. With [`ProducerIdentity::NONE`], it is written outside any transaction.
    async fn produce(
        &self,
        state: ProducerState,
        transaction: usize,
        partition: usize,
    ) -> Verdict<ErrorCode> {
        let key = fastrand::u8(..pick(&[3, 200]));
        let write = self.history().write(transaction, partition, key);
        let value = write.to_be_bytes().repeat(fastrand::usize(1..40));
        let producer =
            batch::Producer { base_sequence: state.sequences[partition], ..state.identity.into() };
        let key = [key];
        let now = self.world.machine.clock.now();
        let batch =
            Batch::build(&[Record::new(0, Some(&key), Some(&value))], now, Codec::None, producer);
        let batch = if producer.is_idempotent() { batch.in_transaction() } else { batch };

        let (name, index) = PARTITIONS[partition];
        let mut request = requests::produce(name, index, batch.to_bytes());
        request.transactional_id = Some(self.id());
        let answer = self.node.call_in(if state.is_v2 { 12 } else { 10 }, &request).await;
        let ProducedPartition { error, base_offset, .. } = answer.topics[0].partitions[0];
        if !error.is_error() {
            self.history().place(write, base_offset)?;
        }
        Ok(error)
    }

    async fn commit_offset(&self, state: ProducerState, open: OpenTransaction) -> Verdict<bool> {
        let transactional_id = self.id();
        let group = String::from(GROUP);
        let ProducerIdentity { id: producer_id, epoch: producer_epoch } = state.identity;
        if !state.is_v2 {
            let request = AddOffsetsToTxnRequest {
                transactional_id: self.id(),
                producer_id,
                producer_epoch,
                group: group.clone(),
            };
            if !self.has_worked("AddOffsetsToTxn", open, self.node.call(&request).await.error)? {
                return Ok(false);
            }
        }
        let (name, index) = PARTITIONS[self.index];
        let offset = Offset(open.number as i64);
        let partitions = vec![TxnPartitionCommit { index, offset, ..Default::default() }];
        let topics = vec![TxnTopicCommit { name: name.into(), partitions }];
        let request = TxnOffsetCommitRequest {
            transactional_id,
            group,
            producer_id,
            producer_epoch,
            topics,
            ..Default::default()
        };
        let answer = self.node.call_in(if state.is_v2 { 5 } else { 3 }, &request).await;
        let has_worked =
            self.has_worked("TxnOffsetCommit", open, answer.topics[0].partitions[0].error)?;
        if has_worked {
            self.history().note_commit(self.index, open.number);
        }
        Ok(has_worked)
    }

    async fn end(
        &self,
        mut state: ProducerState,
        open: OpenTransaction,
    ) -> Verdict<Option<ProducerState>> {
        let partition = fastrand::usize(..PARTITIONS.len());
        let decision = open.ending.unwrap_or(Decision::commit_if(!one_in(3)));
        if decision == Decision::Commit {
            self.history().ask_to_commit(open.number);
        }
        state.open = Some(OpenTransaction { ending: Some(decision), ..open });
        let crosses_a_write = decision == Decision::Abort && one_in(3);
        // If the broker dies now, the next run asks again.
        self.state.replace((!crosses_a_write).then_some(state));
        let crossing = async {
            pause(8).await;
            if crosses_a_write {
                self.produce(state, open.number, partition).await.map(drop)
            } else {
                self.produce_plainly(state, partition).await
            }
        };
        let (answer, crossed) = tokio::join!(biased; self.end_txn(state, decision), crossing);
        crossed?;
        if !self.has_worked("EndTxn", open, answer.error)? || crosses_a_write {
            let may_retry = answer.error == ErrorCode::CONCURRENT_TRANSACTIONS && !crosses_a_write;
            return Ok(may_retry.then_some(state));
        }
        self.history().decide(open.number, decision)?;
        if state.is_v2 {
            state.former = Some(state.identity);
            state.identity =
                ProducerIdentity { id: answer.producer_id, epoch: answer.producer_epoch };
            state.sequences = Default::default();
        }
        Ok(Some(ProducerState { open: None, ..state }))
    }

    async fn end_txn(&self, state: ProducerState, decision: Decision) -> EndTxnResponse {
        let ProducerIdentity { id: producer_id, epoch: producer_epoch } = state.identity;
        let is_committed = decision == Decision::Commit;
        let transactional_id = self.id();
        let request = EndTxnRequest { transactional_id, producer_id, producer_epoch, is_committed };
        self.node.call_in(if state.is_v2 { 5 } else { 4 }, &request).await
    }

    async fn produce_plainly(&self, state: ProducerState, partition: usize) -> Verdict {
        let alone = self.history().begin(Status::Decided(Decision::Commit));
        let anonymous = ProducerState { identity: ProducerIdentity::NONE, ..state };
        self.produce(anonymous, alone, partition).await.map(drop)
    }

    /// Sends requests of an earlier transaction in the middle of this one. They must be refused.
    async fn send_late_requests(&self, former: ProducerState, partition: usize) -> Verdict {
        let never = self.history().begin(Status::Decided(Decision::Abort));
        ensure(self.produce(former, never, partition).await?.is_error(), "a late write was taken")?;
        let late = self.end_txn(former, Decision::commit_if(fastrand::bool())).await;
        ensure(late.error.is_error(), "a late EndTxn was taken")
    }
}
