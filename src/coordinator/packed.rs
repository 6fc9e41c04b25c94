//! A sorted map of byte strings that takes little more memory than the bytes in which its keys
//! differ. Coordinators keep in it whatever is idle, of which there may be millions.
//!
//! The rows lie in blocks of about a kilobyte. Each row has three lengths, the end of its key, and
//! its value. The start of the key is that of the row before it, or for the first row that of the
//! block's *bound*. With the bound `sink-0-17`:
//!
//! | Key | Bytes shared | Bytes stored |
//! |---|---|---|
//! | `sink-0-17` | 9 | |
//! | `sink-0-18` | 8 | `8` |
//! | `sink-1-5` | 5 | `1-5` |
//!
//! A change rewrites one block, so its cost hardly depends on the size of the map, and there is no
//! table that has to be rebuilt as the map grows.

use std::collections::{BTreeMap, btree_map};
use std::ops::Bound::{Excluded, Included, Unbounded};

use serde::{Deserialize, Serialize};

/// A larger block is split. Finding a row takes time in proportion.
const BLOCK_BYTES: usize = 768;
/// What a block takes besides its bytes: its place in the tree, and the rounding of its bound.
const BLOCK_OVERHEAD: usize = 80;

#[derive(Default)]
pub struct PackedMap {
    /// Each block by its bound, which is above the keys of earlier blocks and not above its own.
    blocks: BTreeMap<Box<[u8]>, Box<[u8]>>,
    footprint: usize,
}

/// The rows from some key on, in order.
pub struct Rows<'a> {
    key: Vec<u8>,
    block: &'a [u8],
    later: btree_map::Range<'a, Box<[u8]>, Box<[u8]>>,
}

struct Row<'a> {
    /// The length of the start that its key has in common with the one before.
    shared: usize,
    suffix: &'a [u8],
    value: &'a [u8],
}

/// Where a key is in a block, or where it belongs.
struct Place<'a> {
    /// The position of the first row that is not below the key.
    start: usize,
    /// How much of the key the row before that one shares.
    shared: usize,
    found: Found<'a>,
    /// The rows that follow the one that was found.
    rest: &'a [u8],
}

enum Found<'a> {
    Same(Row<'a>),
    /// A row with a later key, and how much of that the sought key shares.
    Later(Row<'a>, usize),
    End,
}

/// A value's compact form. It is never stored on disk, so its layout is free to change.
pub fn pack(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(48)).expect("it is plain data")
}

pub fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> T {
    postcard::from_bytes(bytes).expect("it was packed from this type")
}

impl PackedMap {
    /// The memory that it takes.
    pub fn footprint(&self) -> usize {
        self.footprint
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let (bound, block) = self.block_of(key)?;
        Place::find(bound, block, key).value()
    }

    /// Sets the key's value, and returns whether the key is new.
    pub fn insert(&mut self, key: &[u8], value: Vec<u8>) -> bool {
        self.insert_with(key, |_| value)
    }

    /// Like [`Self::insert`], for a value that depends on the old one.
    pub fn insert_with(&mut self, key: &[u8], make: impl FnOnce(Option<&[u8]>) -> Vec<u8>) -> bool {
        if self.blocks.first_key_value().is_none_or(|(bound, _)| key < &**bound) {
            self.add_block(Box::default(), Box::default());
        }
        let mut earlier = self.blocks.range_mut::<[u8], _>((Unbounded, Included(key)));
        let (bound, block) = earlier.next_back().expect("there is one now");
        let place = Place::find(bound, block, key);
        let value = make(place.value());
        if place.value().is_some_and(|old| old.len() == value.len()) {
            let end = block.len() - place.rest.len();
            block[end - value.len()..end].copy_from_slice(&value);
            return false;
        }

        let is_new = place.value().is_none();
        let mut middle = Vec::new();
        Row { shared: place.shared, suffix: &key[place.shared..], value: &value }.put(&mut middle);
        if let Found::Later(next, shared) = place.found {
            Row { shared, suffix: &next.suffix[shared - next.shared..], ..next }.put(&mut middle);
        }
        let changed = [&block[..place.start], &middle, place.rest].concat();
        self.footprint = self.footprint + footprint(bound, &changed) - footprint(bound, block);
        *block = changed.into();
        // A long bound has to be shared among more rows.
        if block.len() > BLOCK_BYTES.max(bound.len()) {
            let bound = bound.clone();
            self.split(bound);
        }
        is_new
    }

    /// Removes the key, and returns its value.
    pub fn remove(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        let mut earlier = self.blocks.range_mut::<[u8], _>((Unbounded, Included(key)));
        let (bound, block) = earlier.next_back()?;
        let Place { start, found: Found::Same(gone), mut rest, .. } =
            Place::find(bound, block, key)
        else {
            return None;
        };
        let mut middle = Vec::new();
        if let Some(next) = Row::take(&mut rest) {
            let shared = next.shared.min(gone.shared);
            let suffix = [&key[shared..next.shared], next.suffix].concat();
            Row { shared, suffix: &suffix, ..next }.put(&mut middle);
        }
        let value = gone.value.to_vec();
        let changed = [&block[..start], &middle, rest].concat();
        self.footprint = self.footprint + footprint(bound, &changed) - footprint(bound, block);
        *block = changed.into();
        let has_earlier = earlier.next_back().is_some();
        if block.is_empty() || (block.len() < BLOCK_BYTES / 4 && has_earlier) {
            let bound = bound.clone();
            self.dissolve(&bound);
        }
        Some(value)
    }

    /// The rows whose keys are not below `key`.
    pub fn rows_from(&self, key: &[u8]) -> Rows<'_> {
        let later = self.blocks.range::<[u8], _>((Excluded(key), Unbounded));
        let Some((bound, block)) = self.block_of(key) else {
            return Rows { key: Vec::new(), block: &[], later };
        };
        let Place { start, shared, .. } = Place::find(bound, block, key);
        Rows { key: key[..shared].to_vec(), block: &block[start..], later }
    }

    fn block_of(&self, key: &[u8]) -> Option<(&[u8], &[u8])> {
        let (bound, block) =
            self.blocks.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        Some((bound, block))
    }

    fn add_block(&mut self, bound: Box<[u8]>, block: Box<[u8]>) {
        self.footprint += footprint(&bound, &block);
        self.blocks.insert(bound, block);
    }

    fn take_block(&mut self, bound: &[u8]) -> Box<[u8]> {
        let block = self.blocks.remove(bound).expect("the caller has found it");
        self.footprint -= footprint(bound, &block);
        block
    }

    /// Moves the later half of a block's rows to a new block.
    fn split(&mut self, bound: Box<[u8]>) {
        let block = self.take_block(&bound);
        let mut key = bound.to_vec();
        let mut rest = &block[..];
        loop {
            let start = block.len() - rest.len();
            let Some(row) = Row::take(&mut rest) else { return self.add_block(bound, block) };
            row.advance(&mut key);
            if start > 0 && (start >= block.len() / 2 || rest.is_empty()) {
                let mut first = Vec::new();
                Row { shared: key.len(), suffix: &[], ..row }.put(&mut first);
                self.add_block(key.into(), [&first, rest].concat().into());
                return self.add_block(bound, block[..start].into());
            }
        }
    }

    /// Removes a block, and gives its rows to the one before.
    fn dissolve(&mut self, bound: &[u8]) {
        let block = self.take_block(bound);
        let mut key = bound.to_vec();
        let mut rest = &block[..];
        while let Some(row) = Row::take(&mut rest) {
            row.advance(&mut key);
            self.insert(&key, row.value.to_vec());
        }
    }
}

impl<'a> Rows<'a> {
    /// The next key and value. This is no `Iterator`, since the key lasts only until the next call.
    pub fn next_row(&mut self) -> Option<(&[u8], &'a [u8])> {
        loop {
            if let Some(row) = Row::take(&mut self.block) {
                row.advance(&mut self.key);
                return Some((&self.key, row.value));
            }
            let (bound, block) = self.later.next()?;
            self.key.clear();
            self.key.extend_from_slice(bound);
            self.block = block;
        }
    }
}

impl<'a> Place<'a> {
    /// Finds the place without putting any key together. A row that shares more with the one before
    /// than the sought key does is below that key too, and one that shares less is above it.
    fn find(bound: &[u8], block: &'a [u8], key: &[u8]) -> Self {
        let mut shared = common_length(bound, key);
        let mut rest = block;
        loop {
            let start = block.len() - rest.len();
            let found = match Row::take(&mut rest) {
                None => Found::End,
                Some(row) if row.shared > shared => continue,
                Some(row) if row.shared < shared => {
                    let shared = row.shared;
                    Found::Later(row, shared)
                }
                Some(row) => {
                    let more = common_length(row.suffix, &key[shared..]);
                    match (row.suffix.get(more), key.get(shared + more)) {
                        (None, None) => Found::Same(row),
                        (theirs, ours) if theirs > ours => Found::Later(row, shared + more),
                        _ => {
                            shared += more;
                            continue;
                        }
                    }
                }
            };
            return Self { start, shared, found, rest };
        }
    }

    fn value(&self) -> Option<&'a [u8]> {
        match &self.found {
            Found::Same(row) => Some(row.value),
            Found::Later(..) | Found::End => None,
        }
    }
}

impl<'a> Row<'a> {
    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        if bytes.is_empty() {
            return None;
        }
        let shared = take_length(bytes);
        let suffix_bytes = take_length(bytes);
        let value_bytes = take_length(bytes);
        let (suffix, rest) = bytes.split_at(suffix_bytes);
        let (value, rest) = rest.split_at(value_bytes);
        *bytes = rest;
        Some(Self { shared, suffix, value })
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.reserve(8 + self.suffix.len() + self.value.len());
        for mut length in [self.shared, self.suffix.len(), self.value.len()] {
            while length >= 0x80 {
                out.push(length as u8 | 0x80);
                length >>= 7;
            }
            out.push(length as u8);
        }
        out.extend_from_slice(self.suffix);
        out.extend_from_slice(self.value);
    }

    /// Turns the key of the row before into this row's.
    fn advance(&self, key: &mut Vec<u8>) {
        key.truncate(self.shared);
        key.extend_from_slice(self.suffix);
    }
}

/// Reads a number that is written seven bits to a byte, the lowest first.
fn take_length(bytes: &mut &[u8]) -> usize {
    let mut length = 0;
    let mut shift = 0;
    while let [byte, rest @ ..] = *bytes {
        *bytes = rest;
        length |= usize::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            break;
        }
        shift += 7;
    }
    length
}

fn common_length(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// The allocator rounds a block up by about an eighth.
fn footprint(bound: &[u8], block: &[u8]) -> usize {
    BLOCK_OVERHEAD + bound.len() + block.len() + block.len() / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows_from(map: &PackedMap, key: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut rows = map.rows_from(key);
        let next = || rows.next_row().map(|(key, value)| (key.to_vec(), value.to_vec()));
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn it_acts_as_a_sorted_map_and_gives_all_memory_back() {
        for seed in 0..12 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut map = PackedMap::default();
            let mut model = BTreeMap::new();
            let stem = vec![1; [0, 200, 2000][seed as usize % 3]];
            for step in 0..3000 {
                let end = Vec::from_iter((0..rng.usize(..7)).map(|_| rng.u8(..3)));
                let key = [if rng.u8(..8) > 0 { &stem[..] } else { &[] }, &end].concat();
                // The map grows, shrinks and grows again.
                if rng.u8(..10) < [8, 1, 6][step / 1000] {
                    let longest = if rng.u8(..50) == 0 { 3000 } else { 20 };
                    let value = vec![rng.u8(..); rng.usize(..longest)];
                    let is_new = model.insert(key.clone(), value.clone()).is_none();
                    assert_eq!(map.insert(&key, value), is_new, "seed {seed}");
                } else {
                    assert_eq!(map.remove(&key), model.remove(&key), "seed {seed}");
                }
                assert_eq!(map.get(&key), model.get(&key).map(Vec::as_slice), "seed {seed}");
                if step % 50 == 0 {
                    let expected = Vec::from_iter(model.clone().split_off(&key));
                    assert_eq!(rows_from(&map, &key), expected, "seed {seed}");
                }
            }
            assert!(model.into_iter().all(|(key, value)| map.remove(&key) == Some(value)));
            assert_eq!(map.footprint(), 0, "seed {seed}");
        }
    }

    #[test]
    fn a_map_that_has_lost_most_of_its_rows_is_still_compact() {
        let key = |number: usize| format!("{}-{number}", "a long name ".repeat(10)).into_bytes();
        let mut map = PackedMap::default();
        (0..10_000).for_each(|number| _ = map.insert(&key(number), vec![0; 20]));
        assert!(map.footprint() < 10_000 * 40, "{}", map.footprint());
        let gone = (0..10_000).filter(|number| number % 20 > 0);
        gone.for_each(|number| _ = map.remove(&key(number)));
        assert!(map.footprint() < 500 * 60, "{}", map.footprint());
    }
}
