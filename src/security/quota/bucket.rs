//! What has been used of each quota, over all the shards that its clients are on.
//!
//! A bucket is one atomic number: the time until which its bytes are paid for. At 1,000 bytes a
//! second, a bucket that has been idle takes 1,000 bytes at once, since it has saved up one second.
//! Another 500 then make the client wait 500 ms.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZero;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::BucketKey;

/// How much unused time may be saved up.
const BURST: Duration = Duration::from_secs(1);
/// Clients choose their own ids, so the number of buckets is bounded. Beyond this many in use or in
/// debt, new clients of the same rate share one.
const MAX_BUCKETS: usize = 100_000;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

pub struct TokenBucket {
    pub rate: NonZero<u64>,
    began: Instant,
    /// When all that has been taken is paid for, in nanoseconds from [`BURST`] before `began`.
    paid_until: AtomicU64,
}

/// All the broker's buckets. A connection takes the lock only when its client id or the quotas
/// change.
#[derive(Default)]
pub struct TokenBuckets {
    hasher: RandomState,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// The buckets, by the hash of their keys.
    buckets: HashMap<u64, Arc<TokenBucket>>,
    swept: Option<Instant>,
}

impl TokenBucket {
    /// Charges `bytes`, and returns how long the client must wait before its next request.
    pub fn take(&self, bytes: usize) -> Duration {
        let cost = bytes as u128 * Duration::from_secs(1).as_nanos() / u128::from(self.rate.get());
        let cost = u64::try_from(cost).unwrap_or(u64::MAX);
        let earliest = self.age();
        let after = |paid: u64| paid.max(earliest).saturating_add(cost);
        let (Ok(paid) | Err(paid)) =
            self.paid_until.fetch_update(Relaxed, Relaxed, |paid| Some(after(paid)));
        Duration::from_nanos(after(paid) - earliest).saturating_sub(BURST)
    }

    /// Whether it has saved up its whole burst, so that a new bucket would be no different.
    fn is_full(&self) -> bool {
        self.paid_until.load(Relaxed) <= self.age()
    }

    fn age(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }
}

impl TokenBuckets {
    /// The bucket for this key. Now and then it also drops the buckets that are unused and full.
    pub fn get_or_create(&self, key: &BucketKey<'_>) -> Arc<TokenBucket> {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let Table { buckets, swept } = &mut *table;
        if swept.is_none_or(|at| at.elapsed() >= SWEEP_EVERY) {
            buckets.retain(|_, bucket| Arc::strong_count(bucket) > 1 || !bucket.is_full());
            *swept = Some(Instant::now());
        }
        let mut hash = self.hasher.hash_one(key);
        if buckets.len() >= MAX_BUCKETS && !buckets.contains_key(&hash) {
            hash = self.hasher.hash_one(BucketKey { user: None, client: None, ..*key });
        }
        let new = || {
            Arc::new(TokenBucket { rate: key.rate, began: Instant::now(), paid_until: 0.into() })
        };
        buckets.entry(hash).or_insert_with(new).clone()
    }
}
