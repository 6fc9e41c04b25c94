//! Samples of what a member of a group did, and the rule for when there are enough to judge by.

use std::time::Duration;

use super::stability::MIN_WINDOWS;
use crate::base::Timestamp;

/// Commits may be many windows apart, and one or two such intervals say nothing of their spread.
const MIN_SAMPLES: usize = 3;

/// A member's work from one commit to a later one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub time: Duration,
    pub records: u64,
    pub bytes: u64,
}

impl Sample {
    pub(super) fn bytes_per_second(&self) -> f64 {
        self.bytes as f64 / self.time.as_secs_f64()
    }
}

pub(super) fn is_old(then: Timestamp, history: Duration, now: Timestamp) -> bool {
    now.since(then) >= history.as_millis() as i64
}

/// How many windows the samples last in all, to the nearest.
pub(super) fn windows_in<'a>(samples: impl Iterator<Item = &'a Sample>, window: Duration) -> u64 {
    samples.map(|sample| sample.time).sum::<Duration>().div_duration_f64(window).round() as u64
}

/// Whether there are enough samples, over enough windows, for their rate to count.
pub(super) fn is_enough<'a>(
    samples: impl ExactSizeIterator<Item = &'a Sample>,
    window: Duration,
) -> bool {
    samples.len() >= MIN_SAMPLES && windows_in(samples, window) >= MIN_WINDOWS.into()
}
