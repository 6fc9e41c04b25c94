//! When to look at each partition again, so that one with nothing to do costs nothing.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::base::expiry::ExpiryTime;
use crate::base::{PartitionId, Timestamp};

#[derive(Default)]
pub struct Schedule {
    by_time: BTreeSet<(Timestamp, PartitionId)>,
    by_partition: FxHashMap<PartitionId, Timestamp>,
}

impl Schedule {
    /// Replaces the partition's time, or with `None` removes it.
    pub fn set(&mut self, id: PartitionId, time: Option<Timestamp>) {
        if let Some(old) = self.by_partition.remove(&id) {
            self.by_time.remove(&(old, id));
        }
        if let Some(time) = time {
            self.by_partition.insert(id, time);
            self.by_time.insert((time, id));
        }
    }

    /// Removes the partitions whose time has come, and gives them.
    pub fn take_due(&mut self, now: ExpiryTime) -> Vec<PartitionId> {
        let due = self.by_time.iter().take_while(|(time, _)| now.has_reached(*time));
        let due = Vec::from_iter(due.map(|(_, id)| *id));
        due.iter().for_each(|id| self.set(*id, None));
        due
    }
}
