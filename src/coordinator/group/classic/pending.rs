//! The member ids that a classic group has given out, and that nobody has joined with yet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use crate::coordinator::group::limits::{ENTRY_BYTES, MAX_PENDING_BYTES};

#[derive(Default)]
pub struct PendingMembers {
    /// When each id lapses.
    by_id: BTreeMap<Arc<str>, Instant>,
    by_deadline: BTreeSet<(Instant, Arc<str>)>,
    footprint: usize,
}

impl PendingMembers {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn contains(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    pub fn footprint(&self) -> usize {
        self.footprint
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.by_deadline.first().map(|(lapses, _)| *lapses)
    }

    /// Adds a new id. A client that keeps asking for ids must not fill its group, so if there are too
    /// many, the one that would lapse first is forgotten.
    pub fn insert(&mut self, id: &str, lapses: Instant) {
        while self.footprint >= MAX_PENDING_BYTES {
            self.remove_first();
        }
        self.remove(id);
        self.footprint += ENTRY_BYTES + id.len();
        let id = Arc::<str>::from(id);
        self.by_id.insert(id.clone(), lapses);
        self.by_deadline.insert((lapses, id));
    }

    /// Returns whether the id was there.
    pub fn remove(&mut self, id: &str) -> bool {
        let Some((id, lapses)) = self.by_id.remove_entry(id) else { return false };
        self.footprint -= ENTRY_BYTES + id.len();
        self.by_deadline.remove(&(lapses, id))
    }

    pub fn expire(&mut self, now: Instant) {
        while self.next_deadline().is_some_and(|lapses| lapses <= now) {
            self.remove_first();
        }
    }

    fn remove_first(&mut self) {
        if let Some((_, id)) = self.by_deadline.first().cloned() {
            self.remove(&id);
        }
    }
}
