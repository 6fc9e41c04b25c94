//! The time by which records, offsets and ids expire, and the hold that stops their expiry.
//!
//! Deletion cannot be undone, so it does not trust the wall clock. The expiry clock runs at the
//! pace of real time, follows the wall clock when that is set back, and ignores it when it is set
//! forward. The distance between the two is the *lag*.
//!
//! For example, the wall clock jumps from 12:00 to 15:00. The expiry clock stays at 12:00 with a
//! lag of three hours, so a record of 11:30 that is kept for an hour still has its 30 minutes. If
//! the wall clock is put back, the lag is gone. If 15:00 was right, `sapwood retention resume`
//! clears the lag.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::base::Timestamp;
use crate::base::clock::Clock;

/// The smallest change that counts as a jump of the wall clock. A smaller one may be only the
/// scheduler's delay between reading the two clocks.
pub const MIN_JUMP_MS: i64 = 1000;
/// A lag above this is reported as a hold. A smaller one delays expiry too, but needs no operator,
/// because [`ExpiryClock::reduce_small_lag`] removes it gradually.
const TOLERATED_LAG_MS: i64 = 60_000;
/// The longest downtime that counts towards expiry: an hour, plus the ten minutes by which the
/// stored time may be old. Start-up cannot tell a longer stop from an old snapshot of the disk,
/// nor, after a reboot, from a clock that was set forward.
const MAX_TRUSTED_DOWNTIME_MS: i64 = 4_200_000;

/// A reading of both the wall clock and the uptime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockReading {
    pub wall: Timestamp,
    uptime_ms: i64,
    boot_id: Option<u128>,
}

impl ClockReading {
    pub fn of(clock: &dyn Clock) -> Self {
        // In this order, a thread that is descheduled between the two cannot see the clock go back.
        let uptime_ms = clock.uptime_ms();
        Self { wall: clock.now(), uptime_ms, boot_id: clock.boot_id() }
    }

    /// The time on an expiry clock that is `lag_ms` behind this reading of the wall clock.
    fn expiry_time(self, lag_ms: i64) -> Timestamp {
        Timestamp(self.wall.0.saturating_sub(lag_ms))
    }

    /// What the wall clock would have shown at an uptime of zero. It changes only when the clock is
    /// set.
    fn wall_origin_ms(self) -> i64 {
        self.wall.0.saturating_sub(self.uptime_ms)
    }
}

/// Why expiry waits for an operator. This is stored, so a new reason goes at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    /// The data was restored from a backup.
    Restore,
    /// The data was imported without Kafka's settings.
    Import,
    /// A setting that kept data for longer is no longer given.
    Settings,
    /// The lag is large. Under this hold alone things still expire, by the time that has really
    /// passed.
    Clock,
}

impl Hold {
    pub const ALL: [Self; 4] = [Self::Restore, Self::Import, Self::Settings, Self::Clock];

    /// The hold's name in metrics and in the output of commands.
    pub fn name(self) -> &'static str {
        match self {
            Self::Restore => "restore",
            Self::Import => "import",
            Self::Settings => "settings",
            Self::Clock => "clock",
        }
    }

    /// The reason for the hold and its effect, in words for an operator.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Restore => {
                "the data was restored from a backup, so nothing expires or is compacted"
            }
            Self::Import => {
                "the data was imported without Kafka's settings, so nothing expires or is compacted"
            }
            Self::Settings => {
                "a setting that kept data for longer is no longer given, so nothing expires or is \
                 compacted"
            }
            Self::Clock => {
                "the clock has jumped ahead, or the broker was stopped for over an hour, and that \
                 time does not count towards expiry"
            }
        }
    }
}

/// The stored form of the expiry clock, from which the next run of the broker continues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExpiryState {
    /// A hold that stops all expiry. [`Hold::Clock`] is never here, since it follows from `lag_ms`.
    pub hold: Option<Hold>,
    /// When this state was taken, or `None` if no broker has served the directory yet.
    pub stored_at: Option<ClockReading>,
    /// How far the expiry clock was behind the wall clock at `stored_at`.
    pub lag_ms: i64,
}

impl ExpiryState {
    /// The state of a broker that starts `now`. Whatever part of the time since `stored_at` is not
    /// trusted as downtime is added to the lag.
    #[must_use]
    pub fn at_start(self, now: ClockReading) -> Self {
        let then = self.stored_at.unwrap_or(now);
        let is_same_boot =
            now.boot_id.is_some() && now.boot_id == then.boot_id && now.uptime_ms >= then.uptime_ms;
        let jump_ms = match now.wall.since(then.wall) {
            ..=MAX_TRUSTED_DOWNTIME_MS if is_same_boot => {
                now.wall_origin_ms().saturating_sub(then.wall_origin_ms())
            }
            0..=MAX_TRUSTED_DOWNTIME_MS => 0,
            unexplained_ms => unexplained_ms,
        };
        Self { stored_at: Some(now), lag_ms: self.lag_ms.saturating_add(jump_ms).max(0), ..self }
    }

    /// The hold to report to the operator, if there is one.
    pub fn reason(&self) -> Option<Hold> {
        self.hold.or((self.lag_ms > TOLERATED_LAG_MS).then_some(Hold::Clock))
    }
}

/// The time to compare dates with, when deciding what has expired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpiryTime(Timestamp);

impl ExpiryTime {
    /// The time during a hold. It is before every date, so that nothing is old.
    const HELD: Self = Self(Timestamp(i64::MIN));

    /// Takes `now` as it is, for a caller that trusts the wall clock.
    pub fn at(now: Timestamp) -> Self {
        Self(now)
    }

    /// Whether expiry is on hold. Rules that need no date, such as a limit on size, must check
    /// this.
    pub fn is_held(self) -> bool {
        self == Self::HELD
    }

    pub fn age_ms(self, date: Timestamp) -> i64 {
        self.0.since(date)
    }

    pub fn has_reached(self, deadline: Timestamp) -> bool {
        self.0 >= deadline
    }
}

/// The broker's one expiry clock. Every shard reads it without a lock.
pub struct ExpiryClock {
    /// What the expiry clock would have shown at an uptime of zero.
    origin_ms: AtomicI64,
    /// The expiry time that was stored last, from which the next start would go on.
    stored_ms: AtomicI64,
    /// The hold with which this run started. It applies until `is_resumed` is set.
    hold: Option<Hold>,
    is_resumed: AtomicBool,
}

impl ExpiryClock {
    /// Continues from `state`. `at` is when that was worked out, so that a jump since then is not
    /// missed.
    pub fn new(state: ExpiryState, at: ClockReading) -> Self {
        let origin_ms = at.wall_origin_ms().saturating_sub(state.lag_ms);
        let stored_ms = at.expiry_time(state.lag_ms).0.into();
        Self { origin_ms: origin_ms.into(), stored_ms, hold: state.hold, is_resumed: false.into() }
    }

    /// The date for what is written now. It follows a clock that was set back only once that is
    /// stored. Otherwise, after a crash and a correction of the clock, the last writes would look
    /// old.
    pub fn date(&self, clock: &dyn Clock) -> Timestamp {
        clock.now().max(Timestamp(self.stored_ms.load(Relaxed)))
    }

    /// Records that `state` has become durable.
    pub fn note_stored(&self, state: ExpiryState) {
        if let Some(at) = state.stored_at {
            self.stored_ms.store(at.expiry_time(state.lag_ms).0, Relaxed);
        }
    }

    pub fn now(&self, clock: &dyn Clock) -> ExpiryTime {
        let (now, lag_ms) = self.read(clock);
        if self.hold().is_some() { ExpiryTime::HELD } else { ExpiryTime(now.expiry_time(lag_ms)) }
    }

    /// The state to store or to report.
    pub fn state(&self, clock: &dyn Clock) -> ExpiryState {
        let (now, lag_ms) = self.read(clock);
        ExpiryState { hold: self.hold(), stored_at: Some(now), lag_ms }
    }

    /// Lifts the hold, and accepts the wall clock as it stands.
    pub fn resume(&self, clock: &dyn Clock) {
        self.origin_ms.store(ClockReading::of(clock).wall_origin_ms(), Relaxed);
        self.is_resumed.store(true, Relaxed);
    }

    /// Takes up to `millis` off a tolerated lag, so that years of small corrections never add up to
    /// a hold.
    pub fn reduce_small_lag(&self, clock: &dyn Clock, millis: i64) {
        if let (_, lag_ms @ ..=TOLERATED_LAG_MS) = self.read(clock) {
            self.origin_ms.fetch_add(lag_ms.min(millis), Relaxed);
        }
    }

    fn hold(&self) -> Option<Hold> {
        self.hold.filter(|_| !self.is_resumed.load(Relaxed))
    }

    /// Reads the clocks, and returns the reading and the lag in milliseconds. If the wall clock has
    /// been set back past the expiry clock, the expiry clock follows it.
    fn read(&self, clock: &dyn Clock) -> (ClockReading, i64) {
        let now = ClockReading::of(clock);
        let origin_ms = self.origin_ms.load(Relaxed);
        if now.wall_origin_ms() < origin_ms {
            self.origin_ms.fetch_min(now.wall_origin_ms(), Relaxed);
        }
        (now, now.wall_origin_ms().saturating_sub(origin_ms).max(0))
    }
}

/// Detects the wall clock's jumps, for a task that polls it regularly.
pub struct JumpDetector {
    wall_origin_ms: i64,
    since: Instant,
}

impl JumpDetector {
    pub fn new(clock: &dyn Clock) -> Self {
        Self { wall_origin_ms: ClockReading::of(clock).wall_origin_ms(), since: Instant::now() }
    }

    /// Returns by how many milliseconds the clock has jumped since the last call, negative if it
    /// went back, or `None` if it has not jumped.
    pub fn detect_jump(&mut self, clock: &dyn Clock) -> Option<i64> {
        let origin_ms = ClockReading::of(clock).wall_origin_ms();
        let change_ms = origin_ms - std::mem::replace(&mut self.wall_origin_ms, origin_ms);
        let jump_ms = (change_ms.abs() >= MIN_JUMP_MS).then_some(change_ms)?;
        self.since = Instant::now();
        Some(jump_ms)
    }

    /// The time since the last jump, or since the detector was made.
    pub fn ms_since_jump(&self) -> i64 {
        self.since.elapsed().as_millis() as i64
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::base::clock::SimulatedClock;

    const HOUR_MS: i64 = 3_600_000;

    fn age_of_start(expiry: &ExpiryClock, clock: &SimulatedClock) -> i64 {
        expiry.now(clock).age_ms(SimulatedClock::START)
    }

    #[tokio::test(start_paused = true)]
    async fn a_jump_ahead_ages_nothing_and_its_hold_ends_when_the_clock_is_put_back() {
        let clock = SimulatedClock::new();
        let expiry = ExpiryClock::new(ExpiryState::default(), ClockReading::of(&clock));
        clock.jump(3 * HOUR_MS);
        tokio::time::sleep(Duration::from_secs(9)).await;
        assert_eq!(age_of_start(&expiry, &clock), 9000);
        assert_eq!(expiry.state(&clock).reason(), Some(Hold::Clock));
        clock.jump(-3 * HOUR_MS);
        assert_eq!(age_of_start(&expiry, &clock), 9000);
        assert_eq!(expiry.state(&clock).reason(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn what_was_dated_while_the_clock_was_behind_does_not_age_when_it_is_corrected() {
        let clock = SimulatedClock::new();
        let expiry = ExpiryClock::new(ExpiryState::default(), ClockReading::of(&clock));
        clock.jump(-3 * HOUR_MS);
        let date = clock.now();
        assert_eq!(expiry.state(&clock).reason(), None);
        clock.jump(3 * HOUR_MS);
        assert_eq!(expiry.now(&clock).age_ms(date), 0);
        expiry.resume(&clock);
        assert_eq!(expiry.now(&clock).age_ms(date), 3 * HOUR_MS);
    }

    #[tokio::test(start_paused = true)]
    async fn a_crash_before_a_set_back_is_stored_ages_nothing() {
        let clock = SimulatedClock::new();
        let expiry = ExpiryClock::new(ExpiryState::default(), ClockReading::of(&clock));
        let stored = expiry.state(&clock);
        clock.jump(-3 * HOUR_MS);
        let date = expiry.date(&clock);
        expiry.note_stored(expiry.state(&clock));
        assert_eq!(expiry.date(&clock), clock.now());

        clock.jump(3 * HOUR_MS);
        let now = ClockReading::of(&clock);
        assert_eq!(ExpiryClock::new(stored.at_start(now), now).now(&clock).age_ms(date), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_small_lag_is_worked_off() {
        let clock = SimulatedClock::new();
        let expiry = ExpiryClock::new(ExpiryState::default(), ClockReading::of(&clock));
        clock.jump(500);
        expiry.reduce_small_lag(&clock, 800);
        assert_eq!(age_of_start(&expiry, &clock), 500);
        clock.jump(HOUR_MS);
        expiry.reduce_small_lag(&clock, 800);
        assert_eq!(age_of_start(&expiry, &clock), 500);
    }

    #[test]
    fn a_start_believes_a_short_stop_unless_the_uptime_knows_better_and_no_long_one() {
        let moment = |wall, uptime_ms, boot| ClockReading {
            wall: Timestamp(wall),
            uptime_ms,
            boot_id: Some(boot),
        };
        let stored = ExpiryState { hold: None, stored_at: Some(moment(0, 100, 1)), lag_ms: 5000 };
        let after_a_reboot = |wall| stored.at_start(moment(wall, 50, 2)).lag_ms;
        let lags = [HOUR_MS, 2 * HOUR_MS, -2000, -HOUR_MS].map(after_a_reboot);
        assert_eq!(lags, [5000, 7_205_000, 3000, 0]);
        let after_a_second = |wall| stored.at_start(moment(wall, 1100, 1)).lag_ms;
        assert_eq!([1000, 601_000, 0].map(after_a_second), [5000, 605_000, 4000]);
    }
}
