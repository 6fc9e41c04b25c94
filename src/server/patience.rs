//! How long a client may hold memory while it sends or takes too little.

use std::time::Duration;

use tokio::time::Instant;

use crate::memory::Budget;

const MAX_SILENT_STEPS: u32 = 30;
/// While others wait for the memory, a transfer must keep a pace that ends it in this many steps.
const STEPS_UNDER_PRESSURE: usize = 10;

pub struct Patience<'a> {
    budget: &'a Budget,
    total_bytes: usize,
    step_began: Instant,
    bytes_in_step: usize,
    silent_steps: u32,
}

impl<'a> Patience<'a> {
    /// No wait may be longer than this between calls to [`Self::is_spent`].
    pub const STEP: Duration = Duration::from_secs(1);

    pub fn new(budget: &'a Budget, total_bytes: usize) -> Self {
        Self { budget, total_bytes, step_began: Instant::now(), bytes_in_step: 0, silent_steps: 0 }
    }

    /// Notes that `bytes` more have been moved, which may be none.
    pub fn is_spent(&mut self, bytes: usize) -> bool {
        self.bytes_in_step += bytes;
        if self.step_began.elapsed() < Self::STEP {
            return false;
        }
        let moved = std::mem::take(&mut self.bytes_in_step);
        self.step_began = Instant::now();
        self.silent_steps = if moved == 0 { self.silent_steps + 1 } else { 0 };
        self.silent_steps >= MAX_SILENT_STEPS
            || (!self.budget.has_room() && moved <= self.total_bytes / STEPS_UNDER_PRESSURE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Memory;

    #[tokio::test(start_paused = true)]
    async fn a_trickle_is_borne_only_while_nobody_needs_the_memory() {
        let budget = Memory::new(8000).requests;
        let mut patience = Patience::new(&budget, 1000);
        let mut step = async |bytes| {
            tokio::time::sleep(Patience::STEP).await;
            patience.is_spent(bytes)
        };
        assert!(!step(1).await && !step(0).await);
        let _all = budget.charge(budget.limit());
        assert!(!step(200).await && step(1).await);
    }
}
