//! Kafka's four codecs, in the framings that its clients use. Both directions work a step at a time,
//! so their memory depends on the codec's window and not on how much a batch expands to.

mod buffer;
mod compressor;
mod decompressor;
mod gzip;
mod large_snappy;
mod lz4;
mod snappy;
#[cfg(test)]
mod tests;
mod zstd;

pub use self::compressor::Compressor;
pub use self::decompressor::{Decompressor, ReadOptions};

/// How much a decoder yields in one step, unless its codec's blocks decide that.
const STEP_BYTES: usize = 64 << 10;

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Framing {
    /// Every client can read it.
    #[default]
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
    #[error("the records need more than {limit} bytes of memory to be decompressed")]
    NeedsMemory { limit: usize },
}

/// The outcome of a decoder's step. It has the stream's framing once the stream has ended.
type Step = Result<Option<Framing>, DecompressError>;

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
        let mut compressor = Compressor::new(self, levels, plain.len(), usize::MAX);
        compressor.write(plain);
        compressor.finish()
    }
}
