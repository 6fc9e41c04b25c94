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

use std::io::{self, Write};

use bytes::Buf;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::DecompressError::{self, Undecodable};
use super::{Framing, Output};

const MAGIC: [u8; 4] = 0x184D_2204_u32.to_le_bytes();
/// Version 1 with independent blocks. Java reads neither linked blocks nor a dictionary.
const REQUIRED_FLAGS: u8 = 0b0110_0000;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
const STORED_BLOCK: u32 = 1 << 31;
/// Each further byte of a copy's length adds at most this much to it.
const MAX_EXPANSION: usize = 255;

pub fn compress(plain: &[u8]) -> io::Result<Vec<u8>> {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain)?;
    Ok(encoder.finish()?)
}

/// Keeps the room for one decompressed block from one batch to the next.
#[derive(Default)]
pub struct Decoder(Vec<u8>);

struct FrameHeader {
    flags: u8,
    max_block_bytes: usize,
    content_bytes: Option<u64>,
}

impl Decoder {
    pub fn decompress(
        &mut self,
        stream: &[u8],
        out: &mut Output,
    ) -> Result<Framing, DecompressError> {
        match self.read_frame(stream, out) {
            Err(Undecodable) => {}
            read => return read,
        }
        // Java cannot read the stream, but a repair may want its records. This laxer reader takes
        // linked blocks, legacy frames, and frames and blocks that end too soon.
        out.bytes.clear();
        out.read_all(FrameDecoder::new(stream))?;
        if out.bytes.is_empty() { Err(Undecodable) } else { Ok(Framing::Broken) }
    }

    /// Reads a frame as Java's consumer does.
    fn read_frame(
        &mut self,
        mut rest: &[u8],
        out: &mut Output,
    ) -> Result<Framing, DecompressError> {
        let header = FrameHeader::take(&mut rest).ok_or(Undecodable)?;
        let end_mark = loop {
            let word = take_u32(&mut rest)?;
            let length = (word & !STORED_BLOCK) as usize;
            if length == 0 {
                break word;
            }
            let block = rest.split_off(..length).filter(|_| length <= header.max_block_bytes);
            let block = block.ok_or(Undecodable)?;
            if header.flags & BLOCK_CHECKSUMS != 0 && take_u32(&mut rest)? != checksum(block) {
                return Err(Undecodable);
            }
            let plain = if word & STORED_BLOCK == 0 { self.expand(block, &header)? } else { block };
            if plain.is_empty() {
                // Java's consumer takes a block that yields nothing for the end of the stream.
                return Ok(Framing::Tolerated);
            }
            out.check_room(plain.len())?;
            out.bytes.extend_from_slice(plain);
        };
        let has_checksum = header.flags & CONTENT_CHECKSUM != 0;
        let content_checksum = has_checksum.then(|| take_u32(&mut rest)).transpose()?;
        if end_mark == STORED_BLOCK {
            // Java takes an empty stored block for the end mark, and others read on.
            return Ok(Framing::Tolerated);
        }
        if content_checksum.is_some_and(|expected| expected != checksum(&out.bytes))
            || header.content_bytes.is_some_and(|expected| expected != out.bytes.len() as u64)
        {
            return Ok(Framing::Broken);
        }
        Ok(if rest.is_empty() { Framing::Standard } else { Framing::Tolerated })
    }

    fn expand(&mut self, block: &[u8], header: &FrameHeader) -> Result<&[u8], DecompressError> {
        // A small block gets little room, even if its frame allows blocks of 4 MiB.
        let room = header.max_block_bytes.min((block.len() + 1) * MAX_EXPANSION);
        if self.0.len() < room {
            self.0 = vec![0; room.next_power_of_two()];
        }
        let length = lz4::block::decompress_to_buffer(block, Some(room as i32), &mut self.0);
        Ok(&self.0[..length.map_err(|_| Undecodable)?])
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
}

fn take_u32(rest: &mut &[u8]) -> Result<u32, DecompressError> {
    rest.try_get_u32_le().map_err(|_| Undecodable)
}

fn checksum(bytes: &[u8]) -> u32 {
    XxHash32::oneshot(0, bytes)
}
