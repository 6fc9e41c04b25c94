//! The catalog at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::record::{Leadership, Record};
use crate::config::{LogConfig, Values};
use crate::format::Uuid;
use crate::metrics::PartitionStats;
use crate::storage::{PartitionId, Spec};

#[derive(Clone, Default)]
pub struct Snapshot {
    pub cluster_id: Uuid,
    pub node_id: i32,
    pub(super) next_producer_id: i64,
    pub(super) partition_count: usize,
    by_name: BTreeMap<Arc<str>, Arc<Topic>>,
    by_id: FxHashMap<Uuid, Arc<Topic>>,
}

pub struct Topic {
    pub name: Arc<str>,
    pub id: Uuid,
    pub config: Arc<LogConfig>,
    pub partitions: Vec<TopicPartition>,
}

pub struct TopicPartition {
    pub leadership: Leadership,
    pub stats: Arc<PartitionStats>,
    /// Its number among all partitions, which decides its shard. It is not stored.
    pub slot: usize,
}

impl Snapshot {
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// `broker` supplies the settings that a topic does not override.
    pub(super) fn apply(&mut self, record: Record, broker: &Values) {
        match record {
            Record::Identity { cluster_id, node_id } => {
                (self.cluster_id, self.node_id) = (cluster_id, node_id);
            }
            Record::ProducerIds { next } => self.next_producer_id = next,
            Record::TopicCreated { name, id, overrides, partitions } => {
                let partitions =
                    partitions.into_iter().zip(self.partition_count..).map(|(leadership, slot)| {
                        TopicPartition { leadership, stats: Arc::default(), slot }
                    });
                let topic = Arc::new(Topic {
                    name: name.into(),
                    id,
                    config: Arc::new(LogConfig::resolve(&overrides, broker)),
                    partitions: partitions.collect(),
                });
                self.partition_count += topic.partitions.len();
                self.by_name.insert(topic.name.clone(), topic.clone());
                self.by_id.insert(id, topic);
            }
        }
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&TopicPartition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn spec(&self, index: i32) -> Option<Spec> {
        self.partition(index).map(|partition| Spec {
            id: PartitionId { topic: self.id, index },
            topic_name: self.name.clone(),
            leader_epoch: partition.leadership.epoch,
            config: self.config.clone(),
            stats: partition.stats.clone(),
        })
    }
}
