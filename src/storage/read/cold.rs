//! Reading from a segment file. A reader that comes back finds its place kept and its next bytes
//! on their way.

use std::ops::Range;
use std::rc::Rc;

use tokio::task::spawn_local;

use super::{Fetched, Limit};
use crate::base::Offset;
use crate::kafka::format::batch::HEADER_BYTES;
use crate::kafka::format::{index, names};
use crate::storage::segment::IndexKind;
use crate::storage::segment::scanner::{Expected, Extent, Flaw, Peeked, Scanner};
use crate::storage::{Partition, ReadError, StorageError, Store};

/// A smaller read costs the device about as much.
const MIN_READ_BYTES: usize = 32 << 10;

/// Why gathering stopped.
enum Stop {
    Done,
    Needs(usize),
}

impl Store {
    pub(super) async fn read_from_disk(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        Range { start: offset, end }: Range<Offset>,
        limit: Limit,
    ) -> Result<Fetched, ReadError> {
        let mut fetched = Fetched { next: offset, ..Fetched::default() };
        let place = || (partition.generation.get(), partition.log.borrow().segment_of(offset).base);
        let place_before = place();
        let cursor = match self.cursors.take(&(partition.id, place_before, offset)) {
            Some(cursor) => cursor.await.ok(),
            None if self.make_room_to_read() => None,
            None => return Ok(fetched),
        };
        let _files_stay = partition.closed_files.read().await;
        partition.bounds_around(offset)?;
        let (_, base) = place();
        let mut scanner = match cursor.filter(|_| place() == place_before) {
            Some(cursor) => cursor,
            None => self.seek(partition, base, offset).await?,
        };
        loop {
            let (extent, before) = (partition.extent(base), fetched.bytes);
            let stop = gather(&mut scanner, extent, (limit, end), &mut fetched);
            if fetched.bytes > before {
                fetched.pieces.push(scanner.behind(fetched.bytes - before));
            }
            let needed = match stop {
                Ok(Stop::Needs(bytes)) => bytes,
                // The next fetch starts at the damage, and reports it.
                Err(_) if fetched.bytes > 0 => break,
                Err(flaw) => {
                    partition.check_unfenced()?;
                    let path = self.env.volume.path(&partition.path(base, names::LOG));
                    return Err(scanner.damage(&path, flaw).into());
                }
                Ok(Stop::Done) => break,
            };
            let wanted = limit.bytes.saturating_sub(fetched.bytes);
            let _turn = self.files.turn_to_read().await;
            // A reader that was given memory keeps it until it has a batch to show for it.
            let only_swaps_buffers = fetched.bytes == 0 && scanner.is_loaded();
            if !only_swaps_buffers && !self.make_room_to_read() {
                break;
            }
            match self.refill(partition, base, &mut scanner, needed.max(wanted)).await {
                Ok(()) => {}
                Err(_) if fetched.bytes > 0 => break,
                Err(error) => return Err(error.into()),
            }
        }
        self.keep_cursor(partition, base, scanner, fetched.next, limit.bytes);
        Ok(fetched)
    }

    /// A scanner at or shortly before the batch that holds `offset`.
    async fn seek(
        &self,
        partition: &Rc<Partition>,
        base: Offset,
        offset: Offset,
    ) -> Result<Scanner, StorageError> {
        let floor = |entries: &[u8]| index::offset_floor(entries, base, offset);
        let entry = match offset == base {
            true => None,
            false => self.search_index(partition, base, IndexKind::Offset, floor).await?,
        };
        match entry {
            Some((last, at)) => self.scan(partition, base, (at, Expected::Last(last))).await,
            None => self.scan_from_start(partition, base).await,
        }
    }

    /// The caller holds a turn to read.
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
        let _room = self.priority.room_at_device(bytes).await;
        Ok(scanner.refill(&file, bytes, partition.extent(base).end, &self.env.memory.reads).await?)
    }

    /// Keeps the reader's place, and reads `bytes` ahead unless memory is nearly spent.
    fn keep_cursor(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        base: Offset,
        mut scanner: Scanner,
        next: Offset,
        bytes: usize,
    ) {
        let unread = partition.extent(base).end - scanner.position();
        if unread == 0 {
            return;
        }
        let (store, partition) = (self.clone(), partition.clone());
        let generation = partition.generation.get();
        let key = (partition.id, (generation, base), next);
        let cursor = spawn_local(async move {
            let _files_stay = partition.closed_files.read().await;
            let (_turn, reads) = (store.files.turn_to_read().await, &store.env.memory.reads);
            let is_current = partition.generation.get() == generation && !partition.is_removed();
            if !is_current || reads.used() > reads.limit() / 8 * 7 {
                scanner.unload();
            } else if scanner.ahead().len() < bytes.min(unread) {
                // A failure shows when the reader gets there.
                let _ = store.refill(&partition, base, &mut scanner, bytes).await;
            }
            scanner
        });
        self.cursors.put(key, cursor);
    }
}

/// Accepts the batches in memory that belong in `fetched`, and counts them there.
fn gather(
    scanner: &mut Scanner,
    extent: Extent,
    (limit, end): (Limit, Offset),
    fetched: &mut Fetched,
) -> Result<Stop, Flaw> {
    loop {
        let header = match scanner.peek(extent)? {
            Peeked::Batch(header) if header.base_offset >= end => return Ok(Stop::Done),
            Peeked::Batch(header) => header,
            Peeked::Unread if fetched.bytes == 0 || fetched.bytes + HEADER_BYTES < limit.bytes => {
                return Ok(Stop::Needs(HEADER_BYTES));
            }
            Peeked::End if fetched.bytes == 0 => {
                let next =
                    scanner.gap_after(0).or(extent.unlisted_to).filter(|next| *next > fetched.next);
                fetched.next = next.ok_or(Flaw("it ends before an offset in it"))?;
                return Ok(Stop::Done);
            }
            Peeked::Unread | Peeked::End => return Ok(Stop::Done),
        };
        let most =
            if fetched.bytes == 0 { limit.for_first_batch(header.size()) } else { limit.bytes };
        let is_wanted = header.last_offset() >= fetched.next;
        if !is_wanted && !scanner.may_skip_after(header.size()) {
            scanner.skip(&header);
        } else if is_wanted && fetched.bytes + header.size() > most {
            return Ok(Stop::Done);
        } else if header.size() > scanner.ahead().len() {
            return Ok(Stop::Needs(header.size()));
        } else if !is_wanted {
            scanner.accept(&header)?;
        } else {
            scanner.accept(&header)?;
            fetched.bytes += header.size();
            fetched.records += header.record_count as u64;
            fetched.next = header.last_offset().next();
        }
    }
}
