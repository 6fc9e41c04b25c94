//! `sapwood plan`, and what all three of the planner's commands refuse.

use serde_json::{Value, json};

use crate::daemon::{outcome, sapwood};

/// Arguments are separated by spaces, and `_` stands for a space inside one.
fn run(line: &str) -> (i32, String, String) {
    let words: Vec<_> = line.split(' ').map(|word| word.replace('_', " ")).collect();
    outcome(sapwood(&Vec::from_iter(words.iter().map(String::as_str))).output())
}

fn plan(flags: &str) -> Value {
    let (code, stdout, stderr) = run(&format!("plan --json {flags}"));
    assert_eq!((code, &*stderr), (0, ""), "{flags}");
    serde_json::from_str(&stdout).unwrap()
}

#[test]
fn every_vector_holds_as_people_type_it() {
    for (flags, partitions, warns) in [
        ("--avg 2 --peak 6", 100, false),
        ("--avg 10MB/s --peak 30_mb/s", 500, false),
        ("--avg 2 --peak 20", 100, true),
        ("--avg 2 --peak 20 --keep-up-at-peak", 200, false),
        ("--avg 2 --peak 6 --downtime 1h30m --catch-up 6h", 25, true),
        ("--avg 2 --peak 6 --multiplier 1.25 --keep-up-at-peak", 60, false),
        ("--avg 2 --peak 6 --egress 20kB/s", 500, false),
        ("--avg 2 --peak 6 --processing-time 5ms", 10, false),
        ("--avg 40 --peak 120 --downtime 1d --catch-up 4d --egress 18", 20, false),
        ("--avg 1.06", 53, false),
        ("--avg 1,000_rec/s --egress 20rec/s", 250, false),
        ("--avg 2 --record-size 500B --processing-time 50ms", 1000, false),
        ("--avg 2 --workers 4 --efficiency 0.5", 50, false),
        ("--avg 2 --peak 20 --current 200", 100, false),
        ("--avg 2 --downtime 0s", 20, false),
        ("--avg 200.02", 10_001, true),
    ] {
        let plan = plan(flags);
        assert_eq!(plan["partitions"], partitions, "{flags}");
        assert_eq!(plan["warnings"] != json!([]), warns, "{flags}");
    }
}

#[test]
fn the_json_says_where_each_input_came_from_and_what_the_count_costs() {
    assert_eq!(plan("--avg 2 --current 200 --tier basic")["hosted"]["units"], 7);
    let plan = plan("--avg 2 --peak 6 --current 24 --tier Standard");
    for (pointer, value) in [
        ("/limited_by", json!("consumer")),
        ("/multiplier", json!(5.0)),
        ("/producer_partitions", json!(1)),
        ("/consumer_partitions", json!(100)),
        ("/budget_seconds", json!(0.05)),
        (
            "/inputs/avg_bytes_per_second",
            json!({ "value": 2e6, "unit": "bytes/s", "source": "given" }),
        ),
        (
            "/inputs/downtime_seconds",
            json!({ "value": 345_600.0, "unit": "s", "source": "default" }),
        ),
        (
            "/growth/1",
            json!({ "current_partitions": 24, "partitions": 120, "keys_moved_ratio": 0.8 }),
        ),
        ("/cost/files", json!(500)),
        ("/hosted/units", json!(1)),
    ] {
        assert_eq!(plan.pointer(pointer), Some(&value), "{pointer}");
    }
}

/// A field of the plan's `disk`, in GB.
fn gigabytes(flags: &str, field: &str) -> Option<u64> {
    Some(plan(flags)["disk"][field].as_u64()? / 1_000_000_000)
}

#[test]
fn fifty_megabytes_a_second_for_the_default_week_are_thirty_terabytes_a_copy() {
    assert_eq!(gigabytes("--avg 50", "retained_bytes"), Some(30_240));
    // Each of the 2,500 partitions has one more GiB, and six minutes bring 18 GB.
    assert_eq!(gigabytes("--avg 50", "awaiting_cleanup_bytes"), Some(2702));
    let copy = gigabytes("--avg 50", "copy_bytes").unwrap();
    let spread = "--avg 50 --replication-factor 3 --brokers 6 --headroom 25%";
    let total = gigabytes(spread, "total_bytes").unwrap();
    assert_eq!((total / 4, gigabytes(spread, "broker_bytes")), (copy, Some(total / 6)));
}

#[test]
fn each_flag_for_the_disk_has_its_effect() {
    for (flags, field, expected) in [
        ("--retention 30d", "retained_bytes", Some(5184)),
        ("--retention 1h --peak 10", "retained_bytes", Some(36)),
        ("--retention 25h --peak 10", "retained_bytes", Some(208)),
        ("--retention-bytes 2GB", "retained_bytes", Some(200)),
        ("--retention-bytes 2GB --current 150", "retained_bytes", Some(300)),
        ("--retention-bytes 2TB", "retained_bytes", Some(1209)),
        ("--compression-ratio 25%", "retained_bytes", Some(302)),
        ("--compacted 5TB", "retained_bytes", Some(5000)),
        ("--compacted 5TB --retention 7d", "retained_bytes", Some(1209)),
        ("--segment-bytes 100MB", "awaiting_cleanup_bytes", Some(10)),
        ("--segment-time 1h", "awaiting_cleanup_bytes", Some(7)),
        ("--retention -1", "total_bytes", None),
        ("--retention unlimited --replication-factor 3", "daily_bytes", Some(518)),
    ] {
        assert_eq!(gigabytes(&format!("--avg 2 {flags}"), field), expected, "{flags}");
    }
}

#[test]
fn a_partition_is_never_split_between_brokers() {
    let disk = &plan("--avg 0.02 --brokers 4")["disk"];
    assert_eq!(disk["broker_bytes"], disk["total_bytes"]);
}

#[test]
fn a_retention_that_is_shorter_than_the_outage_gets_a_warning() {
    for (flags, named) in [("--retention 3d", "retention.ms"), ("--retention-bytes 1GB", "13h 53m")]
    {
        assert!(plan(&format!("--avg 2 {flags}"))["warnings"].to_string().contains(named));
        assert_eq!(
            plan(&format!("--avg 2 {flags} --downtime 1h --current 100"))["warnings"],
            json!([])
        );
    }
}

#[test]
fn an_outage_at_the_peak_may_fill_a_size_limit() {
    let flags = "--avg 2 --peak 20 --current 200 --retention-bytes 180MB --downtime 1h";
    assert!(plan(flags)["warnings"].to_string().contains("keeps records for 30m"));
}

#[test]
fn the_manuals_examples_are_what_it_prints() {
    let manual = include_str!("../../docs/partition-planning.md");
    let examples: Vec<_> = manual.split("\n$ sapwood plan ").skip(1).collect();
    assert!(examples.len() >= 2);
    for example in examples {
        let (flags, shown) = example.split("```").next().unwrap().split_once('\n').unwrap();
        assert_eq!(run(&format!("plan {flags}")), (0, shown.into(), String::new()));
    }
}

#[test]
fn bad_input_gets_one_line_with_the_flag_and_the_value() {
    let mut cases = vec![
        ("plan".into(), vec!["--avg", "2MB/s"]),
        ("plan --avg 2 --peak 1.9".into(), vec!["--peak 1.9", "--avg 2"]),
        ("plan --avg 2 --egress 1 --processing-time 5ms".into(), vec!["--egress 1", "5ms"]),
        ("plan --avg 2 --multiplier 3 --downtime 1d".into(), vec!["--multiplier 3", "1d"]),
        ("advise --multiplier 3 --catch-up 1d".into(), vec!["--multiplier 3", "--catch-up 1d"]),
        ("plan --avg 2 --workers 4".into(), vec!["--workers 4", "--efficiency"]),
        ("plan --avg 2 --efficiency 0.5".into(), vec!["--efficiency 0.5", "--workers"]),
        ("plan --avg 50000000".into(), vec!["--avg 50000000", "2,147,483,647"]),
        ("plan --avg 2 --replication-factor 3 --brokers 2".into(), vec!["factor 3", "--brokers 2"]),
        ("plan --avg 1e12 --ingress 1e12 --egress 1e12".into(), vec!["--avg", "18,000 PB"]),
        ("plan --avg 1e9 --ingress 1e9 --egress 1e9 --retention -1".into(), vec!["18,000 PB"]),
        ("plan --avg 2 MB/s".into(), vec!["MB/s", "quote"]),
        ("measure egress".into(), vec!["--bootstrap", "localhost:9092"]),
        ("measure scaling --workers 2,4 --members 3".into(), vec!["--workers 2,4", "--members 3"]),
    ];
    let rates = ["0", "-1", "NaN", "inf", "1e999", "2Mb/s", "1,5", "2_furlongs/s", "two"];
    for (command, flag, values) in [
        ("plan", "--avg", &rates[..]),
        ("plan --avg 2", "--ingress", &rates[..2]),
        ("advise", "--egress", &rates[..2]),
        ("plan --avg 2", "--downtime", &["4", "-1d", "99999999999999999999999d"]),
        ("plan --avg 2", "--catch-up", &["0s", "1fortnight"]),
        ("plan --avg 2", "--processing-time", &["0ms"]),
        ("plan --avg 2", "--record-size", &["0"]),
        ("plan --avg 2", "--multiplier", &["0.99"]),
        ("plan --avg 2 --workers 2", "--efficiency", &["0", "1.01"]),
        ("plan --avg 2", "--current", &["0", "1.5", "2147483648"]),
        ("plan --avg 2", "--retention", &["604800000", "-2", "1M", "1e18d"]),
        ("plan --avg 2", "--retention-bytes", &["0", "1Gb", "-2", "5rec"]),
        ("plan --avg 2", "--compacted", &["0", "yes"]),
        ("plan --avg 2", "--segment-bytes", &["0", "2GiB"]),
        ("plan --avg 2", "--segment-time", &["0s"]),
        ("plan --avg 2", "--compression-ratio", &["0", "4"]),
        ("plan --avg 2", "--replication-factor", &["0", "-1"]),
        ("plan --avg 2", "--brokers", &["0"]),
        ("plan --avg 2", "--headroom", &["15", "100%", "0.99999999999999999999"]),
        ("advise", "--headroom", &["-5%"]),
        ("plan --avg 2", "--tier", &["gold"]),
        ("measure ingress", "--partitions", &["0", "257"]),
        ("measure egress", "--processing-time", &["0"]),
        ("measure egress", "--windows", &["4"]),
        ("measure egress", "--window", &["60", "0s"]),
    ] {
        let case = |value: &&'static str| (format!("{command} {flag} {value}"), vec![flag, value]);
        cases.extend(values.iter().map(case));
    }
    for (line, named) in cases {
        let (code, stdout, stderr) = run(&line);
        assert_eq!((code, &*stdout, stderr.lines().count()), (2, "", 1), "{line}: {stderr}");
        assert!(
            named.iter().all(|word| stderr.contains(&word.replace('_', " "))),
            "{line}: {stderr}"
        );
        assert!(stderr.contains("such as") || stderr.contains(" or "), "no example in {stderr}");
    }
}
