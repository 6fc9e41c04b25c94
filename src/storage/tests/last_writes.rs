//! Damage to the last writes before a crash costs only the damaged batches, if a later write shows
//! that they were acknowledged. If none does, they are cut off and set aside.

use super::*;
use crate::disk::BLOCK;

/// After this long without a commit, the journal has confirmed the last one.
const UNTIL_CONFIRMED: Duration = Duration::from_millis(400);

/// A machine whose journal is so large that no test brings on a checkpoint.
fn machine() -> Machine {
    Machine { journal_bytes: 5 << 20, ..Machine::new(1, vec![LogConfig::with(&[]); 3]) }
}

/// The position of the first of eight bytes of `fill` in a row.
async fn position_of(machine: &Machine, path: &str, fill: u8) -> usize {
    let bytes = machine.volume.read(path).await.unwrap();
    bytes.windows(8).position(|window| window == [fill; 8]).unwrap()
}

/// Returns the end of partition 0, and the offsets whose reads fail. Every other offset must have
/// its own record.
async fn survey(node: &Node) -> (i64, Vec<i64>) {
    let end = node.bounds(0).high_watermark.0;
    let mut failing = Vec::new();
    for offset in 0..end {
        match node.read(0, Offset(offset), 1).await {
            Ok(fetched) => {
                let record = decode(&fetched.pieces.concat()).remove(0);
                assert_eq!((record.offset.0, record.value.unwrap()[0]), (offset, offset as u8));
            }
            Err(_) => failing.push(offset),
        }
    }
    (end, failing)
}

/// Checks that only the `lost` offsets are unreadable: at two starts, and then after a repair.
async fn expect_contained(machine: &Machine, end: i64, lost: &[i64]) {
    for _ in 0..2 {
        assert_eq!(machine.run(survey).await, (end, lost.to_vec()));
    }
    machine.repair().await;
    let run = machine.run(async |node| {
        let found = decode(&node.log().await).into_iter().map(|record| record.offset.0);
        assert!(found.eq((0..end).filter(|offset| !lost.contains(offset))));
        assert_eq!(node.append(0, batch(1, 10)).await.unwrap().base_offset, Offset(end));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f07_a_flipped_bit_in_any_large_batch_but_the_last_costs_that_batch() {
    for damaged in [0, 1, 10, 18] {
        let machine = machine();
        let size = machine.run(async |node| fill(node, 20, LARGE).await).await.len() / 20;
        machine.flip_bit(SEGMENT, (damaged * size + 1000) * 8).await;
        expect_contained(&machine, 20, &[damaged as i64]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn f07_other_damage_to_large_batches_costs_those_that_it_hit() {
    let size = batch(0, LARGE).size();
    let cases: [(usize, Vec<u8>, &[i64]); 5] = [
        (size + 7, vec![9], &[]),
        (size + 9, vec![9], &[]),
        (size + 26, vec![9], &[1]),
        (2 * size - 256, vec![0xa5; 512], &[1, 2]),
        (size, vec![0; 3 * size], &[1, 2, 3]),
    ];
    for (at, bytes, lost) in cases {
        let machine = machine();
        machine.run(async |node| fill(node, 8, LARGE).await).await;
        machine.overwrite(SEGMENT, at, bytes).await;
        expect_contained(&machine, 8, lost).await;
    }
}

#[tokio::test(start_paused = true)]
async fn f07_a_repair_before_any_start_cuts_no_acknowledged_batch_either() {
    let machine = machine();
    let size = machine.run(async |node| fill(node, 8, LARGE).await).await.len() / 8;
    machine.flip_bit(SEGMENT, (size + 1000) * 8).await;
    let losses = machine.repair().await.losses;
    assert_eq!(Vec::from_iter(losses.into_iter().map(|loss| loss.offsets)), [Offset(1)..Offset(2)]);
    assert_eq!(decode(&machine.read_log().await).len(), 7);
}

#[tokio::test(start_paused = true)]
async fn f07_the_last_large_batch_is_contained_once_it_is_confirmed_and_kept_aside_until_then() {
    for (pause, expected) in
        [(Duration::ZERO, (3, vec![])), (UNTIL_CONFIRMED, (4, vec![3])), (3 * SECOND, (4, vec![3]))]
    {
        let machine = machine();
        let run = machine.run(async |node| {
            fill(node, 4, LARGE).await;
            sleep(pause).await;
        });
        run.await;
        machine.flip_bit(SEGMENT, position_of(&machine, SEGMENT, 3).await * 8).await;
        assert_eq!(machine.run(survey).await, expected);
        assert!(machine.holds(".sapwood/aside", &[3; 1000]).await);
    }
}

#[tokio::test(start_paused = true)]
async fn f07_a_segment_that_has_lost_its_confirmed_end_gives_no_offset_out_again() {
    let machine = machine();
    let run = machine.run(async |node| {
        fill(node, 5, LARGE).await;
        sleep(UNTIL_CONFIRMED).await;
    });
    run.await;
    let kept = machine.volume.read(SEGMENT).await.unwrap().slice(..2 * batch(0, LARGE).size());
    machine.volume.replace(SEGMENT, kept).await.unwrap();
    expect_contained(&machine, 5, &[2, 3, 4]).await;
}

#[tokio::test(start_paused = true)]
async fn f07_a_recovery_that_is_cut_short_contains_the_same() {
    for millis in 0.. {
        let machine = machine();
        let size = machine.run(async |node| fill(node, 4, LARGE).await).await.len() / 4;
        machine.flip_bit(SEGMENT, (size + 1000) * 8).await;
        let booting = timeout(Duration::from_millis(millis), machine.boot(1));
        let has_booted = machine.until_killed(booting).await.is_ok();
        machine.disk.cut_power();
        assert_eq!(machine.run(survey).await, (4, vec![1]), "after {millis} ms");
        if has_booted {
            break;
        }
    }
}

/// Appends ten small batches to partition 0 and one to partition 1, and cuts the power after
/// `pause`. Partition 2 is idle.
async fn journaled(pause: Duration) -> Machine {
    let machine = machine();
    let run = machine.run(async |node| {
        fill(node, 10, 10).await;
        node.append(1, batch(77, 10)).await.unwrap();
        sleep(pause).await;
    });
    run.await;
    machine
}

async fn served(machine: &Machine) -> [bool; 3] {
    machine.run(async |node| [0, 1, 2].map(|index| node.partition(index).bounds().is_ok())).await
}

#[tokio::test(start_paused = true)]
async fn f07_a_flipped_bit_in_a_journaled_batch_costs_that_batch_and_no_other_partition() {
    let machine = journaled(Duration::ZERO).await;
    machine.flip_bit(JOURNAL, position_of(&machine, JOURNAL, 3).await * 8).await;
    assert_eq!(served(&machine).await, [true; 3]);
    assert!(machine.holds(".sapwood/aside", &[3; 9]).await);
    expect_contained(&machine, 10, &[3]).await;
}

#[tokio::test(start_paused = true)]
async fn f07_a_lost_frame_takes_an_idle_partition_offline_only_until_it_is_confirmed() {
    for (pause, is_idle_served) in [(Duration::ZERO, false), (UNTIL_CONFIRMED, true)] {
        let machine = journaled(pause).await;
        let frame = position_of(&machine, JOURNAL, 8).await / BLOCK * BLOCK;
        machine.overwrite(JOURNAL, frame, vec![0xa5; BLOCK]).await;
        for _ in 0..2 {
            assert_eq!(served(&machine).await, [true, true, is_idle_served]);
        }
        assert_eq!(machine.run(survey).await, (10, vec![8]));
    }
}

#[tokio::test(start_paused = true)]
async fn f07_a_garbled_last_frame_never_goes_unnoticed() {
    for (pause, end) in [(Duration::ZERO, 0), (UNTIL_CONFIRMED, 1)] {
        let machine = journaled(pause).await;
        let frame = position_of(&machine, JOURNAL, 77).await / BLOCK * BLOCK;
        machine.overwrite(JOURNAL, frame, vec![0xa5; BLOCK]).await;
        let run = machine.run(async |node| {
            assert_eq!(node.bounds(1).high_watermark, Offset(end));
            (node.envs[0].stats.bytes_set_aside.get() > 0, node.specs[1].status.has_fault())
        });
        assert_eq!(run.await, (end == 0, end == 1));
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_checkpoint_deleted_records_stay_deleted_and_a_lost_last_segment_is_reported() {
    let machine = Machine::with(&[("segment.bytes", "400")]);
    machine.run_and_stop(async |node| fill(node, 12, 10).await).await;
    machine.run(async |node| node.delete_before(0, Offset(3)).await).await;
    machine.volume.remove(".sapwood/checkpoints/2-0").await.unwrap();
    machine.volume.remove(machine.files(0, names::LOG).await.last().unwrap()).await.unwrap();
    let losses = machine.repair().await.losses;
    assert!(losses.iter().any(|loss| loss.offsets.contains(&Offset(11))), "{losses:?}");
    let bounds = machine.run(async |node| node.bounds(0)).await;
    assert!(bounds.start == Offset(3) && bounds.high_watermark >= Offset(12));
}
