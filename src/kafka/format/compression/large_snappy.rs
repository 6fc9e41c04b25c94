//! Reads a raw snappy block in steps. librdkafka and franz-go put a whole batch in one block, and
//! the library can only expand a block at once.
//!
//! A block is its expanded length and then *elements*. Each is literal bytes, or a copy of earlier
//! output. The format has no window, so a first pass finds how far back the copies reach, and the
//! second keeps only that much output. For example, librdkafka's copies reach back less than 64 KiB,
//! so its block of 300 MB is read in about 256 KiB.

use bytes::Buf;

use super::DecompressError::{self, Undecodable};
use super::STEP_BYTES;
use super::buffer::Buffer;
use crate::kafka::varint::{INT_BYTES, take_unsigned};

/// A step stops within one copy of its size, and a copy yields at most this much.
const MAX_COPY_BYTES: usize = 64;

enum Element {
    /// This many bytes follow.
    Literal(usize),
    Copy {
        distance: usize,
        length: usize,
    },
}

pub struct LargeBlock {
    /// How much output is still to come.
    owed_bytes: usize,
    /// The position of the current pass among the elements.
    at: usize,
    /// The greatest distance of a copy.
    reach: usize,
    is_measured: bool,
    /// How much of the current literal is still to come.
    literal_bytes: usize,
    /// The latest output, back to at least `reach`.
    history: Vec<u8>,
}

impl LargeBlock {
    pub fn new(length: usize) -> Self {
        let history = Vec::new();
        Self { owed_bytes: length, at: 0, reach: 0, is_measured: false, literal_bytes: 0, history }
    }

    pub fn memory_needed(block: &[u8], length: usize) -> usize {
        let mut large = Self::new(length);
        let mut rest = elements(block).unwrap_or_default();
        while !rest.is_empty() && large.measure(&mut rest).is_some() {}
        large.history_bytes()
    }

    pub fn memory_bytes(&self) -> usize {
        self.history.capacity()
    }

    /// Does a step's work on `block`, which must be the same each time. Says whether it is done.
    pub fn step(&mut self, block: &[u8], out: &mut Buffer) -> Result<bool, DecompressError> {
        let elements = elements(block).ok_or(Undecodable)?;
        let mut rest = &elements[self.at..];
        if self.is_measured {
            out.push(self.expand(&mut rest).ok_or(Undecodable)?)?;
        } else {
            self.measure(&mut rest).ok_or(Undecodable)?;
        }
        self.at = elements.len() - rest.len();
        if !rest.is_empty() {
            return Ok(false);
        }
        if self.is_measured {
            return if self.owed_bytes == 0 { Ok(true) } else { Err(Undecodable) };
        }
        out.check_memory(self.history_bytes())?;
        self.history = Vec::with_capacity(self.history_bytes());
        self.is_measured = true;
        self.at = 0;
        Ok(false)
    }

    /// The history is cut only when it has twice the reach, so that each byte is moved once.
    fn history_bytes(&self) -> usize {
        (2 * self.reach).min(self.owed_bytes) + STEP_BYTES + MAX_COPY_BYTES
    }

    fn measure(&mut self, rest: &mut &[u8]) -> Option<()> {
        let stop_at = rest.len().saturating_sub(STEP_BYTES);
        while rest.len() > stop_at {
            match Element::take(rest)? {
                Element::Literal(length) => *rest = rest.get(length..)?,
                Element::Copy { distance, .. } => self.reach = self.reach.max(distance),
            }
        }
        Some(())
    }

    /// Returns the next piece of output.
    fn expand(&mut self, rest: &mut &[u8]) -> Option<&[u8]> {
        let history = &mut self.history;
        if history.len() > 2 * self.reach {
            history.drain(..history.len() - self.reach);
        }
        let start = history.len();
        let stop_at = start + STEP_BYTES;
        while history.len() < stop_at && !rest.is_empty() {
            if self.literal_bytes > 0 {
                let count = self.literal_bytes.min(stop_at - history.len());
                history.extend_from_slice(rest.split_off(..count)?);
                self.literal_bytes -= count;
                continue;
            }
            match Element::take(rest)? {
                Element::Literal(length) => self.literal_bytes = length,
                Element::Copy { distance, length } => {
                    let from = history.len().checked_sub(distance).filter(|_| distance > 0)?;
                    let end = history.len() + length;
                    // A copy that is longer than its distance repeats its own output.
                    while history.len() < end {
                        let count = (end - history.len()).min(history.len() - from);
                        history.extend_from_within(from..from + count);
                    }
                }
            }
        }
        self.owed_bytes = self.owed_bytes.checked_sub(history.len() - start)?;
        Some(&history[start..])
    }
}

/// What follows a block's length.
fn elements(mut block: &[u8]) -> Option<&[u8]> {
    take_unsigned::<INT_BYTES>(&mut block).map(|_| block)
}

impl Element {
    /// The low two bits of an element's first byte are its kind, and the rest begin its numbers.
    fn take(rest: &mut &[u8]) -> Option<Self> {
        let tag = rest.try_get_u8().ok()?;
        let high = usize::from(tag >> 2);
        let mut number = |bytes| rest.try_get_uint_le(bytes).ok().map(|number| number as usize);
        Some(match tag & 0b11 {
            0 if high < 60 => Self::Literal(high + 1),
            0 => Self::Literal(number(high - 59)? + 1),
            1 => Self::Copy { distance: (high >> 3) << 8 | number(1)?, length: (high & 0b111) + 4 },
            2 => Self::Copy { distance: number(2)?, length: high + 1 },
            _ => Self::Copy { distance: number(4)?, length: high + 1 },
        })
    }
}
