//! The topics' ingress over time.
//!
//! Only the mean and the highest window are ever asked for. So windows are added up in a fixed
//! number of periods, and age out a period at a time. A history's size therefore depends neither on
//! the length of a window nor on how long it is kept.
//!
//! All topics share one [`Timeline`] of those periods, and each keeps only the ones in which it was
//! written to. A window therefore costs an idle topic nothing.
//!
//! ```text
//! windows so far   0        360      720      1080   1200
//! the timeline     |--------|--------|--------|------|     four periods, the last still open
//! a topic                        ^   |  5 MB  |            began at 500, busy in one period
//! ```
//!
//! That topic has taken 5 MB in 1200 - 500 = 700 windows. Once the first three periods have aged
//! out, it has taken nothing in the windows from 1080 on.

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
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WindowIngress {
    pub records: u64,
    /// The bytes of each partition.
    pub bytes: Vec<u64>,
}

/// A point on the timeline, as the windows that came before it and their total length. Its origin
/// is arbitrary.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Position {
    windows: i64,
    millis: i64,
}

/// The windows in which the broker has counted, in periods.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// Oldest first. Each lasts until the next begins.
    periods: VecDeque<Period>,
    end: Position,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Period {
    /// The end of the period's first window.
    since: Timestamp,
    start: Position,
}

/// What one topic has taken in, along a [`Timeline`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    began: Position,
    /// The periods in which anything came, oldest first, each under the `windows` of its start.
    busy: Vec<(i64, Ingress)>,
}

/// The sum of a topic's windows in one period.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Ingress {
    records: u64,
    bytes: u64,
    /// The rate of the busiest window, in bytes per second.
    peak: u64,
    /// The bytes of each partition since the topic last grew. It is empty if there is only one.
    by_partition: Box<[u64]>,
}

/// A topic's history as release 0.1 stored it: with periods of its own, oldest first, each as its
/// `since`, its windows, their length and their sum.
#[derive(Serialize, Deserialize)]
pub struct StandaloneHistory(Vec<(Timestamp, u64, u64, Ingress)>);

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
    pub fn is_empty(&self) -> bool {
        self.records == 0 && self.bytes.iter().all(|bytes| *bytes == 0)
    }

    /// Whether counts that were read from disk are safe to add up.
    pub fn is_plausible(&self) -> bool {
        sum_is_plausible(self.bytes.iter().chain([&self.records]).copied())
    }
}

fn sum_is_plausible(counts: impl IntoIterator<Item = u64>) -> bool {
    counts.into_iter().fold(0, u64::saturating_add) < MAX_COUNT
}

impl Position {
    fn is_plausible(&self) -> bool {
        sum_is_plausible([self.windows, self.millis].map(i64::unsigned_abs))
    }

    fn moved_by(self, windows: i64, millis: i64) -> Self {
        Self {
            windows: self.windows.saturating_add(windows),
            millis: self.millis.saturating_add(millis),
        }
    }
}

impl Ingress {
    fn counts(&self) -> impl Iterator<Item = u64> {
        [self.records, self.bytes].into_iter().chain(self.by_partition.iter().copied())
    }
}

impl StandaloneHistory {
    /// Whether a history that was read from disk is safe to add up.
    pub fn is_plausible(&self) -> bool {
        let periods = self.0.iter();
        sum_is_plausible(
            periods.flat_map(|(_, windows, millis, ingress)| {
                ingress.counts().chain([*windows, *millis])
            }),
        )
    }
}

impl Timeline {
    /// Whether a timeline that was read from disk is safe to calculate with.
    pub fn is_plausible(&self) -> bool {
        self.end.is_plausible() && self.periods.iter().all(|period| period.start.is_plausible())
    }

    /// The history of a topic whose first window is the next.
    pub fn begin_history(&self) -> History {
        History { began: self.end, busy: Vec::new() }
    }

    /// Lays a history whose last window was this timeline's last along it. The timeline takes the
    /// periods of the longest such history.
    pub fn adopt(&mut self, StandaloneHistory(own): StandaloneHistory) -> History {
        let mut history = self.begin_history();
        let mut periods = VecDeque::new();
        for (since, windows, millis, ingress) in own.into_iter().rev() {
            history.began = history.began.moved_by(-(windows as i64), -(millis as i64));
            periods.push_front(Period { since, start: history.began });
            if ingress.counts().any(|count| count > 0) {
                history.busy.push((history.began.windows, ingress));
            }
        }
        history.busy.reverse();
        if history.began.windows < self.start().windows {
            self.periods = periods;
        }
        history
    }

    /// Adds a window to the last period, or starts a new period if that one is full or too old.
    /// Returns whether it has started one.
    pub fn add(&mut self, window: Window) -> bool {
        let windows_each = window.history_millis.div_ceil(window.planned_millis * PERIODS);
        // Half a window allows for a tick that comes a little early or late.
        self.expire(window.end, window.history_millis.saturating_sub(window.planned_millis / 2));
        let is_open = self.periods.back().is_some_and(|last| {
            let age = u64::try_from(window.end.since(last.since));
            self.end.windows.abs_diff(last.start.windows) < windows_each
                && age.is_ok_and(|age| age < windows_each * window.planned_millis)
        });
        if !is_open {
            // A period is dropped here only if the clock has gone back, or the settings have
            // changed.
            self.periods.drain(..self.periods.len().saturating_sub(PERIODS as usize - 1));
            self.periods.push_back(Period { since: window.end, start: self.end });
        }
        self.end = self.end.moved_by(1, window.millis as i64);
        !is_open
    }

    /// Drops the last period that began `history_millis` ago or more, and all before it.
    pub fn expire(&mut self, now: Timestamp, history_millis: u64) {
        let is_old = |period: &Period| now.since(period.since) >= history_millis as i64;
        let count = self.periods.iter().rposition(is_old).map_or(0, |last| last + 1);
        self.periods.drain(..count);
    }

    fn start(&self) -> Position {
        self.periods.front().map_or(self.end, |first| first.start)
    }
}

impl History {
    /// Whether a history that was read from disk is safe to add up.
    pub fn is_plausible(&self) -> bool {
        self.began.is_plausible()
            && sum_is_plausible(self.busy.iter().flat_map(|(_, ingress)| ingress.counts()))
    }

    /// Adds what came in `window`, which has just been added to `timeline`.
    pub fn add(&mut self, timeline: &Timeline, window: Window, intake: WindowIngress) {
        if intake.is_empty() {
            return;
        }
        let WindowIngress { records, bytes } = intake;
        let total: u64 = bytes.iter().sum();
        let open = timeline.periods.back().expect("the window is in a period").start.windows;
        if self.busy.last().is_none_or(|(start, _)| *start < open) {
            self.busy.reserve_exact(1);
            self.busy.push((open, Ingress::default()));
        }
        let (_, sum) = self.busy.last_mut().expect("the open period is busy");
        sum.records = sum.records.saturating_add(records);
        sum.bytes = sum.bytes.saturating_add(total);
        sum.peak = sum.peak.max(total.saturating_mul(1000).div_ceil(window.millis.max(1)));
        if sum.by_partition.len() == bytes.len() {
            add_each(&mut sum.by_partition, &bytes);
        } else if bytes.len() > 1 {
            sum.by_partition = bytes.into();
        }
    }

    /// The history without the periods that `timeline` has dropped, if it has any of them.
    pub fn without_expired(&self, timeline: &Timeline) -> Option<Self> {
        let kept = self.periods_in(timeline);
        (kept.len() < self.busy.len()).then(|| Self { began: self.began, busy: kept.into() })
    }

    /// Sums up the history of a topic that now has this many `partitions`.
    pub fn traffic(&self, timeline: &Timeline, partitions: usize) -> Traffic {
        let periods = || self.periods_in(timeline).iter().map(|(_, ingress)| ingress);
        let sum = |value: fn(&Ingress) -> u64| periods().map(value).fold(0, u64::saturating_add);
        let length = |of: fn(Position) -> i64| {
            let start = of(self.began).max(of(timeline.start()));
            of(timeline.end).saturating_sub(start).max(0) as u64
        };
        let mut bytes = Vec::new();
        for period in periods().filter(|period| period.by_partition.len() == partitions) {
            bytes.resize(partitions, 0);
            add_each(&mut bytes, &period.by_partition);
        }
        let total = bytes.iter().copied().fold(0, u64::saturating_add).max(1);
        Traffic {
            windows: length(|position| position.windows),
            millis: length(|position| position.millis),
            records: sum(|period| period.records),
            bytes: sum(|period| period.bytes),
            peak: periods().map(|period| period.peak).max().unwrap_or(0),
            shares: bytes.into_iter().map(|own| own as f64 / total as f64).collect(),
        }
    }

    fn periods_in(&self, timeline: &Timeline) -> &[(i64, Ingress)] {
        &self.busy[self.busy.partition_point(|(start, _)| *start < timeline.start().windows)..]
    }
}

fn add_each(sums: &mut [u64], more: &[u64]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MINUTE: u64 = 60_000;
    const WEEK: u64 = 7 * 24 * 60;

    /// A timeline, and a topic that is as old.
    struct Observed {
        timeline: Timeline,
        topic: History,
        partitions: usize,
    }

    impl Observed {
        fn new() -> Self {
            let timeline = Timeline::default();
            Self { topic: timeline.begin_history(), timeline, partitions: 0 }
        }

        fn traffic(&self) -> Traffic {
            self.topic.traffic(&self.timeline, self.partitions)
        }
    }

    fn add(history: &mut Observed, minute: u64, kept: u64, bytes: &[u64]) {
        let Observed { timeline, topic, partitions } = history;
        let end = Timestamp((minute * MINUTE) as i64);
        let history_millis = kept * MINUTE;
        let window = Window { end, millis: MINUTE, planned_millis: MINUTE, history_millis };
        timeline.add(window);
        let records = bytes.iter().sum::<u64>().min(1);
        topic.add(timeline, window, WindowIngress { records, bytes: bytes.into() });
        if let Some(rest) = topic.without_expired(timeline) {
            *topic = rest;
        }
        *partitions = bytes.len();
    }

    #[test]
    fn an_idle_topic_keeps_no_period_and_still_has_every_window_since_it_began() {
        let mut history = Observed::new();
        add(&mut history, 0, WEEK, &[60]);
        (1..500).for_each(|minute| add(&mut history, minute, WEEK, &[0]));
        let young = history.timeline.begin_history();
        (500..1200).for_each(|minute| add(&mut history, minute, WEEK, &[0]));
        assert_eq!((history.traffic().windows, history.topic.busy.len()), (1200, 1));
        assert_eq!(young.traffic(&history.timeline, 1).windows, 700);
        (1200..=WEEK).for_each(|minute| add(&mut history, minute, WEEK, &[0]));
        assert_eq!((history.traffic().bytes, history.topic.busy.len()), (0, 0));
    }

    #[test]
    fn standalone_histories_keep_their_figures_in_either_order() {
        let standalone = |periods: &[(i64, u64, u64)]| {
            let period = |&(minute, windows, bytes): &(i64, u64, u64)| {
                let ingress = Ingress { records: bytes, bytes, ..Ingress::default() };
                (Timestamp(minute * MINUTE as i64), windows, windows * MINUTE, ingress)
            };
            StandaloneHistory(periods.iter().map(period).collect())
        };
        let old = [(0, 360, 7), (360, 360, 0), (720, 10, 2)];
        let young = [(300, 360, 5), (660, 70, 1)];
        for order in [[&old[..], &young], [&young, &old]] {
            let mut timeline = Timeline::default();
            let histories = order.map(|periods| timeline.adopt(standalone(periods)));
            let mut found = histories.map(|history| history.traffic(&timeline, 1));
            found.sort_by_key(|traffic| traffic.windows);
            let figures = found.map(|all| (all.windows, all.millis / MINUTE, all.bytes));
            assert_eq!(figures, [(430, 430, 6), (730, 730, 9)]);
        }
    }

    #[test]
    fn downtime_is_a_gap_and_an_idle_window_is_not() {
        let mut history = Observed::new();
        for (minute, bytes) in [(1, 600), (2, 0), (5000, 1200)] {
            add(&mut history, minute, WEEK, &[bytes]);
        }
        let Traffic { windows, millis, bytes, peak, .. } = history.traffic();
        assert_eq!((windows, millis, bytes, peak), (3, 3 * MINUTE, 1800, 20));
    }

    #[test]
    fn skew_starts_anew_when_the_topic_grows() {
        let mut history = Observed::new();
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
        let mut history = Observed::new();
        (0..100).rev().for_each(|minute| add(&mut history, minute, WEEK, &[1]));
        let lengths = [history.timeline.periods.len(), history.topic.busy.len()];
        assert_eq!(lengths, [PERIODS as usize; 2]);
    }

    proptest! {
        #[test]
        fn it_holds_exactly_the_latest_windows_back_to_within_a_period_of_its_length(
            kept in 5..300_u64,
            steps in prop::collection::vec((prop_oneof![9 => Just(1), 1 => 1..50_u64], 0..1000_u64), 1..700),
        ) {
            let mut history = Observed::new();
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
