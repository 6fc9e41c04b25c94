//! Who holds a coordinator's memory, so that a job that makes up ids without end is refused while
//! there is still room for everyone else.
//!
//! The log does not say who created an id, but names do: a job's ids differ only in their numbers.
//! `orders-sink-3-1041` and `orders-sink-0-77` are of one *family*. A family may grow while it holds
//! less than seven times the memory that is free. So one alone stops at 7/8 of the limit, and a
//! second could still take 7/8 of the rest. Names spread evenly over the coordinators, so each takes
//! a family's share of its own rows for that family's share of the whole.
//!
//! Names of random letters form no family. So a client, which is a user at an address, is held to a
//! like rule by the ids that it has created since the coordinator was loaded. That rule applies only
//! from 31/32 on, because applications often share a user and an address.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::memory::{Headroom, long_id_bytes};

/// How many times the free memory a family may hold, and a client.
const FAMILY_FACTOR: f64 = 7.0;
const CLIENT_FACTOR: f64 = 31.0;
/// A client that has created fewer ids than this here is not the one that has filled its family.
const FEW_IDS: usize = 4;
/// A client's ids are taken for a share of at least this many, or the first would be the whole.
const MIN_CREATED: usize = 64;
/// Claimants are told apart by this many values of a hash, which bounds the memory for counting.
const BUCKETS: u64 = 1024;

/// A family of names, or a client.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claimant(u16);

#[derive(Default)]
pub struct Claims {
    /// The rows that each family has: one for each id, and one for each offset.
    rows: Shares,
    /// The ids that each client has created.
    created: Shares,
    long_id_bytes: usize,
}

#[derive(Default)]
struct Shares {
    by_claimant: BTreeMap<Claimant, usize>,
    total: usize,
}

impl Claimant {
    pub fn new(identity: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        identity.hash(&mut hasher);
        Self((hasher.finish() % BUCKETS) as u16)
    }

    /// The family of a name is its words, without numbers, UUIDs and hashes.
    fn family_of(name: &str) -> Self {
        let parts = name.split(|letter: char| !letter.is_alphanumeric());
        let words = parts.filter(|part| !part.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let words = words.map(|word| word.trim_end_matches(char::is_numeric));
        Self::new(String::from_iter(words.filter(|word| !word.contains(char::is_numeric))))
    }
}

impl Claims {
    /// The sum of [`long_id_bytes`] over the rows.
    pub fn long_id_bytes(&self) -> usize {
        self.long_id_bytes
    }

    pub fn add_row(&mut self, name: &str) {
        self.long_id_bytes += long_id_bytes(name);
        self.rows.add(Claimant::family_of(name));
    }

    pub fn remove_row(&mut self, name: &str) {
        *self.rows.by_claimant.entry(Claimant::family_of(name)).or_default() -= 1;
        self.rows.total -= 1;
        self.long_id_bytes -= long_id_bytes(name);
    }

    pub fn note_creation(&mut self, client: Claimant) {
        self.created.add(client);
    }

    /// What is left of `headroom` for a request of `client` about the id `name`.
    pub fn narrow(&self, mut headroom: Headroom, name: &str, client: Claimant) -> Headroom {
        if headroom.scarcity < FAMILY_FACTOR {
            return headroom;
        }
        let holds = |count: usize, total: usize| headroom.scarcity * count as f64 / total as f64;
        let rows = self.rows.of(Claimant::family_of(name));
        let created = self.created.of(client);
        if created >= FEW_IDS && holds(rows, self.rows.total.max(1)) >= FAMILY_FACTOR {
            headroom.allows_new_id = false;
            headroom.for_new = 0;
        } else if holds(created, self.created.total.max(MIN_CREATED)) >= CLIENT_FACTOR {
            headroom.allows_new_id = false;
        }
        headroom
    }
}

impl Shares {
    fn add(&mut self, claimant: Claimant) {
        *self.by_claimant.entry(claimant).or_default() += 1;
        self.total += 1;
    }

    fn of(&self, claimant: Claimant) -> usize {
        self.by_claimant.get(&claimant).copied().unwrap_or(0)
    }
}

#[test]
fn names_that_differ_only_in_numbers_and_hashes_are_one_family() {
    let families = [
        ["orders-sink-3-1041", "orders-sink-0-77"],
        ["billing-sink-3-1041", "billing-sink-0-77"],
        ["console-consumer-4711", "console-consumer-9"],
        ["job17", "job4"],
        ["app-0b9c4f1e-abcd-4e0f-9a3b-1c2d3e4f5a6b", "app-77d1e2aa-1f00-4bad-beef-000000000001"],
        ["Sink: Unnamed-7df19f87deec56801288-12", "Sink: Unnamed-cbc357ccb763df2852fe-3"],
    ];
    let families = families.map(|names| names.map(Claimant::family_of));
    assert!(families.iter().all(|[first, second]| first == second));
    assert_eq!(BTreeMap::from_iter(families.map(|[first, _]| (first, ()))).len(), families.len());
}
