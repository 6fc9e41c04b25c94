//! The gzip codec. A standard stream is one member. Integers are little-endian.
//!
//! ```text
//! magic (3 bytes), flags u8, 6 bytes that do not matter, the optional fields that the flags name,
//! deflated data, its CRC-32 u32, its size u32
//! ```

use bytes::Buf;
use flate2::write::GzEncoder;
use flate2::{Compression, Crc, Decompress, FlushDecompress, Status};

use super::DecompressError::Undecodable;
use super::buffer::Buffer;
use super::{Framing, STEP_BYTES, Step};

pub const DECODER_BYTES: usize = 64 << 10;
pub const ENCODER_BYTES: usize = 512 << 10;

const MAGIC: [u8; 3] = [0x1f, 0x8b, 8];
const HEADER_CHECKSUM: u8 = 1 << 1;
const EXTRA: u8 = 1 << 2;
const NAME: u8 = 1 << 3;
const COMMENT: u8 = 1 << 4;
const RESERVED_FLAGS: u8 = 0b1110_0000;
/// The size of a member's header and trailer. Java does not look for another member in so few
/// bytes.
const MEMBER_OVERHEAD_BYTES: usize = 18;

/// A negative `level` is the codec's own default.
pub fn encoder(out: Vec<u8>, level: i32) -> GzEncoder<Vec<u8>> {
    GzEncoder::new(out, u32::try_from(level).map(Compression::new).unwrap_or_default())
}

/// Keeps the library's state from one batch to the next.
#[derive(Default)]
pub struct Decoder {
    inflater: Option<Decompress>,
    /// The checksum and size of the current member so far, or `None` between members.
    member: Option<Crc>,
    finished_members: usize,
}

impl Decoder {
    pub fn reset(&mut self) {
        self.member = None;
        self.finished_members = 0;
    }

    pub fn memory_bytes(&self) -> usize {
        if self.inflater.is_some() { DECODER_BYTES } else { 0 }
    }

    pub fn step(&mut self, rest: &mut &[u8], out: &mut Buffer) -> Step {
        let inflater = self.inflater.get_or_insert_with(|| Decompress::new(false));
        let is_first = self.finished_members == 0;
        if self.member.is_none() {
            // Java reads further members, and ignores whatever follows that has no member's header.
            if rest.len() <= MEMBER_OVERHEAD_BYTES || take_header(rest).is_none() {
                return if is_first { Err(Undecodable) } else { Ok(Some(Framing::Tolerated)) };
            }
            inflater.reset(false);
        }
        let member = self.member.get_or_insert_with(Crc::new);
        let read_before = inflater.total_in();
        let written_before = inflater.total_out();
        let input = &rest[..rest.len().min(STEP_BYTES)];
        let status = inflater.decompress(input, out.room(STEP_BYTES)?, FlushDecompress::None);
        let status = status.map_err(|_| Undecodable)?;
        let read = (inflater.total_in() - read_before) as usize;
        let written = (inflater.total_out() - written_before) as usize;
        rest.advance(read);
        member.update(out.commit(written));
        if status != Status::StreamEnd {
            return if read + written == 0 { Err(Undecodable) } else { Ok(None) };
        }
        if rest.try_get_u32_le() != Ok(member.sum()) || rest.try_get_u32_le() != Ok(member.amount())
        {
            return Err(Undecodable);
        }
        self.member = None;
        self.finished_members += 1;
        Ok((is_first && rest.is_empty()).then_some(Framing::Standard))
    }
}

/// Takes a member's header off the front of `rest`. Returns `None` if there is no sound one.
fn take_header(rest: &mut &[u8]) -> Option<()> {
    let whole = *rest;
    *rest = rest.strip_prefix(&MAGIC)?;
    let flags = rest.split_off(..7)?[0];
    if flags & EXTRA != 0 {
        let length = rest.try_get_u16_le().ok()?;
        rest.split_off(..usize::from(length))?;
    }
    for _ in 0..(flags & (NAME | COMMENT)).count_ones() {
        rest.advance(memchr::memchr(0, rest)? + 1);
    }
    if flags & HEADER_CHECKSUM != 0 {
        let expected = crc32fast::hash(&whole[..whole.len() - rest.len()]) as u16;
        rest.try_get_u16_le().ok().filter(|checksum| *checksum == expected)?;
    }
    (flags & RESERVED_FLAGS == 0).then_some(())
}
