//! Pages that are far larger than one piece, and scrapers that are slow or never read.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;

use flate2::read::GzDecoder;
use kafka_protocol::messages::DeleteGroupsRequest;

use crate::client::*;
use crate::daemon::{Daemon, Home, eventually};

const PARTITIONS: i32 = 150;
const TOPICS: [&str; 2] = ["a", "b"];
const PER_OFFSET: [&str; 4] = [
    "sapwood_consumergroup_lag_records",
    "sapwood_consumergroup_lag_seconds",
    "kafka_consumergroup_lag",
    "kafka_consumergroup_current_offset",
];

/// The names are long, so that few offsets make a page larger than a socket's buffers.
fn group(number: usize) -> String {
    format!("{number:0>200}")
}

/// Each group commits its own number in every partition.
fn commit(client: &mut Client, groups: Range<usize>) {
    for (number, topic) in groups.flat_map(|number| TOPICS.map(|topic| (number, topic))) {
        let offsets = (0..PARTITIONS).map(|index| (index, number as i64));
        let response = client.call(&commit_request(&group(number), topic, offsets), COMMIT);
        assert!(response.topics[0].partitions.iter().all(|answer| answer.error_code == 0));
    }
}

/// Its two coordinators have more offsets than one piece of reports holds.
fn daemon_with_groups(home: &Home, groups: usize) -> Daemon {
    let daemon = home.start(&["--shards", "2", "--set", "offsets.topic.num.partitions=2"]);
    let mut client = daemon.client();
    client.find_coordinator();
    TOPICS.into_iter().for_each(|topic| client.create(topic, PARTITIONS, &[]));
    commit(&mut client, 0..groups);
    daemon
}

/// Asks for a page, and reads only its first byte.
fn begin_scrape(daemon: &Daemon) -> TcpStream {
    let mut stream = TcpStream::connect(daemon.metrics_address).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_exact(&mut [0]).unwrap();
    stream
}

/// Checks that each family stands together, that no series comes twice, and that these groups have
/// all of theirs.
fn assert_complete(page: &str, groups: Range<usize>) {
    let mut families = BTreeSet::new();
    let mut family = "";
    let mut series = BTreeSet::new();
    for line in page.lines().skip_while(|line| !line.starts_with('#')) {
        if let Some(declared) = line.strip_prefix("# TYPE ") {
            family = declared.split_once(' ').unwrap().0;
            assert!(families.insert(family), "{family} comes twice");
        } else if !line.starts_with('#') {
            assert!(line.starts_with(family), "{line} is among {family}");
            assert!(series.insert(line.rsplit_once(' ').unwrap().0), "{line} comes twice");
        }
    }
    let lines = BTreeSet::from_iter(page.lines());
    for (topic, index) in TOPICS.iter().flat_map(|topic| (0..PARTITIONS).map(move |at| (topic, at)))
    {
        let partition = format!(r#"topic="{topic}",partition="{index}""#);
        assert!(series.contains(&*format!("sapwood_partition_size_bytes{{{partition}}}")));
        for number in groups.clone() {
            let labels = format!(r#"consumergroup="{}",{partition}"#, group(number));
            for (family, value) in PER_OFFSET.into_iter().zip([0, 0, 0, number]) {
                let line = format!("{family}{{{labels}}} {value}");
                assert!(lines.contains(&*line), "no {line}");
            }
        }
    }
}

#[test]
fn a_page_of_many_pieces_has_every_series_once_whether_or_not_it_is_compressed() {
    let home = Home::new();
    let daemon = daemon_with_groups(&home, 20);
    assert_complete(&daemon.get("/metrics").1, 0..20);
    let (_, compressed) = daemon.exchange("/metrics", "Accept-Encoding: gzip\r\n");
    assert_complete(&std::io::read_to_string(GzDecoder::new(&compressed[..])).unwrap(), 0..20);
    let labels = format!(r#"consumergroup="{}",topic="b""#, group(7));
    assert_eq!(
        daemon.metric(&format!("kafka_consumergroup_current_offset_sum{{{labels}}}")),
        1050.0
    );
}

#[test]
fn a_slow_scraper_misses_nothing_while_other_groups_come_and_go() {
    let home = Home::new();
    let daemon = daemon_with_groups(&home, 12);
    let mut slow = begin_scrape(&daemon);
    let mut page = vec![0; 500_000];
    slow.read_exact(&mut page).unwrap();

    let mut client = daemon.client();
    let first = Vec::from_iter((0..4).map(|number| group_id(&group(number))));
    client.call(&DeleteGroupsRequest::default().with_groups_names(first), 2);
    commit(&mut client, 12..14);
    assert!(!daemon.get("/metrics").1.contains(&group(0)));
    slow.read_to_end(&mut page).unwrap();
    assert_complete(&String::from_utf8(page).unwrap(), 4..12);
}

#[test]
fn a_hundred_scrapers_that_never_read_hold_a_few_pieces_each_and_keep_nobody_waiting() {
    let home = Home::new();
    let daemon = daemon_with_groups(&home, 6);
    let used = || {
        let of = |shard| daemon.metric(&format!(r#"sapwood_memory_used_bytes{{shard="{shard}"}}"#));
        of(0) + of(1)
    };
    let before = used();
    let mut stalled = Vec::from_iter((0..100).map(|_| begin_scrape(&daemon)));
    eventually("their pieces are counted", || used() - before > 1e6);
    let page = daemon.get("/metrics").1;
    assert_complete(&page, 0..6);
    assert_eq!((daemon.get("/healthz").0, page.len() > 2_000_000), (200, true));
    assert!(used() - before < 100.0 * 200_000.0);

    // Beyond the limit on connections, those that have stalled longest are closed.
    let _silent = Vec::from_iter((0..40).map(|_| TcpStream::connect(daemon.metrics_address)));
    assert_eq!(daemon.get("/healthz").0, 200);
    let mut rest = |at: usize| {
        let mut page = Vec::new();
        let _ = stalled[at].read_to_end(&mut page);
        String::from_utf8(page).unwrap()
    };
    assert!(rest(0).len() < page.len() / 2);
    assert_complete(&rest(99), 0..6);
}

#[test]
fn advice_of_many_pieces_is_one_document_with_every_group_in_order() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let mut client = daemon.client();
    client.find_coordinator();
    let topics = ["a", "b", "c"];
    let groups = ["x", "y", "z"].map(|name| name.repeat(30_000));
    for topic in topics {
        client.create(topic, 1, &[]);
        groups.iter().for_each(|group| assert_eq!(client.commit(group, topic, 0, 0), 0));
    }
    let advice: serde_json::Value = serde_json::from_str(&daemon.get("/advice").1).unwrap();
    let advised = advice["topics"].as_array().unwrap();
    assert!(advised.iter().map(|topic| &topic["topic"]).eq(topics.iter()));
    for topic in advised {
        let readers = topic["groups"].as_array().unwrap().iter();
        assert!(readers.map(|reader| &reader["group"]).eq(&groups));
    }
    assert!(advice["disk"]["broker_bytes"].is_u64());
}
