//! Giving back the space of files that are no longer wanted, a little at a time.
//!
//! On a filesystem mounted with `discard`, unlinking 256 MiB at once held synced writes up for
//! 118 ms. In steps of 1 MiB, the worst was 3 ms.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use crate::disk::{DiskError, Mode, Volume};
use crate::kafka::format::names;
use crate::storage::partition::Partition;
use crate::storage::segment::Segment;

const MIN_STEP_BYTES: u64 = 1 << 20;
/// A step is at least this share of the backlog, so that the backlog cannot grow faster than it is
/// deleted.
const STEPS_PER_BACKLOG: u64 = 8192;

/// Deletes files in the background. Its queues are not stored: the next start finds whatever a
/// crash has left in them.
pub struct FileDeleter {
    volume: Volume,
    /// Paths, each with its size. Expired files have a deadline, so they go before the directories
    /// of deleted topics.
    files: RefCell<VecDeque<(String, u64)>>,
    dirs: RefCell<VecDeque<(String, u64)>>,
    backlog_bytes: Cell<u64>,
    queued: Notify,
}

impl FileDeleter {
    pub fn new(volume: Volume) -> Self {
        let (files, dirs, backlog_bytes, queued) = Default::default();
        Self { volume, files, dirs, backlog_bytes, queued }
    }

    /// Gives a segment's files the suffix `.deleted` now, and deletes them after `delay`.
    pub async fn discard(
        self: &Rc<Self>,
        partition: &Partition,
        segment: &Segment,
        delay: Duration,
    ) -> Result<(), DiskError> {
        // A small segment needs no steps, and need not wait behind the large files in the queue.
        let goes_at_once = delay.is_zero() && u64::from(segment.size) <= MIN_STEP_BYTES;
        let mut renamed = Vec::new();
        for extension in segment.extensions() {
            let path = partition.path(segment.base, extension);
            let deleted = format!("{path}.{}", names::DELETED);
            // The rename may fail on a full disk, which has no room for the longer name.
            if goes_at_once || self.volume.rename(&path, &deleted).await.is_err() {
                self.volume.remove(&path).await?;
            } else {
                let bytes = if extension == names::LOG { segment.size.into() } else { 0 };
                renamed.push((deleted, bytes));
            }
        }
        if renamed.is_empty() {
            return Ok(());
        }
        let deleter = self.clone();
        spawn_local(async move {
            sleep(delay).await;
            renamed.into_iter().for_each(|(path, bytes)| deleter.push_file(path, bytes));
        });
        Ok(())
    }

    /// Queues a file. `bytes` is its size, or 0 if that is not known.
    pub fn push_file(&self, path: String, bytes: u64) {
        self.files.borrow_mut().push_back((path, bytes));
        self.add_to_backlog(bytes);
    }

    pub fn push_dir(&self, path: String, bytes: u64) {
        self.dirs.borrow_mut().push_back((path, bytes));
        self.add_to_backlog(bytes);
    }

    fn add_to_backlog(&self, bytes: u64) {
        self.backlog_bytes.update(|backlog| backlog + bytes);
        self.queued.notify_one();
    }

    /// The task that works off the queues.
    pub async fn run(self: Rc<Self>) {
        loop {
            self.delete_files().await;
            let next = self.dirs.borrow_mut().pop_front();
            match next {
                Some((dir, bytes)) => self.finish(self.delete_dir(&dir).await, bytes),
                None => self.queued.notified().await,
            }
        }
    }

    async fn delete_files(&self) {
        let next = || self.files.borrow_mut().pop_front();
        while let Some((path, bytes)) = next() {
            self.finish(self.delete(&path).await, bytes);
        }
    }

    async fn delete_dir(&self, dir: &str) -> Result<(), DiskError> {
        for entry in self.volume.list(dir).await? {
            if entry.len.is_some_and(|len| len > MIN_STEP_BYTES) {
                self.delete(&format!("{dir}/{}", entry.name)).await?;
                self.delete_files().await;
            }
        }
        self.volume.remove_dir(dir).await
    }

    fn finish(&self, result: Result<(), DiskError>, bytes: u64) {
        if let Some(error) = result.err().filter(|error| !error.is_missing()) {
            tracing::warn!("{error}; it is tried again at the next start");
        }
        self.backlog_bytes.update(|backlog| backlog - bytes);
    }

    /// Deletes a file now, in steps if it is large.
    pub async fn delete(&self, path: &str) -> Result<(), DiskError> {
        let opened = self.volume.open(path, Mode::DIRECT).await;
        self.volume.remove(path).await?;
        let Ok(file) = opened else { return Ok(()) };
        let mut len = file.opened_len();
        // If the file has another hard link, that may be someone's backup, and it must not be cut.
        if len <= MIN_STEP_BYTES || !file.is_unlinked().await? {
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
