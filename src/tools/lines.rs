//! Turns the input of `sapwood produce` into messages, one for each line, in chunks that fit one
//! request.
//!
//! A byte order mark is dropped, and UTF-16 that has one becomes UTF-8. All other bytes are kept as
//! they are, since records may be binary.

use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::client::Message;

/// The size of a chunk, unless one line is larger. It is half of the default `max.message.bytes`,
/// so that a chunk fits one batch.
const CHUNK_BYTES: usize = 512 << 10;
/// What a record is taken to need besides its key and value.
const RECORD_FRAMING_BYTES: usize = 16;
/// No broker takes a longer record with its default `socket.request.max.bytes`.
const MAX_LINE_BYTES: usize = 100 << 20;

/// Consecutive lines that are sent together.
pub struct Chunk {
    /// The number of the first message's line, counting from 1.
    pub first_line: usize,
    pub messages: Vec<Message>,
}

/// Reads chunks of messages from a stream, without waiting for more than one line.
pub struct LineReader {
    input: BufReader<Box<dyn Read>>,
    key_separator: Option<String>,
    lines_read: usize,
    /// A line that did not fit the last chunk, or the error that ended that chunk.
    carried_over: Option<Result<Message, String>>,
}

impl LineReader {
    /// Blocks until `input` has its first bytes, or ends.
    pub fn new(input: impl Read + 'static, key_separator: Option<String>) -> Self {
        let mut input = BufReader::with_capacity(CHUNK_BYTES, input);
        let input: Box<dyn Read> = match input.fill_buf() {
            // A terminal reports its end only once.
            Ok([]) => Box::new(io::empty()),
            // The decoder waits for three bytes, which would hold back a first line such as "1\n"
            // until the second came. No byte order mark starts with ASCII, so it is not needed.
            Ok([first, ..]) if first.is_ascii() => Box::new(input),
            _ => Box::new(
                DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input),
            ),
        };
        let input = BufReader::with_capacity(CHUNK_BYTES, input);
        Self { input, key_separator, lines_read: 0, carried_over: None }
    }

    /// Waits for one line, then adds those that have arrived too, so a typed line is sent at once.
    /// Returns `None` at the end of the input.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, String> {
        let size = |Message { key, value }: &Message| {
            key.as_ref().map_or(0, Bytes::len) + value.len() + RECORD_FRAMING_BYTES
        };
        let first = loop {
            match self.carried_over.take().transpose()? {
                Some(message) => break message,
                None if self.input.fill_buf().is_ok_and(<[u8]>::is_empty) => return Ok(None),
                None => self.carried_over = self.next_message().transpose(),
            }
        };
        let mut bytes = size(&first);
        let mut chunk = Chunk { first_line: self.lines_read, messages: vec![first] };
        while self.carried_over.is_none() && self.input.buffer().contains(&b'\n') {
            match self.next_message() {
                Ok(Some(message)) if bytes + size(&message) <= CHUNK_BYTES => {
                    bytes += size(&message);
                    chunk.messages.push(message);
                }
                other => self.carried_over = other.transpose(),
            }
        }
        Ok(Some(chunk))
    }

    /// Returns `None` for a blank line where a key is expected, since it holds nothing to write.
    fn next_message(&mut self) -> Result<Option<Message>, String> {
        let line = self.next_line()?;
        let Some(separator) = &self.key_separator else {
            return Ok(Some(Message { key: None, value: line }));
        };
        match line.windows(separator.len()).position(|bytes| bytes == separator.as_bytes()) {
            Some(at) => {
                let value = line.slice(at + separator.len()..);
                Ok(Some(Message { key: Some(line.slice(..at)), value }))
            }
            None if line.trim_ascii().is_empty() => Ok(None),
            None => Err(format!("line {} has no {separator:?} after a key", self.lines_read)),
        }
    }

    /// Reads a line and drops its ending. Only LF and CRLF end a line. Any other CR is data.
    fn next_line(&mut self) -> Result<Bytes, String> {
        self.lines_read += 1;
        let mut line = Vec::new();
        let read = (&mut self.input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line);
        if read.map_err(|error| format!("cannot read stdin: {error}"))? == MAX_LINE_BYTES {
            return Err(format!("line {} is 100 MiB or more", self.lines_read));
        }
        let line = Bytes::from(line);
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
        Ok(line.slice_ref(text))
    }
}
