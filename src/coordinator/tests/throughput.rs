//! Which of a member's commits count as work under backlog.

use std::time::Duration;

use super::rig::*;
use crate::base::Offset;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::committed_offsets::OffsetCommitRequest;
use crate::storage::Bounds;

const SECOND: Duration = Duration::from_secs(1);

/// Both partitions of topic `t` end at 1,000.
fn rig() -> Rig {
    let rig = GroupRig::new(&[]).with_topic("t", 2);
    (0..2).for_each(|index| extend(&rig, index, 1000));
    rig
}

fn extend(rig: &Rig, index: usize, end: u64) {
    let status = &rig.world.catalog.topic("t").unwrap().partitions[index].status;
    let [high_watermark, last_stable, records_end] = [Offset(end as i64); 3];
    status.set_bounds(Bounds { high_watermark, last_stable, records_end, ..status.bounds() });
}

/// Sends commits a second apart. Each is a partition and an offset.
fn commit_as(rig: &mut Rig, (member_id, member_epoch): (&str, i32), commits: &[(i32, i64)]) {
    for &(index, offset) in commits {
        rig.pass(SECOND);
        let request = commit_of("g", "t", index, offset);
        let request = OffsetCommitRequest { member_id: member_id.into(), member_epoch, ..request };
        assert_eq!(rig.commit(request), ErrorCode::NONE);
    }
}

fn commit(rig: &mut Rig, commits: &[(i32, i64)]) {
    commit_as(rig, ("", -1), commits);
}

fn activity(rig: &mut Rig) -> GroupActivity {
    rig.run(|groups, cx| groups.take_activity(cx, 2 * SECOND)).remove(0).1
}

/// The seconds and the records of each period of work under backlog.
fn work(rig: &mut Rig) -> Vec<(u64, i64)> {
    totals(activity(rig).under_backlog)
}

/// The seconds and the records of all of each member's work.
fn throughput(rig: &mut Rig) -> Vec<(u64, i64)> {
    totals(activity(rig).throughputs)
}

fn totals(members: Vec<(ConsumerId, Option<WorkPeriod>)>) -> Vec<(u64, i64)> {
    let records =
        |period: &WorkPeriod| period.ranges.iter().map(|(_, run)| run.end - run.start).sum();
    let periods = members.into_iter().filter_map(|(_, period)| period);
    periods.map(|period| (period.time.as_secs(), records(&period))).collect()
}

fn delete_before_500(rig: &Rig) {
    let status = &rig.world.catalog.topic("t").unwrap().partitions[0].status;
    status.set_bounds(Bounds { start: Offset(500), ..status.bounds() });
}

#[test]
fn work_runs_from_commit_to_commit_and_a_short_period_is_left_to_grow() {
    let mut rig = rig();
    commit(&mut rig, &[(0, 100), (0, 150)]);
    assert_eq!(work(&mut rig), []);
    commit(&mut rig, &[(0, 200), (0, 250)]);
    assert_eq!(work(&mut rig), [(3, 150)]);
    commit(&mut rig, &[(0, 300), (0, 350)]);
    assert_eq!(work(&mut rig), [(2, 100)]);
}

#[test]
fn a_consumer_that_reaches_what_was_there_at_its_last_commit_shows_nothing() {
    let mut rig = rig();
    for end in (1000..1500).step_by(50) {
        // It is never at the end when it commits, and still only follows its producers.
        extend(&rig, 0, end + 50);
        commit(&mut rig, &[(0, end as i64)]);
    }
    let GroupActivity { has_moved, keeps_up, under_backlog, .. } = activity(&mut rig);
    assert!(has_moved && keeps_up && under_backlog == [(ConsumerId(0), None)]);
}

#[test]
fn a_consumer_that_commits_its_partitions_in_turn_and_so_has_one_behind_shows_nothing() {
    let mut rig = rig();
    for (end, index) in (1000..1500).step_by(50).zip([0, 1].into_iter().cycle()) {
        extend(&rig, index, end + 10);
        commit(&mut rig, &[(index as i32, end as i64)]);
    }
    let GroupActivity { keeps_up, under_backlog, .. } = activity(&mut rig);
    assert!(keeps_up && under_backlog == [(ConsumerId(0), None)]);
}

#[test]
fn backlog_on_one_partition_makes_work_on_all_count_even_if_they_are_committed_apart() {
    let mut rig = rig();
    commit(&mut rig, &[(0, 0), (1, 900), (1, 950), (1, 1000), (0, 50)]);
    assert_eq!(work(&mut rig), [(3, 150)]);
}

#[test]
fn a_commit_that_repeats_itself_leaves_its_time_to_the_next() {
    let mut rig = rig();
    commit(&mut rig, &[(0, 0), (0, 0), (0, 0), (0, 150), (0, 150)]);
    assert_eq!(work(&mut rig), [(3, 150)]);
    commit(&mut rig, &[(0, 150)]);
    assert!(!activity(&mut rig).has_moved);
}

#[test]
fn a_reset_drops_the_period_that_it_falls_in() {
    for (to, is_overtaken) in [(10, false), (2000, false), (600, true)] {
        let mut rig = rig();
        commit(&mut rig, &[(0, 0), (0, 50), (0, 100)]);
        is_overtaken.then(|| delete_before_500(&rig));
        commit(&mut rig, &[(0, to)]);
        assert_eq!(work(&mut rig), [], "to {to}");
        extend(&rig, 0, 5000);
        commit(&mut rig, &[(0, to), (0, to + 50), (0, to + 100)]);
        assert!(matches!(work(&mut rig)[..], [(2 | 3, 100)]), "to {to}");
    }
}

#[test]
fn a_rebalance_or_a_restart_is_no_part_of_any_period() {
    let mut rig = rig();
    let first = rig.heartbeat(join_heartbeat("g", "a", &["t"])).member_epoch;
    commit_as(&mut rig, ("a", first), &[(0, 0), (0, 50), (0, 100)]);
    rig.world.create_topic("other", 1);
    let mut beat = join_heartbeat("g", "a", &["t", "other"]);
    beat.owned = None;
    let second = rig.heartbeat_at(first, beat).member_epoch;
    assert!(second > first);
    commit_as(&mut rig, ("a", second), &[(0, 400), (0, 450), (0, 500)]);
    assert_eq!(work(&mut rig), [(2, 100)]);

    rig.restart();
    commit_as(&mut rig, ("a", second), &[(0, 800), (0, 850), (0, 900)]);
    assert_eq!(work(&mut rig), [(2, 100)]);
}

#[test]
fn what_it_holds_of_a_consumer_goes_when_the_consumer_has_gone() {
    let mut rig = rig();
    commit(&mut rig, &[(0, 0), (1, 0)]);
    let before = rig.coordinator.usage().bytes;
    assert_eq!(activity(&mut rig).under_backlog.len(), 1);
    rig.pass(300 * SECOND);
    assert!(activity(&mut rig).under_backlog.is_empty() && rig.coordinator.usage().bytes < before);
}

#[test]
fn throughput_counts_work_without_a_backlog_with_the_time_spent_waiting_for_it() {
    let mut rig = rig();
    commit(&mut rig, &[(0, 1000)]);
    extend(&rig, 0, 1050);
    commit(&mut rig, &[(0, 1050)]);
    assert_eq!(throughput(&mut rig), []);
    commit(&mut rig, &[(0, 1050), (0, 1050)]);
    extend(&rig, 0, 1100);
    commit(&mut rig, &[(0, 1100)]);
    assert_eq!(throughput(&mut rig), [(4, 100)]);
    assert_eq!(throughput(&mut rig), []);
}

#[test]
fn throughput_leaves_out_records_that_were_deleted_under_the_member() {
    let mut rig = rig();
    commit(&mut rig, &[(0, 0), (0, 50)]);
    delete_before_500(&rig);
    commit(&mut rig, &[(0, 550), (0, 600)]);
    assert_eq!(throughput(&mut rig), [(3, 50)]);
}

#[test]
fn a_paused_partition_is_no_backlog_for_a_member_that_keeps_up_with_its_others() {
    let mut rig = rig();
    commit(&mut rig, &[(0, 100)]);
    for end in (1000..1500).step_by(50) {
        extend(&rig, 1, end + 50);
        commit(&mut rig, &[(0, 100), (1, end as i64)]);
    }
    let GroupActivity { keeps_up, under_backlog, .. } = activity(&mut rig);
    assert_eq!((keeps_up, under_backlog), (true, vec![(ConsumerId(0), None)]));
}

#[test]
fn a_paused_partition_does_not_hide_work_on_anothers_backlog() {
    let mut rig = rig();
    commit(&mut rig, &[(0, 100), (1, 0), (1, 50), (1, 100)]);
    assert_eq!(work(&mut rig), [(2, 100)]);
}

#[test]
fn measuring_takes_spare_memory_and_gives_it_back_without_making_a_group_look_stuck() {
    const MEMORY: usize = 1 << 20;
    let mut rig = GroupRig::new(&[]).with_topic("t", 3000);
    rig.world.budget = 2 * MEMORY;
    let member_epoch = rig.heartbeat(join_heartbeat("g", "m", &[])).member_epoch;
    let commit = |rig: &mut Rig, index, offset| {
        let request = commit_of("g", "t", index, offset);
        let request = OffsetCommitRequest { member_id: "m".into(), member_epoch, ..request };
        assert_eq!(rig.commit(request), ErrorCode::NONE);
    };
    let mut names = (0..).map(|number: usize| format!("job-{}", format!("{number:06}").repeat(40)));
    let mut fill = |rig: &mut Rig| {
        let commits = names.by_ref().map(|name| rig.commit(commit_of(&name, "t", 0, 1)));
        commits.take_while(|error| !error.is_error()).count()
    };
    (0..3000).for_each(|index| commit(&mut rig, index, 1));
    assert!(rig.coordinator.usage().measuring > 3000 * 128);

    fill(&mut rig);
    activity(&mut rig);
    assert_eq!(rig.coordinator.usage().measuring, 0);
    assert!(fill(&mut rig) > 300);
    commit(&mut rig, 0, 2);
    assert!(activity(&mut rig).has_moved);
    assert!(!activity(&mut rig).has_moved);
}
