//! Paces a step's writes, so that its own queue does not make the latency that it measures.
//!
//! A batch is sent only when it has one of a limited number of slots, and its acknowledgement frees
//! that slot. So the load follows the broker's pace, and the limit decides how much waits in line.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::sync::Semaphore;

use super::limit::Limit;

/// The slots that all of a step's partitions share. They take turns.
pub struct Pacer {
    free: Semaphore,
    /// The slots that exist, free or not. This exceeds the limit for a moment after that has fallen.
    slots: Cell<usize>,
    limit: RefCell<Limit>,
}

/// The right to have one batch in flight. Dropping it frees it.
pub struct Slot<'a> {
    pacer: &'a Pacer,
    /// The limit when it was taken.
    limit: usize,
}

impl Pacer {
    pub fn new(most_in_flight: usize, max_latency: Duration) -> Self {
        let limit = Limit::new(most_in_flight, max_latency);
        Self { free: Semaphore::new(1), slots: Cell::new(1), limit: RefCell::new(limit) }
    }

    pub async fn slot(&self) -> Slot<'_> {
        self.free.acquire().await.expect("it is never closed").forget();
        Slot { pacer: self, limit: self.limit() }
    }

    /// How many batches may be in flight at present.
    pub fn limit(&self) -> usize {
        self.limit.borrow().batches()
    }

    /// Ends the trials of limits that may prove too high, since latencies count from now on.
    pub fn end_trials(&self) {
        self.limit.borrow_mut().end_trials();
        self.resize();
    }

    fn resize(&self) {
        let limit = self.limit();
        let slots = self.slots.get();
        if limit > slots {
            self.free.add_permits(limit - slots);
            self.slots.set(limit);
        } else {
            self.slots.set(slots - self.free.forget_permits(slots - limit));
        }
    }
}

impl Slot<'_> {
    /// Frees the slot, and learns from how long its batch took.
    pub fn took(self, latency: Duration) {
        if self.limit == self.pacer.limit() {
            self.pacer.limit.borrow_mut().observe(latency);
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let Pacer { free, slots, .. } = self.pacer;
        if slots.get() > self.pacer.limit() {
            slots.set(slots.get() - 1);
        } else {
            free.add_permits(1);
        }
        self.pacer.resize();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn no_more_slots_are_given_than_the_limit_as_it_rises_and_falls() {
        let pacer = Pacer::new(5, Duration::from_millis(100));
        for (millis, expected) in [(1, 5), (500, 1), (1, 5)] {
            let mut limits = Vec::new();
            for _ in 0..50 {
                let slots = Vec::from_iter(std::iter::from_fn(|| {
                    tokio::task::unconstrained(pacer.slot()).now_or_never()
                }));
                assert_eq!(slots.len(), pacer.limit());
                slots.into_iter().for_each(|slot| slot.took(Duration::from_millis(millis)));
                limits.push(pacer.limit());
            }
            assert!(limits.contains(&expected), "{limits:?}");
        }
    }
}
