//! A batch that a producer fills record by record. Each record is copied once, to its final place
//! behind the room for the header.

use bytes::{Bytes, BytesMut};

use super::batch::{Batch, FRAMING_BYTES, HEADER_BYTES, Header, Producer};
use super::compression::{Codec, Levels};
use super::record::{self, Record};
use crate::base::Timestamp;

/// A batch that still takes records.
pub struct DraftBuilder {
    header: Header,
    bytes: Vec<u8>,
}

impl DraftBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(bytes);
        bytes.resize(HEADER_BYTES, 0);
        Self { header: Header::BLANK, bytes }
    }

    /// Appends the key, the value and the headers of `record`. Its deltas are worked out here.
    #[inline]
    pub fn push(&mut self, timestamp: Timestamp, record: Record<'_>) {
        let header = &mut self.header;
        if header.record_count == 0 {
            header.base_timestamp = timestamp;
        }
        let timestamp_delta = timestamp.0.wrapping_sub(header.base_timestamp.0);
        let offset_delta = header.record_count;
        Record { timestamp_delta, offset_delta, ..record }.encode(&mut self.bytes);
        header.max_timestamp = header.max_timestamp.max(timestamp);
        header.last_offset_delta = offset_delta;
        header.record_count += 1;
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(self) -> Draft {
        let length = (self.bytes.len() - FRAMING_BYTES) as i32;
        Draft { header: Header { length, ..self.header }, bytes: self.bytes.into() }
    }
}

/// An uncompressed batch that has all of its records, and gets its producer each time it is sent.
#[derive(Clone)]
pub struct Draft {
    header: Header,
    bytes: Bytes,
}

impl Draft {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn max_timestamp(&self) -> Timestamp {
        self.header.max_timestamp
    }

    pub fn records(&self) -> impl Iterator<Item = (Timestamp, Record<'_>)> {
        let records = record::iter(&self.bytes[HEADER_BYTES..]);
        records.map(|record| (self.header.timestamp_of(&record), record))
    }

    pub fn set_producer(&mut self, producer: Producer) {
        self.header.producer = producer;
    }

    /// The batch as it is sent uncompressed. The records are copied only if an earlier result is
    /// still in use.
    pub fn seal(&mut self) -> Bytes {
        self.header.crc = self.header.crc_with(&self.bytes[HEADER_BYTES..]);
        let mut bytes = BytesMut::from(std::mem::take(&mut self.bytes));
        bytes[..HEADER_BYTES].copy_from_slice(&self.header.to_bytes());
        self.bytes = bytes.freeze();
        self.bytes.clone()
    }

    /// The batch as it is sent under `codec`.
    pub fn compress(&self, codec: Codec) -> Bytes {
        let plain = &self.bytes[HEADER_BYTES..];
        Batch::compress(self.header, plain, codec, Levels::default()).to_bytes()
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;

    #[test]
    fn an_independent_decoder_reads_a_draft_each_time_it_is_sent() {
        let times = [5000, 9000, 1000];
        let mut builder = DraftBuilder::with_capacity(0);
        for time in times {
            builder.push(Timestamp(time), Record::new(0, None, Some(b"value")));
        }
        let mut draft = builder.finish();
        let mut sent = Vec::new();
        for (base_sequence, codec) in (0..).zip([Codec::None, Codec::None, Codec::Zstd]) {
            draft.set_producer(Producer { id: 7, epoch: 0, base_sequence });
            sent.push(if codec == Codec::None { draft.seal() } else { draft.compress(codec) });
        }
        for (base_sequence, mut bytes) in (0..).zip(sent) {
            assert_eq!(Header::parse(&bytes).unwrap().max_timestamp, Timestamp(9000));
            let records = RecordBatchDecoder::decode(&mut bytes).unwrap().records;
            assert_eq!(Vec::from_iter(records.iter().map(|record| record.timestamp)), times);
            assert_eq!((records[2].offset, records[2].sequence), (2, base_sequence + 2));
        }
    }
}
