//! How a classic group gets from one generation to the next: it gathers the members' joins, and
//! then hands out the leader's assignment in answer to SyncGroup.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::{ClassicGroup, State};
use crate::coordinator::Reply;
use crate::coordinator::group::{context::GroupContext, decisions::Missed, member::*};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

/// The least time for which a group of absent static members waits again, whatever their timeouts.
const MIN_EXTENSION: Duration = Duration::from_secs(1);

impl ClassicGroup {
    /// Starts a rebalance, unless one is being prepared.
    pub(super) fn prepare_rebalance(&mut self, cx: &mut GroupContext<'_>) {
        let initial_delay = match self.state {
            State::PreparingRebalance { .. } => return,
            State::Empty => Some(cx.config.groups.initial_delay),
            State::CompletingRebalance | State::Stable => None,
        };
        for (_, member) in self.members.iter_mut() {
            member.sync_deadline = None;
            member.answer_sync(cx, sync_refusal(ErrorCode::REBALANCE_IN_PROGRESS));
        }
        let deadline = cx.deadline(self.rebalance_timeout().max(initial_delay.unwrap_or_default()));
        let initial_delay_ends = initial_delay.map(|delay| cx.deadline(delay));
        self.transition_to(cx, State::PreparingRebalance { deadline, initial_delay_ends });
    }

    /// Begins the next generation if every member has joined, or the time to join is up.
    pub(super) fn complete_join_if_ready(&mut self, cx: &mut GroupContext<'_>) {
        let State::PreparingRebalance { deadline, initial_delay_ends } = self.state else { return };
        let have_joined = self.members.totals().joined == self.members.len();
        let is_complete = match initial_delay_ends {
            Some(end) => end <= cx.now,
            None => self.pending_members.is_empty() && have_joined,
        };
        if !is_complete && cx.now < deadline && !self.members.is_empty() {
            return;
        }

        // An absent static member stays until its session ends, but cannot lead.
        let absent = self.ids_where(|one| one.awaiting_join.is_none() && one.instance_id.is_none());
        absent.iter().for_each(|id| self.members[id].log_removal(cx, id, Missed::Rebalance));
        self.remove(cx, &absent);
        let has_joined = |id: &&String| {
            self.members.get(*id).is_some_and(|member| member.awaiting_join.is_some())
        };
        self.leader = self.leader.iter().chain(self.members.keys()).find(has_joined).cloned();
        if self.leader.is_none() && !self.members.is_empty() {
            let deadline = cx.deadline(self.rebalance_timeout().max(MIN_EXTENSION));
            self.state = State::PreparingRebalance { deadline, initial_delay_ends: None };
        } else {
            self.begin_generation(cx);
        }
    }

    fn begin_generation(&mut self, cx: &mut GroupContext<'_>) {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        if self.members.is_empty() {
            self.transition_to(cx, State::Empty);
            return self.store(cx);
        }
        self.transition_to(cx, State::CompletingRebalance);
        let responses: Vec<_> = self.members.keys().map(|id| self.join_response(id)).collect();
        let mut responses = responses.into_iter();
        self.members.edit_all(|_, member| {
            member.sync_deadline = Some(cx.deadline_ms(member.rebalance_timeout_ms));
            if let Some((reply, response)) = member.awaiting_join.take().zip(responses.next()) {
                cx.outbox.reply(reply, response);
                member.is_new = false;
                member.renew_session(cx);
            }
        });
    }

    /// Each member votes for its favourite among the protocols that all members offer.
    pub(super) fn elect_protocol(&self) -> Option<String> {
        let offers = || self.members.values().map(|member| &member.protocols[..]);
        let shared = self.members.totals().offers.shared(offers().next()?);
        let position = |protocol: &Protocol| shared.iter().position(|name| *name == protocol.name);
        let mut votes = vec![0; shared.len()];
        for offer in offers() {
            votes[offer.iter().find_map(position)?] += 1;
        }
        let winner = shared.into_iter().zip(votes).rev().max_by_key(|(_, votes)| *votes);
        winner.map(|(name, _)| name.into())
    }

    /// SyncGroup. A follower waits until the leader's request has brought the assignment.
    pub fn sync(
        &mut self,
        cx: &mut GroupContext<'_>,
        request: &SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) {
        if let Err(error) = self.check_sync(request) {
            return cx.outbox.reply(reply, sync_refusal(error));
        }
        let response = self.sync_response();
        let member = self.members.get_mut(&request.member_id).expect("check_sync has found it");
        member.answer_sync(cx, sync_refusal(ErrorCode::REBALANCE_IN_PROGRESS));
        member.awaiting_sync = Some(reply);
        member.sync_deadline = None;
        if self.state == State::Stable {
            let assignment = member.assignment.clone();
            member.answer_sync(cx, SyncGroupResponse { assignment, ..response });
        } else if self.is_leader(&request.member_id) {
            self.assign(cx, &request.assignments);
        }
    }

    fn check_sync(&mut self, request: &SyncGroupRequest) -> Result<(), ErrorCode> {
        let SyncGroupRequest { member_id, instance_id, protocol_type, protocol, .. } = request;
        self.current_member(MemberRef::new(member_id, instance_id, request.generation))?;
        if protocol_type.as_ref().is_some_and(|sent| *sent != self.protocol_type)
            || (protocol.is_some() && *protocol != self.protocol)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        match self.state {
            State::CompletingRebalance | State::Stable => Ok(()),
            State::Empty | State::PreparingRebalance { .. } => {
                Err(ErrorCode::REBALANCE_IN_PROGRESS)
            }
        }
    }

    /// Stores the leader's assignment and sends it to the members, or rebalances if it is too
    /// large.
    fn assign(&mut self, cx: &mut GroupContext<'_>, sent: &[MemberAssignment]) {
        let sent = BTreeMap::from_iter(sent.iter().map(|one| (&*one.member_id, &one.assignment)));
        let assignment_of = |id: &str| sent.get(id).map_or(&[][..], |bytes| bytes);
        let new_bytes: usize = self.members.keys().map(|id| assignment_of(id).len()).sum();
        let old_bytes: usize = self.members.values().map(|member| member.assignment.len()).sum();
        if new_bytes > old_bytes + cx.member_headroom(self.footprint()).for_growth {
            for (_, member) in self.members.iter_mut() {
                member.answer_sync(cx, sync_refusal(ErrorCode::MESSAGE_TOO_LARGE));
            }
            return self.prepare_rebalance(cx);
        }

        // Keeping a slice would keep the whole frame that the request came in.
        let copy_of = |id: &str| Bytes::copy_from_slice(assignment_of(id));
        self.members.edit_all(|id, member| member.assignment = copy_of(id));
        self.transition_to(cx, State::Stable);
        self.store(cx);
        cx.rebalances += 1;
        let response = self.sync_response();
        for (_, member) in self.members.iter_mut() {
            let assignment = member.assignment.clone();
            member.answer_sync(cx, SyncGroupResponse { assignment, ..response.clone() });
        }
    }

    fn sync_response(&self) -> SyncGroupResponse {
        let protocol_type = Some(self.protocol_type.clone());
        SyncGroupResponse { protocol_type, protocol: self.protocol.clone(), ..Default::default() }
    }

    /// Follows one arrow of the diagram in [`super`].
    fn transition_to(&mut self, cx: &GroupContext<'_>, next: State) {
        let was_preparing = matches!(self.state, State::PreparingRebalance { .. });
        let has_leader = self.leader.as_ref().is_some_and(|id| self.members.contains_key(id));
        let is_valid = match next {
            State::Empty => was_preparing && self.members.is_empty(),
            State::PreparingRebalance { .. } => !was_preparing,
            State::CompletingRebalance => was_preparing && has_leader,
            State::Stable => self.state == State::CompletingRebalance && has_leader,
        };
        assert!(is_valid, "a classic group cannot go from {:?} to {next:?}", self.state);
        self.state = next;
        self.state_since = cx.time;
    }

    fn rebalance_timeout(&self) -> Duration {
        let longest = self.members.values().map(|member| member.rebalance_timeout_ms).max();
        Duration::from_millis(longest.unwrap_or(0).max(0) as u64)
    }
}
