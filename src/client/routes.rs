//! A copy of a topic's leaders that stays in use while they are looked up again, so that a slow
//! look-up holds up only the partitions that wait for it.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::{Instant, sleep_until};

use super::leaders::{Leader, Leaders};
use super::retry::{Pauses, RetryPolicy};
use super::{ClientError, Result, Security};
use crate::base::Uuid;
use crate::kafka::protocol::Request;

/// How often the leaders are looked up when nothing fails, to notice new partitions. It is Java's
/// default `metadata.max.age.ms`.
const MAX_AGE: Duration = Duration::from_secs(300);
/// Failures this far apart are not part of one run.
const QUIET_TIME: Duration = Duration::from_secs(1);

pub struct Routes {
    pub topic: String,
    pub topic_id: Uuid,
    pub security: Security,
    pub retry: RetryPolicy,
    by_partition: Vec<Option<Leader>>,
    /// This is `None` while `refresh` has it.
    leaders: Option<Leaders>,
    refresh: Option<LocalBoxFuture<'static, (Leaders, Result<()>)>>,
    refreshed_at: Instant,
    due_at: Instant,
    /// The failure that has brought the next look-up forward.
    cause: Option<ClientError>,
    pauses: Pauses,
}

impl Routes {
    pub fn new(leaders: Leaders) -> Self {
        Self {
            topic: leaders.topic.clone(),
            topic_id: leaders.topic_id,
            security: leaders.brokers.security.clone(),
            retry: leaders.brokers.retry_policy(),
            by_partition: (0..leaders.partition_count())
                .map(|index| leaders.leader(index).cloned())
                .collect(),
            leaders: Some(leaders),
            refresh: None,
            refreshed_at: Instant::now(),
            due_at: Instant::now() + MAX_AGE,
            cause: None,
            pauses: Pauses::default(),
        }
    }

    pub fn partition_count(&self) -> i32 {
        self.by_partition.len() as i32
    }

    pub fn check_partition(&self, index: i32) -> Result<()> {
        let count = self.partition_count();
        (0..count).contains(&index).then_some(()).ok_or(ClientError::NoPartition { index, count })
    }

    pub fn leader(&self, index: i32) -> Option<&Leader> {
        self.by_partition.get(index as usize)?.as_ref()
    }

    /// Brings the next look-up forward because of `error`. The pause before it also paces the
    /// retries that wait for it.
    pub fn mark_stale(&mut self, error: ClientError) {
        if self.cause.replace(error).is_some() {
            return;
        }
        if self.refreshed_at.elapsed() >= QUIET_TIME {
            self.pauses = Pauses::default();
        }
        self.due_at = self.due_at.min(self.pauses.next_time());
    }

    /// Makes the next look-up due at once.
    pub fn mark_due(&mut self) {
        self.due_at = Instant::now();
    }

    /// Waits until the leaders are due to be looked up, and does that once. If the future is
    /// dropped, the next call carries on.
    pub async fn refreshed(&mut self) -> Result<()> {
        if self.refresh.is_none() {
            sleep_until(self.due_at).await;
        }
        let refresh = self.refresh.get_or_insert_with(|| {
            let mut leaders = self.leaders.take().expect("no look-up has the leaders");
            if let Some(cause) = &self.cause {
                leaders.brokers.learn_from(cause);
            }
            let looking_up = async move {
                let result = leaders.refresh().await;
                (leaders, result)
            };
            looking_up.boxed_local()
        });
        let (leaders, result) = refresh.await;
        *self = Self { pauses: std::mem::take(&mut self.pauses), ..Self::new(leaders) };
        result
    }

    /// Sends a request to any broker, after the look-up that may be under way.
    pub async fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        if self.refresh.is_some() {
            let _ = self.refreshed().await;
            // Whoever waits for that look-up has not seen it end.
            self.mark_due();
        }
        self.leaders.as_mut().expect("no look-up has the leaders").brokers.call_any(request).await
    }
}
