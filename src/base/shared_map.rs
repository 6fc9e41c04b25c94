//! Ordered maps whose clones share their nodes. A clone costs one reference count, and a change to
//! it copies only the nodes on the way to its key. So a writer can publish each version of a large
//! map, and other threads can read theirs without a lock.
//!
//! A node is copied with its keys and values, so both should be cheap to clone, as an `Arc` is.

use immutable_chunkmap::map::Map;

pub type SharedMap<K, V> = Map<K, V, 32>;

/// For maps of which there are very many, and most have an entry or two. A node takes the memory of
/// a full one.
pub type SmallSharedMap<K, V> = Map<K, V, 2>;
