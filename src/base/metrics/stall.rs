//! Measures how long operations have been waiting with none of them finishing. A histogram cannot
//! show a hung disk, because it counts only the operations that end.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::Count;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Only one thread may begin operations on a timer. Any thread may read its length.
#[derive(Debug, Default)]
pub struct StallTimer {
    pending: Count,
    since_micros: Count,
}

/// An operation in progress. Dropping the guard ends it, and restarts the timer.
pub struct StallGuard<'a>(&'a StallTimer);

impl StallTimer {
    pub fn begin(&self) -> StallGuard<'_> {
        if self.pending.get() == 0 {
            self.restart();
        }
        self.pending.add(1);
        StallGuard(self)
    }

    /// The time since the last progress, or zero if no operation is waiting.
    pub fn length(&self) -> Duration {
        match self.pending.get() {
            0 => Duration::ZERO,
            _ => EPOCH.elapsed().saturating_sub(Duration::from_micros(self.since_micros.get())),
        }
    }

    fn restart(&self) {
        self.since_micros.set(EPOCH.elapsed().as_micros() as u64);
    }
}

impl Drop for StallGuard<'_> {
    fn drop(&mut self) {
        self.0.restart();
        self.0.pending.subtract(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_lasts_until_something_ends_however_much_more_begins() {
        let stall = StallTimer::default();
        let wait = Duration::from_millis(20);
        let first = stall.begin();
        std::thread::sleep(wait);
        let second = stall.begin();
        assert!(stall.length() >= wait);
        let ended = Instant::now();
        drop(first);
        assert!(stall.length() <= ended.elapsed() + Duration::from_micros(1));
        drop(second);
        assert_eq!(stall.length(), Duration::ZERO);
    }
}
