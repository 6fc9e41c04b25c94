//! What transactions do to a partition: what it takes, shows, expires, compacts and repairs.

use super::*;
use crate::kafka::format::batch::{self, HEADER_BYTES};
use crate::kafka::format::transaction::Decision::{self, Abort, Commit};
use crate::kafka::format::transaction::{AbortedTxn, Marker, ProducerIdentity};
use crate::storage::{AppendOutcome, ProducerError, TransactionGrant};

/// Each batch gets a segment of its own.
const TINY_SEGMENTS: (&str, &str) = ("segment.bytes", "14");

/// A transactional producer of partition 0. Each of its transactions has an epoch of its own.
struct TxnProducer<'a> {
    node: &'a Node,
    identity: ProducerIdentity,
}

impl<'a> TxnProducer<'a> {
    fn new(node: &'a Node, id: i64) -> Self {
        Self { node, identity: ProducerIdentity { id, epoch: 0 } }
    }

    fn batch(&self, entries: &str, base_sequence: i32) -> Batch {
        let producer = Producer { base_sequence, ..self.identity.into() };
        keyed(entries, self.node.now(), Codec::None, producer)
    }

    async fn try_write(&self, entries: &str, base_sequence: i32) -> AppendOutcome {
        self.node.append(0, self.batch(entries, base_sequence).in_transaction()).await
    }

    async fn begin(&self, entries: &str) {
        let grant = TransactionGrant { producer: self.identity, starts_at_zero: true };
        self.node.partition(0).grant(grant);
        self.try_write(entries, 0).await.unwrap();
    }

    fn end(&mut self, decision: Decision) -> impl Future<Output = AppendOutcome> + use<> {
        self.identity.epoch += 1;
        let marker = Marker { producer: self.identity, decision, coordinator_epoch: 0 };
        self.node.append(0, marker.to_batch(self.node.now()))
    }

    async fn transact(&mut self, entries: &str, decision: Decision) {
        self.begin(entries).await;
        self.end(decision).await.unwrap();
    }
}

/// The values that a `read_committed` consumer sees. A fetch tells it only where each aborted
/// transaction begins, and it takes the producer's next abort marker for the end.
async fn committed(node: &Node) -> String {
    let mut next = node.bounds(0).start;
    let mut records = Vec::new();
    while next < node.bounds(0).last_stable {
        let mut fetched = node.read_committed(0, next).await;
        for (header, bytes) in batch::split(&fetched.pieces.concat()) {
            let has_begun = |txn: &AbortedTxn| {
                txn.producer_id == header.producer.id && txn.first_offset <= header.last_offset()
            };
            let is_aborted = header.is_transactional() && fetched.aborted.iter().any(has_begun);
            match Marker::of(&header, &bytes[HEADER_BYTES..]).map(|marker| marker.decision) {
                Some(Abort) => fetched.aborted.retain(|txn| !has_begun(txn)),
                None if !is_aborted => records.extend(decode(bytes)),
                _ => {}
            }
        }
        next = fetched.next;
    }
    let values = records.into_iter().map(|record| String::from_utf8(record.value.unwrap()));
    Vec::from_iter(values.map(Result::unwrap)).join(" ")
}

/// The offsets of the batches that have a record, markers included.
async fn stored(node: &Node) -> Vec<i64> {
    let log = node.log().await;
    let kept = batch::split(&log).filter(|(header, _)| header.record_count > 0);
    kept.map(|(header, _)| header.base_offset.0).collect()
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_taken_only_between_its_grant_and_its_marker() {
    let refusal = |outcome: AppendOutcome| match outcome {
        Err(AppendError::Producer(why)) => why,
        other => panic!("{other:?}"),
    };
    let machine = Machine::with(&[]);
    let run = machine.run(async |node| {
        let producer = TxnProducer::new(node, 1);
        assert_eq!(
            refusal(producer.try_write("k=early", 0).await),
            ProducerError::NotInTransaction
        );
        producer.begin("k=1").await;
        let plain = producer.batch("k=plain", 1);
        assert_eq!(refusal(node.append(0, plain).await), ProducerError::TransactionOpen);
        let marker = Marker { producer: producer.identity, decision: Commit, coordinator_epoch: 0 };
        let ending = node.append(0, marker.to_batch(node.now()));
        let late = producer.try_write("k=late", 1);
        assert_eq!(refusal(late.await), ProducerError::NotInTransaction);
        ending.await.unwrap();
        assert_eq!(stored(node).await, [0, 1]);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_transaction_holds_back_what_follows_it_until_its_marker_is_durable() {
    let machine = Machine::with(&[]);
    let run = machine.run(async |node| {
        write(node, "k=before").await;
        TxnProducer::new(node, 1).begin("k=inside").await;
        write(node, "k=after").await;
        assert_eq!(committed(node).await, "before");
    });
    run.await;
    let run = machine.run(async |node| {
        assert_eq!(committed(node).await, "before");
        let ending = TxnProducer::new(node, 1).end(Commit);
        assert_eq!(node.bounds(0).last_stable, Offset(1));
        ending.await.unwrap();
        assert_eq!(committed(node).await, "before inside after");
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_stands_before_markers_and_aborted_records_is_not_behind() {
    let machine = Machine::with(&[]);
    let age = |node: &Node| node.now().since(node.partition(0).appended_at(Offset(1)).unwrap());
    let run = machine.run_and_stop(async |node| {
        let mut producer = TxnProducer::new(node, 1);
        producer.transact("k=1", Commit).await;
        sleep(100 * SECOND).await;
        producer.begin("k=2").await;
        assert_eq!(node.bounds(0).records_end, Offset(3));
        producer.end(Abort).await.unwrap();
        assert_eq!(node.bounds(0).records_end, Offset(1));
        sleep(100 * SECOND).await;
        write(node, "k=3").await;
        assert!(age(node) < 1000);
    });
    run.await;
    assert!(machine.run(async |node| age(node)).await < 5000);
}

#[tokio::test(start_paused = true)]
async fn a_record_is_readable_from_the_end_of_the_transactions_that_held_it_back() {
    let machine = Machine::with(&[]);
    let run = machine.run(async |node| {
        let status = &node.specs[0].status;
        let seconds_readable = |appended| node.now().since(status.readable_at(appended)) / 1000;
        let long_before = node.now();
        write(node, "k=before").await;
        sleep(100 * SECOND).await;
        let began = node.now();
        let mut producers = [1, 2].map(|id| TxnProducer::new(node, id));
        for producer in &producers {
            producer.begin("k=inside").await;
            sleep(20 * SECOND).await;
        }
        for producer in &mut producers {
            producer.end(Commit).await.unwrap();
        }
        sleep(3 * SECOND).await;
        assert_eq!([long_before, began, node.now()].map(seconds_readable), [103, 3, 0]);
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn retention_waits_for_an_open_transaction() {
    let machine = Machine::with(&[TINY_SEGMENTS, ("retention.bytes", "0")]);
    let run = machine.run(async |node| {
        let mut producer = TxnProducer::new(node, 1);
        write(node, "k=before").await;
        producer.begin("k=inside").await;
        write(node, "k=after").await;
        sleep(60 * SECOND).await;
        assert_eq!(node.bounds(0).start, Offset(1));
        producer.end(Commit).await.unwrap();
        sleep(2 * SECOND).await;
        assert_eq!(node.bounds(0).start, Offset(4));
    });
    run.await;
}

#[tokio::test(start_paused = true)]
async fn compaction_drops_what_is_aborted_spares_what_is_open_and_lets_markers_age() {
    let machine = Machine::with(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "1000"),
        ("delete.retention.ms", "60000"),
        ("min.cleanable.dirty.ratio", "0"),
    ]);
    let run = machine.run(async |node| {
        let mut first = TxnProducer::new(node, 1);
        let mut second = TxnProducer::new(node, 2);
        first.transact("a=committed", Commit).await;
        first.transact("a=aborted", Abort).await;
        sleep(3 * SECOND).await;
        second.begin("a=open").await;
        write(node, "b=plain").await;
        sleep(3 * SECOND).await;
        assert_eq!(stored(node).await, [0, 1, 3, 4, 5]);
        assert_eq!(committed(node).await, "committed");
        assert_eq!(machine.files(0, names::TXN_INDEX).await, [""; 0]);

        second.end(Commit).await.unwrap();
        sleep(3 * SECOND).await;
        assert_eq!(stored(node).await, [1, 3, 4, 5, 6]);
        assert_eq!(committed(node).await, "open plain");
        sleep(70 * SECOND).await;
        assert_eq!(stored(node).await, [4, 5, 6]);
    });
    run.await;
}

/// One producer's transaction is aborted two segments after it began, and its next is committed.
async fn with_an_abort(settings: &[(&str, &str)]) -> Machine {
    let machine = Machine::with(settings);
    let run = machine.run_and_stop(async |node| {
        let mut producer = TxnProducer::new(node, 1);
        producer.begin("k=aborted").await;
        write(node, "k=plain").await;
        producer.end(Abort).await.unwrap();
        producer.transact("k=committed", Commit).await;
    });
    run.await;
    machine
}

#[tokio::test(start_paused = true)]
async fn f08_a_lost_txnindex_is_rebuilt_from_earlier_segments_by_the_daemon_and_by_a_repair() {
    for is_repaired in [false, true] {
        let machine = with_an_abort(&[TINY_SEGMENTS]).await;
        let [path] = &machine.files(0, names::TXN_INDEX).await[..] else { panic!("expected one") };
        let original = machine.volume.read(path).await.unwrap();
        machine.volume.remove(path).await.unwrap();
        if is_repaired {
            assert!(!machine.repair().await.damage.is_empty());
            assert_eq!(machine.volume.read(path).await.unwrap(), original);
        }
        assert_eq!(machine.run(committed).await, "plain committed");
        assert_eq!(machine.volume.read(path).await.unwrap(), original);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repair_keeps_the_outcome_of_a_transaction_whose_marker_is_damaged() {
    for marker in [2, 4] {
        let machine = with_an_abort(&[]).await;
        let log = machine.volume.read(SEGMENT).await.unwrap();
        let end: usize = batch::split(&log).take(marker + 1).map(|(_, bytes)| bytes.len()).sum();
        machine.flip_bit(SEGMENT, 8 * (end - 1)).await;
        assert!(!machine.repair().await.damage.is_empty());
        assert_eq!(machine.run(committed).await, "plain committed");
    }
}

/// Producers 1 and 2 have transactions open. The first aborts, and that marker is damaged before any
/// checkpoint has it. Then the first commits another, and the second commits.
async fn damage_an_abort_marker(damage: impl Fn(&mut [u8])) -> Machine {
    let machine = Machine::with(&[]);
    // A power cut could take the segment's copy of the marker, which has not been synced.
    let run = machine.until_killed(async {
        let node = &machine.boot(1).await.unwrap();
        let mut first = TxnProducer::new(node, 1);
        let mut second = TxnProducer::new(node, 2);
        second.begin("b=second").await;
        first.transact("a=aborted", Abort).await;
        first.transact("a=next", Commit).await;
        second.end(Commit).await.unwrap();
        write(node, "c=plain").await;
        sleep(2 * SECOND).await;
    });
    run.await;
    let log = machine.volume.read(SEGMENT).await.unwrap();
    let (_, marker) = batch::split(&log).nth(2).unwrap();
    for path in [SEGMENT, JOURNAL] {
        let mut bytes = machine.volume.read(path).await.unwrap().to_vec();
        let at = bytes.windows(marker.len()).position(|bytes| bytes == marker).unwrap();
        damage(&mut bytes[at..at + marker.len()]);
        machine.volume.replace(path, bytes.into()).await.unwrap();
    }
    machine
}

#[tokio::test(start_paused = true)]
async fn one_flipped_bit_in_a_marker_costs_nothing() {
    for byte in [18, 22, 50, 69] {
        let machine = damage_an_abort_marker(|marker| marker[byte] ^= 1).await;
        assert_eq!(machine.run(committed).await, "second next plain");
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_whose_marker_is_lost_never_shares_the_outcome_of_the_next() {
    let machine = damage_an_abort_marker(|marker| marker[40..].fill(0xa5)).await;
    assert!(machine.run(async |node| node.partition(0).bounds().is_err()).await);
    let report = machine.repair().await;
    assert!(report.losses.iter().any(|loss| loss.aborts_open_transactions));
    // Nothing shows whose marker it was, so neither transaction may count as committed.
    assert_eq!(machine.run(committed).await, "plain");
}
