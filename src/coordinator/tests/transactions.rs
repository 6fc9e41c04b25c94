//! What a transaction coordinator does at its limits, and when markers or the broker fail.

use std::time::Duration;

use tokio::sync::oneshot::{self, Receiver};

use super::rig::*;
use crate::coordinator::transaction::*;
use crate::kafka::format::transaction::Decision::{self, Abort, Commit};
use crate::kafka::format::transaction::{Marker, ProducerIdentity};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;

const TIMEOUT_MS: i32 = 10_000;

/// The coordinator of transactional id `x`, with a topic `t` of two partitions.
fn rig(settings: &[(&str, &str)]) -> Rig<TransactionCoordinator> {
    Rig::new(settings).with_topic("t", 2)
}

impl Rig<TransactionCoordinator> {
    fn markers_after(&mut self, millis: u64) -> Vec<PendingMarkers> {
        self.pass(Duration::from_millis(millis));
        self.coordinator.take_markers()
    }

    pub(super) fn write_markers(&mut self) {
        for mut markers in self.markers_after(0) {
            markers.partitions.clear();
            self.run(|owner, cx| owner.markers_written(cx, markers));
        }
    }

    /// A producer id that has not been used: each that is used is stored, and so lengthens the log.
    fn spare_id(&self) -> i64 {
        self.log.len() as i64
    }

    pub(super) fn init(&mut self, id: &str, holder: Option<ProducerIdentity>) -> ProducerResult {
        let ProducerIdentity { id: producer_id, epoch: producer_epoch } =
            holder.unwrap_or(ProducerIdentity::NONE);
        let request = InitProducerIdRequest {
            transactional_id: Some(id.into()),
            transaction_timeout_ms: TIMEOUT_MS,
            producer_id,
            producer_epoch,
        };
        let spare_id = self.spare_id();
        let (reply, mut answer) = oneshot::channel();
        self.run(|owner, cx| owner.init_producer_id(cx, &request, spare_id, reply));
        self.write_markers();
        answer.try_recv().unwrap()
    }

    fn add(&mut self, producer: ProducerIdentity) -> Result<(), ErrorCode> {
        self.add_for("x", producer)
    }

    pub(super) fn add_for(
        &mut self,
        id: &str,
        producer: ProducerIdentity,
    ) -> Result<(), ErrorCode> {
        let topics = vec![TopicPartitions { name: "t".into(), partitions: vec![0, 1] }];
        let for_write = Some(TransactionVersion::V2);
        let request = AddPartitions { id: id.into(), producer, topics, for_write };
        self.run(|owner, cx| owner.add_partitions(cx, &request)).map(drop)
    }

    /// Sends EndTxn, and leaves the markers unwritten.
    fn decide(
        &mut self,
        producer: ProducerIdentity,
        decision: Decision,
    ) -> Receiver<ProducerResult> {
        self.decide_for("x", producer, decision)
    }

    pub(super) fn decide_for(
        &mut self,
        id: &str,
        producer: ProducerIdentity,
        decision: Decision,
    ) -> Receiver<ProducerResult> {
        let request = EndTxnRequest {
            transactional_id: id.into(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            is_committed: decision == Commit,
        };
        let spare_id = Some(self.spare_id());
        let (reply, answer) = oneshot::channel();
        self.run(|owner, cx| owner.end_txn(cx, &request, TransactionVersion::V2, spare_id, reply));
        answer
    }

    fn end(&mut self, producer: ProducerIdentity, decision: Decision) -> ProducerResult {
        let mut answer = self.decide(producer, decision);
        self.write_markers();
        answer.try_recv().unwrap()
    }

    fn state(&self) -> Option<String> {
        Some(self.coordinator.describe("x")?.state)
    }
}

#[test]
fn a_producer_that_runs_out_of_epochs_goes_on_under_a_new_id() {
    for is_timed_out in [false, true] {
        let mut rig = rig(&[]);
        let mut last = rig.init("x", None).unwrap();
        while last.epoch < LAST_EPOCH - 1 {
            last = rig.init("x", Some(last)).unwrap();
        }
        rig.add(last).unwrap();
        if is_timed_out {
            rig.world.elapsed += Duration::from_millis(TIMEOUT_MS as u64);
            rig.write_markers();
        }
        let decision = Decision::commit_if(!is_timed_out);
        let successor = rig.end(last, decision).unwrap();
        assert!(successor.id != last.id && successor.epoch == 0);
        rig.restart();
        assert_eq!(rig.end(last, decision), Ok(successor));
        assert_eq!(rig.add(last), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
        assert_eq!(rig.add(successor), Ok(()));
    }
}

#[test]
fn markers_are_tried_until_all_are_written_and_only_the_latest_report_counts() {
    let mut rig = rig(&[]);
    let producer = rig.init("x", None).unwrap();
    rig.add(producer).unwrap();
    let mut answer = rig.decide(producer, Commit);
    let mut markers = rig.markers_after(0).remove(0);
    assert!(answer.try_recv().is_err());
    let failed = markers.partitions.split_off(1);
    markers.partitions = failed.clone();
    rig.run(|owner, cx| owner.markers_written(cx, markers));
    let next = answer.try_recv().unwrap().unwrap();
    assert_eq!(rig.add(next), Err(ErrorCode::CONCURRENT_TRANSACTIONS));

    let mut stale = rig.markers_after(500).remove(0);
    assert_eq!((std::mem::take(&mut stale.partitions), stale.decision), (failed, Commit));
    rig.restart();
    rig.run(|owner, cx| owner.markers_written(cx, stale));
    assert_eq!(rig.state().unwrap(), "PrepareCommit");
    rig.write_markers();
    assert_eq!(rig.add(next), Ok(()));
}

#[test]
fn a_restart_neither_renews_a_timeout_nor_fences_a_producer_that_asks_again() {
    let mut rig = rig(&[]);
    let first = rig.init("x", None).unwrap();
    let second = rig.init("x", Some(first)).unwrap();
    rig.restart();
    assert_eq!(rig.init("x", Some(first)), Ok(second));
    rig.add(second).unwrap();
    assert_eq!(rig.init("x", Some(first)), Err(ErrorCode::PRODUCER_FENCED));
    assert!(rig.markers_after(6000).is_empty());
    rig.restart();
    assert!(rig.markers_after(3999).is_empty());
    assert_eq!(rig.markers_after(1)[0].decision, Abort);
}

#[test]
fn an_id_expires_once_it_has_been_unused_for_long_enough() {
    let check = ("transaction.remove.expired.transaction.cleanup.interval.ms", "100");
    let mut rig = rig(&[("transactional.id.expiration.ms", "1000"), check]);
    let producer = rig.init("x", None).unwrap();
    rig.add(producer).unwrap();
    rig.markers_after(5000);
    let next = rig.end(producer, Commit).unwrap();
    rig.markers_after(900);
    assert_eq!(rig.state().unwrap(), "CompleteCommit");
    rig.markers_after(100);
    assert_eq!(rig.coordinator.usage(), MemoryUse::default());
    rig.restart();
    assert_eq!(rig.add(next), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
}

#[test]
fn made_up_ids_cannot_fill_memory_or_stop_those_that_are_there() {
    let mut rig = rig(&[("sapwood.transactions.memory.bytes", "1048576")]);
    let producer = rig.init("x", None).unwrap();
    let made_up = |number: u32| format!("job-{}", format!("{number:06}").repeat(30));
    let refusal = (0..10_000).find_map(|number| rig.init(&made_up(number), None).err());
    assert_eq!(refusal, Some(ErrorCode::POLICY_VIOLATION));
    assert!(rig.coordinator.usage().bytes < 1 << 20);
    rig.add(producer).unwrap();
    rig.end(producer, Commit).unwrap();
}

#[test]
fn of_two_commits_the_later_in_the_log_counts_whichever_is_decided_first() {
    let producer = |id| ProducerIdentity { id, epoch: 0 };
    // Producer 0 stands for a commit outside any transaction.
    for (written, decided, expected) in [
        ([1, 2], [(2, Commit), (1, Commit)], 2),
        ([1, 2], [(1, Commit), (2, Commit)], 2),
        ([1, 2], [(2, Abort), (1, Commit)], 1),
        ([1, 0], [(1, Commit), (2, Abort)], 0),
        ([0, 1], [(1, Commit), (2, Abort)], 1),
    ] {
        let mut rig = GroupRig::new(&[]).with_topic("t", 1);
        for id in written {
            let request = commit_of("g", "t", 0, id);
            if id == 0 {
                rig.commit(request);
            } else {
                rig.run(|owner, cx| owner.txn_offset_commit(cx, request, producer(id)));
            }
        }
        for (id, decision) in decided {
            let marker = Marker { producer: producer(id), decision, coordinator_epoch: 0 };
            rig.run(|owner, cx| owner.complete_transaction(cx, marker));
        }
        assert_eq!(rig.committed("g"), [("t".into(), 0, expected)], "{written:?} {decided:?}");
        rig.run(|owner, cx| owner.delete_group(cx, "g"));
        assert_eq!(rig.coordinator.usage(), MemoryUse::default());
    }
}
