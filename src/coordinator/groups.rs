//! The groups of one partition of `__consumer_offsets`: finding them, waking them, counting their
//! memory, and letting them go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::commits::{Commits, Proposal};
use super::consumer::Heartbeat;
use super::context::GroupContext;
use super::group::{Group, Members, Report};
use super::limits::{ENTRY_BYTES, GROUP_BYTES};
use super::{Committer, CoordinatorContext, Effort, Join, Outbox, Reply, Room};
use crate::catalog::Snapshot;
use crate::kafka::format::transaction::{Identity, Marker};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::commits::*;
use crate::kafka::protocol::messages::consumer_group::{
    ConsumerGroupHeartbeatResponse, DescribedConsumers,
};
use crate::kafka::protocol::messages::groups::{DescribedGroup, ListedGroup};

pub struct Groups {
    pub outbox: Outbox,
    entries: BTreeMap<Arc<str>, Box<Entry>>,
    /// A group is woken at its earliest deadline, even if that has been put off since. So a
    /// heartbeat moves nothing here.
    alarms: BTreeSet<(Instant, Arc<str>)>,
    next_sweep: Instant,
    /// The groups for which each producer's open transaction has offsets.
    undecided: BTreeMap<i64, BTreeSet<Arc<str>>>,
    /// The catalog's count when offsets were last checked against it.
    topic_deletions: Option<u64>,
    bytes: usize,
    rng: fastrand::Rng,
}

#[derive(Default)]
struct Entry {
    name: Arc<str>,
    group: Group,
    alarm: Option<Instant>,
    members_bytes: usize,
    rebalances: u64,
}

impl Entry {
    fn footprint(&self) -> usize {
        GROUP_BYTES
            + self.name.len()
            + self.members_bytes
            + self.group.commits.footprint(&self.name)
            + self.group.pace.footprint()
    }
}

impl Groups {
    pub(super) fn new(scene: CoordinatorContext<'_>, rng: fastrand::Rng) -> Self {
        let (outbox, entries, alarms, undecided) = Default::default();
        let next_sweep = scene.now + scene.config.retention_check_interval;
        Self {
            outbox,
            entries,
            alarms,
            next_sweep,
            undecided,
            topic_deletions: None,
            bytes: 0,
            rng,
        }
    }

    /// How many groups there are, and their bytes.
    pub fn usage(&self) -> (usize, usize) {
        (self.entries.len(), self.bytes)
    }

    /// When [`Self::catch_up`] has something to do, unless the catalog changes first.
    pub fn next_deadline(&self) -> Option<Instant> {
        let sweep = (!self.entries.is_empty()).then_some(self.next_sweep);
        self.alarms.first().map(|(at, _)| *at).into_iter().chain(sweep).min()
    }

    /// Follows time and the catalog. It comes before every request.
    pub fn catch_up(&mut self, scene: CoordinatorContext<'_>) {
        let deletions = Some(scene.catalog.topic_deletions);
        if std::mem::replace(&mut self.topic_deletions, deletions) != deletions {
            for name in self.names() {
                self.visit(scene, &name, |group, turn| group.commits.delete_orphans(turn));
            }
        }
        while let Some((_, name)) = self.alarms.first().filter(|it| it.0 <= scene.now).cloned() {
            self.alarms.pop_first();
            self.entries.entry(name.clone()).and_modify(|entry| entry.alarm = None);
            self.visit(scene, &name, |group, turn| {
                group.members.expire(turn);
                turn.wake_by = group.members.next_deadline();
            });
        }
        if self.next_sweep <= scene.now {
            self.next_sweep = scene.now + scene.config.retention_check_interval;
            for name in self.names() {
                self.visit(scene, &name, Group::expire_commits);
                if self.find(&name).is_some_and(Group::is_vacant) {
                    self.delete(scene, &name);
                }
            }
        }
    }

    pub fn join(
        &mut self,
        scene: CoordinatorContext<'_>,
        join: Join,
        reply: Reply<JoinGroupResponse>,
    ) {
        let name = join.request.group.clone();
        self.visit(scene, &name, |group, turn| group.members.join(turn, join, reply));
    }

    pub fn sync(
        &mut self,
        scene: CoordinatorContext<'_>,
        mut request: SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) {
        let name = std::mem::take(&mut request.group);
        self.visit(scene, &name, |group, turn| group.members.sync(turn, request, reply));
    }

    pub fn heartbeat(
        &mut self,
        scene: CoordinatorContext<'_>,
        request: &HeartbeatRequest,
    ) -> ErrorCode {
        self.visit(scene, &request.group, |group, turn| group.members.heartbeat(turn, request))
    }

    pub fn leave(
        &mut self,
        scene: CoordinatorContext<'_>,
        name: &str,
        who: &[LeavingMember],
    ) -> Vec<ErrorCode> {
        self.visit(scene, name, |group, turn| group.members.leave(turn, who))
    }

    pub fn consumer_heartbeat(
        &mut self,
        scene: CoordinatorContext<'_>,
        beat: &Heartbeat,
    ) -> ConsumerGroupHeartbeatResponse {
        let name = &beat.request.group;
        self.visit(scene, name, |group, turn| group.members.consumer_heartbeat(turn, beat))
            .unwrap_or_else(Into::into)
    }

    /// `connection` stands for a consumer that is no member.
    pub fn commit(
        &mut self,
        scene: CoordinatorContext<'_>,
        mut request: OffsetCommitRequest,
        version: i16,
        connection: Committer,
    ) -> OffsetCommitResponse {
        let proposal =
            Proposal::new(scene, std::mem::take(&mut request.topics), request.retention_ms, None);
        if request.member_epoch >= 0 && self.find(&request.group).is_none() {
            return proposal.refuse(match version {
                COMMITS_BY_EPOCH_FROM.. => ErrorCode::GROUP_ID_NOT_FOUND,
                _ => ErrorCode::ILLEGAL_GENERATION,
            });
        }
        self.visit(scene, &request.group, |group, turn| {
            group.commit(turn, &request, (version, connection), proposal)
        })
    }

    /// The caller has made sure that the producer's marker is still to come.
    pub fn commit_in_transaction(
        &mut self,
        scene: CoordinatorContext<'_>,
        mut request: OffsetCommitRequest,
        producer: Identity,
    ) -> OffsetCommitResponse {
        let proposal =
            Proposal::new(scene, std::mem::take(&mut request.topics), -1, Some(producer));
        if request.member_epoch >= 0 && self.find(&request.group).is_none() {
            return proposal.refuse(ErrorCode::ILLEGAL_GENERATION);
        }
        let sender = (COMMITS_BY_EPOCH_FROM, Committer(producer.id as u64));
        let mut response = self.visit(scene, &request.group, |group, turn| {
            group.commit(turn, &request, sender, proposal)
        });
        // Producers do not know the consumer protocol's code.
        for answer in response.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            match answer.error {
                ErrorCode::NONE => self.await_marker(producer.id, &request.group),
                ErrorCode::STALE_MEMBER_EPOCH => answer.error = ErrorCode::ILLEGAL_GENERATION,
                _ => {}
            }
        }
        response
    }

    pub fn end_transaction(&mut self, scene: CoordinatorContext<'_>, marker: Marker) {
        let Marker { producer, decision, .. } = marker;
        for name in self.undecided.remove(&producer.id).unwrap_or_default() {
            self.bytes -= ENTRY_BYTES + name.len();
            self.visit(scene, &name, |group, _| {
                group.commits.settle(scene.catalog, producer.id, decision)
            });
        }
        self.outbox.store_transactional(marker.to_batch(scene.time));
    }

    pub(super) fn await_marker(&mut self, producer_id: i64, group: &str) {
        let groups = self.undecided.entry(producer_id).or_default();
        if !groups.contains(group) {
            groups.insert(group.into());
            self.bytes += ENTRY_BYTES + group.len();
        }
    }

    /// With `must_be_stable`, an offset that a transaction may yet replace is not given.
    pub fn fetch(
        &self,
        query: CommitsQuery,
        must_be_stable: bool,
    ) -> Result<Vec<CommittedTopic>, ErrorCode> {
        match self.find(&query.group) {
            Some(group) => group.fetch(query, must_be_stable),
            None => Ok(Commits::default().fetch(query.topics, must_be_stable)),
        }
    }

    pub fn delete_commits(
        &mut self,
        scene: CoordinatorContext<'_>,
        OffsetDeleteRequest { group: name, topics }: OffsetDeleteRequest,
    ) -> Result<Vec<TopicErrors>, ErrorCode> {
        self.find(&name).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        self.visit(scene, &name, |group, turn| group.delete_commits(turn, topics))
    }

    pub fn delete(&mut self, scene: CoordinatorContext<'_>, name: &str) -> ErrorCode {
        match self.find(name) {
            None => return ErrorCode::GROUP_ID_NOT_FOUND,
            Some(group) if group.members.count() > 0 => return ErrorCode::NON_EMPTY_GROUP,
            Some(_) => self.visit(scene, name, Group::erase),
        }
        if let Some(entry) = self.entries.remove(name) {
            self.bytes -= entry.footprint();
            entry.alarm.map(|at| self.alarms.remove(&(at, entry.name)));
        }
        ErrorCode::NONE
    }

    /// The groups that have expired offsets by `scene`'s expiry time, and how many each has.
    pub fn expired_commits(&mut self, scene: CoordinatorContext<'_>) -> Vec<(Arc<str>, usize)> {
        let counts = self
            .entries
            .iter_mut()
            .map(|(name, entry)| (name.clone(), entry.group.count_expired_commits(scene)));
        counts.filter(|(_, count)| *count > 0).collect()
    }

    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.entries.iter().map(|(name, entry)| entry.group.members.listed(name))
    }

    pub fn describe_classic(&self, name: &str) -> Result<DescribedGroup, String> {
        match self.find(name).map(|group| &group.members) {
            Some(Members::Classic(group)) => Ok(group.describe()),
            Some(Members::Consumer(_)) => Err(format!("Group {name} is not a classic group.")),
            None => Err(not_found(name)),
        }
    }

    pub fn describe_consumers(
        &self,
        scene: CoordinatorContext<'_>,
        name: &str,
    ) -> Result<DescribedConsumers, String> {
        match self.find(name).map(|group| &group.members) {
            Some(Members::Consumer(group)) => Ok(group.describe(scene.catalog, scene.config)),
            Some(Members::Classic(_)) => Err(format!("Group {name} is not a consumer group.")),
            None => Err(not_found(name)),
        }
    }

    /// They name each partition's owner only if they are given the catalog.
    pub fn reports(&self, catalog: Option<&Snapshot>) -> impl Iterator<Item = Report> {
        self.entries.values().map(move |entry| {
            let Entry { name, group, rebalances, .. } = &**entry;
            let offsets = group.commits.offsets().map(|(topic, at, it)| (topic.clone(), at, it));
            let (members, offsets) = (group.members.count(), offsets.collect());
            let owners = catalog.map(|it| group.owners(it)).unwrap_or_default();
            let losses = group.commits.losses.clone();
            Report {
                group: name.clone(),
                members,
                rebalances: *rebalances,
                offsets,
                owners,
                losses,
            }
        })
    }

    /// What each group has done since the last call. A shorter stretch is left to grow.
    pub fn take_efforts(
        &mut self,
        scene: CoordinatorContext<'_>,
        at_least: Duration,
    ) -> Vec<(Arc<str>, Effort)> {
        let efforts = self.entries.values_mut().map(|entry| {
            let had = entry.footprint();
            let effort = entry.group.take_effort(scene, at_least);
            self.bytes -= had - entry.footprint();
            (entry.name.clone(), effort)
        });
        efforts.collect()
    }

    /// Adds a group that was stored, whatever the limits are now.
    pub(super) fn restore(
        &mut self,
        scene: CoordinatorContext<'_>,
        name: &str,
        build: impl FnOnce(&mut GroupContext<'_>) -> Group,
    ) {
        let entry = Box::new(Entry { name: name.into(), ..Entry::default() });
        self.bytes += entry.footprint();
        self.entries.insert(entry.name.clone(), entry);
        self.visit(scene, name, |group, turn| {
            *group = build(turn);
            turn.resized = true;
        });
    }

    /// A group that does not exist acts as an empty one, and is kept if that leaves it with a
    /// member or an offset.
    fn visit<T>(
        &mut self,
        mut scene: CoordinatorContext<'_>,
        name: &str,
        act: impl FnOnce(&mut Group, &mut GroupContext<'_>) -> T,
    ) -> T {
        let mut blank = None;
        let (entry, had) = match self.entries.get_mut(name) {
            Some(entry) => {
                let had = entry.footprint();
                (entry, had)
            }
            None => {
                if !scene.room.for_one_more {
                    scene.room = Room::NONE;
                }
                (blank.insert(Box::new(Entry { name: name.into(), ..Entry::default() })), 0)
            }
        };
        let mut turn = GroupContext::new(scene, name, &mut self.outbox, &mut self.rng);
        let outcome = act(&mut entry.group, &mut turn);
        if had == 0 && entry.group.is_vacant() {
            return outcome;
        }

        entry.rebalances += turn.rebalances;
        if turn.resized {
            entry.members_bytes = entry.group.members.footprint(name);
        }
        self.bytes = self.bytes + entry.footprint() - had;
        if let Some(at) = turn.wake_by.filter(|at| entry.alarm.is_none_or(|alarm| *at < alarm)) {
            if let Some(later) = entry.alarm.replace(at) {
                self.alarms.remove(&(later, entry.name.clone()));
            }
            self.alarms.insert((at, entry.name.clone()));
        }
        self.entries.extend(blank.map(|entry| (entry.name.clone(), entry)));
        outcome
    }

    fn find(&self, name: &str) -> Option<&Group> {
        self.entries.get(name).map(|entry| &entry.group)
    }

    fn names(&self) -> Vec<Arc<str>> {
        self.entries.keys().cloned().collect()
    }
}

/// In Kafka's words, which its tools print.
fn not_found(group: &str) -> String {
    format!("Group {group} not found.")
}
