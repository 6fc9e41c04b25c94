//! Giving back the space of files that are no longer wanted, a little at a time.
//!
//! On a filesystem mounted with `discard`, unlinking 256 MiB at once held synced writes up for
//! 118 ms. In steps of 1 MiB, the worst was 3 ms.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::disk::{DiskError, Mode, Volume};

pub const MIN_STEP_BYTES: u64 = 1 << 20;
/// Steps grow with the backlog, so that it cannot outgrow the shredder.
const STEPS_PER_BACKLOG: u64 = 8192;

/// Whatever a crash leaves of its work is found by the next start.
#[derive(Default)]
pub struct FileDeleter {
    /// Expired files have a deadline, so they go before deleted topics. Each has its size.
    files: RefCell<VecDeque<(String, u64)>>,
    dirs: RefCell<VecDeque<(String, u64)>>,
    backlog_bytes: Cell<u64>,
    queued: Notify,
}

impl FileDeleter {
    /// `bytes` is 0 if the size is not known.
    pub fn push_file(&self, path: String, bytes: u64) {
        self.files.borrow_mut().push_back((path, bytes));
        self.note(bytes);
    }

    pub fn push_dir(&self, path: String, bytes: u64) {
        self.dirs.borrow_mut().push_back((path, bytes));
        self.note(bytes);
    }

    fn note(&self, bytes: u64) {
        self.backlog_bytes.update(|backlog| backlog + bytes);
        self.queued.notify_one();
    }

    pub async fn run(&self, volume: &Volume) {
        loop {
            self.shred_files(volume).await;
            let next = self.dirs.borrow_mut().pop_front();
            match next {
                Some((dir, bytes)) => self.finish(self.shred_dir(volume, &dir).await, bytes),
                None => self.queued.notified().await,
            }
        }
    }

    async fn shred_files(&self, volume: &Volume) {
        let next = || self.files.borrow_mut().pop_front();
        while let Some((path, bytes)) = next() {
            self.finish(self.shred(volume, &path).await, bytes);
        }
    }

    async fn shred_dir(&self, volume: &Volume, dir: &str) -> Result<(), DiskError> {
        for entry in volume.list(dir).await? {
            if entry.len.is_some_and(|len| len > MIN_STEP_BYTES) {
                self.shred(volume, &format!("{dir}/{}", entry.name)).await?;
                self.shred_files(volume).await;
            }
        }
        volume.remove_dir(dir).await
    }

    fn finish(&self, result: Result<(), DiskError>, bytes: u64) {
        if let Some(error) = result.err().filter(|error| !error.is_missing()) {
            tracing::warn!("{error}; it is tried again at the next start");
        }
        self.backlog_bytes.update(|backlog| backlog - bytes);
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
