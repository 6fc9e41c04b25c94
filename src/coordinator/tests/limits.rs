//! What is refused for lack of room, and that it disturbs nobody.

use std::time::Duration;

use tokio::sync::oneshot;

use super::rig::*;
use crate::base::Timestamp;
use crate::coordinator::limits::*;
use crate::coordinator::{Client, Committer, Join};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::classic_group::*;
use crate::kafka::protocol::messages::commits::PartitionCommit;
use crate::kafka::protocol::messages::consumer_group::*;

const MEMORY: usize = 1 << 20;

fn small_rig() -> Rig {
    let mut rig = Rig::new(&[("sapwood.groups.memory.bytes", &MEMORY.to_string())]);
    rig.world.create_topic("t", 4);
    rig
}

fn assigned(response: &ConsumerGroupHeartbeatResponse) -> usize {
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
fn when_memory_is_full_members_still_grow_and_offsets_still_move() {
    let mut rig = small_rig();
    rig.commit(commit_of("old", "t", 0, 1));
    let member_epoch = rig.beat(first_beat("live", "m", &["t"])).member_epoch;
    let groups =
        (0..).take_while(|it| !rig.commit(commit_of(&it.to_string(), "t", 0, 1)).is_error());
    assert!(groups.count() > 100);
    let joins = (0..).map(|it| rig.beat(first_beat("old", &it.to_string(), &[])).error);
    assert!(joins.take_while(|error| !error.is_error()).count() > 100, "an eighth is kept back");
    assert!((MEMORY / 8 * 7).abs_diff(rig.groups.usage().1) < 2 * MEMBER_BYTES);

    let beat = rig.beat(ConsumerGroupHeartbeatRequest {
        member_epoch,
        ..first_beat("live", "m", &["t", "u"])
    });
    assert_eq!((beat.error, assigned(&beat)), (ErrorCode::NONE, 4));

    let mut request = commit_of("0", "t", 0, 2);
    let metadata = Some("m".repeat(4096));
    request.topics[0].partitions.push(PartitionCommit { index: 1, metadata, ..Default::default() });
    let response = rig.run(|groups, scene| groups.commit(scene, request, 9, Committer(0)));
    let errors: Vec<_> = response.topics[0].partitions.iter().map(|it| it.error).collect();
    assert_eq!(errors, [ErrorCode::NONE, ErrorCode::INVALID_COMMIT_OFFSET_SIZE]);
    assert_eq!(rig.committed("0"), [("t".into(), 0, 2)]);
}

#[test]
fn a_topic_too_wide_for_the_room_waits_while_the_others_are_read() {
    let mut rig = small_rig();
    rig.world.create_topic("wide", MEMORY / ENTRY_BYTES * 2 / 3);
    rig.beat(first_beat("first", "m", &["wide"]));
    let request = first_beat("second", "m", &["t", "wide"]);
    let joined = rig.beat(request.clone());
    assert_eq!(assigned(&joined), 4);
    let request = ConsumerGroupHeartbeatRequest { member_epoch: joined.member_epoch, ..request };
    assert_eq!(rig.beat(request.clone()).member_epoch, joined.member_epoch);

    rig.beat(ConsumerGroupHeartbeatRequest {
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
    let oldest = JoinGroupRequest { member_id: ids[0].member_id.clone(), ..join };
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
        rig.beat(ConsumerGroupHeartbeatRequest { pattern, member_epoch, ..request }).error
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
    let later = rig.beat(ConsumerGroupHeartbeatRequest { member_epoch: epoch, ..second });
    assert_eq!(later.member_epoch, epoch + 1);
}

#[test]
fn members_that_expire_together_fit_one_batch_however_long_the_groups_name() {
    let (mut rig, name) = (Rig::new(&[]), "g".repeat(i16::MAX as usize));
    let joins = (0..1500).map(|it| rig.beat(first_beat(&name, &it.to_string(), &[])).error);
    assert!(joins.take_while(|error| !error.is_error()).count() > 200);
    rig.world.elapsed += Duration::from_secs(60);
    let mut round = rig.start(|groups, _| groups.outbox.next_round()).unwrap();
    assert!(round.take_batches(Timestamp(0))[0].size() < MAX_GROUP_BYTES);
}

#[test]
fn a_member_cannot_outgrow_the_limit_by_rejoining_under_a_longer_name() {
    let mut rig = small_rig();
    for client_id in [String::new(), "c".repeat(i16::MAX as usize)] {
        for member in 0..100 {
            let instance_id = Some(member.to_string());
            let request =
                JoinGroupRequest { instance_id, ..join_of("g", &Subscription::default()) };
            let client = Client { id: client_id.clone(), ..Client::default() };
            let (join, reply) = (Join { request, version: 9, client }, oneshot::channel().0);
            rig.run(|groups, scene| groups.join(scene, join, reply));
        }
    }
    assert!((MEMORY / 2..=MEMORY).contains(&rig.groups.usage().1));
}

#[test]
fn a_large_commit_is_stored_whole_or_not_at_all() {
    let mut rig = Rig::new(&[]);
    rig.world.create_topic("t", 200);
    let mut request = commit_of("g", "t", 0, 1);
    let metadata = Some("m".repeat(4096));
    let commit =
        |index| PartitionCommit { index, metadata: metadata.clone(), ..Default::default() };
    request.topics[0].partitions = (0..200).map(commit).collect();
    rig.start(|groups, scene| groups.commit(scene, request, 9, Committer(0)));
    rig.store_round(false);
    rig.restart();
    assert_eq!(rig.committed("g").len(), 200);
}
