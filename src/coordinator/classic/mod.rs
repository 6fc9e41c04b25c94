//! A group of the classic protocol. All members join, their leader assigns, and all sync. Their
//! bytes are opaque.
//!
//! ```text
//! Empty ──► Preparing ──► Completing ──► Stable
//!   ▲        │   ▲            │            │
//!   └────────┘   └────────────┴────────────┘
//! ```
//!
//! It is stored on becoming Stable or Empty. After a restart in between, members find the last
//! stored generation, and whatever caused the rebalance happens again.

mod join;
mod rebalance;
mod stored;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use hashlink::LinkedHashMap;
use tokio::time::Instant;

use super::context::GroupContext;
use super::limits::{ENTRY_BYTES, MEMBER_BYTES};
use super::member::*;
use super::{Client, Reply};
use crate::base::Timestamp;
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::groups::{DescribedGroup, DescribedMember};
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::{ErrorCode, Versioned};

#[derive(Default)]
pub struct ClassicGroup {
    phase: Phase,
    /// When it entered its phase.
    since: Timestamp,
    pub generation: i32,
    /// Empty for a group that only keeps offsets.
    pub protocol_type: String,
    protocol: Option<String>,
    leader: Option<String>,
    pub members: BTreeMap<String, Member>,
    /// Ids that have been given out to join with, oldest first, and when each lapses.
    invited: LinkedHashMap<String, Instant>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    Preparing {
        /// Those who have not joined by then are left out.
        deadline: Instant,
        /// A group that was empty cannot know who is coming, so it waits for a lull.
        lull_at: Option<Instant>,
    },
    Completing,
    Stable,
}

pub struct Member {
    pub instance_id: Option<String>,
    pub client: Client,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocols: Vec<Protocol>,
    /// The last that it was given. It is kept through a rebalance, since it may still be in use.
    pub assignment: Bytes,
    session_ends: Instant,
    sync_by: Option<Instant>,
    /// It has been in no generation yet.
    is_new: bool,
    joining: Option<Reply<JoinGroupResponse>>,
    syncing: Option<Reply<SyncGroupResponse>>,
}

impl ClassicGroup {
    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Preparing { .. } => "PreparingRebalance",
            Phase::Completing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn is_vacant(&self) -> bool {
        self.members.is_empty() && self.invited.is_empty()
    }

    pub fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
    }

    pub fn empty_since(&self) -> Option<Timestamp> {
        (self.phase == Phase::Empty).then_some(self.since)
    }

    pub fn footprint(&self) -> usize {
        let invited = self.invited.keys().map(|id| ENTRY_BYTES + id.len());
        let members = self.members.iter().map(|(id, member)| id.len() + member.footprint());
        self.protocol_type.len() + invited.chain(members).sum::<usize>()
    }

    pub fn heartbeat(
        &mut self,
        turn: &mut GroupContext<'_>,
        request: &HeartbeatRequest,
    ) -> Result<(), ErrorCode> {
        self.current_member(
            &request.member_id,
            request.instance_id.as_deref(),
            request.generation,
        )?
        .renew_session(turn);
        match self.phase {
            Phase::Preparing { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// Members commit while the group prepares, just before they give up their partitions.
    /// All that a transaction's commit must pass, since it does not come from the member itself.
    pub fn check_generation(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        self.current_member(member_id, instance_id, generation).map(drop)
    }

    pub fn admit_commit(
        &mut self,
        turn: &mut GroupContext<'_>,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        let phase = self.phase;
        let member = self.current_member(member_id, instance_id, generation)?;
        if phase == Phase::Completing {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        member.renew_session(turn);
        Ok(())
    }

    pub fn leave(
        &mut self,
        turn: &mut GroupContext<'_>,
        leavers: &[LeavingMember],
    ) -> Vec<ErrorCode> {
        let before = self.members.len();
        let found = identify_leavers(&self.members, leavers).into_iter().zip(leavers);
        let errors = found.map(|(id, leaver)| match self.invited.remove(&leaver.member_id) {
            Some(_) => ErrorCode::NONE,
            None => id.map(|id| self.remove(turn, &id)).err().unwrap_or_default(),
        });
        let errors = errors.collect();
        self.carry_on(turn, before);
        errors
    }

    pub fn expire(&mut self, turn: &mut GroupContext<'_>) {
        let before = self.members.len();
        self.invited.retain(|_, lapses| !turn.has_passed(*lapses));
        self.remove_where(turn, |turn, member| member.deadlines().any(|at| turn.has_passed(at)));
        self.carry_on(turn, before);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let own = match self.phase {
            Phase::Preparing { deadline, lull_at } => [Some(deadline), lull_at],
            _ => [None; 2],
        };
        let members = self.members.values().flat_map(Member::deadlines);
        members.chain(self.invited.values().copied()).chain(own.into_iter().flatten()).min()
    }

    /// `None` if the members' bytes do not say.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            topics.extend(self.subscription(member)?.topics);
        }
        Some(topics)
    }

    /// Each member's id, with its partitions of each topic.
    pub fn assigned_partitions(&self) -> impl Iterator<Item = (&str, TopicPartitions)> {
        let members = self.members.iter().filter(|_| self.protocol_type == CONSUMER_PROTOCOL);
        members.flat_map(|(id, member)| {
            let topics = Assignment::decode(&member.assignment).unwrap_or_default().topics;
            topics.into_iter().map(|topic| (id.as_str(), topic))
        })
    }

    pub fn subscription(&self, member: &Member) -> Option<Subscription> {
        let protocol = member.protocol(self.protocol.as_deref()).or(member.protocols.first())?;
        let is_known = self.protocol_type == CONSUMER_PROTOCOL;
        is_known.then(|| Subscription::decode(&protocol.metadata).ok())?
    }

    /// As in Kafka, only a stable group shows its protocol and its members' bytes.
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
            state: self.state().into(),
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.unwrap_or_default().into(),
            members: members.collect(),
            ..Default::default()
        }
    }

    fn current_member(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<&mut Member, ErrorCode> {
        let member = identify(&mut self.members, member_id, instance_id)?;
        if generation == self.generation { Ok(member) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    fn remove(&mut self, turn: &mut GroupContext<'_>, id: &str) {
        if let Some(mut member) = self.members.remove(id) {
            member.dismiss(turn, "", ErrorCode::UNKNOWN_MEMBER_ID);
        }
    }

    fn remove_where(
        &mut self,
        turn: &mut GroupContext<'_>,
        test: impl Fn(&GroupContext<'_>, &Member) -> bool,
    ) {
        let doomed = self.members.iter().filter(|(_, member)| test(turn, member));
        for id in doomed.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.remove(turn, &id);
        }
    }

    /// Follows the removal of any of the `before` members, or of an invitation.
    fn carry_on(&mut self, turn: &mut GroupContext<'_>, before: usize) {
        turn.resized = true;
        if self.members.len() < before {
            self.prepare(turn);
        }
        self.complete_if_ready(turn);
    }
}

impl Member {
    fn footprint(&self) -> usize {
        member_bytes(&self.client, self.instance_id(), &self.protocols) + self.assignment.len()
    }

    fn protocol(&self, name: Option<&str>) -> Option<&Protocol> {
        self.protocols.iter().find(|it| Some(it.name.as_str()) == name)
    }

    fn metadata(&self, protocol: Option<&str>) -> Bytes {
        self.protocol(protocol).map(|it| it.metadata.clone()).unwrap_or_default()
    }

    fn renew_session(&mut self, turn: &mut GroupContext<'_>) {
        if !self.is_new {
            self.session_ends = turn.deadline_ms(self.session_timeout_ms);
        }
    }

    /// One that waits for an answer cannot send heartbeats.
    fn deadlines(&self) -> impl Iterator<Item = Instant> + use<> {
        let is_waiting = self.joining.is_some() || self.syncing.is_some();
        (self.is_new || !is_waiting).then_some(self.session_ends).into_iter().chain(self.sync_by)
    }

    /// Refuses whatever it waits for.
    pub fn dismiss(&mut self, turn: &mut GroupContext<'_>, id: &str, error: ErrorCode) {
        if let Some(reply) = self.joining.take() {
            turn.reply(reply, join_refusal(error, id));
        }
        self.answer_sync(turn, sync_refusal(error));
    }

    fn answer_sync(&mut self, turn: &mut GroupContext<'_>, response: SyncGroupResponse) {
        if let Some(reply) = self.syncing.take() {
            turn.reply(reply, response);
            self.renew_session(turn);
        }
    }
}

impl MaybeStatic for Member {
    fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }
}

fn member_bytes(client: &Client, instance_id: Option<&str>, protocols: &[Protocol]) -> usize {
    let names = client.id.len() + client.host.len() + instance_id.map_or(0, str::len);
    MEMBER_BYTES + names + protocols_bytes(protocols)
}
