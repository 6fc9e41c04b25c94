//! What a group can see and do while it handles one event.

use std::ops::Deref;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::limits::MAX_GROUP_BYTES;
use super::table::GroupTable;
use crate::base::config::MemberTimeouts;
use crate::coordinator::{CoordinatorContext, Headroom, Outbox};
use crate::kafka::protocol::Versioned;
use crate::kafka::protocol::group_records::Key;

/// One group's view of its coordinator for one event. It derefs to the [`CoordinatorContext`]. The
/// last three fields collect what the coordinator must act on afterwards.
pub struct GroupContext<'a> {
    pub coordinator: CoordinatorContext<'a>,
    pub group_id: &'a str,
    pub table: &'a mut GroupTable,
    pub outbox: &'a mut Outbox,
    pub rng: &'a mut fastrand::Rng,
    /// The earliest deadline that the event has set.
    pub wake_by: Option<Instant>,
    /// Whether the event has stored a record about the group or its members.
    pub members_changed: bool,
    /// How many rebalances the event has completed.
    pub rebalances: u64,
}

impl<'a> Deref for GroupContext<'a> {
    type Target = CoordinatorContext<'a>;

    fn deref(&self) -> &Self::Target {
        &self.coordinator
    }
}

impl GroupContext<'_> {
    /// The time `after` from now. Every deadline must come from here, so that the group is woken
    /// for it.
    pub fn deadline(&mut self, after: Duration) -> Instant {
        let deadline = self.now + after;
        self.wake_by = Some(self.wake_by.map_or(deadline, |other| other.min(deadline)));
        deadline
    }

    pub fn deadline_ms(&mut self, after: i32) -> Instant {
        self.deadline(Duration::from_millis(after.max(0) as u64))
    }

    /// How much the group's members may grow, given that they now take `footprint` bytes.
    pub fn member_headroom(&self, footprint: usize) -> Headroom {
        self.headroom.within(MAX_GROUP_BYTES, footprint)
    }

    /// The consumer protocol's timeouts, with any that are configured for this group.
    pub fn timeouts(&self) -> MemberTimeouts {
        self.config.groups.timeouts(self.catalog.group_overrides(self.group_id))
    }

    /// Stores a record about the group or one of its members. A value of `None` deletes it.
    pub fn store(&mut self, kind: i16, member_id: &str, value: Option<Bytes>) {
        let key =
            Key { group: self.group_id.into(), member_id: member_id.into(), ..Key::default() };
        self.outbox.store(key.encode(kind), value);
        self.members_changed = true;
    }
}
