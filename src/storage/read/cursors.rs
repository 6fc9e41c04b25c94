//! Where each consumer of a backlog has stopped, and the bytes that have been read beyond that.
//!
//! A consumer that comes back for the following offset needs no index, and often finds its batches
//! in memory. A *place* is small, and is kept for long. A *window* of bytes is kept only while there
//! is room, and a new one never evicts another: a consumer takes its partitions in turn, so each
//! window would be evicted just before it was wanted.

use std::sync::Arc;
use std::time::Duration;

use super::fetched::ReadKey;
use crate::base::lru::LruCache;
use crate::base::memory::{Budget, Charge, Memory};
use crate::base::{Offset, Position};
use crate::storage::segment::scanner::{ExpectedOffset, Window};

const PLACES_KEPT_FOR: Duration = Duration::from_secs(300);
const WINDOWS_KEPT_FOR: Duration = Duration::from_secs(30);
/// What a place takes in the cache.
const PLACE_BYTES: usize = 192;
/// After a consumer's window is lost, nothing is read ahead for this many of its reads. That bounds
/// the waste to an eighth, however slow the consumer and however short memory is.
const READS_AFTER_A_LOSS: u8 = 8;

/// A place in a segment: at the batch that a consumer wants next, or shortly before it.
#[derive(Clone, Copy)]
pub struct Place {
    pub base: Offset,
    pub at: Position,
    pub expected: ExpectedOffset,
    /// The size of the batch that the consumer wants next, if its header has been seen.
    pub next_batch_bytes: Option<usize>,
    /// How many reads the consumer must make before anything is read ahead for it.
    pub reads_until_ahead: u8,
}

impl Place {
    pub fn start_of(base: Offset) -> Self {
        let expected = ExpectedOffset::Base(base);
        Self { base, at: Position::START, expected, next_batch_bytes: None, reads_until_ahead: 0 }
    }
}

struct Cursor {
    place: Place,
    /// How many consumers have stopped here, and have yet to come back.
    consumers: usize,
    /// Whether bytes have been read beyond the place. They may not be kept any more.
    had_window: bool,
    _charge: Charge,
}

pub struct Cursors {
    budget: Arc<Budget>,
    /// The shard's equal part of the whole budget.
    shard_bytes: usize,
    places: LruCache<ReadKey, Cursor>,
    windows: LruCache<ReadKey, Window>,
}

impl Cursors {
    pub fn new(memory: &Memory) -> Self {
        let (places, windows) = Default::default();
        Self { budget: memory.reads.clone(), shard_bytes: memory.share(), places, windows }
    }

    pub fn place(&self, key: ReadKey) -> Option<Place> {
        self.places.with(&key, |cursor| cursor.place)
    }

    pub fn window(&self, key: ReadKey) -> Option<Window> {
        self.windows.with(&key, |window| window.clone())
    }

    /// Gives a consumer that has come back its cursor, which is kept only if others are due too.
    pub fn take(&self, key: ReadKey) -> Option<(Place, Window)> {
        let mut cursor = self.places.take(&key)?;
        cursor.consumers -= 1;
        let window = if cursor.consumers == 0 { self.windows.take(&key) } else { self.window(key) };
        if cursor.had_window && window.is_none() {
            cursor.place.reads_until_ahead = READS_AFTER_A_LOSS;
        }
        let place = cursor.place;
        if cursor.consumers > 0 {
            self.places.put(key, cursor, PLACE_BYTES);
        }
        Some((place, window.unwrap_or_default()))
    }

    /// Notes that a consumer has stopped at `place`, and keeps what `window` has beyond that if
    /// there is room. Returns false if another consumer had stopped there first.
    pub fn put(&self, key: ReadKey, place: Place, window: Window) -> bool {
        let join = |cursor: &mut Cursor| {
            cursor.consumers += 1;
            cursor.place.next_batch_bytes =
                cursor.place.next_batch_bytes.or(place.next_batch_bytes);
        };
        if self.places.with(&key, join).is_some() {
            return false;
        }
        let had_window = !window.bytes_from(place.at).is_empty();
        let _charge = self.budget.charge(PLACE_BYTES);
        self.places.put(key, Cursor { place, consumers: 1, had_window, _charge }, PLACE_BYTES);

        // What has been read already is worth more than what could be, so it has some extra room.
        let room = self.read_ahead_limit() / 4 * 5;
        let needed = window.capacity_from(place.at);
        if !had_window || self.budget.is_wanted() || self.windows.bytes() + needed > room {
            return true;
        }
        if window.capacity() <= 2 * needed {
            self.keep(key, window);
        } else if let Some(charge) = self.budget.try_reserve(needed) {
            self.keep(key, window.copy_from(place.at, charge));
        }
        true
    }

    /// Reserves `bytes` to read ahead into, if they can be kept. The caller must then call
    /// [`Self::finish_reading_ahead`].
    pub fn begin_reading_ahead(&self, key: ReadKey, bytes: usize) -> Option<Charge> {
        let budget = &self.budget;
        // A quarter is left free, so that a read which somebody is waiting for need not evict.
        let is_spare = !budget.is_wanted() && budget.used() + bytes <= budget.limit() / 4 * 3;
        if !is_spare || self.windows.bytes() + bytes > self.read_ahead_limit() {
            return None;
        }
        let charge = budget.try_reserve(bytes)?;
        // This holds the room while the read is under way.
        self.windows.put(key, Window::default(), bytes);
        Some(charge)
    }

    pub fn finish_reading_ahead(&self, key: ReadKey, window: Window) {
        self.places.with(&key, |cursor| cursor.had_window = true);
        self.keep(key, window);
    }

    fn keep(&self, key: ReadKey, window: Window) {
        let bytes = window.capacity();
        self.windows.put(key, window, bytes);
    }

    /// The most that may have been read ahead at one time. The shard's share caps it, so that it does
    /// not grow into memory that reads on other shards will want.
    fn read_ahead_limit(&self) -> usize {
        (self.budget.limit() / 2).min(self.shard_bytes / 8)
    }

    /// Frees the window that has gone unused longest. Says whether there was one.
    pub fn drop_oldest_window(&self) -> bool {
        self.windows.drop_oldest()
    }

    /// Frees what has not been used for a while, and the places that no longer fit the budget.
    pub fn drop_unused(&self) {
        self.windows.drop_older_than(WINDOWS_KEPT_FOR);
        self.places.drop_older_than(PLACES_KEPT_FOR);
        self.places.shrink_to(self.budget.limit() / 8);
    }
}
