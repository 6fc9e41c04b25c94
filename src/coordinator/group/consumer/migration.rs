//! How a live group changes between the classic and the consumer protocol. Its members keep their
//! partitions throughout.

use super::classic_members::classic_metadata;
use super::reconciliation::{CurrentAssignment, MemberState, PartitionEpochs};
use super::{ConsumerGroup, Heartbeat, Member, member_bytes};
use crate::coordinator::group::classic::{self, ClassicGroup};
use crate::coordinator::group::{context::GroupContext, limits::*, member::existing_partitions};
use crate::kafka::protocol::group_records::{ClassicDetails, ClassicMemberValue, MemberValue};
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Refusal, Versioned};

impl ConsumerGroup {
    /// Takes over from `old` as the sender of `beat` joins. A refusal leaves `old` as it was.
    pub fn upgrade(
        cx: &mut GroupContext<'_>,
        old: &mut ClassicGroup,
        beat: &Heartbeat,
    ) -> Result<(Self, ConsumerGroupHeartbeatResponse), Refusal> {
        let mut group = Self::from_classic(cx, old)?;
        let update = group.check_heartbeat(cx, beat)?;
        old.hand_over(cx);
        group.store(cx);
        let epoch = group.epoch;
        let response = group.accept_heartbeat(cx, beat, update);
        // A rebalance that was under way is still owed, even if the new member asks for nothing
        // new.
        if group.epoch == epoch && !old.members().is_empty() && !old.is_stable() {
            group.bump_epoch(cx);
        }
        Ok((group, response))
    }

    fn from_classic(cx: &mut GroupContext<'_>, old: &ClassicGroup) -> Result<Self, Refusal> {
        let refuse = |why: &str| {
            let message = format!("the group is classic, and {why}; stop its members first");
            Refusal(ErrorCode::GROUP_ID_NOT_FOUND, message)
        };
        if old.members().is_empty() {
            return Ok(Self { epoch: 1, target_epoch: 1, ..Self::default() });
        } else if !cx.config.groups.upgrades {
            return Err(refuse("group.consumer.migration.policy forbids an upgrade"));
        }
        let epoch = old.generation().max(1);
        let mut group = Self { epoch, target_epoch: epoch, ..Self::default() };
        let mut spare_bytes = old.footprint() + cx.member_headroom(old.footprint()).for_growth;
        for (id, member) in old.members().iter() {
            let member = Member::from_classic(cx, old, member);
            let member = member.ok_or_else(|| refuse("its members are not plain consumers"))?;
            let bytes = member_bytes(cx.group_id, id, &member.metadata)
                + member.current.owned_count() * ENTRY_BYTES;
            spare_bytes =
                spare_bytes.checked_sub(bytes).ok_or(ErrorCode::GROUP_MAX_SIZE_REACHED)?;
            group.insert_existing(id.clone(), member);
        }
        Ok(group)
    }

    /// The classic group that takes over, if only classic members are left and the settings allow
    /// it.
    pub fn downgrade(&self, cx: &mut GroupContext<'_>) -> Option<ClassicGroup> {
        let is_allowed =
            cx.config.groups.downgrades && self.members.len() <= cx.config.groups.classic_max_size;
        if !is_allowed || self.members.totals().classic.members < self.members.len() {
            return None;
        }
        // The last departure has raised the group's epoch, so with that one the members could not
        // commit.
        let generation = self.members.values().map(|member| member.current.epoch).max()?;
        let mut members = Vec::new();
        for (id, member) in self.members.iter() {
            let metadata = member.metadata.clone();
            let details = metadata.classic.flatten()?;
            let value = ClassicMemberValue {
                member_id: id.clone(),
                instance_id: metadata.instance_id,
                client_id: metadata.client_id,
                client_host: metadata.client_host,
                rebalance_timeout_ms: metadata.rebalance_timeout_ms,
                session_timeout_ms: details.session_timeout_ms,
                assignment: member.classic_assignment(cx.catalog),
                ..Default::default()
            };
            members.push(classic::Member::restore(cx, value, details.protocols));
        }
        self.store_tombstones(cx);
        Some(ClassicGroup::downgraded(cx, generation, members.into_iter().collect()))
    }
}

impl Member {
    /// Returns `None` if the member's metadata or assignment is not that of a plain consumer.
    fn from_classic(
        cx: &mut GroupContext<'_>,
        group: &ClassicGroup,
        old: &classic::Member,
    ) -> Option<Self> {
        let subscription = group.subscription(old)?;
        let encoded = Some(&old.assignment).filter(|bytes| !bytes.is_empty());
        let assignment = encoded.map(Assignment::decode).transpose().ok()?.unwrap_or_default();
        // A leader that passes data to its members cannot be replaced by an assignor.
        if assignment.user_data.is_some_and(|data| !data.is_empty()) {
            return None;
        }
        let epoch = group.generation();
        let dated = |topics| existing_partitions(cx.catalog, topics).map(|one| (one, epoch));
        let assigned: PartitionEpochs = dated(&assignment.topics).collect();
        // A cooperative member may not yet have revoked what its last assignment took away.
        let revoking: PartitionEpochs =
            dated(&subscription.owned).filter(|(one, _)| !assigned.contains_key(one)).collect();
        let state = if revoking.is_empty() {
            MemberState::Stable
        } else {
            MemberState::UnrevokedPartitions
        };

        let classic::Member { session_timeout_ms, rebalance_timeout_ms, .. } = *old;
        let details = ClassicDetails { session_timeout_ms, protocols: old.protocols.clone() };
        let metadata = classic_metadata(old.client.clone(), subscription, details);
        let instance_id = old.instance_id.clone();
        Some(Self {
            target: assigned.keys().copied().collect(),
            current: CurrentAssignment { epoch, previous_epoch: epoch, state, assigned, revoking },
            ..Self::new(cx, MemberValue { instance_id, rebalance_timeout_ms, ..metadata })
        })
    }
}
