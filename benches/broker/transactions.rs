//! Small transactions beside Kafka's, from many producers and from one.
//!
//! They speak transactions v2, as Kafka's Java client does: one Produce, then EndTxn.

use std::path::Path;
use std::time::{Duration, Instant};

use sapwood::unstable::messages::find_coordinator::FindCoordinatorRequest;
use sapwood::unstable::messages::produce::*;
use sapwood::unstable::messages::transactions::*;
use sapwood::unstable::{Batch, Codec, Connection, ErrorCode, Producer, Record};

use crate::Result;
use crate::closed_loop::{self, Rate};
use crate::daemon::Daemon;
use crate::groups::Scale;
use crate::kafka::Kafka;
use crate::session::{self, until};

const TOPIC: &str = "bench";
const PARTITIONS: i32 = 16;
const PRODUCERS: usize = 50;
/// Each transaction writes one record to each of this many partitions.
const PARTITIONS_IN_EACH: i32 = 2;
const VALUE: [u8; 1024] = [7; 1024];
/// Kafka answers EndTxn before it has written the markers, and makes a Produce that comes too soon
/// after wait 20 ms. This is the least that it can be told to.
const NO_BACKOFF: &str = "add.partitions.to.txn.retry.backoff.ms=1";

struct Client {
    connection: Connection,
    id: String,
    producer: Producer,
    committed: i64,
}

pub fn run(scratch: &Path, turn: Duration, scale: Scale) -> Result<()> {
    session::runtime()?.block_on(async {
        let kafka = Kafka::start(scratch, &[])?;
        let tuned = Kafka::start(scratch, &[NO_BACKOFF])?;
        let daemon = Daemon::start(scratch, &[])?;
        let mut brokers = Vec::new();
        for (name, address) in [
            ("Kafka", &kafka.address),
            ("Kafka, no backoff", &tuned.address),
            ("sapwood", &daemon.address),
        ] {
            let mut clients = prepare(address).await?;
            commit_for(&mut clients, scale.warm_up).await?;
            brokers.push((name, clients));
        }
        for count in [PRODUCERS, 1] {
            let mut turns = Vec::from_iter(brokers.iter().map(|(name, _)| (*name, Vec::new())));
            for _ in 0..scale.turns {
                for ((_, clients), (_, rates)) in brokers.iter_mut().zip(&mut turns) {
                    rates.push(commit_for(&mut clients[..count], turn).await?);
                    verify(clients).await?;
                }
            }
            closed_loop::print(&format!("producers: {count}"), &turns);
        }
        Ok(())
    })
}

async fn prepare(address: &str) -> Result<Vec<Client>> {
    let mut clients = Vec::new();
    for number in 0..PRODUCERS {
        let mut connection = session::connect(address).await?;
        let id = format!("producer-{number}");
        if number == 0 {
            session::create(&mut connection, TOPIC, PARTITIONS, &[]).await?;
            session::ends(&mut connection, TOPIC, PARTITIONS).await?;
        }
        let find =
            FindCoordinatorRequest { key_type: 1, keys: vec![id.clone()], ..Default::default() };
        let init = InitProducerIdRequest {
            transactional_id: Some(id.clone()),
            transaction_timeout_ms: 60_000,
            ..Default::default()
        };
        let given = until("a producer id", async || {
            connection.call(&find).await?;
            Ok(Some(connection.call(&init).await?).filter(|response| !response.error.is_error()))
        });
        let given = given.await?;
        let producer =
            Producer { id: given.producer_id, epoch: given.producer_epoch, base_sequence: 0 };
        clients.push(Client { connection, id, producer, committed: 0 });
    }
    Ok(clients)
}

async fn commit_for(clients: &mut [Client], span: Duration) -> Result<Rate> {
    let until = Instant::now() + span;
    closed_loop::run(
        clients.iter_mut(),
        |_| Instant::now() < until,
        async |client| client.transact().await,
    )
    .await
}

/// Every transaction must have left a record and a marker in each of its partitions, and no more.
async fn verify(clients: &mut [Client]) -> Result<()> {
    let expected = 2
        * i64::from(PARTITIONS_IN_EACH)
        * clients.iter().map(|client| client.committed).sum::<i64>();
    let found = until("the markers", async || {
        let ends = session::ends(&mut clients[0].connection, TOPIC, PARTITIONS).await?;
        Ok(Some(ends.iter().sum::<i64>()).filter(|found| *found >= expected))
    });
    if found.await? == expected {
        Ok(())
    } else {
        Err("the logs hold more than was written".into())
    }
}

impl Client {
    async fn transact(&mut self) -> Result<()> {
        let record = [Record::new(0, None, Some(&VALUE))];
        let batch = Batch::build(&record, session::now(), Codec::None, self.producer)
            .in_transaction()
            .to_bytes();
        let first = fastrand::i32(0..PARTITIONS);
        let partitions = (first..first + PARTITIONS_IN_EACH).map(|index| ProducePartition {
            index: index % PARTITIONS,
            records: Some(batch.clone()),
        });
        let topics = vec![ProduceTopic {
            name: TOPIC.into(),
            partitions: partitions.collect(),
            ..Default::default()
        }];
        let write = ProduceRequest {
            transactional_id: Some(self.id.clone()),
            acks: -1,
            timeout_ms: 30_000,
            topics,
        };
        loop {
            let response = self.connection.call(&write).await?;
            if response.topics[0]
                .partitions
                .iter()
                .all(|partition| partition.error != ErrorCode::CONCURRENT_TRANSACTIONS)
            {
                break session::check(&response)?;
            }
        }
        let Producer { id: producer_id, epoch: producer_epoch, .. } = self.producer;
        let end = EndTxnRequest {
            transactional_id: self.id.clone(),
            producer_id,
            producer_epoch,
            is_committed: true,
        };
        let ended = self.connection.call(&end).await?;
        if ended.error.is_error() {
            return Err(format!("EndTxn failed with {}", ended.error).into());
        }
        (self.producer.id, self.producer.epoch) = (ended.producer_id, ended.producer_epoch);
        self.committed += 1;
        Ok(())
    }
}
