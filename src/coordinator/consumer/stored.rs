//! A consumer group's records: two for its epochs, and three for each member.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::progress::{Held, Progress, State};
use super::{ConsumerGroup, Member, by_topic, flatten};
use crate::coordinator::context::GroupContext;
use crate::kafka::protocol::group_records::*;
use crate::kafka::protocol::{DecodeError, Versioned};

/// The latest value of each of a group's keys.
#[derive(Default)]
pub struct StoredConsumers {
    epoch: Option<EpochValue>,
    target_epoch: Option<EpochValue>,
    profiles: BTreeMap<String, MemberValue>,
    targets: BTreeMap<String, TargetValue>,
    progress: BTreeMap<String, ProgressValue>,
}

impl StoredConsumers {
    pub fn replay(
        &mut self,
        kind: i16,
        id: String,
        value: Option<Bytes>,
    ) -> Result<(), DecodeError> {
        fn set<T: Versioned>(
            values: &mut BTreeMap<String, T>,
            id: String,
            value: Option<Bytes>,
        ) -> Result<(), DecodeError> {
            match value {
                Some(value) => values.insert(id, T::decode(&value)?),
                None => values.remove(&id),
            };
            Ok(())
        }
        let epoch = || value.as_ref().map(EpochValue::decode).transpose();
        match kind {
            kind::GROUP_EPOCH => self.epoch = epoch()?,
            kind::TARGET_EPOCH => self.target_epoch = epoch()?,
            kind::MEMBER => set(&mut self.profiles, id, value)?,
            kind::TARGET => set(&mut self.targets, id, value)?,
            _ => set(&mut self.progress, id, value)?,
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        let has_members =
            !(self.profiles.is_empty() && self.targets.is_empty() && self.progress.is_empty());
        self.epoch.is_none() && self.target_epoch.is_none() && !has_members
    }

    /// Every member gets a new session, so that a restart costs none its place.
    pub fn restore(mut self, turn: &mut GroupContext<'_>) -> Option<ConsumerGroup> {
        let epoch = self.epoch?.epoch;
        let target_epoch = self.target_epoch.map_or(1, |it| it.epoch);
        let mut group = ConsumerGroup { epoch, target_epoch, ..ConsumerGroup::default() };
        for (id, mut profile) in self.profiles {
            profile.pattern.take_if(|it| it.is_empty());
            profile.classic.get_or_insert_default();
            if let Ok(Some(pattern)) = group.patterns.compile_if_new(profile.pattern.as_deref()) {
                group.patterns.insert(pattern);
            }
            let mut member = Member {
                target: flatten(&self.targets.remove(&id).unwrap_or_default().topics).collect(),
                progress: self.progress.remove(&id).map(Progress::from).unwrap_or_default(),
                ..Member::new(turn, profile)
            };
            if member.must_revoke() {
                member.hurry(turn);
            }
            group.members.insert(id, member);
        }
        group.take_stock();
        Some(group)
    }
}

impl ConsumerGroup {
    /// Works out what follows from the members, and so is not stored.
    pub(super) fn take_stock(&mut self) {
        for member in self.members.values() {
            self.holders.claim(&member.progress);
            member.target.iter().for_each(|it| *self.topics.entry(it.0).or_default() += 1);
        }
    }

    pub(super) fn store(&self, turn: &mut GroupContext<'_>) {
        self.store_epoch(turn);
        self.store_target_epoch(turn);
        self.members.iter().for_each(|(id, member)| member.store(turn, id));
    }

    /// In the order that Kafka needs to replay them.
    pub fn erase(&self, turn: &mut GroupContext<'_>) {
        self.members.keys().for_each(|id| Member::erase(turn, id));
        turn.store(kind::TARGET_EPOCH, "", None);
        turn.store(kind::GROUP_EPOCH, "", None);
    }

    pub(super) fn store_epoch(&self, turn: &mut GroupContext<'_>) {
        turn.store(kind::GROUP_EPOCH, "", Some(EpochValue { epoch: self.epoch }.encode(0)));
    }

    pub(super) fn store_target_epoch(&self, turn: &mut GroupContext<'_>) {
        turn.store(kind::TARGET_EPOCH, "", Some(EpochValue { epoch: self.target_epoch }.encode(0)));
    }
}

impl Member {
    pub(super) fn store(&self, turn: &mut GroupContext<'_>, id: &str) {
        self.store_profile(turn, id);
        self.store_target(turn, id);
        self.store_progress(turn, id);
    }

    pub(super) fn store_profile(&self, turn: &mut GroupContext<'_>, id: &str) {
        // Kafka writes an empty pattern for none.
        let mut value = self.profile.clone();
        value.pattern.get_or_insert_default();
        turn.store(kind::MEMBER, id, Some(value.encode(0)));
    }

    pub(super) fn store_target(&self, turn: &mut GroupContext<'_>, id: &str) {
        let value = TargetValue { topics: by_topic(self.target.iter().copied()) };
        turn.store(kind::TARGET, id, Some(value.encode(0)));
    }

    pub(super) fn store_progress(&self, turn: &mut GroupContext<'_>, id: &str) {
        turn.store(kind::PROGRESS, id, Some(ProgressValue::from(&self.progress).encode(0)));
    }

    pub(super) fn erase(turn: &mut GroupContext<'_>, id: &str) {
        for kind in [kind::PROGRESS, kind::TARGET, kind::MEMBER] {
            turn.store(kind, id, None);
        }
    }
}

impl From<&Progress> for ProgressValue {
    fn from(progress: &Progress) -> Self {
        let list = |held: &Held| {
            let mut epochs = held.values().copied();
            let topics = by_topic(held.keys().copied()).into_iter().map(|it| HeldPartitions {
                since_epochs: Some(Some(epochs.by_ref().take(it.partitions.len()).collect())),
                topic: it.topic,
                partitions: it.partitions,
            });
            topics.collect()
        };
        Self {
            epoch: progress.epoch,
            previous_epoch: progress.previous_epoch,
            state: progress.state as i8,
            assigned: list(&progress.assigned),
            revoking: list(&progress.revoking),
        }
    }
}

impl From<ProgressValue> for Progress {
    fn from(value: ProgressValue) -> Self {
        let ProgressValue { epoch, previous_epoch, state, assigned, revoking } = value;
        let held = |topics: Vec<HeldPartitions>| {
            let topics =
                topics.into_iter().map(|HeldPartitions { topic, partitions, since_epochs }| {
                    let since = since_epochs.into_iter().flatten().flatten();
                    let since = since.chain(std::iter::repeat(epoch.max(0)));
                    partitions.into_iter().map(move |index| (topic, index)).zip(since)
                });
            topics.flatten().collect()
        };
        // Waiting is safe for a code that is not known: its next step is worked out in full.
        let known = [State::Stable, State::Revoking].into_iter().find(|it| *it as i8 == state);
        let state = known.unwrap_or(State::Waiting);
        Self { epoch, previous_epoch, state, assigned: held(assigned), revoking: held(revoking) }
    }
}
