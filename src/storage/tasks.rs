//! Running background work on many partitions without burying the commits under it.

use std::cell::RefCell;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use rustc_hash::FxHashSet;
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
