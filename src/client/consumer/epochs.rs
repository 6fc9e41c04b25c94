//! The leader epochs of the records that a consumer has read.
//!
//! A group commits each offset with the epoch of the record before it. Whoever resumes from there
//! can then tell whether the log is still the one that was read (KIP-320).

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::base::Offset;

/// For each partition, the offsets at which the epoch changes. Clones share them, since a group's
/// member commits while its consumer is being polled.
#[derive(Clone, Default)]
pub struct ReadEpochs(Rc<RefCell<BTreeMap<i32, BTreeMap<Offset, i32>>>>);

impl ReadEpochs {
    /// Notes that a partition's records have this `epoch` from `offset` on.
    pub fn note(&self, index: i32, offset: Offset, epoch: i32) {
        let mut partitions = self.0.borrow_mut();
        let changes = partitions.entry(index).or_default();
        changes.retain(|start, _| *start < offset);
        if changes.values().next_back() != Some(&epoch) {
            changes.insert(offset, epoch);
        }
    }

    /// The epoch of the record before `offset`, or −1 if that is not known.
    pub fn before(&self, index: i32, offset: Offset) -> i32 {
        let partitions = self.0.borrow();
        let last = partitions.get(&index).and_then(|changes| changes.range(..offset).next_back());
        last.map_or(-1, |(_, epoch)| *epoch)
    }
}
