//! A bounded cache that drops its least recently used value first, and can drop values by age.

use std::cell::RefCell;
use std::hash::Hash;
use std::time::Duration;

use hashlink::LinkedHashMap;
use tokio::time::Instant;

/// A value is used by taking it out and putting it back, which makes it the newest.
pub struct LruCache<K, V> {
    entries: RefCell<LinkedHashMap<K, (V, Instant)>>,
    capacity: usize,
}

impl<K: Hash + Eq, V> LruCache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: RefCell::default(), capacity }
    }

    /// Stores `value` as the newest, and drops the oldest if that exceeds the capacity.
    pub fn put(&self, key: K, value: V) {
        let mut entries = self.entries.borrow_mut();
        entries.insert(key, (value, Instant::now()));
        if entries.len() > self.capacity {
            entries.pop_front();
        }
    }

    pub fn take(&self, key: &K) -> Option<V> {
        self.entries.borrow_mut().remove(key).map(|(value, _)| value)
    }

    /// Drops the least recently used value. Returns false if the cache was empty.
    pub fn drop_oldest(&self) -> bool {
        self.entries.borrow_mut().pop_front().is_some()
    }

    pub fn drop_older_than(&self, age: Duration) {
        let mut entries = self.entries.borrow_mut();
        while entries.front().is_some_and(|(_, (_, since))| since.elapsed() > age) {
            entries.pop_front();
        }
    }
}
