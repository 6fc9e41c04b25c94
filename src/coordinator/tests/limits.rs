//! What a group coordinator refuses at its limits, and that this disturbs no other group.

use std::time::Duration;

use tokio::sync::oneshot;

use super::rig::*;
use crate::base::Timestamp;
use crate::coordinator::group::{Join, limits::*};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

const MEMORY: usize = 1 << 20;

fn small_rig() -> Rig {
    GroupRig::new(&[("sapwood.groups.memory.bytes", &MEMORY.to_string())]).with_topic("t", 4)
}

fn assigned(response: &ConsumerGroupHeartbeatResponse) -> usize {
    response.assignment.as_ref().unwrap().topics.iter().map(|topic| topic.partitions.len()).sum()
}

#[test]
fn past_the_limit_on_groups_only_new_ones_are_refused() {
    let mut rig = GroupRig::new(&[("sapwood.groups.max", "1")]).with_topic("t", 2);
    assert_eq!(rig.commit(commit_of("a", "t", 0, 1)), ErrorCode::NONE);
    assert_eq!(rig.commit(commit_of("b", "t", 0, 1)), ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
    let refused = rig.heartbeat(join_heartbeat("b", "m", &["t"]));
    assert_eq!(refused.error, ErrorCode::GROUP_MAX_SIZE_REACHED);
    let refused = rig.join(join_of("b", &Subscription::default()), 9).unwrap();
    assert_eq!(refused.error, ErrorCode::GROUP_MAX_SIZE_REACHED);
    assert_eq!((rig.coordinator.usage().count, rig.compact()), (1, 1));

    assert_eq!(rig.commit(commit_of("a", "t", 1, 1)), ErrorCode::NONE);
    rig.run(|groups, cx| groups.delete_group(cx, "a"));
    assert_eq!(rig.commit(commit_of("b", "t", 0, 1)), ErrorCode::NONE);
}

#[test]
fn when_memory_is_full_members_still_grow_and_offsets_still_move() {
    let mut rig = small_rig();
    rig.commit(commit_of("old", "t", 0, 1));
    let member_epoch = rig.heartbeat(join_heartbeat("live", "m", &["t"])).member_epoch;
    let name = |number: usize| number.to_string().repeat(50);
    let groups =
        (0..).take_while(|number| !rig.commit(commit_of(&name(*number), "t", 0, 1)).is_error());
    assert!(groups.count() > 100);
    let joins = (0..).map(|number| rig.heartbeat(join_heartbeat("old", number, &[])).error);
    assert!(joins.take_while(|error| !error.is_error()).count() > 100, "room is kept back");
    assert!((MEMORY / 64 * 63).abs_diff(rig.coordinator.usage().bytes) < 2 * MEMBER_BYTES);

    let beat = rig.heartbeat_at(member_epoch, join_heartbeat("live", "m", &["t", "u"]));
    assert_eq!((beat.error, assigned(&beat)), (ErrorCode::NONE, 4));

    let mut request = commit_of(&name(0), "t", 0, 2);
    let metadata = Some("m".repeat(4096));
    request.topics[0].partitions.push(PartitionCommit { index: 1, metadata, ..Default::default() });
    let response = rig.run(|groups, cx| groups.offset_commit(cx, request, 9, ConsumerId(0)));
    let errors: Vec<_> = response[0].partitions.iter().map(|answer| answer.error).collect();
    assert_eq!(errors, [ErrorCode::NONE, ErrorCode::INVALID_COMMIT_OFFSET_SIZE]);
    assert_eq!(rig.committed(&name(0)), [("t".into(), 0, 2)]);
}

#[test]
fn a_topic_too_wide_for_the_room_waits_while_the_others_are_read() {
    let mut rig = small_rig().with_topic("wide", MEMORY / ENTRY_BYTES * 2 / 3);
    rig.heartbeat(join_heartbeat("first", "m", &["wide"]));
    let request = join_heartbeat("second", "m", &["t", "wide"]);
    let joined = rig.heartbeat(request.clone());
    assert_eq!(assigned(&joined), 4);
    let request = ConsumerGroupHeartbeatRequest { member_epoch: joined.member_epoch, ..request };
    assert_eq!(rig.heartbeat(request.clone()).member_epoch, joined.member_epoch);

    rig.heartbeat_at(LEAVE_EPOCH, join_heartbeat("first", "m", &[]));
    assert_eq!(assigned(&rig.heartbeat(request)), 4 + MEMORY / ENTRY_BYTES * 2 / 3);
}

#[test]
fn ids_that_nobody_joins_with_are_bounded_and_lapse() {
    let mut rig = GroupRig::new(&[]);
    let join = join_of("g", &Subscription::default());
    let member_id = rig.join(join.clone(), 9).unwrap().member_id;
    rig.pass(Duration::from_secs(1));
    for _ in 0..MAX_PENDING_BYTES / ENTRY_BYTES {
        assert_eq!(rig.join(join.clone(), 9).unwrap().error, ErrorCode::MEMBER_ID_REQUIRED);
    }
    assert!(rig.coordinator.usage().bytes < MAX_PENDING_BYTES + 2 * GROUP_BYTES);
    let oldest = JoinGroupRequest { member_id, ..join };
    assert_eq!(rig.join(oldest, 9).unwrap().error, ErrorCode::UNKNOWN_MEMBER_ID);
    rig.pass(Duration::from_secs(1800));
    assert_eq!(rig.coordinator.usage(), MemoryUse::default());
}

#[test]
fn patterns_count_against_the_memory_and_unused_ones_are_forgotten() {
    let mut rig = small_rig();
    let mut beat = |member: usize, member_epoch| {
        let mut request = join_heartbeat("g", member, &[]);
        request.pattern = Some(format!("t{member:04}"));
        rig.heartbeat_at(member_epoch, request).error
    };
    let taken = (0..).take_while(|member| !beat(*member, JOIN_EPOCH).is_error()).count();
    assert!((100..MEMORY / MEMBER_BYTES / 2).contains(&taken), "{taken}");
    assert_eq!(beat(taken, JOIN_EPOCH), ErrorCode::GROUP_MAX_SIZE_REACHED);
    (0..10).for_each(|member| _ = beat(member, LEAVE_EPOCH));
    assert_eq!(beat(taken, JOIN_EPOCH), ErrorCode::NONE);
    assert_eq!(rig.world.patterns.names_tried().len(), taken - 9);
}

#[test]
fn a_large_group_is_assigned_once_a_second_at_most() {
    let mut rig = GroupRig::new(&[]).with_topic("t", 10_000);
    let epoch = rig.heartbeat(join_heartbeat("g", "a", &["t"])).member_epoch;
    let second = join_heartbeat("g", "b", &["t"]);
    let joined = rig.heartbeat(second.clone());
    assert_eq!((joined.member_epoch, joined.heartbeat_interval_ms), (epoch, 500));
    rig.pass(Duration::from_secs(1));
    let later = rig.heartbeat_at(epoch, second);
    assert_eq!(later.member_epoch, epoch + 1);
}

#[test]
fn a_wave_of_joins_is_not_assigned_one_by_one() {
    let mut rig = GroupRig::new(&[]).with_topic("t", 1);
    let join = |member: usize| join_heartbeat("g", member, &["t"]);
    assert!((0..2000).all(|member| !rig.heartbeat(join(member)).error.is_error()));
    assert!(rig.reports()[0].rebalances <= 1000);
    rig.pass(Duration::from_secs(1));
    assert!(rig.heartbeat(join(1999)).member_epoch > 2000);
}

#[test]
fn members_that_expire_together_fit_one_batch_however_long_the_groups_name() {
    let mut rig = GroupRig::new(&[]);
    let name = "g".repeat(i16::MAX as usize);
    let joins = (0..1500).map(|number| rig.heartbeat(join_heartbeat(&name, number, &[])).error);
    assert!(joins.take_while(|error| !error.is_error()).count() > 200);
    rig.world.elapsed += Duration::from_secs(60);
    let mut write = rig.start(|groups, _| groups.outbox().next_write()).unwrap();
    assert!(write.take_batches(Timestamp(0))[0].size() < MAX_GROUP_BYTES);
}

#[test]
fn a_member_cannot_outgrow_the_limit_by_rejoining_under_a_longer_name() {
    let mut rig = small_rig();
    for client_id in [String::new(), "c".repeat(i16::MAX as usize)] {
        for member in 0..100 {
            let instance_id = Some(member.to_string());
            let request =
                JoinGroupRequest { instance_id, ..join_of("g", &Subscription::default()) };
            let client = ClientInfo { id: client_id.clone(), ..ClientInfo::default() };
            let join = Join { request, version: 9, client };
            rig.run(|groups, cx| groups.join_group(cx, join, oneshot::channel().0));
        }
    }
    assert!((MEMORY / 2..=MEMORY).contains(&rig.coordinator.usage().bytes));
}

#[test]
fn a_large_commit_is_stored_whole_or_not_at_all() {
    let mut rig = GroupRig::new(&[]).with_topic("t", 200);
    let mut request = commit_of("g", "t", 0, 1);
    let metadata = Some("m".repeat(4096));
    let commit =
        |index| PartitionCommit { index, metadata: metadata.clone(), ..Default::default() };
    request.topics[0].partitions = (0..200).map(commit).collect();
    rig.start(|groups, cx| groups.offset_commit(cx, request, 9, ConsumerId(0)));
    rig.store_write(false);
    rig.restart();
    assert_eq!(rig.committed("g").len(), 200);
}
