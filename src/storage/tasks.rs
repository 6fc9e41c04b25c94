//! Running background work on many partitions without burying the commits under it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use rustc_hash::FxHashSet;
use tokio::sync::Notify;
use tokio::task::coop::consume_budget;
use tokio::task::spawn_local;

use super::StorageError;
use crate::base::PartitionId;

/// How many partitions background work takes at once. With thousands of files in progress, every
/// commit would queue behind them.
pub const BACKGROUND: usize = 8;
/// How many partitions start-up and shutdown take at once, when nothing else wants the disk.
pub const FOREGROUND: usize = 32;
/// How long background work waits after a failure.
pub const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Does `work` for every item, `at_once` at a time. A failure stops no other item, and the first
/// one is returned.
pub async fn run_all<T>(
    at_once: usize,
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<(), StorageError>,
) -> Result<(), StorageError> {
    let results = stream::iter(items).map(|item| work(item)).buffer_unordered(at_once);
    results.fold(Ok(()), |first, next| ready(first.and(next))).await
}

/// The running tasks of one kind, of which a partition may have only one.
#[derive(Default)]
pub struct PartitionTasks(Rc<RefCell<FxHashSet<PartitionId>>>);

impl PartitionTasks {
    /// Starts `task`, unless the partition's last one is still running.
    pub fn spawn_if_idle(&self, id: PartitionId, task: impl Future<Output = ()> + 'static) {
        if self.0.borrow_mut().insert(id) {
            let running = self.0.clone();
            spawn_local(async move {
                task.await;
                running.borrow_mut().remove(&id);
            });
        }
    }
}

/// The partitions that wait for some work, each at most once. However many wait, only a few
/// [workers](Self::serve) take memory and turns on the thread.
#[derive(Default)]
pub struct WorkQueue {
    waiting: RefCell<VecDeque<PartitionId>>,
    /// Those that are waiting, or are being worked on.
    members: RefCell<FxHashSet<PartitionId>>,
    pushed: Notify,
}

impl WorkQueue {
    pub fn push(&self, id: PartitionId) {
        if self.members.borrow_mut().insert(id) {
            self.waiting.borrow_mut().push_back(id);
            self.pushed.notify_one();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.borrow().is_empty()
    }

    /// Does `work` for each partition in its turn, [`BACKGROUND`] at a time. It never ends.
    pub async fn serve(&self, work: impl AsyncFn(PartitionId)) {
        let worker = async || {
            loop {
                let Some(id) = self.waiting.borrow_mut().pop_front() else {
                    self.free_if_unused();
                    self.pushed.notified().await;
                    continue;
                };
                work(id).await;
                self.members.borrow_mut().remove(&id);
                // The work may have found nothing to wait for.
                consume_budget().await;
            }
        };
        join_all((0..BACKGROUND).map(|_| worker())).await;
    }

    fn free_if_unused(&self) {
        if self.members.borrow().is_empty() {
            self.members.take();
            self.waiting.take();
        }
    }
}
