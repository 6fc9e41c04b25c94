//! A group of the consumer protocol, KIP-848. The coordinator assigns, and each member moves
//! towards its share at its own pace, with no barrier.
//!
//! Three epochs follow one another. The group's rises when members, subscriptions or topics
//! change. The target's catches up when the assignor runs. A member's catches up once it has given
//! up what is no longer its own. Every step is stored.

mod assignors;
mod classic_members;
mod heartbeat;
mod migration;
mod patterns;
mod progress;
mod stored;
mod target;
mod viewer;

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

pub use self::heartbeat::Heartbeat;
use self::patterns::Patterns;
use self::progress::{Holders, Progress, State};
pub use self::stored::StoredConsumers;
use self::target::CatalogVersion;
pub use self::viewer::Viewer;
use super::context::GroupContext;
use super::limits::{ENTRY_BYTES, MEMBER_BYTES};
use super::member::{MaybeStatic, protocols_bytes};
use crate::base::Uuid;
use crate::base::config::GroupsConfig;
use crate::catalog::Snapshot;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::group_records::MemberValue;
use crate::kafka::protocol::messages::commits::COMMITS_BY_EPOCH_FROM;
use crate::kafka::protocol::messages::consumer_group::*;

/// A topic's id, and an index.
pub type Partition = (Uuid, i32);

#[derive(Default)]
pub struct ConsumerGroup {
    epoch: i32,
    target_epoch: i32,
    members: BTreeMap<String, Member>,
    holders: Holders,
    patterns: Patterns,
    /// How many partitions of each topic the target shares out.
    topics: BTreeMap<Uuid, usize>,
    /// The target's [`target::Demands::exclusions`].
    exclusions: u64,
    /// The catalog for which `topics` and `exclusions` were last known to be right.
    catalog_seen: Option<CatalogVersion>,
    /// The log has been told that some partitions do not fit.
    is_short_of_room: bool,
    /// The assignor does not run again before this.
    rests_until: Option<Instant>,
}

struct Member {
    profile: MemberValue,
    /// It is not stored, so after a restart it is `None` until the member's first heartbeat.
    viewer: Option<Viewer>,
    target: BTreeSet<Partition>,
    progress: Progress,
    session_ends: Instant,
    /// It must have revoked by then or, if it is classic, have joined or synced.
    act_by: Option<Instant>,
}

impl ConsumerGroup {
    pub fn state(&self) -> &'static str {
        let has_arrived = |it: &Member| it.progress.has_reached(self.target_epoch);
        if self.members.is_empty() {
            "Empty"
        } else if self.epoch != self.target_epoch {
            "Assigning"
        } else if self.members.values().all(has_arrived) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }

    /// Each partition that is held, after its member's id.
    pub fn held_partitions(&self) -> impl Iterator<Item = (&str, Partition)> {
        let members = self.members.iter();
        members.flat_map(|(id, it)| it.progress.held().map(|held| (id.as_str(), held)))
    }

    pub fn footprint(&self, group: &str) -> usize {
        let profiles = self.members.iter().map(|(id, it)| member_bytes(group, id, &it.profile));
        let held: usize = self.members.values().map(|it| it.progress.held_count()).sum();
        let partitions = held.max(self.topics.values().sum());
        profiles.sum::<usize>() + self.patterns.footprint() + partitions * ENTRY_BYTES
    }

    /// A member that is behind may still commit for partitions that it has held since its epoch.
    pub fn admit_commit(
        &self,
        (member_id, epoch): (&str, i32),
        version: i16,
        mut partitions: impl Iterator<Item = Partition>,
    ) -> Result<(), ErrorCode> {
        let member = self.members.get(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if !member.is_classic() && version < COMMITS_BY_EPOCH_FROM {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        let progress = &member.progress;
        let is_current = epoch == progress.epoch
            || (epoch < progress.epoch && partitions.all(|it| progress.has_held_since(it, epoch)));
        if is_current { Ok(()) } else { Err(member.wrong_epoch()) }
    }

    pub fn admit_fetch(&self, member_id: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        let member = member_id.and_then(|id| self.members.get(id));
        let member = member.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if epoch == member.progress.epoch { Ok(()) } else { Err(member.wrong_epoch()) }
    }

    pub fn expire(&mut self, turn: &mut GroupContext<'_>) {
        let is_overdue = |it: &Member| it.deadlines().any(|at| turn.has_passed(at));
        let overdue = self.members.iter().filter(|(_, it)| is_overdue(it));
        let overdue: Vec<_> = overdue.map(|(id, _)| id.clone()).collect();
        overdue.iter().for_each(|id| self.remove(turn, id));
        if !overdue.is_empty() {
            self.bump_epoch(turn);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.members.values().flat_map(Member::deadlines).min()
    }

    pub fn subscribed_topics(&mut self, catalog: &Snapshot) -> BTreeSet<String> {
        self.patterns.refresh(catalog);
        let named = self.members.values().flat_map(|it| it.profile.topics.iter().cloned());
        named.chain(self.patterns.all_matches().map(String::from)).collect()
    }

    pub fn describe(&self, catalog: &Snapshot, config: &GroupsConfig) -> DescribedConsumers {
        let members = self.members.iter().map(|(id, member)| {
            let (profile, progress) = (member.profile.clone(), &member.progress);
            DescribedConsumer {
                member_id: id.clone(),
                instance_id: profile.instance_id,
                rack: profile.rack,
                member_epoch: progress.epoch,
                client_id: profile.client_id,
                client_host: profile.client_host,
                topics: profile.topics,
                pattern: Some(profile.pattern.unwrap_or_default()),
                assignment: named(catalog, progress.held().collect::<BTreeSet<_>>()),
                target: named(catalog, member.target.iter().copied()),
                member_type: if member.is_classic() { CLASSIC_MEMBER } else { CONSUMER_MEMBER },
            }
        });
        DescribedConsumers {
            state: self.state().into(),
            epoch: self.epoch,
            assignment_epoch: self.target_epoch,
            assignor: self.elect_assignor(config).name().into(),
            members: members.collect(),
            ..Default::default()
        }
    }

    /// Its partitions are free at once. The caller bumps the epoch.
    fn remove(&mut self, turn: &mut GroupContext<'_>, id: &str) {
        if let Some(member) = self.members.remove(id) {
            self.holders.release(&member.progress);
            Member::erase(turn, id);
        }
    }

    fn bump_epoch(&mut self, turn: &mut GroupContext<'_>) {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        self.store_epoch(turn);
        self.patterns.keep_only(self.members.values().filter_map(Member::pattern));
        if self.members.is_empty() {
            self.topics.clear();
        }
    }
}

impl Member {
    fn new(turn: &mut GroupContext<'_>, profile: MemberValue) -> Self {
        let (target, progress) = Default::default();
        let session_ends = turn.scene.now;
        let mut member =
            Self { profile, viewer: None, target, progress, session_ends, act_by: None };
        member.renew_session(turn);
        member
    }

    fn is_classic(&self) -> bool {
        self.profile.classic_details().is_some()
    }

    fn pattern(&self) -> Option<&str> {
        self.profile.pattern.as_deref()
    }

    fn wrong_epoch(&self) -> ErrorCode {
        if self.is_classic() {
            ErrorCode::ILLEGAL_GENERATION
        } else {
            ErrorCode::STALE_MEMBER_EPOCH
        }
    }

    fn renew_session(&mut self, turn: &mut GroupContext<'_>) {
        self.session_ends = turn.deadline_ms(match self.profile.classic_details() {
            Some(classic) => classic.session_timeout_ms,
            None => turn.timeouts().session_ms,
        });
    }

    /// Starts its rebalance timeout, unless that is running.
    fn hurry(&mut self, turn: &mut GroupContext<'_>) {
        self.act_by.get_or_insert_with(|| turn.deadline_ms(self.profile.rebalance_timeout_ms));
    }

    fn deadlines(&self) -> impl Iterator<Item = Instant> + use<> {
        self.act_by.into_iter().chain([self.session_ends])
    }

    fn must_revoke(&self) -> bool {
        self.progress.state == State::Revoking
    }
}

impl MaybeStatic for Member {
    fn instance_id(&self) -> Option<&str> {
        self.profile.instance_id.as_deref()
    }
}

/// With the keys of its three records, so that a change to all members still fits one batch.
fn member_bytes(group: &str, id: &str, profile: &MemberValue) -> usize {
    let MemberValue { instance_id, rack, client_id, client_host, pattern, .. } = profile;
    let names = [instance_id, rack, pattern].into_iter().flatten().chain([client_id, client_host]);
    let topics = profile.topics.iter().map(|name| ENTRY_BYTES + name.len());
    let protocols = profile.classic_details().map(|it| protocols_bytes(&it.protocols));
    let keys = 3 * (group.len() + id.len());
    MEMBER_BYTES + keys + names.map(String::len).chain(topics).chain(protocols).sum::<usize>()
}

fn flatten(topics: &[IdPartitions]) -> impl Iterator<Item = Partition> + Clone {
    topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.topic, index)))
}

fn by_topic(sorted: impl IntoIterator<Item = Partition>) -> Vec<IdPartitions> {
    let mut topics = Vec::<IdPartitions>::new();
    for (topic, index) in sorted {
        match topics.last_mut() {
            Some(last) if last.topic == topic => last.partitions.push(index),
            _ => topics.push(IdPartitions { topic, partitions: vec![index] }),
        }
    }
    topics
}

/// Leaves out topics that have been deleted.
fn named(catalog: &Snapshot, sorted: impl IntoIterator<Item = Partition>) -> NamedAssignment {
    let name = |IdPartitions { topic: id, partitions }| {
        Some(NamedPartitions { id, name: catalog.topic_by_id(id)?.name.to_string(), partitions })
    };
    NamedAssignment { topics: by_topic(sorted).into_iter().filter_map(name).collect() }
}
