//! Holding a connection to its quotas. As in Kafka, a request that is over its quota is served, and
//! its response says how long to wait. If the client does not wait, the broker delays its next
//! request.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Context;
use crate::security::quota::{QuotaType, Quotas, TokenBucket, TokenBuckets};

/// The longest throttle time. A throttled connection is not read, so this is also how long it may
/// take to notice that the client has gone.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// How often a throttled connection looks whether its quota has changed.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Throttle {
    buckets: Arc<TokenBuckets>,
    /// One for Produce and one for Fetch.
    meters: [RefCell<Meter>; 2],
}

/// A connection's state under one type of quota.
#[derive(Default)]
struct Meter {
    /// The quotas and the client id by which `bucket` was chosen.
    quotas: Option<Arc<Quotas>>,
    client_id: String,
    bucket: Option<Arc<TokenBucket>>,
    throttled_until: Option<Instant>,
}

impl Throttle {
    pub(super) fn new(buckets: Arc<TokenBuckets>) -> Self {
        Self { buckets, meters: Default::default() }
    }

    /// Finds the bucket that the next request is charged to. `client_id` is called only if there
    /// are quotas.
    pub(super) fn choose_bucket(
        &self,
        cx: &Context,
        traffic: QuotaType,
        client_id: impl FnOnce() -> String,
    ) {
        let Some(quotas) = cx.shard.quotas() else {
            return drop(self.meters[traffic as usize].take());
        };
        let client_id = client_id();
        let meter = &mut *self.meters[traffic as usize].borrow_mut();
        if client_id == meter.client_id
            && meter.quotas.as_ref().is_some_and(|chosen_by| Arc::ptr_eq(chosen_by, &quotas))
        {
            return;
        }
        let principal = cx.login.principal();
        let bucket = quotas
            .resolve(traffic, principal.user(), &client_id)
            .map(|key| self.buckets.get_or_create(&key));
        let is_same = bucket.as_ref().map(Arc::as_ptr) == meter.bucket.as_ref().map(Arc::as_ptr);
        // A change of quota ends the wait, but a client cannot end it by changing its id.
        let throttled_until =
            meter.throttled_until.filter(|_| is_same || client_id != meter.client_id);
        *meter = Meter { quotas: Some(quotas), client_id, bucket, throttled_until };
    }

    /// The quota's rate, or `usize::MAX` without one. A fetch returns no more than this, so that
    /// throttle times stay short.
    pub(super) fn bytes_per_second(&self, traffic: QuotaType) -> usize {
        let meter = self.meters[traffic as usize].borrow();
        meter.bucket.as_ref().map_or(usize::MAX, |bucket| bucket.rate.get() as usize)
    }

    /// Charges `bytes` to the chosen bucket, and returns the throttle time in milliseconds.
    pub(super) fn charge(&self, traffic: QuotaType, bytes: usize) -> i32 {
        let meter = &mut *self.meters[traffic as usize].borrow_mut();
        let Some(bucket) = meter.bucket.as_ref().filter(|_| bytes > 0) else { return 0 };
        let wait = bucket.take(bytes).min(LONGEST_WAIT);
        meter.throttled_until = (wait.as_millis() > 0).then(|| Instant::now() + wait);
        wait.as_millis() as i32
    }

    /// Waits until the last throttle time has passed. Returns `false` if the connection began to
    /// close first.
    pub async fn wait(&self, cx: &Context, traffic: QuotaType) -> bool {
        let meter = &self.meters[traffic as usize];
        let Some(until) = meter.borrow().throttled_until else { return true };
        let waiting = async {
            while meter.borrow().throttled_until.is_some()
                && Instant::now() < until
                && !cx.closing.initialized()
            {
                sleep_until(until.min(Instant::now() + RECHECK_INTERVAL)).await;
                let client_id = meter.borrow().client_id.clone();
                self.choose_bucket(cx, traffic, || client_id);
            }
        };
        cx.shard.stats.throttled[traffic as usize].add(1);
        match traffic {
            QuotaType::Produce => Box::pin(waiting).await,
            QuotaType::Fetch => Box::pin(cx.stopwatch.not_counting(waiting)).await,
        }
        let throttled_until = &mut meter.borrow_mut().throttled_until;
        throttled_until.take_if(|until| *until <= Instant::now());
        throttled_until.is_none()
    }
}
