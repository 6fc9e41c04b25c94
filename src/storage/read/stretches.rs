//! What look-ups by time have learnt of a segment that its time index cannot tell them.
//!
//! The index has only the largest timestamp so far. If one record was dated far ahead and has since
//! been deleted, the index says nothing of the records after it. The first look-up has to read them.
//! It notes the largest timestamp of each *stretch* that it reads, and later look-ups read only the
//! stretch with their answer. The notes for 1 GiB take 200 KB.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::fetched::ReadKey;
use crate::base::lru::LruCache;
use crate::base::memory::{Budget, Charge};
use crate::base::{Offset, Timestamp};

const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// What one stretch takes in a map.
const STRETCH_BYTES: usize = 48;
/// What a segment's map takes, apart from its stretches.
const SEGMENT_BYTES: usize = 400;

#[derive(Clone, Copy)]
pub struct Stretch {
    pub end: Offset,
    /// No record in it is later. It is `None` if there are no records.
    pub max_timestamp: Option<Timestamp>,
}

pub struct Stretches {
    budget: Arc<Budget>,
    /// By the key of a segment's base offset, and then by the offset at which each stretch starts.
    segments: LruCache<ReadKey, (BTreeMap<Offset, Stretch>, Charge)>,
}

impl Stretches {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, segments: LruCache::default() }
    }

    /// The stretch of `segment` that has `offset`, if one has been noted.
    pub fn at(&self, segment: ReadKey, offset: Offset) -> Option<Stretch> {
        let last_begun = |(stretches, _): &mut (BTreeMap<_, Stretch>, _)| {
            stretches.range(..=offset).next_back().map(|(_, stretch)| *stretch)
        };
        self.segments.with(&segment, last_begun)?.filter(|stretch| offset < stretch.end)
    }

    pub fn note(&self, segment: ReadKey, offsets: Range<Offset>, max_timestamp: Option<Timestamp>) {
        let new = || (BTreeMap::new(), self.budget.charge(SEGMENT_BYTES));
        let (mut stretches, mut charge) = self.segments.take(&segment).unwrap_or_else(new);
        if stretches.insert(offsets.start, Stretch { end: offsets.end, max_timestamp }).is_none() {
            charge.grow(STRETCH_BYTES);
        }
        let bytes = SEGMENT_BYTES + stretches.len() * STRETCH_BYTES;
        self.segments.put(segment, (stretches, charge), bytes);
    }

    /// Frees what has not been used for a while, and what no longer fits the budget.
    pub fn drop_unused(&self) {
        self.segments.drop_older_than(KEPT_FOR);
        self.segments.shrink_to(self.budget.limit() / 8);
    }
}
