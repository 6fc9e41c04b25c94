//! One group commit, as it lies in a journal file. Integers are little-endian.
//!
//! ```text
//! header   magic "SWJ" and kind 1, journal id u64, sequence u64, durable below u64, time i64,
//!          length of the entries u32, CRC-32 of those
//! entries  topic id, partition i32, first offset i64, length u32, whole batches
//! trailer  CRC-32 of the header's fields and the entries, then zeros to the end of the block
//! ```
//!
//! An entry without batches only dates an append that went straight to its segment.

use bytes::{Buf, BufMut, Bytes};

use crate::disk::{AlignedBuf, BLOCK};
use crate::format::{Offset, Timestamp, Uuid};
use crate::storage::PartitionId;

const MAGIC: &[u8; 4] = b"SWJ\x01";
/// Of the twelve of the magic and the journal id.
const RECOGNISED_BYTES: usize = 10;
const FIELD_BYTES: usize = 40;
const CRC_BYTES: usize = 4;
const HEADER_BYTES: usize = FIELD_BYTES + CRC_BYTES;
pub const FRAME_OVERHEAD_BYTES: usize = HEADER_BYTES + CRC_BYTES;
pub const ENTRY_HEADER_BYTES: usize = 32;
pub const MAX_FRAME_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameHeader {
    pub journal_id: u64,
    pub sequence: u64,
    /// Frames below this were complete when this one was made. It tells damage from a torn end.
    pub durable_below: u64,
    pub time: Timestamp,
    pub entry_bytes: usize,
}

impl FrameHeader {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let found = bytes.get(..HEADER_BYTES)?;
        let mut fields = found.strip_prefix(MAGIC)?;
        let header = Self {
            journal_id: fields.get_u64_le(),
            sequence: fields.get_u64_le(),
            durable_below: fields.get_u64_le(),
            time: Timestamp(fields.get_i64_le()),
            entry_bytes: fields.get_u32_le() as usize,
        };
        (header.to_bytes() == found && header.frame_bytes() <= MAX_FRAME_BYTES).then_some(header)
    }

    /// Whether `bytes`, which do not parse, were once a header of this journal. No crash tears a
    /// sector, so they are damaged.
    pub fn is_damaged(bytes: &[u8], journal_id: u64) -> bool {
        let identity = MAGIC.iter().copied().chain(journal_id.to_le_bytes());
        let agreeing = identity.zip(bytes).filter(|(expected, found)| expected == *found);
        agreeing.count() >= RECOGNISED_BYTES
    }

    fn to_bytes(self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_slice(MAGIC);
        out.put_u64_le(self.journal_id);
        out.put_u64_le(self.sequence);
        out.put_u64_le(self.durable_below);
        out.put_i64_le(self.time.0);
        out.put_u32_le(self.entry_bytes as u32);
        let crc = crc32fast::hash(&bytes[..FIELD_BYTES]);
        bytes[FIELD_BYTES..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    pub fn frame_bytes(&self) -> usize {
        (FRAME_OVERHEAD_BYTES + self.entry_bytes).next_multiple_of(BLOCK)
    }

    /// The entries of `frame`, which begins with this header, if they are intact.
    pub fn entries(&self, frame: &Bytes) -> Option<Vec<Entry>> {
        let end = HEADER_BYTES + self.entry_bytes;
        if frame.get(end..end + CRC_BYTES)? != trailer(&frame[..end]) {
            return None;
        }
        let (mut rest, mut entries) = (frame.slice(HEADER_BYTES..end), Vec::new());
        while !rest.is_empty() {
            let topic = Uuid(rest.try_get_u128().ok()?.to_be_bytes());
            let partition = PartitionId { topic, index: rest.try_get_i32_le().ok()? };
            let offset = Offset(rest.try_get_i64_le().ok()?);
            let len = Some(rest.try_get_u32_le().ok()? as usize).filter(|it| *it <= rest.len())?;
            entries.push(Entry { partition, time: self.time, offset, batches: rest.split_to(len) });
        }
        Some(entries)
    }
}

/// Leaves out the header's own CRC: a message followed by its CRC always has the same one, so
/// the trailer would not tell this header from the old one that a torn write left in its place.
fn trailer(frame: &[u8]) -> [u8; CRC_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&frame[..FIELD_BYTES]);
    hasher.update(&frame[HEADER_BYTES..]);
    hasher.finalize().to_le_bytes()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub partition: PartitionId,
    pub time: Timestamp,
    pub offset: Offset,
    pub batches: Bytes,
}

pub struct FrameBuilder {
    header: FrameHeader,
    buf: AlignedBuf,
}

impl FrameBuilder {
    pub(super) fn new(header: FrameHeader) -> Self {
        let mut buf = AlignedBuf::new(header.frame_bytes());
        buf.extend(&header.to_bytes());
        Self { header, buf }
    }

    /// Adds an entry whose `batches` come to `len` bytes.
    pub fn add<'a>(
        &mut self,
        partition: PartitionId,
        offset: Offset,
        len: usize,
        batches: impl Iterator<Item = &'a [u8]>,
    ) {
        let mut header = [0; ENTRY_HEADER_BYTES];
        let mut out = &mut header[..];
        out.put_slice(&partition.topic.0);
        out.put_i32_le(partition.index);
        out.put_i64_le(offset.0);
        out.put_u32_le(len as u32);
        self.buf.extend(&header);
        for piece in batches {
            self.buf.extend(piece);
        }
    }

    pub(super) fn finish(mut self) -> Bytes {
        assert_eq!(self.buf.len(), HEADER_BYTES + self.header.entry_bytes, "a frame was misjudged");
        self.buf.extend(&trailer(&self.buf));
        self.buf.pad();
        self.buf.share()
    }
}

/// With sound checksums around any bytes.
#[cfg(any(test, fuzzing))]
pub fn sealed_frame(place: super::JournalTail, durable_below: u64, entries: &[u8]) -> Bytes {
    let super::JournalTail { journal_id, sequence } = place;
    let (time, entry_bytes) = (Timestamp(0), entries.len());
    let mut frame =
        FrameBuilder::new(FrameHeader { journal_id, sequence, durable_below, time, entry_bytes });
    frame.buf.extend(entries);
    frame.finish()
}
