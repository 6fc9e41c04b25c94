//! What goes wrong with the simulated disk while the power is on.

use std::io;
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;
use rustix::io::Errno;

/// The faults to inject. A number `n` fails one in `n` of the calls that can fail in that way, and
/// 0 fails none.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub io_errors: u32,
    pub descriptor_shortages: u32,
    /// The next call of this kind on a path that contains this text fails.
    pub next_failure: Option<(DiskCall, &'static str, Errno)>,
    /// The byte at this position cannot be read, in any file whose path contains this text.
    pub bad_sector: Option<(&'static str, u64)>,
    /// The blocks that are left on the disk, or `None` if it never fills.
    pub free_blocks: Option<u64>,
    pub reservations: Reservations,
}

/// How a filesystem answers a request to set space aside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reservations {
    /// The space is set aside, as on ext4.
    #[default]
    Granted,
    /// As on XFS, which wants room for the whole range, even for a part that the file has.
    NeedRoomForAll,
    /// The request is refused, as on NFS before version 4.2.
    Unsupported,
    /// As on ZFS, which says yes and sets nothing aside.
    Ignored,
}

/// The kinds of call at which a fault can be aimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskCall {
    /// Opening a file. Listing and syncing a directory count too, since they open it.
    Open,
    Read,
    Write,
    Sync,
    Other,
}

/// One in this many reads and writes is interrupted, even when no fault is asked for.
const INTERRUPTIONS: u32 = 64;

impl Faults {
    /// Returns the error with which this call is to fail, if any.
    pub(super) fn inject(&mut self, call: DiskCall, path: &Path, rng: &mut Rng) -> io::Result<()> {
        let is_aimed = |(kind, part, _): &mut (_, &str, _)| {
            *kind == call && path.to_string_lossy().contains(*part)
        };
        if let Some((.., errno)) = self.next_failure.take_if(is_aimed) {
            return Err(errno.into());
        }
        let mut one_in = |count: u32| count > 0 && rng.u32(..count) == 0;
        let errno = match call {
            // A failed sync is the rarest call, and has the most ways to go wrong.
            DiskCall::Sync if one_in(self.io_errors.div_ceil(4)) => Errno::IO,
            _ if one_in(self.io_errors) => Errno::IO,
            DiskCall::Open if one_in(self.descriptor_shortages) => Errno::MFILE,
            DiskCall::Read | DiskCall::Write if one_in(INTERRUPTIONS) => {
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

    /// Sets aside the blocks with the numbers in `wanted`, for a file that has so many `blocks`.
    pub(super) fn reserve(&mut self, blocks: &mut u64, wanted: Range<u64>) -> io::Result<()> {
        let lacks_room = self.free_blocks.is_some_and(|free| free < wanted.end - wanted.start);
        match self.reservations {
            Reservations::NeedRoomForAll if lacks_room => Err(Errno::NOSPC.into()),
            Reservations::Granted | Reservations::NeedRoomForAll => {
                self.allocate(blocks, wanted.end)
            }
            Reservations::Unsupported => Err(Errno::OPNOTSUPP.into()),
            Reservations::Ignored => Ok(()),
        }
    }

    /// Lowers a file's blocks to `kept`, and frees the rest.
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
