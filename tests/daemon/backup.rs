//! `sapwood backup` and `sapwood restore`.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use bytes::Bytes;
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use serde_json::{Value, json};

use crate::client::*;
use crate::daemon::{Daemon, Home, eventually, outcome, sapwood};

const SETTINGS: &[&str] =
    &["--shards=1", "--set=sapwood.disk.ballast.bytes=0", "--set=sapwood.journal.bytes=1048576"];
const SOCKET: &str = "data/.sapwood/backup.sock";
const BACK_UP: &str = "backup copy --data-dir data";

fn value(number: usize) -> Bytes {
    format!("{number:0>3000}").into()
}

fn records(count: usize) -> Vec<Bytes> {
    (0..count).map(value).collect()
}

/// Starts a daemon with these topics. Each has a closed segment of five records, and an active one
/// of three.
fn filled(home: &Home, topics: &[&str]) -> Daemon {
    let daemon = home.start(SETTINGS);
    let mut client = daemon.client();
    let segment_bytes = (5 * plain_batch(&value(0)).len()).to_string();
    for topic in topics {
        client.create(topic, 1, &[("segment.bytes", &segment_bytes)]);
        for record in records(8) {
            client.produce(topic, 0, plain_batch(&record)).unwrap();
        }
    }
    daemon
}

fn run(home: &Home, line: &str) -> (i32, String, String) {
    outcome(sapwood(&Vec::from_iter(line.split(' '))).current_dir(home.path("")).output())
}

/// Runs a command that must succeed, and returns its JSON and its notes.
fn report(home: &Home, line: &str) -> (Value, String) {
    let (code, stdout, stderr) = run(home, &format!("{line} --json"));
    assert_eq!(code, 0, "{line}: {stdout}{stderr}");
    (serde_json::from_str(&stdout).unwrap(), stderr)
}

/// Runs a command that must fail, and returns its message.
fn refusal(home: &Home, line: &str) -> String {
    let (code, stdout, stderr) = run(home, line);
    assert_eq!(code, 1, "{line}: {stdout}{stderr}");
    stderr
}

fn delete_topic(home: &Home, daemon: &Daemon, topic: &str) {
    assert_eq!(run(home, &format!("topic delete {topic} --bootstrap {}", daemon.address)).0, 0);
}

fn generations(home: &Home) -> Vec<u64> {
    let (listed, _) = report(home, "restore copy --list");
    let rows = listed["generations"].as_array().unwrap().iter();
    rows.map(|row| row["generation"].as_u64().unwrap()).collect()
}

fn serve(home: &Home, dir: &str) -> Daemon {
    home.start(&[SETTINGS, &["--data-dir", dir]].concat())
}

fn copy_dir(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    assert!(
        Command::new("cp").arg("-a").args([from.as_ref(), to.as_ref()]).status().unwrap().success()
    );
}

fn flip(home: &Home, path: &str, position: usize) {
    let mut bytes = fs::read(home.path(path)).unwrap();
    bytes[position] ^= 1;
    fs::write(home.path(path), bytes).unwrap();
}

#[test]
fn a_topic_deleted_by_mistake_is_named_and_restored_from_the_generation_before() {
    let home = Home::new();
    let daemon = filled(&home, &["kept", "lost"]);
    assert_eq!(report(&home, BACK_UP).0["dropped"], json!([]));
    delete_topic(&home, &daemon, "lost");
    daemon.client().produce("kept", 0, plain_batch(&value(8))).unwrap();
    let (second, notes) = report(&home, BACK_UP);
    assert_eq!(second["dropped"], json!([{"kind": "topic", "resource": "lost", "offsets": null}]));
    assert_eq!(second["summary"]["copied_bytes"], plain_batch(&value(8)).len());
    assert!(notes.contains("--generation 1"), "{notes}");

    report(&home, "restore copy --generation 1 --data-dir first");
    let first = serve(&home, "first");
    assert_eq!(first.client().read_all("lost", 0), records(8));
    assert_eq!(first.client().read_all("kept", 0), records(8));
    report(&home, "restore copy --data-dir newest");
    copy_dir(home.path("copy"), home.path("copied"));
    for dir in ["newest", "copied"] {
        assert_eq!(serve(&home, dir).client().read_all("kept", 0), records(9));
        assert!(!home.path(dir).join("lost-0").exists());
    }

    let (_, notes) = report(&home, BACK_UP);
    assert!(
        notes.contains("generation 1 is removed, and with it the last copy of lost"),
        "{notes}"
    );
    assert!(
        refusal(&home, "restore copy --generation 1 --data-dir gone").contains("it has [2, 3]")
    );
    assert!(!home.path("gone").exists());
}

#[test]
fn deleted_records_and_a_topic_made_anew_are_named_too() {
    let home = Home::new();
    let daemon = filled(&home, &["reborn", "trimmed"]);
    report(&home, BACK_UP);
    let partitions = vec![DeleteRecordsPartition::default().with_offset(6)];
    let topic =
        DeleteRecordsTopic::default().with_name(name("trimmed")).with_partitions(partitions);
    daemon.client().call(&DeleteRecordsRequest::default().with_topics(vec![topic]), 2);
    delete_topic(&home, &daemon, "reborn");
    let create = format!("topic create reborn --bootstrap {}", daemon.address);
    eventually("the name is free", || run(&home, &create).0 == 0);
    let dropped = json!([
        {"kind": "topic", "resource": "reborn", "offsets": null},
        {"kind": "records", "resource": "trimmed", "offsets": 6},
    ]);
    assert_eq!(report(&home, BACK_UP).0["dropped"], dropped);
    report(&home, "restore copy --generation 1 --data-dir first");
    let first = serve(&home, "first");
    for topic in ["reborn", "trimmed"] {
        assert_eq!(first.client().read_all(topic, 0), records(8));
    }
}

#[test]
fn either_way_of_restoring_holds_expiry_and_a_plain_copy_sheds_its_generations_on_resume() {
    let home = Home::new();
    filled(&home, &["t"]).stop();
    report(&home, BACK_UP);
    report(&home, BACK_UP);
    report(&home, "restore copy --data-dir restored");
    copy_dir(home.path("copy"), home.path("copied"));
    let earlier = home.path("copied/.sapwood/generations/1");
    for dir in ["restored", "copied"] {
        let daemon = serve(&home, dir);
        assert!(earlier.exists());
        let (resumed, _) =
            report(&home, &format!("retention resume --bootstrap {}", daemon.address));
        assert_eq!(resumed["hold"]["reason"], "restore");
        eventually("the generation goes", || dir == "restored" || !earlier.exists());
        assert_eq!(daemon.client().read_all("t", 0), records(8));
    }
    assert_eq!(generations(&home), [1, 2]);
}

#[test]
fn export_names_the_retention_that_was_in_force_and_none_where_that_would_be_held() {
    let home = Home::new();
    let daemon = home.start(&[SETTINGS, &["--set=log.retention.hours=8760"]].concat());
    daemon.client().create("plain", 1, &[]);
    daemon.client().create("table", 1, &[("cleanup.policy", "compact"), ("retention.ms", "5")]);
    report(&home, BACK_UP);
    let print = |dir| {
        run(&home, &format!("export --data-dir {dir} --print-topics")).1.replace("--config ", "")
    };
    let live = print("data");
    let backed_up = print("copy");
    assert!(
        live.contains("cleanup.policy=delete retention.bytes=-1 retention.ms=31536000000"),
        "{live}"
    );
    assert!(live.contains("min.compaction.lag.ms=0 retention.bytes=-1 retention.ms=5"), "{live}");
    assert_eq!(backed_up.matches("retention.bytes=-1 retention.ms=-1").count(), 2, "{backed_up}");
    assert!(backed_up.contains(&format!("min.compaction.lag.ms={}", i64::MAX)), "{backed_up}");
}

#[test]
fn keep_says_how_many_generations_stay_and_a_run_without_it_removes_only_one() {
    let home = Home::new();
    filled(&home, &["t"]).stop();
    for _ in 0..5 {
        report(&home, &format!("{BACK_UP} --keep 4"));
    }
    assert_eq!(generations(&home), [2, 3, 4, 5]);
    report(&home, BACK_UP);
    assert_eq!(generations(&home), [3, 4, 5, 6]);
    report(&home, &format!("{BACK_UP} --keep 1"));
    assert_eq!(generations(&home), [7]);
    assert_eq!(home.names("copy/.sapwood/generations", ""), [""; 0]);
    assert_eq!(run(&home, &format!("{BACK_UP} --keep 0")).0, 2);
}

#[test]
fn an_earlier_generation_can_be_verified_but_not_written_where_it_lies() {
    let home = Home::new();
    let earlier = "copy/.sapwood/generations/1";
    let daemon = filled(&home, &["t"]);
    report(&home, BACK_UP);
    daemon.client().produce("t", 0, plain_batch(&value(8))).unwrap();
    report(&home, BACK_UP);
    let (code, _, stderr) = outcome(home.command(&["--data-dir", earlier]).output());
    assert!(code == 1 && stderr.contains("sapwood restore"), "{stderr}");
    assert!(refusal(&home, &format!("repair {earlier} --apply")).contains("sapwood restore"));
    assert!(
        refusal(&home, &format!("backup {earlier} --data-dir data")).contains("sapwood restore")
    );
    for dir in [earlier, "copy"] {
        report(&home, &format!("verify {dir}"));
    }
}

#[test]
fn whichever_file_of_the_target_is_damaged_the_next_backup_restores() {
    let home = Home::new();
    let daemon = filled(&home, &["t"]);
    let files = [
        ("t-0/00000000000000000005.log", 100),
        ("t-0/00000000000000000000.log", 100),
        ("t-0/00000000000000000000.index", 3),
        (".sapwood/catalog", 50),
        (".sapwood/checkpoints/0-0", 50),
        (".sapwood/run", 48),
        (".sapwood/generation", 50),
    ];
    report(&home, BACK_UP);
    for (round, (file, position)) in files.into_iter().enumerate() {
        flip(&home, &format!("copy/{file}"), position);
        let (_, notes) = report(&home, BACK_UP);
        assert!(file.starts_with('.') || notes.contains(file), "{file}: {notes}");
        report(&home, "verify copy");
        report(&home, &format!("restore copy --data-dir {round}"));
        assert_eq!(serve(&home, &round.to_string()).client().read_all("t", 0), records(8));
    }
    assert_eq!(generations(&home), [7, 8]);
    drop(daemon);
}

#[test]
fn a_killed_broker_whose_journal_is_damaged_fails_the_backup() {
    let home = Home::new();
    drop(filled(&home, &["t"]));
    report(&home, BACK_UP);
    fs::File::create(
        home.path("data/.sapwood/journal").join(&home.names("data/.sapwood/journal", "")[0]),
    )
    .unwrap();
    assert!(refusal(&home, BACK_UP).contains("data/.sapwood/journal"));
    report(&home, "restore copy --data-dir restored");
    assert_eq!(serve(&home, "restored").client().read_all("t", 0), records(8));
}

#[test]
fn a_restore_replaces_nothing_and_a_damaged_one_is_not_served() {
    let home = Home::new();
    filled(&home, &["t"]).stop();
    report(&home, BACK_UP);
    fs::create_dir(home.path("other")).unwrap();
    fs::write(home.path("other/file"), "mine").unwrap();
    for (dir, why) in
        [("data", "replaces nothing"), ("other", "other things"), ("copy/in", "overlap")]
    {
        assert!(refusal(&home, &format!("restore copy --data-dir {dir}")).contains(why), "{dir}");
    }
    assert!(refusal(&home, "restore other --data-dir new").contains("not a data directory"));

    let segment = "copy/t-0/00000000000000000000.log";
    let restore = "restore copy --data-dir new";
    flip(&home, segment, 100);
    let refused = refusal(&home, restore);
    assert!(refused.contains(segment) && refused.contains("another generation"), "{refused}");
    let (code, _, stderr) = outcome(home.command(&["--data-dir", "new"]).output());
    assert!(code == 1 && stderr.contains("was not finished"), "{stderr}");
    flip(&home, segment, 100);
    report(&home, restore);
    assert_eq!(serve(&home, "new").client().read_all("t", 0), records(8));
}

#[test]
fn a_backup_made_by_the_first_release_is_a_source_and_a_target() {
    let home = Home::new();
    let release = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/releases/0.1");
    copy_dir(release.join("data"), home.path("data"));
    copy_dir(release.join("backup"), home.path("copy"));
    let (original, _) = report(&home, "verify data");
    report(&home, "restore copy --data-dir before");
    let (second, notes) = report(&home, BACK_UP);
    assert_eq!((&second["summary"]["generation"], &*notes), (&json!(2), ""));
    report(&home, "restore copy --generation 1 --data-dir first");
    report(&home, "restore copy --generation 2 --data-dir second");
    for dir in ["before", "first", "second"] {
        assert_eq!(report(&home, &format!("verify {dir}")).0, original);
    }
}

#[test]
fn the_token_that_the_broker_made_for_its_metrics_comes_back_either_way() {
    let home = Home::new();
    home.start(&["--set", "sapwood.metrics.access=token"]).stop();
    report(&home, "backup backup --data-dir data");
    report(&home, "backup backup --data-dir data");
    report(&home, "restore backup --data-dir restored");
    let token = |dir| fs::read(home.path(dir).join(".sapwood/metrics.token")).unwrap();
    assert_eq!([token("backup"), token("restored")], [token("data"), token("data")]);
}

#[test]
fn no_command_takes_a_url_for_a_directory() {
    let home = Home::new();
    let lines = [
        "backup s3://bucket/x --data-dir data",
        "backup me@host:copies --data-dir data",
        "backup copy --data-dir file:///var/lib/sapwood",
        "restore gs://bucket/x --data-dir data",
        "restore copy --data-dir s3:/bucket",
        "import kafka --data-dir hdfs://name/x",
        "export nfs://server/kafka --data-dir data",
        "verify s3://bucket/x",
        "inspect s3://bucket/x",
        "serve --data-dir s3://bucket/x --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0",
        "serve --set log.dirs=file:///x --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0",
    ];
    for line in lines {
        let (code, _, stderr) = run(&home, line);
        assert!(code == 2 && stderr.contains("only local ones"), "{line}: {stderr}");
    }
    assert_eq!(home.names("", ""), [""; 0]);
}

/// Connects to the backup socket of the daemon on `data`, however long its path is.
fn connect(home: &Home) -> UnixStream {
    let dir = fs::File::open(home.path("data/.sapwood")).unwrap();
    UnixStream::connect(format!("/proc/self/fd/{}/backup.sock", dir.as_raw_fd())).unwrap()
}

/// Asks for a snapshot as `sapwood backup` does. The daemon holds it while the stream is open.
fn hold_snapshot(home: &Home) -> UnixStream {
    let mut stream = connect(home);
    stream.write_all(b"\"LinkSnapshot\"\n").unwrap();
    let replies = Vec::from_iter(BufReader::new(&stream).lines().take(2).map(Result::unwrap));
    assert!(replies[0] == "\"Accepted\"" && replies[1].contains("Linked"), "{replies:?}");
    stream
}

fn is_trash_empty(home: &Home) -> bool {
    home.names("data/.sapwood/trash", "").is_empty()
}

#[test]
fn one_backup_at_a_time_holds_a_snapshot_and_closing_its_connection_releases_it() {
    let home = Home::new();
    let daemon = filled(&home, &["t"]);
    assert_eq!(home.path(SOCKET).metadata().unwrap().mode() & 0o777, 0o600);
    let held = hold_snapshot(&home);
    assert!(refusal(&home, BACK_UP).contains("another backup"));
    assert!(!is_trash_empty(&home));
    drop(held);
    eventually("the links go", || is_trash_empty(&home));
    assert_eq!(report(&home, BACK_UP).0["summary"]["broker"], "running");

    let mut held = hold_snapshot(&home);
    daemon.stop();
    assert_eq!(held.read(&mut [0]).unwrap(), 0);
    assert!(!home.path(SOCKET).exists());
    let _daemon = home.start(SETTINGS);
    eventually("the next start removes the links", || is_trash_empty(&home));
}

#[test]
fn a_client_that_stalls_or_sends_nonsense_is_dropped_and_keeps_no_backup_out() {
    let home = Home::new();
    let _daemon = filled(&home, &["t"]);
    let mut stalled = connect(&home);
    for request in [b"\"FromALaterRelease\"\n".to_vec(), vec![b'['; 16 << 10]] {
        let mut stream = connect(&home);
        stream.write_all(&request).unwrap();
        let reply = std::io::read_to_string(stream).unwrap();
        assert!(reply.contains("does not know the request"), "{reply}");
    }
    report(&home, BACK_UP);
    assert_eq!(stalled.read(&mut [0]).unwrap(), 0);
}

#[test]
fn the_socket_of_a_killed_daemon_is_in_nobodys_way() {
    let home = Home::new();
    drop(filled(&home, &["t"]));
    assert!(home.path(SOCKET).exists());
    copy_dir(home.path("data"), home.path("copied"));
    report(&home, "verify data");
    assert_eq!(report(&home, BACK_UP).0["summary"]["broker"], "stopped");
    assert_eq!(home.names("copy/.sapwood", ".sock"), [""; 0]);
    report(&home, "repair data --apply");
    for dir in ["data", "copied"] {
        let _daemon = serve(&home, dir);
        let (backup, _) = report(&home, &format!("backup {dir}-backup --data-dir {dir}"));
        assert_eq!(backup["summary"]["broker"], "running");
    }
}

#[test]
fn a_path_too_long_for_a_socket_address_is_backed_up_while_it_is_served() {
    let home = Home::new();
    let dir = "d".repeat(200);
    let _daemon = serve(&home, &dir);
    let (backup, _) = report(&home, &format!("backup copy --data-dir {dir}"));
    assert_eq!(backup["summary"]["broker"], "running");
}

#[test]
fn a_daemon_that_cannot_have_its_socket_serves_and_goes_on_trying() {
    let home = Home::new();
    filled(&home, &["t"]).stop();
    fs::create_dir(home.path(SOCKET)).unwrap();
    let daemon = home.start(SETTINGS);
    assert!(daemon.start_up_log.contains("stop the broker to back it up"));
    assert_eq!(daemon.client().read_all("t", 0), records(8));
    fs::remove_dir(home.path(SOCKET)).unwrap();
    assert_eq!(report(&home, BACK_UP).0["summary"]["broker"], "running");
}

#[test]
fn a_daemon_of_a_release_without_the_socket_is_named_as_that() {
    let home = Home::new();
    filled(&home, &["t"]).stop();
    // Such a daemon holds the lock, and has a file where it looks for requests.
    let lock = fs::File::create(home.path("data/.sapwood/lock")).unwrap();
    lock.lock().unwrap();
    fs::File::create(home.path("data/.sapwood/backup.lock")).unwrap();
    assert!(refusal(&home, BACK_UP).contains("an earlier release"));
    lock.unlock().unwrap();
    let _daemon = home.start(SETTINGS);
    assert!(!home.path("data/.sapwood/backup.lock").exists());
}

#[test]
fn a_backup_whose_daemon_has_gone_with_its_links_says_to_run_it_again() {
    let home = Home::new();
    filled(&home, &["t"]).stop();
    // The test plays a daemon that is restarted just after its reply.
    let lock = fs::File::create(home.path("data/.sapwood/lock")).unwrap();
    lock.lock().unwrap();
    let dir = fs::File::open(home.path("data/.sapwood")).unwrap();
    let address = format!("/proc/self/fd/{}/backup.sock", dir.as_raw_fd());
    let listener = std::os::unix::net::UnixListener::bind(address).unwrap();
    let mut command = sapwood(&Vec::from_iter(BACK_UP.split(' ')));
    let backup = command.current_dir(home.path("")).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stream, _) = listener.accept().unwrap();
    BufReader::new(&stream).read_line(&mut String::new()).unwrap();
    stream.write_all(b"\"Accepted\"\n{\"Linked\":{\"id\":7,\"shards\":1}}\n").unwrap();
    drop(stream);
    let (code, _, stderr) = outcome(backup.wait_with_output());
    assert!(code == 1 && stderr.contains("stopped during the backup; run it again"), "{stderr}");
}
