//! Logs the offsets that are deleted, or set from outside their group.
//!
//! An operator's reset is the same request as the commit of a consumer that assigns its own
//! partitions, and such a consumer may commit many times a second. So the offsets that merely advance
//! are left out once a connection has shown itself to be such a consumer.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::Offset;
use crate::broker::api::Context;
use crate::broker::api::caller::ChangeLog;
use crate::catalog::Change;
use crate::coordinator::{CoordinatorState, GroupCoordinator};
use crate::kafka::protocol::messages::*;

/// Compares some offsets of a group before and after a request, on its coordinator.
pub struct OffsetWatch {
    log: ChangeLog,
    group: String,
    partitions: Vec<TopicPartitions>,
    logs_advances: bool,
}

impl OffsetWatch {
    /// Returns `None` for a member's commit.
    pub fn for_commit(cx: &Context, request: &OffsetCommitRequest) -> Option<Self> {
        (request.member_epoch < 0).then(|| Self {
            log: cx.change_log(),
            group: request.group.clone(),
            partitions: request.partitions(),
            logs_advances: cx.notes.note_outside_commit() || cx.notes.is_operator(),
        })
    }

    pub fn for_deletion(cx: &Context, request: &OffsetDeleteRequest) -> Self {
        let OffsetDeleteRequest { group, topics: partitions } = request.clone();
        Self { log: cx.change_log(), group, partitions, logs_advances: true }
    }

    /// Runs `serve`, and logs what it has changed once that is durable.
    pub fn around<T>(
        self,
        groups: &mut GroupCoordinator,
        serve: impl FnOnce(&mut GroupCoordinator) -> T,
    ) -> T {
        let before = self.offsets(groups);
        let answer = serve(groups);
        let after = self.offsets(groups);
        let mut changes = Vec::new();
        for partition in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let [old, new] = [&before, &after].map(|offsets| offsets.get(partition));
            if new < old || (new > old && self.logs_advances) {
                changes.push(self.describe(partition, old, new));
            }
        }
        self.log.write_when_durable(groups.outbox(), changes);
        answer
    }

    /// Only the offsets that the group has. A request may name millions more, under a long name.
    fn offsets(&self, groups: &GroupCoordinator) -> BTreeMap<(String, i32), Offset> {
        let topics = Some(self.partitions.clone());
        let query = CommitsQuery { group: self.group.clone(), topics, ..Default::default() };
        let mut offsets = BTreeMap::new();
        for topic in groups.offset_fetch(query, false).unwrap_or_default() {
            for found in topic.partitions.iter().filter(|found| found.offset != NOT_COMMITTED) {
                offsets.insert((topic.name.clone(), found.index), found.offset);
            }
        }
        offsets
    }

    fn describe(
        &self,
        (topic, index): &(String, i32),
        old: Option<&Offset>,
        new: Option<&Offset>,
    ) -> Change {
        let action = if new.is_none() {
            "deleted a group's offset"
        } else {
            "set a group's offset from outside"
        };
        let change = Change::of(action, &self.group).key(format!("{topic}-{index}"));
        Change { old: old.map(Offset::to_string), new: new.map(Offset::to_string), ..change }
    }
}
