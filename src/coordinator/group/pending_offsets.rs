//! The offsets that open transactions have committed for one group, until their markers come.
//!
//! Of two commits for a partition, the later in the log counts, whichever is decided first, because
//! that is the one that compaction keeps. If producer 1 writes offset 10 and then producer 2 writes
//! 20, and both commit, the offset is 20 even if the marker of producer 1 comes last.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::throughput::ConsumerId;
use crate::base::Offset;
use crate::kafka::format::transaction::Decision;
use crate::kafka::protocol::group_records::CommitValue;

/// An offset that is committed for one partition.
pub struct Commit {
    pub topic: Arc<str>,
    pub partition: i32,
    pub value: CommitValue,
    pub circumstances: Circumstances,
}

/// What is known of a commit only in memory, for the cause of the group's lag.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    /// The connection or the producer that sent it, if that was no member.
    pub standalone: Option<ConsumerId>,
    /// Where the log ended, if only markers and aborted records followed the offset. Otherwise 0.
    pub markers_end: Offset,
}

/// One partition's pending offsets, each with its producer's id, in the order of the log.
type Queue = Vec<(i64, Commit)>;

#[derive(Default)]
pub struct PendingOffsets {
    queues: BTreeMap<(Arc<str>, i32), Queue>,
    count: usize,
    text_bytes: usize,
}

impl PendingOffsets {
    pub fn count(&self) -> usize {
        self.count
    }

    /// The length of the offsets' metadata and topic names.
    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    pub fn contains(&self, topic: &str, partition: i32) -> bool {
        self.count > 0 && self.queues.contains_key(&(topic.into(), partition))
    }

    /// Each offset, with its producer's id.
    pub fn iter(&self) -> impl Iterator<Item = &(i64, Commit)> {
        self.queues.values().flatten()
    }

    pub fn add(&mut self, producer_id: i64, commit: Commit) {
        self.edit((commit.topic.clone(), commit.partition), |queue| {
            queue.retain(|(other, _)| *other != producer_id);
            queue.push((producer_id, commit));
        });
    }

    /// Drops a partition's pending offsets, and returns whether it had any.
    pub fn remove(&mut self, topic: &str, partition: i32) -> bool {
        self.count > 0 && !self.edit((topic.into(), partition), std::mem::take).is_empty()
    }

    /// Ends a producer's transaction, and returns the offsets that now take effect.
    pub fn complete(&mut self, producer_id: i64, decision: Decision) -> Vec<Commit> {
        let own = self.queues.iter().filter_map(|(key, queue)| {
            Some((key.clone(), queue.iter().position(|(id, _)| *id == producer_id)?))
        });
        let mut committed = Vec::new();
        for (key, position) in Vec::from_iter(own) {
            self.edit(key, |queue| {
                let (_, commit) = queue.remove(position);
                if decision == Decision::Commit {
                    queue.drain(..position);
                    committed.push(commit);
                }
            });
        }
        committed
    }

    /// Changes one partition's queue, and keeps the totals right.
    fn edit<T>(&mut self, key: (Arc<str>, i32), change: impl FnOnce(&mut Queue) -> T) -> T {
        let text_bytes = |(_, commit): &(i64, Commit)| key.0.len() + commit.value.metadata.len();
        let mut queue = self.queues.remove(&key).unwrap_or_default();
        self.count -= queue.len();
        self.text_bytes -= queue.iter().map(text_bytes).sum::<usize>();
        let outcome = change(&mut queue);
        self.count += queue.len();
        self.text_bytes += queue.iter().map(text_bytes).sum::<usize>();
        self.queues.extend((!queue.is_empty()).then_some((key, queue)));
        outcome
    }
}
