//! This node's view of the catalog at one moment.
//!
//! A snapshot adds to the [`CatalogState`] what is local to a node, and is never stored: each
//! partition's placement and counters, and settings as resolved against the node's own file. It
//! does not interpret records. It lets the state apply one, and then derives again what that
//! touched.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Deref};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::names::is_internal;
use super::record::{CatalogRecord, Leadership};
use super::state::CatalogState;
use crate::base::config::{ConfigValues, Defaults, DynamicScope, LogConfig, Overrides, table};
use crate::base::metrics::PartitionStats;
use crate::base::{PartitionId, Uuid};
use crate::disk::SpacePriority::{Maintenance, Ordinary};
use crate::storage::state_log::StateMachine;
use crate::storage::{Bounds, PartitionSpec, PartitionStatus};

pub const MIN_INSYNC_REPLICAS: &str = "min.insync.replicas";
/// The most names of deleted topics that are remembered.
const MAX_DELETED_NAMES: usize = 10_000;

/// The catalog as shards read it. It dereferences to the state, which cannot be changed that way.
#[derive(Clone, Default)]
pub struct Snapshot {
    state: CatalogState,
    /// The settings that this node was started with.
    static_config: Arc<ConfigValues>,
    /// Those settings, between the inherited ones below and the dynamic ones above.
    pub defaults: Arc<Defaults>,
    /// The same settings, with the sources that clients are told. Kafka gives every cluster a dynamic
    /// default for [`MIN_INSYNC_REPLICAS`], so this has one. It is not stored, since it would still
    /// be 1 when the node has joined a cluster, whose default must be a majority.
    pub described_defaults: Arc<Defaults>,
    /// How many records it took to get here, counting from the folded file at start-up.
    pub records_applied: i64,
    /// Rises whenever a topic is created, grown or deleted.
    pub topic_changes: u64,
    /// Rises whenever a topic is deleted.
    pub topic_deletions: u64,
    next_placement: usize,
    by_name: BTreeMap<Arc<str>, Arc<Topic>>,
    by_id: FxHashMap<Uuid, Arc<Topic>>,
    /// Deleted topics that have not been purged. They are in neither of the maps above.
    deleting_topics: FxHashMap<Uuid, Arc<Topic>>,
    /// The names of the topics that have been deleted in this run.
    deleted_names: Arc<BTreeSet<Arc<str>>>,
}

/// A topic as this node serves it. Any change to its partitions or to its `config` makes a new
/// `Arc<Topic>`, so a shard finds the topics that have changed by comparing pointers.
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

impl Deref for Snapshot {
    type Target = CatalogState;

    fn deref(&self) -> &CatalogState {
        &self.state
    }
}

impl Snapshot {
    /// The view of `state` on a node that was started with `static_config`.
    ///
    /// It is built from the fewest records that give `state`, and not from those in the file. So
    /// even an odd file, such as one that purges a topic before deleting it, cannot trip the
    /// assertions of `derive_topic`.
    pub fn new(state: CatalogState, static_config: ConfigValues) -> Self {
        let mut snapshot = Self { static_config: static_config.into(), ..Self::default() };
        snapshot.derive_defaults();
        state.into_records().into_iter().for_each(|record| snapshot.apply(record));
        snapshot
    }

    /// The topics that clients see, in the order of their names.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    /// The topics whose names are `name` or come after it.
    pub fn topics_from(&self, name: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        let names = (Bound::Included(name), Bound::Unbounded);
        self.by_name.range::<str, _>(names).map(|(_, topic)| topic)
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// Deleted topics whose files may remain.
    pub fn deleting(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.deleting_topics.values()
    }

    /// Whether a topic of this name has been deleted in this run. After very many deletions, it is
    /// true of any name.
    pub fn may_have_deleted(&self, name: &str) -> bool {
        self.deleted_names.len() >= MAX_DELETED_NAMES || self.deleted_names.contains(name)
    }

    /// Every partition that may have files, with those of topics that are being deleted.
    pub fn stored_partitions(&self) -> impl Iterator<Item = PartitionSpec> {
        let ids = self.topics().chain(self.deleting()).flat_map(|topic| topic.partition_ids());
        ids.filter_map(|id| self.find_stored(id)).map(|(_, spec)| spec)
    }

    /// The partitions of the topics that clients see.
    pub fn specs(&self) -> BTreeMap<PartitionId, PartitionSpec> {
        let visible = self.stored_partitions().filter(|spec| !spec.is_deleted);
        visible.map(|spec| (spec.id, spec)).collect()
    }

    /// A partition's placement and spec, even if its topic is being deleted.
    pub fn find_stored(&self, id: PartitionId) -> Option<(usize, PartitionSpec)> {
        let deleted = self.deleting_topics.get(&id.topic);
        let topic = deleted.or_else(|| self.topic_by_id(id.topic))?;
        let spec = PartitionSpec { is_deleted: deleted.is_some(), ..topic.spec(id.index)? };
        Some((topic.partition(id.index)?.placement, spec))
    }

    /// Applies `record` to the state, and derives again the part of the view that depends on it.
    pub(super) fn apply(&mut self, record: CatalogRecord) {
        use CatalogRecord::*;
        let changes_defaults =
            matches!(record, Identity { .. } | BrokerConfigured { .. } | Inherited { .. });
        let topics = match &record {
            TopicCreated { id, .. } | TopicDeleted { id } | TopicPurged { id } => vec![*id],
            PartitionsAdded { id, .. } | TopicConfigured { id, .. } => vec![*id],
            Started { logs, .. } => logs.iter().map(|(id, _)| *id).collect(),
            _ => Vec::new(),
        };
        self.state.apply(record);
        self.records_applied += 1;
        topics.into_iter().for_each(|id| self.derive_topic(id));
        if changes_defaults {
            self.derive_defaults();
        }
    }

    /// Applies the record that ends a commit. `records_applied` leaves it out.
    pub(super) fn set_revision(&mut self, number: u64) {
        self.state.apply(CatalogRecord::Revision { number });
    }

    /// Brings the view of one topic into line with the state. Partitions that the view has already
    /// keep their placements and counters, and new ones take the next placements.
    fn derive_topic(&mut self, id: Uuid) {
        let old = self.by_id.remove(&id);
        let Some(stored) = self.state.topic_state(id) else {
            assert!(old.is_none(), "a topic is deleted before it is purged");
            self.deleting_topics.remove(&id);
            return;
        };
        if stored.is_deleted {
            let Some(topic) = old else { return };
            self.topic_changes += 1;
            self.topic_deletions += 1;
            self.by_name.remove(&topic.name);
            if !self.may_have_deleted(&topic.name) {
                Arc::make_mut(&mut self.deleted_names).insert(topic.name.clone());
            }
            self.deleting_topics.insert(id, topic);
            return;
        }
        let known = old.as_ref().map_or(&[][..], |old| &old.partitions);
        assert!(known.len() <= stored.partitions.len(), "a topic never loses partitions");
        self.topic_changes += u64::from(known.len() < stored.partitions.len());
        let mut partitions = Vec::with_capacity(stored.partitions.len());
        for (index, leadership) in stored.partitions.iter().cloned().enumerate() {
            if let Some(known) = known.get(index) {
                partitions.push(PartitionInfo { leadership, ..known.clone() });
            } else {
                let (stats, status) = Default::default();
                let placement = self.next_placement;
                partitions.push(PartitionInfo { leadership, stats, status, placement });
                self.next_placement += 1;
            }
        }
        let overrides = stored.overrides.clone();
        let config = match old {
            Some(old) if old.overrides == overrides => old.config.clone(),
            _ => LogConfig::resolve(&overrides, &self.defaults).into(),
        };
        self.insert_topic(Topic { name: stored.name.clone(), id, overrides, config, partitions });
    }

    /// Layers the broker-wide settings anew. Only the topics whose settings change are replaced, so
    /// that shards leave the rest alone.
    fn derive_defaults(&mut self) {
        let mut defaults = Defaults::new(self.static_config.inheriting(&self.inherited_settings));
        let setting = table::topic(MIN_INSYNC_REPLICAS).expect("it is a topic's setting");
        let (min_insync_replicas, _) = defaults.lookup(&Overrides::new(), setting);
        for scope in [DynamicScope::Cluster, DynamicScope::Broker] {
            defaults = defaults.with(scope, self.broker_overrides(scope).clone());
        }
        let mut cluster = self.broker_overrides(DynamicScope::Cluster).clone();
        cluster.entry(MIN_INSYNC_REPLICAS.into()).or_insert(min_insync_replicas);
        self.described_defaults = defaults.clone().with(DynamicScope::Cluster, cluster).into();
        self.defaults = defaults.into();
        for topic in self.topics().cloned().collect::<Vec<_>>() {
            let config = LogConfig::resolve(&topic.overrides, &self.defaults);
            if config != *topic.config {
                self.insert_topic(Topic { config: config.into(), ..Topic::clone(&topic) });
            }
        }
    }

    fn insert_topic(&mut self, topic: Topic) {
        let topic = Arc::new(topic);
        self.by_name.insert(topic.name.clone(), topic.clone());
        self.by_id.insert(topic.id, topic);
    }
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

#[test]
fn the_latest_broker_settings_are_in_force_both_at_once_and_after_a_restart() {
    let retention = |millis: &str| Overrides::from([("log.retention.ms".into(), millis.into())]);
    let inherited = |millis| CatalogRecord::Inherited { settings: retention(millis) };
    let node = |node_id| CatalogRecord::Identity { cluster_id: "c".into(), node_id };
    let set =
        |id, ms| CatalogRecord::BrokerConfigured { node_id: Some(id), overrides: retention(ms) };
    let restored_import = vec![inherited("1"), inherited("2")];
    let renumbered_node = vec![node(7), set(7, "1"), node(3), set(3, "2")];
    for records in [restored_import, renumbered_node] {
        let mut live = Snapshot::default();
        records.into_iter().for_each(|record| live.apply(record));
        for snapshot in [Snapshot::new(live.state.clone(), ConfigValues::default()), live] {
            assert_eq!(LogConfig::with_delete_policy(&snapshot.defaults).retention_ms, Some(2));
        }
    }
}
