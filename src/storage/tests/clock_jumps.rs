//! Expiry goes by the time that has really passed, and a hold stops it.

use super::*;
use crate::base::expiry::Hold;

#[tokio::test(start_paused = true)]
async fn f22_records_expire_neither_early_nor_never_however_the_clock_jumps() {
    for (before, after) in [(0, YEAR_MS), (0, 45_000), (-YEAR_MS, YEAR_MS), (YEAR_MS, 0)] {
        let machine = Machine::with(&[("retention.ms", "60000")]);
        let run = machine.run(async |node| {
            machine.clock.jump(before);
            sleep(SECOND).await;
            write(node, "a=1").await;
            machine.clock.jump(after);
            sleep(59 * SECOND).await;
            assert_eq!(node.bounds(0).start, Offset(0), "{before} {after}");
            sleep(3 * SECOND).await;
            assert_eq!(node.bounds(0).start, Offset(1), "{before} {after}");
        });
        run.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f22_a_clock_that_is_set_back_rolls_no_segment_before_that_is_stored() {
    let machine = Machine::with(&[("segment.ms", "60000")]);
    let run = machine.run(async |node| {
        machine.clock.jump(-YEAR_MS);
        for _ in 0..3 {
            write(node, "a=1").await;
            sleep(SECOND).await;
        }
        assert_eq!(machine.files(0, names::LOG).await.len(), 1);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f22_a_jump_ahead_forgets_no_producer_and_drops_no_tombstone() {
    let machine = Machine::with(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
    ]);
    let run = machine.run(async |node| {
        let producer = Producer { id: 7, epoch: 0, base_sequence: 0 };
        let first = keyed("a=1 a", node.now(), Codec::None, producer);
        node.append(0, first.clone()).await.unwrap();
        sleep(2 * SECOND).await;
        machine.clock.jump(YEAR_MS);
        sleep(9 * SECOND).await;
        assert_eq!(node.append(0, first).await.unwrap().base_offset, Offset(0));
        let left = decode(&node.log().await);
        assert_eq!(Vec::from_iter(left.iter().map(|record| record.offset)), [Offset(1)]);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn f22_a_segment_that_was_begun_while_the_clock_ran_ahead_rolls_on_time() {
    let machine = Machine::with(&[("segment.ms", "20000")]);
    let run = machine.run(async |node| {
        machine.clock.jump(YEAR_MS);
        write(node, "a=1").await;
        machine.clock.jump(-YEAR_MS);
        sleep(19 * SECOND).await;
        assert_eq!(machine.files(0, names::LOG).await.len(), 1);
        sleep(2 * SECOND).await;
        assert_eq!(machine.files(0, names::LOG).await.len(), 2);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_stops_retention_by_time_and_by_size_and_compaction_until_it_is_lifted() {
    let compacted = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
    for settings in [&[("retention.ms", "1000")][..], &[("retention.bytes", "1")], &compacted] {
        let mut machine = Machine::with(&[settings, &[("segment.bytes", "14")]].concat());
        machine.expiry.hold = Some(Hold::Restore);
        let run = machine.run(async |node| {
            let count = async || decode(&node.log().await).len();
            for _ in 0..4 {
                write(node, "a=1").await;
            }
            sleep(30 * SECOND).await;
            assert_eq!(count().await, 4, "{settings:?}");
            node.envs[0].expiry.resume(&*machine.clock);
            sleep(SECOND).await;
            assert!(count().await <= 2, "{settings:?}");
        });
        run.await;
    }
}
