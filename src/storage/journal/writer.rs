//! The running shard's journal: numbering its frames, writing them, and tracking how far they are
//! complete, confirmed and released.

use std::cell::Cell;
use std::ops::Range;

use super::confirmation::Confirmation;
use super::frame::{FrameBuilder, FrameHeader, FrameKind, JournalPosition};
use super::pool::FilePool;
use crate::base::Timestamp;
use crate::disk::{DiskError, SyncPoint, Volume};

/// Its counters are sequence numbers of frames. The last two never pass `durable_below`, which
/// never passes `next_sequence`.
pub struct Journal {
    pub pool: FilePool,
    id: u64,
    next_sequence: Cell<u64>,
    /// Every frame before this has been written and synced.
    durable_below: Cell<u64>,
    /// A [`Confirmation`] covers every frame before this.
    confirmed_below: Cell<u64>,
    /// A checkpoint has made every frame before this needless.
    released_below: Cell<u64>,
}

impl Journal {
    pub fn new(volume: Volume, shard: usize, id: u64, limit_bytes: u64) -> Self {
        Self {
            pool: FilePool::new(volume, shard, limit_bytes),
            id,
            next_sequence: Cell::new(0),
            durable_below: Cell::new(0),
            confirmed_below: Cell::new(0),
            released_below: Cell::new(0),
        }
    }

    /// The place after the last frame that is known to be complete.
    pub fn durable_end(&self) -> JournalPosition {
        JournalPosition { journal_id: self.id, sequence: self.durable_below.get() }
    }

    /// Starts the next frame, for `entry_bytes` of entries that fit the [room](FilePool::room).
    pub fn entries_frame(&self, time: Timestamp, entry_bytes: usize) -> FrameBuilder {
        FrameBuilder::new(FrameHeader { entry_bytes, ..self.next_header(FrameKind::Entries, time) })
    }

    /// Makes the next frame, for a confirmation that fits the room.
    pub fn confirmation_frame(&self, time: Timestamp, confirmation: &Confirmation) -> FrameBuilder {
        let body = postcard::to_stdvec(confirmation).expect("postcard can encode a confirmation");
        FrameBuilder::with_body(self.next_header(FrameKind::Confirmation, time), &body)
    }

    fn next_header(&self, kind: FrameKind, time: Timestamp) -> FrameHeader {
        FrameHeader {
            kind,
            journal_id: self.id,
            sequence: self.next_sequence.get(),
            durable_below: self.durable_below.get(),
            time,
            entry_bytes: 0,
        }
    }

    /// Gives the frame its place, and returns the one write that makes it durable. The caller
    /// passes the results to [`complete`](Self::complete), in the order of the frames.
    pub fn write(
        &self,
        frame: FrameBuilder,
    ) -> impl Future<Output = Result<(), DiskError>> + use<> {
        let sequence = self.next_sequence.replace(self.next_sequence.get() + 1);
        assert_eq!(frame.sequence(), sequence, "frames are written out of order");
        let frame = frame.finish();
        let (file, at) = self.pool.allocate(sequence, frame.len() as u64);
        async move { file.write_durably(at, vec![frame], SyncPoint::JournalFrame).await }
    }

    /// Takes the result of the oldest write in flight. Says whether its frame counts: it does not
    /// after a failure of this or any earlier frame, since recovery would stop there.
    pub fn complete(&self, written: &Result<(), DiskError>) -> bool {
        assert!(self.durable_below.get() < self.next_sequence.get(), "no frame is in flight");
        if let Err(error) = written {
            self.pool.give_up(error);
        }
        let counts = !self.pool.is_broken();
        self.durable_below.update(|sequence| sequence + u64::from(counts));
        counts
    }

    /// The frames that have become complete since the last call, for the next confirmation.
    pub fn take_unconfirmed(&self) -> Range<u64> {
        self.confirmed_below.replace(self.durable_below.get())..self.durable_below.get()
    }

    /// Whether a checkpoint that covers the frames before `end` would free nothing new.
    pub fn is_released_to(&self, end: JournalPosition) -> bool {
        self.released_below.get() == end.sequence && !self.pool.can_release(end.sequence)
    }

    /// Frees the files that a durable checkpoint of the frames before `end` has made needless.
    pub fn release(&self, end: JournalPosition) {
        let released = self.released_below.replace(end.sequence);
        assert!((released..=self.durable_below.get()).contains(&end.sequence), "a stray release");
        self.pool.release(end.sequence);
    }
}
