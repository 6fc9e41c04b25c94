//! The client's one retry policy: how long, and how often, a request is tried again.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{ClientError, Result};

/// Retries go on for long enough that a broker can restart.
pub const RETRY_FOR: Duration = Duration::from_secs(30);
/// The pause doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// One run of failures. A success ends the run, and the next failure takes a new `Backoff`.
#[derive(Default)]
pub struct Backoff {
    failing_since: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    /// Says when to try again after `error`. It gives the error back if that is not retriable, or
    /// if the run has lasted `RETRY_FOR`.
    pub fn after(&mut self, error: ClientError) -> Result<Instant> {
        let now = Instant::now();
        if !error.is_retriable() || now - *self.failing_since.get_or_insert(now) >= RETRY_FOR {
            return Err(error);
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        // Chance keeps the clients of a broker that has restarted from coming back all at once.
        Ok(now + self.pause.mul_f64(0.8 + 0.4 * fastrand::f64()))
    }

    /// As [`Self::after`], and waits until then.
    pub async fn wait(&mut self, error: ClientError) -> Result<()> {
        sleep_until(self.after(error)?).await;
        Ok(())
    }
}

/// Runs `attempt` until it succeeds, or `Backoff` gives up.
pub async fn retry<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => backoff.wait(error).await?,
        }
    }
}
