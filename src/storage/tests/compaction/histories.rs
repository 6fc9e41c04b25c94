//! Random histories of values, tombstones and transactions, whose passes spill, fail, stop short and
//! crash. The log is compared with a model after every start.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use rustix::io::Errno;

use super::costs::manual_machine;
use super::*;
use crate::disk::Faults;
use crate::kafka::format::transaction::{AbortedTxns, Decision, Marker, ProducerIdentity};
use crate::storage::TransactionGrant;

const SEEDS: u64 = 10;
const RUNS: usize = 12;

#[derive(Default)]
struct Model {
    /// The offset of each key's last committed record, and whether that has a value.
    last: BTreeMap<Vec<u8>, (Offset, bool)>,
    aborted: BTreeSet<Offset>,
    /// The epoch of the producers' next transactions.
    epoch: i16,
}

impl Model {
    /// Appends ordinary batches amid the two producers' transactions, which overlap.
    async fn write(&mut self, node: &Node, rng: &mut Rng) {
        let mut open = Vec::new();
        for id in 0..2 {
            let producer = ProducerIdentity { id, epoch: self.epoch };
            node.partition(0).grant(TransactionGrant { producer, starts_at_zero: true });
            let decision = if rng.bool() { Decision::Commit } else { Decision::Abort };
            self.append(node, rng, producer.into(), decision).await;
            for _ in 0..rng.usize(..6) {
                self.append(node, rng, Producer::NONE, Decision::Commit).await;
            }
            let producer = ProducerIdentity { epoch: producer.epoch + 1, ..producer };
            open.push(Marker { producer, decision, coordinator_epoch: 0 });
        }
        self.epoch += 1;
        for marker in open {
            node.append(0, marker.to_batch(node.now())).await.unwrap();
            self.append(node, rng, Producer::NONE, Decision::Commit).await;
        }
    }

    async fn append(&mut self, node: &Node, rng: &mut Rng, producer: Producer, decision: Decision) {
        let count = rng.usize(1..100);
        let entry =
            |_| format!("{:040}{}", rng.u32(..800), if rng.u8(..8) == 0 { "" } else { "=v" });
        let entries = Vec::from_iter((0..count).map(entry));
        let text = entries.join(" ");
        let batch = if producer == Producer::NONE {
            keyed(&text, node.now(), Codec::None, producer)
        } else {
            let producer = Producer { base_sequence: 0, ..producer };
            keyed(&text, node.now(), Codec::None, producer).in_transaction()
        };
        let base = node.append(0, batch).await.unwrap().base_offset;
        for (offset, entry) in (base.0..).map(Offset).zip(entries) {
            if decision == Decision::Commit {
                self.last
                    .insert(entry.trim_end_matches("=v").into(), (offset, entry.contains('=')));
            } else {
                self.aborted.insert(offset);
            }
        }
    }

    /// The offsets of the values that nothing supersedes.
    fn live(&self) -> BTreeSet<Offset> {
        self.last.values().filter(|(_, has_value)| *has_value).map(|(offset, _)| *offset).collect()
    }

    /// Checks that a `read_committed` consumer ends up with the live values and no others.
    async fn check(&self, node: &Node, seed: u64) {
        let mut values = BTreeMap::new();
        let mut open_epochs = BTreeMap::new();
        let mut next = Offset(0);
        while next < node.bounds(0).high_watermark {
            let fetched = node.read_committed(0, next).await;
            assert!(fetched.next > next, "seed {seed}: a transaction is open again");
            let aborts = AbortedTxns::new(fetched.aborted);
            for (header, bytes) in batch::split(&fetched.pieces.concat()) {
                let Producer { id, epoch, .. } = header.producer;
                if header.record_count == 0 {
                    continue;
                }
                if header.is_control() {
                    open_epochs.remove(&id);
                    continue;
                }
                if header.is_transactional() {
                    assert_eq!(open_epochs.insert(id, epoch), None, "seed {seed}: no marker");
                }
                let is_aborted = aborts.of(&header).is_some();
                assert_eq!(is_aborted, self.aborted.contains(&header.base_offset), "seed {seed}");
                for record in decode(bytes).into_iter().filter(|_| !is_aborted) {
                    values.insert(record.key, record.value.map(|_| record.offset));
                }
            }
            next = fetched.next;
        }
        assert!(open_epochs.is_empty(), "seed {seed}: no marker");
        let found = BTreeSet::from_iter(values.into_values().flatten());
        assert!(found == self.live(), "seed {seed}: {:?}", &found ^ &self.live());
    }
}

fn random_faults(rng: &mut Rng) -> Faults {
    let file = [".keys", ".offsets"][rng.usize(..2)];
    let call = [DiskCall::Open, DiskCall::Write, DiskCall::Read][rng.usize(..3)];
    let mut faults = Faults::default();
    match rng.u8(..5) {
        0 | 1 => faults.next_failure = Some((call, file, Errno::IO)),
        2 => faults.bad_sector = Some((file, rng.u64(..10_000))),
        3 => faults.free_blocks = Some(rng.u64(5..30)),
        _ => {}
    }
    faults
}

#[tokio::test(start_paused = true)]
async fn no_pass_removes_a_live_value_or_brings_back_a_deleted_or_aborted_one() {
    let mut spill_failures = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let segment_bytes = ["14", "6000", "20000"][rng.usize(..3)];
        let settings = [("segment.bytes", segment_bytes), ("delete.retention.ms", "40000")];
        let machine = manual_machine(64 << 10, &settings);
        let mut model = Model::default();
        for _ in 0..RUNS {
            let run = machine.run(async |node| {
                model.check(node, seed).await;
                // With nothing new, a pass skips every segment in which nothing expires.
                if rng.bool() {
                    model.write(node, &mut rng).await;
                }
                sleep(30 * SECOND).await;
                let faults = random_faults(&mut rng);
                *machine.disk.faults() = faults;
                let crash = async {
                    for _ in 0..rng.usize(1..30) {
                        machine.disk.reached(SyncPoint::CleanedNames).await;
                    }
                    sleep(Duration::from_millis(rng.u64(..20))).await;
                };
                tokio::select! {
                    biased;
                    () = crash => {}
                    // On a full disk, a swap waits for room.
                    _ = timeout(10 * SECOND, node.compact_now(0)) => {}
                }
                let left = std::mem::take(&mut *machine.disk.faults());
                faults.next_failure.is_some() && left.next_failure.is_none()
            });
            spill_failures += usize::from(run.await);
        }
        let run = machine.run(async |node| {
            // The first pass starts the time of the last tombstones, and the second removes them.
            for _ in 0..2 {
                sleep(50 * SECOND).await;
                node.compact_now(0).await;
                model.check(node, seed).await;
            }
            let log = node.log().await;
            let data = batch::split(&log).filter(|(header, _)| !header.is_control());
            let count: i32 = data.map(|(header, _)| header.record_count).sum();
            assert_eq!(count as usize, model.live().len(), "seed {seed}");
        });
        run.await;
    }
    assert!(spill_failures >= 3, "only {spill_failures} of the faults met a spill file");
}
