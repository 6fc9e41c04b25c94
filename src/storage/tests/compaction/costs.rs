//! What a pass reads and writes, and what it keeps waiting.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use fastrand::Rng;

use super::*;
use crate::kafka::format::batch::HEADER_BYTES;
use crate::kafka::format::reader::RecordReader;
use crate::storage::layout::TRASH_DIR;

pub const SEGMENT_BYTES: usize = 256 << 10;
const BATCH_RECORDS: usize = 100;

/// A machine that compacts only when it is told to, and whatever the dirty ratio is.
pub fn manual_machine(memory_bytes: usize, settings: &[(&str, &str)]) -> Machine {
    let segment_bytes = SEGMENT_BYTES.to_string();
    let usual = [
        ("segment.bytes", &segment_bytes[..]),
        ("segment.ms", "10000"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    Machine { memory_bytes, cleaner_backoff: None, ..machine(&[&usual, settings].concat()) }
}

/// 36 bytes that look as random as a UUID's.
pub fn uuid(number: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(number);
    format!("{:032x}{:04x}", rng.u128(..), rng.u16(..)).into()
}

/// Each of `numbers` twice, in random order.
pub fn twice(numbers: Range<u64>) -> impl Iterator<Item = u64> {
    let mut all = Vec::from_iter(numbers.clone().chain(numbers));
    Rng::with_seed(1).shuffle(&mut all);
    all.into_iter()
}

/// The last offset of each key that has been written to partition 0.
#[derive(Default)]
pub struct Written(BTreeMap<Vec<u8>, Offset>);

/// The bytes that a pass has moved, as multiples of the log's size before it.
#[derive(Debug)]
pub struct Cost {
    pub read: f64,
    pub written: f64,
    pub spilled: f64,
}

impl Written {
    /// Appends a record for each key, and waits until the segment has closed and the disk is quiet.
    pub async fn append(&mut self, node: &Node, codec: Codec, keys: impl Iterator<Item = Vec<u8>>) {
        for keys in Vec::from_iter(keys).chunks(BATCH_RECORDS) {
            self.append_batch(node, codec, keys).await;
        }
        sleep(30 * SECOND).await;
    }

    pub async fn append_batch(&mut self, node: &Node, codec: Codec, keys: &[Vec<u8>]) {
        let records = (0..).zip(keys).map(|(delta, key)| Record::new(delta, Some(key), Some(b"v")));
        let batch = Batch::build(&Vec::from_iter(records), node.now(), codec, Producer::NONE);
        let base = node.append(0, batch).await.unwrap().base_offset;
        self.0.extend(keys.iter().cloned().zip((base.0..).map(Offset)));
    }

    /// Compacts the log, and checks that it has left the last record of each key and nothing else.
    pub async fn compact(&self, machine: &Machine, node: &Node) -> Cost {
        let env = &node.envs[0];
        let counts = || {
            let spilled = env.stats.compaction_spilled_bytes.get() as usize;
            [machine.disk.bytes_read(), machine.disk.bytes_written(), spilled]
        };
        let log_bytes = node.specs[0].status.size_bytes() as f64;
        let before = counts();
        node.compact_now(0).await;
        let [read, written, spilled] =
            [0, 1, 2].map(|index| (counts()[index] - before[index]) as f64 / log_bytes);

        let mut expected = Vec::from_iter(self.0.values().copied());
        expected.sort_unstable();
        assert!(offsets(node).await == expected, "the wrong records are left");
        assert_eq!(machine.volume.list(TRASH_DIR).await.unwrap(), []);
        assert_eq!((env.memory.compaction.used(), env.memory.codecs.used()), (0, 0));
        Cost { read, written, spilled }
    }
}

/// The offsets of partition 0's records, markers included.
pub async fn offsets(node: &Node) -> Vec<Offset> {
    let log = Bytes::from(node.log().await);
    let mut reader = RecordReader::default();
    let mut offsets = Vec::new();
    for (header, bytes) in batch::split(&log) {
        reader.open(&header, log.slice_ref(&bytes[HEADER_BYTES..])).unwrap();
        let walked = reader.for_each_head(|record| {
            offsets.push(record.offset);
            ControlFlow::<()>::Continue(())
        });
        walked.unwrap();
    }
    offsets
}

/// Compacts a log of these keys, and checks that one pass does it within the bounds on I/O.
async fn cost_of(memory_bytes: usize, codec: Codec, keys: impl Iterator<Item = Vec<u8>>) -> Cost {
    let machine = manual_machine(memory_bytes, &[]);
    let run = machine.run(async |node| {
        let mut written = Written::default();
        written.append(node, codec, keys).await;
        let cost = written.compact(&machine, node).await;
        assert_eq!(node.envs[0].stats.compactions.get(), 1);
        assert!(cost.read <= 4.0 && cost.written <= 2.0, "{codec:?}: {cost:?}");
        cost
    });
    run.await
}

#[tokio::test(start_paused = true)]
async fn distinct_keys_are_spilled_once_and_no_segment_is_rewritten() {
    let cost = cost_of(8 << 20, Codec::None, (0..40_000).map(uuid)).await;
    assert!(cost.spilled > 0.3 && cost.written < cost.spilled + 0.01, "{cost:?}");
    assert!(cost.read < 1.1 + cost.spilled, "{cost:?}");
}

#[tokio::test(start_paused = true)]
async fn ten_times_the_keys_cost_about_ten_times_as_much() {
    let far_apart = |count| (0..count).chain(0..count).map(uuid);
    let few = cost_of(6 << 20, Codec::None, far_apart(9000)).await;
    let many = cost_of(6 << 20, Codec::None, far_apart(90_000)).await;
    assert!(few.spilled > 0.0, "{few:?}");
    assert!(many.read < 1.2 * few.read && many.written < 1.2 * few.written, "{few:?} {many:?}");
}

#[tokio::test(start_paused = true)]
async fn keys_that_fit_in_memory_are_not_spilled_however_often_they_come() {
    let mut rng = Rng::with_seed(1);
    let hot = (0..40_000).map(|number| uuid(if number % 10 == 0 { number } else { rng.u64(..5) }));
    let cost = cost_of(8 << 20, Codec::None, hot).await;
    assert!(cost.spilled == 0.0 && cost.written < 0.3, "{cost:?}");
}

#[tokio::test(start_paused = true)]
async fn long_keys_keep_to_the_bounds() {
    let long = |number| {
        let mut key = vec![0; 2000];
        Rng::with_seed(number).fill(&mut key);
        key
    };
    // Every segment loses a record, and nearly all of the log is keys. No mix costs more.
    let numbers = (0..3000).map(|number| number - u64::from(number % 50 == 1));
    assert!(cost_of(8 << 20, Codec::None, numbers.map(long)).await.spilled > 0.9);
}

#[tokio::test(start_paused = true)]
async fn compressed_keys_that_are_larger_than_their_log_keep_to_the_bounds() {
    let padded = |number| [uuid(0), format!("{number:010}").into(), uuid(1).repeat(3)].concat();
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        assert!(cost_of(8 << 20, codec, twice(0..8000).map(padded)).await.spilled > 0.0);
    }
    assert!(cost_of(8 << 20, Codec::Zstd, twice(0..15_000).map(uuid)).await.spilled > 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_small_dirty_end_costs_one_read_of_a_large_clean_log_and_the_segments_that_it_hits() {
    let machine = manual_machine(4 << 20, &[]);
    let run = machine.run(async |node| {
        let mut written = Written::default();
        written.append(node, Codec::None, (0..60_000).map(uuid)).await;
        written.compact(&machine, node).await;

        written.append(node, Codec::None, (30_000..30_100).map(uuid)).await;
        let cost = written.compact(&machine, node).await;
        assert!(cost.spilled == 0.0 && cost.read < 1.3 && cost.written < 0.2, "{cost:?}");

        // These do not fit in memory, and still few of the clean keys are spilled.
        written.append(node, Codec::None, (10_000..14_000).map(uuid)).await;
        let cost = written.compact(&machine, node).await;
        assert!(cost.spilled > 0.0 && cost.spilled < 0.15 && cost.written < 0.5, "{cost:?}");
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_that_expires_costs_only_its_own_segment() {
    let machine = manual_machine(8 << 20, &[("delete.retention.ms", "100000")]);
    let run = machine.run(async |node| {
        let mut written = Written::default();
        written.append(node, Codec::None, (0..20_000).map(uuid)).await;
        write(node, "deleted").await;
        written.append(node, Codec::None, (20_000..40_000).map(uuid)).await;
        node.compact_now(0).await;
        assert_eq!(offsets(node).await.len(), 40_001);
        sleep(100 * SECOND).await;

        let share = SEGMENT_BYTES as f64 / node.specs[0].status.size_bytes() as f64;
        let cost = written.compact(&machine, node).await;
        assert!(cost.read < 1.2 * share && cost.written < 1.2 * share, "{cost:?}");
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_large_clean_segment_is_not_copied_to_take_in_a_small_one() {
    let machine = manual_machine(64 << 20, &[("segment.bytes", "100000000")]);
    let run = machine.run(async |node| {
        let long = |number| uuid(number).repeat(30);
        let mut written = Written::default();
        written.append(node, Codec::None, (0..2000).map(long)).await;
        for round in 0..5 {
            written.append(node, Codec::None, (5000 + round..5010 + round).map(long)).await;
            assert!(written.compact(&machine, node).await.written < 0.05);
        }
        assert_eq!(machine.files(0, names::LOG).await.len(), 3);

        // One that is as large is worth it.
        written.append(node, Codec::None, (2000..4000).map(long)).await;
        written.compact(&machine, node).await;
        assert_eq!(machine.files(0, names::LOG).await.len(), 2);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn small_partitions_are_compacted_while_a_large_one_is() {
    let config = |policy| LogConfig::with(&[("cleanup.policy", policy), ("segment.ms", "1000")]);
    let machine = Machine::new(1, ["delete"; 3].map(config));
    let run = machine.run(async |node| {
        let append = async |partition, value: &[u8]| {
            let records = [Record::new(0, Some(b"key"), Some(value))];
            let batch = Batch::build(&records, node.now(), Codec::None, Producer::NONE);
            node.append(partition, batch).await.unwrap();
        };
        for _ in 0..100 {
            append(0, &[0; LARGE]).await;
        }
        for partition in [1, 1, 2, 2] {
            append(partition, &[0; SMALL]).await;
        }
        sleep(3 * SECOND).await;
        // This keeps the large pass from ending.
        let large = node.partition(0);
        let held = large.locks.maintenance.lock().await;
        node.configure(0, config("compact"));
        sleep(SECOND).await;
        assert!(large.locks.compaction.try_lock().is_err());

        let compactions = &node.envs[0].stats.compactions;
        node.configure(1, config("compact"));
        node.configure(2, config("compact"));
        node.compact_now(2).await;
        sleep(SECOND).await;
        assert_eq!(compactions.get(), 2);
        drop(held);
        sleep(10 * SECOND).await;
        assert_eq!((compactions.get(), offsets(node).await), (3, vec![Offset(99)]));
    });
    run.await;
}
