//! The catalog's latest changes, for those who keep something that they have derived from it. They
//! remember a [`Version`], and later look at only what has changed since.

use std::sync::Arc;

use crate::base::Uuid;
use crate::base::shared_map::SharedMap;

/// Whoever is further behind than this looks at everything again. Even among 100,000 topics, that
/// is only 25 of them for each change.
pub(super) const CHANGES_KEPT: usize = 4096;

/// A point in the catalog's history during this run. It rises with every record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub(super) i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicChange {
    pub name: Arc<str>,
    pub id: Uuid,
    pub event: TopicEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicEvent {
    Created,
    Grown,
    Deleted,
}

/// The last [`CHANGES_KEPT`] changes of one kind.
#[derive(Clone)]
pub(super) struct RecentChanges<T: Clone> {
    /// Each change, by the version that it led to.
    kept: SharedMap<Version, T>,
    /// Every change after this version is in `kept`.
    complete_after: Version,
}

impl<T: Clone> Default for RecentChanges<T> {
    fn default() -> Self {
        Self { kept: SharedMap::new(), complete_after: Version::default() }
    }
}

impl<T: Clone> RecentChanges<T> {
    pub fn push(&mut self, version: Version, change: T) {
        let replaced = self.kept.insert_cow(version, change);
        assert!(replaced.is_none(), "a record makes one change of each kind at most");
        if self.kept.len() > CHANGES_KEPT {
            let (&oldest, _) = self.kept.into_iter().next().expect("it is not empty");
            self.kept.remove_cow(&oldest);
            self.complete_after = oldest;
        }
    }

    /// The changes after `version`, oldest first, or `None` if some have been forgotten.
    pub fn since(&self, version: Version) -> Option<impl Iterator<Item = &T>> {
        let changes = || self.kept.range(Version(version.0 + 1)..).map(|(_, change)| change);
        (version >= self.complete_after).then(changes)
    }
}
