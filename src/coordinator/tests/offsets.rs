//! How long offsets last, and where they are kept.

use std::time::Duration;

use super::rig::*;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

const MINUTE: Duration = Duration::from_secs(60);

/// Group `g` has committed for topics `read` and `unread`, and offsets last ten minutes.
fn rig() -> Rig {
    let mut rig = GroupRig::new(&[
        ("offsets.retention.minutes", "10"),
        ("offsets.retention.check.interval.ms", "1000"),
        ("group.initial.rebalance.delay.ms", "0"),
        ("group.consumer.max.session.timeout.ms", "1800000"),
        ("group.consumer.session.timeout.ms", "1800000"),
    ]);
    for topic in ["read", "unread"] {
        rig.world.create_topic(topic, 1);
        assert_eq!(rig.commit(commit_of("g", topic, 0, 7)), ErrorCode::NONE);
    }
    rig
}

fn topics(rig: &mut Rig) -> Vec<String> {
    rig.committed("g").into_iter().map(|(topic, ..)| topic).collect()
}

/// Makes `g` a stable classic group whose one member reads `read`, and returns the member's id.
fn become_stable(rig: &mut Rig, protocol_type: &str) -> String {
    let join = join_of("g", &Subscription { topics: vec!["read".into()], ..Default::default() });
    let joined =
        rig.join(JoinGroupRequest { protocol_type: protocol_type.into(), ..join }, 3).unwrap();
    let member_id = joined.member_id.clone();
    let sync =
        SyncGroupRequest { group: "g".into(), member_id, generation: 1, ..Default::default() };
    rig.run(|groups, cx| groups.sync_group(cx, &sync, tokio::sync::oneshot::channel().0));
    joined.member_id
}

#[test]
fn a_group_is_in_the_partition_that_java_would_choose() {
    // The last name's hash is `Integer.MIN_VALUE`.
    for (group, partition) in [("", 0), ("hello", 22), ("😀", 49), ("polygenelubricants", 0)] {
        assert_eq!(partition_of(group, 50), partition, "{group}");
    }
}

#[test]
fn without_members_each_offset_expires_by_its_own_age_and_then_the_group_goes() {
    let mut rig = rig();
    rig.pass(9 * MINUTE);
    rig.commit(commit_of("g", "read", 0, 8));
    rig.restart();
    rig.pass(MINUTE);
    assert_eq!(topics(&mut rig), ["read"]);
    rig.pass(9 * MINUTE);
    assert_eq!((rig.coordinator.usage(), rig.compact()), (MemoryUse::default(), 0));
}

#[test]
fn a_classic_group_keeps_what_it_reads_and_the_clock_starts_when_it_empties() {
    let mut rig = rig();
    let member_id = become_stable(&mut rig, CONSUMER_PROTOCOL);
    rig.pass(20 * MINUTE);
    assert_eq!(topics(&mut rig), ["read"]);
    let leaver = LeavingMember { member_id, ..Default::default() };
    rig.run(|groups, cx| groups.leave_group(cx, "g", &[leaver]));
    rig.pass(9 * MINUTE);
    rig.restart();
    rig.pass(MINUTE / 2);
    assert_eq!(topics(&mut rig), ["read"]);
    rig.pass(MINUTE / 2);
    assert_eq!((rig.coordinator.usage(), rig.compact()), (MemoryUse::default(), 0));
}

#[test]
fn a_live_group_whose_bytes_are_opaque_keeps_everything() {
    let mut rig = rig();
    become_stable(&mut rig, "connect");
    rig.pass(20 * MINUTE);
    assert_eq!(topics(&mut rig), ["read", "unread"]);
}

#[test]
fn a_consumer_group_keeps_what_its_patterns_match_even_after_a_restart() {
    let mut rig = rig();
    let pattern = Some("r.*".into());
    rig.heartbeat(ConsumerGroupHeartbeatRequest { pattern, ..join_heartbeat("g", "m", &[]) });
    rig.restart();
    rig.pass(20 * MINUTE);
    assert_eq!(topics(&mut rig), ["read"]);
}

#[test]
fn an_old_clients_own_retention_is_obeyed() {
    let mut rig = rig();
    rig.commit(OffsetCommitRequest { retention_ms: 60_000, ..commit_of("g", "unread", 0, 8) });
    rig.commit(OffsetCommitRequest { retention_ms: i64::MAX, ..commit_of("g", "read", 0, 8) });
    rig.restart();
    rig.pass(MINUTE);
    assert_eq!(topics(&mut rig), ["read"]);
    rig.pass(100 * MINUTE);
    assert_eq!(topics(&mut rig), ["read"]);
}

#[test]
fn offsets_go_with_their_topic_even_if_a_crash_and_a_namesake_come_between() {
    for crashes in [false, true] {
        let mut rig = rig();
        rig.world.delete_topic("unread");
        rig.world.create_topic("unread", 1);
        if crashes {
            rig.restart();
        }
        rig.pass(Duration::ZERO);
        assert_eq!((topics(&mut rig), rig.compact()), (vec!["read".into()], 1));
    }
}

#[test]
fn the_reader_of_an_idle_topic_keeps_its_offsets_through_a_short_stop_and_a_restart() {
    let mut rig = rig();
    rig.heartbeat(join_heartbeat("g", "m", &["read"]));
    (0..21).for_each(|_| _ = rig.pass(MINUTE));
    rig.heartbeat_at(LEAVE_EPOCH, join_heartbeat("g", "m", &["read"]));
    rig.restart();
    rig.pass(4 * MINUTE);
    assert_eq!(rig.committed("g"), [("read".into(), 0, 7)]);
    rig.pass(6 * MINUTE);
    assert_eq!(rig.committed("g"), []);
}
