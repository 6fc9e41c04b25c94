//! Records as lines of text, cut into the pieces in which they are written.

use crate::client::Offsets;
use crate::format::Offset;
use crate::format::record::Record;

/// `PIPE_BUF`. A pipe takes this much whole or not at all, so a write that is still waiting when the
/// command stops leaves no part of a line behind.
const PIECE_BYTES: usize = 4096;

/// Whole lines: as many as fit `PIECE_BYTES`, or one that is longer.
#[derive(Default)]
pub struct Piece {
    pub text: Vec<u8>,
    pub records: u64,
    /// Where its partitions stand once it is written.
    pub positions: Offsets,
}

pub struct Page<'a> {
    key_separator: Option<&'a str>,
    /// How many more records are wanted.
    room: u64,
    has_overflowed: bool,
    full: Vec<Piece>,
    last: Piece,
}

impl<'a> Page<'a> {
    pub fn new(key_separator: Option<&'a str>, room: u64) -> Self {
        Self {
            key_separator,
            room,
            has_overflowed: false,
            full: Vec::new(),
            last: Piece::default(),
        }
    }

    pub fn add(&mut self, partition: i32, offset: Offset, record: Record<'_>) {
        if self.room == 0 {
            self.has_overflowed = true;
            return;
        }
        self.room -= 1;
        let (key, separator): (&[u8], &[u8]) = match self.key_separator {
            Some(separator) => (record.key.unwrap_or(b"null"), separator.as_bytes()),
            None => (b"", b""),
        };
        let line = [key, separator, record.value.unwrap_or(b"null"), b"\n"];
        let length: usize = line.iter().map(|part| part.len()).sum();
        if self.last.text.len() + length > PIECE_BYTES {
            let next =
                Piece { text: Vec::with_capacity(length.max(PIECE_BYTES)), ..Piece::default() };
            self.full.push(std::mem::replace(&mut self.last, next));
        }
        line.iter().for_each(|part| self.last.text.extend_from_slice(part));
        self.last.records += 1;
        self.last.positions.insert(partition, offset.next());
    }

    /// The consumer's `positions` are also past transaction markers, which would show as lag for ever.
    pub fn into_pieces(mut self, positions: &Offsets) -> Vec<Piece> {
        if !self.has_overflowed {
            self.last.positions.clone_from(positions);
        }
        self.full.push(self.last);
        self.full
    }
}
