//! `sapwood doctor`. The interoperability suite gives it hosts that refuse things.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

use crate::client::plain_batch;
use crate::daemon::{Home, outcome, sapwood};
use crate::start_up::refused;

/// Flags that keep `doctor` off the default ports, which other tests may be trying.
pub const FREE_PORTS: [&str; 2] =
    ["--set=listeners=127.0.0.1:0", "--set=sapwood.metrics.listen=127.0.0.1:0"];

/// The exit code, and each check's verdict and remedy.
fn examine(home: &Home, mut command: Command) -> (i32, BTreeMap<String, String>) {
    command.args(FREE_PORTS).arg("--json").current_dir(home.path(""));
    let (code, json, _) = outcome(command.output());
    let report: Value = serde_json::from_str(&json).unwrap();
    let checks = report["checks"].as_array().unwrap().iter().map(|check| {
        let text = |key| check[key].as_str().unwrap_or_default();
        assert_eq!(text("verdict") == "ok", text("remedy").is_empty(), "{check}");
        (text("check").to_owned(), format!("{} {}", text("verdict"), text("remedy")))
    });
    (code, checks.collect())
}

#[test]
fn it_checks_everything_and_leaves_nothing_behind_even_beside_a_running_broker() {
    let home = Home::new();
    let (code, checks) = examine(&home, sapwood(&["doctor"]));
    let names: Vec<_> = checks.keys().map(String::as_str).collect();
    let expected = "O_DIRECT,cpus,data directory,descriptors,filesystem,free space,io_uring,kernel,\
                    listeners,memory,sync latency";
    assert_eq!((code, names.join(",").as_str()), (0, expected));
    assert_eq!(home.names("", ""), [""; 0]);

    let _daemon = home.start(&[]);
    let (code, text, _) =
        outcome(sapwood(&["doctor"]).args(FREE_PORTS).current_dir(home.path("")).output());
    assert!(code == 0 && text.contains("holds sapwood's data"), "{text}");
    assert_eq!(home.names("data", ""), [".sapwood"]);
}

/// The binary under a limit on open files.
fn with_descriptors(limit: usize, arguments: &[&str]) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"ulimit -n {limit} && exec "$0" "$@""#)]);
    command.arg(env!("CARGO_BIN_EXE_sapwood")).args(arguments);
    command
}

#[test]
fn too_few_descriptors_to_serve_fail_as_they_stop_serve() {
    let home = Home::new();
    let (code, checks) = examine(&home, with_descriptors(100, &["doctor", "--shards=8"]));
    assert!(code == 1 && checks["settings"].starts_with("fail"), "{checks:?}");
    let mut serve = with_descriptors(100, &["serve", "--shards=8"]);
    let (code, _, refusal) = outcome(serve.args(FREE_PORTS).current_dir(home.path("")).output());
    assert!(code == 1 && refusal.contains("LimitNOFILE"), "{refusal}");
}

#[test]
fn too_little_of_anything_gets_a_warning_with_its_remedy() {
    let shards = std::thread::available_parallelism().unwrap().get() + 1;
    let mut command = with_descriptors(500 + 20 * shards, &["doctor"]);
    command.arg(format!("--shards={shards}"));
    command.arg("--set=sapwood.memory.bytes=33554432");
    let (code, checks) = examine(&Home::new(), command);
    for (check, remedy) in
        [("descriptors", "LimitNOFILE"), ("cpus", "--shards"), ("memory", "sapwood.memory.bytes")]
    {
        assert!(checks[check].starts_with("warn") && checks[check].contains(remedy), "{checks:?}");
    }
    assert_eq!(code, 0);
}

#[test]
fn a_directory_that_the_broker_would_refuse_fails() {
    let home = Home::new();
    fs::create_dir(home.path("kafka")).unwrap();
    fs::write(home.path("kafka/meta.properties"), "version=1\n").unwrap();
    for dir in ["kafka", "kafka/meta.properties", "kafka/meta.properties/below"] {
        let (code, checks) = examine(&home, sapwood(&["doctor", "--data-dir", dir]));
        assert!(code == 1 && checks["data directory"].starts_with("fail"), "{dir}: {checks:?}");
    }
    assert_eq!(home.names("kafka", ""), ["meta.properties"]);
}

#[test]
fn a_taken_port_fails_unless_the_broker_of_this_directory_has_it() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses = [daemon.address, daemon.metrics_address, stranger.local_addr().unwrap()];
    let [own, own_metrics, strangers] = addresses.map(|address| address.to_string());
    let check = |dir, listen, metrics| {
        let flags = ["doctor", "--data-dir", dir, "--listen", listen, "--metrics-listen", metrics];
        let (code, checks) = examine(&home, sapwood(&flags));
        assert_eq!(code == 0, checks["listeners"].starts_with("ok"), "{checks:?}");
        checks["listeners"].clone()
    };
    assert_eq!(check("data", &own, &own_metrics), "ok ");
    assert!(check("data", &strangers, &own_metrics).starts_with("fail Stop that program"));
    assert!(check("data", &own, &strangers).contains("--metrics-listen"));
    assert!(check("data", &own, &own).starts_with("fail Give each a port of its own"));
    assert!(check("other", &own, "").starts_with("fail Stop that program"));
}

#[test]
fn stored_data_that_stops_serve_fails_in_the_same_words() {
    let home = Home::new();
    home.start(&["--shards=1"]).client_with(|client| {
        client.create("t", 1, &[]);
        client.produce("t", 0, plain_batch(b"x")).unwrap();
    });
    let both_refuse = |flags: &[&str], code, words: &str| {
        refused(&home, flags, code, &[words]);
        let mut doctor = sapwood(&["doctor"]);
        let (code, text, _) =
            outcome(doctor.args(FREE_PORTS).args(flags).current_dir(home.path("")).output());
        assert!(code == 1 && text.contains(words), "{text}");
    };
    both_refuse(&["--set=node.id=2"], 2, "differs from 1");
    both_refuse(&["--set=sapwood.initial.cluster.id=other"], 2, "expects cluster other");
    both_refuse(&["--set=sapwood.cluster.id.file=absent/id"], 1, "cannot use \"absent/id\"");
    // Each loss is met before the earlier ones.
    let losses = ["journal/0-0", "checkpoints/1-0", "catalog", "run"];
    for name in losses.map(|name| format!(".sapwood/{name}")) {
        fs::remove_file(home.path("data").join(&name)).unwrap();
        both_refuse(&[], 1, &name);
    }
}
