//! How one member moves to its target assignment. A partition is assigned only when nobody owns it,
//! and is owned until its member says that it has revoked it, or is removed.
//!
//! For example, A owns partitions 0 and 1 at epoch 1, and B joins. The target of epoch 2 gives 1 to
//! B.
//!
//! | Heartbeat | Epoch | State | Assigned | Revoking |
//! |---|---|---|---|---|
//! | B joins | 2 | UnreleasedPartitions | | |
//! | A owns 0 and 1 | 1 | UnrevokedPartitions | 0 | 1 |
//! | A owns 0 | 2 | Stable | 0 | |
//! | B owns nothing | 2 | Stable | 1 | |

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::base::PartitionId;

/// Partitions, each with the member's epoch when it was assigned.
pub type PartitionEpochs = BTreeMap<PartitionId, i32>;

/// How far a member has come towards its target.
#[derive(Clone, Default)]
pub struct CurrentAssignment {
    pub epoch: i32,
    /// The epoch that the member still has if it missed the last response.
    pub previous_epoch: i32,
    pub state: MemberState,
    pub assigned: PartitionEpochs,
    pub revoking: PartitionEpochs,
}

/// The names and the stored numbers are Kafka's.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum MemberState {
    #[default]
    Stable = 0,
    /// The member must revoke partitions before it can move on.
    UnrevokedPartitions = 1,
    /// Other members have yet to revoke some of this member's target.
    UnreleasedPartitions = 2,
}

impl CurrentAssignment {
    /// The next step towards `target`, if one can be taken. `reported` are the partitions that the
    /// member says it owns. If it does not say, it may still own any that it has had.
    pub fn advance(
        &self,
        target: &BTreeSet<PartitionId>,
        target_epoch: i32,
        reported: Option<impl Iterator<Item = PartitionId> + Clone>,
        owners: &OwnerCounts,
    ) -> Option<Self> {
        let owns_any = |of: &PartitionEpochs| {
            let is_among = |partition| of.contains_key(&partition);
            !of.is_empty() && reported.clone().is_none_or(|mut reported| reported.any(is_among))
        };
        if self.has_reached(target_epoch) || owns_any(&self.revoking) {
            return None;
        }
        let (assigned, revoking): (PartitionEpochs, PartitionEpochs) =
            self.assigned.iter().partition(|(partition, _)| target.contains(partition));
        let mut next = Self { previous_epoch: self.epoch, assigned, ..Self::default() };
        if owns_any(&revoking) {
            // A second revocation has its own epoch, so that the first is known to be over.
            let is_second = self.state == MemberState::UnrevokedPartitions;
            let epoch = self.epoch.saturating_add(is_second.into()).min(target_epoch);
            return Some(Self { epoch, state: MemberState::UnrevokedPartitions, revoking, ..next });
        }

        next.epoch = target_epoch;
        let free = target.iter().filter(|partition| self.may_take(partition, owners));
        next.assigned.extend(free.map(|partition| (*partition, target_epoch)));
        if next.assigned.len() != target.len() {
            next.state = MemberState::UnreleasedPartitions;
        }
        let is_same = next.state == self.state && next.epoch == self.epoch;
        (!is_same || next.assigned != self.assigned).then_some(next)
    }

    /// Whether the partition could be assigned to the member now, once it has finished revoking.
    pub fn may_take(&self, partition: &PartitionId, owners: &OwnerCounts) -> bool {
        let count = owners.counts.get(partition).copied().unwrap_or(0);
        count == u32::from(self.revoking.contains_key(partition))
    }

    pub fn has_reached(&self, target_epoch: i32) -> bool {
        self.state == MemberState::Stable && self.epoch == target_epoch
    }

    /// The epoch at which the member was assigned the partition, if it still owns it.
    pub fn owned_since(&self, partition: PartitionId) -> Option<i32> {
        self.assigned.get(&partition).or(self.revoking.get(&partition)).copied()
    }

    pub fn owned(&self) -> impl Iterator<Item = PartitionId> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub fn owned_count(&self) -> usize {
        self.assigned.len() + self.revoking.len()
    }
}

/// How many members own each partition. The coordinator never gives one to several, but the leader
/// of a classic group may have done so before an upgrade.
#[derive(Default)]
pub struct OwnerCounts {
    counts: FxHashMap<PartitionId, u32>,
    total: usize,
}

impl OwnerCounts {
    pub fn is_free(&self, partition: &PartitionId) -> bool {
        !self.counts.contains_key(partition)
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// The sum of the counts.
    pub fn total(&self) -> usize {
        self.total
    }

    pub fn add(&mut self, member: &CurrentAssignment) {
        self.total += member.owned_count();
        member.owned().for_each(|partition| *self.counts.entry(partition).or_default() += 1);
    }

    pub fn remove(&mut self, member: &CurrentAssignment) {
        self.total -= member.owned_count();
        for partition in member.owned() {
            let count = self.counts.get_mut(&partition).expect("every owned partition is counted");
            *count -= 1;
            if *count == 0 {
                self.counts.remove(&partition);
            }
        }
        if self.counts.len() < self.counts.capacity() / 8 {
            self.counts.shrink_to_fit();
        }
    }

    /// Records one member's step, and asserts the protocol's promise: what it gains is its alone.
    pub fn replace(&mut self, old: &CurrentAssignment, new: &CurrentAssignment) {
        self.add(new);
        self.remove(old);
        let mut gained = new.assigned.keys().filter(|one| !old.assigned.contains_key(one));
        assert!(gained.all(|partition| self.counts[partition] == 1), "a partition has two owners");
        assert_eq!(new.state == MemberState::UnrevokedPartitions, !new.revoking.is_empty());
    }
}
