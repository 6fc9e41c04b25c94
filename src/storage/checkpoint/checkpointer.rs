//! Taking checkpoints: sync the segments that have changed, record their ends, and free the journal.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::changes::CollectedChanges;
use super::record::{CheckpointRecord, Ending};
use super::state::Checkpoint;
use crate::base::PartitionId;
use crate::base::memory::Budget;
use crate::storage::StorageError;
use crate::storage::journal::Journal;
use crate::storage::partition::{Files, Partition, PartitionTable, Writer};
use crate::storage::segment::ActiveSegment;
use crate::storage::state_log::StateLog;
use crate::storage::stored::{ActiveHead, Changes};
use crate::storage::tasks::{BACKGROUND, RETRY_AFTER, run_all};

const AT_LEAST_EVERY: Duration = Duration::from_secs(10);
/// Fewer pending index bytes than this go into the record, which is cheaper than two more syncs.
const STORE_INDEXES_FROM_BYTES: usize = 2048;
/// A checkpoint commits whenever this much is waiting, so that its records do not pile up in memory.
const COMMIT_FROM_BYTES: usize = 1 << 20;
/// Recovery reads both the journal and the checkpoint. With a small journal, the checkpoint is folded
/// sooner: when it has grown fourfold, and by this part of the journal's size.
const FOLD_SLACK_DIVISOR: u64 = 256;

/// Owns a shard's checkpoint file, and the list of partitions whose changes that lacks.
pub struct Checkpointer {
    file: StateLog<Checkpoint>,
    changes: CollectedChanges,
    journal: Rc<Journal>,
    partitions: Rc<PartitionTable>,
    files: Rc<Files>,
    /// The partitions whose logs are dirty, less those that a running checkpoint has taken.
    dirty: RefCell<Vec<Rc<Partition>>>,
    /// The bytes that have gone straight to segments since the last checkpoint. Recovery has to
    /// check those, so a checkpoint is due when they reach `max_direct_bytes`.
    direct_bytes: Cell<u64>,
    max_direct_bytes: u64,
    is_requested: Cell<bool>,
    may_be_due: Notify,
    running: Mutex<()>,
}

impl Checkpointer {
    pub fn new(
        file: StateLog<Checkpoint>,
        journal: Rc<Journal>,
        partitions: Rc<PartitionTable>,
        files: Rc<Files>,
        max_direct_bytes: u64,
    ) -> Self {
        Self {
            file,
            changes: CollectedChanges::default(),
            journal,
            partitions,
            files,
            dirty: RefCell::default(),
            direct_bytes: Cell::new(0),
            max_direct_bytes,
            is_requested: Cell::new(false),
            may_be_due: Notify::new(),
            running: Mutex::default(),
        }
    }

    /// Adds a record to the next [`commit`](Self::commit). Records that are pushed with no wait
    /// between them become durable together, or not at all.
    pub fn push(&self, record: CheckpointRecord) {
        self.file.push(&record);
    }

    /// Takes what has changed of the partition's producers, for the next [`Self::push_head`]. The
    /// caller must hold the partition's writer, and copy its active segment before it next waits.
    pub async fn collect_changes(&self, partition: &Partition) {
        self.changes.collect(partition).await;
    }

    /// Pushes the partition's active segment, and the changes that were collected with it.
    pub fn push_head(&self, id: PartitionId, active: ActiveHead) {
        self.push(CheckpointRecord::Active(id, active));
        self.changes.take(id).into_iter().for_each(|record| self.file.push_encoded(record));
    }

    /// Pushes that these producers have expired. Nothing needs to wait for that to be durable, since
    /// after a crash they would only expire again.
    pub fn push_forgotten(&self, id: PartitionId, forgotten: Vec<i64>) {
        if !forgotten.is_empty()
            && let Some(record) =
                self.changes.queue(id, &Changes { forgotten, ..Changes::default() })
        {
            self.file.push_encoded(record);
        }
    }

    /// Pushes the part of the partition's timeline that the file lacks.
    pub fn push_timeline(&self, partition: &Partition) {
        if let Some(excerpt) = partition.log_mut().take_timeline_changes() {
            self.push(CheckpointRecord::Timeline(partition.id, excerpt));
        }
    }

    /// Records that nothing follows the end of the log, whose files are as `closed` says. The caller
    /// is the partition's writer, and the checkpoint has all of its batches.
    pub fn push_rest(&self, partition: &Partition, closed: ActiveSegment) {
        let head = ActiveHead { active: closed.into(), ..partition.log().head.active_to_stored() };
        self.push(CheckpointRecord::Active(partition.id, head));
        self.push(CheckpointRecord::Ending(partition.id, Ending::Exact));
        self.partitions.bring_to_rest(partition);
    }

    /// Takes that back. The partition may be written again once this has been committed.
    pub fn push_wake(&self, partition: &Partition) {
        self.push(CheckpointRecord::Active(partition.id, partition.log().head.active_to_stored()));
        self.partitions.begin_waking(partition);
    }

    /// Makes every record that has been pushed durable.
    pub async fn commit(&self) -> Result<(), StorageError> {
        self.file.commit().await
    }

    /// Puts the partition in the next checkpoint.
    pub fn mark_dirty(&self, partition: &Rc<Partition>) {
        if !partition.log_mut().set_dirty(true) {
            self.dirty.borrow_mut().push(partition.clone());
        }
    }

    /// Counts bytes that a commit has sent straight to a segment.
    pub fn count_direct(&self, bytes: usize) {
        self.direct_bytes.update(|total| total + bytes as u64);
        self.wake_if_due();
    }

    /// Has a checkpoint taken now, or as soon as the running one has ended.
    pub fn request(&self) {
        self.is_requested.set(true);
        self.wake_if_due();
    }

    pub fn wake_if_due(&self) {
        if self.is_due() {
            self.may_be_due.notify_one();
        }
    }

    fn is_due(&self) -> bool {
        self.is_requested.get()
            || self.journal.pool.is_half_full()
            || self.direct_bytes.get() >= self.max_direct_bytes
    }

    /// The task that takes a checkpoint whenever one is due by bytes, and at least every 10 seconds.
    /// It also starts the task that folds the file, which is charged to `budget`.
    pub async fn run(self: Rc<Self>, budget: Arc<Budget>) {
        let this = self.clone();
        let slack_bytes = self.max_direct_bytes / FOLD_SLACK_DIVISOR;
        spawn_local(async move { this.file.keep_folded(slack_bytes, &budget).await });
        loop {
            let was_woken = timeout(AT_LEAST_EVERY, self.may_be_due.notified()).await.is_ok();
            if was_woken && !self.is_due() {
                continue;
            }
            let result = self.checkpoint().await;
            let was_failing = self.journal.pool.checkpoint_ended(result.is_err());
            if let Err(error) = result {
                if !was_failing {
                    tracing::warn!("the journal cannot be freed: {error}; trying again");
                }
                sleep(RETRY_AFTER).await;
            }
        }
    }

    /// The task that keeps a spare journal file ready, and lists each file in the checkpoint.
    pub async fn supply_journal(self: Rc<Self>) {
        let record = async |number, bytes| {
            self.push(CheckpointRecord::JournalFileBytes(bytes));
            self.push(CheckpointRecord::JournalFile(number));
            self.commit().await
        };
        self.journal.pool.supply(record).await;
    }

    pub async fn checkpoint(&self) -> Result<(), StorageError> {
        let _running = self.running.lock().await;
        // If the file cannot be written, stop here, so that no more records pile up for it.
        self.commit().await?;

        // Whatever these frames hold has been appended by now, so its partition is on the list.
        let journal_end = self.journal.durable_end();
        let dirty = self.dirty.take();
        self.is_requested.set(false);
        if dirty.is_empty() && self.journal.is_released_to(journal_end) {
            return Ok(());
        }
        self.direct_bytes.set(0);
        // After a commit has failed, each further partition would write all the records again.
        let commits_early = Cell::new(true);
        let record = async |partition: Rc<Partition>| {
            let Err(error) = self.sync_and_record(&partition).await else {
                if commits_early.get() && self.file.uncommitted_bytes() >= COMMIT_FROM_BYTES {
                    commits_early.set(self.commit().await.is_ok());
                }
                return Ok(());
            };
            if partition.state().is_removed() {
                self.changes.take(partition.id);
                return Ok(());
            }
            self.mark_dirty(&partition);
            // One failed partition holds on to the journal only if it has acknowledged batches there.
            if partition.log().marks().relies_on_journal() { Err(error) } else { Ok(()) }
        };
        let covered = run_all(BACKGROUND, dirty, record).await;
        if covered.is_ok() {
            self.push(CheckpointRecord::Journal(journal_end));
        }
        self.commit().await.and(covered)?;
        self.journal.release(journal_end);
        Ok(())
    }

    async fn sync_and_record(&self, partition: &Partition) -> Result<(), StorageError> {
        let writer = Writer::lock(&self.files, partition).await;
        partition.log_mut().set_dirty(false);
        let writer = writer?;
        if partition.state().is_at_rest() {
            self.push_wake(partition);
        }
        writer.store_indexes_from(STORE_INDEXES_FROM_BYTES).await;
        self.collect_changes(partition).await;
        // The head is copied before the flush, so it cannot claim more than the flush makes durable.
        let head = partition.log().head.active_to_stored();
        writer.flush().await?;
        self.push_head(partition.id, head);
        self.push_timeline(partition);
        Ok(())
    }
}
