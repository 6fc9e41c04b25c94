//! Requests on a healthy daemon.

use std::io::Write;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::*;
use kafka_protocol::messages::*;

use crate::client::*;
use crate::daemon::{Home, eventually};

const MINUTES_MS: i32 = 600_000;

fn metadata_for(topics: &[&str]) -> MetadataRequest {
    let topic = |topic: &&str| MetadataRequestTopic::default().with_name(Some(name(topic)));
    MetadataRequest::default().with_topics(Some(topics.iter().map(topic).collect()))
}

#[test]
fn a_long_poll_is_woken_from_any_shard_and_later_requests_are_answered_after_it() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "3"]);
    let mut consumer = daemon.client();
    let mut producer = daemon.client();
    producer.create("t", 3, &[]);
    let mut positions = [(0, 0), (1, 0), (2, 0)];
    for partition in 0..3 {
        consumer.send(&fetch_request("t", &positions).with_max_wait_ms(MINUTES_MS), FETCH);
        consumer.send(&ApiVersionsRequest::default(), 0);
        producer.produce("t", partition as i32, plain_batch(b"wake")).unwrap();
        let response = consumer.receive::<FetchRequest>(FETCH);
        assert_eq!(values(&response.responses[0].partitions[partition]), ["wake"]);
        consumer.receive::<ApiVersionsRequest>(0);
        positions[partition].1 += 1;
    }
}

#[test]
fn a_fetch_waits_for_min_bytes_over_all_its_partitions() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "2"]);
    let mut consumer = daemon.client();
    let mut producer = daemon.client();
    producer.create("t", 2, &[]);
    let request = fetch_request("t", &[(0, 0), (1, 0)]).with_max_wait_ms(MINUTES_MS);
    consumer.send(&request.with_min_bytes(3 * plain_batch(b"x").len() as i32), FETCH);
    for partition in [0, 1, 0] {
        producer.produce("t", partition, plain_batch(b"x")).unwrap();
    }
    let response = consumer.receive::<FetchRequest>(FETCH);
    let counts: Vec<_> =
        response.responses[0].partitions.iter().map(|answer| values(answer).len()).collect();
    assert_eq!(counts, [2, 1]);
}

#[test]
fn only_the_first_batch_of_a_fetch_may_pass_its_limit() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "2"]);
    let mut client = daemon.client();
    client.create("t", 4, &[]);
    (1..4)
        .for_each(|partition| assert_eq!(client.produce("t", partition, plain_batch(b"x")), Ok(0)));
    let request = fetch_request("t", &[(0, 0), (3, 0), (2, 0), (1, 0)]).with_max_bytes(1);
    let response = client.call(&request, FETCH);
    let counts: Vec<_> =
        response.responses[0].partitions.iter().map(|answer| values(answer).len()).collect();
    assert_eq!(counts, [0, 1, 0, 0]);
}

#[test]
fn pipelined_writes_keep_their_order_however_the_bytes_arrive() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "2", "--set", "num.partitions=2"]);
    let mut client = daemon.client();
    let sent: Vec<_> =
        (0..600).map(|n| vec![n as u8; if n % 100 == 0 { 300_000 } else { n }]).collect();
    let mut bytes = frame(&metadata_for(&["t"]), 9, 1);
    for (id, value) in (2..).zip(&sent) {
        let request = produce_request("t", [(0, plain_batch(value)), (1, plain_batch(value))]);
        bytes.extend(frame(&request.with_acks(id as i16 % 2), PRODUCE, id));
    }
    let (slowly, at_once) = bytes.split_at(200);
    slowly.iter().for_each(|byte| client.stream.write_all(&[*byte]).unwrap());
    client.stream.write_all(at_once).unwrap();

    client.receive::<MetadataRequest>(9);
    for offset in (1..600).step_by(2) {
        let response = client.receive::<ProduceRequest>(PRODUCE);
        let answers = &response.responses[0].partition_responses;
        assert!(
            answers.iter().all(|answer| (answer.error_code, answer.base_offset) == (0, offset))
        );
    }
    assert!((0..2).all(|partition| daemon.client().read_all("t", partition) == sent));
}

#[test]
fn metadata_creates_a_topic_only_if_both_sides_allow_it() {
    let codes = |settings: &str, allow, topic| {
        let home = Home::new();
        let daemon = home.start(&["--set", settings]);
        let request = metadata_for(&[topic, topic]).with_allow_auto_topic_creation(allow);
        let topics = daemon.client().call(&request, 12).topics;
        topics.iter().map(|topic| (topic.error_code, topic.partitions.len())).collect::<Vec<_>>()
    };
    assert_eq!(codes("num.partitions=3", true, "t"), [(0, 3)]);
    assert_eq!(codes("num.partitions=3", false, "t"), [(3, 0)]);
    assert_eq!(codes("auto.create.topics.enable=false", true, "t"), [(3, 0)]);
    assert_eq!(codes("num.partitions=3", true, "../t"), [(17, 0)]);
    assert_eq!(codes("num.partitions=1000001", true, "t"), [(44, 0)]);
}

#[test]
fn a_wildcard_listener_advertises_the_address_that_the_client_reached() {
    let home = Home::new();
    let daemon = home.start(&["--listen", "0.0.0.0:0"]);
    for host in ["127.0.0.1", "127.0.0.2"] {
        let port = daemon.address.port();
        let mut client = Client::connect(format!("{host}:{port}").parse().unwrap());
        let broker = client.call(&metadata_for(&[]), 12).brokers.remove(0);
        assert_eq!((broker.host.as_str(), broker.port), (host, port.into()));
        let coordinator = client.call(&FindCoordinatorRequest::default(), 3);
        assert_eq!((coordinator.host.as_str(), coordinator.node_id), (host, broker.node_id));
    }
}

#[test]
fn an_epoch_ends_at_the_high_watermark_and_a_later_one_is_unknown() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    client.produce("t", 0, plain_batch(b"x")).unwrap();
    for (epoch, expected) in [(0, (0, 1)), (1, (-1, -1))] {
        let partitions = vec![OffsetForLeaderPartition::default().with_leader_epoch(epoch)];
        let topic =
            OffsetForLeaderTopic::default().with_topic(name("t")).with_partitions(partitions);
        let response =
            client.call(&OffsetForLeaderEpochRequest::default().with_topics(vec![topic]), 4);
        let answer = &response.topics[0].partitions[0];
        assert_eq!((answer.error_code, (answer.leader_epoch, answer.end_offset)), (0, expected));
    }
}

#[test]
fn segments_roll_by_size_and_by_time_with_no_traffic() {
    let home = Home::new();
    let daemon = home.start(&["--set", "log.roll.ms=200"]);
    let mut client = daemon.client();
    client.create("timed", 1, &[]);
    client.create("sized", 1, &[("segment.bytes", "1024"), ("segment.ms", "86400000")]);
    client.produce("timed", 0, plain_batch(b"x")).unwrap();
    for bytes in [400, 400, 400, 5000, 1] {
        client.produce("sized", 0, plain_batch(&vec![0; bytes])).unwrap();
    }
    let named =
        |bases: &[u8]| bases.iter().map(|base| format!("{base:020}.log")).collect::<Vec<_>>();
    assert_eq!(home.names("data/sized-0", ".log"), named(&[0, 2, 3, 4]));
    eventually("it rolls", || {
        daemon.metric(r#"sapwood_segment_rolls_total{reason="time"}"#) == 1.0
    });
    assert_eq!(home.names("data/timed-0", ".log"), named(&[0, 1]));
    assert_eq!(daemon.metric(r#"sapwood_segment_rolls_total{reason="size"}"#), 3.0);
}
