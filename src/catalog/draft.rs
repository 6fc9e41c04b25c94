//! A change being planned: the rules that it must keep, and the records that it comes to.

use std::ops::Range;
use std::sync::Arc;

use super::record::{Leadership, Record};
use super::{Snapshot, Topic};
use crate::config::{BrokerConfig, Overrides};
use crate::format::{Uuid, names};

const MAX_NAME_BYTES: usize = 249;
/// Linux's `NAME_MAX`, which a partition's directory must fit.
const MAX_DIR_BYTES: usize = 255;
/// So that few InitProducerId requests wait for a sync.
const PRODUCER_ID_BLOCK: i64 = 1000;
const INTERNAL_TOPICS: [&str; 3] =
    ["__consumer_offsets", "__transaction_state", "__cluster_metadata"];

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
    #[error("The name collides with topic '{0}': Kafka's metrics do not tell '.' from '_'.")]
    Collides(Arc<str>),
    #[error("Topic '{0}' already exists.")]
    Exists(Arc<str>),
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
    pub(super) config: &'a BrokerConfig,
    pub(super) rng: &'a mut fastrand::Rng,
}

impl Draft<'_> {
    pub fn check_new_topic(&self, name: &str, partitions: usize) -> Result<(), TopicError> {
        check_name(name)?;
        if is_internal(name) {
            return Err(TopicError::Reserved);
        }
        if let Some(topic) = self.snapshot.topic(name) {
            return Err(TopicError::Exists(topic.name.clone()));
        }
        let unify = |byte| if byte == b'.' { b'_' } else { byte };
        let collides =
            |other: &&Arc<Topic>| other.name.bytes().map(unify).eq(name.bytes().map(unify));
        if name.contains(['.', '_'])
            && let Some(other) = self.snapshot.topics().find(collides)
        {
            return Err(TopicError::Collides(other.name.clone()));
        }
        let room = self.config.max_partitions.saturating_sub(self.snapshot.partition_count);
        if partitions > room {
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
        let (id, leader) = (Uuid::random(self.rng), self.snapshot.node_id);
        let partitions = vec![Leadership { replicas: vec![leader], leader, epoch: 0 }; partitions];
        self.apply(Record::TopicCreated { name: name.into(), id, overrides, partitions });
        Ok(id)
    }

    pub(super) fn reserve_producer_ids(&mut self) -> Range<i64> {
        let first = self.snapshot.next_producer_id;
        self.apply(Record::ProducerIds { next: first + PRODUCER_ID_BLOCK });
        first..first + PRODUCER_ID_BLOCK
    }

    fn apply(&mut self, record: Record) {
        self.snapshot.apply(record.clone(), &self.config.values);
        self.records.push(record);
    }
}
