//! Pinning every shard's logs as of one instant, so that a backup has no effect without its cause: no
//! committed offset beyond its log's end, and no transaction that only some of its partitions know of.

use std::rc::Rc;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};

use super::{Inboxes, Shard};
use crate::storage::StorageError;
use crate::storage::offline::transfer::LinkSnapshot;

/// The longest that a shard stands still for the others. It takes microseconds, unless one has stalled.
const RENDEZVOUS_PATIENCE: Duration = Duration::from_millis(250);

/// Counts the shards that have yet to come.
struct Rendezvous(Mutex<usize>, Condvar);

impl Rendezvous {
    /// Blocks the thread. Says whether all have come.
    fn attend(&self) -> bool {
        let Ok(mut missing) = self.0.lock() else { return false };
        *missing -= 1;
        self.1.notify_all();
        let waited =
            self.1.wait_timeout_while(missing, RENDEZVOUS_PATIENCE, |missing| *missing > 0);
        waited.is_ok_and(|(missing, _)| *missing == 0)
    }
}

impl Inboxes {
    /// `false` means that it is to be [undone](Self::unpin), and tried again.
    pub async fn pin(&self, pins: LinkSnapshot) -> Result<bool, StorageError> {
        let rendezvous = Arc::new(Rendezvous(Mutex::new(self.count()), Condvar::new()));
        let ((ready, mut readied), (go, going)) =
            (mpsc::unbounded_channel(), watch::channel(false));
        let pinning = Vec::from_iter((0..self.count()).map(|index| {
            let (rendezvous, ready, mut going) = (rendezvous.clone(), ready.clone(), going.clone());
            self.ask(index, async move |shard: Rc<Shard>| {
                // By now it has waited out its compactions, for which no other may stand still.
                let instant = async {
                    let _ = { ready }.send(());
                    going.wait_for(|go| *go).await.is_ok() && rendezvous.attend()
                };
                shard.store.pin((pins, index), instant).await
            })
        }));
        drop(ready);
        let start = async move {
            for _ in 0..self.count() {
                readied.recv().await?;
            }
            go.send(true).ok()
        };
        let (outcomes, _) = tokio::join!(join_all(pinning), start);
        let mut outcomes = outcomes.into_iter().map(|it| it.unwrap_or(Err(StorageError::Closed)));
        outcomes.try_fold(true, |all, pinned| Ok(all & pinned?))
    }

    pub async fn unpin(&self, pins: LinkSnapshot) {
        for index in 0..self.count() {
            self.send(index, move |shard| shard.store.unpin((pins, index))).await;
        }
    }
}
