//! An idempotent producer for one topic: a retry never repeats or reorders a record.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::leaders::Leaders;
use super::{ClientError, Cluster, Result};
use crate::base::clock::{Clock, SystemClock};
use crate::kafka::format::batch::{self, Batch, advance_sequence};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::record::Record;
use crate::kafka::protocol::messages::produce::*;
use crate::kafka::protocol::messages::transactions::InitProducerIdRequest;

/// `acks=all`.
const ALL_REPLICAS: i16 = -1;
const TIMEOUT_MS: i32 = 20_000;
const MURMUR2_SEED: u32 = 0x9747_b28c;

pub struct Message {
    pub key: Option<Bytes>,
    pub value: Bytes,
}

pub struct Producer {
    leaders: Leaders,
    codec: Codec,
    /// The partition for every message, if the caller chose one.
    partition: Option<i32>,
    /// The partition for messages without a key. It moves to the next with each call of `produce`.
    sticky: i32,
    id: i64,
    epoch: i16,
    /// The next sequence number of each partition.
    sequences: BTreeMap<i32, i32>,
}

impl Producer {
    /// Finds the topic's leaders and gets a producer id. A missing topic is created, if the broker
    /// allows that.
    pub async fn connect(
        cluster: Cluster,
        topic: String,
        partition: Option<i32>,
        codec: Codec,
    ) -> Result<Self> {
        let mut leaders = Leaders::find(cluster, topic, true).await?;
        partition.map_or(Ok(()), |index| leaders.check_partition(index))?;
        let init_producer_id = leaders.retry(async |leaders| {
            let answer = leaders.brokers.call_any(&InitProducerIdRequest::default()).await?;
            ClientError::check(answer.error, None, || "a producer id".into())?;
            Ok((answer.producer_id, answer.producer_epoch))
        });
        let (id, epoch) = init_producer_id.await?;
        let sticky = fastrand::i32(0..leaders.partition_count());
        Ok(Self { leaders, codec, partition, sticky, id, epoch, sequences: BTreeMap::new() })
    }

    /// Sends one batch to each partition concerned, and returns once all are acknowledged.
    pub async fn produce(&mut self, messages: &[Message]) -> Result<()> {
        let mut unsent = self.batches(messages);
        let attempt = async |leaders: &mut Leaders| {
            let mut result = Ok(());
            for (broker, indexes) in leaders.by_leader(unsent.keys().copied()) {
                let batch = |index| Some((index, unsent.get(&index)?.clone()));
                let request =
                    produce_request(&leaders.topic, indexes.into_iter().filter_map(batch));
                let response = leaders.brokers.call(&broker, &request).await?;
                for answer in response.topics.into_iter().flat_map(|topic| topic.partitions) {
                    let subject = || format!("partition {}", answer.index);
                    match ClientError::check(answer.error, answer.error_message, subject) {
                        Ok(()) => drop(unsent.remove(&answer.index)),
                        refused => result = refused,
                    }
                }
            }
            result
        };
        self.leaders.retry(attempt).await
    }

    /// Partitions the messages, and encodes one batch for each partition. A retry sends the same
    /// bytes, with the same sequence numbers, so the broker can drop a duplicate.
    fn batches(&mut self, messages: &[Message]) -> BTreeMap<i32, Bytes> {
        let count = self.leaders.partition_count();
        self.sticky = (self.sticky + 1) % count;
        let mut records = BTreeMap::<i32, Vec<Record<'_>>>::new();
        for Message { key, value } in messages {
            let by_key = || key.as_ref().map(|key| partition_of(key, count));
            let batch =
                records.entry(self.partition.or_else(by_key).unwrap_or(self.sticky)).or_default();
            batch.push(Record::new(batch.len() as i32, key.as_deref(), Some(value)));
        }
        let encode = |(index, records): (i32, Vec<Record<'_>>)| {
            let next = self.sequences.entry(index).or_default();
            let producer = batch::Producer { id: self.id, epoch: self.epoch, base_sequence: *next };
            *next = advance_sequence(*next, records.len() as i32);
            (index, Batch::build(&records, SystemClock.now(), self.codec, producer).to_bytes())
        };
        records.into_iter().map(encode).collect()
    }
}

/// A Produce with `acks=all`, and one batch for each of some partitions.
pub fn produce_request(topic: &str, batches: impl Iterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partitions = batches.map(|(index, batch)| ProducePartition { index, records: Some(batch) });
    let topics = vec![ProduceTopic {
        name: topic.into(),
        partitions: partitions.collect(),
        ..Default::default()
    }];
    ProduceRequest { transactional_id: None, acks: ALL_REPLICAS, timeout_ms: TIMEOUT_MS, topics }
}

/// The partition that Kafka's Java client gives a key, so that a key's records stay together
/// whichever client writes them.
fn partition_of(key: &[u8], partitions: i32) -> i32 {
    (murmur2::murmur2(key, MURMUR2_SEED) as i32 & i32::MAX) % partitions
}
