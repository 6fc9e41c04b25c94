//! Deciding when each partition gets a pass of compaction.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::Mutex;

use super::filter::RecordFilter;
use super::pass::{Pass, PassContext};
use crate::base::{Offset, PartitionId};
use crate::storage::StorageError;
use crate::storage::log::CompactionDue;
use crate::storage::partition::Partition;

const MIN_BACKOFF: Duration = Duration::from_millis(10);

/// What compaction has learnt of a partition since the broker started.
#[derive(Clone, Copy, Default)]
struct Learnt {
    /// The dirty offsets before this have been searched for tombstones, and have none.
    no_tombstones_below: Offset,
    /// A pass has met damage, so another would only fail again.
    is_impossible: bool,
}

pub struct Compactor {
    context: PassContext,
    learnt: RefCell<FxHashMap<PartitionId, Learnt>>,
    /// One pass at a time may run beside the task's own, which bounds the memory for keys.
    on_demand: Mutex<()>,
}

impl Compactor {
    pub(in crate::storage) fn new(context: PassContext) -> Self {
        Self { context, learnt: RefCell::default(), on_demand: Mutex::default() }
    }

    /// The task that goes round the compacted partitions, pausing for `backoff` when none has more
    /// to do.
    pub(in crate::storage) async fn run(self: Rc<Self>, backoff: Duration) {
        let PassContext { env, partitions, .. } = &self.context;
        let mut has_more = false;
        while !partitions.is_closing() {
            tokio::time::sleep(if has_more { MIN_BACKOFF } else { backoff.max(MIN_BACKOFF) }).await;
            has_more = false;
            if env.expiry_time().is_held() {
                continue;
            }
            for partition in partitions.all() {
                if partition.log().config().compact
                    && let Ok(_compacting) = partition.locks.compaction.try_lock()
                {
                    has_more |= self.compact(&partition, env.memory.max_key_map_bytes()).await;
                }
            }
        }
    }

    /// Compacts the partition if that is due, even if the task is busy elsewhere, on hold or turned
    /// off. The coordinators keep their own logs small with this.
    pub async fn compact_now(&self, partition: &Rc<Partition>) {
        let _compacting = partition.locks.compaction.lock().await;
        // Together with the task's keys, this still leaves half of the tails' budget to appends.
        let key_bytes = self.context.env.memory.max_key_map_bytes() / 2;
        let mut has_more = true;
        while has_more {
            let _only_one = self.on_demand.lock().await;
            has_more = self.compact(partition, key_bytes).await;
        }
    }

    /// Forgets a partition that has been removed.
    pub(in crate::storage) fn forget(&self, id: PartitionId) {
        self.learnt.borrow_mut().remove(&id);
    }

    /// Runs a pass if one is due, and says whether it stopped short. The caller holds the partition's
    /// `compaction` lock.
    async fn compact(&self, partition: &Rc<Partition>, key_bytes: usize) -> bool {
        match self.compact_if_due(partition, key_bytes).await {
            Ok(has_more) => return has_more,
            Err(StorageError::Closed) => {}
            Err(error) if error.is_damage() => {
                self.learnt.borrow_mut().entry(partition.id).or_default().is_impossible = true;
                tracing::error!("{} is not compacted until a restart: {error}", partition.name);
                if matches!(error, StorageError::Damaged { .. }) {
                    partition.report_damage(&error);
                }
            }
            Err(error) => partition.warn(&error),
        }
        false
    }

    async fn compact_if_due(
        &self,
        partition: &Rc<Partition>,
        key_bytes: usize,
    ) -> Result<bool, StorageError> {
        let learnt = self.learnt.borrow().get(&partition.id).copied().unwrap_or_default();
        if learnt.is_impossible || partition.state().check_not_failed().is_err() {
            return Ok(false);
        }
        let due = partition.log().compaction_due(self.context.env.expiry_time());
        if due != CompactionDue::No {
            partition.checked().await?;
        }
        let dirty = match due {
            CompactionDue::No => return Ok(false),
            CompactionDue::Yes(dirty) => dirty,
            CompactionDue::IfTombstones(dirty) => {
                let unsearched = dirty.start.max(learnt.no_tombstones_below)..dirty.end;
                if unsearched.is_empty() || !self.has_tombstone(partition, unsearched).await? {
                    return Ok(false);
                }
                dirty
            }
        };
        Pass::new(&self.context, partition, key_bytes).run(dirty).await
    }

    async fn has_tombstone(
        &self,
        partition: &Rc<Partition>,
        offsets: Range<Offset>,
    ) -> Result<bool, StorageError> {
        let mut pass = Pass::new(&self.context, partition, 0);
        let found = pass.search(offsets.clone(), RecordFilter::find_tombstone).await?;
        self.learnt.borrow_mut().entry(partition.id).or_default().no_tombstones_below =
            found.unwrap_or(offsets.end);
        Ok(found.is_some())
    }
}
