//! The journal's files in use: filled in turn, made as needed up to a limit, and then recycled,
//! since overwriting is about twice as fast as extending.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::JournalTail;
use super::frame::{FRAME_OVERHEAD_BYTES, FrameBuilder, FrameHeader, MAX_FRAME_BYTES};
use crate::disk::{BLOCK, DiskError, File, Mode, Volume};
use crate::format::Timestamp;
use crate::storage::{StorageError, layout};

const MAX_FILE_BYTES: u64 = 8 << 20;
/// So that half the journal can fill while a checkpoint frees the other half.
const MIN_FILES: u64 = 4;
/// From this size on, a partition's commit is faster straight to its segment.
pub const MAX_ENTRY_BYTES: usize = 128 << 10;
/// A file with less room than this is left for the next.
const MIN_ROOM_BYTES: usize = MAX_ENTRY_BYTES + BLOCK;

pub struct Journal {
    volume: Volume,
    shard: usize,
    id: u64,
    file_bytes: u64,
    max_files: u64,
    next_sequence: Cell<u64>,
    durable_below: Cell<u64>,
    released_below: Cell<u64>,
    files: RefCell<Files>,
}

#[derive(Default)]
struct Files {
    current: Option<Open>,
    spare: Option<Open>,
    /// Each with the sequence that follows its last frame, oldest first.
    full: VecDeque<(u64, u64)>,
    free: Vec<u64>,
    /// Files are numbered from 0, and this many exist.
    count: u64,
}

struct Open {
    number: u64,
    file: Rc<File>,
    used: u64,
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
            max_files: limit_bytes / file_bytes,
            next_sequence: Cell::new(0),
            durable_below: Cell::new(0),
            released_below: Cell::new(0),
            files: RefCell::default(),
        }
    }

    /// Takes over the files of earlier runs, and removes those beyond the limit.
    pub async fn reclaim(&self) -> Result<(), StorageError> {
        for (number, _) in layout::journal_files(&self.volume, self.shard).await? {
            if number >= self.max_files {
                self.volume.remove(&layout::journal_file(self.shard, number)).await?;
            }
        }
        Ok(())
    }

    /// The place after the last frame that is known to be complete.
    pub fn durable_end(&self) -> JournalTail {
        JournalTail { journal_id: self.id, sequence: self.durable_below.get() }
    }

    /// The most bytes of entries that the next frame can have, if there can be one now.
    pub fn room(&self) -> Option<usize> {
        let files = &mut *self.files.borrow_mut();
        let left = |open: &Open| (self.file_bytes - open.used) as usize;
        if let Some(full) = files.current.take_if(|current| left(current) < MIN_ROOM_BYTES) {
            files.full.push_back((full.number, self.next_sequence.get()));
        }
        if files.current.is_none() {
            files.current = files.spare.take();
        }
        Some(left(files.current.as_ref()?).min(MAX_FRAME_BYTES) - FRAME_OVERHEAD_BYTES)
    }

    /// Starts the next frame, for entries that fit the [`room`](Self::room).
    pub fn frame(&self, time: Timestamp, entry_bytes: usize) -> FrameBuilder {
        FrameBuilder::new(FrameHeader {
            journal_id: self.id,
            sequence: self.next_sequence.get(),
            durable_below: self.durable_below.get(),
            time,
            entry_bytes,
        })
    }

    pub fn write(
        &self,
        frame: FrameBuilder,
    ) -> impl Future<Output = Result<(), DiskError>> + use<> {
        let (frame, mut files) = (frame.finish(), self.files.borrow_mut());
        let current = files.current.as_mut().expect("there was room");
        let (file, at) = (current.file.clone(), current.used);
        current.used += frame.len() as u64;
        self.next_sequence.update(|sequence| sequence + 1);
        async move { file.write_durably(at, vec![frame]).await }
    }

    /// Notes that the oldest frame in flight is complete.
    pub fn confirm(&self) {
        self.durable_below.update(|sequence| sequence + 1);
    }

    /// Whether a checkpoint is needed to keep room for appends.
    pub fn is_half_full(&self) -> bool {
        self.files.borrow().full.len() as u64 >= self.max_files / 2
    }

    /// Whether a checkpoint with this `tail` would free nothing new.
    pub fn is_released_to(&self, tail: JournalTail) -> bool {
        let oldest_end = self.files.borrow().full.front().map(|(_, end)| *end);
        self.released_below.get() == tail.sequence && oldest_end.is_none_or(|it| it > tail.sequence)
    }

    /// Frees the files that a checkpoint with this `tail` has made needless.
    pub fn release(&self, tail: JournalTail) {
        self.released_below.set(tail.sequence);
        let files = &mut *self.files.borrow_mut();
        while let Some((number, _)) = files.full.pop_front_if(|(_, end)| *end <= tail.sequence) {
            files.free.push(number);
        }
    }

    /// Whether [`prepare_spare`](Self::prepare_spare) has work that it can do.
    pub fn wants_spare(&self) -> bool {
        let files = self.files.borrow();
        files.spare.is_none()
            && files.current.as_ref().is_none_or(|current| current.used >= self.file_bytes / 2)
            && (!files.free.is_empty() || files.count < self.max_files)
    }

    pub async fn prepare_spare(&self) -> Result<(), DiskError> {
        let (number, is_new) = {
            let files = self.files.borrow();
            files.free.last().map_or((files.count, true), |number| (*number, false))
        };
        let path = layout::journal_file(self.shard, number);
        let file = self.volume.open(&path, Mode::DIRECT.or_create()).await?;
        if file.opened_len() != self.file_bytes {
            file.reserve(0..self.file_bytes).await?;
            file.set_len(self.file_bytes).await?;
        }
        // Also for a file that was found: the run that made it may have died before its syncs.
        if is_new || file.opened_len() != self.file_bytes {
            file.sync().await?;
            self.volume.sync_dir(layout::JOURNAL_DIR).await?;
        }
        let files = &mut *self.files.borrow_mut();
        files.free.retain(|free| *free != number);
        files.count += u64::from(is_new);
        files.spare = Some(Open { number, file: Rc::new(file), used: 0 });
        Ok(())
    }
}
