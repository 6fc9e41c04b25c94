//! Writing to stderr without waiting for its reader.
//!
//! Shards log too, so a pipe that nobody reads must not block them. Yet a line should be out before
//! the client hears of the change that it reports, so that a kill cannot lose it. A queue to
//! another thread would give only the first. Here the thread that logs writes its own line at once
//! if that cannot block, and otherwise leaves it in a backlog for the log's thread.

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// About 30,000 lines.
const MAX_BACKLOG_BYTES: usize = 4 << 20;
/// Linux's `PIPE_BUF`. A pipe that has any room takes this much without blocking.
const MAX_WRITE_BYTES: usize = 4096;

pub struct Stderr {
    /// A terminal says that it has room even if that is one byte, and then blocks on the rest. So
    /// only the log's thread writes to one.
    is_terminal: bool,
    backlog: Mutex<Backlog>,
    backlog_changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    bytes: VecDeque<u8>,
    dropped_lines: u64,
}

impl Stderr {
    pub fn new() -> Self {
        let is_terminal = std::io::stderr().is_terminal();
        Self { is_terminal, backlog: Mutex::default(), backlog_changed: Condvar::new() }
    }

    /// Writes `line` now or later, in order. It is dropped and counted if the backlog is full.
    pub fn write(&self, line: &str) {
        let mut backlog = self.backlog();
        let mut rest = line.as_bytes();
        if backlog.bytes.is_empty() && !self.is_terminal {
            rest = &rest[write_what_fits(rest)..];
        }
        if backlog.bytes.len() >= MAX_BACKLOG_BYTES {
            backlog.dropped_lines += 1;
        } else if !rest.is_empty() {
            backlog.bytes.extend(rest);
            self.backlog_changed.notify_all();
        }
    }

    /// For all of `time`, writes any backlog as soon as stderr has room for it. Only one thread may
    /// call this. It holds no lock while it writes, so it alone is held up if that blocks.
    pub fn write_backlog_for(&self, time: Duration) {
        let deadline = Instant::now() + time;
        let time_left = || deadline.saturating_duration_since(Instant::now());
        while !time_left().is_zero() {
            let backlog = self.wait_while(time_left(), VecDeque::is_empty);
            let piece = Vec::from_iter(backlog.bytes.iter().copied().take(MAX_WRITE_BYTES));
            drop(backlog);
            if has_room_within(time_left()) {
                let written = write_what_fits(&piece);
                let mut backlog = self.backlog();
                backlog.bytes.drain(..written);
                if backlog.bytes.is_empty() {
                    backlog.bytes.shrink_to_fit();
                    self.backlog_changed.notify_all();
                }
            }
        }
    }

    /// Returns once the backlog is written, or after `timeout`.
    pub fn flush(&self, timeout: Duration) {
        drop(self.wait_while(timeout, |bytes| !bytes.is_empty()));
    }

    /// How many lines have been dropped since the last call. It is 0 while there is a backlog,
    /// because the report of them might be dropped too.
    pub fn take_dropped(&self) -> u64 {
        let mut backlog = self.backlog();
        if backlog.bytes.is_empty() { std::mem::take(&mut backlog.dropped_lines) } else { 0 }
    }

    fn wait_while(
        &self,
        timeout: Duration,
        holds: fn(&VecDeque<u8>) -> bool,
    ) -> MutexGuard<'_, Backlog> {
        let waited = self
            .backlog_changed
            .wait_timeout_while(self.backlog(), timeout, |backlog| holds(&backlog.bytes));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Writes for as long as stderr has room, and returns how many of the bytes are done with.
fn write_what_fits(bytes: &[u8]) -> usize {
    let mut done = 0;
    while done < bytes.len() && has_room_within(Duration::ZERO) {
        let end = bytes.len().min(done + MAX_WRITE_BYTES);
        match rustix::io::write(std::io::stderr(), &bytes[done..end]) {
            Ok(written) => done += written,
            Err(Errno::INTR | Errno::AGAIN) => break,
            // A closed stderr or a full disk must not take the broker down with it.
            Err(_) => return bytes.len(),
        }
    }
    done
}

/// It is also true if stderr has failed, since a write then returns at once.
fn has_room_within(timeout: Duration) -> bool {
    let stderr = std::io::stderr();
    let timeout = Timespec::try_from(timeout).ok();
    poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], timeout.as_ref()) == Ok(1)
}
