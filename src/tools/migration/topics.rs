//! Finding the topics of a Kafka node, and checking that the node has all of their partitions.

use std::collections::BTreeMap;
use std::ops::Range;

use super::completeness::PossibleLosses;
use super::error::{MigrationError, listing, refuse_any};
use super::node::KafkaNode;
use crate::base::config::{KafkaConfig, Overrides};
use crate::base::{Offset, PartitionId, Uuid};
use crate::catalog::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, check_topic_name};
use crate::kafka::format::names;
use crate::kafka::protocol::metadata_records::PartitionRecord;
use crate::storage::offline::transfer::KafkaLog;

/// If a partition had other replicas, clients may have seen elections that this node has not. Its
/// new leader epoch is then this far above the last one known.
const UNSEEN_EPOCHS: i32 = 1000;
/// This topic is not imported, since sapwood has no share groups.
const SHARE_GROUPS_TOPIC: &str = "__share_group_state";
/// A cluster has this topic if it uses tiered storage.
const REMOTE_LOGS_TOPIC: &str = "__remote_log_metadata";

pub struct KafkaTopic {
    pub name: String,
    pub id: Uuid,
    /// The overrides that the topic is to have here. They are empty until its settings are
    /// translated.
    pub overrides: Overrides,
    pub partitions: Vec<KafkaPartition>,
}

pub struct KafkaPartition {
    pub id: PartitionId,
    pub log: KafkaLog,
    /// The highest leader epoch that the node has recorded.
    last_epoch: i32,
    /// How far above the highest known epoch the next one must be.
    epoch_step: i32,
}

impl KafkaPartition {
    /// A leader epoch above any that a client can have seen, given the highest among the batches.
    pub fn next_epoch(&self, highest: i32) -> i32 {
        self.last_epoch.max(highest).saturating_add(self.epoch_step)
    }
}

/// A partition that has been imported or exported.
pub struct MovedPartition {
    pub topic: String,
    pub partition: i32,
    pub offsets: Range<Offset>,
    pub bytes: u64,
    /// How many of those bytes were linked rather than copied.
    pub linked_bytes: u64,
}

/// A topic that the node should hold.
struct ExpectedTopic<'a> {
    id: Option<Uuid>,
    last_partition: i32,
    /// The metadata of its partitions, if there is any.
    records: Option<&'a BTreeMap<i32, PartitionRecord>>,
}

/// Returns the node's topics, in order of name. Refuses a node that lacks a partition, or that may
/// lack records of a topic which is not in `accepted`.
pub async fn gather(
    node: &KafkaNode,
    config: Option<&KafkaConfig>,
    accepted: &[String],
    notes: &mut Vec<String>,
) -> Result<Vec<KafkaTopic>, MigrationError> {
    // Only ZooKeeper knows which topics use tiered storage.
    if node.image.is_none() && node.partitions.contains_key(&(REMOTE_LOGS_TOPIC.into(), 0)) {
        return Err(MigrationError::Tiered(format!("a topic that {REMOTE_LOGS_TOPIC} lists")));
    }
    let own = node.id();
    // Bounds the work that a made-up partition index can cause.
    let max_index = node.partitions.len() as i32 + 100_000;
    let mut topics = Vec::new();
    let [mut elsewhere, mut missing] = [const { Vec::new() }; 2];
    let mut losses = PossibleLosses::of(node);
    let mut left_over = node.partitions.clone();
    for (name, ExpectedTopic { mut id, last_partition, records }) in expected_topics(node, config) {
        check_topic_name(name).map_err(|_| MigrationError::BadName(name.into()))?;
        let mut logs = Vec::new();
        for index in 0..=last_partition.min(max_index) {
            let record = records.and_then(|records| records.get(&index));
            let is_elsewhere = record.is_some_and(|record| !record.replicas.contains(&own));
            match node.log(name, index, &mut id).await? {
                _ if is_elsewhere => elsewhere.push(names::partition_dir(name, index)),
                Some(log) => logs.push((index, record, log)),
                None => missing.push(names::partition_dir(name, index)),
            }
        }
        let id = id.unwrap_or_else(|| Uuid::random(&mut fastrand::Rng::new()));
        let mut partitions = Vec::new();
        for (index, record, log) in logs {
            losses.examine(own, name, record);
            left_over.remove(&(name.into(), index));
            let (last_epoch, epoch_step) = match record.filter(|_| node.identity.is_kraft) {
                Some(record) if record.replicas == [own] => (record.leader_epoch, 1),
                Some(record) => (record.leader_epoch, UNSEEN_EPOCHS),
                None => (last_epoch_in_file(&log).await?, UNSEEN_EPOCHS),
            };
            let id = PartitionId { topic: id, index };
            partitions.push(KafkaPartition { id, log, last_epoch, epoch_step });
        }
        topics.push(KafkaTopic { name: name.into(), id, overrides: Overrides::new(), partitions });
    }
    refuse_any(elsewhere, |partitions| MigrationError::OnOtherNodes { partitions, node: own })?;
    refuse_any(missing, MigrationError::MissingPartitions)?;
    notes.extend(losses.check(node, accepted)?);
    let left_over =
        Vec::from_iter(left_over.keys().map(|(name, index)| names::partition_dir(name, *index)));
    let note = "left out, since they are of deleted topics or of share groups:";
    notes.extend(listing(&left_over, note));
    // A description, unlike a metadata log, may be out of date or of only some topics.
    if !node.identity.is_kraft && node.image.is_some() {
        refuse_any(left_over, MigrationError::Undescribed)?;
    }
    Ok(topics)
}

/// The topics in the node's metadata, or without that, the topics that it has directories of.
fn expected_topics<'a>(
    node: &'a KafkaNode,
    config: Option<&KafkaConfig>,
) -> BTreeMap<&'a str, ExpectedTopic<'a>> {
    let mut topics = BTreeMap::new();
    if let Some(image) = &node.image {
        for (id, topic) in &image.topics {
            let Some(&last_partition) = topic.partitions.keys().next_back() else { continue };
            let records = Some(&topic.partitions);
            topics.insert(&*topic.name, ExpectedTopic { id: Some(*id), last_partition, records });
        }
    } else {
        // The keys are in order, so each topic's highest index is inserted last.
        for (name, index) in node.partitions.keys() {
            // If an internal topic had too few partitions, every group would be sought in the wrong
            // one.
            let count = config.and_then(|file| match &**name {
                OFFSETS_TOPIC => file.given("offsets.topic.num.partitions"),
                TRANSACTIONS_TOPIC => file.given("transaction.state.log.num.partitions"),
                _ => None,
            });
            let count = count.and_then(|count| count.parse::<u16>().ok()).map_or(0, i32::from);
            let last_partition = (count - 1).max(*index);
            topics.insert(name, ExpectedTopic { id: None, last_partition, records: None });
        }
    }
    topics.remove(SHARE_GROUPS_TOPIC);
    topics
}

/// The highest epoch in the partition's `leader-epoch-checkpoint`.
async fn last_epoch_in_file(log: &KafkaLog) -> Result<i32, MigrationError> {
    let file = log.volume.read_if_exists(&format!("{}/{}", log.dir, names::LEADER_EPOCHS)).await?;
    let text = String::from_utf8_lossy(file.as_deref().unwrap_or_default());
    Ok(text.lines().filter_map(|line| line.split_once(' ')?.0.parse().ok()).max().unwrap_or(0))
}
