//! Writes stdout on a thread of its own, since that can block for any length of time, and keeps
//! count of what has really been written.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::page::{Page, Piece};
use crate::cli::Failure;
use crate::client::Offsets;

/// How long an interruption waits for the write that is under way.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Progress {
    records: u64,
    positions: Offsets,
    is_busy: bool,
    is_interrupted: bool,
    error: Option<io::Error>,
}

pub struct Printer {
    key_separator: Option<String>,
    max_records: u64,
    pages: mpsc::Sender<Vec<Piece>>,
    progress: watch::Sender<Progress>,
}

impl Printer {
    pub fn start(key_separator: Option<String>, max_records: u64) -> Self {
        let ((pages, inbox), progress) = (mpsc::channel(), watch::Sender::default());
        let shared = progress.clone();
        std::thread::spawn(move || {
            for pieces in inbox {
                let error = write(pieces, &shared).err();
                shared.send_modify(|it| (it.is_busy, it.error) = (false, error));
            }
        });
        Self { key_separator, max_records, pages, progress }
    }

    /// `None` once enough records have been printed. The printer must be idle.
    pub fn new_page(&self) -> Option<Page<'_>> {
        let room = self.max_records - self.progress.borrow().records;
        (room > 0).then(|| Page::new(self.key_separator.as_deref(), room))
    }

    /// `positions` are the consumer's, after this page. Printing goes on if the future is dropped.
    pub async fn print(&self, page: Page<'_>, positions: &Offsets) -> Result<(), Failure> {
        self.progress.send_modify(|it| (it.is_busy, it.is_interrupted) = (true, false));
        self.pages.send(page.into_pieces(positions)).map_err(Failure::new)?;
        self.finish().await
    }

    /// Waits until the printer is idle.
    pub async fn finish(&self) -> Result<(), Failure> {
        self.until_idle().await;
        let mut error = None;
        self.progress.send_modify(|it| error = it.error.take());
        error.map(Failure::stdout).map_or(Ok(()), Err)
    }

    /// Drops the rest of the page. If stdout is blocked, one piece may still be written later.
    pub async fn interrupt(&self) {
        self.progress.send_modify(|it| it.is_interrupted = true);
        let _ = timeout(GRACE, self.until_idle()).await;
    }

    /// For each partition, the offset before which all has been written.
    pub fn positions(&self) -> Offsets {
        self.progress.borrow().positions.clone()
    }

    pub fn start_from(&self, positions: &Offsets) {
        self.progress.send_modify(|it| it.positions.clone_from(positions));
    }

    async fn until_idle(&self) {
        let _ = self.progress.subscribe().wait_for(|it| !it.is_busy).await;
    }
}

fn write(pieces: Vec<Piece>, progress: &watch::Sender<Progress>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for piece in pieces.into_iter().take_while(|_| !progress.borrow().is_interrupted) {
        out.write_all(&piece.text).and_then(|()| out.flush())?;
        progress.send_if_modified(|it| {
            it.records += piece.records;
            it.positions.extend(piece.positions);
            false // Nobody waits for this, so nobody is woken.
        });
    }
    Ok(())
}
