//! The catalog as it is stored.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::draft::check_name;
use crate::base::config::{Overrides, Subject, can_inherit};
use crate::base::expiry::ExpiryState;
use crate::base::{Offset, Uuid};
use crate::kafka::format::epochs::Epochs;
use crate::security::{Change, Policy};
use crate::storage::state_log::StateMachine;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Identity {
        /// Kafka takes any text for one.
        cluster_id: String,
        node_id: i32,
    },
    TopicCreated {
        name: String,
        id: Uuid,
        overrides: Overrides,
        partitions: Vec<Leadership>,
    },
    /// Ids below `next` may have been given out.
    ProducerIds {
        next: i64,
    },
    /// Clients no longer see it. Its files may remain, so its name is still taken.
    TopicDeleted {
        id: Uuid,
    },
    /// Its files are durably gone.
    TopicPurged {
        id: Uuid,
    },
    PartitionsAdded {
        id: Uuid,
        partitions: Vec<Leadership>,
    },
    /// Replaces all of its own settings.
    TopicConfigured {
        id: Uuid,
        overrides: Overrides,
    },
    /// Replaces all the dynamic settings of one node or, with none, the cluster's defaults.
    BrokerConfigured {
        node_id: Option<i32>,
        overrides: Overrides,
    },
    /// Replaces all of its own settings. They do not depend on the group's existence.
    GroupConfigured {
        group: String,
        overrides: Overrides,
    },
    /// Counts the commits, so that a catalog and its copy can be told apart.
    Revision {
        number: u64,
    },
    Security(Change),
    /// The settings that came with an import or a restore: those that decide how long things are
    /// kept, and the other defaults of topics. The broker's own win over them.
    Inherited {
        settings: Overrides,
    },
    /// An import that does not know Kafka's settings writes this with `Hold::Import`.
    Expiry(ExpiryState),
    /// Every import writes this. Without it, a first start would take the directory for a restored
    /// backup, and put a `Hold` on its expiry.
    Imported,
    /// The broker has started.
    Started {
        /// Those that it was given or has inherited, of the settings that can be inherited.
        settings: Overrides,
        leader_epoch: i32,
        /// How far that is ahead of the clock's, since the clock has gone back.
        epoch_lead: i32,
        /// The offsets that each partition's segments span. The epoch begins at their end. A partition
        /// that could not be recovered has none, and keeps its epoch.
        logs: Vec<(Uuid, Vec<Option<Range<Offset>>>)>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leadership {
    pub replicas: Vec<i32>,
    pub leader: i32,
    pub epochs: Epochs,
}

/// Begins `epoch` in the partitions of one topic, as [`Record::Started`] lists them.
pub(super) fn begin_epoch<'a>(
    epoch: i32,
    partitions: impl Iterator<Item = &'a mut Leadership>,
    logs: Vec<Option<Range<Offset>>>,
) {
    for (partition, offsets) in partitions.zip(logs) {
        if let Some(offsets) = offsets {
            partition.epochs.begin(epoch, offsets);
        }
    }
}

/// The records that still matter. Changes to a topic are folded into its creation.
#[derive(Clone, Default)]
pub struct History {
    pub revision: u64,
    identity: Option<Record>,
    inherited: Option<Record>,
    expiry: Option<Record>,
    /// `Imported` or `Started`, whichever came last.
    last_start: Option<Record>,
    producer_ids: Option<Record>,
    brokers: BTreeMap<Option<i32>, Record>,
    groups: BTreeMap<String, Overrides>,
    policy: Policy,
    topics: FxHashMap<Uuid, StoredTopic>,
    topics_created: usize,
}

#[derive(Clone)]
struct StoredTopic {
    /// Its place in the order of creation, which deals partitions out evenly.
    rank: usize,
    name: String,
    overrides: Overrides,
    partitions: Vec<Leadership>,
    deleted: bool,
}

impl History {
    fn edit(&mut self, id: Uuid, edit: impl FnOnce(&mut StoredTopic)) {
        self.topics.entry(id).and_modify(edit);
    }
}

impl StateMachine for History {
    type Record = Record;

    fn is_sound(record: &Record) -> bool {
        match record {
            Record::TopicCreated { name, overrides, .. } => {
                check_name(name).is_ok() && Subject::Topic.can_have(overrides)
            }
            Record::TopicConfigured { overrides, .. } => Subject::Topic.can_have(overrides),
            Record::BrokerConfigured { overrides, .. } => Subject::Broker.can_have(overrides),
            Record::GroupConfigured { overrides, .. } => Subject::Group.can_have(overrides),
            Record::Inherited { settings } | Record::Started { settings, .. } => {
                can_inherit(settings)
            }
            Record::Expiry(state) => state.lag_ms >= 0,
            Record::Security(change) => change.is_sound(),
            _ => true,
        }
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Revision { number } => self.revision = number,
            Record::Security(change) => self.policy.apply(change),
            Record::Identity { .. } => self.identity = Some(record),
            Record::Inherited { .. } => self.inherited = Some(record),
            Record::Expiry(_) => self.expiry = Some(record),
            Record::Imported => self.last_start = Some(record),
            Record::Started { settings, leader_epoch, epoch_lead, logs } => {
                for (id, logs) in logs {
                    self.edit(id, |it| begin_epoch(leader_epoch, it.partitions.iter_mut(), logs));
                }
                self.last_start =
                    Some(Record::Started { settings, leader_epoch, epoch_lead, logs: Vec::new() });
            }
            Record::ProducerIds { .. } => self.producer_ids = Some(record),
            Record::BrokerConfigured { node_id, .. } => drop(self.brokers.insert(node_id, record)),
            Record::GroupConfigured { group, overrides } => match overrides.is_empty() {
                true => drop(self.groups.remove(&group)),
                false => drop(self.groups.insert(group, overrides)),
            },
            Record::TopicCreated { name, id, overrides, partitions } => {
                let rank = self.topics_created;
                self.topics_created += 1;
                self.topics
                    .insert(id, StoredTopic { rank, name, overrides, partitions, deleted: false });
            }
            Record::PartitionsAdded { id, partitions } => {
                self.edit(id, |topic| topic.partitions.extend(partitions));
            }
            Record::TopicConfigured { id, overrides } => {
                self.edit(id, |topic| topic.overrides = overrides);
            }
            Record::TopicDeleted { id } => self.edit(id, |topic| topic.deleted = true),
            Record::TopicPurged { id } => drop(self.topics.remove(&id)),
        }
    }

    fn into_records(self) -> Vec<Record> {
        let mut topics: Vec<_> = self.topics.into_iter().collect();
        topics.sort_unstable_by_key(|(_, topic)| topic.rank);
        let topics = topics.into_iter().flat_map(|(id, topic)| {
            let StoredTopic { name, overrides, partitions, deleted, .. } = topic;
            let created = Record::TopicCreated { name, id, overrides, partitions };
            [created].into_iter().chain(deleted.then_some(Record::TopicDeleted { id }))
        });
        let groups = self.groups.into_iter();
        let groups = groups.map(|(group, overrides)| Record::GroupConfigured { group, overrides });
        let settings = self
            .brokers
            .into_values()
            .chain(groups)
            .chain(self.policy.changes().map(Record::Security));
        let revision = (self.revision > 0).then_some(Record::Revision { number: self.revision });
        let counters = self.producer_ids.into_iter().chain(revision);
        self.identity
            .into_iter()
            .chain(self.inherited)
            .chain(self.expiry)
            .chain(self.last_start)
            .chain(settings)
            .chain(topics)
            .chain(counters)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_or_a_value_that_would_have_been_refused_is_not_sound() {
        let is_sound = |name: &str, retention: &str| {
            let overrides = [("retention.ms".into(), retention.into())].into();
            let (name, id, partitions) = (name.into(), Uuid::ZERO, Vec::new());
            History::is_sound(&Record::TopicCreated { name, id, overrides, partitions })
        };
        assert!(is_sound("t", "1") && !is_sound("../t", "1") && !is_sound("t", "1\x10"));
    }

    #[test]
    fn churn_leaves_only_what_exists_and_what_awaits_its_purge() {
        let mut history = History::default();
        let leadership =
            || vec![Leadership { replicas: vec![1], leader: 1, epochs: Epochs::default() }];
        for round in 0..100 {
            let (id, name) = (Uuid([round; 16]), format!("t{round}"));
            let overrides = Overrides::from([("segment.ms".into(), round.to_string())]);
            let records = [
                Record::TopicCreated { name, id, overrides: [].into(), partitions: leadership() },
                Record::PartitionsAdded { id, partitions: leadership() },
                Record::TopicConfigured { id, overrides: overrides.clone() },
                Record::BrokerConfigured { node_id: None, overrides },
                Record::TopicDeleted { id },
                Record::TopicPurged { id },
            ];
            let happened = if round == 7 { 5 } else { 6 };
            records.into_iter().take(happened).for_each(|record| history.apply(record));
        }
        let records = history.into_records();
        let [
            Record::BrokerConfigured { overrides: defaults, .. },
            Record::TopicCreated { name, overrides, partitions, .. },
            Record::TopicDeleted { .. },
        ] = &records[..]
        else {
            panic!("{records:?}")
        };
        assert_eq!((&**name, partitions.len()), ("t7", 2));
        assert_eq!([&overrides["segment.ms"], &defaults["segment.ms"]], ["7", "99"]);
    }
}
