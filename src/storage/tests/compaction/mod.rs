//! Compaction's rules, one at a time.

mod costs;
mod histories;
mod spilling;

use super::*;
use crate::kafka::format::batch;

/// A machine with a compacted partition, whose segments close a second after their first append.
fn machine(settings: &[(&str, &str)]) -> Machine {
    let usual = [("cleanup.policy", "compact"), ("segment.ms", "1000")];
    Machine::with(&[&usual, settings].concat())
}

/// The log's records, like `0:a=1 3:b`.
async fn contents(node: &Node) -> String {
    let text = |lead, bytes: Option<Vec<u8>>| {
        bytes.map_or(String::new(), |bytes| format!("{lead}{}", String::from_utf8_lossy(&bytes)))
    };
    let entries = decode(&node.log().await).into_iter().map(|record| {
        format!("{}{}{}", record.offset, text(':', record.key), text('=', record.value))
    });
    Vec::from_iter(entries).join(" ")
}

#[tokio::test(start_paused = true)]
async fn each_codec_keeps_its_codec_and_a_tombstone_expires_on_a_quiet_topic() {
    for codec in Codec::ALL {
        let machine = machine(&[("delete.retention.ms", "60000")]);
        let run = machine.run(async |node| {
            let written = node.now();
            let entries = keyed("a=1 b=1 c=1 a=2 b", written, codec, Producer::NONE);
            node.append(0, entries).await.unwrap();
            sleep(5 * SECOND).await;
            assert_eq!(contents(node).await, "2:c=1 3:a=2 4:b");
            let log = node.log().await;
            let (header, _) = batch::split(&log).next().unwrap();
            assert_eq!((header.codec(), header.base_offset), (Some(codec), Offset(0)));
            assert!((61_000..63_000).contains(&header.delete_horizon().unwrap().since(written)));
            assert!(decode(&log).iter().all(|record| record.timestamp == written));
        });
        run.await;
        let run = machine.run(async |node| {
            sleep(50 * SECOND).await;
            assert_eq!(contents(node).await, "2:c=1 3:a=2 4:b");
            sleep(10 * SECOND).await;
            assert_eq!(contents(node).await, "2:c=1 3:a=2");
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_dirty_part_waits_unless_it_is_overdue_or_holds_a_tombstone() {
    let cases = [
        ("max.compaction.lag.ms", "x=2", "1:y=1 2:z=1 3:x=2"),
        ("delete.retention.ms", "x=2", "0:x=1 1:y=1 2:z=1 3:x=2"),
        ("delete.retention.ms", "x", "1:y=1 2:z=1"),
    ];
    for (setting, dirty, in_the_end) in cases {
        let machine = machine(&[(setting, "20000")]);
        let run = machine.run(async |node| {
            write(node, "x=1 y=1 z=1").await;
            sleep(5 * SECOND).await;
            write(node, dirty).await;
            sleep(15 * SECOND).await;
            assert_eq!(contents(node).await, format!("0:x=1 1:y=1 2:z=1 3:{dirty}"));
            sleep(30 * SECOND).await;
            assert_eq!(contents(node).await, in_the_end);
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn young_records_and_the_active_segment_are_left_alone() {
    for setting in ["min.compaction.lag.ms", "segment.ms"] {
        let machine = machine(&[(setting, "20000")]);
        let run = machine.run(async |node| {
            write(node, "a=1 a=2").await;
            sleep(19 * SECOND).await;
            assert_eq!(contents(node).await, "0:a=1 1:a=2");
            sleep(3 * SECOND).await;
            assert_eq!(contents(node).await, "1:a=2");
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_producers_last_batch_and_the_logs_stay_empty_and_the_rest_go() {
    let machine = machine(&[("delete.retention.ms", "0")]);
    let run = machine.run(async |node| {
        let producer = Producer { id: 4, epoch: 0, base_sequence: 0 };
        node.append(0, keyed("a=1 a=2", node.now(), Codec::Gzip, producer)).await.unwrap();
        write(node, "a=3").await;
        write(node, "a").await;
        sleep(5 * SECOND).await;
        let log = node.log().await;
        let batches = batch::split(&log)
            .map(|(header, _)| (header.last_offset().0, header.record_count, header.producer));
        assert!(batches.eq([(1, 0, producer), (3, 0, Producer::NONE)]));
        assert_eq!(node.read(0, Offset(2), 1).await.unwrap().next, Offset(4));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn more_keys_than_fit_in_memory_leave_the_tails_alone_and_small_segments_merge() {
    let settings =
        [("segment.bytes", "20000"), ("min.cleanable.dirty.ratio", "0"), ("segment.ms", "100")];
    let mut machine = machine(&settings);
    machine.memory_bytes = 64 << 10;
    let run = machine.run(async |node| {
        for round in 0..2 {
            for first in (0..2000).step_by(50) {
                let entries: Vec<_> =
                    (first..first + 50).map(|key| format!("{key}={round}")).collect();
                write(node, &entries.join(" ")).await;
                sleep(SECOND / 8).await;
                assert!(node.envs[0].memory.tails.used() < 40 << 10);
            }
        }
        sleep(10 * SECOND).await;
        let expected: Vec<_> = (0..2000).map(|key| format!("{}:{key}=1", key + 2000)).collect();
        assert!(contents(node).await == expected.join(" "));
        assert!(node.envs[0].stats.rolls_by_time.get() > 40);
        assert_eq!(machine.files(0, names::LOG).await.len(), 3);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f05_f06_damage_in_a_compacted_segment_is_neither_served_nor_given_a_new_checksum() {
    let machine = machine(&[("min.cleanable.dirty.ratio", "0")]);
    let run = machine.run(async |node| {
        for entries in ["a=1", "a=1", "b=1", "a=1", "a=1", "a=1", "a=2"] {
            write(node, entries).await;
        }
        sleep(5 * SECOND).await;
        assert_eq!(contents(node).await, "2:b=1 6:a=2");
        let whole = machine.volume.read(SEGMENT).await.unwrap();
        for bit in 0..whole.len() / 2 * 8 {
            machine.flip_bit(SEGMENT, bit).await;
            assert!(node.read(0, Offset(1), 1000).await.is_err(), "bit {bit}");
            machine.flip_bit(SEGMENT, bit).await;
        }
    });
    run.await;

    // With the list of gaps lost as well, its digest still tells a gap from a flip.
    machine.volume.remove("t-0/00000000000000000000.gaps").await.unwrap();
    machine.flip_bit(SEGMENT, 7 * 8).await;
    let damaged = machine.volume.read(SEGMENT).await.unwrap();
    let run = machine.run(async |node| {
        assert!(node.read(0, Offset(0), 1000).await.is_err());
        write(node, "a=3").await;
        sleep(5 * SECOND).await;
        assert_eq!(machine.volume.read(SEGMENT).await.unwrap(), damaged);
        machine.flip_bit(SEGMENT, 7 * 8).await;
        assert_eq!(contents(node).await, "2:b=1 6:a=2 7:a=3");
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn compacting_after_each_roll_keeps_a_partition_small_with_or_without_the_cleaner() {
    for backoff in [None, Some(Duration::ZERO)] {
        let mut machine = machine(&[("segment.bytes", "1000")]);
        machine.cleaner_backoff = backoff;
        let run = machine.run(async |node| {
            for round in 0..300 {
                write(node, &format!("a={round} b={round}")).await;
                tokio::join!(node.compact_now(0), node.compact_now(0));
                assert!(node.specs[0].status.size_bytes() < 3000);
                let files = machine.volume.list("t-0").await.unwrap();
                assert!(files.iter().all(|file| !file.name.ends_with(names::DELETED)));
            }
            assert!(node.envs[0].stats.compactions.get() <= node.envs[0].stats.rolls_by_size.get());
            contents(node).await
        });
        let before = run.await;
        assert!(before.ends_with("598:a=299 599:b=299"));
        assert_eq!(machine.run(contents).await, before);
    }
}
