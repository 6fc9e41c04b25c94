//! Members that speak the classic protocol to a consumer group, while it migrates. A join stands
//! for a heartbeat, a generation for a member epoch, and nobody is the leader.

use bytes::Bytes;

use super::heartbeat::{Admission, distinct};
use super::progress::State;
use super::{ConsumerGroup, Member, named};
use crate::catalog::Snapshot;
use crate::coordinator::Client;
use crate::coordinator::context::GroupContext;
use crate::coordinator::member::*;
use crate::kafka::protocol::group_records::{ClassicDetails, MemberValue};
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::consumer_group::IdPartitions;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::{ErrorCode, Versioned, version_of};

impl ConsumerGroup {
    pub fn classic_join(
        &mut self,
        turn: &mut GroupContext<'_>,
        join: Join,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let subscription = self.check_protocols(&join.request);
        let mut subscription = subscription.ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        let id = join.member_id(turn);
        let needs_id_first = join.needs_id_first();
        let Join { request, client, .. } = join;
        let former_id = match request.instance_id.as_deref() {
            None => self.members.contains_key(&id).then(|| id.clone()),
            Some(instance_id) if request.member_id.is_empty() => {
                holder_of(&self.members, instance_id).cloned()
            }
            instance_id => {
                identify(&mut self.members, &id, instance_id).map(|_| Some(id.clone()))?
            }
        };

        let protocol = request.protocols.first().map(|it| it.name.clone());
        let owns = by_id(turn.scene.catalog, std::mem::take(&mut subscription.owned));
        let JoinGroupRequest { instance_id, session_timeout_ms, rebalance_timeout_ms, .. } =
            request;
        let details = ClassicDetails { session_timeout_ms, protocols: request.protocols };
        let profile = classic_profile(client, subscription, details);
        let profile = MemberValue { instance_id, rebalance_timeout_ms, ..profile };
        let admission =
            Admission { id: id.clone(), former_id, profile, new_pattern: None, viewer: None };
        self.check_room(turn, &admission)?;
        if needs_id_first {
            return Ok(join_refusal(ErrorCode::MEMBER_ID_REQUIRED, &id));
        }

        self.take_in(turn, admission, Some(&owns));
        let member = identify(&mut self.members, &id, None)?;
        member.act_by = None;
        member.hurry(turn);
        Ok(JoinGroupResponse {
            generation: member.progress.epoch,
            protocol_type: Some(request.protocol_type),
            protocol,
            member_id: id,
            ..Default::default()
        })
    }

    /// The classic members must share a protocol, in case the group becomes classic again.
    fn check_protocols(&self, request: &JoinGroupRequest) -> Option<Subscription> {
        let others = self.members.values().filter_map(Member::protocols);
        let fits = request.protocol_type == CONSUMER_PROTOCOL
            && !shared_protocols(&request.protocols, others).is_empty();
        Subscription::decode(&request.protocols.first().filter(|_| fits)?.metadata).ok()
    }

    pub fn classic_sync(
        &mut self,
        turn: &mut GroupContext<'_>,
        request: SyncGroupRequest,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let SyncGroupRequest {
            member_id, instance_id, generation, protocol_type, protocol, ..
        } = request;
        let target_epoch = self.target_epoch;
        let member = self.classic_member(&member_id, instance_id.as_deref(), generation)?;
        let joined_with = member.protocols().and_then(<[_]>::first).map(|it| it.name.clone());
        if protocol_type.as_ref().is_some_and(|it| it != CONSUMER_PROTOCOL)
            || (protocol.is_some() && protocol != joined_with)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        // One that must revoke has to learn what, however far behind it is.
        if generation != target_epoch && !member.must_revoke() {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        member.act_by = None;
        member.renew_session(turn);
        let assignment = member.assignment_bytes(turn.scene.catalog);
        Ok(SyncGroupResponse { protocol_type, protocol, assignment, ..Default::default() })
    }

    /// A classic member can take a step only by joining, so it is told when one is due.
    pub fn classic_heartbeat(
        &mut self,
        turn: &mut GroupContext<'_>,
        request: &HeartbeatRequest,
    ) -> Result<(), ErrorCode> {
        let HeartbeatRequest { member_id, instance_id, generation, .. } = request;
        self.classic_member(member_id, instance_id.as_deref(), *generation)?.renew_session(turn);
        self.follow_topics(turn);
        let member = identify(&mut self.members, member_id, None)?;
        let Member { progress, target, .. } = &*member;
        let is_ready =
            |it| progress.assigned.contains_key(it) || progress.may_take(it, &self.holders);
        let is_due = match progress.state {
            State::Stable => false,
            State::Revoking => true,
            State::Waiting => target.iter().all(is_ready),
        };
        if !is_due && *generation == self.epoch {
            return Ok(());
        }
        member.hurry(turn);
        Err(ErrorCode::REBALANCE_IN_PROGRESS)
    }

    /// Operators remove members of either protocol with this.
    pub fn classic_leave(
        &mut self,
        turn: &mut GroupContext<'_>,
        who: &[LeavingMember],
    ) -> Vec<ErrorCode> {
        let before = self.members.len();
        let found = identify_leavers(&self.members, who).into_iter();
        let errors = found.map(|id| id.map(|id| self.remove(turn, &id)).err().unwrap_or_default());
        let errors = errors.collect();
        if self.members.len() < before {
            self.bump_epoch(turn);
        }
        errors
    }

    fn classic_member(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<&mut Member, ErrorCode> {
        match identify(&mut self.members, member_id, instance_id)? {
            member if !member.is_classic() => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            member if member.progress.epoch != generation => Err(ErrorCode::ILLEGAL_GENERATION),
            member => Ok(member),
        }
    }
}

impl Member {
    fn protocols(&self) -> Option<&[Protocol]> {
        Some(&self.profile.classic_details()?.protocols)
    }

    /// In the version of its subscription, which it is sure to understand.
    pub(super) fn assignment_bytes(&self, catalog: &Snapshot) -> Bytes {
        let version = self.protocols().and_then(|all| version_of(&all.first()?.metadata));
        let topics = named(catalog, self.progress.assigned.keys().copied()).topics.into_iter();
        let topics = topics.map(|it| TopicPartitions { name: it.name, partitions: it.partitions });
        Assignment { topics: topics.collect(), user_data: None }
            .encode(version.unwrap_or(0).min(CONSUMER_PROTOCOL_VERSION))
    }
}

pub(super) fn classic_profile(
    client: Client,
    subscription: Subscription,
    details: ClassicDetails,
) -> MemberValue {
    MemberValue {
        rack: subscription.rack.filter(|it| !it.is_empty()),
        client_id: client.id,
        client_host: client.host,
        topics: distinct(subscription.topics),
        classic: Some(Some(details)),
        ..MemberValue::default()
    }
}

/// Leaves out what does not exist.
pub(super) fn by_id(catalog: &Snapshot, topics: Vec<TopicPartitions>) -> Vec<IdPartitions> {
    let find = |TopicPartitions { name, mut partitions }| {
        let topic = catalog.topic(&name)?;
        partitions.retain(|index| topic.partition(*index).is_some());
        Some(IdPartitions { topic: topic.id, partitions })
    };
    topics.into_iter().filter_map(find).collect()
}
