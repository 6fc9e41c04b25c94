//! How a shard's share of `sapwood.memory.bytes` is divided, and how each part is counted.

pub mod wait_queue;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

pub use self::wait_queue::{MemoryPermit, WaitQueue};

/// One shard's memory. Each use has a budget of its own, so none can starve another.
#[derive(Clone)]
pub struct Memory {
    pub total: usize,
    /// Requests that are being read, or are waiting to be served.
    pub requests: Arc<Budget>,
    /// Recently appended bytes, both unwritten and cached.
    pub tails: Arc<Budget>,
    /// Bytes read from disk, until they have been sent.
    pub reads: Arc<Budget>,
    /// Responses that a client has yet to take.
    pub responses: Arc<Budget>,
    /// Fetch sessions. This budget comes on top of `total`.
    pub sessions: Arc<Budget>,
    /// The windows and buffers of codecs, while they work on a batch.
    pub codecs: Arc<Budget>,
    /// The keys and buffers of compaction.
    pub compaction: Arc<Budget>,
    /// What is remembered for clients: producers, transactional ids, groups and their offsets.
    pub state: Arc<Budget>,
    /// The figures and pages of scrapes, until they have been sent.
    pub scrapes: Arc<Budget>,
}

impl Memory {
    /// Divides `total` bytes into eighths. The eighth that no budget gets is for decompression.
    pub fn new(total: usize) -> Self {
        let eighths = |count| Budget::new(total / 8 * count, total / 4);
        Self {
            total,
            requests: eighths(1),
            tails: eighths(3),
            reads: eighths(2),
            responses: eighths(1),
            sessions: Budget::new(total / 16, 0),
            codecs: eighths(1),
            compaction: eighths(2),
            state: eighths(4),
            scrapes: eighths(1),
        }
    }

    /// The largest request, in bytes, whatever `socket.request.max.bytes` allows.
    pub fn max_request_bytes(&self) -> usize {
        self.total / 4
    }

    /// The most bytes that a request's lists and strings may take once decoded.
    pub fn max_decoded_bytes(&self) -> usize {
        self.total / 32
    }

    /// The most bytes that a Fetch returns, beyond its first batch.
    pub fn max_fetch_bytes(&self) -> usize {
        self.total / 16
    }

    /// The most bytes that compaction's map of keys may borrow from the budget for tails.
    pub fn max_key_map_bytes(&self) -> usize {
        self.total / 8
    }

    /// How many pairs of a producer and a partition the shard remembers. Each takes about 300
    /// bytes, outside the budgets.
    pub fn max_producers(&self) -> usize {
        self.total / 1024
    }

    /// The most bytes to which one batch may be decompressed.
    pub fn max_expanded_bytes(&self) -> usize {
        self.total / 8
    }

    /// How full the fuller of the budgets for requests and responses is. From 1 on, clients wait.
    ///
    /// Tails and reads are left out because caches are normally full. When appends or reads must
    /// wait for memory, that shows here as requests that pile up.
    pub fn pressure(&self) -> f64 {
        let share = |budget: &Budget| budget.used() as f64 / budget.limit() as f64;
        share(&self.requests).max(share(&self.responses))
    }

    pub fn used(&self) -> usize {
        self.requests.used() + self.tails.used() + self.reads.used() + self.responses.used()
    }
}

/// A soft limit on memory. A user waits until there is any room and then charges all that it needs,
/// so the limit is exceeded by at most one charge, and nothing is ever too large to be served.
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    freed: Notify,
    /// Admits a few large users at a time, where waking them all would far exceed the limit.
    pub wait_queue: Arc<WaitQueue>,
}

impl Budget {
    /// `overdraft` is how many bytes the wait queue admits at once.
    fn new(limit: usize, overdraft: usize) -> Arc<Self> {
        let freed = Notify::new();
        Arc::new(Self { limit, used: 0.into(), freed, wait_queue: WaitQueue::new(overdraft) })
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

    /// Waits until less than the limit is in use.
    pub async fn room(&self) {
        while !self.has_room() {
            // Another thread may free memory between the test above and the wait.
            let freed = self.freed.notified();
            if !self.has_room() {
                freed.await;
            }
        }
    }

    /// Waits until `bytes` may be taken, and counts them. One who needs more than the limit is
    /// admitted alone.
    pub async fn reserve(self: &Arc<Self>, bytes: usize) -> Charge {
        self.room().await;
        self.charge(bytes)
    }

    /// Counts `bytes` if they may be taken now.
    pub fn try_reserve(self: &Arc<Self>, bytes: usize) -> Option<Charge> {
        (self.used() + bytes <= self.limit).then(|| self.charge(bytes))
    }

    /// Counts `bytes` against the budget, whether or not it has room.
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
        let small = budget.charge(10);
        let large = budget.charge(500);
        let mut room = pin!(budget.room());
        assert_eq!(room.as_mut().now_or_never(), None);
        drop(small);
        assert_eq!(room.as_mut().now_or_never(), None);
        drop(large);
        assert_eq!((room.now_or_never(), budget.used()), (Some(()), 0));
    }
}
