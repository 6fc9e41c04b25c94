//! When each partition at rest next needs a look, so that none is looked at before then.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use crate::base::PartitionId;
use crate::base::clock::Clock;
use crate::storage::partition::{Partition, PartitionTable};

/// How far the owner's clock may stray from the uptime before the deadlines are set again.
const TOLERATED_DRIFT_MS: u64 = 250;
/// A small heap is not worth building again, however much of it is outdated.
const SPARE_ENTRIES: usize = 1024;

/// A deadline is a lower bound: a look that comes early finds nothing to do, and sets another. So no
/// deadline is ever removed or changed. When too many have piled up, or the clock that they were
/// worked out by has jumped, all are dropped and every partition is due.
///
/// For example, a segment has an hour left by the wall clock at an uptime of 100 s, so its deadline
/// is 3,700 s. If the wall clock is then set ahead, the segment is looked at straight away.
pub struct Deadlines {
    clock: Rc<dyn Clock>,
    partitions: Rc<PartitionTable>,
    /// By uptime, the earliest first.
    heap: RefCell<BinaryHeap<Reverse<(i64, PartitionId)>>>,
    /// What the owner's clock would have shown at an uptime of zero, when all were last due.
    /// `None` makes all due.
    origin_ms: Cell<Option<i64>>,
}

impl Deadlines {
    pub fn new(clock: Rc<dyn Clock>, partitions: Rc<PartitionTable>) -> Self {
        Self { clock, partitions, heap: RefCell::default(), origin_ms: Cell::new(None) }
    }

    /// Makes the partition due in `wait_ms`, or sooner.
    pub fn set(&self, id: PartitionId, wait_ms: i64) {
        let mut heap = self.heap.borrow_mut();
        if heap.len() > 2 * self.partitions.count() + SPARE_ENTRIES {
            *heap = BinaryHeap::new();
            self.origin_ms.set(None);
        }
        heap.push(Reverse((self.clock.uptime_ms().saturating_add(wait_ms), id)));
    }

    /// Gives the partitions that are due, each once. The caller sets their next deadlines. `now_ms`
    /// is the time by its own clock, or `None` while that stands still.
    pub fn take_due(&self, now_ms: Option<i64>) -> Vec<Rc<Partition>> {
        let uptime_ms = self.clock.uptime_ms();
        let origin_ms = now_ms.map_or(i64::MIN, |now_ms| now_ms.saturating_sub(uptime_ms));
        let is_steady = |known_ms: i64| known_ms.abs_diff(origin_ms) <= TOLERATED_DRIFT_MS;
        let mut heap = self.heap.borrow_mut();
        if !self.origin_ms.get().is_some_and(is_steady) {
            self.origin_ms.set(Some(origin_ms));
            *heap = BinaryHeap::new();
            return self.partitions.all();
        }
        let mut due = Vec::new();
        while heap.peek().is_some_and(|Reverse((at_ms, _))| *at_ms <= uptime_ms) {
            due.extend(heap.pop().map(|Reverse((_, id))| id));
        }
        due.sort_unstable();
        due.dedup();
        due.into_iter().filter_map(|id| self.partitions.get(id)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Uuid;
    use crate::base::clock::SimulatedClock;

    #[tokio::test(start_paused = true)]
    async fn deadlines_do_not_pile_up_between_two_looks() {
        let deadlines = Deadlines::new(Rc::new(SimulatedClock::new()), Rc::default());
        deadlines.take_due(Some(0));
        for _ in 0..10 * SPARE_ENTRIES {
            deadlines.set(PartitionId { topic: Uuid([7; 16]), index: 0 }, 0);
        }
        assert!(deadlines.heap.borrow().len() <= SPARE_ENTRIES + 1);
        assert_eq!(deadlines.origin_ms.get(), None);
    }
}
