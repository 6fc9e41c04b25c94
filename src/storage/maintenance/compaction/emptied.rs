//! The ranges of offsets that a pass leaves without records, as far as they matter to the timeline.
//!
//! A consumer that stands in such a range is only as far behind as the record after it.

use std::ops::Range;

use crate::base::Offset;
use crate::storage::log::Timeline;

pub struct EmptiedRanges {
    /// The ends of the timeline's buckets. A range is kept only if one of these lies in it, which
    /// bounds their number.
    bucket_ends: Vec<Offset>,
    found: Vec<Range<Offset>>,
    /// The offset after the last record that has stayed.
    kept_below: Offset,
}

impl EmptiedRanges {
    pub fn new(timeline: &Timeline) -> Self {
        let bucket_ends = timeline.buckets().map(|bucket| bucket.end).collect();
        Self { bucket_ends, found: Vec::new(), kept_below: Offset(0) }
    }

    /// Notes the offsets of the next records that stay.
    pub fn note_kept(&mut self, kept: Range<Offset>) {
        let next = self.bucket_ends.partition_point(|end| *end <= self.kept_below);
        if self.bucket_ends.get(next).is_some_and(|end| *end <= kept.start) {
            self.found.push(self.kept_below..kept.start);
        }
        self.kept_below = kept.end;
    }

    /// Gives the ranges found since the last call, now that the pass has reached `end`. The last of
    /// them may grow in a later call.
    pub fn take(&mut self, end: Offset) -> Vec<Range<Offset>> {
        self.found.push(self.kept_below..end);
        std::mem::take(&mut self.found)
    }
}
