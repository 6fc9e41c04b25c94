//! What transactions do to a partition: what it takes, shows, expires, compacts and repairs.

use std::time::Duration;

use tokio::time::sleep;

use super::rig::{Machine, Node, decode, keyed, write};
use crate::base::Offset;
use crate::base::clock::Clock;
use crate::base::config::LogConfig;
use crate::client::batches_of;
use crate::kafka::format::batch::{self, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::names;
use crate::kafka::format::transaction::Decision::{self, Abort, Commit};
use crate::kafka::format::transaction::{Marker, ProducerIdentity};
use crate::kafka::protocol::Records;
use crate::kafka::protocol::messages::fetch::{AbortedTransaction, FetchedPartition};
use crate::storage::offline::repair::{RepairPlan, VerifyReport};
use crate::storage::{AppendError, AppendOutcome, PartitionSpec, ProducerError, TransactionGrant};

const SECOND: Duration = Duration::from_secs(1);
/// Each batch gets a segment of its own.
const TINY_SEGMENTS: (&str, &str) = ("segment.bytes", "14");

fn machine(settings: &[(&str, &str)]) -> Machine {
    Machine::new(1, [LogConfig::with(settings)])
}

/// Each of its transactions has an epoch of its own, and one batch unless it is told otherwise.
struct Writer<'a>(&'a Node, ProducerIdentity);

impl<'a> Writer<'a> {
    fn new(node: &'a Node, id: i64) -> Self {
        Self(node, ProducerIdentity { id, epoch: 0 })
    }

    async fn try_write(&self, entries: &str, base_sequence: i32) -> AppendOutcome {
        let producer = Producer { base_sequence, ..self.1.into() };
        self.0.append(0, keyed(entries, self.0.now(), Codec::None, producer).in_transaction()).await
    }

    async fn begin(&self, entries: &str) {
        self.0.partition(0).grant(TransactionGrant { producer: self.1, starts_at_zero: true });
        self.try_write(entries, 0).await.unwrap();
    }

    fn end(&mut self, decision: Decision) -> impl Future<Output = AppendOutcome> + use<> {
        self.1.epoch += 1;
        self.0.append(
            0,
            Marker { producer: self.1, decision, coordinator_epoch: 0 }.to_batch(self.0.now()),
        )
    }

    async fn transact(&mut self, entries: &str, decision: Decision) {
        self.begin(entries).await;
        self.end(decision).await.unwrap();
    }
}

/// The values that a consumer of what is committed sees.
async fn committed(node: &Node) -> String {
    let (mut next, mut values) = (node.partition(0).bounds().unwrap().start, Vec::new());
    while next < node.partition(0).bounds().unwrap().last_stable {
        let fetched = node.read_committed(0, next).await;
        let listed = fetched.aborted.iter().map(|entry| AbortedTransaction {
            producer_id: entry.producer_id,
            first_offset: entry.first_offset,
        });
        let (records, aborted_transactions) =
            (Records(vec![fetched.pieces.concat().into()]), Some(listed.collect()));
        let batches =
            batches_of(&FetchedPartition { records, aborted_transactions, ..Default::default() });
        let shown =
            batches.iter().filter(|batch| batch.is_data).flat_map(|batch| decode(&batch.bytes));
        values.extend(shown.map(|record| String::from_utf8(record.value.unwrap()).unwrap()));
        next = fetched.next;
    }
    values.join(" ")
}

/// The offsets of the batches that have a record, markers included.
async fn stored(node: &Node) -> Vec<i64> {
    let log = node.read_all(0).await.unwrap();
    batch::split(&log)
        .filter(|(header, _)| header.record_count > 0)
        .map(|(header, _)| header.base_offset.0)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_taken_only_between_its_enrolment_and_its_marker() {
    let refusal = |outcome: AppendOutcome| match outcome {
        Err(AppendError::Producer(why)) => why,
        other => panic!("{other:?}"),
    };
    let machine = machine(&[]);
    let life = machine.run(async |node| {
        let writer = Writer::new(node, 1);
        assert_eq!(refusal(writer.try_write("k=early", 0).await), ProducerError::NotInTransaction);
        writer.begin("k=1").await;
        let plain = keyed(
            "k=plain",
            node.now(),
            Codec::None,
            Producer { base_sequence: 1, ..writer.1.into() },
        );
        assert_eq!(refusal(node.append(0, plain).await), ProducerError::TransactionOpen);
        let marker = Marker { producer: writer.1, decision: Commit, coordinator_epoch: 0 };
        let (ending, late) =
            (node.append(0, marker.to_batch(node.now())), writer.try_write("k=late", 1));
        assert_eq!(refusal(late.await), ProducerError::NotInTransaction);
        ending.await.unwrap();
        assert_eq!(stored(node).await, [0, 1]);
    });
    life.await;
}

#[tokio::test(start_paused = true)]
async fn a_transaction_holds_back_what_follows_it_until_its_marker_is_durable() {
    let machine = machine(&[]);
    let life = machine.run(async |node| {
        write(node, "k=before").await;
        Writer::new(node, 1).begin("k=inside").await;
        write(node, "k=after").await;
        assert_eq!(committed(node).await, "before");
    });
    life.await;
    let life = machine.run(async |node| {
        assert_eq!(committed(node).await, "before");
        let ending = Writer::new(node, 1).end(Commit);
        assert_eq!(node.partition(0).bounds().unwrap().last_stable, Offset(1));
        ending.await.unwrap();
        assert_eq!(committed(node).await, "before inside after");
    });
    life.await;
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_stands_before_markers_and_aborted_records_is_not_behind() {
    let machine = machine(&[]);
    let life = machine.run(async |node| {
        let (mut writer, partition) = (Writer::new(node, 1), node.partition(0));
        writer.transact("k=1", Commit).await;
        sleep(100 * SECOND).await;
        writer.begin("k=2").await;
        assert_eq!(partition.bounds().unwrap().records_end, Offset(3));
        writer.end(Abort).await.unwrap();
        assert_eq!(partition.bounds().unwrap().records_end, Offset(1));
        sleep(100 * SECOND).await;
        write(node, "k=3").await;
        assert!(node.now().since(partition.appended_at(Offset(1)).unwrap()) < 1000);
        node.close().await;
    });
    life.await;
    machine
        .run(async |node| {
            assert!(node.now().since(node.partition(0).appended_at(Offset(1)).unwrap()) < 5000)
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn retention_waits_for_an_open_transaction() {
    let machine = machine(&[TINY_SEGMENTS, ("retention.bytes", "0")]);
    let life = machine.run(async |node| {
        let (mut writer, start) =
            (Writer::new(node, 1), || node.partition(0).bounds().unwrap().start);
        write(node, "k=before").await;
        writer.begin("k=inside").await;
        write(node, "k=after").await;
        sleep(60 * SECOND).await;
        assert_eq!(start(), Offset(1));
        writer.end(Commit).await.unwrap();
        sleep(2 * SECOND).await;
        assert_eq!(start(), Offset(4));
    });
    life.await;
}

#[tokio::test(start_paused = true)]
async fn compaction_drops_what_is_aborted_spares_what_is_open_and_lets_markers_age() {
    let eager = ("min.cleanable.dirty.ratio", "0");
    let machine = machine(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "1000"),
        ("delete.retention.ms", "60000"),
        eager,
    ]);
    let life = machine.run(async |node| {
        let (mut first, mut second) = (Writer::new(node, 1), Writer::new(node, 2));
        first.transact("a=committed", Commit).await;
        first.transact("a=aborted", Abort).await;
        sleep(3 * SECOND).await;
        second.begin("a=open").await;
        write(node, "b=plain").await;
        sleep(3 * SECOND).await;
        assert_eq!(
            (stored(node).await, committed(node).await),
            (vec![0, 1, 3, 4, 5], "committed".into())
        );
        assert_eq!(machine.files(0, names::TXN_INDEX).await, [""; 0]);

        second.end(Commit).await.unwrap();
        sleep(3 * SECOND).await;
        assert_eq!(
            (stored(node).await, committed(node).await),
            (vec![1, 3, 4, 5, 6], "open plain".into())
        );
        sleep(70 * SECOND).await;
        assert_eq!(stored(node).await, [4, 5, 6]);
    });
    life.await;
}

/// One producer's transaction is aborted two segments after it began, and its next is committed.
async fn with_an_abort(settings: &[(&str, &str)]) -> (Machine, PartitionSpec) {
    let machine = machine(settings);
    let life = machine.run(async |node| {
        let mut writer = Writer::new(node, 1);
        writer.begin("k=aborted").await;
        write(node, "k=plain").await;
        writer.end(Abort).await.unwrap();
        writer.transact("k=committed", Commit).await;
        node.close().await;
        node.specs[0].clone()
    });
    let spec = life.await;
    (machine, spec)
}

async fn repair(machine: &Machine, spec: &PartitionSpec) {
    let (specs, mut report) = ([(spec.id, spec.clone())].into(), VerifyReport::default());
    let audit = RepairPlan::verify(&machine.volume, &specs, &mut report, &()).await.unwrap();
    assert!(!report.damage.is_empty());
    audit.apply(&machine.volume, machine.clock.now(), &()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn f08_a_lost_txnindex_is_rebuilt_from_earlier_segments_by_the_daemon_and_by_a_repair() {
    for is_repaired in [false, true] {
        let (machine, spec) = with_an_abort(&[TINY_SEGMENTS]).await;
        let [path] = &machine.files(0, names::TXN_INDEX).await[..] else { panic!("expected one") };
        let original = machine.volume.read(path).await.unwrap();
        machine.volume.remove(path).await.unwrap();
        if is_repaired {
            repair(&machine, &spec).await;
            assert_eq!(machine.volume.read(path).await.unwrap(), original);
        }
        machine.run(async |node| assert_eq!(committed(node).await, "plain committed")).await;
        assert_eq!(machine.volume.read(path).await.unwrap(), original);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repair_keeps_the_outcome_of_a_transaction_whose_marker_is_damaged() {
    for marker in [2, 4] {
        let (machine, spec) = with_an_abort(&[]).await;
        let path = &machine.files(0, names::LOG).await[0];
        let log = machine.volume.read(path).await.unwrap();
        let end: usize = batch::split(&log).take(marker + 1).map(|(_, bytes)| bytes.len()).sum();
        machine.flip_bit(path, 8 * (end - 1)).await;
        repair(&machine, &spec).await;
        machine.run(async |node| assert_eq!(committed(node).await, "plain committed")).await;
    }
}

/// Producers 1 and 2 have transactions open. The first aborts, and that marker is harmed before any
/// checkpoint has it. Then the first commits another, and the second commits.
async fn harm_an_abort_marker(harm: impl Fn(&mut [u8])) -> Machine {
    const JOURNAL: &str = ".sapwood/journal/0-0";
    let machine = machine(&[]);
    let life = machine.run(async |node| {
        let (mut first, mut second) = (Writer::new(node, 1), Writer::new(node, 2));
        second.begin("b=second").await;
        first.transact("a=aborted", Abort).await;
        first.transact("a=next", Commit).await;
        second.end(Commit).await.unwrap();
        write(node, "c=plain").await;
        sleep(2 * SECOND).await;
    });
    life.await;
    let segment = machine.files(0, names::LOG).await.remove(0);
    let log = machine.volume.read(&segment).await.unwrap();
    let (_, marker) = batch::split(&log).nth(2).unwrap();
    for path in [&*segment, JOURNAL] {
        let mut bytes = machine.volume.read(path).await.unwrap().to_vec();
        let at = bytes.windows(marker.len()).position(|bytes| bytes == marker).unwrap();
        harm(&mut bytes[at..at + marker.len()]);
        machine.volume.replace(path, bytes.into()).await.unwrap();
    }
    machine
}

#[tokio::test(start_paused = true)]
async fn one_flipped_bit_in_a_marker_costs_nothing() {
    for byte in [18, 22, 50, 69] {
        let machine = harm_an_abort_marker(|marker| marker[byte] ^= 1).await;
        assert_eq!(machine.run(committed).await, "second next plain");
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_whose_marker_is_lost_never_shares_the_outcome_of_the_next() {
    let machine = harm_an_abort_marker(|marker| marker[40..].fill(0xa5)).await;
    assert!(machine.run(async |node| node.partition(0).bounds().is_err()).await);
    let report = machine.repair().await;
    assert!(report.losses.iter().any(|loss| loss.aborts_open_transactions));
    // Nothing shows whose marker it was, so neither transaction may count as committed.
    assert_eq!(machine.run(committed).await, "plain");
}
