//! What partitions know of their producers. A transaction *hangs* if a partition has it open and
//! no coordinator will ever end it there.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use super::Admin;
use super::leaders::Led;
use crate::base::Offset;
use crate::base::config::Endpoint;
use crate::client::brokers::Brokers;
use crate::client::{ClientError, Result};
use crate::kafka::protocol::messages::metadata::TopicMetadata;
use crate::kafka::protocol::messages::partitions::TopicPartitions;
use crate::kafka::protocol::messages::transactions::*;

/// A partition may have thousands of producers, so this bounds the size of a response.
const PARTITIONS_PER_DESCRIBE: usize = 500;

/// By topic and partition.
type Producers = BTreeMap<(String, i32), Vec<DescribedProducer>>;

/// One producer's state in one partition.
pub struct PartitionProducer {
    pub topic: String,
    pub partition: i32,
    pub state: DescribedProducer,
}

impl PartitionProducer {
    /// The first offset of its open transaction, if it has one.
    pub fn open_from(&self) -> Option<Offset> {
        Some(self.state.open_from).filter(|offset| offset.0 >= 0)
    }

    /// Tells this transaction from any other, also of the same producer.
    fn transaction(&self) -> Option<(&str, i32, Offset)> {
        Some((&self.topic, self.partition, self.open_from()?))
    }
}

impl Admin {
    /// Returns the producers of these topics' partitions, in order of partition and id, and the
    /// reasons why some are missing.
    pub async fn describe_producers(
        &mut self,
        topics: &[TopicMetadata],
    ) -> (Vec<PartitionProducer>, Vec<ClientError>) {
        let mut found = Producers::new();
        let ask = async |brokers: &mut Brokers, broker: &Endpoint, led: &Led| {
            add_producers(brokers, broker, led, &mut found).await
        };
        let errors = self.ask_leaders(topics, ask).await;
        let mut all = Vec::new();
        for ((topic, partition), mut producers) in found {
            producers.sort_unstable_by_key(|producer| producer.id);
            let placed = |state| PartitionProducer { topic: topic.clone(), partition, state };
            all.extend(producers.into_iter().map(placed));
        }
        (all, errors)
    }

    /// Returns the hanging transactions in these topics' partitions, and the reasons why some may
    /// be missing. If a coordinator does not answer, none can be told to hang.
    pub async fn find_hanging(
        &mut self,
        topics: &[TopicMetadata],
    ) -> (Vec<PartitionProducer>, Vec<ClientError>) {
        let (mut open, mut errors) = self.describe_producers(topics).await;
        open.retain(|producer| producer.open_from().is_some());
        match self.coordinated(&open).await {
            Ok(ids) => {
                let mut ids = ids.into_iter();
                open.retain(|_| ids.next().flatten().is_none());
            }
            Err(more) => {
                errors.extend(more);
                open.clear();
            }
        }
        // A transaction may have ended between the two questions. A coordinator forgets a partition
        // only after it has the marker, so one that is still open now does hang.
        let (now, more) = self.describe_producers(&with_only(topics, &open)).await;
        errors.extend(more);
        let still_open = BTreeSet::from_iter(now.iter().map(PartitionProducer::transaction));
        open.retain(|producer| still_open.contains(&producer.transaction()));
        (open, errors)
    }

    /// For each of these open transactions, the transactional id under which a coordinator will end
    /// it, if one will.
    pub async fn coordinated(
        &mut self,
        open: &[PartitionProducer],
    ) -> Result<Vec<Option<String>>, Vec<ClientError>> {
        if open.is_empty() {
            return Ok(Vec::new());
        }
        let producer_ids = BTreeSet::from_iter(open.iter().map(|producer| producer.state.id));
        let (known, errors) =
            self.list_transactions(Vec::new(), Vec::from_iter(producer_ids)).await;
        if !errors.is_empty() {
            return Err(errors);
        }
        let mut ids = BTreeMap::new();
        for (id, transaction) in &known {
            let producer_id = transaction.described.producer_id;
            ids.extend(transaction.partitions().map(|partition| ((producer_id, partition), id)));
        }
        let id_of = |PartitionProducer { topic, partition, state }: &PartitionProducer| {
            ids.get(&(state.id, (topic.as_str(), *partition))).map(|id| id.to_string())
        };
        let ids = Vec::from_iter(open.iter().map(id_of));
        if ids.contains(&None) {
            self.check_sees_all_transactions().await.map_err(|error| vec![error])?;
        }
        Ok(ids)
    }

    /// Aborts a producer's open transaction in one partition, which is all that `topic` has.
    /// Returns whether it was still open.
    pub async fn abort_transaction(
        &mut self,
        topic: &TopicMetadata,
        open: &DescribedProducer,
    ) -> Result<bool, Vec<ClientError>> {
        let mut was_open = false;
        let ask = async |brokers: &mut Brokers, broker: &Endpoint, led: &Led| {
            // A marker ends whichever transaction its producer has open. This one may have ended
            // since, by itself or by an attempt whose answer was lost, so each attempt looks again.
            let mut found = Producers::new();
            add_producers(brokers, broker, led, &mut found).await?;
            let is_same =
                |now: &DescribedProducer| now.id == open.id && now.open_from == open.open_from;
            let Some(producer) = found.into_values().flatten().find(is_same) else { return Ok(()) };
            was_open = true;
            let marker = MarkerToWrite {
                producer_id: producer.id,
                producer_epoch: producer.epoch as i16,
                topics: led.topics.clone(),
                // A producer that has never had a marker has none, and the first is 0.
                coordinator_epoch: producer.coordinator_epoch.max(0),
                is_committed: false,
                ..Default::default()
            };
            let request = WriteTxnMarkersRequest { markers: vec![marker] };
            let written = brokers.call(broker, &request).await?.markers.into_iter();
            let answers = written.flat_map(|marker| marker.topics);
            let subject = || format!("the transaction of producer {}", producer.id);
            let answer = answers.flat_map(|topic| topic.partitions).next();
            let answer = answer.ok_or_else(|| ClientError::Unanswered(subject()))?;
            ClientError::check(answer.error, None, subject)
        };
        let errors = self.ask_leaders(slice::from_ref(topic), ask).await;
        if errors.is_empty() { Ok(was_open) } else { Err(errors) }
    }
}

/// Adds the producers of the partitions that one broker leads to `found`.
async fn add_producers(
    brokers: &mut Brokers,
    broker: &Endpoint,
    led: &Led,
    found: &mut Producers,
) -> Result<()> {
    let mut result = Ok(());
    for topics in in_requests(&led.topics) {
        let response = brokers.call(broker, &DescribeProducersRequest { topics }).await?;
        for TopicProducers { name, partitions } in response.topics {
            for PartitionProducers { index, error, error_message, producers } in partitions {
                let subject = || format!("partition {index} of {name:?}");
                result = result.and(ClientError::check(error, error_message, subject));
                found.insert((name.clone(), index), producers);
            }
        }
    }
    result
}

/// The topics, with only the partitions that these producers are in.
fn with_only(topics: &[TopicMetadata], producers: &[PartitionProducer]) -> Vec<TopicMetadata> {
    let wanted = producers.iter().map(|producer| (Some(&*producer.topic), producer.partition));
    let wanted = BTreeSet::from_iter(wanted);
    let mut topics = topics.to_vec();
    topics.retain_mut(|TopicMetadata { name, partitions, .. }| {
        partitions.retain(|partition| wanted.contains(&(name.as_deref(), partition.index)));
        !partitions.is_empty()
    });
    topics
}

/// Splits partitions into the topics of several requests.
fn in_requests(topics: &[TopicPartitions]) -> Vec<Vec<TopicPartitions>> {
    let mut requests: Vec<Vec<TopicPartitions>> = Vec::new();
    let mut room = 0;
    for TopicPartitions { name, partitions } in topics {
        for some in partitions.chunks(PARTITIONS_PER_DESCRIBE) {
            if some.len() > room {
                requests.push(Vec::new());
                room = PARTITIONS_PER_DESCRIBE;
            }
            room -= some.len();
            let topic = TopicPartitions { name: name.clone(), partitions: some.into() };
            requests.last_mut().expect("there is one with room").push(topic);
        }
    }
    requests
}
