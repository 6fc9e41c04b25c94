//! The daemon's history of each topic, through `sapwood advise`, `/advice` and the metrics.

use kafka_protocol::messages::DeleteTopicsRequest;
use serde_json::{Value, json};

use crate::client::*;
use crate::daemon::{Daemon, Home, eventually, outcome, sapwood};

const QUICK: [&str; 2] = ["--set", "sapwood.planner.window.ms=100"];
const SLOW: [&str; 2] = ["--set", "sapwood.planner.window.ms=3600000"];

fn advise(daemon: &Daemon, arguments: &[&str]) -> (i32, String, String) {
    let url = format!("http://{}", daemon.metrics_address);
    outcome(sapwood(&["advise", "--url", &url]).args(arguments).output())
}

fn advice(daemon: &Daemon) -> Value {
    let (code, stdout, stderr) = advise(daemon, &["t", "--json"]);
    assert_eq!(code, 0, "{stderr}");
    serde_json::from_str::<Value>(&stdout).unwrap()["topics"][0].take()
}

fn bytes_seen(advice: &Value) -> f64 {
    let figure = |key| advice[key].as_f64().unwrap_or(0.0);
    (figure("avg_bytes_per_second") * figure("observed_seconds")).round()
}

/// Topic `t` has four partitions, and all its traffic in one. Group `g` has read it all.
fn observed(home: &Home) -> (Daemon, Value) {
    let daemon = home.start(&QUICK);
    let mut client = daemon.client();
    client.create("t", 4, &[]);
    client.find_coordinator();
    let batch = plain_batch(&[0; 100_000]);
    client.produce("t", 1, batch.clone()).unwrap();
    client.commit("g", "t", 1, 1);
    eventually("there is a count", || {
        let advice = advice(&daemon);
        advice["partitions"].is_u64() && bytes_seen(&advice) == batch.len() as f64
    });
    let advice = advice(&daemon);
    (daemon, advice)
}

#[test]
fn history_survives_a_kill_and_the_downtime_is_no_part_of_it() {
    let home = Home::new();
    let (daemon, before) = observed(&home);
    assert_eq!((&before["skew"], &before["basis"]), (&json!(4.0), &json!("default")));
    assert!(before["warnings"].to_string().contains("hot key"));
    drop(daemon);

    let daemon = home.start(&SLOW);
    let after = advice(&daemon);
    assert!(after["windows"].as_u64() >= before["windows"].as_u64());
    assert_eq!(bytes_seen(&after), bytes_seen(&before));
    assert_eq!(after["peak_bytes_per_second"], before["peak_bytes_per_second"]);
    let series = r#"sapwood_topic_recommended_partitions{topic="t",basis="default"}"#;
    assert_eq!(Some(daemon.metric(series)), after["partitions"].as_f64());
    let text = advise(&daemon, &[]).1;
    assert!(text.starts_with("t: 4 partitions, recommended "), "{text}");
    assert!(text.contains("not measured (no backlog), default 0.1 MB/s"), "{text}");
    assert!(
        !text.contains("__consumer_offsets")
            && !daemon.get("/metrics").1.contains("capacity_bytes_per_second{")
    );
    daemon.stop();
    assert_eq!(advice(&home.start(&SLOW)), after);
}

#[test]
fn a_damaged_history_is_dropped_with_a_warning_and_the_records_stay() {
    let home = Home::new();
    observed(&home).0.stop();
    std::fs::write(home.path("data/.sapwood/history"), [0xff; 300]).unwrap();
    let daemon = home.start(&SLOW);
    let advice = advice(&daemon);
    assert_eq!((&advice["windows"], &advice["partitions"]), (&json!(0), &Value::Null));
    assert!(!daemon.get("/metrics").1.contains("recommended_partitions{"));
    assert_eq!(daemon.client().read_all("t", 1).len(), 1);
    let log = daemon.start_up_log.clone() + &daemon.stop();
    assert!(log.contains(".sapwood/history") && log.contains("starts anew"), "{log}");
}

#[test]
fn a_topic_that_is_made_again_starts_without_history() {
    let home = Home::new();
    let (daemon, _) = observed(&home);
    let mut client = daemon.client();
    client.call(&DeleteTopicsRequest::default().with_topic_names(vec![name("t")]), 5);
    let (code, stdout, stderr) = advise(&daemon, &["t"]);
    assert!(code == 1 && stdout.is_empty() && stderr.contains(r#"no topic "t""#), "{stderr}");
    client.create("t", 4, &[]);
    eventually("there is a count", || advice(&daemon)["partitions"].is_u64());
    let advice = advice(&daemon);
    assert_eq!((bytes_seen(&advice), &advice["partitions"]), (0.0, &json!(1)));
}

#[test]
fn the_route_names_a_bad_parameter_and_the_command_a_broker_that_is_gone() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let (status, page) = daemon.get("/advice");
    let advice: Value = serde_json::from_str(&page).unwrap();
    assert_eq!(
        (status, &advice["topics"], &advice["disk"]["size_bytes"]),
        (200, &json!([]), &json!(0))
    );
    for (query, named) in [
        ("egress=2Mb/s", "2Mb/s"),
        ("headroom=1", "headroom"),
        ("egres=1", "egres"),
        ("multiplier=2&downtime=1d", "not both"),
    ] {
        let (status, why) = daemon.get(&format!("/advice?{query}"));
        assert!(status == 400 && why.contains(named), "{why}");
    }
    let address = daemon.metrics_address.to_string();
    daemon.stop();
    let (code, stdout, stderr) =
        outcome(sapwood(&["advise", "--url", &format!("http://{address}")]).output());
    assert!(code == 1 && stdout.is_empty() && stderr.contains(&address), "{stderr}");
}

#[test]
fn a_history_of_under_five_windows_is_refused() {
    let home = Home::new();
    let (code, _, stderr) =
        outcome(home.command(&["--set", "sapwood.planner.history.ms=299999"]).output());
    assert!(
        code == 2
            && stderr.contains("sapwood.planner.history.ms")
            && stderr.contains("five windows"),
        "{stderr}"
    );
}

#[test]
fn a_group_that_has_kept_up_is_credited_with_that_rate_and_still_is_after_a_restart() {
    let home = Home::new();
    let daemon = home.start(&QUICK);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    client.find_coordinator();
    let egress = |daemon: &Daemon| advice(daemon)["groups"][0]["egress_bytes_per_second"].as_f64();
    let record = plain_batch(&[0; 200_000]);
    eventually("it is credited with more than the default", || {
        let offset = client.produce("t", 0, record.clone()).unwrap();
        client.commit("g", "t", 0, offset + 1);
        egress(&daemon) > Some(100_000.0)
    });
    daemon.stop();

    let daemon = home.start(&SLOW);
    daemon.client().committed("g").unwrap();
    assert!(egress(&daemon) > Some(100_000.0));
    let text = advise(&daemon, &[]).1;
    assert!(text.contains("not measured (no backlog), at least "), "{text}");
    assert!(text.contains("set by g, on what it has sustained"), "{text}");
}

#[test]
fn no_more_partitions_are_advised_for_traffic_that_all_has_one_key() {
    let home = Home::new();
    let (daemon, _) = observed(&home);
    let text = advise(&daemon, &["t", "--egress", "1B/s"]).1;
    let headline = "t: 4 partitions, recommended 4 (more will not help the hot key in partition 1)";
    assert!(text.starts_with(headline), "{text}");
}
