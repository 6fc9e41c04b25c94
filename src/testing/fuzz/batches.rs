//! The input is a producer's batch, under any codec. Its first byte chooses the topic's settings,
//! and whether the length and the CRC are put right first, without which few inputs would get any
//! further.

use std::sync::LazyLock;

use bytes::Bytes;

use crate::base::clock::SimulatedClock;
use crate::base::config::{Defaults, LogConfig};
use crate::kafka::format::batch::{self, Batch, FRAMING_BYTES, HEADER_BYTES, Header, Producer};
use crate::kafka::format::compression::{Codec, Decompressor};
use crate::kafka::format::record::{self, Record};
use crate::kafka::format::validate::{Context, validate};

const EXPANSION: usize = 1 << 20;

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
    let context = Context { config, now: SimulatedClock::START, zstd_allowed: true };
    let mut decompressor = Decompressor::new(EXPANSION);
    let Ok(batch) = validate(bytes, context, &mut decompressor) else { return };

    // What is accepted must read back.
    let stored = batch.to_bytes();
    assert!(batch::crc_matches(&batch.header, &stored) && batch.header.size() == stored.len());
    let plain = batch::expand(&batch.header, &stored, &mut decompressor).expect("it expands");
    let deltas = record::iter(plain).map(|record| record.offset_delta);
    assert!(deltas.eq(0..=batch.header.last_offset_delta));
    assert_eq!(batch.header.record_count - 1, batch.header.last_offset_delta);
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
