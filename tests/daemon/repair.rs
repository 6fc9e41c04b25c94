//! `sapwood verify` and `sapwood repair`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use serde_json::{Value, json};

use crate::client::*;
use crate::daemon::{Daemon, Home, outcome, sapwood};

const SETTINGS: &[&str] =
    &["--shards=1", "--set=sapwood.disk.ballast.bytes=0", "--set=sapwood.journal.bytes=1048576"];
const RECORDS: i64 = 12;
const BATCHES_IN_A_SEGMENT: usize = 5;
const FIRST_SEGMENT: &str = "data/t-0/00000000000000000000.log";
const KAFKA_STORAGE_ERROR: i16 = 56;

fn value(offset: i64) -> Bytes {
    format!("{offset:0>400}").into()
}

fn batch_bytes() -> usize {
    plain_batch(&value(0)).len()
}

/// Topic `t` has closed segments at offsets 0 and 5, and an active one at 10.
fn filled(home: &Home) -> Daemon {
    let daemon = home.start(SETTINGS);
    let segment_bytes = (BATCHES_IN_A_SEGMENT * batch_bytes()).to_string();
    let mut client = daemon.client();
    client.create("t", 1, &[("segment.bytes", &segment_bytes)]);
    for offset in 0..RECORDS {
        assert_eq!(client.produce("t", 0, plain_batch(&value(offset))), Ok(offset));
    }
    daemon
}

fn stopped() -> Home {
    let home = Home::new();
    filled(&home).stop();
    home
}

fn run(home: &Home, arguments: &[&str]) -> (i32, String, String) {
    outcome(sapwood(arguments).current_dir(home.path("")).output())
}

fn report(home: &Home, command: &str, code: i32) -> Value {
    let (found, stdout, stderr) = run(home, &[command, "data", "--json"]);
    assert_eq!(found, code, "{stdout}{stderr}");
    serde_json::from_str(&stdout).unwrap()
}

fn damaged_files(home: &Home) -> Vec<String> {
    let report = report(home, "verify", 1);
    let damage = report["damage"].as_array().unwrap().iter();
    damage.map(|entry| entry["file"].as_str().unwrap().into()).collect()
}

fn repair(home: &Home) {
    let (code, stdout, stderr) = run(home, &["repair", "data", "--apply"]);
    assert_eq!(code, 0, "{stdout}{stderr}");
    assert_eq!(report(home, "verify", 0)["damage"], json!([]));
}

fn flip(home: &Home, path: &str, position: usize) {
    let mut bytes = fs::read(home.path(path)).unwrap();
    bytes[position] ^= 1;
    fs::write(home.path(path), bytes).unwrap();
}

fn files_under(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut files = BTreeMap::new();
    // The daemon's socket is neither a directory nor a file.
    for path in paths {
        if path.is_dir() {
            files.extend(files_under(&path));
        } else if path.is_file() {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}

fn is_aside(home: &Home, bytes: &[u8]) -> bool {
    let files = files_under(&home.path("data/.sapwood/aside"));
    files.values().any(|file| file.windows(bytes.len()).any(|found| found == bytes))
}

/// Starts the daemon. Returns the records of `t`, and the offset that a new one gets.
fn served(home: &Home) -> (Vec<(i64, Bytes)>, i64) {
    let daemon = home.start(SETTINGS);
    let mut client = daemon.client();
    let end = client.produce("t", 0, plain_batch(b"new")).unwrap();
    let mut records = Vec::new();
    while records.last().is_none_or(|(offset, _)| *offset < end) {
        let next = records.last().map_or(0, |(offset, _)| offset + 1);
        records.extend(read_on(&mut client, next));
    }
    assert_eq!(daemon.metric("sapwood_partitions_offline"), 0.0);
    assert_eq!(records.pop(), Some((end, Bytes::from("new"))));
    (records, end)
}

/// Passes over batches without records, as a consumer does.
fn read_on(client: &mut Client, mut next: i64) -> Vec<(i64, Bytes)> {
    loop {
        let response = client.call(&fetch_request("t", &[(0, next)]), FETCH);
        let answer = &response.responses[0].partitions[0];
        assert_eq!(answer.error_code, 0);
        let bytes = answer.records.clone().unwrap();
        let batches = RecordBatchDecoder::decode_all(&mut bytes.clone()).unwrap();
        let records = batches.into_iter().flat_map(|batch| batch.records);
        let records: Vec<_> =
            records.map(|record| (record.offset, record.value.unwrap())).collect();
        if !records.is_empty() {
            return records;
        }
        let base = i64::from_be_bytes(bytes[..8].try_into().unwrap());
        next = base + i64::from(i32::from_be_bytes(bytes[23..27].try_into().unwrap())) + 1;
    }
}

fn all_but(lost: impl IntoIterator<Item = i64>) -> Vec<(i64, Bytes)> {
    let lost = Vec::from_iter(lost);
    (0..RECORDS)
        .filter(|offset| !lost.contains(offset))
        .map(|offset| (offset, value(offset)))
        .collect()
}

#[test]
fn a_sound_directory_passes_after_a_stop_or_a_kill_and_is_not_touched() {
    for is_killed in [false, true] {
        let home = Home::new();
        let daemon = filled(&home);
        if is_killed {
            drop(daemon)
        } else {
            drop(daemon.stop())
        }
        let before = files_under(&home.path("data"));
        let summary = &report(&home, "verify", 0)["summary"];
        assert_eq!((&summary["partitions"], &summary["segments"]), (&json!(1), &json!(3)));
        assert_eq!(summary["partitions_to_recover"], u8::from(is_killed));
        assert!(is_killed || summary["batches"] == RECORDS);
        let (code, _, stderr) = run(&home, &["repair", "data", "--apply"]);
        assert!(code == 0 && stderr.contains("nothing is damaged"), "{stderr}");
        assert!(files_under(&home.path("data")) == before);
    }
}

#[test]
fn f05_a_flip_is_named_and_costs_its_batch_only_once_repair_is_told_to() {
    let home = stopped();
    let position = 2 * batch_bytes();
    flip(&home, FIRST_SEGMENT, position + 100);
    let before = files_under(&home.path("data"));
    let damage = &report(&home, "verify", 1)["damage"];
    assert_eq!(
        (&damage[0]["file"], &damage[0]["position"]),
        (&json!(FIRST_SEGMENT), &json!(position))
    );
    let loss = json!({
        "topic": "t", "partition": 0, "first_offset": 2, "last_offset": 2,
        "bytes_set_aside": batch_bytes(), "effect": "lost", "aborts_open_transactions": false,
    });
    assert_eq!(report(&home, "repair", 0)["losses"], json!([loss]));
    assert!(files_under(&home.path("data")) == before);

    repair(&home);
    assert!(is_aside(&home, &before[&home.path(FIRST_SEGMENT)][position..][..batch_bytes()]));
    assert_eq!(served(&home), (all_but([2]), RECORDS));
}

#[test]
fn f06_a_flip_outside_the_checksum_is_mended_without_loss() {
    const OFFSET_LENGTH_EPOCH_AND_MAGIC: [usize; 4] = [7, 10, 15, 16];
    for field in OFFSET_LENGTH_EPOCH_AND_MAGIC {
        let home = stopped();
        let sound = fs::read(home.path(FIRST_SEGMENT)).unwrap();
        flip(&home, FIRST_SEGMENT, batch_bytes() + field);
        assert_eq!(damaged_files(&home), [FIRST_SEGMENT]);
        repair(&home);
        assert!(fs::read(home.path(FIRST_SEGMENT)).unwrap() == sound, "byte {field}");
    }
}

#[test]
fn a_batch_inside_a_damaged_record_is_not_taken_for_one_of_the_log() {
    let home = Home::new();
    let daemon = home.start(SETTINGS);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    let mut inner = plain_batch(b"forged").to_vec();
    inner[..8].copy_from_slice(&1_i64.to_be_bytes());
    inner[12..16].fill(0);
    for value in [b"first", &inner[..], b"last"] {
        client.produce("t", 0, plain_batch(value)).unwrap();
    }
    daemon.stop();
    let mut log = fs::read(home.path(FIRST_SEGMENT)).unwrap();
    log[plain_batch(b"first").len()..][..40].fill(0xff);
    fs::write(home.path(FIRST_SEGMENT), log).unwrap();
    repair(&home);
    assert_eq!(served(&home), (vec![(0, "first".into()), (2, "last".into())], 3));
}

#[test]
fn f08_a_wrong_index_is_named_and_rebuilt() {
    let home = stopped();
    let index = "data/t-0/00000000000000000005.timeindex";
    let sound = fs::read(home.path(index)).unwrap();
    flip(&home, index, 3);
    assert_eq!(damaged_files(&home), [index]);
    repair(&home);
    assert_eq!(fs::read(home.path(index)).unwrap(), sound);
}

#[test]
fn f18_the_offsets_of_a_lost_segment_are_never_given_out_again() {
    for (base, lost) in [(5, 5..10), (10, 10..12)] {
        let home = stopped();
        let path = format!("data/t-0/{base:020}.log");
        fs::remove_file(home.path(&path)).unwrap();
        assert_eq!(damaged_files(&home), [path]);
        repair(&home);
        assert_eq!(served(&home), (all_but(lost), RECORDS));
    }
}

#[test]
fn f18_where_a_kill_has_left_the_end_unknown_repair_skips_far_ahead() {
    let home = Home::new();
    drop(filled(&home));
    fs::remove_file(home.path("data/t-0/00000000000000000010.log")).unwrap();
    let daemon = home.start(SETTINGS);
    assert_eq!(daemon.client().produce("t", 0, plain_batch(b"x")), Err(KAFKA_STORAGE_ERROR));
    daemon.stop();
    repair(&home);
    // The journal still had the active segment's records.
    assert_eq!(served(&home), (all_but([]), 10 + (1 << 31)));
}

#[test]
fn f16_a_lost_catalog_checkpoint_or_manifest_stops_start_up_until_it_is_repaired() {
    for file in ["catalog", "checkpoints/1-0", "run"] {
        let home = stopped();
        let path = format!("data/.sapwood/{file}");
        fs::write(home.path(&path), b"overwritten").unwrap();
        let (code, _, stderr) = outcome(home.command(SETTINGS).output());
        assert!(
            code == 1 && stderr.contains(file) && stderr.contains("sapwood repair"),
            "{stderr}"
        );
        assert_eq!(damaged_files(&home), [path]);
        repair(&home);
        assert_eq!(served(&home), (all_but([]), RECORDS), "{file}");
    }
}

#[test]
fn f16_a_catalog_from_a_backup_is_not_believed_over_its_newer_copy() {
    let home = Home::new();
    let path = "data/.sapwood/catalog";
    home.start(SETTINGS).stop();
    let backup = fs::read(home.path(path)).unwrap();
    filled(&home).stop();
    fs::write(home.path(path), backup).unwrap();
    let (code, _, stderr) = outcome(home.command(SETTINGS).output());
    assert!(code == 1 && stderr.contains("older than catalog.copy"), "{stderr}");
    assert_eq!(damaged_files(&home), [path]);
    repair(&home);
    assert_eq!(served(&home), (all_but([]), RECORDS));
}

#[test]
fn segments_that_an_old_checkpoint_does_not_know_are_not_moved_aside() {
    let home = Home::new();
    let path = "data/.sapwood/checkpoints/1-0";
    let daemon = filled(&home);
    let backup = fs::read(home.path(path)).unwrap();
    let later = RECORDS..2 * RECORDS;
    for offset in later.clone() {
        daemon.client().produce("t", 0, plain_batch(&value(offset))).unwrap();
    }
    daemon.stop();
    fs::write(home.path(path), backup).unwrap();
    let before = files_under(&home.path("data"));
    let (code, _, stderr) = run(&home, &["repair", "data", "--apply"]);
    assert!(code == 1 && stderr.contains("remove the files in .sapwood/checkpoints"), "{stderr}");
    assert!(files_under(&home.path("data")) == before);

    for dir in ["checkpoints", "journal"] {
        fs::remove_dir_all(home.path("data/.sapwood").join(dir)).unwrap();
    }
    repair(&home);
    let all = Vec::from_iter((0..later.end).map(|offset| (offset, value(offset))));
    assert_eq!(served(&home), (all, later.end));
}

#[test]
fn f16_without_either_catalog_nothing_is_guessed() {
    let home = stopped();
    for file in ["catalog", "catalog.copy"] {
        fs::remove_file(home.path("data/.sapwood").join(file)).unwrap();
    }
    let before = files_under(&home.path("data"));
    let (code, _, stderr) = run(&home, &["repair", "data", "--apply"]);
    assert!(code == 1 && stderr.contains("from a backup"), "{stderr}");
    assert!(files_under(&home.path("data")) == before);
}

#[test]
fn a_segment_that_is_not_the_brokers_is_moved_aside() {
    let home = stopped();
    let stray = "data/t-0/00000000000000000003.log";
    fs::write(home.path(stray), b"from elsewhere").unwrap();
    assert_eq!(damaged_files(&home), [stray]);
    repair(&home);
    assert!(is_aside(&home, b"from elsewhere"));
    assert_eq!(served(&home), (all_but([]), RECORDS));
}

#[test]
fn a_directory_in_use_of_a_newer_format_or_not_ours_is_refused_untouched() {
    let refused = |home: &Home, dir, words| {
        for arguments in [&["verify", dir][..], &["repair", dir, "--apply"]] {
            let (code, stdout, stderr) = run(home, arguments);
            assert!((code, &*stdout) == (1, "") && stderr.contains(words), "{stderr}");
        }
    };
    let home = Home::new();
    let daemon = filled(&home);
    refused(&home, "data", "stop it first");
    daemon.stop();

    fs::write(home.path("data/.sapwood/format"), "3\n").unwrap();
    let before = files_under(&home.path(""));
    refused(&home, "data", "newer format");
    refused(&home, "data/t-0", "not a data directory");
    refused(&home, "absent", "absent");
    let (code, _, stderr) = outcome(home.command(SETTINGS).output());
    assert!(code == 1 && stderr.contains("newer format"), "{stderr}");
    assert!(files_under(&home.path("")) == before);
}
