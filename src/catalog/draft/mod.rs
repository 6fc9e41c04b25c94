//! Planning a change to the catalog: the rules that it must keep, and the records that make it.
//!
//! Everything that is not deterministic, such as a new topic's id or the time, is decided here and
//! put in a record. This file has the changes to settings and to the node's identity.

mod security;
mod start;
mod topics;

pub use self::start::{RecoveredLogs, Start, time_left_in_epoch};
use super::change::{Change, describe};
use super::limits::{EntryKind, EntryLimitError};
use super::record::CatalogRecord;
use super::snapshot::Snapshot;
use super::topic::Topic;
use crate::base::config::{BrokerConfig, DynamicScope, Overrides};

/// The changes of one commit, while they are planned. Each is applied to a private snapshot at
/// once, so the next is checked against it. A change that is refused adds no record.
pub struct CatalogDraft<'a> {
    snapshot: Snapshot,
    records: Vec<CatalogRecord>,
    /// What the records since the last `take_changes` do.
    changes: Vec<Change>,
    /// Whether the change being planned is to be answered only once deleted topics' files have gone.
    awaits_removal: bool,
    pub config: &'a BrokerConfig,
    /// The memory that each kind of entry may take.
    max_entry_bytes: usize,
    rng: &'a mut fastrand::Rng,
}

impl<'a> CatalogDraft<'a> {
    pub(super) fn new(
        base: &Snapshot,
        config: &'a BrokerConfig,
        max_entry_bytes: usize,
        rng: &'a mut fastrand::Rng,
    ) -> Self {
        let snapshot = base.clone();
        let (records, changes) = Default::default();
        Self { snapshot, records, changes, awaits_removal: false, config, max_entry_bytes, rng }
    }

    /// Returns the planned records, and the snapshot that they lead to.
    pub(super) fn finish(self) -> (Vec<CatalogRecord>, Snapshot) {
        (self.records, self.snapshot)
    }

    /// Describes what has been planned since the last call.
    pub(super) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Whether the answer to what has been planned since the last call must wait for a removal.
    pub(super) fn take_awaits_removal(&mut self) -> bool {
        std::mem::take(&mut self.awaits_removal)
    }

    /// The catalog with the changes so far applied.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Checks that there is room for one more entry of this kind.
    pub fn check_room_for(&self, kind: EntryKind) -> Result<(), EntryLimitError> {
        kind.check_room(&self.snapshot, self.max_entry_bytes)
    }

    /// Replaces all of the topic's overrides.
    pub fn configure_topic(&mut self, topic: &Topic, overrides: Overrides) {
        if overrides != *topic.overrides {
            self.apply(CatalogRecord::TopicConfigured { id: topic.id, overrides });
        }
    }

    /// Replaces all the dynamic settings of `scope`.
    pub fn configure_broker(&mut self, scope: DynamicScope, overrides: Overrides) {
        if overrides != *self.snapshot.defaults.dynamic(scope) {
            let node_id = (scope == DynamicScope::Broker).then_some(self.snapshot.node_id);
            self.apply(CatalogRecord::BrokerConfigured { node_id, overrides });
        }
    }

    /// Replaces all of the group's overrides.
    pub fn configure_group(&mut self, group: &str, overrides: Overrides) {
        if overrides != *self.snapshot.group_overrides(group) {
            self.apply(CatalogRecord::GroupConfigured { group: group.into(), overrides });
        }
    }

    /// Changes the node's id, unless it has partitions, whose records name the old one.
    pub fn renumber_unused_node(&mut self, node_id: i32) {
        if self.snapshot.partition_count == 0 && self.snapshot.node_id != node_id {
            let cluster_id = self.snapshot.cluster_id.clone();
            self.apply(CatalogRecord::Identity { cluster_id, node_id });
        }
    }

    /// Changes the cluster's id, unless the node has partitions.
    pub fn rename_unused_cluster(&mut self, cluster_id: &str) {
        if self.snapshot.partition_count == 0 && self.snapshot.cluster_id != cluster_id {
            let node_id = self.snapshot.node_id;
            self.apply(CatalogRecord::Identity { cluster_id: cluster_id.into(), node_id });
        }
    }

    fn apply(&mut self, record: CatalogRecord) {
        self.changes.extend(describe(&self.snapshot, &record));
        self.snapshot.apply(record.clone());
        self.records.push(record);
    }
}

#[cfg(test)]
impl Snapshot {
    /// Makes a change in memory alone.
    pub fn edit<T>(
        &mut self,
        config: &BrokerConfig,
        plan: impl FnOnce(&mut CatalogDraft<'_>) -> T,
    ) -> T {
        let rng = &mut fastrand::Rng::with_seed(self.records_applied as u64);
        let mut draft = CatalogDraft::new(self, config, super::limits::MIN_ENTRY_BYTES, rng);
        let planned = plan(&mut draft);
        let deleted = Vec::from_iter(draft.snapshot.deleting().map(|topic| topic.id));
        deleted.into_iter().for_each(|id| draft.purge_topic(id));
        *self = draft.snapshot;
        planned
    }
}
