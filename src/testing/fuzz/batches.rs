//! The input is a producer's batch, under any codec. Its first byte chooses the topic's settings,
//! and whether the length and the CRC are put right first, without which few inputs would get any
//! further.

use std::sync::LazyLock;

use bytes::Bytes;

use crate::base::Offset;
use crate::base::clock::SimulatedClock;
use crate::base::config::{Defaults, LogConfig};
use crate::kafka::format::batch::{self, Batch, FRAMING_BYTES, HEADER_BYTES, Header, Producer};
use crate::kafka::format::compression::{Codec, Levels};
use crate::kafka::format::reader::RecordReader;
use crate::kafka::format::record::Record;
use crate::kafka::format::rewrite;
use crate::kafka::format::validate::validate_now;

static CONFIGS: LazyLock<[LogConfig; 4]> = LazyLock::new(|| {
    let settings = [
        ("cleanup.policy", "delete"),
        ("cleanup.policy", "compact"),
        ("compression.type", "lz4"),
        ("message.timestamp.type", "LogAppendTime"),
    ];
    settings.map(|(key, value)| {
        LogConfig::resolve(&[(key.into(), value.into())].into(), &Defaults::default())
    })
});

pub fn run(input: &[u8]) {
    let Some((choice, bytes)) = input.split_first() else { return };
    let mut bytes = Bytes::copy_from_slice(bytes);
    if let (0..128, Some(header)) = (choice, Header::parse(&bytes)) {
        let length = (bytes.len() - FRAMING_BYTES) as i32;
        let mut batch =
            Batch { header: Header { length, ..header }, records: bytes.slice(HEADER_BYTES..) };
        batch.renew_crc();
        bytes = batch.to_bytes();
    }
    let config = &CONFIGS[usize::from(*choice) % CONFIGS.len()];
    let Ok(batch) = validate_now(bytes, config, SimulatedClock::START) else { return };

    // What is accepted must read back, and so must what compaction leaves of it.
    let stored = batch.to_bytes();
    assert!(batch::crc_matches(&batch.header, &stored) && batch.header.size() == stored.len());
    let all = 0..=batch.header.last_offset_delta;
    let mut reader = RecordReader::default();
    assert!(offset_deltas(&mut reader, &batch).eq(all.clone()));
    let is_even = |offset: Offset| offset.0 % 2 == 0;
    let even = rewrite::filter(&mut reader, batch.header, Levels::default(), usize::MAX, is_even);
    assert!(offset_deltas(&mut reader, &even.expect("it is sound")).eq(all.step_by(2)));
}

fn offset_deltas(reader: &mut RecordReader, batch: &Batch) -> impl Iterator<Item = i32> {
    reader.open(&batch.header, batch.records.clone()).expect("its codec is known");
    std::iter::from_fn(|| Some(reader.next_record().expect("it is sound")?.offset_delta))
}

pub fn samples() -> Vec<Vec<u8>> {
    let with_header =
        Record { headers: &[2, 2, b'h', 2, b'v'], ..Record::new(1, Some(b"other"), None) };
    let records = [Record::new(0, Some(b"key"), Some(&[7; 200])), with_header];
    let sample = |(choice, codec)| {
        let batch = Batch::build(&records, SimulatedClock::START, codec, Producer::NONE);
        [&[choice][..], &batch.to_bytes()].concat()
    };
    (0..).zip(Codec::ALL).map(sample).collect()
}
