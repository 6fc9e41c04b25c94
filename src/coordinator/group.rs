//! One group: its offsets, and its members under whichever protocol they speak.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use tokio::time::Instant;

use super::Reply;
use super::classic::ClassicGroup;
use super::commits::{Commits, Proposal};
use super::consumer::{ConsumerGroup, Heartbeat};
use super::context::{CoordinatorContext, GroupContext};
use super::losses::Losses;
use super::member::{Join, join_refusal, sync_refusal};
use super::pace::{Committer, Effort, Pace};
use crate::base::{Offset, PartitionId, Timestamp};
use crate::catalog::Snapshot;
use crate::kafka::protocol::group_records::CommitValue;
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::commits::*;
use crate::kafka::protocol::messages::consumer_group::ConsumerGroupHeartbeatResponse;
use crate::kafka::protocol::messages::groups::ListedGroup;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::{ErrorCode, Refusal};

#[derive(Default)]
pub struct Group {
    pub members: Members,
    pub commits: Commits,
    pub pace: Pace,
}

pub enum Members {
    /// Also for a group that only keeps offsets.
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

impl Default for Members {
    fn default() -> Self {
        Self::Classic(ClassicGroup::default())
    }
}

/// For the metrics and the planner.
pub struct Report {
    pub group: Arc<str>,
    pub members: usize,
    pub rebalances: u64,
    pub offsets: Vec<(Arc<str>, i32, Offset)>,
    /// The consumer that has each partition, if that was asked.
    pub owners: BTreeMap<PartitionId, Committer>,
    pub losses: Losses,
}

impl Members {
    pub fn count(&self) -> usize {
        match self {
            Self::Classic(group) => group.members.len(),
            Self::Consumer(group) => group.size(),
        }
    }

    pub fn footprint(&self, name: &str) -> usize {
        match self {
            Self::Classic(group) => group.footprint(),
            Self::Consumer(group) => group.footprint(name),
        }
    }

    pub fn listed(&self, name: &str) -> ListedGroup {
        let (group_type, protocol_type, state) = match self {
            Self::Classic(group) => ("classic", group.protocol_type.as_str(), group.state()),
            Self::Consumer(group) => ("consumer", CONSUMER_PROTOCOL, group.state()),
        };
        let [group, group_type, protocol_type, state] =
            [name, group_type, protocol_type, state].map(String::from);
        ListedGroup { group, protocol_type, state, group_type }
    }

    pub fn join(
        &mut self,
        turn: &mut GroupContext<'_>,
        mut join: Join,
        reply: Reply<JoinGroupResponse>,
    ) {
        let member_id = join.request.member_id.clone();
        let response = match (join.prepare(turn), &mut *self) {
            (Err(error), _) => Err(error),
            (Ok(()), Self::Classic(group)) => return group.join(turn, join, reply),
            (Ok(()), Self::Consumer(group)) if group.size() > 0 => group.classic_join(turn, join),
            (Ok(()), Self::Consumer(empty)) => {
                let mut group = ClassicGroup::default();
                group.join(turn, join, reply);
                if !group.is_vacant() {
                    empty.erase(turn);
                    *self = Self::Classic(group);
                }
                return;
            }
        };
        self.downgrade_if_due(turn);
        turn.reply(reply, response.unwrap_or_else(|error| join_refusal(error, &member_id)));
    }

    pub fn sync(
        &mut self,
        turn: &mut GroupContext<'_>,
        request: SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) {
        match self {
            Self::Classic(group) => group.sync(turn, request, reply),
            Self::Consumer(group) => {
                let response = group.classic_sync(turn, request).unwrap_or_else(sync_refusal);
                turn.reply(reply, response);
            }
        }
    }

    pub fn heartbeat(
        &mut self,
        turn: &mut GroupContext<'_>,
        request: &HeartbeatRequest,
    ) -> ErrorCode {
        let outcome = match self {
            Self::Classic(group) => group.heartbeat(turn, request),
            Self::Consumer(group) => group.classic_heartbeat(turn, request),
        };
        outcome.err().unwrap_or_default()
    }

    pub fn leave(
        &mut self,
        turn: &mut GroupContext<'_>,
        leavers: &[LeavingMember],
    ) -> Vec<ErrorCode> {
        let errors = match self {
            Self::Classic(group) => group.leave(turn, leavers),
            Self::Consumer(group) => group.classic_leave(turn, leavers),
        };
        self.downgrade_if_due(turn);
        errors
    }

    pub fn consumer_heartbeat(
        &mut self,
        turn: &mut GroupContext<'_>,
        beat: &Heartbeat,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        beat.check(turn.scene.config)?;
        let response = match self {
            Self::Consumer(group) => group.heartbeat(turn, beat)?,
            Self::Classic(_) if !beat.joins() => return Err(ErrorCode::GROUP_ID_NOT_FOUND.into()),
            Self::Classic(old) => {
                let (group, response) = ConsumerGroup::upgrade(turn, old, beat)?;
                *self = Self::Consumer(group);
                response
            }
        };
        self.downgrade_if_due(turn);
        Ok(response)
    }

    pub fn expire(&mut self, turn: &mut GroupContext<'_>) {
        match self {
            Self::Classic(group) => group.expire(turn),
            Self::Consumer(group) => group.expire(turn),
        }
        self.downgrade_if_due(turn);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        match self {
            Self::Classic(group) => group.next_deadline(),
            Self::Consumer(group) => group.next_deadline(),
        }
    }

    fn downgrade_if_due(&mut self, turn: &mut GroupContext<'_>) {
        if turn.resized
            && let Self::Consumer(group) = self
            && let Some(classic) = group.downgrade(turn)
        {
            *self = Self::Classic(classic);
        }
    }

    /// `None` if the members' bytes do not say.
    fn subscribed_topics(&mut self, catalog: &Snapshot) -> Option<BTreeSet<String>> {
        match self {
            Self::Classic(group) => group.subscribed_topics(),
            Self::Consumer(group) => Some(group.subscribed_topics(catalog)),
        }
    }
}

impl Group {
    /// Whether there is nothing to keep it for.
    pub fn is_vacant(&self) -> bool {
        self.commits.is_empty()
            && match &self.members {
                Members::Classic(group) => group.is_vacant(),
                Members::Consumer(group) => group.size() == 0,
            }
    }

    pub fn commit(
        &mut self,
        turn: &mut GroupContext<'_>,
        request: &OffsetCommitRequest,
        (version, connection): (i16, Committer),
        mut proposal: Proposal,
    ) -> OffsetCommitResponse {
        let (id, epoch) = (request.member_id.as_str(), request.member_epoch);
        let (instance_id, is_transactional) =
            (request.instance_id.as_deref(), proposal.producer.is_some());
        let admitted = match &mut self.members {
            // A tool, or a consumer that picks its own partitions.
            members if epoch < 0 && members.count() == 0 => Ok(()),
            // Older producers cannot say which member they act for.
            _ if is_transactional && (epoch, id, instance_id) == (-1, "", None) => Ok(()),
            Members::Classic(group) if is_transactional => {
                group.check_generation(id, instance_id, epoch)
            }
            Members::Classic(group) => group.admit_commit(turn, id, instance_id, epoch),
            Members::Consumer(group) => {
                let commits = proposal.commits.iter();
                let partitions = commits.map(|(_, at, it)| (it.topic_id.unwrap_or_default(), *at));
                group.admit_commit((id, epoch), version, partitions)
            }
        };
        if let Err(error) = admitted {
            return proposal.refuse(error);
        }
        let steps = std::mem::take(&mut proposal.steps);
        let response = self.commits.accept(turn, proposal);
        if response.topics.iter().flat_map(|it| &it.partitions).all(|it| !it.error.is_error()) {
            let committer = if epoch < 0 { connection } else { Committer::member(id) };
            self.pace.note(
                turn.scene.now,
                (committer, epoch),
                &steps,
                turn.scene.room.for_one_more,
            );
        }
        response
    }

    pub fn take_effort(&mut self, scene: CoordinatorContext<'_>, at_least: Duration) -> Effort {
        let members: FxHashSet<_> = match &self.members {
            Members::Classic(group) => {
                group.members.keys().map(|id| Committer::member(id)).collect()
            }
            Members::Consumer(group) => group.ids().map(Committer::member).collect(),
        };
        let exists = |id: PartitionId| scene.catalog.topic_by_id(id.topic).is_some();
        self.pace.take((scene.now, at_least), &members, exists)
    }

    /// The consumer that has each partition.
    pub fn owners(&self, catalog: &Snapshot) -> BTreeMap<PartitionId, Committer> {
        match &self.members {
            members if members.count() == 0 => self.pace.standalone().collect(),
            Members::Classic(group) => {
                let mut owners = BTreeMap::new();
                for (id, TopicPartitions { name, partitions }) in group.assigned_partitions() {
                    let Some(topic) = catalog.topic(&name) else { continue };
                    // A leader may assign anything, so only partitions that exist are kept.
                    for index in partitions.into_iter().filter(|it| topic.partition(*it).is_some())
                    {
                        owners
                            .insert(PartitionId { topic: topic.id, index }, Committer::member(id));
                    }
                }
                owners
            }
            Members::Consumer(group) => {
                let owner =
                    |(id, (topic, index))| (PartitionId { topic, index }, Committer::member(id));
                group.held_partitions().map(owner).collect()
            }
        }
    }

    pub fn fetch(
        &self,
        query: CommitsQuery,
        must_be_stable: bool,
    ) -> Result<Vec<CommittedTopic>, ErrorCode> {
        if let Members::Consumer(group) = &self.members {
            group.admit_fetch(query.member_id.as_deref(), query.member_epoch)?;
        }
        Ok(self.commits.fetch(query.topics, must_be_stable))
    }

    pub fn delete_commits(
        &mut self,
        turn: &mut GroupContext<'_>,
        topics: Vec<TopicPartitions>,
    ) -> Result<Vec<TopicErrors>, ErrorCode> {
        if let Members::Classic(group) = &self.members
            && !group.members.is_empty()
            && group.protocol_type != CONSUMER_PROTOCOL
        {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        let catalog = turn.scene.catalog;
        let subscribed = self.members.subscribed_topics(catalog);
        let delete = |TopicPartitions { name, partitions }| {
            let is_read = subscribed.as_ref().is_none_or(|topics| topics.contains(&name));
            let topic = catalog.topic(&name);
            let partitions = Vec::into_iter(partitions).map(|index| {
                let error = match topic.and_then(|topic| topic.partition(index)) {
                    None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                    Some(_) if is_read => ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC,
                    Some(_) => {
                        self.commits.delete(turn, &name, index);
                        ErrorCode::NONE
                    }
                };
                PartitionError { index, error }
            });
            TopicErrors { partitions: partitions.collect(), name }
        };
        Ok(topics.into_iter().map(delete).collect())
    }

    pub fn expire_commits(&mut self, turn: &mut GroupContext<'_>) {
        if let Some(has_expired) = self.expiry_rule(turn.scene) {
            self.commits.delete_where(turn, has_expired);
        }
        // A consumer group does not record when it became empty, so its offsets count from their commit.
        // Without this, a reader of a topic that has been idle for a week would lose them in any short stop.
        if let Members::Consumer(_) = self.members
            && self.members.count() > 0
            && let Some(subscribed) = self.members.subscribed_topics(turn.scene.catalog)
        {
            let (now, half_ms) = (turn.scene.expiry, turn.scene.config.retention_ms / 2);
            self.commits.renew_where(turn, |topic, commit| {
                subscribed.contains(topic) && now.age_ms(commit.time) >= half_ms
            });
        }
    }

    pub fn count_expired_commits(&mut self, scene: CoordinatorContext<'_>) -> usize {
        self.expiry_rule(scene).map_or(0, |has_expired| self.commits.count_where(has_expired))
    }

    /// Tells whether a commit for a topic has expired. The rules are in `docs/groups.md`.
    fn expiry_rule(
        &mut self,
        scene: CoordinatorContext<'_>,
    ) -> Option<impl Fn(&str, &CommitValue) -> bool + use<>> {
        let unused_since = match &self.members {
            Members::Classic(group) if !group.is_stable() => group.empty_since(),
            _ => Some(Timestamp::NONE),
        };
        let is_settled = !self.commits.is_empty() && self.commits.pending.count() == 0;
        let unused_since = unused_since.filter(|_| is_settled)?;
        let subscribed = self.members.subscribed_topics(scene.catalog)?;
        let (now, retention_ms) = (scene.expiry, scene.config.retention_ms);
        Some(move |topic: &str, commit: &CommitValue| {
            !subscribed.contains(topic)
                && match commit.expires {
                    Timestamp::NONE => now.age_ms(commit.time.max(unused_since)) >= retention_ms,
                    expires => now.has_reached(expires),
                }
        })
    }

    pub fn erase(&mut self, turn: &mut GroupContext<'_>) {
        self.commits.delete_where(turn, |_, _| true);
        match &self.members {
            Members::Classic(group) => group.erase(turn),
            Members::Consumer(group) => group.erase(turn),
        }
    }
}
