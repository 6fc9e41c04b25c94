//! Snappy: one raw block, as librdkafka writes it, or the framing of Java's xerial library.
//!
//! ```text
//! magic (8 bytes), version i32, oldest compatible version i32, then for each block:
//! length i32, a raw block
//! ```

use bytes::{Buf, BufMut};

use super::DecompressError::{self, Undecodable};
use super::buffer::Buffer;
use super::large_snappy::LargeBlock;
use super::{Framing, Step};

pub const ENCODER_BYTES: usize = 128 << 10;

const MAGIC: &[u8] = b"\x82SNAPPY\0";
const VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_BYTES: usize = 32 << 10;
/// A block of up to this size is expanded at once. librdkafka's default batches are just smaller.
const WHOLE_BLOCK_BYTES: usize = 1 << 20;
/// A three-byte copy, snappy's densest element, yields at most 64 bytes.
const MAX_EXPANSION: usize = 22;

/// Writes xerial's framing.
pub struct Encoder {
    out: Vec<u8>,
    encoder: snap::raw::Encoder,
    /// The start of a block that has yet to be filled.
    partial: Vec<u8>,
    packed: Vec<u8>,
}

impl Encoder {
    pub fn new(mut out: Vec<u8>) -> Self {
        out.extend([MAGIC, VERSIONS].concat());
        Self { out, encoder: snap::raw::Encoder::new(), partial: Vec::new(), packed: Vec::new() }
    }

    pub fn output(&self) -> &Vec<u8> {
        &self.out
    }

    pub fn write(&mut self, mut plain: &[u8]) {
        while !plain.is_empty() {
            let (piece, rest) = plain.split_at(plain.len().min(BLOCK_BYTES - self.partial.len()));
            plain = rest;
            if piece.len() == BLOCK_BYTES {
                self.write_block(piece);
                continue;
            }
            self.partial.extend_from_slice(piece);
            if self.partial.len() == BLOCK_BYTES {
                self.write_partial();
            }
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        if !self.partial.is_empty() {
            self.write_partial();
        }
        self.out
    }

    fn write_partial(&mut self) {
        let block = std::mem::take(&mut self.partial);
        self.write_block(&block);
    }

    fn write_block(&mut self, block: &[u8]) {
        self.packed.resize(snap::raw::max_compress_len(block.len()), 0);
        let length = self.encoder.compress(block, &mut self.packed).expect("there is room");
        self.out.put_u32(length as u32);
        self.out.extend_from_slice(&self.packed[..length]);
    }
}

/// The most memory that a block of `stream` needs.
pub fn memory_needed(mut stream: &[u8]) -> usize {
    let mut blocks = Blocks::default();
    let mut most = 0;
    while let Ok(Some(block)) = blocks.next(&mut stream) {
        most = most.max(match plain_length(block) {
            Ok(length) if length > WHOLE_BLOCK_BYTES => LargeBlock::memory_needed(block, length),
            length => length.unwrap_or(0),
        });
    }
    most
}

/// Finds the raw blocks of a stream.
#[derive(Default)]
struct Blocks {
    has_started: bool,
    framing: Framing,
}

impl Blocks {
    fn next<'a>(&mut self, rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, DecompressError> {
        if !std::mem::replace(&mut self.has_started, true) {
            let Some(framed) = rest.strip_prefix(MAGIC) else {
                return Ok(Some(std::mem::take(rest)));
            };
            *rest = framed.get(VERSIONS.len()..).ok_or(Undecodable)?;
        }
        // Java reads on into a second stream, and ignores an end that is too short for a length.
        while let Some(second) = rest.strip_prefix(MAGIC) {
            *rest = second;
            let version = rest.split_off(..VERSIONS.len()).ok_or(Undecodable)?.get_i32();
            let framing = if version < 1 { Framing::Broken } else { Framing::Tolerated };
            self.framing = self.framing.max(framing);
        }
        if let Ok(length) = rest.try_get_u32() {
            return rest.split_off(..length as usize).map(Some).ok_or(Undecodable);
        }
        if !rest.is_empty() {
            self.framing = self.framing.max(Framing::Tolerated);
        }
        Ok(None)
    }
}

#[derive(Default)]
pub struct Decoder {
    blocks: Blocks,
    /// The block that is being read in steps, and its compressed size. The stream stands at its start
    /// until it is done.
    large: Option<(LargeBlock, usize)>,
}

impl Decoder {
    pub fn memory_bytes(&self) -> usize {
        self.large.as_ref().map_or(0, |(large, _)| large.memory_bytes())
    }

    pub fn step(&mut self, rest: &mut &[u8], out: &mut Buffer) -> Step {
        if let Some((large, size)) = &mut self.large {
            if large.step(&rest[..*size], out)? {
                rest.advance(*size);
                self.large = None;
            }
            return Ok(None);
        }
        let before = *rest;
        let Some(block) = self.blocks.next(rest)? else { return Ok(Some(self.blocks.framing)) };
        let length = plain_length(block)?;
        if length > WHOLE_BLOCK_BYTES {
            *rest = &before[before.len() - rest.len() - block.len()..];
            self.large = Some((LargeBlock::new(length), block.len()));
        } else {
            let written = snap::raw::Decoder::new().decompress(block, out.room(length)?);
            out.commit(written.map_err(|_| Undecodable)?);
        }
        Ok(None)
    }
}

/// The size that a raw block claims to expand to, if it could.
fn plain_length(block: &[u8]) -> Result<usize, DecompressError> {
    let length = snap::raw::decompress_len(block).ok();
    length.filter(|length| *length <= block.len() * MAX_EXPANSION).ok_or(Undecodable)
}
