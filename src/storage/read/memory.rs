//! The memory for one shard's reads. A buffer is reserved before it is allocated, and holds its
//! charge until the last consumer's socket has taken its bytes.
//!
//! A read never waits for memory while it holds any, or holds a lock. It tries, and if it gets
//! nothing it lets go of everything, waits its turn for a *reservation*, and starts again.

use std::rc::Rc;
use std::sync::Arc;

use super::cursors::Cursors;
use super::indexes::Indexes;
use crate::base::memory::{Budget, Charge};

pub struct ReadMemory {
    budget: Arc<Budget>,
    cursors: Rc<Cursors>,
    indexes: Rc<Indexes>,
}

impl ReadMemory {
    pub fn new(budget: Arc<Budget>, cursors: Rc<Cursors>, indexes: Rc<Indexes>) -> Self {
        Self { budget, cursors, indexes }
    }

    /// The bytes that reads could have without waiting, and without evicting anything.
    pub fn spare(&self) -> usize {
        let Self { budget, .. } = self;
        if budget.is_wanted() { 0 } else { budget.limit().saturating_sub(budget.used()) }
    }

    /// Finds `bytes` without waiting: in the `reservation` if there is one, or else in the budget.
    pub fn take(&self, bytes: usize, reservation: &mut Option<Charge>) -> Option<Charge> {
        if reservation.as_ref().is_some_and(|reserved| bytes <= reserved.bytes() / 2) {
            // This is a look at a header on the way to the batch that the reservation is for.
            return Some(self.budget.charge(bytes));
        }
        if let Some(mut reserved) = reservation.take_if(|reserved| bytes <= reserved.bytes()) {
            reserved.resize(bytes);
            return Some(reserved);
        }
        loop {
            let charge = self.budget.try_reserve(bytes);
            if charge.is_some() || !self.evict() {
                return charge;
            }
        }
    }

    /// Waits in turn for `bytes`. The future may be dropped.
    pub async fn reserve(&self, bytes: usize) -> Charge {
        match self.take(bytes, &mut None) {
            Some(charge) => charge,
            None => self.budget.reserve(bytes).await,
        }
    }

    /// Empties the caches as far as others need the memory.
    pub fn make_way(&self) {
        while self.spare() == 0 && self.evict() {}
    }

    /// Frees one cached window or page. Says whether there was one.
    fn evict(&self) -> bool {
        self.cursors.drop_oldest_window() || self.indexes.cache.drop_oldest_page()
    }
}
