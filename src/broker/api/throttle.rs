//! A connection's part in quotas. As in Kafka, a request over its quota is served, and its response
//! says how long to wait. A client that does not is made to.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Context;
use crate::security::quota::{Bucket, Buckets, Quotas, Traffic};

/// A waiting connection is not read, so this is also how long its closing may go unnoticed.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Throttle {
    buckets: Arc<Buckets>,
    meters: [RefCell<Meter>; 2],
}

#[derive(Default)]
struct Meter {
    /// What the bucket was chosen by.
    quotas: Option<Arc<Quotas>>,
    client: String,
    bucket: Option<Arc<Bucket>>,
    held_until: Option<Instant>,
}

impl Throttle {
    pub(super) fn new(buckets: Arc<Buckets>) -> Self {
        Self { buckets, meters: Default::default() }
    }

    /// Finds the bucket that is to be charged.
    pub(super) fn choose_bucket(
        &self,
        cx: &Context,
        traffic: Traffic,
        client: impl FnOnce() -> String,
    ) {
        let Some(quotas) = cx.shard.quotas() else {
            return drop(self.meters[traffic as usize].take());
        };
        let (client, meter) = (client(), &mut *self.meters[traffic as usize].borrow_mut());
        if client == meter.client
            && meter.quotas.as_ref().is_some_and(|it| Arc::ptr_eq(it, &quotas))
        {
            return;
        }
        let principal = cx.login.principal();
        let bucket =
            quotas.share(traffic, principal.user(), &client).map(|it| self.buckets.of(&it));
        let is_same = bucket.as_ref().map(Arc::as_ptr) == meter.bucket.as_ref().map(Arc::as_ptr);
        // A new quota ends the wait, and a new client id does not.
        let held_until = meter.held_until.filter(|_| is_same || client != meter.client);
        *meter = Meter { quotas: Some(quotas), client, bucket, held_until };
    }

    /// A second's worth, so that waits stay short.
    pub(super) fn bytes_per_second(&self, traffic: Traffic) -> usize {
        self.meters[traffic as usize]
            .borrow()
            .bucket
            .as_ref()
            .map_or(usize::MAX, |it| it.rate.get() as usize)
    }

    /// Gives the throttle time, in milliseconds.
    pub(super) fn charge(&self, traffic: Traffic, bytes: usize) -> i32 {
        let meter = &mut *self.meters[traffic as usize].borrow_mut();
        let Some(bucket) = meter.bucket.as_ref().filter(|_| bytes > 0) else { return 0 };
        let wait = bucket.take(bytes).min(LONGEST_WAIT);
        meter.held_until = (wait.as_millis() > 0).then(|| Instant::now() + wait);
        wait.as_millis() as i32
    }

    /// Sits out the last throttle time. Tells if it has, since the connection may end first.
    pub async fn wait(&self, cx: &Context, traffic: Traffic) -> bool {
        let meter = &self.meters[traffic as usize];
        let Some(until) = meter.borrow().held_until else { return true };
        let waiting = async {
            while meter.borrow().held_until.is_some()
                && Instant::now() < until
                && !cx.ending.initialized()
            {
                sleep_until(until.min(Instant::now() + LOOK_EVERY)).await;
                let client = meter.borrow().client.clone();
                self.choose_bucket(cx, traffic, || client);
            }
        };
        cx.shard.stats.throttled[traffic as usize].add(1);
        match traffic {
            Traffic::Produce => Box::pin(waiting).await,
            Traffic::Fetch => Box::pin(cx.stopwatch.not_counting(waiting)).await,
        }
        let held_until = &mut meter.borrow_mut().held_until;
        held_until.take_if(|until| *until <= Instant::now());
        held_until.is_none()
    }
}
