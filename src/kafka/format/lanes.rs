//! Keeps batches that are quickly done from waiting for those that are not.
//!
//! A batch of 1 MB can expand to 26 GB in a window of 128 MiB, and so hold all the memory for codecs
//! for many seconds. There are therefore two lanes, each with its own use of memory and its own turn
//! on another thread. A batch that is known to need much memory or much work takes the slow lane. Any
//! other begins in the quick lane, and leaves it if it turns out to be slow while others wait.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::base::memory::{Budget, Charge, Memory};
use crate::base::worker::Worker;

/// A batch is slow if it needs more memory than this, or more work than decompressing this much,
/// which takes some tens of milliseconds.
const QUICK_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Quick,
    Slow,
}

pub struct Reservation {
    pub lane: Lane,
    pub charge: Charge,
}

/// One shard's lanes. The arrays are indexed by [`Lane`].
pub struct Lanes {
    memory: [Arc<Budget>; 2],
    /// A lane has one slice at a time on another thread.
    worker_turns: [Mutex<()>; 2],
    worker: Worker,
}

impl Lanes {
    pub fn new(memory: &Memory, worker: Worker) -> Self {
        let memory = [memory.quick_codecs.clone(), memory.codecs.clone()];
        Self { memory, worker_turns: Default::default(), worker }
    }

    /// Waits for the `bytes` of a batch that is known to take at least this much `work`.
    pub async fn reserve(&self, bytes: usize, work: usize) -> Reservation {
        let lane = if bytes.max(work) > QUICK_BYTES { Lane::Slow } else { Lane::Quick };
        Reservation { lane, charge: self.memory[lane as usize].reserve(bytes).await }
    }

    pub fn try_reserve(&self, lane: Lane, bytes: usize) -> Option<Reservation> {
        Some(Reservation { lane, charge: self.memory[lane as usize].try_reserve(bytes)? })
    }

    /// Says whether a batch that has taken this much `work` may keep its memory. If it is in the way
    /// of quick ones, it may only if the slow lane has room, and it then moves there.
    pub fn try_keep(&self, reservation: &mut Reservation, work: usize) -> bool {
        let is_in_the_way = reservation.lane == Lane::Quick
            && work > QUICK_BYTES
            && self.memory[Lane::Quick as usize].is_wanted();
        if !is_in_the_way {
            return true;
        }
        let moved = self.try_reserve(Lane::Slow, reservation.charge.bytes());
        moved.map(|moved| *reservation = moved).is_some()
    }

    /// Runs a slice of work on another thread.
    pub async fn off_the_shard<T: Send + 'static>(
        &self,
        lane: Lane,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let _turn = self.worker_turns[lane as usize].lock().await;
        self.worker.execute_urgently(job).await
    }
}
