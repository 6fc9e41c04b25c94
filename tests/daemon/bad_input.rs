//! Bad frames and batches harm nobody else, and store nothing.

use std::io::Write;

use kafka_protocol::messages::*;
use kafka_protocol::records::Compression;

use crate::client::*;
use crate::daemon::{Home, eventually};

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as i32).to_be_bytes(), body].concat()
}

#[test]
fn a_bad_frame_closes_its_own_connection_after_earlier_answers() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let mut bystander = daemon.client();
    bystander.create("t", 1, &[]);
    let frames = [
        (-1i32).to_be_bytes().to_vec(),
        i32::MAX.to_be_bytes().to_vec(),
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        framed(b""),
        framed(b"\x03\xe7\0\0\0\0\0\x09\xff\xff"), // No such request.
        framed(b"\0\0\0\x02\0\0\0\x09\xff\xff"),   // A Produce that is listed and not served.
        framed(b"\0\x03\0\x01\0\0\0\x09\xff\xff\x7f\xff\xff\xff"), // Two billion topics.
        frame(&produce_request("absent", [(0, plain_batch(b"x"))]).with_acks(0), PRODUCE, 9),
    ];
    for (offset, bad) in (0..).zip(frames) {
        let mut client = daemon.client();
        let good = frame(&produce_request("t", [(0, plain_batch(b"x"))]), PRODUCE, 1);
        client.stream.write_all(&[good, bad].concat()).unwrap();
        client.receive::<ProduceRequest>(PRODUCE);
        assert!(client.is_closed_by_the_daemon());
        assert_eq!(bystander.read_all("t", 0).len(), offset + 1);
    }
}

#[test]
fn an_api_versions_that_is_too_new_gets_version_0_and_keeps_its_connection() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let mut client = daemon.client();
    client.stream.write_all(&framed(b"\0\x12\0\x63\0\0\0\x01\xff\xff")).unwrap();
    let response = client.receive::<ApiVersionsRequest>(0);
    assert_eq!((response.error_code, response.api_keys[0].api_key), (35, 18));
    client.stream.write_all(&frame(&ApiVersionsRequest::default(), 3, 2)).unwrap();
    assert_eq!(client.receive::<ApiVersionsRequest>(3).error_code, 0);
}

#[test]
fn a_bad_batch_stores_nothing_and_its_neighbour_is_stored() {
    let home = Home::new();
    let daemon = home.start(&["--set", "sapwood.batch.expanded.max.bytes=100000"]);
    let mut client = daemon.client();
    client.create("t", 2, &[("max.message.bytes", "50000")]);
    let mut corrupt = plain_batch(b"value").to_vec();
    corrupt[70] ^= 1;
    let bomb = |codec| batch(&[&[0; 200_000]], None, codec);
    let codecs = [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    let bad = [(corrupt.into(), 2), (plain_batch(&[0; 50_000]), 10)];
    for (batch, code) in bad.into_iter().chain(codecs.map(|codec| (bomb(codec), 87))) {
        let response =
            client.call(&produce_request("t", [(0, batch), (1, plain_batch(b"x"))]), PRODUCE);
        let answers = &response.responses[0].partition_responses;
        assert_eq!((answers[0].error_code, answers[1].error_code), (code, 0));
    }
    assert_eq!((client.read_all("t", 0).len(), client.read_all("t", 1).len()), (0, 6));
}

#[test]
fn no_mutation_of_a_request_brings_the_daemon_down() {
    let home = Home::new();
    let daemon = home.start(&["--set", "auto.create.topics.enable=false"]);
    let mut bystander = daemon.client();
    bystander.create("t", 2, &[]);
    let requests = [
        frame(&produce_request("t", [(0, plain_batch(b"x"))]), 3, 1),
        frame(&produce_request("t", [(0, batch(&[b"x"], Some((1, 0)), Compression::Lz4))]), 9, 1),
        frame(&fetch_request("t", &[(0, 0), (1, 0)]), 4, 1),
        frame(&fetch_request("t", &[(0, 1)]), FETCH, 1),
        frame(&MetadataRequest::default(), 12, 1),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    // More mutations than this would fill the pipe that takes the daemon's log.
    for _ in 0..400 {
        let mut bytes = rng.choice(&requests).unwrap().clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(4..bytes.len());
            bytes[at] = [0, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..5)];
        }
        let mut client = daemon.client();
        client.stream.write_all(&bytes).unwrap();
        let _ = client.stream.shutdown(std::net::Shutdown::Write);
        let _ = std::io::copy(&mut client.stream, &mut std::io::sink());
    }
    assert!(bystander.produce("t", 1, plain_batch(b"x")).is_ok());
    let log = daemon.stop();
    assert!(!log.contains("panicked"), "{log}");
}

#[test]
fn f24_half_sent_requests_stay_inside_the_budget_and_others_get_through() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "1", "--set", "sapwood.memory.bytes=16777216"]);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    let used = || daemon.metric(r#"sapwood_memory_used_bytes{shard="0"}"#);
    let stall = |_| {
        let mut client = daemon.client();
        client.stream.set_nonblocking(true).unwrap();
        let _ = client.stream.write_all(&framed(&vec![0; 3 << 20])[..1 << 20]);
        client
    };
    let _stalled: Vec<_> = (0..6).map(stall).collect();
    eventually("the stalled requests take memory", || used() > 200_000.0);
    assert!(used() < 12e6);
    assert_eq!(client.produce("t", 0, plain_batch(b"small")), Ok(0));
    assert_eq!(client.produce("t", 0, plain_batch(&[0; 900_000])), Ok(1));
}

#[test]
fn f24_a_large_request_may_not_hold_the_memory_behind_its_own_long_polls() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "1", "--set", "sapwood.memory.bytes=16777216"]);
    let mut hoarder = daemon.client();
    let mut client = daemon.client();
    client.create("t", 2, &[]);
    let poll = fetch_request("t", &[(1, 0)]).with_max_wait_ms(900);
    (0..200).for_each(|_| hoarder.send(&poll, FETCH));
    let padded = [frame(&poll, FETCH, 200).split_off(4), vec![0; 3 << 20]].concat();
    hoarder.stream.write_all(&framed(&padded)).unwrap();
    let used = || daemon.metric(r#"sapwood_memory_used_bytes{shard="0"}"#);
    hoarder.receive::<FetchRequest>(FETCH);
    eventually("the large request is let go", || used() < 1e6);
    assert_eq!(client.produce("t", 0, plain_batch(&[0; 900_000])), Ok(0));
    hoarder.receive::<FetchRequest>(FETCH);
}

#[test]
fn connections_beyond_the_limit_are_closed_and_idle_ones_make_room() {
    let home = Home::new();
    let daemon = home.start(&["--set", "max.connections=1"]);
    let mut first = daemon.client();
    first.call(&ApiVersionsRequest::default(), 0);
    assert!(daemon.client().is_closed_by_the_daemon());
    first.call(&ApiVersionsRequest::default(), 0);
    drop(daemon);

    let daemon = home.start(&["--set", "connections.max.idle.ms=50"]);
    assert!(daemon.client().is_closed_by_the_daemon());
}
