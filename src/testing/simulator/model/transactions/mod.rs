//! Transactions over partitions on several shards, with a group's offsets. None is ever partly
//! visible, no aborted record is read as committed, and none is left hanging.

mod book;
mod producer;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use self::book::{Book, FIRST_COMPACTED, PARTITIONS};
use self::producer::{Producer, State};
use super::{Verdict, World, ensure, one_in, pause, pick};
use crate::base::Offset;
use crate::kafka::format::names;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::commits::*;
use crate::kafka::protocol::messages::coordinator::FindCoordinatorRequest;
use crate::kafka::protocol::messages::fetch::*;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::messages::topics::*;
use crate::testing::simulator::Node;
use crate::tools::repair::Report;

const TIMEOUT_MS: i32 = 400;
const GROUP: &str = "transactional";
const PRODUCERS: usize = 3;

#[derive(Default)]
pub struct Transactions {
    book: RefCell<Book>,
    producers: [RefCell<Option<State>>; PRODUCERS],
    /// A repair has lost what may have decided one.
    are_spoilt: Cell<bool>,
}

pub fn transactional_id(index: usize) -> String {
    format!("t{index}")
}

impl World {
    /// For ever, unless the disk keeps it from starting.
    pub async fn run_transactions(&self, node: &Node) -> Verdict {
        if !self.prepare_transactions(node).await? {
            return Ok(());
        }
        let states = self.transactions.producers.iter().enumerate();
        let producing = try_join_all(
            states.map(|(index, state)| Producer { world: self, node, index, state }.run()),
        );
        let consuming =
            try_join_all((0..PARTITIONS.len()).map(|it| self.consume_committed(node, it)));
        tokio::try_join!(biased; producing, consuming)
            .map(drop)
            .map_err(|why| format!("transactions: {why}"))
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
            let configs = settings
                .map(|(name, it)| NewTopicConfig { name: name.into(), value: Some(it.into()) });
            let name = PARTITIONS[partition].0.into();
            NewTopic {
                name,
                partitions: 2,
                replication_factor: 1,
                configs: configs.into(),
                ..Default::default()
            }
        };
        let topics = [(0, "delete"), (FIRST_COMPACTED, "compact")].map(topic).into();
        let created = node.call(&CreateTopicsRequest { topics, ..Default::default() }).await.topics;
        let found = node
            .call(&FindCoordinatorRequest {
                key_type: 1,
                keys: vec!["t".into()],
                ..Default::default()
            })
            .await;
        let errors =
            created.iter().map(|it| it.error).filter(|it| *it != ErrorCode::TOPIC_ALREADY_EXISTS);
        let error = errors.chain([found.coordinators[0].error]).find(|it| it.is_error());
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

    /// Gives the offset after what it has read, unless the broker has an excuse.
    async fn read_committed(
        &self,
        node: &Node,
        partition: usize,
        offset: Offset,
        max_bytes: i32,
    ) -> Verdict<Option<(Offset, FetchedPartition)>> {
        let (name, index) = PARTITIONS[partition];
        let Some(id) = node.catalog().topic(name).map(|topic| topic.id) else { return Ok(None) };
        let partitions = vec![FetchPartition { index, offset, max_bytes, ..Default::default() }];
        let topics = vec![FetchTopic { id, partitions, ..Default::default() }];
        let request = FetchRequest {
            isolation_level: READ_COMMITTED,
            max_wait_ms: 20,
            min_bytes: 1,
            topics,
            ..Default::default()
        };
        let fetched = node.call(&request).await.topics.remove(0).partitions.remove(0);
        if !self.has_worked("Fetch", fetched.error)? {
            return Ok(None);
        }
        let next = self.transactions.book.borrow_mut().check_read(partition, offset, &fetched);
        Ok(Some((next.map_err(|why| format!("{name}-{index} from {offset}: {why}"))?, fetched)))
    }

    /// The producer has no transaction open.
    async fn check_offset_in_transaction(&self, node: &Node, producer: usize) -> Verdict {
        let (name, index) = PARTITIONS[producer];
        let topics = Some(vec![TopicPartitions { name: name.into(), partitions: vec![index] }]);
        let groups = vec![CommitsQuery { group: GROUP.into(), topics, ..Default::default() }];
        let request = OffsetFetchRequest { groups, require_stable: true, ..Default::default() };
        let answer = node.call(&request).await.groups.remove(0);
        if !self.has_worked("OffsetFetch", answer.error)? {
            return Ok(());
        }
        let CommittedPartition { error, offset, .. } = answer.topics[0].partitions[0];
        ensure(!error.is_error(), "an offset is pending without a transaction")?;
        self.transactions.book.borrow_mut().check_commit(producer, offset)
    }

    /// Lets every transaction end, and reads all that they have left.
    pub async fn check_transactions(&self, node: &Node) -> Verdict {
        if !self.has_transactions || self.transactions.are_spoilt.get() {
            return Ok(());
        }
        sleep(Duration::from_millis(TIMEOUT_MS as u64 + 1000)).await;
        let checked = async {
            for partition in 0..PARTITIONS.len() {
                let mut from = Offset(0);
                while let Some((next, fetched)) =
                    self.read_committed(node, partition, from, 1 << 20).await?
                {
                    let is_settled = fetched.last_stable_offset == fetched.high_watermark;
                    ensure(
                        is_settled || self.weather.get().excuses_anything(),
                        "one is left hanging",
                    )?;
                    if next >= fetched.last_stable_offset {
                        break;
                    }
                    from = next;
                }
            }
            try_join_all((0..PRODUCERS).map(|it| self.check_offset_in_transaction(node, it))).await
        };
        checked.await.map(drop).map_err(|why| format!("transactions: {why}"))
    }

    /// A repair may abort the transactions of a partition if it says so, and never commits one.
    pub fn forfeit_transactions(&self, report: &Report) {
        for loss in &report.losses {
            match PARTITIONS
                .iter()
                .position(|(name, it)| names::partition_dir(name, *it) == loss.partition)
            {
                Some(partition) => {
                    let is_exact = !loss.aborts_open_transactions;
                    let offsets =
                        if is_exact { loss.offsets.clone() } else { Offset(0)..Offset::MAX };
                    self.transactions.book.borrow_mut().forfeited.push((partition, offsets));
                }
                None if !loss.partition.starts_with("__") => {}
                None => self.transactions.are_spoilt.set(true),
            }
        }
    }
}
