//! Whose turn it is when memory has run out.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

/// A waiter that needs more than one part in so many is a large one.
const LARGE_ABOVE_ONE_IN: usize = 16;
/// Small waiters go first, until they have had the whole capacity this many times.
const ROUNDS_OF_SMALL: usize = 4;

/// Lets through as many at once as its capacity has bytes for: the longest waiting and the newest,
/// by turns. So a client that comes upon a crowd of stalled ones need not wait for them all to time
/// out.
pub struct WaitQueue(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    capacity: usize,
    taken: usize,
    favours_newest: bool,
    small: VecDeque<Waiter>,
    large: VecDeque<Waiter>,
    /// The bytes that small waiters have had while a large one waited.
    overtaken_by: usize,
}

struct Waiter {
    bytes: usize,
    sender: oneshot::Sender<Turn>,
}

/// Dropping it lets others through, on any thread.
pub struct Turn {
    turnstile: Option<Arc<WaitQueue>>,
    bytes: usize,
}

impl WaitQueue {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Queue { capacity, ..Queue::default() })))
    }

    pub fn is_taken(&self) -> bool {
        self.queue().taken > 0
    }

    /// One that needs more than the capacity passes alone.
    pub async fn enter(self: &Arc<Self>, bytes: usize) -> Turn {
        let (sender, turn) = oneshot::channel();
        self.queue().join(bytes, sender);
        self.admit();
        turn.await.expect("a waiter is dropped only once it has gone")
    }

    fn admit(self: &Arc<Self>) {
        let next = || self.queue().next_that_fits();
        while let Some(Waiter { bytes, sender }) = next() {
            if let Err(mut unwanted) = sender.send(Turn { turnstile: Some(self.clone()), bytes }) {
                unwanted.turnstile = None;
                self.queue().taken -= bytes;
            }
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Queue {
    fn join(&mut self, bytes: usize, sender: oneshot::Sender<Turn>) {
        let is_large = bytes > self.capacity / LARGE_ABOVE_ONE_IN;
        let line = if is_large { &mut self.large } else { &mut self.small };
        line.push_back(Waiter { bytes: bytes.min(self.capacity), sender });
    }

    fn next_that_fits(&mut self) -> Option<Waiter> {
        for line in [&mut self.small, &mut self.large] {
            while line.pop_front_if(|it| it.sender.is_closed()).is_some() {}
            while line.pop_back_if(|it| it.sender.is_closed()).is_some() {}
        }
        let is_due = self.small.is_empty() || self.overtaken_by >= ROUNDS_OF_SMALL * self.capacity;
        let is_large = is_due && !self.large.is_empty();
        let line = if is_large { &mut self.large } else { &mut self.small };
        let fits = |it: &mut Waiter| self.taken + it.bytes <= self.capacity;
        let waiter =
            if self.favours_newest { line.pop_back_if(fits) } else { line.pop_front_if(fits) }?;
        self.favours_newest ^= true;
        self.taken += waiter.bytes;
        self.overtaken_by =
            if is_large || self.large.is_empty() { 0 } else { self.overtaken_by + waiter.bytes };
        Some(waiter)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(turnstile) = self.turnstile.take() {
            turnstile.queue().taken -= self.bytes;
            turnstile.admit();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    const CAPACITY: usize = 16;

    /// All come while the turnstile is full, and each holds its turn for a second. Gives the
    /// second in which each passed.
    async fn seconds_waited(needs: &[usize]) -> Vec<u64> {
        let (turnstile, began) = (WaitQueue::new(CAPACITY), Instant::now());
        let first = turnstile.enter(usize::MAX).await;
        let waiters = join_all(needs.iter().map(async |bytes| {
            let _turn = turnstile.enter(*bytes).await;
            let waited = began.elapsed().as_secs();
            sleep(Duration::from_secs(1)).await;
            waited
        }));
        let opening = async {
            sleep(Duration::from_millis(1)).await;
            assert!([1, CAPACITY].iter().all(|it| turnstile.enter(*it).now_or_never().is_none()));
            drop(first);
        };
        let (waited, ()) = tokio::join!(waiters, opening);
        assert!(!turnstile.is_taken());
        waited
    }

    #[tokio::test(start_paused = true)]
    async fn it_serves_both_ends_of_the_queue_and_passes_over_those_who_have_gone() {
        assert_eq!(seconds_waited(&[CAPACITY; 5]).await, [1, 3, 4, 2, 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn small_waiters_pass_together_and_first_but_do_not_starve_a_large_one() {
        let waited = seconds_waited(&[&[CAPACITY][..], &[1; 6 * CAPACITY]].concat()).await;
        assert_eq!(waited[0], ROUNDS_OF_SMALL as u64);
        assert_eq!(waited.iter().filter(|it| **it == 0).count(), CAPACITY);
    }
}
