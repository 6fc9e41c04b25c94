//! Expiry goes by the time that has really passed, and a hold stops it.

use std::time::Duration;

use tokio::time::sleep;

use super::rig::{Machine, Node, decode, keyed, write};
use crate::base::Offset;
use crate::base::config::LogConfig;
use crate::base::expiry::Hold;
use crate::kafka::format::batch::Producer;
use crate::kafka::format::compression::Codec;
use crate::kafka::format::names;

const YEAR_MS: i64 = 365 * 86_400_000;
const SECOND: Duration = Duration::from_secs(1);

fn machine(settings: &[(&str, &str)]) -> Machine {
    Machine::new(1, [LogConfig::with(settings)])
}

fn start(node: &Node) -> Offset {
    node.partition(0).bounds().unwrap().start
}

#[tokio::test(start_paused = true)]
async fn f22_records_expire_neither_early_nor_never_however_the_clock_jumps() {
    for (before, after) in [(0, YEAR_MS), (0, 45_000), (-YEAR_MS, YEAR_MS), (YEAR_MS, 0)] {
        let machine = machine(&[("retention.ms", "60000")]);
        let life = machine.run(async |node| {
            machine.clock.jump(before);
            sleep(SECOND).await;
            write(node, "a=1").await;
            machine.clock.jump(after);
            sleep(59 * SECOND).await;
            assert_eq!(start(node), Offset(0), "{before} {after}");
            sleep(3 * SECOND).await;
            assert_eq!(start(node), Offset(1), "{before} {after}");
        });
        life.await;
    }
}

#[tokio::test(start_paused = true)]
async fn f22_a_jump_ahead_forgets_no_producer_and_drops_no_tombstone() {
    let machine = machine(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
    ]);
    let life = machine.run(async |node| {
        let producer = Producer { id: 7, epoch: 0, base_sequence: 0 };
        let first = keyed("a=1 a", node.now(), Codec::None, producer);
        node.append(0, first.clone()).await.unwrap();
        sleep(2 * SECOND).await;
        machine.clock.jump(YEAR_MS);
        sleep(9 * SECOND).await;
        assert_eq!(node.append(0, first).await.unwrap().base_offset, Offset(0));
        let left = decode(&node.read_all(0).await.unwrap());
        assert_eq!(Vec::from_iter(left.iter().map(|record| record.offset)), [Offset(1)]);
    });
    life.await;
}

#[tokio::test(start_paused = true)]
async fn f22_a_segment_that_was_begun_while_the_clock_ran_ahead_rolls_on_time() {
    let machine = machine(&[("segment.ms", "20000")]);
    let life = machine.run(async |node| {
        machine.clock.jump(YEAR_MS);
        write(node, "a=1").await;
        machine.clock.jump(-YEAR_MS);
        sleep(19 * SECOND).await;
        assert_eq!(machine.files(0, names::LOG).await.len(), 1);
        sleep(2 * SECOND).await;
        assert_eq!(machine.files(0, names::LOG).await.len(), 2);
    });
    life.await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_stops_retention_by_time_and_by_size_and_compaction_until_it_is_lifted() {
    let compacted = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
    for settings in [&[("retention.ms", "1000")][..], &[("retention.bytes", "1")], &compacted] {
        let mut machine = machine(&[settings, &[("segment.bytes", "14")]].concat());
        machine.expiry.hold = Some(Hold::Restore);
        let life = machine.run(async |node| {
            let count = async || decode(&node.read_all(0).await.unwrap()).len();
            for _ in 0..4 {
                write(node, "a=1").await;
            }
            sleep(30 * SECOND).await;
            assert_eq!(count().await, 4, "{settings:?}");
            node.envs[0].expiry.resume(&*machine.clock);
            sleep(SECOND).await;
            assert!(count().await <= 2, "{settings:?}");
        });
        life.await;
    }
}
