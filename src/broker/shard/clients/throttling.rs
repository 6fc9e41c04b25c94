//! How much a quota holds back one connection's fetches.
//!
//! Being throttled does not prove that the quota is what limits a consumer. librdkafka fetches far
//! ahead of a slow handler, and is throttled as it does. So a few deliveries are remembered too: a
//! consumer that has yet to commit an old one is not waiting for its quota.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::base::{Offset, PartitionId};
use crate::security::quota::{BucketKey, CLIENT, USER};

/// How many deliveries are remembered. They are a lag threshold apart.
const DELIVERIES: usize = 8;

pub struct FetchThrottling {
    user: Option<Arc<str>>,
    entity: Arc<str>,
    lag_threshold: Duration,
    /// When the last wait ends.
    until: Instant,
    /// The share of the time before `until` that was spent waiting. Recent time counts for more.
    share: f64,
    latest_delivery: Option<(PartitionId, Offset)>,
    deliveries: VecDeque<Delivery>,
}

/// At `at`, the client had been sent the partition's records before `next`.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub partition: PartitionId,
    pub next: Offset,
    pub at: Instant,
}

/// The quota on a connection's fetches, and its effect.
pub struct FetchQuota {
    /// Whose quota it is, such as `user=alice,client-id=etl`.
    pub entity: Arc<str>,
    /// The user that `entity` names, if it names one.
    pub user: Option<Arc<str>>,
    /// The share of the recent past that the client has had to wait, from 0 to 1.
    pub share: f64,
    /// The oldest comes first.
    pub deliveries: Vec<Delivery>,
}

impl FetchThrottling {
    pub fn new(quota: &BucketKey<'_>, lag_threshold: Duration) -> Self {
        let parts = [(USER, quota.user), (CLIENT, quota.client)].into_iter();
        let parts = parts.filter_map(|(kind, name)| Some(format!("{kind}={:.256}", name?)));
        Self {
            user: quota.user.map(Arc::from),
            entity: Vec::from_iter(parts).join(",").into(),
            lag_threshold,
            until: Instant::now(),
            share: 0.0,
            latest_delivery: None,
            deliveries: VecDeque::with_capacity(DELIVERIES),
        }
    }

    pub fn until(&self) -> Instant {
        self.until
    }

    pub fn note_delivery(&mut self, partition: PartitionId, next: Offset) {
        self.latest_delivery = Some((partition, next));
    }

    /// Notes a `wait` that begins when the last one has ended, or later, and ends at `until`.
    pub fn note_wait(&mut self, wait: Duration, until: Instant) {
        let at = until - wait;
        self.share = 1.0 - (1.0 - self.share_at(at)) * self.fading(wait);
        self.until = until;
        if self.deliveries.back().is_none_or(|last| at - last.at >= self.lag_threshold)
            && let Some((partition, next)) = self.latest_delivery
        {
            if self.deliveries.len() == DELIVERIES {
                self.deliveries.pop_front();
            }
            self.deliveries.push_back(Delivery { partition, next, at });
        }
    }

    pub fn report(&self, now: Instant) -> FetchQuota {
        FetchQuota {
            entity: self.entity.clone(),
            user: self.user.clone(),
            share: self.share_at(now),
            deliveries: self.deliveries.iter().copied().collect(),
        }
    }

    fn share_at(&self, time: Instant) -> f64 {
        self.share * self.fading(time.saturating_duration_since(self.until))
    }

    /// How much of the past still counts after `time`. A client that has waited all along has a
    /// share of 0.86 after one lag threshold, which is the soonest that it can be called late.
    fn fading(&self, time: Duration) -> f64 {
        (-2.0 * time.div_duration_f64(self.lag_threshold)).exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::security::quota::QuotaType;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_share_follows_the_time_spent_waiting_and_fades_when_that_ends() {
        let rate = 1000.try_into().unwrap();
        let key = BucketKey { kind: QuotaType::Fetch, rate, user: Some("a"), client: Some("b") };
        for waiting in [0.1, 0.5, 1.0] {
            let mut throttling = FetchThrottling::new(&key, 10 * SECOND);
            let began = throttling.until();
            (1..=60)
                .for_each(|at| throttling.note_wait(SECOND.mul_f64(waiting), began + at * SECOND));
            let quota = throttling.report(began + 60 * SECOND);
            assert!((quota.share - waiting).abs() < 0.05, "{} for {waiting}", quota.share);
            assert_eq!(&*quota.entity, "user=a,client-id=b");
            assert!(throttling.report(began + 70 * SECOND).share < 0.15);
        }
    }
}
