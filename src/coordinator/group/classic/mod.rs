//! A group of the classic protocol. All members join, their leader assigns, and all sync. The
//! coordinator passes their metadata and assignments on without having to understand them.
//!
//! ```text
//! Empty ──► PreparingRebalance ──► CompletingRebalance ──► Stable
//!   ▲          │        ▲                  │                 │
//!   └──────────┘        └──────────────────┴─────────────────┘
//! ```
//!
//! The group is stored when it becomes Stable or Empty. After a restart in between, members find
//! the last stored generation, and whatever caused the rebalance happens again.

mod join;
mod pending;
mod rebalance;
mod stored;

use std::collections::BTreeSet;
use std::iter::{repeat, zip};

use bytes::Bytes;
use tokio::time::Instant;

use self::pending::PendingMembers;
use super::context::GroupContext;
use super::decisions::{self, Missed};
use super::limits::MEMBER_BYTES;
use super::member::*;
use super::members::{GroupMember, Members, add};
use super::report::MemberReport;
use crate::base::{PartitionId, Timestamp};
use crate::catalog::Snapshot;
use crate::coordinator::Reply;
use crate::kafka::protocol::group_records::kind;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Versioned};

#[derive(Default)]
pub struct ClassicGroup {
    state: State,
    state_since: Timestamp,
    generation: i32,
    /// Such as `consumer` or `connect`. It is empty for a group that only keeps offsets.
    protocol_type: String,
    /// The protocol that the members elected for this generation. For consumers it names an
    /// assignor.
    protocol: Option<String>,
    leader: Option<String>,
    members: Members<Member>,
    pending_members: PendingMembers,
}

#[derive(Default, PartialEq)]
pub struct Totals {
    bytes: usize,
    offers: Offers,
    /// How many members are waiting for the response to their JoinGroup.
    joined: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Empty,
    /// The group is waiting for its members to join.
    PreparingRebalance {
        /// Members that have not joined by then are left out.
        deadline: Instant,
        /// A group that was empty cannot know who is coming, so it waits until no new member has
        /// joined for `group.initial.rebalance.delay.ms`.
        initial_delay_ends: Option<Instant>,
    },
    /// The group is waiting for its leader's assignment.
    CompletingRebalance,
    Stable,
}

pub struct Member {
    pub instance_id: Option<String>,
    pub client: ClientInfo,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// The protocols that it offers, with its favourite first.
    pub protocols: Vec<Protocol>,
    /// Its last assignment. That is kept through a rebalance, since it may still be in use.
    pub assignment: Bytes,
    session_deadline: Instant,
    /// When it must have sent the SyncGroup for this generation, if it has not yet.
    sync_deadline: Option<Instant>,
    /// Whether it has yet to be part of any generation.
    is_new: bool,
    awaiting_join: Option<Reply<JoinGroupResponse>>,
    awaiting_sync: Option<Reply<SyncGroupResponse>>,
}

impl ClassicGroup {
    pub fn empty(protocol_type: String, generation: i32, state_since: Timestamp) -> Self {
        Self { protocol_type, generation, state_since, ..Self::default() }
    }

    pub fn state_name(&self) -> &'static str {
        match self.state {
            State::Empty => "Empty",
            State::PreparingRebalance { .. } => "PreparingRebalance",
            State::CompletingRebalance => "CompletingRebalance",
            State::Stable => "Stable",
        }
    }

    pub fn members(&self) -> &Members<Member> {
        &self.members
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn is_unused(&self) -> bool {
        self.members.is_empty() && self.pending_members.is_empty()
    }

    pub fn is_stable(&self) -> bool {
        self.state == State::Stable
    }

    pub fn empty_since(&self) -> Option<Timestamp> {
        (self.state == State::Empty).then_some(self.state_since)
    }

    pub fn rebalancing_since(&self) -> Option<Timestamp> {
        (!matches!(self.state, State::Empty | State::Stable)).then_some(self.state_since)
    }

    pub fn footprint(&self) -> usize {
        self.protocol_type.len() + self.pending_members.footprint() + self.members.totals().bytes
    }

    /// Finds the sender of a request, which must be in the present generation.
    pub fn current_member(&mut self, sender: MemberRef<'_>) -> Result<&mut Member, ErrorCode> {
        let member = sender.find(&mut self.members)?;
        let is_current = sender.epoch == self.generation;
        if is_current { Ok(member) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    pub fn heartbeat(
        &mut self,
        cx: &mut GroupContext<'_>,
        sender: MemberRef<'_>,
    ) -> Result<(), ErrorCode> {
        self.current_member(sender)?.renew_session(cx);
        match self.state {
            State::PreparingRebalance { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// A commit renews the session, as a heartbeat does. It is allowed while a rebalance is being
    /// prepared, since members commit just before they give up their partitions.
    pub fn check_offset_commit(
        &mut self,
        cx: &mut GroupContext<'_>,
        sender: MemberRef<'_>,
    ) -> Result<(), ErrorCode> {
        let state = self.state;
        let member = self.current_member(sender)?;
        if state == State::CompletingRebalance {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        member.renew_session(cx);
        Ok(())
    }

    pub fn leave(&mut self, cx: &mut GroupContext<'_>, who: &[LeavingMember]) -> Vec<ErrorCode> {
        let mut errors = Vec::new();
        let mut leaving = Vec::new();
        for (found, named) in find_leaving(&self.members, who).into_iter().zip(who) {
            errors.push(if self.pending_members.remove(&named.member_id) {
                ErrorCode::NONE
            } else {
                found.map(|id| leaving.push(id)).err().unwrap_or_default()
            });
        }
        self.remove_and_rebalance(cx, &leaving);
        errors
    }

    pub fn expire(&mut self, cx: &mut GroupContext<'_>) {
        self.pending_members.expire(cx.now);
        let overdue = self.ids_where(|member| member.deadlines().any(|due| due <= cx.now));
        for id in &overdue {
            let member = &self.members[id];
            let has_not_synced = member.sync_deadline.is_some_and(|due| due <= cx.now);
            let is_late = has_not_synced || member.is_new;
            member.log_removal(cx, id, if is_late { Missed::Rebalance } else { Missed::Session });
        }
        self.remove_and_rebalance(cx, &overdue);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let mut own = [None; 2];
        if let State::PreparingRebalance { deadline, initial_delay_ends } = self.state {
            own = [Some(deadline), initial_delay_ends];
        }
        let members = self.members.values().flat_map(Member::deadlines);
        members.chain(self.pending_members.next_deadline()).chain(own.into_iter().flatten()).min()
    }

    /// The topics that any member subscribes to, or `None` if a member's metadata is opaque.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let topics = self.members.values().map(|member| Some(self.subscription(member)?.topics));
        Some(topics.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Each assigned partition, with its member's id.
    pub fn owned_partitions(&self, catalog: &Snapshot) -> Vec<(PartitionId, &str)> {
        let members = self.members.iter();
        members
            .flat_map(|(id, one)| zip(self.assigned(one, catalog), repeat(id.as_str())))
            .collect()
    }

    pub fn member_reports(&self, catalog: &Snapshot) -> Vec<MemberReport> {
        let is_joining = matches!(self.state, State::PreparingRebalance { .. });
        let report = |(id, member): (&String, &Member)| MemberReport {
            id: id.clone(),
            client_id: member.client.id.clone(),
            host: member.client.host.clone(),
            partitions: self.assigned(member, catalog),
            is_awaited: is_joining && member.awaiting_join.is_none(),
        };
        self.members.iter().map(report).collect()
    }

    /// A leader may assign anything, so partitions that do not exist are left out.
    fn assigned(&self, member: &Member, catalog: &Snapshot) -> Vec<PartitionId> {
        if self.protocol_type != CONSUMER_PROTOCOL {
            return Vec::new();
        }
        let topics = Assignment::decode(&member.assignment).unwrap_or_default().topics;
        existing_partitions(catalog, &topics).collect()
    }

    /// The member's subscription, if its metadata is in the layout of Kafka's consumers.
    pub fn subscription(&self, member: &Member) -> Option<Subscription> {
        let protocol = member.protocol(self.protocol.as_deref()).or(member.protocols.first())?;
        let is_known = self.protocol_type == CONSUMER_PROTOCOL;
        is_known.then(|| Subscription::decode(&protocol.metadata).ok())?
    }

    /// As in Kafka, only a stable group shows its protocol and its members' metadata and
    /// assignments.
    pub fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol.as_deref().filter(|_| self.is_stable());
        let members = self.members.iter().map(|(id, member)| DescribedMember {
            member_id: id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client.id.clone(),
            client_host: member.client.host.clone(),
            metadata: member.metadata(protocol),
            assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
        });
        DescribedGroup {
            state: self.state_name().into(),
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.unwrap_or_default().into(),
            members: members.collect(),
            ..Default::default()
        }
    }

    /// Call this when a consumer group replaces this one. It tells members that wait for a response
    /// to join again, and deletes the record.
    pub fn hand_over(&mut self, cx: &mut GroupContext<'_>) {
        let error = ErrorCode::REBALANCE_IN_PROGRESS;
        self.members.edit_all(|id, member| member.refuse_awaited(cx, id, error));
        cx.store(kind::CLASSIC_GROUP, "", None);
    }

    fn ids_where(&self, test: impl Fn(&Member) -> bool) -> Vec<String> {
        self.members.iter().filter(|(_, member)| test(member)).map(|(id, _)| id.clone()).collect()
    }

    fn remove(&mut self, cx: &mut GroupContext<'_>, ids: &[String]) {
        for mut member in ids.iter().filter_map(|id| self.members.remove(id)) {
            member.refuse_awaited(cx, "", ErrorCode::UNKNOWN_MEMBER_ID);
        }
    }

    /// Even with no `ids`, a rebalance may now complete: it may have waited for a pending member
    /// that has gone, or for a deadline that has passed.
    fn remove_and_rebalance(&mut self, cx: &mut GroupContext<'_>, ids: &[String]) {
        self.remove(cx, ids);
        if !ids.is_empty() {
            self.prepare_rebalance(cx);
        }
        self.complete_join_if_ready(cx);
    }
}

impl Member {
    fn log_removal(&self, cx: &mut GroupContext<'_>, id: &str, missed: Missed) {
        decisions::removed_member(cx, id, (&self.client.id, &self.client.host), missed);
    }

    fn footprint(&self) -> usize {
        member_bytes(&self.client, self.instance_id(), &self.protocols) + self.assignment.len()
    }

    fn protocol(&self, name: Option<&str>) -> Option<&Protocol> {
        self.protocols.iter().find(|protocol| Some(protocol.name.as_str()) == name)
    }

    fn metadata(&self, protocol: Option<&str>) -> Bytes {
        self.protocol(protocol).map(|found| found.metadata.clone()).unwrap_or_default()
    }

    /// A new member keeps its longer deadline until its first generation begins.
    fn renew_session(&mut self, cx: &mut GroupContext<'_>) {
        if !self.is_new {
            self.session_deadline = cx.deadline_ms(self.session_timeout_ms);
        }
    }

    /// The times at which it is removed. A member that waits for a response cannot send heartbeats,
    /// so its session does not end meanwhile.
    fn deadlines(&self) -> impl Iterator<Item = Instant> + use<> {
        let is_waiting = self.awaiting_join.is_some() || self.awaiting_sync.is_some();
        let session = (self.is_new || !is_waiting).then_some(self.session_deadline);
        session.into_iter().chain(self.sync_deadline)
    }

    /// Answers the JoinGroup or SyncGroup that it is waiting for, if any, with an error.
    fn refuse_awaited(&mut self, cx: &mut GroupContext<'_>, id: &str, error: ErrorCode) {
        if let Some(reply) = self.awaiting_join.take() {
            cx.outbox.reply(reply, join_refusal(error, id));
        }
        self.answer_sync(cx, sync_refusal(error));
    }

    fn answer_sync(&mut self, cx: &mut GroupContext<'_>, response: SyncGroupResponse) {
        if let Some(reply) = self.awaiting_sync.take() {
            cx.outbox.reply(reply, response);
            self.renew_session(cx);
        }
    }
}

impl GroupMember for Member {
    type Totals = Totals;

    fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }

    fn count(&self, id: &str, totals: &mut Totals, sign: isize) {
        add(&mut totals.bytes, id.len() + self.footprint(), sign);
        add(&mut totals.joined, self.awaiting_join.is_some().into(), sign);
        totals.offers.count(&self.protocols, sign);
    }
}

/// What a member counts for, besides its id and its assignment.
fn member_bytes(client: &ClientInfo, instance_id: Option<&str>, protocols: &[Protocol]) -> usize {
    let names = client.id.len() + client.host.len() + instance_id.map_or(0, str::len);
    MEMBER_BYTES + names + protocols_bytes(protocols)
}
