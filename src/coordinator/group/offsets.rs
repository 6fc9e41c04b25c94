//! One group's committed offsets: committing, fetching and deleting them, and counting their
//! memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

use super::context::GroupContext;
use super::decisions::{self, Deleted};
use super::limits::{ENTRY_BYTES, MAX_COMMIT_BYTES, TOPIC_BYTES};
use super::lost_records::LostRecords;
use super::pending_offsets::{Circumstances, Commit, PendingOffsets};
use super::report::OffsetReport;
use super::throughput::{ConsumerId, ConsumerPosition};
use crate::base::{Offset, PartitionId, Timestamp, Uuid};
use crate::catalog::Snapshot;
use crate::coordinator::CoordinatorContext;
use crate::coordinator::lag::Progress;
use crate::coordinator::outbox::batch_of;
use crate::kafka::format::transaction::{Marker, ProducerIdentity};
use crate::kafka::protocol::group_records::*;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Versioned};

/// Like any negative offset, this says that nothing is committed.
const NO_OFFSET: Offset = Offset(-1);

#[derive(Default)]
pub struct Offsets {
    by_topic: BTreeMap<Arc<str>, BTreeMap<i32, Committed>>,
    /// The number of offsets in `by_topic`.
    count: usize,
    /// The length of those offsets' metadata and topic names.
    text_bytes: usize,
    pending: PendingOffsets,
    lost_records: LostRecords,
}

struct Committed {
    value: CommitValue,
    /// When the offset last changed.
    moved: Timestamp,
    circumstances: Circumstances,
}

/// How a commit reached the coordinator.
#[derive(Clone, Copy)]
pub struct CommitOrigin {
    /// The version of OffsetCommit whose rules apply.
    pub version: i16,
    /// Identifies a consumer that is not a member of the group.
    pub connection: ConsumerId,
    /// The producer whose transaction the offsets are in, if any.
    pub producer: Option<ProducerIdentity>,
}

/// The offsets of a request, after the checks that do not depend on the group.
pub struct ParsedCommit {
    pub origin: CommitOrigin,
    /// The valid offsets, in the request's order.
    pub commits: Vec<Commit>,
    /// Those of them that are not negative, as the planner needs them.
    pub positions: Vec<ConsumerPosition>,
    /// The response if all of `commits` are stored.
    response: Vec<TopicErrors>,
}

impl ParsedCommit {
    /// Takes the topics out of `request`.
    pub fn new(
        cx: CoordinatorContext<'_>,
        request: &mut OffsetCommitRequest,
        origin: CommitOrigin,
    ) -> Self {
        let expires = match request.retention_ms {
            -1 => Timestamp::NONE,
            retention_ms => Timestamp(cx.time.0.saturating_add(retention_ms)),
        };
        let standalone = (request.member_epoch < 0).then_some(origin.connection);
        let mut commits = Vec::new();
        let mut positions = Vec::new();
        let mut response = Vec::new();
        for TopicCommit { name, partitions } in request.topics.drain(..) {
            let topic = cx.catalog.topic(&name);
            let mut parse = |PartitionCommit { index, offset, leader_epoch, metadata }| {
                let found = topic.and_then(|topic| Some((topic, topic.partition(index)?.bounds())));
                let Some((topic, bounds)) = found else {
                    return ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
                };
                let metadata: String = Option::unwrap_or_default(metadata);
                if metadata.encode_utf16().count() > cx.config.groups.max_commit_metadata {
                    return ErrorCode::OFFSET_METADATA_TOO_LARGE;
                }
                let time = cx.time;
                let topic_id = Some(topic.id);
                let value = CommitValue { offset, leader_epoch, metadata, time, expires, topic_id };
                let has_read_all = offset >= bounds.records_end;
                let markers_end = if has_read_all { bounds.high_watermark } else { Offset(0) };
                let circumstances = Circumstances { standalone, markers_end };
                commits.push(Commit {
                    topic: topic.name.clone(),
                    partition: index,
                    value,
                    circumstances,
                });
                let partition = PartitionId { topic: topic.id, index };
                if offset.0 >= 0 {
                    positions.push(ConsumerPosition { partition, offset, bounds });
                }
                ErrorCode::NONE
            };
            let answer =
                |one: PartitionCommit| PartitionError { index: one.index, error: parse(one) };
            let partitions = partitions.into_iter().map(answer).collect();
            response.push(TopicErrors { name, partitions });
        }
        Self { origin, commits, positions, response }
    }

    /// As in Kafka, `error` is the answer for every partition that exists.
    pub fn refuse(mut self, error: ErrorCode) -> Vec<TopicErrors> {
        let answers = self.response.iter_mut().flat_map(|topic| &mut topic.partitions);
        let known = answers.filter(|answer| answer.error != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        known.for_each(|answer| answer.error = error);
        self.response
    }
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.count == 0 && !self.has_pending()
    }

    /// Whether an open transaction has offsets for the group.
    pub fn has_pending(&self) -> bool {
        self.pending.count() > 0
    }

    pub fn pending_producers(&self) -> impl Iterator<Item = i64> {
        self.pending.iter().map(|(producer_id, _)| *producer_id)
    }

    pub fn lost_records(&self) -> &LostRecords {
        &self.lost_records
    }

    /// Each offset counts the group's id too, since the tombstone that deletes it will hold the id.
    pub fn footprint(&self, group_id: &str) -> usize {
        let entries = (self.count + self.pending.count()) * (ENTRY_BYTES + group_id.len());
        entries + self.by_topic.len() * TOPIC_BYTES + self.text_bytes + self.pending.text_bytes()
    }

    /// Stores the offsets that fit, all in one batch. An offset that the group already has can be
    /// moved even when memory is full.
    pub fn commit(&mut self, cx: &mut GroupContext<'_>, parsed: ParsedCommit) -> Vec<TopicErrors> {
        let group_id = cx.group_id;
        let size = |topic: &str, value: &CommitValue| {
            ENTRY_BYTES + group_id.len() + topic.len() + value.metadata.len()
        };
        let sizes = parsed.commits.iter().map(|commit| size(&commit.topic, &commit.value));
        if sizes.sum::<usize>() > MAX_COMMIT_BYTES {
            return parsed.refuse(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
        }
        let ParsedCommit { commits, mut response, origin: CommitOrigin { producer, .. }, .. } =
            parsed;
        let answers = response.iter_mut().flat_map(|topic| &mut topic.partitions);
        let answers = answers.filter(|answer| !answer.error.is_error());
        let bytes_before = self.footprint(group_id);
        let mut transactional = Vec::new();
        for (commit, answer) in commits.into_iter().zip(answers) {
            let Commit { topic, partition, value, .. } = &commit;
            let old_size = self.get(topic, *partition).map(|old| size(topic, old));
            // A transaction's offset is kept beside the old one until its marker comes.
            let freed = old_size.filter(|_| producer.is_none()).unwrap_or(0);
            let growth = size(topic, value).saturating_sub(freed);
            let limit = bytes_before + cx.headroom.bytes(old_size.is_none());
            if growth > 0 && self.footprint(group_id) + growth > limit {
                answer.error = ErrorCode::INVALID_COMMIT_OFFSET_SIZE;
                continue;
            }
            let key = commit_key(group_id, topic, *partition);
            let is_expiring = value.expires != Timestamp::NONE;
            let version = if is_expiring { EXPIRING_COMMIT_VERSION } else { COMMIT_VERSION };
            if producer.is_some() {
                transactional.push((key, Some(value.encode(version))));
            } else {
                cx.outbox.store(key, Some(value.encode(version)));
                self.count_losses(cx.catalog, topic, *partition, value.offset);
            }
            self.insert(producer.map(|producer| producer.id), commit);
        }
        if let Some(producer) = producer.filter(|_| !transactional.is_empty()) {
            let batch = batch_of(&transactional, cx.time, producer.into());
            cx.outbox.store_transactional(batch.in_transaction());
        }
        response
    }

    /// Sets an offset in memory. With a producer's id, it waits for that producer's marker.
    pub fn insert(&mut self, producer_id: Option<i64>, commit: Commit) {
        if let Some(producer_id) = producer_id {
            return self.pending.add(producer_id, commit);
        }
        self.pending.remove(&commit.topic, commit.partition);
        self.put(commit);
    }

    pub fn apply_marker(&mut self, catalog: &Snapshot, marker: Marker) {
        for commit in self.pending.complete(marker.producer.id, marker.decision) {
            self.count_losses(catalog, &commit.topic, commit.partition, commit.value.offset);
            self.put(commit);
        }
    }

    /// Call this just before the partition's offset changes to `new`.
    fn count_losses(&mut self, catalog: &Snapshot, name: &str, index: i32, new: Offset) {
        if let Some(topic) = catalog.topic(name)
            && let Some(partition) = topic.partition(index)
        {
            let old = self.get(name, index).map_or(NO_OFFSET, |value| value.offset);
            self.lost_records.carry_over(&topic.name, partition.bounds(), old, new);
        }
    }

    fn put(&mut self, Commit { topic, partition, value, circumstances }: Commit) {
        let name_bytes = topic.len();
        self.count += 1;
        self.text_bytes += name_bytes + value.metadata.len();
        let partitions = self.by_topic.entry(topic).or_default();
        let same = partitions.get(&partition).filter(|old| old.value.offset == value.offset);
        let moved = same.map_or(value.time, |old| old.moved);
        if let Some(old) = partitions.insert(partition, Committed { value, moved, circumstances }) {
            self.count -= 1;
            self.text_bytes -= name_bytes + old.value.metadata.len();
        }
    }

    /// Removes a partition's offset from memory, with any pending ones. Returns whether it had any.
    pub fn remove(&mut self, topic: &str, partition: i32) -> bool {
        let was_pending = self.pending.remove(topic, partition);
        let Some(partitions) = self.by_topic.get_mut(topic) else { return was_pending };
        let Some(old) = partitions.remove(&partition) else { return was_pending };
        if partitions.is_empty() {
            self.by_topic.remove(topic);
            self.lost_records.forget(topic);
        }
        self.count -= 1;
        self.text_bytes -= topic.len() + old.value.metadata.len();
        true
    }

    /// Removes a partition's offset, and stores its tombstone.
    pub fn delete(&mut self, cx: &mut GroupContext<'_>, topic: &str, partition: i32) {
        self.count_losses(cx.catalog, topic, partition, NO_OFFSET);
        if self.remove(topic, partition) {
            // One event can delete more offsets than a batch holds.
            cx.outbox.allow_split();
            cx.outbox.store(commit_key(cx.group_id, topic, partition), None);
        }
    }

    pub fn count_where(&self, test: impl OffsetFilter) -> usize {
        self.iter().filter(|(topic, _, value)| test(topic, value)).count()
    }

    /// Commits the offsets that pass `test` again, with the present date.
    pub fn renew_where(&mut self, cx: &mut GroupContext<'_>, test: impl OffsetFilter) {
        // A later commit would override one that is waiting in a transaction.
        if self.has_pending() {
            return;
        }
        for (topic, partitions) in &mut self.by_topic {
            for (partition, Committed { value, .. }) in partitions {
                if value.expires == Timestamp::NONE && test(topic, value) {
                    value.time = cx.time;
                    // A renewal moves no offset, so it need not share a batch with any other.
                    cx.outbox.allow_split();
                    let key = commit_key(cx.group_id, topic, *partition);
                    cx.outbox.store(key, Some(value.encode(COMMIT_VERSION)));
                }
            }
        }
    }

    /// Deletes the offsets of each partition whose committed or pending offset passes `test`.
    pub fn delete_where(&mut self, cx: &mut GroupContext<'_>, test: impl OffsetFilter) -> Deleted {
        let pending = self.pending.iter().map(|(_, one)| (&one.topic, one.partition, &one.value));
        let found = self.iter().chain(pending).filter(|(topic, _, value)| test(topic, value));
        let found: Vec<_> = found.map(|(topic, index, _)| (topic.clone(), index)).collect();
        found.iter().for_each(|(topic, index)| self.delete(cx, topic, *index));
        Deleted {
            offsets: found.len(),
            topics: found.into_iter().map(|(topic, _)| topic).collect(),
        }
    }

    /// Deletes the offsets of deleted topics. The id tells a topic from a later one of the same
    /// name.
    pub fn delete_orphans(&mut self, cx: &mut GroupContext<'_>) {
        let catalog = cx.catalog;
        let deleted = self.delete_where(cx, |name, value| {
            let id = value.topic_id.filter(|id| *id != Uuid::ZERO);
            catalog.topic(name).is_none_or(|topic| id.is_some_and(|id| id != topic.id))
        });
        decisions::deleted_orphans(cx, deleted);
    }

    /// Answers OffsetFetch for the partitions `asked`, or with `None` for all. An offset is given
    /// only once however often it is named, since a short request could otherwise repeat its long
    /// metadata.
    pub fn fetch(
        &self,
        asked: Option<Vec<TopicPartitions>>,
        require_stable: bool,
    ) -> Vec<CommittedTopic> {
        let all = self.by_topic.iter().map(|(name, values)| TopicPartitions {
            name: name.to_string(),
            partitions: values.keys().copied().collect(),
        });
        let mut answered = BTreeSet::new();
        let mut topics = Vec::new();
        let asked = asked.unwrap_or_else(|| all.collect());
        for TopicPartitions { name, partitions: indexes } in asked {
            let (key, values) = self.by_topic.get_key_value(name.as_str()).unzip();
            let mut partitions = Vec::new();
            for index in indexes {
                let value = values.and_then(|values| Some(&values.get(&index)?.value));
                let mut answer = CommittedPartition { index, ..Default::default() };
                if value.is_some() && !answered.insert((key, index)) {
                    continue;
                } else if require_stable && self.pending.contains(&name, index) {
                    answer.error = ErrorCode::UNSTABLE_OFFSET_COMMIT;
                } else if let Some(value) = value {
                    answer.offset = value.offset;
                    answer.leader_epoch = value.leader_epoch;
                    answer.metadata = Some(value.metadata.clone());
                }
                partitions.push(answer);
            }
            topics.push(CommittedTopic { name, partitions });
        }
        topics
    }

    pub fn reports(&self, now: Timestamp) -> Vec<OffsetReport> {
        let mut reports = Vec::with_capacity(self.count);
        for (topic, partitions) in &self.by_topic {
            for (&index, &Committed { ref value, moved, circumstances }) in partitions {
                let committed = now.duration_since(value.time);
                let progress = Progress { committed, moved: now.duration_since(moved) };
                let topic = topic.clone();
                reports.push(OffsetReport {
                    topic,
                    index,
                    offset: value.offset,
                    next_record: value.offset.max(circumstances.markers_end),
                    progress,
                    standalone: circumstances.standalone,
                });
            }
        }
        reports
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&CommitValue> {
        Some(&self.by_topic.get(topic)?.get(&partition)?.value)
    }

    fn iter(&self) -> impl Iterator<Item = (&Arc<str>, i32, &CommitValue)> {
        let topics = self.by_topic.iter();
        topics.flat_map(|(topic, values)| {
            values.iter().map(move |(&at, one)| (topic, at, &one.value))
        })
    }
}

/// Selects offsets by their topic's name and their value.
pub trait OffsetFilter: Fn(&str, &CommitValue) -> bool {}

impl<F: Fn(&str, &CommitValue) -> bool> OffsetFilter for F {}

fn commit_key(group_id: &str, topic: &str, partition: i32) -> Bytes {
    Key { group: group_id.into(), topic: topic.into(), partition, ..Key::default() }
        .encode(kind::COMMIT)
}
