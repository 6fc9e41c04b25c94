//! The thread that writes stdout. It keeps count of what has been written and delivered, and notices
//! a reader that has gone even when there is nothing to write.

use std::io::{self, ErrorKind, IsTerminal};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr, write};
use rustix::pipe::{fcntl_getpipe_size, fcntl_setpipe_size};
use tokio::sync::watch;

use super::delivery::Delivery;
use super::page::{Line, Page};
use super::pipe::{PIPE_PAGE_BYTES, PipeRoom};
use crate::client::Offsets;

/// The most that is written to a file at once. It is also the size that a pipe is given, so that
/// its reader is woken less often.
const PIECE_BYTES: usize = 1 << 20;
/// No event tells that a pipe has become empty, so the thread polls. Its pauses double from the
/// shortest to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// What the thread shares with the [`super::Printer`].
#[derive(Default)]
pub struct Progress {
    /// How many records have been written.
    pub records: u64,
    /// For each partition, the offset before which every record has been written.
    pub written: Offsets,
    pub delivery: Delivery,
    /// Whether the thread has a page that it has not finished.
    pub is_busy: bool,
    /// Whether the thread is within a write, which may have stopped in the middle of a line.
    pub is_writing: bool,
    /// The printer sets this to cut the page short. The thread stops waiting for the reader at this
    /// time.
    pub stop_by: Option<Instant>,
    pub error: Option<io::Error>,
}

pub struct Writer {
    progress: watch::Sender<Progress>,
    /// Whether stdout is a pipe and the consumer is in a group. Otherwise a write counts as a
    /// delivery.
    tracks_delivery: bool,
    /// This is `None` unless stdout is a pipe.
    pipe: Option<PipeRoom>,
    /// The most that is written at once to anything but a pipe.
    piece_bytes: usize,
}

/// The state of stdout to wait for.
#[derive(Clone, Copy)]
enum Until {
    Writable,
    Empty,
}

impl Writer {
    pub fn new(progress: watch::Sender<Progress>, is_in_group: bool) -> Self {
        // In a group, what the pipe holds may be printed again, so it stays small.
        if !is_in_group {
            let _ = fcntl_setpipe_size(io::stdout(), PIECE_BYTES);
        }
        let pipe = fcntl_getpipe_size(io::stdout()).ok().map(PipeRoom::new);
        // A terminal is slow, and should stop soon when it is told to.
        let piece_bytes = if io::stdout().is_terminal() { PIPE_PAGE_BYTES } else { PIECE_BYTES };
        Self { progress, tracks_delivery: is_in_group && pipe.is_some(), pipe, piece_bytes }
    }

    pub fn run(mut self, pages: Receiver<Page>) {
        loop {
            match pages.recv_timeout(LONGEST_PAUSE) {
                Ok(page) => {
                    let error = self.write_page(page).err();
                    self.progress.send_modify(|progress| {
                        progress.is_busy = false;
                        progress.error = error;
                    });
                }
                Err(RecvTimeoutError::Timeout) => {
                    if let Err(error) = self.poll_stdout(Until::Empty, Duration::ZERO) {
                        self.progress
                            .send_modify(|progress| _ = progress.error.get_or_insert(error));
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Writes a page in pieces. The last line goes alone into an empty pipe, so that its read
    /// proves the delivery of all. If the page is cut short, the next line serves as the last.
    fn write_page(&mut self, page: Page) -> io::Result<()> {
        let mut text = &page.text[..];
        let mut lines = &page.lines[..];
        while !lines.is_empty() {
            let is_last = lines.len() == 1 || self.progress.borrow().stop_by.is_some();
            if (is_last && !self.wait(Until::Empty)?) || !self.wait(Until::Writable)? {
                return Ok(());
            }
            let room = self.room()?;
            // A group's member exits cleanly at a signal, so it does not start a line that the pipe
            // could take whole later.
            if self.tracks_delivery && lines[0].bytes > room && !self.wait(Until::Empty)? {
                return Ok(());
            }
            let held_back = usize::from(self.tracks_delivery);
            let count =
                if is_last { 1 } else { lines_that_fit(&lines[..lines.len() - held_back], room) };
            let piece = lines.split_off(..count).expect("a piece is part of what is left");
            self.write_piece(piece, &mut text)?;
            if is_last {
                break;
            }
        }
        if lines.is_empty() {
            self.update(|progress| progress.written.extend(page.positions));
        }
        self.wait(Until::Empty).map(drop)
    }

    /// How many bytes to write at once, now that stdout can be written.
    fn room(&mut self) -> io::Result<usize> {
        match &mut self.pipe {
            Some(pipe) => Ok(pipe.free_bytes(ioctl_fionread(io::stdout())? as usize)),
            None => Ok(self.piece_bytes),
        }
    }

    /// Writes these lines, taking their bytes from the front of `text`.
    fn write_piece(&mut self, lines: &[Line], text: &mut &[u8]) -> io::Result<()> {
        let bytes: usize = lines.iter().map(|line| line.bytes).sum();
        self.update(|progress| progress.is_writing = true);
        let written = write_all(text.split_off(..bytes).expect("a page has the text of its lines"));
        self.update(|progress| progress.is_writing = false);
        written?;
        if let Some(pipe) = &mut self.pipe {
            pipe.note_written(bytes);
        }
        self.update(|progress| {
            progress.records += lines.len() as u64;
            for run in lines.chunk_by(|line, next| line.partition == next.partition) {
                let last = run[run.len() - 1];
                progress.written.insert(last.partition, last.offset.next());
            }
            if self.tracks_delivery {
                lines.iter().for_each(|line| progress.delivery.note_written(*line));
            }
        });
        Ok(())
    }

    /// Waits until `until` holds. Returns `false` if `stop_by` came first.
    fn wait(&self, until: Until) -> io::Result<bool> {
        let mut pause = Duration::ZERO;
        while !self.poll_stdout(until, pause)? {
            if self.progress.borrow().stop_by.is_some_and(|time| time <= Instant::now()) {
                return Ok(false);
            }
            pause = (2 * pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
        Ok(true)
    }

    /// Waits for `pause` at most, notes what the reader has taken, and returns whether `until`
    /// holds.
    fn poll_stdout(&self, until: Until, pause: Duration) -> io::Result<bool> {
        let stdout = io::stdout();
        let wanted = match until {
            Until::Writable => PollFlags::OUT,
            Until::Empty => PollFlags::empty(),
        };
        let mut watched = [PollFd::new(&stdout, wanted)];
        let timeout = Timespec::try_from(pause).expect("pauses are short");
        retry_on_intr(|| poll(&mut watched, Some(&timeout)))?;

        // This comes after the poll, so that the last read of a reader that has gone is counted.
        let mut unread_bytes = 0;
        if self.tracks_delivery {
            unread_bytes = ioctl_fionread(&stdout)?;
            self.update(|progress| progress.delivery.note_unread(unread_bytes));
        }
        let events = watched[0].revents();
        if events.intersects(PollFlags::ERR | PollFlags::HUP) {
            return Err(ErrorKind::BrokenPipe.into());
        }
        Ok(match until {
            Until::Writable => events.contains(PollFlags::OUT),
            Until::Empty => unread_bytes == 0,
        })
    }

    /// Changes the progress without waking the printer, for changes that it never waits for.
    fn update(&self, change: impl FnOnce(&mut Progress)) {
        self.progress.send_if_modified(|progress| {
            change(progress);
            false
        });
    }
}

/// Writes to stdout itself, since `std` would take a descriptor that cannot be written for one that
/// takes everything.
fn write_all(mut bytes: &[u8]) -> io::Result<()> {
    let stdout = io::stdout();
    while !bytes.is_empty() {
        match write(&stdout, bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            // Whoever shares stdout may have made it non-blocking.
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], None),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// How many of the first lines fit `room`. A longer line is a piece on its own.
fn lines_that_fit(lines: &[Line], room: usize) -> usize {
    let mut bytes = 0;
    let fitting = lines.iter().take_while(|line| {
        bytes += line.bytes;
        bytes <= room
    });
    fitting.count().max(1)
}
