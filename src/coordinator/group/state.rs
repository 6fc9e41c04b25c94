//! One group, and the rules that need both its members and its offsets: who may commit, and which
//! offsets may be deleted or have expired.

use std::collections::BTreeMap;

use super::context::GroupContext;
use super::decisions;
use super::idle::IdleGroup;
use super::member::MemberRef;
use super::membership::Membership;
use super::offsets::{OffsetFilter, Offsets, ParsedCommit};
use super::pace::Pace;
use super::table::{GroupTable, OffsetRow, Part};
use super::throughput::{ConsumerId, MemberEpoch, ThroughputTracker};
use crate::base::{PartitionId, Timestamp};
use crate::catalog::Snapshot;
use crate::coordinator::CoordinatorContext;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::group_records::kind;
use crate::kafka::protocol::messages::*;

#[derive(Default)]
pub struct Group {
    pub members: Membership,
    pub offsets: Offsets,
    pub throughput: ThroughputTracker,
    pub pace: Pace,
    /// How many rebalances it has completed since it was loaded.
    pub rebalances: u64,
}

impl Group {
    pub fn from_idle(IdleGroup { kind, rebalances, pace, lost_records }: IdleGroup) -> Self {
        let offsets = Offsets { lost_records, ..Offsets::default() };
        Self { members: kind.into(), offsets, throughput: Default::default(), pace, rebalances }
    }

    /// All that need be kept of the group, if nobody is using it.
    pub fn to_idle(&self) -> Option<IdleGroup> {
        if !self.offsets.pending.is_empty() || !self.throughput.is_empty() {
            return None;
        }
        Some(IdleGroup {
            kind: self.members.to_empty()?,
            rebalances: self.rebalances,
            pace: self.pace,
            lost_records: self.offsets.lost_records.clone(),
        })
    }

    /// Whether the group has nothing left to be kept for.
    pub fn is_unused(&self, table: &GroupTable, id: &str) -> bool {
        self.members.is_unused() && self.offsets.is_empty(table, id)
    }

    /// Stores the offsets of `commit` if the sender of `request` may commit for the group.
    pub fn commit(
        &mut self,
        cx: &mut GroupContext<'_>,
        request: &OffsetCommitRequest,
        mut commit: ParsedCommit,
    ) -> Vec<TopicErrors> {
        let sender = MemberRef::new(&request.member_id, &request.instance_id, request.member_epoch);
        let origin = commit.origin;
        let is_transactional = origin.producer.is_some();
        let allowed = match &mut self.members {
            // The sender is a tool, or a consumer that picks its own partitions.
            members if sender.epoch < 0 && members.count() == 0 => Ok(()),
            // Older producers cannot say which member they act for.
            _ if is_transactional && sender == MemberRef::new("", &None, -1) => Ok(()),
            // A transaction's commit does not come from the member itself, so it renews no session.
            Membership::Classic(group) if is_transactional => {
                group.current_member(sender).map(drop)
            }
            Membership::Classic(group) => group.check_offset_commit(cx, sender),
            Membership::Consumer(group) => group.check_offset_commit(sender, &commit),
        };
        if let Err(error) = allowed {
            return commit.refuse(error);
        }
        let positions = std::mem::take(&mut commit.positions);
        let topics = self.offsets.commit(cx, commit, &mut self.pace);
        if topics.iter().flat_map(|topic| &topic.partitions).all(|one| !one.error.is_error()) {
            let id =
                if sender.epoch < 0 { origin.connection } else { ConsumerId::member(sender.id) };
            self.throughput.record(**cx, MemberEpoch { id, epoch: sender.epoch }, &positions);
        }
        topics
    }

    /// The consumer that has each partition.
    pub fn owners(&self, catalog: &Snapshot) -> BTreeMap<PartitionId, ConsumerId> {
        let owned = match &self.members {
            members if members.count() == 0 => return self.throughput.standalone_owners(),
            Membership::Classic(group) => group.owned_partitions(catalog),
            Membership::Consumer(group) => group.owned_partitions().collect(),
        };
        owned.into_iter().map(|(partition, id)| (partition, ConsumerId::member(id))).collect()
    }

    /// OffsetDelete. As in Kafka, it spares the offsets of a topic that a member subscribes to.
    pub fn delete_offsets(
        &mut self,
        cx: &mut GroupContext<'_>,
        topics: Vec<TopicPartitions>,
    ) -> Result<Vec<TopicErrors>, ErrorCode> {
        if let Membership::Classic(group) = &self.members
            && !group.members().is_empty()
            && group.protocol_type() != CONSUMER_PROTOCOL
        {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        let subscribed = self.members.subscribed_topics(cx.catalog);
        Ok(TopicErrors::for_each(topics, |name, index| {
            if cx.catalog.topic(name).and_then(|topic| topic.partition(index)).is_none() {
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            } else if subscribed.as_ref().is_none_or(|topics| topics.contains(name)) {
                ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC
            } else {
                self.offsets.delete(cx, name, index);
                ErrorCode::NONE
            }
        }))
    }

    pub fn expire_offsets(&mut self, cx: &mut GroupContext<'_>, part: Part) {
        if let Some(has_expired) = self.expiry_rule(**cx) {
            let deleted = self.offsets.delete_where(cx, part, has_expired);
            decisions::expired_offsets(cx, deleted);
        }
        // A consumer group does not record when it became empty, so its offsets age from their
        // commit. Unless they were renewed, the reader of a topic that has been idle for a week
        // would lose them in any short stop.
        if let Membership::Consumer(group) = &self.members
            && group.member_ids().len() > 0
        {
            let subscribed = group.subscribed_topics(cx.catalog);
            let coordinator = cx.coordinator;
            self.offsets.renew_where(cx, part, |row| {
                subscribed.contains(&**row.topic) && is_due_for_renewal(coordinator, row.value.time)
            });
        }
    }

    pub fn count_expired(&self, cx: CoordinatorContext<'_>, table: &GroupTable, id: &str) -> usize {
        self.expiry_rule(cx).map_or(0, |has_expired| table.offsets(id).filter(has_expired).count())
    }

    /// A test of whether an offset has expired, or `None` if no offset can expire now.
    /// `docs/groups.md` has the rules.
    fn expiry_rule(&self, cx: CoordinatorContext<'_>) -> Option<impl OffsetFilter + use<>> {
        if !self.offsets.pending.is_empty() {
            return None;
        }
        let empty_since = match &self.members {
            Membership::Classic(group) if !group.is_stable() => group.empty_since()?,
            _ => Timestamp::NONE,
        };
        let subscribed = self.members.subscribed_topics(cx.catalog)?;
        let retention_ms = cx.config.groups.retention_ms;
        let expiry = cx.expiry;
        Some(move |row: &OffsetRow<'_>| match row.value.expires {
            _ if row.is_orphan || subscribed.contains(&**row.topic) => false,
            Timestamp::NONE => expiry.age_ms(row.value.time.max(empty_since)) >= retention_ms,
            expires => expiry.has_reached(expires),
        })
    }

    /// Deletes all of the group's records from the log.
    pub fn store_tombstones(&mut self, cx: &mut GroupContext<'_>) {
        self.offsets.delete_pending_where(cx, |_| true);
        self.offsets.delete_where(cx, Part::ALL, |_| true);
        match &self.members {
            Membership::Classic(_) => cx.store(kind::CLASSIC_GROUP, "", None),
            Membership::Consumer(group) => group.store_tombstones(cx),
        }
    }
}

/// Whether an offset that was committed at `time` has had half of its retention.
pub fn is_due_for_renewal(cx: CoordinatorContext<'_>, time: Timestamp) -> bool {
    cx.expiry.age_ms(time) >= cx.config.groups.retention_ms / 2
}
