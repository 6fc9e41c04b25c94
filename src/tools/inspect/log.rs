//! Streams the batches of a `.log` file, checking each.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::error::{Damage, with_retries};
use super::window::Window;
use super::{Entry, InspectError, Kind, Segment};
use crate::base::Offset;
use crate::kafka::format::batch::{HEADER_BYTES, Header};
use crate::kafka::format::check::{BatchCheck, Flaw};
use crate::kafka::format::reader::{RecordHead, RecordReader, RecordsError};
use crate::kafka::format::record::Record;
use crate::kafka::format::trailer;
use crate::kafka::format::transaction::Decision;
use crate::storage::segment::salvage::MAX_SEGMENT_OFFSETS;

/// Direct I/O pads the active segment to a multiple of this.
const BLOCK_BYTES: u64 = 4096;

/// A batch that has passed its checks, and its position in the file.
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

/// The records of a batch that has been checked. One at a time is in memory.
pub struct Records<'a>(&'a mut RecordReader);

impl<'a> Records<'a> {
    pub fn try_for_each<E>(
        self,
        mut each: impl FnMut(Record<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Ok(Some(record)) = self.0.next_record() {
            each(record)?;
        }
        Ok(())
    }

    /// Whether any record is wanted.
    pub fn any(&mut self, is_wanted: impl Fn(&RecordHead<'_>) -> bool) -> bool {
        let visit = |head: RecordHead<'_>| stop_if(is_wanted(&head));
        matches!(self.0.for_each_head(visit), Ok(Some(())))
    }

    /// The first record that is wanted. No other is held whole.
    pub fn find(mut self, is_wanted: impl Fn(&RecordHead<'_>) -> bool) -> Option<Record<'a>> {
        if !self.any(is_wanted) {
            return None;
        }
        let mut earlier = self.0.records_read() - 1;
        self.0.rewind();
        if earlier > 0 {
            let pass = |_: RecordHead<'_>| {
                earlier -= 1;
                stop_if(earlier == 0)
            };
            self.0.for_each_head(pass).ok()?;
        }
        self.0.next_record().ok()?
    }
}

fn stop_if(is_due: bool) -> ControlFlow<()> {
    if is_due { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

pub struct LogReader {
    segment: Segment,
    window: Window,
    records: RecordReader,
    position: u64,
    /// Compaction leaves gaps, so the next batch may start anywhere from here on.
    least_offset: Offset,
}

impl LogReader {
    pub fn open(segment: &Segment) -> Result<Self, InspectError> {
        Ok(Self {
            segment: segment.clone(),
            window: Window::open(segment.path(Kind::Log))?,
            records: RecordReader::default(),
            position: 0,
            least_offset: segment.base,
        })
    }

    /// The file's length, with any padding.
    pub fn file_bytes(&self) -> u64 {
        self.window.len
    }

    /// Returns the next batch, or `None` at the end of the file or at its padding.
    pub fn next(&mut self) -> Result<Option<StoredBatch>, InspectError> {
        let batch = with_retries(|| self.read().inspect_err(|_| self.window.invalidate()))?;
        if let Some(batch) = batch {
            self.position = batch.end();
            self.least_offset = batch.header.last_offset().next();
        }
        Ok(batch)
    }

    /// Goes to the batch that an index entry points at, and fails if there is none. In a segment
    /// that is still being written, an entry may be ahead of its batch: then this goes to the start
    /// of the file, and returns `false`.
    pub fn seek(&mut self, entry: &Entry) -> Result<bool, InspectError> {
        let position = entry.position.map_or(0, u64::from);
        self.go_to(position);
        // A gap that runs to the next segment has no batch after it.
        if entry.kind == Kind::Gaps && position == self.window.len {
            return Ok(true);
        }
        let matches = |StoredBatch { header, .. }| match entry.kind {
            Kind::Gaps => header.base_offset == entry.offset,
            // Kafka before 4.0 made one entry for several batches that were appended together.
            _ => header.last_offset() <= entry.offset,
        };
        if self.read().is_ok_and(|batch| batch.is_some_and(matches)) {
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
        if last.is_some_and(|batch| batch.position == position && matches(batch)) {
            self.go_to(position);
            Ok(true)
        } else if last.is_none() && !self.segment.state.is_sealed() {
            self.go_to(0);
            Ok(false)
        } else {
            let path = self.segment.path(entry.kind);
            let damage = Damage::NoSuchBatch(position);
            Err(InspectError::Damaged { path, byte: entry.byte(), damage })
        }
    }

    fn go_to(&mut self, position: u64) {
        self.position = position;
        self.least_offset = self.segment.base;
    }

    /// Returns the records of a batch that `next` has returned, once all of them are known to be
    /// sound.
    pub fn records(&mut self, batch: &StoredBatch) -> Result<Records<'_>, InspectError> {
        let StoredBatch { position, header } = *batch;
        self.window.read(position, header.size())?;
        let packed =
            self.window.buffered(position, header.size()).get(HEADER_BYTES..).unwrap_or(&[]);
        let opened = self.records.open(&header, Bytes::copy_from_slice(packed));
        let counted = header.record_count;
        let damage = match opened.and_then(|()| self.records.for_each_head(|_| stop_if(false))) {
            Ok(_) => {
                self.records.rewind();
                return Ok(Records(&mut self.records));
            }
            Err(RecordsError::UnknownCodec) => Damage::Codec,
            Err(RecordsError::Decompress(error)) => error.into(),
            Err(RecordsError::Malformed { .. } | RecordsError::Surplus) => {
                Damage::Records { counted, found: self.records.records_read() }
            }
        };
        Err(self.window.damaged(position, damage))
    }

    /// Reads the batch at the reader's position, without moving on. Returns `None` at the end.
    fn read(&mut self) -> Result<Option<StoredBatch>, InspectError> {
        let position = self.position;
        if position >= self.window.len {
            return Ok(None);
        }
        let front = self.window.read(position, HEADER_BYTES)?;
        let header = Header::parse(front);
        let found = front.len();
        let is_zero = trailer::is_zero(front);
        let may_be_padding = header.is_none_or(|header| header.length == 0);
        let damage = match header {
            _ if found == 0 || (may_be_padding && self.is_padding(found)?) => return Ok(None),
            None => Damage::CutShort { what: "a batch", found },
            Some(_) if is_zero => Damage::Zeros,
            Some(header) => return self.check(header).map(Some),
        };
        Err(self.window.damaged(position, damage))
    }

    /// Whether the rest of the file is padding: ours, or Kafka's with `preallocate`. `zeros` is how
    /// much is left, up to the size of a header. A few zeros that do not end on a block boundary
    /// are the start of an offset, in a batch that is cut short.
    fn is_padding(&mut self, zeros: usize) -> Result<bool, InspectError> {
        let is_plausible = zeros == HEADER_BYTES || self.window.len.is_multiple_of(BLOCK_BYTES);
        let is_allowed = is_plausible && !self.segment.state.is_sealed();
        Ok(is_allowed && self.window.is_padding_from(self.position)?)
    }

    /// Reads and checks the batch at the reader's position, which begins with `header`.
    fn check(&mut self, header: Header) -> Result<StoredBatch, InspectError> {
        let position = self.position;
        let base_offsets = self.least_offset..self.segment.base + MAX_SEGMENT_OFFSETS;
        let check = BatchCheck { base_offsets, ..BatchCheck::within(Offset(0)..Offset::MAX) };
        let size = check.framing(&header).map_or(0, |()| header.size());
        let bytes = self.window.read(position, size)?;
        let damage = match check.batch(&header, bytes) {
            Err(Flaw::CutShort) => Damage::CutShort { what: "a batch", found: bytes.len() },
            Err(flaw) => Damage::Batch(flaw, header),
            Ok(()) if header.codec().is_none() => Damage::Codec,
            Ok(()) => return Ok(StoredBatch { position, header }),
        };
        Err(self.window.damaged(position, damage))
    }
}

/// Names the kind of a control batch's record. Returns `None` for any other batch.
pub fn control_type(header: &Header, record: &Record<'_>) -> Option<&'static str> {
    header.is_control().then(|| match Decision::of(record) {
        Some(Decision::Abort) => "abort",
        Some(Decision::Commit) => "commit",
        None => "other",
    })
}
