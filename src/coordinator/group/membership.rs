//! A group's members, under whichever protocol the group speaks. The events that add or remove
//! members pass through here, since they can make the group change its protocol.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::ConsumerId;
use super::classic::ClassicGroup;
use super::consumer::{ConsumerGroup, Heartbeat};
use super::context::GroupContext;
use super::idle::EmptyGroup;
use super::member::{Join, join_refusal};
use super::report::MemberReport;
use crate::base::Timestamp;
use crate::catalog::Snapshot;
use crate::coordinator::Reply;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Refusal};

/// Looking for overdue members visits them all. So a group looks again only after this long for each
/// member, which is a tenth of a second if it has 10,000.
const PAUSE_FOR_EACH_MEMBER: Duration = Duration::from_micros(10);

pub enum Membership {
    /// A group that only keeps offsets is classic too, as in Kafka.
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(ClassicGroup::default())
    }
}

impl From<EmptyGroup> for Membership {
    fn from(empty: EmptyGroup) -> Self {
        match empty {
            EmptyGroup::Unrecorded => Self::default(),
            EmptyGroup::Classic { protocol_type, generation, since } => {
                let protocol_type = protocol_type.unwrap_or_else(|| CONSUMER_PROTOCOL.into());
                Self::Classic(ClassicGroup::empty(protocol_type, generation, since))
            }
            EmptyGroup::Consumer { epoch, target_epoch } => {
                Self::Consumer(ConsumerGroup::empty(epoch, target_epoch))
            }
        }
    }
}

impl Membership {
    /// Whether it has no members, and expects none.
    pub fn is_unused(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_unused(),
            Self::Consumer(_) => self.count() == 0,
        }
    }

    /// All that need be kept of it, if it is unused.
    pub fn to_empty(&self) -> Option<EmptyGroup> {
        match self {
            _ if !self.is_unused() => None,
            Self::Classic(group) => {
                let since = group.empty_since()?;
                Some(EmptyGroup::classic(group.protocol_type(), group.generation(), since))
            }
            Self::Consumer(group) => Some(group.to_empty()),
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Classic(group) => group.members().len(),
            Self::Consumer(group) => group.member_ids().len(),
        }
    }

    pub fn consumer_ids(&self) -> FxHashSet<ConsumerId> {
        match self {
            Self::Classic(group) => group.members().keys().map(ConsumerId::member).collect(),
            Self::Consumer(group) => group.member_ids().map(ConsumerId::member).collect(),
        }
    }

    pub fn reports(&self, catalog: &Snapshot) -> Vec<MemberReport> {
        match self {
            Self::Classic(group) => group.member_reports(catalog),
            Self::Consumer(group) => group.member_reports(),
        }
    }

    pub fn has_only_offsets(&self) -> bool {
        matches!(self, Self::Classic(group) if group.protocol_type().is_empty())
    }

    /// When a classic group began to wait for its members to join or to sync. A consumer group
    /// never stops as a whole.
    pub fn rebalancing_since(&self) -> Option<Timestamp> {
        match self {
            Self::Classic(group) => group.rebalancing_since(),
            Self::Consumer(_) => None,
        }
    }

    pub fn footprint(&self, group_id: &str) -> usize {
        match self {
            Self::Classic(group) => group.footprint(),
            Self::Consumer(group) => group.footprint(group_id),
        }
    }

    pub fn listed(&self, group_id: &str) -> ListedGroup {
        let (group_type, protocol_type, state) = match self {
            Self::Classic(group) => ("classic", group.protocol_type(), group.state_name()),
            Self::Consumer(group) => ("consumer", CONSUMER_PROTOCOL, group.state_name()),
        };
        let [group, group_type, protocol_type, state] =
            [group_id, group_type, protocol_type, state].map(String::from);
        ListedGroup { group, protocol_type, state, group_type }
    }

    pub fn join(
        &mut self,
        cx: &mut GroupContext<'_>,
        mut join: Join,
        reply: Reply<JoinGroupResponse>,
    ) {
        let member_id = join.request.member_id.clone();
        let is_empty = self.count() == 0;
        let response = match (join.validate(cx), &mut *self) {
            (Err(error), _) => Err(error),
            (Ok(()), Self::Classic(group)) => return group.join(cx, join, reply),
            (Ok(()), Self::Consumer(group)) if !is_empty => group.classic_join(cx, join),
            // An empty consumer group becomes classic, unless the join is refused.
            (Ok(()), Self::Consumer(empty)) => {
                let mut group = ClassicGroup::default();
                group.join(cx, join, reply);
                if !group.is_unused() {
                    empty.store_tombstones(cx);
                    *self = Self::Classic(group);
                }
                return;
            }
        };
        self.downgrade_if_due(cx);
        cx.outbox.reply(reply, response.unwrap_or_else(|error| join_refusal(error, &member_id)));
    }

    pub fn leave(&mut self, cx: &mut GroupContext<'_>, who: &[LeavingMember]) -> Vec<ErrorCode> {
        let errors = match self {
            Self::Classic(group) => group.leave(cx, who),
            Self::Consumer(group) => group.classic_leave(cx, who),
        };
        self.downgrade_if_due(cx);
        errors
    }

    pub fn consumer_heartbeat(
        &mut self,
        cx: &mut GroupContext<'_>,
        beat: &Heartbeat,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        beat.validate(&cx.config.groups)?;
        let response = match self {
            Self::Consumer(group) => group.heartbeat(cx, beat)?,
            Self::Classic(_) if !beat.joins() => return Err(ErrorCode::GROUP_ID_NOT_FOUND.into()),
            Self::Classic(old) => {
                let (group, response) = ConsumerGroup::upgrade(cx, old, beat)?;
                *self = Self::Consumer(group);
                response
            }
        };
        self.downgrade_if_due(cx);
        Ok(response)
    }

    /// Acts on the deadlines that have passed, and asks to be woken for the next one.
    pub fn expire(&mut self, cx: &mut GroupContext<'_>) {
        match self {
            Self::Classic(group) => group.expire(cx),
            Self::Consumer(group) => group.expire(cx),
        }
        self.downgrade_if_due(cx);
        let next_deadline = match self {
            Self::Classic(group) => group.next_deadline(),
            Self::Consumer(group) => group.next_deadline(),
        };
        let earliest = cx.now + PAUSE_FOR_EACH_MEMBER * self.count() as u32;
        cx.wake_by = next_deadline.map(|deadline| deadline.max(earliest));
    }

    /// The topics that any member subscribes to, or `None` if a classic member's metadata is
    /// opaque.
    pub fn subscribed_topics(&self, catalog: &Snapshot) -> Option<BTreeSet<String>> {
        match self {
            Self::Classic(group) => group.subscribed_topics(),
            Self::Consumer(group) => Some(group.subscribed_topics(catalog)),
        }
    }

    fn downgrade_if_due(&mut self, cx: &mut GroupContext<'_>) {
        if cx.members_changed
            && let Self::Consumer(group) = self
            && let Some(classic) = group.downgrade(cx)
        {
            *self = Self::Classic(classic);
        }
    }
}
