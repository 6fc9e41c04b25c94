//! Giving back the space of files that are no longer wanted, a little at a time.
//!
//! On a filesystem mounted with `discard`, unlinking 256 MiB at once held synced writes up for
//! 118 ms. In steps of 1 MiB, the worst was 3 ms.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::disk::{DiskError, Mode, Volume};

const MIN_STEP_BYTES: u64 = 1 << 20;
/// Steps grow with the backlog, so that it cannot outgrow the shredder.
const STEPS_PER_BACKLOG: u64 = 8192;

pub enum Waste {
    File(String),
    /// With the files in it.
    Dir(String),
}

#[derive(Default)]
pub struct Shredder {
    queue: RefCell<VecDeque<(Waste, u64)>>,
    backlog_bytes: Cell<u64>,
    queued: Notify,
}

impl Shredder {
    /// `bytes` is its size, if that is known. Whatever a crash leaves is found by the next start.
    pub fn push(&self, waste: Waste, bytes: u64) {
        self.queue.borrow_mut().push_back((waste, bytes));
        self.backlog_bytes.update(|backlog| backlog + bytes);
        self.queued.notify_one();
    }

    pub async fn run(&self, volume: &Volume) {
        loop {
            let next = self.queue.borrow_mut().pop_front();
            let Some((waste, bytes)) = next else {
                self.queued.notified().await;
                continue;
            };
            let shredded = match waste {
                Waste::File(path) => self.shred(volume, &path).await,
                Waste::Dir(path) => self.shred_dir(volume, &path).await,
            };
            if let Some(error) = shredded.err().filter(|error| !error.is_missing()) {
                tracing::warn!("{error}; it is tried again at the next start");
            }
            self.backlog_bytes.update(|backlog| backlog - bytes);
        }
    }

    async fn shred_dir(&self, volume: &Volume, dir: &str) -> Result<(), DiskError> {
        for entry in volume.list(dir).await? {
            if entry.len.is_some_and(|len| len > MIN_STEP_BYTES) {
                self.shred(volume, &format!("{dir}/{}", entry.name)).await?;
            }
        }
        volume.remove_dir(dir).await
    }

    async fn shred(&self, volume: &Volume, path: &str) -> Result<(), DiskError> {
        let opened = volume.open(path, Mode::DIRECT).await;
        volume.remove(path).await?;
        let Ok(file) = opened else { return Ok(()) };
        let mut len = file.opened_len();
        // Another name for it may be someone's backup.
        if len <= MIN_STEP_BYTES || !file.is_nameless().await? {
            return Ok(());
        }
        while len > 0 {
            let step = (self.backlog_bytes.get() / STEPS_PER_BACKLOG).max(MIN_STEP_BYTES);
            let started = Instant::now();
            len = len.saturating_sub(step);
            file.set_len(len).await?;
            // The disk is left to the commits for at least half of the time.
            sleep(started.elapsed()).await;
        }
        Ok(())
    }
}
