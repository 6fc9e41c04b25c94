//! The last offset of each key, in bounded memory.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use hashbrown::HashTable;

use crate::base::Offset;
use crate::base::memory::{Budget, Charge};

const OFFSET_BYTES: usize = 8;
const LENGTH_BYTES: usize = 4;
/// A slot of the table takes five bytes. While the table doubles, there are up to 3.5 slots for
/// each key.
const TABLE_BYTES_PER_KEY: usize = 18;
const CHARGE_STEP_BYTES: usize = 64 << 10;

pub struct KeyMap {
    /// For each key: its offset, its length, and the key itself.
    entries: Vec<u8>,
    /// The position in `entries` at which each entry starts.
    table: HashTable<u32>,
    /// A randomly keyed hash, so that producers cannot choose keys that collide and make a pass
    /// slow.
    hasher: RandomState,
    limit: usize,
    charge: Charge,
    charged: usize,
}

impl KeyMap {
    pub fn new(budget: &Arc<Budget>, limit: usize) -> Self {
        Self {
            entries: Vec::new(),
            table: HashTable::new(),
            hasher: RandomState::new(),
            limit: limit.min(u32::MAX as usize / 2),
            charge: budget.charge(0),
            charged: 0,
        }
    }

    pub fn get(&self, key: &[u8]) -> Option<Offset> {
        let at = self.find(self.hasher.hash_one(key), key)?;
        self.entries[at..].first_chunk().map(|bytes| Offset(i64::from_ne_bytes(*bytes)))
    }

    /// Sets the key's last offset. Gives `false` if the key is new and there is no room. The first
    /// key always fits.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let hash = self.hasher.hash_one(key);
        if let Some(at) = self.find(hash, key) {
            self.entries[at..at + OFFSET_BYTES].copy_from_slice(&offset.0.to_ne_bytes());
            return true;
        }
        let at = self.entries.len();
        let len = at + OFFSET_BYTES + LENGTH_BYTES + key.len();
        let needed = len + (self.table.len() + 1) * TABLE_BYTES_PER_KEY;
        if needed > self.limit && at > 0 {
            return false;
        }
        if needed > self.charged {
            let more = (needed - self.charged).max(CHARGE_STEP_BYTES.min(self.limit / 8));
            self.charge.grow(more);
            self.charged += more;
        }
        if len > self.entries.capacity() {
            self.entries.reserve_exact((4 * len).min(self.limit).max(len) - at);
        }
        self.entries.extend_from_slice(&offset.0.to_ne_bytes());
        self.entries.extend_from_slice(&(key.len() as u32).to_ne_bytes());
        self.entries.extend_from_slice(key);
        let rehash = |at: &u32| self.hasher.hash_one(key_at(&self.entries, *at));
        self.table.insert_unique(hash, at as u32, rehash);
        true
    }

    fn find(&self, hash: u64, key: &[u8]) -> Option<usize> {
        self.table.find(hash, |at| key_at(&self.entries, *at) == key).map(|at| *at as usize)
    }
}

fn key_at(entries: &[u8], at: u32) -> &[u8] {
    let entry = entries[at as usize + OFFSET_BYTES..].split_first_chunk();
    let (len, rest) = entry.expect("the table points only at whole entries");
    &rest[..u32::from_ne_bytes(*len) as usize]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::memory::Memory;

    #[test]
    fn a_full_map_refuses_new_keys_and_still_updates_its_own() {
        let budget = Memory::new(1 << 20).tails;
        let mut map = KeyMap::new(&budget, 10_000);
        let taken = (0..10_000i64).take_while(|n| map.insert(&n.to_be_bytes(), Offset(*n))).count();
        assert!((200..300).contains(&taken) && budget.used() < 12_000);
        assert!(map.insert(&7i64.to_be_bytes(), Offset(99)));
        let found = [7, 8, taken as i64].map(|n| map.get(&n.to_be_bytes()));
        assert_eq!(found, [Some(Offset(99)), Some(Offset(8)), None]);
    }
}
