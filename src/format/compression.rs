//! The four codecs, in the framings that Kafka's clients use. Output is always capped.

use std::io::{Read, Write};

use bytes::{Buf, BufMut};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

/// Java frames snappy as this magic, two versions, then length-prefixed raw blocks.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// In an lz4 frame's flag byte. Java cannot read a frame without it.
const LZ4_INDEPENDENT_BLOCKS: u8 = 1 << 5;
/// The most scratch memory that is kept between batches.
const SCRATCH_KEPT_BYTES: usize = 2 << 20;

/// A batch's codec, numbered as in its attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// Compression levels, for the codecs that have them here.
#[derive(Clone, Copy, Debug)]
pub struct Levels {
    /// −1 is the codec's own default.
    pub gzip: i32,
    pub zstd: i32,
}

impl Default for Levels {
    fn default() -> Self {
        Self { gzip: -1, zstd: 3 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecompressError {
    #[error("the records cannot be decompressed")]
    Undecodable,
    #[error("the records expand to more than {limit} bytes")]
    TooLarge { limit: usize },
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn from_id(id: i16) -> Option<Self> {
        Self::ALL.into_iter().find(|codec| *codec as i16 == id)
    }

    /// As a producer's `compression.type` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// Takes the producer's names, and the topic setting's `uncompressed`.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "uncompressed" => Some(Self::None),
            _ => Self::ALL.into_iter().find(|codec| codec.name() == name),
        }
    }

    pub fn compress(self, plain: &[u8], levels: Levels) -> Vec<u8> {
        self.try_compress(plain, levels).expect("compressing into memory cannot fail")
    }

    fn try_compress(self, plain: &[u8], levels: Levels) -> std::io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(plain.to_vec()),
            Self::Gzip => {
                let level = u32::try_from(levels.gzip).map(flate2::Compression::new);
                let mut gzip = flate2::write::GzEncoder::new(Vec::new(), level.unwrap_or_default());
                gzip.write_all(plain)?;
                gzip.finish()
            }
            Self::Snappy => {
                let mut out = [XERIAL_MAGIC, XERIAL_VERSIONS].concat();
                let mut snappy = snap::raw::Encoder::new();
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = snappy.compress_vec(block)?;
                    out.put_u32(block.len() as u32);
                    out.extend_from_slice(&block);
                }
                Ok(out)
            }
            Self::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut lz4 = FrameEncoder::with_frame_info(frame, Vec::new());
                lz4.write_all(plain)?;
                Ok(lz4.finish()?)
            }
            Self::Zstd => zstd::bulk::compress(plain, levels.zstd),
        }
    }
}

/// Decompresses batch after batch, reusing its memory.
pub struct Decompressor {
    limit: usize,
    scratch: Vec<u8>,
    expanded: usize,
    zstd: Option<zstd::zstd_safe::DCtx<'static>>,
}

impl Decompressor {
    /// No batch will be expanded beyond `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, scratch: Vec::new(), expanded: 0, zstd: None }
    }

    /// Whether it has put out `bytes` since it last said so, for batches good or bad.
    pub fn has_expanded(&mut self, bytes: usize) -> bool {
        self.recycle();
        let enough = self.expanded >= bytes;
        if enough {
            self.expanded = 0;
        }
        enough
    }

    fn recycle(&mut self) {
        self.expanded = self.expanded.saturating_add(self.scratch.len());
        if self.scratch.capacity() > SCRATCH_KEPT_BYTES {
            (self.scratch, self.zstd) = (Vec::new(), None);
        }
        self.scratch.clear();
    }

    /// The plain form of a batch's `records`.
    pub fn plain<'a>(
        &'a mut self,
        codec: Codec,
        records: &'a [u8],
    ) -> Result<&'a [u8], DecompressError> {
        self.recycle();
        let (out, limit) = (&mut self.scratch, self.limit);
        match codec {
            Codec::None => return Ok(records),
            Codec::Gzip => read_capped(flate2::bufread::MultiGzDecoder::new(records), out, limit)?,
            Codec::Snappy => snappy(records, out, limit)?,
            Codec::Lz4 => {
                if records.get(4).is_none_or(|flags| flags & LZ4_INDEPENDENT_BLOCKS == 0) {
                    return Err(DecompressError::Undecodable);
                }
                read_capped(FrameDecoder::new(records), out, limit)?;
            }
            Codec::Zstd => {
                // A context that failed is in no state to be used again.
                let mut context = self.zstd.take().unwrap_or_default();
                read_capped(zstd::Decoder::with_context(records, &mut context), out, limit)?;
                self.zstd = Some(context);
            }
        }
        Ok(&self.scratch)
    }
}

fn read_capped(stream: impl Read, out: &mut Vec<u8>, limit: usize) -> Result<(), DecompressError> {
    match stream.take(limit as u64 + 1).read_to_end(out) {
        Ok(length) if length > limit => Err(DecompressError::TooLarge { limit }),
        Ok(_) => Ok(()),
        Err(_) => Err(DecompressError::Undecodable),
    }
}

/// Either xerial's framing (Java) or one raw block (librdkafka).
fn snappy(records: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), DecompressError> {
    use DecompressError::Undecodable;
    let Some(mut blocks) = records.strip_prefix(XERIAL_MAGIC) else {
        return snappy_block(records, out, limit);
    };
    blocks.split_off(..XERIAL_VERSIONS.len()).ok_or(Undecodable)?;
    while !blocks.is_empty() {
        let length = blocks.try_get_u32().map_err(|_| Undecodable)?;
        snappy_block(blocks.split_off(..length as usize).ok_or(Undecodable)?, out, limit)?;
    }
    Ok(())
}

fn snappy_block(block: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), DecompressError> {
    /// A three-byte copy, snappy's densest element, yields at most 64 bytes.
    const MAX_EXPANSION: usize = 22;
    let start = out.len();
    let length = snap::raw::decompress_len(block).map_err(|_| DecompressError::Undecodable)?;
    if length > limit - start {
        return Err(DecompressError::TooLarge { limit });
    }
    if length > block.len() * MAX_EXPANSION {
        return Err(DecompressError::Undecodable);
    }
    out.resize(start + length, 0);
    let written = snap::raw::Decoder::new().decompress(block, &mut out[start..]);
    written.map(drop).map_err(|_| DecompressError::Undecodable)
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMPRESSING: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

    #[test]
    fn expansion_stops_exactly_at_the_limit() {
        let plain = vec![0; 100_000];
        for codec in COMPRESSING {
            let packed = codec.compress(&plain, Levels::default());
            assert_eq!(Decompressor::new(100_000).plain(codec, &packed), Ok(&plain[..]));
            let too_large = Err(DecompressError::TooLarge { limit: 99_999 });
            assert_eq!(Decompressor::new(99_999).plain(codec, &packed), too_large, "{codec:?}");
        }
    }

    #[test]
    fn a_cut_off_stream_is_refused_and_the_next_one_is_not_harmed() {
        let plain: Vec<u8> = (0..50_000u32).flat_map(u32::to_le_bytes).collect();
        let mut decompressor = Decompressor::new(1 << 20);
        for codec in COMPRESSING {
            let packed = codec.compress(&plain, Levels::default());
            let cut = decompressor.plain(codec, &packed[..packed.len() / 2]);
            assert_eq!(cut, Err(DecompressError::Undecodable), "{codec:?}");
            assert_eq!(decompressor.plain(codec, &packed), Ok(&plain[..]));
        }
    }

    #[test]
    fn snappy_is_read_without_xerial_framing_too() {
        let raw = snap::raw::Encoder::new().compress_vec(&[0; 500_000]).unwrap();
        assert_eq!(Decompressor::new(1 << 20).plain(Codec::Snappy, &raw), Ok(&[0; 500_000][..]));
    }
}
