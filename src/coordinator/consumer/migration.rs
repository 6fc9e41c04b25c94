//! A live group changes its protocol, and its members keep their partitions.

use super::classic_members::{by_id, classic_profile};
use super::progress::{Held, Progress, State};
use super::{ConsumerGroup, Heartbeat, Member, flatten, member_bytes};
use crate::coordinator::classic::{self, ClassicGroup};
use crate::coordinator::context::GroupContext;
use crate::coordinator::limits::ENTRY_BYTES;
use crate::kafka::protocol::group_records::{ClassicDetails, ClassicMemberValue, MemberValue};
use crate::kafka::protocol::messages::classic_group::Assignment;
use crate::kafka::protocol::messages::consumer_group::ConsumerGroupHeartbeatResponse;
use crate::kafka::protocol::{ErrorCode, Refusal, Versioned};

impl ConsumerGroup {
    /// Takes over from `old` as `beat` joins. A refusal leaves `old` as it was.
    pub fn upgrade(
        turn: &mut GroupContext<'_>,
        old: &mut ClassicGroup,
        beat: &Heartbeat,
    ) -> Result<(Self, ConsumerGroupHeartbeatResponse), Refusal> {
        let mut group = Self::modelled_on(turn, old)?;
        let admission = group.admit(turn, beat)?;
        for (id, member) in &mut old.members {
            member.dismiss(turn, id, ErrorCode::REBALANCE_IN_PROGRESS);
        }
        old.erase(turn);
        group.store(turn);
        let epoch = group.epoch;
        let response = group.answer(turn, beat, admission);
        // A rebalance that was under way is still owed, even if the newcomer asks for nothing new.
        if group.epoch == epoch && !old.members.is_empty() && !old.is_stable() {
            group.bump_epoch(turn);
        }
        Ok((group, response))
    }

    fn modelled_on(turn: &mut GroupContext<'_>, old: &ClassicGroup) -> Result<Self, Refusal> {
        let refuse = |why: &str| {
            let message = format!("the group is classic, and {why}; stop its members first");
            Refusal(ErrorCode::GROUP_ID_NOT_FOUND, message)
        };
        if old.members.is_empty() {
            return Ok(Self { epoch: 1, target_epoch: 1, ..Self::default() });
        } else if !turn.scene.config.upgrades {
            return Err(refuse("group.consumer.migration.policy forbids an upgrade"));
        }
        let epoch = old.generation.max(1);
        let mut group = Self { epoch, target_epoch: epoch, ..Self::default() };
        let had = old.footprint();
        let mut room = had + turn.room_beside(had).for_growth;
        for (id, member) in &old.members {
            let member = Member::upgraded(turn, old, member);
            let member = member.ok_or_else(|| refuse("its members are not plain consumers"))?;
            let bytes = member_bytes(turn.group, id, &member.profile)
                + member.progress.held_count() * ENTRY_BYTES;
            room = room.checked_sub(bytes).ok_or(ErrorCode::GROUP_MAX_SIZE_REACHED)?;
            group.members.insert(id.clone(), member);
        }
        group.take_stock();
        Ok(group)
    }

    /// The classic group that takes over once the last member of the new protocol has gone.
    pub fn downgrade(&self, turn: &mut GroupContext<'_>) -> Option<ClassicGroup> {
        let config = turn.scene.config;
        if !config.downgrades
            || self.members.len() > config.classic_max_size
            || !self.members.values().all(Member::is_classic)
        {
            return None;
        }
        // Not the group's epoch, which the departure has raised: members could not commit.
        let generation = self.members.values().map(|it| it.progress.epoch).max()?;
        let members = self.members.iter().filter_map(|(id, member)| {
            let profile = member.profile.clone();
            let details = profile.classic.flatten()?;
            let value = ClassicMemberValue {
                member_id: id.clone(),
                instance_id: profile.instance_id,
                client_id: profile.client_id,
                client_host: profile.client_host,
                rebalance_timeout_ms: profile.rebalance_timeout_ms,
                session_timeout_ms: details.session_timeout_ms,
                assignment: member.assignment_bytes(turn.scene.catalog),
                ..Default::default()
            };
            Some((value, details.protocols))
        });
        let members = members.collect();
        self.erase(turn);
        Some(ClassicGroup::inherit(turn, generation, members))
    }
}

impl Member {
    fn upgraded(
        turn: &mut GroupContext<'_>,
        group: &ClassicGroup,
        old: &classic::Member,
    ) -> Option<Self> {
        let mut subscription = group.subscription(old)?;
        let assignment = match old.assignment.is_empty() {
            true => Assignment::default(),
            false => Assignment::decode(&old.assignment).ok()?,
        };
        // A leader that passes data to its members cannot be replaced by an assignor.
        if assignment.user_data.is_some_and(|data| !data.is_empty()) {
            return None;
        }
        let (catalog, epoch) = (turn.scene.catalog, group.generation);
        let held =
            |topics| flatten(&by_id(catalog, topics)).map(|it| (it, epoch)).collect::<Held>();
        let assigned = held(assignment.topics);
        // A cooperative member may not have let go of what its last assignment took away.
        let mut revoking = held(std::mem::take(&mut subscription.owned));
        revoking.retain(|it, _| !assigned.contains_key(it));

        let classic::Member { session_timeout_ms, rebalance_timeout_ms, .. } = *old;
        let details = ClassicDetails { session_timeout_ms, protocols: old.protocols.clone() };
        let profile = classic_profile(old.client.clone(), subscription, details);
        let instance_id = old.instance_id.clone();
        let state = if revoking.is_empty() { State::Stable } else { State::Revoking };
        Some(Self {
            target: assigned.keys().copied().collect(),
            progress: Progress { epoch, previous_epoch: epoch, state, assigned, revoking },
            ..Self::new(turn, MemberValue { instance_id, rebalance_timeout_ms, ..profile })
        })
    }
}
