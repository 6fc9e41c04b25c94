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
    commit(&mut rig, &[(60, 15), (60, 20), (1, 30)]);
    assert_eq!(pace(&rig), (Some(45), 121));
    commit(&mut rig, &[(200, 5)]);
    assert_eq!(pace(&rig), (Some(45), 0));
    rig.pass(100 * SECOND);
    rig.restart();
    commit(&mut rig, &[(2, 40)]);
    assert_eq!(pace(&rig), (None, 2));
}

#[test]
fn a_quiet_spell_is_no_interval_but_two_long_gaps_in_a_row_are() {
    let mut rig = GroupRig::new(&[]).with_topic("t", 2);
    let mut interval_after = |seconds: u32| {
        rig.pass(seconds * SECOND);
        let offset = rig.world.elapsed.as_secs() as i64;
        for index in 0..2 {
            assert_eq!(rig.commit(commit_of("g", "t", index, offset)), ErrorCode::NONE);
        }
        pace(&rig).0
    };
    assert_eq!([1, 200].map(&mut interval_after), [None, Some(30)]);
    (0..50).for_each(|_| _ = interval_after(5));
    assert_eq!([200, 5, 5].map(&mut interval_after), [Some(5); 3]);
    (0..50).for_each(|_| _ = interval_after(5));
    assert_eq!([120, 120].map(&mut interval_after), [Some(5), Some(120)]);
}

#[test]
fn a_commit_that_repeats_its_offset_is_no_move() {
    let mut rig = GroupRig::new(&[]).with_topic("t", 1);
    commit(&mut rig, &[(1, 10), (5, 10), (5, 10)]);
    rig.pass(2 * SECOND);
    let progress = rig.reports().remove(0).offsets[0].progress;
    assert_eq!((progress.committed, progress.moved), (2 * SECOND, 12 * SECOND));
}
