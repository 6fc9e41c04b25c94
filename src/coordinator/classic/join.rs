//! JoinGroup: who is let in, and whether that needs a rebalance.

use std::time::Duration;

use bytes::Bytes;

use super::{ClassicGroup, Member, Phase, member_bytes};
use crate::coordinator::Reply;
use crate::coordinator::context::GroupContext;
use crate::coordinator::limits::*;
use crate::coordinator::member::*;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::classic_group::*;

/// Kafka's. A client that gives up and joins afresh leaves a member behind, which must go in time.
const NEW_MEMBER_PATIENCE: Duration = Duration::from_secs(300);
const SKIPS_ASSIGNMENT_FROM: i16 = 9;

impl ClassicGroup {
    pub fn join(
        &mut self,
        turn: &mut GroupContext<'_>,
        join: Join,
        reply: Reply<JoinGroupResponse>,
    ) {
        let former_id = match self.check_join(turn, &join) {
            Ok(former_id) => former_id,
            Err(error) => return turn.reply(reply, join_refusal(error, &join.request.member_id)),
        };
        turn.resized = true;
        let id = join.member_id(turn);
        if join.needs_id_first() {
            if self.invited.len() >= MAX_INVITED {
                self.invited.pop_front();
            }
            self.invited.insert(id.clone(), turn.deadline_ms(join.request.session_timeout_ms));
            return turn.reply(reply, join_refusal(ErrorCode::MEMBER_ID_REQUIRED, &id));
        }
        self.invited.remove(&id);
        self.protocol_type.clone_from(&join.request.protocol_type);

        let version = join.version;
        let mut member = Member::arriving(turn, join);
        let former = former_id.and_then(|former_id| self.members.remove_entry(&former_id));
        let answer = match former {
            None => {
                self.leader.get_or_insert_with(|| id.clone());
                self.members.insert(id.clone(), member);
                self.put_off_lull(turn);
                None
            }
            Some((former_id, mut former)) if former_id == id => {
                let is_unchanged = former.protocols == member.protocols;
                member.succeed(turn, &mut former);
                former.dismiss(turn, &id, ErrorCode::REBALANCE_IN_PROGRESS);
                self.members.insert(id.clone(), member);
                self.repeat_answer(&id).filter(|_| is_unchanged)
            }
            Some((former_id, mut former)) => {
                member.succeed(turn, &mut former);
                former.dismiss(turn, &former_id, ErrorCode::FENCED_INSTANCE_ID);
                let was_content = self.topics_of(&former) == self.topics_of(&member);
                self.members.insert(id.clone(), member);
                self.replace_static(turn, (former_id, &id), version, was_content)
            }
        };
        match answer {
            Some(response) => turn.reply(reply, response),
            None => {
                self.members.entry(id).and_modify(|member| member.joining = Some(reply));
                self.prepare(turn);
                self.complete_if_ready(turn);
            }
        }
    }

    /// Gives the id of the member whose place it takes: itself, or its static predecessor.
    fn check_join(
        &mut self,
        turn: &GroupContext<'_>,
        join: &Join,
    ) -> Result<Option<String>, ErrorCode> {
        let JoinGroupRequest { member_id, instance_id, protocol_type, protocols, .. } =
            &join.request;
        let others = self.members.values().map(|member| &member.protocols[..]);
        if protocol_type.is_empty()
            || shared_protocols(protocols, others).is_empty()
            || (!self.members.is_empty() && *protocol_type != self.protocol_type)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let former_id = match instance_id.as_deref() {
            Some(instance_id) if member_id.is_empty() => {
                holder_of(&self.members, instance_id).cloned()
            }
            None if member_id.is_empty() || self.invited.contains_key(member_id) => None,
            instance_id => {
                identify(&mut self.members, member_id, instance_id)?;
                Some(member_id.clone())
            }
        };

        self.check_room(turn, join, former_id.as_ref().map(|id| &self.members[id]))?;
        Ok(former_id)
    }

    fn check_room(
        &self,
        turn: &GroupContext<'_>,
        Join { request, client, .. }: &Join,
        former: Option<&Member>,
    ) -> Result<(), ErrorCode> {
        let had = self.protocol_type.len() + former.map_or(0, Member::footprint);
        let instance_id = former.map_or(request.instance_id.as_deref(), Member::instance_id);
        let bytes = request.protocol_type.len()
            + member_bytes(client, instance_id, &request.protocols)
            + former.map_or(0, |it| it.assignment.len());
        let max_size = turn.scene.config.classic_max_size.min(MAX_MEMBERS);
        if (former.is_none() && self.members.len() >= max_size)
            || bytes > had + turn.room_beside(self.footprint()).for_member(former.is_none())
        {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        Ok(())
    }

    /// For a member that may have missed the first. A stable group's leader means to rebalance.
    fn repeat_answer(&self, id: &str) -> Option<JoinGroupResponse> {
        let is_leader = self.leader.as_deref() == Some(id);
        (self.phase == Phase::Completing || (self.is_stable() && !is_leader))
            .then(|| self.join_response(id))
    }

    /// A static member that restarts gets its old assignment, and disturbs nobody.
    fn replace_static(
        &mut self,
        turn: &mut GroupContext<'_>,
        (former_id, id): (String, &str),
        version: i16,
        wants_the_same: bool,
    ) -> Option<JoinGroupResponse> {
        let is_leader = self.leader.as_ref() == Some(&former_id);
        if is_leader {
            self.leader = Some(id.into());
        }
        if !self.is_stable() || !wants_the_same || self.elect_protocol() != self.protocol {
            return None;
        }
        self.store(turn);
        let response = self.join_response(id);
        Some(match version {
            SKIPS_ASSIGNMENT_FROM.. => JoinGroupResponse { skip_assignment: is_leader, ..response },
            // An older client that was told that it leads would assign, to no effect.
            _ if is_leader => {
                JoinGroupResponse { leader: former_id, members: Vec::new(), ..response }
            }
            _ => response,
        })
    }

    fn topics_of(&self, member: &Member) -> Option<Vec<String>> {
        let mut topics = self.subscription(member)?.topics;
        topics.sort_unstable();
        Some(topics)
    }

    pub(super) fn join_response(&self, id: &str) -> JoinGroupResponse {
        let describe = |(id, member): (&String, &Member)| JoinedMember {
            member_id: id.clone(),
            instance_id: member.instance_id.clone(),
            metadata: member.metadata(self.protocol.as_deref()),
        };
        let is_leader = self.leader.as_deref() == Some(id);
        JoinGroupResponse {
            generation: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            member_id: id.into(),
            members: if is_leader { self.members.iter().map(describe).collect() } else { vec![] },
            ..Default::default()
        }
    }
}

impl Member {
    fn arriving(turn: &mut GroupContext<'_>, Join { request, client, .. }: Join) -> Self {
        Self {
            instance_id: request.instance_id,
            client,
            session_timeout_ms: request.session_timeout_ms,
            rebalance_timeout_ms: request.rebalance_timeout_ms,
            protocols: request.protocols,
            assignment: Bytes::new(),
            session_ends: turn.deadline(NEW_MEMBER_PATIENCE),
            sync_by: None,
            is_new: true,
            joining: None,
            syncing: None,
        }
    }

    fn succeed(&mut self, turn: &mut GroupContext<'_>, former: &mut Self) {
        self.instance_id = former.instance_id.take();
        self.assignment = std::mem::take(&mut former.assignment);
        (self.sync_by, self.is_new) = (former.sync_by, former.is_new);
        self.renew_session(turn);
    }
}
