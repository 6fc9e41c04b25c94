//! How a long poll on one shard is woken by appends on any.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::{Arc, Weak};

use tokio::sync::Notify;

/// Wakes its owner once enough bytes have become visible in the partitions that it watches.
pub struct Watcher {
    missing_bytes: AtomicI64,
    satisfied: Notify,
}

impl Watcher {
    pub fn new(wanted_bytes: usize) -> Arc<Self> {
        let missing_bytes = AtomicI64::new(wanted_bytes as i64);
        Arc::new(Self { missing_bytes, satisfied: Notify::new() })
    }

    /// Counts `bytes` towards what is wanted, and says whether more is.
    pub fn count(&self, bytes: usize) -> bool {
        let wants_more = self.missing_bytes.fetch_sub(bytes as i64, AcqRel) > bytes as i64;
        if !wants_more {
            self.satisfied.notify_one();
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
