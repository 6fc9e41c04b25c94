//! The faults that are injected while the broker runs: a full disk, I/O errors and jumps of the
//! clock.

use std::time::Duration;

use rustix::io::Errno;
use tokio::time::{Instant, sleep};

use super::clients::Existence;
use super::{Verdict, World, ensure, one_in, pause, pick};
use crate::disk::{DiskCall, Faults};

/// How long producers may still be refused once there is room.
const RESUME_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultMode {
    None,
    /// Another program keeps taking the disk's free space. Only producers may notice.
    DiskFull,
    /// Calls to the disk fail, for want of descriptors or for good.
    IoErrors,
    DiskFullAndIoErrors,
    /// Stored files have been damaged.
    Damaged,
}

impl FaultMode {
    pub fn random() -> Self {
        pick(&[Self::None, Self::None, Self::DiskFull, Self::IoErrors, Self::DiskFullAndIoErrors])
    }

    pub fn is_none(self) -> bool {
        self == Self::None
    }

    /// Whether any request may fail, and not only a Produce.
    pub fn excuses_anything(self) -> bool {
        !matches!(self, Self::None | Self::DiskFull)
    }
}

impl World {
    pub fn clear_faults(&self) {
        self.faults.set(FaultMode::None);
        *self.machine.disk.faults() = Faults::default();
    }

    /// Starts the current run's faults, at once or in a while. The disk is filled only if the
    /// broker `has_ballast`, which it makes on its first start.
    pub async fn inject_disk_faults(&self, has_ballast: bool) {
        let mode = self.faults.get();
        // Few calls go to compaction's spill file, so random errors would hardly ever meet it. Its
        // failure excuses nothing, so it may come in any mode.
        if one_in(2) {
            let call = pick(&[DiskCall::Open, DiskCall::Write, DiskCall::Read]);
            self.machine.disk.faults().next_failure = Some((call, ".keys", Errno::IO));
        }
        if one_in(2) {
            pause(400).await;
        }
        if matches!(mode, FaultMode::IoErrors | FaultMode::DiskFullAndIoErrors) {
            let mut faults = self.machine.disk.faults();
            faults.io_errors = pick(&[0, 100, 400, 400]);
            faults.descriptor_shortages = pick(&[0, 0, 15, 60]);
            self.has_had_io_errors.update(|had| had || faults.io_errors > 0);
        }
        if matches!(mode, FaultMode::DiskFull | FaultMode::DiskFullAndIoErrors) && has_ballast {
            for _ in 0..fastrand::u8(1..8) {
                self.machine.disk.faults().free_blocks = Some(pick(&[0, 0, 3, 40]));
                pause(200).await;
            }
            self.machine.disk.faults().free_blocks = None;
        }
    }

    /// Checks that every idempotent producer gets through, without a restart, once the disk has
    /// room.
    pub async fn check_resumption(&self) -> Verdict {
        let mut partitions = self.partitions();
        partitions.retain(|partition| partition.log.borrow().producer_id.is_some());
        let acknowledged =
            Vec::from_iter(partitions.iter().map(|partition| partition.log.borrow().acknowledged));
        let deadline = Instant::now() + RESUME_WITHIN;
        for (partition, before) in partitions.iter().zip(acknowledged) {
            while partition.log.borrow().acknowledged == before
                && partition.existence.get() == Existence::Exists
            {
                ensure(Instant::now() < deadline, "writes did not resume when there was room")?;
                sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    /// Sets the wall clock ahead or back by hours or more.
    pub fn leap_the_clock(&self) {
        const HOUR_MS: i64 = 3_600_000;
        if self.may_leap.replace(false) {
            self.has_leapt.set(true);
            let leap = pick(&[1, 1, -1]) * fastrand::i64(2 * HOUR_MS..9000 * HOUR_MS);
            self.leaps_ahead.update(|count| count + u32::from(leap > 0));
            self.machine.clock.jump(leap);
        }
    }

    /// In some runs, moves the wall clock by seconds after a while, or else lets it leap.
    pub async fn maybe_jump_the_clock(&self) {
        if !one_in(4) {
            return;
        }
        pause(1500).await;
        if one_in(3) {
            return self.leap_the_clock();
        }
        let jump = fastrand::i64(-5000..5000);
        self.machine.clock.jump(jump);
        self.gained_ms.update(|gained| gained + jump.max(0));
    }
}
