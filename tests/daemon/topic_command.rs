//! `sapwood topic`.

use serde_json::{Value, json};

use crate::client::plain_batch;
use crate::daemon::{Daemon, Home, outcome, sapwood};
use crate::inspect::column;

/// `words` are split at spaces.
fn topic(daemon: &Daemon, words: &str) -> (i32, String, String) {
    let mut command = sapwood(&["topic"]);
    command.args(words.split(' ')).args(["--bootstrap", &daemon.address.to_string()]);
    outcome(command.output())
}

fn succeed(daemon: &Daemon, words: &str) -> String {
    let (code, stdout, stderr) = topic(daemon, words);
    assert_eq!((code, &*stderr), (0, ""), "{words}");
    stdout
}

fn json(daemon: &Daemon, words: &str) -> Value {
    serde_json::from_str(&succeed(daemon, &format!("{words} --json"))).unwrap()
}

/// A setting's source and value, from the output of `describe`.
fn setting(described: &Value, name: &str) -> Value {
    let mut settings = described["settings"].as_array().unwrap().iter();
    let setting = settings.find(|setting| setting["setting"] == name).unwrap();
    json!([setting["source"], setting["value"]])
}

#[test]
fn created_topics_are_listed_by_name() {
    let home = Home::new();
    let daemon = home.start(&["--set", "num.partitions=2"]);
    assert_eq!(succeed(&daemon, "list"), "no topics\n");
    assert_eq!(json(&daemon, "list"), json!({"topics": []}));
    assert_eq!(succeed(&daemon, "create b --partitions 12"), "created topic \"b\"\n");
    succeed(&daemon, "create a --replication-factor 1");
    succeed(&daemon, "create a --partitions 5 --if-not-exists");
    let topics = &json(&daemon, "list")["topics"];
    assert_eq!(
        (column(topics, "topic"), column(topics, "partitions")),
        (json!(["a", "b"]), json!([2, 12]))
    );
    let table = "NAME  PARTITIONS  REPLICATION_FACTOR  INTERNAL  ID\n\
                 a              2                   1  no        ";
    assert!(succeed(&daemon, "list").starts_with(table));
}

#[test]
fn describe_shows_sources_offsets_and_sizes() {
    let home = Home::new();
    let daemon = home.start(&["--set", "log.segment.bytes=5000"]);
    succeed(
        &daemon,
        "create t --partitions 2 --config cleanup.policy=delete --config segment.ms=90000",
    );
    daemon.client().produce("t", 1, plain_batch(b"v")).unwrap();
    let described = json(&daemon, "describe t");
    assert_eq!(setting(&described, "segment.ms"), json!(["topic", "90000"]));
    assert_eq!(setting(&described, "segment.bytes"), json!(["static_broker", "5000"]));
    assert_eq!(setting(&described, "retention.bytes"), json!(["default", "-1"]));
    let node = &described["partitions"][0]["leader"];
    let expected = json!({
        "partition": 1, "leader": node, "replicas": [node], "in_sync_replicas": [node],
        "start_offset": 0, "end_offset": 1, "size_bytes": plain_batch(b"v").len(),
    });
    assert_eq!(described["partitions"][1], expected);
}

#[test]
fn alter_makes_every_change_or_none() {
    let home = Home::new();
    let daemon = home.start(&[]);
    succeed(&daemon, "create t --partitions 2 --config segment.bytes=1024");
    let before = json(&daemon, "describe t");
    for half_bad in ["--partitions 1 --config segment.ms=5", "--partitions 3 --config segment.ms=x"]
    {
        assert_eq!(topic(&daemon, &format!("alter t {half_bad}")).0, 1);
        assert_eq!(json(&daemon, "describe t"), before);
    }
    for _ in 0..2 {
        succeed(
            &daemon,
            "alter t --partitions 3 --config cleanup.policy=compact,delete --delete-config segment.bytes",
        );
    }
    let after = json(&daemon, "describe t");
    assert_eq!(column(&after["partitions"], "end_offset"), json!([0, 0, 0]));
    assert_eq!(setting(&after, "cleanup.policy"), json!(["topic", "compact,delete"]));
    assert_eq!(setting(&after, "segment.bytes"), json!(["default", "1073741824"]));
}

#[test]
fn delete_removes_only_the_topic_named() {
    let home = Home::new();
    let daemon = home.start(&[]);
    for words in ["create a.c", "create abc", "delete a.c", "delete a.c --if-exists"] {
        succeed(&daemon, words);
    }
    assert_eq!(column(&json(&daemon, "list")["topics"], "topic"), json!(["abc"]));
}

#[test]
fn mistakes_get_a_message_and_an_exit_code_and_create_nothing() {
    let home = Home::new();
    let daemon = home.start(&[]);
    succeed(&daemon, "create t");
    succeed(&daemon, "alter absent --partitions 2 --if-exists");
    let cases = [
        ("create t", 1, "--if-not-exists"),
        ("create a/b", 1, "INVALID_TOPIC"),
        ("create u --replication-factor 3", 1, "INVALID_REPLICATION_FACTOR"),
        ("create u --config no.such=1", 1, "no.such"),
        ("create u --config segment.ms", 2, "KEY=VALUE"),
        ("create u --partitions 0", 2, "--partitions"),
        (&format!("create {}", "u".repeat(40_000)), 2, "32,767 bytes"),
        ("describe absent", 1, "no topic \"absent\""),
        ("alter absent --partitions 2", 1, "no topic \"absent\""),
        ("alter t", 2, "--delete-config"),
        ("alter t --config segment.ms=1 --delete-config segment.ms", 2, "named twice"),
    ];
    for (words, expected, message) in cases {
        let (code, _, stderr) = topic(&daemon, words);
        assert!(code == expected && stderr.contains(message), "{words:.60}: {code} {stderr}");
    }
    assert_eq!(column(&json(&daemon, "list")["topics"], "topic"), json!(["t"]));
}
