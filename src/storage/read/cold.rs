//! Reading from a segment file, for a consumer that is behind the tail.
//!
//! A read takes from the disk what it will return, and hardly more, so nothing depends on there
//! being memory to keep the rest. For example, a consumer allows 1 MiB, and the batches have 600 KB
//! each. The offset index shows that the second does not fit, so the read ends just past its header.
//!
//! The consumer's next read is then made ahead of time, if [`Cursors`] has room to keep it.

use std::ops::Range;
use std::rc::Rc;

use tokio::task::spawn_local;

use super::cursors::{Cursors, Place};
use super::fetched::{Attempt, Backlog, Fetched, Origin, ReadKey, ReadLimit};
use super::gather::{Need, gather};
use super::indexes::Indexes;
use super::memory::ReadMemory;
use super::sharing::ReadSlots;
use super::throttle::ReadThrottle;
use crate::base::memory::Charge;
use crate::base::{Offset, Position};
use crate::disk::BLOCK;
use crate::kafka::format::batch::HEADER_BYTES;
use crate::kafka::format::names;
use crate::storage::partition::{Files, Partition};
use crate::storage::segment::Segment;
use crate::storage::segment::scanner::{ExpectedOffset, Extent, Gaps, Peeked, Scanner, Window};
use crate::storage::{ReadError, StorageError, StoreEnv};

/// The most that is read of a partition at once, but for one larger batch. A longer read is no
/// faster, and none of it can be sent or freed until all of it is done.
const MAX_READ_BYTES: usize = 16 << 20;
/// A smaller read costs the device about as much.
const MIN_READ_AHEAD_BYTES: usize = 32 << 10;
/// The most that a read may take in vain, as a part of its limit, to save a look at the index.
const SLACK_DIVISOR: usize = 16;
/// A consumer that starts in the middle of a segment may want only a few records. Nothing is read
/// ahead for it until it has made this many reads.
const READS_AFTER_A_SEEK: u8 = 6;

pub struct ColdReader {
    pub env: Rc<StoreEnv>,
    pub files: Rc<Files>,
    pub indexes: Rc<Indexes>,
    pub throttle: Rc<ReadThrottle>,
    pub cursors: Rc<Cursors>,
    pub memory: Rc<ReadMemory>,
    pub slots: Rc<ReadSlots>,
}

/// A read in progress in one segment. It lasts only while `closed_segments` is held.
struct Scan<'a> {
    partition: &'a Rc<Partition>,
    base: Offset,
    scanner: Scanner,
    /// No batch from this offset on is wanted.
    end: Offset,
    limit: ReadLimit,
    fetched: Fetched,
    /// How many reads have gone by on the way to the first batch that is wanted.
    probes: u32,
}

impl ColdReader {
    /// What a read from `offset` would find.
    pub fn backlog(&self, partition: &Partition, offset: Offset) -> Backlog {
        let place = self.cursors.place(ReadKey::of(partition, offset));
        let log = partition.log();
        let segment = log.segment_of(offset);
        let Segment { base, next, size, largest_batch, .. } = *segment;
        let place = place.filter(|place| place.base == base);
        let largest = largest_batch as usize;
        let estimate = || (log.bytes_in(offset..next) as usize).saturating_mul(2) + largest;
        let bytes = place.map_or_else(estimate, |place| size - place.at);
        let first = place.and_then(|place| place.next_batch_bytes);
        // Compaction may have left nothing in the rest of the segment. The read then goes on to a
        // later one, and needs room for a batch of that.
        let may_go_on = first.is_none() && segment.has_gaps();
        let later =
            log.segments_from(next).take_while(|_| may_go_on).find(|later| !later.is_empty());
        let later_batch = later.map_or(0, |later| later.largest_batch as usize);
        let bytes = bytes.min(size - Position::START).min(MAX_READ_BYTES.max(largest));
        Backlog {
            bytes: bytes.max(later_batch),
            first_batch: first.map_or(HEADER_BYTES..=largest.max(later_batch), |size| size..=size),
            spare_memory: self.memory.spare(),
        }
    }

    /// The caller has the turn at `offsets.start`.
    pub async fn read(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offsets: Range<Offset>,
        limit: ReadLimit,
        reservation: &mut Option<Charge>,
    ) -> Result<Attempt, ReadError> {
        let _segments_stay = partition.locks.closed_segments.read().await;
        partition.check_offset(offsets.start)?;
        let base = partition.log().segment_of(offsets.start).base;
        let cursor = self.cursors.take(ReadKey::of(partition, offsets.start));
        let (place, window) = match cursor.filter(|(place, _)| place.base == base) {
            Some(cursor) => cursor,
            None => (self.seek(partition, base, offsets.start).await, Window::default()),
        };
        let limit = limit.at_most(MAX_READ_BYTES);
        let mut scan = Scan::new(partition, place, window, offsets.clone(), limit);
        let lacking = match self.fill(&mut scan, place.next_batch_bytes, reservation).await {
            Ok(lacking) => lacking.filter(|_| scan.fetched.bytes == 0),
            // The good batches go out. The next fetch starts at the failure, and reports it.
            Err(_) if scan.fetched.bytes > 0 => None,
            Err(error) => return Err(error.into()),
        };

        let stop = scan.place(place, offsets.start);
        let Scan { scanner, mut fetched, .. } = scan;
        let position = Position(stop.at.0 - fetched.bytes as u32);
        fetched.origin = Some(Origin::of(partition, base, position));
        let has_stopped_first = self.keep_cursor(partition, fetched.next, stop, scanner);
        if has_stopped_first && fetched.bytes > 0 && stop.reads_until_ahead == 0 {
            self.start_reading_ahead(partition, fetched.next..offsets.end, limit);
        }
        Ok(lacking.map_or(Attempt::Read(fetched), Attempt::Lacks))
    }

    /// Gives a place at, or shortly before, the batch that holds `offset`.
    async fn seek(&self, partition: &Rc<Partition>, base: Offset, offset: Offset) -> Place {
        if offset == base {
            return Place::start_of(base);
        }
        let start = Place { reads_until_ahead: READS_AFTER_A_SEEK, ..Place::start_of(base) };
        // Without its index, a search starts at the segment's first batch, and is only slower.
        let indexed = self.indexes.last_batch(partition, base, |last, _| last <= offset).await;
        match indexed.inspect_err(|error| partition.warn(error)) {
            Ok(Some((last, at))) => Place { at, expected: ExpectedOffset::Last(last), ..start },
            Ok(None) | Err(_) => start,
        }
    }

    /// Reads until the scan has all its batches, or gives the memory that it lacks to go on.
    async fn fill(
        &self,
        scan: &mut Scan<'_>,
        mut first_batch_bytes: Option<usize>,
        reservation: &mut Option<Charge>,
    ) -> Result<Option<usize>, StorageError> {
        loop {
            let Some(mut need) = self.gather(scan).await? else { return Ok(None) };
            if let Some(size) = first_batch_bytes.take().filter(|_| scan.fetched.bytes == 0) {
                if size > scan.limit.for_first_batch(size) {
                    return Ok(None);
                }
                need = Need::Batch(size);
            }
            if scan.fetched.bytes > 0 {
                *reservation = None;
            }
            // A lack of memory lowers the limit, but not so far that the batch is read in vain.
            let least = scan.fetched.bytes + need.bytes().max(ReadLimit::SMALL_BYTES);
            let share = scan.fetched.bytes + ReadLimit::share_of(self.memory.spare());
            scan.limit = scan.limit.at_most(share.max(least));
            let (bytes, charge) = loop {
                let bytes = self.bytes_to_read(scan, need).await;
                let memory = scan.scanner.memory_to_refill(bytes, scan.extent().end);
                match self.memory.take(memory, reservation) {
                    Some(charge) => break (bytes, charge),
                    None if scan.fetched.bytes > 0 || scan.limit.bytes <= least => {
                        return Ok(Some(memory));
                    }
                    None => scan.limit = scan.limit.at_most(least),
                }
            };
            scan.probes += u32::from(scan.is_seeking(need));
            self.refill(scan, bytes, charge).await?;
        }
    }

    async fn gather(&self, scan: &mut Scan<'_>) -> Result<Option<Need>, StorageError> {
        let Scan { partition, base, .. } = *scan;
        if partition.log().segment_of(base).has_gaps() {
            // The scanner may step over a batch of which it has only the header.
            let at = scan.scanner.position();
            let reach = at + scan.scanner.ahead().len() + scan.extent().largest_batch;
            scan.scanner.set_gaps(self.indexes.gaps(partition, base, at..=reach).await?);
        }
        let extent = scan.extent();
        gather(&mut scan.scanner, extent, scan.limit, scan.end, &mut scan.fetched).or_else(|flaw| {
            partition.state().check_not_failed()?;
            let path = self.env.volume.path(&partition.path(base, names::LOG));
            Err(scan.scanner.damage(&path, flaw))
        })
    }

    /// How much to read from the scanner's position: the batches that will fit, and one header more,
    /// which tells whether the following batch would.
    async fn bytes_to_read(&self, scan: &Scan<'_>, need: Need) -> usize {
        let Scan { partition, base, end, .. } = *scan;
        let at = scan.scanner.position();
        let extent = scan.extent();
        let room = scan.limit.bytes.saturating_sub(scan.fetched.bytes);
        let slack = scan.limit.bytes / SLACK_DIVISOR;
        // Reads are whole blocks, so the index cannot save less than one or two.
        let is_small = |bytes| bytes <= slack.max(2 * BLOCK);
        if scan.is_seeking(need) {
            // The batch is usually in the next block. The steps grow in case the index is sparse.
            let step = BLOCK << scan.probes.min(4);
            return step + HEADER_BYTES + if is_small(extent.largest_batch) { room } else { 0 };
        }
        let is_cut_by_size = at + room < extent.end && !is_small(extent.largest_batch);
        let is_cut_by_offset = end < partition.log().segment_of(base).next;
        let mut fitting = room;
        if !is_small(room) && (is_cut_by_size || is_cut_by_offset) {
            let is_reached = |last, position| position <= at + room && last < end;
            if let Ok(indexed) = self.indexes.last_batch(partition, base, is_reached).await {
                // The batches that start within one interval of an entry have none of their own.
                // There are seldom any where batches are longer than that.
                let interval = partition.log().config().index_interval_bytes;
                let unindexed = if need.bytes() > interval { 0 } else { interval.min(slack) };
                fitting = room.min(indexed.map_or(0, |(_, position)| position - at) + unindexed);
            }
        }
        fitting.max(need.bytes()) + HEADER_BYTES
    }

    async fn refill(
        &self,
        scan: &mut Scan<'_>,
        bytes: usize,
        charge: Charge,
    ) -> Result<(), StorageError> {
        // The charge is for the file as it is now, and an active segment grows during the waits.
        let end = scan.extent().end;
        let _permit = self.files.read_permit().await;
        let file = self.files.log(scan.partition, scan.base).await?;
        let _room = self.throttle.room_at_device(bytes).await;
        Ok(scan.scanner.refill(&file, bytes, end, charge).await?)
    }

    /// Keeps the place of a consumer that will want `next`, unless it will find that in the tail.
    /// Says whether that has made a new cursor.
    fn keep_cursor(
        &self,
        partition: &Partition,
        next: Offset,
        mut place: Place,
        scanner: Scanner,
    ) -> bool {
        let mut window = scanner.into_window();
        let log = partition.log();
        let base = log.segment_of(next).base;
        if base != place.base {
            place = Place { reads_until_ahead: place.reads_until_ahead, ..Place::start_of(base) };
            window = Window::default();
        }
        let has_caught_up = next >= log.marks().high_watermark().offset
            || (base == log.active().base && log.tail().holds(place.at));
        !has_caught_up && self.cursors.put(ReadKey::of(partition, next), place, window)
    }

    fn start_reading_ahead(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        offsets: Range<Offset>,
        limit: ReadLimit,
    ) {
        let key = ReadKey::of(partition, offsets.start);
        let reader = self.clone();
        let partition = partition.clone();
        spawn_local(async move {
            let slot = reader.slots.of(key);
            let _turn = slot.turn().await;
            let _segments_stay = partition.locks.closed_segments.read().await;
            let is_current = ReadKey::of(&partition, key.offset) == key
                && partition.check_offset(key.offset).is_ok();
            if is_current && !offsets.is_empty() {
                reader.read_ahead(&partition, key, offsets, limit).await;
            }
        });
    }

    /// Reads what a read of `offsets` with this `limit` will need, into the cursor at `key`.
    async fn read_ahead(
        &self,
        partition: &Rc<Partition>,
        key: ReadKey,
        offsets: Range<Offset>,
        limit: ReadLimit,
    ) -> Option<()> {
        // There is no cursor if the consumer has been quicker than this task.
        let place = self.cursors.place(key)?;
        let window = self.cursors.window(key).unwrap_or_default();
        let mut scan = Scan::new(partition, place, window, offsets, limit);
        let need = place.next_batch_bytes.map_or(Need::Header, Need::Batch);
        let bytes = self.bytes_to_read(&scan, need).await;
        let end = scan.extent().end;
        if scan.scanner.ahead().len() >= bytes.min(end - place.at) {
            return None;
        }
        let bytes = bytes.max(MIN_READ_AHEAD_BYTES);
        let charge =
            self.cursors.begin_reading_ahead(key, scan.scanner.memory_to_refill(bytes, end))?;
        // A failure shows when the consumer gets there.
        let _ = self.refill(&mut scan, bytes, charge).await;
        self.cursors.finish_reading_ahead(key, scan.scanner.into_window());
        Some(())
    }
}

impl<'a> Scan<'a> {
    fn new(
        partition: &'a Rc<Partition>,
        Place { base, at, expected, .. }: Place,
        window: Window,
        Range { start, end }: Range<Offset>,
        limit: ReadLimit,
    ) -> Self {
        let scanner = Scanner::new(at, expected, Gaps::None, partition.epochs.clone());
        let scanner = scanner.with_window(window);
        Self {
            partition,
            base,
            scanner,
            end,
            limit,
            fetched: Fetched::nothing_at(start),
            probes: 0,
        }
    }

    fn extent(&self) -> Extent {
        self.partition.log().extent(self.base)
    }

    /// Whether the header that is needed may be that of a batch before the first that is wanted.
    fn is_seeking(&self, need: Need) -> bool {
        let is_there = matches!(self.scanner.expected(), ExpectedOffset::Base(next) if next >= self.fetched.next);
        matches!(need, Need::Header) && !is_there
    }

    /// Where the scan has stopped, given that it `began` there and wanted the offset `from`.
    fn place(&self, began: Place, from: Offset) -> Place {
        let Self { scanner, fetched, .. } = self;
        let next_batch_bytes = match scanner.peek(self.extent()) {
            Ok(Peeked::Batch(header)) if header.last_offset() >= fetched.next => {
                Some(header.size())
            }
            _ => began.next_batch_bytes.filter(|_| fetched.next == from),
        };
        Place {
            base: self.base,
            at: scanner.position(),
            expected: scanner.expected(),
            next_batch_bytes,
            reads_until_ahead: began.reads_until_ahead.saturating_sub((fetched.bytes > 0).into()),
        }
    }
}
