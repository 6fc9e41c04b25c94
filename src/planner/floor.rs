//! A lower bound on what a group's members can process, from the rates that they have sustained.
//!
//! A member without a backlog does not show its capacity. But it can do at least what it has done.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::sample::{Sample, is_enough, is_old};
use crate::base::Timestamp;

/// A rate that one member has sustained, and so a floor under its capacity.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SustainedRate {
    pub bytes_per_second: f64,
    pub records_per_second: f64,
    pub seen_at: Timestamp,
}

impl SustainedRate {
    /// The floor for records of `bytes` each. It is not known whether records or bytes are what
    /// takes the time, so both rates limit it.
    pub fn for_records_of(self, bytes: f64) -> Self {
        let bytes_per_second = self.bytes_per_second.min(self.records_per_second * bytes);
        Self { bytes_per_second, ..self }
    }

    pub fn is_older_than(&self, history: Duration, now: Timestamp) -> bool {
        is_old(self.seen_at, history, now)
    }

    pub fn higher(self, other: Self) -> Self {
        if other.bytes_per_second > self.bytes_per_second { other } else { self }
    }
}

/// Each member's latest samples: just enough to say what it sustains.
#[derive(Default)]
pub struct Throughputs(BTreeMap<u64, VecDeque<Sample>>);

impl Throughputs {
    /// Takes a window's samples, with one entry for each member that is still there. Returns the
    /// highest rate that a member with a new sample now sustains.
    pub fn add(
        &mut self,
        members: Vec<(u64, Option<Sample>)>,
        window: Duration,
        now: Timestamp,
    ) -> Option<SustainedRate> {
        let mut known = std::mem::take(&mut self.0);
        let mut rates = Vec::new();
        for (member, sample) in members {
            let mut samples = known.remove(&member).unwrap_or_default();
            if let Some(sample) = sample {
                samples.push_back(sample);
                while is_enough(samples.range(1..), window) {
                    samples.pop_front();
                }
                rates.extend(is_enough(samples.iter(), window).then(|| median(&samples, now)));
            }
            self.0.extend((!samples.is_empty()).then_some((member, samples)));
        }
        rates.into_iter().reduce(SustainedRate::higher)
    }
}

/// The median rate of the samples. A seek forward looks like a burst of work, and would raise a
/// mean.
fn median(samples: &VecDeque<Sample>, now: Timestamp) -> SustainedRate {
    let rate = |sample: &Sample| SustainedRate {
        bytes_per_second: sample.bytes_per_second(),
        records_per_second: sample.records as f64 / sample.time.as_secs_f64(),
        seen_at: now,
    };
    let mut rates: Vec<_> = samples.iter().map(rate).collect();
    rates.sort_by(|a, b| a.bytes_per_second.total_cmp(&b.bytes_per_second));
    rates[(rates.len() - 1) / 2]
}
