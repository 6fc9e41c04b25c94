//! Makes a new batch from the one that a [`RecordReader`] has open. The records stream from the
//! decoder to the encoder, so only the two compressed batches are ever whole in memory.
//!
//! The encoder is told the size of its input first, which lets zstd shrink its tables to a small
//! batch. So whatever changes that size goes through the records twice.

use super::batch::{Batch, HEADER_BYTES, Header};
use super::compression::{Codec, Compressor, DecompressError, Levels};
use super::reader::{RecordReader, RecordsError, SLICE_BYTES};
use super::record::{self, Record, RecordFront};
use crate::base::Offset;

/// How much the encoder is given at a time. It is one of zstd's blocks.
const PIECE_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RewriteError {
    Records(RecordsError),
    /// The new batch was given up when it had reached this size.
    TooLarge {
        size: usize,
    },
}

impl From<RecordsError> for RewriteError {
    fn from(error: RecordsError) -> Self {
        Self::Records(error)
    }
}

impl From<DecompressError> for RewriteError {
    fn from(error: DecompressError) -> Self {
        Self::Records(error.into())
    }
}

/// The form that a new batch is to have.
#[derive(Clone, Copy)]
pub struct Target {
    pub codec: Codec,
    pub levels: Levels,
    pub max_bytes: usize,
}

/// The most memory that a rewrite of `expanded_bytes` takes besides the reader's, with its result.
pub fn memory_needed(
    codec: Codec,
    levels: Levels,
    expanded_bytes: usize,
    max_bytes: usize,
) -> usize {
    Compressor::memory_needed(codec, levels, expanded_bytes, max_bytes) + 2 * PIECE_BYTES
}

/// Makes a batch of the records that `keep` wants, which is asked twice about each. It has the
/// header `new`, but for its count and its largest timestamp. If that header has another base
/// timestamp, the records keep their times.
pub fn filter(
    reader: &mut RecordReader,
    mut new: Header,
    levels: Levels,
    max_bytes: usize,
    keep: impl Fn(Offset) -> bool,
) -> Result<Batch, RewriteError> {
    let old = *reader.header();
    let shift = old.base_timestamp.0.wrapping_sub(new.base_timestamp.0);
    let mut encoded = Vec::new();
    let (records, codec) = compress_copy(reader, levels, max_bytes, |reader, write| {
        let stream = reader.stream_mut();
        let mut max_timestamp = None;
        new.record_count = 0;
        for index in 0..old.record_count {
            let malformed = RecordsError::Malformed { index };
            let pending = stream.peek(RecordFront::MAX_BYTES)?;
            let mut rest = pending;
            let front = RecordFront::decode(&mut rest).ok_or(malformed)?;
            let front_bytes = pending.len() - rest.len();
            stream.take(front_bytes);
            let is_kept = keep(old.offset_at(front.offset_delta));
            if is_kept {
                new.record_count += 1;
                max_timestamp = max_timestamp.max(Some(old.timestamp_at(front.timestamp_delta)));
                let timestamp_delta = front.timestamp_delta.wrapping_add(shift);
                encoded.clear();
                RecordFront { timestamp_delta, ..front }.encode(&mut encoded);
                write(&encoded)?;
            }
            let mut owed = front.rest_bytes;
            while owed > 0 {
                if stream.peek(1)?.is_empty() {
                    return Err(malformed.into());
                }
                let piece = stream.take(owed);
                owed -= piece.len();
                if is_kept {
                    write(piece)?;
                }
            }
        }
        new.max_timestamp = max_timestamp.unwrap_or(old.max_timestamp);
        Ok(())
    })?;
    Ok(Batch::of_compressed(new, records.into(), codec))
}

/// Encodes each record anew, which takes the padding out of its numbers. It holds a whole record at
/// a time.
pub fn reencode(reader: &mut RecordReader, max_bytes: usize) -> Result<Batch, RewriteError> {
    let mut encoded = Vec::new();
    let (records, codec) = compress_copy(reader, Levels::default(), max_bytes, |reader, write| {
        while let Some(record) = reader.next_record()? {
            let headers = record::encode_headers(record.headers());
            encoded.clear();
            Record { headers: &headers, ..record }.encode(&mut encoded);
            write(&encoded)?;
        }
        Ok(())
    })?;
    Ok(Batch::of_compressed(*reader.header(), records.into(), codec))
}

type Write<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), RewriteError>;

/// Runs `copy` once to measure what it writes, and again to compress that with the batch's own
/// codec. If it writes nothing, the result has no codec.
fn compress_copy(
    reader: &mut RecordReader,
    levels: Levels,
    max_bytes: usize,
    mut copy: impl FnMut(&mut RecordReader, Write<'_>) -> Result<(), RewriteError>,
) -> Result<(Vec<u8>, Codec), RewriteError> {
    let mut plain_bytes = 0;
    reader.rewind();
    copy(reader, &mut |bytes| {
        plain_bytes += bytes.len();
        Ok(())
    })?;
    if plain_bytes == 0 {
        return Ok((Vec::new(), Codec::None));
    }
    let codec = reader.stream().codec();
    let mut output = Output::new(Target { codec, levels, max_bytes }, plain_bytes);
    // Each call of an encoder has a cost, so small writes are gathered.
    let mut gathered = Vec::with_capacity(plain_bytes.min(2 * PIECE_BYTES));
    reader.rewind();
    copy(reader, &mut |bytes| {
        for piece in bytes.chunks(PIECE_BYTES) {
            gathered.extend_from_slice(piece);
            if gathered.len() >= PIECE_BYTES {
                output.write(&gathered)?;
                gathered.clear();
            }
        }
        Ok(())
    })?;
    output.write(&gathered)?;
    Ok((output.finish()?, codec))
}

/// Copies a batch's plain bytes unchanged into another codec, a slice at a time.
pub struct Recompression {
    output: Output,
    /// How many plain bytes take as long to compress as a slice of reading does.
    slice_bytes: usize,
}

impl Recompression {
    /// The batch's records must expand to exactly `plain_bytes`.
    pub fn new(target: Target, plain_bytes: usize) -> Self {
        let slice_bytes = SLICE_BYTES / Compressor::cost(target.codec, target.levels);
        Self { output: Output::new(target, plain_bytes), slice_bytes }
    }

    /// Does a slice of the work, and says whether that was the last. The first time, `reader` must
    /// stand at the start of the batch.
    pub fn advance(&mut self, reader: &mut RecordReader) -> Result<bool, RewriteError> {
        let stream = reader.stream_mut();
        let pause_at = stream.work() + SLICE_BYTES;
        let mut copied = 0;
        while copied < self.slice_bytes && stream.work() < pause_at {
            let piece = stream.take(PIECE_BYTES);
            if !piece.is_empty() {
                copied += piece.len();
                self.output.write(piece)?;
            } else if stream.framing().is_some() {
                return Ok(true);
            } else {
                stream.refill()?;
            }
        }
        Ok(false)
    }

    /// Does all of the work at once, and gives the compressed records.
    pub fn run(mut self, reader: &mut RecordReader) -> Result<Vec<u8>, RewriteError> {
        while !self.advance(reader)? {}
        self.finish()
    }

    /// Gives the compressed records. They may wait for the disk, so they keep no spare memory.
    pub fn finish(self) -> Result<Vec<u8>, RewriteError> {
        let mut records = self.output.finish()?;
        records.shrink_to_fit();
        Ok(records)
    }
}

/// A compressor that gives up as soon as its batch is too large.
struct Output {
    compressor: Compressor,
    max_bytes: usize,
}

impl Output {
    fn new(Target { codec, levels, max_bytes }: Target, plain_bytes: usize) -> Self {
        Self { compressor: Compressor::new(codec, levels, plain_bytes, max_bytes), max_bytes }
    }

    fn write(&mut self, plain: &[u8]) -> Result<(), RewriteError> {
        self.compressor.write(plain);
        check_size(self.compressor.output_bytes(), self.max_bytes)
    }

    fn finish(self) -> Result<Vec<u8>, RewriteError> {
        let records = self.compressor.finish();
        check_size(records.len(), self.max_bytes).map(|()| records)
    }
}

fn check_size(records_bytes: usize, max_bytes: usize) -> Result<(), RewriteError> {
    let size = HEADER_BYTES + records_bytes;
    if size > max_bytes { Err(RewriteError::TooLarge { size }) } else { Ok(()) }
}
