//! What a connection remembers of the verifications that it has asked for.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::base::PartitionId;
use crate::base::memory::{Budget, Charge};
use crate::kafka::format::transaction::ProducerIdentity;

/// The memory of one verified partition, with its share of the table's spare capacity.
const PARTITION_BYTES: usize = 48;

/// The partitions that have been verified for a connection's producer at its present epoch. From
/// then on, each of them knows by itself whether it is in the transaction.
pub struct VerifiedPartitions {
    producer: ProducerIdentity,
    partitions: FxHashSet<PartitionId>,
    charge: Charge,
}

impl VerifiedPartitions {
    pub(super) fn new(producer: ProducerIdentity, budget: &Arc<Budget>) -> Self {
        Self { producer, partitions: FxHashSet::default(), charge: budget.charge(0) }
    }

    pub(super) fn is_for(&self, producer: ProducerIdentity) -> bool {
        self.producer == producer
    }

    pub(super) fn contains(&self, partition: PartitionId) -> bool {
        self.partitions.contains(&partition)
    }

    /// Adds as many as there is memory for. The others will be verified again.
    pub(super) fn extend(&mut self, budget: &Budget, new: impl Iterator<Item = PartitionId>) {
        for id in new.take_while(|_| budget.has_room()) {
            self.partitions.insert(id);
            self.charge.grow(PARTITION_BYTES);
        }
    }
}
