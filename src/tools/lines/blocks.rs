//! Reads stdin in blocks of whole lines, on a thread of its own.
//!
//! A byte order mark is dropped. UTF-16 that has one becomes UTF-8, and is refused at the first
//! malformed line. All other bytes are kept as they are, since records may be binary.

use std::io;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use memchr::{memchr, memrchr};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::pipe::fcntl_setpipe_size;
use tokio::sync::mpsc;

/// The most that one read takes, unless lines are long. It is also the size that a pipe is given.
const BLOCK_BYTES: usize = 1 << 20;
/// Long lines get blocks that hold several, up to this size, so that little is carried over.
const LARGEST_BLOCK_BYTES: usize = 8 << 20;
const BLOCKS_AHEAD: usize = 2;
const MAX_MARK_BYTES: usize = 3;

/// Consecutive lines. Only the last line of the input may lack its ending.
pub struct Block(Vec<u8>);

impl Block {
    /// The lines without their endings. Only LF and CRLF end a line. Any other CR is data.
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let Some(end) = memchr(b'\n', rest) else {
                return Some(std::mem::take(&mut rest)).filter(|line| !line.is_empty());
            };
            let line = &rest[..end];
            rest = &rest[end + 1..];
            Some(line.strip_suffix(b"\r").unwrap_or(line))
        })
    }
}

/// Starts the thread. A block comes as soon as a line is whole, so a typed line is sent at once.
/// An error is about the line after the last block, and is the rest of a sentence that names it.
pub fn read_stdin(max_line_bytes: usize) -> mpsc::Receiver<Result<Block, String>> {
    let (sender, blocks) = mpsc::channel(BLOCKS_AHEAD);
    std::thread::spawn(move || {
        // A larger pipe wakes its writer less often. Stdin may be no pipe, which is as well.
        let _ = fcntl_setpipe_size(io::stdin(), BLOCK_BYTES);
        let send = |block| sender.blocking_send(Ok(block)).is_ok();
        if let Err(problem) = read_blocks(max_line_bytes, send) {
            let _ = sender.blocking_send(Err(problem));
        }
    });
    blocks
}

/// Calls `send` with each block, until the input ends or `send` returns `false`.
fn read_blocks(max_line_bytes: usize, send: impl Fn(Block) -> bool) -> Result<(), String> {
    let mut text = Vec::with_capacity(BLOCK_BYTES);
    let mut source = Source::open(&mut text)?;
    let mut searched = 0;
    loop {
        if let Some(end) = memrchr(b'\n', &text[searched..]).map(|at| searched + at + 1) {
            let unfinished = &text[end..];
            let room = (4 * unfinished.len()).clamp(BLOCK_BYTES, LARGEST_BLOCK_BYTES);
            let mut next = Vec::with_capacity(unfinished.len() + room);
            next.extend_from_slice(unfinished);
            text.truncate(end);
            if !send(Block(std::mem::replace(&mut text, next))) {
                return Ok(());
            }
        }
        if text.len() >= max_line_bytes {
            let mebibytes = max_line_bytes >> 20;
            return Err(format!(
                "has no end within {mebibytes} MiB; give each record its own line"
            ));
        }
        if text.len() == text.capacity() {
            text.reserve_exact(text.len().min(max_line_bytes - text.len()));
        }
        searched = text.len();
        if !source.append_to(&mut text)? {
            send(Block(text));
            return Ok(());
        }
    }
}

/// Stdin, after its byte order mark.
struct Source {
    /// The decoder of UTF-16, if that is what the mark says.
    decoder: Option<Decoder>,
    /// Bytes that have been read and not yet decoded.
    undecoded: Vec<u8>,
    has_ended: bool,
    is_malformed: bool,
}

impl Source {
    /// Reads until the mark is known. What follows a mark of UTF-8, or none, is left in `text`.
    fn open(text: &mut Vec<u8>) -> Result<Self, String> {
        let mut source =
            Self { decoder: None, undecoded: Vec::new(), has_ended: false, is_malformed: false };
        while text.len() < MAX_MARK_BYTES && !text.contains(&b'\n') && !source.has_ended {
            source.has_ended = read(text)? == 0;
        }
        if let Some((encoding, mark_bytes)) = Encoding::for_bom(text) {
            text.drain(..mark_bytes);
            if encoding != UTF_8 {
                source.decoder = Some(encoding.new_decoder_without_bom_handling());
                source.undecoded = std::mem::replace(text, Vec::with_capacity(BLOCK_BYTES));
            }
        }
        Ok(source)
    }

    /// Appends what one read gives to `text`, which must have room. Returns `false` at the end.
    fn append_to(&mut self, text: &mut Vec<u8>) -> Result<bool, String> {
        // The error waits for this call, so that the lines before it have been sent.
        if self.is_malformed {
            let why = "which the input's byte order mark announces; correct the line";
            return Err(format!("is not valid UTF-16, {why}"));
        }
        let Some(decoder) = &mut self.decoder else {
            return Ok(!self.has_ended && read(text)? > 0);
        };
        if self.undecoded.is_empty() && !self.has_ended {
            self.has_ended = read(&mut self.undecoded)? == 0;
        }
        let is_last = self.undecoded.is_empty();
        let room = decoder.max_utf8_buffer_length_without_replacement(self.undecoded.len());
        let start = text.len();
        text.resize(start + room.expect("a block is small"), 0);
        let (result, _, written) = decoder.decode_to_utf8_without_replacement(
            &self.undecoded,
            &mut text[start..],
            is_last,
        );
        text.truncate(start + written);
        self.undecoded.clear();
        self.is_malformed = result != DecoderResult::InputEmpty;
        Ok(!is_last || self.is_malformed)
    }
}

/// Reads stdin once into the spare capacity of `bytes`, and returns how much came.
fn read(bytes: &mut Vec<u8>) -> Result<usize, String> {
    let stdin = io::stdin();
    loop {
        match rustix::io::read(&stdin, spare_capacity(bytes)) {
            Err(Errno::INTR) => {}
            // Whoever shares stdin may have made it non-blocking.
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None),
            read => return read.map_err(|error| format!("cannot be read from stdin: {error}")),
        }
    }
}
