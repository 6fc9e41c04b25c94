//! Reading from a segment file. A reader that comes back finds its place kept and its next bytes
//! on their way.

use std::rc::Rc;

use tokio::task::spawn_local;

use super::{Fetched, Limit};
use crate::format::batch::HEADER_BYTES;
use crate::format::{Offset, Position, index, names};
use crate::storage::log::IndexKind;
use crate::storage::scanner::{Expected, Extent, Flaw, Peeked, Scanner};
use crate::storage::{Partition, StorageError, Store};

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
        offset: Offset,
        limit: Limit,
    ) -> Result<Fetched, StorageError> {
        let mut fetched = Fetched { next: offset, ..Fetched::default() };
        let cursor = self.cursors.take(&(partition.id, offset));
        if cursor.is_none() && !self.make_room_to_read() {
            return Ok(fetched);
        }
        let base = partition.log.borrow().segment_of(offset).base;
        let mut scanner = match cursor.filter(|_| offset != base) {
            Some(cursor) => cursor.await.map_err(|_| StorageError::Closed)?,
            None => self.seek(partition, base, offset).await?,
        };
        loop {
            let (extent, before) = (partition.extent(base), fetched.bytes);
            let stop = gather(&mut scanner, extent, limit, &mut fetched);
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
                    return Err(scanner.damage(&path, flaw));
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
                Err(error) => return Err(error),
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
        Ok(match entry {
            Some((last, position)) => Scanner::new(position, Expected::Last(last)),
            None => Scanner::new(Position::START, Expected::Base(base)),
        })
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
        Ok(scanner.refill(&file, bytes, partition.extent(base).end, &self.env.memory.reads).await?)
    }

    /// Keeps the reader's place, and reads `bytes` ahead while memory is plentiful.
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
        let (store, key, partition) = (self.clone(), (partition.id, next), partition.clone());
        let cursor = spawn_local(async move {
            let (_turn, reads) = (store.files.turn_to_read().await, &store.env.memory.reads);
            if reads.used() > reads.limit() / 2 {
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
    limit: Limit,
    fetched: &mut Fetched,
) -> Result<Stop, Flaw> {
    loop {
        let header = match scanner.peek(extent)? {
            Peeked::Batch(header) => header,
            Peeked::Unread if fetched.bytes == 0 || fetched.bytes + HEADER_BYTES < limit.bytes => {
                return Ok(Stop::Needs(HEADER_BYTES));
            }
            Peeked::End if fetched.bytes == 0 => {
                return Err(Flaw("it ends before an offset in it"));
            }
            Peeked::Unread | Peeked::End => return Ok(Stop::Done),
        };
        let most =
            if fetched.bytes == 0 { limit.for_first_batch(header.size()) } else { limit.bytes };
        if header.last_offset() < fetched.next {
            scanner.skip(&header);
        } else if fetched.bytes + header.size() > most {
            return Ok(Stop::Done);
        } else if header.size() > scanner.ahead().len() {
            return Ok(Stop::Needs(header.size()));
        } else {
            scanner.accept(&header)?;
            fetched.bytes += header.size();
            fetched.records += header.record_count as u64;
            fetched.next = header.last_offset().next();
        }
    }
}
