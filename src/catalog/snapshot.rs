//! This node's view of the catalog at one moment.
//!
//! A snapshot adds to the [`CatalogState`] what is local to a node, and is never stored: each
//! partition's placement and counters, and settings as resolved against the node's own file. It
//! does not interpret records. It lets the state apply one, and then derives again what that
//! touched.
//!
//! Every commit makes a new snapshot, which shares with the last one all that has not changed. So a
//! change costs the same however large the catalog is.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use super::names::INTERNAL_TOPICS;
use super::recent::{RecentChanges, TopicChange, TopicEvent, Version};
use super::record::CatalogRecord;
use super::state::CatalogState;
use super::topic::{PartitionInfo, Topic};
use super::topic_table::TopicTable;
use crate::base::config::{ConfigValues, Defaults, DynamicScope, LogConfig, Overrides, table};
use crate::base::shared_map::SharedMap;
use crate::base::{PartitionId, Uuid};
use crate::security::acl::Acl;
use crate::security::{SecurityRecord, UserWatchers};
use crate::storage::PartitionSpec;
use crate::storage::state_log::StateMachine;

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
    /// Rises whenever a topic is deleted.
    pub topic_deletions: u64,
    /// The connections that want to know when a user changes. All snapshots of a run share them.
    pub user_watchers: Arc<UserWatchers>,
    /// The settings in force for every topic that has none of its own, once there is such a topic.
    default_config: Option<Arc<LogConfig>>,
    next_placement: usize,
    visible: TopicTable,
    /// Deleted topics that have not been purged.
    deleting_topics: SharedMap<Uuid, Arc<Topic>>,
    /// The names of the topics that have been deleted in this run.
    deleted_names: SharedMap<Arc<str>, ()>,
    recent_topics: RecentChanges<TopicChange>,
    recent_acls: RecentChanges<Arc<Acl>>,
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
        self.topics_from("")
    }

    /// The topics whose names are `name` or come after it.
    pub fn topics_from(&self, name: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.visible.starting_at(name)
    }

    pub fn topic_count(&self) -> usize {
        self.visible.len()
    }

    /// The partitions that count against `sapwood.partitions.max`: all but those of the broker's own
    /// topics, with those that are being deleted.
    pub fn client_partition_count(&self) -> usize {
        let internal = INTERNAL_TOPICS.iter().filter_map(|name| self.topic(name));
        self.partition_count - internal.map(|topic| topic.partitions.len()).sum::<usize>()
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.visible.by_name(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.visible.by_id(id)
    }

    /// The topics that are new since the earlier snapshot `known`, or have other partitions or
    /// settings. Since the default snapshot, that is all of them.
    pub fn topics_changed_since(
        &self,
        known: &Self,
    ) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.visible.inserted_since(&known.visible)
    }

    pub fn version(&self) -> Version {
        Version(self.records_applied)
    }

    /// Each creation, growth and deletion of a topic after `version`, oldest first. It is `None` if
    /// there have been too many to remember.
    pub fn topic_changes_since(
        &self,
        version: Version,
    ) -> Option<impl Iterator<Item = &TopicChange>> {
        self.recent_topics.since(version)
    }

    /// Like [`Self::topic_changes_since`], for the ACLs that have been created or deleted.
    pub fn acl_changes_since(&self, version: Version) -> Option<impl Iterator<Item = &Acl>> {
        Some(self.recent_acls.since(version)?.map(Arc::as_ref))
    }

    /// Deleted topics whose files may remain.
    pub fn deleting(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.deleting_topics.into_iter().map(|(_, topic)| topic)
    }

    /// Whether a topic, perhaps a deleted one, has this name or one that collides with it.
    pub fn is_name_taken(&self, name: &str) -> bool {
        self.colliding_topic(name).is_some()
    }

    /// Whether a topic of this name has been deleted in this run. After very many deletions, it is
    /// true of any name.
    pub fn may_have_deleted(&self, name: &str) -> bool {
        self.deleted_names.len() >= MAX_DELETED_NAMES || self.deleted_names.get(name).is_some()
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
        self.records_applied += 1;
        if let Security(SecurityRecord::AclCreated(acl) | SecurityRecord::AclDeleted(acl)) = &record
        {
            self.recent_acls.push(self.version(), Arc::new(acl.clone()));
        }
        self.state.apply(record);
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
        let old = self.visible.by_id(id).cloned();
        let Some(stored) = self.state.topic_state(id) else {
            assert!(old.is_none(), "a topic is deleted before it is purged");
            self.deleting_topics.remove_cow(&id);
            return;
        };
        if stored.is_deleted {
            let Some(topic) = old else { return };
            self.note_change(topic.name.clone(), id, TopicEvent::Deleted);
            self.topic_deletions += 1;
            self.visible.remove(&topic.name);
            if !self.may_have_deleted(&topic.name) {
                self.deleted_names.insert_cow(topic.name.clone(), ());
            }
            self.deleting_topics.insert_cow(id, topic);
            return;
        }
        let known = old.as_ref().map_or(&[][..], |old| &old.partitions);
        assert!(known.len() <= stored.partitions.len(), "a topic never loses partitions");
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
        let name = stored.name.clone();
        let overrides = stored.overrides.clone();
        if known.len() < partitions.len() {
            let event = if old.is_some() { TopicEvent::Grown } else { TopicEvent::Created };
            self.note_change(name.clone(), id, event);
        }
        let config = match old {
            Some(old) if old.overrides == overrides => old.config.clone(),
            _ => self.resolve(&overrides),
        };
        self.visible.insert(Topic { name, id, overrides, config, partitions });
    }

    fn note_change(&mut self, name: Arc<str>, id: Uuid, event: TopicEvent) {
        self.recent_topics.push(self.version(), TopicChange { name, id, event });
    }

    /// The settings in force for a topic with these overrides.
    fn resolve(&mut self, overrides: &Overrides) -> Arc<LogConfig> {
        let resolve = || Arc::new(LogConfig::resolve(overrides, &self.defaults));
        if overrides.is_empty() {
            self.default_config.get_or_insert_with(resolve).clone()
        } else {
            resolve()
        }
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
        self.default_config = None;
        for topic in self.topics().cloned().collect::<Vec<_>>() {
            let config = self.resolve(&topic.overrides);
            if config != topic.config {
                self.visible.insert(Topic { config, ..Topic::clone(&topic) });
            }
        }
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
