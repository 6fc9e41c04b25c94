//! Where each of the two kinds of coordinator lives on a shard, and what it needs done besides its
//! writes.

use std::rc::Rc;

use super::Coordinators;
use crate::broker::shard::Shard;
use crate::catalog::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::transaction::PendingMarkers;
use crate::coordinator::{CoordinatorState, GroupCoordinator, TransactionCoordinator};
use crate::kafka::format::transaction::Marker;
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

    /// Makes one attempt at the markers of each decided transaction, once the decision is durable,
    /// and reports back to the coordinator.
    fn after_event(&mut self, shard: &Rc<Shard>, own: &PartitionSpec) {
        for mut markers in self.take_markers() {
            let PendingMarkers { producer, decision, .. } = markers;
            let marker = Marker { producer, decision, coordinator_epoch: own.epochs.current };
            let shard = shard.clone();
            let index = own.id.index;
            self.outbox().when_durable(move || {
                // They are sent here, and not in the task, to keep their place among the messages.
                let failed = shard.write_markers(marker, &markers.partitions);
                tokio::task::spawn_local(async move {
                    markers.partitions = failed.await;
                    shard.transactions.post(index, |owner, cx| owner.markers_written(cx, markers));
                });
            });
        }
    }
}
