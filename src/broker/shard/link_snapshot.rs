//! Taking a [`LinkSnapshot`] of every shard at one instant, so that a backup never has an effect
//! without its cause: no committed offset beyond its log's end, and no transaction that only some
//! of its partitions know of.
//!
//! Each shard first waits for its compactions, and goes on serving meanwhile. When all are ready,
//! they block their threads at a barrier, and each notes its logs' ends as soon as it is let
//! through.

use std::rc::Rc;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};

use super::{Inboxes, Shard};
use crate::storage::StorageError;
use crate::storage::offline::transfer::LinkSnapshot;

/// The longest that a shard blocks for the others. It takes microseconds, unless one has stalled.
const BARRIER_TIMEOUT: Duration = Duration::from_millis(250);

/// A barrier between threads that, unlike the standard one, gives up after a time.
struct TimedBarrier {
    missing: Mutex<usize>,
    arrived: Condvar,
}

impl TimedBarrier {
    /// Blocks the thread. Returns whether every shard arrived in time.
    fn wait(&self) -> bool {
        let Ok(mut missing) = self.missing.lock() else { return false };
        *missing -= 1;
        self.arrived.notify_all();
        let waited = self.arrived.wait_timeout_while(missing, BARRIER_TIMEOUT, |count| *count > 0);
        waited.is_ok_and(|(missing, _)| *missing == 0)
    }
}

impl Inboxes {
    /// Returns `false` if a shard was not ready in time, and the caller should try again. Whatever
    /// the outcome, the caller must [release](Self::release_snapshot) the snapshot.
    pub async fn link_snapshot(&self, snapshot: LinkSnapshot) -> Result<bool, StorageError> {
        let barrier = TimedBarrier { missing: Mutex::new(self.count()), arrived: Condvar::new() };
        let barrier = Arc::new(barrier);
        let (ready, mut ready_shards) = mpsc::unbounded_channel();
        let (go, all_ready) = watch::channel(false);
        let linking = Vec::from_iter((0..self.count()).map(|index| {
            let barrier = barrier.clone();
            let ready = ready.clone();
            let mut all_ready = all_ready.clone();
            self.ask(index, async move |shard: Rc<Shard>| {
                let instant = async {
                    // The sender is dropped here, so that `start` ends if another shard gives up.
                    let _ = { ready }.send(());
                    all_ready.wait_for(|go| *go).await.is_ok() && barrier.wait()
                };
                snapshot.take(&shard.store, index, instant).await
            })
        }));
        drop(ready);
        let start = async move {
            for _ in 0..self.count() {
                ready_shards.recv().await?;
            }
            go.send(true).ok()
        };
        let (outcomes, _) = tokio::join!(join_all(linking), start);
        let all = |all, outcome: Option<_>| Ok(all & outcome.unwrap_or(Err(StorageError::Closed))?);
        outcomes.into_iter().try_fold(true, all)
    }

    /// Has each shard delete its links in the background.
    pub async fn release_snapshot(&self, snapshot: LinkSnapshot) {
        for index in 0..self.count() {
            self.send(index, move |shard| snapshot.release(&shard.store, index)).await;
        }
    }
}
