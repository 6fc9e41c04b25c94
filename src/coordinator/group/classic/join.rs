//! JoinGroup in a classic group: who is let in, and whether that needs a rebalance.

use std::time::Duration;

use bytes::Bytes;

use super::{ClassicGroup, Member, State, member_bytes};
use crate::coordinator::Reply;
use crate::coordinator::group::{context::GroupContext, member::*, members::GroupMember};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

/// As in Kafka. A client that gives up and joins afresh leaves a member behind, which must go in
/// time.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(300);
/// From this version on, a leader can be told that it need not assign (KIP-814).
const SKIPS_ASSIGNMENT_FROM: i16 = 9;

impl ClassicGroup {
    pub fn join(&mut self, cx: &mut GroupContext<'_>, join: Join, reply: Reply<JoinGroupResponse>) {
        let replaced_id = match self.check_join(cx, &join) {
            Ok(replaced_id) => replaced_id,
            Err(error) => {
                return cx.outbox.reply(reply, join_refusal(error, &join.request.member_id));
            }
        };
        let id = join.member_id(cx);
        if join.needs_id_first() {
            self.pending_members.insert(&id, cx.deadline_ms(join.request.session_timeout_ms));
            return cx.outbox.reply(reply, join_refusal(ErrorCode::MEMBER_ID_REQUIRED, &id));
        }
        self.pending_members.remove(&id);
        self.protocol_type.clone_from(&join.request.protocol_type);

        let version = join.version;
        let mut member = Member::new(cx, join);
        match replaced_id.and_then(|id| self.members.remove(&id).map(|old| (id, old))) {
            None => {
                self.leader.get_or_insert_with(|| id.clone());
                self.members.insert(id.clone(), member);
                if let State::PreparingRebalance { initial_delay_ends: Some(end), .. } =
                    &mut self.state
                {
                    *end = cx.deadline(cx.config.groups.initial_delay);
                }
            }
            Some((old_id, mut old)) if old_id == id => {
                let is_unchanged = old.protocols == member.protocols;
                member.take_over(cx, &mut old);
                old.refuse_awaited(cx, &id, ErrorCode::REBALANCE_IN_PROGRESS);
                self.members.insert(id.clone(), member);
                // The member may have missed its response. But a stable group's leader that joins
                // again is asking for a rebalance.
                let is_follower = self.is_stable() && !self.is_leader(&id);
                let may_repeat = is_follower || self.state == State::CompletingRebalance;
                if is_unchanged && may_repeat {
                    return cx.outbox.reply(reply, self.join_response(&id));
                }
            }
            Some((old_id, mut old)) => {
                member.take_over(cx, &mut old);
                old.refuse_awaited(cx, &old_id, ErrorCode::FENCED_INSTANCE_ID);
                let is_unchanged = self.sorted_topics(&old) == self.sorted_topics(&member);
                self.members.insert(id.clone(), member);
                if self.is_leader(&old_id) {
                    self.leader = Some(id.clone());
                }
                // A static member that restarts gets its old assignment, and disturbs nobody.
                if is_unchanged && self.is_stable() && self.elect_protocol() == self.protocol {
                    self.store(cx);
                    return cx.outbox.reply(reply, self.static_response(&id, old_id, version));
                }
            }
        }
        let member = self.members.remove(&id).expect("each case has added it");
        self.members.insert(id, Member { awaiting_join: Some(reply), ..member });
        self.prepare_rebalance(cx);
        self.complete_join_if_ready(cx);
    }

    /// Checks the join against the group and its limits, and returns [`Join::replaced_id`].
    fn check_join(
        &mut self,
        cx: &GroupContext<'_>,
        join: &Join,
    ) -> Result<Option<String>, ErrorCode> {
        let JoinGroupRequest { member_id, instance_id, protocol_type, protocols, .. } =
            &join.request;
        if protocol_type.is_empty()
            || self.members.totals().offers.shared(protocols).is_empty()
            || (!self.members.is_empty() && *protocol_type != self.protocol_type)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let replaced_id = join.replaced_id(&mut self.members)?;
        let old = replaced_id.as_ref().map(|id| &self.members[id]);
        if old.is_none() && !member_id.is_empty() && !self.pending_members.contains(member_id) {
            return Err(ErrorCode::UNKNOWN_MEMBER_ID);
        }

        let old_bytes = self.protocol_type.len() + old.map_or(0, Member::footprint);
        let instance_id = old.map_or(instance_id.as_deref(), Member::instance_id);
        let new_bytes = protocol_type.len()
            + member_bytes(&join.client, instance_id, protocols)
            + old.map_or(0, |old| old.assignment.len());
        if (old.is_none() && self.members.len() >= cx.config.groups.classic_max_size)
            || new_bytes > old_bytes + cx.member_headroom(self.footprint()).bytes(old.is_none())
        {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        Ok(replaced_id)
    }

    /// The response to a static member that has replaced `old_id` without a rebalance.
    fn static_response(&self, id: &str, old_id: String, version: i16) -> JoinGroupResponse {
        let response = self.join_response(id);
        if version < SKIPS_ASSIGNMENT_FROM && self.is_leader(id) {
            // An older client that was told that it leads would assign, to no effect.
            return JoinGroupResponse { leader: old_id, members: Vec::new(), ..response };
        }
        JoinGroupResponse { skip_assignment: self.is_leader(id), ..response }
    }

    fn sorted_topics(&self, member: &Member) -> Option<Vec<String>> {
        let mut topics = self.subscription(member)?.topics;
        topics.sort_unstable();
        Some(topics)
    }

    pub(super) fn is_leader(&self, id: &str) -> bool {
        self.leader.as_deref() == Some(id)
    }

    /// Only the leader is sent the members, since only it assigns.
    pub(super) fn join_response(&self, id: &str) -> JoinGroupResponse {
        let members = self.members.iter().map(|(id, member)| JoinedMember {
            member_id: id.clone(),
            instance_id: member.instance_id.clone(),
            metadata: member.metadata(self.protocol.as_deref()),
        });
        JoinGroupResponse {
            generation: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            member_id: id.into(),
            members: if self.is_leader(id) { members.collect() } else { Vec::new() },
            ..Default::default()
        }
    }
}

impl Member {
    fn new(cx: &mut GroupContext<'_>, Join { request, client, .. }: Join) -> Self {
        Self {
            instance_id: request.instance_id,
            client,
            session_timeout_ms: request.session_timeout_ms,
            rebalance_timeout_ms: request.rebalance_timeout_ms,
            protocols: request.protocols,
            assignment: Bytes::new(),
            session_deadline: cx.deadline(NEW_MEMBER_TIMEOUT),
            sync_deadline: None,
            is_new: true,
            awaiting_join: None,
            awaiting_sync: None,
        }
    }

    /// Takes from the member that it replaces what a JoinGroup does not change.
    fn take_over(&mut self, cx: &mut GroupContext<'_>, old: &mut Self) {
        self.instance_id = old.instance_id.take();
        self.assignment = std::mem::take(&mut old.assignment);
        self.sync_deadline = old.sync_deadline;
        self.is_new = old.is_new;
        self.renew_session(cx);
    }
}
