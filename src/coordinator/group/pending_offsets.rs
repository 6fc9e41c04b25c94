//! The offsets that open transactions have committed for one group, until their markers come.
//!
//! Of two commits for a partition, the later in the log counts, whichever is decided first, because
//! that is the one that compaction keeps. If producer 1 writes offset 10 and then producer 2 writes
//! 20, and both commit, the offset is 20 even if the marker of producer 1 comes last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::throughput::ConsumerId;
use crate::base::{Offset, Uuid};
use crate::catalog::Snapshot;
use crate::kafka::format::transaction::Decision;
use crate::kafka::protocol::group_records::CommitValue;

/// An offset that is committed for one partition.
pub struct Commit {
    pub topic: Arc<str>,
    pub partition: i32,
    pub value: CommitValue,
    pub circumstances: Circumstances,
}

impl Commit {
    /// Whether its topic has been deleted. The id, which old records lack, tells a topic from a later
    /// one of the same name.
    pub fn is_orphan(&self, catalog: &Snapshot) -> bool {
        let id = self.value.topic_id.filter(|id| *id != Uuid::ZERO);
        catalog.topic(&self.topic).is_none_or(|topic| id.is_some_and(|id| id != topic.id))
    }
}

/// What is known of a commit only in memory, for the cause of the group's lag.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    /// The connection or the producer that sent it, if that was no member.
    pub standalone: Option<ConsumerId>,
    /// Where the log ended, if only markers and aborted records followed the offset. Otherwise 0.
    pub markers_end: Offset,
}

/// What a pending offset takes, besides its metadata.
pub const PENDING_BYTES: usize = 320;

/// A topic's name and a partition.
type Place = (Arc<str>, i32);

#[derive(Default)]
pub struct PendingOffsets {
    /// Each partition's offsets, with their producers' ids, in the order of the log.
    queues: BTreeMap<Place, Vec<(i64, Commit)>>,
    /// The partitions of each producer's offsets, so that a marker visits only its own.
    by_producer: BTreeMap<i64, BTreeSet<Place>>,
    count: usize,
    metadata_bytes: usize,
}

impl PendingOffsets {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Each offset counts the group's id too, since the tombstone that deletes it would hold the id.
    pub fn footprint(&self, group_id: &str) -> usize {
        self.count * (PENDING_BYTES + group_id.len()) + self.metadata_bytes
    }

    pub fn contains(&self, topic: &str, partition: i32) -> bool {
        !self.is_empty() && self.queues.contains_key(&(topic.into(), partition))
    }

    pub fn producers(&self) -> impl Iterator<Item = i64> {
        self.by_producer.keys().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Commit> {
        self.queues.values().flatten().map(|(_, commit)| commit)
    }

    pub fn add(&mut self, producer_id: i64, commit: Commit) {
        let place = (commit.topic.clone(), commit.partition);
        self.take(&place, |other| other == producer_id);
        self.count += 1;
        self.metadata_bytes += commit.value.metadata.len();
        self.by_producer.entry(producer_id).or_default().insert(place.clone());
        let queue = self.queues.entry(place).or_insert_with(|| Vec::with_capacity(1));
        queue.push((producer_id, commit));
    }

    /// Drops a partition's pending offsets, and returns whether it had any.
    pub fn remove(&mut self, topic: &str, partition: i32) -> bool {
        !self.is_empty() && self.take(&(topic.into(), partition), |_| true).is_some()
    }

    /// Ends a producer's transaction, and returns the offsets that now take effect.
    pub fn complete(&mut self, producer_id: i64, decision: Decision) -> Vec<Commit> {
        let is_commit = decision == Decision::Commit;
        let mut committed = Vec::new();
        for place in self.by_producer.remove(&producer_id).unwrap_or_default() {
            // A commit overrides the offsets before it.
            let mut overrides = is_commit;
            let own = self.take(&place, |other| {
                overrides &= other != producer_id;
                overrides || other == producer_id
            });
            committed.extend(own.filter(|_| is_commit));
        }
        committed
    }

    /// Removes those of a partition's offsets whose producers pass `test`, and returns the last.
    fn take(&mut self, place: &Place, mut test: impl FnMut(i64) -> bool) -> Option<Commit> {
        let queue = self.queues.get_mut(place)?;
        let mut last = None;
        for (producer_id, commit) in queue.extract_if(.., |(producer_id, _)| test(*producer_id)) {
            self.count -= 1;
            self.metadata_bytes -= commit.value.metadata.len();
            if let Some(places) = self.by_producer.get_mut(&producer_id)
                && places.remove(place)
                && places.is_empty()
            {
                self.by_producer.remove(&producer_id);
            }
            last = Some(commit);
        }
        if queue.is_empty() {
            self.queues.remove(place);
        }
        last
    }
}
