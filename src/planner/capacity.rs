//! What a group's members can process, measured from what they did while they had a backlog.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::floor::{Floor, Throughputs};
use super::sample::{Sample, is_enough, is_old, windows_in};
use super::stability::{MIN_WINDOWS, Spread};
use crate::base::Timestamp;

/// A member's latest. An outlier, such as a seek, spoils the figure for no longer than this.
const SAMPLES_KEPT: usize = 20;

/// What one group did in a window.
#[derive(Default)]
pub struct Round {
    /// Whether any commit moved.
    pub has_moved: bool,
    pub has_members: bool,
    /// Whether every member that commits has run out of backlog.
    pub keeps_up: bool,
    /// Those that commit, each by a name that lasts as long as it does, with its work under backlog.
    pub members: Vec<(u64, Option<Sample>)>,
    /// The same members, with all their work.
    pub throughputs: Vec<(u64, Option<Sample>)>,
}

/// Of one member.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub bytes_per_second: f64,
    pub records_per_second: f64,
    pub cv: f64,
    pub windows: u64,
    #[serde(rename = "measured_at_ms")]
    pub measured_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    #[serde(rename = "no backlog")]
    NoBacklog,
    #[serde(rename = "too few windows")]
    TooFewWindows,
    #[serde(rename = "unstable")]
    Unstable,
    #[serde(rename = "stalled")]
    Stalled,
}

/// What is known of a group after the last window.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    /// Backlogs are rare, so it outlasts the one in which it was measured.
    pub capacity: Option<Capacity>,
    /// The most that a member has sustained since the group was last measured under backlog.
    pub floor: Option<Floor>,
    unstable_at: Option<Timestamp>,
    keeps_up: bool,
    /// Since a commit last moved.
    still_for: Duration,
    /// The end of that, for as long as it has had members.
    stuck_for: Duration,
    /// How long that may be before it counts as a stall.
    stall_timeout: Duration,
}

#[derive(Default)]
pub struct Gauge {
    pub standing: Standing,
    samples: BTreeMap<u64, VecDeque<Sample>>,
    throughputs: Throughputs,
}

impl Capacity {
    /// It is not known whether records or bytes are what takes the time, so both limit it.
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

impl Gauge {
    pub fn add(&mut self, round: Round, window: Duration, now: Timestamp) {
        let mut known = std::mem::take(&mut self.samples);
        let has_new_sample = round.members.iter().any(|(_, sample)| sample.is_some());
        if !round.members.is_empty() {
            self.standing.keeps_up = round.keeps_up;
        }
        for (member, sample) in round.members {
            let mut samples = known.remove(&member).unwrap_or_default();
            samples.extend(sample);
            samples.drain(..samples.len().saturating_sub(SAMPLES_KEPT));
            self.samples.extend((!samples.is_empty()).then_some((member, samples)));
        }
        let longest =
            self.samples.values().flatten().map(|sample| sample.time).max().unwrap_or_default();
        let extend_if = |goes_on, time| if goes_on { time + window } else { Duration::ZERO };
        let standing = &mut self.standing;
        standing.still_for = extend_if(!round.has_moved, standing.still_for);
        standing.stuck_for = extend_if(!round.has_moved && round.has_members, standing.stuck_for);
        standing.stall_timeout = (window * MIN_WINDOWS).max(longest * 2);
        if has_new_sample {
            self.estimate(window, now);
        }
        let floors = [self.standing.floor, self.throughputs.add(round.throughputs, window, now)];
        self.standing.floor = floors.into_iter().flatten().reduce(Floor::higher);
    }

    pub fn expire(&mut self, now: Timestamp, history: Duration) {
        self.standing.capacity.take_if(|capacity| capacity.is_older_than(history, now));
        self.standing.floor.take_if(|floor| floor.is_older_than(history, now));
        self.standing.unstable_at.take_if(|then| is_old(*then, history, now));
    }

    /// The median of the stable members, if they are at least half of those with enough to go on.
    fn estimate(&mut self, window: Duration, now: Timestamp) {
        let measured = self.samples.values().filter(|samples| is_enough(samples.iter(), window));
        let measured: Vec<_> = measured.map(|samples| stable_rate(samples, window, now)).collect();
        if measured.is_empty() {
            return;
        }
        // A backlog shows what the members can do today, which may be less than they once did.
        self.standing.floor = None;
        let mut stable: Vec<_> = measured.iter().flatten().copied().collect();
        stable.sort_by(|a, b| a.bytes_per_second.total_cmp(&b.bytes_per_second));
        let median = (2 * stable.len() >= measured.len()).then(|| stable[(stable.len() - 1) / 2]);
        self.standing.capacity = median;
        self.standing.unstable_at = median.is_none().then_some(now);
    }
}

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

impl Standing {
    /// For one topic, given how long its oldest uncommitted record has waited, if there is one.
    pub fn verdict(&self, waited: Option<Duration>) -> Result<Capacity, Reason> {
        let is_stall = |time: Duration| {
            !time.is_zero() && waited.is_some_and(|waited| waited.min(time) >= self.stall_timeout)
        };
        match self.capacity {
            // A group that has been stopped will be as fast as it was.
            Some(capacity) if !is_stall(self.stuck_for) => Ok(capacity),
            _ if is_stall(self.still_for) => Err(Reason::Stalled),
            _ if self.unstable_at.is_some() => Err(Reason::Unstable),
            _ if self.keeps_up || waited.is_none() => Err(Reason::NoBacklog),
            _ => Err(Reason::TooFewWindows),
        }
    }
}

impl Reason {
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

    /// Each member's records a second, over `windows` of them.
    fn work(gauge: &mut Gauge, rates: &[u64], windows: u32) {
        let time = WINDOW * windows;
        let sample = |records| Some(Sample { time, records, bytes: 100 * records });
        let members =
            Vec::from_iter((0..).zip(rates.iter().map(|rate| sample(rate * time.as_secs()))));
        let round = Round { throughputs: members.clone(), members, ..Round::default() };
        gauge.add(Round { has_moved: true, has_members: true, ..round }, WINDOW, Timestamp(0));
    }

    /// Adds windows in which no commit moves.
    fn rest(gauge: &mut Gauge, windows: u32, has_members: bool) {
        for _ in 0..windows {
            let round = Round { has_members, members: vec![(0, None)], ..Round::default() };
            gauge.add(round, WINDOW, Timestamp(0));
        }
    }

    /// One member's bytes a second in each window, without a backlog. Gives the floor afterwards.
    fn keep_up(gauge: &mut Gauge, rates: &[u64]) -> Option<f64> {
        for rate in rates {
            let bytes = rate * WINDOW.as_secs();
            let throughputs = vec![(0, Some(Sample { time: WINDOW, records: bytes / 100, bytes }))];
            let round =
                Round { keeps_up: true, members: vec![(0, None)], throughputs, ..Round::default() };
            gauge.add(round, WINDOW, Timestamp(0));
        }
        gauge.standing.floor.map(|floor| floor.bytes_per_second)
    }

    #[test]
    fn five_windows_of_keeping_up_set_a_floor_that_outlasts_a_lull_until_it_is_old() {
        let mut gauge = Gauge::default();
        assert_eq!(keep_up(&mut gauge, &[2000; 4]), None);
        assert_eq!(keep_up(&mut gauge, &[2000]), Some(2000.0));
        assert_eq!(keep_up(&mut gauge, &[100; 30]), Some(2000.0));
        gauge.expire(Timestamp(60_000), WINDOW);
        assert_eq!(keep_up(&mut gauge, &[100]), Some(100.0));
    }

    #[test]
    fn a_seek_forward_does_not_raise_the_floor() {
        let rates = [200, 200, 900_000, 200, 200, 900_000, 200, 200];
        assert_eq!(keep_up(&mut Gauge::default(), &rates), Some(200.0));
    }

    #[test]
    fn a_backlog_that_shows_a_slower_member_lowers_the_floor() {
        let mut gauge = Gauge::default();
        keep_up(&mut gauge, &[90_000; 5]);
        (1..=5).for_each(|swing| work(&mut gauge, &[10 * swing], 1));
        assert_eq!(records(&gauge), Err(Reason::Unstable));
        assert_eq!(gauge.standing.floor.map(|floor| floor.records_per_second), Some(30.0));
    }

    fn records(gauge: &Gauge) -> Result<f64, Reason> {
        gauge.standing.verdict(LONG).map(|capacity| capacity.records_per_second)
    }

    #[test]
    fn it_takes_five_windows_and_gives_the_median_member() {
        let mut gauge = Gauge::default();
        (0..4).for_each(|_| work(&mut gauge, &[90, 10, 50], 1));
        assert_eq!(records(&gauge), Err(Reason::TooFewWindows));
        assert_eq!(gauge.standing.verdict(None), Err(Reason::NoBacklog));
        work(&mut gauge, &[90, 10, 50], 1);
        let Capacity { bytes_per_second, records_per_second, cv, windows, .. } =
            gauge.standing.verdict(None).unwrap();
        assert_eq!((bytes_per_second, records_per_second, cv, windows), (5000.0, 50.0, 0.0, 5));
    }

    #[test]
    fn records_of_another_size_come_no_faster_in_bytes_or_in_number() {
        let mut gauge = Gauge::default();
        (0..5).for_each(|_| work(&mut gauge, &[50], 1));
        let rates = [10.0, 1000.0].map(|bytes| {
            let capacity = gauge.standing.capacity.unwrap().for_records_of(bytes);
            (capacity.bytes_per_second, capacity.records_per_second)
        });
        assert_eq!(rates, [(500.0, 50.0), (5000.0, 5.0)]);
    }

    #[test]
    fn one_long_interval_is_not_many_stable_windows_nor_is_the_next_a_stall() {
        let mut gauge = Gauge::default();
        work(&mut gauge, &[50], 10);
        rest(&mut gauge, 9, true);
        assert_eq!(records(&gauge), Err(Reason::TooFewWindows));
        (0..2).for_each(|_| work(&mut gauge, &[50], 10));
        assert_eq!(records(&gauge), Ok(50.0));
    }

    #[test]
    fn a_change_of_speed_is_unstable_until_the_old_samples_are_gone() {
        let mut gauge = Gauge::default();
        (0..10).for_each(|_| work(&mut gauge, &[50], 1));
        (0..10).for_each(|_| work(&mut gauge, &[20], 1));
        assert_eq!(records(&gauge), Err(Reason::Unstable));
        (0..10).for_each(|_| work(&mut gauge, &[20], 1));
        assert_eq!(records(&gauge), Ok(20.0));
    }

    #[test]
    fn one_steady_member_does_not_speak_for_two_that_are_not() {
        let mut gauge = Gauge::default();
        (1..=6).for_each(|swing| work(&mut gauge, &[50, 10 * swing, 20 * swing], 1));
        assert_eq!(records(&gauge), Err(Reason::Unstable));
    }

    #[test]
    fn a_stall_hides_the_figure_and_a_stop_keeps_it_until_it_is_old() {
        let mut gauge = Gauge::default();
        (0..5).for_each(|_| work(&mut gauge, &[50], 1));
        rest(&mut gauge, 5, true);
        assert_eq!(records(&gauge), Err(Reason::Stalled));
        let verdict = gauge.standing.verdict(Some(WINDOW));
        assert!(verdict.is_ok(), "an idle topic has just had a record");
        rest(&mut gauge, 50, false);
        assert_eq!(records(&gauge), Ok(50.0));
        rest(&mut gauge, 4, true);
        assert_eq!(records(&gauge), Ok(50.0), "a member that has come back gets time to commit");
        gauge.expire(Timestamp(60_000), WINDOW);
        assert_eq!(gauge.standing.verdict(LONG), Err(Reason::Stalled));
    }
}
