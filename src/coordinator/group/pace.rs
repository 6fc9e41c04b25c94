//! How often a group commits, and since when its consumers have had their partitions. Together they
//! tell a consumer that is late from one that commits rarely, or has only just begun.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::Timestamp;

/// A longer time between two commits is taken for a pause. This is Kafka's default
/// `max.poll.interval.ms`.
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);
/// The first interval is believed up to this long, until another confirms it.
const LONGEST_FIRST_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Pace {
    /// When the group was loaded, rebalanced or rewound. No consumer is to blame for the time
    /// before.
    started: Timestamp,
    commit_interval: Option<Duration>,
    /// The last time between two commits that was longer than the estimate, and when it ended.
    long_gap: (Duration, Timestamp),
}

impl Pace {
    pub fn start(&mut self, now: Timestamp) {
        self.started = now;
    }

    pub fn started(&self) -> Timestamp {
        self.started
    }

    pub fn commit_interval(&self) -> Option<Duration> {
        self.commit_interval
    }

    /// Records a commit, given the last time that any of its partitions was committed.
    ///
    /// The estimate falls slowly, because consumers make extra commits before a rebalance, and too
    /// short an interval would make a healthy one look stuck. It rises only with the second long gap
    /// in a row. librdkafka commits nothing while its topic is quiet, and too long an interval would
    /// hide a consumer that gets stuck on the next records.
    pub fn record(&mut self, now: Timestamp, previous: Timestamp) {
        let gap = now.duration_since(previous).min(LONGEST_INTERVAL);
        let believed = self.commit_interval.unwrap_or(LONGEST_FIRST_INTERVAL);
        let mut interval = gap.max(self.commit_interval.unwrap_or_default() * 3 / 4);
        if gap > believed {
            // Gaps that overlap are one quiet spell, as several members have seen it.
            let (last, ended) = self.long_gap;
            let is_later = previous >= ended;
            let is_confirmed = is_later && previous.duration_since(ended) <= gap;
            interval = if is_confirmed { gap.min(last).max(believed) } else { believed };
            if is_later {
                self.long_gap = (gap, now);
            }
        }
        if previous >= self.started {
            self.commit_interval = Some(interval);
        }
    }
}
