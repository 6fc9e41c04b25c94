//! The input is tried as each thing that an import reads of Kafka's files: metadata records, a
//! producer snapshot, and a segment's batches.

use crate::base::Offset;
use crate::kafka::format::producer_snapshot;
use crate::kafka::format::walker::BatchWalker;
use crate::tools::migration::MetadataImage;

pub fn run(input: &[u8]) {
    let mut image = MetadataImage::default();
    // No sample has this byte, and a mutation can join records with it.
    input.split(|byte| *byte == b'|').for_each(|value| drop(image.replay(value)));
    let crc = crc_fast::crc32_iscsi(input).to_be_bytes();
    producer_snapshot::parse(&[&[0, 1], &crc[..], input].concat());
    let mut walker = BatchWalker::new(0, Offset(0)..Offset::MAX);
    let _ = input.chunks(50).try_for_each(|piece| walker.feed(piece, |_, _| ()));
}

pub fn samples() -> Vec<Vec<u8>> {
    let id = &[7; 16][..];
    let node = &[2, 0, 0, 0, 1][..];
    let topic = [b"\x01\x02\x00\x02t", id, &[0]].concat();
    let partition = [&[1, 3, 0, 0, 0, 0, 0], id, node, node, &[1, 1], &[0; 13]].concat();
    let change = [&[1, 5, 0, 0, 0, 0, 0], id, &[1, 1, 4, 0, 0, 0, 1]].concat();
    let setting = b"\x01\x04\x00\x02\x02t\x02k\x02v\x00".to_vec();
    let records = [vec![1, 23, 0, 0], topic, partition, change, setting, vec![1, 24, 0, 0]];
    let snapshot = [&[0, 0, 0, 1][..], &[1; 46]].concat();
    let batches = super::batches::samples().into_iter().map(|sample| sample[1..].to_vec());
    [records.join(&b'|'), snapshot].into_iter().chain(batches).collect()
}
