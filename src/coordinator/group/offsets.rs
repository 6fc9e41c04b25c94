//! One group's offsets: committing, fetching and deleting them. The committed ones lie in the
//! coordinator's table, and only those that wait for a transaction are kept with the group.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::context::GroupContext;
use super::decisions::{self, Deleted};
use super::limits::MAX_COMMIT_BYTES;
use super::lost_records::LostRecords;
use super::pace::Pace;
use super::pending_offsets::{Circumstances, Commit, PENDING_BYTES, PendingOffsets};
use super::report::OffsetReport;
use super::table::{Committed, GroupTable, OffsetRow, Part};
use super::throughput::{ConsumerId, ConsumerPosition};
use crate::base::{Offset, PartitionId, Timestamp};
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
/// At most what an offset's record takes, besides its strings.
const RECORD_BYTES: usize = 64;

#[derive(Default)]
pub struct Offsets {
    pub pending: PendingOffsets,
    pub lost_records: LostRecords,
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
    pub fn is_empty(&self, table: &GroupTable, group_id: &str) -> bool {
        self.pending.is_empty() && table.offsets(group_id).next().is_none()
    }

    /// Stores the offsets that fit, all in one batch, and tells `pace` of them. An offset that the
    /// group already has can be moved even when memory is full.
    pub fn commit(
        &mut self,
        cx: &mut GroupContext<'_>,
        parsed: ParsedCommit,
        pace: &mut Pace,
    ) -> Vec<TopicErrors> {
        let group_id = cx.group_id;
        let strings = |commit: &Commit| commit.topic.len() + commit.value.metadata.len();
        let sizes = parsed.commits.iter().map(|one| RECORD_BYTES + group_id.len() + strings(one));
        if sizes.sum::<usize>() > MAX_COMMIT_BYTES {
            return parsed.refuse(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
        }
        let ParsedCommit { commits, mut response, origin: CommitOrigin { producer, .. }, .. } =
            parsed;
        let answers = response.iter_mut().flat_map(|topic| &mut topic.partitions);
        let answers = answers.filter(|answer| !answer.error.is_error());
        let mut grown = 0;
        let mut previous = None;
        let mut is_rewound = false;
        let mut transactional = Vec::new();
        for (commit, answer) in commits.into_iter().zip(answers) {
            let Commit { topic, partition, value, .. } = &commit;
            let old = cx.table.offset(group_id, topic, *partition);
            let replaces_orphan = old.as_ref().is_some_and(|old| old.is_orphan);
            let old = old.filter(|old| !old.is_orphan).map(|old| old.value);
            previous = previous.max(old.map(|old| old.time));
            is_rewound |= old.is_some_and(|old| value.offset < old.offset);
            let growth = match old {
                // A transaction's offset is kept beside the old one until its marker comes.
                _ if producer.is_some() => PENDING_BYTES + group_id.len() + value.metadata.len(),
                None => GroupTable::offset_bytes(group_id) + value.metadata.len(),
                Some(old) => value.metadata.len().saturating_sub(old.metadata.len()),
            };
            if growth > 0 && grown + growth > cx.headroom.bytes(old.is_none()) {
                answer.error = ErrorCode::INVALID_COMMIT_OFFSET_SIZE;
                continue;
            }
            grown += growth;
            let old_offset = old.map_or(NO_OFFSET, |old| old.offset);
            let key = commit_key(group_id, topic, *partition);
            if let Some(producer) = producer {
                // If the sweep wrote the orphan's tombstone later, that would delete this offset too.
                if replaces_orphan {
                    self.delete(cx, topic, *partition);
                }
                transactional.push((key, Some(encode(value))));
                self.pending.add(producer.id, commit);
            } else {
                cx.outbox.store(key, Some(encode(value)));
                self.count_losses(cx.catalog, topic, *partition, old_offset, value.offset);
                self.pending.remove(topic, *partition);
                cx.table.put_offset(cx.coordinator.catalog, group_id, &commit);
            }
        }
        if let Some(producer) = producer.filter(|_| !transactional.is_empty()) {
            let batch = batch_of(&transactional, cx.time, producer.into());
            cx.outbox.store_transactional(batch.in_transaction());
        }
        if is_rewound {
            pace.start(cx.time);
        } else if let Some(previous) = previous {
            pace.record(cx.time, previous);
        }
        response
    }

    pub fn apply_marker(&mut self, cx: &mut GroupContext<'_>, marker: Marker) {
        for commit in self.pending.complete(marker.producer.id, marker.decision) {
            let old = committed_offset(cx, &commit.topic, commit.partition);
            self.count_losses(
                cx.catalog,
                &commit.topic,
                commit.partition,
                old,
                commit.value.offset,
            );
            cx.table.put_offset(cx.coordinator.catalog, cx.group_id, &commit);
        }
    }

    fn count_losses(
        &mut self,
        catalog: &Snapshot,
        name: &str,
        index: i32,
        old: Offset,
        new: Offset,
    ) {
        if let Some(partition) = catalog.topic(name).and_then(|topic| topic.partition(index)) {
            self.lost_records.carry_over(name, partition.bounds(), old, new);
        }
    }

    /// Removes a partition's offset with any pending ones, and stores its tombstone.
    pub fn delete(&mut self, cx: &mut GroupContext<'_>, topic: &str, partition: i32) {
        let old = committed_offset(cx, topic, partition);
        self.count_losses(cx.catalog, topic, partition, old, NO_OFFSET);
        let was_pending = self.pending.remove(topic, partition);
        if cx.table.remove_offset(cx.group_id, topic, partition) || was_pending {
            self.lost_records.forget_unless(topic, || cx.table.has_offsets_in(cx.group_id, topic));
            // One event can delete more offsets than a batch holds.
            cx.outbox.allow_split();
            cx.outbox.store(commit_key(cx.group_id, topic, partition), None);
        }
    }

    /// Deletes the committed offsets in `part` that pass `test`.
    pub fn delete_where(
        &mut self,
        cx: &mut GroupContext<'_>,
        part: Part,
        test: impl OffsetFilter,
    ) -> Deleted {
        let found = cx.table.offsets_in(cx.group_id, part).filter(test);
        let found = found.map(|row| (row.topic.clone(), row.partition)).collect();
        self.delete_each(cx, found)
    }

    /// Deletes the offsets of each partition that has a pending one that passes `test`.
    pub fn delete_pending_where(
        &mut self,
        cx: &mut GroupContext<'_>,
        test: impl Fn(&Commit) -> bool,
    ) -> Deleted {
        let found = self.pending.iter().filter(|commit| test(commit));
        let found = found.map(|commit| (commit.topic.clone(), commit.partition)).collect();
        self.delete_each(cx, found)
    }

    fn delete_each(&mut self, cx: &mut GroupContext<'_>, found: Vec<(Arc<str>, i32)>) -> Deleted {
        found.iter().for_each(|(topic, index)| self.delete(cx, topic, *index));
        Deleted {
            offsets: found.len(),
            topics: found.into_iter().map(|(topic, _)| topic).collect(),
        }
    }

    /// Deletes the committed offsets of deleted topics.
    pub fn delete_orphans(&mut self, cx: &mut GroupContext<'_>, part: Part) {
        let deleted = self.delete_where(cx, part, |row| row.is_orphan);
        decisions::deleted_orphans(cx, deleted);
    }

    /// Deletes the pending offsets of deleted topics.
    pub fn delete_pending_orphans(&mut self, cx: &mut GroupContext<'_>) {
        let catalog = cx.catalog;
        let deleted = self.delete_pending_where(cx, |commit| commit.is_orphan(catalog));
        decisions::deleted_orphans(cx, deleted);
    }

    /// Commits the offsets in `part` that pass `test` again, with the present date.
    pub fn renew_where(&self, cx: &mut GroupContext<'_>, part: Part, test: impl OffsetFilter) {
        // A later commit would override one that is waiting in a transaction.
        if !self.pending.is_empty() {
            return;
        }
        let found = cx.table.offsets_in(cx.group_id, part).filter(test);
        let found = found.filter(|row| !row.is_orphan && row.value.expires == Timestamp::NONE);
        let renewed = found.map(|OffsetRow { topic, partition, value: old, .. }| {
            let Committed { offset, leader_epoch, expires, .. } = old;
            let topic_id = cx.catalog.topic(topic).map(|topic| topic.id);
            let metadata = old.metadata.into();
            let value =
                CommitValue { offset, leader_epoch, metadata, time: cx.time, expires, topic_id };
            let standalone = old.standalone.map(ConsumerId);
            let circumstances = Circumstances { standalone, markers_end: old.next_record() };
            Commit { topic: topic.clone(), partition, value, circumstances }
        });
        for commit in Vec::from_iter(renewed) {
            // A renewal moves no offset, so it need not share a batch with any other.
            cx.outbox.allow_split();
            let key = commit_key(cx.group_id, &commit.topic, commit.partition);
            cx.outbox.store(key, Some(encode(&commit.value)));
            cx.table.put_offset(cx.coordinator.catalog, cx.group_id, &commit);
        }
    }

    /// Answers OffsetFetch. An offset is given only once however often it is named, since a short
    /// request could otherwise repeat its long metadata.
    pub fn fetch(
        &self,
        table: &GroupTable,
        query: CommitsQuery,
        require_stable: bool,
    ) -> Vec<CommittedTopic> {
        let answer = |name: &str, index, row: Option<&OffsetRow<'_>>| {
            let mut answer = CommittedPartition { index, ..Default::default() };
            if require_stable && self.pending.contains(name, index) {
                answer.error = ErrorCode::UNSTABLE_OFFSET_COMMIT;
            } else if let Some(OffsetRow { value, .. }) = row {
                answer.offset = value.offset;
                answer.leader_epoch = value.leader_epoch;
                answer.metadata = Some(value.metadata.into());
            }
            answer
        };
        let mut topics = Vec::<CommittedTopic>::new();
        let Some(asked) = query.topics else {
            for row in current(table, &query.group) {
                let answer = answer(row.topic, row.partition, Some(&row));
                match topics.last_mut().filter(|last| last.name == **row.topic) {
                    Some(last) => last.partitions.push(answer),
                    None => topics.push(CommittedTopic {
                        name: row.topic.to_string(),
                        partitions: vec![answer],
                    }),
                }
            }
            topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            return topics;
        };
        let mut answered = BTreeSet::new();
        for TopicPartitions { name, partitions: indexes } in asked {
            let mut partitions = Vec::new();
            for index in indexes {
                let row = table.offset(&query.group, &name, index).filter(|row| !row.is_orphan);
                if row.as_ref().is_none_or(|row| answered.insert((row.topic, index))) {
                    partitions.push(answer(&name, index, row.as_ref()));
                }
            }
            topics.push(CommittedTopic { name, partitions });
        }
        topics
    }
}

/// Selects committed offsets.
pub trait OffsetFilter: Fn(&OffsetRow<'_>) -> bool {}

impl<F: Fn(&OffsetRow<'_>) -> bool> OffsetFilter for F {}

/// The group's offsets, sorted by topic and then by index.
pub fn reports(table: &GroupTable, group_id: &str, now: Timestamp) -> Vec<OffsetReport> {
    let report = |OffsetRow { topic, partition, value, .. }: OffsetRow<'_>| OffsetReport {
        topic: topic.clone(),
        index: partition,
        offset: value.offset,
        next_record: value.next_record(),
        progress: Progress {
            committed: now.duration_since(value.time),
            moved: now.duration_since(value.moved()),
        },
        standalone: value.standalone.map(ConsumerId),
    };
    let mut reports: Vec<_> = current(table, group_id).map(report).collect();
    reports.sort_by(|a, b| (&a.topic, a.index).cmp(&(&b.topic, b.index)));
    reports
}

/// The group's offsets in the topics that exist.
fn current<'a>(
    table: &'a GroupTable,
    group_id: &str,
) -> impl Iterator<Item = OffsetRow<'a>> + use<'a> {
    table.offsets(group_id).filter(|row| !row.is_orphan)
}

fn committed_offset(cx: &GroupContext<'_>, topic: &str, partition: i32) -> Offset {
    let row = cx.table.offset(cx.group_id, topic, partition).filter(|row| !row.is_orphan);
    row.map_or(NO_OFFSET, |row| row.value.offset)
}

fn encode(value: &CommitValue) -> Bytes {
    let is_expiring = value.expires != Timestamp::NONE;
    value.encode(if is_expiring { EXPIRING_COMMIT_VERSION } else { COMMIT_VERSION })
}

fn commit_key(group_id: &str, topic: &str, partition: i32) -> Bytes {
    Key { group: group_id.into(), topic: topic.into(), partition, ..Key::default() }
        .encode(kind::COMMIT)
}
