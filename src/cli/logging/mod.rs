//! The daemon's log, on stderr.
//!
//! An event becomes one `line`, whatever text a client has put in it. That passes the `limiter`,
//! which holds back floods. `stderr` writes it without ever waiting for the log's reader.

mod limiter;
mod line;
mod stderr;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use self::limiter::Limiter;
use self::line::Line;
use self::stderr::Stderr;
use crate::base::config::LoggingConfig;

/// How often the limits start afresh, and what they have held back is reported.
const WINDOW: Duration = Duration::from_secs(60);
/// How long a daemon that is ending waits for the reader to take its last lines.
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(2);

/// A handle on the process's log.
#[derive(Clone)]
pub struct Log {
    json: bool,
    limiter: Arc<Limiter>,
    stderr: Arc<Stderr>,
}

impl Log {
    /// Sends the process's `tracing` events to stderr from now on.
    pub fn start(LoggingConfig { json, level }: LoggingConfig) -> Self {
        let log = Self { json, limiter: Arc::default(), stderr: Stderr::new().into() };
        let level = LevelFilter::from_level(level);
        tracing_subscriber::registry().with(log.clone()).with(level).init();

        let ticking = log.clone();
        // This is a thread and not a task, since recovery blocks the caller's runtime. If it cannot
        // be started, the broker still runs, and the first window never ends.
        let _ = std::thread::Builder::new().name("log".into()).spawn(move || {
            loop {
                ticking.stderr.write_backlog_for(WINDOW);
                ticking.end_window();
            }
        });
        log
    }

    /// Logs what is still owed. Call it last, since the process does not wait for the log.
    pub fn finish(&self) {
        self.stderr.flush(LAST_LINES_TIMEOUT);
        self.end_window();
        self.stderr.flush(LAST_LINES_TIMEOUT);
    }

    /// Logs what was left out in this window, and starts the next.
    fn end_window(&self) {
        self.limiter.end_window().for_each(|line| self.write(&line));
        let left_out = self.stderr.take_dropped();
        if left_out > 0 {
            tracing::warn!(left_out, "left out lines, because stderr was not being read");
        }
    }

    fn write(&self, line: &Line) {
        let text = if self.json { line.to_json() } else { line.to_text() };
        self.stderr.write(&format!("{}{text}\n", journal_prefix(line.level())));
    }
}

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if let Some(line) = self.limiter.admit(event.metadata(), Line::of(event)) {
            self.write(&line);
        }
    }
}

/// What a line on stderr must begin with for systemd's journal to give it the priority of `level`.
/// It is empty unless stderr is connected to the journal.
pub fn journal_prefix(level: Level) -> &'static str {
    // A child inherits the variable even if its stderr is redirected, so systemd names the stream.
    static IS_JOURNAL: LazyLock<bool> = LazyLock::new(|| {
        let stat = rustix::fs::fstat(std::io::stderr());
        let stream = stat.map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
        stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
    });
    match level {
        _ if !*IS_JOURNAL => "",
        Level::ERROR => "<3>",
        Level::WARN => "<4>",
        Level::INFO => "<6>",
        _ => "<7>",
    }
}
