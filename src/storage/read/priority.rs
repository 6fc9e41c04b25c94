//! Producers go before readers of a backlog, who would otherwise keep the shard's thread and the
//! device busy for many milliseconds at a stretch. With no producer about, readers have both.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// For this long after a commit, another is expected.
const EXPECTED_FOR: Duration = Duration::from_millis(100);
/// What a reader may check or send before others have the thread.
const STRETCH_BYTES: usize = 256 << 10;
/// The most reading that a commit finds ahead of it at the device: two fetches of the usual size.
const DEVICE_BYTES: usize = 2 * ((1 << 20) + (32 << 10));

pub struct Priority {
    last_commit: Cell<Option<Instant>>,
    device: Semaphore,
}

impl Priority {
    pub fn new() -> Self {
        Self { last_commit: Cell::new(None), device: Semaphore::new(DEVICE_BYTES) }
    }

    pub fn note_commit(&self) {
        self.last_commit.set(Some(Instant::now()));
    }

    fn expects_commits(&self) -> bool {
        self.last_commit.get().is_some_and(|at| at.elapsed() < EXPECTED_FOR)
    }

    /// The most bytes that a reader should handle before it [gives way](Self::give_way).
    pub fn stretch(&self) -> usize {
        if self.expects_commits() { STRETCH_BYTES } else { usize::MAX }
    }

    /// Lets the shard's other work run, if the `bytes` handled make a whole stretch.
    pub async fn give_way(&self, bytes: usize) {
        if bytes >= self.stretch() {
            tokio::task::yield_now().await;
        }
    }

    /// To be held while `bytes` are read.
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
        let priority = Priority::new();
        let are_held_back = || {
            let _first = priority.room_at_device(usize::MAX).now_or_never().unwrap();
            let at_device = priority.room_at_device(1).now_or_never().is_none();
            [at_device, priority.give_way(STRETCH_BYTES).now_or_never().is_none()]
        };
        assert_eq!(are_held_back(), [false; 2]);
        priority.note_commit();
        assert_eq!(are_held_back(), [true; 2]);
        assert!(priority.give_way(STRETCH_BYTES - 1).now_or_never().is_some());
        tokio::time::advance(EXPECTED_FOR).await;
        assert_eq!(are_held_back(), [false; 2]);
    }
}
