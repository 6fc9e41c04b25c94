//! The client's one retry policy: how long, and how often, a request is tried again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{ClientError, Result};

/// Retries go on for long enough that a broker can restart.
const RETRY_FOR: Duration = Duration::from_secs(30);
pub const RETRY_EVERY: Duration = Duration::from_millis(100);

/// Runs `attempt` until it succeeds, fails with an error that is not retriable, or has been failing
/// for `RETRY_FOR`.
pub async fn retry<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut failing_since = None;
    loop {
        let result = attempt().await;
        let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
        if !result.as_ref().is_err_and(ClientError::is_retriable) || failing_for >= RETRY_FOR {
            return result;
        }
        sleep(RETRY_EVERY).await;
    }
}
