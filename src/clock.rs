//! The wall clock, which is passed in so that tests can set it. It only dates things: timeouts and
//! pacing use tokio's monotonic time, which tests can pause.

use std::time::SystemTime;

use crate::format::Timestamp;

pub trait Clock {
    fn now(&self) -> Timestamp;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64))
    }
}

/// A wall clock that follows tokio's time.
#[cfg(test)]
pub struct SimulatedClock {
    started: tokio::time::Instant,
}

#[cfg(test)]
impl SimulatedClock {
    pub const START: Timestamp = Timestamp(1_800_000_000_000);

    pub fn new() -> Self {
        Self { started: tokio::time::Instant::now() }
    }
}

#[cfg(test)]
impl Clock for SimulatedClock {
    fn now(&self) -> Timestamp {
        Timestamp(Self::START.0 + self.started.elapsed().as_millis() as i64)
    }
}
