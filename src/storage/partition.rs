//! One partition on its shard: its log, its health, and who is waiting on it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::StorageError;
use super::log::{Log, Marks, Progress, RollReason, Segment};
use super::receipt::{Appended, Receipt};
use super::scanner::Extent;
use super::watch::{Watcher, Watchers};
use crate::config::LogConfig;
use crate::format::batch::Batch;
use crate::format::{Offset, Position, Timestamp, Uuid, names};
use crate::metrics::PartitionStats;

/// By topic id, so that nothing meant for a deleted topic reaches its namesake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: Uuid,
    pub index: i32,
}

/// What the catalog says of a partition.
#[derive(Clone)]
pub struct Spec {
    pub id: PartitionId,
    pub topic_name: Arc<str>,
    pub leader_epoch: i32,
    pub config: Arc<LogConfig>,
    pub stats: Arc<PartitionStats>,
}

/// The offsets that a consumer can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub start: Offset,
    pub high_watermark: Offset,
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

#[derive(Clone)]
pub(super) enum Health {
    Good,
    /// Appended bytes could not be written, for want of space or descriptors. It is tried again.
    Stalled(StorageError),
    /// A write or a sync failed. Only recovery can tell what the device holds.
    Fenced(StorageError),
    /// Recovery failed, so even the end of the log is unknown.
    Offline(StorageError),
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
    /// A failure has been logged, and nothing has succeeded since.
    pub complained: Cell<bool>,
}

pub struct Partition {
    pub(super) id: PartitionId,
    /// Its directory, and its name in messages.
    pub(super) name: String,
    pub(super) leader_epoch: i32,
    pub(super) stats: Arc<PartitionStats>,
    pub(super) jitter_seed: u64,
    pub(super) log: RefCell<Log>,
    pub(super) phase: Cell<Phase>,
    pub(super) space: Cell<Space>,
    pub(super) flags: Flags,
    pub(super) ticks_since_append: Cell<u8>,
    /// When the journal last dated one of its appends.
    pub(super) last_dated: Cell<Timestamp>,
    /// Batches that wait for the files or for memory, in order of arrival.
    pub(super) backlog: RefCell<VecDeque<(Batch, Receipt)>>,
    /// Held by whoever changes the files.
    pub(super) files: tokio::sync::Mutex<()>,
    health: RefCell<Health>,
    /// Appends to acknowledge, each once the high watermark has reached its offset.
    unacknowledged: RefCell<VecDeque<(Offset, Appended, Receipt)>>,
    watchers: RefCell<Watchers>,
}

impl Partition {
    pub(super) fn new(spec: Spec, closed: Vec<Segment>, progress: Progress, phase: Phase) -> Self {
        let log = Log::new(spec.config, closed, progress);
        spec.stats.segments.set(log.segments().count() as u64);
        spec.stats.size_bytes.set(log.size_bytes());
        Self {
            id: spec.id,
            name: names::partition_dir(&spec.topic_name, spec.id.index),
            leader_epoch: spec.leader_epoch,
            stats: spec.stats,
            jitter_seed: rustc_hash::FxBuildHasher.hash_one(spec.id),
            space: Cell::new(Space::trimmed(log.end().position)),
            log: RefCell::new(log),
            phase: Cell::new(phase),
            flags: Flags::default(),
            ticks_since_append: Cell::new(0),
            last_dated: Cell::new(Timestamp::NONE),
            backlog: RefCell::default(),
            files: tokio::sync::Mutex::default(),
            health: RefCell::new(Health::Good),
            unacknowledged: RefCell::default(),
            watchers: RefCell::default(),
        }
    }

    pub fn bounds(&self) -> Result<Bounds, StorageError> {
        if let Health::Offline(error) = &*self.health.borrow() {
            return Err(error.clone());
        }
        let log = self.log.borrow();
        Ok(Bounds { start: log.start(), high_watermark: log.marks.visible.offset })
    }

    /// The largest timestamp of any visible record.
    pub fn max_timestamp(&self) -> Timestamp {
        self.log.borrow().max_timestamps().map(|(_, max)| max).fold(Timestamp::NONE, Ord::max)
    }

    pub fn watch(&self, watcher: &Arc<Watcher>) {
        self.watchers.borrow_mut().add(watcher);
    }

    pub(super) fn path(&self, base: Offset, extension: &str) -> String {
        format!("{}/{}", self.name, names::segment_file(base, extension))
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
        Extent { end, largest_batch, leader_epoch: self.leader_epoch }
    }

    /// Whether its files hold all that has been appended, and nothing else.
    pub(super) fn is_settled(&self) -> bool {
        let log = self.log.borrow();
        self.space.get().trimmed_at == log.end().position && log.active.pending_bytes() == 0
    }

    /// Settles `receipt` once every offset before `next` is durable.
    pub(super) fn acknowledge_at(&self, next: Offset, appended: Appended, receipt: Receipt) {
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
        let (before, after) = {
            let marks = &mut self.log.borrow_mut().marks;
            let before = marks.visible;
            change(marks);
            (before, marks.visible)
        };
        if after.offset == before.offset {
            return;
        }
        let mut waiting = self.unacknowledged.borrow_mut();
        while let Some((_, appended, receipt)) = waiting.pop_front_if(|it| it.0 <= after.offset) {
            receipt.settle(Ok(appended));
        }
        self.watchers.borrow_mut().count(after.position - before.position);
    }

    /// `Err` unless appends are being taken.
    pub(super) fn check_appendable(&self) -> Result<(), StorageError> {
        match &*self.health.borrow() {
            Health::Good => Ok(()),
            Health::Stalled(it) | Health::Fenced(it) | Health::Offline(it) => Err(it.clone()),
        }
    }

    /// `Err` if the files must be left as they are.
    pub(super) fn check_unfenced(&self) -> Result<(), StorageError> {
        match &*self.health.borrow() {
            Health::Good | Health::Stalled(_) => Ok(()),
            Health::Fenced(error) | Health::Offline(error) => Err(error.clone()),
        }
    }

    pub(super) fn is_stalled(&self) -> bool {
        matches!(*self.health.borrow(), Health::Stalled(_))
    }

    /// Fails the waiting appends unless `health` is good. Nothing lifts a fence.
    pub(super) fn set_health(&self, health: Health) {
        if self.check_unfenced().is_err() {
            return;
        }
        match &health {
            Health::Good => {}
            Health::Stalled(error) => self.complain(error),
            Health::Fenced(error) | Health::Offline(error) => {
                self.stats.offline.set(1);
                tracing::error!(
                    "{} is fenced until a restart: {error}. Check the disk, or restore the file",
                    self.name
                );
            }
        }
        self.health.replace(health);
        if let Err(error) = self.check_appendable() {
            for (.., receipt) in self.unacknowledged.take() {
                receipt.settle(Err(error.clone().into()));
            }
        }
    }

    /// Logs a failure that may pass, once until something succeeds.
    pub(super) fn complain(&self, error: &StorageError) {
        if self.check_unfenced().is_ok() && !self.flags.complained.replace(true) {
            tracing::warn!("{}: {error}; trying again", self.name);
        }
    }

    /// Logs the first damage that is found. Only reads that touch it fail.
    pub(super) fn report_damage(&self, error: &StorageError) {
        if self.stats.offline.get() == 0 {
            self.stats.offline.set(1);
            tracing::error!("part of {} cannot be read: {error}. Restore the file", self.name);
        }
    }
}

impl Space {
    /// Cutting a file frees all but its last block.
    pub fn trimmed(size: Position) -> Self {
        let reserved = u64::from(size).next_multiple_of(crate::disk::BLOCK as u64);
        Self { reserved, trimmed_at: size }
    }
}
