//! What happens to a partition with no request to cause it: rolling on time, settling when quiet.

use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;

use super::RETRY_AFTER;
use crate::base::Timestamp;
use crate::base::expiry::Steadiness;
use crate::disk::SpacePriority;
use crate::storage::log::Log;
use crate::storage::partition::Phase;
use crate::storage::segment::RollReason;
use crate::storage::{Partition, StorageError, Store};

const TICK: Duration = Duration::from_millis(250);
/// A partition is quiet after about a second and a half without appends.
const QUIET_TICKS: u8 = 6;
/// Three times the longest that a usual client retries for: librdkafka's five minutes.
const SILENCE_WHEN_CROWDED_MS: i64 = 900_000;
const CURSORS_KEPT_FOR: Duration = Duration::from_secs(10);
const INDEXES_KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
enum Chore {
    PrepareFiles,
    FlushAgain,
    Settle,
}

impl Store {
    pub(in crate::storage) async fn tick_forever(self: Rc<Self>) {
        let mut steadiness = Steadiness::new(&*self.env.clock);
        while !self.closing.get() {
            let now = self.env.clock.now();
            steadiness.look(&*self.env.clock);
            for partition in self.partitions.borrow().values() {
                partition.ticks_since_append.update(|ticks| ticks.saturating_add(1));
                self.keep_up(partition, now);
            }
            self.prepare_confirmation();
            self.forget_silent_producers(now, steadiness.steady_ms());
            self.cursors.drop_older_than(CURSORS_KEPT_FOR);
            self.indexes.drop_older_than(INDEXES_KEPT_FOR);
            self.due.sweep.notify_one();
            tokio::time::sleep(TICK).await;
        }
    }

    /// Producers must go even while expiry is on hold, or new ones would be refused in the end. The wall
    /// clock will do for that, once it has not jumped for as long as they are kept.
    fn forget_silent_producers(&self, now: Timestamp, steady_ms: i64) {
        let is_crowded = self.producers.get() > self.env.memory.most_producers() / 8 * 7;
        let expiry = self.env.expiry_time();
        let longest_ms = if is_crowded { SILENCE_WHEN_CROWDED_MS } else { i64::MAX };
        let is_silent = |last_append| {
            let silent_ms = expiry.age_ms(last_append).max(now.since(last_append).min(steady_ms));
            silent_ms > self.env.producer_expiry_ms.min(longest_ms)
        };
        let forget = |partition: &Rc<Partition>| {
            let Log { producers, transactions, .. } = &mut *partition.log.borrow_mut();
            producers.forget_silent(is_silent, transactions);
            producers.count()
        };
        self.producers.set(self.partitions.borrow().values().map(forget).sum());
    }

    /// Starts the chore that the partition needs, if any.
    pub(in crate::storage) fn keep_up(self: &Rc<Self>, partition: &Rc<Partition>, now: Timestamp) {
        if partition.check_unfenced().is_err() {
            return;
        }
        if partition.log.borrow_mut().active.segment.redate_if_begun_after(now) {
            self.mark_unrecorded(partition);
        }
        let log = partition.log.borrow();
        if partition.phase.get() == Phase::Ready
            && log.active.is_too_old(&log.config, now, partition.jitter_seed)
        {
            partition.phase.set(Phase::Closing(Some(RollReason::Time)));
        }
        drop(log);
        let chore = if partition.phase.get() != Phase::Ready {
            Chore::PrepareFiles
        } else if partition.is_stalled() {
            Chore::FlushAgain
        } else if partition.ticks_since_append.get() >= QUIET_TICKS && !partition.is_settled() {
            Chore::Settle
        } else {
            return;
        };
        if partition.flags.in_upkeep.replace(true) {
            return;
        }
        let (store, partition) = (self.clone(), partition.clone());
        spawn_local(async move {
            if let Err(error) = store.do_chore(&partition, chore).await {
                partition.complain(&error);
                tokio::time::sleep(RETRY_AFTER).await;
            }
            partition.flags.in_upkeep.set(false);
        });
    }

    async fn do_chore(&self, partition: &Rc<Partition>, chore: Chore) -> Result<(), StorageError> {
        let _turn = match partition.phase.get() {
            Phase::Closing(_) => self.roll_turns.acquire().await,
            _ => self.upkeep_turns.acquire().await,
        };
        match chore {
            Chore::PrepareFiles => self.prepare_files(partition).await,
            Chore::FlushAgain => self.writer(partition).await?.flush().await,
            Chore::Settle => {
                let writer = self.writer(partition).await?;
                writer.write().await?;
                writer.trim().await?;
                if partition.log.borrow().active.pending_bytes() > 0 {
                    writer.store_indexes(SpacePriority::Ordinary).await?;
                    self.mark_unrecorded(partition);
                }
                Ok(())
            }
        }
    }
}
