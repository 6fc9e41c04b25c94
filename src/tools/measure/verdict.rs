//! Decides which steps of an experiment pass, and which of them is its result.

use std::time::Duration;

use super::{Experiment, Load, Meter, Settings};
use crate::planner::stability::Spread;

/// An ingress step that gains less than this over the one before has found the broker's limit, and
/// no longer a partition's.
const MIN_GAIN: f64 = 1.1;
/// Workers that reach this share of what their processing time allows were not kept waiting, even
/// if the fetches that run ahead of them were throttled.
const FULLY_BUSY: f64 = 0.98;

/// What one step measured. Rates are in bytes of the records' values per second.
pub struct Step {
    pub load: Load,
    /// The total rate in each window that counts.
    pub windows: Vec<f64>,
    pub spread: Spread,
    pub p50: Option<Duration>,
    pub p99: Option<Duration>,
    /// The share of the time for which the broker told each connection to wait, on average.
    pub throttled_ratio: f64,
    /// Whether a quota set the step's rate, which then says nothing of what a partition sustains.
    pub is_throttled: bool,
    /// How often a partition's writes broke off and had to find their leader again.
    pub interruptions: u32,
}

/// An experiment, with the steps that have finished so far.
pub struct Outcome<'a> {
    pub settings: &'a Settings,
    pub experiment: &'a Experiment,
    pub steps: Vec<Step>,
}

impl Step {
    pub fn new(load: Load, meter: &Meter, settings: &Settings) -> Self {
        let rates = meter.records_per_second().into_iter();
        let windows: Vec<_> = rates.map(|rate| rate * settings.record_bytes as f64).collect();
        let spread = Spread::of(windows.iter().map(|rate| (*rate, 1.0)));
        let throttled_ratio = meter.throttled_ratio(load.partitions);
        let records_each = spread.mean / settings.record_bytes as f64 / f64::from(load.count());
        let busy = load.processing_time().map_or(0.0, |time| time.as_secs_f64() * records_each);
        Self {
            load,
            windows,
            spread,
            p50: meter.latency(0.5),
            p99: meter.latency(0.99),
            throttled_ratio,
            is_throttled: throttled_ratio > 0.0 && busy < FULLY_BUSY,
            interruptions: meter.interruptions(),
        }
    }

    /// The mean rate of each partition, worker or member.
    pub fn rate_each(&self) -> f64 {
        self.spread.mean / f64::from(self.load.count())
    }
}

impl Outcome<'_> {
    /// Why a step does not pass, or `None` if it does.
    pub fn rejection(&self, step: &Step) -> Option<&'static str> {
        match self.experiment {
            _ if step.is_throttled => Some("throttled"),
            _ if !step.spread.is_stable() => Some("unstable"),
            Experiment::Ingress { max_latency, .. } if step.p99 > Some(*max_latency) => {
                Some("p99 too high")
            }
            Experiment::Scaling { .. } if self.efficiency(step).is_none() => {
                Some("no stable baseline")
            }
            _ => None,
        }
    }

    /// A step's rate for each worker or member, as a share of the first step's. It is `None` if the
    /// first step was throttled, or not stable.
    pub fn efficiency(&self, step: &Step) -> Option<f64> {
        let alone =
            self.steps.first().filter(|first| first.spread.is_stable() && !first.is_throttled)?;
        Some(step.rate_each() / alone.rate_each())
    }

    /// The fastest of the steps that a quota held back.
    pub fn fastest_throttled(&self) -> Option<&Step> {
        let throttled = self.steps.iter().filter(|step| step.is_throttled);
        throttled.max_by(|a, b| a.spread.mean.total_cmp(&b.spread.mean))
    }

    /// For a run that a quota has left without a result, the step that comes nearest to one. A
    /// partition sustains at least its `rate_each`.
    pub fn lower_bound(&self) -> Option<&Step> {
        let mut throttled =
            self.steps.iter().filter(|step| step.is_throttled && step.spread.mean > 0.0);
        let step = match self.experiment {
            Experiment::Ingress { .. } => {
                throttled.max_by(|a, b| a.rate_each().total_cmp(&b.rate_each()))
            }
            // A faster handler's rate would be too high for the slowest.
            Experiment::Egress { .. } => {
                throttled.min_by(|a, b| a.rate_each().total_cmp(&b.rate_each()))
            }
            Experiment::Scaling { .. } => throttled.find(|step| step.load.count() == 1),
        };
        step.filter(|_| self.is_complete() && self.chosen().is_none())
    }

    pub fn is_complete(&self) -> bool {
        self.steps.len() == self.experiment.loads().len()
    }

    /// The experiment's result: the last step that passes. An ingress step must also have gained
    /// enough, or be the first to pass. A run that was cut short has no result, since a later step
    /// might have been chosen.
    pub fn chosen(&self) -> Option<&Step> {
        let must_gain = matches!(self.experiment, Experiment::Ingress { .. });
        let mut chosen = None;
        let mut last_rate = 0.0;
        for step in &self.steps {
            let has_gained = step.spread.mean / last_rate >= MIN_GAIN;
            if self.rejection(step).is_none() && (!must_gain || has_gained || chosen.is_none()) {
                chosen = Some(step);
            }
            last_rate = step.spread.mean;
        }
        chosen.filter(|_| self.is_complete())
    }

    pub fn is_chosen(&self, step: &Step) -> bool {
        self.chosen().is_some_and(|chosen| std::ptr::eq(chosen, step))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::measure::Parallelism;

    const THROTTLED: u64 = 1;

    /// Returns the chosen step's count and `rate_each`, given each step's rate, CV and p99 in
    /// milliseconds. A step with a p99 of `THROTTLED` was throttled.
    fn choice(experiment: &Experiment, steps: &[(f64, f64, u64)]) -> Option<(u32, f64)> {
        let (cluster, record_bytes, batch_bytes, window, windows) = Default::default();
        let settings = &Settings { cluster, record_bytes, batch_bytes, window, windows };
        let steps =
            experiment.loads().into_iter().zip(steps).map(|(load, &(mean, cv, p99))| Step {
                load,
                windows: Vec::new(),
                spread: Spread { mean, cv: Some(cv) },
                p50: None,
                p99: Some(Duration::from_millis(p99)),
                throttled_ratio: 0.0,
                is_throttled: p99 == THROTTLED,
                interruptions: 0,
            });
        let outcome = Outcome { settings, experiment, steps: steps.collect() };
        outcome.chosen().map(|step| (step.load.count(), step.rate_each()))
    }

    #[test]
    fn ingress_takes_the_last_passing_step_that_added_a_tenth() {
        let max_latency = Duration::from_millis(100);
        let ingress = Experiment::Ingress { partitions: vec![1, 2, 4, 8], max_latency };
        let rising = [(41.0, 0.03, 6), (78.0, 0.04, 8), (120.0, 0.08, 21)];
        for (last, chosen) in [
            ((200.0, 0.22, 30), (4, 30.0)),
            ((200.0, 0.05, 101), (4, 30.0)),
            ((131.0, 0.05, 30), (4, 30.0)),
            ((132.0, 0.15, 100), (8, 16.5)),
        ] {
            let steps = [&rising[..], &[last]].concat();
            assert_eq!(choice(&ingress, &steps), Some(chosen), "{last:?}");
        }
        assert_eq!(choice(&ingress, &rising), None, "it was cut short");
        let ingress = Experiment::Ingress { partitions: vec![1, 2], max_latency };
        assert_eq!(choice(&ingress, &[(40.0, 0.01, 6), (41.0, 0.01, 6)]), Some((1, 40.0)));
        assert_eq!(choice(&ingress, &[(40.0, 0.5, 6), (41.0, 0.01, 6)]), Some((2, 20.5)));
        assert_eq!(choice(&ingress, &[(40.0, 0.5, 6), (80.0, 0.01, 600)]), None);
    }

    #[test]
    fn a_throttled_step_is_never_the_result_or_a_baseline() {
        let max_latency = Duration::from_millis(100);
        let ingress = Experiment::Ingress { partitions: vec![1, 2], max_latency };
        let throttled = (20.0, 0.01, THROTTLED);
        assert_eq!(choice(&ingress, &[throttled, throttled]), None);
        assert_eq!(choice(&ingress, &[(12.0, 0.01, 6), throttled]), Some((1, 12.0)));
        let by = Parallelism::Members;
        let scaling =
            Experiment::Scaling { processing_time: Duration::ZERO, by, counts: vec![1, 4] };
        assert_eq!(choice(&scaling, &[throttled, (40.0, 0.01, 0)]), None);
    }

    #[test]
    fn scaling_has_no_result_without_a_stable_first_step() {
        let by = Parallelism::Workers;
        let scaling =
            Experiment::Scaling { processing_time: Duration::ZERO, by, counts: vec![1, 4] };
        assert_eq!(choice(&scaling, &[(10.0, 0.01, 0), (10.0, 0.01, 0)]), Some((4, 2.5)));
        assert_eq!(choice(&scaling, &[(10.0, 0.2, 0), (40.0, 0.01, 0)]), None);
    }
}
