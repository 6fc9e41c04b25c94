//! Planning the creation, growth and deletion of topics.

use super::CatalogDraft;
use crate::base::config::{BrokerConfig, Overrides};
use crate::base::{Offset, Uuid};
use crate::catalog::names::{
    OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicError, check_topic_name, collision_key, is_internal,
};
use crate::catalog::record::{CatalogRecord, Leadership};
use crate::catalog::topic::Topic;
use crate::kafka::format::names::partition_dir;

/// Linux's `NAME_MAX`, which the name of a partition's directory must fit.
const MAX_DIR_BYTES: usize = 255;

impl CatalogDraft<'_> {
    /// Checks that a client may create this topic.
    pub fn check_new_topic(&self, name: &str, partitions: usize) -> Result<(), TopicError> {
        check_topic_name(name)?;
        if let Some(topic) = self.snapshot.topic(name) {
            return Err(TopicError::Exists(topic.name.clone()));
        }
        if is_internal(&collision_key(name)) {
            return Err(TopicError::Reserved);
        }
        match self.snapshot.colliding_topic(name) {
            Some(other) if other.is_deleted => Err(TopicError::BeingDeleted(other.name.clone())),
            Some(other) => Err(TopicError::Collides(other.name.clone())),
            None => self.check_room(name, 0, partitions),
        }
    }

    /// Checks that `topic` may grow to `count` partitions, and returns how many that adds.
    pub fn check_growth(&self, topic: &Topic, count: i32) -> Result<usize, TopicError> {
        check_not_internal(topic)?;
        let has = topic.partitions.len();
        let total = usize::try_from(count).ok().filter(|total| *total > has);
        let total = total.ok_or(TopicError::NoIncrease { has, asked: count })?;
        self.check_room(&topic.name, has, total).map(|()| total - has)
    }

    /// Checks the limits on a topic that `has` some partitions, and is to have `total`.
    fn check_room(&self, name: &str, has: usize, total: usize) -> Result<(), TopicError> {
        let room =
            self.config.max_partitions.saturating_sub(self.snapshot.client_partition_count());
        if total - has > room {
            return Err(TopicError::TooManyPartitions { room });
        }
        let last_dir = partition_dir(name, total as i32 - 1);
        if last_dir.len() > MAX_DIR_BYTES { Err(TopicError::NameTooLongForCount) } else { Ok(()) }
    }

    /// Creates a topic for a client, and returns its id.
    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: usize,
        overrides: Overrides,
    ) -> Result<Uuid, TopicError> {
        self.check_new_topic(name, partitions)?;
        Ok(self.create_unchecked(name, partitions, overrides))
    }

    /// Creates the topic if it is missing and is one that coordinators keep their state in. The
    /// limit on partitions does not apply.
    pub fn create_coordinators_topic(&mut self, name: &str) {
        let BrokerConfig { groups, transactions, .. } = self.config;
        let (partitions, segment_bytes) = match name {
            _ if self.snapshot.topic(name).is_some() => return,
            OFFSETS_TOPIC => (groups.topic_partitions, groups.topic_segment_bytes),
            TRANSACTIONS_TOPIC => (transactions.topic_partitions, transactions.topic_segment_bytes),
            _ => return,
        };
        // The last two keep the broker's defaults from delaying compaction, so that it stays small.
        let overrides = [
            ("cleanup.policy", "compact"),
            ("compression.type", "producer"),
            ("segment.bytes", &segment_bytes.to_string()),
            ("file.delete.delay.ms", "0"),
            ("min.compaction.lag.ms", "0"),
        ];
        let overrides = overrides.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        self.create_unchecked(name, partitions, overrides);
    }

    fn create_unchecked(&mut self, name: &str, partitions: usize, overrides: Overrides) -> Uuid {
        let id = Uuid::random(self.rng);
        let partitions = self.new_partitions(partitions);
        self.apply(CatalogRecord::TopicCreated { name: name.into(), id, overrides, partitions });
        id
    }

    /// Adds partitions until `topic` has `count`.
    pub fn grow_topic(&mut self, topic: &Topic, count: i32) -> Result<(), TopicError> {
        let partitions = self.new_partitions(self.check_growth(topic, count)?);
        self.apply(CatalogRecord::PartitionsAdded { id: topic.id, partitions });
        Ok(())
    }

    /// Hides the topic from clients. The writer purges it once the shards have removed its files.
    pub fn delete_topic(&mut self, topic: &Topic) -> Result<(), TopicError> {
        check_not_internal(topic)?;
        self.apply(CatalogRecord::TopicDeleted { id: topic.id });
        self.awaits_removal = true;
        Ok(())
    }

    /// If a deleted topic still has `name`, puts off the answer until the name is free, or an attempt
    /// to remove that topic's files has failed.
    pub fn wait_for_name(&mut self, name: &str) {
        let holder = self.snapshot.colliding_topic(name);
        self.awaits_removal |= holder.is_some_and(|topic| topic.is_deleted);
    }

    /// Frees the name of a deleted topic. Its files must be durably gone.
    pub(in crate::catalog) fn purge_topic(&mut self, id: Uuid) {
        self.apply(CatalogRecord::TopicPurged { id });
    }

    fn new_partitions(&self, count: usize) -> Vec<Leadership> {
        // They do not begin at epoch 0: if the directory has been rolled back, clients may have
        // seen later epochs in partitions of the same names.
        let epochs = (Vec::new(), (self.snapshot.leader_epoch, Offset(0))).into();
        let leader = self.snapshot.node_id;
        vec![Leadership { replicas: vec![leader], leader, epochs }; count]
    }
}

fn check_not_internal(topic: &Topic) -> Result<(), TopicError> {
    if is_internal(&topic.name) { Err(TopicError::Internal) } else { Ok(()) }
}
