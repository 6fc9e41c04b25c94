//! A topic's ingress over time.
//!
//! Only the mean and the highest window are ever asked for. So windows are added up in a fixed
//! number of periods, and age out a period at a time. A history's size therefore depends neither on
//! the length of a window nor on how long it is kept.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::base::Timestamp;

/// With the default history of a week, each period is six hours.
const PERIODS: u64 = 28;
/// A bound on stored counts that is far beyond any real one, and small enough that sums cannot
/// overflow.
const MAX_COUNT: u64 = 1 << 56;

/// One interval in which the broker counted traffic.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Window {
    pub end: Timestamp,
    /// How long the window really lasted, by the monotonic clock.
    pub millis: u64,
    /// The configured lengths of a window and of the history, when this window closed.
    pub planned_millis: u64,
    pub history_millis: u64,
}

/// What was written to a topic in one window.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WindowIngress {
    pub records: u64,
    /// The bytes of each partition.
    pub bytes: Vec<u64>,
}

/// A topic's periods, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History(VecDeque<Period>);

/// The sum of consecutive windows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Period {
    /// The end of the period's first window.
    since: Timestamp,
    windows: u64,
    millis: u64,
    records: u64,
    bytes: u64,
    /// The rate of the busiest window, in bytes per second.
    peak: u64,
    /// The bytes of each partition. It is empty if nothing came, if there is only one partition, or
    /// if the topic has grown since.
    by_partition: Box<[u64]>,
}

/// A history, summed up. Time in which the broker was down is no part of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Traffic {
    pub windows: u64,
    pub millis: u64,
    pub records: u64,
    pub bytes: u64,
    /// The rate of the busiest window, in bytes per second.
    pub peak: u64,
    /// Each partition's share of the bytes since the count last changed. It is empty if nothing has
    /// come since, or if there is only one partition.
    pub shares: Vec<f64>,
}

impl Traffic {
    /// Each partition's share, if the topic has had its `partitions` since they were counted.
    pub fn shares_among(&self, partitions: u32) -> Option<&[f64]> {
        Some(&self.shares[..]).filter(|shares| shares.len() == partitions as usize)
    }

    /// One partition's share, or an even one if that is not known.
    pub fn share_of(&self, index: usize, partitions: u32) -> f64 {
        self.shares_among(partitions).map_or(1.0 / f64::from(partitions), |shares| shares[index])
    }

    /// The busiest partition's bytes over the mean.
    pub fn skew(&self) -> Option<f64> {
        let busiest = self.shares.iter().copied().reduce(f64::max)?;
        Some(busiest * self.shares.len() as f64)
    }
}

impl Window {
    /// Whether a window that was read from disk is safe to calculate with.
    pub fn is_plausible(&self) -> bool {
        (1..MAX_COUNT).contains(&self.planned_millis)
            && self.millis < MAX_COUNT
            && i64::try_from(self.history_millis).is_ok()
    }
}

impl WindowIngress {
    /// Whether counts that were read from disk are safe to add up.
    pub fn is_plausible(&self) -> bool {
        sum_is_plausible(self.bytes.iter().chain([&self.records]).copied())
    }
}

fn sum_is_plausible(counts: impl IntoIterator<Item = u64>) -> bool {
    counts.into_iter().fold(0, u64::saturating_add) < MAX_COUNT
}

impl History {
    /// Whether a history that was read from disk is safe to add up.
    pub fn is_plausible(&self) -> bool {
        let totals =
            |period: &Period| [period.windows, period.millis, period.records, period.bytes];
        let by_partition = self.0.iter().flat_map(|period| period.by_partition.iter().copied());
        sum_is_plausible(self.0.iter().flat_map(totals).chain(by_partition))
    }

    /// Adds a window to the last period, or starts a new period if that one is full or too old.
    pub fn add(&mut self, window: Window, WindowIngress { records, bytes }: WindowIngress) {
        let windows_each = window.history_millis.div_ceil(window.planned_millis * PERIODS);
        let is_open = |last: &Period| {
            let age = u64::try_from(window.end.since(last.since));
            last.windows < windows_each
                && age.is_ok_and(|age| age < windows_each * window.planned_millis)
        };
        // Half a window allows for a tick that comes a little early or late.
        self.expire(window.end, window.history_millis.saturating_sub(window.planned_millis / 2));
        if !self.0.back().is_some_and(is_open) {
            // A period is dropped here only if the clock has gone back, or the settings have
            // changed.
            self.0.drain(..self.0.len().saturating_sub(PERIODS as usize - 1));
            self.0.reserve_exact(1);
            self.0.push_back(Period { since: window.end, ..Period::default() });
        }
        for period in self.0.iter_mut().filter(|period| period.by_partition.len() != bytes.len()) {
            period.by_partition = Box::default();
        }

        let period = self.0.back_mut().expect("a period is open");
        let total: u64 = bytes.iter().sum();
        period.windows += 1;
        period.millis += window.millis;
        period.records += records;
        period.bytes += total;
        period.peak = period.peak.max(total.saturating_mul(1000).div_ceil(window.millis.max(1)));
        if period.by_partition.is_empty() && total > 0 && bytes.len() > 1 {
            period.by_partition = bytes.into();
        } else {
            period.by_partition.iter_mut().zip(bytes).for_each(|(sum, more)| *sum += more);
        }
    }

    /// Drops the periods that began `history_millis` ago or more.
    pub fn expire(&mut self, now: Timestamp, history_millis: u64) {
        self.0.retain(|period| now.since(period.since) < history_millis as i64);
    }

    pub fn traffic(&self) -> Traffic {
        let sum = |value: fn(&Period) -> u64| self.0.iter().map(value).sum();
        Traffic {
            windows: sum(|period| period.windows),
            millis: sum(|period| period.millis),
            records: sum(|period| period.records),
            bytes: sum(|period| period.bytes),
            peak: self.0.iter().map(|period| period.peak).max().unwrap_or(0),
            shares: self.shares(),
        }
    }

    fn shares(&self) -> Vec<f64> {
        let mut sums =
            vec![0; self.0.iter().map(|period| period.by_partition.len()).max().unwrap_or(0)];
        for period in &self.0 {
            sums.iter_mut().zip(&period.by_partition).for_each(|(sum, more)| *sum += more);
        }
        let total = sums.iter().sum::<u64>().max(1);
        sums.into_iter().map(|sum| sum as f64 / total as f64).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MINUTE: u64 = 60_000;
    const WEEK: u64 = 7 * 24 * 60;

    fn add(history: &mut History, minute: u64, kept: u64, bytes: &[u64]) {
        let end = Timestamp((minute * MINUTE) as i64);
        let history_millis = kept * MINUTE;
        let window = Window { end, millis: MINUTE, planned_millis: MINUTE, history_millis };
        history.add(window, WindowIngress { records: 1, bytes: bytes.into() });
    }

    #[test]
    fn downtime_is_a_gap_and_an_idle_window_is_not() {
        let mut history = History::default();
        for (minute, bytes) in [(1, 600), (2, 0), (5000, 1200)] {
            add(&mut history, minute, WEEK, &[bytes]);
        }
        let Traffic { windows, millis, bytes, peak, .. } = history.traffic();
        assert_eq!((windows, millis, bytes, peak), (3, 3 * MINUTE, 1800, 20));
    }

    #[test]
    fn skew_starts_anew_when_the_topic_grows() {
        let mut history = History::default();
        add(&mut history, 1, WEEK, &[90, 10]);
        add(&mut history, 1000, WEEK, &[60, 40]);
        assert_eq!(history.traffic().skew(), Some(1.5));
        add(&mut history, 1001, WEEK, &[0, 0, 0]);
        assert_eq!(history.traffic().skew(), None);
        add(&mut history, 1002, WEEK, &[5, 5, 5]);
        assert_eq!((history.traffic().skew(), history.traffic().bytes), (Some(1.0), 215));
    }

    #[test]
    fn a_clock_that_keeps_going_back_does_not_make_it_grow() {
        let mut history = History::default();
        (0..100).rev().for_each(|minute| add(&mut history, minute, WEEK, &[1]));
        assert_eq!((history.0.len() as u64, history.0.capacity() as u64), (PERIODS, PERIODS));
    }

    proptest! {
        #[test]
        fn it_holds_exactly_the_latest_windows_back_to_within_a_period_of_its_length(
            kept in 5..300_u64,
            steps in prop::collection::vec((prop_oneof![9 => Just(1), 1 => 1..50_u64], 0..1000_u64), 1..700),
        ) {
            let mut history = History::default();
            let mut all = Vec::new();
            let mut now = 0;
            for (step, rate) in steps {
                now += step;
                add(&mut history, now, kept, &[rate * 60]);
                all.push((now, rate));
            }
            let traffic = history.traffic();
            let (dropped, held) = all.split_at(all.len() - traffic.windows as usize);
            prop_assert!(now - held[0].0 < kept);
            prop_assert!(dropped.iter().all(|(at, _)| now - at > kept - kept.div_ceil(PERIODS)));
            prop_assert_eq!(traffic.bytes, held.iter().map(|window| window.1 * 60).sum::<u64>());
            prop_assert_eq!(Some(traffic.peak), held.iter().map(|window| window.1).max());
        }
    }
}
