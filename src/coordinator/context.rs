//! What a group can see and do while it handles one event.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::limits::MAX_GROUP_BYTES;
use super::outbox::batch_of;
use super::{Outbox, Reply, Room};
use crate::base::config::{GroupsConfig, Timeouts};
use crate::base::expiry::ExpiryTime;
use crate::base::{Timestamp, Uuid};
use crate::catalog::Snapshot;
use crate::kafka::format::transaction::Identity;
use crate::kafka::protocol::Versioned;
use crate::kafka::protocol::group_records::{Key, kind};

/// All that a coordinator knows of the world outside.
#[derive(Clone, Copy)]
pub struct CoordinatorContext<'a> {
    /// For timeouts.
    pub now: Instant,
    /// For dates.
    pub time: Timestamp,
    /// For the expiry of offsets and of transactional ids.
    pub expiry: ExpiryTime,
    pub config: &'a GroupsConfig,
    pub catalog: &'a Snapshot,
    pub room: Room,
}

pub struct GroupContext<'a> {
    pub scene: CoordinatorContext<'a>,
    pub group: &'a str,
    outbox: &'a mut Outbox,
    rng: &'a mut fastrand::Rng,
    /// The earliest deadline that has been set.
    pub wake_by: Option<Instant>,
    /// Whether the members' memory must be counted again.
    pub resized: bool,
    pub rebalances: u64,
}

impl<'a> GroupContext<'a> {
    pub fn new(
        scene: CoordinatorContext<'a>,
        group: &'a str,
        outbox: &'a mut Outbox,
        rng: &'a mut fastrand::Rng,
    ) -> Self {
        outbox.allow_break();
        Self { scene, group, outbox, rng, wake_by: None, resized: false, rebalances: 0 }
    }

    /// Every deadline comes from here, so that the group is woken in time.
    pub fn deadline(&mut self, after: Duration) -> Instant {
        let deadline = self.scene.now + after;
        self.wake_by = Some(self.wake_by.map_or(deadline, |other| other.min(deadline)));
        deadline
    }

    pub fn deadline_ms(&mut self, after: i32) -> Instant {
        self.deadline(Duration::from_millis(after.max(0) as u64))
    }

    pub fn has_passed(&self, deadline: Instant) -> bool {
        deadline <= self.scene.now
    }

    /// How much the members may grow, given what they take now.
    pub fn room_beside(&self, footprint: usize) -> Room {
        self.scene.room.within(MAX_GROUP_BYTES, footprint)
    }

    pub fn timeouts(&self) -> Timeouts {
        self.scene.config.timeouts(self.scene.catalog.group_overrides(self.group))
    }

    pub fn random_id(&mut self) -> Uuid {
        Uuid::random(self.rng)
    }

    pub fn reply<T: 'static>(&mut self, to: Reply<T>, value: T) {
        self.outbox.reply(to, value);
    }

    /// Stores a record about the members, or with `None` deletes it.
    pub fn store(&mut self, kind: i16, member_id: &str, value: Option<Bytes>) {
        let key = Key { group: self.group.into(), member_id: member_id.into(), ..Key::default() };
        self.outbox.store(key.encode(kind), value);
        self.resized = true;
    }

    /// One request's commits are stored together. Deletions can be too many for that.
    pub fn store_commit(&mut self, topic: &str, partition: i32, value: Option<Bytes>) {
        if value.is_none() {
            self.outbox.allow_break();
        }
        self.outbox.store(self.commit_key(topic, partition), value);
    }

    /// It changes no offset, so it need not share a batch with any other.
    pub fn renew_commit(&mut self, topic: &str, partition: i32, value: Bytes) {
        self.outbox.allow_break();
        self.store_commit(topic, partition, Some(value));
    }

    pub fn store_in_transaction(&mut self, producer: Identity, records: &[(Bytes, Option<Bytes>)]) {
        let batch = batch_of(records, self.scene.time, producer.into());
        self.outbox.store_transactional(batch.in_transaction());
    }

    pub fn commit_key(&self, topic: &str, partition: i32) -> Bytes {
        let key =
            Key { group: self.group.into(), topic: topic.into(), partition, ..Key::default() };
        key.encode(kind::COMMIT)
    }
}
