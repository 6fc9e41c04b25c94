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
    pub fn next_round(&mut self) -> Result<Option<Vec<Message>>, String> {
        let size = |it: &Message| {
            it.key.as_ref().map_or(0, Bytes::len) + it.value.len() + RECORD_FRAMING_BYTES
        };
        let Some(first) = self.held.take().or_else(|| self.next_line()).transpose()? else {
            return Ok(None);
        };
        let (mut bytes, mut round) = (size(&first), vec![first]);
        while self.held.is_none() && self.input.buffer().contains(&b'\n') {
            match self.next_line() {
                Some(Ok(message)) if bytes + size(&message) <= ROUND_BYTES => {
                    bytes += size(&message);
                    round.push(message);
                }
                other => self.held = other,
            }
        }
        Ok(Some(round))
    }

    fn next_line(&mut self) -> Option<Result<Message, String>> {
        let mut line = Vec::new();
        self.count += 1;
        match (&mut self.input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Ok(MAX_LINE_BYTES) => {
                return Some(Err(format!("line {} is 100 MiB or more", self.count)));
            }
            Ok(_) => {}
            Err(error) => return Some(Err(format!("cannot read stdin: {error}"))),
        }
        let line = Bytes::from(line);
        let text = line.strip_suffix(b"\n").unwrap_or(&line);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        let text = text.strip_prefix(BYTE_ORDER_MARK).filter(|_| self.count == 1).unwrap_or(text);
        Some(self.split(line.slice_ref(text)))
    }

    fn split(&self, line: Bytes) -> Result<Message, String> {
        let Some(separator) = &self.key_separator else {
            return Ok(Message { key: None, value: line });
        };
        let at = line.windows(separator.len()).position(|it| it == separator.as_bytes());
        let at =
            at.ok_or_else(|| format!("line {} has no {separator:?} after a key", self.count))?;
        Ok(Message { key: Some(line.slice(..at)), value: line.slice(at + separator.len()..) })
    }
}
