//! Decides how many batches may be in flight, from one round of latencies after another.
//!
//! Take batches of 256 kB and a link of 6 MB/s. One batch in flight takes 43 ms. Five take 213 ms
//! each, at the same rate, since four of them only wait. But if the 43 ms were the distance to a
//! fast broker, five would still take 43 ms, at five times the rate. `Limit` tells the two apart.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// The fewest latencies that a change of the limit is based on.
const MIN_ROUND: usize = 5;
/// A limit is judged by this many of its last rounds, since one may be lucky or meet a stall.
const ROUNDS_KEPT: usize = 16;

pub struct Limit {
    batches: usize,
    most: usize,
    max_latency: Duration,
    /// The latencies of the round that is under way.
    latencies: Vec<Duration>,
    /// The last rounds under each limit that has been tried.
    history: BTreeMap<usize, VecDeque<Round>>,
    is_on_trial: bool,
}

struct Round {
    median: Duration,
    lowered_limit: bool,
}

impl Limit {
    pub fn new(most: usize, max_latency: Duration) -> Self {
        Self {
            batches: 1,
            most,
            max_latency,
            latencies: Vec::new(),
            history: BTreeMap::new(),
            is_on_trial: true,
        }
    }

    pub fn batches(&self) -> usize {
        self.batches
    }

    pub fn end_trials(&mut self) {
        self.is_on_trial = false;
        self.batches = self.batches.min(self.proven());
        self.latencies.clear();
    }

    pub fn observe(&mut self, latency: Duration) {
        self.latencies.push(latency.max(Duration::from_micros(1)));
        if self.latencies.len() < MIN_ROUND.max(2 * self.batches) {
            return;
        }
        let slowest = self.latencies.iter().copied().max().unwrap_or_default();
        let median = median_of(self.latencies.drain(..));
        let next = self.next(median, slowest).clamp(1, self.most);
        let rounds = self.history.entry(self.batches).or_default();
        rounds.push_front(Round { median, lowered_limit: next < self.batches });
        rounds.truncate(ROUNDS_KEPT);
        self.batches = next;
    }

    /// The highest limit that has come through three quarters of its rounds.
    fn proven(&self) -> usize {
        let has_held = |rounds: &VecDeque<Round>| {
            4 * rounds.iter().filter(|round| round.lowered_limit).count() <= rounds.len()
        };
        self.history.iter().rfind(|(_, rounds)| has_held(rounds)).map_or(1, |(limit, _)| *limit)
    }

    /// The latency without a queue: the lowest that is usual under this limit or a lower one. The
    /// lowest of any one round would make jitter look like a queue.
    fn unloaded(&self) -> Option<Duration> {
        let usual = |rounds: &VecDeque<Round>| median_of(rounds.iter().map(|round| round.median));
        self.history.range(..=self.batches).map(|(_, rounds)| usual(rounds)).min()
    }

    fn next(&self, median: Duration, slowest: Duration) -> usize {
        let batches = self.batches as f64;
        // The share of the allowed latency that is used.
        let used = slowest.div_duration_f64(self.max_latency);
        // By Little's law, this many of the batches in flight are only waiting for the others.
        let waiting = batches * (1.0 - self.unloaded().unwrap_or(median).div_duration_f64(median));
        // At worst, latency grows in proportion to the batches in flight. This many would then use
        // half of what is allowed.
        let safe = (batches * 0.5 / used) as usize;
        // The nearer that latency comes to what is allowed, the less of a queue is put up with.
        let is_too_high = used > 0.5 && waiting > (0.3 * batches).max(0.8)
            || used > 0.9 && waiting > 0.25 * batches
            || used > 1.0 && waiting > 0.05 * batches;
        let doubled = 2 * self.batches;
        if safe > self.batches {
            safe.min(doubled)
        } else if is_too_high {
            self.batches - (waiting / 2.0).ceil() as usize
        } else if waiting > 0.1 * batches {
            self.batches
        } else if self.is_on_trial {
            // Nothing waits, so the latency is that of distance, and more may fit into it.
            self.batches + self.batches.div_ceil(2)
        } else {
            doubled.min(self.proven()).max(self.batches)
        }
    }
}

fn median_of(latencies: impl Iterator<Item = Duration>) -> Duration {
    let mut latencies = Vec::from_iter(latencies);
    let middle = latencies.len() / 2;
    *latencies.select_nth_unstable(middle).1
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_LATENCY: Duration = Duration::from_millis(100);

    /// The way to a broker: the milliseconds that each batch has it to itself, and those of travel.
    #[derive(Clone, Copy, Debug)]
    struct Link {
        service: f64,
        distance: f64,
    }

    impl Link {
        fn latency(self, in_flight: usize) -> f64 {
            (self.service + self.distance).max(self.service * in_flight as f64)
        }

        /// Batches per millisecond.
        fn rate(self, in_flight: usize) -> f64 {
            in_flight as f64 / self.latency(in_flight)
        }

        /// Sends some batches, and returns the highest latency.
        fn carry(self, limit: &mut Limit, batches: usize) -> f64 {
            let send = |_| {
                let latency = self.latency(limit.batches);
                limit.observe(Duration::from_secs_f64(latency / 1e3));
                latency
            };
            (0..batches).map(send).fold(0.0, f64::max)
        }

        fn warmed_up(self, most: usize, batches: usize) -> Limit {
            let mut limit = Limit::new(most, MAX_LATENCY);
            self.carry(&mut limit, batches);
            limit.end_trials();
            limit
        }
    }

    #[test]
    fn a_link_is_kept_nearly_full_within_the_latency_whenever_the_trials_end() {
        let services = [0.1, 1.0, 5.0, 13.0, 30.0, 43.0, 64.0, 85.0];
        for (service, distance) in services
            .into_iter()
            .flat_map(|service| [0.0, 2.0, 10.0, 40.0, 70.0].map(|distance| (service, distance)))
        {
            let link = Link { service, distance };
            if link.latency(1) > 90.0 {
                continue;
            }
            for (most, warm_up) in [5, 80].into_iter().cycle().zip((2000..2200).step_by(7)) {
                let mut limit = link.warmed_up(most, warm_up);
                assert!(link.carry(&mut limit, 2000) <= 100.0, "{link:?}");
                let within = (1..=most).filter(|count| link.latency(*count) <= 90.0);
                let best = within.map(|count| link.rate(count)).fold(0.0, f64::max);
                let share = link.rate(limit.batches) / best;
                assert!(share > 0.8, "{link:?}, {most}: {} gives {share}", limit.batches);
            }
        }
    }

    #[test]
    fn the_limit_falls_for_a_broker_that_slows_and_comes_back_after_a_stall() {
        let mut limit = Link { service: 1.0, distance: 0.0 }.warmed_up(5, 100);
        assert_eq!(limit.batches, 5);
        Link { service: 43.0, distance: 0.0 }.carry(&mut limit, 100);
        assert_eq!(limit.batches, 1);

        let far = Link { service: 1.0, distance: 70.0 };
        let mut limit = far.warmed_up(5, 100);
        Link { distance: 900.0, ..far }.carry(&mut limit, 30);
        assert!(limit.batches < 5);
        far.carry(&mut limit, 100);
        assert_eq!(limit.batches, 5);
    }

    #[test]
    fn jitter_and_stalls_on_the_way_to_a_far_broker_are_not_taken_for_a_queue() {
        for (service, distance, most) in
            [(2.0, 30.0, 5), (2.0, 55.0, 5), (3.0, 50.0, 15), (20.0, 20.0, 2)]
        {
            for seed in 0..20 {
                let link = Link { service, distance };
                let mut random = fastrand::Rng::with_seed(seed);
                let mut limit = Limit::new(most, MAX_LATENCY);
                let mut mean_rate = |limit: &mut Limit| {
                    let send = |_| {
                        let batches = limit.batches;
                        let jitter = 0.5 + 0.5 * (random.f64() + random.f64());
                        let stall = if random.u32(..500) == 0 { 150.0 } else { 0.0 };
                        let latency = link.latency(batches) * jitter + stall;
                        limit.observe(Duration::from_secs_f64(latency / 1e3));
                        1.0 / link.rate(batches)
                    };
                    4000.0 / (0..4000).map(send).sum::<f64>()
                };
                mean_rate(&mut limit);
                limit.end_trials();
                let share = mean_rate(&mut limit) / link.rate(most);
                assert!(share > 0.8, "{link:?}, seed {seed}: {share}");
            }
        }
    }
}
