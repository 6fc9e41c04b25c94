//! The work that every request or batch costs: `cargo bench --bench hot_paths`.

use std::hint::black_box;
use std::pin::pin;

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use futures_util::FutureExt;
use sapwood::unstable::messages::produce::*;
use sapwood::unstable::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RECORD_BYTES: usize = 1024;
const NOW: Timestamp = Timestamp(1_800_000_000_000);

/// A batch whose values are digits, which a codec shrinks to about half.
fn batch(records: i32, codec: Codec) -> Bytes {
    let mut rng = fastrand::Rng::with_seed(0);
    let value = |_| Vec::from_iter((0..RECORD_BYTES).map(|_| rng.u8(b'0'..=b'9')));
    let values = Vec::from_iter((0..records).map(value));
    let records = (0..).zip(&values).map(|(delta, value)| Record::new(delta, None, Some(value)));
    Batch::build(&Vec::from_iter(records), NOW, codec, Producer::NONE).to_bytes()
}

fn validation(criterion: &mut Criterion) {
    let config = LogConfig::resolve(&Default::default(), &Default::default());
    let mut group = criterion.benchmark_group("validate");
    let codecs = Default::default();
    let context = validate::Context {
        config: &config,
        now: NOW,
        zstd_allowed: true,
        max_expanded_bytes: usize::MAX,
    };
    let validate = |batch: &Bytes| {
        let mut validation = pin!(validate::validate(batch.clone(), context, &codecs));
        // It yields now and then, as it would to a shard's other tasks.
        loop {
            if let Some(outcome) = validation.as_mut().now_or_never() {
                break outcome.unwrap();
            }
        }
    };
    for (records, codec) in
        [(1, Codec::None)].into_iter().chain(Codec::ALL.map(|codec| (250, codec)))
    {
        let batch = batch(records, codec);
        group.throughput(Throughput::BytesDecimal(records as u64 * RECORD_BYTES as u64));
        group.bench_function(format!("{records} records, {codec:?}"), |bencher| {
            bencher.iter(|| validate(&batch));
        });
    }
}

/// A Produce request for sixteen partitions, and its response.
fn codec(criterion: &mut Criterion) {
    let partition = |index| ProducePartition { index, records: Some(batch(1, Codec::None)) };
    let topics = vec![ProduceTopic {
        name: "keyed".into(),
        partitions: (0..16).map(partition).collect(),
        ..Default::default()
    }];
    let request = ProduceRequest { topics, ..Default::default() };
    let version = ProduceRequest::API.max_version;
    let frame = Bytes::from(encode_request(&request, version, 0).concat()).slice(4..);
    let decode = || {
        let mut reader = Reader::new(black_box(frame.clone()), usize::MAX);
        let header: RequestHeader = reader.read().unwrap();
        (header, ProduceRequest::decode(&mut reader, header.version).unwrap())
    };
    criterion.bench_function("decode a Produce request", |bencher| bencher.iter(decode));

    let partitions =
        (0..16).map(|index| ProducedPartition { index, ..Default::default() }).collect();
    let topics = vec![ProducedTopic { name: "keyed".into(), partitions, ..Default::default() }];
    let response = ProduceResponse { topics, throttle_time_ms: 0 };
    let (header, _) = decode();
    criterion.bench_function("encode its response", |bencher| {
        bencher.iter(|| encode_response::<ProduceRequest>(header, black_box(&response)));
    });
}

/// The index of a full segment of 1 GiB, with an entry for every four records.
fn index_look_up(criterion: &mut Criterion) {
    const ENTRIES: u32 = 256 << 10;
    let mut entries = Vec::new();
    let base = Offset(0);
    let mut rng = fastrand::Rng::with_seed(0);
    for entry in 0..ENTRIES {
        index::put_offset_entry(
            &mut entries,
            base,
            Offset((4 * entry).into()),
            Position(4096 * entry),
        );
    }
    criterion.bench_function("look up an offset", |bencher| {
        bencher.iter(|| {
            index::offset_floor(&entries, base, Offset(rng.u32(..4 * ENTRIES).into())).unwrap()
        });
    });
}

criterion_group!(benches, validation, codec, index_look_up);
criterion_main!(benches);
