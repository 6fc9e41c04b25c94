//! Finds the intact batches of a segment's file, however it is damaged.
//!
//! A batch's CRC does not cover its offset, and a record may hold what looks like a batch. So after
//! damage, a batch is believed only if something else confirms its place: the length of the damaged
//! batch before it, or the offset index.
//!
//! For example, batches 7, 8 and 9 have 500 bytes each and start at position 0, and a bit of batch
//! 8 has flipped. Its length leads to position 1000, where a header has offset 9, as expected. So
//! the file yields batch 7, the damaged bytes 500..1000, and batch 9. If the length of batch 8 is
//! garbled too, every later byte that could be a magic byte is tried, until one begins a chain of
//! headers that leads exactly to the next position in the index.

use std::ops::Range;

use bytes::{Buf, Bytes};

use super::scanner::Gaps;
use super::window::{FileWindow, parts};
use crate::base::{Offset, Position};
use crate::disk::DiskError;
use crate::kafka::format::batch::{
    self, Batch, FRAMING_BYTES, HEADER_BYTES, Header, MAGIC, MAGIC_AT,
};
use crate::kafka::format::check::BatchCheck;
use crate::kafka::format::epochs::LeaderEpochs;
use crate::kafka::format::index::OFFSET_ENTRY_BYTES;
use crate::kafka::format::transaction::MARKER_BATCH_BYTES;

/// The most offsets that one segment can span, since Kafka's indexes hold 31 bits of each. No
/// append reaches the next segment before the checkpoint knows of it, so this also bounds a lost
/// end.
pub const MAX_SEGMENT_OFFSETS: i64 = 1 << 31;

/// What is known of a segment's file apart from its own bytes.
pub struct SegmentFacts {
    pub base: Offset,
    /// The position and the offset at which the segment was last recorded to end.
    pub recorded_end: Option<(u64, Offset)>,
    /// No batch of the segment reaches this offset.
    pub limit: Offset,
    pub epochs: LeaderEpochs,
    pub gaps: Gaps,
    /// The segment's offset index, if that matches its checksum.
    pub index: Option<Bytes>,
}

impl SegmentFacts {
    /// The facts of a segment that lies within `offsets` and has no gaps.
    pub fn new(Range { start: base, end: limit }: Range<Offset>, epochs: &LeaderEpochs) -> Self {
        let epochs = epochs.clone();
        Self { base, recorded_end: None, limit, epochs, gaps: Gaps::None, index: None }
    }
}

/// The next stretch of the file.
pub enum Salvaged {
    /// An intact batch, found at position `at`. It `is_mended` if a field outside the CRC, or one
    /// bit of a marker, was wrong and has been put right.
    Batch { batch: Batch, at: u64, is_mended: bool },
    /// Bytes that hold no batch which can be trusted.
    Damaged(Range<u64>),
}

/// Splits a file into intact batches and damaged bytes, from front to back.
pub struct Salvage<'a> {
    pub window: FileWindow,
    facts: &'a SegmentFacts,
    /// How much of the file is looked at.
    len: u64,
    /// The position after all that has been yielded.
    at: u64,
    /// The offset that a batch at `at` must have, unless a gap lies there.
    next: Offset,
}

impl<'a> Salvage<'a> {
    /// Looks at the first `len` bytes of the file.
    pub fn new(window: FileWindow, facts: &'a SegmentFacts, len: u64) -> Self {
        Self { window, facts, len, at: 0, next: facts.base }
    }

    /// Starts at position `at`, where the batch with offset `next` should be.
    pub fn starting_at(self, at: u64, next: Offset) -> Self {
        Self { at, next, ..self }
    }

    /// Whether these damaged bytes may have held a transaction's marker. They did not if they are
    /// one batch of another size.
    pub async fn may_hold_marker(&mut self, damaged: &Range<u64>) -> Result<bool, DiskError> {
        let size = self.header(damaged.start).await?.map(|header| header.size() as u64);
        Ok(size != Some(damaged.end - damaged.start) || size == Some(MARKER_BATCH_BYTES as u64))
    }

    /// The offset with which the log goes on, after all that has been yielded.
    pub fn next_offset(&self) -> Offset {
        self.expected(self.at, self.next)
    }

    pub async fn next(&mut self) -> Result<Option<Salvaged>, DiskError> {
        let at = self.at;
        if at >= self.len {
            return Ok(None);
        }
        let header = self.header(at).await?;
        let claimed_size = header.map_or(0, |header| header.size() as u64);
        if let Some(batch) = self.take(header, claimed_size).await? {
            return Ok(Some(batch));
        }
        let (resume_at, next) = self.find_resumption(header).await?;
        // It may be only the length that is wrong.
        if let Some(batch) = self.take(header, resume_at - at).await? {
            return Ok(Some(batch));
        }
        let marker = self.mend_marker(at..resume_at).await?;
        self.at = resume_at;
        self.next = marker.as_ref().map_or(next, |marker| marker.header.base_offset.next());
        let mended = marker.map(|batch| Salvaged::Batch { batch, at, is_mended: true });
        Ok(mended.or(Some(Salvaged::Damaged(at..resume_at))))
    }

    /// Returns the marker that these bytes are but for one bit. A lost marker would cost a whole
    /// transaction, and a marker is so short that its CRC tells which bit has flipped.
    async fn mend_marker(&mut self, damaged: Range<u64>) -> Result<Option<Batch>, DiskError> {
        if damaged.end - damaged.start != MARKER_BATCH_BYTES as u64 {
            return Ok(None);
        }
        let found = self.window.read(damaged.clone()).await?;
        let with_flip = |bit: usize| {
            let mut bytes = found.to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let header =
                Header::parse(&bytes).filter(|header| batch::crc_matches(header, &bytes))?;
            let is_in_place = header.base_offset == self.next_offset()
                && self.check_at(damaged.start).header(&header).is_ok();
            let records = Bytes::from(bytes).slice(HEADER_BYTES..);
            (is_in_place && header.is_control()).then_some(Batch { header, records })
        };
        Ok((0..found.len() * 8).find_map(with_flip))
    }

    /// Steps over the next `size` bytes and returns them as a batch, if they match the CRC in
    /// `found` and belong here. The fields outside the CRC are set to what they should be.
    async fn take(
        &mut self,
        found: Option<Header>,
        size: u64,
    ) -> Result<Option<Salvaged>, DiskError> {
        let at = self.at;
        let Some(found) = found else { return Ok(None) };
        let length = i32::try_from(size as i64 - FRAMING_BYTES as i64).unwrap_or(-1);
        let mut header = Header { length, magic: MAGIC, ..found };
        let Some(records) = self.records(at, &header).await? else { return Ok(None) };
        let Some(base_offset) = self.base_offset_of(&header).await? else { return Ok(None) };
        header.base_offset = base_offset;
        header.leader_epoch = self.facts.epochs.at(base_offset);
        if self.check_at(at).header(&header).is_err() {
            return Ok(None);
        }
        self.at += size;
        self.next = header.last_offset().next();
        let batch = Batch { header, records };
        Ok(Some(Salvaged::Batch { batch, at, is_mended: header != found }))
    }

    /// The true base offset of the next batch, which matches its CRC. Returns `None` if its header
    /// has an unexpected one, and what follows the batch confirms neither.
    async fn base_offset_of(&mut self, header: &Header) -> Result<Option<Offset>, DiskError> {
        let expected = self.next_offset();
        if header.base_offset == expected {
            return Ok(Some(expected));
        }
        let end = self.at + header.size() as u64;
        if matches!(self.facts.gaps, Gaps::Unknown) && header.base_offset > expected {
            let following = self.plausible_header(end).await?;
            if following.is_none_or(|following| following.base_offset > header.last_offset()) {
                return Ok(Some(header.base_offset));
            }
        }
        let next = (expected + header.last_offset_delta.into()).next();
        Ok(self.continues_with(end, next).await?.then_some(expected))
    }

    /// The position and the offset at which intact batches resume, after the `bad` one that comes
    /// next. If none do, the position is the recorded end, or else the end of the file.
    async fn find_resumption(&mut self, bad: Option<Header>) -> Result<(u64, Offset), DiskError> {
        let least = self.next_offset();
        if let Some(bad) =
            bad.filter(|bad| bad.size() >= HEADER_BYTES && bad.last_offset_delta >= 0)
        {
            let end = self.at + bad.size() as u64;
            let next = (least + bad.last_offset_delta.into()).next();
            if end <= self.len && self.continues_with(end, next).await? {
                return Ok((end, self.expected(end, next)));
            }
        }
        let ahead = self.at + 1..=self.len;
        let recorded_end = self.facts.recorded_end.filter(|(end, _)| ahead.contains(end));
        let last_resort = recorded_end.unwrap_or((self.len, least));
        for part in parts(self.at + 1..last_resort.0) {
            let bytes = self.window.read(part.start + MAGIC_AT as u64..part.end + MAGIC_AT as u64);
            for (at, _) in part.zip(bytes.await?).filter(|(_, byte)| *byte as i8 == MAGIC) {
                if let Some(base) = self.confirmed_base(at).await?.filter(|base| *base >= least) {
                    return Ok((at, base));
                }
            }
        }
        Ok(last_resort)
    }

    /// The base offset of the batch at `start`, if it is intact and the headers from it lead
    /// exactly to the next position in the index. Without an index, the header after it has to do.
    async fn confirmed_base(&mut self, start: u64) -> Result<Option<Offset>, DiskError> {
        let Some(first) = self.plausible_header(start).await? else { return Ok(None) };
        let goal = self.boundary_after(start);
        let mut at = start;
        let mut header = first;
        loop {
            let next = header.last_offset().next();
            at += header.size() as u64;
            let following = self.plausible_header(at).await?;
            let may_skip = matches!(self.facts.gaps, Gaps::Unknown)
                && following.is_some_and(|following| following.base_offset >= next);
            let follows_on = may_skip || self.continues_with(at, next).await?;
            match following {
                _ if follows_on && goal.is_none_or(|goal| at == goal) => break,
                Some(following) if follows_on && Some(at) < goal => header = following,
                _ => return Ok(None),
            }
        }
        Ok(self.records(start, &first).await?.map(|_| first.base_offset))
    }

    /// The first position after `at` where the index has a batch start, or else the recorded end.
    /// Returns `None` without an index.
    fn boundary_after(&self, at: u64) -> Option<u64> {
        let (entries, _) = self.facts.index.as_ref()?.as_chunks::<OFFSET_ENTRY_BYTES>();
        let position = |entry: &[u8; OFFSET_ENTRY_BYTES]| u64::from((&entry[4..]).get_u32());
        let indexed = entries.get(entries.partition_point(|entry| position(entry) <= at));
        let boundary = indexed.map(position).or(self.facts.recorded_end.map(|(end, _)| end));
        boundary.filter(|boundary| (at + 1..=self.len).contains(boundary))
    }

    /// Whether what stands at `at` confirms that the batch before it ended before offset `next`.
    /// That may be the recorded end, another header, or the padding after the last batch.
    async fn continues_with(&mut self, at: u64, next: Offset) -> Result<bool, DiskError> {
        let expected = self.expected(at, next);
        let is_expected = |header: Header| header.base_offset == expected && header.magic == MAGIC;
        let recorded_end = self.facts.recorded_end;
        Ok(match recorded_end {
            _ if expected < next || expected > self.facts.limit => false,
            Some((end, offset)) if at == end => expected == offset,
            _ if self.header(at).await?.is_some_and(is_expected) => true,
            Some((end, _)) if at < end => false,
            _ => self.window.is_blank(at..self.len.min(at + HEADER_BYTES as u64)).await?,
        })
    }

    /// The offset that a batch at `at` must have: `next`, unless a gap is listed there.
    fn expected(&self, at: u64, next: Offset) -> Offset {
        self.facts.gaps.offset_at(Position::START + at as usize).unwrap_or(next)
    }

    /// What any batch at position `at` must pass, whichever offset it has.
    fn check_at(&self, at: u64) -> BatchCheck<'a> {
        let max_bytes = batch::MAX_BYTES.min(self.len.saturating_sub(at) as usize);
        let offsets = Offset(i64::MIN)..self.facts.limit;
        BatchCheck { max_bytes, epochs: Some(&self.facts.epochs), ..BatchCheck::within(offsets) }
    }

    async fn header(&mut self, at: u64) -> Result<Option<Header>, DiskError> {
        Ok(Header::parse(&self.window.read(at..self.len.min(at + HEADER_BYTES as u64)).await?))
    }

    /// The header at `at`, if it could be that of a batch of this segment.
    async fn plausible_header(&mut self, at: u64) -> Result<Option<Header>, DiskError> {
        Ok(self.header(at).await?.filter(|header| self.check_at(at).header(header).is_ok()))
    }

    /// The records of the batch at `at`, if it matches its CRC at the size that `header` gives.
    async fn records(&mut self, at: u64, header: &Header) -> Result<Option<Bytes>, DiskError> {
        if self.check_at(at).framing(header).is_err() {
            return Ok(None);
        }
        let bytes = self.window.read(at..at + header.size() as u64).await?;
        Ok(batch::crc_matches(header, &bytes).then(|| bytes.slice(HEADER_BYTES..)))
    }
}
