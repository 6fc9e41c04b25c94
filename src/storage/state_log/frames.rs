//! The bytes of a state log: its two headers, and its frames. Integers are little-endian.
//!
//! ```text
//! header, twice  magic "sapwood" 0x01, committed length u64, CRC-32 of those
//! frames         length u32, CRC-32 of the length and the records, records in postcard
//! ```

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;

use crate::disk::{DiskError, File};

const MAGIC: &[u8; 8] = b"sapwood\x01";
pub const HEADER_BYTES: usize = 20;
pub const FRAMES_AT: usize = 2 * HEADER_BYTES;
pub const FRAME_HEADER_BYTES: usize = 8;
/// A file is read in pieces of this size, unless a frame is longer.
pub const READ_BYTES: u64 = 1 << 20;

/// Appends a record to `out`.
pub fn encode(record: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(record, out).expect("records hold nothing that postcard cannot encode");
}

pub fn header(committed: u64) -> Bytes {
    let mut header = MAGIC.to_vec();
    header.put_u64_le(committed);
    header.put_u32_le(crc32fast::hash(&header));
    header.into()
}

/// The committed length in each header, or `None` for a header that is not intact.
pub async fn committed_lengths(file: &File) -> Result<[Option<u64>; 2], DiskError> {
    let bytes = file.read(0..file.opened_len().min(FRAMES_AT as u64)).await?;
    Ok([0, HEADER_BYTES].map(|at| {
        let found = bytes.get(at..at + HEADER_BYTES)?;
        let committed = (&found[MAGIC.len()..]).get_u64_le();
        (header(committed) == found).then_some(committed)
    }))
}

/// Works out a frame's header from its records, which may come in pieces.
pub struct FrameHeader {
    len: u32,
    hasher: crc32fast::Hasher,
}

impl FrameHeader {
    /// The header of a frame with these records.
    pub fn of(records: &[u8]) -> [u8; FRAME_HEADER_BYTES] {
        let mut header = Self::begin(records.len());
        header.add(records);
        header.finish()
    }

    /// `len` is the length of all the records.
    pub fn begin(len: usize) -> Self {
        let len = u32::try_from(len).expect("a commit is shorter than 4 GiB");
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&len.to_le_bytes());
        Self { len, hasher }
    }

    pub fn add(&mut self, records: &[u8]) {
        self.hasher.update(records);
    }

    pub fn finish(self) -> [u8; FRAME_HEADER_BYTES] {
        (u64::from(self.hasher.finalize()) << 32 | u64::from(self.len)).to_le_bytes()
    }
}

/// Returns the records of the frame at the start of `bytes`, if it is whole and passes its
/// checksum.
pub fn parse_frame(bytes: &[u8]) -> Option<&[u8]> {
    let (header, rest) = bytes.split_first_chunk()?;
    let len = (&bytes[..]).get_u32_le();
    rest.get(..len as usize).filter(|records| FrameHeader::of(records) == *header)
}

/// The contents of a new file whose only frame holds these encoded records.
#[cfg(any(test, fuzzing))]
pub fn encode_file(records: &[u8]) -> Bytes {
    let header = header((FRAMES_AT + FRAME_HEADER_BYTES + records.len()) as u64);
    [&header[..], &header, &FrameHeader::of(records), records].concat().into()
}

/// Reads a file's frames in order, and holds only a piece of the file at a time.
pub struct FrameReader<'a> {
    file: &'a File,
    /// Where the next frame begins.
    at: u64,
    end: u64,
    /// What has been read from `at` on.
    ahead: Bytes,
}

impl<'a> FrameReader<'a> {
    /// A reader of the frames that lie before `end`.
    pub fn new(file: &'a File, end: u64) -> Self {
        Self { file, at: FRAMES_AT as u64, end, ahead: Bytes::new() }
    }

    pub fn position(&self) -> u64 {
        self.at
    }

    /// The records of the next frame, or `None` if no intact frame follows.
    pub async fn next(&mut self) -> Result<Option<Bytes>, DiskError> {
        if !self.read_ahead(FRAME_HEADER_BYTES).await? {
            return Ok(None);
        }
        let frame_bytes = FRAME_HEADER_BYTES + (&self.ahead[..]).get_u32_le() as usize;
        if !self.read_ahead(frame_bytes).await? || parse_frame(&self.ahead).is_none() {
            return Ok(None);
        }
        self.at += frame_bytes as u64;
        Ok(Some(self.ahead.split_to(frame_bytes).slice(FRAME_HEADER_BYTES..)))
    }

    /// Reads at least the next `bytes`. Says whether the file has that many.
    async fn read_ahead(&mut self, bytes: usize) -> Result<bool, DiskError> {
        let needed = self.at + bytes as u64;
        if needed > self.end {
            return Ok(false);
        }
        if self.ahead.len() < bytes {
            let end = needed.max(self.at + READ_BYTES).min(self.end);
            self.ahead = self.file.read(self.at..end).await?;
        }
        Ok(true)
    }
}
