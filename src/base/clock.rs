//! The wall clock, which is passed in so that tests can set it. It only dates things: timeouts and
//! pacing use tokio's monotonic time, which tests can pause.

use std::sync::LazyLock;
use std::time::SystemTime;

use rustix::time::{ClockId, clock_gettime};

use crate::base::Timestamp;

/// A source of the date, and of the uptime against which a jump of the date shows.
pub trait Clock {
    /// The wall clock, which an operator or NTP may set forward or back.
    fn now(&self) -> Timestamp;
    /// Time that has really passed since some fixed moment. Setting the wall clock does not move
    /// it.
    fn uptime_ms(&self) -> i64;
    /// Identifies this boot of the machine, if that is known. Two uptimes can be compared only if
    /// they are from the same boot.
    fn boot_id(&self) -> Option<u128> {
        None
    }
}

/// The machine's real clocks.
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64))
    }

    fn uptime_ms(&self) -> i64 {
        // Unlike the monotonic clock, this one counts the time for which the machine was suspended.
        let uptime = clock_gettime(ClockId::Boottime);
        uptime.tv_sec * 1000 + uptime.tv_nsec / 1_000_000
    }

    fn boot_id(&self) -> Option<u128> {
        static ID: LazyLock<Option<u128>> = LazyLock::new(|| {
            let text = procfs::sys::kernel::random::boot_id().ok()?;
            u128::from_str_radix(&text.trim().replace('-', ""), 16).ok()
        });
        *ID
    }
}

/// A wall clock that follows tokio's time, and that a test can make jump.
#[cfg(any(test, fuzzing))]
pub struct SimulatedClock {
    started: tokio::time::Instant,
    error_ms: std::cell::Cell<i64>,
}

#[cfg(any(test, fuzzing))]
impl SimulatedClock {
    pub const START: Timestamp = Timestamp(1_800_000_000_000);

    pub fn new() -> Self {
        Self { started: tokio::time::Instant::now(), error_ms: 0.into() }
    }

    /// Sets the wall clock forward, or back if `millis` is negative. The uptime is unaffected.
    #[cfg(test)]
    pub fn jump(&self, millis: i64) {
        self.error_ms.update(|error| error + millis);
    }
}

#[cfg(any(test, fuzzing))]
impl Clock for SimulatedClock {
    fn now(&self) -> Timestamp {
        Timestamp(Self::START.0 + self.uptime_ms() + self.error_ms.get())
    }

    fn uptime_ms(&self) -> i64 {
        self.started.elapsed().as_millis() as i64
    }
}

/// Runs `simulation` with seeded randomness, on a runtime whose time passes only when all its tasks
/// wait.
#[cfg(any(test, fuzzing))]
pub fn in_simulated_time<T>(seed: u64, simulation: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(simulation)
}
