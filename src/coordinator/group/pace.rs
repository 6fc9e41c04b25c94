//! How often a group commits, and since when its consumers have had their partitions. Together they
//! tell a consumer that is late from one that commits rarely, or has only just begun.

use std::time::Duration;

use crate::base::Timestamp;

/// A longer time between two commits is taken for a pause. This is Kafka's default
/// `max.poll.interval.ms`.
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Pace {
    /// When the group was loaded, rebalanced or rewound. No consumer is to blame for the time
    /// before.
    started: Timestamp,
    commit_interval: Option<Duration>,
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
    /// The estimate rises at once and falls slowly, because consumers make extra commits before a
    /// rebalance, and too short an interval would make a healthy one look stuck.
    pub fn record(&mut self, now: Timestamp, previous: Timestamp) {
        if previous >= self.started {
            let interval = now.duration_since(previous).min(LONGEST_INTERVAL);
            let fading = self.commit_interval.unwrap_or_default() * 3 / 4;
            self.commit_interval = Some(interval.max(fading));
        }
    }
}
