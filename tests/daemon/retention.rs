//! The hold on expiry, and the settings that travel with the data.

use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::client::plain_batch;
use crate::daemon::{Daemon, Home, eventually, outcome, sapwood};

const EAGER: [&str; 2] = ["--set", "log.retention.check.interval.ms=20"];
/// Long enough for retention to have been checked many times.
const MANY_CHECKS: Duration = Duration::from_millis(600);

fn start(home: &Home, arguments: &[&str]) -> Daemon {
    home.start(&[&EAGER, arguments].concat())
}

fn retention(daemon: &Daemon, command: &str) -> Value {
    let address = daemon.address.to_string();
    let arguments = ["retention", command, "--json", "--bootstrap", &address];
    let (code, stdout, stderr) = outcome(sapwood(&arguments).output());
    assert_eq!(code, 0, "{stderr}");
    serde_json::from_str(&stdout).unwrap()
}

fn log_start(daemon: &Daemon, topic: &str) -> f64 {
    daemon.metric(&format!(
        "kafka_topic_partition_oldest_offset{{topic=\"{topic}\",partition=\"0\"}}"
    ))
}

fn hold(daemon: &Daemon, reason: &str) -> f64 {
    daemon.metric(&format!("sapwood_retention_hold{{reason=\"{reason}\"}}"))
}

/// The test client dates its records years back, so they are past the default week.
fn fill(daemon: &Daemon, topic: &str, settings: &[(&str, &str)]) {
    let mut client = daemon.client();
    client.create(topic, 1, settings);
    for _ in 0..3 {
        client.produce(topic, 0, plain_batch(b"x")).unwrap();
    }
}

fn back_up(home: &Home) {
    let mut command = sapwood(&["backup", "backup", "--data-dir", "data"]);
    assert_eq!(outcome(command.current_dir(home.path("")).output()).0, 0);
}

#[test]
fn a_restored_backup_loses_nothing_until_the_operator_resumes_and_then_only_what_was_listed() {
    let home = Home::new();
    let slow =
        ["--set", "log.retention.hours=876000", "--set", "log.retention.check.interval.ms=3600000"];
    let daemon = home.start(&slow);
    fill(&daemon, "kept", &[]);
    fill(&daemon, "by-time", &[("retention.ms", "10000")]);
    fill(&daemon, "by-size", &[("retention.bytes", "1"), ("segment.bytes", "14")]);
    back_up(&home);
    drop(daemon);
    assert!(
        Command::new("cp")
            .args(["-a", "backup", "copied"])
            .current_dir(home.path(""))
            .status()
            .unwrap()
            .success()
    );

    // The hold outlasts a restart.
    drop(start(&home, &["--data-dir", "copied"]));
    let daemon = start(&home, &["--data-dir", "copied"]);
    std::thread::sleep(MANY_CHECKS);
    assert_eq!(["kept", "by-time", "by-size"].map(|topic| log_start(&daemon, topic)), [0.0; 3]);
    assert_eq!(hold(&daemon, "restore"), 1.0);

    let status = retention(&daemon, "status");
    assert_eq!(status["hold"]["reason"], "restore");
    let topics = status["topics"].as_array().unwrap().iter();
    let listed = Vec::from_iter(
        topics.map(|row| json!([row["topic"], row["records_to_go"], row["records_left"]])),
    );
    assert_eq!(listed, [json!(["by-size", 2, 1]), json!(["by-time", 3, 0])]);
    assert_eq!(
        (retention(&daemon, "resume")["topics"].clone(), hold(&daemon, "restore")),
        (status["topics"].clone(), 0.0)
    );
    eventually("both have expired", || {
        (log_start(&daemon, "by-size"), log_start(&daemon, "by-time")) == (2.0, 3.0)
    });
    let log = daemon.start_up_log.clone() + &daemon.stop();
    assert!(log.contains("expiry is on hold") && log.contains("sapwood retention resume"), "{log}");

    let daemon = start(&home, &["--data-dir", "copied"]);
    std::thread::sleep(MANY_CHECKS);
    assert_eq!(
        (log_start(&daemon, "kept"), retention(&daemon, "status")["hold"].clone()),
        (0.0, Value::Null)
    );
}

#[test]
fn a_start_without_a_setting_that_kept_more_holds_expiry_and_a_new_value_does_not() {
    for setting in
        ["log.retention.hours=876000", "log.retention.ms=-1", "log.cleanup.policy=compact"]
    {
        let home = Home::new();
        let daemon = start(&home, &["--set", "log.retention.ms=-1"]);
        fill(&daemon, "t", &[]);
        drop(daemon);
        drop(start(&home, &["--set", setting]));
        let daemon = start(&home, &[]);
        std::thread::sleep(MANY_CHECKS);
        assert_eq!((log_start(&daemon, "t"), hold(&daemon, "settings")), (0.0, 1.0), "{setting}");
    }

    // A setting that is still given must not hide the loss of another.
    for (stays, goes) in [
        ("log.retention.hours=168", "log.retention.ms=-1"),
        ("log.cleanup.policy=compact", "log.retention.hours=876000"),
    ] {
        let home = Home::new();
        fill(&start(&home, &["--set", stays, "--set", goes]), "t", &[("cleanup.policy", "delete")]);
        assert_eq!(hold(&start(&home, &["--set", stays]), "settings"), 1.0, "{goes}");
    }

    let home = Home::new();
    fill(&start(&home, &["--set", "log.retention.ms=-1"]), "t", &[]);
    let daemon = start(&home, &["--set", "log.retention.hours=1"]);
    eventually("it has expired", || log_start(&daemon, "t") == 3.0);
    drop(daemon);
    // The default keeps more than the hour that is no longer given.
    assert_eq!(retention(&start(&home, &[]), "status")["hold"], Value::Null);
}

#[test]
fn what_was_set_aside_goes_at_its_topics_deadline_or_with_its_topic_after_notice() {
    let home = Home::new();
    let daemon = start(&home, &[]);
    fill(&daemon, "short", &[("retention.ms", "1")]);
    fill(&daemon, "long", &[("retention.ms", "-1")]);
    daemon.stop();
    let id = |topic: &str| {
        let text = fs::read_to_string(home.path(format!("data/{topic}-0/partition.metadata")));
        text.unwrap().split_whitespace().last().unwrap().to_owned()
    };
    let id_bytes = |topic| {
        use base64::Engine;
        base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(id(topic)).unwrap()
    };
    // The files are named as format 1 named them.
    let files = [
        (format!("1-{}-0.log", id("short")), vec![1]),
        (format!("1-{}-0.journaled", id("long")), vec![1]),
        ("1-AAAAAAAAAAAAAAAAAAAAAg-0.log".into(), vec![1]),
        ("1-journal-0".into(), id_bytes("short")),
        ("1-journal-1".into(), [id_bytes("short"), id_bytes("long")].concat()),
    ];
    fs::create_dir(home.path("data/.sapwood/aside")).unwrap();
    for (name, contents) in &files {
        fs::write(home.path("data/.sapwood/aside").join(name), contents).unwrap();
    }
    let daemon = start(&home, &[]);
    eventually("three have gone", || home.names("data/.sapwood/aside", "").len() == 2);
    std::thread::sleep(MANY_CHECKS);
    assert_eq!(
        [".journaled", "journal-1"].map(|suffix| home.names("data/.sapwood/aside", suffix).len()),
        [1, 1]
    );
    let log = daemon.start_up_log.clone() + &daemon.stop();
    assert_eq!(
        ["copy it to keep it", "whose records have expired"]
            .map(|words| log.matches(words).count()),
        [3, 3],
        "{log}"
    );
}
