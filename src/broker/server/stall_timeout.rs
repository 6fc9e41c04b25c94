//! Decides when a client that sends or reads too slowly is disconnected. The limits are generous
//! while memory is plentiful, and tight *under pressure*, when others wait for the memory that the
//! client's transfer holds.

use std::time::Duration;

use tokio::time::Instant;

use crate::base::memory::Budget;

const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// This is long enough for TCP to make up for a lost packet.
const SILENCE_UNDER_PRESSURE: Duration = Duration::from_millis(500);
const STEP: Duration = Duration::from_secs(1);
/// While others wait for the memory, a transfer must keep a pace that ends it in this many steps.
const STEPS_UNDER_PRESSURE: usize = 10;

/// The timeout of one transfer: the reading of a request, or the writing of some responses.
pub struct StallTimeout<'a> {
    budget: &'a Budget,
    total_bytes: usize,
    last_moved: Instant,
    step_began: Instant,
    bytes_in_step: usize,
}

impl<'a> StallTimeout<'a> {
    /// The caller must call [`Self::has_expired`] at least this often.
    pub const CHECK_EVERY: Duration = SILENCE_UNDER_PRESSURE;

    pub fn new(budget: &'a Budget, total_bytes: usize) -> Self {
        let now = Instant::now();
        Self { budget, total_bytes, last_moved: now, step_began: now, bytes_in_step: 0 }
    }

    /// Notes that `bytes` more have been moved, which may be none. Returns whether the client has
    /// now been too slow.
    pub fn has_expired(&mut self, bytes: usize) -> bool {
        let now = Instant::now();
        if bytes > 0 {
            self.last_moved = now;
            self.bytes_in_step += bytes;
        }
        let mut is_slow = false;
        if now - self.step_began >= STEP {
            is_slow = self.bytes_in_step <= self.total_bytes / STEPS_UNDER_PRESSURE;
            self.step_began = now;
            self.bytes_in_step = 0;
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
        let mut stall_timeout = StallTimeout::new(&budget, 1000);
        let mut step = async |bytes| {
            tokio::time::sleep(STEP).await;
            stall_timeout.has_expired(bytes)
        };
        assert!(!step(1).await && !step(0).await);
        let _all = budget.charge(budget.limit());
        assert!(!step(200).await && step(1).await);
    }
}
