//! Look-ups by time, when the record that had a segment's largest timestamp is gone.

use std::cell::RefCell;
use std::cmp::Reverse;

use super::*;
use crate::kafka::format::compression::Decompressor;
use crate::storage::TimeSearch;

const SEGMENT_BYTES: usize = 300_000;

fn at(millis: i64) -> Timestamp {
    Timestamp(SimulatedClock::START.0 + millis)
}

async fn find_max_time(node: &Node) -> Option<(Timestamp, Offset)> {
    let decompressor = &RefCell::new(Decompressor::new(1 << 20));
    let partition = &node.partition(0);
    TimeSearch { reader: &node.store(0).reader, partition, decompressor }.largest().await.unwrap()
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
