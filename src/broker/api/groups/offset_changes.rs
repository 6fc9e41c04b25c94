//! Logs the offsets that are deleted, or set from outside their group.
//!
//! An operator's reset is the same request as the commit of a consumer that assigns its own
//! partitions, and such a consumer may commit many times a second. So the offsets that merely advance
//! are left out once a connection has shown itself to be such a consumer.

use std::collections::BTreeMap;

use crate::base::Offset;
use crate::broker::api::Context;
use crate::broker::api::caller::ChangeLog;
use crate::catalog::Change;
use crate::coordinator::GroupCoordinator;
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

    /// Runs `serve`, and logs what it has changed.
    pub fn around<T>(
        self,
        groups: &mut GroupCoordinator,
        serve: impl FnOnce(&mut GroupCoordinator) -> T,
    ) -> T {
        let before = self.offsets(groups);
        let answer = serve(groups);
        for (partition, new) in self.offsets(groups) {
            let old = before.get(&partition).copied().unwrap_or(NOT_COMMITTED);
            if new < old || (new > old && self.logs_advances) {
                self.log.write(self.describe(partition, old, new));
            }
        }
        answer
    }

    fn offsets(&self, groups: &GroupCoordinator) -> BTreeMap<(String, i32), Offset> {
        let topics = Some(self.partitions.clone());
        let query = CommitsQuery { group: self.group.clone(), topics, ..Default::default() };
        let mut offsets = BTreeMap::new();
        for CommittedTopic { name, partitions } in
            groups.offset_fetch(query, false).unwrap_or_default()
        {
            offsets
                .extend(partitions.iter().map(|found| ((name.clone(), found.index), found.offset)));
        }
        offsets
    }

    fn describe(&self, (topic, index): (String, i32), old: Offset, new: Offset) -> Change {
        let action = if new == NOT_COMMITTED {
            "deleted a group's offset"
        } else {
            "set a group's offset from outside"
        };
        let text = |offset: Offset| (offset != NOT_COMMITTED).then(|| offset.to_string());
        let change = Change::of(action, &self.group).key(format!("{topic}-{index}"));
        Change { old: text(old), new: text(new), ..change }
    }
}
