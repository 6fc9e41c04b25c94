//! A partition's producers as DescribeProducers tells of them.

use super::Producers;
use crate::base::{Offset, Timestamp};
use crate::kafka::format::transaction::ProducerIdentity;
use crate::storage::log::Transactions;

/// What DescribeProducers tells of one producer.
pub struct ProducerState {
    pub producer: ProducerIdentity,
    pub last_sequence: Option<i32>,
    pub last_append: Timestamp,
    pub coordinator_epoch: Option<i32>,
    /// The first offset of its open transaction.
    pub open_from: Option<Offset>,
}

/// A partition's producers at one instant. It shares their memory with the partition, and may be
/// read bit by bit, on any thread.
pub struct ProducerList {
    pub(super) producers: Producers,
    pub(super) transactions: Transactions,
}

impl ProducerList {
    /// The list has no more producers than this.
    pub fn most(&self) -> usize {
        self.producers.count() + self.transactions.count()
    }

    /// Lists the producers. That includes those whose open transaction has only committed offsets
    /// here, and so has no sequence.
    pub fn iter(&self) -> impl Iterator<Item = ProducerState> {
        let Self { producers, transactions } = self;
        let known = producers.iter().map(|(id, known)| ProducerState {
            producer: ProducerIdentity { id, epoch: known.epoch },
            last_sequence: known.last_sequence(),
            last_append: known.last_append,
            coordinator_epoch: known.coordinator_epoch,
            open_from: transactions.of(id).map(|open| open.first),
        });
        let others = transactions.iter().filter(|(id, _)| !producers.knows(*id));
        known.chain(others.map(|(id, open)| ProducerState {
            producer: ProducerIdentity { id, epoch: open.epoch },
            last_sequence: None,
            last_append: open.since,
            coordinator_epoch: None,
            open_from: Some(open.first),
        }))
    }
}
