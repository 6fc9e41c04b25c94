//! Space that is held back, so that a full disk stops producers and nothing else.
//!
//! It is a file without holes: preallocated, or written where the filesystem cannot do that. What
//! must go on cuts off as much as it needs. While any is missing, ordinary work is refused, so space
//! that comes free goes here first.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;

use super::{DiskError, File, Mode, SyncPoint, Volume};

const TOP_UP_EVERY: Duration = Duration::from_millis(500);
const FIRST_STEP_BYTES: u64 = 64 << 10;
const WRITE_BYTES: u64 = 1 << 20;

/// How much of the ballast some work may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpacePriority {
    /// None. It can wait: producers' records, and the compaction of them.
    Ordinary,
    /// Half: offset commits and rolls.
    Upkeep,
    /// All: start-up, and the records that decide deletions.
    Vital,
}

pub struct Ballast {
    path: &'static str,
    full_bytes: u64,
    bytes: AtomicU64,
    is_short: AtomicBool,
    /// Shards take turns to change the file.
    changing: Mutex<()>,
}

impl Ballast {
    pub fn new(path: &'static str, full_bytes: u64) -> Self {
        let (bytes, is_short, changing) = Default::default();
        Self { path, full_bytes, bytes, is_short, changing }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    pub(super) fn is_short(&self) -> bool {
        self.is_short.load(SeqCst)
    }

    /// Frees up to `bytes`. Says whether it freed any.
    pub(super) async fn give(&self, volume: &Volume, need: SpacePriority, bytes: u64) -> bool {
        let floor = match need {
            SpacePriority::Ordinary => return false,
            SpacePriority::Upkeep => self.full_bytes / 2,
            SpacePriority::Vital => 0,
        };
        let _alone = self.changing.lock().await;
        if self.bytes() <= floor {
            return false;
        }
        self.note_shortage(volume);
        let left = self.bytes().saturating_sub(bytes).max(floor);
        let cut =
            async { volume.plain().open(self.path, Mode::BUFFERED).await?.set_len(left).await };
        Box::pin(cut).await.map(|()| self.bytes.store(left, SeqCst)).is_ok()
    }

    pub async fn top_up_forever(&self, volume: &Volume) {
        loop {
            tokio::time::sleep(TOP_UP_EVERY).await;
            if self.bytes() != self.full_bytes || self.is_short() {
                self.top_up(volume).await;
            }
        }
    }

    /// Takes what is missing, or as much of it as is free.
    pub async fn top_up(&self, volume: &Volume) {
        let _alone = self.changing.lock().await;
        match self.grow(&volume.plain()).await {
            Err(error) if error.is_full() => self.note_shortage(volume),
            Err(error) => tracing::warn!("{error}; a full disk may stop more than producers"),
            Ok(()) if self.is_short.swap(false, SeqCst) => {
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
            // A power cut may have undone the shortening of the file, and not the freeing of its end.
            let allocated = file.allocated_bytes().await?;
            if allocated < len {
                len = allocated;
                file.set_len(len).await?;
            }
            is_solid = file.allocated_bytes().await? >= len;
        }
        self.bytes.store(if is_solid { len.min(self.full_bytes) } else { 0 }, SeqCst);
        if len > self.bytes() {
            file.set_len(self.bytes()).await?;
        }
        // On a full disk, small steps leave the last few blocks to whoever they were cut off for.
        let mut step = if self.is_short() { FIRST_STEP_BYTES } else { self.full_bytes };
        while self.bytes() < self.full_bytes {
            let len = self.full_bytes.min(self.bytes() + step);
            if let Err(error) = extend(&file, self.bytes()..len).await {
                // A failure keeps what it got.
                file.set_len(self.bytes()).await?;
                return Err(error);
            }
            self.bytes.store(len, SeqCst);
            step = step.saturating_mul(2);
        }
        // Even if it has not grown: the run that made it may have been killed before this.
        file.sync(SyncPoint::Ballast).await?;
        volume.sync_parent(self.path, SyncPoint::Ballast).await
    }

    fn note_shortage(&self, volume: &Volume) {
        if !self.is_short.swap(true, SeqCst) {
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
    if is_reserved && file.allocated_bytes().await? >= range.end {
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
    use std::path::Path;
    use std::rc::Rc;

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

    /// With an empty ballast file, and so many free blocks.
    async fn disk(reservations: Reservations, free_blocks: u64) -> (Simulated, Volume) {
        let disk = Simulated::new(1);
        let volume = Volume::new(Rc::new(disk.clone()), Path::new(Simulated::ROOT));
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
            assert_eq!((ballast.bytes(), ballast.is_short()), (FULL_BYTES, false));

            assert!(ballast.give(&volume, SpacePriority::Vital, 100 * BLOCK as u64).await);
            ballast.top_up(&volume).await;
            assert_eq!((ballast.bytes(), ballast.is_short()), (FULL_BYTES, false));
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
                assert!(taken > 0 && ballast.is_short() == (free < FULL_BLOCKS));
                assert_eq!(ballast.is_short(), taken < FULL_BLOCKS);
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_that_a_killed_run_left_unsynced_outlasts_a_power_cut_in_the_next() {
        for seed in 0..20 {
            let disk = Simulated::new(seed);
            let volume = Volume::new(Rc::new(disk.clone()), Path::new(Simulated::ROOT));
            for skipped in [Some(SyncPoint::Ballast), None] {
                disk.skip(skipped);
                Ballast::new("ballast", 1 << 20).top_up(&volume).await;
            }
            disk.cut_power();
            assert_eq!(volume.open("ballast", Mode::DIRECT).await.unwrap().opened_len(), 1 << 20);
        }
    }
}
