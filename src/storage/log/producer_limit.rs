//! The last limit on producers, which keeps clients that never reuse one from filling the memory.
//!
//! It counts pairs of a producer and a partition, for each topic and over all shards. A topic may
//! have seven times as many as are still free, so a topic that runs into its limit always leaves room
//! for the others. With the default 256 MiB of one shard, there is room for 3,355,443 pairs:
//!
//! | Topic that is flooded | Stops at | Then free |
//! |---|---|---|
//! | The first | 2,936,013 | 419,430 |
//! | The second | 367,002 | 52,428 |
//! | The third | 45,875 | 6,553 |
//!
//! Even when nothing is free, every partition takes its first few producers.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::base::Uuid;

/// A pair takes about half of this, so producers may fill about half of the memory.
const MEMORY_PER_PAIR: usize = 80;
const TIMES_WHAT_IS_FREE: usize = 7;
/// A partition takes this many producers in any case.
const ALWAYS_TAKEN: usize = 16;

/// All shards share it. Only a batch of a producer that is new to its partition, expiry and
/// deletion take its lock.
#[derive(Default)]
pub struct ProducerLimit(Mutex<Pairs>);

#[derive(Default)]
struct Pairs {
    total: usize,
    by_topic: FxHashMap<Uuid, usize>,
}

impl ProducerLimit {
    /// How many pairs there is room for, if the whole broker has `memory_bytes`.
    pub fn most_pairs(memory_bytes: usize) -> usize {
        memory_bytes / MEMORY_PER_PAIR
    }

    /// Checks that a partition of `topic`, which has `producers`, may take another. If not, this
    /// gives the topic's pairs.
    pub fn check(&self, topic: Uuid, producers: usize, most_pairs: usize) -> Result<(), usize> {
        if producers < ALWAYS_TAKEN {
            return Ok(());
        }
        let pairs = self.pairs();
        let free = most_pairs.saturating_sub(pairs.total);
        let of_topic = pairs.by_topic.get(&topic).copied().unwrap_or(0);
        if of_topic < TIMES_WHAT_IS_FREE * free { Ok(()) } else { Err(of_topic) }
    }

    /// Notes that a partition of `topic` has gone from `before` producers to `after`.
    pub fn update(&self, topic: Uuid, before: usize, after: usize) {
        let Pairs { total, by_topic } = &mut *self.pairs();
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
