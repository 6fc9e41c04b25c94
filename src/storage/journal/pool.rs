//! Which of the journal's files is in use, which hold frames that are still needed, and which
//! hold old frames that must be wiped. Nothing here does I/O.

use std::collections::VecDeque;
use std::rc::Rc;

use tokio::time::Instant;

use crate::disk::File;

/// A file by its number. It need not exist yet.
#[derive(Clone, Copy)]
pub struct Slot {
    pub number: u64,
    /// When the records in it must go, if it has any.
    pub wipe_at: Option<Instant>,
    /// Its name is durable, and the checkpoint lists it.
    pub is_recorded: bool,
}

impl Slot {
    fn is_overdue(&self, now: Instant) -> bool {
        self.wipe_at.is_some_and(|deadline| deadline <= now)
    }
}

pub struct Open {
    pub slot: Slot,
    pub file: Rc<File>,
    pub used: u64,
}

#[derive(Default)]
pub struct Pool {
    pub current: Option<Open>,
    pub spare: Option<Open>,
    /// Each with the sequence that follows its last frame, oldest first.
    pub full: VecDeque<(Slot, u64)>,
    /// The last is taken first, so the journal grows only when it must.
    pub free: Vec<Slot>,
    /// Free once they have been wiped.
    pub stale: Vec<Slot>,
}

impl Pool {
    pub fn retire_current_if(&mut self, next_sequence: u64, test: impl FnOnce(&mut Open) -> bool) {
        self.full.extend(self.current.take_if(test).map(|open| (open.slot, next_sequence)));
    }

    /// Frees the files whose frames all lie below `sequence`.
    pub fn release(&mut self, sequence: u64, now: Instant) {
        while let Some((slot, _)) = self.full.pop_front_if(|(_, end)| *end <= sequence) {
            if slot.is_overdue(now) { self.stale.push(slot) } else { self.free.push(slot) }
        }
    }

    /// Starts every overdue file on its way to being wiped.
    pub fn retire_overdue(&mut self, next_sequence: u64, now: Instant) {
        self.retire_current_if(next_sequence, |open| open.slot.is_overdue(now));
        self.stale.extend(self.spare.take_if(|open| open.slot.is_overdue(now)).map(|it| it.slot));
        self.stale.extend(self.free.extract_if(.., |slot| slot.is_overdue(now)));
    }
}
