//! Reads that start at the same offset take turns, and share what is large. So 64 consumers of one
//! 50 MB batch cause one read, and hold 50 MB among them until the slowest has been sent it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tokio::sync::{Mutex, MutexGuard, Notify};

use super::fetched::{Fetched, ReadKey, ReadQuery};
use crate::base::memory::Charge;

/// A smaller read saves little, and might give another consumer far less than it has asked for.
const SHARED_FROM_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct ReadSlots(RefCell<FxHashMap<ReadKey, Rc<ReadSlot>>>);

/// What the reads that start at one offset have in common.
#[derive(Default)]
pub struct ReadSlot {
    turn: Mutex<()>,
    /// It is weak, so sharing keeps nothing in memory.
    latest: RefCell<Weak<SharedRead>>,
    replaced: Notify,
}

struct SharedRead {
    fetched: Fetched,
    /// It is known to be one batch, since it is over the limit that it was read with.
    is_one_batch: bool,
    /// It is `None` if the pieces hold charges of their own.
    _charge: Option<Charge>,
}

/// One of a shared read's pieces, which keeps the whole of it alive.
struct Piece(Arc<SharedRead>, usize);

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.0.fetched.pieces[self.1]
    }
}

impl SharedRead {
    fn fetched(self: &Arc<Self>) -> Fetched {
        let piece = |index| Bytes::from_owner(Piece(self.clone(), index));
        let pieces = (0..self.fetched.pieces.len()).map(piece).collect();
        Fetched { pieces, aborted: Vec::new(), ..self.fetched }
    }
}

impl ReadSlots {
    pub fn of(&self, key: ReadKey) -> Rc<ReadSlot> {
        self.0.borrow_mut().entry(key).or_default().clone()
    }

    pub fn drop_unused(&self) {
        let mut slots = self.0.borrow_mut();
        slots.retain(|_, slot| {
            Rc::strong_count(slot) > 1 || slot.latest.borrow().strong_count() > 0
        });
        let len = slots.len();
        slots.shrink_to(4 * len);
    }
}

impl ReadSlot {
    /// Waits for the read, or the read ahead, that is under way. Whoever has the turn waits only
    /// for the disk, and never for memory.
    pub async fn turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    /// The batches that another consumer is still being sent, if they answer `query`.
    pub fn find(&self, ReadQuery { offsets, limit, .. }: &ReadQuery) -> Option<Fetched> {
        let shared = self.latest.borrow().upgrade()?;
        let Fetched { bytes, next, .. } = shared.fetched;
        let fits = bytes <= limit.bytes || (limit.at_least_one && shared.is_one_batch);
        (fits && next <= offsets.end).then(|| shared.fetched())
    }

    /// Waits until [`Self::find`] succeeds.
    pub async fn found(&self, query: &ReadQuery) -> Fetched {
        loop {
            match self.find(query) {
                Some(fetched) => return fetched,
                None => self.replaced.notified().await,
            }
        }
    }

    /// Offers what was read for `query` to others. The pieces that it gives back hold `charge`.
    pub fn share(&self, query: &ReadQuery, fetched: Fetched, charge: Option<Charge>) -> Fetched {
        let is_large = fetched.bytes >= SHARED_FROM_BYTES;
        if !is_large && charge.is_none() {
            return fetched;
        }
        let is_one_batch = fetched.bytes > query.limit.bytes;
        let shared = Arc::new(SharedRead { fetched, is_one_batch, _charge: charge });
        if is_large {
            self.latest.replace(Arc::downgrade(&shared));
            self.replaced.notify_waiters();
        }
        shared.fetched()
    }
}
