//! One transactional id: which producer holds it, and how far its transaction has come.
//!
//! ```text
//! Empty ──► Ongoing ──► Prepare ──► Complete ──► Ongoing again, or Empty for a new holder
//!           a partition  decided     every marker
//!           is added                 is durable
//! ```

mod filter;
mod idle;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::filter::Filter;
pub use self::stored::{decode_record, key_of};
use crate::base::Timestamp;
use crate::coordinator::memory::ENTRY_BYTES;
use crate::kafka::format::transaction::{Decision, ProducerIdentity};
use crate::kafka::protocol::ErrorCode;

/// No producer is given this epoch. It is kept for the markers that end the one before it.
pub const LAST_EPOCH: i16 = i16::MAX;
/// What an open transaction counts for, besides its id and its partitions.
const OPEN_BYTES: usize = 1024;
/// What a partition takes in its topic's set.
const PARTITION_BYTES: usize = 16;

/// The answer to InitProducerId or EndTxn: the id and epoch that the producer is to use from now
/// on.
pub type ProducerResult = Result<ProducerIdentity, ErrorCode>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    Ongoing,
    Prepare(Decision),
    Complete(Decision),
}

impl State {
    /// Whether some partitions may still be waiting for a marker.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Ongoing | Self::Prepare(_))
    }
}

/// Kafka's `transaction.version`. Each request implies one by its own version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionVersion {
    /// Partitions are added by AddPartitionsToTxn, and a producer keeps its epoch.
    V1 = 0,
    /// KIP-890. Writing adds a partition, and ending a transaction raises the epoch, so that no
    /// late request can be taken for part of the next.
    V2 = 2,
}

impl TransactionVersion {
    pub fn v2_if(is_v2: bool) -> Self {
        if is_v2 { Self::V2 } else { Self::V1 }
    }
}

/// Where a transactional id's producer id comes from. This is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum IdOrigin {
    /// It was given out since the coordinator was loaded.
    New,
    /// It was read from the log. If the log has been rolled back to a snapshot, the next epochs of
    /// this producer id have been used already, and their holders may be alive. So the next
    /// InitProducerId gives a new producer id.
    Loaded,
    /// It has replaced this loaded producer id, whose holders are fenced.
    Replaced(i64),
}

/// What the coordinator knows of one transactional id.
pub struct Transaction {
    producer: ProducerIdentity,
    /// The producer as it was before the last change of epoch, if it may not have heard of that
    /// change. A request that comes with this identity is taken for a retry.
    last: Option<ProducerIdentity>,
    /// The producer id that takes over on completion, when the epochs have run out.
    next_id: Option<i64>,
    state: State,
    protocol: TransactionVersion,
    topics: BTreeMap<Arc<str>, BTreeSet<i32>>,
    timeout_ms: i32,
    /// When its first partition was added.
    began: Timestamp,
    /// When it was last stored. The id expires by this date.
    updated: Timestamp,
    origin: IdOrigin,
}

impl Transaction {
    pub fn new(producer_id: i64, timeout_ms: i32) -> Self {
        Self {
            producer: ProducerIdentity { id: producer_id, epoch: 0 },
            last: None,
            next_id: None,
            state: State::Empty,
            protocol: TransactionVersion::V1,
            topics: BTreeMap::new(),
            timeout_ms,
            began: Timestamp::NONE,
            updated: Timestamp::NONE,
            origin: IdOrigin::New,
        }
    }

    /// The state, and the producer that holds the id. A change to either must be stored.
    pub fn status(&self) -> (State, ProducerIdentity) {
        (self.state, self.producer)
    }

    pub fn timeout_ms(&self) -> i32 {
        self.timeout_ms
    }

    pub fn is_open(&self) -> bool {
        self.state.is_open()
    }

    /// When the id was last stored.
    pub fn updated(&self) -> Timestamp {
        self.updated
    }

    /// How long an ongoing transaction has until it times out.
    pub fn time_left(&self, now: Timestamp) -> Duration {
        let left_ms = i64::from(self.timeout_ms).saturating_sub(now.since(self.began).max(0));
        Duration::from_millis(left_ms.max(0) as u64)
    }

    /// The transaction's partitions, each as a topic's name and an index.
    pub fn partitions(&self) -> impl Iterator<Item = (&str, i32)> {
        self.topics.iter().flat_map(|(name, set)| set.iter().map(|&index| (&**name, index)))
    }

    /// What it takes while it is open.
    pub fn footprint(&self, id: &str) -> usize {
        let topics = self
            .topics
            .iter()
            .map(|(name, set)| name.len() + ENTRY_BYTES + set.len() * PARTITION_BYTES);
        OPEN_BYTES + id.len() + topics.sum::<usize>()
    }

    /// InitProducerId. Gives the transactional id to a new producer, or a new epoch to the `holder`
    /// that has it. An ongoing transaction is aborted first, and the client has to ask again.
    pub fn init(
        &mut self,
        holder: Option<ProducerIdentity>,
        timeout_ms: i32,
        spare_id: i64,
    ) -> ProducerResult {
        let is_retry = holder.is_some() && holder == self.last;
        if !is_retry && holder.is_some_and(|holder| holder != self.producer) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        if self.state == State::Ongoing {
            self.decide_and_bump_epoch(Decision::Abort, holder);
        }
        if self.state.is_open() {
            return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
        }
        if !is_retry {
            self.last = holder;
            self.producer.epoch = self.producer.epoch.saturating_add(1);
            // The epoch goes on rising, since Flink takes epoch 0 for an id that was never used.
            if self.origin == IdOrigin::Loaded {
                self.origin = IdOrigin::Replaced(self.producer.id);
                self.producer.id = spare_id;
            }
        }
        if self.producer.epoch == LAST_EPOCH {
            self.producer = ProducerIdentity { id: spare_id, epoch: 0 };
        }
        self.transition_to(State::Empty);
        self.timeout_ms = timeout_ms;
        self.began = Timestamp::NONE;
        Ok(self.producer)
    }

    /// Checks that `producer` may write in a transaction now.
    pub fn check_writer(&self, producer: ProducerIdentity) -> Result<(), ErrorCode> {
        self.check_producer(producer)?;
        let is_ending = matches!(self.state, State::Prepare(_));
        if is_ending { Err(ErrorCode::CONCURRENT_TRANSACTIONS) } else { Ok(()) }
    }

    pub fn has(&self, topic: &str, partition: i32) -> bool {
        self.topics.get(topic).is_some_and(|partitions| partitions.contains(&partition))
    }

    /// Adds partitions, each a topic and an index, and begins a transaction if none is ongoing.
    pub fn add(
        &mut self,
        partitions: Vec<(Arc<str>, i32)>,
        protocol: TransactionVersion,
        time: Timestamp,
    ) {
        if self.state != State::Ongoing {
            self.transition_to(State::Ongoing);
            self.began = time;
            self.last = None;
        }
        self.protocol = protocol;
        for (topic, partition) in partitions {
            self.topics.entry(topic).or_default().insert(partition);
        }
    }

    /// EndTxn. `spare_id` is needed at the last epoch but one.
    pub fn end(
        &mut self,
        producer: ProducerIdentity,
        decision: Decision,
        protocol: TransactionVersion,
        spare_id: Option<i64>,
    ) -> ProducerResult {
        let is_v2 = protocol == TransactionVersion::V2;
        let is_retry = is_v2 && self.last == Some(producer) && self.state != State::Empty;
        if !is_retry {
            self.check_producer(producer)?;
        }
        match self.state {
            State::Prepare(decided) if decided == decision => {
                return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
            }
            // The producer has missed the response, and asks again.
            State::Complete(decided) if decided == decision && (is_retry || !is_v2) => {}
            State::Ongoing if !is_v2 => self.transition_to(State::Prepare(decision)),
            State::Ongoing => self.decide_and_bump_epoch(decision, Some(producer)),
            // The producer cannot know whether a write that it gave up on has begun a transaction.
            State::Empty | State::Complete(_)
                if is_v2 && !is_retry && decision == Decision::Abort =>
            {
                self.decide_and_bump_epoch(decision, Some(producer));
            }
            State::Empty | State::Prepare(_) | State::Complete(_) => {
                return Err(ErrorCode::INVALID_TXN_STATE);
            }
        }
        self.protocol = protocol;
        if self.producer.epoch < LAST_EPOCH {
            return Ok(self.producer);
        }
        // The epochs have run out, so the producer goes on under a new id.
        let successor =
            ProducerIdentity { id: spare_id.ok_or(ErrorCode::PRODUCER_FENCED)?, epoch: 0 };
        match self.state {
            State::Prepare(_) => self.next_id = Some(successor.id),
            _ => self.producer = successor,
        }
        Ok(successor)
    }

    /// Aborts the transaction. Its producer may carry on, once it has asked for the new epoch.
    pub fn time_out(&mut self) {
        assert_eq!(self.state, State::Ongoing);
        self.decide_and_bump_epoch(Decision::Abort, Some(self.producer));
    }

    /// Records that every marker is durable.
    pub fn complete(&mut self, decision: Decision) {
        self.transition_to(State::Complete(decision));
        self.producer =
            self.next_id.take().map_or(self.producer, |id| ProducerIdentity { id, epoch: 0 });
        self.topics.clear();
    }

    /// Checks that `producer` is the id's present holder, at its present epoch.
    fn check_producer(&self, producer: ProducerIdentity) -> Result<(), ErrorCode> {
        if producer.id != self.producer.id && self.origin != IdOrigin::Replaced(producer.id) {
            Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
        } else if producer != self.producer || producer.epoch == LAST_EPOCH {
            Err(ErrorCode::PRODUCER_FENCED)
        } else {
            Ok(())
        }
    }

    /// The markers carry the new epoch, and so fence any late batch of the old one. `may_resume` is
    /// the producer that is allowed to ask for the new epoch, if any.
    fn decide_and_bump_epoch(&mut self, decision: Decision, may_resume: Option<ProducerIdentity>) {
        self.transition_to(State::Prepare(decision));
        self.last = may_resume;
        self.producer.epoch = self.producer.epoch.saturating_add(1);
        self.protocol = TransactionVersion::V2;
    }

    /// Above all, a decision is never changed or skipped: Prepare leads only to its own Complete.
    fn transition_to(&mut self, next: State) {
        let is_valid = match next {
            State::Empty | State::Ongoing => !self.state.is_open(),
            State::Prepare(Decision::Commit) => self.state == State::Ongoing,
            State::Prepare(Decision::Abort) => !matches!(self.state, State::Prepare(_)),
            State::Complete(decision) => self.state == State::Prepare(decision),
        };
        assert!(is_valid, "a transaction cannot go from {:?} to {next:?}", self.state);
        self.state = next;
    }
}
