//! The order in which waiters are served when memory has run out.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

/// A waiter is large if it needs more than the capacity divided by this.
const LARGE_WAITER_DIVISOR: usize = 16;
/// Small waiters go before a large one, until they have had the whole capacity this many times.
const ROUNDS_OF_SMALL: usize = 4;

/// A semaphore of bytes that admits the oldest waiter and the newest alternately. A client that
/// arrives behind a crowd of stalled ones therefore need not wait for them all to time out.
pub struct WaitQueue(Mutex<State>);

#[derive(Default)]
struct State {
    capacity: usize,
    /// The bytes of all the permits that are held.
    taken: usize,
    favours_newest: bool,
    small: VecDeque<Waiter>,
    large: VecDeque<Waiter>,
    /// The bytes that small waiters have had while a large one waited.
    overtaken_by: usize,
}

struct Waiter {
    bytes: usize,
    sender: oneshot::Sender<MemoryPermit>,
}

/// Bytes that a [`WaitQueue`] has granted. Dropping the permit, on any thread, admits other
/// waiters.
pub struct MemoryPermit {
    /// `None` once the bytes have been given back.
    queue: Option<Arc<WaitQueue>>,
    bytes: usize,
}

impl WaitQueue {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { capacity, ..State::default() })))
    }

    /// Whether any permit is held.
    pub fn has_permits_out(&self) -> bool {
        self.state().taken > 0
    }

    /// Waits for a permit for `bytes`. A waiter that needs more than the capacity is admitted
    /// alone.
    pub async fn acquire(self: &Arc<Self>, bytes: usize) -> MemoryPermit {
        let (sender, permit) = oneshot::channel();
        self.state().enqueue(bytes, sender);
        self.admit();
        permit.await.expect("a waiter is dropped only once it has gone")
    }

    fn admit(self: &Arc<Self>) {
        let next = || self.state().next_that_fits();
        while let Some(Waiter { bytes, sender }) = next() {
            let permit = MemoryPermit { queue: Some(self.clone()), bytes };
            if let Err(mut unwanted) = sender.send(permit) {
                // The waiter has gone. Dropping a live permit here would recurse.
                unwanted.queue = None;
                self.state().taken -= bytes;
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn enqueue(&mut self, bytes: usize, sender: oneshot::Sender<MemoryPermit>) {
        let is_large = bytes > self.capacity / LARGE_WAITER_DIVISOR;
        let queue = if is_large { &mut self.large } else { &mut self.small };
        queue.push_back(Waiter { bytes: bytes.min(self.capacity), sender });
    }

    /// Takes the next waiter and counts its bytes, or returns `None` if that waiter does not fit
    /// yet.
    fn next_that_fits(&mut self) -> Option<Waiter> {
        for queue in [&mut self.small, &mut self.large] {
            while queue.pop_front_if(|waiter| waiter.sender.is_closed()).is_some() {}
            while queue.pop_back_if(|waiter| waiter.sender.is_closed()).is_some() {}
        }
        let is_due = self.small.is_empty() || self.overtaken_by >= ROUNDS_OF_SMALL * self.capacity;
        let is_large = is_due && !self.large.is_empty();
        let queue = if is_large { &mut self.large } else { &mut self.small };
        let fits = |waiter: &mut Waiter| self.taken + waiter.bytes <= self.capacity;
        let waiter =
            if self.favours_newest { queue.pop_back_if(fits) } else { queue.pop_front_if(fits) }?;
        self.favours_newest ^= true;
        self.taken += waiter.bytes;
        self.overtaken_by =
            if is_large || self.large.is_empty() { 0 } else { self.overtaken_by + waiter.bytes };
        Some(waiter)
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        if let Some(queue) = self.queue.take() {
            queue.state().taken -= self.bytes;
            queue.admit();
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

    /// Each waiter arrives while the queue is full, and holds its permit for a second. Returns the
    /// second in which each was admitted.
    async fn seconds_waited(needs: &[usize]) -> Vec<u64> {
        let queue = WaitQueue::new(CAPACITY);
        let began = Instant::now();
        let first = queue.acquire(usize::MAX).await;
        let waiters = join_all(needs.iter().map(async |bytes| {
            let _permit = queue.acquire(*bytes).await;
            let waited = began.elapsed().as_secs();
            sleep(Duration::from_secs(1)).await;
            waited
        }));
        let opening = async {
            sleep(Duration::from_millis(1)).await;
            let must_wait = |bytes| queue.acquire(bytes).now_or_never().is_none();
            assert!(must_wait(1) && must_wait(CAPACITY));
            drop(first);
        };
        let (waited, ()) = tokio::join!(waiters, opening);
        assert!(!queue.has_permits_out());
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
        assert_eq!(waited.iter().filter(|second| **second == 0).count(), CAPACITY);
    }
}
