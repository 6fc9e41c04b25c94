//! Members that speak the classic protocol to a consumer group, while it migrates. A JoinGroup
//! stands for a ConsumerGroupHeartbeat, a generation for a member epoch, and nobody is the leader.

use bytes::Bytes;

use super::heartbeat::{MemberUpdate, distinct};
use super::reconciliation::MemberState;
use super::{ConsumerGroup, Member, with_names};
use crate::catalog::Snapshot;
use crate::coordinator::group::{context::GroupContext, member::*};
use crate::kafka::protocol::group_records::{ClassicDetails, MemberValue};
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Versioned, version_of};

impl ConsumerGroup {
    pub fn classic_join(
        &mut self,
        cx: &mut GroupContext<'_>,
        join: Join,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let subscription = self.compatible_subscription(&join.request);
        let subscription = subscription.ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        let id = join.member_id(cx);
        let needs_id_first = join.needs_id_first();
        let replaced_id = join.replaced_id(&mut self.members)?;

        let Join { request, client, .. } = join;
        let protocol = request.protocols.first().map(|favourite| favourite.name.clone());
        let owned = Vec::from_iter(existing_partitions(cx.catalog, &subscription.owned));
        let JoinGroupRequest { instance_id, session_timeout_ms, rebalance_timeout_ms, .. } =
            request;
        let details = ClassicDetails { session_timeout_ms, protocols: request.protocols };
        let metadata = classic_metadata(client, subscription, details);
        let metadata = MemberValue { instance_id, rebalance_timeout_ms, ..metadata };
        let update = MemberUpdate {
            id: id.clone(),
            replaced_id,
            metadata,
            new_pattern: None,
            requester: None,
        };
        self.check_limits(cx, &update)?;
        if needs_id_first {
            return Ok(join_refusal(ErrorCode::MEMBER_ID_REQUIRED, &id));
        }

        self.reconcile(cx, update, Some(owned.iter().copied()));
        // The member now has one rebalance timeout in which to sync.
        let member = self.members.get_mut(&id).expect("the update has added it");
        member.rebalance_deadline = None;
        member.start_rebalance_timeout(cx);
        Ok(JoinGroupResponse {
            generation: member.current.epoch,
            protocol_type: Some(request.protocol_type),
            protocol,
            member_id: id,
            ..Default::default()
        })
    }

    /// The sender's subscription, if it is a plain consumer that shares a protocol with the other
    /// classic members. They will need one if the group becomes classic again.
    fn compatible_subscription(&self, request: &JoinGroupRequest) -> Option<Subscription> {
        let fits = request.protocol_type == CONSUMER_PROTOCOL
            && !self.members.totals().classic.shared(&request.protocols).is_empty();
        Subscription::decode(&request.protocols.first().filter(|_| fits)?.metadata).ok()
    }

    pub fn classic_sync(
        &mut self,
        cx: &mut GroupContext<'_>,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let sender = MemberRef::new(&request.member_id, &request.instance_id, request.generation);
        let is_behind = sender.epoch != self.target_epoch;
        let member = self.classic_member(sender)?;
        let protocol_type = request.protocol_type.clone();
        let protocol = request.protocol.clone();
        let joined_with = member.protocols().and_then(|all| Some(&all.first()?.name));
        if protocol_type.as_ref().is_some_and(|sent| sent != CONSUMER_PROTOCOL)
            || (protocol.is_some() && protocol.as_ref() != joined_with)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        // A member that must revoke partitions has to learn which, however far behind it is.
        if is_behind && !member.must_revoke() {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        member.rebalance_deadline = None;
        member.renew_session(cx);
        let assignment = member.classic_assignment(cx.catalog);
        Ok(SyncGroupResponse { protocol_type, protocol, assignment, ..Default::default() })
    }

    /// A classic member can take a step only by joining, so it is told to rebalance when one is
    /// due.
    pub fn classic_heartbeat(
        &mut self,
        cx: &mut GroupContext<'_>,
        sender: MemberRef<'_>,
    ) -> Result<(), ErrorCode> {
        self.classic_member(sender)?.renew_session(cx);
        self.follow_topics(cx);
        let member = sender.find(&mut self.members)?;
        let Member { current, target, .. } = &*member;
        let is_ready =
            |one| current.assigned.contains_key(one) || current.may_take(one, &self.owners);
        let is_due = match current.state {
            MemberState::Stable => false,
            MemberState::UnrevokedPartitions => true,
            MemberState::UnreleasedPartitions => target.iter().all(is_ready),
        };
        if !is_due && sender.epoch == self.epoch {
            return Ok(());
        }
        member.start_rebalance_timeout(cx);
        Err(ErrorCode::REBALANCE_IN_PROGRESS)
    }

    /// LeaveGroup. Operators use it to remove members of either protocol.
    pub fn classic_leave(
        &mut self,
        cx: &mut GroupContext<'_>,
        who: &[LeavingMember],
    ) -> Vec<ErrorCode> {
        let found = find_leaving(&self.members, who);
        self.remove_and_bump_epoch(cx, &Vec::from_iter(found.iter().flatten().cloned()));
        found.into_iter().map(|id| id.err().unwrap_or_default()).collect()
    }

    fn classic_member(&mut self, sender: MemberRef<'_>) -> Result<&mut Member, ErrorCode> {
        let member = Some(sender.find(&mut self.members)?).filter(|member| member.is_classic());
        let member = member.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        member.check_epoch(sender.epoch)?;
        Ok(member)
    }
}

impl Member {
    fn protocols(&self) -> Option<&[Protocol]> {
        Some(&self.metadata.classic_details()?.protocols)
    }

    /// The member's assignment, encoded in the version of its subscription, which it must
    /// understand.
    pub(super) fn classic_assignment(&self, catalog: &Snapshot) -> Bytes {
        let version = self.protocols().and_then(|all| version_of(&all.first()?.metadata));
        let topics = with_names(catalog, self.current.assigned.keys()).topics.into_iter();
        let topics =
            topics.map(|one| TopicPartitions { name: one.name, partitions: one.partitions });
        Assignment { topics: topics.collect(), user_data: None }
            .encode(version.unwrap_or(0).min(CONSUMER_PROTOCOL_VERSION))
    }
}

/// A classic member's metadata, but for its instance id and rebalance timeout.
pub(super) fn classic_metadata(
    client: ClientInfo,
    subscription: Subscription,
    details: ClassicDetails,
) -> MemberValue {
    MemberValue {
        rack: subscription.rack.filter(|rack| !rack.is_empty()),
        client_id: client.id,
        client_host: client.host,
        topics: distinct(subscription.topics),
        classic: Some(Some(details)),
        ..MemberValue::default()
    }
}
