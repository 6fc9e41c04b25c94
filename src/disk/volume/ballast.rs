//! The *ballast*: disk space that is held back, so that a full disk stops producers and nothing
//! else.
//!
//! It is a file without holes: preallocated, or written out where the filesystem cannot
//! preallocate. When essential work finds the disk full, it truncates the file by as much as it
//! needs. Until the file is whole again ordinary work is refused, so space that comes free goes to
//! the ballast first.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;

use super::{File, SpacePriority, Volume};
use crate::disk::{DiskError, Mode, SyncPoint};

const TOP_UP_EVERY: Duration = Duration::from_millis(500);
/// The first step by which a depleted ballast grows. Each later step is twice the one before.
const FIRST_STEP_BYTES: u64 = 64 << 10;
const WRITE_BYTES: u64 = 1 << 20;

/// The ballast of one data directory, which all shards share.
pub struct Ballast {
    path: &'static str,
    full_bytes: u64,
    bytes: AtomicU64,
    /// Set from when the disk is found full until the file is whole again.
    is_depleted: AtomicBool,
    /// Held while the file is resized, since any shard may do that.
    resizing: Mutex<()>,
}

impl Ballast {
    pub fn new(path: &'static str, full_bytes: u64) -> Self {
        Self { path, full_bytes, bytes: 0.into(), is_depleted: false.into(), resizing: ().into() }
    }

    /// The space that the ballast holds now.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    pub(super) fn is_depleted(&self) -> bool {
        self.is_depleted.load(SeqCst)
    }

    /// Gives up to `bytes` back to the filesystem, as far as `priority` allows. Returns whether it
    /// freed any.
    pub(super) async fn release(
        &self,
        volume: &Volume,
        priority: SpacePriority,
        bytes: u64,
    ) -> bool {
        let floor = match priority {
            SpacePriority::Ordinary => return false,
            SpacePriority::Maintenance => self.full_bytes / 2,
            SpacePriority::Critical => 0,
        };
        let _resizing = self.resizing.lock().await;
        if self.bytes() <= floor {
            return false;
        }
        self.note_shortage(volume);
        let left = self.bytes().saturating_sub(bytes).max(floor);
        let volume = volume.without_ballast();
        let cut = async { volume.open(self.path, Mode::BUFFERED).await?.set_len(left).await };
        Box::pin(cut).await.map(|()| self.bytes.store(left, SeqCst)).is_ok()
    }

    pub async fn top_up_forever(self: Arc<Self>, volume: Volume) {
        loop {
            tokio::time::sleep(TOP_UP_EVERY).await;
            if self.bytes() != self.full_bytes || self.is_depleted() {
                self.top_up(&volume).await;
            }
        }
    }

    /// Grows the file to its full size, or as far as the free space allows.
    pub async fn top_up(&self, volume: &Volume) {
        let _resizing = self.resizing.lock().await;
        match self.grow(&volume.without_ballast()).await {
            Err(error) if error.is_full() => self.note_shortage(volume),
            Err(error) => tracing::warn!("{error}; a full disk may stop more than producers"),
            Ok(()) if self.is_depleted.swap(false, SeqCst) => {
                tracing::info!("the disk has room again, and producers are served");
            }
            Ok(()) => {}
        }
    }

    async fn grow(&self, volume: &Volume) -> Result<(), DiskError> {
        let file = volume.open(self.path, Mode::BUFFERED.or_create()).await?;
        // A file that this run has not made may have holes, as a copy does. It is then begun anew.
        let mut len = file.opened_len();
        let mut is_solid = len == self.bytes();
        if !is_solid {
            // A power cut may have undone the shortening of the file, and not the freeing of its
            // end.
            let allocated = file.stat().await?.allocated_bytes;
            if allocated < len {
                len = allocated;
                file.set_len(len).await?;
            }
            is_solid = file.stat().await?.allocated_bytes >= len;
        }
        self.bytes.store(if is_solid { len.min(self.full_bytes) } else { 0 }, SeqCst);
        if len > self.bytes() {
            file.set_len(self.bytes()).await?;
        }
        // On a full disk, small steps leave the last few blocks to the work for which they were
        // released.
        let mut step = if self.is_depleted() { FIRST_STEP_BYTES } else { self.full_bytes };
        while self.bytes() < self.full_bytes {
            let len = self.full_bytes.min(self.bytes() + step);
            if let Err(error) = extend(&file, self.bytes()..len).await {
                // A failed extension keeps the blocks that it got, so give those back.
                file.set_len(self.bytes()).await?;
                return Err(error);
            }
            self.bytes.store(len, SeqCst);
            step = step.saturating_mul(2);
        }
        // Sync even if the file has not grown, since the run that made it may have been killed
        // before its own sync.
        file.sync(SyncPoint::Ballast).await?;
        volume.sync_parent(self.path, SyncPoint::Ballast).await
    }

    fn note_shortage(&self, volume: &Volume) {
        if !self.is_depleted.swap(true, SeqCst) {
            tracing::warn!(
                "the disk of {:?} is full, and producers are refused until it has room. Delete a \
                 topic, shorten a retention, or enlarge it",
                volume.root()
            );
        }
    }
}

/// Takes the space of `range`, which starts at the file's end. It asks for no more than that, since
/// XFS wants free room for all that is asked, even for what the file already has.
async fn extend(file: &File, range: Range<u64>) -> Result<(), DiskError> {
    let is_reserved = file.try_reserve(range.clone(), SpacePriority::Ordinary).await?;
    if is_reserved && file.stat().await?.allocated_bytes >= range.end {
        return file.set_len(range.end).await;
    }
    // Random bytes, because a filesystem may compress zeros, or store equal blocks once.
    let mut rng = fastrand::Rng::with_seed(range.start);
    for at in range.clone().step_by(WRITE_BYTES as usize) {
        let mut noise = vec![0; WRITE_BYTES.min(range.end - at) as usize];
        rng.fill(&mut noise);
        file.write(at, vec![Bytes::from(noise)]).await?;
    }
    // A network filesystem may find only now that it is full.
    file.sync(SyncPoint::Ballast).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::simulated::Reservations;
    use crate::disk::{BLOCK, Simulated};

    const FULL_BYTES: u64 = 2 << 20;
    const FULL_BLOCKS: u64 = FULL_BYTES / BLOCK as u64;
    const ALL_RESERVATIONS: [Reservations; 4] = [
        Reservations::Granted,
        Reservations::NeedRoomForAll,
        Reservations::Unsupported,
        Reservations::Ignored,
    ];

    /// A disk with an empty ballast, and so many free blocks.
    async fn disk(reservations: Reservations, free_blocks: u64) -> (Simulated, Volume) {
        let (disk, volume) = Simulated::with_volume(1);
        volume.write("ballast", Bytes::new()).await.unwrap();
        disk.faults().reservations = reservations;
        disk.faults().free_blocks = Some(free_blocks);
        (disk, volume)
    }

    async fn started(volume: &Volume) -> Ballast {
        let ballast = Ballast::new("ballast", FULL_BYTES);
        ballast.top_up(volume).await;
        ballast
    }

    #[tokio::test(start_paused = true)]
    async fn a_whole_one_needs_no_free_space_at_a_start_and_a_cut_one_only_what_it_lacks() {
        for reservations in ALL_RESERVATIONS {
            let (_, volume) = disk(reservations, FULL_BLOCKS).await;
            started(&volume).await;
            let ballast = started(&volume).await;
            assert_eq!((ballast.bytes(), ballast.is_depleted()), (FULL_BYTES, false));

            assert!(ballast.release(&volume, SpacePriority::Critical, 100 * BLOCK as u64).await);
            ballast.top_up(&volume).await;
            assert_eq!((ballast.bytes(), ballast.is_depleted()), (FULL_BYTES, false));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn it_holds_the_space_that_it_reports_even_if_it_was_found_sparse() {
        for reservations in ALL_RESERVATIONS {
            for (found_len, free) in [(0, 1000), (FULL_BYTES, 1000), (FULL_BYTES, 200)] {
                let (disk, volume) = disk(reservations, free).await;
                let file = volume.open("ballast", Mode::BUFFERED).await.unwrap();
                file.set_len(found_len).await.unwrap();
                let ballast = started(&volume).await;
                ballast.top_up(&volume).await;

                let taken = free - disk.faults().free_blocks.unwrap();
                assert_eq!(ballast.bytes(), taken * BLOCK as u64, "{reservations:?}");
                assert!(taken > 0 && ballast.is_depleted() == (free < FULL_BLOCKS));
                assert_eq!(ballast.is_depleted(), taken < FULL_BLOCKS);
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_that_a_killed_run_left_unsynced_outlasts_a_power_cut_in_the_next() {
        for seed in 0..20 {
            let (disk, volume) = Simulated::with_volume(seed);
            for skipped in [Some(SyncPoint::Ballast), None] {
                disk.skip(skipped);
                Ballast::new("ballast", 1 << 20).top_up(&volume).await;
            }
            disk.cut_power();
            assert_eq!(volume.open("ballast", Mode::DIRECT).await.unwrap().opened_len(), 1 << 20);
        }
    }
}
