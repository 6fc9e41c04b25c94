//! Committed offsets on a real disk. The interoperability suite has the group protocols.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::*;

use crate::client::*;
use crate::daemon::{Home, eventually};

const COORDINATOR_NOT_AVAILABLE: i16 = 15;
const PARTITIONS: i32 = 20;

fn commit_until_killed(mut client: Client, acknowledged: &AtomicI64) -> std::io::Result<()> {
    loop {
        let next = acknowledged.load(SeqCst) + 1;
        client.try_send(
            &commit_request("g", "t", (0..PARTITIONS).map(|index| (index, next))),
            COMMIT,
        )?;
        let response = client.try_receive::<OffsetCommitRequest>(COMMIT)?;
        assert!(response.topics[0].partitions.iter().all(|partition| partition.error_code == 0));
        acknowledged.store(next, SeqCst);
    }
}

#[test]
fn kills_amid_rolls_and_compaction_lose_no_acknowledged_commit_and_the_log_stays_small() {
    const SEGMENT: usize = 16 << 10;
    let home = Home::new();
    let acknowledged = AtomicI64::new(0);
    let segment = format!("offsets.topic.segment.bytes={SEGMENT}");
    let start = |shards| {
        home.start(&["--shards", shards, "--set", &segment, "--set", "log.cleaner.enable=false"])
    };
    let mut daemon = start("1");
    daemon.client().create("t", PARTITIONS, &[]);
    daemon.client().find_coordinator();
    for shards in ["3", "2", "1", "4", "2"] {
        let client = daemon.client();
        let goal = acknowledged.load(SeqCst) + 100;
        std::thread::scope(|threads| {
            threads.spawn(|| commit_until_killed(client, &acknowledged));
            eventually("it is under way", || acknowledged.load(SeqCst) >= goal);
            drop(daemon);
        });
        daemon = start(shards);
        let offsets = daemon.client().committed("g").unwrap();
        let last = acknowledged.load(SeqCst);
        let is_whole = |offset| offsets == vec![offset; PARTITIONS as usize];
        assert!(is_whole(last) || is_whole(last + 1), "{offsets:?} after {last}");
    }
    // Java's hash of `g` is 103.
    let size = r#"sapwood_partition_size_bytes{topic="__consumer_offsets",partition="3"}"#;
    eventually("it is compacted", || (1..3 * SEGMENT).contains(&(daemon.metric(size) as usize)));
}

#[test]
fn a_commit_that_cannot_be_written_is_refused_and_never_seen_and_then_commits_resume() {
    let home = Home::new();
    let daemon = home.start(&["--set", "offsets.topic.segment.bytes=1024"]);
    let mut client = daemon.client();
    client.create("t", PARTITIONS, &[]);
    client.find_coordinator();
    // It fills a segment, so the next commit needs a new file.
    client.call(&commit_request("g", "t", (0..PARTITIONS).map(|index| (index, 6))), COMMIT);
    let usual = daemon.limit_descriptors(Some(0));
    assert_eq!(client.commit("g", "t", 0, 7), COORDINATOR_NOT_AVAILABLE);
    daemon.limit_descriptors(usual);
    eventually("it answers again", || client.committed("g").is_ok());
    assert_eq!(client.committed("g"), Ok(vec![6; PARTITIONS as usize]));
    assert_eq!(client.commit("g", "t", 0, 8), 0);
    assert_eq!(client.committed("g").unwrap()[..2], [8, 6]);
    assert_eq!(daemon.metric("sapwood_coordinators_unavailable"), 0.0);
    assert!(daemon.stop().contains("the groups in __consumer_offsets-3 are unavailable"));
}

#[test]
fn a_stop_sends_a_waiting_member_to_look_for_its_coordinator() {
    const NOT_COORDINATOR: i16 = 16;
    let home = Home::new();
    let daemon = home.start(&["--set", "group.initial.rebalance.delay.ms=600000"]);
    let mut client = daemon.client();
    client.find_coordinator();
    let join = JoinGroupRequest::default()
        .with_group_id(group_id("g"))
        .with_session_timeout_ms(10_000)
        .with_protocol_type("any".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("any".into())]);
    client.send(&join, 3);
    let members = r#"kafka_consumergroup_members{consumergroup="g"} 1"#;
    eventually("it waits", || daemon.get("/metrics").1.contains(members));
    daemon.stop();
    assert_eq!(client.receive::<JoinGroupRequest>(3).error_code, NOT_COORDINATOR);
}

#[test]
fn a_job_that_makes_up_groups_is_refused_alone_and_its_groups_are_all_listed_and_swept() {
    const INVALID_COMMIT_OFFSET_SIZE: i16 = 28;
    let home = Home::new();
    let settings = [
        "sapwood.groups.memory.bytes=1048576",
        "offsets.topic.num.partitions=2",
        "offsets.retention.check.interval.ms=100",
    ];
    let daemon = home.start(&settings.map(|setting| ["--set", setting]).concat());
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    client.create("kept", 1, &[]);
    client.find_coordinator();
    let mut errors = Vec::new();
    while !errors.contains(&INVALID_COMMIT_OFFSET_SIZE) {
        let numbers = errors.len()..errors.len() + 50;
        for number in numbers.clone() {
            let group = format!("runaway-{}", format!("{number:06}").repeat(15));
            client.send(&commit_request(&group, "t", [(0, 1)]), COMMIT);
        }
        let responses = numbers.map(|_| client.receive::<OffsetCommitRequest>(COMMIT));
        errors.extend(responses.map(|response| response.topics[0].partitions[0].error_code));
    }
    assert_eq!(client.commit("billing", "kept", 0, 7), 0);

    let taken = errors.iter().filter(|error| **error == 0).count();
    let mut listed = || client.call(&ListGroupsRequest::default(), 4).groups.len();
    assert!(taken > 2500, "a page has about 1,000 groups, and {taken} do not fill one in each");
    assert_eq!(listed(), taken + 1);
    let deletion = DeleteTopicsRequest::default().with_topic_names(vec![name("t")]);
    assert_eq!(daemon.client().call(&deletion, 5).responses[0].error_code, 0);
    eventually("the groups go with their offsets", || listed() == 1);
    assert_eq!(client.commit("runaway-1", "kept", 0, 7), 0);
    assert!(daemon.stop().contains("sapwood.groups.memory.bytes"), "the refusal is logged");
}

#[test]
fn a_listing_that_is_larger_than_all_memory_is_refused_but_a_narrower_one_is_served() {
    const MESSAGE_TOO_LARGE: i16 = 10;
    let home = Home::new();
    let settings = [
        "sapwood.shards=1",
        "sapwood.memory.bytes=16777216",
        "sapwood.groups.memory.bytes=134217728",
        "offsets.topic.num.partitions=2",
    ];
    let daemon = home.start(&settings.map(|setting| ["--set", setting]).concat());
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    client.find_coordinator();
    let stem = "-".repeat(32_000);
    let mut list_after = |numbers: std::ops::Range<usize>| {
        for number in numbers {
            assert_eq!(client.commit(&format!("{number}{stem}"), "t", 0, 1), 0);
        }
        let listed = client.call(&ListGroupsRequest::default(), 4);
        (listed.error_code, listed.groups.len())
    };
    assert_eq!(list_after(0..10), (0, 10));
    assert_eq!(list_after(10..530), (MESSAGE_TOO_LARGE, 0));
    let stable = ListGroupsRequest::default().with_states_filter(vec!["Stable".into()]);
    assert_eq!(client.call(&stable, 4).error_code, 0);
}
