//! Kafka's four codecs, in the framings that its clients use. Decompression stops at a limit, so a
//! small batch cannot take unbounded memory.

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
    /// For gzip, −1 is the codec's own default.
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
    /// Every client can read it.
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

    /// The codec's name in a producer's `compression.type`.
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
        let packed = match self {
            Self::None => Ok(plain.to_vec()),
            Self::Gzip => gzip::compress(plain, levels.gzip),
            Self::Snappy => snappy::compress(plain),
            Self::Lz4 => lz4::compress(plain),
            Self::Zstd => ::zstd::bulk::compress(plain, levels.zstd),
        };
        packed.expect("compressing into memory cannot fail")
    }
}

/// Decompresses batch after batch, reusing its memory.
#[derive(Default)]
pub struct Decompressor {
    out: Output,
    /// The bytes put out since `has_expanded` last returned `true`.
    expanded: usize,
    lz4: lz4::Decoder,
    zstd: zstd::Decoder,
}

impl Decompressor {
    /// No batch will be expanded beyond `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { out: Output { bytes: Vec::new(), limit }, ..Self::default() }
    }

    /// Whether at least `bytes` have been put out, for good batches or bad, since this last
    /// returned `true`. A shard uses this to yield between costly batches.
    pub fn has_expanded(&mut self, bytes: usize) -> bool {
        self.recycle();
        let enough = self.expanded >= bytes;
        if enough {
            self.expanded = 0;
        }
        enough
    }

    /// Counts and discards the last output. After an unusually large batch, it frees the memory
    /// too.
    fn recycle(&mut self) {
        self.expanded = self.expanded.saturating_add(self.out.bytes.len());
        if self.out.bytes.capacity() > SCRATCH_KEPT_BYTES {
            *self = Self { expanded: self.expanded, ..Self::new(self.out.limit) };
        }
        self.out.bytes.clear();
    }

    /// Decompresses a batch's `records`, however badly they are framed.
    pub fn plain<'a>(
        &'a mut self,
        codec: Codec,
        records: &'a [u8],
    ) -> Result<&'a [u8], DecompressError> {
        self.decode(codec, records).map(|(plain, _)| plain)
    }

    /// What the last batch expanded to, if it was compressed.
    pub fn last_output(&self) -> &[u8] {
        &self.out.bytes
    }

    /// Decompresses a batch's `records`, and also returns how well they were framed.
    pub fn decode<'a>(
        &'a mut self,
        codec: Codec,
        records: &'a [u8],
    ) -> Result<(&'a [u8], Framing), DecompressError> {
        self.recycle();
        let framing = match codec {
            Codec::None => return Ok((records, Framing::Standard)),
            Codec::Gzip => gzip::decompress(records, &mut self.out)?,
            Codec::Snappy => snappy::decompress(records, &mut self.out)?,
            Codec::Lz4 => self.lz4.decompress(records, &mut self.out)?,
            Codec::Zstd => self.zstd.decompress(records, &mut self.out)?,
        };
        Ok((&self.out.bytes, framing))
    }
}

/// The decompressed records of one batch, which may grow to `limit` bytes.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    limit: usize,
}

impl Output {
    /// Fails if `more` bytes would take the output over its limit.
    fn check_room(&self, more: usize) -> Result<(), DecompressError> {
        let limit = self.limit;
        (self.bytes.len() + more <= limit).then_some(()).ok_or(DecompressError::TooLarge { limit })
    }

    /// Appends all of `stream`.
    fn read_all(&mut self, stream: impl Read) -> Result<(), DecompressError> {
        self.read_capped(stream).map_err(|_| DecompressError::Undecodable)?;
        self.check_room(0)
    }

    /// Appends `stream`, but stops one byte past the limit, so that `check_room` then fails.
    fn read_capped(&mut self, stream: impl Read) -> std::io::Result<usize> {
        stream.take((self.limit - self.bytes.len()) as u64 + 1).read_to_end(&mut self.bytes)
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
            let packed = encoder.finish().unwrap();
            let mut decompressor = Decompressor::new(5 << 20);
            assert!(decompressor.decode(Codec::Lz4, &packed) == Ok((&plain, Framing::Standard)));
        }
    }

    #[test]
    fn snappy_is_read_without_xerial_framing_too() {
        let raw = snap::raw::Encoder::new().compress_vec(&[0; 500_000]).unwrap();
        assert_eq!(Decompressor::new(1 << 20).plain(Codec::Snappy, &raw), Ok(&[0; 500_000][..]));
    }
}
