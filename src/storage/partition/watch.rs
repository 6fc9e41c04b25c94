//! How a long poll on one shard is woken by appends on any.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::Notify;

/// Wakes its owner once enough bytes have become visible in the partitions that it watches.
pub struct Watcher {
    missing_bytes: AtomicI64,
    satisfied: Notify,
    /// A bell rings this with its number, and wakes nobody else.
    chime: Option<(Arc<ReadySet>, usize)>,
}

/// Tells which of many partitions have news, at no cost for those that have none.
#[derive(Default)]
pub struct ReadySet {
    rung: Mutex<Vec<usize>>,
    ringing: Notify,
}

impl ReadySet {
    /// Rings once, at the next change to the partition that it watches.
    pub fn bell(self: &Arc<Self>, number: usize) -> Arc<Watcher> {
        Watcher::with(1, Some((self.clone(), number)))
    }

    /// Until there is something to [take](Self::take_rung).
    pub async fn rung(&self) {
        while self.numbers().is_empty() {
            self.ringing.notified().await;
        }
    }

    pub fn take_rung(&self) -> Vec<usize> {
        std::mem::take(&mut self.numbers())
    }

    fn numbers(&self) -> MutexGuard<'_, Vec<usize>> {
        self.rung.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watcher {
    pub fn new(wanted_bytes: usize) -> Arc<Self> {
        Self::with(wanted_bytes, None)
    }

    fn with(wanted_bytes: usize, chime: Option<(Arc<ReadySet>, usize)>) -> Arc<Self> {
        let missing_bytes = AtomicI64::new(wanted_bytes as i64);
        Arc::new(Self { missing_bytes, satisfied: Notify::new(), chime })
    }

    /// Counts `bytes` towards what is wanted, and says whether more is.
    pub fn count(&self, bytes: usize) -> bool {
        let wants_more = self.missing_bytes.fetch_sub(bytes as i64, AcqRel) > bytes as i64;
        match &self.chime {
            _ if wants_more => {}
            None => self.satisfied.notify_one(),
            Some((chime, number)) => {
                chime.numbers().push(*number);
                chime.ringing.notify_one();
            }
        }
        wants_more
    }

    pub async fn satisfied(&self) {
        self.satisfied.notified().await;
    }
}

/// Weak, so that a poll that ends has nothing to tell the other shards.
#[derive(Default)]
pub struct Watchers(Vec<Weak<Watcher>>);

impl Watchers {
    pub fn add(&mut self, watcher: &Arc<Watcher>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|watcher| watcher.strong_count() > 0);
        }
        self.0.push(Arc::downgrade(watcher));
    }

    pub fn wake_all(&mut self) {
        self.count(i32::MAX as usize);
    }

    pub fn count(&mut self, bytes: usize) {
        self.0.retain(|watcher| watcher.upgrade().is_some_and(|watcher| watcher.count(bytes)));
    }
}
