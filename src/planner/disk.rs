//! The most disk that a partition takes, from its traffic and its topic's settings.
//!
//! Retention and compaction work on whole closed segments, and only from time to time. So a
//! partition holds more than its settings ask for. For example, at 20 kB/s a week's records are
//! 12.1 GB. The oldest segment stays until its newest record is a week old, which adds up to 1 GiB.
//! It then waits six minutes to be noticed and removed, in which another 7.2 MB arrive.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::config::{Defaults, LogConfig};

/// The share of a disk to leave free. The alert `SapwoodDiskLow` fires below it.
pub const DEFAULT_HEADROOM: f64 = 0.15;
pub const DAY_SECONDS: f64 = 86_400.0;

/// A partition's directory and files while they are empty. It is from the benchmark of 10,000
/// partitions in `docs/performance.md`, rounded up.
pub const EMPTY_PARTITION_BYTES: u64 = 20_000;
/// An entry of the offset index, and one of the time index.
const INDEX_ENTRY_BYTES: f64 = 8.0 + 12.0;
/// No batch is smaller than its header, and none has more than one entry in an index.
const BATCH_HEADER_BYTES: usize = 61;
/// The most that the broker reserves past the end of an active segment.
const RESERVED_AHEAD_BYTES: f64 = (32 << 20) as f64;

/// Java's `Long.MAX_VALUE`. Operators and applications write it, as well as -1, for "for ever".
const NO_LIMIT: i64 = i64::MAX;

/// A write rate, in bytes per second as stored, which is after compression.
#[derive(Clone, Copy)]
pub struct Ingress {
    pub avg: f64,
    pub peak: f64,
}

/// The settings that decide when a topic's records leave the disk.
pub struct Cleanup<'a> {
    topic: &'a LogConfig,
    /// The seconds from when a segment may be deleted until its files are gone.
    deletion_delay: f64,
    /// The seconds that compaction may take to notice work, or `None` if it is turned off.
    cleaner_backoff: Option<f64>,
}

/// What keeps a partition from growing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    #[serde(rename = "retention.ms")]
    Time,
    #[serde(rename = "retention.bytes")]
    Size,
    #[serde(rename = "compaction")]
    Compaction,
}

/// The bytes that one copy of a partition takes at most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub limited_by: Limit,
    /// The records that the settings ask to keep.
    pub retained: f64,
    /// The records that are no longer wanted, and have yet to be removed.
    pub awaiting_cleanup: f64,
    /// The indexes, the other files, and the space that is reserved for appends.
    pub overhead: f64,
}

impl Ingress {
    pub fn times(self, factor: f64) -> Self {
        Self { avg: self.avg * factor, peak: self.peak * factor }
    }

    /// The most that arrives in `seconds`. Traffic is taken to rise and fall within a day, so whole
    /// days bring the average. The rest may be all peak, but brings no more than a whole day does.
    pub fn bytes_in(self, seconds: f64) -> f64 {
        let rest = seconds % DAY_SECONDS;
        self.avg * (seconds - rest) + (self.peak * rest).min(self.avg * DAY_SECONDS)
    }

    /// The least time in which `bytes` arrive. It is the inverse of [`Self::bytes_in`].
    pub fn seconds_for(self, bytes: f64) -> f64 {
        let daily = self.avg * DAY_SECONDS;
        let whole_days = ((bytes / daily).ceil() - 1.0).max(0.0);
        whole_days * DAY_SECONDS + (bytes - whole_days * daily) / self.peak
    }
}

impl Limit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "retention.ms",
            Self::Size => "retention.bytes",
            Self::Compaction => "compaction",
        }
    }
}

impl Usage {
    pub fn total(&self) -> f64 {
        self.retained + self.awaiting_cleanup + self.overhead
    }

    /// The usage of `count` such partitions.
    pub fn times(self, count: f64) -> Self {
        Self {
            limited_by: self.limited_by,
            retained: self.retained * count,
            awaiting_cleanup: self.awaiting_cleanup * count,
            overhead: self.overhead * count,
        }
    }
}

/// The size of a disk on which `bytes` leave the share `headroom` free.
pub fn with_headroom(bytes: f64, headroom: f64) -> f64 {
    bytes / (1.0 - headroom)
}

fn seconds(millis: i64) -> f64 {
    millis as f64 / 1e3
}

impl<'a> Cleanup<'a> {
    pub fn new(topic: &'a LogConfig, broker: &Defaults) -> Self {
        let file_delay = Duration::from_millis(topic.file_delete_delay_ms);
        Self {
            topic,
            deletion_delay: (broker.retention_check_interval() + file_delay).as_secs_f64(),
            cleaner_backoff: broker.cleaner_backoff().map(|backoff| backoff.as_secs_f64()),
        }
    }

    /// How long records are kept, if `retention.ms` applies.
    pub fn retention_seconds(&self) -> Option<f64> {
        self.topic.retention_ms.filter(|millis| *millis < NO_LIMIT).map(seconds)
    }

    /// What a partition takes under the tightest of its limits, or `None` if nothing limits it.
    /// `live_bytes` is the size of the latest record of each of its keys, for compaction.
    pub fn usage(&self, ingress: Ingress, live_bytes: f64) -> Option<Usage> {
        let segment = self.segment_bytes(ingress);
        let usage = |limited_by, retained: f64, awaiting_cleanup: f64| {
            let overhead = self.overhead(retained + awaiting_cleanup, segment);
            Usage { limited_by, retained, awaiting_cleanup, overhead }
        };
        let expired = segment + ingress.bytes_in(self.deletion_delay);
        let retention_bytes = self.topic.retention_bytes.filter(|bytes| *bytes < NO_LIMIT as u64);
        let limits = [
            self.retention_seconds()
                .map(|kept| usage(Limit::Time, ingress.bytes_in(kept), expired)),
            retention_bytes.map(|bytes| usage(Limit::Size, bytes as f64, expired)),
            self.superseded_bytes(ingress, live_bytes)
                .map(|superseded| usage(Limit::Compaction, live_bytes, superseded)),
        ];
        limits.into_iter().flatten().min_by(|a, b| a.total().total_cmp(&b.total()))
    }

    /// The size at which a segment rolls. A slow partition's segments roll by time.
    fn segment_bytes(&self, ingress: Ingress) -> f64 {
        let LogConfig { segment_ms, retention_ms, compact, max_compaction_lag_ms, .. } =
            *self.topic;
        let caps = [retention_ms, compact.then_some(max_compaction_lag_ms)];
        let lifetime = caps.into_iter().flatten().fold(segment_ms, i64::min);
        ingress.bytes_in(seconds(lifetime)).min(self.topic.segment_bytes as f64)
    }

    /// The most that a compacted partition holds beside its live records, or `None` if it is never
    /// compacted.
    fn superseded_bytes(&self, ingress: Ingress, live_bytes: f64) -> Option<f64> {
        let LogConfig { min_dirty_ratio, min_compaction_lag_ms, max_compaction_lag_ms, .. } =
            *self.topic;
        let backoff = self.cleaner_backoff.filter(|_| self.topic.compact)?;
        let by_ratio =
            (min_dirty_ratio < 1.0).then(|| live_bytes * min_dirty_ratio / (1.0 - min_dirty_ratio));
        let by_age = (max_compaction_lag_ms < NO_LIMIT)
            .then(|| ingress.bytes_in(seconds(max_compaction_lag_ms)));
        let before_a_pass = by_ratio.into_iter().chain(by_age).reduce(f64::min)?;
        // The roll that makes a pass due may overshoot by a segment, and a pass never touches the
        // active one.
        let whole_segments = 2.0 * self.segment_bytes(ingress);
        let too_young = ingress.bytes_in(seconds(min_compaction_lag_ms) + backoff);
        let being_rewritten = live_bytes.min(self.topic.segment_bytes as f64);
        Some(before_a_pass + whole_segments + too_young + being_rewritten)
    }

    fn overhead(&self, log_bytes: f64, segment_bytes: f64) -> f64 {
        let entries = log_bytes / self.topic.index_interval_bytes.max(BATCH_HEADER_BYTES) as f64;
        let reserved = segment_bytes.min(RESERVED_AHEAD_BYTES);
        entries * INDEX_ENTRY_BYTES + reserved + EMPTY_PARTITION_BYTES as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: f64 = (1 << 30) as f64;
    const WEEK: f64 = 7.0 * DAY_SECONDS;

    /// The limit, the bytes retained and the bytes awaiting cleanup, with 10 GB of live records.
    fn usage(settings: &[(&str, &str)], avg: f64, peak: f64) -> Option<(Limit, f64, f64)> {
        let config = LogConfig::with(settings);
        let usage =
            Cleanup::new(&config, &Defaults::default()).usage(Ingress { avg, peak }, 1e10)?;
        Some((usage.limited_by, usage.retained, usage.awaiting_cleanup))
    }

    #[test]
    fn a_week_is_kept_with_one_more_segment_and_six_more_minutes() {
        assert_eq!(usage(&[], 2e4, 2e4), Some((Limit::Time, 2e4 * WEEK, GIB + 7.2e6)));
    }

    #[test]
    fn a_slow_partitions_segment_is_as_large_as_it_gets_before_it_rolls() {
        assert_eq!(usage(&[], 1.0, 1.0), Some((Limit::Time, WEEK, WEEK + 360.0)));
        let hourly = [("segment.ms", "3600000")];
        assert_eq!(usage(&hourly, 1.0, 1.0), Some((Limit::Time, WEEK, 3960.0)));
        let brief = [("retention.ms", "60000")];
        assert_eq!(usage(&brief, 1.0, 1.0), Some((Limit::Time, 60.0, 420.0)));
    }

    #[test]
    fn a_part_of_a_day_may_be_all_peak_and_a_longer_retention_never_keeps_less() {
        let kept = [1, 8, 23, 24, 25, 36, 48].map(|hours: u64| {
            let millis = (hours * 3_600_000).to_string();
            usage(&[("retention.ms", &millis)], 2.0, 6.0).unwrap().1 / 3600.0
        });
        assert_eq!(kept, [6.0, 48.0, 48.0, 48.0, 54.0, 96.0, 96.0]);
    }

    #[test]
    fn a_size_limit_fills_soonest_at_the_peak() {
        let ingress = Ingress { avg: 2.0, peak: 6.0 };
        let hours = [0.0, 1.0, 8.0, 25.0, 32.0];
        let filled = hours.map(|hours| ingress.seconds_for(ingress.bytes_in(hours * 3600.0)));
        assert_eq!(filled.map(|seconds| seconds / 3600.0), hours);
    }

    #[test]
    fn the_tightest_limit_decides() {
        let limit = |settings, rate| usage(settings, rate, rate).map(|usage| usage.0);
        let sized = [("retention.bytes", "1000000000")];
        assert_eq!(
            [limit(&sized, 1e3), limit(&sized, 1e4)],
            [Some(Limit::Time), Some(Limit::Size)]
        );
        let both = [("cleanup.policy", "compact,delete")];
        assert_eq!(limit(&both, 1e3), Some(Limit::Time));
        assert_eq!(limit(&both, 1e6), Some(Limit::Compaction));
    }

    #[test]
    fn minus_one_and_the_largest_long_are_no_limit() {
        for endless in ["-1", "9223372036854775807"] {
            let settings = [("retention.ms", endless), ("retention.bytes", endless)];
            assert_eq!(usage(&settings, 1.0, 1.0), None);
        }
    }

    #[test]
    fn compaction_waits_for_the_dirty_ratio_or_for_its_longest_lag() {
        let superseded = |more: &[(&str, &str)]| {
            let settings = [&[("cleanup.policy", "compact")], more].concat();
            usage(&settings, 1e6, 1e6).map(|usage| usage.2 - 3.0 * GIB - 15e6)
        };
        let never = ("min.cleanable.dirty.ratio", "1");
        assert_eq!(superseded(&[]), Some(1e10));
        assert_eq!(superseded(&[("min.cleanable.dirty.ratio", "0.75")]), Some(3e10));
        assert_eq!(superseded(&[("min.compaction.lag.ms", "1000000")]), Some(1.1e10));
        assert_eq!(superseded(&[never]), None);
        assert_eq!(superseded(&[never, ("max.compaction.lag.ms", "2000000")]), Some(2e9));
    }
}
