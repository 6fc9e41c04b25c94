//! `sapwood top` without a terminal. The interoperability suite gives it one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use crate::client::*;
use crate::daemon::{Daemon, Home, outcome, sapwood};

const GROUP: &str = "red\u{1b}[31m\n\"group\"";

fn top(daemon: &Daemon, arguments: &[&str]) -> (i32, String, String) {
    let url = daemon.metrics_address.to_string();
    outcome(sapwood(&["top", "--url", &url, "--interval", "500ms"]).args(arguments).output())
}

#[test]
fn it_puts_the_busiest_partition_first_and_shows_who_is_behind() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "2"]);
    let mut client = daemon.client();
    let record = plain_batch(&[7; 1000]);
    let done = AtomicBool::new(false);
    client.create("hot", 3, &[]);
    client.create("cold", 1, &[]);
    client.find_coordinator();
    (0..5).for_each(|offset| assert_eq!(client.produce("cold", 0, record.clone()), Ok(offset)));
    client.commit(GROUP, "cold", 0, 2);
    let seen = std::thread::scope(|threads| {
        threads.spawn(|| {
            while !done.load(SeqCst) {
                client.produce("hot", 2, record.clone()).unwrap();
            }
        });
        let looks =
            (0..20).map(|_| serde_json::from_str::<Value>(&top(&daemon, &["--json"]).1).ok());
        let seen =
            looks.flatten().find(|report| report["topics"][0]["ingress_bytes_per_second"] != 0);
        done.store(true, SeqCst);
        seen.unwrap()
    });

    let busiest = &seen["partitions"][0];
    let group = &seen["groups"][0];
    assert_eq!((&busiest["topic"], &busiest["partition"]), (&json!("hot"), &json!(2)));
    let rate = |name: &str| busiest[format!("ingress_{name}_per_second")].as_f64().unwrap();
    // The two counters may be read one append apart at either end of the interval.
    assert!((rate("bytes") / record.len() as f64 - rate("records")).abs() < 5.0, "{busiest}");
    assert_eq!(seen["topics"][0]["ingress_bytes_per_second"], busiest["ingress_bytes_per_second"]);
    assert_eq!((&group["group"], &group["lag_records"]), (&json!(GROUP), &json!(3)));
    assert_eq!(seen["shards"].as_array().unwrap().len(), 2);
    assert!(seen["disk"]["free_bytes"].as_u64().unwrap() > 0);

    let (code, text, _) = top(&daemon, &["--topic", "cold", "--sort", "size"]);
    let words = |start: &str| {
        let line = text.lines().find(|line| line.starts_with(start)).unwrap();
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!((code, words("cold").as_str()), (0, "cold 0 B 0 0 B 0 5.3 kB"), "{text}");
    assert!(words("red").starts_with(r#"red\u{1b}[31m\n"group" cold 0 3 "#), "{text}");
    assert!(!text.contains("hot"), "{text}");
}

#[test]
fn a_wrong_address_or_topic_is_named_with_the_remedy() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let (code, _, error) = top(&daemon, &["--topic", "absent"]);
    assert!(code == 1 && error.contains(r#"no topic "absent""#), "{error}");
    let (code, _, error) =
        outcome(sapwood(&["top", "--url", &daemon.address.to_string()]).output());
    assert!(code == 1 && error.contains("--metrics-listen"), "{error}");
    assert_eq!(outcome(sapwood(&["top", "--interval", "0s"]).output()).0, 2);
}
