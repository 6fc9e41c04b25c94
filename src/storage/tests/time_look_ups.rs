//! Look-ups by time: what they find, and how much they read for it.

use std::cmp::Reverse;

use futures_util::FutureExt;
use futures_util::future::try_join_all;

use super::*;
use crate::kafka::format::transaction::{Decision, Marker, ProducerIdentity};
use crate::storage::{ReadLimit, Store, TimeSearch, TransactionGrant};

const SEGMENT_BYTES: usize = 300_000;

fn at(millis: i64) -> Timestamp {
    Timestamp(SimulatedClock::START.0 + millis)
}

async fn find_max_time(node: &Node) -> Option<(Timestamp, Offset)> {
    let Store { reader, codecs, .. } = &**node.store(0);
    let partition = &node.partition(0);
    TimeSearch { reader, partition, codecs }.largest().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn every_look_up_agrees_with_the_records_that_are_left_wherever_the_log_starts() {
    for seed in 0..6 {
        let config = LogConfig::with(&[("segment.bytes", "900"), ("index.interval.bytes", "100")]);
        let machine = Machine::new(seed, [config]);
        let mut rng = fastrand::Rng::with_seed(seed);
        let run = machine.run(async |node| {
            for _ in 0..20 {
                let records = (0..3).map(|delta| Record {
                    timestamp_delta: rng.i64(0..30),
                    ..Record::new(delta, None, Some(&[0; 20]))
                });
                let records = Vec::from_iter(records);
                let batch = Batch::build(&records, at(0), Codec::None, Producer::NONE);
                node.append(0, batch).await.unwrap();
            }
            let all = decode(&node.log().await);
            for start in 0..=all.len() {
                node.delete_before(0, Offset(start as i64)).await;
                let left = || all[start..].iter().map(|record| (record.timestamp, record.offset));
                let largest = left().max_by_key(|(time, offset)| (*time, Reverse(*offset)));
                assert_eq!(find_max_time(node).await, largest, "seed {seed}, from {start}");
                let target = at(rng.i64(0..31));
                assert_eq!(node.find_time(0, target).await, left().find(|found| found.0 >= target));
            }
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_largest_timestamp_costs_a_look_up_one_segment() {
    let machine = Machine::with(&[("segment.bytes", &SEGMENT_BYTES.to_string())]);
    let run = machine.run_and_stop(async |node| {
        for millis in [5000].into_iter().chain(1..300) {
            node.append(0, dated(&[0; 10_000], at(millis))).await.unwrap();
        }
        node.delete_before(0, Offset(1)).await;
    });
    run.await;
    let run = machine.run(async |node| {
        let before = machine.disk.bytes_read();
        assert_eq!(find_max_time(node).await, Some((at(299), Offset(299))));
        let between = machine.disk.bytes_read();
        assert_eq!(node.find_time(0, at(1000)).await, None);
        for read in [between - before, machine.disk.bytes_read() - between] {
            assert!(read < 2 * SEGMENT_BYTES, "{read} bytes were read");
        }
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_compaction_has_emptied_does_not_hide_the_largest_timestamp() {
    let machine = Machine::with(&[("cleanup.policy", "compact"), ("segment.ms", "1000")]);
    let run = machine.run(async |node| {
        // A producer's last batch keeps its header, with the timestamp, when it loses its records.
        let producer = Producer { id: 7, epoch: 0, base_sequence: 0 };
        node.append(0, keyed("a=1", at(900), Codec::None, producer)).await.unwrap();
        for (entries, millis) in [("b=1", 20), ("a=2", 10)] {
            node.append(0, keyed(entries, at(millis), Codec::None, Producer::NONE)).await.unwrap();
        }
        sleep(2 * SECOND).await;
        node.compact_now(0).await;
        assert_eq!(find_max_time(node).await, Some((at(20), Offset(1))));
    });
    run.await;
}

/// Appends a batch of 1,000 bytes for each of `times`.
async fn append_at(node: &Node, times: impl Iterator<Item = i64>) {
    let appends = times.map(|millis| node.append(0, dated(&[0; 1000], at(millis))));
    try_join_all(appends).await.unwrap();
}

/// Checks that `look_up` finds this record, and reads no more than `most_bytes`.
async fn expect(
    machine: &Machine,
    look_up: impl Future<Output = Option<(Timestamp, Offset)>>,
    (millis, offset): (i64, i64),
    most_bytes: usize,
) {
    let before = machine.disk.bytes_read();
    assert_eq!(look_up.await, Some((at(millis), Offset(offset))));
    sleep(SECOND).await;
    let read = machine.disk.bytes_read() - before;
    assert!(read <= most_bytes, "{read} bytes were read to find offset {offset}");
}

#[tokio::test(start_paused = true)]
async fn a_look_up_reads_a_few_blocks_though_megabytes_share_a_timestamp_or_are_out_of_order() {
    for is_shuffled in [false, true] {
        let machine = Machine::with(&[]);
        let earlier = (0..3000).map(|number| if is_shuffled { number * 7919 % 500 } else { 500 });
        let times = [500].into_iter().chain(earlier).chain([600, 550, 550, 550, 550, 550, 700]);
        machine.run_and_stop(async |node| append_at(node, times).await).await;
        let run = machine.run(async |node| {
            expect(&machine, node.find_time(0, at(501)), (600, 3001), 40_000).await;
            expect(&machine, find_max_time(node), (700, 3007), 40_000).await;
            // This one is later than every entry of the time index.
            append_at(node, [800].into_iter()).await;
            expect(&machine, node.find_time(0, at(701)), (800, 3008), 40_000).await;
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_segment_whose_index_has_only_a_deleted_timestamp_is_read_once_for_all_look_ups() {
    let machine = Machine::with(&[]);
    let run = machine.run_and_stop(async |node| {
        append_at(node, [9000].into_iter().chain(1..=4000)).await;
        node.delete_before(0, Offset(1)).await;
    });
    run.await;
    let run = machine.run(async |node| {
        expect(&machine, node.find_time(0, at(2)), (2, 2), 40_000).await;
        expect(&machine, find_max_time(node), (4000, 4000), 5_000_000).await;
        expect(&machine, find_max_time(node), (4000, 4000), 600_000).await;
        for millis in [3900, 1000, 2500] {
            expect(&machine, node.find_time(0, at(millis)), (millis, millis), 600_000).await;
        }
    });
    run.await;
}

/// A clean stop adds an entry to the time index, which the next entry of the offset index then does
/// without. A rebuild must not lose it.
#[tokio::test(start_paused = true)]
async fn a_rebuilt_time_index_keeps_the_entry_that_pending_entries_rely_on() {
    let machine = Machine::with(&[]);
    machine.run_and_stop(async |node| append_at(node, [1, 1, 1, 1, 1, 50].into_iter()).await).await;
    machine.flip_bit(&machine.files(0, names::TIME_INDEX).await[0], 7 * 8).await;
    let run = machine.run(async |node| {
        append_at(node, [2; 8].into_iter().chain([90; 8])).await;
        assert_eq!(node.find_time(0, at(40)).await, Some((at(50), Offset(5))));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_large_index_is_read_through_once_and_then_by_the_page() {
    let machine = Machine::with(&[("index.interval.bytes", "0")]);
    let appending = async |node: &Node| {
        let appends = (0..6000).map(|millis| node.append(0, dated(&[], at(millis))));
        try_join_all(appends).await.unwrap();
    };
    machine.run_and_stop(appending).await;
    let run = machine.run(async |node| {
        expect(&machine, node.find_time(0, at(10)), (10, 10), 170_000).await;
        expect(&machine, node.find_time(0, at(3000)), (3000, 3000), 40_000).await;
        assert!(node.envs[0].memory.reads.used() < 60_000);

        // A page that is damaged after its file was checked is not believed.
        let path = &machine.files(0, names::TIME_INDEX).await[0];
        let original = machine.volume.read(path).await.unwrap();
        machine.flip_bit(path, (4500 * 12 + 10) * 8).await;
        assert_eq!(node.find_time(0, at(4501)).await, Some((at(4501), Offset(4501))));
        assert!(machine.volume.read(path).await.unwrap() == original);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_committed_read_passes_over_the_many_aborts_that_a_long_transaction_outlasts() {
    let machine = Machine::with(&[]);
    let appending = async |node: &Node| {
        let begin = |id, epoch| {
            let producer = ProducerIdentity { id, epoch };
            node.partition(0).grant(TransactionGrant { producer, starts_at_zero: true });
            let producer = Producer { base_sequence: 0, ..producer.into() };
            node.append(0, keyed("k=v", at(0), Codec::None, producer).in_transaction())
        };
        let abort = |id, epoch| {
            let producer = ProducerIdentity { id, epoch };
            let marker = Marker { producer, decision: Decision::Abort, coordinator_epoch: 0 };
            node.append(0, marker.to_batch(at(0)))
        };
        begin(1, 0).await.unwrap();
        let short =
            (2..4000).flat_map(|id| [begin(id, 0).boxed_local(), abort(id, 1).boxed_local()]);
        try_join_all(short).await.unwrap();
        abort(1, 1).await.unwrap();
    };
    machine.run_and_stop(appending).await;
    let run = machine.run(async |node| {
        let partition = node.partition(0);
        let limit = ReadLimit { bytes: 1, at_least_one: true };
        for (offset, id, most_bytes) in [(1, 2, 200_000), (2001, 1002, 40_000)] {
            let before = machine.disk.bytes_read();
            let read = node.store(0).reader.read_committed(&partition, Offset(offset), limit).await;
            let listed = Vec::from_iter(read.unwrap().aborted.iter().map(|txn| txn.producer_id));
            assert_eq!(listed, [id, 1]);
            assert!(machine.disk.bytes_read() - before < most_bytes);
            assert!(node.envs[0].memory.reads.used() < 60_000);
        }
    });
    run.await;
}
