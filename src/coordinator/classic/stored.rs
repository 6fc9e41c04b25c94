//! A classic group's one record.

use super::{ClassicGroup, Member, Phase};
use crate::coordinator::Client;
use crate::coordinator::context::GroupContext;
use crate::kafka::protocol::Versioned;
use crate::kafka::protocol::group_records::*;
use crate::kafka::protocol::messages::classic_group::{CONSUMER_PROTOCOL, Protocol};

impl ClassicGroup {
    /// Every member gets a new session, so that a restart costs none its place.
    pub fn restore(turn: &mut GroupContext<'_>, value: ClassicGroupValue) -> Self {
        let name = value.protocol.clone().unwrap_or_default();
        let members = value.members.into_iter().map(|it| {
            let protocols = vec![Protocol { name: name.clone(), metadata: it.metadata.clone() }];
            Member::restore(turn, it, protocols)
        });
        let mut group = Self {
            members: members.collect(),
            since: value.state_since,
            generation: value.generation,
            protocol_type: value.protocol_type,
            protocol: value.protocol,
            leader: value.leader,
            ..Self::default()
        };
        group.resume(turn);
        group
    }

    /// Takes over what is left of a consumer group. It has no leader, and so it rebalances.
    pub fn inherit(
        turn: &mut GroupContext<'_>,
        generation: i32,
        members: Vec<(ClassicMemberValue, Vec<Protocol>)>,
    ) -> Self {
        let members =
            members.into_iter().map(|(it, protocols)| Member::restore(turn, it, protocols));
        let (members, protocol_type) = (members.collect(), CONSUMER_PROTOCOL.into());
        let mut group = Self { members, generation, protocol_type, ..Self::default() };
        group.protocol = group.elect_protocol();
        group.resume(turn);
        group.store(turn);
        group
    }

    fn resume(&mut self, turn: &mut GroupContext<'_>) {
        if !self.members.is_empty() {
            self.phase = Phase::Stable;
            if self.leader.is_none() {
                self.prepare(turn);
            }
        }
    }

    pub(super) fn store(&self, turn: &mut GroupContext<'_>) {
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
            state_since: self.since,
            members: members.collect(),
        };
        turn.store(kind::CLASSIC_GROUP, "", Some(value.encode(CLASSIC_GROUP_VERSION)));
    }

    pub fn erase(&self, turn: &mut GroupContext<'_>) {
        turn.store(kind::CLASSIC_GROUP, "", None);
    }
}

impl Member {
    fn restore(
        turn: &mut GroupContext<'_>,
        value: ClassicMemberValue,
        protocols: Vec<Protocol>,
    ) -> (String, Self) {
        let ClassicMemberValue { session_timeout_ms, rebalance_timeout_ms, .. } = value;
        let member = Self {
            instance_id: value.instance_id,
            client: Client { id: value.client_id, host: value.client_host },
            session_timeout_ms,
            rebalance_timeout_ms: match rebalance_timeout_ms {
                ..0 => session_timeout_ms,
                given => given,
            },
            protocols,
            assignment: value.assignment,
            session_ends: turn.deadline_ms(session_timeout_ms),
            sync_by: None,
            is_new: false,
            joining: None,
            syncing: None,
        };
        (value.member_id, member)
    }
}
