//! Where each of the two kinds of coordinator lives on a shard, and what it needs done besides its
//! writes.

use std::rc::Rc;

use super::Coordinators;
use crate::broker::shard::Shard;
use crate::catalog::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::{CoordinatorState, GroupCoordinator, TransactionCoordinator};
use crate::storage::PartitionSpec;

pub trait Coordinator: CoordinatorState + Sized + 'static {
    /// The internal topic in which this kind stores its state.
    const TOPIC: &str;
    /// What this kind coordinates, as a log message calls it.
    const NOUN: &str;

    /// The shard's coordinators of this kind.
    fn all_on(shard: &Shard) -> &Coordinators<Self>;
    /// Starts whatever the last event has called for, besides storing records. `own` is its
    /// partition.
    fn after_event(&mut self, _shard: &Rc<Shard>, _own: &PartitionSpec) {}
}

impl Coordinator for GroupCoordinator {
    const TOPIC: &str = OFFSETS_TOPIC;
    const NOUN: &str = "groups";

    fn all_on(shard: &Shard) -> &Coordinators<Self> {
        &shard.groups
    }
}

impl Coordinator for TransactionCoordinator {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    const NOUN: &str = "transactions";

    fn all_on(shard: &Shard) -> &Coordinators<Self> {
        &shard.transactions
    }

    fn after_event(&mut self, shard: &Rc<Shard>, own: &PartitionSpec) {
        for markers in self.take_markers() {
            let shard = shard.clone();
            let index = own.id.index;
            let epoch = own.epochs.current;
            self.outbox().when_durable(move || shard.complete_transaction(index, epoch, markers));
        }
    }
}
