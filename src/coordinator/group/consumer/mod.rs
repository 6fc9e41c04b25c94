//! A group of the consumer protocol (KIP-848). The coordinator assigns, and each member moves
//! towards its share at its own pace, without waiting for the whole group.
//!
//! Three epochs follow one another, and every step is stored:
//!
//! 1. The *group epoch* rises when members, subscriptions or topics change.
//! 2. The *target epoch* catches up with it when the assignor runs (`target.rs`).
//! 3. A *member epoch* catches up once that member has given up what is no longer its own
//!    (`reconciliation.rs`).

mod assignors;
mod classic_members;
mod heartbeat;
mod migration;
mod patterns;
mod reconciliation;
mod stored;
mod target;

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

pub use self::heartbeat::{Heartbeat, Requester};
use self::patterns::Patterns;
use self::reconciliation::{CurrentAssignment, MemberState, OwnerCounts};
pub use self::stored::StoredConsumerGroup;
use super::context::GroupContext;
use super::decisions::{self, Missed};
use super::idle::EmptyGroup;
use super::limits::{ENTRY_BYTES, MEMBER_BYTES};
use super::member::{MemberRef, Offers, protocols_bytes};
use super::members::{GroupMember, Members, Mentions, add};
use super::offsets::ParsedCommit;
use super::pending_offsets::Commit;
use super::report::MemberReport;
use crate::base::{PartitionId, Uuid};
use crate::catalog::{Snapshot, Version};
use crate::coordinator::CoordinatorContext;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::group_records::{MemberValue, kind};
use crate::kafka::protocol::messages::*;

#[derive(Default)]
pub struct ConsumerGroup {
    epoch: i32,
    target_epoch: i32,
    members: Members<Member>,
    owners: OwnerCounts,
    patterns: Patterns,
    /// How many partitions of each topic the target assignment shares out.
    topics: BTreeMap<Uuid, usize>,
    /// The sum of those.
    partitions: usize,
    /// A hash of which members the ACLs kept from which of those topics, or 0 if they kept none. It
    /// reveals a change of rights to a topic that other members read all along.
    exclusions: u64,
    /// The catalog for which `topics` and `exclusions` were last known to be right.
    catalog_seen: Option<Version>,
    /// Whether the operator has been warned that some partitions do not fit within the limits.
    has_warned: bool,
    /// For a large group, the time before which the assignor does not run again.
    next_assignment: Option<Instant>,
}

/// These follow from the members' ids and metadata alone.
#[derive(Default, PartialEq)]
struct Totals {
    /// This leaves out the group's id in the members' keys.
    bytes: usize,
    classic: Offers,
    assignors: Mentions,
    topics: Mentions,
    patterns: Mentions,
}

struct Member {
    /// What the member has said of itself, such as its subscription.
    metadata: MemberValue,
    /// Who it is to the ACLs, if it subscribes by pattern. This is not stored, so after a restart
    /// it is `None` until the member's first heartbeat.
    requester: Option<Requester>,
    target: BTreeSet<PartitionId>,
    current: CurrentAssignment,
    session_deadline: Instant,
    /// When it must have revoked its partitions or, if it is classic, have joined or synced.
    rebalance_deadline: Option<Instant>,
}

impl ConsumerGroup {
    pub fn empty(epoch: i32, target_epoch: Option<i32>) -> Self {
        Self { epoch, target_epoch: target_epoch.unwrap_or(1), ..Self::default() }
    }

    /// All that need be kept of the group, which has no members.
    pub fn to_empty(&self) -> EmptyGroup {
        assert!(self.members.is_empty());
        EmptyGroup::Consumer { epoch: self.epoch, target_epoch: Some(self.target_epoch) }
    }

    pub fn state_name(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.epoch != self.target_epoch {
            "Assigning"
        } else if self.members.values().all(|member| member.current.has_reached(self.target_epoch))
        {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn member_ids(&self) -> impl ExactSizeIterator<Item = &String> {
        self.members.keys()
    }

    /// Each partition that a member is assigned or has yet to revoke, with that member's id.
    pub fn owned_partitions(&self) -> impl Iterator<Item = (PartitionId, &str)> {
        let members = self.members.iter();
        members.flat_map(|(id, member)| member.current.owned().map(|owned| (owned, id.as_str())))
    }

    pub fn member_reports(&self) -> Vec<MemberReport> {
        let report = |(id, member): (&String, &Member)| {
            let coming = member.target.iter().filter(|partition| self.owners.is_free(partition));
            MemberReport {
                id: id.clone(),
                client_id: member.metadata.client_id.clone(),
                host: member.metadata.client_host.clone(),
                partitions: member.current.owned().chain(coming.copied()).collect(),
                is_awaited: false,
            }
        };
        self.members.iter().map(report).collect()
    }

    pub fn footprint(&self, group_id: &str) -> usize {
        let members = self.members.totals().bytes + self.members.len() * key_bytes(group_id);
        let partitions = self.owners.total().max(self.partitions);
        members + self.patterns.footprint() + partitions * ENTRY_BYTES
    }

    /// A member that sends an old epoch may still commit for partitions that it has owned since
    /// then.
    pub fn check_offset_commit(
        &self,
        sender: MemberRef<'_>,
        parsed: &ParsedCommit,
    ) -> Result<(), ErrorCode> {
        let member = self.members.get(sender.id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if !member.is_classic() && parsed.origin.version < COMMITS_BY_EPOCH_FROM {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        let has_owned = |commit: &Commit| {
            let topic = commit.value.topic_id.unwrap_or_default();
            let since = member.current.owned_since(PartitionId { topic, index: commit.partition });
            since.is_some_and(|since| since <= sender.epoch)
        };
        if sender.epoch < member.current.epoch && parsed.commits.iter().all(has_owned) {
            return Ok(());
        }
        member.check_epoch(sender.epoch)
    }

    /// A request that names no member and no epoch comes from a tool, and is always allowed.
    pub fn check_offset_fetch(&self, member_id: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        let member = member_id.and_then(|id| self.members.get(id));
        member.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.check_epoch(epoch)
    }

    pub fn expire(&mut self, cx: &mut GroupContext<'_>) {
        let overdue = self.members.iter().filter(|(_, member)| member.deadline() <= cx.now);
        let overdue: Vec<_> = overdue.map(|(id, _)| id.clone()).collect();
        for id in &overdue {
            let Member { metadata, session_deadline, .. } = &self.members[id];
            let missed =
                if *session_deadline <= cx.now { Missed::Session } else { Missed::Rebalance };
            decisions::removed_member(cx, id, (&metadata.client_id, &metadata.client_host), missed);
        }
        self.remove_and_bump_epoch(cx, &overdue);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.members.values().map(Member::deadline).min()
    }

    /// The topics that any member names, or that any member's pattern matches.
    pub fn subscribed_topics(&self, catalog: &Snapshot) -> BTreeSet<String> {
        let Totals { topics, patterns, .. } = self.members.totals();
        let matched = patterns.names().flat_map(|text| self.patterns.matches(catalog, text));
        topics.names().cloned().chain(matched.map(|name| name.to_string())).collect()
    }

    pub fn describe(&self, cx: CoordinatorContext<'_>) -> DescribedConsumers {
        let members = self.members.iter().map(|(id, member)| {
            let metadata = member.metadata.clone();
            DescribedConsumer {
                member_id: id.clone(),
                instance_id: metadata.instance_id,
                rack: metadata.rack,
                member_epoch: member.current.epoch,
                client_id: metadata.client_id,
                client_host: metadata.client_host,
                topics: metadata.topics,
                pattern: Some(metadata.pattern.unwrap_or_default()),
                assignment: with_names(cx.catalog, &BTreeSet::from_iter(member.current.owned())),
                target: with_names(cx.catalog, &member.target),
                member_type: if member.is_classic() { CLASSIC_MEMBER } else { CONSUMER_MEMBER },
            }
        });
        DescribedConsumers {
            state: self.state_name().into(),
            epoch: self.epoch,
            assignment_epoch: self.target_epoch,
            assignor: self.elect_assignor(&cx.config.groups).name().into(),
            members: members.collect(),
            ..Default::default()
        }
    }

    /// Removes the member, if it exists. Its partitions are free at once. The caller bumps the
    /// epoch.
    fn remove(&mut self, cx: &mut GroupContext<'_>, id: &str) {
        if let Some(member) = self.members.remove(id) {
            self.owners.remove(&member.current);
            Member::store_tombstones(cx, id);
        }
    }

    fn remove_and_bump_epoch(&mut self, cx: &mut GroupContext<'_>, ids: &[String]) {
        ids.iter().for_each(|id| self.remove(cx, id));
        if !ids.is_empty() {
            self.bump_epoch(cx);
        }
    }

    /// Raises the group epoch, so that the target assignment is worked out anew.
    fn bump_epoch(&mut self, cx: &mut GroupContext<'_>) {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        stored::store_epoch(cx, kind::GROUP_EPOCH, self.epoch);
        self.patterns.keep_only(&self.members.totals().patterns);
        if self.members.is_empty() {
            assert!(self.owners.is_empty(), "a partition has outlived its owner");
            self.topics.clear();
            self.partitions = 0;
        }
    }
}

impl Member {
    fn new(cx: &mut GroupContext<'_>, metadata: MemberValue) -> Self {
        let (requester, target, current, rebalance_deadline) = Default::default();
        let session_deadline = session_deadline(cx, &metadata);
        Self { metadata, requester, target, current, session_deadline, rebalance_deadline }
    }

    fn is_classic(&self) -> bool {
        self.metadata.classic_details().is_some()
    }

    fn pattern(&self) -> Option<&str> {
        self.metadata.pattern.as_deref()
    }

    /// Refuses any epoch but the member's own, with the code that its protocol knows.
    fn check_epoch(&self, epoch: i32) -> Result<(), ErrorCode> {
        if epoch == self.current.epoch {
            Ok(())
        } else if self.is_classic() {
            Err(ErrorCode::ILLEGAL_GENERATION)
        } else {
            Err(ErrorCode::STALE_MEMBER_EPOCH)
        }
    }

    fn renew_session(&mut self, cx: &mut GroupContext<'_>) {
        self.session_deadline = session_deadline(cx, &self.metadata);
    }

    /// Starts the member's rebalance timeout, unless that is already running.
    fn start_rebalance_timeout(&mut self, cx: &mut GroupContext<'_>) {
        let timeout_ms = self.metadata.rebalance_timeout_ms;
        self.rebalance_deadline.get_or_insert_with(|| cx.deadline_ms(timeout_ms));
    }

    /// When the member is removed, unless it acts first.
    fn deadline(&self) -> Instant {
        self.session_deadline.min(self.rebalance_deadline.unwrap_or(self.session_deadline))
    }

    fn must_revoke(&self) -> bool {
        self.current.state == MemberState::UnrevokedPartitions
    }
}

impl GroupMember for Member {
    type Totals = Totals;

    fn instance_id(&self) -> Option<&str> {
        self.metadata.instance_id.as_deref()
    }

    fn count(&self, id: &str, totals: &mut Totals, sign: isize) {
        let MemberValue { assignor, topics, pattern, .. } = &self.metadata;
        add(&mut totals.bytes, member_bytes("", id, &self.metadata), sign);
        if let Some(details) = self.metadata.classic_details() {
            totals.classic.count(&details.protocols, sign);
        }
        assignor.iter().for_each(|name| totals.assignors.count(name, sign));
        topics.iter().for_each(|name| totals.topics.count(name, sign));
        pattern.iter().for_each(|text| totals.patterns.count(text, sign));
    }
}

/// A classic member chooses its own session timeout. The others have the broker's.
fn session_deadline(cx: &mut GroupContext<'_>, metadata: &MemberValue) -> Instant {
    let chosen_ms = metadata.classic_details().map(|classic| classic.session_timeout_ms);
    cx.deadline_ms(chosen_ms.unwrap_or_else(|| cx.timeouts().session_ms))
}

/// What a member counts for, besides its partitions. That includes the keys of its three records,
/// so that a change to all of a group's members still fits one batch.
fn member_bytes(group_id: &str, id: &str, metadata: &MemberValue) -> usize {
    let MemberValue { instance_id, rack, client_id, client_host, pattern, .. } = metadata;
    let names = [instance_id, rack, pattern].into_iter().flatten().chain([client_id, client_host]);
    let topics = metadata.topics.iter().map(|name| ENTRY_BYTES + name.len());
    let protocols = metadata.classic_details().map(|classic| protocols_bytes(&classic.protocols));
    let keys = key_bytes(group_id) + key_bytes(id);
    MEMBER_BYTES + keys + names.map(String::len).chain(topics).chain(protocols).sum::<usize>()
}

/// What a name takes in the keys of a member's records.
fn key_bytes(name: &str) -> usize {
    3 * name.len()
}

fn flatten(topics: &[IdPartitions]) -> impl Iterator<Item = PartitionId> + Clone {
    topics.iter().flat_map(|IdPartitions { topic, partitions }| {
        partitions.iter().map(|&index| PartitionId { topic: *topic, index })
    })
}

fn by_topic<'a>(sorted: impl IntoIterator<Item = &'a PartitionId>) -> Vec<IdPartitions> {
    let mut topics = Vec::<IdPartitions>::new();
    for &PartitionId { topic, index } in sorted {
        match topics.last_mut() {
            Some(last) if last.topic == topic => last.partitions.push(index),
            _ => topics.push(IdPartitions { topic, partitions: vec![index] }),
        }
    }
    topics
}

/// Groups the partitions under their topics' names, and leaves out topics that have been deleted.
fn with_names<'a>(
    catalog: &Snapshot,
    sorted: impl IntoIterator<Item = &'a PartitionId>,
) -> NamedAssignment {
    let name = |IdPartitions { topic: id, partitions }| {
        Some(NamedPartitions { id, name: catalog.topic_by_id(id)?.name.to_string(), partitions })
    };
    NamedAssignment { topics: by_topic(sorted).into_iter().filter_map(name).collect() }
}
