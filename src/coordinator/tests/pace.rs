//! What a group reports of its commits, for the cause of its lag.

use std::time::Duration;

use super::rig::*;
use crate::kafka::protocol::ErrorCode;

const SECOND: Duration = Duration::from_secs(1);

/// Sends each offset after its number of seconds.
fn commit(rig: &mut Rig, commits: &[(u32, i64)]) {
    for &(seconds, offset) in commits {
        rig.pass(seconds * SECOND);
        assert_eq!(rig.commit(commit_of("g", "t", 0, offset)), ErrorCode::NONE);
    }
}

/// The commit interval, and the time since the group's start, in seconds.
fn pace(rig: &Rig) -> (Option<u64>, u64) {
    let report = rig.reports().remove(0).consumers;
    (report.commit_interval.map(|interval| interval.as_secs()), report.started.as_secs())
}

#[test]
fn the_interval_outlasts_an_extra_commit_and_leaves_out_rewinds_and_restarts() {
    let mut rig = GroupRig::new(&[]).with_topic("t", 1);
    commit(&mut rig, &[(1, 10)]);
    assert_eq!(pace(&rig), (None, 0));
    commit(&mut rig, &[(60, 20), (1, 30)]);
    assert_eq!(pace(&rig), (Some(45), 61));
    commit(&mut rig, &[(200, 5)]);
    assert_eq!(pace(&rig), (Some(45), 0));
    rig.pass(100 * SECOND);
    rig.restart();
    commit(&mut rig, &[(2, 40)]);
    assert_eq!(pace(&rig), (None, 2));
}

#[test]
fn a_commit_that_repeats_its_offset_is_no_move() {
    let mut rig = GroupRig::new(&[]).with_topic("t", 1);
    commit(&mut rig, &[(1, 10), (5, 10), (5, 10)]);
    rig.pass(2 * SECOND);
    let progress = rig.reports().remove(0).offsets[0].progress;
    assert_eq!((progress.committed, progress.moved), (2 * SECOND, 12 * SECOND));
}
