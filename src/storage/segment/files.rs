//! The segment files that a shard has open. Segments may far outnumber descriptors.

use std::cell::RefCell;
use std::rc::Rc;

use hashlink::LruCache;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::base::{Offset, PartitionId};
use crate::disk::{DiskError, File, Mode, Volume};
use crate::kafka::format::names;
use crate::storage::Partition;

/// The most partitions that a shard writes, or reads, at one time.
const MAX_TURNS: usize = 32;
/// A writer may have a segment, an index and a directory open, and a reader one file.
const DESCRIPTORS_PER_TURN: usize = 4;

pub struct Files {
    pub volume: Volume,
    /// That of the running shard, which keys the trailers of its segments. Recovery writes none.
    pub journal_id: Option<u64>,
    open: RefCell<LruCache<(PartitionId, Offset), Rc<File>>>,
    /// A file that is in use stays open after the cache drops it, so use is limited too.
    /// Readers have turns of their own, and so never hold up a commit.
    writers: Semaphore,
    readers: Semaphore,
}

impl Files {
    pub fn new(volume: Volume, descriptors: usize) -> Self {
        let turns = (descriptors / 2 / DESCRIPTORS_PER_TURN).clamp(1, MAX_TURNS);
        let cached = descriptors.saturating_sub(turns * DESCRIPTORS_PER_TURN).max(1);
        Self {
            volume,
            journal_id: None,
            open: RefCell::new(LruCache::new(cached)),
            writers: Semaphore::new(turns),
            readers: Semaphore::new(turns),
        }
    }

    pub fn with_trailers(self, journal_id: u64) -> Self {
        Self { journal_id: Some(journal_id), ..self }
    }

    pub async fn turn_to_write(&self) -> SemaphorePermit<'_> {
        self.writers.acquire().await.expect("it is never closed")
    }

    pub async fn turn_to_read(&self) -> SemaphorePermit<'_> {
        self.readers.acquire().await.expect("it is never closed")
    }

    /// The `.log` file of the segment at `base`.
    pub async fn log(&self, partition: &Partition, base: Offset) -> Result<Rc<File>, DiskError> {
        self.open_log(partition, base, Mode::DIRECT).await
    }

    pub async fn open_log(
        &self,
        partition: &Partition,
        base: Offset,
        mode: Mode,
    ) -> Result<Rc<File>, DiskError> {
        if let Some(file) = self.open.borrow_mut().get(&(partition.id, base)) {
            return Ok(file.clone());
        }
        let file = Rc::new(self.volume.open(&partition.path(base, names::LOG), mode).await?);
        self.open.borrow_mut().insert((partition.id, base), file.clone());
        Ok(file)
    }

    pub fn close(&self, partition: &Partition, base: Offset) {
        self.open.borrow_mut().remove(&(partition.id, base));
    }
}
