//! Holding back floods. Each place in the code may write only so many warnings or errors in one
//! window of time, and the rest are counted.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracing::callsite::Identifier;
use tracing::{Event, Level};

use super::line::Line;

/// The most warnings that one place in the code may write in a window.
const MAX_WARNINGS: u64 = 20;
/// The same limit for errors. It is high because each may name a different file to restore.
const MAX_ERRORS: u64 = 1000;
/// The same limit for what coordinators expire, which may be thousands of groups at once.
const MAX_DECISIONS: u64 = 100;

#[derive(Default)]
pub struct Limiter(Mutex<HashMap<Identifier, Repeats>>);

#[derive(Default)]
struct Repeats {
    written: u64,
    left_out: Option<LeftOut>,
}

/// The events of one place in the code that were over its limit.
pub struct LeftOut {
    pub count: u64,
    pub level: Level,
    /// The first of them.
    pub example: String,
}

impl Limiter {
    /// Counts the event, and says whether it is to be written.
    pub fn admits(&self, event: &Event<'_>) -> bool {
        let level = *event.metadata().level();
        let most = match level {
            // The requests' handlers limit these for each client, so that one cannot hide another.
            _ if event.metadata().target() == "refusals" => return true,
            Level::ERROR => MAX_ERRORS,
            Level::WARN => MAX_WARNINGS,
            _ if event.metadata().target() == "coordinator" => MAX_DECISIONS,
            _ => return true,
        };
        let mut callsites = self.callsites();
        let repeats = callsites.entry(event.metadata().callsite()).or_default();
        if repeats.written < most {
            repeats.written += 1;
            return true;
        }
        let first = || LeftOut { count: 0, level, example: Line::of(event).body() };
        repeats.left_out.get_or_insert_with(first).count += 1;
        false
    }

    /// Starts the next window, and gives what was left out of this one.
    pub fn end_window(&self) -> impl Iterator<Item = LeftOut> {
        std::mem::take(&mut *self.callsites()).into_values().filter_map(|repeats| repeats.left_out)
    }

    fn callsites(&self) -> MutexGuard<'_, HashMap<Identifier, Repeats>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
