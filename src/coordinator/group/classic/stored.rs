//! Writes a classic group to its one record, and builds a group from such a record.

use super::{ClassicGroup, Member, State};
use crate::coordinator::group::{context::GroupContext, member::ClientInfo, members::Members};
use crate::kafka::protocol::Versioned;
use crate::kafka::protocol::group_records::*;
use crate::kafka::protocol::messages::classic_group::{CONSUMER_PROTOCOL, Protocol};

impl ClassicGroup {
    /// Builds a group from its record, which may break the rules that transitions assert: its
    /// leader need not be a member, for example. Every member gets a new session, so that none
    /// loses its place by a restart.
    pub fn restore(cx: &mut GroupContext<'_>, value: ClassicGroupValue) -> Self {
        let name = value.protocol.clone().unwrap_or_default();
        let members = value.members.into_iter().map(|stored| {
            let protocol = Protocol { name: name.clone(), metadata: stored.metadata.clone() };
            Member::restore(cx, stored, vec![protocol])
        });
        let members: Members<_> = members.collect();
        let mut group = Self {
            state: if members.is_empty() { State::Empty } else { State::Stable },
            state_since: value.state_since,
            generation: value.generation,
            protocol_type: value.protocol_type,
            protocol: value.protocol,
            leader: value.leader,
            members,
            ..Self::default()
        };
        if group.is_stable() && group.leader.is_none() {
            group.prepare_rebalance(cx);
        }
        group
    }

    /// Takes over the classic members of a consumer group. It has no leader, and so it rebalances.
    pub fn downgraded(
        cx: &mut GroupContext<'_>,
        generation: i32,
        members: Members<Member>,
    ) -> Self {
        let mut group = Self { state: State::Stable, generation, members, ..Self::default() };
        group.protocol_type = CONSUMER_PROTOCOL.into();
        group.protocol = group.elect_protocol();
        group.prepare_rebalance(cx);
        group.store(cx);
        group
    }

    pub(super) fn store(&self, cx: &mut GroupContext<'_>) {
        let members = self.members.iter().map(|(id, member)| ClassicMemberValue {
            member_id: id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client.id.clone(),
            client_host: member.client.host.clone(),
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            session_timeout_ms: member.session_timeout_ms,
            metadata: member.metadata(self.protocol.as_deref()),
            assignment: member.assignment.clone(),
        });
        let value = ClassicGroupValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            state_since: self.state_since,
            members: members.collect(),
        };
        cx.store(kind::CLASSIC_GROUP, "", Some(value.encode(CLASSIC_GROUP_VERSION)));
    }
}

impl Member {
    /// Returns the member's id, and the member.
    pub fn restore(
        cx: &mut GroupContext<'_>,
        value: ClassicMemberValue,
        protocols: Vec<Protocol>,
    ) -> (String, Self) {
        let ClassicMemberValue { session_timeout_ms, rebalance_timeout_ms: stored_ms, .. } = value;
        let member = Self {
            instance_id: value.instance_id,
            client: ClientInfo { id: value.client_id, host: value.client_host },
            session_timeout_ms,
            // The oldest version of the record has no rebalance timeout.
            rebalance_timeout_ms: if stored_ms < 0 { session_timeout_ms } else { stored_ms },
            protocols,
            assignment: value.assignment,
            session_deadline: cx.deadline_ms(session_timeout_ms),
            sync_deadline: None,
            is_new: false,
            awaiting_join: None,
            awaiting_sync: None,
        };
        (value.member_id, member)
    }
}
