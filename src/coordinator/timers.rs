//! When a coordinator must wake: for each group or transactional id, and to sweep out expired ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

/// At most one deadline for each name, and a periodic sweep.
pub struct Timers {
    by_name: BTreeMap<Arc<str>, Instant>,
    by_deadline: BTreeSet<(Instant, Arc<str>)>,
    sweep_interval: Duration,
    next_sweep: Instant,
}

impl Timers {
    pub fn new(now: Instant, sweep_interval: Duration) -> Self {
        let next_sweep = now + sweep_interval;
        Self { by_name: BTreeMap::new(), by_deadline: BTreeSet::new(), sweep_interval, next_sweep }
    }

    /// Sets the name's deadline, unless it has an earlier one.
    pub fn wake_by(&mut self, name: &Arc<str>, deadline: Instant) {
        if self.by_name.get(name).is_none_or(|earlier| deadline < *earlier) {
            self.cancel(name);
            self.by_name.insert(name.clone(), deadline);
            self.by_deadline.insert((deadline, name.clone()));
        }
    }

    pub fn cancel(&mut self, name: &str) {
        if let Some((name, deadline)) = self.by_name.remove_entry(name) {
            self.by_deadline.remove(&(deadline, name));
        }
    }

    /// Removes the earliest deadline if it has passed, and returns its name.
    pub fn pop_due(&mut self, now: Instant) -> Option<Arc<str>> {
        let (_, name) = self.by_deadline.first().filter(|(due, _)| *due <= now)?.clone();
        self.cancel(&name);
        Some(name)
    }

    /// Returns whether a sweep is due, and if so schedules the next.
    pub fn start_sweep(&mut self, now: Instant) -> bool {
        let is_due = self.next_sweep <= now;
        if is_due {
            self.next_sweep = now + self.sweep_interval;
        }
        is_due
    }

    /// The next time to wake. An empty coordinator has nothing to sweep, and so never wakes.
    pub fn next_deadline(&self, is_empty: bool) -> Option<Instant> {
        let first = self.by_deadline.first().map_or(self.next_sweep, |(due, _)| *due);
        (!is_empty).then_some(first.min(self.next_sweep))
    }
}
