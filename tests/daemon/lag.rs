//! The metrics of consumer groups.

use std::time::{Duration, Instant};

use kafka_protocol::messages::*;
use kafka_protocol::records::Compression;

use crate::client::*;
use crate::daemon::{Daemon, Home};

#[test]
fn lag_is_exact_and_never_negative_and_its_series_go_with_the_group_or_the_topic() {
    let group = "a \"b\"\\\n{c}";
    let label = r#"consumergroup="a \"b\"\\\n{c}""#;
    let home = Home::new();
    let daemon = home.start(&["--shards", "2"]);
    let mut client = daemon.client();
    client.create("t", 5, &[]);
    client.find_coordinator();
    for partition in 0..5 {
        client.produce("t", partition, batch(&[&b"v"[..]; 10], None, Compression::None)).unwrap();
    }
    for (partition, offset) in [(0, 3), (1, 10), (2, 99), (3, -1)] {
        assert_eq!(client.commit(group, "t", partition, offset), 0);
    }
    client.commit("other", "t", 0, 9);

    let of_partitions = |name: &str| {
        let series = |at| format!(r#"{name}{{{label},topic="t",partition="{at}"}}"#);
        [0, 1, 2].map(|at| daemon.metric(&series(at)))
    };
    assert_eq!(of_partitions("sapwood_consumergroup_lag_records"), [7.0, 0.0, 0.0]);
    assert_eq!(of_partitions("kafka_consumergroup_lag"), [7.0, 0.0, 0.0]);
    assert_eq!(of_partitions("kafka_consumergroup_current_offset"), [3.0, 10.0, 99.0]);
    assert_eq!(of_partitions("sapwood_consumergroup_lag_seconds")[1..], [0.0, 0.0]);
    for (series, value) in [
        (format!(r#"kafka_consumergroup_lag_sum{{{label},topic="t"}}"#), 7.0),
        (format!(r#"kafka_consumergroup_current_offset_sum{{{label},topic="t"}}"#), 112.0),
        (format!("kafka_consumergroup_members{{{label}}}"), 0.0),
        (r#"kafka_topic_partition_current_offset{topic="t",partition="4"}"#.into(), 10.0),
        (r#"kafka_topic_partition_oldest_offset{topic="t",partition="4"}"#.into(), 0.0),
        (r#"kafka_topic_partitions{topic="t"}"#.into(), 5.0),
        (format!(r#"kafka_broker_info{{id="1",address="{}"}}"#, daemon.address), 1.0),
    ] {
        assert_eq!(daemon.metric(&series), value, "{series}");
    }
    let lags = || daemon.get("/metrics").1.matches("\nkafka_consumergroup_lag{").count();
    assert_eq!(lags(), 4, "a partition with nothing committed has no series");

    client.call(&DeleteGroupsRequest::default().with_groups_names(vec![group_id(group)]), 2);
    assert!(lags() == 1 && !daemon.get("/metrics").1.contains(label));
    client.call(&DeleteTopicsRequest::default().with_topic_names(vec![name("t")]), 5);
    client.create("t", 5, &[]);
    assert_eq!((lags(), client.committed("other")), (0, Ok(vec![])));
}

#[test]
fn lag_in_seconds_goes_by_the_brokers_clock_and_keeps_growing_even_after_a_kill() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "2"]);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    client.find_coordinator();
    // The records' own timestamps are in 1970. The second is large enough to bypass the journal.
    let appends = [1, 200_000, 1].map(|bytes| {
        let sent = Instant::now();
        let offset = client.produce("t", 0, plain_batch(&vec![0; bytes])).unwrap();
        let acknowledged = Instant::now();
        client.commit(&offset.to_string(), "t", 0, offset);
        std::thread::sleep(Duration::from_millis(1500));
        (sent, acknowledged)
    });
    let check = |daemon: &Daemon| {
        for (group, (sent, acknowledged)) in appends.iter().enumerate() {
            daemon.client().committed(&group.to_string()).unwrap();
            let labels = format!(r#"consumergroup="{group}",topic="t",partition="0""#);
            let least = acknowledged.elapsed().as_secs_f64() - 1.0;
            let lag = daemon.metric(&format!("sapwood_consumergroup_lag_seconds{{{labels}}}"));
            let right = least..=sent.elapsed().as_secs_f64() + 1.0;
            assert!(right.contains(&lag), "{lag} for record {group} is not in {right:?}");
        }
    };
    check(&daemon);
    drop(daemon);
    std::thread::sleep(Duration::from_millis(2500));
    check(&home.start(&["--shards", "3"]));
}
