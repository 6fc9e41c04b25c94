//! The partitions that one shard owns, and the lists that spare its tasks a walk over all of them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::handle::Partition;
use crate::base::PartitionId;

#[derive(Default)]
pub struct PartitionTable {
    by_id: RefCell<FxHashMap<PartitionId, Rc<Partition>>>,
    /// Those that have been created, and are not at rest. Only these are looked at regularly.
    awake: RefCell<FxHashMap<PartitionId, Rc<Partition>>>,
    compaction_candidates: RefCell<BTreeSet<PartitionId>>,
    is_closing: Cell<bool>,
}

impl PartitionTable {
    pub fn get(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.by_id.borrow().get(&id).cloned()
    }

    pub fn count(&self) -> usize {
        self.by_id.borrow().len()
    }

    /// A list of the partitions, which the caller may hold while it waits.
    pub fn all(&self) -> Vec<Rc<Partition>> {
        self.by_id.borrow().values().cloned().collect()
    }

    pub fn awake_count(&self) -> usize {
        self.awake.borrow().len()
    }

    /// A list of the partitions that are awake.
    pub fn awake(&self) -> Vec<Rc<Partition>> {
        self.awake.borrow().values().cloned().collect()
    }

    /// Visits those without making a list. `visit` may not wake a partition, or bring one to rest.
    pub fn for_each_awake(&self, visit: impl FnMut(&Rc<Partition>)) {
        self.awake.borrow().values().for_each(visit);
    }

    /// Call this when the record that the partition is at rest has been pushed.
    pub fn bring_to_rest(&self, partition: &Partition) {
        partition.come_to_rest();
        self.remove_from_awake(partition.id);
    }

    /// Call this when the record that takes that back has been pushed.
    pub fn begin_waking(&self, partition: &Partition) {
        partition.begin_waking();
        self.note_awake(partition);
    }

    /// Lists a partition that has been created, or is waking.
    pub fn note_awake(&self, partition: &Partition) {
        self.awake.borrow_mut().extend(self.get(partition.id).map(|found| (found.id, found)));
    }

    fn remove_from_awake(&self, id: PartitionId) {
        let mut awake = self.awake.borrow_mut();
        awake.remove(&id);
        // A walk over a map costs its capacity, and not its length.
        if awake.len() < awake.capacity() / 8 {
            awake.shrink_to_fit();
        }
    }

    pub fn insert(&self, partition: Partition) -> Rc<Partition> {
        let partition = Rc::new(partition);
        self.by_id.borrow_mut().insert(partition.id, partition.clone());
        if partition.state().has_files() && !partition.state().is_at_rest() {
            self.awake.borrow_mut().insert(partition.id, partition.clone());
        }
        self.note_for_compaction(&partition);
        partition
    }

    pub fn remove(&self, id: PartitionId) {
        self.by_id.borrow_mut().remove(&id);
        self.remove_from_awake(id);
        self.compaction_candidates.borrow_mut().remove(&id);
    }

    /// Notes a change to the partition's settings, start or closed segments, any of which may make
    /// a pass of compaction due.
    pub fn note_for_compaction(&self, partition: &Partition) {
        let log = partition.log();
        if log.config().compact && !log.closed.is_empty() && !partition.state().is_removed() {
            self.compaction_candidates.borrow_mut().insert(partition.id);
        }
    }

    /// The partitions that have been inserted or noted since the last call.
    pub fn take_compaction_candidates(&self) -> Vec<Rc<Partition>> {
        self.compaction_candidates.take().into_iter().filter_map(|id| self.get(id)).collect()
    }

    /// Whether the shard is shutting down. Appends are then refused, and background work stops.
    pub fn is_closing(&self) -> bool {
        self.is_closing.get()
    }

    pub fn begin_closing(&self) {
        self.is_closing.set(true);
    }
}
