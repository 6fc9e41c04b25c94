//! What goes wrong with the simulated disk while the power is on.

use std::io;
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;
use rustix::io::Errno;

/// Each kind of failure strikes one in so many of the calls that it can, or with 0 none.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub io_errors: u32,
    pub descriptor_shortages: u32,
    /// The next call of this kind on a path that contains this text fails.
    pub planted: Option<(Call, &'static str, Errno)>,
    /// The byte at this position cannot be read, in any file whose path contains this text.
    pub bad_sector: Option<(&'static str, u64)>,
    /// `None` if there is no end to them.
    pub free_blocks: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Also listing and syncing a directory, which open it.
    Open,
    Read,
    Write,
    Sync,
    Other,
}

/// Interruptions are part of every day's work.
const INTERRUPTIONS: u32 = 64;

impl Faults {
    pub(super) fn strike(&mut self, call: Call, path: &Path, rng: &mut Rng) -> io::Result<()> {
        let is_aimed = |(kind, part, _): &mut (_, &str, _)| {
            *kind == call && path.to_string_lossy().contains(*part)
        };
        if let Some((.., errno)) = self.planted.take_if(is_aimed) {
            return Err(errno.into());
        }
        let mut one_in = |count: u32| count > 0 && rng.u32(..count) == 0;
        let errno = match call {
            // A failed sync is the rarest call, and has the most ways to go wrong.
            Call::Sync if one_in(self.io_errors.div_ceil(4)) => Errno::IO,
            _ if one_in(self.io_errors) => Errno::IO,
            Call::Open if one_in(self.descriptor_shortages) => Errno::MFILE,
            Call::Read | Call::Write if one_in(INTERRUPTIONS) => {
                [Errno::INTR, Errno::AGAIN][rng.usize(..2)]
            }
            _ => return Ok(()),
        };
        Err(errno.into())
    }

    pub(super) fn check_readable(&self, path: &Path, bytes: Range<u64>) -> io::Result<()> {
        let is_hit = |(part, at)| bytes.contains(&at) && path.to_string_lossy().contains(part);
        if self.bad_sector.is_some_and(is_hit) { Err(Errno::IO.into()) } else { Ok(()) }
    }

    /// Raises a file's blocks to `wanted`. As on ext4, a failure keeps all that it could get.
    pub(super) fn allocate(&mut self, blocks: &mut u64, wanted: u64) -> io::Result<()> {
        let granted = wanted.saturating_sub(*blocks).min(self.free_blocks.unwrap_or(u64::MAX));
        self.free_blocks.iter_mut().for_each(|free| *free -= granted);
        *blocks += granted;
        if *blocks < wanted { Err(Errno::NOSPC.into()) } else { Ok(()) }
    }

    pub(super) fn release(&mut self, blocks: &mut u64, kept: u64) {
        let freed = blocks.saturating_sub(kept);
        self.free_blocks.iter_mut().for_each(|free| *free += freed);
        *blocks -= freed;
    }

    /// Now and then a new name needs another block for its directory.
    pub(super) fn allocate_name(&mut self, rng: &mut Rng) -> io::Result<()> {
        self.allocate(&mut 0, (rng.u8(..8) == 0).into())
    }
}
