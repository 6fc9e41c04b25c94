//! One group commit, as it lies in a journal file. Integers are little-endian.
//!
//! ```text
//! header   magic "SWJ" and the kind, journal id u64, sequence u64, durable below u64, time i64,
//!          length of the entries u32, CRC-32 of those
//! entries  topic id, partition i32, first offset i64, length u32, whole batches
//! trailer  CRC-32 of the header's fields and the entries, then zeros to the end of the block
//! ```
//!
//! That is a frame of kind 1. An entry without batches only dates an append that went straight to
//! its segment. A frame of kind 2 has a [`Confirmation`], in postcard's encoding, and no entries.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::confirmation::Confirmation;
use crate::base::{Offset, PartitionId, Timestamp, Uuid};
use crate::disk::{AlignedBuf, BLOCK};
use crate::kafka::format::batch;

const MAGIC: &[u8; 3] = b"SWJ";
/// A damaged header is ours if this many of the 12 bytes of its magic, kind and journal id match.
const RECOGNISED_BYTES: usize = 10;
const FIELD_BYTES: usize = 40;
const CRC_BYTES: usize = 4;
const HEADER_BYTES: usize = FIELD_BYTES + CRC_BYTES;
pub const FRAME_OVERHEAD_BYTES: usize = HEADER_BYTES + CRC_BYTES;
pub const ENTRY_HEADER_BYTES: usize = 32;
pub const MAX_FRAME_BYTES: usize = 1 << 20;
/// How often the journal dates a partition whose commits bypass it.
pub const DATE_EVERY_MS: i64 = 1000;

/// A place between two frames. The checkpoint stores the one at which recovery starts to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalPosition {
    /// Mostly random, and new in each run. Frames that earlier runs left in the recycled files have
    /// other ids, and are ignored. No producer can guess it, to forge a frame inside a record.
    pub journal_id: u64,
    pub sequence: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FrameKind {
    #[default]
    Entries = 1,
    Confirmation = 2,
}

/// What an intact frame holds.
pub enum FrameContents {
    Entries(Vec<Entry>),
    Confirmation(Confirmation),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameHeader {
    pub kind: FrameKind,
    pub journal_id: u64,
    pub sequence: u64,
    /// Every frame before this sequence number was complete when this one was made. Recovery uses
    /// that to tell damage from a torn write.
    pub durable_below: u64,
    pub time: Timestamp,
    pub entry_bytes: usize,
}

impl FrameHeader {
    /// Gives the header at the start of `bytes`, if it is intact.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let found = bytes.get(..HEADER_BYTES)?;
        let mut fields = found.strip_prefix(MAGIC)?;
        let has_entries = fields.get_u8() == FrameKind::Entries as u8;
        let header = Self {
            kind: if has_entries { FrameKind::Entries } else { FrameKind::Confirmation },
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
        let identity =
            MAGIC.iter().copied().chain([FrameKind::Entries as u8]).chain(journal_id.to_le_bytes());
        let agreeing = identity.zip(bytes).filter(|(expected, found)| expected == *found);
        agreeing.count() >= RECOGNISED_BYTES
    }

    fn to_bytes(self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_slice(MAGIC);
        out.put_u8(self.kind as u8);
        out.put_u64_le(self.journal_id);
        out.put_u64_le(self.sequence);
        out.put_u64_le(self.durable_below);
        out.put_i64_le(self.time.0);
        out.put_u32_le(self.entry_bytes as u32);
        let crc = crc32fast::hash(&bytes[..FIELD_BYTES]);
        bytes[FIELD_BYTES..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    /// The length of the whole frame, with its padding.
    pub fn frame_bytes(&self) -> usize {
        (FRAME_OVERHEAD_BYTES + self.entry_bytes).next_multiple_of(BLOCK)
    }

    /// Gives the contents of `frame`, which begins with this header, if they are intact.
    pub fn contents(&self, frame: &Bytes) -> Option<FrameContents> {
        let end = HEADER_BYTES + self.entry_bytes;
        if frame.get(end..end + CRC_BYTES)? != trailer(&frame[..end]) {
            return None;
        }
        match self.kind {
            FrameKind::Entries => self.parse_entries(frame).map(FrameContents::Entries),
            FrameKind::Confirmation => postcard::from_bytes(&frame[HEADER_BYTES..end])
                .ok()
                .map(FrameContents::Confirmation),
        }
    }

    /// Recovers what it can of a frame that fails its checksum. If the batches of exactly one entry
    /// fail their own, this gives the other entries, and the partition of the damaged one.
    pub fn salvage(&self, frame: &Bytes) -> Option<(Vec<Entry>, PartitionId)> {
        let entries = self.parse_entries(frame).filter(|_| self.kind == FrameKind::Entries)?;
        let (intact, damaged): (Vec<_>, Vec<_>) = entries.into_iter().partition(Entry::is_intact);
        match &damaged[..] {
            [entry] if entry.begins_as_labelled() => Some((intact, entry.partition)),
            _ => None,
        }
    }

    fn parse_entries(&self, frame: &Bytes) -> Option<Vec<Entry>> {
        let body = frame.get(HEADER_BYTES..HEADER_BYTES + self.entry_bytes)?;
        let mut rest = frame.slice_ref(body);
        let mut entries = Vec::new();
        while !rest.is_empty() {
            let topic = Uuid(rest.try_get_u128().ok()?.to_be_bytes());
            let partition = PartitionId { topic, index: rest.try_get_i32_le().ok()? };
            let offset = Offset(rest.try_get_i64_le().ok()?);
            let len =
                Some(rest.try_get_u32_le().ok()? as usize).filter(|len| *len <= rest.len())?;
            entries.push(Entry { partition, time: self.time, offset, batches: rest.split_to(len) });
        }
        Some(entries)
    }
}

/// The checksum that ends a frame. It leaves out the header's own CRC, because any message followed
/// by its CRC has the same CRC. With that included, the trailer could not tell this header from an
/// old one that a torn write has left in its place.
fn trailer(frame: &[u8]) -> [u8; CRC_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&frame[..FIELD_BYTES]);
    hasher.update(&frame[HEADER_BYTES..]);
    hasher.finalize().to_le_bytes()
}

/// One partition's part of a frame: whole batches, the first of them at `offset`.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub partition: PartitionId,
    pub time: Timestamp,
    pub offset: Offset,
    pub batches: Bytes,
}

impl Entry {
    fn is_intact(&self) -> bool {
        let mut next = self.offset;
        let mut bytes_left = self.batches.len();
        for (header, bytes) in batch::split(&self.batches) {
            if header.base_offset != next || !batch::crc_matches(&header, bytes) {
                return false;
            }
            next = header.last_offset().next();
            bytes_left -= bytes.len();
        }
        bytes_left == 0
    }

    /// Whether the first batch has the offset that the entry gives. If not, the damage may have
    /// struck the entry's partition id too.
    fn begins_as_labelled(&self) -> bool {
        self.batches.starts_with(&self.offset.0.to_be_bytes())
    }
}

/// Builds a frame in aligned memory, ready for a direct write.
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

    pub(super) fn with_body(header: FrameHeader, body: &[u8]) -> Self {
        let mut frame = Self::new(FrameHeader { entry_bytes: body.len(), ..header });
        frame.buf.extend(body);
        frame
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

    pub(super) fn sequence(&self) -> u64 {
        self.header.sequence
    }

    pub(super) fn finish(mut self) -> Bytes {
        assert_eq!(self.buf.len(), HEADER_BYTES + self.header.entry_bytes, "a frame was misjudged");
        self.buf.extend(&trailer(&self.buf));
        self.buf.pad();
        self.buf.share()
    }
}

/// A frame with correct checksums around any bytes, for tests.
#[cfg(any(test, fuzzing))]
pub fn sealed_frame(place: JournalPosition, durable_below: u64, entries: &[u8]) -> Bytes {
    let JournalPosition { journal_id, sequence } = place;
    let header = FrameHeader { journal_id, sequence, durable_below, ..FrameHeader::default() };
    FrameBuilder::with_body(header, entries).finish()
}
