//! The catalog at one moment.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::is_internal;
use super::record::{History, Leadership, Record, begin_epoch};
use crate::base::config::{Defaults, LogConfig, Overrides, Scope, Values};
use crate::base::expiry::ExpiryState;
use crate::base::metrics::PartitionStats;
use crate::base::{PartitionId, Uuid};
use crate::disk::SpacePriority;
use crate::security::Policy;
use crate::storage::state_log::StateMachine;
use crate::storage::{Bounds, Spec};

/// Beyond any that a Kafka has given out, so that none is taken for another after a move.
pub(super) const FIRST_PRODUCER_ID: i64 = 1 << 40;

#[derive(Clone, Default)]
pub struct Snapshot {
    pub cluster_id: String,
    pub node_id: i32,
    pub defaults: Arc<Defaults>,
    pub inherited: Arc<Overrides>,
    /// The settings that the last start went by, of those that can be inherited.
    pub last_settings: Arc<Overrides>,
    /// As it was last stored. The running broker's is in its `ExpiryClock`.
    pub expiry: ExpiryState,
    /// Whether an import has made the directory, and it has not been served since.
    pub is_new_import: bool,
    /// The one that the last start began.
    pub leader_epoch: i32,
    pub(super) epoch_lead: i32,
    pub policy: Policy,
    /// How many records it took to get here, counting from the folded file at start-up.
    pub records_applied: i64,
    /// Rises whenever a topic comes, grows or goes.
    pub topic_changes: u64,
    pub topic_deletions: u64,
    next_producer_id: i64,
    /// With those of topics that are being deleted.
    pub(super) partition_count: usize,
    next_slot: usize,
    by_name: BTreeMap<Arc<str>, Arc<Topic>>,
    by_id: FxHashMap<Uuid, Arc<Topic>>,
    deleting: FxHashMap<Uuid, Arc<Topic>>,
    /// The names of all of those, by their spelling with `_` for `.`.
    taken_names: BTreeMap<Arc<str>, Arc<str>>,
    group_overrides: Arc<BTreeMap<String, Overrides>>,
}

/// Any change to its partitions or to the settings in force makes a new one.
#[derive(Clone)]
pub struct Topic {
    pub name: Arc<str>,
    pub id: Uuid,
    pub overrides: Arc<Overrides>,
    pub config: Arc<LogConfig>,
    pub partitions: Vec<TopicPartition>,
}

#[derive(Clone)]
pub struct TopicPartition {
    pub leadership: Leadership,
    pub stats: Arc<PartitionStats>,
    /// Its number among all partitions, which decides its shard. It is fixed for a run, and is
    /// not stored.
    pub slot: usize,
}

impl Snapshot {
    pub fn of(history: History, at_start: Values) -> Self {
        let mut snapshot = Self { defaults: Arc::new(Defaults::new(at_start)), ..Self::default() };
        history.into_records().into_iter().for_each(|record| snapshot.apply(record));
        snapshot
    }

    /// The first that has not been given out.
    pub fn next_producer_id(&self) -> i64 {
        self.next_producer_id.max(FIRST_PRODUCER_ID)
    }

    /// In the order of their names.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    pub fn topics_from(&self, name: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.by_name.range::<str, _>((Bound::Included(name), Bound::Unbounded)).map(|it| it.1)
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    pub fn group_overrides(&self, group: &str) -> &Overrides {
        static NONE: Overrides = Overrides::new();
        self.group_overrides.get(group).unwrap_or(&NONE)
    }

    pub fn configured_groups(&self) -> impl ExactSizeIterator<Item = &String> {
        self.group_overrides.keys()
    }

    /// Deleted topics whose files may remain. Only [`Self::find_stored`] finds them too.
    pub fn deleting(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.deleting.values()
    }

    /// The topic, perhaps a deleted one, whose name differs from this by `.` and `_` at most.
    pub(super) fn holder_of_name(&self, name: &str) -> Option<&Arc<str>> {
        self.taken_names.get(&unified(name))
    }

    /// Every partition that may have files.
    pub fn stored(&self) -> impl Iterator<Item = Spec> {
        let topics = self.topics().chain(self.deleting());
        let ids = topics.flat_map(|it| {
            (0..it.partitions.len() as i32).map(|index| PartitionId { topic: it.id, index })
        });
        ids.filter_map(|id| Some(self.find_stored(id)?.1))
    }

    /// Those of the topics that clients see.
    pub fn specs(&self) -> BTreeMap<PartitionId, Spec> {
        self.stored().filter(|spec| !spec.is_deleted).map(|spec| (spec.id, spec)).collect()
    }

    /// A stored partition's slot and description, even if its topic is being deleted.
    pub fn find_stored(&self, id: PartitionId) -> Option<(usize, Spec)> {
        let deleted = self.deleting.get(&id.topic);
        let topic = deleted.or_else(|| self.topic_by_id(id.topic))?;
        let spec = Spec { is_deleted: deleted.is_some(), ..topic.spec(id.index)? };
        Some((topic.partition(id.index)?.slot, spec))
    }

    pub(super) fn apply(&mut self, record: Record) {
        self.records_applied += 1;
        match record {
            Record::Identity { cluster_id, node_id } => {
                (self.cluster_id, self.node_id) = (cluster_id, node_id);
            }
            Record::Revision { .. } => {}
            Record::Security(change) => self.policy.apply(change),
            Record::ProducerIds { next } => self.next_producer_id = next,
            Record::TopicCreated { name, id, overrides, partitions } => {
                let config = Arc::new(LogConfig::resolve(&overrides, &self.defaults));
                let (overrides, partitions) = (Arc::new(overrides), self.place(partitions));
                let name = Arc::<str>::from(name);
                self.taken_names.insert(unified(&name), name.clone());
                self.put(Topic { name, id, overrides, config, partitions });
            }
            Record::PartitionsAdded { id, partitions } => {
                let Some(mut topic) = self.copy(id) else { return };
                topic.partitions.extend(self.place(partitions));
                self.put(topic);
            }
            Record::TopicConfigured { id, overrides } => {
                let Some(topic) = self.copy(id) else { return };
                let config = Arc::new(LogConfig::resolve(&overrides, &self.defaults));
                self.put(Topic { overrides: Arc::new(overrides), config, ..topic });
            }
            Record::BrokerConfigured { node_id, overrides } => {
                let scope = node_id.map_or(Scope::Cluster, |_| Scope::Broker);
                self.defaults = Arc::new(Defaults::clone(&self.defaults).with(scope, overrides));
                self.inherit_anew();
            }
            Record::Inherited { settings } => {
                self.defaults = Arc::new(Defaults::clone(&self.defaults).inheriting(&settings));
                self.inherited = Arc::new(settings);
                self.inherit_anew();
            }
            Record::Expiry(state) => self.expiry = state,
            Record::Imported => self.is_new_import = true,
            Record::Started { settings, leader_epoch, epoch_lead, logs } => {
                self.epoch_lead = epoch_lead;
                self.last_settings = Arc::new(settings);
                (self.leader_epoch, self.is_new_import) = (leader_epoch, false);
                for (id, logs) in logs {
                    let Some(mut topic) = self.copy(id) else { continue };
                    let partitions = topic.partitions.iter_mut().map(|it| &mut it.leadership);
                    begin_epoch(leader_epoch, partitions, logs);
                    self.put(topic);
                }
            }
            Record::GroupConfigured { group, overrides } => {
                let groups = Arc::make_mut(&mut self.group_overrides);
                match overrides.is_empty() {
                    true => groups.remove(&group),
                    false => groups.insert(group, overrides),
                };
            }
            Record::TopicDeleted { id } => {
                let Some(topic) = self.by_id.remove(&id) else { return };
                self.topic_changes += 1;
                self.topic_deletions += 1;
                self.by_name.remove(&topic.name);
                self.deleting.insert(id, topic);
            }
            Record::TopicPurged { id } => {
                let Some(topic) = self.deleting.remove(&id) else { return };
                self.taken_names.remove(&unified(&topic.name));
                self.partition_count -= topic.partitions.len();
            }
        }
    }

    /// Replaces only the topics whose settings change, so that shards leave the rest alone.
    fn inherit_anew(&mut self) {
        for topic in self.topics().cloned().collect::<Vec<_>>() {
            let config = LogConfig::resolve(&topic.overrides, &self.defaults);
            if config != *topic.config {
                self.put(Topic { config: Arc::new(config), ..Topic::clone(&topic) });
            }
        }
    }

    fn place(&mut self, partitions: Vec<Leadership>) -> Vec<TopicPartition> {
        let slots = self.next_slot..;
        self.topic_changes += 1;
        self.next_slot += partitions.len();
        self.partition_count += partitions.len();
        let place = |(leadership, slot)| TopicPartition { leadership, stats: Arc::default(), slot };
        partitions.into_iter().zip(slots).map(place).collect()
    }

    fn copy(&self, id: Uuid) -> Option<Topic> {
        self.topic_by_id(id).map(|topic| Topic::clone(topic))
    }

    fn put(&mut self, topic: Topic) {
        let topic = Arc::new(topic);
        self.by_name.insert(topic.name.clone(), topic.clone());
        self.by_id.insert(topic.id, topic);
    }
}

pub(super) fn unified(name: &str) -> Arc<str> {
    name.replace('.', "_").into()
}

impl TopicPartition {
    /// As its shard last published them.
    pub fn bounds(&self) -> Bounds {
        Bounds::published_in(&self.stats)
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
            epochs: partition.leadership.epochs.clone(),
            config: self.config.clone(),
            stats: partition.stats.clone(),
            is_deleted: false,
            need: if is_internal(&self.name) {
                SpacePriority::Upkeep
            } else {
                SpacePriority::Ordinary
            },
        })
    }
}
