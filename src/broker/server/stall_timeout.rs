//! How long a client may hold memory while it sends or takes too little.

use std::time::Duration;

use tokio::time::Instant;

use crate::base::memory::Budget;

const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// Long enough for TCP to make up for a lost packet.
const SILENCE_UNDER_PRESSURE: Duration = Duration::from_millis(500);
const STEP: Duration = Duration::from_secs(1);
/// While others wait for the memory, a transfer must keep a pace that ends it in this many steps.
const STEPS_UNDER_PRESSURE: usize = 10;

pub struct StallTimeout<'a> {
    budget: &'a Budget,
    total_bytes: usize,
    last_moved: Instant,
    step_began: Instant,
    bytes_in_step: usize,
}

impl<'a> StallTimeout<'a> {
    /// No wait may be longer than this between calls to [`Self::is_spent`].
    pub const LOOK_EVERY: Duration = SILENCE_UNDER_PRESSURE;

    pub fn new(budget: &'a Budget, total_bytes: usize) -> Self {
        let now = Instant::now();
        Self { budget, total_bytes, last_moved: now, step_began: now, bytes_in_step: 0 }
    }

    /// Notes that `bytes` more have been moved, which may be none.
    pub fn is_spent(&mut self, bytes: usize) -> bool {
        let (now, mut is_slow) = (Instant::now(), false);
        if bytes > 0 {
            self.last_moved = now;
            self.bytes_in_step += bytes;
        }
        if now - self.step_began >= STEP {
            self.step_began = now;
            is_slow =
                std::mem::take(&mut self.bytes_in_step) <= self.total_bytes / STEPS_UNDER_PRESSURE;
        }
        let silence = now - self.last_moved;
        silence >= LONGEST_SILENCE
            || (!self.budget.has_room() && (is_slow || silence >= SILENCE_UNDER_PRESSURE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::memory::Memory;

    #[tokio::test(start_paused = true)]
    async fn a_trickle_is_borne_only_while_nobody_needs_the_memory() {
        let budget = Memory::new(8000).requests;
        let mut patience = StallTimeout::new(&budget, 1000);
        let mut step = async |bytes| {
            tokio::time::sleep(STEP).await;
            patience.is_spent(bytes)
        };
        assert!(!step(1).await && !step(0).await);
        let _all = budget.charge(budget.limit());
        assert!(!step(200).await && step(1).await);
    }
}
