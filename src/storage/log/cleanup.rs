//! The rules of `cleanup.policy`: which segments retention removes, and when compaction is due.

use std::ops::Range;

use super::state::LogState;
use crate::base::Offset;
use crate::base::config::LogConfig;
use crate::base::expiry::ExpiryTime;
use crate::storage::segment::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpiryReason {
    /// The log's start has been moved past the segment, as DeleteRecords does.
    BeforeStart,
    Size,
    Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CompactionDue {
    No,
    /// These offsets are dirty, and may be compacted.
    Yes(Range<Offset>),
    /// These dirty offsets have waited as long as a tombstone may stay. They are worth compacting
    /// only if they hold one.
    IfTombstones(Range<Offset>),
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
        return CompactionDue::No;
    }
    let first_dirty = log.clean_below.max(log.start);
    let (clean, dirty) =
        log.closed.split_at(log.closed.partition_point(|segment| segment.next <= first_dirty));
    let is_ready = |segment: &&Segment| {
        let lag_ms = config.min_compaction_lag_ms;
        segment.next <= stable && (lag_ms == 0 || now.age_ms(segment.newest()) >= lag_ms)
    };
    let dirty = &dirty[..dirty.iter().take_while(is_ready).count()];
    let range = first_dirty..dirty.last().map_or(first_dirty, |last| last.next);

    let bytes = |part: &[Segment]| part.iter().map(|each| f64::from(each.size.0)).sum::<f64>();
    let has_waited = |ms| dirty.first().is_some_and(|first| now.age_ms(first.oldest()) > ms);
    let has_expired_tombstones = |segment: &Segment| {
        let is_compacted = segment.base < first_dirty && segment.next > log.start;
        is_compacted && segment.tombstones_expire.is_some_and(|horizon| now.has_reached(horizon))
    };
    if bytes(dirty) > config.min_dirty_ratio * (bytes(clean) + bytes(dirty))
        || has_waited(config.max_compaction_lag_ms)
        || log.closed.iter().any(has_expired_tombstones)
    {
        CompactionDue::Yes(range)
    } else if has_waited(config.delete_retention_ms) {
        CompactionDue::IfTombstones(range)
    } else {
        CompactionDue::No
    }
}
