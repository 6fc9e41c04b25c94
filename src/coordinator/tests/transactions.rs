//! What a transaction coordinator does at its limits, and when markers or the broker fail.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::rig::{Rig, World, commit_of};
use crate::base::Timestamp;
use crate::coordinator::transactions::{self, Answer, Claim, LAST_EPOCH, Protocol, Verdict};
use crate::coordinator::{CoordinatorContext, Reply, Room, Transactions};
use crate::kafka::format::record;
use crate::kafka::format::transaction::Decision::{self, Abort, Commit};
use crate::kafka::format::transaction::{Identity, Marker};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::partitions::TopicPartitions;

const TIMEOUT_MS: i32 = 10_000;

struct Desk {
    world: World,
    transactions: Transactions,
    log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    spare_id: i64,
}

impl Desk {
    fn new(settings: &[(&str, &str)]) -> Self {
        let Rig { mut world, .. } = Rig::new(settings);
        world.create_topic("t", 2);
        Self { transactions: load(&world, &[]), world, log: Vec::new(), spare_id: 0 }
    }

    fn run<T>(&mut self, job: impl FnOnce(&mut Transactions, CoordinatorContext<'_>) -> T) -> T {
        let room =
            Room::of(self.world.config.transactions.memory_bytes, self.transactions.usage().1);
        let scene = CoordinatorContext { room, ..self.world.scene((0, 0)) };
        self.transactions.catch_up(scene);
        let outcome = job(&mut self.transactions, scene);
        while let Some(mut round) = self.transactions.outbox.next_round() {
            for batch in round.take_batches(Timestamp(0)) {
                let records = record::iter(&batch.records);
                self.log
                    .extend(records.map(|it| (it.key.unwrap().into(), it.value.map(Vec::from))));
            }
            round.release();
        }
        outcome
    }

    fn verdicts_after(&mut self, millis: u64) -> Vec<Verdict> {
        self.world.elapsed += Duration::from_millis(millis);
        self.run(|it, _| it.take_verdicts())
    }

    /// Every marker that it calls for is written.
    fn ask(
        &mut self,
        job: impl FnOnce(&mut Transactions, CoordinatorContext<'_>, Reply<Answer>),
    ) -> Answer {
        let (reply, mut answer) = oneshot::channel();
        self.run(|it, scene| job(it, scene, reply));
        self.write_markers();
        answer.try_recv().unwrap()
    }

    fn write_markers(&mut self) {
        for mut verdict in self.verdicts_after(0) {
            verdict.targets.clear();
            self.run(|it, scene| it.marked(scene, verdict));
        }
    }

    fn init(&mut self, id: &str, holder: Option<Identity>) -> Answer {
        self.spare_id += 1;
        let terms = (TIMEOUT_MS, self.spare_id);
        self.ask(|it, scene, reply| it.init(scene, (id, holder), terms, reply))
    }

    fn add(&mut self, producer: Identity) -> Result<(), ErrorCode> {
        let topics = vec![TopicPartitions { name: "t".into(), partitions: vec![0, 1] }];
        let claim =
            Claim { id: "x".into(), producer, topics, protocol: Protocol::V2, may_add: true };
        self.run(|it, scene| it.admit(scene, &claim)).map(drop)
    }

    fn end(&mut self, producer: Identity, decision: Decision) -> Answer {
        self.spare_id += 1;
        let wish = ((decision, Protocol::V2), Some(self.spare_id));
        self.ask(|it, scene, reply| it.end(scene, ("x", producer), wish, reply))
    }

    fn restart(&mut self) {
        self.transactions = load(&self.world, &self.log);
    }

    fn state(&self) -> Option<String> {
        self.transactions.describe("x").map(|it| it.state)
    }
}

fn load(world: &World, log: &[(Vec<u8>, Option<Vec<u8>>)]) -> Transactions {
    let mut loader = transactions::Loader::default();
    log.iter().for_each(|(key, value)| loader.replay(key, value.as_deref()).unwrap());
    Transactions::load(
        loader,
        world.scene((0, 0)),
        (world.config.transactions, Arc::default()),
        fastrand::Rng::new(),
    )
}

#[test]
fn a_producer_that_runs_out_of_epochs_goes_on_under_a_new_id() {
    for is_timed_out in [false, true] {
        let mut desk = Desk::new(&[]);
        let mut last = desk.init("x", None).unwrap();
        while last.epoch < LAST_EPOCH - 1 {
            last = desk.init("x", Some(last)).unwrap();
        }
        desk.add(last).unwrap();
        if is_timed_out {
            desk.world.elapsed += Duration::from_millis(TIMEOUT_MS as u64);
            desk.write_markers();
        }
        let decision = Decision::commit_if(!is_timed_out);
        let successor = desk.end(last, decision).unwrap();
        assert!(successor.id != last.id && successor.epoch == 0);
        desk.restart();
        assert_eq!(desk.end(last, decision), Ok(successor));
        assert_eq!(desk.add(last), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
        assert_eq!(desk.add(successor), Ok(()));
    }
}

#[test]
fn markers_are_tried_until_all_are_written_and_only_the_latest_report_counts() {
    let mut desk = Desk::new(&[]);
    let producer = desk.init("x", None).unwrap();
    desk.add(producer).unwrap();
    let (reply, mut answer) = oneshot::channel();
    desk.run(|it, scene| it.end(scene, ("x", producer), ((Commit, Protocol::V2), None), reply));
    let mut verdict = desk.verdicts_after(0).remove(0);
    assert!(answer.try_recv().is_err());
    let failed = verdict.targets.split_off(1);
    verdict.targets = failed.clone();
    desk.run(|it, scene| it.marked(scene, verdict));
    let next = answer.try_recv().unwrap().unwrap();
    assert_eq!(desk.add(next), Err(ErrorCode::CONCURRENT_TRANSACTIONS));

    let mut stale = desk.verdicts_after(500).remove(0);
    assert_eq!((std::mem::take(&mut stale.targets), stale.decision), (failed, Commit));
    desk.restart();
    desk.run(|it, scene| it.marked(scene, stale));
    assert_eq!(desk.state().unwrap(), "PrepareCommit");
    desk.write_markers();
    assert_eq!(desk.add(next), Ok(()));
}

#[test]
fn a_restart_neither_renews_a_timeout_nor_fences_a_producer_that_asks_again() {
    let mut desk = Desk::new(&[]);
    let first = desk.init("x", None).unwrap();
    let second = desk.init("x", Some(first)).unwrap();
    desk.restart();
    assert_eq!(desk.init("x", Some(first)), Ok(second));
    desk.add(second).unwrap();
    assert_eq!(desk.init("x", Some(first)), Err(ErrorCode::PRODUCER_FENCED));
    assert!(desk.verdicts_after(6000).is_empty());
    desk.restart();
    assert!(desk.verdicts_after(3999).is_empty());
    assert_eq!(desk.verdicts_after(1)[0].decision, Abort);
}

#[test]
fn an_id_expires_once_it_has_been_unused_for_long_enough() {
    let check = ("transaction.remove.expired.transaction.cleanup.interval.ms", "100");
    let mut desk = Desk::new(&[("transactional.id.expiration.ms", "1000"), check]);
    let producer = desk.init("x", None).unwrap();
    desk.add(producer).unwrap();
    desk.verdicts_after(5000);
    let next = desk.end(producer, Commit).unwrap();
    desk.verdicts_after(900);
    assert_eq!(desk.state().unwrap(), "CompleteCommit");
    desk.verdicts_after(100);
    assert_eq!(desk.transactions.usage(), (0, 0));
    desk.restart();
    assert_eq!(desk.add(next), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
}

#[test]
fn made_up_ids_cannot_fill_memory_or_stop_those_that_are_there() {
    let mut desk = Desk::new(&[("sapwood.transactions.memory.bytes", "1048576")]);
    let producer = desk.init("x", None).unwrap();
    let refusal = (0..10_000).find_map(|number| desk.init(&number.to_string(), None).err());
    assert_eq!(refusal, Some(ErrorCode::POLICY_VIOLATION));
    desk.add(producer).unwrap();
    desk.end(producer, Commit).unwrap();
}

#[test]
fn of_two_commits_the_later_in_the_log_counts_whichever_is_decided_first() {
    // Producer 0 stands for a commit outside any transaction.
    for (written, decided, expected) in [
        ([1, 2], [(2, Commit), (1, Commit)], 2),
        ([1, 2], [(1, Commit), (2, Commit)], 2),
        ([1, 2], [(2, Abort), (1, Commit)], 1),
        ([1, 0], [(1, Commit), (2, Abort)], 0),
        ([0, 1], [(1, Commit), (2, Abort)], 1),
    ] {
        let mut rig = Rig::new(&[]);
        rig.world.create_topic("t", 1);
        for id in written {
            let request = commit_of("g", "t", 0, id);
            match id {
                0 => drop(rig.commit(request)),
                _ => drop(rig.run(|it, scene| {
                    it.commit_in_transaction(scene, request, Identity { id, epoch: 0 })
                })),
            }
        }
        for (id, decision) in decided {
            let marker =
                Marker { producer: Identity { id, epoch: 0 }, decision, coordinator_epoch: 0 };
            rig.run(|it, scene| it.end_transaction(scene, marker));
        }
        assert_eq!(rig.committed("g"), [("t".into(), 0, expected)], "{written:?} {decided:?}");
        rig.run(|it, scene| it.delete(scene, "g"));
        assert_eq!(rig.groups.usage(), (0, 0));
    }
}
