//! A consumer group's records, and building the group from them. It has two for its epochs, and
//! three for each member: the metadata, the target assignment and the current assignment.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::reconciliation::{CurrentAssignment, MemberState, PartitionEpochs};
use super::{ConsumerGroup, Member, by_topic, flatten};
use crate::base::PartitionId;
use crate::coordinator::group::{context::GroupContext, idle::EmptyGroup};
use crate::kafka::protocol::group_records::*;
use crate::kafka::protocol::{DecodeError, Versioned};

/// The latest value of each of a group's keys. The maps are by member id.
#[derive(Default)]
pub struct StoredConsumerGroup {
    epoch: Option<EpochValue>,
    target_epoch: Option<EpochValue>,
    metadata: BTreeMap<String, MemberValue>,
    targets: BTreeMap<String, TargetValue>,
    current: BTreeMap<String, ProgressValue>,
}

impl StoredConsumerGroup {
    pub fn empty(epoch: i32, target_epoch: Option<i32>) -> Self {
        let target_epoch = target_epoch.map(|epoch| EpochValue { epoch });
        Self { epoch: Some(EpochValue { epoch }), target_epoch, ..Self::default() }
    }

    pub fn replay(
        &mut self,
        kind: i16,
        id: String,
        value: Option<Bytes>,
    ) -> Result<(), DecodeError> {
        match kind {
            kind::GROUP_EPOCH => self.epoch = decode(value)?,
            kind::TARGET_EPOCH => self.target_epoch = decode(value)?,
            kind::MEMBER => set(&mut self.metadata, id, decode(value)?),
            kind::TARGET => set(&mut self.targets, id, decode(value)?),
            _ => set(&mut self.current, id, decode(value)?),
        }
        Ok(())
    }

    /// The same facts in the form that is packed, if that can hold them.
    pub fn to_empty(&self) -> Option<EmptyGroup> {
        let member_records = self.metadata.len() + self.targets.len() + self.current.len();
        let target_epoch = self.target_epoch.as_ref().map(|value| value.epoch);
        match &self.epoch {
            _ if member_records > 0 => None,
            Some(value) => Some(EmptyGroup::Consumer { epoch: value.epoch, target_epoch }),
            None => target_epoch.is_none().then_some(EmptyGroup::Unrecorded),
        }
    }

    /// Returns `None` if this is no consumer group. Every member gets a new session, so that none
    /// loses its place by a restart.
    pub fn restore(mut self, cx: &mut GroupContext<'_>) -> Option<ConsumerGroup> {
        let target_epoch = self.target_epoch.map(|value| value.epoch);
        let mut group = ConsumerGroup::empty(self.epoch?.epoch, target_epoch);
        for (id, mut metadata) in self.metadata {
            metadata.pattern.take_if(|text| text.is_empty());
            metadata.classic.get_or_insert_default();
            if let Ok(Some(pattern)) = group.patterns.get_if_new(**cx, metadata.pattern.as_deref())
            {
                group.patterns.insert(pattern);
            }
            let mut member = Member::new(cx, metadata);
            member.target = flatten(&self.targets.remove(&id).unwrap_or_default().topics).collect();
            member.current = self.current.remove(&id).map(Into::into).unwrap_or_default();
            if member.must_revoke() {
                member.start_rebalance_timeout(cx);
            }
            group.insert_existing(id, member);
        }
        Some(group)
    }
}

fn decode<T: Versioned>(value: Option<Bytes>) -> Result<Option<T>, DecodeError> {
    value.as_ref().map(T::decode).transpose()
}

fn set<T>(values: &mut BTreeMap<String, T>, id: String, value: Option<T>) {
    values.remove(&id);
    values.extend(value.map(|value| (id, value)));
}

/// Stores the group epoch or the target epoch, as `kind` says.
pub(super) fn store_epoch(cx: &mut GroupContext<'_>, kind: i16, epoch: i32) {
    cx.store(kind, "", Some(EpochValue { epoch }.encode(0)));
}

impl ConsumerGroup {
    /// Adds a member that already has partitions, from the log or from a classic group. The totals
    /// that follow from the members are not stored, so they are counted here.
    pub(super) fn insert_existing(&mut self, id: String, member: Member) {
        self.owners.add(&member.current);
        self.partitions += member.target.len();
        for partition in &member.target {
            *self.topics.entry(partition.topic).or_default() += 1;
        }
        self.members.insert(id, member);
    }

    pub(super) fn store(&self, cx: &mut GroupContext<'_>) {
        store_epoch(cx, kind::GROUP_EPOCH, self.epoch);
        store_epoch(cx, kind::TARGET_EPOCH, self.target_epoch);
        self.members.iter().for_each(|(id, member)| member.store(cx, id));
    }

    /// Deletes the group's records, in the order that Kafka needs in order to replay them.
    pub fn store_tombstones(&self, cx: &mut GroupContext<'_>) {
        self.members.keys().for_each(|id| Member::store_tombstones(cx, id));
        cx.store(kind::TARGET_EPOCH, "", None);
        cx.store(kind::GROUP_EPOCH, "", None);
    }
}

impl Member {
    pub(super) fn store(&self, cx: &mut GroupContext<'_>, id: &str) {
        self.store_metadata(cx, id);
        self.store_target(cx, id);
        self.store_current(cx, id);
    }

    pub(super) fn store_metadata(&self, cx: &mut GroupContext<'_>, id: &str) {
        // Kafka writes an empty pattern for none.
        let mut value = self.metadata.clone();
        value.pattern.get_or_insert_default();
        cx.store(kind::MEMBER, id, Some(value.encode(0)));
    }

    pub(super) fn store_target(&self, cx: &mut GroupContext<'_>, id: &str) {
        cx.store(kind::TARGET, id, Some(TargetValue { topics: by_topic(&self.target) }.encode(0)));
    }

    pub(super) fn store_current(&self, cx: &mut GroupContext<'_>, id: &str) {
        let list = |owned: &PartitionEpochs| {
            let mut epochs = owned.values().copied();
            let topics = by_topic(owned.keys()).into_iter().map(|group| HeldPartitions {
                since_epochs: Some(Some(epochs.by_ref().take(group.partitions.len()).collect())),
                topic: group.topic,
                partitions: group.partitions,
            });
            topics.collect()
        };
        let value = ProgressValue {
            epoch: self.current.epoch,
            previous_epoch: self.current.previous_epoch,
            state: self.current.state as i8,
            assigned: list(&self.current.assigned),
            revoking: list(&self.current.revoking),
        };
        cx.store(kind::PROGRESS, id, Some(value.encode(0)));
    }

    pub(super) fn store_tombstones(cx: &mut GroupContext<'_>, id: &str) {
        for kind in [kind::PROGRESS, kind::TARGET, kind::MEMBER] {
            cx.store(kind, id, None);
        }
    }
}

impl From<ProgressValue> for CurrentAssignment {
    fn from(value: ProgressValue) -> Self {
        let ProgressValue { epoch, previous_epoch, state, assigned, revoking } = value;
        let with_epochs = |HeldPartitions { topic, partitions, since_epochs }| {
            // Older records do not say when each partition was assigned.
            let since = since_epochs.into_iter().flatten().flatten();
            let since = since.chain(std::iter::repeat(epoch.max(0)));
            partitions.into_iter().map(move |index| PartitionId { topic, index }).zip(since)
        };
        let [assigned, revoking] =
            [assigned, revoking].map(|topics| topics.into_iter().flat_map(with_epochs).collect());
        // The fallback is safe for an unknown state too, since its next step is worked out in full.
        let mut known = [MemberState::Stable, MemberState::UnrevokedPartitions].into_iter();
        let state =
            known.find(|one| *one as i8 == state).unwrap_or(MemberState::UnreleasedPartitions);
        Self { epoch, previous_epoch, state, assigned, revoking }
    }
}
