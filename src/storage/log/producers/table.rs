//! A partition's producers by id, and which of them the checkpoint lacks.

use std::collections::VecDeque;

use super::page::{NEVER, Page, Slot};
use crate::base::Timestamp;
use crate::storage::stored::KnownProducer;

/// An emptied list of changes keeps room for this many, so that steady producers allocate nothing.
const KEPT_CHANGES: usize = 64;

/// Where a producer's slot is.
#[derive(Clone, Copy)]
struct Place {
    page: usize,
    slot: usize,
}

/// A sorted list of [`Page`]s. Brokers give out ids in order, so pages are mostly added at the back,
/// and expire from the front. Unlike a hash table it never has to be rebuilt as it grows, and no
/// choice of ids can slow it down.
#[derive(Clone, Debug)]
pub struct Table {
    pages: VecDeque<Page>,
    count: usize,
    /// The memory that the pages take.
    page_bytes: usize,
    /// At or before every page's [`Page::oldest`].
    oldest: Timestamp,
    /// The id of each slot that is flagged as changed, and perhaps ids that have since expired.
    changed: Vec<i64>,
}

impl Default for Table {
    fn default() -> Self {
        // Most partitions never need a second page.
        let pages = VecDeque::with_capacity(1);
        Self { pages, count: 0, page_bytes: 0, oldest: NEVER, changed: Vec::new() }
    }
}

impl Table {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.page_bytes
    }

    /// No producer that can expire had its last append before this.
    pub fn oldest(&self) -> Timestamp {
        self.oldest
    }

    /// About how many have changed since they were last taken.
    pub fn changes(&self) -> usize {
        self.changed.len()
    }

    pub fn contains(&self, id: i64) -> bool {
        self.find(id).is_ok()
    }

    pub fn get(&self, id: i64) -> Option<KnownProducer> {
        self.find(id).ok().map(|place| self.pages[place.page].get(place.slot).1)
    }

    /// The producers in the order of their ids, as they are now.
    pub fn iter(&self) -> impl Iterator<Item = (i64, KnownProducer)> + use<> {
        let pages = self.pages.clone().into_iter();
        pages.flat_map(|page| (0..page.count()).map(move |index| page.get(index)))
    }

    /// Stores a producer as the checkpoint has it.
    pub fn restore(&mut self, id: i64, producer: &KnownProducer) {
        self.put(self.find(id), &Slot::new(id, producer, false));
    }

    /// Stores a producer for the next checkpoint to record.
    pub fn change(&mut self, id: i64, producer: &KnownProducer) {
        let found = self.find(id);
        if !found.is_ok_and(|place| self.pages[place.page].has_changed(place.slot)) {
            self.changed.push(id);
        }
        self.put(found, &Slot::new(id, producer, true));
    }

    pub fn remove(&mut self, id: i64) {
        if let Ok(Place { page, slot }) = self.find(id) {
            self.replace_page(page, self.pages[page].without(slot));
        }
    }

    /// Gives up to `most` of the producers that have changed. They then no longer count as changed.
    pub fn take_changes(&mut self, most: usize) -> Vec<(i64, KnownProducer)> {
        let mut changes = Vec::with_capacity(most.min(self.changed.len()));
        while changes.len() < most
            && let Some(id) = self.changed.pop()
        {
            if let Ok(Place { page, slot }) = self.find(id) {
                self.pages[page].clear_change(slot);
                changes.push(self.pages[page].get(slot));
            }
        }
        if self.changed.is_empty() {
            self.changed.shrink_to(KEPT_CHANGES);
        }
        // In the order in which they first changed, new producers are added at a table's end.
        changes.reverse();
        changes
    }

    /// Removes the silent producers from up to `most_pages` pages, and gives their ids. It reads
    /// only pages that may have one.
    pub fn forget_silent(
        &mut self,
        is_silent: impl Fn(Timestamp) -> bool,
        must_stay: impl Fn(i64) -> bool,
        most_pages: usize,
    ) -> Vec<i64> {
        let due = (0..self.pages.len()).filter(|index| is_silent(self.pages[*index].oldest()));
        let mut forgotten = Vec::new();
        for index in Vec::from_iter(due.take(most_pages)).into_iter().rev() {
            let rest = self.pages[index].without_silent(&is_silent, &must_stay, &mut forgotten);
            self.replace_page(index, rest);
        }
        self.oldest = self.pages.iter().map(Page::oldest).min().unwrap_or(NEVER);
        self.pages.shrink_to(2 * self.pages.len());
        forgotten
    }

    /// The place of the producer's slot, or else the place at which that belongs.
    fn find(&self, id: i64) -> Result<Place, Place> {
        let page = self.pages.partition_point(|page| page.first_id() <= id).saturating_sub(1);
        let found = self.pages.get(page).map_or(Err(0), |page| page.find(id));
        found.map(|slot| Place { page, slot }).map_err(|slot| Place { page, slot })
    }

    fn put(&mut self, found: Result<Place, Place>, slot: &Slot) {
        let (Ok(place) | Err(place)) = found;
        self.count += usize::from(found.is_err());
        let Some(page) = self.pages.get_mut(place.page) else {
            return self.insert_page(0, Page::of(slot));
        };
        self.page_bytes -= page.bytes();
        let upper_half = if found.is_ok() {
            page.replace(place.slot, slot);
            None
        } else {
            page.insert(place.slot, slot)
        };
        self.page_bytes += page.bytes();
        self.oldest = self.oldest.min(page.oldest());
        if let Some(upper_half) = upper_half {
            self.insert_page(place.page + 1, upper_half);
        }
    }

    fn insert_page(&mut self, index: usize, page: Page) {
        self.page_bytes += page.bytes();
        self.oldest = self.oldest.min(page.oldest());
        self.pages.insert(index, page);
    }

    /// Puts what is left of the page at `index` in its place.
    fn replace_page(&mut self, index: usize, rest: Option<Page>) {
        self.count -= self.pages[index].count();
        self.page_bytes -= self.pages[index].bytes();
        if let Some(rest) = rest {
            self.count += rest.count();
            self.page_bytes += rest.bytes();
            self.pages[index] = rest;
        } else {
            self.pages.remove(index);
        }
    }
}
