//! The HTTP routes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use flate2::read::GzDecoder;
use kafka_protocol::records::Compression;

use crate::client::*;
use crate::daemon::{Daemon, Home, eventually};

#[test]
fn partitions_whose_labels_join_to_the_same_text_have_exact_series_of_their_own() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "2"]);
    let mut client = daemon.client();
    let cases = [("orders", 11, 3), ("orders1", 1, 5)];
    let batch_of = |count| batch(&vec![&b"value"[..]; count], Some((1, 0)), Compression::None);
    for (topic, partition, count) in cases {
        client.create(topic, 12, &[]);
        // The retry and the refused batch are not ingress. The second read is egress.
        assert_eq!(client.produce(topic, partition, batch_of(count)), Ok(0));
        assert_eq!(client.produce(topic, partition, batch_of(count)), Ok(0));
        assert_eq!(client.produce(topic, partition, batch_of(count + 1)), Err(45));
        (0..2).for_each(|_| assert_eq!(client.read_all(topic, partition).len(), count));
    }
    for (topic, partition, count) in cases {
        let series = |name: &str| {
            let labels = format!(r#"topic="{topic}",partition="{partition}""#);
            daemon.metric(&format!("sapwood_partition_{name}{{{labels}}}")) as usize
        };
        let bytes = batch_of(count).len();
        eventually("the last read is counted", || series("egress_records_total") == 2 * count);
        let names = ["ingress_bytes_total", "ingress_records_total", "egress_bytes_total"];
        assert_eq!(names.map(series), [bytes, count, 2 * bytes]);
        assert_eq!(["size_bytes", "segments"].map(series), [bytes, 1]);
    }
}

#[test]
fn the_routes_answer_and_the_page_names_the_back_end_that_runs() {
    let home = Home::new();
    let daemon = home.start(&["--set", "sapwood.io.backend=blocking"]);
    let statuses = ["/healthz", "/readyz", "/metrics?x=1", "/other"].map(|path| daemon.get(path).0);
    assert_eq!(statuses, [200, 200, 200, 404]);
    let (_, page) = daemon.get("/metrics");
    assert!(page.contains(r#"sapwood_io_backend_info{backend="blocking",direct=""#), "{page}");
    assert_eq!(daemon.metric(r#"sapwood_segment_rolls_total{reason="index"}"#), 0.0);
}

/// Two topics with a record in each partition, and a group that has read none.
fn busy_daemon(home: &Home, settings: &[&str]) -> Daemon {
    let daemon =
        home.start(&settings.iter().flat_map(|setting| ["--set", setting]).collect::<Vec<_>>());
    let mut client = daemon.client();
    client.find_coordinator();
    for (topic, partitions) in [("a", 3), ("b", 1)] {
        client.create(topic, partitions, &[]);
        for partition in 0..partitions {
            client.produce(topic, partition, plain_batch(b"value")).unwrap();
            assert_eq!(client.commit("g", topic, partition, 0), 0);
        }
    }
    daemon
}

#[test]
fn the_manual_has_every_metric_with_its_type_and_labels_and_no_other() {
    let home = Home::new();
    let settings = ["sapwood.metrics.kafka.exporter=full", "sapwood.planner.window.ms=100"];
    let daemon = busy_daemon(&home, &settings);
    let mut client = daemon.client();
    let mut page = String::new();
    let began = Instant::now();
    client.produce("b", 0, batch(&[&b""[..]; 61_000], None, Compression::None)).unwrap();
    eventually("a record a millisecond is measured", || {
        client.commit("g", "b", 0, began.elapsed().as_millis() as i64);
        page = daemon.get("/metrics").1;
        page.contains("sapwood_consumergroup_recommended_partitions{")
    });
    let mut served = BTreeSet::new();
    let mut lines = page.lines();
    while let Some(family) = lines.find_map(|line| line.strip_prefix("# TYPE ")) {
        let labels = lines.next().unwrap().split(['{', ',']).skip(1);
        let labels =
            labels.filter_map(|pair| Some(pair.split_once('=')?.0)).filter(|name| *name != "le");
        served.insert(format!("{family} {}", labels.collect::<Vec<_>>().join(", ")));
    }
    served.retain(|family| !family.starts_with("process_"));
    // This series needs a certificate, so the interop suite checks it.
    served.insert("sapwood_certificate_expiry_timestamp_seconds gauge listener".into());
    // This one needs a member, which `test_lag_causes.py` has.
    let uncommitted = "sapwood_consumergroup_uncommitted_partitions";
    served.insert(format!("{uncommitted} gauge consumergroup, topic, partition"));

    let rows = include_str!("../../docs/monitoring.md").lines();
    let rows = rows.filter(|row| row.starts_with("| `sapwood_") || row.starts_with("| `kafka_"));
    let documented = rows.flat_map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let kind = cells[2];
        let labels = cells[3];
        cells[1]
            .split("<br>")
            .map(move |name| format!("{} {kind} {labels}", name.trim_matches('`')))
    });
    assert_eq!(documented.collect::<BTreeSet<_>>(), served);
    assert!(page.contains("\nprocess_resident_memory_bytes "));
}

#[test]
fn settings_swap_partitions_for_their_topics_sums_and_drop_the_exporters_names() {
    let home = Home::new();
    let daemon = busy_daemon(&home, &["sapwood.metrics.detail=topic"]);
    for series in [
        r#"sapwood_partition_ingress_records_total{topic="a"}"#,
        r#"kafka_topic_partition_current_offset{topic="a"}"#,
        r#"sapwood_consumergroup_lag_records{consumergroup="g",topic="a"}"#,
    ] {
        assert_eq!(daemon.metric(series), 3.0);
    }
    assert!(!daemon.get("/metrics").1.contains("partition=\""));

    let home = Home::new();
    let (_, page) = busy_daemon(&home, &["sapwood.metrics.kafka.exporter=off"]).get("/metrics");
    assert!(!page.contains("kafka_") && page.contains("sapwood_consumergroup_lag_seconds{"));
}

#[test]
fn requests_errors_batches_and_connections_are_counted_exactly_and_long_polls_take_no_time() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "2"]);
    let unknown =
        r#"sapwood_request_errors_total{api="Produce",error="UNKNOWN_TOPIC_OR_PARTITION"}"#;
    assert_eq!(daemon.metric(unknown), 0.0);
    let mut clients = [daemon.client(), daemon.client()];
    clients[0].create("t", 1, &[]);
    let five = batch(&[&b"value"[..]; 5], None, Compression::None);
    for client in &mut clients {
        client.call(&produce_request("t", [0, 7, 8].map(|index| (index, five.clone()))), PRODUCE);
    }
    clients[0].send(&produce_request("t", [(0, plain_batch(b"value"))]).with_acks(0), PRODUCE);
    let sent = Instant::now();
    let wait = Duration::from_millis(700);
    let poll = fetch_request("t", &[(0, 11)]).with_max_wait_ms(wait.as_millis() as i32);
    clients[0].call(&poll, FETCH);

    let duration = |part, api| {
        daemon.metric(&format!(r#"sapwood_request_duration_seconds_{part}{{api="{api}"}}"#))
    };
    eventually("the last is counted", || duration("count", "Fetch") == 1.0);
    assert!(duration("sum", "Fetch") <= (sent.elapsed() - wait).as_secs_f64() + 0.1);
    assert_eq!((duration("count", "Produce"), daemon.metric(unknown)), (3.0, 2.0));
    for (series, value) in [
        (r#"produce_batch_records_bucket{le="4"}"#, 1),
        (r#"produce_batch_records_bucket{le="16"}"#, 3),
        ("produce_batch_records_sum", 11),
        ("produce_batch_bytes_sum", 2 * five.len() + plain_batch(b"value").len()),
        ("connections", 2),
    ] {
        assert_eq!(daemon.metric(&format!("sapwood_{series}")), value as f64, "{series}");
    }
    let of_shards =
        |name: &str| [0, 1].map(|shard| daemon.metric(&format!(r#"{name}{{shard="{shard}"}}"#)));
    assert!(of_shards("sapwood_disk_sync_duration_seconds_count").iter().all(|count| *count > 0.0));
    assert!(of_shards("sapwood_shard_busy_seconds_total").iter().all(|seconds| *seconds > 0.0));
    drop(clients);
    eventually("they are closed", || daemon.metric("sapwood_connections") == 0.0);
}

#[test]
fn a_failed_write_is_a_disk_error_and_a_recovery_is_not() {
    let home = Home::new();
    drop(busy_daemon(&home, &[]));
    let daemon = home.start(&[]);
    let errors = || {
        ["read", "write", "sync"]
            .map(|op| daemon.metric(&format!(r#"sapwood_disk_errors_total{{op="{op}"}}"#)))
    };
    assert_eq!((daemon.client().read_all("a", 0).len(), errors()), (1, [0.0; 3]));
    // A file is in the way of the partition's directory.
    std::fs::write(home.path("data/blocked-0"), "").unwrap();
    let mut client = daemon.client();
    client.create("blocked", 1, &[]);
    assert_eq!(client.produce("blocked", 0, plain_batch(b"value")), Err(56));
    assert!(errors().iter().sum::<f64>() > 0.0);
}

#[test]
fn groups_that_are_missing_from_the_page_are_owned_up_to() {
    let home = Home::new();
    busy_daemon(&home, &["offsets.topic.num.partitions=1"]).stop();
    std::fs::remove_dir_all(home.path("data/__consumer_offsets-0")).unwrap();
    let daemon = home.start(&["--set", "max.connections=7"]);
    assert_eq!(daemon.metric("sapwood_coordinators_unavailable"), 1.0);
    assert_eq!(daemon.metric("sapwood_connections_max"), 7.0);
}

#[test]
fn the_page_is_compressed_for_those_who_ask() {
    let home = Home::new();
    let daemon = busy_daemon(&home, &[]);
    for (accepted, is_compressed) in
        [("gzip", true), ("zstd, GZIP;q=0.5", true), ("gzip; q=0", false), ("identity", false)]
    {
        let (head, body) = daemon.exchange("/metrics", &format!("Accept-Encoding: {accepted}\r\n"));
        assert_eq!(head.contains("content-encoding: gzip"), is_compressed, "{accepted}");
        let page = if is_compressed {
            std::io::read_to_string(GzDecoder::new(&body[..])).unwrap()
        } else {
            String::from_utf8(body).unwrap()
        };
        assert!(page.starts_with("# HELP") && page.ends_with("topic=\"b\"} 0\n"), "{accepted}");
    }
}
