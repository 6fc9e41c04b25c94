//! Staged cases that random seeds do not reach: fetches that wait for `min_bytes`, and writes after
//! the wall clock has been set back.

use std::time::Duration;

use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::{Machine, Node, requests};
use crate::base::Offset;
use crate::base::clock::{SimulatedClock, in_simulated_time};
use crate::catalog::TRANSACTIONS_TOPIC;
use crate::kafka::format::batch::{self, Batch, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::record::Record;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

const MOMENT: Duration = Duration::from_millis(100);

fn batch(producer: Producer) -> Batch {
    Batch::build(&[Record::new(0, None, None)], SimulatedClock::START, Codec::None, producer)
}

/// Runs `test` on a broker with three shards, and a topic `t` with a partition on each.
fn with_topic(settings: &[(&str, &str)], test: impl AsyncFnOnce(&Machine, &Node)) {
    in_simulated_time(0, async {
        let machine = Machine::new(0, settings);
        let run = async |node: &Node| {
            node.call(&requests::create_topic("t", 3, &[])).await;
            test(&machine, node).await;
        };
        machine.with_node(3, run).await;
    });
}

/// A Fetch of partition 0 of `topic`, from its start.
fn fetch_all(node: &Node, topic: &str) -> FetchRequest {
    requests::fetch(node.catalog().topic(topic).unwrap().id, 0, Offset(0), 9999)
}

async fn produce(node: &Node, index: i32) -> ProducedPartition {
    let mut answer =
        node.call(&requests::produce("t", index, batch(Producer::NONE).to_bytes())).await;
    sleep(MOMENT).await;
    answer.topics.remove(0).partitions.remove(0)
}

/// Runs `test` without a session and with one, on a fetch that wants four batches and has found
/// one. Its three partitions are on three shards.
fn with_waiting_fetch(is_memory_short: bool, test: impl AsyncFn(&Node, JoinHandle<FetchResponse>)) {
    for session_epoch in [-1, 0] {
        with_topic(&[], async |_, node| {
            produce(node, 0).await;
            let wanted = |index| FetchPartition { index, max_bytes: 9999, ..Default::default() };
            let mut request = FetchRequest { session_epoch, ..fetch_all(node, "t") };
            request.topics[0].partitions = [0, 1, 2].map(wanted).into();
            request.session_id = node.send(0, &request).await.await.session_id;
            if request.session_id != 0 {
                // Partitions 1 and 2 are now idle in the session.
                request.session_epoch = 1;
                request.topics.clear();
            }
            request.min_bytes = 4 * batch(Producer::NONE).size() as i32;
            request.max_wait_ms = i32::MAX;
            let budget = &node.connections[0].shard.memory.responses;
            let others = budget.charge(if is_memory_short { budget.limit() / 2 } else { 0 });
            let fetch = spawn_local(node.send(0, &request).await);
            sleep(MOMENT).await;
            timeout(100 * MOMENT, test(node, fetch)).await.expect("the fetch is woken");
            drop(others);
            assert_eq!(budget.used(), 0);
        });
    }
}

/// Appends the three batches that the fetch lacks, and checks that it then has all four.
async fn satisfy(node: &Node, fetch: JoinHandle<FetchResponse>) {
    for index in [1, 0, 1] {
        assert!(!fetch.is_finished());
        produce(node, index).await;
    }
    for answer in &fetch.await.unwrap().topics[0].partitions[..2] {
        let records = answer.records.0.concat();
        assert!(batch::split(&records).map(|(header, _)| header.base_offset.0).eq([0, 1]));
    }
}

#[test]
fn a_waiting_fetch_reads_nothing_twice() {
    with_waiting_fetch(false, async |node, fetch| {
        let shards = || node.connections.iter().map(|cx| &cx.shard.stats);
        let reads = || shards().map(|stats| stats.cache_hits.get()).sum::<u64>();
        let before = reads();
        assert_eq!(node.connections[0].shard.memory.responses.used(), batch(Producer::NONE).size());
        satisfy(node, fetch).await;
        assert_eq!(reads() - before, 2);
    });
}

#[test]
fn a_waiting_fetch_keeps_nothing_while_memory_is_short_and_still_answers_in_full() {
    with_waiting_fetch(true, async |node, fetch| {
        let budget = &node.connections[0].shard.memory.responses;
        assert_eq!(budget.used(), budget.limit() / 2);
        satisfy(node, fetch).await;
    });
}

#[test]
fn a_waiting_fetch_does_not_serve_records_that_were_deleted_after_it_read_them() {
    with_waiting_fetch(false, async |node, fetch| {
        node.call(&requests::delete_records("t", 0, Offset(1))).await;
        let answer = fetch.await.unwrap().topics.remove(0).partitions.remove(0);
        assert_eq!(answer.error, ErrorCode::OFFSET_OUT_OF_RANGE);
        assert_eq!(answer.records.0.concat(), b"");
    });
}

/// Begins a transaction of `id` in partition 0, with one batch. Returns the request that aborts it.
async fn begin_transaction(node: &Node, id: &str) -> EndTxnRequest {
    let InitProducerIdResponse { producer_id, producer_epoch, .. } =
        node.call(&requests::init_producer_id(id, 10_000)).await;
    let batch = batch(Producer { id: producer_id, epoch: producer_epoch, base_sequence: 0 });
    let request = requests::produce("t", 0, batch.in_transaction().to_bytes());
    node.call(&ProduceRequest { transactional_id: Some(id.into()), ..request }).await;
    EndTxnRequest { transactional_id: id.into(), producer_id, producer_epoch, is_committed: false }
}

/// The first round stops at offset 1, where `b` is open. So `a`, at offsets 0 to 2, is in both
/// rounds, and `b` is only in the second.
#[test]
fn a_waiting_fetch_lists_each_aborted_transaction_of_its_rounds_once() {
    with_topic(&[], async |_, node| {
        node.call(&requests::find_coordinator(TRANSACTION, "a")).await;
        let abort_a = begin_transaction(node, "a").await;
        let abort_b = begin_transaction(node, "b").await;
        node.call(&abort_a).await;
        sleep(MOMENT).await;
        let min_bytes = 2 * batch(Producer::NONE).size() as i32;
        let request = FetchRequest { min_bytes, max_wait_ms: 5000, ..fetch_all(node, "t") };
        let request = FetchRequest { isolation_level: READ_COMMITTED, ..request };
        let fetch = spawn_local(node.send(0, &request).await);
        sleep(MOMENT).await;
        assert_ne!(node.connections[0].shard.memory.responses.used(), 0, "a batch is kept");
        node.call(&abort_b).await;
        let answer = fetch.await.unwrap().topics.remove(0).partitions.remove(0);
        let listed = answer.aborted_transactions.into_iter().flatten();
        let listed = Vec::from_iter(listed.map(|txn| (txn.producer_id, txn.first_offset.0)));
        assert_eq!(listed, [(abort_a.producer_id, 0), (abort_b.producer_id, 1)]);
    });
}

/// If the broker crashed before the set-back was stored, and the clock were then corrected,
/// anything dated by it would expire early.
#[test]
fn an_append_is_not_dated_by_a_clock_that_was_set_back_until_that_is_stored() {
    with_topic(&[("log.message.timestamp.type", "LogAppendTime")], async |machine, node| {
        machine.clock.jump(-3_600_000);
        let answer = produce(node, 0).await;
        assert!(answer.log_append_time >= SimulatedClock::START, "{answer:?}");
    });
}

#[test]
fn markers_and_coordinators_batches_are_not_dated_by_a_set_back_that_is_not_stored() {
    let settings = [
        ("transaction.state.log.num.partitions", "1"),
        ("log.message.timestamp.after.max.ms", "7200000"),
    ];
    with_topic(&settings, async |machine, node| {
        node.call(&requests::find_coordinator(TRANSACTION, "x")).await;
        machine.clock.jump(-3_600_000);
        node.call(&begin_transaction(node, "x").await).await;
        for name in ["t", TRANSACTIONS_TOPIC] {
            let bytes =
                node.call(&fetch_all(node, name)).await.topics[0].partitions[0].records.0.concat();
            let dates =
                Vec::from_iter(batch::split(&bytes).map(|(header, _)| header.max_timestamp));
            assert!(dates.len() >= 2, "{name} lacks a batch");
            assert!(dates.iter().all(|date| *date >= SimulatedClock::START), "{name}: {dates:?}");
        }
    });
}

/// Each of these batches takes more memory than the broker has, and is recompressed off the shard.
#[test]
fn requests_of_costly_batches_wait_for_one_another_and_keep_their_order() {
    let settings = [("compression.type", "zstd"), ("compression.zstd.level", "16")];
    with_topic(&settings, async |_, node| {
        let value = vec![0; 3 << 20];
        let records = [Record::new(0, None, Some(&value))];
        let sent = Batch::build(&records, SimulatedClock::START, Codec::Lz4, Producer::NONE);
        let partition = |index| ProducePartition { index, records: Some(sent.to_bytes()) };
        let mut request = requests::produce("t", 0, sent.to_bytes());
        request.topics[0].partitions = [0, 1, 0].map(partition).into();
        let writers = (0..3).map(async |shard| node.send(shard, &request).await.await);
        let mut offsets = Vec::new();
        for response in futures_util::future::join_all(writers).await {
            let answers = &response.topics[0].partitions;
            assert!(answers[0].base_offset < answers[2].base_offset, "{answers:?}");
            offsets.extend([answers[0].base_offset.0, answers[2].base_offset.0]);
        }
        offsets.sort();
        assert_eq!(offsets, [0, 1, 2, 3, 4, 5]);
        for memory in node.connections.iter().map(|cx| &cx.shard.memory) {
            assert_eq!((memory.quick_codecs.used(), memory.codecs.used()), (0, 0));
        }
    });
}
