//! What `sapwood serve` accepts, and what it refuses.

use std::fs;

use kafka_protocol::messages::MetadataRequest;

use crate::client::plain_batch;
use crate::daemon::{Daemon, Home, outcome, sapwood};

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
    let too_large = ["--set=message.max.bytes=8000000", "--set=sapwood.memory.bytes=16777216"];
    refused(&home, &too_large, 2, &["batches of 8000000 bytes; give 36582912 or more"]);
    assert_eq!(home.names("", ""), ["server.properties"]);
}

#[test]
fn one_start_and_one_doctor_report_every_refused_setting() {
    let home = Home::new();
    let stranger = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listeners = format!("listeners=SASL_SSL://{}", stranger.local_addr().unwrap());
    let lines = [
        ("log.retention.hour=720", "did you mean log.retention.hours?"),
        ("ssl.keystore.location=absent.jks", "give the path in full"),
        ("sasl.enabled.mechanisms=GSSAPI", "only PLAIN"),
        ("principal.builder.class=com.example.Builder", "remove it"),
        (r"broker.rack=C:\users", "for a backslash"),
        ("num.partitions=many", "expected a whole number"),
        ("default.replication.factor=3", "sapwood.single.copy.accepted"),
        ("sapwood.metrics.token.file=/absent/token", "check the path"),
        ("sapwood.cpus=1023", "may not use"),
        ("listener.name.sasl_ssl.ssl.client.auth=required", "needs ssl.truststore.location"),
    ];
    let file = Vec::from_iter(lines.iter().map(|(line, _)| *line).chain([&*listeners]));
    fs::write(home.path("file"), file.join("\r\n")).unwrap();
    let of_lines =
        lines.iter().zip(1..).map(|((_, remedy), n)| (format!("file line {n}:"), *remedy));
    let mut expected = Vec::from_iter(of_lines);
    expected.push(("$KAFKA_CLIENT_USERS:".into(), "sapwood user add"));
    expected.push(("$SAPWOOD_SHARDS:".into(), "expected a whole number"));
    expected.push(("(file line 11):".into(), "another program is listening"));
    let run = |subcommand| {
        let mut command = sapwood(&[subcommand, "file", "--metrics-listen", "127.0.0.1:0"]);
        command.env("KAFKA_CLIENT_USERS", "oak").env("SAPWOOD_SHARDS", "0");
        outcome(command.current_dir(home.path("")).output())
    };
    let is_about = |line: &str, (place, remedy): &(String, &str)| {
        line.contains(place) && line.contains(remedy)
    };

    let (code, _, log) = run("serve");
    let errors = Vec::from_iter(log.lines());
    assert_eq!((code, errors.len()), (1, expected.len()), "{log}");
    for (error, mistake) in errors.iter().zip(&expected) {
        assert!(error.starts_with("error: ") && is_about(error, mistake), "{mistake:?} in {log}");
    }

    let (code, report, _) = run("doctor");
    let failures = Vec::from_iter(report.lines().filter(|line| line.starts_with("fail")));
    assert_eq!((code, failures.len()), (1, expected.len()), "{report}");
    for mistake in &expected {
        assert!(failures.iter().any(|line| is_about(line, mistake)), "{mistake:?} in {report}");
    }
    assert_eq!(home.names("", ""), ["file"]);
}

#[test]
fn an_embedded_broker_reports_every_refused_setting_too() {
    let home = Home::new();
    let config = sapwood::Config::new()
        .set("log.dirs", home.path("data").display())
        .set("listeners", "SSL://127.0.0.1:0")
        .set("sapwood.metrics.listen", "")
        .set("num.partitions", "many")
        .set("num.partitons", 3)
        .set("ssl.keystore.location", home.path("absent.jks").display());
    let error = sapwood::Broker::start(&config).unwrap_err().to_string();
    let [value, name, file] = Vec::from_iter(error.lines())[..] else { panic!("{error}") };
    assert!(value.contains("many") && name.contains("did you mean") && file.contains("absent.jks"));
    assert_eq!(home.names("", ""), [""; 0]);
}
