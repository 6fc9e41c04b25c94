//! Deciding when each partition gets a pass of compaction.
//!
//! A partition is looked at when its segments or its settings change, and when time alone may have
//! made a pass due. One that is due queues for the *lane* of its size. Each lane runs one pass at a
//! time, so a small partition never waits for a large one.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::Mutex;

use super::memory::PassMemory;
use super::schedule::Schedule;
use super::target::{PassContext, Target};
use super::{pass, survey};
use crate::base::{Offset, PartitionId};
use crate::storage::StorageError;
use crate::storage::log::CompactionDue;
use crate::storage::partition::Partition;
use crate::storage::segment::Segment;
use crate::storage::tasks::PartitionTasks;

const MIN_BACKOFF: Duration = Duration::from_millis(10);
/// The most bytes that a log may have in each lane but the last.
const LANE_BYTES: [u64; 2] = [16 << 20, 1 << 30];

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
    schedule: RefCell<Schedule>,
    tasks: PartitionTasks,
    lanes: [Mutex<()>; LANE_BYTES.len() + 1],
    /// The lane of [`Self::compact_now`].
    on_demand: Mutex<()>,
}

impl Compactor {
    pub(in crate::storage) fn new(context: PassContext) -> Self {
        let (learnt, schedule, tasks, lanes, on_demand) = Default::default();
        Self { context, learnt, schedule, tasks, lanes, on_demand }
    }

    /// The task that starts the passes that are due, every `backoff`.
    pub(in crate::storage) async fn run(self: Rc<Self>, backoff: Duration) {
        let PassContext { env, partitions, .. } = &self.context;
        while !partitions.is_closing() {
            tokio::time::sleep(backoff.max(MIN_BACKOFF)).await;
            let now = env.expiry_time();
            if now.is_held() {
                continue;
            }
            let due = self.schedule.borrow_mut().take_due(now);
            let due = due.into_iter().filter_map(|id| partitions.get(id));
            for partition in due.chain(partitions.take_compaction_candidates()) {
                self.look_at(partition);
                // After a start, every compacted partition is on the list.
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    /// Compacts the partition if that is due, even if the task is busy elsewhere, on hold or turned
    /// off. The coordinators keep their own logs small with this.
    pub async fn compact_now(&self, partition: &Rc<Partition>) {
        let _compacting = partition.locks.compaction.lock().await;
        let mut has_more = true;
        while has_more {
            let _lane = self.on_demand.lock().await;
            let memory = PassMemory::charge(&self.context.env.memory, closed_bytes(partition));
            has_more = self.compact(partition, &memory).await;
        }
        self.look_again_soon(partition);
    }

    /// Forgets a partition that has been removed.
    pub(in crate::storage) fn forget(&self, id: PartitionId) {
        self.learnt.borrow_mut().remove(&id);
        self.schedule.borrow_mut().set(id, None);
    }

    /// Queues the partition if it may need a pass, and otherwise notes when it next may.
    fn look_at(self: &Rc<Self>, partition: Rc<Partition>) {
        let Some(due) = self.due(&partition) else { return };
        if !self.may_need_pass(&partition, &due) {
            return self.schedule.borrow_mut().set(partition.id, due.may_change_at);
        }
        let compactor = self.clone();
        self.tasks.spawn_if_idle(partition.id, async move {
            while compactor.compact_in_lane(&partition).await {}
            compactor.look_again_soon(&partition);
        });
    }

    fn look_again_soon(&self, partition: &Partition) {
        self.schedule.borrow_mut().set(partition.id, Some(CompactionDue::AT_ANY_TIME));
    }

    /// Gives `None` if the partition cannot be compacted.
    fn due(&self, partition: &Partition) -> Option<CompactionDue> {
        let is_possible =
            !self.learnt(partition).is_impossible && partition.state().check_not_failed().is_ok();
        is_possible.then(|| partition.log().compaction_due(self.context.env.expiry_time()))
    }

    fn learnt(&self, partition: &Partition) -> Learnt {
        self.learnt.borrow().get(&partition.id).copied().unwrap_or_default()
    }

    fn may_need_pass(&self, partition: &Partition, due: &CompactionDue) -> bool {
        due.is_dirty_enough
            || due.has_expired_tombstones
            || !self.unsearched(partition, due).is_empty()
    }

    /// The dirty offsets that are due to be searched for a tombstone.
    fn unsearched(&self, partition: &Partition, due: &CompactionDue) -> Range<Offset> {
        let Range { start, end } = due.dirty;
        let searched_below = self.learnt(partition).no_tombstones_below;
        if due.is_due_if_tombstones { start.max(searched_below)..end } else { end..end }
    }

    /// Waits for the partition's turn and for memory, and then does as [`Self::compact`].
    async fn compact_in_lane(&self, partition: &Rc<Partition>) -> bool {
        let env = &self.context.env;
        let bytes = closed_bytes(partition);
        let _lane = self.lanes[LANE_BYTES.partition_point(|most| *most < bytes)].lock().await;
        let memory = if bytes <= LANE_BYTES[0] {
            PassMemory::charge(&env.memory, bytes)
        } else {
            PassMemory::reserve(&env.memory, bytes).await
        };
        let Ok(_compacting) = partition.locks.compaction.try_lock() else { return false };
        !env.expiry_time().is_held() && self.compact(partition, &memory).await
    }

    /// Runs a pass if one is due, and says whether it stopped short. The caller holds the partition's
    /// `compaction` lock.
    async fn compact(&self, partition: &Rc<Partition>, memory: &PassMemory) -> bool {
        // A pass's future is large, and thousands of partitions may be queued.
        match Box::pin(self.compact_if_due(partition, memory)).await {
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
        memory: &PassMemory,
    ) -> Result<bool, StorageError> {
        let due = self.due(partition).filter(|due| self.may_need_pass(partition, due));
        let Some(due) = due else { return Ok(false) };
        partition.checked().await?;
        let target = Target::new(&self.context, partition);
        if due.is_dirty_enough || self.has_tombstone(&target, &due).await? {
            pass::run(&target, memory, due.dirty).await
        } else if due.has_expired_tombstones {
            pass::run(&target, memory, due.dirty.start..due.dirty.start).await
        } else {
            Ok(false)
        }
    }

    /// Whether the dirty part has a tombstone that has waited long enough.
    async fn has_tombstone(
        &self,
        target: &Target<'_>,
        due: &CompactionDue,
    ) -> Result<bool, StorageError> {
        let offsets = self.unsearched(target.partition, due);
        if offsets.is_empty() {
            return Ok(false);
        }
        let found = survey::find_tombstone(target, offsets.clone()).await?;
        self.learnt.borrow_mut().entry(target.partition.id).or_default().no_tombstones_below =
            found.unwrap_or(offsets.end);
        Ok(found.is_some())
    }
}

fn closed_bytes(partition: &Partition) -> u64 {
    Segment::total_bytes(&partition.log().closed)
}
