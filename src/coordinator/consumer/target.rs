//! When the target assignment is worked out anew, and from what.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxBuildHasher;

use super::assignors::{self, Demand};
use super::{ConsumerGroup, Member};
use crate::base::Uuid;
use crate::base::config::{Assignor, GroupsConfig};
use crate::catalog::{Snapshot, Topic};
use crate::coordinator::context::GroupContext;
use crate::coordinator::limits::{ENTRY_BYTES, MAX_SUBSCRIPTIONS};
use crate::coordinator::member::MaybeStatic;
use crate::security::Acls;

/// A group with more members, partitions and subscriptions than this is assigned once a `REST` at
/// most, so that a wave of joins does not hold up its shard.
const LARGE: usize = 10_000;
const REST: Duration = Duration::from_secs(1);

/// What there is to share out.
pub(super) struct Demands {
    topics: Vec<Demand>,
    /// A hash of which members the ACLs keep from which of those topics, or 0 if they keep none. It
    /// shows a change of rights to a topic that other members read all along.
    exclusions: u64,
}

/// The members that ask for a topic, by their places in the order of [`rank`].
#[derive(Default)]
struct Subscribers<'a> {
    by_name: Vec<usize>,
    by_pattern: Vec<&'a [usize]>,
}

/// The parts of the catalog that a group's demands were worked out from.
pub(super) struct CatalogVersion {
    topic_changes: u64,
    /// `None` for a group without patterns. Any change to the ACLs puts them at a new address.
    acls: Option<Weak<Acls>>,
}

impl CatalogVersion {
    fn is_of(&self, catalog: &Snapshot) -> bool {
        let acls = Arc::as_ptr(&catalog.policy.acls);
        self.topic_changes == catalog.topic_changes
            && self.acls.as_ref().is_none_or(|seen| seen.as_ptr() == acls)
    }
}

impl Demands {
    fn partition_counts(&self) -> BTreeMap<Uuid, usize> {
        self.topics.iter().map(|it| (it.topic, it.partitions)).collect()
    }
}

impl ConsumerGroup {
    /// Bumps the epoch if a topic that it reads has come, grown or gone, or if the ACLs have shown
    /// one to a member's pattern or hidden one from it.
    pub(super) fn follow_topics(&mut self, turn: &mut GroupContext<'_>) {
        let is_current = self.catalog_seen.as_ref().is_some_and(|it| it.is_of(turn.scene.catalog));
        if is_current || self.epoch != self.target_epoch || self.is_resting(turn) {
            return;
        }
        let demands = self.demands(turn);
        if demands.partition_counts() != self.topics || demands.exclusions != self.exclusions {
            self.bump_epoch(turn);
            self.rests_until = None;
        }
    }

    pub(super) fn update_target(&mut self, turn: &mut GroupContext<'_>) {
        self.follow_topics(turn);
        if self.epoch == self.target_epoch || self.is_resting(turn) {
            return;
        }
        let demands = self.demands(turn);
        let assignor = self.elect_assignor(turn.scene.config);
        let mut members: Vec<_> = self.members.iter_mut().collect();
        members.sort_by(|(_, a), (_, b)| rank(a).cmp(&rank(b)));
        let previous: Vec<_> = members.iter().map(|(_, member)| &member.target).collect();
        let targets = assignors::assign(assignor, &demands.topics, &previous);
        for ((id, member), target) in members.into_iter().zip(targets) {
            if target != member.target {
                member.target = target;
                member.store_target(turn, id);
            }
        }
        self.topics = demands.partition_counts();
        self.exclusions = demands.exclusions;
        self.target_epoch = self.epoch;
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

    fn is_resting(&self, turn: &GroupContext<'_>) -> bool {
        self.rests_until.is_some_and(|until| !turn.has_passed(until))
    }

    /// Partitions beyond the limits wait until there is room.
    fn demands(&mut self, turn: &mut GroupContext<'_>) -> Demands {
        let catalog = turn.scene.catalog;
        turn.resized |= self.patterns.refresh(catalog);
        let mut spare_partitions =
            turn.room_beside(self.footprint(turn.group)).for_newcomers / ENTRY_BYTES;
        let (mut demands, mut subscriptions, mut is_whole) = (Vec::new(), 0, true);

        let mut members: Vec<_> = self.members.values().collect();
        members.sort_by_key(|member| rank(member));
        let mut by_pattern = BTreeMap::<&str, Vec<usize>>::new();
        let mut by_topic = BTreeMap::<&str, Subscribers<'_>>::new();
        for (place, member) in members.iter().enumerate() {
            member
                .pattern()
                .into_iter()
                .for_each(|it| by_pattern.entry(it).or_default().push(place));
            for name in &member.profile.topics {
                by_topic.entry(name).or_default().by_name.push(place);
            }
        }
        for (pattern, places) in &by_pattern {
            let names = self.patterns.matches(pattern);
            names.for_each(|name| by_topic.entry(name).or_default().by_pattern.push(places));
        }

        let mut exclusions = 0;
        for (name, Subscribers { by_name, by_pattern }) in by_topic {
            let Some(topic) = catalog.topic(name) else { continue };
            // Hidden topics count too, since it takes as long to ask the ACLs about them.
            let count = by_name.len() + by_pattern.iter().map(|it| it.len()).sum::<usize>();
            if subscriptions + count > MAX_SUBSCRIPTIONS {
                is_whole = false;
                continue;
            }
            subscriptions += count;
            let (mut subscribers, excluded): (Vec<_>, Vec<_>) = by_pattern
                .concat()
                .into_iter()
                .partition(|&place| self.is_visible_to(members[place], topic, catalog));
            subscribers.extend(by_name);
            if subscribers.is_empty() {
                continue;
            }
            subscribers.sort_unstable();
            subscribers.dedup();

            let had = self.topics.get(&topic.id).map_or(0, |&it| it.min(topic.partitions.len()));
            let more = topic.partitions.len() - had;
            let partitions = if more <= spare_partitions { had + more } else { had };
            is_whole &= partitions == topic.partitions.len();
            if partitions > 0 {
                spare_partitions -= partitions - had;
                demands.push(Demand { topic: topic.id, partitions, subscribers });
                if !excluded.is_empty() {
                    exclusions = FxBuildHasher.hash_one((exclusions, topic.id, excluded));
                }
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
        self.catalog_seen = is_whole.then(|| CatalogVersion {
            topic_changes: catalog.topic_changes,
            acls: (!self.patterns.is_empty()).then(|| Arc::downgrade(&catalog.policy.acls)),
        });
        Demands { topics: demands, exclusions }
    }

    /// Whether a pattern may give this topic to the member. One that has not been heard from since a
    /// restart is taken to see what the group already reads, so that a restart moves nothing.
    fn is_visible_to(&self, member: &Member, topic: &Topic, catalog: &Snapshot) -> bool {
        match &member.viewer {
            Some(viewer) => viewer.may_describe(catalog, &topic.name),
            None => self.topics.contains_key(&topic.id),
        }
    }
}

/// Static members come first, so that `range` gives them the same partitions after a restart.
fn rank(member: &Member) -> (bool, Option<&str>) {
    (member.instance_id().is_none(), member.instance_id())
}
