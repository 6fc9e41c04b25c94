//! A transactional id as it is stored in `__transaction_state`, and as DescribeTransactions shows
//! it.

use bytes::Bytes;

use super::{IdOrigin, State, Transaction, TransactionVersion};
use crate::base::Timestamp;
use crate::kafka::format::transaction::Decision::{Abort, Commit};
use crate::kafka::format::transaction::ProducerIdentity;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::transaction_records::*;
use crate::kafka::protocol::{DecodeError, ErrorCode, Versioned, version_of};

/// Kafka's names of the states, at the indexes by which they are stored. Kafka is in the last two
/// only for a moment, and stores neither.
const STATES: [(&str, Option<State>); 8] = [
    ("Empty", Some(State::Empty)),
    ("Ongoing", Some(State::Ongoing)),
    ("PrepareCommit", Some(State::Prepare(Commit))),
    ("PrepareAbort", Some(State::Prepare(Abort))),
    ("CompleteCommit", Some(State::Complete(Commit))),
    ("CompleteAbort", Some(State::Complete(Abort))),
    ("Dead", None),
    ("PrepareEpochFence", None),
];

pub fn is_state(name: &str) -> bool {
    STATES.iter().any(|(known, _)| *known == name)
}

impl State {
    pub fn name(self) -> &'static str {
        STATES[self.number()].0
    }

    fn number(self) -> usize {
        STATES.iter().position(|(_, state)| *state == Some(self)).expect("each is listed")
    }
}

pub fn key_of(id: &str) -> Bytes {
    TransactionKey { id: id.into() }.encode(KEY_VERSION)
}

/// The id in a record, with its state unless the record deletes it. Returns `None` for a key of an
/// unknown version.
pub fn decode_record(
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<Option<(String, Option<Transaction>)>, DecodeError> {
    if version_of(key).ok_or(DecodeError::BadVersion)? != KEY_VERSION {
        return Ok(None);
    }
    let TransactionKey { id } = TransactionKey::decode(&Bytes::copy_from_slice(key))?;
    let value = value.map(Bytes::copy_from_slice);
    let value = value.as_ref().map(TransactionValue::decode).transpose()?;
    Ok(Some((id, value.and_then(Transaction::restore))))
}

impl Transaction {
    /// Dates the id, which puts off its expiry, and returns the value to store.
    pub fn touch_and_encode(&mut self, time: Timestamp) -> Bytes {
        self.updated = time;
        let is_v2 = self.protocol == TransactionVersion::V2;
        let last_id = self.last.map(|last| last.id);
        let value = TransactionValue {
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            timeout_ms: self.timeout_ms,
            state: self.state.number() as i8,
            topics: (self.state != State::Empty).then(|| self.topic_list()),
            updated: self.updated,
            began: self.began,
            previous_producer_id: last_id.filter(|id| *id != self.producer.id),
            next_producer_id: self.next_id,
            protocol: is_v2.then_some(TransactionVersion::V2 as i16),
            last_epoch: self.last.map(|last| last.epoch),
        };
        value.encode(VALUE_VERSION)
    }

    /// Returns `None` for a state that Kafka does not store, or that is unknown.
    fn restore(value: TransactionValue) -> Option<Self> {
        let last_id = value.previous_producer_id.unwrap_or(value.producer_id);
        let topics = value.topics.into_iter().flatten();
        let topics = topics.map(|one| (one.name.into(), one.partitions.into_iter().collect()));
        let is_v2 = value.protocol >= Some(TransactionVersion::V2 as i16);
        Some(Self {
            origin: IdOrigin::Loaded,
            producer: ProducerIdentity { id: value.producer_id, epoch: value.producer_epoch },
            last: value.last_epoch.map(|epoch| ProducerIdentity { id: last_id, epoch }),
            next_id: value.next_producer_id.filter(|id| *id >= 0),
            state: STATES.get(usize::try_from(value.state).ok()?)?.1?,
            protocol: TransactionVersion::v2_if(is_v2),
            topics: topics.collect(),
            timeout_ms: value.timeout_ms,
            began: value.began,
            updated: value.updated,
        })
    }

    pub fn describe(&self, id: &str) -> DescribedTransaction {
        DescribedTransaction {
            error: ErrorCode::NONE,
            id: id.into(),
            state: self.state.name().into(),
            timeout_ms: self.timeout_ms,
            began: self.began,
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            topics: self.topic_list(),
        }
    }

    fn topic_list(&self) -> Vec<TopicPartitions> {
        let topics = self.topics.iter().map(|(name, partitions)| TopicPartitions {
            name: name.to_string(),
            partitions: partitions.iter().copied().collect(),
        });
        topics.collect()
    }
}
