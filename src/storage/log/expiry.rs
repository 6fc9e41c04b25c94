//! Which segments retention removes, and when compaction is due.

use std::ops::Range;

use super::Log;
use crate::base::Offset;
use crate::base::expiry::ExpiryTime;
use crate::storage::segment::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpiryReason {
    BeforeStart,
    Size,
    Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CompactionDue {
    No,
    /// These offsets are dirty, and may be compacted.
    Yes(Range<Offset>),
    /// They have waited as long as a tombstone may stay, which matters only if they hold one.
    IfTombstones(Range<Offset>),
}

/// The records before an offset are at least this old, by the monotonic clock. So a segment that
/// was written while the wall clock ran years ahead still expires.
#[derive(Clone, Copy, Default)]
pub struct Aged {
    below: Offset,
    millis: i64,
}

impl Log {
    /// Notes that `millis` have passed since the last call.
    pub fn grow_older(&mut self, millis: i64) {
        let is_any_left = self.aged.below > self.segment_of(self.start).base
            && self.segment_of(self.start).next <= self.aged.below;
        self.aged = match is_any_left {
            true => Aged { millis: self.aged.millis + millis, ..self.aged },
            false => Aged { below: self.end().offset, millis: 0 },
        };
    }

    /// The oldest segments, as far as each has expired. The active one may be among them.
    pub fn expired(&self, now: ExpiryTime) -> impl Iterator<Item = (&Segment, ExpiryReason)> {
        let (mut kept_bytes, unstable) = (self.size_bytes(), self.first_unstable());
        let is_older_than = move |segment: &Segment, millis| {
            now.age_ms(segment.newest()) > millis
                || (segment.next <= self.aged.below && self.aged.millis > millis)
        };
        self.segments().map_while(move |segment| {
            let is_active = segment.base == self.active.segment.base;
            kept_bytes -= u64::from(segment.size);
            let reason = if is_active && segment.is_empty() {
                return None;
            } else if !is_active && segment.next <= self.start {
                ExpiryReason::BeforeStart
            } else if now.is_held() {
                return None;
            } else if unstable.is_some_and(|first| first < segment.next) {
                // Or a transaction could commit with only a part of it left.
                return None;
            } else if self.config.retention_bytes.is_some_and(|limit| kept_bytes >= limit) {
                ExpiryReason::Size
            } else if self.config.retention_ms.is_some_and(|it| is_older_than(segment, it)) {
                ExpiryReason::Time
            } else {
                return None;
            };
            Some((segment, reason))
        })
    }

    pub fn compaction_due(&self, now: ExpiryTime) -> CompactionDue {
        let config = &self.config;
        if !config.compact {
            return CompactionDue::No;
        }
        let first_dirty = self.clean_below.max(self.start);
        let (clean, dirty) =
            self.closed.split_at(self.closed.partition_point(|it| it.next <= first_dirty));
        let is_old_enough = |segment: &&Segment| {
            config.min_compaction_lag_ms == 0
                || now.age_ms(segment.newest()) >= config.min_compaction_lag_ms
        };
        let stable = self.last_stable();
        let ready = dirty.iter().take_while(is_old_enough).take_while(|it| it.next <= stable);
        let dirty = &dirty[..ready.count()];
        let range = first_dirty..dirty.last().map_or(first_dirty, |last| last.next);

        let bytes =
            |segments: &[Segment]| segments.iter().map(|it| f64::from(it.size.0)).sum::<f64>();
        let has_waited = |millis| dirty.first().is_some_and(|it| now.age_ms(it.oldest()) > millis);
        let mut cleaned =
            self.closed.iter().filter(|it| it.base < first_dirty && it.next > self.start);
        if bytes(dirty) > config.min_dirty_ratio * (bytes(clean) + bytes(dirty))
            || has_waited(config.max_compaction_lag_ms)
            || cleaned
                .any(|it| it.tombstones_expire.is_some_and(|horizon| now.has_reached(horizon)))
        {
            CompactionDue::Yes(range)
        } else if has_waited(config.delete_retention_ms) {
            CompactionDue::IfTombstones(range)
        } else {
            CompactionDue::No
        }
    }
}
