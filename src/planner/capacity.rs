//! Estimates what one member of a group can process, from what the members did while they had a
//! backlog. Only then does a member's rate show its own limit rather than the producers'.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::floor::{SustainedRate, Throughputs};
use super::sample::{Sample, is_enough, is_old, windows_in};
use super::stability::{MIN_WINDOWS, Spread};
use crate::base::Timestamp;

/// How many of each member's latest samples are kept. An outlier, such as a seek, spoils the
/// estimate for no longer than this.
const SAMPLES_KEPT: usize = 20;

/// What one group did in a window.
#[derive(Default)]
pub struct GroupWindow {
    /// Whether any commit moved.
    pub has_moved: bool,
    pub has_members: bool,
    /// Whether every member that commits has run out of backlog.
    pub keeps_up: bool,
    /// Each member that commits, by an id that lasts as long as it does, with its work under
    /// backlog if it has a new sample.
    pub members: Vec<(u64, Option<Sample>)>,
    /// The same members, with all their work, under backlog or not.
    pub throughputs: Vec<(u64, Option<Sample>)>,
}

/// The rate at which one member processes a backlog.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub bytes_per_second: f64,
    pub records_per_second: f64,
    /// The coefficient of variation of the samples' rates.
    pub cv: f64,
    /// How many windows the samples cover.
    pub windows: u64,
    #[serde(rename = "measured_timestamp")]
    pub measured_at: Timestamp,
}

/// Why a group's capacity is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnmeasuredReason {
    #[serde(rename = "no backlog")]
    NoBacklog,
    #[serde(rename = "too few windows")]
    TooFewWindows,
    #[serde(rename = "unstable")]
    Unstable,
    #[serde(rename = "stalled")]
    Stalled,
}

/// What is known of a group's capacity after the last window.
#[derive(Clone, Copy, Debug, Default)]
pub struct CapacityEstimate {
    /// The last estimate. Backlogs are rare, so it is kept after the one in which it was measured.
    pub capacity: Option<Capacity>,
    /// The most that a member has sustained since the capacity was last estimated.
    pub floor: Option<SustainedRate>,
    /// When the members' rates were last found too unsteady, unless an estimate has been made
    /// since.
    unstable_at: Option<Timestamp>,
    /// Whether the members had run out of backlog when they were last heard from.
    keeps_up: bool,
    /// The time since a commit last moved.
    still_for: Duration,
    /// The last part of `still_for`, during which the group has had members.
    stuck_for: Duration,
    /// How long either of those may be before it counts as a stall.
    stall_timeout: Duration,
}

/// Keeps one group's estimate up to date, from each member's latest samples.
#[derive(Default)]
pub struct CapacityEstimator {
    pub estimate: CapacityEstimate,
    samples: BTreeMap<u64, VecDeque<Sample>>,
    throughputs: Throughputs,
}

impl Capacity {
    /// The capacity for records of `bytes` each. It is not known whether records or bytes are what
    /// takes the time, so both rates limit it.
    pub fn for_records_of(self, bytes: f64) -> Self {
        Self {
            bytes_per_second: self.bytes_per_second.min(self.records_per_second * bytes),
            records_per_second: self.records_per_second.min(self.bytes_per_second / bytes),
            ..self
        }
    }

    pub fn is_older_than(&self, history: Duration, now: Timestamp) -> bool {
        is_old(self.measured_at, history, now)
    }
}

impl CapacityEstimator {
    /// Takes in one window. The samples of members that have gone are dropped.
    pub fn add(&mut self, seen: GroupWindow, window: Duration, now: Timestamp) {
        let mut known = std::mem::take(&mut self.samples);
        let has_new_sample = seen.members.iter().any(|(_, sample)| sample.is_some());
        if !seen.members.is_empty() {
            self.estimate.keeps_up = seen.keeps_up;
        }
        for (member, sample) in seen.members {
            let mut samples = known.remove(&member).unwrap_or_default();
            samples.extend(sample);
            samples.drain(..samples.len().saturating_sub(SAMPLES_KEPT));
            self.samples.extend((!samples.is_empty()).then_some((member, samples)));
        }
        let longest = self.samples.values().flatten().map(|sample| sample.time).max();
        let extend_if = |goes_on, time| if goes_on { time + window } else { Duration::ZERO };
        let estimate = &mut self.estimate;
        estimate.still_for = extend_if(!seen.has_moved, estimate.still_for);
        estimate.stuck_for = extend_if(!seen.has_moved && seen.has_members, estimate.stuck_for);
        estimate.stall_timeout = (window * MIN_WINDOWS).max(longest.unwrap_or_default() * 2);
        if has_new_sample {
            self.update_capacity(window, now);
        }
        let floors = [self.estimate.floor, self.throughputs.add(seen.throughputs, window, now)];
        self.estimate.floor = floors.into_iter().flatten().reduce(SustainedRate::higher);
    }

    /// Forgets what was measured longer than `history` ago.
    pub fn expire(&mut self, now: Timestamp, history: Duration) {
        self.estimate.capacity.take_if(|capacity| capacity.is_older_than(history, now));
        self.estimate.floor.take_if(|floor| floor.is_older_than(history, now));
        self.estimate.unstable_at.take_if(|then| is_old(*then, history, now));
    }

    /// Takes the median of the stable members as the capacity, if they are at least half of those
    /// with enough samples.
    fn update_capacity(&mut self, window: Duration, now: Timestamp) {
        let measured = self.samples.values().filter(|samples| is_enough(samples.iter(), window));
        let measured: Vec<_> = measured.map(|samples| stable_rate(samples, window, now)).collect();
        if measured.is_empty() {
            return;
        }
        // A backlog shows what the members can do today, which may be less than they once did.
        self.estimate.floor = None;
        let mut stable: Vec<_> = measured.iter().flatten().copied().collect();
        stable.sort_by(|a, b| a.bytes_per_second.total_cmp(&b.bytes_per_second));
        let median = (2 * stable.len() >= measured.len()).then(|| stable[(stable.len() - 1) / 2]);
        self.estimate.capacity = median;
        self.estimate.unstable_at = median.is_none().then_some(now);
    }
}

/// One member's rate, or `None` if its samples vary too much.
fn stable_rate(samples: &VecDeque<Sample>, window: Duration, now: Timestamp) -> Option<Capacity> {
    let records: f64 = samples.iter().map(|sample| sample.records as f64).sum();
    let seconds: f64 = samples.iter().map(|sample| sample.time.as_secs_f64()).sum();
    let rate = |sample: &Sample| (sample.bytes_per_second(), sample.time.div_duration_f64(window));
    let spread = Spread::of(samples.iter().map(rate));
    Some(Capacity {
        bytes_per_second: spread.mean,
        records_per_second: records / seconds,
        cv: spread.cv.filter(|_| spread.is_stable())?,
        windows: windows_in(samples.iter(), window),
        measured_at: now,
    })
}

impl CapacityEstimate {
    /// The estimate for a group that has never been measured, and has committed nothing for
    /// `still_for`. Such groups may be very many, so none has an estimator.
    pub fn idle(window: Duration, still_for: Duration) -> Self {
        Self { still_for, stall_timeout: window * MIN_WINDOWS, ..Self::default() }
    }

    /// The group's capacity, or why there is none. `waited` is how long the oldest uncommitted
    /// record of the topic in question has waited, if there is one.
    pub fn capacity_or_reason(
        &self,
        waited: Option<Duration>,
    ) -> Result<Capacity, UnmeasuredReason> {
        let is_stall = |time: Duration| {
            !time.is_zero() && waited.is_some_and(|waited| waited.min(time) >= self.stall_timeout)
        };
        match self.capacity {
            // A group without members has only been stopped, and will be as fast as it was.
            Some(capacity) if !is_stall(self.stuck_for) => Ok(capacity),
            _ if is_stall(self.still_for) => Err(UnmeasuredReason::Stalled),
            _ if self.unstable_at.is_some() => Err(UnmeasuredReason::Unstable),
            _ if self.keeps_up || waited.is_none() => Err(UnmeasuredReason::NoBacklog),
            _ => Err(UnmeasuredReason::TooFewWindows),
        }
    }
}

impl UnmeasuredReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoBacklog => "no backlog",
            Self::TooFewWindows => "too few windows",
            Self::Unstable => "unstable",
            Self::Stalled => "stalled",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Duration = Duration::from_secs(60);
    const LONG: Option<Duration> = Some(Duration::MAX);

    /// Adds a sample that lasts `windows` for each member, at these rates in records a second.
    fn work(estimator: &mut CapacityEstimator, rates: &[u64], windows: u32) {
        let time = WINDOW * windows;
        let sample = |records| Some(Sample { time, records, bytes: 100 * records });
        let members =
            Vec::from_iter((0..).zip(rates.iter().map(|rate| sample(rate * time.as_secs()))));
        let mut seen = GroupWindow { has_moved: true, has_members: true, ..Default::default() };
        seen.throughputs.clone_from(&members);
        estimator.add(GroupWindow { members, ..seen }, WINDOW, Timestamp(0));
    }

    /// Adds windows in which no commit moves.
    fn rest(estimator: &mut CapacityEstimator, windows: u32, has_members: bool) {
        for _ in 0..windows {
            let seen = GroupWindow { has_members, members: vec![(0, None)], ..Default::default() };
            estimator.add(seen, WINDOW, Timestamp(0));
        }
    }

    /// Adds a window without a backlog at each of these rates, in bytes a second. Returns the
    /// floor.
    fn keep_up(estimator: &mut CapacityEstimator, rates: &[u64]) -> Option<f64> {
        for rate in rates {
            let bytes = rate * WINDOW.as_secs();
            let throughputs = vec![(0, Some(Sample { time: WINDOW, records: bytes / 100, bytes }))];
            let members = vec![(0, None)];
            let seen = GroupWindow { keeps_up: true, members, throughputs, ..Default::default() };
            estimator.add(seen, WINDOW, Timestamp(0));
        }
        estimator.estimate.floor.map(|floor| floor.bytes_per_second)
    }

    #[test]
    fn five_windows_of_keeping_up_set_a_floor_that_outlasts_a_lull_until_it_is_old() {
        let mut estimator = CapacityEstimator::default();
        assert_eq!(keep_up(&mut estimator, &[2000; 4]), None);
        assert_eq!(keep_up(&mut estimator, &[2000]), Some(2000.0));
        assert_eq!(keep_up(&mut estimator, &[100; 30]), Some(2000.0));
        estimator.expire(Timestamp(60_000), WINDOW);
        assert_eq!(keep_up(&mut estimator, &[100]), Some(100.0));
    }

    #[test]
    fn a_seek_forward_does_not_raise_the_floor() {
        let rates = [200, 200, 900_000, 200, 200, 900_000, 200, 200];
        assert_eq!(keep_up(&mut CapacityEstimator::default(), &rates), Some(200.0));
    }

    #[test]
    fn a_backlog_that_shows_a_slower_member_lowers_the_floor() {
        let mut estimator = CapacityEstimator::default();
        keep_up(&mut estimator, &[90_000; 5]);
        (1..=5).for_each(|swing| work(&mut estimator, &[10 * swing], 1));
        assert_eq!(records(&estimator), Err(UnmeasuredReason::Unstable));
        assert_eq!(estimator.estimate.floor.map(|floor| floor.records_per_second), Some(30.0));
    }

    fn records(estimator: &CapacityEstimator) -> Result<f64, UnmeasuredReason> {
        estimator.estimate.capacity_or_reason(LONG).map(|capacity| capacity.records_per_second)
    }

    #[test]
    fn it_takes_five_windows_and_gives_the_median_member() {
        let mut estimator = CapacityEstimator::default();
        (0..4).for_each(|_| work(&mut estimator, &[90, 10, 50], 1));
        assert_eq!(records(&estimator), Err(UnmeasuredReason::TooFewWindows));
        assert_eq!(estimator.estimate.capacity_or_reason(None), Err(UnmeasuredReason::NoBacklog));
        work(&mut estimator, &[90, 10, 50], 1);
        let Capacity { bytes_per_second, records_per_second, cv, windows, .. } =
            estimator.estimate.capacity_or_reason(None).unwrap();
        assert_eq!((bytes_per_second, records_per_second, cv, windows), (5000.0, 50.0, 0.0, 5));
    }

    #[test]
    fn records_of_another_size_come_no_faster_in_bytes_or_in_number() {
        let mut estimator = CapacityEstimator::default();
        (0..5).for_each(|_| work(&mut estimator, &[50], 1));
        let rates = [10.0, 1000.0].map(|bytes| {
            let capacity = estimator.estimate.capacity.unwrap().for_records_of(bytes);
            (capacity.bytes_per_second, capacity.records_per_second)
        });
        assert_eq!(rates, [(500.0, 50.0), (5000.0, 5.0)]);
    }

    #[test]
    fn one_long_interval_is_not_many_stable_windows_nor_is_the_next_a_stall() {
        let mut estimator = CapacityEstimator::default();
        work(&mut estimator, &[50], 10);
        rest(&mut estimator, 9, true);
        assert_eq!(records(&estimator), Err(UnmeasuredReason::TooFewWindows));
        (0..2).for_each(|_| work(&mut estimator, &[50], 10));
        assert_eq!(records(&estimator), Ok(50.0));
    }

    #[test]
    fn a_change_of_speed_is_unstable_until_the_old_samples_are_gone() {
        let mut estimator = CapacityEstimator::default();
        (0..10).for_each(|_| work(&mut estimator, &[50], 1));
        (0..10).for_each(|_| work(&mut estimator, &[20], 1));
        assert_eq!(records(&estimator), Err(UnmeasuredReason::Unstable));
        (0..10).for_each(|_| work(&mut estimator, &[20], 1));
        assert_eq!(records(&estimator), Ok(20.0));
    }

    #[test]
    fn one_steady_member_does_not_speak_for_two_that_are_not() {
        let mut estimator = CapacityEstimator::default();
        (1..=6).for_each(|swing| work(&mut estimator, &[50, 10 * swing, 20 * swing], 1));
        assert_eq!(records(&estimator), Err(UnmeasuredReason::Unstable));
    }

    #[test]
    fn a_stall_hides_the_figure_and_a_stop_keeps_it_until_it_is_old() {
        let mut estimator = CapacityEstimator::default();
        (0..5).for_each(|_| work(&mut estimator, &[50], 1));
        rest(&mut estimator, 5, true);
        assert_eq!(records(&estimator), Err(UnmeasuredReason::Stalled));
        let capacity = estimator.estimate.capacity_or_reason(Some(WINDOW));
        assert!(capacity.is_ok(), "an idle topic has just had a record");
        rest(&mut estimator, 50, false);
        assert_eq!(records(&estimator), Ok(50.0));
        rest(&mut estimator, 4, true);
        assert_eq!(
            records(&estimator),
            Ok(50.0),
            "a member that has come back gets time to commit"
        );
        estimator.expire(Timestamp(60_000), WINDOW);
        assert_eq!(estimator.estimate.capacity_or_reason(LONG), Err(UnmeasuredReason::Stalled));
    }
}
