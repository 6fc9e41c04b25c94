//! A change being planned: the rules that it must keep, and the records that it comes to.

use std::sync::Arc;

use super::record::{Leadership, Record};
use super::snapshot::unified;
use super::{Snapshot, Topic};
use crate::base::config::{BrokerConfig, Overrides, Scope};
use crate::base::{Offset, Uuid};
use crate::kafka::format::names;

const MAX_NAME_BYTES: usize = 249;
/// Linux's `NAME_MAX`, which a partition's directory must fit.
const MAX_DIR_BYTES: usize = 255;
pub const METADATA_TOPIC: &str = "__cluster_metadata";
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
const INTERNAL_TOPICS: [&str; 3] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, METADATA_TOPIC];

/// The text goes back to the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error(
        "A topic's name has 1 to {MAX_NAME_BYTES} ASCII letters, digits, '.', '_' or '-', and is \
         not '.' or '..'."
    )]
    BadName,
    #[error("That name is reserved for the broker's own use.")]
    Reserved,
    #[error("The broker keeps its own state in that topic, which would be lost.")]
    Internal,
    #[error("The name collides with topic '{0}': Kafka's metrics do not tell '.' from '_'.")]
    Collides(Arc<str>),
    #[error("Topic '{0}' already exists.")]
    Exists(Arc<str>),
    #[error("Topic '{0}' is marked for deletion. Try again once its files have been removed.")]
    BeingDeleted(Arc<str>),
    #[error("The topic has {has} partition(s); {asked} would not be an increase.")]
    NoIncrease { has: usize, asked: i32 },
    #[error("The broker has room for {room} more partitions; raise sapwood.partitions.max.")]
    TooManyPartitions { room: usize },
    #[error("The name is too long for a directory of each of that many partitions.")]
    NameTooLongForCount,
}

pub fn is_internal(name: &str) -> bool {
    INTERNAL_TOPICS.contains(&name)
}

/// A name that passes cannot leave the data directory.
pub fn check_name(name: &str) -> Result<(), TopicError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let fits = (1..=MAX_NAME_BYTES).contains(&name.len());
    match fits && name.bytes().all(legal) && !matches!(name, "." | "..") {
        true => Ok(()),
        false => Err(TopicError::BadName),
    }
}

pub struct Draft<'a> {
    /// With the records so far applied.
    pub(super) snapshot: Snapshot,
    pub(super) records: Vec<Record>,
    pub config: &'a BrokerConfig,
    pub(super) rng: &'a mut fastrand::Rng,
}

impl Draft<'_> {
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn check_new_topic(&self, name: &str, partitions: usize) -> Result<(), TopicError> {
        check_name(name)?;
        if let Some(topic) = self.snapshot.topic(name) {
            return Err(TopicError::Exists(topic.name.clone()));
        }
        if is_internal(&unified(name)) {
            return Err(TopicError::Reserved);
        }
        match self.snapshot.holder_of_name(name) {
            Some(other) if self.snapshot.topic(other).is_some() => {
                return Err(TopicError::Collides(other.clone()));
            }
            Some(other) => return Err(TopicError::BeingDeleted(other.clone())),
            None => {}
        }
        self.check_room(name, 0, partitions)
    }

    /// Gives the number of partitions that `topic` lacks to have `count`.
    pub fn check_growth(&self, topic: &Topic, count: i32) -> Result<usize, TopicError> {
        topic.check_not_internal()?;
        let has = topic.partitions.len();
        let total = usize::try_from(count).ok().filter(|total| *total > has);
        let total = total.ok_or(TopicError::NoIncrease { has, asked: count })?;
        self.check_room(&topic.name, has, total).map(|()| total - has)
    }

    fn check_room(&self, name: &str, has: usize, partitions: usize) -> Result<(), TopicError> {
        let room = self.config.max_partitions.saturating_sub(self.snapshot.partition_count);
        if partitions - has > room {
            return Err(TopicError::TooManyPartitions { room });
        }
        match names::partition_dir(name, partitions as i32 - 1).len() > MAX_DIR_BYTES {
            true => Err(TopicError::NameTooLongForCount),
            false => Ok(()),
        }
    }

    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: usize,
        overrides: Overrides,
    ) -> Result<Uuid, TopicError> {
        self.check_new_topic(name, partitions)?;
        let (id, partitions) = (Uuid::random(self.rng), self.new_partitions(partitions));
        self.apply(Record::TopicCreated { name: name.into(), id, overrides, partitions });
        Ok(id)
    }

    /// Creates the topic if coordinators keep their state in it, whatever the limit on partitions.
    pub fn create_coordinators_topic(&mut self, name: &str) {
        let BrokerConfig { groups, transactions, .. } = self.config;
        let (partitions, segment_bytes) = match name {
            _ if self.snapshot.topic(name).is_some() => return,
            OFFSETS_TOPIC => (groups.topic_partitions, groups.topic_segment_bytes),
            TRANSACTIONS_TOPIC => (transactions.topic_partitions, transactions.topic_segment_bytes),
            _ => return,
        };
        // The last two keep the broker's defaults from letting it grow.
        let overrides = [
            ("cleanup.policy", "compact"),
            ("compression.type", "producer"),
            ("segment.bytes", &segment_bytes.to_string()),
            ("file.delete.delay.ms", "0"),
            ("min.compaction.lag.ms", "0"),
        ];
        let overrides = overrides.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let (id, partitions) = (Uuid::random(self.rng), self.new_partitions(partitions));
        self.apply(Record::TopicCreated { name: name.into(), id, overrides, partitions });
    }

    pub fn grow_topic(&mut self, topic: &Topic, count: i32) -> Result<(), TopicError> {
        let partitions = self.new_partitions(self.check_growth(topic, count)?);
        self.apply(Record::PartitionsAdded { id: topic.id, partitions });
        Ok(())
    }

    pub fn delete_topic(&mut self, topic: &Topic) -> Result<(), TopicError> {
        topic.check_not_internal()?;
        self.apply(Record::TopicDeleted { id: topic.id });
        Ok(())
    }

    pub fn configure_topic(&mut self, topic: &Topic, overrides: Overrides) {
        if overrides != *topic.overrides {
            self.apply(Record::TopicConfigured { id: topic.id, overrides });
        }
    }

    pub fn configure_broker(&mut self, scope: Scope, overrides: Overrides) {
        if overrides != *self.snapshot.defaults.dynamic(scope) {
            let node_id = (scope == Scope::Broker).then_some(self.snapshot.node_id);
            self.apply(Record::BrokerConfigured { node_id, overrides });
        }
    }

    pub fn configure_group(&mut self, group: &str, overrides: Overrides) {
        if overrides != *self.snapshot.group_overrides(group) {
            self.apply(Record::GroupConfigured { group: group.into(), overrides });
        }
    }

    pub fn renumber_unused_node(&mut self, node_id: i32) {
        if self.snapshot.partition_count == 0 && self.snapshot.node_id != node_id {
            self.apply(Record::Identity { cluster_id: self.snapshot.cluster_id.clone(), node_id });
        }
    }

    pub fn rename_unused_cluster(&mut self, cluster_id: &str) {
        if self.snapshot.partition_count == 0 && self.snapshot.cluster_id != cluster_id {
            let node_id = self.snapshot.node_id;
            self.apply(Record::Identity { cluster_id: cluster_id.into(), node_id });
        }
    }

    pub(super) fn purge_deleted(&mut self) {
        let deleted: Vec<_> = self.snapshot.deleting().map(|topic| topic.id).collect();
        deleted.into_iter().for_each(|id| self.apply(Record::TopicPurged { id }));
    }

    fn new_partitions(&self, count: usize) -> Vec<Leadership> {
        // Not epoch 0: before a rollback, clients may have read partitions of the same names.
        let epochs = (Vec::new(), (self.snapshot.leader_epoch, Offset(0))).into();
        let leader = self.snapshot.node_id;
        vec![Leadership { replicas: vec![leader], leader, epochs }; count]
    }

    pub(super) fn apply(&mut self, record: Record) {
        self.snapshot.apply(record.clone());
        self.records.push(record);
    }
}

impl Topic {
    fn check_not_internal(&self) -> Result<(), TopicError> {
        if is_internal(&self.name) { Err(TopicError::Internal) } else { Ok(()) }
    }
}

#[cfg(test)]
impl Snapshot {
    /// Makes a change in memory alone.
    pub fn edit<T>(&mut self, config: &BrokerConfig, plan: impl FnOnce(&mut Draft<'_>) -> T) -> T {
        let rng = &mut fastrand::Rng::with_seed(self.records_applied as u64);
        let mut draft = Draft { snapshot: self.clone(), records: Vec::new(), config, rng };
        let planned = plan(&mut draft);
        draft.purge_deleted();
        *self = draft.snapshot;
        planned
    }
}
