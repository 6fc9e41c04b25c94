//! Moving a log's start: by request, and as its oldest segments expire.
//!
//! The new start is durable before it is shown and before any file goes, so it never falls, and
//! what a crash leaves behind is known to be waste.

use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::file_deleter::MIN_STEP_BYTES;
use crate::base::Offset;
use crate::base::expiry::ExpiryTime;
use crate::disk::DiskError;
use crate::kafka::format::names;
use crate::storage::checkpoint::Record;
use crate::storage::log::ExpiryReason;
use crate::storage::partition::Phase;
use crate::storage::segment::{RollReason, Segment};
use crate::storage::{Partition, ReadError, StorageError, Store};

/// As in Kafka, an operator has this long after a start to notice a wrong setting.
pub const FIRST_CHECK_AFTER: Duration = Duration::from_secs(30);

/// What retention would take from a partition.
pub struct Expiring {
    pub records: i64,
    pub bytes: u64,
    pub records_left: i64,
}

impl Partition {
    pub fn expiring(&self, now: ExpiryTime) -> Expiring {
        let log = self.log.borrow();
        let expired = log.expired(now).filter(|(_, reason)| *reason != ExpiryReason::BeforeStart);
        let (start, bytes) = expired.fold((log.start, 0), |(_, bytes), (segment, _)| {
            (segment.next, bytes + u64::from(segment.size))
        });
        Expiring { records: start - log.start, bytes, records_left: log.end().offset - start }
    }
}

impl Store {
    /// Raises the log start to `offset`, durably, and gives the start. Segments go at the next check.
    pub async fn delete_before(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offset: Offset,
    ) -> Result<Offset, ReadError> {
        if !(Offset(0)..=partition.bounds()?.high_watermark).contains(&offset) {
            return Err(ReadError::OutOfRange(offset));
        }
        if offset > partition.log.borrow().active.segment.base {
            // So that no loss at the journal's end can leave the start beyond the log.
            self.writer(partition).await?.flush().await?;
        }
        if self.raise_start(partition, offset).await? {
            self.describe_start(partition).await;
        }
        Ok(partition.bounds()?.start)
    }

    /// Says whether the start has moved.
    async fn raise_start(
        &self,
        partition: &Partition,
        start: Offset,
    ) -> Result<bool, StorageError> {
        if start <= partition.log.borrow().start {
            return Ok(false);
        }
        self.checkpoints.push(&Record::Start(partition.id, start));
        self.checkpoints.commit().await?;
        partition.show_start(start);
        Ok(true)
    }

    /// A failure must not keep a full disk from being freed. The next start-up mends the file.
    async fn describe_start(&self, partition: &Partition) {
        if let Ok(writer) = self.writer(partition).await {
            let _ = writer.describe_epochs().await;
        }
    }

    pub async fn retain_forever(self: Rc<Self>) {
        let interval = self.env.retention_check_interval;
        sleep(interval.min(FIRST_CHECK_AFTER)).await;
        let mut last_check = Instant::now();
        while !self.closing.get() {
            let (next_check, now) = (sleep(interval), self.env.expiry_time());
            let passed = std::mem::replace(&mut last_check, Instant::now()).elapsed();
            for partition in self.partitions.borrow().values() {
                partition.log.borrow_mut().grow_older(passed.as_millis() as i64);
            }
            // A task for each, since one may have to wait for its compaction.
            for partition in
                self.partitions_where(|it| it.log.borrow().expired(now).next().is_some())
            {
                if partition.flags.expiring.replace(true) {
                    continue;
                }
                let store = self.clone();
                spawn_local(async move {
                    store
                        .expire(&partition)
                        .await
                        .unwrap_or_else(|error| partition.complain(&error));
                    partition.flags.expiring.set(false);
                });
            }
            next_check.await;
        }
    }

    async fn expire(&self, partition: &Rc<Partition>) -> Result<(), StorageError> {
        let _alone = partition.maintenance.lock().await;
        let _turn = self.expiry_turns.acquire().await;
        partition.check_unfenced()?;
        let expired = || {
            let (log, now) = (partition.log.borrow(), self.env.expiry_time());
            log.expired(now).map(|(segment, reason)| (*segment, reason)).collect::<Vec<_>>()
        };
        let closed_count = || partition.log.borrow().closed.len();
        if expired().len() > closed_count() {
            // Offsets go on in the empty successor.
            if partition.phase.get() == Phase::Ready {
                partition.phase.set(Phase::Closing(Some(RollReason::Time)));
            }
            // On a full disk the closed segments must still go.
            self.prepare_files(partition).await.unwrap_or_else(|error| partition.complain(&error));
        }
        let mut expired = expired();
        expired.truncate(closed_count());
        let Some((last, _)) = expired.last() else { return Ok(()) };
        let has_moved = self.raise_start(partition, last.next).await?;

        let readers_gone = partition.closed_files.write().await;
        partition.change_closed(|log| drop(log.closed.drain(..expired.len())));
        drop(readers_gone);
        if has_moved {
            self.describe_start(partition).await;
        }
        for (segment, reason) in &expired {
            self.files.close(partition, segment.base);
            match reason {
                ExpiryReason::BeforeStart => {}
                ExpiryReason::Size => self.env.stats.deleted_by_size.add(1),
                ExpiryReason::Time => self.env.stats.deleted_by_time.add(1),
            }
        }
        let delay = Duration::from_millis(partition.log.borrow().config.file_delete_delay_ms);
        let mut result = Ok(());
        for (segment, _) in &expired {
            result = result.and(self.discard(partition, segment, delay).await);
        }
        Ok(result?)
    }

    /// Renames the segment's files now, and removes them after `delay`.
    pub async fn discard(
        &self,
        partition: &Partition,
        segment: &Segment,
        delay: Duration,
    ) -> Result<(), DiskError> {
        let (volume, mut renamed) = (&self.env.volume, Vec::new());
        if delay.is_zero() && u64::from(segment.size) <= MIN_STEP_BYTES {
            // The shredder would do just this, but only after the large files before it.
            for extension in segment.extensions() {
                volume.remove(&partition.path(segment.base, extension)).await?;
            }
            return Ok(());
        }
        for extension in segment.extensions() {
            let path = partition.path(segment.base, extension);
            let deleted = format!("{path}.{}", names::DELETED);
            let bytes = if extension == names::LOG { segment.size.into() } else { 0 };
            match volume.rename(&path, &deleted).await {
                Ok(()) => renamed.push((deleted, bytes)),
                // A full disk may have no room for the longer name.
                Err(_) => volume.remove(&path).await?,
            }
        }
        let shredder = self.shredder.clone();
        spawn_local(async move {
            sleep(delay).await;
            renamed.into_iter().for_each(|(path, bytes)| shredder.push_file(path, bytes));
        });
        Ok(())
    }
}
