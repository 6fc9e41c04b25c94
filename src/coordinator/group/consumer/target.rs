//! When a consumer group's target assignment is worked out anew, and from which topics and members.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxBuildHasher;

use super::assignors::{self, SubscribedTopic};
use super::stored::store_epoch;
use super::{ConsumerGroup, Member, Requester};
use crate::base::Uuid;
use crate::base::config::{Assignor, GroupsConfig};
use crate::catalog::Topic;
use crate::coordinator::group::{context::GroupContext, limits::*, members::GroupMember};
use crate::kafka::protocol::group_records::kind;
use crate::security::AclRequester;
use crate::security::acl::{Operation, Resource};

/// A group is large if its partitions, ten times its members and a tenth of its subscriptions are
/// more than this. Members weigh most, since each one that joins or leaves calls for an assignment.
const LARGE_GROUP: usize = 10_000;
/// A large group is assigned at most this often, so that a wave of joins does not hold up its
/// shard.
const LARGE_GROUP_INTERVAL: Duration = Duration::from_secs(1);

/// The members that ask for a topic, as indexes in the order of [`rank`].
#[derive(Default)]
struct Subscribers<'a> {
    by_name: Vec<usize>,
    /// The members of each pattern that matches the topic.
    by_pattern: Vec<&'a [usize]>,
}

impl ConsumerGroup {
    /// Bumps the epoch if a subscribed topic has been created, grown or been deleted, or if the
    /// ACLs have shown one to a member's pattern or hidden one from it.
    pub(super) fn follow_topics(&mut self, cx: &mut GroupContext<'_>) {
        if self.epoch != self.target_epoch || self.is_throttled(cx) {
            return;
        } else if !self.may_be_affected(cx) {
            self.catalog_seen = Some(cx.catalog.version());
            return;
        }
        let (topics, exclusions) = self.resolve_subscriptions(cx);
        if partition_counts(&topics) != self.topics || exclusions != self.exclusions {
            self.bump_epoch(cx);
            self.next_assignment = None;
        }
    }

    /// Whether the catalog may have changed in a way that concerns the group. This looks only at the
    /// changes, and not at all of the group's topics.
    fn may_be_affected(&self, cx: &GroupContext<'_>) -> bool {
        let catalog = cx.catalog;
        let Some(seen) = self.catalog_seen else { return true };
        if seen == catalog.version() {
            return false;
        }
        let Some(mut changes) = catalog.topic_changes_since(seen) else { return true };
        let is_wanted = |topic: &Arc<Topic>| self.may_want(cx, topic);
        changes.any(|change| {
            self.topics.contains_key(&change.id)
                || catalog.topic_by_id(change.id).is_some_and(is_wanted)
        }) || self.patterns.have_rights_changed(catalog, seen)
    }

    /// False if no member names the topic, and no pattern can give it to one.
    fn may_want(&self, cx: &GroupContext<'_>, topic: &Topic) -> bool {
        let may_see =
            |member: &Member| member.pattern().is_some() && self.is_visible_to(cx, member, topic);
        self.members.totals().topics.of(&topic.name) > 0
            || (self.patterns.any_matches(cx.catalog, &topic.name)
                && self.members.values().any(may_see))
    }

    /// Runs the assignor if the target assignment is behind the group's epoch.
    pub(super) fn update_target(&mut self, cx: &mut GroupContext<'_>) {
        self.follow_topics(cx);
        if self.epoch == self.target_epoch || self.is_throttled(cx) {
            return;
        }
        let (topics, exclusions) = self.resolve_subscriptions(cx);
        let assignor = self.elect_assignor(&cx.config.groups);
        let mut members: Vec<_> = self.members.iter_mut().collect();
        members.sort_by(|(_, a), (_, b)| rank(a).cmp(&rank(b)));
        let previous: Vec<_> = members.iter().map(|(_, member)| &member.target).collect();
        let targets = assignors::assign(assignor, &topics, &previous);
        for ((id, member), target) in members.into_iter().zip(targets) {
            if target != member.target {
                member.target = target;
                member.store_target(cx, id);
            }
        }
        self.topics = partition_counts(&topics);
        self.partitions = self.topics.values().sum();
        self.exclusions = exclusions;
        self.target_epoch = self.epoch;
        store_epoch(cx, kind::TARGET_EPOCH, self.target_epoch);
        cx.rebalances += 1;
    }

    /// The assignor that most members name. A tie goes to the first in the broker's setting.
    pub(super) fn elect_assignor(&self, config: &GroupsConfig) -> Assignor {
        let votes = |assignor: &Assignor| self.members.totals().assignors.of(assignor.name());
        config.assignors.iter().copied().rev().max_by_key(votes).unwrap_or(Assignor::Uniform)
    }

    fn is_throttled(&self, cx: &GroupContext<'_>) -> bool {
        self.next_assignment.is_some_and(|earliest| cx.now < earliest)
    }

    /// Returns the topics to share out, and the new [`ConsumerGroup::exclusions`]. Partitions that
    /// would exceed the limits are left out until they fit.
    fn resolve_subscriptions(&mut self, cx: &mut GroupContext<'_>) -> (Vec<SubscribedTopic>, u64) {
        let catalog = cx.catalog;
        let mut members: Vec<_> = self.members.values().collect();
        members.sort_by_key(|member| rank(member));
        let mut by_pattern = BTreeMap::<&str, Vec<usize>>::new();
        let patterns = self.members.totals().patterns.names();
        let matches: Vec<Vec<Arc<str>>> =
            patterns.map(|text| self.patterns.matches(catalog, text)).collect();
        let mut by_topic = BTreeMap::<&str, Subscribers<'_>>::new();
        for (index, member) in members.iter().enumerate() {
            if let Some(pattern) = member.pattern() {
                by_pattern.entry(pattern).or_default().push(index);
            }
            for name in &member.metadata.topics {
                by_topic.entry(name).or_default().by_name.push(index);
            }
        }
        for (names, indexes) in matches.iter().zip(by_pattern.values()) {
            names
                .iter()
                .for_each(|name| by_topic.entry(name).or_default().by_pattern.push(indexes));
        }

        let mut spare_partitions =
            cx.member_headroom(self.footprint(cx.group_id)).for_new / ENTRY_BYTES;
        let mut topics = Vec::new();
        let mut subscriptions = 0;
        let mut exclusions = 0;
        let mut all_fit = true;
        for (name, Subscribers { by_name, by_pattern }) in by_topic {
            let Some(topic) = catalog.topic(name) else { continue };
            // Hidden topics count too, since it takes as long to ask the ACLs about them.
            let count = by_name.len() + by_pattern.iter().map(|some| some.len()).sum::<usize>();
            if subscriptions + count > MAX_SUBSCRIPTIONS {
                all_fit = false;
                continue;
            }
            subscriptions += count;
            let may_see = |index: &usize| self.is_visible_to(cx, members[*index], topic);
            let (mut subscribers, excluded): (Vec<_>, Vec<_>) =
                by_pattern.concat().into_iter().partition(may_see);
            subscribers.extend(by_name);
            if subscribers.is_empty() {
                continue;
            }
            subscribers.sort_unstable();
            subscribers.dedup();

            let total = topic.partitions.len();
            let assigned = self.topics.get(&topic.id).map_or(0, |&count| count.min(total));
            let partitions = if total - assigned <= spare_partitions { total } else { assigned };
            all_fit &= partitions == total;
            if partitions > 0 {
                spare_partitions -= partitions - assigned;
                topics.push(SubscribedTopic { id: topic.id, partitions, subscribers });
                if !excluded.is_empty() {
                    exclusions = FxBuildHasher.hash_one((exclusions, topic.id, excluded));
                }
            }
        }

        if !all_fit && !self.has_warned {
            tracing::warn!(
                group = ?cx.group_id,
                "some partitions of a group's topics have no reader, for lack of room; \
                 split the group, or raise sapwood.groups.memory.bytes"
            );
        }
        self.has_warned = !all_fit;
        let partitions: usize = topics.iter().map(|topic| topic.partitions).sum();
        let is_large = 10 * members.len() + partitions + subscriptions / 10 > LARGE_GROUP;
        self.next_assignment = is_large.then(|| cx.now + LARGE_GROUP_INTERVAL);
        self.catalog_seen = all_fit.then(|| catalog.version());
        (topics, exclusions)
    }

    /// Whether a pattern may give this topic to the member. One that has not been heard from since
    /// a restart is taken to see what the group already reads, so that a restart moves nothing.
    fn is_visible_to(&self, cx: &GroupContext<'_>, member: &Member, topic: &Topic) -> bool {
        let Some(Requester { principal, address }) = &member.requester else {
            return self.topics.contains_key(&topic.id);
        };
        cx.config.security.authorizer.as_ref().is_none_or(|config| {
            let requester = AclRequester { config, principal, address: *address };
            let acls = &cx.catalog.security.acls;
            acls.allows(requester, Operation::Describe, Resource::Topic(&topic.name))
        })
    }
}

fn partition_counts(topics: &[SubscribedTopic]) -> BTreeMap<Uuid, usize> {
    topics.iter().map(|topic| (topic.id, topic.partitions)).collect()
}

/// The order in which the assignor sees the members. Static ones come first, by their instance ids,
/// so that `range` gives them the same partitions after a restart.
fn rank(member: &Member) -> (bool, Option<&str>) {
    (member.instance_id().is_none(), member.instance_id())
}
