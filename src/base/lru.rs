//! A cache that knows how many bytes its values take, and drops the least recently used first.

use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::time::Duration;

use hashlink::LinkedHashMap;
use tokio::time::Instant;

/// It has no limit of its own, because the memory that a cache may have changes all the time. Its
/// owner calls [`Self::shrink_to`].
pub struct LruCache<K, V> {
    entries: RefCell<LinkedHashMap<K, Entry<V>>>,
    bytes: Cell<usize>,
}

struct Entry<V> {
    value: V,
    bytes: usize,
    used_at: Instant,
}

impl<K: Hash + Eq, V> Default for LruCache<K, V> {
    fn default() -> Self {
        Self { entries: RefCell::default(), bytes: Cell::new(0) }
    }
}

impl<K: Hash + Eq, V> LruCache<K, V> {
    /// The sum of the sizes with which the values were put.
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// Stores `value`, which takes `bytes`, as the most recently used.
    pub fn put(&self, key: K, value: V, bytes: usize) {
        self.bytes.update(|total| total + bytes);
        let entry = Entry { value, bytes, used_at: Instant::now() };
        self.release(self.entries.borrow_mut().insert(key, entry));
    }

    pub fn take(&self, key: &K) -> Option<V> {
        self.release(self.entries.borrow_mut().remove(key))
    }

    /// Lends a value to `visit`, and makes it the most recently used.
    pub fn with<T>(&self, key: &K, visit: impl FnOnce(&mut V) -> T) -> Option<T> {
        let mut entries = self.entries.borrow_mut();
        let entry = entries.to_back(key)?;
        entry.used_at = Instant::now();
        Some(visit(&mut entry.value))
    }

    /// Drops the least recently used value. Returns false if the cache was empty.
    pub fn drop_oldest(&self) -> bool {
        self.release(self.entries.borrow_mut().pop_front().map(|(_, entry)| entry)).is_some()
    }

    pub fn shrink_to(&self, bytes: usize) {
        while self.bytes() > bytes && self.drop_oldest() {}
    }

    pub fn drop_older_than(&self, age: Duration) {
        let is_old = |(_, entry): (&K, &Entry<V>)| entry.used_at.elapsed() > age;
        while self.entries.borrow().front().is_some_and(is_old) {
            self.drop_oldest();
        }
        let mut entries = self.entries.borrow_mut();
        if entries.len() < entries.capacity() / 8 {
            entries.shrink_to_fit();
        }
    }

    fn release(&self, removed: Option<Entry<V>>) -> Option<V> {
        let Entry { value, bytes, .. } = removed?;
        self.bytes.update(|total| total - bytes);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_drops_what_has_gone_unused_longest() {
        let cache = LruCache::default();
        for key in ['a', 'b', 'c', 'c'] {
            cache.put(key, (), 10);
        }
        cache.with(&'a', |()| ());
        assert_eq!(cache.bytes(), 30);
        cache.shrink_to(25);
        assert_eq!(['a', 'b', 'c'].map(|key| cache.take(&key).is_some()), [true, false, true]);
        assert_eq!(cache.bytes(), 0);
    }
}
