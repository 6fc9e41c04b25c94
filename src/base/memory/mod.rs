//! How a shard's share of `sapwood.memory.bytes` is divided, and how each part is counted.

pub mod wait_queue;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

pub use self::wait_queue::{Turn, WaitQueue};

/// One shard's memory. Each use has a budget of its own, so none can starve another.
#[derive(Clone)]
pub struct Memory {
    pub total: usize,
    /// Requests that are being read or are waiting their turn.
    pub requests: Arc<Budget>,
    /// Recently appended bytes, both unwritten and cached.
    pub tails: Arc<Budget>,
    /// Bytes read from disk, until they have been sent.
    pub reads: Arc<Budget>,
    /// Responses that a client has yet to take.
    pub responses: Arc<Budget>,
    /// Fetch sessions, which come on top of the total.
    pub sessions: Arc<Budget>,
}

impl Memory {
    /// The eighth that no budget has is for decompression.
    pub fn new(total: usize) -> Self {
        let eighths = |count| Budget::new(total / 8 * count, total / 4);
        Self {
            total,
            requests: eighths(1),
            tails: eighths(3),
            reads: eighths(2),
            responses: eighths(1),
            sessions: Budget::new(total / 16, 0),
        }
    }

    pub fn largest_request(&self) -> usize {
        self.total / 4
    }

    /// The most that a request's lists and strings may take once decoded.
    pub fn largest_decoded(&self) -> usize {
        self.total / 32
    }

    /// The most that a Fetch returns, beyond its first batch.
    pub fn largest_fetch(&self) -> usize {
        self.total / 16
    }

    /// The most that compaction borrows from the tails.
    pub fn largest_key_map(&self) -> usize {
        self.total / 8
    }

    /// Pairs of a producer and a partition. Each takes about 300 bytes, outside the budgets.
    pub fn most_producers(&self) -> usize {
        self.total / 1024
    }

    pub fn largest_expansion(&self) -> usize {
        self.total / 8
    }

    /// Clients wait from 1 on. Caches are normally full, but when appends or reads must wait for
    /// theirs, requests pile up.
    pub fn pressure(&self) -> f64 {
        let share = |budget: &Budget| budget.used() as f64 / budget.limit() as f64;
        share(&self.requests).max(share(&self.responses))
    }

    pub fn used(&self) -> usize {
        [&self.requests, &self.tails, &self.reads, &self.responses].map(|it| it.used()).iter().sum()
    }
}

/// A limit that is waited for rather than enforced: take memory only while there is room, and the
/// limit is passed by one charge at most. Nothing is ever too large to get its turn.
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    freed: Notify,
    /// For those that would each take much, and so must not all go on at once.
    pub turnstile: Arc<WaitQueue>,
}

impl Budget {
    fn new(limit: usize, overdraft: usize) -> Arc<Self> {
        let (used, freed) = Default::default();
        Arc::new(Self { limit, used, freed, turnstile: WaitQueue::new(overdraft) })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    pub fn has_room(&self) -> bool {
        self.used() < self.limit
    }

    pub async fn room(&self) {
        while !self.has_room() {
            // Another thread may free memory between the test above and the wait.
            let freed = self.freed.notified();
            if !self.has_room() {
                freed.await;
            }
        }
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.grow(bytes);
        charge
    }
}

/// Memory that counts against a budget until this is dropped, on any thread.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    pub fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.budget.used.fetch_add(bytes, SeqCst);
    }

    pub fn shrink(&mut self, bytes: usize) {
        self.bytes -= bytes;
        let Budget { limit, used, freed, .. } = &*self.budget;
        let before = used.fetch_sub(bytes, SeqCst);
        if before >= *limit && before - bytes < *limit {
            freed.notify_waiters();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_waiter_goes_on_once_enough_is_given_back() {
        let budget = Budget::new(100, 0);
        let (small, large) = (budget.charge(10), budget.charge(500));
        let mut room = pin!(budget.room());
        assert_eq!(room.as_mut().now_or_never(), None);
        drop(small);
        assert_eq!(room.as_mut().now_or_never(), None);
        drop(large);
        assert_eq!((room.now_or_never(), budget.used()), (Some(()), 0));
    }
}
