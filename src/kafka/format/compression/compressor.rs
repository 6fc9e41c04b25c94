//! Compresses a batch's records piece by piece.

use std::io::Write;

use flate2::write::GzEncoder;
use lz4_flex::frame::FrameEncoder;

use super::{Codec, Levels, gzip, lz4, snappy, zstd};

const CANNOT_FAIL: &str = "compressing into memory cannot fail";
/// How far the output may pass its limit before the writer can notice.
const OVERSHOOT_BYTES: usize = 512 << 10;

pub struct Compressor(Encoder);

enum Encoder {
    None(Vec<u8>),
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Snappy(Box<snappy::Encoder>),
    Lz4(Box<FrameEncoder<Vec<u8>>>),
    Zstd(zstd::Encoder),
}

impl Compressor {
    /// It must be given exactly `plain_bytes`, unless the caller gives up because the output has
    /// passed `max_bytes`.
    pub fn new(codec: Codec, levels: Levels, plain_bytes: usize, max_bytes: usize) -> Self {
        let out = Vec::with_capacity(output_capacity(plain_bytes, max_bytes));
        Self(match codec {
            Codec::None => Encoder::None(out),
            Codec::Gzip => Encoder::Gzip(gzip::encoder(out, levels.gzip).into()),
            Codec::Snappy => Encoder::Snappy(snappy::Encoder::new(out).into()),
            Codec::Lz4 => Encoder::Lz4(lz4::encoder(out).into()),
            Codec::Zstd => Encoder::Zstd(zstd::Encoder::new(out, levels.zstd, plain_bytes)),
        })
    }

    /// The most that a compressor which is made with these arguments takes, with its output.
    pub fn memory_needed(
        codec: Codec,
        levels: Levels,
        plain_bytes: usize,
        max_bytes: usize,
    ) -> usize {
        let encoder_bytes = match codec {
            Codec::None => 0,
            Codec::Gzip => gzip::ENCODER_BYTES,
            Codec::Snappy => snappy::ENCODER_BYTES,
            Codec::Lz4 => lz4::ENCODER_BYTES,
            Codec::Zstd => zstd::Effort::of(levels.zstd).memory_bytes(plain_bytes),
        };
        output_capacity(plain_bytes, max_bytes).saturating_add(encoder_bytes)
    }

    /// The time that compressing a byte takes, where decompressing one takes about 1.
    pub fn cost(codec: Codec, levels: Levels) -> usize {
        match codec {
            Codec::None => 1,
            Codec::Snappy | Codec::Lz4 => 2,
            Codec::Gzip => 16,
            Codec::Zstd => zstd::Effort::of(levels.zstd).cost,
        }
    }

    pub fn write(&mut self, plain: &[u8]) {
        match &mut self.0 {
            Encoder::None(out) => out.extend_from_slice(plain),
            Encoder::Gzip(encoder) => encoder.write_all(plain).expect(CANNOT_FAIL),
            Encoder::Snappy(encoder) => encoder.write(plain),
            Encoder::Lz4(encoder) => encoder.write_all(plain).expect(CANNOT_FAIL),
            Encoder::Zstd(encoder) => encoder.write(plain),
        }
    }

    /// The size of the output so far. The codec may hold back a block or two.
    pub fn output_bytes(&self) -> usize {
        match &self.0 {
            Encoder::None(out) => out.len(),
            Encoder::Gzip(encoder) => encoder.get_ref().len(),
            Encoder::Snappy(encoder) => encoder.output().len(),
            Encoder::Lz4(encoder) => encoder.get_ref().len(),
            Encoder::Zstd(encoder) => encoder.output().len(),
        }
    }

    pub fn finish(self) -> Vec<u8> {
        match self.0 {
            Encoder::None(out) => out,
            Encoder::Gzip(encoder) => encoder.finish().expect(CANNOT_FAIL),
            Encoder::Snappy(encoder) => encoder.finish(),
            Encoder::Lz4(encoder) => encoder.finish().expect(CANNOT_FAIL),
            Encoder::Zstd(encoder) => encoder.finish(),
        }
    }
}

/// The output is allocated once, since growing it would hold it twice. Bytes that cannot be
/// compressed grow by up to an eighth, at gzip's fastest level.
fn output_capacity(plain_bytes: usize, max_bytes: usize) -> usize {
    let most = plain_bytes.saturating_add(plain_bytes / 8 + 128);
    most.min(max_bytes.saturating_add(OVERSHOOT_BYTES))
}
