//! Turns the input of `sapwood produce` into messages, one for each line, in chunks that fit one
//! request.
//!
//! A byte order mark is dropped. UTF-16 that has one becomes UTF-8, and is refused at the first
//! malformed line. All other bytes are kept as they are, since records may be binary.

use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8, UTF_16LE};

use crate::client::Message;

/// The size of a chunk, unless one line is larger. It is half of the default `max.message.bytes`,
/// so that a chunk fits one batch.
const CHUNK_BYTES: usize = 512 << 10;
/// What a record is taken to need besides its key and value.
const RECORD_FRAMING_BYTES: usize = 16;
/// No broker takes a longer record with its default `socket.request.max.bytes`.
const MAX_LINE_BYTES: usize = 100 << 20;
const MAX_MARK_BYTES: usize = 3;

/// Consecutive lines that are sent together.
pub struct Chunk {
    /// The number of the first message's line, counting from 1.
    pub first_line: usize,
    pub messages: Vec<Message>,
}

/// Reads chunks of messages from a stream, without waiting for more than one line.
pub struct LineReader<R> {
    input: BufReader<R>,
    /// What the byte order mark says. `UTF_8` also stands for any bytes, which are not checked.
    encoding: &'static Encoding,
    key_separator: Option<String>,
    lines_read: usize,
    /// A line that did not fit the last chunk, or the error that ended that chunk.
    carried_over: Option<Result<Message, String>>,
}

impl<R: Read> LineReader<R> {
    pub fn new(input: R, key_separator: Option<String>) -> Self {
        let input = BufReader::with_capacity(CHUNK_BYTES, input);
        Self { input, encoding: UTF_8, key_separator, lines_read: 0, carried_over: None }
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

    /// Returns `None` if there is nothing to write, as for a blank line where a key is expected.
    fn next_message(&mut self) -> Result<Option<Message>, String> {
        let Some(line) = self.next_line()? else { return Ok(None) };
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
    /// Returns `None` if the input is nothing but a byte order mark.
    fn next_line(&mut self) -> Result<Option<Bytes>, String> {
        self.lines_read += 1;
        let mut line = self.read_line().map_err(|error| format!("cannot read stdin: {error}"))?;
        let number = self.lines_read;
        if line.len() >= MAX_LINE_BYTES {
            return Err(format!("line {number} is 100 MiB or more"));
        }
        if self.encoding != UTF_8 {
            let why = "which the input's byte order mark announces; correct the line";
            let text = self.encoding.decode_without_bom_handling_and_without_replacement(&line);
            let malformed = || format!("line {number} is not valid UTF-16, {why}");
            line = text.ok_or_else(malformed)?.into_owned().into();
        }
        let line = Bytes::from(line);
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
        Ok((!line.is_empty()).then(|| line.slice_ref(text)))
    }

    /// Reads up to and including the next LF, in the input's encoding. It takes the byte order mark
    /// off the first line, and stops a line that is too long soon after `MAX_LINE_BYTES`.
    fn read_line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        let mut input = (&mut self.input).take((MAX_LINE_BYTES + MAX_MARK_BYTES) as u64);
        input.read_until(b'\n', &mut line)?;
        if self.lines_read == 1
            && let Some((encoding, mark_bytes)) = Encoding::for_bom(&line)
        {
            self.encoding = encoding;
            line.drain(..mark_bytes);
        }
        // In UTF-16 an LF byte may be half of any character, so read on to a whole LF.
        let ending = if self.encoding == UTF_16LE { b"\n\0" } else { b"\0\n" };
        while self.encoding != UTF_8 && (line.len() % 2 == 1 || !line.ends_with(ending)) {
            let most = if line.len() % 2 == 1 { 1 } else { u64::MAX };
            if (&mut input).take(most).read_until(b'\n', &mut line)? == 0 {
                break;
            }
        }
        Ok(line)
    }
}
