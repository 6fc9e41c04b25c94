//! Counts the records that were deleted before a group had committed them.
//!
//! While a group's offset is below the log's start, the loss is the distance between the two. But a
//! running consumer skips such a gap within seconds, and its next commit would hide it. So each
//! commit carries over the part of the gap that it closes.
//!
//! | Event | Offset | Log start | Gap | Carried | Total |
//! |---|---|---|---|---|---|
//! | A commit | 10 | 0 | 0 | 0 | 0 |
//! | Retention | 10 | 400 | 390 | 0 | 390 |
//! | The consumer skips ahead | 450 | 400 | 0 | 390 | 390 |
//! | It commits an offset that is already gone | 300 | 400 | 100 | 290 | 390 |
//!
//! The total therefore rises only when a log's start passes the group.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::Offset;
use crate::storage::Bounds;

/// The lost records that have been carried over for each topic since the group was loaded.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LostRecords(BTreeMap<String, i64>);

impl LostRecords {
    /// How many offsets from `committed` on have been deleted. Markers and aborted records at their
    /// end are no loss, and a negative offset means that nothing is committed.
    pub fn gap(committed: Offset, bounds: Bounds) -> i64 {
        if committed.0 < 0 { 0 } else { (bounds.deleted_end - committed).max(0) }
    }

    /// The records lost in a topic. `gaps` is the sum of the present gaps of its partitions.
    pub fn total(&self, topic: &str, gaps: i64) -> u64 {
        self.0.get(topic).map_or(gaps, |carried| carried.saturating_add(gaps)).max(0) as u64
    }

    /// Carries over the gap that is closed when a partition's committed offset changes.
    pub(super) fn carry_over(&mut self, topic: &str, log: Bounds, old: Offset, new: Offset) {
        let closed = Self::gap(old, log) - Self::gap(new, log);
        if closed != 0 {
            let carried = self.0.entry(topic.into()).or_default();
            *carried = carried.saturating_add(closed);
        }
    }

    /// Forgets a topic, if the group no longer has an offset in it.
    pub(super) fn forget_unless(&mut self, topic: &str, has_offsets: impl FnOnce() -> bool) {
        if self.0.contains_key(topic) && !has_offsets() {
            self.0.remove(topic);
        }
    }
}
