//! Counts a step's records and latencies window by window, and what held it up.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use hdrhistogram::Histogram;
use tokio::time::{Instant, timeout_at};

use super::Settings;
use crate::client::Result;

pub struct Meter {
    window: Duration,
    began: Cell<Option<Instant>>,
    /// The records done in each window. The first entry is the warm-up's, and stays at zero.
    records: RefCell<Vec<u64>>,
    /// The latencies in the windows that count, in microseconds.
    micros: RefCell<Histogram<u64>>,
    /// The throttle times of all connections, as far as they fall in the windows that count.
    throttled: Cell<Duration>,
    interruptions: Cell<u32>,
}

impl Meter {
    pub fn new(settings: &Settings) -> Self {
        Self {
            window: settings.window,
            began: Cell::new(None),
            records: RefCell::new(vec![0; settings.windows as usize + 1]),
            micros: RefCell::new(Histogram::new(3).expect("it takes up to five digits")),
            throttled: Cell::default(),
            interruptions: Cell::default(),
        }
    }

    /// The time since the first window began, or `None` while the step is being prepared.
    pub fn elapsed(&self) -> Option<Duration> {
        self.began.get().map(|began| began.elapsed())
    }

    /// Starts the clock, and runs `work` through all the windows. The work ends early only if it
    /// fails.
    pub(super) async fn run_windows<T>(&self, work: impl Future<Output = Result<T>>) -> Result<()> {
        let began = Instant::now();
        self.began.set(Some(began));
        timeout_at(began + self.step_time(), work).await.map_or(Ok(()), |failed| failed.map(drop))
    }

    fn step_time(&self) -> Duration {
        self.window * self.records.borrow().len() as u32
    }

    /// Counts records that were done just now. Those of the warm-up are ignored.
    pub(super) fn count(&self, records: u64, latency: Option<Duration>) {
        let elapsed = self.elapsed().unwrap_or_default();
        let window = elapsed.div_duration_f64(self.window) as usize;
        let mut all = self.records.borrow_mut();
        let Some(count) = all.get_mut(window).filter(|_| window > 0) else { return };
        *count += records;
        // A batch from the warm-up may have waited in a queue that the pacer was only trying. It
        // counts from the first window on, so that a stall which began earlier still shows.
        if let Some(latency) = latency {
            let latency = latency.min(elapsed.saturating_sub(self.window));
            // This does not fail, since the histogram grows to fit.
            let _ = self.micros.borrow_mut().record(latency.as_micros() as u64);
        }
    }

    /// Counts a throttle time that begins now.
    pub(super) fn count_throttle(&self, time: Duration) {
        if time.is_zero() {
            return;
        }
        let now = self.elapsed().unwrap_or_default();
        let [from, until] = [now, now + time].map(|at| at.clamp(self.window, self.step_time()));
        self.throttled.update(|sum| sum + (until - from));
    }

    pub(super) fn count_interruption(&self) {
        self.interruptions.update(|count| count + 1);
    }

    /// The share of the counted time for which each of these connections was throttled, on average.
    pub(super) fn throttled_ratio(&self, connections: u32) -> f64 {
        let counted = self.step_time() - self.window;
        self.throttled.get().div_duration_f64(counted * connections).min(1.0)
    }

    pub(super) fn interruptions(&self) -> u32 {
        self.interruptions.get()
    }

    pub(super) fn records_per_second(&self) -> Vec<f64> {
        let rate = |count: &u64| *count as f64 / self.window.as_secs_f64();
        self.records.borrow()[1..].iter().map(rate).collect()
    }

    pub(super) fn latency(&self, quantile: f64) -> Option<Duration> {
        let micros = self.micros.borrow();
        (!micros.is_empty()).then(|| Duration::from_micros(micros.value_at_quantile(quantile)))
    }
}
