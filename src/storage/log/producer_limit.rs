//! The last limit on producers, which keeps clients that never reuse one from filling the memory.
//!
//! It counts pairs of a producer and a partition over all shards: those that each topic has, and
//! those that each client has lately added. Both are compared with the pairs that are still free, so
//! whoever is refused leaves room for the others. The default 256 MiB of one shard have room for
//! 3,355,443 pairs:
//!
//! | A new pair is refused if | For example |
//! |---|---|
//! | Its client has added 7 times what is free | A job that floods any topics stops at 2,936,013 |
//! | Its topic has 7 times what is free, and its client has added an eighth of what is free | Another client can then add 46,604 to the flooded topic, or 367,002 to others |
//! | Its topic has 31 times what is free | A flood from thousands of addresses stops at 3,250,586 |
//!
//! Even when nothing is free, every partition takes its first few producers.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::base::Uuid;

/// A pair takes about half of this, so producers may fill about half of the memory.
const MEMORY_PER_PAIR: usize = 80;
/// Whoever has this many times what is free has most of the pairs.
const LARGE_FACTOR: usize = 7;
/// No topic may have more than this many times what is free.
const TOPIC_FACTOR: usize = 31;
/// In a topic that has most of the pairs, a client may add this part of what is free.
const CROWDED_DIVISOR: usize = 8;
/// A partition takes this many producers in any case.
const ALWAYS_TAKEN: usize = 16;
/// Clients are told apart by this many values of a hash, which bounds the memory for counting.
const CLIENT_KEYS: u64 = 4096;

/// Stands for a client: a user at an address, with a client id. The default is the broker itself.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ClientKey(u16);

impl ClientKey {
    /// Digits in the client id do not count, since Java numbers each new producer.
    pub fn new(user: Option<&[u8]>, address: IpAddr, client_id: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        (user, address).hash(&mut hasher);
        client_id.split(u8::is_ascii_digit).for_each(|part| hasher.write(part));
        Self((1 + hasher.finish() % CLIENT_KEYS) as u16)
    }
}

/// A producer that is new to a partition.
pub struct NewPair {
    pub topic: Uuid,
    pub client: ClientKey,
    /// How many producers the partition has.
    pub producers: usize,
    /// The time, in units of `producer.id.expiration.ms`.
    pub period: i64,
}

/// All shards share it. Only a batch of a producer that is new to its partition, expiry and
/// deletion take its lock.
#[derive(Default)]
pub struct ProducerLimit(Mutex<Pairs>);

#[derive(Default)]
struct Pairs {
    total: usize,
    by_topic: FxHashMap<Uuid, usize>,
    /// A pair does not record its client. So this has what each client has added in `period` and in
    /// the one before. What it has abandoned earlier than that has expired.
    added: [FxHashMap<ClientKey, usize>; 2],
    period: i64,
}

impl ProducerLimit {
    /// How many pairs there is room for, if the whole broker has `memory_bytes`.
    pub fn most_pairs(memory_bytes: usize) -> usize {
        memory_bytes / MEMORY_PER_PAIR
    }

    /// Says whether the pair may be added, and if so counts it against its client.
    pub fn admit(&self, pair: NewPair, most_pairs: usize) -> bool {
        let mut pairs = self.pairs();
        pairs.enter_period(pair.period);
        let free = most_pairs.saturating_sub(pairs.total);
        let of_topic = pairs.by_topic.get(&pair.topic).copied().unwrap_or(0);
        let of_client: usize = pairs.added.iter().filter_map(|added| added.get(&pair.client)).sum();
        let has_room = if of_topic < LARGE_FACTOR * free {
            of_client < LARGE_FACTOR * free
        } else {
            of_client * CROWDED_DIVISOR < free && of_topic < TOPIC_FACTOR * free
        };
        let is_admitted = has_room || pair.producers < ALWAYS_TAKEN;
        if is_admitted {
            *pairs.added[0].entry(pair.client).or_default() += 1;
        }
        is_admitted
    }

    /// Notes that a partition of `topic` has gone from `before` producers to `after`.
    pub fn update(&self, topic: Uuid, before: usize, after: usize) {
        let Pairs { total, by_topic, .. } = &mut *self.pairs();
        *total = *total + after - before;
        let of_topic = by_topic.entry(topic).or_default();
        *of_topic = *of_topic + after - before;
        if *of_topic == 0 {
            by_topic.remove(&topic);
        }
    }

    fn pairs(&self) -> MutexGuard<'_, Pairs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Pairs {
    fn enter_period(&mut self, period: i64) {
        let step = period - self.period;
        // Another shard may have read the clock a moment later, and come here first.
        if !(-1..=0).contains(&step) {
            let [latest, _] = std::mem::take(&mut self.added);
            if step == 1 {
                self.added[1] = latest;
            }
            self.period = period;
        }
    }
}
