//! The journal's files in use: filled in turn, made as needed up to a limit, and then recycled,
//! since overwriting is about twice as fast as extending.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::frame::{FRAME_OVERHEAD_BYTES, FrameBuilder, FrameHeader, Kind, MAX_FRAME_BYTES};
use super::pool::{Open, Pool, Slot};
use super::{Confirmation, JournalTail};
use crate::base::Timestamp;
use crate::disk::{AlignedBuf, BLOCK, DiskError, File, Mode, SpacePriority, SyncPoint, Volume};
use crate::storage::{StorageError, layout};

const MAX_FILE_BYTES: u64 = 8 << 20;
/// So that half the journal can fill while a checkpoint frees the other half.
const MIN_FILES: u64 = 4;
const MAX_FILES: u64 = 4096;
/// From this size on, a partition's commit is faster straight to its segment.
pub const MAX_ENTRY_BYTES: usize = 128 << 10;
/// A file with less room than this is left for the next.
const MIN_ROOM_BYTES: usize = MAX_ENTRY_BYTES + BLOCK;
/// A record that retention deletes must not live on in a recycled file.
const WIPE_AFTER: Duration = Duration::from_secs(240);
/// Small enough that a commit behind it is hardly delayed.
const WIPE_STEP_BYTES: usize = 128 << 10;

pub struct Journal {
    volume: Volume,
    shard: usize,
    id: u64,
    pub file_bytes: u64,
    max_files: u64,
    next_sequence: Cell<u64>,
    durable_below: Cell<u64>,
    confirmed_below: Cell<u64>,
    released_below: Cell<u64>,
    pool: RefCell<Pool>,
}

impl Journal {
    /// Touches no file, since the last run's frames are needed until this run has begun.
    pub fn new(volume: Volume, shard: usize, id: u64, limit_bytes: u64) -> Self {
        let file_bytes =
            (limit_bytes / MIN_FILES).min(MAX_FILE_BYTES) / BLOCK as u64 * BLOCK as u64;
        Self {
            volume,
            shard,
            id,
            file_bytes,
            max_files: (limit_bytes / file_bytes).min(MAX_FILES),
            next_sequence: Cell::new(0),
            durable_below: Cell::new(0),
            confirmed_below: Cell::new(0),
            released_below: Cell::new(0),
            pool: RefCell::default(),
        }
    }

    /// Takes over the files of earlier runs, and removes those beyond the limit.
    pub async fn reclaim(&self) -> Result<(), StorageError> {
        let found = layout::journal_files(&self.volume, self.shard).await?;
        for number in found.iter().filter(|number| **number >= self.max_files) {
            self.volume.remove(&layout::journal_file(self.shard, *number)).await?;
        }
        let slot = |number| Slot {
            number,
            wipe_at: found.contains(&number).then(Instant::now),
            is_recorded: false,
        };
        self.pool.borrow_mut().free = (0..self.max_files).rev().map(slot).collect();
        Ok(())
    }

    /// The place after the last frame that is known to be complete.
    pub fn durable_end(&self) -> JournalTail {
        JournalTail { journal_id: self.id, sequence: self.durable_below.get() }
    }

    /// The most bytes of entries that the next frame can have, if there can be one now.
    pub fn room(&self) -> Option<usize> {
        let pool = &mut *self.pool.borrow_mut();
        let left = |open: &Open| (self.file_bytes - open.used) as usize;
        pool.retire_current_if(self.next_sequence.get(), |open| left(open) < MIN_ROOM_BYTES);
        if pool.current.is_none() {
            pool.current = pool.spare.take();
        }
        Some(left(pool.current.as_ref()?).min(MAX_FRAME_BYTES) - FRAME_OVERHEAD_BYTES)
    }

    /// Starts the next frame, for entries that fit the [`room`](Self::room).
    pub fn frame(&self, time: Timestamp, entry_bytes: usize) -> FrameBuilder {
        FrameBuilder::new(FrameHeader { entry_bytes, ..self.next_header(Kind::Entries, time) })
    }

    /// The same for a confirmation.
    pub fn confirmation_frame(&self, time: Timestamp, confirmation: &Confirmation) -> FrameBuilder {
        let body = postcard::to_stdvec(confirmation)
            .expect("it holds nothing that postcard cannot encode");
        FrameBuilder::with_body(self.next_header(Kind::Confirmation, time), &body)
    }

    fn next_header(&self, kind: Kind, time: Timestamp) -> FrameHeader {
        FrameHeader {
            kind,
            journal_id: self.id,
            sequence: self.next_sequence.get(),
            durable_below: self.durable_below.get(),
            time,
            entry_bytes: 0,
        }
    }

    /// The frames that have become complete since the last call.
    pub fn take_unconfirmed(&self) -> Range<u64> {
        self.confirmed_below.replace(self.durable_below.get())..self.durable_below.get()
    }

    pub fn write(
        &self,
        frame: FrameBuilder,
    ) -> impl Future<Output = Result<(), DiskError>> + use<> {
        let (frame, mut pool) = (frame.finish(), self.pool.borrow_mut());
        let current = pool.current.as_mut().expect("there was room");
        let (file, at) = (current.file.clone(), current.used);
        current.used += frame.len() as u64;
        current.slot.wipe_at.get_or_insert_with(|| Instant::now() + WIPE_AFTER);
        self.next_sequence.update(|sequence| sequence + 1);
        async move { file.write_durably(at, vec![frame], SyncPoint::JournalFrame).await }
    }

    /// Notes that the oldest frame in flight is complete.
    pub fn complete(&self) {
        self.durable_below.update(|sequence| sequence + 1);
    }

    /// Whether a checkpoint is needed to keep room for appends.
    pub fn is_half_full(&self) -> bool {
        self.pool.borrow().full.len() as u64 >= self.max_files / 2
    }

    /// Whether a checkpoint with this `tail` would free nothing new.
    pub fn is_released_to(&self, tail: JournalTail) -> bool {
        let oldest_end = self.pool.borrow().full.front().map(|(_, end)| *end);
        self.released_below.get() == tail.sequence && oldest_end.is_none_or(|it| it > tail.sequence)
    }

    /// Frees the files that a checkpoint with this `tail` has made needless.
    pub fn release(&self, tail: JournalTail) {
        self.released_below.set(tail.sequence);
        self.pool.borrow_mut().release(tail.sequence, Instant::now());
    }

    /// Whether [`prepare_spare`](Self::prepare_spare) has work that it can do.
    pub fn wants_spare(&self) -> bool {
        let pool = self.pool.borrow();
        pool.spare.is_none()
            && pool.current.as_ref().is_none_or(|current| current.used >= self.file_bytes / 2)
            && !pool.free.is_empty()
    }

    /// `record` makes it durable that the file with this number is part of the journal.
    pub async fn prepare_spare(
        &self,
        record: impl AsyncFnOnce(u64) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        let Some(slot) = self.pool.borrow_mut().free.pop() else { return Ok(()) };
        let prepared = async {
            let file = self.open(slot).await?;
            if !slot.is_recorded {
                file.sync(SyncPoint::JournalFile).await?;
                self.volume.sync_dir(layout::JOURNAL_DIR, SyncPoint::JournalName).await?;
                record(slot.number).await?;
            }
            Ok(Open { slot: Slot { is_recorded: true, ..slot }, file: Rc::new(file), used: 0 })
        };
        let prepared = prepared.await.inspect_err(|_| self.pool.borrow_mut().free.push(slot));
        prepared.map(|spare| self.pool.borrow_mut().spare = Some(spare))
    }

    async fn open(&self, slot: Slot) -> Result<File, DiskError> {
        let path = layout::journal_file(self.shard, slot.number);
        let file = self.volume.open(&path, Mode::DIRECT.or_create()).await?;
        if file.opened_len() != self.file_bytes {
            file.reserve(0..self.file_bytes, SpacePriority::Ordinary).await?;
            file.set_len(self.file_bytes).await?;
        }
        Ok(file)
    }

    pub fn retire_overdue(&self) {
        self.pool.borrow_mut().retire_overdue(self.next_sequence.get(), Instant::now());
    }

    /// Overwrites one file whose old records are overdue. Says whether there was one.
    pub async fn wipe_one(&self) -> Result<bool, DiskError> {
        let Some(slot) = self.pool.borrow_mut().stale.pop() else { return Ok(false) };
        let wiped = async {
            let (file, zeros) = (self.open(slot).await?, AlignedBuf::padded(&[0; WIPE_STEP_BYTES]));
            // Recovery would search all of a file that does not start with a frame.
            file.write(0, vec![FrameBuilder::new(FrameHeader::default()).finish()]).await?;
            for at in (BLOCK as u64..self.file_bytes).step_by(WIPE_STEP_BYTES) {
                let len = WIPE_STEP_BYTES.min((self.file_bytes - at) as usize);
                file.write(at, vec![zeros.slice(..len)]).await?;
            }
            file.sync(SyncPoint::JournalWipe).await
        };
        let wiped = wiped.await;
        let wipe_at = slot.wipe_at.filter(|_| wiped.is_err());
        self.pool.borrow_mut().free.push(Slot { wipe_at, ..slot });
        wiped.map(|()| true)
    }
}
