//! What many ids, groups and offsets take, and that an event costs what it changes.
//!
//! A million of each must fit the default memory of one shard, which 50 coordinators share. So these
//! tests give one coordinator a fiftieth of both.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::oneshot;

use super::rig::*;
use crate::base::Offset;
use crate::coordinator::transaction::Filter;
use crate::kafka::format::transaction::{Decision, Marker, ProducerIdentity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

const MANY: usize = 1_000_000 / 50;
const BUDGET: usize = (256 << 20) / 50;
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

fn rig<C: CoordinatorState>(settings: &[(&str, &str)]) -> Rig<C> {
    let mut rig = Rig::new(settings).with_topic("t", 100).with_topic("other", 1);
    rig.world.budget = BUDGET;
    rig
}

/// Every item of a listing. No page may be long.
fn all_pages<T>(mut read: impl FnMut(Option<&str>) -> Page<T>) -> Vec<T> {
    let mut all = Vec::new();
    let mut after = None;
    loop {
        let Page { items, next } = read(after.as_deref());
        assert!(items.len() <= PAGE_ROWS);
        all.extend(items);
        after = next;
        if after.is_none() {
            return all;
        }
    }
}

fn commit_all(rig: &mut Rig, group: &str, topic: &str, partitions: i32) {
    let mut request = commit_of(group, topic, 0, 0);
    let commit = |index| {
        let offset = Offset(5_000_000_000);
        PartitionCommit { index, offset, leader_epoch: 1 << 30, ..Default::default() }
    };
    request.topics[0].partitions = (0..partitions).map(commit).collect();
    let response = rig.run(|groups, cx| groups.offset_commit(cx, request, 9, ConsumerId(70_000)));
    assert!(response[0].partitions.iter().all(|answer| answer.error == ErrorCode::NONE));
}

/// The memory in use once the planner has forgotten the consumers.
fn settled_bytes(rig: &mut Rig) -> usize {
    rig.world.elapsed += Duration::from_secs(300);
    rig.run(|groups, cx| groups.take_activity(cx, Duration::ZERO));
    rig.coordinator.usage().bytes
}

/// Lets everything expire, and checks that no step of the sweep is long.
fn expire<C: CoordinatorState>(rig: &mut Rig<C>, records: usize) {
    let steps = rig.pass(WEEK);
    assert_eq!(steps.iter().sum::<usize>(), records);
    assert!(steps.iter().all(|stored| *stored < 1000), "{steps:?}");
    assert_eq!(rig.coordinator.usage(), MemoryUse::default());
}

#[test]
fn transactional_ids_with_long_names_take_a_few_dozen_bytes_each() {
    let mut rig = rig::<TransactionCoordinator>(&[]);
    let job = "Source: orders -> Map -> Filter -> Sink: enriched-7df19f87deec5680128845fd9a6ca18d";
    let id = |number: usize| format!("{job}-{}-{}", number % 4, number * 50 / 4);
    let last = (0..MANY).map(|number| rig.init(&id(number), None).unwrap()).last().unwrap();
    rig.add_for(&id(MANY - 1), last).unwrap();
    assert!(rig.coordinator.usage().bytes < MANY * 40, "{:?}", rig.coordinator.usage());

    rig.restart();
    assert!(rig.coordinator.usage().bytes < MANY * 40, "{:?}", rig.coordinator.usage());
    let filter = Filter::new(ListTransactionsRequest::default()).unwrap();
    let listed = all_pages(|after| rig.start(|owner, cx| owner.list(cx, &filter, after)));
    assert_eq!(listed.iter().filter(|one| one.state == "Ongoing").count(), 1);
    assert_eq!(listed.len(), MANY);
    assert_eq!(
        BTreeSet::from_iter(listed.into_iter().map(|one| one.id)),
        (0..MANY).map(id).collect()
    );
    assert_eq!(rig.coordinator.open_transactions(), [(last.id, id(MANY - 1).into())]);

    rig.world.elapsed += Duration::from_secs(60);
    rig.init(&id(MANY - 1), None).unwrap_err();
    expire(&mut rig, MANY);
}

/// The manual's figures, at a five-hundredth of the memory and with a tenth to spare.
#[test]
fn one_shards_memory_holds_two_million_used_ids_or_offsets_or_a_million_groups() {
    const MILLION: usize = 1_100_000 / 500;
    let mut ids = rig::<TransactionCoordinator>(&[]);
    ids.world.budget = BUDGET / 10;
    let job = "Source: orders -> Map -> Filter -> Sink: enriched-7df19f87deec5680128845fd9a6ca18d";
    for number in 0..2 * MILLION {
        let id = format!("{job}-{}-{}", number % 4, number * 50 / 4);
        let producer = ids.init(&id, None).unwrap();
        ids.add_for(&id, producer).unwrap();
        ids.decide_for(&id, producer, Decision::Commit);
        ids.write_markers();
    }
    for (groups, each) in [(2 * MILLION / 100, 100), (MILLION, 1)] {
        let mut rig = rig(&[]);
        rig.world.budget = BUDGET / 10;
        (0..groups)
            .for_each(|number| commit_all(&mut rig, &format!("job-{}", number * 50), "t", each));
    }
}

#[test]
fn a_hundred_thousand_open_transactions_outlast_a_restart_and_each_times_out_once() {
    const OPEN: usize = MANY / 10;
    let mut rig = rig::<TransactionCoordinator>(&[]);
    let id = |number: usize| format!("worker-{number}");
    let producers = Vec::from_iter((0..OPEN).map(|number| rig.init(&id(number), None).unwrap()));
    for (number, producer) in producers.into_iter().enumerate() {
        rig.add_for(&id(number), producer).unwrap();
    }
    rig.restart();
    assert_eq!(rig.coordinator.open_transactions().len(), OPEN);
    rig.world.elapsed += Duration::from_secs(60);
    rig.write_markers();
    assert_eq!(rig.log.len(), 4 * OPEN, "each is created, opened, aborted and completed");
    assert!(
        (0..OPEN)
            .all(|number| rig.coordinator.describe(&id(number)).unwrap().state == "CompleteAbort")
    );
    assert!(rig.coordinator.usage().bytes < OPEN * 50, "{:?}", rig.coordinator.usage());
}

#[test]
fn among_many_open_transactions_of_one_group_each_marker_decides_only_its_own_offset() {
    const OPEN: i32 = 2000;
    let mut rig = rig::<GroupCoordinator>(&[]).with_topic("wide", OPEN as usize);
    let producer = |index: i32| ProducerIdentity { id: index.into(), epoch: 0 };
    for index in 0..OPEN {
        let request = commit_of("g", "wide", index, 7);
        let errors = rig.run(|groups, cx| groups.txn_offset_commit(cx, request, producer(index)));
        assert_eq!(errors, [ErrorCode::NONE]);
    }
    for index in (0..OPEN).rev() {
        let decision = Decision::commit_if(index % 2 == 0);
        let marker = Marker { producer: producer(index), decision, coordinator_epoch: 0 };
        rig.run(|groups, cx| groups.complete_transaction(cx, marker));
    }
    assert!(rig.committed("g").into_iter().map(|(_, index, _)| index).eq((0..OPEN).step_by(2)));
    assert!(settled_bytes(&mut rig) < OPEN as usize / 2 * 40, "{:?}", rig.coordinator.usage());
}

#[test]
fn offsets_in_groups_of_a_hundred_take_a_few_dozen_bytes_each() {
    let mut rig = rig(&[]);
    (0..MANY / 100).for_each(|number| commit_all(&mut rig, &format!("service-{number}"), "t", 100));
    assert!(settled_bytes(&mut rig) < MANY * 40, "{:?}", rig.coordinator.usage());
    rig.restart();
    assert!(rig.coordinator.usage().bytes < MANY * 40, "{:?}", rig.coordinator.usage());
    assert_eq!(rig.reports().iter().map(|report| report.offsets.len()).sum::<usize>(), MANY);
    expire(&mut rig, MANY + MANY / 100);
}

#[test]
fn the_groups_that_console_consumers_leave_take_a_few_dozen_bytes_each() {
    let mut rig = rig(&[("group.initial.rebalance.delay.ms", "0")]);
    let id = |number: usize| format!("console-consumer-{}", number * 50);
    let groups = MANY / 4;
    for group in (0..groups).map(id) {
        let member_id = rig.join(join_of(&group, &Subscription::default()), 3).unwrap().member_id;
        let sync = SyncGroupRequest { group, member_id, generation: 1, ..Default::default() };
        rig.run(|groups, cx| groups.sync_group(cx, &sync, oneshot::channel().0));
        let SyncGroupRequest { group, member_id, .. } = sync;
        let commit = commit_of(&group, "t", 0, 123_456);
        let commit =
            OffsetCommitRequest { member_id: member_id.clone(), member_epoch: 1, ..commit };
        assert_eq!(rig.commit(commit), ErrorCode::NONE);
        let leaver = LeavingMember { member_id, ..Default::default() };
        rig.run(|groups, cx| groups.leave_group(cx, &group, &[leaver]));
    }
    for _ in ["before a restart", "after it"] {
        assert!(rig.coordinator.usage().bytes < groups * 80, "{:?}", rig.coordinator.usage());
        assert!(rig.run(|groups, cx| groups.take_activity(cx, Duration::ZERO)).is_empty());
        let listed = all_pages(|after| rig.coordinator.list_groups(after));
        assert!(listed.iter().all(|one| one.state == "Empty" && one.protocol_type == "consumer"));
        assert_eq!((listed.len(), rig.coordinator.usage().count), (groups, groups));
        rig.restart();
    }
    let rejoined = rig.join(join_of(&id(7), &Subscription::default()), 3).unwrap();
    assert_eq!(rejoined.generation, 3, "the generation goes on from where it was");
    let leaver = LeavingMember { member_id: rejoined.member_id, ..Default::default() };
    rig.run(|groups, cx| groups.leave_group(cx, &id(7), &[leaver]));
    expire(&mut rig, 2 * groups);
}

#[test]
fn a_deleted_topics_offsets_are_hidden_at_once_and_deleted_in_short_steps() {
    let mut rig = rig(&[]).with_topic("unread", 1);
    for number in 0..50 {
        commit_all(&mut rig, &number.to_string(), "t", 100);
        commit_all(&mut rig, &number.to_string(), "other", 1);
    }
    rig.world.delete_topic("unread");
    assert!(rig.pass(Duration::ZERO).is_empty(), "no group is visited");

    rig.world.delete_topic("t");
    rig.world.create_topic("t", 100);
    assert_eq!(rig.committed("49").len(), 1);
    assert!(rig.reports().iter().all(|report| report.offsets.len() == 1));
    // Commits to the new topic come before the sweep, which must spare them.
    rig.commit(commit_of("48", "t", 0, 7));
    let producer = ProducerIdentity { id: 1, epoch: 0 };
    rig.run(|groups, cx| groups.txn_offset_commit(cx, commit_of("49", "t", 0, 8), producer));
    let steps = rig.pass(Duration::ZERO);
    assert_eq!(steps.iter().sum::<usize>(), 50 * 100 - 2);
    assert!(steps.iter().all(|stored| *stored < 1000), "{steps:?}");
    let marker = Marker { producer, decision: Decision::Commit, coordinator_epoch: 0 };
    rig.run(|groups, cx| groups.complete_transaction(cx, marker));
    // The rig's log does not tell a marker from a record.
    rig.log.pop();
    for _ in ["before a restart", "after it"] {
        assert_eq!(rig.committed("48")[1..], [("t".into(), 0, 7)]);
        assert_eq!(rig.committed("49")[1..], [("t".into(), 0, 8)]);
        assert_eq!(rig.compact(), 52);
        rig.restart();
    }
}

#[test]
fn a_wide_group_is_swept_in_short_steps_that_spare_what_is_committed_meanwhile() {
    const WIDTH: usize = 3000;
    let mut rig = rig(&[]).with_topic("doomed", WIDTH).with_topic("wide", WIDTH);
    for topic in ["other", "doomed", "wide"] {
        let partitions = rig.world.catalog.topic(topic).unwrap().partitions.len();
        commit_all(&mut rig, "g", topic, partitions as i32);
    }
    commit_all(&mut rig, "later", "t", 1);
    rig.world.delete_topic("doomed");
    let steps = rig.pass(Duration::ZERO);
    assert_eq!(steps.iter().sum::<usize>(), WIDTH);
    assert!(steps.iter().all(|stored| *stored < 1000), "{steps:?}");

    rig.world.elapsed += WEEK;
    rig.run(GroupCoordinator::sweep);
    assert!(rig.committed("g").len() > WIDTH - 1000);
    for index in [0, 2000] {
        rig.commit(commit_of("g", "wide", index, 7));
    }
    assert!(rig.pass(Duration::ZERO).iter().all(|stored| *stored < 1000));
    rig.restart();
    assert_eq!(rig.committed("g"), [("wide".into(), 0, 7), ("wide".into(), 2000, 7)]);
    assert_eq!(rig.compact(), 2);
}

#[test]
fn all_offsets_of_a_wide_group_with_a_member_are_renewed_in_short_steps() {
    const WIDTH: usize = 3000;
    let mut rig =
        rig(&[("offsets.retention.minutes", "1"), ("offsets.retention.check.interval.ms", "1000")])
            .with_topic("wide", WIDTH);
    commit_all(&mut rig, "g", "wide", WIDTH as i32);
    rig.heartbeat(join_heartbeat("g", "m", &["wide"]));
    assert_eq!(rig.pass(Duration::from_secs(29)), [0]);
    let steps = rig.pass(Duration::from_secs(1));
    assert_eq!(steps.iter().sum::<usize>(), WIDTH);
    assert!(steps.iter().all(|stored| *stored < 1000), "{steps:?}");
    rig.pass(Duration::from_secs(59));
    assert_eq!(rig.committed("g").len(), WIDTH);
}

#[test]
fn a_group_that_was_deleted_while_empty_stays_deleted() {
    let mut rig = rig::<GroupCoordinator>(&[]);
    let epoch = rig.heartbeat(join_heartbeat("g", "m", &["t"])).member_epoch;
    rig.heartbeat_at(LEAVE_EPOCH, join_heartbeat("g", "m", &[]));
    rig.restart();
    assert_eq!(rig.heartbeat(join_heartbeat("g", "m", &["t"])).member_epoch, epoch + 2);
    rig.heartbeat_at(LEAVE_EPOCH, join_heartbeat("g", "m", &[]));
    assert_eq!(rig.run(|groups, cx| groups.delete_group(cx, "g")), ErrorCode::NONE);
    rig.restart();
    assert_eq!(rig.coordinator.usage(), MemoryUse::default());
}

#[test]
fn a_new_topic_is_matched_once_for_each_pattern_and_moves_only_the_groups_that_it_concerns() {
    let mut rig = GroupRig::new(&[]);
    (0..200).for_each(|number| rig.world.create_topic(&format!("t{}-{number}", number % 10), 1));
    let mut epochs = [JOIN_EPOCH; 100];
    let mut beat_all = |rig: &mut Rig| {
        let mut moved = Vec::new();
        for (number, epoch) in epochs.iter_mut().enumerate() {
            let mut request = join_heartbeat(&number.to_string(), "m", &[]);
            request.pattern = Some(format!("t{}-.*", number % 10));
            let answer = rig.heartbeat_at(*epoch, request).member_epoch;
            moved.extend((std::mem::replace(epoch, answer) != answer).then_some(number));
        }
        moved
    };
    assert_eq!(beat_all(&mut rig).len(), 100);
    assert_eq!(rig.world.patterns.names_tried(), [200; 10]);

    rig.world.create_topic("unwanted", 1);
    let stored = rig.log.len();
    assert_eq!((beat_all(&mut rig), rig.log.len()), (vec![], stored));
    rig.world.delete_topic("t4-4");
    assert_eq!(beat_all(&mut rig), Vec::from_iter((4..100).step_by(10)));
    rig.world.create_topic("t3-new", 1);
    assert_eq!(beat_all(&mut rig), Vec::from_iter((3..100).step_by(10)));
    assert_eq!(rig.world.patterns.names_tried(), [203; 10]);
}

#[test]
fn twelve_thousand_members_that_start_together_all_get_into_one_generation() {
    const MEMBERS: usize = 12_000;
    let mut rig = GroupRig::new(&[]);
    let join = join_of("g", &Subscription::default());
    let ids: Vec<_> = (0..MEMBERS).map(|_| rig.join(join.clone(), 9).unwrap().member_id).collect();
    for member_id in ids {
        assert!(rig.join(JoinGroupRequest { member_id, ..join.clone() }, 9).is_none());
    }
    rig.pass(Duration::from_secs(3));
    let group = rig.coordinator.describe_group("g").unwrap();
    assert_eq!((&*group.state, group.members.len()), ("CompletingRebalance", MEMBERS));
}
