//! Streams the batches of a `.log` file, checking each.

use super::error::{Damage, settled};
use super::window::Window;
use super::{Entry, InspectError, Kind, Segment};
use crate::base::Offset;
use crate::kafka::format::batch::{self, HEADER_BYTES, Header, MAGIC, MAX_BYTES};
use crate::kafka::format::compression::Decompressor;
use crate::kafka::format::record::Record;
use crate::kafka::format::transaction::Decision;

/// Direct I/O pads the active segment to a multiple of this.
const BLOCK_BYTES: u64 = 4096;
const MAX_EXPANDED_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
pub struct StoredBatch {
    pub position: u64,
    pub header: Header,
}

impl StoredBatch {
    pub fn end(&self) -> u64 {
        self.position + self.header.size() as u64
    }
}

pub struct LogReader {
    segment: Segment,
    window: Window,
    decompressor: Decompressor,
    position: u64,
    /// Compaction leaves gaps, so the next batch may start anywhere from here on.
    least_offset: Offset,
}

impl LogReader {
    pub fn open(segment: &Segment) -> Result<Self, InspectError> {
        Ok(Self {
            segment: segment.clone(),
            window: Window::open(segment.path(Kind::Log))?,
            decompressor: Decompressor::new(MAX_EXPANDED_BYTES),
            position: 0,
            least_offset: segment.base,
        })
    }

    /// With any padding.
    pub fn file_bytes(&self) -> u64 {
        self.window.len
    }

    pub fn next(&mut self) -> Result<Option<StoredBatch>, InspectError> {
        let batch = settled(|| self.read().inspect_err(|_| self.window.forget()))?;
        if let Some(batch) = batch {
            (self.position, self.least_offset) = (batch.end(), batch.header.last_offset().next());
        }
        Ok(batch)
    }

    /// Goes to the batch that an index entry points at. An unsealed segment's entry may have been
    /// written before its batch: then this goes to the start, and gives `false`.
    pub fn seek(&mut self, entry: &Entry) -> Result<bool, InspectError> {
        let position = entry.position.map_or(0, u64::from);
        self.go_to(position);
        // A gap that runs to the next segment has no batch after it.
        if entry.kind == Kind::Gaps && position == self.window.len {
            return Ok(true);
        }
        let matches = |header: Header| match entry.kind {
            Kind::Gaps => header.base_offset == entry.offset,
            // Kafka before 4.0 made one entry for several batches that were appended together.
            _ => header.last_offset() <= entry.offset,
        };
        if self.read().is_ok_and(|batch| batch.is_some_and(|it| matches(it.header))) {
            return Ok(true);
        }
        // Either file may be at fault. A walk from the start fails if it is the log.
        self.go_to(0);
        let mut last = None;
        while self.position <= position {
            last = self.next()?;
            if last.is_none() {
                break;
            }
        }
        if last.is_some_and(|it| it.position == position && matches(it.header)) {
            self.go_to(position);
            Ok(true)
        } else if last.is_none() && !self.segment.state.is_sealed() {
            self.go_to(0);
            Ok(false)
        } else {
            let (path, damage) = (self.segment.path(entry.kind), Damage::Astray(position));
            Err(InspectError::Damaged { path, byte: entry.byte(), damage })
        }
    }

    pub(super) fn go_to(&mut self, position: u64) {
        (self.position, self.least_offset) = (position, self.segment.base);
    }

    /// The records of a batch that `next` gave, once all of them are known to be sound.
    pub fn records(
        &mut self,
        batch: &StoredBatch,
    ) -> Result<impl Iterator<Item = Record<'_>> + use<'_>, InspectError> {
        let StoredBatch { position, header } = *batch;
        self.window.read(position, header.size())?;
        let packed = self.window.held(position, header.size()).get(HEADER_BYTES..).unwrap_or(&[]);
        let damaged = |damage| self.window.damaged(position, damage);
        let codec = header.codec().ok_or_else(|| damaged(Damage::Codec))?;
        // A batch that compaction has emptied keeps its codec, but has no stream.
        let plain = match packed {
            [] => packed,
            _ => self.decompressor.plain(codec, packed).map_err(|it| damaged(it.into()))?,
        };
        let (mut rest, counted) = (plain, header.record_count);
        let found = (0..counted).map_while(|_| Record::decode(&mut rest)).count() as i32;
        match found == counted && rest.is_empty() {
            true => Ok(crate::kafka::format::record::iter(plain)),
            false => Err(damaged(Damage::Records { counted, found })),
        }
    }

    fn read(&mut self) -> Result<Option<StoredBatch>, InspectError> {
        let position = self.position;
        if position >= self.window.len {
            return Ok(None);
        }
        let front = self.window.read(position, HEADER_BYTES)?;
        let (header, found) = (Header::parse(front), front.len());
        let is_zero = front.iter().all(|byte| *byte == 0);
        let may_be_padding = header.is_none_or(|header| header.length == 0);
        let damage = match header {
            _ if found == 0 || (may_be_padding && self.is_padding(found)?) => return Ok(None),
            None => Damage::CutShort { what: "a batch", found },
            Some(_) if is_zero => Damage::Zeros,
            Some(header) => match self.check(&header)? {
                Some(damage) => damage,
                None => return Ok(Some(StoredBatch { position, header })),
            },
        };
        Err(self.window.damaged(position, damage))
    }

    /// Ours, or Kafka's with `preallocate`. A few zeros off a boundary are the start of an offset.
    fn is_padding(&mut self, zeros: usize) -> Result<bool, InspectError> {
        let is_plausible = zeros == HEADER_BYTES || self.window.len.is_multiple_of(BLOCK_BYTES);
        let is_allowed = is_plausible && !self.segment.state.is_sealed();
        Ok(is_allowed && self.window.is_padding_from(self.position)?)
    }

    fn check(&mut self, header: &Header) -> Result<Option<Damage>, InspectError> {
        if header.magic != MAGIC {
            return Ok(Some(Damage::Magic(header.magic)));
        }
        if !(HEADER_BYTES..=MAX_BYTES).contains(&header.size()) {
            return Ok(Some(Damage::Length(header.length)));
        }
        let bytes = self.window.read(self.position, header.size())?;
        // Indexes hold 31 bits of an offset, so a broker rolls before it would need more.
        let offsets = self.least_offset..=self.segment.base + i32::MAX.into();
        Ok(if bytes.len() < header.size() {
            Some(Damage::CutShort { what: "a batch", found: bytes.len() })
        } else if !batch::crc_matches(header, bytes) {
            Some(Damage::Checksum)
        } else if !offsets.contains(&header.base_offset) || header.last_offset_delta < 0 {
            Some(Damage::BatchOrder)
        } else {
            header.codec().is_none().then_some(Damage::Codec)
        })
    }
}

/// What a control batch's record marks.
pub fn control_type(header: &Header, record: &Record<'_>) -> Option<&'static str> {
    header.is_control().then(|| match Decision::of(record) {
        Some(Decision::Abort) => "abort",
        Some(Decision::Commit) => "commit",
        None => "other",
    })
}
