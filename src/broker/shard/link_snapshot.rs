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

use tokio::sync::{Barrier, SetOnce};

use super::{Inboxes, Shard};
use crate::storage::StorageError;
use crate::storage::offline::transfer::LinkSnapshot;

/// The longest that a shard blocks for the others. It takes microseconds, unless one has stalled.
const BARRIER_TIMEOUT: Duration = Duration::from_millis(250);

/// Brings all the shards to one instant.
struct Rendezvous {
    /// Each shard waits here first, and goes on serving meanwhile.
    ready: Barrier,
    /// Set when any shard has returned. If one gives up, the others stop waiting at `ready`.
    is_over: SetOnce<()>,
    /// How many shards have yet to block. The standard library's barrier cannot time out.
    missing: Mutex<usize>,
    arrived: Condvar,
}

impl Rendezvous {
    /// Returns whether every shard has arrived in time. The last part blocks the thread.
    async fn wait(&self) -> bool {
        tokio::select! {
            biased;
            _ = self.ready.wait() => {}
            _ = self.is_over.wait() => return false,
        }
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
        let (is_over, arrived) = Default::default();
        let ready = Barrier::new(self.count());
        let missing = Mutex::new(self.count());
        let rendezvous = Arc::new(Rendezvous { ready, is_over, missing, arrived });
        let link = async move |shard: Rc<Shard>| {
            let outcome = snapshot.take(&shard.store, shard.index, rendezvous.wait()).await;
            let _ = rendezvous.is_over.set(());
            outcome
        };
        self.ask_all(link).await?.into_iter().try_fold(true, |all, linked| Ok(all & linked?))
    }

    /// Has each shard delete its links in the background.
    pub async fn release_snapshot(&self, snapshot: LinkSnapshot) {
        for index in 0..self.count() {
            self.send(index, move |shard| snapshot.release(&shard.store, index)).await;
        }
    }
}
