//! The chunks of all of a shard's tails, oldest first, and the memory that they take.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::base::Offset;
use crate::base::memory::{Budget, Charge};
use crate::storage::Partition;
use crate::storage::log::ChunkSpan;

/// A consumer that is further behind than this reads from disk.
const KEPT_FOR: Duration = Duration::from_secs(30);
const MAX_CHUNK_BYTES: usize = 64 << 10;

pub struct TailCache {
    pub budget: Arc<Budget>,
    chunks: RefCell<VecDeque<Cached>>,
}

/// The charge is here and not in the buffer, so a consumer that sits on a response holds up no
/// producer.
struct Cached {
    partition: Rc<Partition>,
    segment: Offset,
    span: ChunkSpan,
    since: Instant,
    _charge: Charge,
}

impl Cached {
    /// Whether the segment file lacks some of it, and can still be given it.
    fn is_dirty(&self) -> bool {
        let log = self.partition.log.borrow();
        log.active.segment.base == self.segment
            && log.marks.written.position < self.span.end.min(log.end().position)
            && self.partition.check_unfenced().is_ok()
    }
}

impl TailCache {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, chunks: RefCell::default() }
    }

    /// A chunk size at which the half-empty chunks of `partitions` tails waste little.
    pub fn chunk_bytes(&self, partitions: usize) -> usize {
        (self.budget.limit() / 4 / partitions.max(1)).min(MAX_CHUNK_BYTES)
    }

    /// Takes charge of a new chunk of the partition's active segment.
    pub fn add(&self, partition: &Rc<Partition>, span: ChunkSpan) {
        self.chunks.borrow_mut().push_back(Cached {
            segment: partition.log.borrow().active.segment.base,
            partition: partition.clone(),
            since: Instant::now(),
            _charge: self.budget.charge(span.end - span.start),
            span,
        });
    }

    /// The last quarter of the budget is for appends that arrive while old chunks are written.
    pub fn is_crowded(&self) -> bool {
        self.budget.used() > self.budget.limit() / 4 * 3
    }

    /// Drops the chunks that are due to go, up to the first dirty one. Says if it met one.
    pub fn evict(&self) -> bool {
        let (mut chunks, now) = (self.chunks.borrow_mut(), Instant::now());
        while chunks.front().is_some_and(|it| self.is_crowded() || now - it.since > KEPT_FOR) {
            let Some(oldest) = chunks.pop_front_if(|oldest| !oldest.is_dirty()) else {
                return true;
            };
            let mut log = oldest.partition.log.borrow_mut();
            if log.active.segment.base == oldest.segment {
                log.tail.evict_before(oldest.span.end);
            }
        }
        false
    }

    /// The partitions that must be written before the oldest `count` chunks can go.
    pub fn oldest_dirty(&self, count: usize) -> Vec<Rc<Partition>> {
        let mut partitions = Vec::<Rc<Partition>>::new();
        for chunk in self.chunks.borrow().iter().take(count).filter(|chunk| chunk.is_dirty()) {
            if !partitions.iter().any(|known| known.id == chunk.partition.id) {
                partitions.push(chunk.partition.clone());
            }
        }
        partitions
    }

    /// Sends the chunks of partitions that cannot be written to the back, so that others can go.
    pub fn pass_over_stalled(&self) {
        let mut chunks = self.chunks.borrow_mut();
        let stalled = chunks.iter().take_while(|chunk| chunk.partition.is_stalled()).count();
        chunks.rotate_left(stalled);
    }
}
