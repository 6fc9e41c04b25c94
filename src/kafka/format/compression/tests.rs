use std::io::Write;

use bytes::Bytes;
use proptest::prelude::*;

use super::*;
use crate::kafka::varint::put_unsigned;

const COMPRESSING: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
const STRICT: ReadOptions = ReadOptions { is_strict: true, ..ReadOptions::STORED };
const MIB: usize = 1 << 20;

/// Takes all of a stream, and checks that it never holds more memory than was foretold.
fn drain(
    decompressor: &mut Decompressor,
    codec: Codec,
    stream: &[u8],
    options: ReadOptions,
) -> Result<Vec<u8>, DecompressError> {
    let allowed = Decompressor::memory_needed(codec, stream) + decompressor.memory_bytes();
    let mut plain = Vec::new();
    decompressor.open(codec, Bytes::copy_from_slice(stream), options);
    while !decompressor.peek(1)?.is_empty() {
        assert!(decompressor.memory_bytes() <= allowed, "{codec:?}");
        plain.extend_from_slice(decompressor.take(usize::MAX));
    }
    Ok(plain)
}

fn expand(codec: Codec, stream: &[u8], options: ReadOptions) -> Result<Vec<u8>, DecompressError> {
    drain(&mut Decompressor::default(), codec, stream, options)
}

fn within(max_memory_bytes: usize) -> ReadOptions {
    ReadOptions { max_memory_bytes, ..STRICT }
}

/// Bytes that are partly noise, and partly repeats at many distances.
fn mixed(length: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut bytes = vec![0; 300];
    rng.fill(&mut bytes);
    while bytes.len() < length {
        let from = bytes.len() - rng.usize(300..=bytes.len().min(60_000));
        bytes.extend_from_within(from..from + rng.usize(..300));
        bytes.resize(bytes.len() + rng.usize(..100), rng.u8(..));
        bytes.extend(rng.u64(..).to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}

fn lz4_frame(frame: lz4_flex::frame::FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// A frame as Java writes it, which declares its level's window and no size.
fn streamed_zstd(window_log: u32, plain: &[u8]) -> Vec<u8> {
    let mut encoder = ::zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(window_log).unwrap();
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn what_is_compressed_in_pieces_is_read_back_within_the_codecs_window() {
    let plain = mixed(9 * MIB);
    for codec in Codec::ALL {
        let levels = Levels { gzip: 1, zstd: 1 };
        let mut compressor = Compressor::new(codec, levels, plain.len(), usize::MAX);
        plain.chunks(50_001).for_each(|piece| compressor.write(piece));
        let packed = compressor.finish();
        assert!(Decompressor::memory_needed(codec, &packed) < 2 * MIB, "{codec:?}");
        assert!(expand(codec, &packed, within(2 * MIB)).unwrap() == plain, "{codec:?}");
    }
}

#[test]
fn expansion_stops_exactly_at_a_limit_that_covers_all_members_and_frames() {
    let up_to = |max_expanded_bytes| ReadOptions { max_expanded_bytes, ..STRICT };
    for codec in COMPRESSING {
        let parts = if codec == Codec::Lz4 { 1 } else { 2 };
        let packed = codec.compress(&vec![1; 100_000 / parts], Levels::default()).repeat(parts);
        assert_eq!(expand(codec, &packed, up_to(100_000)), Ok(vec![1; 100_000]));
        let too_large = Err(DecompressError::TooLarge { limit: 99_999 });
        assert_eq!(expand(codec, &packed, up_to(99_999)), too_large, "{codec:?}");
    }
}

#[test]
fn a_cut_off_stream_is_refused_and_the_next_one_is_not_harmed() {
    let plain: Vec<u8> = (0..50_000u32).flat_map(u32::to_le_bytes).collect();
    let decompressor = &mut Decompressor::default();
    for codec in COMPRESSING {
        let packed = codec.compress(&plain, Levels::default());
        let cut = drain(decompressor, codec, &packed[..packed.len() / 2], ReadOptions::STORED);
        assert_eq!(cut, Err(DecompressError::Undecodable), "{codec:?}");
        assert!(drain(decompressor, codec, &packed, STRICT).unwrap() == plain);
    }
}

#[test]
fn the_densest_lz4_blocks_are_read_at_every_block_size() {
    use lz4_flex::frame::{BlockSize::*, FrameInfo};
    let plain = vec![0; 5 * MIB];
    for size in [Max64KB, Max256KB, Max1MB, Max4MB] {
        let packed = lz4_frame(FrameInfo::new().block_size(size).content_checksum(true), &plain);
        assert!(expand(Codec::Lz4, &packed, STRICT).unwrap() == plain);
    }
}

#[test]
fn a_frame_gets_the_memory_that_it_needs_and_not_what_it_declares() {
    use lz4_flex::frame::{BlockSize, FrameInfo};
    for (length, lz4_bytes, zstd_bytes) in [(245, 64 << 10, MIB), (900_000, MIB, 3 * MIB)] {
        let plain = mixed(length);
        let lz4 = lz4_frame(FrameInfo::new().block_size(BlockSize::Max4MB), &plain);
        let zstd = streamed_zstd(27, &plain);
        for (codec, packed, most) in [(Codec::Lz4, lz4, lz4_bytes), (Codec::Zstd, zstd, zstd_bytes)]
        {
            let decompressor = &mut Decompressor::default();
            assert!(drain(decompressor, codec, &packed, within(most)).unwrap() == plain);
            assert!(decompressor.memory_bytes() <= most, "{codec:?} of {length}");
        }
    }
}

#[test]
fn a_window_that_is_over_the_limit_is_not_allocated() {
    let packed = streamed_zstd(27, &vec![0; 8 * MIB]);
    let decompressor = &mut Decompressor::default();
    let refused = drain(decompressor, Codec::Zstd, &packed, within(MIB));
    assert_eq!(refused, Err(DecompressError::NeedsMemory { limit: MIB }));
    assert!(decompressor.memory_bytes() < MIB / 4);
    let needed = Decompressor::memory_needed(Codec::Zstd, &packed);
    assert_eq!(expand(Codec::Zstd, &packed, within(needed)).unwrap().len(), 8 * MIB);
    assert!(needed < 11 * MIB);
}

#[test]
fn a_copy_from_beyond_a_zstd_window_is_refused_whatever_was_read_before() {
    let plain = [mixed(10_000), vec![0; 800_000], mixed(10_000)].concat();
    let sound = streamed_zstd(21, &plain);
    let mut unsound = sound.clone();
    // This byte of the header now names a window of 128 KiB.
    unsound[5] = (17 - 10) << 3;
    let decompressor = &mut Decompressor::default();
    for _ in 0..2 {
        let refused = drain(decompressor, Codec::Zstd, &unsound, STRICT);
        assert_eq!(refused.err(), Some(DecompressError::Undecodable));
        assert!(drain(decompressor, Codec::Zstd, &sound, STRICT).unwrap() == plain);
    }
}

#[test]
fn an_lz4_frame_that_java_cannot_read_to_its_end_is_read_from_a_log() {
    use lz4_flex::frame::{BlockMode, FrameInfo};
    let plain = mixed(300_000);
    let whole = Codec::Lz4.compress(&plain, Levels::default());
    let linked = lz4_frame(FrameInfo::new().block_mode(BlockMode::Linked), &plain);
    for packed in [&whole[..whole.len() - 4], &linked] {
        assert_eq!(expand(Codec::Lz4, packed, STRICT), Err(DecompressError::Undecodable));
        assert!(expand(Codec::Lz4, packed, ReadOptions::STORED).unwrap() == plain);
    }
}

#[test]
fn a_raw_snappy_block_takes_memory_for_the_reach_of_its_copies() {
    for length in [500_000, 6 * MIB] {
        let plain = mixed(length);
        let raw = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
        assert!(Decompressor::memory_needed(Codec::Snappy, &raw) <= MIB);
        assert!(expand(Codec::Snappy, &raw, within(MIB)).unwrap() == plain);
    }

    // One literal of 2 MiB, and a copy of its first 64 bytes.
    let plain = mixed(2 * MIB);
    let mut raw = Vec::new();
    put_unsigned(&mut raw, plain.len() as u64 + 64);
    raw.extend([&[63 << 2][..], &(plain.len() as u32 - 1).to_le_bytes(), &plain].concat());
    raw.extend([&[63 << 2 | 3][..], &(plain.len() as u32).to_le_bytes()].concat());
    assert!(expand(Codec::Snappy, &raw, STRICT).unwrap() == [&plain, &plain[..64]].concat());
    let refused = expand(Codec::Snappy, &raw, within(MIB));
    assert_eq!(refused, Err(DecompressError::NeedsMemory { limit: MIB }));
}

#[test]
fn every_zstd_level_stays_within_the_memory_that_is_reserved_for_it() {
    for level in (-1..=22).chain([-131_072]) {
        for plain_bytes in [1, 1000, 16 << 10, 100_000, 256 << 10, MIB + 1, 30 * MIB] {
            // The library allocates everything when it gets its first byte.
            let mut encoder = zstd::Encoder::new(Vec::new(), level, plain_bytes);
            encoder.write(&[0]);
            let reserved = zstd::Effort::of(level).memory_bytes(plain_bytes);
            assert!(encoder.memory_bytes() <= reserved, "level {level} for {plain_bytes} bytes");
            assert!(reserved < 96 * MIB);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn a_damaged_large_snappy_block_is_judged_as_the_library_judges_it(
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..3),
        cut in 0..2usize,
    ) {
        static RAW: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
            snap::raw::Encoder::new().compress_vec(&mixed(MIB + 1000)).unwrap()
        });
        let mut raw = RAW[..RAW.len() - cut].to_vec();
        for (at, byte) in changes {
            *at.get_mut(&mut raw[4..]) = byte;
        }
        let expected = snap::raw::Decoder::new().decompress_vec(&raw).ok();
        prop_assert!(expand(Codec::Snappy, &raw, STRICT).ok() == expected);
    }
}
