//! The daemon's log, and what it tells systemd.

use std::fs::{self, File};
use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use serde_json::Value;

use crate::client::plain_batch;
use crate::daemon::{Daemon, Home, TIMEOUT, eventually, outcome};

#[test]
fn a_healthy_run_logs_its_start_and_its_end_and_tells_systemd_of_both() {
    let home = Home::new();
    let name = format!("sapwood-test-{}", std::process::id());
    let systemd = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let told = || {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    let mut command = home.command(&["--shards", "1"]);
    command.env("NOTIFY_SOCKET", format!("@{name}"));
    let daemon = Daemon::start(command);
    assert_eq!((told().as_str(), daemon.get("/readyz").0), ("READY=1", 200));

    let mut client = daemon.client();
    client.create("t", 2, &[]);
    client.produce("t", 0, plain_batch(b"value")).unwrap();
    assert_eq!(client.produce("t", 9, plain_batch(b"value")), Err(3));
    client.find_coordinator();
    client.commit("g", "t", 0, 1);
    let log = daemon.stop();
    let expected = [
        "INFO created a topic name=t ",
        "INFO created a topic name=__consumer_offsets ",
        "INFO set a group's offset from outside name=g key=t-0 new=1 ",
        "INFO stopped",
    ];
    assert_eq!(log.lines().count(), expected.len(), "{log}");
    assert!(log.lines().zip(expected).all(|(line, text)| line.contains(text)), "{log}");
    assert_eq!(told(), "STOPPING=1");
}

#[test]
fn a_flood_of_one_warning_is_counted_and_every_line_is_json_on_request() {
    let home = Home::new();
    let daemon = home.start(&["--log-format", "json"]);
    for _ in 0..100 {
        let mut client = daemon.client();
        client.stream.write_all(b"GET / HTTP/1.1\r\n").unwrap();
        assert!(client.is_closed_by_the_daemon());
    }
    let (code, _, refusal) = outcome(home.command(&["--log-format", "json"]).output());
    let refusal: Value = serde_json::from_str(&refusal).unwrap();
    assert!(code == 1 && refusal["level"] == "ERROR", "{refusal}");
    assert!(refusal["message"].as_str().unwrap().starts_with("another sapwood is using"));

    let log = daemon.start_up_log.clone() + &daemon.stop();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    let says = |line: &&Value, what| line["message"].as_str().unwrap().starts_with(what);
    let written = lines.iter().filter(|line| says(line, "closed the connection")).count() as u64;
    let summaries = lines.iter().filter(|line| says(line, "left out more like this: closed the"));
    let left_out: u64 = summaries.map(|line| line["left_out"].as_u64().unwrap()).sum();
    assert!(written + left_out == 100 && left_out >= 60, "{log}");
}

/// The lines of a JSON log whose message starts with `start`.
fn lines_that_start(log: &str, start: &str) -> Vec<Value> {
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["message"].as_str().unwrap().starts_with(start)).collect()
}

#[test]
fn a_start_after_a_kill_says_what_it_recovered_and_one_after_a_stop_does_not() {
    let home = Home::new();
    let daemon = home.start(&[]);
    daemon.client().create("t", 2, &[]);
    daemon.client().produce("t", 0, plain_batch(b"before the checkpoint")).unwrap();
    daemon.client().produce("t", 1, plain_batch(b"before the checkpoint")).unwrap();
    daemon.stop();

    let daemon = home.start(&[]);
    assert!(!daemon.start_up_log.contains("recovered"), "{}", daemon.start_up_log);
    drop(daemon);

    // On a slow machine a checkpoint may come between the write and the kill, so this can repeat.
    eventually("a kill has left one record past the checkpoint", || {
        home.start(&[]).client_with(|client| client.produce("t", 1, plain_batch(b"x")).unwrap());
        let log = home.start(&[]).start_up_log.clone();
        let counts = "set_aside_bytes=0 partitions_damaged=0 partitions_offline=0";
        // The other partition has been at rest since the stop.
        assert!(
            log.contains("INFO recovered 1 partition that the last run did not close"),
            "{log}"
        );
        assert!(log.contains(counts), "{log}");
        log.contains(" records_past_checkpoint=1 ")
    });
}

#[test]
fn retention_names_the_offsets_that_it_deletes_and_the_setting_behind_it() {
    let home = Home::new();
    let daemon = home.start(&["--set", "log.retention.check.interval.ms=20"]);
    let mut client = daemon.client();
    // The test client dates its records years back.
    client.create("by-time", 1, &[("retention.ms", "10000")]);
    let by_size = [("retention.ms", "-1"), ("retention.bytes", "1"), ("segment.bytes", "14")];
    client.create("by-size", 1, &by_size);
    for topic in ["by-time", "by-size", "by-size"] {
        client.produce(topic, 0, plain_batch(b"x")).unwrap();
    }
    eventually("a segment of each has expired", || {
        let first = |dir| home.names(dir, ".log").first().cloned();
        let second = Some(format!("{:020}.log", 1));
        first("data/by-time-0") == second && first("data/by-size-0") == second
    });
    let log = daemon.stop();
    let size = plain_batch(b"x").len();
    for (topic, setting) in [("by-time", "retention_ms=10000"), ("by-size", "retention_bytes=1")] {
        let offsets = format!("partition={topic}-0 first_offset=0 last_offset=0");
        let line = format!("retention deleted 1 segment {offsets} size_bytes={size} {setting}\n");
        assert_eq!(log.matches(&line).count(), 1, "{log}");
    }
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_request_and_loses_no_line() {
    const PARTITIONS: i32 = 600;
    let home = Home::new();
    let daemon = home.start(&["--set", "log.retention.check.interval.ms=20"]);
    // The lines about this topic's partitions overfill the pipe, which is read only at the stop.
    let topic = "t".repeat(200);
    let mut client = daemon.client();
    client.create(&topic, PARTITIONS, &[("retention.ms", "1")]);
    for index in 0..PARTITIONS {
        client.produce(&topic, index, plain_batch(b"x")).unwrap();
    }
    eventually("every partition has expired", || {
        daemon.metric("sapwood_segments_deleted_total{reason=\"time\"}") == f64::from(PARTITIONS)
    });
    client.create("other", 1, &[]);
    assert_eq!(client.produce("other", 0, plain_batch(b"x")), Ok(0));
    let log = daemon.stop();
    assert_eq!(log.matches(&format!("1 segment partition={topic}")).count(), PARTITIONS as usize);
    assert!(log.ends_with("INFO stopped\n"));
}

#[test]
fn the_journal_gets_each_lines_priority_and_any_other_stderr_does_not() {
    let home = Home::new();
    let _holder = home.start(&[]);
    let failed_start = |arguments: &[&str], is_journal: bool| {
        let stderr = File::create(home.path("log")).unwrap();
        let file = stderr.metadata().unwrap();
        let stream = format!("{}:{}", file.dev(), if is_journal { file.ino() } else { 0 });
        let mut command = home.command(arguments);
        assert!(!command.env("JOURNAL_STREAM", stream).stderr(stderr).status().unwrap().success());
        fs::read_to_string(home.path("log")).unwrap()
    };
    fs::write(home.path("server.properties"), "no.such.setting=1").unwrap();
    let json = ["server.properties", "--log-format", "json"];
    for arguments in [&json[..1], &json] {
        let log = failed_start(arguments, true);
        let priorities = Vec::from_iter(log.lines().map(|line| &line[..3]));
        assert_eq!(priorities, ["<4>", "<3>"], "{log}");
    }
    let log = failed_start(&json, false);
    assert_eq!(lines_that_start(&log, "another sapwood is using").len(), 1, "{log}");
}
