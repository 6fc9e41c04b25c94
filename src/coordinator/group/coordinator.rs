//! The groups of one partition of `__consumer_offsets`. This file routes each request to its group,
//! wakes groups at their deadlines, counts their memory, and removes those that have expired.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::GroupContext;
use super::limits::{ENTRY_BYTES, GROUP_BYTES};
use super::member::{MemberRef, sync_refusal};
use super::membership::Membership;
use super::offsets::{CommitOrigin, Offsets, ParsedCommit};
use super::report::{ConsumersReport, GroupReport};
use super::state::Group;
use super::{ConsumerId, GroupActivity, GroupLoader, Heartbeat, Join, decisions};
use crate::base::config::BrokerConfig;
use crate::coordinator::lag::LastFindings;
use crate::coordinator::timers::Timers;
use crate::coordinator::{
    CoordinatorContext, CoordinatorState, Headroom, MemoryUse, Outbox, Reply,
};
use crate::kafka::format::record::Record;
use crate::kafka::format::transaction::{Marker, ProducerIdentity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

/// The coordinator of the groups that hash to one partition of `__consumer_offsets`.
pub struct GroupCoordinator {
    outbox: Outbox,
    entries: BTreeMap<Arc<str>, Box<Entry>>,
    /// A group is woken at its earliest deadline even if that has been put off since, so a
    /// heartbeat does not have to move a timer.
    timers: Timers,
    /// For each producer id, the groups that have offsets in its open transaction.
    awaiting_marker: BTreeMap<i64, BTreeSet<Arc<str>>>,
    /// The catalog's count of deleted topics when the offsets were last checked against it.
    topic_deletions: Option<u64>,
    bytes: usize,
    rng: fastrand::Rng,
}

/// A group, with the coordinator's bookkeeping for it.
#[derive(Default)]
struct Entry {
    name: Arc<str>,
    group: Group,
    /// The members' footprint. It is cached because adding it up visits every member.
    members_bytes: usize,
    rebalances: u64,
    last_findings: Arc<LastFindings>,
}

impl Entry {
    fn footprint(&self) -> usize {
        let Self { name, group, members_bytes, .. } = self;
        let contents = members_bytes + group.offsets.footprint(name) + group.throughput.footprint();
        GROUP_BYTES + name.len() + contents
    }

    fn report(&self, cx: CoordinatorContext<'_>, with_owners: bool) -> GroupReport {
        let Group { members, offsets, pace, .. } = &self.group;
        GroupReport {
            group: self.name.clone(),
            rebalances: self.rebalances,
            offsets: offsets.reports(cx.time),
            owners: if with_owners { self.group.owners(cx.catalog) } else { BTreeMap::new() },
            lost_records: offsets.lost_records().clone(),
            consumers: ConsumersReport {
                members: members.reports(cx.catalog),
                has_only_offsets: members.has_only_offsets(),
                rebalancing: members.rebalancing_since().map(|since| cx.time.duration_since(since)),
                started: cx.time.duration_since(pace.started()),
                commit_interval: pace.commit_interval(),
                lag_threshold: cx.config.groups.lag_threshold,
                last_findings: self.last_findings.clone(),
            },
        }
    }
}

impl CoordinatorState for GroupCoordinator {
    type Loader = GroupLoader;

    fn replay(loader: &mut GroupLoader, record: Record<'_>, open_producer: Option<i64>) -> bool {
        loader.replay(record.key.unwrap_or_default(), record.value, open_producer).is_ok()
    }

    /// Keeps every stored group, whatever the limits are now.
    fn load(loader: GroupLoader, cx: CoordinatorContext<'_>, rng: fastrand::Rng) -> Self {
        let (outbox, entries, awaiting_marker, topic_deletions, bytes) = Default::default();
        let timers = Timers::new(cx.now, cx.config.groups.retention_check_interval);
        let mut groups =
            Self { outbox, entries, timers, awaiting_marker, topic_deletions, bytes, rng };
        for (name, stored) in loader.0 {
            stored.offsets.pending_producers().for_each(|id| groups.await_marker(id, &name));
            let entry = Box::new(Entry { name: name.as_str().into(), ..Entry::default() });
            groups.bytes += entry.footprint();
            groups.entries.insert(entry.name.clone(), entry);
            groups.update(cx, &name, |group, cx| {
                *group = stored.restore(cx);
                group.pace.start(cx.time);
            });
        }
        groups
    }

    fn headroom(config: &BrokerConfig, used: MemoryUse) -> Headroom {
        let mut headroom = Headroom::new(config.groups.memory_bytes, used.bytes);
        headroom.allows_new_id &= used.count < config.groups.max_groups;
        headroom
    }

    fn usage(&self) -> MemoryUse {
        MemoryUse { count: self.entries.len(), bytes: self.bytes }
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timers.next_deadline(self.entries.is_empty())
    }

    fn catch_up(&mut self, cx: CoordinatorContext<'_>) {
        let deletions = cx.catalog.topic_deletions;
        if self.topic_deletions.replace(deletions) != Some(deletions) {
            for name in Vec::from_iter(self.entries.keys().cloned()) {
                self.update(cx, &name, |group, cx| group.offsets.delete_orphans(cx));
            }
        }
        while let Some(name) = self.timers.pop_due(cx.now) {
            self.update(cx, &name, |group, cx| group.members.expire(cx));
        }
        if self.timers.start_sweep(cx.now) {
            for name in Vec::from_iter(self.entries.keys().cloned()) {
                self.update(cx, &name, Group::expire_offsets);
                if self.find(&name).is_some_and(Group::is_unused) {
                    self.remove(cx, &name, decisions::removed_group);
                }
            }
        }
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
        self.update(cx, &name, |group, cx| group.members.join(cx, join, reply));
    }

    pub fn sync_group(
        &mut self,
        cx: CoordinatorContext<'_>,
        request: &SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) {
        self.update(cx, &request.group, |group, cx| match &mut group.members {
            Membership::Classic(group) => group.sync(cx, request, reply),
            Membership::Consumer(group) => {
                let response = group.classic_sync(cx, request).unwrap_or_else(sync_refusal);
                cx.outbox.reply(reply, response);
            }
        });
    }

    pub fn heartbeat(&mut self, cx: CoordinatorContext<'_>, beat: &HeartbeatRequest) -> ErrorCode {
        let sender = MemberRef::new(&beat.member_id, &beat.instance_id, beat.generation);
        let outcome = self.update(cx, &beat.group, |group, cx| match &mut group.members {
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
        self.update(cx, name, |group, cx| group.members.leave(cx, leaving))
    }

    pub fn consumer_group_heartbeat(
        &mut self,
        cx: CoordinatorContext<'_>,
        beat: &Heartbeat,
    ) -> ConsumerGroupHeartbeatResponse {
        self.update(cx, &beat.request.group, |group, cx| group.members.consumer_heartbeat(cx, beat))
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
        if request.member_epoch < 0 || self.find(&request.group).is_some() {
            self.update(cx, &request.group, |group, cx| group.commit(cx, &request, commit))
        } else if origin.version >= COMMITS_BY_EPOCH_FROM && origin.producer.is_none() {
            commit.refuse(ErrorCode::GROUP_ID_NOT_FOUND)
        } else {
            commit.refuse(ErrorCode::ILLEGAL_GENERATION)
        }
    }

    /// Applies or drops the offsets of the marker's transaction, and stores the marker.
    pub fn complete_transaction(&mut self, cx: CoordinatorContext<'_>, marker: Marker) {
        for name in self.awaiting_marker.remove(&marker.producer.id).unwrap_or_default() {
            self.bytes -= ENTRY_BYTES + name.len();
            self.update(cx, &name, |group, cx| group.offsets.apply_marker(cx.catalog, marker));
        }
        self.outbox.store_transactional(marker.to_batch(cx.time));
    }

    fn await_marker(&mut self, producer_id: i64, group: &str) {
        if self.awaiting_marker.entry(producer_id).or_default().insert(group.into()) {
            self.bytes += ENTRY_BYTES + group.len();
        }
    }

    /// With `require_stable`, an offset that an open transaction may yet replace is answered with
    /// an error.
    pub fn offset_fetch(
        &self,
        query: CommitsQuery,
        require_stable: bool,
    ) -> Result<Vec<CommittedTopic>, ErrorCode> {
        let Some(group) = self.find(&query.group) else {
            return Ok(Offsets::default().fetch(query.topics, require_stable));
        };
        if let Membership::Consumer(members) = &group.members {
            members.check_offset_fetch(query.member_id.as_deref(), query.member_epoch)?;
        }
        Ok(group.offsets.fetch(query.topics, require_stable))
    }

    pub fn offset_delete(
        &mut self,
        cx: CoordinatorContext<'_>,
        request: OffsetDeleteRequest,
    ) -> Result<Vec<TopicErrors>, ErrorCode> {
        self.find(&request.group).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        self.update(cx, &request.group, |group, cx| group.delete_offsets(cx, request.topics))
    }

    pub fn delete_group(&mut self, cx: CoordinatorContext<'_>, name: &str) -> ErrorCode {
        match self.find(name) {
            None => return ErrorCode::GROUP_ID_NOT_FOUND,
            Some(group) if group.members.count() > 0 => return ErrorCode::NON_EMPTY_GROUP,
            Some(_) => self.remove(cx, name, |_| ()),
        }
        ErrorCode::NONE
    }

    /// Removes a group that exists. `then` runs after its tombstones have been queued.
    fn remove(&mut self, cx: CoordinatorContext<'_>, name: &str, then: fn(&mut GroupContext<'_>)) {
        self.update(cx, name, |group, cx| {
            group.store_tombstones(cx);
            then(cx);
        });
        self.bytes -= self.entries.remove(name).expect("the caller has found it").footprint();
        self.timers.cancel(name);
    }

    /// The groups with offsets that have expired by `cx.expiry`, and how many each has. Nothing is
    /// deleted.
    pub fn expired_offsets(&mut self, cx: CoordinatorContext<'_>) -> Vec<(Arc<str>, usize)> {
        let entries = self.entries.values_mut();
        let counts = entries.map(|entry| (entry.name.clone(), entry.group.count_expired(cx)));
        counts.filter(|(_, count)| *count > 0).collect()
    }

    pub fn list_groups(&self) -> Vec<ListedGroup> {
        self.entries.iter().map(|(name, entry)| entry.group.members.listed(name)).collect()
    }

    /// Describes a classic group. The error is in Kafka's words, which its tools print.
    pub fn describe_group(&self, name: &str) -> Result<DescribedGroup, String> {
        match self.members_of(name)? {
            Membership::Classic(group) => Ok(group.describe()),
            Membership::Consumer(_) => Err(format!("Group {name} is not a classic group.")),
        }
    }

    /// Describes a group of the consumer protocol. The error is in Kafka's words too.
    pub fn consumer_group_describe(
        &self,
        cx: CoordinatorContext<'_>,
        name: &str,
    ) -> Result<DescribedConsumers, String> {
        match self.members_of(name)? {
            Membership::Consumer(group) => Ok(group.describe(cx)),
            Membership::Classic(_) => Err(format!("Group {name} is not a consumer group.")),
        }
    }

    /// A report for each group. They name each partition's owner only if asked to.
    pub fn reports(&self, cx: CoordinatorContext<'_>, with_owners: bool) -> Vec<GroupReport> {
        self.entries.values().map(|entry| entry.report(cx, with_owners)).collect()
    }

    /// The reports of the groups that follow `after`, until they hold `limit` items or there are no
    /// more groups.
    pub fn reports_after(
        &self,
        cx: CoordinatorContext<'_>,
        after: Option<&str>,
        limit: usize,
        with_owners: bool,
    ) -> Vec<GroupReport> {
        use std::ops::Bound::{Excluded, Unbounded};
        let rest = self.entries.range::<str, _>((after.map_or(Unbounded, Excluded), Unbounded));
        let mut items = 0;
        let reports = rest.map_while(|(_, entry)| {
            let report = (items < limit).then(|| entry.report(cx, with_owners))?;
            items += 1 + report.offsets.len() + report.consumers.members.len();
            Some(report)
        });
        reports.collect()
    }

    pub fn report(&self, cx: CoordinatorContext<'_>, name: &str) -> Option<GroupReport> {
        Some(self.entries.get(name)?.report(cx, false))
    }

    /// What each group has done since the last call. Work that has lasted less than `at_least` is
    /// kept for a later call.
    pub fn take_activity(
        &mut self,
        cx: CoordinatorContext<'_>,
        at_least: Duration,
    ) -> Vec<(Arc<str>, GroupActivity)> {
        let mut activities = Vec::new();
        for entry in self.entries.values_mut() {
            self.bytes -= entry.footprint();
            let members = entry.group.members.consumer_ids();
            let activity = entry.group.throughput.take(cx, at_least, &members);
            activities.push((entry.name.clone(), activity));
            self.bytes += entry.footprint();
        }
        activities
    }

    /// Runs one event on a group, then counts its memory and sets its timer. A group that does not
    /// exist acts as an empty one, and is kept only if the event leaves it with a member or an
    /// offset.
    fn update<T>(
        &mut self,
        mut coordinator: CoordinatorContext<'_>,
        group_id: &str,
        event: impl FnOnce(&mut Group, &mut GroupContext<'_>) -> T,
    ) -> T {
        let mut created = None;
        let existing = self.entries.get_mut(group_id);
        let old_bytes = existing.as_ref().map(|entry| entry.footprint());
        if existing.is_none() && !coordinator.headroom.allows_new_id {
            coordinator.headroom = Headroom::default();
        }
        let blank = || Box::new(Entry { name: group_id.into(), ..Entry::default() });
        let entry = existing.unwrap_or_else(|| created.insert(blank()));
        self.outbox.allow_split();
        let mut cx = GroupContext {
            coordinator,
            group_id,
            outbox: &mut self.outbox,
            rng: &mut self.rng,
            wake_by: None,
            members_changed: false,
            rebalances: 0,
        };
        let members_before = entry.group.members.count();
        let outcome = event(&mut entry.group, &mut cx);
        if old_bytes.is_none() && entry.group.is_unused() {
            return outcome;
        }

        entry.rebalances += cx.rebalances;
        if old_bytes.is_none() || cx.rebalances > 0 || entry.group.members.count() != members_before
        {
            entry.group.pace.start(cx.time);
        }
        if cx.members_changed {
            entry.members_bytes = entry.group.members.footprint(group_id);
        }
        self.bytes = self.bytes + entry.footprint() - old_bytes.unwrap_or(0);
        if let Some(deadline) = cx.wake_by {
            self.timers.wake_by(&entry.name, deadline);
        }
        self.entries.extend(created.map(|entry| (entry.name.clone(), entry)));
        outcome
    }

    fn find(&self, name: &str) -> Option<&Group> {
        self.entries.get(name).map(|entry| &entry.group)
    }

    fn members_of(&self, name: &str) -> Result<&Membership, String> {
        Ok(&self.find(name).ok_or_else(|| format!("Group {name} not found."))?.members)
    }
}
