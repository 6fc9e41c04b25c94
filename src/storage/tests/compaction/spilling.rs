//! Passes whose keys do not fit in memory: at the extremes, and on a disk that is full or failing.

use fastrand::Rng;
use rustix::io::Errno;

use super::costs::{SEGMENT_BYTES, Written, manual_machine, offsets, twice, uuid};
use super::*;
use crate::disk::BLOCK;
use crate::kafka::format::transaction::{Decision, Marker, ProducerIdentity};
use crate::storage::TransactionGrant;
use crate::storage::layout::TRASH_DIR;

/// Ends once a pass has written some of its keys, and gives the path of their file.
async fn spill_file(machine: &Machine) -> String {
    loop {
        let files = machine.volume.list(TRASH_DIR).await.unwrap();
        if let Some(file) = files.iter().find(|file| file.len > Some(0)) {
            return format!("{TRASH_DIR}/{}", file.name);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn runs_too_many_to_merge_at_once_give_the_same_log() {
    let machine = manual_machine(128 << 10, &[]);
    let run = machine.run(async |node| {
        let mut rng = Rng::with_seed(1);
        let mut written = Written::default();
        for _ in 0..3 {
            written.append(node, Codec::None, (0..8000).map(|_| uuid(rng.u64(..8000)))).await;
            assert!(written.compact(&machine, node).await.spilled > 1.0);
        }
        assert_eq!(node.envs[0].stats.compactions.get(), 3);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn one_batch_may_expand_to_many_times_the_memory() {
    let machine = manual_machine(2 << 20, &[]);
    let run = machine.run(async |node| {
        let padded = |number: u64| [vec![b'k'; 2000], number.to_be_bytes().into()].concat();
        let mut written = Written::default();
        written.append_batch(node, Codec::Zstd, &Vec::from_iter(twice(0..5000).map(padded))).await;
        sleep(30 * SECOND).await;
        assert!(written.compact(&machine, node).await.spilled > 0.0);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn keys_of_any_length_are_told_apart_by_their_last_byte() {
    const WHOLE: usize = 4 << 20;
    let machine = manual_machine(2 << 20, &[("delete.retention.ms", "0")]);
    let run = machine.run(async |node| {
        let append = async |bytes: usize, last: u8, value: Option<&[u8]>, codec| {
            let key = [vec![b'k'; bytes - 1], vec![last]].concat();
            let records = [Record::new(0, Some(&key), value)];
            let batch = Batch::build(&records, node.now(), codec, Producer::NONE);
            node.append(0, batch).await.unwrap();
        };
        let compact = async || {
            sleep(30 * SECOND).await;
            node.compact_now(0).await;
            offsets(node).await
        };
        for bytes in [WHOLE, WHOLE + 1, 2 * WHOLE] {
            for (last, codec) in [(1, Codec::Zstd), (2, Codec::Zstd), (1, Codec::Lz4)] {
                append(bytes, last, Some(b"v"), codec).await;
            }
        }
        assert_eq!(compact().await, [1, 2, 4, 5, 7, 8].map(Offset));
        append(2 * WHOLE, 2, None, Codec::Zstd).await;
        assert_eq!(compact().await, [1, 2, 4, 5, 8, 9].map(Offset));
        assert_eq!(compact().await, [1, 2, 4, 5, 8].map(Offset));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f11_a_disk_with_no_room_for_all_the_keys_is_still_freed_and_never_filled() {
    let machine = manual_machine(4 << 20, &[]);
    let run = machine.run(async |node| {
        let mut written = Written::default();
        written.append(node, Codec::None, twice(0..15_000).map(uuid)).await;
        let free_blocks = (3 * SEGMENT_BYTES / 2 / BLOCK) as u64;
        machine.disk.faults().free_blocks = Some(free_blocks);
        written.compact(&machine, node).await;
        assert!(node.envs[0].stats.compactions.get() > 1);
        assert_eq!(node.envs[0].stats.disk.write_errors.get(), 0);
        assert!(machine.disk.faults().free_blocks > Some(free_blocks));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_spill_file_that_fails_or_is_damaged_costs_only_time() {
    let failures = [
        Some((DiskCall::Open, ".keys", Errno::MFILE)),
        Some((DiskCall::Write, ".keys", Errno::NOSPC)),
        Some((DiskCall::Read, ".keys", Errno::IO)),
        Some((DiskCall::Write, ".offsets", Errno::IO)),
        Some((DiskCall::Read, ".offsets", Errno::IO)),
        None,
    ];
    for failure in failures {
        let machine = manual_machine(256 << 10, &[]);
        let run = machine.run(async |node| {
            let mut written = Written::default();
            written.append(node, Codec::None, twice(0..2500).map(uuid)).await;
            machine.disk.faults().next_failure = failure;
            let damage = async {
                if failure.is_none() {
                    machine.flip_bit(&spill_file(&machine).await, 800).await;
                }
            };
            tokio::join!(written.compact(&machine, node), damage);
            assert!(machine.disk.faults().next_failure.is_none(), "{failure:?} did not happen");
            assert_eq!(node.envs[0].stats.compactions.get(), 2, "{failure:?}");
            assert!(!node.specs[0].status.has_fault());
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f14_a_spill_file_that_a_crash_has_left_is_no_damage() {
    let machine = manual_machine(256 << 10, &[]);
    let mut written = Written::default();
    let killed = machine.until_killed(async {
        let node = &machine.boot(1).await.unwrap();
        written.append(node, Codec::None, twice(0..2500).map(uuid)).await;
        tokio::select! {
            biased;
            path = spill_file(&machine) => path,
            () = node.compact_now(0) => panic!("nothing was spilled"),
        }
    });
    let path = killed.await;
    assert!(machine.volume.exists(&path).await.unwrap());
    assert!(machine.verify().await.1.damage.is_empty());
    machine.run(async |node| written.compact(&machine, node).await).await;
}

/// Each batch has a segment of its own, so a marker's fate depends on segments that are not
/// rewritten with it.
#[tokio::test(start_paused = true)]
async fn a_marker_stays_while_a_segment_that_is_left_alone_has_a_record_of_its_transaction() {
    let settings = [("segment.bytes", "14"), ("delete.retention.ms", "40000")];
    let machine = manual_machine(8 << 20, &settings);
    let run = machine.run(async |node| {
        let producer = ProducerIdentity { id: 1, epoch: 0 };
        node.partition(0).grant(TransactionGrant { producer, starts_at_zero: true });
        let sequenced = Producer { base_sequence: 0, ..producer.into() };
        let batch = keyed("a=1", node.now(), Codec::None, sequenced).in_transaction();
        node.append(0, batch).await.unwrap();
        let producer = ProducerIdentity { epoch: 1, ..producer };
        let marker = Marker { producer, decision: Decision::Commit, coordinator_epoch: 0 };
        node.append(0, marker.to_batch(node.now())).await.unwrap();

        for (entries, left) in [("b", &[0, 1][..]), ("a=2", &[3])] {
            write(node, entries).await;
            for _ in 0..4 {
                sleep(30 * SECOND).await;
                node.compact_now(0).await;
            }
            assert!(offsets(node).await.iter().map(|offset| &offset.0).eq(left));
        }
    });
    run.await;
}
