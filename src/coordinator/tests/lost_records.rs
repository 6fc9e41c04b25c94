//! Counting the records that are deleted before a group has committed them.

use super::rig::*;
use crate::base::Offset;
use crate::kafka::format::transaction::{Decision, Marker, ProducerIdentity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::storage::Bounds;

/// The records of both partitions of `t` end at 1,000, and a marker follows. Group `g` is at 10 in
/// each.
fn rig() -> Rig {
    let mut rig = GroupRig::new(&[]).with_topic("t", 2);
    for partition in &rig.world.catalog.topic("t").unwrap().partitions {
        let bounds = Bounds { records_end: Offset(1000), ..Bounds::default() };
        partition.status.set_bounds(Bounds { high_watermark: Offset(1001), ..bounds });
    }
    (0..2).for_each(|index| commit(&mut rig, index, 10));
    rig
}

fn commit(rig: &mut Rig, index: i32, offset: i64) {
    assert_eq!(rig.commit(commit_of("g", "t", index, offset)), ErrorCode::NONE);
}

fn delete_before(rig: &Rig, index: usize, start: i64) {
    let status = &rig.world.catalog.topic("t").unwrap().partitions[index].status;
    let deleted_end = status.bounds().records_end.min(Offset(start));
    status.set_bounds(Bounds { start: Offset(start), deleted_end, ..status.bounds() });
}

fn lost(rig: &Rig) -> u64 {
    let report = rig.reports().remove(0);
    let topic = rig.world.catalog.topic("t").unwrap();
    let bounds = |index| topic.partition(index).unwrap().bounds();
    let gaps = report.offsets.iter().map(|one| LostRecords::gap(one.offset, bounds(one.index)));
    report.lost_records.total("t", gaps.sum())
}

#[test]
fn the_count_rises_when_the_logs_start_passes_the_group_and_no_commit_changes_it() {
    let mut rig = rig();
    delete_before(&rig, 0, 400);
    for offset in [10, 200, 450, 300, -1, 0, 500] {
        commit(&mut rig, 0, offset);
        assert_eq!(lost(&rig), 390, "at {offset}");
    }
    delete_before(&rig, 0, 600);
    delete_before(&rig, 1, 15);
    assert_eq!(lost(&rig), 495);
}

#[test]
fn records_that_were_committed_in_time_and_markers_are_no_loss() {
    let mut rig = rig();
    commit(&mut rig, 0, 1000);
    delete_before(&rig, 0, 1001);
    delete_before(&rig, 1, 10);
    assert_eq!(lost(&rig), 0);
}

#[test]
fn neither_a_transaction_nor_a_deleted_offset_hides_a_loss() {
    let mut rig = rig();
    (0..2).for_each(|index| delete_before(&rig, index, 110));
    let producer = ProducerIdentity { id: 7, epoch: 0 };
    rig.run(|groups, cx| {
        groups.txn_offset_commit(cx, commit_of("g", "t", 0, 500), producer);
        let marker = Marker { producer, decision: Decision::Commit, coordinator_epoch: 0 };
        groups.complete_transaction(cx, marker);
        let topics = vec![TopicPartitions { name: "t".into(), partitions: vec![1] }];
        groups.offset_delete(cx, OffsetDeleteRequest { group: "g".into(), topics }).unwrap();
    });
    assert_eq!(rig.committed("g"), [("t".into(), 0, 500)]);
    assert_eq!(lost(&rig), 200);
}
