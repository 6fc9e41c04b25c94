//! The client's one retry policy: how long, and how often, a request is tried again.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{ClientError, Result};

/// Retries go on for long enough that a broker can restart: Java's `delivery.timeout.ms`.
const RETRY_FOR: Duration = Duration::from_secs(120);
/// A leader's move takes less than this, and the user need not hear of it.
const REPORT_AFTER: Duration = Duration::from_secs(5);
/// The pause doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct RetryPolicy {
    /// How long a run of failures may last. `None` is for ever.
    pub limit: Option<Duration>,
    /// Hears of each failure in a long run, and of how much of the limit is left.
    pub on_wait: fn(&ClientError, Option<Duration>),
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { limit: Some(RETRY_FOR), on_wait: |_, _| {} }
    }
}

impl RetryPolicy {
    /// The same policy, for a failure that is final after this long.
    pub fn at_most(self, most: Duration) -> Self {
        Self { limit: Some(self.limit.map_or(most, |limit| limit.min(most))), ..self }
    }

    /// Whether a run of failures that began at this time may go on.
    pub fn has_time(&self, failing_since: Instant) -> bool {
        self.limit.is_none_or(|limit| failing_since.elapsed() < limit)
    }

    /// Passes on a failure that will be retried, if the user has been waiting for a while.
    pub fn report(&self, failing_since: Instant, error: &ClientError) {
        let lasted = failing_since.elapsed();
        if lasted >= REPORT_AFTER || matches!(error, ClientError::Silent { .. }) {
            (self.on_wait)(error, self.limit.map(|limit| limit.saturating_sub(lasted)));
        }
    }
}

/// The pauses between the tries of one run.
#[derive(Default)]
pub struct Pauses {
    last: Duration,
}

impl Pauses {
    /// When to try again after a failure now.
    pub fn next_time(&mut self) -> Instant {
        self.last = (self.last * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        // Chance keeps the clients of a broker that has restarted from coming back all at once.
        Instant::now() + self.last.mul_f64(0.8 + 0.4 * fastrand::f64())
    }
}

/// One run of failures.
pub struct Backoff {
    policy: RetryPolicy,
    failing_since: Option<Instant>,
    pauses: Pauses,
}

impl Backoff {
    pub fn new(policy: RetryPolicy) -> Self {
        Self { policy, failing_since: None, pauses: Pauses::default() }
    }

    /// Ends the run, after a success.
    pub fn reset(&mut self) {
        *self = Self::new(self.policy);
    }

    /// Waits until the next try after `error` is due. It gives the error back if that is not
    /// retriable, or if the run has had its time.
    pub async fn wait(&mut self, error: ClientError) -> Result<()> {
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        if !error.is_retriable() || !self.policy.has_time(since) {
            return Err(error);
        }
        self.policy.report(since, &error);
        sleep_until(self.pauses.next_time()).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how many seconds a run of failures goes on, up to an hour.
    async fn seconds_of_retries(policy: RetryPolicy) -> u64 {
        let began = Instant::now();
        let mut backoff = Backoff::new(policy);
        let failing =
            async { while backoff.wait(ClientError::no_leader("t".into())).await.is_ok() {} };
        let _ = tokio::time::timeout(Duration::from_secs(3600), failing).await;
        began.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn retries_last_for_two_minutes_or_as_long_as_is_asked() {
        let default = RetryPolicy::default();
        assert_eq!(seconds_of_retries(default).await, 120);
        for (limit, seconds) in [(Some(0), 0), (Some(30), 30), (None, 3600)] {
            let policy = RetryPolicy { limit: limit.map(Duration::from_secs), ..default };
            assert_eq!(seconds_of_retries(policy).await, seconds);
        }
    }
}
