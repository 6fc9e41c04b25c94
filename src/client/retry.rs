//! How long, and how often, a request is tried again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::ClientError;

/// Long enough for a broker to restart.
const RETRY_FOR: Duration = Duration::from_secs(30);
pub const RETRY_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Retries {
    failing_since: Option<Instant>,
}

impl Retries {
    /// Waits until the next attempt is due, or gives the error back if there is to be none.
    pub async fn pause(&mut self, error: ClientError) -> Result<(), ClientError> {
        let since = self.failing_since.get_or_insert_with(Instant::now);
        if !error.is_retriable() || since.elapsed() >= RETRY_FOR {
            return Err(error);
        }
        sleep(RETRY_EVERY).await;
        Ok(())
    }
}
