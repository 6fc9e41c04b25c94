//! Up to 64 producers with neighbouring ids, packed into one allocation.
//!
//! ```text
//! slot  id  i64   has changed  u8   the KnownProducer in postcard   zeros, up to the page's width
//! ```
//!
//! All slots are as wide as the page's longest producer needs, which is usually 32 to 44 bytes. So a
//! look-up is a binary search, and an append rewrites its slot in place. Only a producer that is new,
//! or that has outgrown its slot, makes the page be copied. Clones share a page until it changes.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::base::Timestamp;
use crate::storage::stored::KnownProducer;

const MOST_SLOTS: usize = 64;
const FLAG_AT: usize = size_of::<i64>();
const PRODUCER_AT: usize = FLAG_AT + 1;
/// Room for a producer all of whose numbers are as long as they can be.
const WIDEST_SLOT: usize = 172;
/// Widths are multiples of this, so that a page seldom has to be widened.
const WIDTH_STEP: usize = 4;

/// Later than every append.
pub const NEVER: Timestamp = Timestamp(i64::MAX);

#[derive(Clone, Debug)]
pub struct Page {
    /// It repeats the first slot's id, so that finding a page reads no other.
    first_id: i64,
    /// No producer here that can expire had its last append before this. Appends do not raise it.
    oldest: Timestamp,
    width: usize,
    /// In the order of their ids. There is at least one.
    slots: Arc<[u8]>,
}

/// One producer, packed for a page.
pub struct Slot {
    bytes: [u8; WIDEST_SLOT],
    /// The narrowest page that can hold it.
    width: usize,
    last_append: Timestamp,
}

impl Slot {
    pub fn new(id: i64, producer: &KnownProducer, has_changed: bool) -> Self {
        let mut bytes = [0; WIDEST_SLOT];
        bytes[..FLAG_AT].copy_from_slice(&id.to_ne_bytes());
        bytes[FLAG_AT] = has_changed.into();
        let packed = postcard::to_slice(producer, &mut bytes[PRODUCER_AT..]);
        let len = PRODUCER_AT + packed.expect("the widest slot has room for any producer").len();
        Self { bytes, width: len.next_multiple_of(WIDTH_STEP), last_append: producer.last_append }
    }
}

fn id_in(slot: &[u8]) -> i64 {
    i64::from_ne_bytes(*slot.first_chunk().expect("a slot begins with an id"))
}

fn producer_in(slot: &[u8]) -> KnownProducer {
    postcard::from_bytes(&slot[PRODUCER_AT..]).expect("we have packed it ourselves")
}

/// It is a producer's first field, so the others need not be decoded.
fn last_append_in(slot: &[u8]) -> Timestamp {
    postcard::from_bytes(&slot[PRODUCER_AT..]).expect("we have packed it ourselves")
}

impl Page {
    pub fn of(slot: &Slot) -> Self {
        Self::new(&slot.bytes[..slot.width], slot.width, slot.last_append)
    }

    fn new(slots: &[u8], width: usize, oldest: Timestamp) -> Self {
        Self { first_id: id_in(slots), oldest, width, slots: slots.into() }
    }

    pub fn first_id(&self) -> i64 {
        self.first_id
    }

    pub fn oldest(&self) -> Timestamp {
        self.oldest
    }

    pub fn count(&self) -> usize {
        self.slots.len() / self.width
    }

    /// The memory that it takes, with the two counts of its `Arc`.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * size_of::<usize>() + self.slots.len()
    }

    /// The index of the producer's slot, or else the index at which that belongs.
    pub fn find(&self, id: i64) -> Result<usize, usize> {
        let mut candidates = 0..self.count();
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            match id_in(self.slot(middle)).cmp(&id) {
                Ordering::Less => candidates.start = middle + 1,
                Ordering::Equal => return Ok(middle),
                Ordering::Greater => candidates.end = middle,
            }
        }
        Err(candidates.start)
    }

    pub fn get(&self, index: usize) -> (i64, KnownProducer) {
        (id_in(self.slot(index)), producer_in(self.slot(index)))
    }

    pub fn has_changed(&self, index: usize) -> bool {
        self.slot(index)[FLAG_AT] != 0
    }

    pub fn clear_change(&mut self, index: usize) {
        self.slot_mut(index)[FLAG_AT] = 0;
    }

    /// Overwrites the slot at `index`, which has the same id.
    pub fn replace(&mut self, index: usize, slot: &Slot) {
        self.prepare_for(slot);
        let width = self.width;
        self.slot_mut(index).copy_from_slice(&slot.bytes[..width]);
    }

    /// Adds a slot at `index`. If the page is then too full, this gives its upper half.
    pub fn insert(&mut self, index: usize, slot: &Slot) -> Option<Self> {
        self.prepare_for(slot);
        let Self { oldest, width, .. } = *self;
        let (before, after) = self.slots.split_at(index * width);
        let slots = [before, &slot.bytes[..width], after].concat();
        if self.count() < MOST_SLOTS {
            *self = Self::new(&slots, width, oldest);
            return None;
        }
        // The upper half is usually newer, and so need not be read when the lower one expires.
        let half = |slots: &[u8]| {
            Self::new(slots, width, slots.chunks(width).map(last_append_in).fold(NEVER, Ord::min))
        };
        let (lower, upper) = slots.split_at(MOST_SLOTS / 2 * width);
        *self = half(lower);
        Some(half(upper))
    }

    /// The page without the slot at `index`, unless that is its only one.
    pub fn without(&self, index: usize) -> Option<Self> {
        let (before, rest) = self.slots.split_at(index * self.width);
        let slots = [before, &rest[self.width..]].concat();
        (!slots.is_empty()).then(|| Self::new(&slots, self.width, self.oldest))
    }

    /// The page without its silent producers, unless it has no others. Their ids are added to
    /// `forgotten`. A producer that `must_stay` no longer counts for [`Self::oldest`].
    pub fn without_silent(
        &self,
        is_silent: impl Fn(Timestamp) -> bool,
        must_stay: impl Fn(i64) -> bool,
        forgotten: &mut Vec<i64>,
    ) -> Option<Self> {
        let mut slots = Vec::with_capacity(self.slots.len());
        let mut oldest = NEVER;
        for slot in self.slots.chunks(self.width) {
            let id = id_in(slot);
            let last_append = last_append_in(slot);
            if must_stay(id) {
                slots.extend(slot);
            } else if is_silent(last_append) {
                forgotten.push(id);
            } else {
                slots.extend(slot);
                oldest = oldest.min(last_append);
            }
        }
        (!slots.is_empty()).then(|| Self::new(&slots, self.width, oldest))
    }

    /// Takes in the slot's last append, and widens the page if the slot would not fit.
    fn prepare_for(&mut self, slot: &Slot) {
        self.oldest = self.oldest.min(slot.last_append);
        if slot.width > self.width {
            let mut slots = vec![0; self.count() * slot.width];
            for (new, old) in slots.chunks_mut(slot.width).zip(self.slots.chunks(self.width)) {
                new[..old.len()].copy_from_slice(old);
            }
            *self = Self::new(&slots, slot.width, self.oldest);
        }
    }

    fn slot(&self, index: usize) -> &[u8] {
        &self.slots[index * self.width..][..self.width]
    }

    fn slot_mut(&mut self, index: usize) -> &mut [u8] {
        &mut Arc::make_mut(&mut self.slots)[index * self.width..][..self.width]
    }
}

#[test]
fn the_widest_slot_holds_the_longest_producer() {
    use crate::base::Offset;
    use crate::storage::stored::BatchSpan;

    let longest = KnownProducer {
        last_append: Timestamp(i64::MIN),
        epoch: i16::MIN,
        next_sequence: i32::MIN,
        coordinator_epoch: Some(i32::MIN),
        end: Offset(i64::MIN),
        batches: [BatchSpan { records: u32::MAX, gap: u64::MAX }; 5],
        append_times: Some([i64::MIN; 5]),
    };
    let page = Page::of(&Slot::new(-7, &longest, false));
    assert_eq!((page.width, page.get(0)), (WIDEST_SLOT, (-7, longest)));
}
