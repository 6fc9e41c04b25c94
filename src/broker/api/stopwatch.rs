//! The clock by which a connection times its requests for the metrics. It stands still during a
//! long poll, because the client asked for that wait.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

#[derive(Default)]
pub struct Stopwatch {
    stopped_at: Cell<Option<Instant>>,
    /// How long it has stood still in all.
    behind: Cell<Duration>,
}

impl Stopwatch {
    pub fn now(&self) -> Instant {
        self.stopped_at.get().unwrap_or_else(Instant::now) - self.behind.get()
    }

    /// Stops the clock while `wait` runs.
    pub async fn not_counting(&self, wait: impl Future<Output = ()>) {
        let stopped_at = Instant::now();
        self.stopped_at.set(Some(stopped_at));
        wait.await;
        self.stopped_at.set(None);
        self.behind.update(|behind| behind + stopped_at.elapsed());
    }
}
