//! Batches for the tests to append, and a decoder for what they read back.

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;

use super::*;
use crate::kafka::format::batch::Header;

/// One record of `bytes` bytes, each of them `fill`.
pub fn batch(fill: u8, bytes: usize) -> Batch {
    dated(&vec![fill; bytes], Timestamp(SimulatedClock::START.0 + i64::from(fill)))
}

pub fn dated(value: &[u8], time: Timestamp) -> Batch {
    Batch::build(&[Record::new(0, None, Some(value))], time, Codec::None, Producer::NONE)
}

/// A record as a consumer sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct DecodedRecord {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// Decodes with an independent decoder, which also checks each CRC and record count.
pub fn decode(batches: &[u8]) -> Vec<DecodedRecord> {
    let batches = RecordBatchDecoder::decode_all(&mut Bytes::copy_from_slice(batches)).unwrap();
    let records = batches.into_iter().flat_map(|batch| batch.records).map(|record| DecodedRecord {
        offset: Offset(record.offset),
        timestamp: Timestamp(record.timestamp),
        key: record.key.map(Vec::from),
        value: record.value.map(Vec::from),
    });
    records.collect()
}

/// The batch as the log holds it at `offset`.
pub fn stored(batch: &Batch, offset: Offset) -> Bytes {
    let mut batch = batch.clone();
    batch.header = Header { base_offset: offset, leader_epoch: 0, ..batch.header };
    batch.to_bytes()
}

/// A batch with a record for each of `entries`, as in `a=1 b`. A key alone is a tombstone.
pub fn keyed(entries: &str, now: Timestamp, codec: Codec, producer: Producer) -> Batch {
    let records = (0..).zip(entries.split(' ')).map(|(delta, entry)| {
        let (key, value) = entry.split_once('=').map_or((entry, None), |(k, v)| (k, Some(v)));
        Record::new(delta, Some(key.as_bytes()), value.map(str::as_bytes))
    });
    Batch::build(&records.collect::<Vec<_>>(), now, codec, producer)
}

/// The batch as an idempotent producer would send it, in its first epoch.
pub fn sequenced(mut batch: Batch, id: i64, base_sequence: i32) -> Batch {
    batch.header.producer = Producer { id, epoch: 0, base_sequence };
    batch.renew_crc();
    batch
}
