//! Snappy: one raw block, as librdkafka writes it, or the framing of Java's xerial library.
//!
//! ```text
//! magic (8 bytes), version i32, oldest compatible version i32, then for each block:
//! length i32, a raw block
//! ```

use std::io;

use bytes::{Buf, BufMut};

use super::DecompressError::{self, Undecodable};
use super::{Framing, Output};

const MAGIC: &[u8] = b"\x82SNAPPY\0";
const VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_BYTES: usize = 32 << 10;
/// A three-byte copy, snappy's densest element, yields at most 64 bytes.
const MAX_EXPANSION: usize = 22;

pub fn compress(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut out = [MAGIC, VERSIONS].concat();
    let mut encoder = snap::raw::Encoder::new();
    for block in plain.chunks(BLOCK_BYTES) {
        let block = encoder.compress_vec(block)?;
        out.put_u32(block.len() as u32);
        out.extend_from_slice(&block);
    }
    Ok(out)
}

pub fn decompress(stream: &[u8], out: &mut Output) -> Result<Framing, DecompressError> {
    let Some(mut rest) = stream.strip_prefix(MAGIC) else {
        return decompress_block(stream, out).map(|()| Framing::Standard);
    };
    rest.split_off(..VERSIONS.len()).ok_or(Undecodable)?;
    let mut framing = Framing::Standard;
    while !rest.is_empty() {
        // Java ignores an end that is too short for a length, and reads on into a second stream.
        if rest.len() < size_of::<u32>() {
            return Ok(Framing::Tolerated);
        }
        if let Some(second) = rest.strip_prefix(MAGIC) {
            rest = second;
            let version = rest.split_off(..VERSIONS.len()).ok_or(Undecodable)?.get_i32();
            framing = framing.max(if version < 1 { Framing::Broken } else { Framing::Tolerated });
            continue;
        }
        let length = rest.get_u32() as usize;
        decompress_block(rest.split_off(..length).ok_or(Undecodable)?, out)?;
    }
    Ok(framing)
}

fn decompress_block(block: &[u8], out: &mut Output) -> Result<(), DecompressError> {
    let start = out.bytes.len();
    let length = snap::raw::decompress_len(block).map_err(|_| Undecodable)?;
    out.check_room(length)?;
    if length > block.len() * MAX_EXPANSION {
        return Err(Undecodable);
    }
    out.bytes.resize(start + length, 0);
    let written = snap::raw::Decoder::new().decompress(block, &mut out.bytes[start..]);
    written.map(drop).map_err(|_| Undecodable)
}
