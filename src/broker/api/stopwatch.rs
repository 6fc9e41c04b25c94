//! A connection's clock for the duration of its requests. It stands still during a long poll, which
//! is the client's wish and no delay of the broker's.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

#[derive(Default)]
pub struct Stopwatch {
    stopped_at: Cell<Option<Instant>>,
    behind: Cell<Duration>,
}

impl Stopwatch {
    pub fn now(&self) -> Instant {
        self.stopped_at.get().unwrap_or_else(Instant::now) - self.behind.get()
    }

    pub async fn not_counting(&self, wait: impl Future<Output = ()>) {
        let stopped_at = Instant::now();
        self.stopped_at.set(Some(stopped_at));
        wait.await;
        self.stopped_at.set(None);
        self.behind.update(|behind| behind + stopped_at.elapsed());
    }
}
