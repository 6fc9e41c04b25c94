//! The coordinator of one partition of `__consumer_offsets`. This file routes each request to its
//! group, wakes groups at their deadlines, and follows the deletion of topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::groups::Groups;
use super::limits::ENTRY_BYTES;
use super::member::{MemberRef, sync_refusal};
use super::membership::Membership;
use super::offsets::{CommitOrigin, Offsets, ParsedCommit};
use super::report::GroupReport;
use super::state::Group;
use super::sweep::{Sweep, may_have_expired};
use super::{ConsumerId, GroupActivity, GroupLoader, Heartbeat, Join};
use crate::base::config::BrokerConfig;
use crate::catalog::{Snapshot, TopicEvent, Version};
use crate::coordinator::{
    CoordinatorContext, CoordinatorState, MemoryLimit, MemoryUse, Outbox, PAGE_ROWS, Page, Reply,
};
use crate::kafka::format::record::Record;
use crate::kafka::format::transaction::{Marker, ProducerIdentity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

/// The coordinator of the groups that hash to one partition of `__consumer_offsets`.
pub struct GroupCoordinator {
    groups: Groups,
    sweep: Sweep,
    /// For each producer id, the groups that have offsets in its open transaction.
    awaiting_marker: BTreeMap<i64, BTreeSet<Arc<str>>>,
    awaiting_bytes: usize,
    /// The catalog against which the offsets' topics were last checked.
    catalog_seen: Option<Version>,
}

impl CoordinatorState for GroupCoordinator {
    type Loader = GroupLoader;

    fn loader(catalog: Arc<Snapshot>) -> GroupLoader {
        GroupLoader::new(catalog)
    }

    fn replay(loader: &mut GroupLoader, record: Record<'_>, open_producer: Option<i64>) -> bool {
        loader.replay(record.key.unwrap_or_default(), record.value, open_producer).is_ok()
    }

    fn load(loader: GroupLoader, cx: CoordinatorContext<'_>, rng: fastrand::Rng) -> Self {
        let open_producers = loader.open_producers();
        let groups = loader.finish(cx, rng);
        let (sweep, awaiting_marker, awaiting_bytes, catalog_seen) = Default::default();
        let mut loaded = Self { groups, sweep, awaiting_marker, awaiting_bytes, catalog_seen };
        open_producers.iter().for_each(|(producer_id, id)| loaded.await_marker(*producer_id, id));
        loaded
    }

    fn limit(config: &BrokerConfig, budget: usize) -> MemoryLimit {
        let count = config.groups.max_groups.unwrap_or(usize::MAX);
        MemoryLimit { count, bytes: config.groups.memory_bytes.unwrap_or(budget / 2) }
    }

    fn usage(&self) -> MemoryUse {
        let usage = self.groups.usage();
        MemoryUse { bytes: usage.bytes + self.awaiting_bytes, ..usage }
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.groups.outbox
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.groups.timers.next_deadline(self.usage().count == 0)
    }

    fn catch_up(&mut self, cx: CoordinatorContext<'_>) {
        self.follow_deletions(cx);
        while let Some(name) = self.groups.timers.pop_due(cx.now) {
            self.groups.update(cx, &name, |group, cx| group.members.expire(cx));
        }
        if self.groups.timers.start_sweep(cx.now) {
            self.sweep.start_expiry();
        }
    }

    fn is_sweeping(&self) -> bool {
        self.sweep.has_work(&self.groups)
    }

    fn sweep(&mut self, cx: CoordinatorContext<'_>) {
        self.sweep.step(cx, &mut self.groups);
    }
}

impl GroupCoordinator {
    pub fn join_group(
        &mut self,
        cx: CoordinatorContext<'_>,
        join: Join,
        reply: Reply<JoinGroupResponse>,
    ) {
        let name = join.request.group.clone();
        self.groups.update(cx, &name, |group, cx| group.members.join(cx, join, reply));
    }

    pub fn sync_group(
        &mut self,
        cx: CoordinatorContext<'_>,
        request: &SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) {
        self.groups.update(cx, &request.group, |group, cx| match &mut group.members {
            Membership::Classic(group) => group.sync(cx, request, reply),
            Membership::Consumer(group) => {
                let response = group.classic_sync(cx, request).unwrap_or_else(sync_refusal);
                cx.outbox.reply(reply, response);
            }
        });
    }

    pub fn heartbeat(&mut self, cx: CoordinatorContext<'_>, beat: &HeartbeatRequest) -> ErrorCode {
        let sender = MemberRef::new(&beat.member_id, &beat.instance_id, beat.generation);
        let outcome = self.groups.update(cx, &beat.group, |group, cx| match &mut group.members {
            Membership::Classic(group) => group.heartbeat(cx, sender),
            Membership::Consumer(group) => group.classic_heartbeat(cx, sender),
        });
        outcome.err().unwrap_or_default()
    }

    /// Returns an error code for each of the `leaving` members.
    pub fn leave_group(
        &mut self,
        cx: CoordinatorContext<'_>,
        name: &str,
        leaving: &[LeavingMember],
    ) -> Vec<ErrorCode> {
        self.groups.update(cx, name, |group, cx| group.members.leave(cx, leaving))
    }

    pub fn consumer_group_heartbeat(
        &mut self,
        cx: CoordinatorContext<'_>,
        beat: &Heartbeat,
    ) -> ConsumerGroupHeartbeatResponse {
        self.groups
            .update(cx, &beat.request.group, |group, cx| group.members.consumer_heartbeat(cx, beat))
            .unwrap_or_else(Into::into)
    }

    /// `connection` identifies the consumer to the planner if it is not a member of the group.
    pub fn offset_commit(
        &mut self,
        cx: CoordinatorContext<'_>,
        request: OffsetCommitRequest,
        version: i16,
        connection: ConsumerId,
    ) -> Vec<TopicErrors> {
        self.commit(cx, request, CommitOrigin { version, connection, producer: None })
    }

    /// Stores offsets that take effect if the producer's transaction commits. The caller has made
    /// sure that its marker is still to come. Returns an error code for each partition, in the
    /// request's order.
    pub fn txn_offset_commit(
        &mut self,
        cx: CoordinatorContext<'_>,
        request: OffsetCommitRequest,
        producer: ProducerIdentity,
    ) -> Vec<ErrorCode> {
        let name = request.group.clone();
        let connection = ConsumerId(producer.id as u64);
        let version = COMMITS_BY_EPOCH_FROM;
        let origin = CommitOrigin { version, connection, producer: Some(producer) };
        let mut errors = Vec::new();
        for answer in self.commit(cx, request, origin).iter().flat_map(|topic| &topic.partitions) {
            // Producers do not know the consumer protocol's code.
            let is_stale = answer.error == ErrorCode::STALE_MEMBER_EPOCH;
            errors.push(if is_stale { ErrorCode::ILLEGAL_GENERATION } else { answer.error });
        }
        if errors.contains(&ErrorCode::NONE) {
            self.await_marker(producer.id, &name);
        }
        errors
    }

    fn commit(
        &mut self,
        cx: CoordinatorContext<'_>,
        mut request: OffsetCommitRequest,
        origin: CommitOrigin,
    ) -> Vec<TopicErrors> {
        let commit = ParsedCommit::new(cx, &mut request, origin);
        if request.member_epoch < 0 || self.groups.contains(&request.group) {
            self.groups.update(cx, &request.group, |group, cx| group.commit(cx, &request, commit))
        } else if origin.version >= COMMITS_BY_EPOCH_FROM && origin.producer.is_none() {
            commit.refuse(ErrorCode::GROUP_ID_NOT_FOUND)
        } else {
            commit.refuse(ErrorCode::ILLEGAL_GENERATION)
        }
    }

    /// Applies or drops the offsets of the marker's transaction, and stores the marker.
    pub fn complete_transaction(&mut self, cx: CoordinatorContext<'_>, marker: Marker) {
        for name in self.awaiting_marker.remove(&marker.producer.id).unwrap_or_default() {
            self.awaiting_bytes -= ENTRY_BYTES + name.len();
            self.groups.update(cx, &name, |group, cx| group.offsets.apply_marker(cx, marker));
        }
        self.groups.outbox.store_transactional(marker.to_batch(cx.time));
    }

    fn await_marker(&mut self, producer_id: i64, group: &str) {
        if self.awaiting_marker.entry(producer_id).or_default().insert(group.into()) {
            self.awaiting_bytes += ENTRY_BYTES + group.len();
        }
    }

    /// With `require_stable`, an offset that an open transaction may yet replace is answered with
    /// an error.
    pub fn offset_fetch(
        &self,
        query: CommitsQuery,
        require_stable: bool,
    ) -> Result<Vec<CommittedTopic>, ErrorCode> {
        let table = &self.groups.table;
        if !self.groups.contains(&query.group) {
            return Ok(Offsets::default().fetch(table, query, require_stable));
        }
        let answer = self.groups.read(&query.group.clone(), |group| {
            if let Membership::Consumer(members) = &group.members {
                members.check_offset_fetch(query.member_id.as_deref(), query.member_epoch)?;
            }
            Ok(group.offsets.fetch(table, query, require_stable))
        });
        answer.expect("it exists")
    }

    pub fn offset_delete(
        &mut self,
        cx: CoordinatorContext<'_>,
        request: OffsetDeleteRequest,
    ) -> Result<Vec<TopicErrors>, ErrorCode> {
        if !self.groups.contains(&request.group) {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND);
        }
        self.groups.update(cx, &request.group, |group, cx| group.delete_offsets(cx, request.topics))
    }

    pub fn delete_group(&mut self, cx: CoordinatorContext<'_>, name: &str) -> ErrorCode {
        match self.groups.read(name, |group| group.members.count()) {
            None => return ErrorCode::GROUP_ID_NOT_FOUND,
            Some(0) => self.groups.remove(cx, name, |_| ()),
            Some(_) => return ErrorCode::NON_EMPTY_GROUP,
        }
        ErrorCode::NONE
    }

    pub fn contains(&self, name: &str) -> bool {
        self.groups.contains(name)
    }

    /// The groups with offsets that have expired by `cx.expiry`, and how many each has. Nothing is
    /// deleted.
    pub fn expired_offsets(
        &self,
        cx: CoordinatorContext<'_>,
        after: Option<&str>,
    ) -> Page<(String, usize)> {
        let table = &self.groups.table;
        let mut items = Vec::new();
        let next = table.walk(after, PAGE_ROWS, |found| {
            if !may_have_expired(cx, found) {
                return 0;
            }
            let count =
                self.groups.read_found(found, |one| one.count_expired(cx, table, &found.id));
            items.extend((count > 0).then(|| (found.id.clone(), count)));
            found.offsets
        });
        Page { items, next }
    }

    pub fn list_groups(&self, after: Option<&str>) -> Page<ListedGroup> {
        let mut items = Vec::new();
        let next = self.groups.table.walk(after, PAGE_ROWS, |found| {
            self.groups.read_found(found, |group| {
                items.push(group.members.listed(&found.id));
                group.members.count()
            })
        });
        Page { items, next }
    }

    /// Describes a classic group. The error is in Kafka's words, which its tools print.
    pub fn describe_group(&self, name: &str) -> Result<DescribedGroup, String> {
        self.describe(name, |group| match &group.members {
            Membership::Classic(group) => Ok(group.describe()),
            Membership::Consumer(_) => Err(format!("Group {name} is not a classic group.")),
        })
    }

    /// Describes a group of the consumer protocol. The error is in Kafka's words too.
    pub fn consumer_group_describe(
        &self,
        cx: CoordinatorContext<'_>,
        name: &str,
    ) -> Result<DescribedConsumers, String> {
        self.describe(name, |group| match &group.members {
            Membership::Consumer(group) => Ok(group.describe(cx)),
            Membership::Classic(_) => Err(format!("Group {name} is not a consumer group.")),
        })
    }

    /// The reports of the groups that follow `after` in the coordinator's own order. They end with
    /// the one that brings their groups, offsets, members and assigned partitions to `limit`.
    pub fn reports_after(
        &self,
        cx: CoordinatorContext<'_>,
        after: Option<&str>,
        limit: usize,
        with_owners: bool,
    ) -> Vec<GroupReport> {
        let mut reports = Vec::new();
        self.groups.table.walk(after, limit, |found| {
            let report = |group: &Group| self.groups.report(cx, &found.id, group, with_owners);
            let report = self.groups.read_found(found, report);
            let items = report.consumers.members.iter().map(|one| 1 + one.partitions.len()).sum();
            reports.push(report);
            items
        });
        reports
    }

    pub fn report(&self, cx: CoordinatorContext<'_>, name: &str) -> Option<GroupReport> {
        self.groups.read(name, |group| self.groups.report(cx, name, group, false))
    }

    /// What each live group has done since the last call. Work that has lasted less than `at_least`
    /// is kept for a later call.
    pub fn take_activity(
        &mut self,
        cx: CoordinatorContext<'_>,
        at_least: Duration,
    ) -> Vec<(Arc<str>, GroupActivity)> {
        let live_ids = self.groups.live_ids();
        let take = |name: Arc<str>| {
            let activity = self.groups.update(cx, &name, |group, cx| {
                group.throughput.take(**cx, at_least, &group.members.consumer_ids())
            });
            (name, activity)
        };
        live_ids.into_iter().map(take).collect()
    }

    /// Hides the committed offsets of deleted topics, which the sweep then deletes. Pending ones are
    /// few, and go at once.
    fn follow_deletions(&mut self, cx: CoordinatorContext<'_>) {
        let seen = self.catalog_seen.replace(cx.catalog.version());
        let topics = &mut self.groups.table.topics;
        if let Some(changes) = seen.and_then(|seen| cx.catalog.topic_changes_since(seen)) {
            let mut has_deletion = false;
            for change in changes {
                topics.follow(cx.catalog, &change.name);
                has_deletion |= change.event == TopicEvent::Deleted;
            }
            if !has_deletion {
                return;
            }
        } else {
            topics.follow_all(cx.catalog);
        }
        for name in BTreeSet::from_iter(self.awaiting_marker.values().flatten()) {
            self.groups.update(cx, name, |group, cx| group.offsets.delete_pending_orphans(cx));
        }
    }

    fn describe<T>(
        &self,
        name: &str,
        describe: impl FnOnce(&Group) -> Result<T, String>,
    ) -> Result<T, String> {
        self.groups.read(name, describe).ok_or_else(|| format!("Group {name} not found."))?
    }
}
