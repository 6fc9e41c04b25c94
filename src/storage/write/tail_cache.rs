//! The memory of all of a shard's tails, and the write-behind that lets it be freed.
//!
//! A journaled batch is durable, but is not in its segment file yet, so its chunk of the tail is
//! *dirty*. It is written once its partition has gathered enough for a large write, or when its
//! memory is needed. A clean chunk stays for a while, for tailing consumers. The budget's limit moves
//! as other uses take and give back memory, and the cache follows it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::base::Offset;
use crate::base::memory::{Budget, Charge};
use crate::storage::StorageError;
use crate::storage::log::ChunkSpan;
use crate::storage::partition::{Files, Partition, Writer};
use crate::storage::tasks::{BACKGROUND, PartitionTasks, run_all};

/// A consumer that is further behind than this reads from disk.
const KEPT_FOR: Duration = Duration::from_secs(30);
const MAX_CHUNK_BYTES: usize = 64 << 10;
/// A smaller batch needs only some room in the budget, and may exceed the limit by its size.
const RESERVED_FROM_BYTES: usize = 1 << 20;
const WRITE_BEHIND_BYTES: usize = 256 << 10;
/// Write-behind stores this many pending index bytes. Fewer are left to the next checkpoint.
const STORE_INDEXES_FROM_BYTES: usize = 64 << 10;
/// How many of the oldest chunks one round of eviction writes.
const CHUNKS_PER_ROUND: usize = 64;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);

pub struct TailCache {
    budget: Arc<Budget>,
    files: Rc<Files>,
    /// The chunks of every tail, oldest first. A tail may have freed some of them already.
    chunks: RefCell<VecDeque<CachedChunk>>,
    writes: PartitionTasks,
    eviction_wanted: Notify,
}

struct CachedChunk {
    partition: Rc<Partition>,
    /// The base of the segment that was active when the chunk was taken.
    segment: Offset,
    span: ChunkSpan,
    since: Instant,
}

impl CachedChunk {
    /// Whether the tail still has it. A roll frees the tail, and so does a pause in appends.
    fn is_held(&self) -> bool {
        let log = self.partition.log();
        log.active().base == self.segment && log.tail().has_chunk(&self.span)
    }

    /// Whether the segment file lacks some of it, and can still be given it.
    fn is_dirty(&self) -> bool {
        let log = self.partition.log();
        self.is_held()
            && log.marks().written().position < self.span.end.min(log.end().position)
            && self.partition.state().check_not_failed().is_ok()
    }
}

impl TailCache {
    pub fn new(budget: Arc<Budget>, files: Rc<Files>) -> Self {
        let (chunks, writes, eviction_wanted) = Default::default();
        Self { budget, files, chunks, writes, eviction_wanted }
    }

    /// A chunk size at which the half-empty last chunks of this many awake `partitions` waste little.
    pub(super) fn chunk_bytes(&self, partitions: usize) -> usize {
        (self.budget.limit() / 4 / partitions.max(1)).min(MAX_CHUNK_BYTES)
    }

    /// Whether a batch of `bytes` may be copied into a tail now.
    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        if bytes < RESERVED_FROM_BYTES {
            self.budget.has_room()
        } else {
            self.budget.try_reserve(bytes).is_some()
        }
    }

    /// Waits until there is room for a batch of `bytes`. A large batch is given a
    /// reservation, which the caller holds until the batch is in its tail.
    pub(super) async fn make_room_for(&self, bytes: usize) -> Option<Charge> {
        // The limit may have fallen since the last chunk was taken.
        self.wake();
        if bytes < RESERVED_FROM_BYTES {
            self.budget.room().await;
            return None;
        }
        Some(self.budget.reserve(bytes).await)
    }

    /// Accounts for the chunk that the partition's tail has just taken, if it has taken one.
    pub(super) fn add(&self, partition: &Rc<Partition>, chunk: Option<ChunkSpan>) {
        let Some(span) = chunk else { return };
        partition.log_mut().charge_last_chunk(self.budget.charge(span.end - span.start));
        self.chunks.borrow_mut().push_back(CachedChunk {
            segment: partition.log().active().base,
            partition: partition.clone(),
            since: Instant::now(),
            span,
        });
        if self.is_crowded() {
            self.wake();
        }
    }

    /// The last quarter of the budget is kept for appends that arrive while old chunks are written.
    fn is_crowded(&self) -> bool {
        self.budget.used() > self.budget.limit() / 4 * 3
    }

    /// Starts a write to the partition's segment, if it has gathered enough for one.
    pub(super) fn write_behind(self: &Rc<Self>, partition: Rc<Partition>) {
        let submitted = partition.log().marks().submitted().position;
        if submitted - partition.log().marks().written().position >= WRITE_BEHIND_BYTES {
            let cache = self.clone();
            self.writes.spawn_if_idle(partition.id, async move {
                // The writer has stalled or failed the partition, if this fails.
                let _ = cache.write_out(&partition).await;
            });
        }
    }

    async fn write_out(&self, partition: &Partition) -> Result<(), StorageError> {
        let writer = Writer::lock(&self.files, partition).await?;
        writer.write().await?;
        writer.store_indexes_from(STORE_INDEXES_FROM_BYTES).await;
        Ok(())
    }

    /// Wakes the task that evicts chunks.
    pub fn wake(&self) {
        self.eviction_wanted.notify_one();
    }

    /// The task that evicts old chunks, and so keeps the tails inside their budget.
    pub async fn run(self: Rc<Self>) {
        loop {
            while self.evict_up_to_dirty() {
                let write = async |partition: Rc<Partition>| self.write_out(&partition).await;
                if run_all(BACKGROUND, self.oldest_dirty(), write).await.is_err() {
                    self.pass_over_stalled();
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
            self.eviction_wanted.notified().await;
        }
    }

    /// Drops the chunks that are due to go, oldest first. Says whether a dirty one has stopped it.
    fn evict_up_to_dirty(&self) -> bool {
        let mut chunks = self.chunks.borrow_mut();
        let now = Instant::now();
        while chunks.front().is_some_and(|old| self.is_crowded() || now - old.since > KEPT_FOR) {
            let Some(oldest) = chunks.pop_front_if(|oldest| !oldest.is_dirty()) else {
                return true;
            };
            if oldest.is_held() {
                oldest.partition.log_mut().evict_before(oldest.span.end);
            }
        }
        let len = chunks.len();
        if len < chunks.capacity() / 8 {
            chunks.shrink_to(2 * len);
        }
        false
    }

    /// The partitions that must be written before the oldest chunks can go.
    fn oldest_dirty(&self) -> Vec<Rc<Partition>> {
        let mut partitions = Vec::<Rc<Partition>>::new();
        for chunk in self.chunks.borrow().iter().take(CHUNKS_PER_ROUND) {
            if chunk.is_dirty() && !partitions.iter().any(|known| known.id == chunk.partition.id) {
                partitions.push(chunk.partition.clone());
            }
        }
        partitions
    }

    /// Sends the chunks of partitions that cannot be written to the back, so that others can go.
    fn pass_over_stalled(&self) {
        let mut chunks = self.chunks.borrow_mut();
        let stalled =
            chunks.iter().take_while(|old| old.partition.state().stall().is_some()).count();
        chunks.rotate_left(stalled);
    }
}
