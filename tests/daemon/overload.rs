//! More clients than memory holds. Those that make progress all finish, and broken ones keep nobody
//! out. The part `limits` of the benchmarks has the times and the resident memory.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{scope, sleep};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;
use kafka_protocol::records::{
    Compression, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions,
};
use rustix::net::sockopt::{set_socket_recv_buffer_size, set_socket_send_buffer_size};

use crate::client::*;
use crate::daemon::{Daemon, Home, eventually};

const MIB: usize = 1 << 20;
/// A slow client moves this much, and then pauses.
const STEP_BYTES: usize = 64 << 10;
const PAUSE: Duration = Duration::from_millis(10);

fn start(home: &Home, shards: usize, memory_bytes: usize) -> Daemon {
    home.start(&[
        &format!("--shards={shards}"),
        &format!("--set=sapwood.memory.bytes={memory_bytes}"),
        "--set=sapwood.journal.bytes=1048576",
    ])
}

fn used_bytes(daemon: &Daemon) -> usize {
    let (_, page) = daemon.get("/metrics");
    let series = page.lines().filter(|line| line.starts_with("sapwood_memory_used_bytes{"));
    series.map(|line| line.split(' ').nth(1).unwrap().parse::<f64>().unwrap() as usize).sum()
}

fn random(bytes: usize) -> Vec<u8> {
    let mut value = vec![0; bytes];
    fastrand::fill(&mut value);
    value
}

/// A connection with small buffers, as on a slow link. The kernel would otherwise hold what the
/// daemon is meant to be stuck with.
fn narrow(daemon: &Daemon) -> Client {
    let client = daemon.client();
    set_socket_send_buffer_size(&client.stream, 2 * STEP_BYTES).unwrap();
    set_socket_recv_buffer_size(&client.stream, 2 * STEP_BYTES).unwrap();
    client
}

fn produce_slowly(client: &mut Client, topic: &str, batch: &Bytes) {
    let request = frame(&produce_request(topic, [(0, batch.clone())]), PRODUCE, 1);
    for step in request.chunks(STEP_BYTES / 2) {
        client.stream.write_all(step).unwrap();
        sleep(PAUSE);
    }
    let response = client.receive::<ProduceRequest>(PRODUCE);
    assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
}

/// Reads the response to a Fetch of one partition, and returns its values.
fn receive_values(stream: &mut TcpStream, pause: Duration) -> Vec<Bytes> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    for step in body.chunks_mut(STEP_BYTES) {
        stream.read_exact(step).unwrap();
        sleep(pause);
    }
    let mut body = Bytes::from(body);
    ResponseHeader::decode(&mut body, 1).unwrap();
    values(&FetchResponse::decode(&mut body, FETCH).unwrap().responses[0].partitions[0])
}

fn ask_for(client: &mut Client, topic: &str, offset: usize) {
    client.send(&fetch_request(topic, &[(0, offset as i64)]).with_max_wait_ms(50_000), FETCH);
}

fn fetch_one(client: &mut Client, topic: &str, offset: usize, pause: Duration) -> Bytes {
    ask_for(client, topic, offset);
    receive_values(&mut client.stream, pause).remove(0)
}

/// Makes the topic `large`, with `count` records of `bytes` each, and returns their values.
fn fill(daemon: &Daemon, count: usize, bytes: usize) -> Vec<Vec<u8>> {
    let mut client = daemon.client();
    client.create("large", 1, &[("max.message.bytes", &(bytes + MIB).to_string())]);
    let records = Vec::from_iter((0..count).map(|_| random(bytes)));
    for value in &records {
        client.produce("large", 0, plain_batch(value)).unwrap();
    }
    records
}

/// Asks about this many topics, none of which exists.
fn metadata_request(topics: usize) -> MetadataRequest {
    let topic =
        |number| MetadataRequestTopic::default().with_name(Some(name(&format!("t{number}"))));
    let request = MetadataRequest::default().with_topics(Some((0..topics).map(topic).collect()));
    request.with_allow_auto_topic_creation(false)
}

/// Sends what the socket takes of `bytes` now.
fn send_some(daemon: &Daemon, bytes: &[u8]) -> Client {
    let mut client = daemon.client();
    client.stream.set_nonblocking(true).unwrap();
    let _ = client.stream.write_all(bytes);
    client
}

/// Tries until it is not closed. On a busy machine a quick client can pause for long enough to be
/// taken for a stalled one.
fn produce_with_retries(daemon: &Daemon, topic: &str, batch: &Bytes) {
    let request = produce_request(topic, [(0, batch.clone())]);
    eventually("a batch is taken", || {
        let mut client = daemon.client();
        let sent = client.try_send(&request, PRODUCE);
        let response = sent.and_then(|()| client.try_receive::<ProduceRequest>(PRODUCE));
        response.is_ok_and(|response| response.responses[0].partition_responses[0].error_code == 0)
    });
}

/// Each kind of client wants 24 MB at once, and the broken ones want as much again.
#[test]
fn f24_four_kinds_of_client_at_three_times_the_budget_all_finish_beside_broken_ones() {
    const BUDGET: usize = 32 * MIB;
    let home = Home::new();
    let daemon = start(&home, 2, BUDGET);
    let records = fill(&daemon, 6, 4_000_000);
    ["slow", "quick"].into_iter().for_each(|topic| daemon.client().create(topic, 1, &[]));
    let batch = plain_batch(&random(1_000_000));
    let request = frame(&produce_request("quick", [(0, batch.clone())]), PRODUCE, 1);
    let poll = frame(&fetch_request("large", &[(0, 0)]), FETCH, 1).repeat(20);
    let scripts = [&request[..4], &request[..100_000], &request[..900_000], &poll];
    let mut broken =
        Vec::from_iter(scripts.repeat(6).iter().map(|script| send_some(&daemon, script)));

    let is_done = AtomicBool::new(false);
    let (daemon, batch, records) = (&daemon, &batch, &records);
    scope(|watcher| {
        let peak = watcher.spawn(|| {
            let mut peak = 0;
            while !is_done.load(SeqCst) {
                // Half of those that have begun a request go on, a byte at a time.
                for client in broken.chunks_mut(8).flat_map(|kinds| &mut kinds[..3]) {
                    let _ = client.stream.write(&[0]);
                }
                peak = peak.max(used_bytes(daemon));
                sleep(10 * PAUSE);
            }
            peak
        });
        let work = watcher.spawn(|| {
            scope(|clients| {
                for _ in 0..24 {
                    clients.spawn(|| produce_slowly(&mut narrow(daemon), "slow", batch));
                    clients.spawn(|| produce_with_retries(daemon, "quick", batch));
                }
                for (offset, value) in records.iter().enumerate() {
                    for (mut client, pause) in
                        [(narrow(daemon), PAUSE), (daemon.client(), Duration::ZERO)]
                    {
                        clients.spawn(move || {
                            assert!(fetch_one(&mut client, "large", offset, pause) == value)
                        });
                    }
                }
            })
        });
        let outcome = work.join();
        is_done.store(true, SeqCst);
        outcome.unwrap();
        let peak = peak.join().unwrap();
        assert!((BUDGET / 4..BUDGET / 4 * 5).contains(&peak), "{peak}");
    });
    let mut client = daemon.client();
    assert_eq!(
        [client.produce("slow", 0, plain_batch(b"")), client.produce("quick", 0, plain_batch(b""))],
        [Ok(24); 2]
    );
}

#[test]
fn slow_writers_of_four_times_the_budget_all_finish_and_none_is_closed() {
    let home = Home::new();
    let daemon = start(&home, 2, 16 * MIB);
    daemon.client().create("t", 1, &[]);
    let batch = plain_batch(&random(1_000_000));
    let together = Barrier::new(64);
    scope(|writers| {
        for _ in 0..64 {
            writers.spawn(|| {
                let mut client = narrow(&daemon);
                together.wait();
                produce_slowly(&mut client, "t", &batch);
            });
        }
    });
    assert_eq!(daemon.client().produce("t", 0, plain_batch(b"")), Ok(64));
}

/// Asks for each of the first `count` records of `large` on a connection that does not read yet.
///
/// No socket takes a whole response, and the budget holds only a few. So each reader is served only
/// once an earlier one has given up its records.
fn paused_readers(daemon: &Daemon, count: usize) -> Vec<Client> {
    let pause = |offset| {
        let mut client = narrow(daemon);
        ask_for(&mut client, "large", offset);
        client.stream.peek(&mut [0]).unwrap();
        client
    };
    (0..count).map(pause).collect()
}

#[test]
fn f24_readers_that_pause_give_up_their_memory_and_still_get_every_byte() {
    let home = Home::new();
    let daemon = start(&home, 2, 32 * MIB);
    let records = fill(&daemon, 8, 8_000_000);
    let paused = paused_readers(&daemon, records.len());
    assert!(used_bytes(&daemon) < 40 * MIB);
    for (mut client, value) in paused.into_iter().zip(&records) {
        assert!(receive_values(&mut client.stream, Duration::ZERO)[0] == value);
    }
    let log = daemon.stop();
    assert!(!log.contains("closed the connection"), "{log}");
}

#[test]
fn f05_a_bit_that_flips_while_a_reader_pauses_is_not_sent() {
    const FLIPPED_AT: usize = 7_000_000;
    let home = Home::new();
    let daemon = start(&home, 2, 32 * MIB);
    let records = fill(&daemon, 6, 8_000_000);
    let mut first = paused_readers(&daemon, records.len()).swap_remove(0);
    let path = home.path("data/large-0/00000000000000000000.log");
    let segment = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    segment.read_exact_at(&mut byte, FLIPPED_AT as u64).unwrap();
    segment.write_all_at(&[byte[0] ^ 1], FLIPPED_AT as u64).unwrap();
    let received = first.stream.read_to_end(&mut Vec::new()).unwrap();
    assert!((FLIPPED_AT - 2 * MIB..FLIPPED_AT + 1000).contains(&received), "{received}");
    let log = daemon.stop();
    assert!(log.contains("have changed on disk"), "{log}");
}

fn keyed_batch(key: u8, value: &[u8]) -> Bytes {
    let mut records = RecordBatchDecoder::decode(&mut plain_batch(value)).unwrap().records;
    records[0].key = Some(vec![key].into());
    let mut batch = bytes::BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut batch, &records, &options).unwrap();
    batch.freeze()
}

#[test]
fn a_reader_that_pauses_gets_every_byte_though_compaction_removes_its_record() {
    let home = Home::new();
    let daemon = home.start(&[
        "--shards=2",
        "--set=sapwood.memory.bytes=33554432",
        "--set=sapwood.journal.bytes=1048576",
        "--set=log.cleaner.backoff.ms=100",
    ]);
    let mut client = daemon.client();
    // Each record has a segment of its own.
    let settings = [
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0"),
        ("max.message.bytes", "9000000"),
        ("segment.bytes", "9000000"),
    ];
    client.create("large", 1, &settings);
    let value = random(8_000_000);
    let mut append = |key| client.produce("large", 0, keyed_batch(key, &value)).unwrap();
    for key in 0..5 {
        append(key);
    }
    let mut first = paused_readers(&daemon, 5).swap_remove(0);
    append(0);
    append(5);
    eventually("the first segment is replaced", || {
        home.path("data/large-0/00000000000000000000.log.deleted").exists()
    });
    assert!(receive_values(&mut first.stream, Duration::ZERO)[0] == value);
}

#[test]
fn a_request_of_70_mb_is_served_by_48_shards_in_256_mib() {
    let home = Home::new();
    let daemon = start(&home, 48, 256 * MIB);
    let records = fill(&daemon, 1, 70_000_000);
    assert!(fetch_one(&mut daemon.client(), "large", 0, Duration::ZERO) == records[0]);
}

#[test]
fn requests_that_name_100_000_partitions_or_topics_are_served_in_the_least_memory() {
    let home = Home::new();
    let daemon = start(&home, 2, 16 * MIB);
    let mut client = daemon.client();
    let request = produce_request("absent", (0..100_000).map(|index| (index, Bytes::new())));
    assert_eq!(client.call(&request, PRODUCE).responses[0].partition_responses.len(), 100_000);
    assert_eq!(client.call(&metadata_request(100_000), 9).topics.len(), 100_000);
}

#[test]
fn f24_a_large_request_behind_a_rebalance_holds_up_nobody_else() {
    let home = Home::new();
    let daemon = home.start(&[
        "--shards=1",
        "--set=sapwood.memory.bytes=16777216",
        "--set=group.initial.rebalance.delay.ms=600000",
    ]);
    daemon.client().create("t", 1, &[]);
    daemon.client().find_coordinator();
    let join = JoinGroupRequest::default()
        .with_group_id(group_id("g"))
        .with_session_timeout_ms(600_000)
        .with_rebalance_timeout_ms(600_000)
        .with_protocol_type("any".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("any".into())]);
    let script = [frame(&join, 3, 1), frame(&metadata_request(50_000), 9, 2)].concat();
    let mut member = send_some(&daemon, &script);
    let members = r#"kafka_consumergroup_members{consumergroup="g"} 1"#;
    eventually("the member waits", || daemon.get("/metrics").1.contains(members));
    for offset in 0..5 {
        assert_eq!(daemon.client().produce("t", 0, plain_batch(&random(500_000))), Ok(offset));
    }
    assert_eq!(member.stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_producer_keeps_requests_in_progress_while_long_polls_fill_the_memory_for_small_ones() {
    const BUDGET: usize = 16 * MIB;
    let home = Home::new();
    let daemon = start(&home, 1, BUDGET);
    ["idle", "t"].into_iter().for_each(|topic| daemon.client().create(topic, 1, &[]));
    let poll = |topic| fetch_request(topic, &[(0, 0)]).with_max_wait_ms(600_000);
    let polls = frame(&poll("idle"), FETCH, 1).repeat(256);
    let before = used_bytes(&daemon);
    let _consumers = Vec::from_iter((0..16).map(|_| send_some(&daemon, &polls)));
    eventually("the polls are read", || used_bytes(&daemon) > before + BUDGET / 12);
    // Only a Produce that starts before the poll has been answered can end that.
    let mut client = daemon.client();
    client.send(&poll("t"), FETCH);
    client.send(&produce_request("t", [(0, plain_batch(b"value"))]), PRODUCE);
    assert_eq!(receive_values(&mut client.stream, Duration::ZERO), [&b"value"[..]]);
}
