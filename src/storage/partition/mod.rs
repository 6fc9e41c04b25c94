//! One partition on its shard: its log, its health, and who is waiting on it.

mod bounds;
pub mod completion;
mod health;
pub mod watch;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard, RwLock};

use self::bounds::publish_bounds;
pub use self::bounds::{Bounds, Isolation};
use self::completion::{AppendCompletion, Appended};
pub(super) use self::health::Health;
use self::watch::{Watcher, Watchers};
use super::StorageError;
use super::checkpoint::Saved;
use super::log::{Log, Marks, ProducerState, TransactionGrant};
use super::segment::RollReason;
use super::segment::scanner::Extent;
use crate::base::config::LogConfig;
use crate::base::metrics::PartitionStats;
use crate::base::{Offset, PartitionId, Position, Timestamp};
use crate::disk::SpacePriority;
use crate::kafka::format::batch::Batch;
use crate::kafka::format::epochs::Epochs;
use crate::kafka::format::names;

/// What the catalog says of a partition.
#[derive(Clone)]
pub struct Spec {
    pub id: PartitionId,
    pub topic_name: Arc<str>,
    pub epochs: Epochs,
    pub config: Arc<LogConfig>,
    pub stats: Arc<PartitionStats>,
    /// Its topic is deleted, and it only waits to be removed.
    pub is_deleted: bool,
    /// Whether its appends go on when the disk is full.
    pub need: SpacePriority,
}

impl Spec {
    /// Its directory.
    pub fn name(&self) -> String {
        names::partition_dir(&self.topic_name, self.id.index)
    }
}

/// What must happen to the files before the next append.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Missing,
    /// The reason is unknown for a roll that a crash interrupted.
    Closing(Option<RollReason>),
    /// The active segment exists, and the checkpoint that says so is not yet durable.
    Unrecorded,
    Ready,
}

/// The state of the active segment's file.
#[derive(Clone, Copy)]
pub(super) struct Space {
    /// Writes up to here cannot fail for want of room.
    pub reserved: u64,
    /// The segment's size when the file was last cut to it.
    pub trimmed_at: Position,
}

/// Which of the store's lists the partition is on, and which of its tasks are running.
#[derive(Default)]
pub(super) struct Flags {
    pub uncommitted: Cell<bool>,
    pub unrecorded: Cell<bool>,
    pub writing_behind: Cell<bool>,
    pub in_upkeep: Cell<bool>,
    pub expiring: Cell<bool>,
    /// A failure has been logged, and nothing has succeeded since.
    pub complained: Cell<bool>,
}

/// What compaction has learnt of the partition in this run.
#[derive(Clone, Copy, Default)]
pub(super) struct Cleaning {
    pub no_tombstones_below: Offset,
    pub is_impossible: bool,
}

pub struct Partition {
    pub(super) id: PartitionId,
    /// Its directory, and its name in messages.
    pub(super) name: String,
    pub epochs: Epochs,
    pub(super) need: SpacePriority,
    pub(super) stats: Arc<PartitionStats>,
    pub(super) jitter_seed: u64,
    pub(super) log: RefCell<Log>,
    pub(super) phase: Cell<Phase>,
    pub(super) space: Cell<Space>,
    pub(super) flags: Flags,
    pub(super) ticks_since_append: Cell<u8>,
    /// When the journal last dated one of its appends.
    pub(super) last_dated: Cell<Timestamp>,
    /// The journal has been told that all before this is durable.
    pub(super) confirmed: Cell<Offset>,
    /// The checkpoint has the timeline as far as this.
    pub(super) timeline_recorded_below: Cell<Offset>,
    /// Batches that wait for the files or for memory, in order of arrival.
    pub(super) backlog: RefCell<VecDeque<(Batch, AppendCompletion)>>,
    pub(super) cleaning: Cell<Cleaning>,
    /// Counts the changes to closed segments, so that a place kept in one is not used after it.
    pub(super) generation: Cell<u64>,
    // Locks are taken in this order. An append needs at most the last.
    /// Held from the decision that a pass of compaction is due to its end.
    pub(super) compacting: Mutex<()>,
    /// Held by retention or compaction, whichever is at work on the closed segments.
    pub(super) maintenance: Mutex<()>,
    /// Readers of the disk share it, and it is held alone while closed segments come and go.
    pub(super) closed_files: RwLock<()>,
    /// Held by whoever changes the active segment's files.
    pub(super) files: Mutex<()>,
    health: RefCell<Health>,
    /// Appends to acknowledge, each once the high watermark has reached its offset.
    unacknowledged: RefCell<VecDeque<(Offset, Appended, AppendCompletion)>>,
    watchers: RefCell<Watchers>,
}

impl Partition {
    pub(super) fn new(spec: Spec, saved: Saved, phase: Phase) -> Self {
        let Saved { closed, progress, start, clean_below, timeline, .. } = saved;
        let mut log =
            Log { clean_below, timeline, ..Log::new(spec.config.clone(), closed, progress) };
        log.advance_start(start);
        count_segments(&log, &spec.stats);
        publish_bounds(&log, &spec.stats);
        Self {
            id: spec.id,
            name: spec.name(),
            epochs: spec.epochs,
            need: spec.need,
            stats: spec.stats,
            jitter_seed: rustc_hash::FxBuildHasher.hash_one(spec.id),
            space: Cell::new(Space::trimmed(log.end().position)),
            timeline_recorded_below: Cell::new(log.timeline.end()),
            confirmed: Cell::new(log.end().offset),
            log: RefCell::new(log),
            phase: Cell::new(phase),
            flags: Flags::default(),
            ticks_since_append: Cell::new(0),
            last_dated: Cell::new(Timestamp::NONE),
            backlog: RefCell::default(),
            cleaning: Cell::default(),
            generation: Cell::new(0),
            compacting: Mutex::default(),
            maintenance: Mutex::default(),
            closed_files: RwLock::default(),
            files: Mutex::default(),
            health: RefCell::new(Health::Good),
            unacknowledged: RefCell::default(),
            watchers: RefCell::default(),
        }
    }

    pub fn bounds(&self) -> Result<Bounds, StorageError> {
        if let Health::Offline(error) = &*self.health.borrow() {
            return Err(error.clone());
        }
        Ok(Bounds::of(&self.log.borrow()))
    }

    /// Lets the producer's transaction append, until its marker.
    pub fn enrol(&self, enrolment: TransactionGrant) {
        self.log.borrow_mut().enrolled.insert(enrolment.producer.id, enrolment);
    }

    /// The epoch and the first offset of the producer's open transaction.
    pub fn open_transaction(&self, producer_id: i64) -> Option<(i16, Offset)> {
        self.log.borrow().transactions.of(producer_id).map(|open| (open.epoch, open.first))
    }

    pub fn producers(&self) -> Vec<ProducerState> {
        let log = self.log.borrow();
        log.producers.describe(&log.transactions)
    }

    /// About when the broker appended the first readable record at or after `offset`, if any.
    /// It lies in the future if the clock has gone back since the last append.
    pub fn appended_at(&self, offset: Offset) -> Option<Timestamp> {
        let Bounds { start, high_watermark, .. } = self.bounds().ok()?;
        let offset = Some(offset.max(start)).filter(|offset| *offset < high_watermark)?;
        self.log.borrow().timeline.appended_at(offset)
    }

    /// About how much the batches with these offsets take. It reads nothing.
    pub fn bytes_in(&self, offsets: Range<Offset>) -> u64 {
        self.log.borrow().bytes_in(offsets)
    }

    /// Whether an append that has failed, or is not yet durable, may still become visible.
    pub fn has_appends_in_doubt(&self) -> bool {
        let log = self.log.borrow();
        log.marks.visible.offset < log.end().offset
    }

    pub async fn pause_compaction(&self) -> MutexGuard<'_, ()> {
        self.compacting.lock().await
    }

    pub fn watch(&self, watcher: &Arc<Watcher>) {
        self.watchers.borrow_mut().add(watcher);
    }

    pub(super) fn path(&self, base: Offset, extension: &str) -> String {
        names::segment_path(&self.name, base, extension)
    }

    pub(super) fn cleaned_path(&self, base: Offset, extension: &str) -> String {
        names::cleaned(&self.path(base, extension))
    }

    /// The caller has made `start` durable.
    pub(super) fn show_start(&self, start: Offset) {
        let mut log = self.log.borrow_mut();
        log.advance_start(start);
        log.timeline.forget_before(start);
        publish_bounds(&log, &self.stats);
        self.watchers.borrow_mut().wake_all();
    }

    /// The caller holds `closed_files` alone.
    pub(super) fn change_closed(&self, change: impl FnOnce(&mut Log)) {
        let mut log = self.log.borrow_mut();
        change(&mut log);
        self.generation.update(|generation| generation + 1);
        count_segments(&log, &self.stats);
    }

    /// What can be read from the file of the segment at `base`.
    pub(super) fn extent(&self, base: Offset) -> Extent {
        let log = self.log.borrow();
        let segment = log.segment_of(base);
        let end = match segment.base == log.active.segment.base {
            true => log.marks.written.position.min(log.marks.visible.position),
            false => segment.size,
        };
        let largest_batch = segment.largest_batch as usize;
        Extent {
            end,
            largest_batch,
            unlisted_to: segment.has_unlisted_gaps().then_some(segment.next),
        }
    }

    /// Whether its files hold all that has been appended, and nothing else.
    pub(super) fn is_settled(&self) -> bool {
        let log = self.log.borrow();
        self.space.get().trimmed_at == log.end().position && log.active.pending_bytes() == 0
    }

    /// Whether the checkpoint has been told of all that has been appended.
    pub(super) fn is_wholly_recorded(&self) -> bool {
        self.check_appendable().is_ok() && !self.flags.unrecorded.get()
    }

    /// Settles `receipt` once every offset before `next` is durable.
    pub(super) fn acknowledge_at(
        &self,
        next: Offset,
        appended: Appended,
        receipt: AppendCompletion,
    ) {
        let mut waiting = self.unacknowledged.borrow_mut();
        if next <= self.log.borrow().marks.visible.offset {
            return receipt.settle(Ok(appended));
        }
        // A retry goes behind later appends. It waits a little longer, and the queue stays sorted.
        let next = waiting.back().map_or(next, |(last, ..)| next.max(*last));
        waiting.push_back((next, appended, receipt));
    }

    /// Moves the marks, then acknowledges and announces whatever became visible.
    pub(super) fn advance(&self, change: impl FnOnce(&mut Marks)) {
        let (before, after, has_ended_one) = {
            let marks = &mut self.log.borrow_mut().marks;
            let (before, being_ended) = (marks.visible, marks.first_being_ended());
            change(marks);
            (before, marks.visible, marks.first_being_ended() != being_ended)
        };
        if after.offset == before.offset {
            return;
        }
        publish_bounds(&self.log.borrow(), &self.stats);
        let mut waiting = self.unacknowledged.borrow_mut();
        while let Some((_, appended, receipt)) = waiting.pop_front_if(|it| it.0 <= after.offset) {
            receipt.settle(Ok(appended));
        }
        match has_ended_one {
            // A marker's few bytes may show any amount to readers of what is committed.
            true => self.watchers.borrow_mut().wake_all(),
            false => self.watchers.borrow_mut().count(after.position - before.position),
        }
    }
}

fn count_segments(log: &Log, stats: &PartitionStats) {
    stats.segments.set(log.closed.len() as u64 + 1);
    stats.size_bytes.set(log.size_bytes());
}

impl Space {
    /// Cutting a file frees all but its last block.
    pub fn trimmed(size: Position) -> Self {
        let reserved = u64::from(size).next_multiple_of(crate::disk::BLOCK as u64);
        Self { reserved, trimmed_at: size }
    }
}
