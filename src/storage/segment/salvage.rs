//! Finds the good batches of a segment's file, however it is damaged.
//!
//! A batch's CRC does not cover its offset, and a record may hold what looks like a batch. So after
//! damage, a place is believed only if a second witness agrees with what stands there: the length
//! of the damaged batch, or the index.

use std::ops::Range;

use bytes::{Buf, Bytes};

use super::window::{Window, parts};
use crate::base::{Offset, Position};
use crate::disk::DiskError;
use crate::kafka::format::batch::{
    self, Batch, FRAMING_BYTES, HEADER_BYTES, Header, MAGIC, MAGIC_AT,
};
use crate::kafka::format::epochs::Epochs;
use crate::kafka::format::index::{self, OFFSET_ENTRY_BYTES};
use crate::kafka::format::transaction::MARKER_BATCH_BYTES;
use crate::storage::segment::scanner::Gaps;

/// Kafka's indexes let a segment have no more offsets, and no append goes to the next before the
/// checkpoint knows of it.
pub const MOST_OFFSETS: i64 = 1 << 31;

/// What is known of a file apart from its own bytes.
pub struct Evidence {
    pub base: Offset,
    /// The position and the offset at which it was last recorded to end.
    pub recorded_end: Option<(u64, Offset)>,
    /// No batch of it reaches this offset.
    pub limit: Offset,
    pub epochs: Epochs,
    pub gaps: Gaps,
    /// Its offset index, if that matches its checksum.
    pub index: Option<Bytes>,
}

pub enum Piece {
    /// `is_mended` if a field outside the CRC, or one bit of a marker, was wrong and has been put right.
    Batch {
        batch: Batch,
        at: u64,
        is_mended: bool,
    },
    Junk(Range<u64>),
}

pub struct Salvage<'a> {
    pub window: Window,
    evidence: &'a Evidence,
    len: u64,
    at: u64,
    next: Offset,
}

impl<'a> Salvage<'a> {
    /// It looks at the first `len` bytes.
    pub fn new(window: Window, evidence: &'a Evidence, len: u64) -> Self {
        Self { window, evidence, len, at: 0, next: evidence.base }
    }

    /// Starts at a batch boundary, and not at the start of the file.
    pub fn from(self, at: u64, next: Offset) -> Self {
        Self { at, next, ..self }
    }

    /// Whether these bytes of junk may have held a transaction's marker. They did not if they are one
    /// batch of another size.
    pub async fn may_hold_marker(&mut self, junk: &Range<u64>) -> Result<bool, DiskError> {
        let size = self.header(junk.start).await?.map(|header| header.size());
        Ok(size
            .is_none_or(|size| size as u64 != junk.end - junk.start || size == MARKER_BATCH_BYTES))
    }

    /// The offset with which the log goes on, after all that has been given out.
    pub fn next_offset(&self) -> Offset {
        self.expected(self.at, self.next)
    }

    pub async fn next(&mut self) -> Result<Option<Piece>, DiskError> {
        let at = self.at;
        if at >= self.len {
            return Ok(None);
        }
        let header = self.header(at).await?;
        if let Some(piece) = self.take(header, header.map_or(0, |it| it.size() as u64)).await? {
            return Ok(Some(piece));
        }
        let (resume_at, next) = self.find_resumption(header).await?;
        // It may be only the length that is wrong.
        if let Some(piece) = self.take(header, resume_at - at).await? {
            return Ok(Some(piece));
        }
        let marker = self.mend_marker(at..resume_at).await?;
        (self.at, self.next) = (resume_at, next);
        if let Some(batch) = marker {
            self.next = batch.header.base_offset.next();
            return Ok(Some(Piece::Batch { batch, at, is_mended: true }));
        }
        Ok(Some(Piece::Junk(at..resume_at)))
    }

    /// A lost marker would cost a whole transaction, and a marker is so short that its CRC tells which
    /// one bit has flipped.
    async fn mend_marker(&mut self, junk: Range<u64>) -> Result<Option<Batch>, DiskError> {
        if junk.end - junk.start != MARKER_BATCH_BYTES as u64 {
            return Ok(None);
        }
        let (found, offset) = (self.window.read(junk.clone()).await?, self.next_offset());
        let with_flip = |bit: usize| {
            let mut bytes = found.to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let header = Header::parse(&bytes).filter(|it| batch::crc_matches(it, &bytes))?;
            let is_in_place = header.base_offset == offset && self.is_framed(junk.start, &header);
            let records = Bytes::from(bytes).slice(HEADER_BYTES..);
            (is_in_place && header.is_control()).then_some(Batch { header, records })
        };
        Ok((0..found.len() * 8).find_map(with_flip))
    }

    /// Steps over the next `size` bytes, if they are a batch that belongs here.
    async fn take(&mut self, found: Option<Header>, size: u64) -> Result<Option<Piece>, DiskError> {
        let (at, Some(found)) = (self.at, found) else { return Ok(None) };
        let Some(records) = self.records(at, &found, size).await? else { return Ok(None) };
        let Some(base_offset) = self.place(&found, at + size).await? else { return Ok(None) };
        let (length, leader_epoch) =
            ((size as usize - FRAMING_BYTES) as i32, self.evidence.epochs.at(base_offset));
        let header = Header { base_offset, length, leader_epoch, magic: MAGIC, ..found };
        if header.last_offset() >= self.evidence.limit {
            return Ok(None);
        }
        (self.at, self.next) = (at + size, header.last_offset().next());
        Ok(Some(Piece::Batch { batch: Batch { header, records }, at, is_mended: header != found }))
    }

    /// The base offset of the intact batch that comes next and ends at `end`.
    async fn place(&mut self, header: &Header, end: u64) -> Result<Option<Offset>, DiskError> {
        let expected = self.next_offset();
        if header.base_offset == expected {
            return Ok(Some(expected));
        }
        if matches!(self.evidence.gaps, Gaps::Unknown) && header.base_offset > expected {
            let following = self.header(end).await?.filter(|it| self.is_framed(end, it));
            if following.is_none_or(|it| it.base_offset > header.last_offset()) {
                return Ok(Some(header.base_offset));
            }
        }
        let is_confirmed = self.goes_on(end, (expected + header.last_offset_delta.into()).next());
        Ok(is_confirmed.await?.then_some(expected))
    }

    /// Where good batches go on after the bad one that comes next, and with what offset.
    async fn find_resumption(&mut self, bad: Option<Header>) -> Result<(u64, Offset), DiskError> {
        let (at, least) = (self.at, self.next_offset());
        if let Some(bad) = bad.filter(|it| it.size() >= HEADER_BYTES && it.last_offset_delta >= 0) {
            let (end, next) =
                (at + bad.size() as u64, (least + bad.last_offset_delta.into()).next());
            if end <= self.len && self.goes_on(end, next).await? {
                return Ok((end, self.expected(end, next)));
            }
        }
        let ahead = self.evidence.recorded_end.filter(|(end, _)| (at + 1..=self.len).contains(end));
        let last_resort = ahead.unwrap_or((self.len, least));
        for part in parts(at + 1..last_resort.0) {
            let magics = self.window.read(part.start + MAGIC_AT as u64..part.end + MAGIC_AT as u64);
            let magics = (part.start..).zip(magics.await?).filter(|(_, it)| *it as i8 == MAGIC);
            for (candidate, _) in magics {
                if let Some(base) = self.vouched_base(candidate).await?.filter(|it| *it >= least) {
                    return Ok((candidate, base));
                }
            }
        }
        Ok(last_resort)
    }

    /// That of the batch at `start`, if it is intact and the headers from it lead to the next place
    /// that the index names. Without an index, the header after it has to do.
    async fn vouched_base(&mut self, start: u64) -> Result<Option<Offset>, DiskError> {
        let Some(first) = self.header(start).await?.filter(|it| self.is_framed(start, it)) else {
            return Ok(None);
        };
        let (goal, mut at, mut header) = (self.anchor_after(start), start, first);
        loop {
            let next = header.last_offset().next();
            at += header.size() as u64;
            let following = self.header(at).await?.filter(|it| self.is_framed(at, it));
            let may_skip = matches!(self.evidence.gaps, Gaps::Unknown)
                && following.is_some_and(|it| it.base_offset >= next);
            if !(may_skip || self.goes_on(at, next).await?) || goal.is_some_and(|goal| at > goal) {
                return Ok(None);
            } else if goal.is_none_or(|goal| at == goal) {
                break;
            }
            let Some(following) = following else { return Ok(None) };
            header = following;
        }
        Ok(self.records(start, &first, first.size() as u64).await?.map(|_| first.base_offset))
    }

    /// The first position after `at` where a batch is known to start, or the file to have ended.
    fn anchor_after(&self, at: u64) -> Option<u64> {
        let (entries, _) = self.evidence.index.as_ref()?.as_chunks::<OFFSET_ENTRY_BYTES>();
        let position = |entry: &[u8; OFFSET_ENTRY_BYTES]| u64::from((&entry[4..]).get_u32());
        let indexed = entries.get(entries.partition_point(|it| position(it) <= at)).map(position);
        let anchor = indexed.or(self.evidence.recorded_end.map(|(end, _)| end));
        anchor.filter(|anchor| (at + 1..=self.len).contains(anchor))
    }

    /// Whether what stands at `at` agrees that the batch before it ended with `next`.
    async fn goes_on(&mut self, at: u64, next: Offset) -> Result<bool, DiskError> {
        let (expected, recorded) = (self.expected(at, next), self.evidence.recorded_end);
        Ok(match recorded {
            _ if expected < next || expected > self.evidence.limit => false,
            Some((end, offset)) if at == end => expected == offset,
            _ if self
                .header(at)
                .await?
                .is_some_and(|it| it.base_offset == expected && it.magic == MAGIC) =>
            {
                true
            }
            Some((end, _)) if at < end => false,
            _ => self.window.is_blank(at..self.len.min(at + HEADER_BYTES as u64)).await?,
        })
    }

    fn expected(&self, at: u64, next: Offset) -> Offset {
        let Gaps::Listed { base, entries } = &self.evidence.gaps else { return next };
        index::after_gap(entries, *base, Position::START + at as usize).unwrap_or(next)
    }

    fn is_framed(&self, at: u64, header: &Header) -> bool {
        (header.magic, header.leader_epoch) == (MAGIC, self.evidence.epochs.at(header.base_offset))
            && self.fits(at, header, header.size() as u64)
            && header.last_offset() < self.evidence.limit
    }

    fn fits(&self, at: u64, header: &Header, size: u64) -> bool {
        (HEADER_BYTES as u64..=batch::MAX_BYTES as u64).contains(&size)
            && at + size <= self.len
            && header.last_offset_delta >= 0
    }

    async fn header(&mut self, at: u64) -> Result<Option<Header>, DiskError> {
        Ok(Header::parse(&self.window.read(at..self.len.min(at + HEADER_BYTES as u64)).await?))
    }

    /// Those of the batch at `at`, if it matches its CRC at this size.
    async fn records(
        &mut self,
        at: u64,
        header: &Header,
        size: u64,
    ) -> Result<Option<Bytes>, DiskError> {
        if !self.fits(at, header, size) {
            return Ok(None);
        }
        let bytes = self.window.read(at..at + size).await?;
        Ok(batch::crc_matches(header, &bytes).then(|| bytes.slice(HEADER_BYTES..)))
    }
}
