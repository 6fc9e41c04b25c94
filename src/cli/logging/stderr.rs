//! Writing to stderr without waiting for its reader.
//!
//! Shards log too, so a pipe that nobody reads must not block them. Yet a line should be out before
//! the client hears of the change that it reports, so that a kill cannot lose it. A queue to another
//! thread would give only the first. Here the thread that logs writes at once if stderr has room,
//! and otherwise leaves the line in a backlog.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// About 30,000 lines.
const MAX_BACKLOG_BYTES: usize = 4 << 20;
/// Linux's `PIPE_BUF`. A pipe that has any room takes this much without blocking.
const MAX_WRITE_BYTES: usize = 4096;

#[derive(Default)]
pub struct Stderr {
    backlog: Mutex<Backlog>,
    has_backlog: Condvar,
}

#[derive(Default)]
struct Backlog {
    bytes: VecDeque<u8>,
    dropped_lines: u64,
}

impl Stderr {
    /// Writes `line` now or later, in order. It is dropped and counted if the backlog is full.
    pub fn write(&self, line: &str) {
        let mut backlog = self.backlog();
        if backlog.bytes.len() < MAX_BACKLOG_BYTES {
            backlog.bytes.extend(line.as_bytes());
        } else {
            backlog.dropped_lines += 1;
        }
        if !backlog.write_what_fits() {
            self.has_backlog.notify_one();
        }
    }

    /// For all of `time`, writes any backlog as soon as stderr has room for it.
    pub fn write_backlog_for(&self, time: Duration) {
        let started = Instant::now();
        while let Some(left) = time.checked_sub(started.elapsed()) {
            let is_empty = |backlog: &mut Backlog| backlog.bytes.is_empty();
            drop(self.has_backlog.wait_timeout_while(self.backlog(), left, is_empty));
            self.flush(time.saturating_sub(started.elapsed()));
        }
    }

    /// Returns once the backlog is written, or after `timeout`.
    pub fn flush(&self, timeout: Duration) {
        let started = Instant::now();
        while !self.backlog().write_what_fits() {
            let Some(left) = timeout.checked_sub(started.elapsed()) else { return };
            has_room_within(left);
        }
    }

    /// How many lines have been dropped since the last call. It is 0 while there is a backlog,
    /// because the report of them might be dropped too.
    pub fn take_dropped(&self) -> u64 {
        let mut backlog = self.backlog();
        if backlog.bytes.is_empty() { std::mem::take(&mut backlog.dropped_lines) } else { 0 }
    }

    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backlog {
    /// Says whether that was everything.
    fn write_what_fits(&mut self) -> bool {
        while !self.bytes.is_empty() && has_room_within(Duration::ZERO) {
            let (first, _) = self.bytes.as_slices();
            match rustix::io::write(std::io::stderr(), &first[..first.len().min(MAX_WRITE_BYTES)]) {
                Ok(written) => drop(self.bytes.drain(..written)),
                Err(Errno::INTR | Errno::AGAIN) => break,
                // A closed stderr or a full disk must not take the broker down with it.
                Err(_) => self.bytes.clear(),
            }
        }
        if self.bytes.is_empty() {
            // This frees the memory of a backlog, and puts the next line in one piece.
            self.bytes = VecDeque::new();
        }
        self.bytes.is_empty()
    }
}

/// It is also true if stderr has failed, since a write then returns at once.
fn has_room_within(timeout: Duration) -> bool {
    let stderr = std::io::stderr();
    let timeout = Timespec::try_from(timeout).ok();
    poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], timeout.as_ref()) == Ok(1)
}
