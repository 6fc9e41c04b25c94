//! The last offset of each key, in bounded memory.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;

use super::memory::Allowance;
use super::runs::{RunWriter, common_prefix};
use crate::base::Offset;

const OFFSET_BYTES: usize = 8;
const LENGTH_BYTES: usize = 4;
const PAGE_BITS: u32 = 16;
const PAGE_BYTES: usize = 1 << PAGE_BITS;
const MAX_PAGES: usize = 1 << (u32::BITS - PAGE_BITS);
/// How many bytes of a key one round of sorting compares.
const DIGIT_BYTES: usize = 7;
/// So few keys are sorted faster by comparing them whole.
const FEW_KEYS: usize = 8;

/// Where an entry starts: the number of its page, and its position in that.
#[derive(Clone, Copy)]
struct Place(u32);

impl Place {
    fn page(self) -> usize {
        self.0 as usize >> PAGE_BITS
    }

    fn position(self) -> usize {
        self.0 as usize % PAGE_BYTES
    }
}

/// For each key: its offset, its length, and the key itself. They are kept in pages, so that growing
/// copies nothing. An entry that is larger than a page has one of its own.
#[derive(Default)]
struct Entries {
    pages: Vec<Vec<u8>>,
    bytes: usize,
}

impl Entries {
    fn push(&mut self, key: &[u8], offset: Offset) -> Place {
        let len = OFFSET_BYTES + LENGTH_BYTES + key.len();
        if self.pages.last().is_none_or(|page| page.len() + len > PAGE_BYTES) {
            self.bytes += self.pages.last().map_or(0, |page| page.capacity() - page.len());
            self.pages.push(Vec::with_capacity(len.max(PAGE_BYTES)));
        }
        let number = self.pages.len() - 1;
        assert!(number < MAX_PAGES, "a full table was added to");
        let page = &mut self.pages[number];
        let place = Place((number << PAGE_BITS | page.len()) as u32);
        page.extend_from_slice(&offset.0.to_ne_bytes());
        page.extend_from_slice(&(key.len() as u32).to_ne_bytes());
        page.extend_from_slice(key);
        self.bytes += len;
        place
    }

    fn get(&self, place: Place) -> (&[u8], Offset) {
        const IS_WHOLE: &str = "a place is that of a whole entry";
        let entry = &self.pages[place.page()][place.position()..];
        let (offset, rest) = entry.split_first_chunk().expect(IS_WHOLE);
        let (len, rest) = rest.split_first_chunk().expect(IS_WHOLE);
        (&rest[..u32::from_ne_bytes(*len) as usize], Offset(i64::from_ne_bytes(*offset)))
    }

    fn key(&self, place: Place) -> &[u8] {
        self.get(place).0
    }

    fn set_offset(&mut self, place: Place, offset: Offset) {
        let entry = &mut self.pages[place.page()][place.position()..];
        entry[..OFFSET_BYTES].copy_from_slice(&offset.0.to_ne_bytes());
    }

    /// The places of all the entries, in the order of their memory.
    fn places(&self) -> impl Iterator<Item = Place> {
        self.pages.iter().enumerate().flat_map(move |(number, page)| {
            let first = Place((number << PAGE_BITS) as u32);
            std::iter::successors(Some(first), move |place| {
                let len = OFFSET_BYTES + LENGTH_BYTES + self.key(*place).len();
                (place.position() + len < page.len()).then(|| Place(place.0 + len as u32))
            })
        })
    }
}

#[derive(Clone, Copy)]
struct Slot {
    /// Kept so that the table can grow without reading the keys.
    hash: u32,
    place: Place,
}

/// Spreads a slot's hash over the 64 bits that the table wants.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << u32::BITS | u64::from(hash)
}

pub struct KeyTable {
    entries: Entries,
    slots: HashTable<Slot>,
    /// A randomly keyed hash, so that producers cannot choose keys that collide and make a pass
    /// slow.
    hasher: RandomState,
    allowance: Allowance,
}

impl KeyTable {
    pub fn new(allowance: Allowance) -> Self {
        let (entries, slots, hasher) = Default::default();
        Self { entries, slots, hasher, allowance }
    }

    /// The size of the keys with their offsets. A run of them is smaller.
    pub fn bytes(&self) -> usize {
        self.entries.bytes
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.find(self.hasher.hash_one(key) as u32, key).is_some()
    }

    /// Sets the key's last offset, and gives the one that it had. The table must not be full.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> Option<Offset> {
        let hash = self.hasher.hash_one(key) as u32;
        if let Some(place) = self.find(hash, key) {
            let (_, earlier) = self.entries.get(place);
            self.entries.set_offset(place, offset);
            return Some(earlier);
        }
        let slot = Slot { hash, place: self.entries.push(key, offset) };
        self.slots.insert_unique(widen(hash), slot, |slot| widen(slot.hash));
        None
    }

    /// Whether there is no memory for one more key. The table is never more than one key too large.
    pub fn is_full(&mut self) -> bool {
        // When the slots double, the old ones and the new exist together.
        let must_grow = self.slots.len() == self.slots.capacity();
        let slot_bytes = self.slots.allocation_size() * if must_grow { 3 } else { 1 };
        let sorting_bytes = self.slots.len() * size_of::<SortItem>();
        let needed = self.entries.bytes + slot_bytes.max(sorting_bytes);
        let is_full = !self.allowance.covers(needed) || self.entries.pages.len() == MAX_PAGES;
        self.allowance.stretch_to(self.entries.bytes);
        is_full
    }

    /// Each key with its last offset, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Offset)> {
        self.entries.places().map(|place| self.entries.get(place))
    }

    pub fn into_sorted(self) -> SortedKeys {
        let Self { entries, slots, allowance, .. } = self;
        let count = slots.len();
        drop(slots);
        let mut items = Vec::with_capacity(count);
        items.extend(entries.places().map(|place| SortItem { digits: 0, place }));
        sort(&entries, &mut items);
        SortedKeys { entries, items: items.into_iter(), _allowance: allowance }
    }

    fn find(&self, hash: u32, key: &[u8]) -> Option<Place> {
        let is_same = |slot: &Slot| slot.hash == hash && self.entries.key(slot.place) == key;
        self.slots.find(widen(hash), is_same).map(|slot| slot.place)
    }
}

struct SortItem {
    digits: u64,
    place: Place,
}

/// Sorts distinct keys. Comparing them in place would miss the cache each time, so each round copies
/// out the next few bytes in which a group of keys may differ, and sorts by those. Keys that agree
/// there too make a smaller group.
fn sort(entries: &Entries, items: &mut [SortItem]) {
    let mut groups = vec![(items, 0)];
    while let Some((group, agreed_bytes)) = groups.pop() {
        let rest = |item: &SortItem| &entries.key(item.place)[agreed_bytes..];
        let Some(first) = group.first().map(rest) else { continue };
        let shared = group
            .iter()
            .fold(first.len(), |shared, item| common_prefix(&first[..shared], rest(item)));
        for item in group.iter_mut() {
            item.digits = digits(&rest(item)[shared..]);
        }
        group.sort_unstable_by_key(|item| item.digits);
        for tied in group.chunk_by_mut(|one, next| one.digits == next.digits) {
            if tied.len() <= FEW_KEYS {
                tied.sort_unstable_by_key(rest);
            } else {
                groups.push((tied, agreed_bytes + shared + DIGIT_BYTES));
            }
        }
    }
}

/// The first bytes of `key` as a number, and then their count, so that `a` sorts before `a\0`.
fn digits(key: &[u8]) -> u64 {
    let len = key.len().min(DIGIT_BYTES);
    let mut bytes = [0; DIGIT_BYTES + 1];
    bytes[..len].copy_from_slice(&key[..len]);
    bytes[DIGIT_BYTES] = len as u8;
    u64::from_be_bytes(bytes)
}

/// The keys of a table in order, on their way into a run.
pub struct SortedKeys {
    entries: Entries,
    items: std::vec::IntoIter<SortItem>,
    _allowance: Allowance,
}

impl SortedKeys {
    /// Gives keys to `writer` until that is full. Says whether all of them have been given.
    pub fn write_to(&mut self, writer: &mut RunWriter) -> bool {
        while !writer.is_full() {
            let Some(item) = self.items.next() else { return true };
            let (key, offset) = self.entries.get(item.place);
            writer.push(key, offset.0);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::memory::PassMemory;
    use super::*;
    use crate::base::memory::Memory;

    fn table(memory: &Memory) -> KeyTable {
        KeyTable::new(PassMemory::charge(memory, 0).for_keys())
    }

    #[test]
    fn a_table_fills_what_the_budget_can_spare_and_gives_that_back() {
        let memory = Memory::new(8 << 20);
        let mut table = table(&memory);
        let mut count = 0i64;
        while !table.is_full() {
            table.insert(&count.to_be_bytes(), Offset(count));
            count += 1;
        }
        let budget = &memory.compaction;
        assert!((budget.limit() / 4..=budget.limit() / 2).contains(&budget.used()));
        assert!((30..70).contains(&(budget.used() / count as usize)));
        drop(table);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn keys_with_one_hash_stay_apart() {
        let mut table = table(&Memory::new(8 << 20));
        let mut seen = BTreeMap::new();
        let collision = (0..u64::MAX)
            .map(u64::to_be_bytes)
            .find_map(|key| Some((seen.insert(table.hasher.hash_one(&key[..]) as u32, key)?, key)));
        let (one, other) = collision.unwrap();
        assert_eq!(table.insert(&one, Offset(1)), None);
        assert!(!table.contains(&other));
        assert_eq!(table.insert(&other, Offset(2)), None);
        assert_eq!(table.insert(&one, Offset(3)), Some(Offset(1)));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        /// Runs of a few kinds of byte make keys that share long prefixes, or differ only in length.
        #[test]
        fn a_table_agrees_with_an_ordered_map(
            keys in vec(vec((0..2u8, prop_oneof![60 => 0..12usize, 1 => Just(70_000)]), 0..4), 0..300),
        ) {
            let mut table = table(&Memory::new(8 << 20));
            let mut model = BTreeMap::new();
            for (offset, parts) in (0..).map(Offset).zip(keys) {
                let key = Vec::from_iter(parts.iter().map(|(byte, count)| vec![*byte; *count])).concat();
                prop_assert_eq!(table.insert(&key, offset), model.insert(key, offset));
            }
            let SortedKeys { entries, items, .. } = table.into_sorted();
            let sorted = items.map(|item| entries.get(item.place));
            prop_assert!(sorted.eq(model.iter().map(|(key, offset)| (&key[..], *offset))));
        }
    }
}
