//! Prints records for `sapwood consume`, and tracks how far stdout's reader has come, so that a
//! group commits only what was really delivered.
//!
//! A write to stdout can block for any length of time, so a thread of its own does the writing. The
//! consumer hands it one page of lines at a time.

mod delivery;
mod json;
mod page;
mod pipe;
mod writer;

use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

pub use self::json::JsonLayout;
pub use self::page::Layout;
use self::page::{Page, PageBuilder};
use self::writer::{Progress, Writer};
use crate::client::Offsets;

/// How long an interruption waits for the reader to take what has been written.
const GRACE: Duration = Duration::from_secs(1);

/// The consumer's handle on the writing thread. It is idle while the thread has no page.
pub struct Printer {
    layout: Layout,
    max_records: u64,
    pages: mpsc::Sender<Page>,
    progress: watch::Sender<Progress>,
}

impl Printer {
    /// Starts the thread. With `is_in_group`, it also tracks what a pipe's reader has had.
    pub fn start(layout: Layout, max_records: u64, is_in_group: bool) -> Self {
        let (pages, inbox) = mpsc::channel();
        let progress = watch::Sender::default();
        let writer = Writer::new(progress.clone(), is_in_group);
        std::thread::spawn(move || writer.run(inbox));
        Self { layout, max_records, pages, progress }
    }

    /// How many more records are to be printed. The printer must be idle.
    pub fn records_left(&self) -> u64 {
        assert!(!self.progress.borrow().is_busy, "a page is still being printed");
        self.max_records - self.progress.borrow().records
    }

    /// Starts a page. It can be filled while the last one is being written.
    pub fn new_page(&self) -> PageBuilder<'_> {
        PageBuilder::new(&self.layout)
    }

    /// Hands a page to the thread. The printer must be idle.
    pub fn print(&self, page: Page) {
        self.progress.send_modify(|progress| {
            assert!(!progress.is_busy, "a page is still being printed");
            progress.is_busy = true;
            progress.stop_by = None;
        });
        assert!(self.pages.send(page).is_ok(), "the thread runs as long as the printer");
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

    /// Whether an exit now might leave part of a line on stdout.
    pub fn is_writing(&self) -> bool {
        self.progress.borrow().is_writing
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
