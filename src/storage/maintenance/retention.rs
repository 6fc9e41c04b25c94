//! Moving a log's start: by request, and as its oldest segments expire.
//!
//! The new start is made durable before anyone sees it, and before any file goes. So the start never
//! moves back, and after a crash the files that lie before it are known to be unwanted.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::coop::consume_budget;
use tokio::time::sleep;

use super::deadlines::Deadlines;
use super::file_deleter::FileDeleter;
use crate::base::expiry::ExpiryTime;
use crate::base::metrics::units::Plural;
use crate::base::{Offset, Timestamp};
use crate::storage::checkpoint::{CheckpointRecord, Checkpointer};
use crate::storage::log::ExpiryReason;
use crate::storage::partition::{Files, Partition, PartitionTable, Writer};
use crate::storage::segment::{RollReason, Segment};
use crate::storage::tasks::{BACKGROUND, PartitionTasks};
use crate::storage::write::Roller;
use crate::storage::{ReadError, StorageError, StoreEnv};

/// As in Kafka, an operator has this long after a start to notice a wrong setting.
pub const FIRST_CHECK_AFTER: Duration = Duration::from_secs(30);

/// What retention would take from a partition.
pub struct Expiring {
    pub records: i64,
    pub bytes: u64,
    pub records_left: i64,
}

impl Expiring {
    pub fn of(partition: &Partition, now: ExpiryTime) -> Self {
        let log = partition.log();
        let expired = log.expired(now).filter(|(_, reason)| *reason != ExpiryReason::BeforeStart);
        let (start, bytes) = expired.fold((log.start, 0), |(_, bytes), (segment, _)| {
            (segment.next, bytes + u64::from(segment.size))
        });
        Self { records: start - log.start, bytes, records_left: log.end().offset - start }
    }
}

pub struct Retention {
    env: Rc<StoreEnv>,
    partitions: Rc<PartitionTable>,
    files: Rc<Files>,
    checkpointer: Rc<Checkpointer>,
    roller: Rc<Roller>,
    deleter: Rc<FileDeleter>,
    /// For the partitions at rest. The others are looked at in every check.
    deadlines: Deadlines,
    /// Each partition expires in a task of its own, since one may have to wait for its compaction.
    tasks: PartitionTasks,
    permits: Semaphore,
}

impl Retention {
    pub(in crate::storage) fn new(
        env: Rc<StoreEnv>,
        partitions: Rc<PartitionTable>,
        files: Rc<Files>,
        checkpointer: Rc<Checkpointer>,
        roller: Rc<Roller>,
        deleter: Rc<FileDeleter>,
    ) -> Self {
        let permits = Semaphore::new(BACKGROUND);
        let deadlines = Deadlines::new(env.clock.clone(), partitions.clone());
        Self {
            env,
            partitions,
            files,
            checkpointer,
            roller,
            deleter,
            deadlines,
            tasks: Default::default(),
            permits,
        }
    }

    /// Serves DeleteRecords: raises the log's start to `offset`, durably, and gives the start. The
    /// segments before it go at the next check.
    pub async fn delete_before(
        &self,
        partition: &Partition,
        offset: Offset,
    ) -> Result<Offset, ReadError> {
        if !(Offset(0)..=partition.bounds()?.high_watermark).contains(&offset) {
            return Err(ReadError::OutOfRange(offset));
        }
        partition.checked().await?;
        if offset > partition.log().active().base {
            // Otherwise damage at the journal's end could leave the start beyond the log's end.
            Writer::lock(&self.files, partition).await?.flush().await?;
        }
        if self.raise_start(partition, offset).await? {
            self.reconsider(partition);
            self.write_epoch_file(partition).await;
        }
        Ok(partition.bounds()?.start)
    }

    /// Says whether the start has moved.
    async fn raise_start(&self, partition: &Partition, to: Offset) -> Result<bool, StorageError> {
        if to <= partition.log().start {
            return Ok(false);
        }
        self.checkpointer.push(CheckpointRecord::Start(partition.id, to));
        self.checkpointer.commit().await?;
        partition.advance_start(to);
        self.partitions.note_for_compaction(partition);
        Ok(true)
    }

    /// A failure is ignored, since it must not keep a full disk from being freed. The next start-up
    /// writes the file again.
    async fn write_epoch_file(&self, partition: &Partition) {
        if let Ok(writer) = Writer::lock(&self.files, partition).await {
            let _ = writer.write_epoch_file().await;
        }
    }

    /// Has the next check look at the partition, whose log or settings have changed.
    pub(in crate::storage) fn reconsider(&self, partition: &Partition) {
        if partition.state().is_at_rest() {
            self.deadlines.set(partition.id, 0);
        }
    }

    /// The task that looks for expired segments, every `log.retention.check.interval.ms`.
    pub(in crate::storage) async fn run(self: Rc<Self>) {
        let interval = self.env.retention_check_interval;
        sleep(interval.min(FIRST_CHECK_AFTER)).await;
        while !self.partitions.is_closing() {
            let next_check = sleep(interval);
            let now = self.env.expiry_time();
            let due = self.deadlines.take_due((!now.is_held()).then(|| now.age_ms(Timestamp(0))));
            for partition in due.into_iter().chain(self.partitions.awake()) {
                self.check(partition);
                consume_budget().await;
            }
            next_check.await;
        }
    }

    fn check(self: &Rc<Self>, partition: Rc<Partition>) {
        let now = self.env.expiry_time();
        partition.log_mut().grow_older(self.env.clock.uptime_ms());
        self.env.stats.partition_visits.add(1);
        if partition.log().expired(now).next().is_some() {
            self.reconsider(&partition);
            let retention = self.clone();
            self.tasks.spawn_if_idle(partition.id, async move {
                let expired = retention.expire(&partition).await;
                expired.unwrap_or_else(|error| partition.warn(&error));
            });
        } else if partition.state().is_at_rest()
            && let Some(wait_ms) = partition.log().expires_in_ms(now)
        {
            self.deadlines.set(partition.id, wait_ms);
        }
    }

    async fn expire(&self, partition: &Partition) -> Result<(), StorageError> {
        let _maintenance = partition.locks.maintenance.lock().await;
        let _permit = self.permits.acquire().await;
        if self.partitions.is_closing() {
            return Ok(());
        }
        // The box keeps a task small while it waits, as those of all partitions may.
        Box::pin(self.remove_expired(partition)).await
    }

    async fn remove_expired(&self, partition: &Partition) -> Result<(), StorageError> {
        partition.checked().await?;
        partition.state().check_not_failed()?;
        let expired = || {
            let log = partition.log();
            Vec::from_iter(log.expired(self.env.expiry_time()).map(|(old, reason)| (*old, reason)))
        };
        if expired().len() > partition.log().closed.len() {
            // The active segment has expired too. An empty successor carries the offsets on.
            let rolled = async {
                if partition.state().needs_segment() {
                    self.roller.prepare_segment(partition).await?;
                }
                // An append or a roll may have come during that wait.
                if expired().len() > partition.log().closed.len() {
                    partition.state_mut().begin_roll(Some(RollReason::Time));
                }
                self.roller.prepare_segment(partition).await
            };
            // If the disk is too full for that, the closed segments must still go.
            rolled.await.unwrap_or_else(|error| partition.warn(&error));
        }
        let mut expired = expired();
        expired.truncate(partition.log().closed.len());
        let Some((last, _)) = expired.last() else { return Ok(()) };
        let old_start = partition.log().start;
        let has_moved = self.raise_start(partition, last.next).await?;
        log_expired(partition, old_start, &expired);

        let readers_gone = partition.locks.closed_segments.write().await;
        partition.change_closed(|log| log.drop_oldest(expired.len()));
        drop(readers_gone);
        self.partitions.note_for_compaction(partition);
        if has_moved {
            self.write_epoch_file(partition).await;
        }
        let delay = Duration::from_millis(partition.log().config().file_delete_delay_ms);
        let mut result = Ok(());
        for (segment, reason) in &expired {
            self.files.close(partition, segment.base);
            match reason {
                ExpiryReason::BeforeStart => {}
                ExpiryReason::Size => self.env.stats.deleted_by_size.add(1),
                ExpiryReason::Time => self.env.stats.deleted_by_time.add(1),
            }
            result = result.and(self.deleter.discard(partition, segment, delay).await);
        }
        Ok(result?)
    }
}

/// Logs a line for each run of segments that expired for one reason, with the setting behind it.
/// Those before the log's start get none, since their records had gone already.
fn log_expired(partition: &Partition, old_start: Offset, expired: &[(Segment, ExpiryReason)]) {
    let config = partition.log().config().clone();
    for run in expired.chunk_by(|(_, one), (_, next)| one == next) {
        let (first, reason) = &run[0];
        let (last, _) = &run[run.len() - 1];
        let (retention_ms, retention_bytes) = match reason {
            ExpiryReason::BeforeStart => continue,
            ExpiryReason::Time => (config.retention_ms, None),
            ExpiryReason::Size => (None, config.retention_bytes),
        };
        tracing::info!(
            partition = %partition.name,
            first_offset = first.base.max(old_start).0,
            last_offset = last.next.0 - 1,
            size_bytes = Segment::total_bytes(run.iter().map(|(segment, _)| segment)),
            retention_ms,
            retention_bytes,
            "retention deleted {}",
            Plural(run.len(), "segment"),
        );
    }
}
