//! What has been used of a quota, over all the shards that its clients are on.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZero;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::Share;

/// How much unused time may be saved up.
const BURST: Duration = Duration::from_secs(1);
/// Clients choose their own ids. Beyond this many in use or in debt, newcomers of a rate share one.
const MAX_BUCKETS: usize = 100_000;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

pub struct Bucket {
    pub rate: NonZero<u64>,
    began: Instant,
    /// When all that has been taken is paid for, in nanoseconds from [`BURST`] before it began.
    paid_until: AtomicU64,
}

/// A connection looks here only when its client id or the quotas change.
#[derive(Default)]
pub struct Buckets {
    hasher: RandomState,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    by_share: HashMap<u64, Arc<Bucket>>,
    swept: Option<Instant>,
}

impl Bucket {
    /// Gives how long the client is to wait after this.
    pub fn take(&self, bytes: usize) -> Duration {
        let cost = bytes as u128 * Duration::from_secs(1).as_nanos() / u128::from(self.rate.get());
        let (cost, earliest) = (u64::try_from(cost).unwrap_or(u64::MAX), self.age());
        let after = |paid: u64| paid.max(earliest).saturating_add(cost);
        let (Ok(paid) | Err(paid)) =
            self.paid_until.fetch_update(Relaxed, Relaxed, |it| Some(after(it)));
        Duration::from_nanos(after(paid) - earliest).saturating_sub(BURST)
    }

    fn age(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }
}

impl Buckets {
    pub fn of(&self, share: &Share<'_>) -> Arc<Bucket> {
        let Open { by_share: open, swept } =
            &mut *self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if swept.is_none_or(|it| it.elapsed() >= SWEEP_EVERY) {
            open.retain(|_, it| {
                Arc::strong_count(it) > 1 || it.paid_until.load(Relaxed) > it.age()
            });
            *swept = Some(Instant::now());
        }
        let mut key = self.hasher.hash_one(share);
        if open.len() >= MAX_BUCKETS && !open.contains_key(&key) {
            key = self.hasher.hash_one(Share { user: None, client: None, ..*share });
        }
        let new =
            || Arc::new(Bucket { rate: share.rate, began: Instant::now(), paid_until: 0.into() });
        open.entry(key).or_insert_with(new).clone()
    }
}
