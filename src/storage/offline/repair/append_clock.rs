//! Estimates when the batches that a repair takes in were appended.

use crate::base::Timestamp;

/// Dates a log's batches in order, for their producers' expiry.
///
/// If all counted as new, a log whose checkpoint is lost would have every producer that it has ever
/// had for another day, and could refuse new ones. But clients choose the timestamps, so only their
/// differences count. If the newest batch says Friday, one that says Monday is four days old.
pub struct AppendClock {
    now: Timestamp,
    newest: Timestamp,
    /// The largest timestamp so far, once a batch has had one.
    reached: Option<Timestamp>,
}

impl AppendClock {
    /// `newest` is the largest timestamp among the batches. Without it, all count as new.
    pub fn new(now: Timestamp, newest: Option<Timestamp>) -> Self {
        Self { now, newest: newest.unwrap_or_default().min(now), reached: None }
    }

    /// The date of the next batch, which has this largest timestamp.
    pub fn date(&mut self, timestamp: Timestamp) -> Timestamp {
        self.reached = self.reached.max(Some(timestamp).filter(|timestamp| timestamp.0 > 0));
        let age_ms = self.reached.map_or(0, |reached| self.newest.since(reached).max(0));
        Timestamp(self.now.0 - age_ms)
    }
}
