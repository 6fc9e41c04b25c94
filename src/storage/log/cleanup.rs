//! The rules of `cleanup.policy`: which segments retention removes, and when compaction is due.

use std::ops::Range;

use super::state::LogState;
use crate::base::config::LogConfig;
use crate::base::expiry::ExpiryTime;
use crate::base::{Offset, Timestamp};
use crate::storage::segment::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpiryReason {
    /// The log's start has been moved past the segment, as DeleteRecords does.
    BeforeStart,
    Size,
    Time,
}

/// What compaction has to do in a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CompactionDue {
    /// The offsets that have not been compacted, and may be.
    pub dirty: Range<Offset>,
    /// They are a large enough part of the log, or have waited for `max.compaction.lag.ms`.
    pub is_dirty_enough: bool,
    /// They have waited as long as a tombstone may stay, so they are due if they hold one.
    pub is_due_if_tombstones: bool,
    pub has_expired_tombstones: bool,
    /// Before this time, only a change to the segments or the settings can make more of this true.
    pub may_change_at: Option<Timestamp>,
}

impl CompactionDue {
    /// A time that has always been reached.
    pub const AT_ANY_TIME: Timestamp = Timestamp(0);
}

/// The records before the offset `below` are at least `millis` old, by the monotonic clock. With
/// this, a segment that was written while the wall clock ran years ahead still expires.
#[derive(Clone, Copy, Default)]
pub struct KnownAge {
    below: Offset,
    millis: i64,
    /// The uptime at which the log had those records.
    since_ms: i64,
}

impl KnownAge {
    /// What is known at this uptime. Once the records that it speaks of are gone, it starts
    /// over with those that the log has now.
    pub fn at(self, uptime_ms: i64, log: &LogState) -> Self {
        let oldest = log.segment_of(log.start);
        if self.below > oldest.base && oldest.next <= self.below {
            Self { millis: uptime_ms - self.since_ms, ..self }
        } else {
            Self { below: log.end().offset, millis: 0, since_ms: uptime_ms }
        }
    }
}

/// `kept_bytes` is the size of the log, and `unstable` is the first offset of the oldest transaction
/// that has not been decided.
pub fn expired<'a>(
    log: &'a LogState,
    mut kept_bytes: u64,
    config: &'a LogConfig,
    now: ExpiryTime,
    unstable: Option<Offset>,
    age: KnownAge,
) -> impl Iterator<Item = (&'a Segment, ExpiryReason)> {
    log.segments().map_while(move |segment| {
        let is_active = segment.base == log.active().base;
        let is_older_than = |millis| {
            now.age_ms(segment.newest()) > millis
                || (segment.next <= age.below && age.millis > millis)
        };
        kept_bytes -= u64::from(segment.size);
        let reason = if is_active && segment.is_empty() {
            return None;
        } else if !is_active && segment.next <= log.start {
            ExpiryReason::BeforeStart
        } else if now.is_held() {
            return None;
        } else if unstable.is_some_and(|first| first < segment.next) {
            // Otherwise a transaction could commit with only a part of it left.
            return None;
        } else if config.retention_bytes.is_some_and(|limit| kept_bytes >= limit) {
            ExpiryReason::Size
        } else if config.retention_ms.is_some_and(is_older_than) {
            ExpiryReason::Time
        } else {
            return None;
        };
        Some((segment, reason))
    })
}

/// A lower bound on the time until the oldest segment expires by its age, or `None` if it never will.
pub fn expires_in_ms(
    log: &LogState,
    config: &LogConfig,
    now: ExpiryTime,
    age: KnownAge,
) -> Option<i64> {
    let retention_ms = config.retention_ms.filter(|_| !now.is_held())?;
    match log.closed.first() {
        None if log.active().is_empty() => None,
        // Compaction may remove a segment's newest records at any time, which makes it older.
        Some(_) if config.compact => Some(0),
        first => {
            let age_ms = now.age_ms(first.unwrap_or(log.active()).newest()).max(age.millis);
            Some(retention_ms.saturating_sub(age_ms))
        }
    }
}

/// Only closed segments that end by the last stable offset, `stable`, may be compacted.
pub fn compaction_due(
    log: &LogState,
    config: &LogConfig,
    now: ExpiryTime,
    stable: Offset,
) -> CompactionDue {
    if !config.compact {
        return CompactionDue::default();
    }
    let first_dirty = log.clean_below.max(log.start);
    let (clean, dirty) =
        log.closed.split_at(log.closed.partition_point(|segment| segment.next <= first_dirty));
    let after = |time: Timestamp, millis: i64| Timestamp(time.0.saturating_add(millis));
    let old_enough_at = |segment: &Segment| after(segment.newest(), config.min_compaction_lag_ms);
    let is_ready = |segment: &&Segment| {
        segment.next <= stable
            && (config.min_compaction_lag_ms == 0 || now.has_reached(old_enough_at(segment)))
    };
    let (dirty, unready) = dirty.split_at(dirty.iter().take_while(is_ready).count());

    let waited_at = |millis| dirty.first().map(|first| after(after(first.oldest(), millis), 1));
    let overdue_at = waited_at(config.max_compaction_lag_ms);
    let tombstones_due_at = waited_at(config.delete_retention_ms);
    let compacted = log.segments_from(log.start).take_while(|segment| segment.base < first_dirty);
    let tombstones_expire = compacted.filter_map(|segment| segment.tombstones_expire).min();
    let more_ready_at = unready.first().map(|segment| {
        // A transaction may end at any time.
        if segment.next <= stable { old_enough_at(segment) } else { CompactionDue::AT_ANY_TIME }
    });

    let has_come = |time: Option<Timestamp>| time.is_some_and(|time| now.has_reached(time));
    let deadlines = [overdue_at, tombstones_due_at, tombstones_expire].into_iter().flatten();
    let bytes = |part: &[Segment]| part.iter().map(|each| f64::from(each.size.0)).sum::<f64>();
    CompactionDue {
        dirty: first_dirty..dirty.last().map_or(first_dirty, |last| last.next),
        is_dirty_enough: bytes(dirty) > config.min_dirty_ratio * (bytes(clean) + bytes(dirty))
            || has_come(overdue_at),
        is_due_if_tombstones: has_come(tombstones_due_at),
        has_expired_tombstones: has_come(tombstones_expire),
        may_change_at: deadlines.filter(|time| !now.has_reached(*time)).chain(more_ready_at).min(),
    }
}
