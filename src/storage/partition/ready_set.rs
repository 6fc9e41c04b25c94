//! How a waiting fetch, on any shard, learns of appends to its partitions.
//!
//! A fetch, or a fetch session, has one [`ReadySet`]. It works in rounds:
//!
//! 1. It [resets](ReadySet::reset) the set to its `min_bytes`.
//! 2. Each partition's shard reads the partition, [counts](ReadySet::count) the bytes that it found
//!    and subscribes to it, with no await in between.
//! 3. If that was too little, the fetch waits until the set is [satisfied](ReadySet::satisfied).
//!
//! A session also keeps its subscriptions to idle partitions from round to round, and does not read
//! those partitions. The first append to one lists it as ready, and the next reset returns it.
//!
//! No append is missed, because an append lists its partition before it counts its bytes, and a
//! reset clears the count before it takes the list. So bytes that a reset wipes out belong to a
//! partition that the new round reads. Bytes may be counted twice, which only costs an extra round.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::Notify;

/// What has happened to a fetch's partitions since it last read them.
#[derive(Default)]
pub struct ReadySet {
    /// The bytes that must still arrive before the fetch is woken.
    missing_bytes: AtomicI64,
    /// The session slots of the idle partitions that have changed.
    ready: Mutex<Vec<usize>>,
    wake: Notify,
}

impl ReadySet {
    /// Starts a round that wants `min_bytes`. Returns the slots that have become ready, all of
    /// which the round must read.
    pub fn reset(&self, min_bytes: usize) -> Vec<usize> {
        // A swap rather than a store, so that it also sees what earlier appends have listed.
        self.missing_bytes.swap(min_bytes as i64, AcqRel);
        std::mem::take(&mut self.ready())
    }

    /// Counts `bytes` towards the round's minimum, and returns whether more are wanted.
    pub fn count(&self, bytes: usize) -> bool {
        let missing = self.missing_bytes.fetch_sub(bytes as i64, AcqRel);
        if (1..=bytes as i64).contains(&missing) {
            self.wake.notify_one();
        }
        missing > bytes as i64
    }

    pub fn wants_more(&self) -> bool {
        self.missing_bytes.load(Acquire) > 0
    }

    /// Waits until the round's minimum has been counted.
    pub async fn satisfied(&self) {
        while self.wants_more() {
            self.wake.notified().await;
        }
    }

    /// Makes a subscription to give to a partition. With a `slot`, the partition's next change
    /// lists that slot as ready. Without one, it only counts bytes, and partitions may share it.
    pub fn subscription(self: &Arc<Self>, slot: Option<usize>) -> Arc<Subscription> {
        Arc::new(Subscription { set: self.clone(), slot })
    }

    fn ready(&self) -> MutexGuard<'_, Vec<usize>> {
        self.ready.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Connects a partition to a [`ReadySet`], until the set is satisfied or the subscription is
/// dropped.
pub struct Subscription {
    set: Arc<ReadySet>,
    slot: Option<usize>,
}

impl Subscription {
    /// The session slot that the subscription lists as ready, if it does more than count bytes.
    pub fn slot(&self) -> Option<usize> {
        self.slot
    }
}

/// The subscriptions to one partition.
#[derive(Default)]
pub struct Subscribers(Vec<Subscriber>);

struct Subscriber {
    /// It is weak, so that a fetch that ends need not send a message to the partition's shard.
    subscription: Weak<Subscription>,
    /// The slot to list as ready, until the first change has listed it.
    slot: Option<usize>,
}

impl Subscribers {
    pub fn add(&mut self, subscription: &Arc<Subscription>) {
        // Without this, the list of a partition that gets no appends would grow for ever.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|subscriber| subscriber.subscription.strong_count() > 0);
            // With room for as many again, the next sweep is as many additions away.
            self.0.shrink_to(2 * self.0.len());
            self.0.reserve_exact(self.0.len());
        }
        let slot = subscription.slot;
        self.0.push(Subscriber { subscription: Arc::downgrade(subscription), slot });
    }

    /// Wakes every waiting fetch, whatever its `min_bytes`.
    pub fn wake_all(&mut self) {
        self.count(i32::MAX as usize);
    }

    /// Tells the subscribers that `bytes` more can be read, and forgets those that have enough.
    pub fn count(&mut self, bytes: usize) {
        self.0.retain_mut(|subscriber| {
            let Some(subscription) = subscriber.subscription.upgrade() else { return false };
            if let Some(slot) = subscriber.slot.take() {
                subscription.set.ready().push(slot);
            }
            subscription.set.count(bytes)
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn thousands_of_fetches_that_come_and_go_do_not_each_sweep_the_list() {
        let set = Arc::new(ReadySet::default());
        let mut subscribers = Subscribers::default();
        let mut waiting = std::collections::VecDeque::new();
        let mut swept = 0;
        for _ in 0..20_000 {
            if waiting.len() == 4096 {
                waiting.pop_front();
            }
            if subscribers.0.len() == subscribers.0.capacity() {
                swept += subscribers.0.len();
            }
            waiting.push_back(set.subscription(None));
            subscribers.add(waiting.back().unwrap());
        }
        assert!(swept <= 3 * 20_000 && subscribers.0.capacity() <= 2 * 4096, "{swept}");
    }

    #[test]
    fn an_append_that_races_with_a_reset_is_either_listed_or_counted() {
        let set = Arc::new(ReadySet::default());
        let subscription = set.subscription(Some(7));
        let barrier = Barrier::new(2);
        for _ in 0..500 {
            let mut subscribers = Subscribers::default();
            subscribers.add(&subscription);
            set.reset(0);
            let ready = std::thread::scope(|scope| {
                scope.spawn(|| {
                    barrier.wait();
                    subscribers.count(10);
                });
                barrier.wait();
                set.reset(10)
            });
            assert!(ready == [7] || (!set.wants_more() && set.reset(0) == [7]));
        }
    }
}
