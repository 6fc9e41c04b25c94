//! Repairs after a crash, and on a disk that cannot read.

use std::ops::Range;

use super::*;
use crate::disk::Mode;
use crate::storage::offline::repair::RepairPlan;

/// Appends ten batches of `bytes` each, and stops cleanly. Then appends `later` more, and cuts the
/// power.
async fn filled(bytes: usize, later: usize) -> Machine {
    let machine = Machine::with(&[]);
    machine.run_and_stop(async |node| fill(node, 10, bytes).await).await;
    if later > 0 {
        machine.run(async |node| fill(node, later, bytes).await).await;
    }
    machine
}

async fn apply(machine: &Machine, plan: RepairPlan) -> Result<(), StorageError> {
    plan.apply(&machine.volume, machine.clock.now(), &()).await
}

/// Mends the disk, and checks that all offsets below `end` but the `lost` have their records, and
/// that none would be given out again.
async fn check(machine: &Machine, end: i64, lost: Range<i64>) {
    machine.disk.faults().bad_sector = None;
    let checking = machine.run(async |node| {
        let found = decode(&node.log().await);
        let found = Vec::from_iter(found.iter().map(|record| record.offset.0));
        assert_eq!(found, Vec::from_iter((0..end).filter(|offset| !lost.contains(offset))));
        assert!(node.bounds(0).high_watermark.0 >= end);
    });
    checking.await
}

#[tokio::test(start_paused = true)]
async fn f03_a_garbled_block_astride_the_checkpoint_costs_only_the_batches_in_it() {
    let machine = filled(LARGE, 3).await;
    let checkpointed = machine.verify().await.1.bytes;
    machine.overwrite(SEGMENT, checkpointed as usize - 256, vec![0xa5; 512]).await;
    machine.repair().await;
    check(&machine, 13, 9..11).await;
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_sector_of_a_segment_costs_its_batch() {
    let machine = filled(LARGE, 0).await;
    machine.disk.faults().bad_sector = Some((".log", 2 * LARGE as u64 + 50_000));
    machine.repair().await;
    check(&machine, 10, 2..3).await;
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_sector_of_the_journal_costs_its_frame() {
    let machine = filled(10, 5).await;
    machine.disk.faults().bad_sector = Some(("journal/0-0", 2 * 4096));
    assert!(machine.repair().await.damage[0].path.ends_with("journal/0-0"));
    check(&machine, 15, 12..13).await;
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_would_lose_more_than_it_said_stops() {
    let machine = filled(LARGE, 0).await;
    machine.flip_bit(&machine.files(0, names::INDEX).await[0], 0).await;
    let (plan, report) = machine.verify().await;
    assert_eq!((report.damage.len(), report.losses), (1, Vec::new()));
    machine.disk.faults().bad_sector = Some((".log", 250_000));
    assert!(apply(&machine, plan).await.is_err());
    check(&machine, 10, 0..0).await;
}

#[tokio::test(start_paused = true)]
async fn f18_a_journal_file_that_is_cut_short_stops_start_up() {
    let machine = filled(10, 5).await;
    let file = machine.volume.open(JOURNAL, Mode::DIRECT).await.unwrap();
    file.set_len(3 * 4096).await.unwrap();
    let refusal = machine.until_killed(machine.boot(1)).await.err().unwrap();
    assert!(matches!(refusal, StorageError::Damaged { position: 12_288, .. }), "{refusal}");
    machine.repair().await;
    check(&machine, 15, 13..15).await;
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_is_cut_short_keeps_the_end_of_an_empty_log_without_a_checkpoint() {
    for millis in 0.. {
        let machine = filled(10, 0).await;
        let emptying = machine.until_killed(async {
            let node = machine.boot(1).await.unwrap();
            node.configure(0, LogConfig::with(&[("retention.ms", "0")]));
            sleep(10 * CHECK_INTERVAL).await;
            node.close().await;
        });
        emptying.await;
        assert_eq!(machine.files(0, names::LOG).await, ["t-0/00000000000000000010.log"]);
        machine.lose_checkpoint().await;
        let plan = machine.verify().await.0;
        let is_over = timeout(Duration::from_millis(millis), apply(&machine, plan)).await.is_ok();
        machine.repair().await;
        check(&machine, 10, 0..10).await;
        if is_over {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_swap_that_a_power_cut_has_scrambled_loses_nothing_without_its_checkpoint() {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "1000")];
    for seed in 0..100 {
        let mut machine = Machine::new(seed, [LogConfig::with(&settings)]);
        machine.cleaner_backoff = None;
        let compacting = machine.run(async |node| {
            for keys in ["aab", "ccd", "eef"] {
                for key in keys.chars() {
                    write(node, &format!("{key}={key}")).await;
                }
                sleep(2 * SECOND).await;
                if keys == "aab" {
                    node.compact_now(0).await;
                }
            }
            tokio::select! {
                biased;
                () = machine.disk.reached(SyncPoint::Swapped) => {}
                () = node.compact_now(0) => panic!("nothing was swapped"),
            }
        });
        compacting.await;
        machine.lose_checkpoint().await;
        assert_eq!(machine.repair().await.losses, [], "seed {seed}");
        let found = decode(&machine.read_log().await);
        let mut keys = Vec::from_iter(found.into_iter().flat_map(|record| record.key).flatten());
        keys.dedup();
        assert_eq!(keys, b"abcdef", "seed {seed}");
    }
}
