//! Transactions over partitions on several shards, with a group's offsets. None is ever partly
//! visible, no aborted record is read as committed, and none is left hanging.

mod history;
mod producer;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use self::history::{FIRST_COMPACTED, History, PARTITIONS};
use self::producer::{Producer, ProducerState};
use super::{Verdict, World, ensure, one_in, pause, pick};
use crate::base::Offset;
use crate::kafka::format::names;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::testing::simulator::{Node, requests};
use crate::tools::repair::VerifyReport;

const TIMEOUT_MS: i32 = 400;
const GROUP: &str = "transactional";
const PRODUCERS: usize = 3;

#[derive(Default)]
pub struct Transactions {
    history: RefCell<History>,
    producers: [RefCell<Option<ProducerState>>; PRODUCERS],
    /// Whether a repair has lost coordinator records, after which no outcome can be checked.
    are_unknown: Cell<bool>,
}

pub fn transactional_id(index: usize) -> String {
    format!("t{index}")
}

impl World {
    /// Runs transactional producers and `read_committed` consumers for ever, unless a fault keeps
    /// them from starting.
    pub async fn run_transactions(&self, node: &Node) -> Verdict {
        if !self.prepare_transactions(node).await? {
            return Ok(());
        }
        let states = self.transactions.producers.iter().enumerate();
        let producers =
            states.map(|(index, state)| Producer { world: self, node, index, state }.run());
        let consumers = (0..PARTITIONS.len()).map(|index| self.consume_committed(node, index));
        let verdict = tokio::try_join!(biased; try_join_all(producers), try_join_all(consumers));
        verdict.map(drop).map_err(|why| format!("transactions: {why}"))
    }

    async fn prepare_transactions(&self, node: &Node) -> Verdict<bool> {
        let topic = |(partition, policy): (usize, &str)| {
            let settings = [
                ("cleanup.policy", policy),
                ("segment.bytes", pick(&["700", "4000", "1000000"])),
                ("segment.ms", pick(&["300", "604800000"])),
                ("retention.ms", "-1"),
                ("delete.retention.ms", "200"),
                ("min.cleanable.dirty.ratio", "0.0"),
                ("file.delete.delay.ms", "0"),
            ];
            requests::new_topic(PARTITIONS[partition].0, 2, &settings)
        };
        let topics = [(0, "delete"), (FIRST_COMPACTED, "compact")].map(topic).into();
        let created = node.call(&CreateTopicsRequest { topics, ..Default::default() }).await.topics;
        let found = node.call(&requests::find_coordinator(TRANSACTION, "t")).await;
        let errors = created.iter().map(|topic| topic.error);
        let errors = errors.filter(|error| *error != ErrorCode::TOPIC_ALREADY_EXISTS);
        let error = errors.chain([found.coordinators[0].error]).find(|error| error.is_error());
        self.has_worked("preparing for transactions", error.unwrap_or_default())
    }

    async fn consume_committed(&self, node: &Node, partition: usize) -> Verdict {
        let mut next = Offset(0);
        loop {
            pause(100).await;
            let from = if one_in(4) { Offset(fastrand::i64(0..=next.0)) } else { next };
            let read = self.read_committed(node, partition, from, fastrand::i32(0..3000)).await?;
            next = read.map_or(next, |(after, _)| after);
        }
    }

    /// Fetches once, and checks what comes back. Returns the offset after it too, or `None` after
    /// an excused failure.
    async fn read_committed(
        &self,
        node: &Node,
        partition: usize,
        offset: Offset,
        max_bytes: i32,
    ) -> Verdict<Option<(Offset, FetchedPartition)>> {
        let (name, index) = PARTITIONS[partition];
        let Some(id) = node.catalog().topic(name).map(|topic| topic.id) else { return Ok(None) };
        let request = requests::fetch(id, index, offset, max_bytes);
        let request = FetchRequest { isolation_level: READ_COMMITTED, max_wait_ms: 20, ..request };
        let fetched = node.call(&request).await.topics.remove(0).partitions.remove(0);
        if !self.has_worked("Fetch", fetched.error)? {
            return Ok(None);
        }
        let next = self.transactions.history.borrow_mut().check_read(partition, offset, &fetched);
        Ok(Some((next.map_err(|why| format!("{name}-{index} from {offset}: {why}"))?, fetched)))
    }

    /// Checks the offset that a producer commits in its transactions. It must have none open.
    async fn check_offset_in_transaction(&self, node: &Node, producer: usize) -> Verdict {
        let (name, index) = PARTITIONS[producer];
        let request = requests::offset_fetch(GROUP, name, index);
        let request = OffsetFetchRequest { require_stable: true, ..request };
        let answer = node.call(&request).await.groups.remove(0);
        if !self.has_worked("OffsetFetch", answer.error)? {
            return Ok(());
        }
        let CommittedPartition { error, offset, .. } = answer.topics[0].partitions[0];
        ensure(!error.is_error(), "an offset is pending without a transaction")?;
        self.transactions.history.borrow_mut().check_commit(producer, offset)
    }

    /// Lets every transaction end, and reads all that they have left.
    pub async fn check_transactions(&self, node: &Node) -> Verdict {
        if !self.has_transactions || self.transactions.are_unknown.get() {
            return Ok(());
        }
        sleep(Duration::from_millis(TIMEOUT_MS as u64 + 1000)).await;
        let checked = async {
            for partition in 0..PARTITIONS.len() {
                let mut from = Offset(0);
                while let Some((next, fetched)) =
                    self.read_committed(node, partition, from, 1 << 20).await?
                {
                    let are_ended = fetched.last_stable_offset == fetched.high_watermark;
                    let is_excused = self.faults.get().excuses_anything();
                    ensure(are_ended || is_excused, "a transaction is left hanging")?;
                    if next >= fetched.last_stable_offset {
                        break;
                    }
                    from = next;
                }
            }
            let checks = (0..PRODUCERS).map(|index| self.check_offset_in_transaction(node, index));
            try_join_all(checks).await
        };
        checked.await.map(drop).map_err(|why| format!("transactions: {why}"))
    }

    /// Tells the model what a repair loses. A repair may abort a partition's open transactions if
    /// it says so, and must never commit one.
    pub fn note_transaction_losses(&self, report: &VerifyReport) {
        for loss in &report.losses {
            let is_hit = |&(name, index): &_| names::partition_dir(name, index) == loss.partition;
            match PARTITIONS.iter().position(is_hit) {
                Some(partition) => {
                    let is_exact = !loss.aborts_open_transactions;
                    let offsets =
                        if is_exact { loss.offsets.clone() } else { Offset(0)..Offset::MAX };
                    self.transactions.history.borrow_mut().declared_lost.push((partition, offsets));
                }
                None if !loss.partition.starts_with("__") => {}
                None => self.transactions.are_unknown.set(true),
            }
        }
    }
}
