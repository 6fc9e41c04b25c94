//! One transactional id: who holds it, and how far its transaction has come.
//!
//! ```text
//! Empty ──► Ongoing ──► Prepare ──► Complete ──► Ongoing again, or Empty for a new holder
//!           a partition  decided     every marker
//!           is added                 is durable
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::Timestamp;
use crate::coordinator::limits::{ENTRY_BYTES, TRANSACTIONAL_ID_BYTES};
use crate::kafka::format::transaction::{Decision, Identity};
use crate::kafka::protocol::ErrorCode;

/// No producer is given this epoch. It is kept for the markers that end the one before it.
pub const LAST_EPOCH: i16 = i16::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    Ongoing,
    Prepare(Decision),
    Complete(Decision),
}

impl State {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Ongoing | Self::Prepare(_))
    }
}

/// Kafka's `transaction.version`, as one request speaks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Partitions are added by request, and a producer keeps its epoch.
    V1 = 0,
    /// KIP-890. Writing adds a partition, and ending a transaction raises the epoch, so that no late
    /// request can be taken for part of the next.
    V2 = 2,
}

/// Where a transactional id's producer id comes from. This is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdOrigin {
    New,
    /// The log. If that has gone back in time, the next epochs of this producer id have been used
    /// already, and their holders may be alive. So the next InitProducerId gives a new one.
    Loaded,
    /// It has replaced this loaded one, whose holders are fenced.
    Replaced(i64),
}

pub struct Transaction {
    pub producer: Identity,
    /// Who it was before the last change of epoch, if that producer may not have heard of it.
    pub last: Option<Identity>,
    /// Takes over on completion, when the epochs have run out.
    pub next_id: Option<i64>,
    pub state: State,
    pub protocol: Protocol,
    pub topics: BTreeMap<Arc<str>, BTreeSet<i32>>,
    pub timeout_ms: i32,
    pub began: Timestamp,
    pub updated: Timestamp,
    pub origin: IdOrigin,
}

impl Transaction {
    pub fn new(producer_id: i64, timeout_ms: i32) -> Self {
        Self {
            producer: Identity { id: producer_id, epoch: 0 },
            last: None,
            next_id: None,
            state: State::Empty,
            protocol: Protocol::V1,
            topics: BTreeMap::new(),
            timeout_ms,
            began: Timestamp::NONE,
            updated: Timestamp::NONE,
            origin: IdOrigin::New,
        }
    }

    pub fn footprint(&self, id: &str) -> usize {
        let topics = self.topics.iter().map(|(name, it)| name.len() + (it.len() + 1) * ENTRY_BYTES);
        TRANSACTIONAL_ID_BYTES + id.len() + topics.sum::<usize>()
    }

    /// Gives the id to a new holder, or a new epoch to the `holder` that has it. An open transaction is
    /// aborted first, and the caller has to come back.
    pub fn init(
        &mut self,
        holder: Option<Identity>,
        timeout_ms: i32,
        spare_id: i64,
    ) -> Result<Identity, ErrorCode> {
        let is_retry = holder.is_some() && holder == self.last;
        if !is_retry && holder.is_some_and(|it| it != self.producer) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        if self.state == State::Ongoing {
            self.decide_and_fence(Decision::Abort, holder);
        }
        if self.state.is_open() {
            return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
        }
        if !is_retry {
            (self.last, self.producer.epoch) = (holder, self.producer.epoch.saturating_add(1));
            // The epoch goes on rising, since Flink takes epoch 0 for an id that was never used.
            if self.origin == IdOrigin::Loaded {
                self.origin =
                    IdOrigin::Replaced(std::mem::replace(&mut self.producer.id, spare_id));
            }
        }
        if self.producer.epoch == LAST_EPOCH {
            self.producer = Identity { id: spare_id, epoch: 0 };
        }
        (self.state, self.timeout_ms, self.began) = (State::Empty, timeout_ms, Timestamp::NONE);
        Ok(self.producer)
    }

    /// Whether `producer` may write in a transaction now.
    pub fn check_writer(&self, producer: Identity) -> Result<(), ErrorCode> {
        match self.state {
            _ if !self.knows(producer.id) => Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING),
            _ if producer != self.producer || producer.epoch == LAST_EPOCH => {
                Err(ErrorCode::PRODUCER_FENCED)
            }
            State::Prepare(_) => Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            State::Empty | State::Ongoing | State::Complete(_) => Ok(()),
        }
    }

    pub fn has(&self, topic: &str, partition: i32) -> bool {
        self.topics.get(topic).is_some_and(|partitions| partitions.contains(&partition))
    }

    pub fn add(
        &mut self,
        partitions: impl Iterator<Item = (Arc<str>, i32)>,
        protocol: Protocol,
        time: Timestamp,
    ) {
        if self.state != State::Ongoing {
            (self.state, self.began, self.last) = (State::Ongoing, time, None);
        }
        self.protocol = protocol;
        for (topic, partition) in partitions {
            self.topics.entry(topic).or_default().insert(partition);
        }
    }

    /// Gives who the producer is from now on. `spare_id` is needed at the last epoch but one.
    pub fn end(
        &mut self,
        producer: Identity,
        (decision, protocol): (Decision, Protocol),
        spare_id: Option<i64>,
    ) -> Result<Identity, ErrorCode> {
        let is_v2 = protocol == Protocol::V2;
        let is_retry = is_v2 && self.last == Some(producer) && self.state != State::Empty;
        if !is_retry && !self.knows(producer.id) {
            return Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
        } else if !is_retry && (producer != self.producer || producer.epoch == LAST_EPOCH) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        match self.state {
            State::Prepare(decided) if decided == decision => {
                return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
            }
            State::Complete(decided) if decided == decision && (is_retry || !is_v2) => {}
            State::Ongoing if !is_v2 => self.state = State::Prepare(decision),
            State::Ongoing => self.decide_and_fence(decision, Some(producer)),
            // The producer cannot know whether a write that it gave up on has begun a transaction.
            State::Empty | State::Complete(_)
                if is_v2 && !is_retry && decision == Decision::Abort =>
            {
                self.decide_and_fence(decision, Some(producer));
            }
            State::Empty | State::Prepare(_) | State::Complete(_) => {
                return Err(ErrorCode::INVALID_TXN_STATE);
            }
        }
        self.protocol = protocol;
        if self.producer.epoch < LAST_EPOCH {
            return Ok(self.producer);
        }
        let successor = Identity { id: spare_id.ok_or(ErrorCode::PRODUCER_FENCED)?, epoch: 0 };
        match self.state {
            State::Prepare(_) => self.next_id = Some(successor.id),
            _ => self.producer = successor,
        }
        Ok(successor)
    }

    /// Its producer may carry on, once it has asked for the new epoch.
    pub fn time_out(&mut self) {
        self.decide_and_fence(Decision::Abort, Some(self.producer));
    }

    pub fn complete(&mut self, decision: Decision) {
        self.producer = self.next_id.take().map_or(self.producer, |id| Identity { id, epoch: 0 });
        (self.state, self.topics) = (State::Complete(decision), BTreeMap::new());
    }

    fn knows(&self, producer_id: i64) -> bool {
        producer_id == self.producer.id || self.origin == IdOrigin::Replaced(producer_id)
    }

    fn decide_and_fence(&mut self, decision: Decision, survivor: Option<Identity>) {
        (self.state, self.last) = (State::Prepare(decision), survivor);
        (self.producer.epoch, self.protocol) =
            (self.producer.epoch.saturating_add(1), Protocol::V2);
    }
}
