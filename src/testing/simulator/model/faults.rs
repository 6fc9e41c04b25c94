//! What goes wrong during a life, short of its end.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::clients::Fate;
use super::{Verdict, World, ensure, one_in, pause, pick};
use crate::disk::Faults;

/// How long producers may still be refused once there is room.
const RESUME_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    Calm,
    /// Someone else keeps taking the disk's free space. Only producers may notice.
    Full,
    /// Calls fail, for want of descriptors or for good.
    Failing,
    /// Both.
    Foul,
    /// Stored files have been damaged.
    Damaged,
}

impl Weather {
    pub fn is_calm(self) -> bool {
        self == Self::Calm
    }

    pub fn excuses_anything(self) -> bool {
        !matches!(self, Self::Calm | Self::Full)
    }
}

impl World {
    pub fn clear_weather(&self) {
        self.weather.set(Weather::Calm);
        *self.machine.disk.faults() = Faults::default();
    }

    /// Starts this life's faults, at once or in a while.
    pub async fn brew(&self, has_ballast: bool) {
        let weather = self.weather.get();
        if one_in(2) {
            pause(400).await;
        }
        if matches!(weather, Weather::Failing | Weather::Foul) {
            let mut faults = self.machine.disk.faults();
            faults.io_errors = pick(&[0, 100, 400, 400]);
            faults.descriptor_shortages = pick(&[0, 0, 15, 60]);
            self.has_had_io_errors.update(|had| had || faults.io_errors > 0);
        }
        if matches!(weather, Weather::Full | Weather::Foul) && has_ballast {
            for _ in 0..fastrand::u8(1..8) {
                self.machine.disk.faults().free_blocks = Some(pick(&[0, 0, 3, 40]));
                pause(200).await;
            }
            self.machine.disk.faults().free_blocks = None;
        }
    }

    /// Once there is room, every idempotent producer gets through without a restart.
    pub async fn check_resumption(&self) -> Verdict {
        let partitions = self.topics.iter().flat_map(|topic| topic.partitions.borrow().clone());
        let waiting = partitions.filter(|it| it.log.borrow().producer_id.is_some());
        let waiting: Vec<_> =
            waiting.map(|it| (it.clone(), it.log.borrow().acknowledged)).collect();
        let deadline = Instant::now() + RESUME_WITHIN;
        for (partition, before) in waiting {
            while partition.log.borrow().acknowledged == before
                && partition.fate.get() == Fate::Alive
            {
                ensure(Instant::now() < deadline, "writes did not resume when there was room")?;
                sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    pub fn leap_the_clock(&self) {
        const HOUR_MS: i64 = 3_600_000;
        if self.may_leap.replace(false) {
            self.has_leapt.set(true);
            let leap = pick(&[1, 1, -1]) * fastrand::i64(2 * HOUR_MS..9000 * HOUR_MS);
            self.leaps_ahead.update(|count| count + u32::from(leap > 0));
            self.machine.clock.jump(leap);
        }
    }

    pub async fn jolt_the_clock(&self) {
        pause(1500).await;
        if one_in(3) {
            return self.leap_the_clock();
        }
        let jump = fastrand::i64(-5000..5000);
        self.machine.clock.jump(jump);
        self.gained_ms.update(|gained| gained + jump.max(0));
    }
}
