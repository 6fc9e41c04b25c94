//! The segment files that a shard has open. Segments may far outnumber file descriptors, so the
//! files are kept in a cache, and only so many writers and readers work at one time.

use std::cell::RefCell;
use std::rc::Rc;

use hashlink::LruCache;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::handle::Partition;
use crate::base::{Offset, PartitionId};
use crate::disk::{DiskError, File, Mode, Volume};
use crate::kafka::format::names;
use crate::storage::StorageError;

/// The most partitions that a shard writes, or reads, at one time.
const MAX_PERMITS: usize = 32;
/// A writer may have a segment, an index and a directory open, and a reader one file.
const DESCRIPTORS_PER_PERMIT: usize = 4;

pub struct Files {
    pub volume: Volume,
    /// The id of the running shard's journal, which keys the trailers that end its writes.
    /// Recovery and repair have none, and write no trailers.
    pub(super) journal_id: Option<u64>,
    open: RefCell<LruCache<(PartitionId, Offset), Rc<File>>>,
    /// A file that is in use stays open after the cache drops it, so use is limited too. Readers
    /// have permits of their own, and so never hold up a commit.
    permits: usize,
    writers: Semaphore,
    readers: Semaphore,
}

impl Files {
    pub fn new(volume: Volume, descriptors: usize, journal_id: Option<u64>) -> Self {
        let permits = (descriptors / 2 / DESCRIPTORS_PER_PERMIT).clamp(1, MAX_PERMITS);
        let files = Self {
            volume,
            journal_id,
            open: RefCell::new(LruCache::new_unbounded()),
            permits,
            writers: Semaphore::new(permits),
            readers: Semaphore::new(permits),
        };
        files.limit_descriptors(descriptors);
        files
    }

    /// Resizes the cache, so that it and the files in use take at most this many descriptors.
    pub fn limit_descriptors(&self, descriptors: usize) {
        let cached = descriptors.saturating_sub(self.permits * DESCRIPTORS_PER_PERMIT).max(1);
        self.open.borrow_mut().set_capacity(cached);
    }

    pub(super) async fn write_permit(&self) -> SemaphorePermit<'_> {
        self.writers.acquire().await.expect("the semaphore is never closed")
    }

    /// To be held while a file is open for reading.
    pub async fn read_permit(&self) -> SemaphorePermit<'_> {
        self.readers.acquire().await.expect("the semaphore is never closed")
    }

    /// The `.log` file of the segment at `base`. Every read from disk comes here, so none is served
    /// before the partition's files have been compared with the checkpoint.
    pub async fn log(&self, partition: &Partition, base: Offset) -> Result<Rc<File>, StorageError> {
        partition.checked().await?;
        Ok(self.open_log(partition, base, Mode::DIRECT).await?)
    }

    pub(super) async fn open_log(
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
