//! One group's committed offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Room;
use super::context::{CoordinatorContext, GroupContext};
use super::limits::{ENTRY_BYTES, MAX_COMMIT_BYTES, TOPIC_BYTES};
use super::losses::Losses;
use super::pace::Step;
use super::pending::Pending;
use crate::base::{Offset, PartitionId, Timestamp, Uuid};
use crate::catalog::Snapshot;
use crate::kafka::format::transaction::{Decision, Identity};
use crate::kafka::protocol::group_records::*;
use crate::kafka::protocol::messages::commits::*;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::{ErrorCode, Versioned};

#[derive(Default)]
pub struct Commits {
    by_topic: BTreeMap<Arc<str>, BTreeMap<i32, CommitValue>>,
    count: usize,
    /// Of their metadata and their topics' names.
    text_bytes: usize,
    pub pending: Pending,
    pub losses: Losses,
}

/// An OffsetCommit, sorted into what may be stored and the answer if it is.
pub struct Proposal {
    pub commits: Vec<(Arc<str>, i32, CommitValue)>,
    /// The same, as the planner sees them.
    pub steps: Vec<Step>,
    /// The producer whose transaction they are in, if any.
    pub producer: Option<Identity>,
    response: OffsetCommitResponse,
}

impl Proposal {
    pub fn new(
        scene: CoordinatorContext<'_>,
        topics: Vec<TopicCommit>,
        retention_ms: i64,
        producer: Option<Identity>,
    ) -> Self {
        let expires = match retention_ms {
            -1 => Timestamp::NONE,
            retention_ms => Timestamp(scene.time.0.saturating_add(retention_ms)),
        };
        let (mut commits, mut steps) = (Vec::new(), Vec::new());
        let answer = |TopicCommit { name, partitions }| {
            let topic = scene.catalog.topic(&name);
            let mut propose = |PartitionCommit { index, offset, leader_epoch, metadata }| {
                let found = topic.and_then(|topic| Some((topic, topic.partition(index)?)));
                let (topic, partition) = found.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
                let metadata: String = Option::unwrap_or_default(metadata);
                if metadata.encode_utf16().count() > scene.config.max_commit_metadata {
                    return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
                }
                let (time, topic_id) = (scene.time, Some(topic.id));
                let value = CommitValue { offset, leader_epoch, metadata, time, expires, topic_id };
                commits.push((topic.name.clone(), index, value));
                let (id, bounds) = (PartitionId { topic: topic.id, index }, partition.bounds());
                steps.extend((offset.0 >= 0).then_some(Step { partition: id, offset, bounds }));
                Ok(())
            };
            let partitions = Vec::into_iter(partitions).map(|it: PartitionCommit| PartitionError {
                index: it.index,
                error: propose(it).err().unwrap_or_default(),
            });
            TopicErrors { partitions: partitions.collect(), name }
        };
        let topics = topics.into_iter().map(answer).collect();
        Self {
            commits,
            steps,
            producer,
            response: OffsetCommitResponse { topics, ..Default::default() },
        }
    }

    /// As in Kafka, the error replaces all but that of a partition which does not exist.
    pub fn refuse(mut self, error: ErrorCode) -> OffsetCommitResponse {
        let partitions = self.response.topics.iter_mut().flat_map(|it| &mut it.partitions);
        let known = partitions.filter(|it| it.error != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        known.for_each(|it| it.error = error);
        self.response
    }
}

impl Commits {
    pub fn is_empty(&self) -> bool {
        self.count + self.pending.count() == 0
    }

    /// Each counts the group's name, which the record that deletes it will hold.
    pub fn footprint(&self, group: &str) -> usize {
        (self.count + self.pending.count()) * (ENTRY_BYTES + group.len())
            + self.pending.text_bytes()
            + self.by_topic.len() * TOPIC_BYTES
            + self.text_bytes
    }

    /// An offset that the group already has can be moved even when there is no room.
    pub fn accept(
        &mut self,
        turn: &mut GroupContext<'_>,
        proposal: Proposal,
    ) -> OffsetCommitResponse {
        let (group, Room { for_newcomers, for_growth, .. }) = (turn.group, turn.scene.room);
        let size = |topic: &str, it: &CommitValue| {
            ENTRY_BYTES + group.len() + topic.len() + it.metadata.len()
        };
        if proposal.commits.iter().map(|(topic, _, it)| size(topic, it)).sum::<usize>()
            > MAX_COMMIT_BYTES
        {
            return proposal.refuse(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
        }
        let Proposal { commits, mut response, producer, .. } = proposal;
        let answers = response.topics.iter_mut().flat_map(|it| &mut it.partitions);
        let (before, mut transactional) = (self.footprint(group), Vec::new());
        for ((topic, partition, value), answer) in
            commits.into_iter().zip(answers.filter(|it| !it.error.is_error()))
        {
            let had = self.get(&topic, partition).map(|old| size(&topic, old));
            let replaced = had.filter(|_| producer.is_none());
            let growth = size(&topic, &value).saturating_sub(replaced.unwrap_or(0));
            let room = if had.is_some() { for_growth } else { for_newcomers };
            if growth > 0 && self.footprint(group) + growth > before + room {
                answer.error = ErrorCode::INVALID_COMMIT_OFFSET_SIZE;
                continue;
            }
            let version = match value.expires {
                Timestamp::NONE => COMMIT_VERSION,
                _ => EXPIRING_COMMIT_VERSION,
            };
            let encoded = Some(value.encode(version));
            match producer {
                Some(_) => transactional.push((turn.commit_key(&topic, partition), encoded)),
                None => {
                    turn.store_commit(&topic, partition, encoded);
                    self.note_move(turn.scene.catalog, &topic, partition, Some(value.offset));
                }
            }
            self.insert(producer.map(|it| it.id), topic, partition, value);
        }
        if let Some(producer) = producer.filter(|_| !transactional.is_empty()) {
            turn.store_in_transaction(producer, &transactional);
        }
        response
    }

    /// With a producer's id, it counts only once that producer's transaction has committed.
    pub fn insert(
        &mut self,
        producer_id: Option<i64>,
        topic: Arc<str>,
        partition: i32,
        value: CommitValue,
    ) {
        match producer_id {
            Some(id) => self.pending.add(id, topic, partition, value),
            None => {
                self.pending.forget(&topic, partition);
                self.put(topic, partition, value);
            }
        }
    }

    pub fn settle(&mut self, catalog: &Snapshot, producer_id: i64, decision: Decision) {
        for (topic, partition, value) in self.pending.settle(producer_id, decision) {
            self.note_move(catalog, &topic, partition, Some(value.offset));
            self.put(topic, partition, value);
        }
    }

    /// Comes before the offset is changed or deleted.
    fn note_move(&mut self, catalog: &Snapshot, topic: &str, partition: i32, to: Option<Offset>) {
        let from = self.get(topic, partition).map(|it| it.offset);
        self.losses.note_move(catalog, topic, partition, from, to);
    }

    fn put(&mut self, topic: Arc<str>, partition: i32, value: CommitValue) {
        let name_bytes = topic.len();
        self.count += 1;
        self.text_bytes += name_bytes + value.metadata.len();
        if let Some(old) = self.by_topic.entry(topic).or_default().insert(partition, value) {
            self.count -= 1;
            self.text_bytes -= name_bytes + old.metadata.len();
        }
    }

    /// Tells if there was one.
    pub fn forget(&mut self, topic: &str, partition: i32) -> bool {
        let was_pending = self.pending.forget(topic, partition);
        let Some(partitions) = self.by_topic.get_mut(topic) else { return was_pending };
        let Some(old) = partitions.remove(&partition) else { return was_pending };
        if partitions.is_empty() {
            self.by_topic.remove(topic);
            self.losses.forget(topic);
        }
        self.count -= 1;
        self.text_bytes -= topic.len() + old.metadata.len();
        true
    }

    pub fn delete(&mut self, turn: &mut GroupContext<'_>, topic: &str, partition: i32) {
        self.note_move(turn.scene.catalog, topic, partition, None);
        if self.forget(topic, partition) {
            turn.store_commit(topic, partition, None);
        }
    }

    pub fn count_where(&self, test: impl Fn(&str, &CommitValue) -> bool) -> usize {
        self.iter().filter(|(topic, _, value)| test(topic, value)).count()
    }

    /// Commits the same offsets again, with today's date.
    pub fn renew_where(
        &mut self,
        turn: &mut GroupContext<'_>,
        test: impl Fn(&str, &CommitValue) -> bool,
    ) {
        // A later commit would override one that is waiting in a transaction.
        if self.pending.count() > 0 {
            return;
        }
        for (topic, partitions) in &mut self.by_topic {
            for (partition, value) in partitions {
                if value.expires == Timestamp::NONE && test(topic, value) {
                    value.time = turn.scene.time;
                    turn.renew_commit(topic, *partition, value.encode(COMMIT_VERSION));
                }
            }
        }
    }

    pub fn delete_where(
        &mut self,
        turn: &mut GroupContext<'_>,
        test: impl Fn(&str, &CommitValue) -> bool,
    ) {
        let doomed =
            self.iter().chain(self.pending.iter()).filter(|(topic, _, value)| test(topic, value));
        let doomed: Vec<_> =
            doomed.map(|(topic, partition, _)| (topic.clone(), partition)).collect();
        doomed.into_iter().for_each(|(topic, partition)| self.delete(turn, &topic, partition));
    }

    /// The id tells a topic from a later one of the same name.
    pub fn delete_orphans(&mut self, turn: &mut GroupContext<'_>) {
        let catalog: &Snapshot = turn.scene.catalog;
        self.delete_where(turn, |name, value| {
            let id = value.topic_id.filter(|id| *id != Uuid::ZERO);
            catalog.topic(name).is_none_or(|topic| id.is_some_and(|id| id != topic.id))
        });
    }

    /// `None` asks for all. A partition is answered once, however often it is named.
    pub fn fetch(
        &self,
        asked: Option<Vec<TopicPartitions>>,
        must_be_stable: bool,
    ) -> Vec<CommittedTopic> {
        let describe = |topic: &str, index, value: Option<&CommitValue>| match value {
            _ if must_be_stable && self.pending.has(topic, index) => CommittedPartition {
                index,
                error: ErrorCode::UNSTABLE_OFFSET_COMMIT,
                ..Default::default()
            },
            None => CommittedPartition { index, ..Default::default() },
            Some(value) => CommittedPartition {
                index,
                offset: value.offset,
                leader_epoch: value.leader_epoch,
                metadata: Some(value.metadata.clone()),
                ..Default::default()
            },
        };
        let Some(asked) = asked else {
            let topics = self.by_topic.iter().map(|(name, values)| CommittedTopic {
                name: name.to_string(),
                partitions: values
                    .iter()
                    .map(|(&index, it)| describe(name, index, Some(it)))
                    .collect(),
            });
            return topics.collect();
        };
        let mut told = BTreeSet::new();
        let topics = asked.into_iter().map(|TopicPartitions { name, partitions }| {
            let (key, values) = self.by_topic.get_key_value(name.as_str()).unzip();
            let partitions = partitions.into_iter().filter_map(|index| {
                let value = values.and_then(|values| values.get(&index));
                (value.is_none() || told.insert((key, index)))
                    .then(|| describe(&name, index, value))
            });
            CommittedTopic { partitions: partitions.collect(), name }
        });
        topics.collect()
    }

    pub fn offsets(&self) -> impl Iterator<Item = (&Arc<str>, i32, Offset)> {
        self.iter().map(|(topic, partition, value)| (topic, partition, value.offset))
    }

    fn get(&self, topic: &str, partition: i32) -> Option<&CommitValue> {
        self.by_topic.get(topic)?.get(&partition)
    }

    fn iter(&self) -> impl Iterator<Item = (&Arc<str>, i32, &CommitValue)> {
        let topics = self.by_topic.iter();
        topics.flat_map(|(topic, values)| values.iter().map(move |(&at, value)| (topic, at, value)))
    }
}
