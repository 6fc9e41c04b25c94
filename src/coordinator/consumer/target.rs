//! When the target assignment is worked out anew, and from what.

use std::collections::BTreeMap;
use std::time::Duration;

use super::assignors::{self, Demand};
use super::{ConsumerGroup, Member};
use crate::config::{Assignor, GroupsConfig};
use crate::coordinator::limits::{ENTRY_BYTES, MAX_SUBSCRIPTIONS};
use crate::coordinator::member::MaybeStatic;
use crate::coordinator::turn::Turn;
use crate::format::Uuid;

/// A group with more members, partitions and subscriptions than this is assigned once a `REST` at
/// most, so that a wave of joins does not hold up its shard.
const LARGE: usize = 10_000;
const REST: Duration = Duration::from_secs(1);

impl ConsumerGroup {
    /// Bumps the epoch if a topic that it reads has come, grown or gone.
    pub(super) fn follow_topics(&mut self, turn: &mut Turn<'_>) {
        if self.epoch == self.target_epoch
            && self.topics_seen != Some(turn.scene.catalog.topic_changes)
            && !self.is_resting(turn)
            && partition_counts(&self.demands(turn)) != self.topics
        {
            self.bump_epoch(turn);
            self.rests_until = None;
        }
    }

    pub(super) fn update_target(&mut self, turn: &mut Turn<'_>) {
        self.follow_topics(turn);
        if self.epoch == self.target_epoch || self.is_resting(turn) {
            return;
        }
        let demands = self.demands(turn);
        let assignor = self.elect_assignor(turn.scene.config);
        let mut members: Vec<_> = self.members.iter_mut().collect();
        members.sort_by(|(_, a), (_, b)| rank(a).cmp(&rank(b)));
        let previous: Vec<_> = members.iter().map(|(_, member)| &member.target).collect();
        let targets = assignors::assign(assignor, &demands, &previous);
        for ((id, member), target) in members.into_iter().zip(targets) {
            if target != member.target {
                member.target = target;
                member.store_target(turn, id);
            }
        }
        (self.topics, self.target_epoch) = (partition_counts(&demands), self.epoch);
        self.store_target_epoch(turn);
        turn.rebalances += 1;
    }

    /// The one that most members name. A tie goes to the broker's order.
    pub(super) fn elect_assignor(&self, config: &GroupsConfig) -> Assignor {
        let votes = |assignor: &Assignor| {
            let names = self.members.values().filter_map(|it| it.profile.assignor.as_deref());
            names.filter(|name| *name == assignor.name()).count()
        };
        config.assignors.iter().copied().rev().max_by_key(votes).unwrap_or(Assignor::Uniform)
    }

    fn is_resting(&self, turn: &Turn<'_>) -> bool {
        self.rests_until.is_some_and(|until| !turn.has_passed(until))
    }

    /// What there is to share out. Partitions beyond the limits wait until there is room.
    fn demands(&mut self, turn: &mut Turn<'_>) -> Vec<Demand> {
        let catalog = turn.scene.catalog;
        turn.resized |= self.patterns.refresh(catalog);
        let mut spare_partitions =
            turn.room_beside(self.footprint(turn.group)).for_newcomers / ENTRY_BYTES;
        let (mut demands, mut subscriptions, mut is_whole) = (Vec::new(), 0, true);

        let mut members: Vec<_> = self.members.values().collect();
        members.sort_by_key(|member| rank(member));
        let places: Vec<_> = (0..members.len()).collect();
        let mut by_pattern = BTreeMap::<&str, Vec<usize>>::new();
        let mut by_topic = BTreeMap::<&str, Vec<&[usize]>>::new();
        for (place, member) in members.iter().enumerate() {
            member
                .pattern()
                .into_iter()
                .for_each(|it| by_pattern.entry(it).or_default().push(place));
            for name in &member.profile.topics {
                by_topic.entry(name).or_default().push(&places[place..=place]);
            }
        }
        for (pattern, places) in &by_pattern {
            let names = self.patterns.matches(pattern);
            names.for_each(|name| by_topic.entry(name).or_default().push(places));
        }

        for (name, places) in by_topic {
            let Some(topic) = catalog.topic(name) else { continue };
            let had = self.topics.get(&topic.id).map_or(0, |&it| it.min(topic.partitions.len()));
            let more = topic.partitions.len() - had;
            let count: usize = places.iter().map(|it| it.len()).sum();
            let partitions = match subscriptions + count <= MAX_SUBSCRIPTIONS {
                true if more <= spare_partitions => had + more,
                true => had,
                false => 0,
            };
            is_whole &= partitions == topic.partitions.len();
            if partitions > 0 {
                spare_partitions -= partitions - had;
                subscriptions += count;
                let mut subscribers = places.concat();
                subscribers.sort_unstable();
                subscribers.dedup();
                demands.push(Demand { topic: topic.id, partitions, subscribers });
            }
        }

        if !std::mem::replace(&mut self.is_short_of_room, !is_whole) && !is_whole {
            let group = turn.group;
            tracing::warn!(
                ?group,
                "some partitions of a group's topics have no reader, for lack of room; \
                 split the group, or raise sapwood.groups.memory.bytes"
            );
        }
        let partitions: usize = demands.iter().map(|it| it.partitions).sum();
        let is_large = members.len() + partitions + subscriptions / 10 > LARGE;
        self.rests_until = is_large.then(|| turn.scene.now + REST);
        self.topics_seen = is_whole.then_some(catalog.topic_changes);
        demands
    }
}

/// Static members come first, so that `range` gives them the same partitions after a restart.
fn rank(member: &Member) -> (bool, Option<&str>) {
    (member.instance_id().is_none(), member.instance_id())
}

fn partition_counts(demands: &[Demand]) -> BTreeMap<Uuid, usize> {
    demands.iter().map(|it| (it.topic, it.partitions)).collect()
}
