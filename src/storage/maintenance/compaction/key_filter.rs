//! A Bloom filter of the dirty keys that have been spilled. A clean record whose key is surely not
//! among them stays, so its key need not be spilled too. The filter never removes a record.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

pub struct KeyFilter(Vec<u64>);

impl KeyFilter {
    pub fn new(bytes: usize) -> Self {
        Self(vec![0; (bytes / size_of::<u64>()).max(1)])
    }

    pub fn insert(&mut self, key: &[u8]) {
        let (word, bits) = self.bits_of(key);
        self.0[word] |= bits;
    }

    pub fn may_contain(&self, key: &[u8]) -> bool {
        let (word, bits) = self.bits_of(key);
        self.0[word] & bits == bits
    }

    /// A key has three bits of one word, so it costs one cache miss. The hash is not keyed, so that
    /// a simulation replays exactly. Keys that were chosen to collide are only spilled.
    fn bits_of(&self, key: &[u8]) -> (usize, u64) {
        let hash = FxBuildHasher.hash_one(key);
        let bit = |number: u32| 1 << ((hash >> (6 * number)) % 64);
        (((hash >> 18) % self.0.len() as u64) as usize, bit(0) | bit(1) | bit(2))
    }
}
