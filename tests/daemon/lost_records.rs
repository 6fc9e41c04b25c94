//! Records that are deleted before a group has read them, in the metrics and the commands.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::*;
use kafka_protocol::records::Compression;
use serde_json::{Value, json};

use crate::client::*;
use crate::daemon::{Daemon, Home, eventually, outcome, sapwood};

fn lost(daemon: &Daemon, group: &str) -> f64 {
    daemon.metric(&format!(
        r#"sapwood_consumergroup_lost_records_total{{consumergroup="{group}",topic="t"}}"#
    ))
}

fn printed(arguments: &[&str]) -> String {
    let (code, stdout, stderr) = outcome(sapwood(arguments).output());
    assert_eq!(code, 0, "{stderr}");
    stdout
}

fn described(daemon: &Daemon, group: &str) -> Value {
    let address = daemon.address.to_string();
    serde_json::from_str(&printed(&["group", "describe", group, "--json", "--bootstrap", &address]))
        .unwrap()
}

/// Topic `t` has 500 records from 1970. Group `behind` has committed 10 of them, and `ahead` all.
fn start(home: &Home, flags: &[&str]) -> Daemon {
    let daemon = home.start(flags);
    let mut client = daemon.client();
    client.create("t", 1, &[("retention.ms", "-1")]);
    client.find_coordinator();
    client.produce("t", 0, batch(&[&b"v"[..]; 500], None, Compression::None)).unwrap();
    client.commit("behind", "t", 0, 10);
    client.commit("ahead", "t", 0, 500);
    assert_eq!(lost(&daemon, "behind"), 0.0);
    daemon
}

fn delete_before(daemon: &Daemon, offset: i64) {
    let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
    let topic = DeleteRecordsTopic::default().with_name(name("t")).with_partitions(partitions);
    let response =
        daemon.client().call(&DeleteRecordsRequest::default().with_topics(vec![topic]), 2);
    assert_eq!(response.topics[0].partitions[0].low_watermark, offset);
}

#[test]
fn records_deleted_unread_are_shown_and_counted_even_after_a_restart() {
    let home = Home::new();
    let daemon = start(&home, &[]);
    delete_before(&daemon, 400);
    assert_eq!((lost(&daemon, "behind"), lost(&daemon, "ahead")), (390.0, 0.0));
    let report = described(&daemon, "behind");
    let row = &report["partitions"][0];
    assert_eq!([&row["start_offset"], &row["lost_records"], &row["lag_records"]], [400, 390, 490]);
    assert_eq!(described(&daemon, "ahead")["group"]["lost_records"], 0);
    let text =
        printed(&["group", "describe", "behind", "--bootstrap", &daemon.address.to_string()]);
    assert!(text.contains("lag=490 lost=390"), "{text}");
    daemon.stop();

    let daemon = home.start(&[]);
    daemon.client().committed("behind").unwrap();
    assert_eq!(lost(&daemon, "behind"), 390.0);
}

#[test]
fn a_loss_stays_counted_when_the_group_skips_it_between_two_scrapes() {
    let home = Home::new();
    let daemon = start(&home, &["--set", "sapwood.metrics.detail=topic"]);
    delete_before(&daemon, 400);
    daemon.client().commit("behind", "t", 0, 500);
    assert_eq!(lost(&daemon, "behind"), 390.0);
    let url = daemon.metrics_address.to_string();
    let top: Value =
        serde_json::from_str(&printed(&["top", "--json", "--interval", "100ms", "--url", &url]))
            .unwrap();
    let first = &top["groups"][0];
    assert_eq!((&first["group"], &first["lost_records"]), (&json!("behind"), &json!(390)));
}

#[test]
fn records_that_retention_deletes_unread_are_counted() {
    let home = Home::new();
    let daemon = start(&home, &["--set", "log.retention.check.interval.ms=100"]);
    let address = daemon.address.to_string();
    printed(&["topic", "alter", "t", "--config", "retention.ms=1", "--bootstrap", &address]);
    eventually("retention has run", || lost(&daemon, "behind") == 490.0);
    assert_eq!(described(&daemon, "behind")["group"]["lost_records"], 490);
    assert_eq!(lost(&daemon, "ahead"), 0.0);
}
