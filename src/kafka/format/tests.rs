//! Batches that expand far beyond the memory in which they are read, rewritten and validated.

use std::io::Write;
use std::ops::ControlFlow;
use std::pin::{Pin, pin};

use futures_util::FutureExt;
use futures_util::future::{Either, join_all, select};
use kafka_protocol::records::RecordBatchDecoder;

use super::batch::{Batch, Header, Producer};
use super::codecs::Codecs;
use super::compression::{Codec, Levels};
use super::reader::{self, ORDINARY_BYTES, RecordHead, RecordReader, RecordsError};
use super::record::{self, Record};
use super::rewrite::{self, RewriteError};
use super::validate::{self, BatchError, Context, Validated};
use crate::base::config::LogConfig;
use crate::base::memory::Memory;
use crate::base::worker::Worker;
use crate::base::{Offset, Timestamp};

const MIB: usize = 1 << 20;
const NOW: Timestamp = Timestamp(1_800_000_000_000);

/// A batch of `count` values of zeros, whose keys and timestamp deltas are their offsets.
fn batch(codec: Codec, count: i32, value_bytes: usize) -> Batch {
    let value = vec![0; value_bytes];
    let keys = Vec::from_iter((0..count).map(i32::to_be_bytes));
    let record = |(index, key): (i32, _)| Record {
        timestamp_delta: index.into(),
        ..Record::new(index, Some(<[u8; 4]>::as_slice(key)), Some(&value))
    };
    Batch::build(&Vec::from_iter((0..).zip(&keys).map(record)), NOW, codec, Producer::NONE)
}

/// The same records in a zstd frame that declares this window. Java's highest level declares 27.
fn with_window(window_log: u32, plain: &Batch) -> Batch {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(window_log).unwrap();
    encoder.write_all(&plain.records).unwrap();
    Batch::of_compressed(plain.header, encoder.finish().unwrap().into(), Codec::Zstd)
}

fn open(batch: &Batch, max_key_bytes: usize) -> RecordReader {
    let mut reader = RecordReader::with_key_limit(max_key_bytes);
    reader.open(&batch.header, batch.records.clone()).unwrap();
    reader
}

fn read_heads(
    reader: &mut RecordReader,
    mut each: impl FnMut(RecordHead<'_>),
) -> Result<(), RecordsError> {
    let visit = |head: RecordHead<'_>| {
        each(head);
        ControlFlow::<()>::Continue(())
    };
    reader.for_each_head(visit).map(drop)
}

/// Polls `future` to its end. Returns its output, and how often it gave way.
fn finish<T>(mut future: Pin<&mut impl Future<Output = T>>) -> (T, usize) {
    let done = |pauses| Some((future.as_mut().now_or_never()?, pauses));
    (0..10_000).find_map(done).expect("it is stuck")
}

struct Shard {
    memory: Memory,
    codecs: Codecs,
}

impl Shard {
    /// One of 48 shards, in the memory that a container of 1 GiB gives them.
    fn small() -> Self {
        let memory = Memory::for_shards(256 * MIB, 48).remove(0);
        Self { codecs: Codecs::new(&memory, Worker::default()), memory }
    }

    /// What is reserved for codecs, in both lanes.
    fn reserved(&self) -> usize {
        self.memory.quick_codecs.used() + self.memory.codecs.used()
    }

    async fn validate(
        &self,
        batch: &Batch,
        settings: &[(&str, &str)],
    ) -> Result<Validated, BatchError> {
        let config = &LogConfig::with(&[&[("max.message.bytes", "50000000")], settings].concat());
        let context =
            Context { config, now: NOW, zstd_allowed: true, max_expanded_bytes: usize::MAX };
        validate::validate(batch.to_bytes(), context, &self.codecs).await
    }
}

#[test]
fn heads_are_read_in_memory_that_depends_on_no_record() {
    let large = vec![7; 6 * MIB];
    let headers = record::encode_headers([(&large[..], None), (&b"name"[..], Some(&large[..]))]);
    let records = [
        Record::new(0, Some(&large[..100_000]), Some(&large)),
        Record::new(1, Some(&large), None),
        Record { headers: &headers, timestamp_delta: 5, ..Record::new(2, None, Some(b"")) },
    ];
    for codec in Codec::ALL {
        let batch = Batch::build(&records, NOW, codec, Producer::NONE);
        let mut reader = open(&batch, 100_000);
        let mut heads = Vec::new();
        let note = |head: RecordHead<'_>| {
            let key_bytes = head.key.map(|key| key.len().min(100_001));
            heads.push((head.offset.0, head.timestamp.since(NOW), key_bytes, head.has_value));
        };
        read_heads(&mut reader, note).unwrap();
        let expected =
            [(0, 0, Some(100_000), true), (1, 0, Some(100_001), false), (2, 5, None, true)];
        assert_eq!(heads, expected, "{codec:?}");
        let needed = reader::memory_needed(&batch.header, &batch.records);
        assert!(reader.memory_bytes() <= needed + 200_002 && needed <= ORDINARY_BYTES, "{codec:?}");

        reader.rewind();
        for record in records {
            assert!(reader.next_record() == Ok(Some(record)), "{codec:?}");
        }
        assert_eq!(reader.next_record(), Ok(None));
        reader.close();
        assert!(reader.memory_bytes() <= ORDINARY_BYTES, "{codec:?}");
    }
}

#[test]
fn a_wrong_count_is_found_at_the_end_of_a_long_stream() {
    for codec in Codec::ALL {
        let mut batch = batch(codec, 30, 100_000);
        for (count, error) in
            [(29, RecordsError::Surplus), (31, RecordsError::Malformed { index: 30 })]
        {
            batch.header.record_count = count;
            assert_eq!(read_heads(&mut open(&batch, 0), |_| {}), Err(error), "{codec:?}");
            let mut reader = open(&batch, 0);
            let first_error = (0..40).find_map(|_| reader.next_record().err());
            assert_eq!(first_error, Some(error), "{codec:?}");
        }
    }
}

#[test]
fn a_filtered_batch_keeps_its_records_times_under_a_new_base() {
    for (codec, value_bytes) in Codec::ALL.into_iter().flat_map(|it| [(it, 10), (it, 400_000)]) {
        let old = batch(codec, 8, value_bytes);
        let mut reader = open(&old, 0);
        let mut header = old.header;
        header.set_delete_horizon(Timestamp(NOW.0 + 86_400_000));
        let mut filter = |max_bytes, keep: fn(Offset) -> bool| {
            rewrite::filter(&mut reader, header, Levels::default(), max_bytes, keep)
        };
        let new = filter(usize::MAX, |offset| offset.0 % 3 == 0).unwrap();
        assert_eq!((new.header.codec(), new.header.max_timestamp.since(NOW)), (Some(codec), 6));
        let records = RecordBatchDecoder::decode(&mut new.to_bytes()).unwrap().records;
        let found = records.iter().map(|record| {
            assert_eq!(record.key.as_deref(), Some(&(record.offset as i32).to_be_bytes()[..]));
            (record.offset, record.timestamp - NOW.0, record.value.as_ref().unwrap().len())
        });
        assert!(found.eq([0, 3, 6].map(|offset| (offset, offset, value_bytes))), "{codec:?}");

        let refused = filter(new.size() - 1, |offset| offset.0 % 3 == 0);
        assert!(matches!(refused, Err(RewriteError::TooLarge { .. })), "{codec:?}");
        let Batch { header: Header { record_count, .. }, records } =
            filter(100, |_| false).unwrap();
        assert_eq!((record_count, records.len()), (0, 0));
    }
}

#[test]
fn an_ordinary_batch_never_waits_and_takes_no_new_memory() {
    let shard = Shard::small();
    let _all = shard.memory.quick_codecs.charge(256 * MIB);
    for codec in Codec::ALL {
        let batch = batch(codec, 16, 1000);
        shard.validate(&batch, &[]).now_or_never().unwrap().unwrap();
        let used = shard.memory.used();
        shard.validate(&batch, &[]).now_or_never().unwrap().unwrap();
        assert_eq!(shard.memory.used(), used, "{codec:?}");
    }
    assert!((1..MIB).contains(&shard.memory.state.used()));
}

#[test]
fn a_batch_that_expands_far_gives_way_to_others_and_returns_its_memory() {
    let shard = Shard::small();
    for codec in Codec::ALL {
        let large = batch(codec, 1, 36_000_000);
        let mut validation = pin!(shard.validate(&large, &[]));
        assert!((0..3).all(|_| validation.as_mut().now_or_never().is_none()));
        assert!(shard.memory.used() <= ORDINARY_BYTES);
        finish(pin!(shard.validate(&batch(codec, 1, 1000), &[]))).0.unwrap();
        let (validated, pauses) = finish(validation);
        assert!(validated.unwrap().batch.records == large.records && pauses >= 10, "{codec:?}");
        assert!(shard.memory.used() <= MIB && shard.reserved() == 0);
    }
}

#[test]
fn long_batches_take_turns_so_that_each_round_has_one_slice() {
    let shard = Shard::small();
    let large = batch(Codec::Zstd, 1, 10 * MIB + 1000);
    let all = join_all((0..8).map(|_| shard.validate(&large, &[])));
    let (outcomes, rounds) = finish(pin!(all));
    assert!(outcomes.iter().all(Result::is_ok) && rounds >= 8 * 4, "{rounds}");
}

#[test]
fn a_large_window_is_reserved_before_it_is_allocated() {
    let shard = Shard::small();
    let large = with_window(27, &batch(Codec::None, 2, 10 * MIB));
    let all = shard.memory.quick_codecs.charge(256 * MIB);
    let mut validation = pin!(shard.validate(&large, &[]));
    assert!((0..50).all(|_| validation.as_mut().now_or_never().is_none()));
    assert!(shard.memory.state.used() < MIB);
    drop(all);
    assert!((20 * MIB..26 * MIB).contains(&shard.reserved()));
    finish(validation).0.unwrap();
    assert_eq!(shard.reserved(), 0);
}

/// Runs both until `good` has been accepted, which must be before `slow` has ended.
fn passes<T: Future<Output = Result<Validated, BatchError>>>(good: T, slow: Pin<&mut T>) {
    match finish(pin!(select(pin!(good), slow))).0 {
        Either::Left((outcome, _)) => drop(outcome.unwrap()),
        Either::Right(_) => panic!("the good batch has waited for the slow one"),
    }
}

#[test]
fn a_huge_window_makes_no_quick_batch_wait() {
    let shard = Shard::small();
    let huge = with_window(27, &batch(Codec::None, 40, 2 * MIB));
    let wide = with_window(27, &batch(Codec::None, 2, 3 * MIB));
    let full = batch(Codec::Lz4, 1000, 1000);
    let mut slow = pin!(shard.validate(&huge, &[]));
    assert!(slow.as_mut().now_or_never().is_none() && !shard.memory.codecs.has_room());
    passes(shard.validate(&wide, &[]), slow.as_mut());
    passes(shard.validate(&full, &[("compression.type", "gzip")]), slow.as_mut());
    finish(slow).0.unwrap();
    assert_eq!(shard.reserved(), 0);
}

#[test]
fn a_batch_that_turns_out_to_be_slow_makes_way_for_a_quick_one() {
    let long = with_window(24, &batch(Codec::None, 40, 2 * MIB));
    let wide = with_window(27, &batch(Codec::None, 2, 3 * MIB));
    // It takes its memory along if the slow lane has room, and otherwise starts over there.
    for slow_lane_bytes in [0, 100 * MIB] {
        let shard = Shard::small();
        let Memory { quick_codecs, codecs, .. } = &shard.memory;
        let others = codecs.charge(slow_lane_bytes);
        let nearly_all = quick_codecs.charge(quick_codecs.limit() - 8 * MIB);
        let mut slow = pin!(shard.validate(&long, &[]));
        assert!(slow.as_mut().now_or_never().is_none() && !quick_codecs.has_room());
        passes(shard.validate(&wide, &[]), slow.as_mut());
        assert_eq!(codecs.is_wanted(), slow_lane_bytes > 0);
        assert_eq!(codecs.used() > slow_lane_bytes, slow_lane_bytes == 0);
        drop((others, nearly_all));
        finish(slow).0.unwrap();
        assert_eq!(shard.reserved(), 0);
    }
}

#[test]
fn a_batch_that_has_to_start_over_shows_each_record_once() {
    let shard = Shard::small();
    let batch = batch(Codec::Lz4, 100, 100_000);
    let offsets = async || {
        let mut offsets = Vec::new();
        let note = |head: RecordHead<'_>| {
            offsets.push(head.offset.0);
            ControlFlow::<()>::Continue(())
        };
        shard.codecs.for_each_head(&batch.header, batch.records.clone(), note).await.unwrap();
        offsets
    };
    let all = shard.memory.quick_codecs.charge(256 * MIB);
    let mut first = pin!(offsets());
    let mut second = pin!(offsets());
    assert!(first.as_mut().now_or_never().is_none() && second.as_mut().now_or_never().is_none());
    // The shard's first long batch goes on without a reservation, and the second waits.
    assert_eq!(finish(first).0, Vec::from_iter(0..100));
    assert!(shard.memory.quick_codecs.is_wanted());
    drop(all);
    assert_eq!(finish(second).0, Vec::from_iter(0..100));
}

#[test]
fn a_compressor_is_reserved_and_its_output_counts_until_it_is_dropped() {
    let shard = Shard::small();
    let sent = batch(Codec::Lz4, 3, 10_000_000);
    let settings = [("compression.type", "zstd"), ("compression.zstd.level", "22")];
    let mut validation = pin!(shard.validate(&sent, &settings));
    let mut peak = 0;
    let validated = loop {
        peak = peak.max(shard.reserved());
        if let Some(validated) = validation.as_mut().now_or_never() {
            break validated.unwrap();
        }
    };
    assert!((80 * MIB..130 * MIB).contains(&peak), "{peak}");
    assert!(validated.holds_reservation && shard.reserved() == validated.batch.records.len());
    let mut count = 0;
    read_heads(&mut open(&validated.batch, 0), |_| count += 1).unwrap();
    assert_eq!((validated.batch.header.codec(), count), (Some(Codec::Zstd), 3));
    drop(validated);
    assert_eq!(shard.reserved(), 0);
}

#[test]
fn small_batches_grow_unreserved_only_while_requests_have_room() {
    let shard = Shard::small();
    let sent = batch(Codec::Zstd, 1, 900_000);
    let grow = || finish(pin!(shard.validate(&sent, &[("compression.type", "uncompressed")]))).0;
    let grown = std::iter::repeat_with(|| grow().unwrap());
    let unreserved = Vec::from_iter(grown.take(200).take_while(|batch| !batch.holds_reservation));
    assert!((10..200).contains(&unreserved.len()));
    assert!(shard.memory.requests.used() <= shard.memory.requests.limit() + 2 * MIB);
}
