//! What fetches read from the simulated disk, and how much memory they hold.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::base::Offset;
use crate::base::clock::{SimulatedClock, in_simulated_time};
use crate::broker::api::{RecordSource, Response, handle};
use crate::kafka::format::batch::{self, Batch, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::record::Record;
use crate::kafka::protocol::messages::*;
use crate::kafka::protocol::{ErrorCode, Request, encode_request};
use crate::testing::simulator::{Machine, Node, requests};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const SECOND: Duration = Duration::from_secs(1);

/// A machine whose shards share `memory_bytes`.
fn machine(memory_bytes: usize) -> Machine {
    let mut machine = Machine::new(0, &[("message.max.bytes", "5000000")]);
    machine.limits.memory_bytes = memory_bytes;
    machine
}

/// Makes a topic, and appends `count` batches of these sizes to each of its partitions. Each batch
/// has two records, so that no index entry names the offset at which a fetch starts.
async fn fill(
    node: &Node,
    topic: &str,
    partitions: i32,
    count: usize,
    sizes: RangeInclusive<usize>,
) {
    node.call(&requests::create_topic(topic, partitions, &[])).await;
    for _ in 0..count {
        let append = async |index| {
            let value = vec![index as u8; fastrand::usize(sizes.clone())];
            let records = [Record::new(0, None, Some(&value)), Record::new(1, None, None)];
            let batch = Batch::build(&records, SimulatedClock::START, Codec::None, Producer::NONE);
            let answer = node.call(&requests::produce(topic, index, batch.to_bytes())).await;
            assert_eq!(answer.topics[0].partitions[0].error, ErrorCode::NONE);
        };
        join_all((0..partitions).map(append)).await;
    }
}

/// Makes the compacted topic `t`, with two partitions and segments of 1 MiB or one second.
async fn create_compacted(node: &Node) {
    let settings = [
        ("cleanup.policy", "compact,delete"),
        ("segment.bytes", "1048576"),
        ("segment.ms", "1000"),
        ("min.cleanable.dirty.ratio", "0.01"),
    ];
    node.call(&requests::create_topic("t", 2, &settings)).await;
}

/// Appends a batch of one record for each key, with a value of so many bytes.
async fn append_keys(node: &Node, index: i32, records: &[(u8, usize)]) {
    for &(key, bytes) in records {
        let key = [key];
        let value = vec![key[0]; bytes];
        let records = [Record::new(0, Some(&key), Some(&value))];
        let batch = Batch::build(&records, SimulatedClock::START, Codec::None, Producer::NONE);
        let answer = node.call(&requests::produce("t", index, batch.to_bytes())).await;
        assert_eq!(answer.topics[0].partitions[0].error, ErrorCode::NONE);
    }
}

/// Waits until the tails have let go of everything.
async fn go_cold() {
    sleep(40 * SECOND).await;
}

fn fetch_one(node: &Node, topic: &str, index: i32, offset: i64) -> FetchRequest {
    requests::fetch(node.catalog().topic(topic).unwrap().id, index, Offset(offset), MIB as i32)
}

/// Starts a fetch whose response is held as a socket would hold it, in the broker's own buffers.
async fn start(node: &Node, connection: usize, request: &FetchRequest) -> JoinHandle<Response> {
    let frame = encode_request(request, FetchRequest::API.max_version, 0).concat();
    let cx = &node.connections[connection % node.connections.len()];
    spawn_local(handle(cx, Bytes::from(frame).slice(4..)).await.unwrap().response)
}

fn size_of(response: &Response) -> usize {
    response.pieces.iter().map(Bytes::len).sum()
}

fn charged_to_reads(node: &Node) -> usize {
    node.connections.iter().map(|cx| cx.shard.memory.reads.used()).sum()
}

/// How a client orders the partitions of its fetches.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Habit {
    /// Java's: the broker orders them, and a request names only those that have moved.
    Session,
    /// Java's without a session: those that were served go last.
    ServedLast,
    /// librdkafka's: the list turns by one each time.
    Turning,
    /// It leaves out some at random, as a client does those that it has paused or has buffered.
    Pausing,
}

#[derive(Clone, Copy, Debug)]
struct Consumer {
    habit: Habit,
    partition_bytes: usize,
    fetch_bytes: usize,
    /// How long it takes over each response.
    pause: Duration,
}

impl Consumer {
    fn new(habit: Habit, partition_bytes: usize, fetch_bytes: usize) -> Self {
        Self { habit, partition_bytes, fetch_bytes, pause: Duration::from_millis(100) }
    }

    /// Reads every partition of the topic `t` from its start to the offset `end`. Returns the bytes.
    async fn replay(self, node: &Node, connection: usize, partitions: i32, end: i64) -> usize {
        let mut request =
            FetchRequest { max_bytes: self.fetch_bytes as i32, ..fetch_one(node, "t", 0, 0) };
        request.session_epoch = if self.habit == Habit::Session { 0 } else { -1 };
        let mut positions = vec![0; partitions as usize];
        let mut order = VecDeque::from_iter(0..partitions);
        let mut total = 0;
        while positions.iter().any(|position| *position < end) {
            let listed = order.iter().filter(|_| self.habit != Habit::Pausing || fastrand::bool());
            let wanted = |index: &i32| FetchPartition {
                index: *index,
                offset: Offset(positions[*index as usize]),
                max_bytes: self.partition_bytes as i32,
                ..Default::default()
            };
            request.topics[0].partitions = listed.map(wanted).collect();
            let response = node.send(connection, &request).await.await;
            assert_eq!(response.error, ErrorCode::NONE);
            let mut served = Vec::new();
            let mut sizes = Vec::new();
            for answer in response.topics.iter().flat_map(|topic| &topic.partitions) {
                assert_eq!(answer.error, ErrorCode::NONE);
                let position = &mut positions[answer.index as usize];
                for (header, _) in answer.records.0.iter().flat_map(|piece| batch::split(piece)) {
                    assert_eq!(header.base_offset.0, *position);
                    *position = header.last_offset().0 + 1;
                    sizes.push(header.size());
                    served.push(answer.index);
                }
            }
            served.dedup();
            let bytes: usize = sizes.iter().sum();
            assert!(bytes <= self.fetch_bytes || sizes.len() == 1, "{self:?} got {bytes}");
            total += bytes;
            match self.habit {
                Habit::Session => {
                    assert_ne!(response.session_id, 0);
                    request.session_id = response.session_id;
                    request.session_epoch += 1;
                    order = served.into();
                }
                Habit::ServedLast => {
                    order.retain(|index| !served.contains(index));
                    order.extend(served);
                }
                Habit::Turning | Habit::Pausing => order.rotate_left(1),
            }
            sleep(self.pause).await;
        }
        total
    }
}

/// The memory is a fraction of what all the partitions' read-ahead would take.
#[test]
fn a_replay_reads_little_more_than_it_sends_whatever_its_shape() {
    // Shards, partitions, batches in each, their sizes, and the limits of a partition and a fetch.
    let shapes = [
        (2, 24, 5, 90_000..=90_000, 100 * KIB, MIB),
        (16, 32, 4, 90_000..=90_000, 100 * KIB, MIB),
        (3, 20, 6, 70_000..=70_000, 128 * KIB, 300 * KIB),
        (4, 12, 8, 100..=200_000, 128 * KIB, 500 * KIB),
        (2, 8, 4, 300_000..=300_000, 64 * KIB, 50 * MIB),
        (2, 10, 60, 500..=3000, 8 * KIB, 32 * KIB),
    ];
    for (shards, partitions, count, sizes, partition_bytes, fetch_bytes) in shapes {
        in_simulated_time(0, async {
            let machine = machine(12 * MIB);
            let run = async |node: &Node| {
                fill(node, "t", partitions, count, sizes.clone()).await;
                for habit in [Habit::Session, Habit::ServedLast, Habit::Turning, Habit::Pausing] {
                    go_cold().await;
                    let before = machine.disk.bytes_read();
                    let consumer = Consumer::new(habit, partition_bytes, fetch_bytes);
                    let sent = consumer.replay(node, 0, partitions, 2 * count as i64).await;
                    let ratio = (machine.disk.bytes_read() - before) as f64 / sent as f64;
                    assert!((1.0..=1.2).contains(&ratio), "{ratio} for {sizes:?}, {consumer:?}");
                }
            };
            machine.with_node(shards, run).await;
        });
    }
}

#[test]
fn consumers_that_are_slow_or_in_step_or_only_sample_waste_little() {
    in_simulated_time(0, async {
        let machine = machine(64 * MIB);
        let run = async |node: &Node| {
            fill(node, "t", 2, 30, 50_000..=50_000).await;
            let usual = Consumer::new(Habit::ServedLast, 60_000, MIB);
            for (count, pause) in [(1, 40 * SECOND), (3, usual.pause)] {
                go_cold().await;
                let before = machine.disk.bytes_read();
                let replay =
                    |connection| Consumer { pause, ..usual }.replay(node, connection, 2, 60);
                let sent: usize = join_all((0..count).map(replay)).await.into_iter().sum();
                let read = machine.disk.bytes_read() - before;
                assert!(read <= sent * 6 / 5 && (count == 1 || read < sent), "{read} for {sent}");
            }
            go_cold().await;
            let before = machine.disk.bytes_read();
            let sample =
                requests::fetch(node.catalog().topic("t").unwrap().id, 0, Offset(21), 200_000);
            let sent = size_of(&start(node, 0, &sample).await.await.unwrap());
            sleep(SECOND).await;
            assert!(machine.disk.bytes_read() - before <= sent * 6 / 5);
        };
        machine.with_node(2, run).await;
    });
}

#[test]
fn consumers_that_compete_for_too_little_memory_waste_little() {
    in_simulated_time(0, async {
        let machine = machine(4 * MIB);
        let run = async |node: &Node| {
            fill(node, "t", 8, 6, 110_000..=110_000).await;
            go_cold().await;
            let before = machine.disk.bytes_read();
            let replay = async |number: usize| {
                let pause = Duration::from_millis(number as u64);
                let consumer = Consumer::new(Habit::Pausing, 128 * KIB, 50 * MIB);
                Consumer { pause, ..consumer }.replay(node, number, 8, 12).await
            };
            let sent: usize = join_all((0..12).map(replay)).await.into_iter().sum();
            let read = machine.disk.bytes_read() - before;
            assert!(read <= sent * 6 / 5, "{read} for {sent}");
        };
        machine.with_node(2, run).await;
    });
}

#[test]
fn readers_of_one_large_batch_share_one_copy_that_is_charged_once() {
    in_simulated_time(0, async {
        let machine = machine(32 * MIB);
        let run = async |node: &Node| {
            fill(node, "t", 1, 1, 3 * MIB..=3 * MIB).await;
            for is_cold in [false, true] {
                if is_cold {
                    go_cold().await;
                }
                let before = machine.disk.bytes_read();
                let request = fetch_one(node, "t", 0, 0);
                let fetches = join_all((0..64).map(|number| start(node, number, &request))).await;
                let responses = timeout(10 * SECOND, join_all(fetches)).await.unwrap();
                for response in responses.iter().flatten() {
                    assert!(response.precharged_bytes >= 3 * MIB);
                    assert!(size_of(response) - response.precharged_bytes < KIB);
                }
                assert!((3 * MIB..3 * MIB + 64 * KIB).contains(&charged_to_reads(node)));
                assert!(
                    machine.disk.bytes_read() - before < usize::from(is_cold) * 3 * MIB + 64 * KIB
                );
                drop(responses);
                assert!(charged_to_reads(node) < 64 * KIB);
            }
        };
        machine.with_node(2, run).await;
    });
}

#[test]
fn slow_readers_of_large_batches_wait_their_turn_and_hold_up_no_small_read() {
    const READERS: usize = 24;
    const BUDGET: usize = 16 * MIB;
    in_simulated_time(0, async {
        let machine = machine(BUDGET);
        let run = async |node: &Node| {
            fill(node, "t", 4, READERS / 4, MIB..=MIB).await;
            fill(node, "old", 4, 20, 1000..=1000).await;
            go_cold().await;
            fill(node, "new", 4, 1, 1000..=1000).await;
            let mut readers = Vec::new();
            for number in 0..READERS {
                let request = fetch_one(node, "t", number as i32 % 4, 2 * (number as i64 / 4));
                let fetch = start(node, number / 2, &request).await;
                readers.push(spawn_local(async {
                    let response = fetch.await.unwrap();
                    sleep(100 * SECOND).await;
                    size_of(&response)
                }));
            }
            sleep(10 * SECOND).await;
            assert!(node.connections[0].shard.memory.reads.is_wanted());
            for (topic, index) in [("old", 0), ("old", 3), ("new", 1), ("new", 2)] {
                let small = start(node, 0, &fetch_one(node, topic, index, 1)).await;
                assert!(size_of(&timeout(SECOND, small).await.unwrap().unwrap()) > 1000);
            }
            while !readers.iter().all(JoinHandle::is_finished) {
                assert!(charged_to_reads(node) <= BUDGET / 3 * 2, "{}", charged_to_reads(node));
                sleep(10 * SECOND).await;
            }
            // Each has been answered once, and with its batch.
            assert!(join_all(readers).await.into_iter().all(|size| size.unwrap() > MIB));
        };
        machine.with_node(4, run).await;
    });
}

#[test]
fn a_fetch_that_waits_for_memory_leaves_the_queue_when_its_connection_closes() {
    in_simulated_time(0, async {
        let machine = machine(16 * MIB);
        let run = async |node: &Node| {
            fill(node, "t", 1, 1, MIB..=MIB).await;
            go_cold().await;
            let reads = &node.connections[0].shard.memory.reads;
            let _others = reads.charge(16 * MIB);
            let fetch = start(node, 1, &fetch_one(node, "t", 0, 0)).await;
            sleep(10 * SECOND).await;
            assert!(reads.is_wanted() && !fetch.is_finished());
            node.connections[1].closing.set(()).unwrap();
            assert!(size_of(&fetch.await.unwrap()) < KIB && !reads.is_wanted());
        };
        machine.with_node(2, run).await;
    });
}

#[test]
fn what_was_read_ahead_is_given_up_when_another_use_takes_the_memory() {
    in_simulated_time(0, async {
        let machine = machine(32 * MIB);
        let run = async |node: &Node| {
            fill(node, "t", 3, 2, 900_000..=900_000).await;
            go_cold().await;
            Consumer::new(Habit::ServedLast, MIB, 50 * MIB).replay(node, 0, 3, 2).await;
            sleep(SECOND).await;
            assert!(charged_to_reads(node) > 3 * 900_000);
            let memory = &node.connections[0].shard.memory;
            let _state = memory.state.charge(30 * MIB);
            sleep(SECOND).await;
            assert!(charged_to_reads(node) <= memory.reads.limit());
        };
        machine.with_node(1, run).await;
    });
}

#[test]
fn a_response_can_be_read_again_from_the_tail_or_the_disk_until_it_is_deleted() {
    in_simulated_time(0, async {
        let machine = machine(16 * MIB);
        let run = async |node: &Node| {
            fill(node, "t", 1, 9, 5000..=20_000).await;
            let shard: &Rc<_> = &node.connections[1].shard;
            let request = fetch_one(node, "t", 0, 4);
            let expected = node.call(&request).await.topics[0].partitions[0].records.0.concat();
            let mut sources = Vec::new();
            for _ in ["from the tail", "from the disk"] {
                sources
                    .push(start(node, 1, &request).await.await.unwrap().egress[0].source.unwrap());
                for source in &sources {
                    for range in [0..expected.len(), 1..2, 4097..20_000] {
                        let again = source.read_again(shard, range.clone()).await.unwrap();
                        assert!(again.concat() == expected[range]);
                    }
                }
                go_cold().await;
            }
            let topics = vec![TopicToDelete { name: None, id: request.topics[0].id }];
            node.call(&DeleteTopicsRequest { topics, ..Default::default() }).await;
            assert!(sources[0].read_again(shard, 0..1).await.is_none());
        };
        machine.with_node(2, run).await;
    });
}

#[test]
fn a_partition_whose_next_batch_is_past_a_compacted_end_is_served_wherever_it_is_listed() {
    in_simulated_time(0, async {
        let run = async |node: &Node| {
            create_compacted(node).await;
            append_keys(node, 0, &[(b'a', 1000)]).await;
            let records = [(b'a', 600_000), (b'b', 100), (b'c', 700_000), (b'b', 600_000)];
            append_keys(node, 1, &records).await;
            append_keys(node, 1, &[(b'd', 600_000)]).await;
            go_cold().await;
            let mut request = fetch_one(node, "t", 0, 0);
            request.topics[0]
                .partitions
                .append(&mut fetch_one(node, "t", 1, 0).topics[0].partitions);
            // The first fetch has to seek, and the last finds the place where the second stopped.
            for (from, expected) in [(1, 2), (0, 0), (1, 2)] {
                request.topics[0].partitions[1].offset = Offset(from);
                let records = node.call(&request).await.topics[0].partitions[1].records.0.concat();
                let offsets = batch::split(&records).map(|(header, _)| header.base_offset.0);
                assert_eq!(Vec::from_iter(offsets), [expected]);
            }
        };
        machine(64 * MIB).with_node(2, run).await;
    });
}

#[test]
fn a_response_can_be_read_again_for_a_minute_after_compaction_or_retention_takes_its_segment() {
    in_simulated_time(0, async {
        let mut machine = Machine::new(0, &[("log.retention.check.interval.ms", "1000")]);
        machine.limits.memory_bytes = 64 * MIB;
        let run = async |node: &Node| {
            create_compacted(node).await;
            // The three segments are too large to be merged. Only the last loses a record.
            let records = [(b'a', 600_000), (b'b', 600_000), (b'c', 500_000), (b'd', 500_000)];
            append_keys(node, 0, &records).await;
            go_cold().await;
            let shard = &node.connections[1].shard;
            let read = async |offset| {
                let request = fetch_one(node, "t", 0, offset);
                let records = node.call(&request).await.topics[0].partitions[0].records.0.concat();
                (start(node, 1, &request).await.await.unwrap().egress[0].source.unwrap(), records)
            };
            let is_readable = async |(source, records): &(RecordSource, Vec<u8>)| {
                let again = source.read_again(shard, 0..records.len()).await;
                again.is_some_and(|pieces| pieces.concat() == *records)
            };
            let untouched = read(0).await;
            let replaced = read(2).await;
            let _slow_read = replaced.0.begin_slow_read(shard).unwrap();

            append_keys(node, 0, &[(b'c', 600_000), (b'e', 600_000)]).await;
            sleep(30 * SECOND).await;
            let replacement = read(2).await;
            assert!(replacement.1.len() < replaced.1.len());
            for response in [&untouched, &replaced, &replacement] {
                assert!(is_readable(response).await);
            }

            node.call(&requests::delete_records("t", 0, Offset(1))).await;
            sleep(10 * SECOND).await;
            assert!(is_readable(&untouched).await);
            sleep(70 * SECOND).await;
            assert!(!is_readable(&untouched).await && !is_readable(&replaced).await);
        };
        machine.with_node(2, run).await;
    });
}
