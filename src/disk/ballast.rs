//! Space that is held back, so that a full disk stops producers and nothing else.
//!
//! It is a preallocated file. What must go on cuts off as much as it needs. While any is missing,
//! ordinary work is refused, so space that comes free goes here first.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tokio::sync::Mutex;

use super::{Barrier, DiskError, Mode, Volume};

const TOP_UP_EVERY: Duration = Duration::from_millis(500);
const FIRST_STEP_BYTES: u64 = 64 << 10;

/// How much of the ballast some work may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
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
    pub(super) async fn give(&self, volume: &Volume, need: Need, bytes: u64) -> bool {
        let floor = match need {
            Need::Ordinary => return false,
            Need::Upkeep => self.full_bytes / 2,
            Need::Vital => 0,
        };
        let _alone = self.changing.lock().await;
        if self.bytes() <= floor {
            return false;
        }
        self.note_shortage(volume);
        let left = self.bytes().saturating_sub(bytes).max(floor);
        let cut = async { volume.plain().open(self.path, Mode::DIRECT).await?.set_len(left).await };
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
        let file = volume.open(self.path, Mode::DIRECT.or_create()).await?;
        self.bytes.store(file.opened_len().min(self.full_bytes), SeqCst);
        if file.opened_len() > self.full_bytes {
            file.set_len(self.full_bytes).await?;
        }
        // On a full disk, small steps leave the last few blocks to whoever they were cut off for.
        let mut step = if self.is_short() { FIRST_STEP_BYTES } else { self.full_bytes };
        while step > 0 {
            let len = self.full_bytes.min(self.bytes() + step);
            // From the start, since a copy of the file may be sparse.
            if let Err(error) = file.reserve(0..len, Need::Ordinary).await {
                // A failure keeps what it got.
                file.set_len(self.bytes()).await?;
                return Err(error);
            }
            file.set_len(len).await?;
            self.bytes.store(len, SeqCst);
            step = (2 * step).min(self.full_bytes - len);
        }
        // Even if it has not grown: the run that made it may have been killed before this.
        file.sync(Barrier::Ballast).await?;
        volume.sync_parent(self.path, Barrier::Ballast).await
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

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::rc::Rc;

    use super::*;
    use crate::disk::Simulated;

    #[tokio::test(start_paused = true)]
    async fn one_that_a_killed_run_left_unsynced_outlasts_a_power_cut_in_the_next() {
        for seed in 0..20 {
            let disk = Simulated::new(seed);
            let volume = Volume::new(Rc::new(disk.clone()), Path::new(Simulated::ROOT));
            for skipped in [Some(Barrier::Ballast), None] {
                disk.skip(skipped);
                Ballast::new("ballast", 1 << 20).top_up(&volume).await;
            }
            disk.cut_power();
            assert_eq!(volume.open("ballast", Mode::DIRECT).await.unwrap().opened_len(), 1 << 20);
        }
    }
}
