//! The progress bar of an experiment, which shows only if stderr is a terminal.

use std::time::Duration;

use indicatif::ProgressBar;

use crate::cli::progress::new_bar;
use crate::tools::measure::{Meter, Settings};

const REDRAW_EVERY: Duration = Duration::from_millis(200);

pub struct Progress<'a> {
    bar: ProgressBar,
    steps: usize,
    settings: &'a Settings,
}

impl<'a> Progress<'a> {
    pub fn new(steps: usize, settings: &'a Settings) -> Self {
        let millis = settings.step_time().as_millis() as u64 * steps as u64;
        Self { bar: new_bar("[{bar:20}] {msg}", millis), steps, settings }
    }

    /// Shows step `index` for as long as `work` takes.
    pub async fn follow<T>(&self, index: usize, meter: &Meter, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            self.draw(index, meter.elapsed());
            if let Ok(done) = tokio::time::timeout(REDRAW_EVERY, &mut work).await {
                return done;
            }
        }
    }

    fn draw(&self, index: usize, elapsed: Option<Duration>) {
        let Settings { window, windows, .. } = self.settings;
        let step_time = self.settings.step_time();
        let stage = match elapsed.map(|time| time.div_duration_f64(*window) as u32) {
            None => "preparing".into(),
            Some(0) => "warming up".into(),
            Some(window) => format!("window {}/{windows}", window.min(*windows)),
        };
        let done = step_time * index as u32 + elapsed.unwrap_or_default().min(step_time);
        self.bar.set_position(done.as_millis() as u64);
        self.bar.set_message(format!("step {}/{}, {stage}", index + 1, self.steps));
    }
}
