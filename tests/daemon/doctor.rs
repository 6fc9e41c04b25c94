//! `sapwood doctor`. The interoperability suite gives it hosts that refuse things.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::daemon::{Home, outcome, sapwood};

/// The exit code, and each check's verdict and remedy.
fn examine(home: &Home, mut command: Command) -> (i32, BTreeMap<String, String>) {
    let (code, json, _) = outcome(command.arg("--json").current_dir(home.path("")).output());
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
                    memory,sync latency";
    assert_eq!((code, names.join(",").as_str()), (0, expected));
    assert_eq!(home.names("", ""), [""; 0]);

    let _daemon = home.start(&[]);
    let (code, text, _) = outcome(sapwood(&["doctor"]).current_dir(home.path("")).output());
    assert!(code == 0 && text.contains("holds sapwood's data"), "{text}");
    assert_eq!(home.names("data", ""), [".sapwood"]);
}

#[test]
fn too_little_of_anything_gets_a_warning_with_its_remedy() {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 1024 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_sapwood")]);
    command.args(["doctor", "--shards", "1000", "--set", "sapwood.memory.bytes=6000000000"]);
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
    std::fs::create_dir(home.path("kafka")).unwrap();
    std::fs::write(home.path("kafka/meta.properties"), "version=1\n").unwrap();
    for dir in ["kafka", "kafka/meta.properties", "kafka/meta.properties/below"] {
        let (code, checks) = examine(&home, sapwood(&["doctor", "--data-dir", dir]));
        assert!(code == 1 && checks["data directory"].starts_with("fail"), "{dir}: {checks:?}");
    }
    assert_eq!(home.names("kafka", ""), ["meta.properties"]);
}
