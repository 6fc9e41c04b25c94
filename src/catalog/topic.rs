//! A topic and its partitions, as this node serves them.

use std::sync::Arc;

use super::names::is_internal;
use super::record::Leadership;
use crate::base::config::{LogConfig, Overrides};
use crate::base::metrics::PartitionStats;
use crate::base::{PartitionId, Uuid};
use crate::disk::SpacePriority::{Maintenance, Ordinary};
use crate::storage::{Bounds, PartitionSpec, PartitionStatus};

/// A topic as this node serves it. Any change to its partitions or its settings makes a new one.
#[derive(Clone)]
pub struct Topic {
    pub name: Arc<str>,
    pub id: Uuid,
    /// The settings that were made for this topic.
    pub overrides: Arc<Overrides>,
    /// The settings in force: `overrides`, and the snapshot's `defaults` for the rest.
    pub config: Arc<LogConfig>,
    pub partitions: Vec<PartitionInfo>,
}

/// A partition as this node serves it.
#[derive(Clone)]
pub struct PartitionInfo {
    /// The replicated part, which is shared with the state.
    pub leadership: Arc<Leadership>,
    /// Live counters, which the partition's shard writes. All snapshots of a run share them.
    pub stats: Arc<PartitionStats>,
    /// The log's bounds and size, which the shard publishes and all snapshots share likewise.
    pub status: Arc<PartitionStatus>,
    /// The partition's number among all on this node, which decides its shard. It is fixed for a
    /// run.
    pub placement: usize,
}

impl PartitionInfo {
    /// The log's bounds, as the partition's shard last published them.
    pub fn bounds(&self) -> Bounds {
        self.status.bounds()
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&PartitionInfo> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn partition_ids(&self) -> impl Iterator<Item = PartitionId> {
        (0..self.partitions.len() as i32).map(|index| PartitionId { topic: self.id, index })
    }

    /// What storage needs to know of partition `index`, if the topic has one.
    pub fn spec(&self, index: i32) -> Option<PartitionSpec> {
        let space_priority = if is_internal(&self.name) { Maintenance } else { Ordinary };
        self.partition(index).map(|partition| PartitionSpec {
            id: PartitionId { topic: self.id, index },
            topic_name: self.name.clone(),
            epochs: partition.leadership.epochs.clone(),
            config: self.config.clone(),
            stats: partition.stats.clone(),
            status: partition.status.clone(),
            is_deleted: false,
            space_priority,
        })
    }
}
