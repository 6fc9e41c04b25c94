//! Counts a step's records and latencies, window by window.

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
}

impl Meter {
    pub fn new(settings: &Settings) -> Self {
        Self {
            window: settings.window,
            began: Cell::new(None),
            records: RefCell::new(vec![0; settings.windows as usize + 1]),
            micros: RefCell::new(Histogram::new(3).expect("it takes up to five digits")),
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
        let end = began + self.window * self.records.borrow().len() as u32;
        timeout_at(end, work).await.map_or(Ok(()), |failed| failed.map(drop))
    }

    /// Counts records that were done just now. Those of the warm-up are ignored.
    pub(super) fn count(&self, records: u64, latency: Option<Duration>) {
        let window = self.elapsed().unwrap_or_default().div_duration_f64(self.window) as usize;
        let mut all = self.records.borrow_mut();
        let Some(count) = all.get_mut(window).filter(|_| window > 0) else { return };
        *count += records;
        if let Some(latency) = latency {
            // This does not fail, since the histogram grows to fit.
            let _ = self.micros.borrow_mut().record(latency.as_micros() as u64);
        }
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
