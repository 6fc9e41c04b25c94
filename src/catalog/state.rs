//! The catalog's state machine: the one place where a record is applied.
//!
//! The state is a function of the records alone. It reads no clock, random number or settings
//! file, and holds nothing of the running process, so a consensus group can replicate it as it is:
//! `apply` takes a log entry, and `into_records` makes a snapshot. Applying never fails. A record
//! for a topic that does not exist changes nothing.
//!
//! Each commit clones the state, so its large parts are maps that share what has not changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::names::{check_topic_name, collision_key};
use super::record::CatalogRecord::{self, *};
use super::record::Leadership;
use crate::base::Uuid;
use crate::base::config::{ConfigResourceType, DynamicScope, Overrides, can_inherit};
use crate::base::expiry::ExpiryState;
use crate::base::shared_map::SharedMap;
use crate::security::SecurityState;
use crate::storage::layout::FIRST_PRODUCER_ID;
use crate::storage::state_log::StateMachine;

/// The memory of a group's overrides beyond their text. Most of it is one node of a `BTreeMap`.
const CONFIGURED_GROUP_BYTES: usize = 750;

static NO_OVERRIDES: Overrides = Overrides::new();

/// What the catalog's records add up to. The public fields are for reading.
#[derive(Clone, Default)]
pub struct CatalogState {
    /// The number of the last commit.
    pub revision: u64,
    pub cluster_id: String,
    pub node_id: i32,
    /// The broker settings that came with an import or a restore.
    pub inherited_settings: Arc<Overrides>,
    /// The inheritable settings that the last start went by.
    pub last_settings: Arc<Overrides>,
    /// The expiry clock as it was last stored. The running broker's is in its `ExpiryClock`.
    pub expiry: ExpiryState,
    /// Whether an import has made the directory, and it has not been served since.
    pub is_new_import: bool,
    /// The epoch that the last start began.
    pub leader_epoch: i32,
    pub(super) epoch_lead: i32,
    pub security: SecurityState,
    /// The number of partitions, with those of topics that are being deleted.
    pub(super) partition_count: usize,
    has_inherited: bool,
    has_started: bool,
    next_producer_id: Option<i64>,
    /// The dynamic settings of each node and, under `None`, the cluster's defaults.
    broker_overrides: Arc<BTreeMap<Option<i32>, Overrides>>,
    group_overrides: SharedMap<Arc<str>, Arc<Overrides>>,
    /// The memory that `group_overrides` takes.
    pub(super) group_overrides_bytes: usize,
    /// Every topic that has not been purged.
    topics: SharedMap<Uuid, Arc<TopicState>>,
    /// The same topics, by the `collision_key` of their names.
    taken_names: SharedMap<Arc<str>, Uuid>,
    topics_created: usize,
}

/// A topic's creation, with every later change to it folded in.
#[derive(Clone)]
pub(super) struct TopicState {
    pub name: Arc<str>,
    pub overrides: Arc<Overrides>,
    pub partitions: Vec<Arc<Leadership>>,
    pub is_deleted: bool,
    /// Topics are written back in the order of their creation, so that a start deals their
    /// partitions out to the shards evenly.
    order: usize,
}

impl CatalogState {
    /// The first producer id that has not been given out.
    pub fn next_producer_id(&self) -> i64 {
        self.next_producer_id.unwrap_or(0).max(FIRST_PRODUCER_ID)
    }

    pub fn group_overrides(&self, group: &str) -> &Overrides {
        self.group_overrides.get(group).map_or(&NO_OVERRIDES, Arc::as_ref)
    }

    /// The groups that have overrides.
    pub fn configured_groups(&self) -> impl Iterator<Item = &str> {
        self.group_overrides.into_iter().map(|(group, _)| &**group)
    }

    /// The dynamic settings of this node, or the cluster's defaults.
    pub(super) fn broker_overrides(&self, scope: DynamicScope) -> &Overrides {
        let of = |node_id| self.broker_overrides.get(&node_id);
        // A node that has been renumbered keeps the settings that it had under its former id.
        let former = || Some(self.broker_overrides.range(Some(i32::MIN)..).next_back()?.1);
        let found = match scope {
            DynamicScope::Broker => of(Some(self.node_id)).or_else(former),
            DynamicScope::Cluster => of(None),
        };
        found.unwrap_or(&NO_OVERRIDES)
    }

    pub(super) fn topic_state(&self, id: Uuid) -> Option<&TopicState> {
        self.topics.get(&id).map(Arc::as_ref)
    }

    /// The topic, perhaps a deleted one, whose name differs from `name` by `.` and `_` at most.
    pub(super) fn colliding_topic(&self, name: &str) -> Option<&TopicState> {
        self.topic_state(*self.taken_names.get(&collision_key(name))?)
    }

    fn create_topic(&mut self, id: Uuid, name: Arc<str>, overrides: Arc<Overrides>) {
        // Only a damaged file repeats an id. The counts must stay right even then.
        self.remove_topic(id);
        self.taken_names.insert_cow(collision_key(&name), id);
        let order = self.topics_created;
        let topic = TopicState { name, overrides, partitions: vec![], is_deleted: false, order };
        self.topics.insert_cow(id, topic.into());
        self.topics_created += 1;
    }

    fn edit_topic(&mut self, id: Uuid, edit: impl FnOnce(&mut TopicState)) {
        if let Some(topic) = self.topics.get_mut_cow(&id) {
            edit(Arc::make_mut(topic));
        }
    }

    fn add_partitions(&mut self, id: Uuid, partitions: Vec<Leadership>) {
        let Some(topic) = self.topics.get_mut_cow(&id) else { return };
        self.partition_count += partitions.len();
        Arc::make_mut(topic).partitions.extend(partitions.into_iter().map(Arc::new));
    }

    fn remove_topic(&mut self, id: Uuid) {
        let Some(topic) = self.topics.remove_cow(&id) else { return };
        self.taken_names.remove_cow(&collision_key(&topic.name));
        self.partition_count -= topic.partitions.len();
    }

    fn configure_group(&mut self, group: &str, overrides: Overrides) {
        if let Some(old) = self.group_overrides.remove_cow(group) {
            self.group_overrides_bytes -= group_footprint(group, &old);
        }
        if !overrides.is_empty() {
            self.group_overrides_bytes += group_footprint(group, &overrides);
            self.group_overrides.insert_cow(group.into(), overrides.into());
        }
    }
}

impl TopicState {
    fn records(&self, id: Uuid) -> impl Iterator<Item = CatalogRecord> + use<> {
        let name = self.name.to_string();
        let overrides = Overrides::clone(&self.overrides);
        let partitions = self.partitions.iter().map(|one| Leadership::clone(one)).collect();
        let deletion = self.is_deleted.then_some(TopicDeleted { id });
        [TopicCreated { name, id, overrides, partitions }].into_iter().chain(deletion)
    }
}

fn group_footprint(group: &str, overrides: &Overrides) -> usize {
    let texts: usize = overrides.iter().map(|(key, value)| key.len() + value.len()).sum();
    CONFIGURED_GROUP_BYTES + group.len() + texts
}

impl StateMachine for CatalogState {
    type Record = CatalogRecord;

    fn is_sound(record: &CatalogRecord) -> bool {
        match record {
            TopicCreated { name, overrides, .. } => {
                check_topic_name(name).is_ok() && ConfigResourceType::Topic.can_have(overrides)
            }
            TopicConfigured { overrides, .. } => ConfigResourceType::Topic.can_have(overrides),
            BrokerConfigured { overrides, .. } => ConfigResourceType::Broker.can_have(overrides),
            GroupConfigured { overrides, .. } => ConfigResourceType::Group.can_have(overrides),
            Inherited { settings } | Started { settings, .. } => can_inherit(settings),
            Expiry(state) => state.lag_ms >= 0,
            Security(change) => change.is_sound(),
            _ => true,
        }
    }

    fn apply(&mut self, record: CatalogRecord) {
        match record {
            Identity { cluster_id, node_id } => {
                self.cluster_id = cluster_id;
                self.node_id = node_id;
            }
            TopicCreated { name, id, overrides, partitions } => {
                self.create_topic(id, name.into(), overrides.into());
                self.add_partitions(id, partitions);
            }
            ProducerIds { next } => self.next_producer_id = Some(next),
            TopicDeleted { id } => self.edit_topic(id, |topic| topic.is_deleted = true),
            TopicPurged { id } => self.remove_topic(id),
            PartitionsAdded { id, partitions } => self.add_partitions(id, partitions),
            TopicConfigured { id, overrides } => {
                self.edit_topic(id, |topic| topic.overrides = overrides.into());
            }
            BrokerConfigured { node_id, overrides } => {
                Arc::make_mut(&mut self.broker_overrides).insert(node_id, overrides);
            }
            GroupConfigured { group, overrides } => self.configure_group(&group, overrides),
            Revision { number } => self.revision = number,
            Security(change) => self.security.apply(change),
            Inherited { settings } => {
                self.inherited_settings = settings.into();
                self.has_inherited = true;
            }
            Expiry(state) => self.expiry = state,
            Imported => self.is_new_import = true,
            Started { settings, leader_epoch, epoch_lead, logs } => {
                self.last_settings = settings.into();
                self.leader_epoch = leader_epoch;
                self.epoch_lead = epoch_lead;
                self.is_new_import = false;
                self.has_started = true;
                for (id, logs) in logs {
                    self.edit_topic(id, |topic| {
                        for (partition, offsets) in topic.partitions.iter_mut().zip(logs) {
                            let Some(offsets) = offsets else { continue };
                            Arc::make_mut(partition).epochs.begin(leader_epoch, offsets);
                        }
                    });
                }
            }
        }
    }

    fn into_records(self) -> impl IntoIterator<Item = CatalogRecord> {
        let Self { cluster_id, node_id, leader_epoch, epoch_lead, revision, .. } = self;
        let has_identity = !cluster_id.is_empty() || node_id != 0;
        let mut records = Vec::from_iter(has_identity.then_some(Identity { cluster_id, node_id }));
        if self.has_inherited {
            records.push(Inherited { settings: Arc::unwrap_or_clone(self.inherited_settings) });
        }
        if self.expiry != ExpiryState::default() {
            records.push(Expiry(self.expiry));
        }
        if self.has_started {
            // The epochs that it began are in each topic's record.
            let settings = Arc::unwrap_or_clone(self.last_settings);
            records.push(Started { settings, leader_epoch, epoch_lead, logs: Vec::new() });
        }
        records.extend(self.is_new_import.then_some(Imported));
        for (node_id, overrides) in Arc::unwrap_or_clone(self.broker_overrides) {
            records.push(BrokerConfigured { node_id, overrides });
        }
        for (group, overrides) in &self.group_overrides {
            let overrides = Overrides::clone(overrides);
            records.push(GroupConfigured { group: group.to_string(), overrides });
        }
        records.extend(self.security.records().map(Security));
        let mut topics =
            Vec::from_iter(self.topics.into_iter().map(|(id, all)| (*id, all.clone())));
        topics.sort_unstable_by_key(|(_, topic)| topic.order);
        // A topic's record copies all its partitions, so each is made only when its turn comes.
        let topics = topics.into_iter().flat_map(|(id, topic)| topic.records(id));
        let producer_ids = self.next_producer_id.map(|next| ProducerIds { next });
        let revision = (revision > 0).then_some(Revision { number: revision });
        records.into_iter().chain(topics).chain(producer_ids).chain(revision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::format::epochs::LeaderEpochs;

    #[test]
    fn a_name_or_a_value_that_would_have_been_refused_is_not_sound() {
        let is_sound = |name: &str, retention: &str| {
            let overrides = [("retention.ms".into(), retention.into())].into();
            let record =
                TopicCreated { name: name.into(), id: Uuid::ZERO, overrides, partitions: vec![] };
            CatalogState::is_sound(&record)
        };
        assert!(is_sound("t", "1") && !is_sound("../t", "1") && !is_sound("t", "1\x10"));
    }

    #[test]
    fn churn_leaves_only_what_exists_and_what_awaits_its_purge() {
        let mut state = CatalogState::default();
        let leadership =
            || vec![Leadership { replicas: vec![1], leader: 1, epochs: LeaderEpochs::default() }];
        for round in 0..100 {
            let id = Uuid([round; 16]);
            let name = format!("t{round}");
            let overrides = Overrides::from([("segment.ms".into(), round.to_string())]);
            let records = [
                TopicCreated { name, id, overrides: [].into(), partitions: leadership() },
                PartitionsAdded { id, partitions: leadership() },
                TopicConfigured { id, overrides: overrides.clone() },
                BrokerConfigured { node_id: None, overrides },
                TopicDeleted { id },
                TopicPurged { id },
            ];
            let happened = if round == 7 { 5 } else { 6 };
            records.into_iter().take(happened).for_each(|record| state.apply(record));
        }
        let records = Vec::from_iter(state.into_records());
        let [
            BrokerConfigured { overrides: defaults, .. },
            TopicCreated { name, overrides, partitions, .. },
            TopicDeleted { .. },
        ] = &records[..]
        else {
            panic!("{records:?}")
        };
        assert_eq!((&**name, partitions.len()), ("t7", 2));
        assert_eq!([&overrides["segment.ms"], &defaults["segment.ms"]], ["7", "99"]);
    }
}
