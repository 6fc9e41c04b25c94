//! Reads a batch's records as a stream, under any codec.
//!
//! Reading their heads takes memory for the codec's window and no more, however large the batch or
//! any record is. Reading them whole takes memory for the largest of them too.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::batch::Header;
use super::compression::{Codec, DecompressError, Decompressor, ReadOptions};
use super::head::HeadParser;
pub use super::head::RecordHead;
use super::record::{self, Record};
use crate::kafka::varint::{INT_BYTES, LONG_BYTES};

/// The most memory that a closed reader keeps. It is enough for any batch that Java, librdkafka or
/// franz-go sends with default settings.
pub const ORDINARY_BYTES: usize = 3 << 20;
/// A slice of work ends after about this many plain bytes, which take a few milliseconds at most.
pub const SLICE_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordsError {
    #[error("the batch's codec is unknown")]
    UnknownCodec,
    #[error(transparent)]
    Decompress(#[from] DecompressError),
    #[error("record {index} is malformed or missing")]
    Malformed { index: i32 },
    #[error("the batch holds more records than its count")]
    Surplus,
}

/// How a slice of work has ended.
pub enum Slice<B> {
    /// The visitor has stopped with this value, or has seen every record.
    Done(Option<B>),
    Paused,
}

/// The most memory that reading the heads of this batch takes.
pub fn memory_needed(header: &Header, records: &[u8]) -> usize {
    header.codec().map_or(0, |codec| Decompressor::memory_needed(codec, records))
}

/// Reads batch after batch, reusing its memory.
pub struct RecordReader {
    header: Header,
    stream: Decompressor,
    parser: HeadParser,
    /// How many of the batch's records have been read.
    count: i32,
}

impl Default for RecordReader {
    fn default() -> Self {
        Self::with_key_limit(0)
    }
}

impl RecordReader {
    /// A reader whose heads have every key of up to `bytes` whole. That may take twice as much
    /// memory on top of [`memory_needed`]. The default reader tells only whether there is a key.
    pub fn with_key_limit(bytes: usize) -> Self {
        let parser = HeadParser::with_key_limit(bytes);
        Self { header: Header::BLANK, stream: Decompressor::default(), parser, count: 0 }
    }

    /// Starts on a stored batch. `records` are its bytes after the header.
    pub fn open(&mut self, header: &Header, records: Bytes) -> Result<(), RecordsError> {
        self.open_with(header, records, ReadOptions::STORED)
    }

    #[inline]
    pub fn open_with(
        &mut self,
        header: &Header,
        records: Bytes,
        options: ReadOptions,
    ) -> Result<(), RecordsError> {
        let codec = header.codec().ok_or(RecordsError::UnknownCodec)?;
        // A batch that Kafka's compaction has emptied may name a codec, and has no stream.
        let is_emptied = header.record_count == 0 && records.is_empty();
        self.stream.open(if is_emptied { Codec::None } else { codec }, records, options);
        self.header = *header;
        self.parser.reset();
        self.count = 0;
        Ok(())
    }

    /// Goes back to the first record. A batch of ordinary size is not decompressed again.
    pub fn rewind(&mut self) {
        self.stream.rewind();
        self.parser.reset();
        self.count = 0;
    }

    /// Lets go of the batch, and of the memory too if that is more than [`ORDINARY_BYTES`].
    #[inline]
    pub fn close(&mut self) {
        let was_compressed = self.stream.codec() != Codec::None;
        self.stream.close();
        if was_compressed && self.stream.memory_bytes() > ORDINARY_BYTES {
            self.stream = Decompressor::default();
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.stream.memory_bytes() + self.parser.memory_bytes()
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn records_read(&self) -> i32 {
        self.count
    }

    pub fn stream(&self) -> &Decompressor {
        &self.stream
    }

    /// For copying records without parsing them. The reader must be rewound before it reads again.
    pub(super) fn stream_mut(&mut self) -> &mut Decompressor {
        &mut self.stream
    }

    /// Shows `visit` the head of each record that has not been read, until it stops. If it never
    /// does, this also checks that the batch ends as it should.
    pub fn for_each_head<B>(
        &mut self,
        mut visit: impl FnMut(RecordHead<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>, RecordsError> {
        loop {
            if let Slice::Done(found) = self.visit_slice(&mut visit)? {
                return Ok(found);
            }
        }
    }

    /// Does a slice of [`Self::for_each_head`]. It may pause in the middle of a record.
    #[inline]
    pub fn visit_slice<B>(
        &mut self,
        visit: &mut impl FnMut(RecordHead<'_>) -> ControlFlow<B>,
    ) -> Result<Slice<B>, RecordsError> {
        let pause_at = self.stream.work() + SLICE_BYTES;
        loop {
            // Java refuses a 32-bit number that is padded beyond five bytes.
            let found = if self.stream.is_strict() {
                self.visit_pending::<INT_BYTES, B>(visit)?
            } else {
                self.visit_pending::<LONG_BYTES, B>(visit)?
            };
            if found.is_some() || self.has_ended()? {
                return Ok(Slice::Done(found));
            }
            if self.stream.work() >= pause_at {
                return Ok(Slice::Paused);
            }
            self.stream.refill()?;
        }
    }

    /// Visits the records that end among the pending bytes, and begins the one after them.
    #[inline]
    fn visit_pending<const MAX: usize, B>(
        &mut self,
        visit: &mut impl FnMut(RecordHead<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>, RecordsError> {
        let Self { header, stream, parser, count } = self;
        let mut rest = stream.pending();
        let mut found = None;
        while *count < header.record_count && found.is_none() {
            let head = if parser.is_between_records()
                && let Some(head) = RecordHead::take::<MAX>(header, &mut rest)
            {
                head
            } else {
                let fed = parser.feed::<MAX>(header, &mut rest);
                let Some(head) = fed.map_err(|_| RecordsError::Malformed { index: *count })? else {
                    break;
                };
                head
            };
            *count += 1;
            found = visit(head).break_value();
        }
        let used = stream.pending().len() - rest.len();
        stream.take(used);
        Ok(found)
    }

    /// Says whether the batch is over, when no more can be made of the pending bytes.
    #[inline]
    fn has_ended(&self) -> Result<bool, RecordsError> {
        if self.count >= self.header.record_count && !self.stream.pending().is_empty() {
            return Err(RecordsError::Surplus);
        }
        let has_ended = self.stream.framing().is_some();
        if has_ended && self.count != self.header.record_count {
            return Err(RecordsError::Malformed { index: self.count });
        }
        Ok(has_ended)
    }

    /// Returns the next record whole. After the last, it checks that the batch ends as it should.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, RecordsError> {
        if self.count >= self.header.record_count {
            self.stream.peek(1)?;
            return self.has_ended().map(|_| None);
        }
        let malformed = RecordsError::Malformed { index: self.count };
        let front = self.stream.peek(LONG_BYTES)?;
        let mut rest = front;
        let length = record::take_length::<LONG_BYTES>(&mut rest).flatten().ok_or(malformed)?;
        let size = front.len() - rest.len() + length;
        self.stream.peek(size)?;
        self.count += 1;
        Record::decode(&mut self.stream.take(size)).map(Some).ok_or(malformed)
    }
}
