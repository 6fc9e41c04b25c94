//! A transactional id as it is packed while it has no open transaction. That takes about 25 bytes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{IdOrigin, State, Transaction, TransactionVersion};
use crate::base::Timestamp;
use crate::coordinator::packed;
use crate::kafka::format::transaction::{Decision, ProducerIdentity};

#[derive(Serialize, Deserialize)]
struct Idle {
    producer: (i64, i16),
    /// Its id is kept as the difference from the producer's, which is nearly always 0.
    last: Option<(i64, i16)>,
    /// Whether the last transaction was committed, unless the state is `Empty`.
    was_committed: Option<bool>,
    is_v2: bool,
    timeout_ms: i32,
    began: Timestamp,
    updated: Timestamp,
    origin: IdOrigin,
}

impl Transaction {
    /// What only an open transaction has is left out.
    pub fn pack(&self) -> Vec<u8> {
        let Self { producer, timeout_ms, began, updated, origin, .. } = *self;
        packed::pack(&Idle {
            producer: (producer.id, producer.epoch),
            last: self.last.map(|last| (last.id.wrapping_sub(producer.id), last.epoch)),
            was_committed: match self.state {
                State::Complete(decision) => Some(decision == Decision::Commit),
                State::Empty | State::Ongoing | State::Prepare(_) => None,
            },
            is_v2: self.protocol == TransactionVersion::V2,
            timeout_ms,
            began,
            updated,
            origin,
        })
    }

    pub fn unpack(bytes: &[u8]) -> Self {
        let idle: Idle = packed::unpack(bytes);
        let Idle { producer: (id, epoch), timeout_ms, began, updated, origin, .. } = idle;
        let last = |(apart, epoch)| ProducerIdentity { id: id.wrapping_add(apart), epoch };
        Self {
            producer: ProducerIdentity { id, epoch },
            last: idle.last.map(last),
            next_id: None,
            state: idle
                .was_committed
                .map(Decision::commit_if)
                .map_or(State::Empty, State::Complete),
            protocol: TransactionVersion::v2_if(idle.is_v2),
            topics: BTreeMap::new(),
            timeout_ms,
            began,
            updated,
            origin,
        }
    }
}
