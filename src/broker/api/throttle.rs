//! Holding a connection to its quotas. As in Kafka, a request that is over its quota is served, and
//! its response says how long to wait. If the client does not wait, the broker delays its next
//! request.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::broker::shard::Client;
use crate::security::quota::{QuotaType, Quotas, TokenBucket, TokenBuckets};

/// The longest throttle time. A throttled connection is not read, so this is also how long it may
/// take to notice that the client has gone.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub struct Throttle {
    buckets: Arc<TokenBuckets>,
    /// It is told of each wait, for the metrics.
    client: Rc<Client>,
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
    pub(super) fn new(buckets: Arc<TokenBuckets>, client: Rc<Client>) -> Self {
        Self { buckets, client, meters: Default::default() }
    }

    /// Finds the bucket that the next request is charged to.
    pub(super) fn choose(
        &self,
        kind: QuotaType,
        quotas: Arc<Quotas>,
        user: &str,
        client_id: String,
    ) {
        let meter = &mut *self.meters[kind as usize].borrow_mut();
        if client_id == meter.client_id
            && meter.quotas.as_ref().is_some_and(|chosen_by| Arc::ptr_eq(chosen_by, &quotas))
        {
            return;
        }
        let key = quotas.resolve(kind, user, &client_id);
        let bucket = key.as_ref().map(|key| self.buckets.get_or_create(key));
        let is_same = bucket.as_ref().map(Arc::as_ptr) == meter.bucket.as_ref().map(Arc::as_ptr);
        if kind == QuotaType::Fetch && !is_same {
            self.client.set_fetch_quota(key.as_ref());
        }
        // A change of quota ends the wait, but a client cannot end it by changing its id.
        let throttled_until =
            meter.throttled_until.filter(|_| is_same || client_id != meter.client_id);
        *meter = Meter { quotas: Some(quotas), client_id, bucket, throttled_until };
    }

    /// Forgets the bucket and the throttle time.
    pub(super) fn clear(&self, kind: QuotaType) {
        if self.meters[kind as usize].take().bucket.is_some() && kind == QuotaType::Fetch {
            self.client.set_fetch_quota(None);
        }
    }

    /// The client id by which the bucket was chosen.
    pub(super) fn client_id(&self, kind: QuotaType) -> String {
        self.meters[kind as usize].borrow().client_id.clone()
    }

    /// The quota's rate, or `usize::MAX` without one. A fetch returns no more than this, so that
    /// throttle times stay short.
    pub(super) fn bytes_per_second(&self, kind: QuotaType) -> usize {
        let meter = self.meters[kind as usize].borrow();
        meter.bucket.as_ref().map_or(usize::MAX, |bucket| bucket.rate.get() as usize)
    }

    /// Charges `bytes` to the chosen bucket, and returns the throttle time in milliseconds.
    pub(super) fn charge(&self, kind: QuotaType, bytes: usize) -> i32 {
        let meter = &mut *self.meters[kind as usize].borrow_mut();
        let Some(bucket) = meter.bucket.as_ref().filter(|_| bytes > 0) else { return 0 };
        let wait = bucket.take(bytes).min(LONGEST_WAIT);
        let earlier = meter.throttled_until.take();
        if wait.as_millis() > 0 {
            let until = *meter.throttled_until.insert(Instant::now() + wait);
            // The waits of pipelined requests overlap, and that time is counted once.
            let added = earlier.map_or(wait, |earlier| wait.min(until - earlier));
            self.client.count_throttling(added);
            if kind == QuotaType::Fetch {
                self.client.note_fetch_throttled(added, until);
            }
        }
        wait.as_millis() as i32
    }

    /// Whether a throttle time has been given and not yet waited out.
    pub(super) fn is_throttled(&self, kind: QuotaType) -> bool {
        self.meters[kind as usize].borrow().throttled_until.is_some()
    }

    /// When the throttle time ends. Once it has ended, it is forgotten.
    pub(super) fn deadline(&self, kind: QuotaType) -> Option<Instant> {
        let until = &mut self.meters[kind as usize].borrow_mut().throttled_until;
        until.take_if(|until| *until <= Instant::now());
        *until
    }
}
