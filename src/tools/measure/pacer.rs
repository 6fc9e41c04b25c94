//! Paces a step's writes, so that its own queue does not make the latency that it measures.
//!
//! A batch is sent only when it has one of a limited number of slots, and its acknowledgement frees
//! that slot. So the load follows the broker's pace, and the limit decides how much waits in line.
//!
//! Take batches of 256 kB and a link of 6 MB/s. One batch in flight takes 43 ms. Five take 213 ms
//! each, at the same rate, since four of them only wait. But if the 43 ms were the distance to a
//! fast broker, five would still take 43 ms, at five times the rate. `Limit` tells the two apart.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::sync::Semaphore;

/// The fewest latencies that a change of the limit is based on.
const MIN_ROUND: usize = 5;

/// The slots that all of a step's partitions share. They take turns.
pub struct Pacer {
    free: Semaphore,
    /// The slots that exist, free or not. This exceeds the limit for a moment after that has fallen.
    slots: Cell<usize>,
    limit: RefCell<Limit>,
}

/// The right to have one batch in flight. Dropping it frees it.
pub struct Slot<'a> {
    pacer: &'a Pacer,
    /// The limit when it was taken.
    limit: usize,
}

impl Pacer {
    pub fn new(most_in_flight: usize, max_latency: Duration) -> Self {
        let limit = Limit::new(most_in_flight, max_latency);
        Self { free: Semaphore::new(1), slots: Cell::new(1), limit: RefCell::new(limit) }
    }

    pub async fn slot(&self) -> Slot<'_> {
        self.free.acquire().await.expect("it is never closed").forget();
        Slot { pacer: self, limit: self.limit() }
    }

    /// How many batches may be in flight at present.
    pub fn limit(&self) -> usize {
        self.limit.borrow().batches
    }

    /// Ends the trials of limits that may prove too high, since latencies count from now on.
    pub fn end_trials(&self) {
        self.limit.borrow_mut().end_trials();
        self.resize();
    }

    fn resize(&self) {
        let limit = self.limit();
        let slots = self.slots.get();
        if limit > slots {
            self.free.add_permits(limit - slots);
            self.slots.set(limit);
        } else {
            self.slots.set(slots - self.free.forget_permits(slots - limit));
        }
    }
}

impl Slot<'_> {
    /// Frees the slot, and learns from how long its batch took.
    pub fn took(self, latency: Duration) {
        if self.limit == self.pacer.limit() {
            self.pacer.limit.borrow_mut().observe(latency);
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let Pacer { free, slots, .. } = self.pacer;
        if slots.get() > self.pacer.limit() {
            slots.set(slots.get() - 1);
        } else {
            free.add_permits(1);
        }
        self.pacer.resize();
    }
}

/// Decides how many batches may be in flight, from one round of latencies after another.
struct Limit {
    batches: usize,
    most: usize,
    max_latency: Duration,
    round: Vec<Duration>,
    /// The lowest median of any round, which is taken for the latency without a queue.
    unloaded: Duration,
    /// The last limit that came through a round of the trials without being lowered.
    proven: usize,
    is_on_trial: bool,
}

impl Limit {
    fn new(most: usize, max_latency: Duration) -> Self {
        Self {
            batches: 1,
            most,
            max_latency,
            round: Vec::new(),
            unloaded: Duration::MAX,
            proven: 1,
            is_on_trial: true,
        }
    }

    fn end_trials(&mut self) {
        self.is_on_trial = false;
        self.batches = self.batches.min(self.proven);
        self.round.clear();
    }

    fn observe(&mut self, latency: Duration) {
        self.round.push(latency.max(Duration::from_micros(1)));
        if self.round.len() < MIN_ROUND.max(2 * self.batches) {
            return;
        }
        self.round.sort_unstable();
        let median = self.round[self.round.len() / 2];
        let slowest = self.round[self.round.len() - 1];
        self.round.clear();
        self.unloaded = self.unloaded.min(median);
        let next = self.next(median, slowest).clamp(1, self.most);
        if self.is_on_trial {
            self.proven = if next < self.batches { self.proven.min(next) } else { self.batches };
        }
        self.batches = next;
    }

    fn next(&self, median: Duration, slowest: Duration) -> usize {
        let batches = self.batches as f64;
        // The share of the allowed latency that is used.
        let used = slowest.div_duration_f64(self.max_latency);
        // By Little's law, this many of the batches in flight are only waiting for the others.
        let waiting = batches * (1.0 - self.unloaded.div_duration_f64(median));
        // At worst, latency grows in proportion to the batches in flight. This many would then use
        // half of what is allowed.
        let safe = (batches * 0.5 / used) as usize;
        // The nearer that latency comes to what is allowed, the less of a queue is put up with.
        let is_too_high = used > 0.5 && waiting > 0.8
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
            doubled.min(self.proven).max(self.batches)
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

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
    fn no_more_slots_are_given_than_the_limit_as_it_rises_and_falls() {
        let pacer = Pacer::new(5, MAX_LATENCY);
        for (millis, expected) in [(1, 5), (500, 1), (1, 5)] {
            for _ in 0..50 {
                let slots = Vec::from_iter(std::iter::from_fn(|| {
                    tokio::task::unconstrained(pacer.slot()).now_or_never()
                }));
                assert_eq!(slots.len(), pacer.limit());
                slots.into_iter().for_each(|slot| slot.took(Duration::from_millis(millis)));
            }
            assert_eq!(pacer.limit(), expected);
        }
    }
}
