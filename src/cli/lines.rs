//! Turns lines of input into messages, in rounds that fit one request.

use std::io::{self, BufRead, Read};

use bytes::Bytes;

use crate::client::Message;

/// Half of a default `max.message.bytes`, which leaves room for each record's framing.
const ROUND_BYTES: usize = 512 << 10;
const RECORD_FRAMING_BYTES: usize = 16;
/// No broker takes more with its default `socket.request.max.bytes`.
const MAX_LINE_BYTES: usize = 100 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Windows PowerShell starts a file with one. Cut at its LF bytes, such text would be garbage.
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

pub struct Round {
    pub first_line: usize,
    pub messages: Vec<Message>,
}

pub struct Lines<R> {
    input: io::BufReader<R>,
    key_separator: Option<String>,
    count: usize,
    /// A line that was read for the last round, and belongs in the next.
    held: Option<Result<Message, String>>,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R, key_separator: Option<String>) -> Self {
        let input = io::BufReader::with_capacity(ROUND_BYTES, input);
        Self { input, key_separator, count: 0, held: None }
    }

    /// Waits for one line, then takes those that are ready too, so a typed line goes at once.
    pub fn next_round(&mut self) -> Result<Option<Round>, String> {
        let size = |it: &Message| {
            it.key.as_ref().map_or(0, Bytes::len) + it.value.len() + RECORD_FRAMING_BYTES
        };
        let first = loop {
            match self.held.take().transpose()? {
                Some(message) => break message,
                None if self.is_at_end() => return Ok(None),
                None => self.held = self.next_message().transpose(),
            }
        };
        let (first_line, mut bytes, mut messages) = (self.count, size(&first), vec![first]);
        while self.held.is_none() && self.has_line_ready() {
            match self.next_message() {
                Ok(Some(message)) if bytes + size(&message) <= ROUND_BYTES => {
                    bytes += size(&message);
                    messages.push(message);
                }
                other => self.held = other.transpose(),
            }
        }
        Ok(Some(Round { first_line, messages }))
    }

    fn has_line_ready(&self) -> bool {
        self.input.buffer().contains(&b'\n')
    }

    fn is_at_end(&mut self) -> bool {
        self.input.fill_buf().is_ok_and(<[u8]>::is_empty)
    }

    /// `None` for a blank line where a key is expected, since it holds nothing to write.
    fn next_message(&mut self) -> Result<Option<Message>, String> {
        let line = self.next_line()?;
        let Some(separator) = &self.key_separator else {
            return Ok(Some(Message { key: None, value: line }));
        };
        match line.windows(separator.len()).position(|it| it == separator.as_bytes()) {
            Some(at) => {
                let (key, value) = (Some(line.slice(..at)), line.slice(at + separator.len()..));
                Ok(Some(Message { key, value }))
            }
            None if line.trim_ascii().is_empty() => Ok(None),
            None => Err(format!("line {} has no {separator:?} after a key", self.count)),
        }
    }

    /// Only LF and CRLF end a line. Any other CR is data.
    fn next_line(&mut self) -> Result<Bytes, String> {
        self.count += 1;
        let mut line = Vec::new();
        let read = (&mut self.input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line);
        if read.map_err(|error| format!("cannot read stdin: {error}"))? == MAX_LINE_BYTES {
            return Err(format!("line {} is 100 MiB or more", self.count));
        }
        let line = Bytes::from(line);
        if self.count == 1 && UTF16_MARKS.iter().any(|mark| line.starts_with(mark)) {
            let remedy = "pipe the input through iconv -f UTF-16 -t UTF-8";
            return Err(format!("line 1 starts with UTF-16's byte order mark; {remedy}"));
        }
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
        let text = text.strip_prefix(BYTE_ORDER_MARK).filter(|_| self.count == 1).unwrap_or(text);
        Ok(line.slice_ref(text))
    }
}
