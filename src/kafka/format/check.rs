//! The one check of a batch that has been read from disk.
//!
//! A batch's CRC does not cover its base offset, length, leader epoch or magic byte, so those are
//! compared with what the reader knows of the batch's place in the log. Fetches, recovery, repair,
//! backups, imports and `inspect` differ only in how much they know.

use std::ops::Range;

use super::batch::{self, HEADER_BYTES, Header, MAGIC, MAX_BYTES};
use super::epochs::LeaderEpochs;
use crate::base::Offset;

/// What is wrong with a stored batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    CutShort,
    Magic,
    Length,
    Checksum,
    Offset,
    LeaderEpoch,
    /// The bytes are an intact message, in a format from before Kafka 0.11.
    OldFormat,
    /// There is no batch, because the file ends before an offset that it should hold.
    Missing,
}

impl Flaw {
    pub fn text(self) -> &'static str {
        match self {
            Self::CutShort => "a batch is cut short",
            Self::Magic => "a batch has the wrong magic byte",
            Self::Length => "a batch has an impossible length",
            Self::Checksum => "a batch does not match its checksum",
            Self::Offset => "a batch has the wrong offset",
            Self::LeaderEpoch => "a batch has the wrong leader epoch",
            Self::OldFormat => "a message is in a format from before Kafka 0.11",
            Self::Missing => "it ends before an offset in it",
        }
    }
}

/// What a reader expects of the batch at one position. Start from [`Self::within`], and narrow
/// whatever else is known.
pub struct BatchCheck<'a> {
    pub max_bytes: usize,
    /// The values that the batch's base offset may have.
    pub base_offsets: Range<Offset>,
    /// The values that its last offset may have.
    pub last_offsets: Range<Offset>,
    /// The log's leader epochs. Without them, any epoch passes.
    pub epochs: Option<&'a LeaderEpochs>,
}

impl BatchCheck<'_> {
    /// Passes any intact batch whose offsets all lie in `offsets`.
    #[inline]
    pub fn within(offsets: Range<Offset>) -> Self {
        let base_offsets = offsets.clone();
        Self { max_bytes: MAX_BYTES, base_offsets, last_offsets: offsets, epochs: None }
    }

    /// Checks all but the CRC, so the records need not have been read.
    #[inline]
    pub fn header(&self, header: &Header) -> Result<(), Flaw> {
        self.framing(header)?;
        self.place(header)
    }

    /// Checks the whole batch that begins with `header`, at the front of `bytes`.
    pub fn batch(&self, header: &Header, bytes: &[u8]) -> Result<(), Flaw> {
        self.framing(header)?;
        checksum(header, bytes)?;
        self.place(header)
    }

    /// Checks the magic byte and the length, which say how many bytes to read for the batch.
    #[inline]
    pub fn framing(&self, header: &Header) -> Result<(), Flaw> {
        require(header.magic == MAGIC, Flaw::Magic)?;
        require((HEADER_BYTES..=self.max_bytes).contains(&header.size()), Flaw::Length)
    }

    #[inline]
    fn place(&self, header: &Header) -> Result<(), Flaw> {
        let is_in_place = header.last_offset_delta >= 0
            && self.base_offsets.contains(&header.base_offset)
            && self.last_offsets.contains(&header.last_offset());
        require(is_in_place, Flaw::Offset)?;
        require(self.epochs.is_none_or(|epochs| epochs.agrees_with(header)), Flaw::LeaderEpoch)
    }
}

/// Checks the CRC of the batch that begins with `header`, at the front of `bytes`.
#[inline]
pub fn checksum(header: &Header, bytes: &[u8]) -> Result<(), Flaw> {
    let bytes = bytes.get(..header.size()).ok_or(Flaw::CutShort)?;
    require(batch::crc_matches(header, bytes), Flaw::Checksum)
}

#[inline]
fn require(holds: bool, flaw: Flaw) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(flaw) }
}
