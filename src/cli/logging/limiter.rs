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

#[derive(Default)]
pub struct Limiter(Mutex<HashMap<Identifier, Repeats>>);

#[derive(Default)]
struct Repeats {
    written: u64,
    left_out: u64,
    /// The first event that was left out, as an example of the rest.
    example: String,
}

impl Limiter {
    /// Counts the event, and says whether it is to be written.
    pub fn admits(&self, event: &Event<'_>) -> bool {
        let most = match *event.metadata().level() {
            // The requests' handlers limit these for each client, so that one cannot hide another.
            _ if event.metadata().target() == "refusals" => return true,
            Level::ERROR => MAX_ERRORS,
            Level::WARN => MAX_WARNINGS,
            _ => return true,
        };
        let mut callsites = self.callsites();
        let repeats = callsites.entry(event.metadata().callsite()).or_default();
        if repeats.written < most {
            repeats.written += 1;
            return true;
        }
        if repeats.left_out == 0 {
            repeats.example = Line::of(event).body();
        }
        repeats.left_out += 1;
        false
    }

    /// Starts the next window. Gives the count and an example of each kind that was left out.
    pub fn end_window(&self) -> impl Iterator<Item = (u64, String)> {
        let counts = std::mem::take(&mut *self.callsites()).into_values();
        counts.map(|repeats| (repeats.left_out, repeats.example)).filter(|(count, _)| *count > 0)
    }

    fn callsites(&self) -> MutexGuard<'_, HashMap<Identifier, Repeats>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
