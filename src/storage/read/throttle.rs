//! Holding back readers of a backlog while producers are active. Such readers would otherwise keep
//! the shard's thread and the device busy for many milliseconds at a time, and commits would wait.
//! When no producer is about, readers have no limit.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// For this long after a commit, another is expected.
const EXPECTED_FOR: Duration = Duration::from_millis(100);
/// How much a reader may check or send before it lets other tasks have the thread.
const STEP_BYTES: usize = 256 << 10;
/// The most reading that a commit finds ahead of it at the device: two fetches of the usual size.
const DEVICE_BYTES: usize = 2 * ((1 << 20) + (32 << 10));

pub struct ReadThrottle {
    last_commit: Cell<Option<Instant>>,
    device: Semaphore,
}

impl ReadThrottle {
    pub(super) fn new() -> Self {
        Self { last_commit: Cell::new(None), device: Semaphore::new(DEVICE_BYTES) }
    }

    pub fn note_commit(&self) {
        self.last_commit.set(Some(Instant::now()));
    }

    fn expects_commits(&self) -> bool {
        self.last_commit.get().is_some_and(|at| at.elapsed() < EXPECTED_FOR)
    }

    /// The most bytes that a reader should handle before it calls
    /// [`yield_after`](Self::yield_after).
    pub fn step_bytes(&self) -> usize {
        if self.expects_commits() { STEP_BYTES } else { usize::MAX }
    }

    /// Lets the shard's other tasks run, if the `bytes` just handled make a whole step.
    pub async fn yield_after(&self, bytes: usize) {
        if bytes >= self.step_bytes() {
            tokio::task::yield_now().await;
        }
    }

    /// Waits until the device may be given a read of `bytes`. Hold the permit during the read.
    pub async fn room_at_device(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        if !self.expects_commits() {
            return None;
        }
        self.device.acquire_many(bytes.min(DEVICE_BYTES) as u32).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn readers_are_held_back_only_while_there_are_commits() {
        let throttle = ReadThrottle::new();
        let are_held_back = || {
            let _first = throttle.room_at_device(usize::MAX).now_or_never().unwrap();
            let at_device = throttle.room_at_device(1).now_or_never().is_none();
            [at_device, throttle.yield_after(STEP_BYTES).now_or_never().is_none()]
        };
        assert_eq!(are_held_back(), [false; 2]);
        throttle.note_commit();
        assert_eq!(are_held_back(), [true; 2]);
        assert!(throttle.yield_after(STEP_BYTES - 1).now_or_never().is_some());
        tokio::time::advance(EXPECTED_FOR).await;
        assert_eq!(are_held_back(), [false; 2]);
    }
}
