//! From one generation to the next: gathering the joins, then handing out the leader's assignment.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{ClassicGroup, Phase};
use crate::coordinator::Reply;
use crate::coordinator::context::GroupContext;
use crate::coordinator::member::{detach, shared_protocols, sync_refusal};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::classic_group::*;

/// How often a group of absent static members looks again, whatever their timeouts.
const LEAST_EXTENSION: Duration = Duration::from_secs(1);

impl ClassicGroup {
    /// Starts a rebalance, unless one is being prepared.
    pub(super) fn prepare(&mut self, turn: &mut GroupContext<'_>) {
        let lull = match self.phase {
            Phase::Preparing { .. } => return,
            Phase::Empty => Some(turn.scene.config.initial_delay),
            Phase::Completing | Phase::Stable => None,
        };
        for member in self.members.values_mut() {
            member.sync_by = None;
            member.answer_sync(turn, sync_refusal(ErrorCode::REBALANCE_IN_PROGRESS));
        }
        let deadline = turn.deadline(self.rebalance_timeout().max(lull.unwrap_or_default()));
        let lull_at = lull.map(|lull| turn.deadline(lull));
        self.enter(turn, Phase::Preparing { deadline, lull_at });
    }

    pub(super) fn put_off_lull(&mut self, turn: &mut GroupContext<'_>) {
        if let Phase::Preparing { lull_at: Some(lull_at), .. } = &mut self.phase {
            *lull_at = turn.deadline(turn.scene.config.initial_delay);
        }
    }

    pub(super) fn complete_if_ready(&mut self, turn: &mut GroupContext<'_>) {
        let Phase::Preparing { deadline, lull_at } = self.phase else { return };
        let all_are_here = match lull_at {
            Some(lull_at) => turn.has_passed(lull_at),
            None => self.invited.is_empty() && self.members.values().all(|it| it.joining.is_some()),
        };
        if !all_are_here && !turn.has_passed(deadline) && !self.members.is_empty() {
            return;
        }

        // An absent static member stays until its session ends.
        self.remove_where(turn, |_, it| it.joining.is_none() && it.instance_id.is_none());
        let is_here = |id: &&String| self.members.get(*id).is_some_and(|it| it.joining.is_some());
        self.leader = self.leader.iter().chain(self.members.keys()).find(is_here).cloned();
        if self.leader.is_none() && !self.members.is_empty() {
            let deadline = turn.deadline(self.rebalance_timeout().max(LEAST_EXTENSION));
            self.phase = Phase::Preparing { deadline, lull_at: None };
        } else {
            self.begin_generation(turn);
        }
    }

    fn begin_generation(&mut self, turn: &mut GroupContext<'_>) {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        if self.members.is_empty() {
            self.enter(turn, Phase::Empty);
            return self.store(turn);
        }
        self.enter(turn, Phase::Completing);
        let responses: Vec<_> = self.members.keys().map(|id| self.join_response(id)).collect();
        for (member, response) in self.members.values_mut().zip(responses) {
            member.sync_by = Some(turn.deadline_ms(member.rebalance_timeout_ms));
            if let Some(reply) = member.joining.take() {
                turn.reply(reply, response);
                member.is_new = false;
                member.renew_session(turn);
            }
        }
    }

    /// Each member votes for the one that it likes best among those that all have.
    pub(super) fn elect_protocol(&self) -> Option<String> {
        let offers = || self.members.values().map(|member| &member.protocols[..]);
        let shared = shared_protocols(offers().next()?, offers());
        let mut votes = vec![0; shared.len()];
        for offer in offers() {
            votes
                [offer.iter().find_map(|it| shared.iter().position(|name| *name == it.name))?] += 1;
        }
        let winner = shared.into_iter().zip(votes).rev().max_by_key(|(_, votes)| *votes);
        winner.map(|(name, _)| name.into())
    }

    pub fn sync(
        &mut self,
        turn: &mut GroupContext<'_>,
        request: SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) {
        if let Err(error) = self.check_sync(&request) {
            return turn.reply(reply, sync_refusal(error));
        }
        let response = self.sync_response();
        let Some(member) = self.members.get_mut(&request.member_id) else { return };
        member.answer_sync(turn, sync_refusal(ErrorCode::REBALANCE_IN_PROGRESS));
        (member.syncing, member.sync_by) = (Some(reply), None);
        if self.phase == Phase::Stable {
            let assignment = member.assignment.clone();
            member.answer_sync(turn, SyncGroupResponse { assignment, ..response });
        } else if self.leader.as_ref() == Some(&request.member_id) {
            self.hand_out(turn, &request.assignments);
        }
    }

    fn check_sync(&mut self, request: &SyncGroupRequest) -> Result<(), ErrorCode> {
        self.current_member(
            &request.member_id,
            request.instance_id.as_deref(),
            request.generation,
        )?;
        if request.protocol_type.as_ref().is_some_and(|it| *it != self.protocol_type)
            || (request.protocol.is_some() && request.protocol != self.protocol)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        match self.phase {
            Phase::Completing | Phase::Stable => Ok(()),
            Phase::Empty | Phase::Preparing { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
        }
    }

    fn hand_out(&mut self, turn: &mut GroupContext<'_>, given: &[MemberAssignment]) {
        let given: BTreeMap<_, _> =
            given.iter().map(|it| (&it.member_id, &it.assignment)).collect();
        let assignment_of = |id: &String| given.get(id).map_or(&[][..], |bytes| bytes);
        let new: usize = self.members.keys().map(|id| assignment_of(id).len()).sum();
        let old: usize = self.members.values().map(|member| member.assignment.len()).sum();
        if new > old + turn.room_beside(self.footprint()).for_growth {
            for member in self.members.values_mut() {
                member.answer_sync(turn, sync_refusal(ErrorCode::MESSAGE_TOO_LARGE));
            }
            return self.prepare(turn);
        }

        self.members.iter_mut().for_each(|(id, it)| it.assignment = detach(assignment_of(id)));
        self.enter(turn, Phase::Stable);
        self.store(turn);
        turn.rebalances += 1;
        let response = self.sync_response();
        for member in self.members.values_mut() {
            let assignment = member.assignment.clone();
            member.answer_sync(turn, SyncGroupResponse { assignment, ..response.clone() });
        }
    }

    fn sync_response(&self) -> SyncGroupResponse {
        let protocol_type = Some(self.protocol_type.clone());
        SyncGroupResponse { protocol_type, protocol: self.protocol.clone(), ..Default::default() }
    }

    fn enter(&mut self, turn: &GroupContext<'_>, phase: Phase) {
        (self.phase, self.since) = (phase, turn.scene.time);
    }

    fn rebalance_timeout(&self) -> Duration {
        let longest = self.members.values().map(|member| member.rebalance_timeout_ms).max();
        Duration::from_millis(longest.unwrap_or(0).max(0) as u64)
    }
}
