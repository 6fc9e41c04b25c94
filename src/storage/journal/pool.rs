//! The journal's files. They are filled in turn, made as needed up to a limit, and then recycled,
//! since overwriting a file is about twice as fast as extending one.
//!
//! ```text
//! free ──► spare ──► current ──► full ──(checkpoint)──► free
//!                                                  └──► stale ──(wipe)──► free
//! ```

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, interval_at, sleep};

use super::frame::{FRAME_OVERHEAD_BYTES, FrameBuilder, FrameHeader, MAX_FRAME_BYTES};
use crate::disk::{AlignedBuf, BLOCK, DiskError, File, Mode, SpacePriority, SyncPoint, Volume};
use crate::storage::tasks::RETRY_AFTER;
use crate::storage::{StorageError, layout};

const MAX_FILE_BYTES: u64 = 8 << 20;
/// With four files, half the journal can fill while a checkpoint frees the other half.
const MIN_FILES: u64 = 4;
const MAX_FILES: u64 = 4096;
/// From this size on, a partition's commit is faster straight to its segment.
pub const MAX_ENTRY_BYTES: usize = 128 << 10;
/// A file with less room than this counts as full, so that the largest entry always fits.
const MIN_ROOM_BYTES: usize = MAX_ENTRY_BYTES + BLOCK;
/// A file is wiped this long after it took a frame. Otherwise a record that retention has deleted
/// could live on in it.
const WIPE_AFTER: Duration = Duration::from_secs(240);
const CHECK_FOR_WIPES_EVERY: Duration = Duration::from_secs(60);
/// Small enough that a commit behind one step of a wipe is hardly delayed.
const WIPE_STEP_BYTES: usize = 128 << 10;

/// What the journal can offer the next commit.
#[derive(Clone, Copy)]
pub enum Room {
    /// A frame with up to this many bytes of entries.
    Bytes(usize),
    /// Nothing yet, but a file is being prepared or freed.
    Coming,
    /// Nothing for the time being, so commits should go straight to their segments.
    None,
}

/// One of the journal's files, by its number. It need not exist yet.
#[derive(Clone, Copy)]
struct Slot {
    number: u64,
    /// When the records in it must be wiped, if it has any.
    wipe_at: Option<Instant>,
    /// Its name is durable, and the checkpoint lists it.
    is_recorded: bool,
    /// The sequence number after that of its last frame.
    end_sequence: u64,
}

impl Slot {
    fn is_overdue(&self) -> bool {
        self.wipe_at.is_some_and(|deadline| deadline <= Instant::now())
    }
}

struct OpenFile {
    slot: Slot,
    file: Rc<File>,
    used: u64,
}

/// Every file is in one of these places, unless it is being prepared or wiped.
#[derive(Default)]
struct Slots {
    /// The last is taken first, so the journal grows only when it must.
    free: Vec<Slot>,
    spare: Option<OpenFile>,
    current: Option<OpenFile>,
    /// Files with frames that recovery would still need, oldest first.
    full: VecDeque<Slot>,
    /// Files that are free once they have been wiped.
    stale: Vec<Slot>,
}

pub struct FilePool {
    volume: Volume,
    shard: usize,
    file_bytes: u64,
    max_files: u64,
    slots: RefCell<Slots>,
    /// A write or a sync has failed. Recovery would not read past it, so no more frames are written.
    is_broken: Cell<bool>,
    /// The last try to prepare a file failed.
    cannot_grow: Cell<bool>,
    /// The last checkpoint failed, so full files stay full.
    cannot_release: Cell<bool>,
    spare_wanted: Notify,
    wipe_wanted: Notify,
    room_changed: Notify,
}

impl FilePool {
    /// Touches no file, since the last run's frames are needed until this run has begun.
    pub(super) fn new(volume: Volume, shard: usize, limit_bytes: u64) -> Self {
        let block = BLOCK as u64;
        let file_bytes = (limit_bytes / MIN_FILES).min(MAX_FILE_BYTES) / block * block;
        Self {
            volume,
            shard,
            file_bytes,
            max_files: (limit_bytes / file_bytes).min(MAX_FILES),
            slots: RefCell::default(),
            is_broken: Cell::new(false),
            cannot_grow: Cell::new(false),
            cannot_release: Cell::new(false),
            spare_wanted: Notify::new(),
            wipe_wanted: Notify::new(),
            room_changed: Notify::new(),
        }
    }

    /// Moves on to the spare file if the current one is full, and says what the next frame can hold.
    pub fn room(&self) -> Room {
        let left = |open: &OpenFile| (self.file_bytes - open.used) as usize;
        let mut slots = self.slots.borrow_mut();
        let filled = slots.current.take_if(|open| left(open) < MIN_ROOM_BYTES);
        slots.full.extend(filled.map(|open| open.slot));
        if slots.current.is_none() {
            slots.current = slots.spare.take();
        }
        if self.wants_spare(&slots) {
            self.spare_wanted.notify_one();
        }
        match &slots.current {
            _ if self.is_broken.get() => Room::None,
            Some(open) => Room::Bytes(left(open).min(MAX_FRAME_BYTES) - FRAME_OVERHEAD_BYTES),
            None if self.cannot_grow.get() || self.cannot_release.get() => Room::None,
            None => Room::Coming,
        }
    }

    /// Waits until [`room`](Self::room) may have a new answer.
    pub async fn room_changed(&self) {
        self.room_changed.notified().await;
    }

    /// Gives the file and the position for the frame with this `sequence`, which must fit the room.
    pub(super) fn allocate(&self, sequence: u64, bytes: u64) -> (Rc<File>, u64) {
        let mut slots = self.slots.borrow_mut();
        let current = slots.current.as_mut().expect("a frame is made only if there is room");
        current.used += bytes;
        assert!(current.used <= self.file_bytes, "a frame overruns its file");
        current.slot.end_sequence = sequence + 1;
        current.slot.wipe_at.get_or_insert_with(|| Instant::now() + WIPE_AFTER);
        (current.file.clone(), current.used - bytes)
    }

    /// Whether a checkpoint is needed, to keep room for appends.
    pub fn is_half_full(&self) -> bool {
        self.slots.borrow().full.len() as u64 >= self.max_files / 2
    }

    /// Whether some full file has only frames before `sequence`.
    pub(super) fn can_release(&self, sequence: u64) -> bool {
        self.slots.borrow().full.front().is_some_and(|slot| slot.end_sequence <= sequence)
    }

    /// Frees the files that have only frames before `sequence`.
    pub(super) fn release(&self, sequence: u64) {
        let Slots { full, free, stale, .. } = &mut *self.slots.borrow_mut();
        while let Some(slot) = full.pop_front_if(|slot| slot.end_sequence <= sequence) {
            if slot.is_overdue() { stale.push(slot) } else { free.push(slot) }
        }
    }

    /// Notes that a checkpoint has ended, and wakes all that waited for it. Says whether the one
    /// before it failed.
    pub fn checkpoint_ended(&self, has_failed: bool) -> bool {
        self.spare_wanted.notify_one();
        self.wipe_wanted.notify_one();
        self.room_changed.notify_one();
        self.cannot_release.replace(has_failed)
    }

    pub(super) fn is_broken(&self) -> bool {
        self.is_broken.get()
    }

    pub(super) fn give_up(&self, why: &dyn Display) {
        if !self.is_broken.replace(true) {
            tracing::error!("{why}; until a restart, each commit syncs its own segment");
        }
    }

    fn wants_spare(&self, slots: &Slots) -> bool {
        let is_needed = slots.current.as_ref().is_none_or(|open| open.used >= self.file_bytes / 2);
        is_needed && slots.spare.is_none() && !slots.free.is_empty() && !self.is_broken.get()
    }

    /// The task that keeps a spare file ready. `record` stores a file's number and length in the
    /// checkpoint before its first use, so that recovery notices if the file is lost.
    pub async fn supply(&self, record: impl AsyncFn(u64, u64) -> Result<(), StorageError>) {
        while let Err(error) = self.reclaim().await {
            self.do_without_spare(&error).await;
        }
        loop {
            while self.wants_spare(&self.slots.borrow()) {
                let Some(slot) = self.slots.borrow_mut().free.pop() else { break };
                match self.prepare(slot, &record).await {
                    Ok(spare) => {
                        self.slots.borrow_mut().spare = Some(spare);
                        self.cannot_grow.set(false);
                    }
                    Err(error) => {
                        self.slots.borrow_mut().free.push(slot);
                        self.do_without_spare(&error).await;
                    }
                }
                self.room_changed.notify_one();
            }
            self.spare_wanted.notified().await;
        }
    }

    /// Takes over the files of earlier runs, and removes those beyond the limit.
    async fn reclaim(&self) -> Result<(), StorageError> {
        let found = layout::journal_file_numbers(&self.volume, self.shard).await?;
        for number in found.iter().filter(|number| **number >= self.max_files) {
            self.volume.remove(&layout::journal_file(self.shard, *number)).await?;
        }
        let slot = |number| {
            let wipe_at = found.contains(&number).then(Instant::now);
            Slot { number, wipe_at, is_recorded: false, end_sequence: 0 }
        };
        self.slots.borrow_mut().free = (0..self.max_files).rev().map(slot).collect();
        Ok(())
    }

    async fn prepare(
        &self,
        slot: Slot,
        record: impl AsyncFn(u64, u64) -> Result<(), StorageError>,
    ) -> Result<OpenFile, StorageError> {
        let file = self.open(slot).await?;
        if !slot.is_recorded {
            file.sync(SyncPoint::JournalFile).await?;
            self.volume.sync_dir(layout::JOURNAL_DIR, SyncPoint::JournalName).await?;
            record(slot.number, self.file_bytes).await?;
        }
        Ok(OpenFile { slot: Slot { is_recorded: true, ..slot }, file: Rc::new(file), used: 0 })
    }

    async fn do_without_spare(&self, error: &StorageError) {
        if matches!(error, StorageError::Disk(error) if error.is_failed_sync()) {
            self.give_up(error);
        } else if !self.cannot_grow.replace(true) {
            tracing::warn!("{error}; small appends are slower until the journal can grow");
        }
        self.room_changed.notify_one();
        sleep(RETRY_AFTER).await;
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

    /// The task that overwrites the files whose records are overdue.
    pub async fn wipe_overdue(&self) {
        let mut checks = interval_at(Instant::now() + CHECK_FOR_WIPES_EVERY, CHECK_FOR_WIPES_EVERY);
        loop {
            tokio::select! {
                biased;
                _ = checks.tick() => self.retire_overdue(),
                () = self.wipe_wanted.notified() => {}
            }
            loop {
                self.spare_wanted.notify_one();
                let Some(mut slot) = self.slots.borrow_mut().stale.pop() else { break };
                match self.wipe(slot).await {
                    Ok(()) => slot.wipe_at = None,
                    Err(error) => tracing::warn!("old records stay in the journal: {error}"),
                }
                self.slots.borrow_mut().free.push(slot);
            }
        }
    }

    /// Starts every overdue file on its way to being wiped.
    fn retire_overdue(&self) {
        let Slots { free, spare, current, full, stale } = &mut *self.slots.borrow_mut();
        full.extend(current.take_if(|open| open.slot.is_overdue()).map(|open| open.slot));
        stale.extend(spare.take_if(|open| open.slot.is_overdue()).map(|open| open.slot));
        stale.extend(free.extract_if(.., |slot| slot.is_overdue()));
    }

    async fn wipe(&self, slot: Slot) -> Result<(), DiskError> {
        let file = self.open(slot).await?;
        let zeros = AlignedBuf::padded(&[0; WIPE_STEP_BYTES]);
        // Recovery would search all of a file that does not start with a frame.
        file.write(0, vec![FrameBuilder::new(FrameHeader::default()).finish()]).await?;
        for at in (BLOCK as u64..self.file_bytes).step_by(WIPE_STEP_BYTES) {
            let len = WIPE_STEP_BYTES.min((self.file_bytes - at) as usize);
            file.write(at, vec![zeros.slice(..len)]).await?;
        }
        file.sync(SyncPoint::JournalWipe).await
    }
}
