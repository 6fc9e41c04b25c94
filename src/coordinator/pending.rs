//! The offsets that transactions have committed for one group, until their markers come.
//!
//! Of two commits for a partition, the later in the log counts, whichever is decided first. That is
//! the one that compaction keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::kafka::format::transaction::Decision;
use crate::kafka::protocol::group_records::CommitValue;

/// A partition's offsets, with their producers' ids, in the order of the log.
type Queue = Vec<(i64, CommitValue)>;

#[derive(Default)]
pub struct Pending {
    queues: BTreeMap<(Arc<str>, i32), Queue>,
    count: usize,
    /// Of their metadata and their topics' names.
    text_bytes: usize,
}

impl Pending {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    pub fn has(&self, topic: &str, partition: i32) -> bool {
        self.count > 0 && self.queues.contains_key(&(topic.into(), partition))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, i32, &CommitValue)> {
        let queues = self.queues.iter();
        queues.flat_map(|((topic, at), queue)| queue.iter().map(move |(_, it)| (topic, *at, it)))
    }

    pub fn producers(&self) -> impl Iterator<Item = i64> {
        self.queues.values().flatten().map(|(producer_id, _)| *producer_id)
    }

    pub fn add(&mut self, producer_id: i64, topic: Arc<str>, partition: i32, value: CommitValue) {
        let mut queue = self.take(&topic, partition);
        queue.retain(|(other, _)| *other != producer_id);
        queue.push((producer_id, value));
        self.put(topic, partition, queue);
    }

    /// Tells if there were any.
    pub fn forget(&mut self, topic: &str, partition: i32) -> bool {
        self.count > 0 && !self.take(topic, partition).is_empty()
    }

    /// Gives the offsets that now count.
    pub fn settle(
        &mut self,
        producer_id: i64,
        decision: Decision,
    ) -> Vec<(Arc<str>, i32, CommitValue)> {
        let own = self.queues.iter().filter_map(|(key, queue)| {
            Some((key.clone(), queue.iter().position(|(id, _)| *id == producer_id)?))
        });
        let mut committed = Vec::new();
        for ((topic, partition), place) in Vec::from_iter(own) {
            let mut queue = self.take(&topic, partition);
            let (_, value) = queue.remove(place);
            if decision == Decision::Commit {
                queue.drain(..place);
                committed.push((topic.clone(), partition, value));
            }
            self.put(topic, partition, queue);
        }
        committed
    }

    fn take(&mut self, topic: &str, partition: i32) -> Vec<(i64, CommitValue)> {
        let queue = self.queues.remove(&(topic.into(), partition)).unwrap_or_default();
        self.count -= queue.len();
        self.text_bytes -= text_bytes(topic, &queue);
        queue
    }

    fn put(&mut self, topic: Arc<str>, partition: i32, queue: Vec<(i64, CommitValue)>) {
        self.count += queue.len();
        self.text_bytes += text_bytes(&topic, &queue);
        self.queues.extend((!queue.is_empty()).then_some(((topic, partition), queue)));
    }
}

fn text_bytes(topic: &str, queue: &[(i64, CommitValue)]) -> usize {
    queue.iter().map(|(_, value)| topic.len() + value.metadata.len()).sum()
}
