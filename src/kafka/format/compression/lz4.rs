//! lz4: one frame of independent blocks. Integers are little-endian.
//!
//! ```text
//! magic u32, flags u8, block size u8, [content size u64], header checksum u8
//! for each block: length u32, whose top bit means stored as it is; its bytes; [checksum u32]
//! end mark, a length of 0; [content checksum u32]
//! ```
//!
//! Java has a frame reader of its own, which takes only a part of the format, and gives the blocks
//! to the reference library. This module does the same, so that the two agree on what is readable.

use std::hash::Hasher;
use std::io::{Cursor, Read};

use bytes::{Buf, Bytes};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::DecompressError::{self, Undecodable};
use super::buffer::Buffer;
use super::{Framing, STEP_BYTES, Step};

pub const ENCODER_BYTES: usize = 256 << 10;
/// The most that a [`LaxDecoder`] takes, which is two of a legacy frame's blocks.
const LAX_DECODER_BYTES: usize = 16 << 20;

const MAGIC: [u8; 4] = 0x184D_2204_u32.to_le_bytes();
/// Version 1 with independent blocks. Java reads neither linked blocks nor a dictionary.
const REQUIRED_FLAGS: u8 = 0b0110_0000;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
const STORED_BLOCK: u32 = 1 << 31;
/// Each further byte of a copy's length adds at most this much to it.
const MAX_EXPANSION: usize = 255;

pub fn encoder(out: Vec<u8>) -> FrameEncoder<Vec<u8>> {
    FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), out)
}

/// The most memory that a block of `stream` can need.
pub fn memory_needed(mut stream: &[u8]) -> usize {
    FrameHeader::take(&mut stream).map_or(LAX_DECODER_BYTES, |header| header.most_from(stream))
}

#[derive(Clone, Copy)]
struct FrameHeader {
    flags: u8,
    max_block_bytes: usize,
    content_bytes: Option<u64>,
}

/// Reads a frame as Java's consumer does, a block at a time.
#[derive(Default)]
pub struct Decoder {
    header: Option<FrameHeader>,
    /// The checksum of the content so far, if the frame has one.
    digest: XxHash32,
    content_bytes: u64,
}

impl Decoder {
    pub fn step(&mut self, rest: &mut &[u8], out: &mut Buffer) -> Step {
        let header = self.header.or_else(|| FrameHeader::take(rest)).ok_or(Undecodable)?;
        self.header = Some(header);
        let word = take_u32(rest)?;
        let length = (word & !STORED_BLOCK) as usize;
        if length == 0 {
            return self.finish(&header, word, rest).map(Some);
        }
        let block = rest.split_off(..length).filter(|_| length <= header.max_block_bytes);
        let block = block.ok_or(Undecodable)?;
        if header.flags & BLOCK_CHECKSUMS != 0 && take_u32(rest)? != checksum(block) {
            return Err(Undecodable);
        }
        let is_stored = word & STORED_BLOCK != 0;
        let plain = if is_stored { out.push(block)? } else { expand(block, &header, out)? };
        self.content_bytes += plain.len() as u64;
        if header.flags & CONTENT_CHECKSUM != 0 {
            self.digest.write(plain);
        }
        // Java's consumer takes a block that yields nothing for the end of the stream.
        Ok(plain.is_empty().then_some(Framing::Tolerated))
    }

    /// Judges the frame by its end mark and what follows that.
    fn finish(
        &self,
        header: &FrameHeader,
        end_mark: u32,
        rest: &mut &[u8],
    ) -> Result<Framing, DecompressError> {
        let has_checksum = header.flags & CONTENT_CHECKSUM != 0;
        let content_checksum = has_checksum.then(|| take_u32(rest)).transpose()?;
        if end_mark == STORED_BLOCK {
            // Java takes an empty stored block for the end mark, and others read on.
            return Ok(Framing::Tolerated);
        }
        if content_checksum.is_some_and(|expected| expected != self.digest.finish_32())
            || header.content_bytes.is_some_and(|expected| expected != self.content_bytes)
        {
            return Ok(Framing::Broken);
        }
        Ok(if rest.is_empty() { Framing::Standard } else { Framing::Tolerated })
    }
}

/// Decompresses one block. A block does not say how large it is, and franz-go's frames declare
/// 4 MiB for the smallest, so the room grows only while the block turns out not to fit.
fn expand<'a>(
    block: &[u8],
    header: &FrameHeader,
    out: &'a mut Buffer,
) -> Result<&'a [u8], DecompressError> {
    let most = header.most_from(block);
    let mut room = out.spare_bytes().max(STEP_BYTES).min(most);
    loop {
        match lz4::block::decompress_to_buffer(block, Some(room as i32), out.room(room)?) {
            Ok(length) => return Ok(out.commit(length)),
            Err(_) if room == most => return Err(Undecodable),
            Err(_) => room = (room + 1).next_power_of_two().min(most),
        }
    }
}

/// Reads a stream that Java cannot, and that release 0.1 may have stored. It takes linked blocks,
/// legacy frames, and frames and blocks that end too soon.
pub struct LaxDecoder {
    frame: FrameDecoder<Cursor<Bytes>>,
    /// How much of the content [`Decoder`] had yielded before it failed, and is yet to be passed.
    unwanted_bytes: usize,
    has_yielded: bool,
}

impl LaxDecoder {
    pub fn new(stream: Bytes, skip: usize, out: &Buffer) -> Result<Self, DecompressError> {
        out.check_memory(LAX_DECODER_BYTES)?;
        let frame = FrameDecoder::new(Cursor::new(stream));
        Ok(Self { frame, unwanted_bytes: skip, has_yielded: false })
    }

    pub fn step(&mut self, out: &mut Buffer) -> Step {
        let is_wanted = self.unwanted_bytes == 0;
        let most = if is_wanted { STEP_BYTES } else { self.unwanted_bytes.min(STEP_BYTES) };
        let count = self.frame.read(out.room(most)?).map_err(|_| Undecodable)?;
        if count == 0 {
            return if self.has_yielded { Ok(Some(Framing::Broken)) } else { Err(Undecodable) };
        }
        self.has_yielded = true;
        if is_wanted {
            out.commit(count);
        } else {
            self.unwanted_bytes -= count;
        }
        Ok(None)
    }
}

impl FrameHeader {
    /// Takes a header off the front of `rest`. Returns `None` unless Java can read such a frame.
    fn take(rest: &mut &[u8]) -> Option<Self> {
        *rest = rest.strip_prefix(&MAGIC)?;
        let described = *rest;
        let flags = rest.try_get_u8().ok()?;
        let max_block_bytes = match rest.try_get_u8().ok()? {
            0x40 => 64 << 10,
            0x50 => 256 << 10,
            0x60 => 1 << 20,
            0x70 => 4 << 20,
            _ => return None,
        };
        let has_size = flags & CONTENT_SIZE != 0;
        let content_bytes = has_size.then(|| rest.try_get_u64_le()).transpose().ok()?;
        let expected = (checksum(&described[..described.len() - rest.len()]) >> 8) as u8;
        let is_intact = rest.try_get_u8().ok()? == expected;
        let is_readable =
            flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS;
        (is_intact && is_readable).then_some(Self { flags, max_block_bytes, content_bytes })
    }

    /// The most that a block within `compressed` can expand to.
    fn most_from(&self, compressed: &[u8]) -> usize {
        self.max_block_bytes.min((compressed.len() + 1) * MAX_EXPANSION)
    }
}

fn take_u32(rest: &mut &[u8]) -> Result<u32, DecompressError> {
    rest.try_get_u32_le().map_err(|_| Undecodable)
}

fn checksum(bytes: &[u8]) -> u32 {
    XxHash32::oneshot(0, bytes)
}
