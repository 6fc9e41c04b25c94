//! The patterns by which a shard's groups subscribe, and the topics that each matches. All groups
//! with the same pattern share one, which follows the catalog by matching only the names that have
//! changed.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::regex::Regex;
use crate::catalog::{Snapshot, Version};

/// What a matched name takes in its set. The text is the catalog's.
const MATCH_BYTES: usize = 32;

/// The patterns that are in use, by their text.
#[derive(Clone, Default)]
pub struct PatternCache(Rc<RefCell<BTreeMap<Rc<str>, Weak<Pattern>>>>);

pub struct Pattern {
    text: Rc<str>,
    regex: Regex,
    matches: RefCell<BTreeSet<Arc<str>>>,
    /// The catalog for which `matches` is right.
    seen: Cell<Option<Version>>,
    cache: PatternCache,
    #[cfg(test)]
    names_tried: Cell<usize>,
}

impl PatternCache {
    /// The pattern with this text, which is compiled unless it is in use.
    pub fn get(&self, text: &str) -> Result<Rc<Pattern>, String> {
        if let Some(known) = self.0.borrow().get(text).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let pattern = Rc::new(Pattern {
            text: text.into(),
            regex: Regex::compile(text)?,
            matches: RefCell::default(),
            seen: Cell::default(),
            cache: self.clone(),
            #[cfg(test)]
            names_tried: Cell::default(),
        });
        self.0.borrow_mut().insert(pattern.text.clone(), Rc::downgrade(&pattern));
        Ok(pattern)
    }

    /// For each pattern, how many names it has been matched against.
    #[cfg(test)]
    pub fn names_tried(&self) -> Vec<usize> {
        let patterns = self.0.borrow();
        patterns.values().map(|pattern| pattern.upgrade().unwrap().names_tried.get()).collect()
    }
}

impl Pattern {
    pub fn text(&self) -> &Rc<str> {
        &self.text
    }

    /// The names of the topics that it matches.
    pub fn matches(&self, catalog: &Snapshot) -> Ref<'_, BTreeSet<Arc<str>>> {
        self.follow(catalog);
        self.matches.borrow()
    }

    /// One holder's share of its memory. A group counts this anew at each heartbeat, so the shares
    /// keep adding up to about the whole as groups come and go.
    pub fn footprint(self: &Rc<Self>) -> usize {
        let own = size_of::<Self>() + self.text.len();
        let whole = own + self.regex.footprint() + self.matches.borrow().len() * MATCH_BYTES;
        whole.div_ceil(Rc::strong_count(self))
    }

    fn follow(&self, catalog: &Snapshot) {
        let version = catalog.version();
        let seen = self.seen.replace(Some(version));
        if seen == Some(version) {
            return;
        }
        let mut matches = self.matches.borrow_mut();
        let Some(changes) = seen.and_then(|seen| catalog.topic_changes_since(seen)) else {
            let names = catalog.topics().map(|topic| &topic.name);
            *matches = names.filter(|name| self.is_match(name)).cloned().collect();
            return;
        };
        for name in changes.map(|change| &change.name).filter(|name| self.is_match(name)) {
            if catalog.topic(name).is_some() {
                matches.insert(name.clone());
            } else {
                matches.remove(name);
            }
        }
    }

    fn is_match(&self, name: &str) -> bool {
        #[cfg(test)]
        self.names_tried.update(|count| count + 1);
        self.regex.is_match(name)
    }
}

impl Drop for Pattern {
    fn drop(&mut self) {
        self.cache.0.borrow_mut().remove(&self.text);
    }
}
