//! Rebuilds the groups of one partition of `__consumer_offsets` from its records. Offsets and empty
//! groups are packed as they are read, so loading takes no more memory than the result.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::classic::ClassicGroup;
use super::consumer::StoredConsumerGroup;
use super::context::GroupContext;
use super::groups::Groups;
use super::idle::{EmptyGroup, IdleGroup};
use super::membership::Membership;
use super::pending_offsets::{Commit, PendingOffsets};
use super::table::GroupTable;
use crate::catalog::Snapshot;
use crate::coordinator::CoordinatorContext;
use crate::kafka::protocol::group_records::*;
use crate::kafka::protocol::messages::CONSUMER_PROTOCOL;
use crate::kafka::protocol::{DecodeError, Versioned, version_of};

/// Collects the latest value of each key. Nothing else counts, so compaction changes nothing here.
#[derive(Default)]
pub struct GroupLoader {
    /// The catalog as loading began. A topic that is not in it has been deleted.
    catalog: Arc<Snapshot>,
    table: GroupTable,
    /// The groups whose records hold more than their rows in the table can.
    unpacked: BTreeMap<String, StoredGroup>,
    pending: BTreeMap<String, PendingOffsets>,
}

/// A group's records, other than its offsets.
#[derive(Default)]
struct StoredGroup {
    classic: Option<ClassicGroupValue>,
    consumer: StoredConsumerGroup,
}

impl GroupLoader {
    pub(super) fn new(catalog: Arc<Snapshot>) -> Self {
        let (table, unpacked, pending) = Default::default();
        Self { catalog, table, unpacked, pending }
    }

    /// Takes the next record of the log, and skips it if it is of a kind that only Kafka uses.
    /// `open_producer` is the id of its producer if it is in a transaction that is still open.
    pub fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        open_producer: Option<i64>,
    ) -> Result<(), DecodeError> {
        let kind = version_of(key).ok_or(DecodeError::BadVersion)?;
        if !kind::ALL.contains(&kind) {
            return Ok(());
        }
        let key = Key::decode(&Bytes::copy_from_slice(key))?;
        let value = value.map(Bytes::copy_from_slice);
        if !matches!(kind, kind::OLD_COMMIT | kind::COMMIT) {
            return self.replay_membership(kind, key, value);
        }
        self.replay_offset(
            key,
            value.as_ref().map(CommitValue::decode).transpose()?,
            open_producer,
        );
        Ok(())
    }

    /// Each producer with an open transaction, and a group in which it has offsets.
    pub(super) fn open_producers(&self) -> Vec<(i64, Arc<str>)> {
        let groups = self.pending.iter();
        let pairs = groups.flat_map(|(id, pending)| pending.producers().map(move |by| (by, id)));
        pairs.map(|(producer_id, id)| (producer_id, id.as_str().into())).collect()
    }

    /// Keeps every stored group, whatever the limits are now.
    pub(super) fn finish(self, cx: CoordinatorContext<'_>, rng: fastrand::Rng) -> Groups {
        let mut groups = Groups::new(cx, self.table, rng);
        for (id, stored) in self.unpacked {
            groups.update(cx, &id, |group, cx| group.members = stored.restore(cx));
        }
        for (id, pending) in self.pending {
            groups.update(cx, &id, |group, _| group.offsets.pending = pending);
        }
        groups
    }

    fn replay_offset(&mut self, key: Key, value: Option<CommitValue>, open_producer: Option<i64>) {
        let Key { group, topic, partition, .. } = key;
        let commit = value.map(|value| {
            let known = self.catalog.topic(&topic).map(|known| known.name.clone());
            let topic = known.unwrap_or_else(|| topic.as_str().into());
            Commit { topic, partition, value, circumstances: Default::default() }
        });
        match (commit, open_producer) {
            (Some(commit), Some(by)) => {
                return self.pending.entry(group).or_default().add(by, commit);
            }
            (Some(commit), None) => self.table.put_offset(&self.catalog, &group, &commit),
            (None, _) => _ = self.table.remove_offset(&group, &topic, partition),
        }
        if let Some(pending) = self.pending.get_mut(&group) {
            pending.remove(&topic, partition);
        }
    }

    fn replay_membership(
        &mut self,
        kind: i16,
        Key { group, member_id, .. }: Key,
        value: Option<Bytes>,
    ) -> Result<(), DecodeError> {
        let packed = || self.table.group(&group).unwrap_or_default().kind.into();
        let mut stored = self.unpacked.remove(&group).unwrap_or_else(packed);
        let replayed = if kind == kind::CLASSIC_GROUP {
            let decoded = value.as_ref().map(ClassicGroupValue::decode).transpose();
            decoded.map(|new| stored.classic = new)
        } else {
            stored.consumer.replay(kind, member_id, value)
        };
        match stored.to_empty() {
            Some(EmptyGroup::Unrecorded) => self.table.remove_group(&group),
            Some(kind) => self.table.set_group(&group, &IdleGroup { kind, ..Default::default() }),
            None => {
                self.table.set_group(&group, &IdleGroup::default());
                self.unpacked.insert(group, stored);
            }
        }
        replayed
    }
}

impl StoredGroup {
    /// The same facts in the form that is packed, if that can hold them.
    fn to_empty(&self) -> Option<EmptyGroup> {
        match (&self.classic, self.consumer.to_empty()?) {
            (None, consumer) => Some(consumer),
            (Some(classic), EmptyGroup::Unrecorded) if classic.members.is_empty() => {
                Some(EmptyGroup::classic(
                    &classic.protocol_type,
                    classic.generation,
                    classic.state_since,
                ))
            }
            (Some(_), _) => None,
        }
    }

    fn restore(self, cx: &mut GroupContext<'_>) -> Membership {
        match (self.consumer.restore(cx), self.classic) {
            (Some(group), _) => Membership::Consumer(group),
            (None, Some(value)) => Membership::Classic(ClassicGroup::restore(cx, value)),
            (None, None) => Membership::default(),
        }
    }
}

impl From<EmptyGroup> for StoredGroup {
    fn from(empty: EmptyGroup) -> Self {
        let mut stored = Self::default();
        match empty {
            EmptyGroup::Unrecorded => {}
            EmptyGroup::Classic { protocol_type, generation, since } => {
                stored.classic = Some(ClassicGroupValue {
                    protocol_type: protocol_type.unwrap_or_else(|| CONSUMER_PROTOCOL.into()),
                    generation,
                    state_since: since,
                    ..Default::default()
                });
            }
            EmptyGroup::Consumer { epoch, target_epoch } => {
                stored.consumer = StoredConsumerGroup::empty(epoch, target_epoch);
            }
        }
        stored
    }
}
