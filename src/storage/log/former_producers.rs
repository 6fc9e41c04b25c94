//! The producers that had written to partitions that have since been deleted.
//!
//! A client does not notice that its topic has been deleted and created again, and goes on with its
//! sequence. A partition that has never held a record would take that for a batch that has overtaken
//! the first, and librdkafka gives up for good on the refusal. So a deleted partition's producers are
//! kept until they would have expired, in memory only. All shards share them, since the new
//! partition may be on any.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::producers::Producers;
use crate::base::Timestamp;
use crate::base::memory::{Budget, Charge};
use crate::kafka::format::batch::Producer;

/// About what the two collections take for a deletion, apart from its name.
const BYTES_EACH: usize = 256;

/// Only a deletion, expiry, and a batch that would otherwise be refused take its lock.
#[derive(Default)]
pub struct FormerProducers(Mutex<Deletions>);

#[derive(Default)]
struct Deletions {
    /// The producers of each partition that has had this name, the latest last.
    by_name: HashMap<Arc<str>, VecDeque<Producers>>,
    /// The oldest first.
    in_order: VecDeque<Deletion>,
    bytes: usize,
}

struct Deletion {
    name: Arc<str>,
    time: Timestamp,
    bytes: usize,
    _charge: Charge,
}

impl FormerProducers {
    /// Keeps the producers of the partition with this name, which has been deleted. Earlier
    /// deletions are forgotten while all together take more than `most_bytes`.
    pub fn remember(
        &self,
        name: &str,
        producers: &Producers,
        now: Timestamp,
        budget: &Arc<Budget>,
        most_bytes: usize,
    ) {
        if producers.count() == 0 {
            return;
        }
        let name = Arc::<str>::from(name);
        let bytes = BYTES_EACH + name.len() + producers.bytes();
        let producers = producers.clone();
        let mut deletions = self.deletions();
        deletions.bytes += bytes;
        while deletions.bytes > most_bytes && deletions.forget_oldest_if(|_| true) {}
        deletions.by_name.entry(name.clone()).or_default().push_back(producers);
        let deletion = Deletion { name, time: now, bytes, _charge: budget.charge(bytes) };
        deletions.in_order.push_back(deletion);
    }

    /// Whether a deleted partition with this name had every batch that comes before this one of the
    /// producer's.
    pub fn continues(&self, name: &str, producer: Producer) -> bool {
        let deletions = self.deletions();
        let mut latest_first = deletions.by_name.get(name).into_iter().flatten().rev();
        latest_first.find_map(|former| former.has_batches_before(producer)).unwrap_or(false)
    }

    /// Forgets the partitions whose time of deletion `is_silent`.
    pub fn forget_silent(&self, is_silent: impl Fn(Timestamp) -> bool) {
        let mut deletions = self.deletions();
        while deletions.forget_oldest_if(&is_silent) {}
    }

    fn deletions(&self) -> MutexGuard<'_, Deletions> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Deletions {
    /// Forgets the oldest deletion if its time `is_due`. Says whether it has.
    fn forget_oldest_if(&mut self, is_due: impl Fn(Timestamp) -> bool) -> bool {
        let Some(oldest) = self.in_order.pop_front_if(|oldest| is_due(oldest.time)) else {
            return false;
        };
        self.bytes -= oldest.bytes;
        let namesakes = self.by_name.get_mut(&oldest.name).expect("a deletion has its producers");
        namesakes.pop_front();
        if namesakes.is_empty() {
            self.by_name.remove(&oldest.name);
        }
        true
    }
}
