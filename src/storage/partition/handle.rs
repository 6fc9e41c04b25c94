//! The [`Partition`], which joins a log to the producers and readers that wait on it.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard, RwLock, oneshot};

use super::completion::{AppendCompletion, Appended};
use super::ready_set::{Subscribers, Subscription};
use super::slow_reads::SlowReads;
use super::state::{CheckRequest, State};
use super::status::{Bounds, PartitionStatus};
use crate::base::config::LogConfig;
use crate::base::metrics::PartitionStats;
use crate::base::{Offset, PartitionId, Position, Timestamp};
use crate::disk::{BLOCK, SpacePriority};
use crate::kafka::format::batch::Header;
use crate::kafka::format::epochs::LeaderEpochs;
use crate::kafka::format::names;
use crate::storage::log::{Log, LogState, ProducerList, TransactionGrant};
use crate::storage::segment::Segment;
use crate::storage::{ReadError, StorageError};

const RESTORE_OR_REPAIR: &str = "Stop the broker, and restore the file or run `sapwood repair`";

/// What the catalog says of a partition.
#[derive(Clone)]
pub struct PartitionSpec {
    pub id: PartitionId,
    pub topic_name: Arc<str>,
    pub epochs: LeaderEpochs,
    pub config: Arc<LogConfig>,
    pub stats: Arc<PartitionStats>,
    pub status: Arc<PartitionStatus>,
    /// Its topic is deleted, and it only waits to be removed.
    pub is_deleted: bool,
    /// Whether its appends may use the space that is kept back for a full disk.
    pub space_priority: SpacePriority,
}

impl PartitionSpec {
    /// The name of its directory, such as `orders-3`.
    pub fn name(&self) -> String {
        names::partition_dir(&self.topic_name, self.id.index)
    }
}

/// The disk space of the active segment's file.
#[derive(Clone, Copy)]
pub(super) struct FileSpace {
    /// Writes up to here cannot fail for want of room.
    pub reserved: u64,
    /// The segment's size when the file was last cut to it.
    pub trimmed_at: Position,
}

impl FileSpace {
    /// Cutting a file frees all of its reservation but the rest of its last block.
    pub fn trimmed(size: Position) -> Self {
        Self { reserved: u64::from(size).next_multiple_of(BLOCK as u64), trimmed_at: size }
    }
}

/// A partition's locks, in the order in which they are taken. An append needs at most the last.
#[derive(Default)]
pub(in crate::storage) struct Locks {
    /// Held from the decision that a pass of compaction is due until the pass ends.
    pub compaction: Mutex<()>,
    /// Held by retention, compaction or a backup while it works on the closed segments.
    pub maintenance: Mutex<()>,
    /// Shared by readers of the disk. Whoever removes or replaces closed segments holds it alone.
    pub closed_segments: RwLock<()>,
    /// Held by the partition's one [`Writer`](super::Writer).
    pub writer: Mutex<()>,
}

pub struct Partition {
    pub id: PartitionId,
    /// The name of its directory, which messages use too.
    pub name: String,
    pub epochs: LeaderEpochs,
    pub(in crate::storage) space_priority: SpacePriority,
    /// Picks its share of `segment.jitter.ms`, so that partitions do not all roll together.
    pub(in crate::storage) jitter_seed: u64,
    pub(in crate::storage) locks: Locks,
    pub(super) space: Cell<FileSpace>,
    log: RefCell<Log>,
    state: RefCell<State>,
    stats: Arc<PartitionStats>,
    status: Arc<PartitionStatus>,
    /// Appends in the order of their offsets, each to be acknowledged once the high watermark has
    /// reached the offset beside it.
    unacknowledged: RefCell<VecDeque<(Offset, Appended, AppendCompletion)>>,
    subscribers: RefCell<Subscribers>,
    /// Its `leader-epoch-checkpoint` may lack this run's epoch. A start leaves the file alone,
    /// since that epoch has no batches yet.
    pub(in crate::storage) has_old_epoch_file: Cell<bool>,
    /// The ticks of the shard's timer since the last append, or since it woke.
    pub(in crate::storage) idle_ticks: Cell<u16>,
    /// An append has had to wake it, so it waits longer before it rests again.
    pub(in crate::storage) lingers: Cell<bool>,
    /// A passing failure has been logged since the last append, so the next one is not.
    has_warned: Cell<bool>,
}

/// What requests may ask of a partition.
impl Partition {
    pub fn bounds(&self) -> Result<Bounds, StorageError> {
        self.state().check_online()?;
        Ok(Bounds::of(&self.log()))
    }

    /// Lets the producer's transaction append, until its marker.
    pub fn grant(&self, grant: TransactionGrant) {
        self.log_mut().grant(grant);
    }

    /// The epoch and the first offset of the producer's open transaction.
    pub fn open_transaction(&self, producer_id: i64) -> Option<(i16, Offset)> {
        self.log().head.transactions.of(producer_id).map(|open| (open.epoch, open.first))
    }

    /// The id of the producer whose open transaction is the oldest.
    pub fn oldest_open_producer(&self) -> Option<i64> {
        self.log().head.transactions.oldest_producer()
    }

    pub fn producers(&self) -> ProducerList {
        let head = &self.log().head;
        head.producers.describe(&head.transactions)
    }

    /// About when the broker appended the first readable record at or after `offset`, if there is
    /// one. The time lies in the future if the clock has gone back since the last append.
    pub fn appended_at(&self, offset: Offset) -> Option<Timestamp> {
        let Bounds { start, high_watermark, .. } = self.bounds().ok()?;
        let offset = Some(offset.max(start)).filter(|offset| *offset < high_watermark)?;
        self.log().timeline.appended_at(offset)
    }

    /// About how many records have been appended since `time`.
    pub fn records_since(&self, time: Timestamp) -> u64 {
        let log = self.log();
        let earlier = log.timeline.buckets().take_while(|bucket| bucket.midpoint() < time).last();
        (log.timeline.end() - earlier.map_or(log.start, |bucket| bucket.end)).max(0) as u64
    }

    /// Estimates the bytes that the records at `offsets` take, without reading them.
    pub fn bytes_in(&self, offsets: Range<Offset>) -> u64 {
        self.log().bytes_in(offsets)
    }

    /// The bytes of the part of the log that compaction has been through.
    pub fn compacted_bytes(&self) -> u64 {
        let log = self.log();
        let clean = log.closed.iter().take_while(|segment| segment.next <= log.clean_below);
        Segment::total_bytes(clean)
    }

    /// Whether an append that has failed, or is not yet durable, may still become visible.
    pub fn has_appends_in_doubt(&self) -> bool {
        self.log().marks().high_watermark().offset < self.log().end().offset
    }

    /// Waits for a pass of compaction to end, and keeps another from starting.
    pub async fn pause_compaction(&self) -> MutexGuard<'_, ()> {
        self.locks.compaction.lock().await
    }

    pub fn subscribe(&self, watcher: &Arc<Subscription>) {
        self.subscribers.borrow_mut().add(watcher);
    }
}

/// The log, and the changes to it that others must hear of.
impl Partition {
    pub(in crate::storage) fn new(spec: PartitionSpec, log: LogState, state: State) -> Self {
        let log = Log::new(spec.config.clone(), log);
        spec.status.publish_segments(&log);
        spec.status.publish_offsets(&log);
        Self {
            id: spec.id,
            name: spec.name(),
            epochs: spec.epochs,
            space_priority: spec.space_priority,
            jitter_seed: rustc_hash::FxBuildHasher.hash_one(spec.id),
            locks: Locks::default(),
            space: Cell::new(FileSpace::trimmed(log.end().position)),
            log: RefCell::new(log),
            state: RefCell::new(state),
            stats: spec.stats,
            status: spec.status,
            unacknowledged: RefCell::default(),
            subscribers: RefCell::default(),
            has_old_epoch_file: Cell::new(false),
            idle_ticks: Cell::new(0),
            lingers: Cell::new(false),
            has_warned: Cell::new(false),
        }
    }

    /// The borrow must end before the caller waits for anything, as must those of the next three.
    pub(in crate::storage) fn log(&self) -> Ref<'_, Log> {
        self.log.borrow()
    }

    pub(in crate::storage) fn log_mut(&self) -> RefMut<'_, Log> {
        self.log.borrow_mut()
    }

    pub(in crate::storage) fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    pub(in crate::storage) fn state_mut(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    pub(in crate::storage) fn slow_reads(&self) -> &SlowReads {
        &self.status.slow_reads
    }

    pub(in crate::storage) fn into_log(self) -> LogState {
        self.log.into_inner().into_state()
    }

    /// The path of a segment's file, from the data directory.
    pub(in crate::storage) fn path(&self, base: Offset, extension: &str) -> String {
        names::segment_path(&self.name, base, extension)
    }

    /// The path under which that file's replacement is written.
    pub(in crate::storage) fn cleaned_path(&self, base: Offset, extension: &str) -> String {
        names::cleaned(&self.path(base, extension))
    }

    /// Waits until the partition's files have been compared with the checkpoint. Fails if it is
    /// offline, which that may be the reason for.
    pub(in crate::storage) async fn checked(&self) -> Result<(), StorageError> {
        if let Some(answer) = self.request_check() {
            answer.await.unwrap_or(Err(StorageError::Closed))?;
        }
        self.state().check_online()
    }

    fn request_check(&self) -> Option<oneshot::Receiver<Result<(), StorageError>>> {
        let State::Unchecked(requests) = &*self.state() else { return None };
        let (answer, receiver) = oneshot::channel();
        // If the shard has stopped, the request is dropped, and the receiver says so.
        let _ = requests.send(CheckRequest { partition: self.id, answer });
        Some(receiver)
    }

    /// Gives the bounds, if a read may start at `offset`.
    pub(in crate::storage) fn check_offset(&self, offset: Offset) -> Result<Bounds, ReadError> {
        let bounds = self.bounds()?;
        let is_inside = (bounds.start..=self.log().end().offset).contains(&offset);
        if is_inside { Ok(bounds) } else { Err(ReadError::OutOfRange(offset)) }
    }

    /// Whether the active segment's file has disk space reserved up to `end`.
    pub(in crate::storage) fn has_space_to(&self, end: Position) -> bool {
        u64::from(end) <= self.space.get().reserved
    }

    /// Whether its files hold all that has been appended, and no padding.
    pub(in crate::storage) fn are_files_exact(&self) -> bool {
        let active = &self.log().head.active;
        self.space.get().trimmed_at == active.segment.size
            && active.pending_bytes() == 0
            && !self.has_old_epoch_file.get()
    }

    /// Counts a batch that has just been appended to the log.
    pub(in crate::storage) fn count_append(&self, header: &Header) {
        self.stats.ingress_bytes.add(header.size() as u64);
        self.stats.ingress_records.add(header.record_count as u64);
        self.status.grow(header.size() as u64, 0);
        self.idle_ticks.set(0);
        self.has_warned.set(false);
    }

    /// Frees what only appends need.
    pub(super) fn come_to_rest(&self) {
        self.state_mut().come_to_rest();
        self.lingers.set(false);
        self.log_mut().shrink();
        assert!(self.unacknowledged.take().is_empty(), "a durable append is unacknowledged");
    }

    pub(super) fn begin_waking(&self) {
        self.state_mut().begin_waking();
        self.idle_ticks.set(0);
    }

    /// Acknowledges an append once every offset before `next` is below the high watermark.
    pub(in crate::storage) fn acknowledge_at(
        &self,
        next: Offset,
        appended: Appended,
        completion: AppendCompletion,
    ) {
        if next <= self.log().marks().high_watermark().offset {
            return completion.complete(Ok(appended));
        }
        // A retry goes behind later appends. It waits a little longer, and the queue stays sorted.
        let mut waiting = self.unacknowledged.borrow_mut();
        let next = waiting.back().map_or(next, |(last, ..)| next.max(*last));
        waiting.push_back((next, appended, completion));
    }

    /// Applies a `transition` that may move the high watermark. This is where producers are
    /// acknowledged and waiting fetches are woken.
    pub(in crate::storage) fn advance(&self, transition: impl FnOnce(&mut Log)) {
        let mut log = self.log_mut();
        let before = log.marks().high_watermark();
        let was_being_ended = log.marks().first_being_ended();
        transition(&mut log);
        let after = log.marks().high_watermark();
        if after.offset == before.offset {
            return;
        }
        self.status.publish_offsets(&log);
        let mut waiting = self.unacknowledged.borrow_mut();
        while let Some((_, appended, completion)) =
            waiting.pop_front_if(|(next, ..)| *next <= after.offset)
        {
            completion.complete(Ok(appended));
        }
        if log.marks().first_being_ended() == was_being_ended {
            self.subscribers.borrow_mut().count(after.position - before.position);
        } else {
            // A marker can move the last stable offset far, so wake every waiting fetch.
            self.subscribers.borrow_mut().wake_all();
        }
    }

    /// Closes the active segment, whose files must be complete, and gives it.
    pub(in crate::storage) fn roll(&self) -> Segment {
        self.space.set(FileSpace::trimmed(Position::START));
        self.status.grow(0, 1);
        self.log_mut().roll()
    }

    /// Raises the log's start, which the caller has made durable.
    pub(in crate::storage) fn advance_start(&self, start: Offset) {
        self.log_mut().advance_start(start);
        self.status.publish_offsets(&self.log());
        self.subscribers.borrow_mut().wake_all();
    }

    /// Applies a `transition` that removes or replaces closed segments. The caller holds
    /// `locks.closed_segments` alone.
    pub(in crate::storage) fn change_closed(&self, transition: impl FnOnce(&mut Log)) {
        assert!(self.locks.closed_segments.try_read().is_err(), "readers were not shut out");
        transition(&mut self.log_mut());
        self.status.publish_segments(&self.log());
    }
}

/// Failures, each of which the operator is told of once.
impl Partition {
    /// Refuses appends until a write succeeds again. See [`State`].
    pub(super) fn stall(&self, cause: StorageError) {
        self.warn(&cause);
        self.state_mut().set_stall(Some(cause.clone()));
        self.refuse_unacknowledged(&cause);
    }

    /// Refuses appends until a restart.
    pub(in crate::storage) fn fail(&self, cause: StorageError) {
        if self.state().check_not_failed().is_ok() {
            let has_files = self.state().has_files();
            self.go_down(State::Failed { cause: cause.clone().into(), has_files }, &cause);
        }
    }

    /// Refuses appends and reads until a restart.
    pub(in crate::storage) fn take_offline(&self, cause: StorageError) {
        if !self.state().is_removed() {
            let has_files = self.state().has_files();
            self.go_down(State::Offline { cause: cause.clone().into(), has_files }, &cause);
            self.subscribers.borrow_mut().wake_all();
        }
    }

    fn go_down(&self, state: State, cause: &StorageError) {
        if !state.is_removed() {
            self.status.note_fault();
            let remedy = match cause {
                StorageError::Disk(error) if !error.is_missing() => "Check the disk, and restart",
                _ => RESTORE_OR_REPAIR,
            };
            tracing::error!("{} has failed: {cause}. {remedy}", self.name);
        }
        self.state.replace(state);
        self.refuse_unacknowledged(cause);
    }

    fn refuse_unacknowledged(&self, cause: &StorageError) {
        for (.., completion) in self.unacknowledged.take() {
            completion.complete(Err(cause.clone().into()));
        }
    }

    /// Logs a failure that may pass, unless one has been logged since the last append.
    pub(in crate::storage) fn warn(&self, error: &StorageError) {
        if self.state().check_not_failed().is_ok() && !self.has_warned.replace(true) {
            tracing::warn!("{}: {error}; trying again", self.name);
        }
    }

    /// Logs the first damage that is found. Only the reads that touch it fail.
    pub(in crate::storage) fn report_damage(&self, error: &StorageError) {
        if self.status.note_fault() {
            tracing::error!("part of {} cannot be read: {error}. {RESTORE_OR_REPAIR}", self.name);
        }
    }
}
