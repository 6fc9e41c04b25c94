//! Reading from a segment file, for a consumer that is behind the tail.
//!
//! After each read, a *cursor* keeps the consumer's place and reads its next bytes ahead. A consumer
//! that comes back for the following offset needs no index, and often finds its batches in memory.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_local};

use super::fetched::{Fetched, ReadLimit};
use super::indexes::Indexes;
use super::throttle::ReadThrottle;
use crate::base::lru::LruCache;
use crate::base::{Offset, PartitionId};
use crate::kafka::format::batch::HEADER_BYTES;
use crate::kafka::format::check::Flaw;
use crate::kafka::format::{index, names};
use crate::storage::partition::{Files, Partition};
use crate::storage::segment::IndexKind;
use crate::storage::segment::scanner::{ExpectedOffset, Extent, Peeked, Scanner};
use crate::storage::{ReadError, StorageError, StoreEnv};

/// A smaller read costs the device about as much.
const MIN_READ_BYTES: usize = 32 << 10;
const MAX_CURSORS: usize = 4096;
const CURSORS_KEPT_FOR: Duration = Duration::from_secs(10);

/// What a cursor is good for: a read from the offset `next`, while its segment is unchanged.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CursorKey {
    partition: PartitionId,
    generation: u64,
    base: Offset,
    next: Offset,
}

impl CursorKey {
    fn of(partition: &Partition, next: Offset) -> Self {
        let log = partition.log();
        let base = log.segment_of(next).base;
        Self { partition: partition.id, generation: log.generation(), base, next }
    }
}

pub struct ColdReader {
    env: Rc<StoreEnv>,
    files: Rc<Files>,
    indexes: Rc<Indexes>,
    throttle: Rc<ReadThrottle>,
    /// Each is the task that reads ahead, and then gives back its scanner.
    cursors: LruCache<CursorKey, JoinHandle<Scanner>>,
}

impl ColdReader {
    pub fn new(
        env: Rc<StoreEnv>,
        files: Rc<Files>,
        indexes: Rc<Indexes>,
        throttle: Rc<ReadThrottle>,
    ) -> Self {
        Self { env, files, indexes, throttle, cursors: LruCache::new(MAX_CURSORS) }
    }

    pub async fn read(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offsets: Range<Offset>,
        limit: ReadLimit,
    ) -> Result<Fetched, ReadError> {
        let mut fetched = Fetched { next: offsets.start, ..Fetched::default() };
        let key_before = CursorKey::of(partition, offsets.start);
        let cursor = match self.cursors.take(&key_before) {
            Some(cursor) => cursor.await.ok(),
            None if self.make_room() => None,
            None => return Ok(fetched),
        };
        let _segments_stay = partition.locks.closed_segments.read().await;
        partition.check_offset(offsets.start)?;
        // Retention or compaction may have changed the segments during those waits.
        let key @ CursorKey { base, .. } = CursorKey::of(partition, offsets.start);
        let mut scanner = match cursor.filter(|_| key == key_before) {
            Some(cursor) => cursor,
            None => self.seek(partition, base, offsets.start).await?,
        };
        loop {
            let extent = partition.log().extent(base);
            let before = fetched.bytes;
            let gathered = gather(&mut scanner, extent, limit, offsets.end, &mut fetched);
            if fetched.bytes > before {
                fetched.pieces.push(scanner.behind(fetched.bytes - before));
            }
            let needed = match gathered {
                Ok(Some(needed)) => needed,
                Ok(None) => break,
                // The good batches go out. The next fetch starts at the damage, and reports it.
                Err(_) if fetched.bytes > 0 => break,
                Err(flaw) => {
                    partition.state().check_not_failed()?;
                    let path = self.env.volume.path(&partition.path(base, names::LOG));
                    return Err(scanner.damage(&path, flaw).into());
                }
            };
            let wanted = limit.bytes.saturating_sub(fetched.bytes);
            let _permit = self.files.read_permit().await;
            // A reader that was given memory keeps it until it has a batch to show for it.
            let only_swaps_buffers = fetched.bytes == 0 && scanner.is_loaded();
            if !only_swaps_buffers && !self.make_room() {
                break;
            }
            match self.refill(partition, base, &mut scanner, needed.max(wanted)).await {
                Ok(()) => {}
                Err(_) if fetched.bytes > 0 => break,
                Err(error) => return Err(error.into()),
            }
        }
        self.keep_cursor(partition, CursorKey { next: fetched.next, ..key }, scanner, limit.bytes);
        Ok(fetched)
    }

    /// Gives a scanner at, or shortly before, the batch that holds `offset`.
    async fn seek(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
        offset: Offset,
    ) -> Result<Scanner, StorageError> {
        let floor = |entries: &[u8]| index::offset_floor(entries, base, offset);
        if offset != base
            && let Some((last, at)) =
                self.indexes.search(partition, base, IndexKind::Offset, floor).await
        {
            return self.indexes.scanner(partition, base, at, ExpectedOffset::Last(last)).await;
        }
        self.indexes.scanner_from_start(partition, base).await
    }

    /// Reads `bytes` into the scanner. The caller holds a permit to read.
    async fn refill(
        &self,
        partition: &Partition,
        base: Offset,
        scanner: &mut Scanner,
        bytes: usize,
    ) -> Result<(), StorageError> {
        // One header more tells whether the following batch would fit, without another read.
        let bytes = (bytes + HEADER_BYTES).max(MIN_READ_BYTES);
        let file = self.files.log(partition, base).await?;
        let _room = self.throttle.room_at_device(bytes).await;
        let end = partition.log().extent(base).end;
        Ok(scanner.refill(&file, bytes, end, &self.env.memory.reads).await?)
    }

    /// Keeps the reader's place, and reads `bytes` ahead unless memory is nearly spent.
    fn keep_cursor(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        key: CursorKey,
        mut scanner: Scanner,
        bytes: usize,
    ) {
        let unread = partition.log().extent(key.base).end - scanner.position();
        if unread == 0 {
            return;
        }
        let reader = self.clone();
        let partition = partition.clone();
        let cursor = spawn_local(async move {
            let _segments_stay = partition.locks.closed_segments.read().await;
            let _permit = reader.files.read_permit().await;
            let budget = &reader.env.memory.reads;
            let is_current =
                partition.log().generation() == key.generation && !partition.state().is_removed();
            if !is_current || budget.used() > budget.limit() / 8 * 7 {
                scanner.unload();
            } else if scanner.ahead().len() < bytes.min(unread) {
                // A failure shows when the consumer gets there.
                let _ = reader.refill(&partition, key.base, &mut scanner, bytes).await;
            }
            scanner
        });
        self.cursors.put(key, cursor);
    }

    /// Drops cursors, and then indexes, until reads have memory again. Says whether they do.
    fn make_room(&self) -> bool {
        let budget = &self.env.memory.reads;
        while !budget.has_room() && (self.cursors.drop_oldest() || self.indexes.drop_oldest()) {}
        budget.has_room()
    }

    pub fn drop_unused(&self) {
        self.cursors.drop_older_than(CURSORS_KEPT_FOR);
    }
}

/// Checks the batches in the scanner's memory that belong in `fetched`, and counts them there. Gives
/// the bytes that must be read to go on, or `None` if `fetched` is complete.
fn gather(
    scanner: &mut Scanner,
    extent: Extent,
    limit: ReadLimit,
    end: Offset,
    fetched: &mut Fetched,
) -> Result<Option<usize>, Flaw> {
    loop {
        let header = match scanner.peek(extent)? {
            Peeked::Batch(header) if header.base_offset >= end => return Ok(None),
            Peeked::Batch(header) => header,
            Peeked::Unread if fetched.bytes == 0 || fetched.bytes + HEADER_BYTES < limit.bytes => {
                return Ok(Some(HEADER_BYTES));
            }
            Peeked::End if fetched.bytes == 0 => {
                // Only a gap that compaction has left may lie between here and the next segment.
                let next = scanner.gap_after(0).or(extent.offset_limit);
                fetched.next = next.filter(|next| *next > fetched.next).ok_or(Flaw::Missing)?;
                return Ok(None);
            }
            Peeked::Unread | Peeked::End => return Ok(None),
        };
        let most =
            if fetched.bytes == 0 { limit.for_first_batch(header.size()) } else { limit.bytes };
        let is_wanted = header.last_offset() >= fetched.next;
        if !is_wanted && !scanner.may_skip_after(header.size()) {
            scanner.skip(&header);
        } else if is_wanted && fetched.bytes + header.size() > most {
            return Ok(None);
        } else if header.size() > scanner.ahead().len() {
            return Ok(Some(header.size()));
        } else {
            scanner.accept(&header)?;
            if is_wanted {
                fetched.bytes += header.size();
                fetched.records += header.record_count as u64;
                fetched.next = header.last_offset().next();
            }
        }
    }
}
