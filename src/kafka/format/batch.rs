//! Kafka's record batch, version 2. Integers are big-endian.
//!
//! ```text
//!  0 base offset   i64     21 attributes         i16     43 producer id     i64
//!  8 length        i32     23 last offset delta  i32     51 producer epoch  i16
//! 12 leader epoch  i32     27 base timestamp     i64     53 base sequence   i32
//! 16 magic         i8      35 max timestamp      i64     57 record count    i32
//! 17 CRC-32C       u32                                   61 records, compressed as one
//! ```
//!
//! The CRC covers byte 21 onwards, so whoever reads from disk checks the first four fields itself.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use crc_fast::{CrcAlgorithm, Digest};

use super::compression::{Codec, Levels};
use super::record::Record;
use crate::base::{Offset, Timestamp};

pub const HEADER_BYTES: usize = 61;
/// The size of the base offset and the length, which the length field does not count.
pub const FRAMING_BYTES: usize = 12;
/// The position of the magic byte, which is the same in every version of the format.
pub const MAGIC_AT: usize = 16;
pub const MAGIC: i8 = 2;
/// No stored batch is larger, whatever the settings, so a larger length on disk is damage.
pub const MAX_BYTES: usize = 128 << 20;

const CRC_FROM: usize = 21;
const CODEC_BITS: i16 = 0b111;
const LOG_APPEND_TIME_BIT: i16 = 1 << 3;
const TRANSACTIONAL_BIT: i16 = 1 << 4;
const CONTROL_BIT: i16 = 1 << 5;
const DELETE_HORIZON_BIT: i16 = 1 << 6;

/// The fields of a batch that stand before its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub base_offset: Offset,
    pub length: i32,
    pub leader_epoch: i32,
    pub magic: i8,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub producer: Producer,
    pub record_count: i32,
}

/// Who wrote a batch, and where it stands in their sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub base_sequence: i32,
}

impl Producer {
    pub const NONE: Self = Self { id: -1, epoch: -1, base_sequence: -1 };

    /// Whether the batch has a producer id. The id alone decides, since kafkajs pairs id −1 with
    /// epoch 0.
    pub fn is_idempotent(&self) -> bool {
        self.id >= 0
    }

    /// Whether the batch has a sequence number to check. Markers and committed offsets, which the
    /// broker writes on a producer's behalf, have an id and no sequence.
    pub fn is_sequenced(&self) -> bool {
        self.is_idempotent() && self.base_sequence >= 0
    }
}

/// The sequence number `steps` after `sequence`. Sequences wrap from `i32::MAX` to 0.
pub fn advance_sequence(sequence: i32, steps: i32) -> i32 {
    sequence.wrapping_add(steps) & i32::MAX
}

impl Header {
    /// The header of a new batch, before it has records, a length or a checksum.
    pub(super) const BLANK: Self = Self {
        base_offset: Offset(0),
        length: 0,
        leader_epoch: -1,
        magic: MAGIC,
        crc: 0,
        attributes: 0,
        last_offset_delta: -1,
        base_timestamp: Timestamp::NONE,
        max_timestamp: Timestamp::NONE,
        producer: Producer::NONE,
        record_count: 0,
    };

    /// Reads the header at the front of `bytes`, if there is room for one. Checks nothing.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut bytes = &bytes.first_chunk::<HEADER_BYTES>()?[..];
        Some(Self {
            base_offset: Offset(bytes.get_i64()),
            length: bytes.get_i32(),
            leader_epoch: bytes.get_i32(),
            magic: bytes.get_i8(),
            crc: bytes.get_u32(),
            attributes: bytes.get_i16(),
            last_offset_delta: bytes.get_i32(),
            base_timestamp: Timestamp(bytes.get_i64()),
            max_timestamp: Timestamp(bytes.get_i64()),
            producer: Producer {
                id: bytes.get_i64(),
                epoch: bytes.get_i16(),
                base_sequence: bytes.get_i32(),
            },
            record_count: bytes.get_i32(),
        })
    }

    pub fn to_bytes(self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset.0);
        out.put_i32(self.length);
        out.put_i32(self.leader_epoch);
        out.put_i8(self.magic);
        out.put_u32(self.crc);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp.0);
        out.put_i64(self.max_timestamp.0);
        out.put_i64(self.producer.id);
        out.put_i16(self.producer.epoch);
        out.put_i32(self.producer.base_sequence);
        out.put_i32(self.record_count);
        bytes
    }

    /// The size of the whole batch as its length field gives it; 0 if that is negative.
    pub fn size(&self) -> usize {
        usize::try_from(self.length).map_or(0, |length| length + FRAMING_BYTES)
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset + self.last_offset_delta.into()
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.base_offset..self.last_offset().next()
    }

    /// Returns `None` for a codec that Kafka does not have.
    pub fn codec(&self) -> Option<Codec> {
        Codec::from_id(self.attributes & CODEC_BITS)
    }

    pub fn has_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME_BIT != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL_BIT != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL_BIT != 0
    }

    /// The time from which compaction may drop the batch's tombstones, if it has set one. That is
    /// stored in place of the base timestamp.
    pub fn delete_horizon(&self) -> Option<Timestamp> {
        (self.attributes & DELETE_HORIZON_BIT != 0).then_some(self.base_timestamp)
    }

    /// Replaces the base timestamp, so the caller must encode the records' timestamp deltas anew.
    pub fn set_delete_horizon(&mut self, horizon: Timestamp) {
        self.attributes |= DELETE_HORIZON_BIT;
        self.base_timestamp = horizon;
    }

    pub fn offset_of(&self, record: &Record<'_>) -> Offset {
        self.offset_at(record.offset_delta)
    }

    #[inline]
    pub(super) fn offset_at(&self, offset_delta: i32) -> Offset {
        self.base_offset + offset_delta.into()
    }

    /// The CRC of a batch with this header and these records.
    pub(super) fn crc_with(&self, records: &[u8]) -> u32 {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&self.to_bytes()[CRC_FROM..]);
        digest.update(records);
        digest.finalize() as u32
    }

    /// The timestamp that a consumer sees on `record`.
    pub fn timestamp_of(&self, record: &Record<'_>) -> Timestamp {
        self.timestamp_at(record.timestamp_delta)
    }

    #[inline]
    pub(super) fn timestamp_at(&self, timestamp_delta: i64) -> Timestamp {
        if self.has_log_append_time() {
            return self.max_timestamp;
        }
        Timestamp(self.base_timestamp.0.wrapping_add(timestamp_delta))
    }
}

/// Whether `batch`, a whole one that begins with `header`, has the checksum that it claims.
pub fn crc_matches(header: &Header, batch: &[u8]) -> bool {
    batch.len() >= HEADER_BYTES && crc_fast::crc32_iscsi(&batch[CRC_FROM..]) == header.crc
}

/// The whole batches at the front of `bytes`, going by their length fields alone.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    std::iter::from_fn(move || {
        let header = Header::parse(bytes).filter(|header| header.size() >= HEADER_BYTES)?;
        let (batch, rest) = bytes.split_at_checked(header.size())?;
        bytes = rest;
        Some((header, batch))
    })
}

/// A batch on its way to a log. The header stands apart so that stamping it copies no records.
#[derive(Clone, Debug)]
pub struct Batch {
    pub header: Header,
    pub records: Bytes,
}

impl Batch {
    /// Builds a batch of `records`, whose offset deltas count from 0 and whose timestamp deltas
    /// count from `base`.
    pub fn build(
        records: &[Record<'_>],
        base: Timestamp,
        codec: Codec,
        producer: Producer,
    ) -> Self {
        let mut plain = Vec::new();
        records.iter().for_each(|record| record.encode(&mut plain));
        let latest = records.iter().map(|record| record.timestamp_delta).max().unwrap_or(0);
        let header = Header {
            last_offset_delta: records.len() as i32 - 1,
            base_timestamp: base,
            max_timestamp: Timestamp(base.0 + latest),
            producer,
            record_count: records.len() as i32,
            ..Header::BLANK
        };
        Self::compress(header, &plain, codec, Levels::default())
    }

    /// A batch without records that spans `offsets`, as compaction leaves one. It takes consumers
    /// past them, even at the log's end.
    pub fn empty(offsets: Range<Offset>) -> Self {
        let mut batch = Self::build(&[], Timestamp::NONE, Codec::None, Producer::NONE);
        let last_offset_delta = (offsets.end - offsets.start - 1) as i32;
        batch.header = Header { base_offset: offsets.start, last_offset_delta, ..batch.header };
        batch.renew_crc();
        batch
    }

    /// A batch of one small record at `offset`, as a log in its first leader epoch stores it.
    #[cfg(any(test, fuzzing))]
    pub fn sample(offset: i64) -> Self {
        let records = [Record::new(0, None, Some(b"value"))];
        let mut batch = Self::build(&records, Timestamp(0), Codec::None, Producer::NONE);
        batch.header = Header { base_offset: Offset(offset), leader_epoch: 0, ..batch.header };
        batch
    }

    /// Marks the batch as part of its producer's transaction.
    pub fn in_transaction(mut self) -> Self {
        self.header.attributes |= TRANSACTIONAL_BIT;
        self.renew_crc();
        self
    }

    /// A control batch of one record, in the transaction of `producer`.
    pub(super) fn control(record: Record<'_>, time: Timestamp, producer: Producer) -> Self {
        let mut batch = Self::build(&[record], time, Codec::None, producer);
        batch.header.attributes |= CONTROL_BIT;
        batch.in_transaction()
    }

    /// Builds a batch of the encoded records in `plain`, compressed with `codec`. It keeps the rest
    /// of `header`.
    pub fn compress(header: Header, plain: &[u8], codec: Codec, levels: Levels) -> Self {
        Self::of_compressed(header, codec.compress(plain, levels).into(), codec)
    }

    /// Builds a batch of `records` that are compressed with `codec`. It keeps the rest of `header`.
    pub(super) fn of_compressed(mut header: Header, records: Bytes, codec: Codec) -> Self {
        header.attributes = header.attributes & !CODEC_BITS | codec as i16;
        header.length = (HEADER_BYTES - FRAMING_BYTES + records.len()) as i32;
        let mut batch = Self { header, records };
        batch.renew_crc();
        batch
    }

    pub fn size(&self) -> usize {
        HEADER_BYTES + self.records.len()
    }

    /// Sets the largest timestamp, and whether it is the broker's and so stands for every record.
    pub fn set_max_timestamp(&mut self, timestamp: Timestamp, log_append_time: bool) {
        let header = &mut self.header;
        if (header.max_timestamp, header.has_log_append_time()) == (timestamp, log_append_time) {
            return;
        }
        header.max_timestamp = timestamp;
        header.attributes &= !LOG_APPEND_TIME_BIT;
        if log_append_time {
            header.attributes |= LOG_APPEND_TIME_BIT;
        }
        self.renew_crc();
    }

    /// Computes the CRC anew, after a change to anything that it covers.
    pub fn renew_crc(&mut self) {
        self.header.crc = self.header.crc_with(&self.records);
    }

    pub fn to_bytes(&self) -> Bytes {
        [&self.header.to_bytes()[..], &self.records].concat().into()
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;

    #[test]
    fn an_independent_decoder_reads_what_we_build_under_every_codec() {
        let records = [
            Record { timestamp_delta: 5, ..Record::new(0, Some(b"key"), None) },
            Record::new(1, None, Some(&[7; 70_000])),
        ];
        let producer = Producer { id: 9, epoch: 2, base_sequence: 40 };
        for codec in Codec::ALL {
            let mut bytes = Batch::build(&records, Timestamp(1000), codec, producer).to_bytes();
            let decoded = RecordBatchDecoder::decode(&mut bytes).unwrap();
            assert_eq!(decoded.compression as i16, codec as i16);
            let [first, second] = &decoded.records[..] else { panic!("expected two records") };
            assert_eq!((first.key.as_deref(), &first.value), (Some(&b"key"[..]), &None));
            assert_eq!((first.timestamp, first.producer_id, first.sequence), (1005, 9, 40));
            assert_eq!((second.offset, second.value.as_deref()), (1, Some(&[7; 70_000][..])));
        }
    }

    #[test]
    fn sequences_wrap_to_zero() {
        assert_eq!(advance_sequence(i32::MAX, 1), 0);
        assert_eq!(advance_sequence(i32::MAX - 1, 5), 3);
    }

    #[test]
    fn splitting_stops_at_a_cut_off_batch() {
        let one = Batch::sample(0).to_bytes();
        let bytes = [&one[..], &one[..], &one[..one.len() - 1]].concat();
        assert_eq!(split(&bytes).count(), 2);
    }
}
