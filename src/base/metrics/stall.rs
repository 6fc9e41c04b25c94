//! How long work has been waiting with none of it finishing. A histogram tells only of what ends.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::Count;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Written by one thread.
#[derive(Debug, Default)]
pub struct Stall {
    pending: Count,
    since_micros: Count,
}

pub struct Pending<'a>(&'a Stall);

impl Stall {
    pub fn begin(&self) -> Pending<'_> {
        if self.pending.get() == 0 {
            self.restart();
        }
        self.pending.add(1);
        Pending(self)
    }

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

impl Drop for Pending<'_> {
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
        let (stall, wait) = (Stall::default(), Duration::from_millis(20));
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
