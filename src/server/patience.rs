//! How long a client may hold memory while it neither sends nor takes a byte.

use std::time::Duration;

use crate::memory::Budget;

pub struct Patience<'a> {
    budget: &'a Budget,
    steps: u32,
}

impl<'a> Patience<'a> {
    pub const STEP: Duration = Duration::from_secs(1);
    const MAX_STEPS: u32 = 30;

    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, steps: 0 }
    }

    /// Counts a step without progress. One is enough if others are waiting for the memory.
    pub fn is_spent(&mut self) -> bool {
        self.steps += 1;
        self.steps >= Self::MAX_STEPS || !self.budget.has_room()
    }
}
