//! `sapwood inspect`, on a daemon's files and on files made by an independent encoder.

use std::fs;
use std::io::Read;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use kafka_protocol::records::Compression;
use serde_json::{Value, json};

use crate::client::{batch, plain_batch};
use crate::daemon::{Home, outcome, sapwood};

const LOG: &str = "t-0/00000000000000000100.log";
const INDEX: &str = "t-0/00000000000000000100.index";
const TIME_INDEX: &str = "t-0/00000000000000000100.timeindex";
/// The size of each batch in [`partition`].
const BATCH: usize = 69;

fn inspect(home: &Home, arguments: &[&str]) -> (i32, String, String) {
    outcome(sapwood(&["inspect"]).args(arguments).current_dir(home.path("")).output())
}

fn json(home: &Home, arguments: &[&str]) -> Value {
    let (code, stdout, stderr) = inspect(home, &[arguments, &["--json"]].concat());
    assert_eq!(code, 0, "{stderr}");
    serde_json::from_str(&stdout).unwrap()
}

pub fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

/// A batch as a broker stores it, after `edit` has changed what the checksum covers.
fn stored(batch: Bytes, offset: i64, time: i64, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = batch.to_vec();
    bytes[..8].copy_from_slice(&offset.to_be_bytes());
    bytes[27..43].copy_from_slice(&[time.to_be_bytes(); 2].concat());
    edit(&mut bytes);
    let length = bytes.len() as u32 - 12;
    let crc = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes
}

fn entries(entries: &[(u32, usize)]) -> Vec<u8> {
    entries.iter().flat_map(|(delta, at)| [*delta, *at as u32]).flat_map(u32::to_be_bytes).collect()
}

/// A compacted partition: a closed segment with offsets 100, 101, 105 and 106, an empty one at 110, and an
/// active one with 120. A record's time is its offset in seconds.
fn partition() -> Home {
    let home = Home::new();
    let log = |offsets: &[i64]| -> Vec<u8> {
        offsets
            .iter()
            .flat_map(|offset| stored(plain_batch(b"v"), *offset, offset * 1000, |_| {}))
            .collect()
    };
    let time_entry =
        |time: i64, delta: u32| [&time.to_be_bytes()[..], &delta.to_be_bytes()].concat();
    let files = [
        (LOG, log(&[100, 101, 105, 106])),
        (INDEX, entries(&[(1, BATCH), (6, 3 * BATCH)])),
        (TIME_INDEX, [time_entry(101_000, 1), time_entry(106_000, 6)].concat()),
        ("t-0/00000000000000000100.gaps", entries(&[(5, 2 * BATCH), (10, 4 * BATCH)])),
        ("t-0/00000000000000000110.log", log(&[])),
        ("t-0/00000000000000000120.log", log(&[120])),
    ];
    fs::create_dir(home.path("t-0")).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(home.path(name), bytes).unwrap());
    home
}

fn edit(home: &Home, file: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(home.path(file)).unwrap();
    change(&mut bytes);
    fs::write(home.path(file), bytes).unwrap();
}

#[test]
fn a_partition_is_a_table_of_its_segments_in_every_state() {
    let home = partition();
    for name in ["050.log.deleted", "100.log.cleaned", "100.log.swap"] {
        fs::write(home.path(format!("t-0/00000000000000000{name}")), b"").unwrap();
    }
    let segments = &json(&home, &["t-0"])["segments"];
    let states = json!(["deleted", "closed", "cleaned", "swap", "closed", "active"]);
    assert_eq!(column(segments, "state"), states);
    let closed = json!({
        "file": "00000000000000000100.log", "base_offset": 100, "state": "closed",
        "first_offset": 100, "last_offset": 106, "first_timestamp": 100_000,
        "max_timestamp": 106_000, "size_bytes": 4 * BATCH, "index_entries": 2, "time_entries": 2,
        "gap_entries": 2,
    });
    assert_eq!(segments[1], closed);
    assert_eq!(
        (&segments[4]["size_bytes"], &segments[4]["last_offset"]),
        (&json!(0), &json!(null))
    );
    let records = &json(&home, &["t-0", "--records"])["records"];
    assert_eq!(column(records, "offset"), json!([100, 101, 105, 106, 120]));
}

#[test]
fn each_index_lists_its_entries_but_not_kafkas_zero_fill() {
    let home = partition();
    edit(&home, INDEX, |bytes| bytes.resize(1 << 20, 0));
    edit(&home, TIME_INDEX, |bytes| bytes.resize(12 << 10, 0));
    let table = "ENTRY  OFFSET  POSITION\n    0     101        69\n    1     106       207\n";
    assert_eq!(inspect(&home, &[INDEX]), (0, table.into(), String::new()));
    let times = json(&home, &[TIME_INDEX]);
    assert_eq!(column(&times["entries"], "timestamp"), json!([101_000, 106_000]));
    let gaps = json(&home, &["t-0/00000000000000000100.gaps"]);
    assert_eq!(column(&gaps["entries"], "offset"), json!([105, 110]));
    assert_eq!(column(&gaps["entries"], "position"), json!([2 * BATCH, 4 * BATCH]));
}

#[test]
fn a_look_up_shows_each_step_and_crosses_gaps_and_empty_segments() {
    let home = partition();
    let route = json(&home, &["t-0", "--time", "1970-01-01T00:01:44Z"]);
    assert_eq!(route["time_index_entry"], json!({"entry": 0, "timestamp": 101_000, "offset": 101}));
    assert_eq!(route["index_entry"], json!({"entry": 0, "offset": 101, "position": BATCH}));
    assert_eq!(route["scan"], json!({"from_position": BATCH, "batches_skipped": 1}));
    assert_eq!(route["batch"]["position"], 2 * BATCH);
    for (asked, found) in [(0, 100), (100, 100), (102, 105), (106, 106), (107, 120), (120, 120)] {
        for (flag, value) in [("--offset", asked), ("--time", asked * 1000)] {
            let route = json(&home, &["t-0", flag, &value.to_string()]);
            assert_eq!(route["record"]["offset"], found, "{flag} {value}");
        }
    }
    let (code, _, stderr) = inspect(&home, &[LOG, "--offset", "107"]);
    assert!(code == 1 && stderr.contains("no record at or after offset 107"), "{stderr}");
}

#[test]
fn an_active_segment_may_be_padded_and_its_indexes_out_of_step() {
    let home = partition();
    for later in ["110", "120"] {
        fs::remove_file(home.path(format!("t-0/00000000000000000{later}.log"))).unwrap();
    }
    edit(&home, LOG, |bytes| bytes.resize(4096, 0));
    edit(&home, TIME_INDEX, |bytes| bytes.truncate(12));
    edit(&home, INDEX, |bytes| bytes.extend(entries(&[(9, 5 * BATCH)])));
    let segment = &json(&home, &["t-0"])["segments"][0];
    assert_eq!((&segment["size_bytes"], &segment["max_timestamp"]), (&json!(276), &json!(106_000)));
    assert_eq!(column(&json(&home, &[INDEX])["entries"], "offset"), json!([101, 106, 109]));
    let (code, _, stderr) = inspect(&home, &[LOG]);
    assert!(code == 0 && stderr.contains("3820 bytes of padding"), "{stderr}");
}

#[test]
fn every_codec_and_every_kind_of_batch_is_read() {
    let home = partition();
    let codecs = [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    let compressed = |(codec, offset)| stored(batch(&[b"packed"], None, codec), offset, 0, |_| {});
    let mut log: Vec<u8> = codecs.into_iter().zip(100..).flat_map(compressed).collect();
    log.extend(stored(batch(&[b"gone"], Some((7, 0)), Compression::Zstd), 104, 0, |emptied| {
        emptied.truncate(61);
        emptied[57..].fill(0);
    }));
    log.extend(stored(plain_batch(b"kept"), 105, 5000, |bytes| bytes[22] |= 1 << 6));
    log.extend(stored(batch(&[b""], Some((7, 0)), Compression::None), 106, 0, |marker| {
        marker[22] |= 0b11 << 4;
        marker.splice(61.., [32, 0, 0, 0, 8, 0, 0, 0, 1, 12, 0, 0, 0, 0, 0, 0, 0]);
    }));
    fs::write(home.path(LOG), log).unwrap();

    let batches = &json(&home, &[LOG])["batches"];
    let codecs = json!(["gzip", "snappy", "lz4", "zstd", "zstd", "none", "none"]);
    assert_eq!(column(batches, "codec"), codecs);
    assert_eq!(
        (&batches[4]["records"], &batches[5]["delete_horizon_timestamp"]),
        (&json!(0), &json!(5000))
    );
    assert!(inspect(&home, &[LOG]).1.ends_with("transactional,control\n"));
    let records = &json(&home, &[LOG, "--records"])["records"];
    assert_eq!(column(records, "offset"), json!([100, 101, 102, 103, 105, 106]));
    assert!((0..4).all(|index| records[index]["value"] == json!({"text": "packed"})));
    assert_eq!(records[5]["marker"], "commit");
}

#[test]
fn a_users_bytes_cannot_steer_the_terminal_and_json_keeps_them_all() {
    let home = partition();
    let hostile = "\u{1b}[2J\u{9b}\u{202e}\n\"é";
    let long = "€".repeat(100);
    let values = [hostile.as_bytes(), b"\xff\0", long.as_bytes()];
    fs::write(home.path(LOG), stored(batch(&values, None, Compression::None), 100, 0, |_| {}))
        .unwrap();
    let (_, table, _) = inspect(&home, &[LOG, "--records"]);
    for shown in [r#""\u{1b}[2J\u{9b}\u{202e}\n\"é""#, r#""\xff\0""#, "€\"...(300 bytes)"] {
        assert!(table.contains(shown), "{table}");
    }
    let (_, raw, _) = inspect(&home, &[LOG, "--records", "--json"]);
    assert!(!raw.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{raw:?}");
    let values = column(&json(&home, &[LOG, "--records"])["records"], "value");
    assert_eq!(values, json!([{"text": hostile}, {"base64": "/wA="}, {"text": long}]));
}

#[test]
fn damage_is_named_by_file_and_byte_after_whole_json() {
    type Change = fn(&mut Vec<u8>);
    let miscounted: Change =
        |file| *file = stored(plain_batch(b"v"), 100, 0, |batch| batch[57] = 0x7f);
    let cases: [(_, Change, &[_], _); 12] = [
        (LOG, |file| file[BATCH + 65] ^= 1, &[LOG], "69: the batch does not match its checksum"),
        (LOG, |file| file[BATCH + 16] = 1, &[INDEX], "69: the batch's version is 1"),
        (LOG, |file| file[BATCH + 8] = 0x7f, &[LOG], "69: no batch can have the length"),
        (LOG, |file| file[BATCH + 7] = 100, &[LOG], "69: the batch's offsets do not follow"),
        (LOG, |file| file.truncate(4 * BATCH - 1), &["t-0"], "207: the file ends 68 bytes into"),
        (LOG, |file| file.truncate(BATCH + 5), &[LOG], "69: the file ends 5 bytes into"),
        (LOG, |file| file.resize(4096, 0), &[LOG], "276: there are zeros"),
        (LOG, miscounted, &[LOG, "--records"], "0: the batch counts 2130706433 records"),
        (INDEX, |file| file.truncate(11), &[INDEX], "8: the file ends 3 bytes into an entry"),
        (INDEX, |file| file[15] += 1, &["t-0"], "8: the log has no batch"),
        (INDEX, |file| file[7] *= 2, &[INDEX], "0: the log has no batch"),
        (TIME_INDEX, |file| file.rotate_left(12), &[TIME_INDEX], "12: the entry does not follow"),
    ];
    // Side by side, since each waits to see whether a broker is still writing.
    std::thread::scope(|scope| {
        for (file, change, arguments, words) in cases {
            scope.spawn(move || {
                let home = partition();
                edit(&home, file, change);
                let (code, stdout, stderr) = inspect(&home, &[arguments, &["--json"]].concat());
                let expected = format!("{file:?} is damaged at byte {words}");
                assert!(code == 1 && stderr.contains(&expected), "{expected}: {code} {stderr}");
                assert!(serde_json::from_str::<Value>(&stdout).unwrap().is_object());
            });
        }
    });
}

#[test]
fn a_segment_that_is_gone_by_the_time_it_is_opened_is_left_out() {
    let home = partition();
    // Listed, but not there.
    std::os::unix::fs::symlink("gone", home.path("t-0/00000000000000000090.log")).unwrap();
    assert_eq!(column(&json(&home, &["t-0"])["segments"], "base_offset"), json!([100, 110, 120]));
    assert_eq!(json(&home, &["t-0", "--records"])["records"][0]["offset"], 100);
}

#[test]
fn a_swap_that_stopped_between_the_log_and_its_index_is_not_damage() {
    let home = partition();
    edit(&home, LOG, |bytes| *bytes = bytes.split_off(2 * BATCH));
    fs::write(home.path(format!("{INDEX}.cleaned")), b"").unwrap();
    let segment = &json(&home, &["t-0"])["segments"][0];
    assert_eq!((&segment["last_offset"], &segment["index_entries"]), (&json!(106), &json!(null)));
    assert_eq!(json(&home, &["t-0", "--offset", "105"])["batch"]["position"], 0);
    let (code, _, stderr) = inspect(&home, &[INDEX]);
    assert!(code == 0 && stderr.contains("has yet to replace"), "{stderr}");
}

#[test]
fn a_wrong_path_is_told_what_to_pass() {
    let home = partition();
    fs::create_dir_all(home.path("data/.sapwood")).unwrap();
    fs::write(home.path("server.log"), b"text").unwrap();
    let cases = [
        ("data", 2, "pass one of its partitions"),
        ("data/.sapwood", 2, "pass a directory such as"),
        ("server.log", 2, "name of 20 digits"),
        ("absent", 1, "check the path"),
    ];
    for (path, expected, words) in cases {
        let (code, _, stderr) = inspect(&home, &[path]);
        assert!(code == expected && stderr.contains(words), "{path}: {code} {stderr}");
    }
}

#[test]
fn a_reader_that_stops_early_is_not_an_error() {
    let home = partition();
    let log: Vec<u8> =
        (100..5000).flat_map(|offset| stored(plain_batch(b"v"), offset, 0, |_| {})).collect();
    fs::write(home.path(LOG), log).unwrap();
    let mut command = sapwood(&["inspect", home.path(LOG).to_str().unwrap()]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert_eq!(outcome(child.wait_with_output()), (0, String::new(), String::new()));
}

#[test]
fn it_finds_no_damage_beside_a_daemon_that_appends_and_rolls() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let mut client = daemon.client();
    client.create("t", 1, &[("segment.bytes", "1000000")]);
    client.produce("t", 0, plain_batch(b"first")).unwrap();
    let done = AtomicBool::new(false);
    let (last, runs) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            // Both write paths, for a bounded amount of disk.
            let sizes = [3000, 200_000, 50].into_iter().cycle().take(600);
            let last = sizes.map(|size| client.produce("t", 0, plain_batch(&vec![7; size]))).last();
            done.store(true, Ordering::Relaxed);
            last.unwrap().unwrap()
        });
        let mut runs = vec![];
        while runs.is_empty() || !done.load(Ordering::Relaxed) {
            runs.push(inspect(&home, &["data/t-0"]));
        }
        (writer.join().unwrap(), runs)
    });
    assert_eq!(runs.iter().find(|(code, ..)| *code != 0), None);
    daemon.stop();
    let report = json(&home, &["data/t-0"]);
    assert_eq!(report["segments"].as_array().unwrap().last().unwrap()["last_offset"], last);
    assert_eq!(column(&report["segments"], "file"), json!(home.names("data/t-0", ".log")));
}
