//! What `sapwood serve` accepts, and what it refuses.

use std::fs;

use kafka_protocol::messages::MetadataRequest;

use crate::client::plain_batch;
use crate::daemon::{Daemon, Home, outcome};

/// Insists on exit code `code` and on each of `words` in the message.
pub fn refused(home: &Home, arguments: &[&str], code: i32, words: &[&str]) {
    let (found, stdout, stderr) = outcome(home.command(arguments).output());
    assert_eq!((found, stdout.as_str()), (code, ""), "{stderr}");
    assert!(words.iter().all(|word| stderr.contains(word)), "{words:?} in {stderr}");
}

#[test]
fn f21_a_second_daemon_is_refused_and_the_first_goes_on() {
    let home = Home::new();
    let daemon = home.start(&[]);
    daemon.client().create("t", 1, &[]);
    refused(&home, &[], 1, &["another sapwood", "--data-dir"]);
    let taken = daemon.address.to_string();
    refused(&home, &["--data-dir", "other", "--listen", &taken], 1, &[&taken, "--listen"]);
    assert_eq!(daemon.client().produce("t", 0, plain_batch(b"x")), Ok(0));
}

#[test]
fn kafkas_directory_and_a_newer_format_are_refused_untouched() {
    let home = Home::new();
    fs::create_dir_all(home.path("kafka")).unwrap();
    fs::write(home.path("kafka/meta.properties"), "version=1").unwrap();
    refused(&home, &["--data-dir", "kafka"], 1, &["Kafka broker's directory"]);
    assert_eq!(home.names("kafka", ""), ["meta.properties"]);

    fs::create_dir_all(home.path("data/.sapwood")).unwrap();
    fs::write(home.path("data/.sapwood/format"), "999\n").unwrap();
    refused(&home, &[], 1, &["newer format"]);
    assert_eq!(home.names("data/.sapwood", ""), ["format"]);
}

#[test]
fn f16_a_lost_catalog_or_another_node_id_stops_start_up() {
    let home = Home::new();
    home.start(&[]).stop();
    refused(&home, &["--set", "node.id=2"], 2, &["node.id", "differs from 1"]);
    fs::remove_file(home.path("data/.sapwood/catalog")).unwrap();
    refused(&home, &[], 1, &["catalog"]);
}

#[test]
fn stray_entries_are_left_alone() {
    let home = Home::new();
    let strays = ["data/lost+found/#12", "data/notes.txt", "data/old-0/x.log", "data/t-0/notes"];
    for path in strays.map(|stray| home.path(stray)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "keep").unwrap();
    }
    let daemon = home.start(&[]);
    daemon.client().create("t", 1, &[]);
    daemon.client().produce("t", 0, plain_batch(b"x")).unwrap();
    drop(daemon);
    assert_eq!(home.start(&[]).client().read_all("t", 0), ["x"]);
    assert!(strays.iter().all(|stray| fs::read(home.path(stray)).unwrap() == b"keep"));
}

#[test]
fn a_kraft_file_works_and_flags_beat_variables_which_beat_it() {
    let home = Home::new();
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/kraft.properties");
    let mut command = home.command(&[file, "--data-dir", "by/flag"]);
    command.env("SAPWOOD_LOG_DIRS", "by-variable").env("SAPWOOD_NODE_ID", "5");
    let daemon = Daemon::start(command);
    assert_eq!(daemon.client().call(&MetadataRequest::default(), 12).controller_id.0, 5);
    assert_eq!(home.names("", ""), ["by"]);
    assert_eq!(daemon.start_up_log.matches("no effect").count(), 1, "{}", daemon.start_up_log);
}

#[test]
fn a_bad_setting_names_its_source_and_a_bad_flag_is_bad_usage() {
    let home = Home::new();
    fs::write(home.path("server.properties"), "# Kafka\r\nnum.partitions = many\r\n").unwrap();
    refused(&home, &["server.properties"], 1, &["line 2", "num.partitions", "many"]);
    refused(&home, &["absent.properties"], 1, &["absent.properties"]);
    refused(&home, &["--shards", "0"], 2, &["--shards"]);
    refused(&home, &["--set", "num.partition=3"], 2, &["did you mean num.partitions"]);
    refused(&home, &["--listen", "SSL://127.0.0.1:0"], 2, &["SSL"]);
    refused(&home, &["--shards", "8", "--set", "sapwood.memory.bytes=16777216"], 2, &["8 shards"]);
    assert_eq!(home.names("", ""), ["server.properties"]);
}
