//! The daemon's log, on stderr. Each place in the code may write only so many warnings or errors a
//! minute. The rest are counted, and reported in one line when the minute ends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use crate::base::config::LoggingConfig;

const WINDOW: Duration = Duration::from_secs(60);
/// The most warnings that one place in the code may write in a window.
const MAX_WARNINGS: u64 = 20;
/// The same limit for errors. It is high because each may name a different file to restore.
const MAX_ERRORS: u64 = 1000;

/// A tracing layer that counts each callsite's events in this window, and drops those over the
/// limit.
#[derive(Clone, Default)]
pub struct LogLimiter(Arc<Mutex<HashMap<Identifier, Repeats>>>);

#[derive(Default)]
struct Repeats {
    written: u64,
    left_out: u64,
    /// The message of the first event that was dropped, as an example of the rest.
    first_left_out: String,
}

impl LogLimiter {
    /// Sets up the process's log, with this limiter in it.
    pub fn start(LoggingConfig { json, level }: LoggingConfig) -> Self {
        // A closed stderr must not take the broker down with it.
        let lines = fmt::layer().log_internal_errors(false).with_writer(std::io::stderr);
        let lines = lines.with_target(false);
        let lines = if json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
        let log = Self::default();
        let level = LevelFilter::from_level(level);
        tracing_subscriber::registry().with(lines).with(log.clone()).with(level).init();

        let ticking = log.clone();
        // This is a thread and not a task, since recovery blocks the caller's runtime. If it cannot
        // be started, the broker still runs, and the first window never ends.
        let _ = std::thread::Builder::new().name("log".into()).spawn(move || {
            loop {
                std::thread::sleep(WINDOW);
                ticking.end_window();
            }
        });
        log
    }

    /// Logs what was left out in this window, and starts the next.
    pub fn end_window(&self) {
        let callsites =
            self.0.lock().map(|mut callsites| std::mem::take(&mut *callsites)).unwrap_or_default();
        for Repeats { left_out, first_left_out, .. } in callsites.into_values() {
            if left_out > 0 {
                tracing::warn!(left_out, "left out more like this: {first_left_out}");
            }
        }
    }
}

impl<S: Subscriber> Layer<S> for LogLimiter {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let most = match *event.metadata().level() {
            _ if event.metadata().module_path() == Some(module_path!()) => return true,
            Level::ERROR => MAX_ERRORS,
            Level::WARN => MAX_WARNINGS,
            _ => return true,
        };
        let Ok(mut callsites) = self.0.lock() else { return true };
        let repeats = callsites.entry(event.metadata().callsite()).or_default();
        if repeats.written < most {
            repeats.written += 1;
            return true;
        }
        repeats.left_out += 1;
        if repeats.left_out == 1 {
            event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
                if field.name() == "message" {
                    repeats.first_left_out = format!("{value:?}");
                }
            });
        }
        false
    }
}
