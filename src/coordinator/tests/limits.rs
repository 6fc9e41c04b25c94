//! What is refused for lack of room, and that it disturbs nobody.

use std::time::Duration;

use super::rig::*;
use crate::coordinator::limits::*;
use crate::protocol::ErrorCode;
use crate::protocol::messages::classic_group::*;
use crate::protocol::messages::consumer_group::*;

const MEMORY: usize = 1 << 20;

fn small_rig() -> Rig {
    let mut rig = Rig::new(&[("sapwood.groups.memory.bytes", &MEMORY.to_string())]);
    rig.world.create_topic("t", 4);
    rig
}

fn assigned(response: &ConsumerHeartbeatResponse) -> usize {
    response.assignment.as_ref().unwrap().topics.iter().map(|it| it.partitions.len()).sum()
}

#[test]
fn past_the_limit_on_groups_only_new_ones_are_refused() {
    let mut rig = Rig::new(&[("sapwood.groups.max", "1")]);
    rig.world.create_topic("t", 2);
    assert_eq!(rig.commit(commit_of("a", "t", 0, 1)), ErrorCode::NONE);
    assert_eq!(rig.commit(commit_of("b", "t", 0, 1)), ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
    assert_eq!(rig.beat(first_beat("b", "m", &["t"])).error, ErrorCode::GROUP_MAX_SIZE_REACHED);
    let refused = rig.join(join_of("b", &Subscription::default()), 9).unwrap();
    assert_eq!(refused.error, ErrorCode::GROUP_MAX_SIZE_REACHED);
    assert_eq!((rig.groups.usage().0, rig.compact()), (1, 1));

    assert_eq!(rig.commit(commit_of("a", "t", 1, 1)), ErrorCode::NONE);
    rig.run(|groups, scene| groups.delete(scene, "a"));
    assert_eq!(rig.commit(commit_of("b", "t", 0, 1)), ErrorCode::NONE);
}

#[test]
fn when_memory_is_full_members_still_beat_and_offsets_still_move() {
    let mut rig = small_rig();
    rig.commit(commit_of("old", "t", 0, 1));
    let member_epoch = rig.beat(first_beat("live", "m", &["t"])).member_epoch;
    let groups =
        (0..).take_while(|it| !rig.commit(commit_of(&it.to_string(), "t", 0, 1)).is_error());
    assert!(groups.count() > 100);
    let joins = (0..).map(|it| rig.beat(first_beat("old", &it.to_string(), &[])).error);
    assert!(joins.take_while(|error| !error.is_error()).count() > 100, "a quarter is kept back");
    assert!((MEMORY - 2 * MEMBER_BYTES..=MEMORY).contains(&rig.groups.usage().1));

    let beat =
        rig.beat(ConsumerHeartbeatRequest { member_epoch, ..first_beat("live", "m", &["t"]) });
    assert_eq!((beat.error, assigned(&beat)), (ErrorCode::NONE, 4));
    assert_eq!(rig.commit(commit_of("0", "t", 0, 2)), ErrorCode::NONE);
}

#[test]
fn a_topic_too_wide_for_the_room_waits_while_the_others_are_read() {
    let mut rig = small_rig();
    rig.world.create_topic("wide", MEMORY / ENTRY_BYTES * 2 / 3);
    rig.beat(first_beat("first", "m", &["wide"]));
    let request = first_beat("second", "m", &["t", "wide"]);
    let joined = rig.beat(request.clone());
    assert_eq!(assigned(&joined), 4);
    let request = ConsumerHeartbeatRequest { member_epoch: joined.member_epoch, ..request };
    assert_eq!(rig.beat(request.clone()).member_epoch, joined.member_epoch);

    rig.beat(ConsumerHeartbeatRequest {
        member_epoch: LEAVE_EPOCH,
        ..first_beat("first", "m", &[])
    });
    assert_eq!(assigned(&rig.beat(request)), 4 + MEMORY / ENTRY_BYTES * 2 / 3);
}

#[test]
fn ids_that_nobody_joins_with_are_few_and_lapse() {
    let mut rig = small_rig();
    let join = join_of("g", &Subscription::default());
    let ids: Vec<_> = (0..=MAX_INVITED).map(|_| rig.join(join.clone(), 9).unwrap()).collect();
    let oldest = JoinRequest { member_id: ids[0].member_id.clone(), ..join };
    assert_eq!(rig.join(oldest, 9).unwrap().error, ErrorCode::UNKNOWN_MEMBER_ID);
    rig.pass(Duration::from_secs(1800));
    assert_eq!(rig.groups.usage(), (0, 0));
}

#[test]
fn a_group_takes_only_so_many_patterns_and_forgets_unused_ones() {
    let mut rig = Rig::new(&[]);
    let mut beat = |member: usize, member_epoch| {
        let (request, pattern) =
            (first_beat("g", &member.to_string(), &[]), Some(format!("t{member}")));
        rig.beat(ConsumerHeartbeatRequest { pattern, member_epoch, ..request }).error
    };
    assert!((0..MAX_PATTERNS).all(|member| beat(member, JOIN_EPOCH) == ErrorCode::NONE));
    assert_eq!(beat(MAX_PATTERNS, JOIN_EPOCH), ErrorCode::INVALID_REGULAR_EXPRESSION);
    beat(0, LEAVE_EPOCH);
    assert_eq!(beat(MAX_PATTERNS, JOIN_EPOCH), ErrorCode::NONE);
}

#[test]
fn a_large_group_is_assigned_once_a_second_at_most() {
    let mut rig = Rig::new(&[]);
    rig.world.create_topic("t", 10_000);
    let epoch = rig.beat(first_beat("g", "a", &["t"])).member_epoch;
    let second = first_beat("g", "b", &["t"]);
    let joined = rig.beat(second.clone());
    assert_eq!((joined.member_epoch, joined.heartbeat_interval_ms), (epoch, 500));
    rig.pass(Duration::from_secs(1));
    let later = rig.beat(ConsumerHeartbeatRequest { member_epoch: epoch, ..second });
    assert_eq!(later.member_epoch, epoch + 1);
}
