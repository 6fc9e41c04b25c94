//! The four codecs, in the framings that Kafka's clients use. Output is always capped.

mod gzip;
mod lz4;
mod snappy;
mod zstd;

use std::io::Read;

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

/// How well a stream that could be decoded keeps to its codec's format, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Framing {
    Standard,
    /// Kafka takes it and Java reads it, but other clients may not. Bytes after its end are such a
    /// case.
    Tolerated,
    /// Java cannot read it, or it contradicts itself. An lz4 frame with no end mark is such a case.
    Broken,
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
            Self::Gzip => gzip::compress(plain, levels.gzip),
            Self::Snappy => snappy::compress(plain),
            Self::Lz4 => lz4::compress(plain),
            Self::Zstd => ::zstd::bulk::compress(plain, levels.zstd),
        }
    }
}

/// Decompresses batch after batch, reusing its memory.
pub struct Decompressor {
    limit: usize,
    scratch: Vec<u8>,
    expanded: usize,
    lz4: lz4::Decoder,
    zstd: zstd::Decoder,
}

impl Decompressor {
    /// No batch will be expanded beyond `limit` bytes.
    pub fn new(limit: usize) -> Self {
        let (scratch, lz4, zstd) = Default::default();
        Self { limit, scratch, expanded: 0, lz4, zstd }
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
            (self.scratch, self.lz4, self.zstd) = Default::default();
        }
        self.scratch.clear();
    }

    /// The plain form of a batch's `records`, whatever their framing is like.
    pub fn plain<'a>(
        &'a mut self,
        codec: Codec,
        records: &'a [u8],
    ) -> Result<&'a [u8], DecompressError> {
        self.decode(codec, records).map(|(plain, _)| plain)
    }

    /// The plain form of a batch's `records`, and how well they were framed.
    pub fn decode<'a>(
        &'a mut self,
        codec: Codec,
        records: &'a [u8],
    ) -> Result<(&'a [u8], Framing), DecompressError> {
        self.recycle();
        let (out, limit) = (&mut self.scratch, self.limit);
        let framing = match codec {
            Codec::None => return Ok((records, Framing::Standard)),
            Codec::Gzip => gzip::decompress(records, out, limit)?,
            Codec::Snappy => snappy::decompress(records, out, limit)?,
            Codec::Lz4 => self.lz4.decompress(records, out, limit)?,
            Codec::Zstd => self.zstd.decompress(records, out, limit)?,
        };
        Ok((&self.scratch, framing))
    }
}

/// Appends all of `stream` to `out`, which may grow to `limit` bytes.
fn read_capped(stream: impl Read, out: &mut Vec<u8>, limit: usize) -> Result<(), DecompressError> {
    match stream.take((limit - out.len()) as u64 + 1).read_to_end(out) {
        Ok(_) if out.len() > limit => Err(DecompressError::TooLarge { limit }),
        Ok(_) => Ok(()),
        Err(_) => Err(DecompressError::Undecodable),
    }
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
    fn the_limit_covers_all_the_members_or_frames_of_a_stream() {
        for codec in [Codec::Gzip, Codec::Snappy, Codec::Zstd] {
            let twice = codec.compress(&[1; 600], Levels::default()).repeat(2);
            assert_eq!(Decompressor::new(1200).plain(codec, &twice), Ok(&[1; 1200][..]));
            let too_large = Err(DecompressError::TooLarge { limit: 1199 });
            assert_eq!(Decompressor::new(1199).plain(codec, &twice), too_large, "{codec:?}");
        }
    }

    #[test]
    fn the_densest_lz4_blocks_are_read_at_every_block_size() {
        use lz4_flex::frame::{BlockSize::*, FrameEncoder, FrameInfo};
        let plain = vec![0; 5 << 20];
        for size in [Max64KB, Max256KB, Max1MB, Max4MB] {
            let frame = FrameInfo::new().block_size(size).content_checksum(true);
            let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
            std::io::Write::write_all(&mut encoder, &plain).unwrap();
            let (packed, mut decompressor) =
                (encoder.finish().unwrap(), Decompressor::new(5 << 20));
            assert!(decompressor.decode(Codec::Lz4, &packed) == Ok((&plain, Framing::Standard)));
        }
    }

    #[test]
    fn snappy_is_read_without_xerial_framing_too() {
        let raw = snap::raw::Encoder::new().compress_vec(&[0; 500_000]).unwrap();
        assert_eq!(Decompressor::new(1 << 20).plain(Codec::Snappy, &raw), Ok(&[0; 500_000][..]));
    }
}
