//! Prints records for `sapwood consume`, and tracks how far stdout's reader has come, so that a
//! group commits only what was really delivered.
//!
//! A write to stdout can block for any length of time, so a thread of its own does the writing. The
//! consumer hands it one page of lines at a time.

mod delivery;
mod page;
mod writer;

use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

use self::page::{Page, PageBuilder};
use self::writer::{Progress, Writer};
use crate::client::Offsets;

/// How long an interruption waits for the reader to take what has been written.
const GRACE: Duration = Duration::from_secs(1);

/// The consumer's handle on the writing thread. It is idle while the thread has no page.
pub struct Printer {
    key_separator: Option<String>,
    max_records: u64,
    pages: mpsc::Sender<Page>,
    progress: watch::Sender<Progress>,
}

impl Printer {
    /// Starts the thread. With `is_in_group`, it also tracks what a pipe's reader has had.
    pub fn start(key_separator: Option<String>, max_records: u64, is_in_group: bool) -> Self {
        let (pages, inbox) = mpsc::channel();
        let progress = watch::Sender::default();
        let writer = Writer::new(progress.clone(), is_in_group);
        std::thread::spawn(move || writer.run(inbox));
        Self { key_separator, max_records, pages, progress }
    }

    /// Starts a page, or returns `None` once enough records have been printed. The printer must be
    /// idle.
    pub fn new_page(&self) -> Option<PageBuilder<'_>> {
        assert!(!self.progress.borrow().is_busy, "a page is still being printed");
        let room = self.max_records - self.progress.borrow().records;
        (room > 0).then(|| PageBuilder::new(self.key_separator.as_deref(), room))
    }

    /// Prints a page and waits until that is done. Printing goes on if the future is dropped.
    pub async fn print(&self, page: Page) -> io::Result<()> {
        self.progress.send_modify(|progress| {
            progress.is_busy = true;
            progress.stop_by = None;
        });
        self.pages.send(page).map_err(io::Error::other)?;
        self.finish().await
    }

    /// Waits until the printer is idle, and returns the error that stdout gave, if any.
    pub async fn finish(&self) -> io::Result<()> {
        self.until(|progress| !progress.is_busy).await;
        let mut error = None;
        self.progress.send_modify(|progress| error = progress.error.take());
        error.map_or(Ok(()), Err)
    }

    /// Waits until stdout has failed or its reader has gone. [`Self::finish`] then says which.
    pub async fn closed(&self) {
        self.until(|progress| progress.error.is_some()).await;
    }

    /// Cuts the current page short. If stdout is blocked, one piece of it may still be written
    /// later.
    pub async fn interrupt(&self) {
        self.progress.send_modify(|progress| progress.stop_by = Some(Instant::now() + GRACE));
        let _ = timeout(GRACE, self.until(|progress| !progress.is_busy)).await;
    }

    /// For each partition, the offset before which every record has been written to stdout.
    pub fn written(&self) -> Offsets {
        self.progress.borrow().written.clone()
    }

    /// For each partition, the offset before which stdout's reader has had every record.
    pub fn delivered(&self) -> Offsets {
        let progress = self.progress.borrow();
        let mut positions = progress.written.clone();
        progress.delivery.hold_back(&mut positions);
        positions
    }

    /// Sets the partitions and their positions after a rebalance. The printer must be idle.
    pub fn start_from(&self, positions: &Offsets) {
        assert!(!self.progress.borrow().is_busy, "a page is still being printed");
        self.progress.send_modify(|Progress { written, delivery, .. }| {
            // Unconfirmed lines must not pull back a partition that another member has moved on.
            delivery.release(|partition| positions.get(&partition) != written.get(&partition));
            written.clone_from(positions);
        });
    }

    async fn until(&self, holds: impl FnMut(&Progress) -> bool) {
        let _ = self.progress.subscribe().wait_for(holds).await;
    }
}
