//! Staged cases that random seeds do not reach, mostly of fetches that wait for `min_bytes`.

use std::time::Duration;

use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::{Machine, Node, requests};
use crate::base::Offset;
use crate::base::clock::{SimulatedClock, in_simulated_time};
use crate::kafka::format::batch::{self, Batch, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::record::Record;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

const MOMENT: Duration = Duration::from_millis(100);

fn batch() -> Batch {
    Batch::build(&[Record::new(0, None, None)], SimulatedClock::START, Codec::None, Producer::NONE)
}

async fn produce(node: &Node, index: i32) {
    node.call(&requests::produce("t", index, batch().to_bytes())).await;
    sleep(MOMENT).await;
}

/// Runs `test` without a session and with one, on a fetch that wants four batches and has found
/// one. Its three partitions are on three shards.
fn with_waiting_fetch(is_memory_short: bool, test: impl AsyncFn(&Node, JoinHandle<FetchResponse>)) {
    for session_epoch in [-1, 0] {
        let scenario = async |node: &Node| {
            let id = node.call(&requests::create_topic("t", 3, &[])).await.topics[0].id;
            produce(node, 0).await;
            let wanted = |index| FetchPartition { index, max_bytes: 9999, ..Default::default() };
            let topics =
                vec![FetchTopic { id, name: "t".into(), partitions: [0, 1, 2].map(wanted).into() }];
            let mut request = FetchRequest { session_epoch, topics, ..Default::default() };
            request.session_id = node.send(0, &request).await.await.session_id;
            if request.session_id != 0 {
                // Partitions 1 and 2 are now idle in the session.
                request.session_epoch = 1;
                request.topics.clear();
            }
            request.min_bytes = 4 * batch().size() as i32;
            request.max_wait_ms = i32::MAX;
            let budget = &node.connections[0].shard.memory.responses;
            let others = budget.charge(if is_memory_short { budget.limit() / 2 } else { 0 });
            let fetch = spawn_local(node.send(0, &request).await);
            sleep(MOMENT).await;
            timeout(100 * MOMENT, test(node, fetch)).await.expect("the fetch is woken");
            drop(others);
            assert_eq!(budget.used(), 0);
        };
        in_simulated_time(0, async { Machine::new(0, &[]).with_node(3, scenario).await });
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
        assert_eq!(node.connections[0].shard.memory.responses.used(), batch().size());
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

#[test]
fn an_append_is_not_dated_by_a_clock_that_was_set_back_until_that_is_stored() {
    in_simulated_time(0, async {
        let machine = Machine::new(0, &[("log.message.timestamp.type", "LogAppendTime")]);
        let scenario = async |node: &Node| {
            node.call(&requests::create_topic("t", 1, &[])).await;
            machine.clock.jump(-3_600_000);
            node.call(&requests::produce("t", 0, batch().to_bytes())).await
        };
        let answer = &machine.with_node(1, scenario).await.topics[0].partitions[0];
        assert!(answer.log_append_time >= SimulatedClock::START, "{answer:?}");
    });
}
