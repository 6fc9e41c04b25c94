//! One member's way to its target. A partition is given only when nobody holds it, and is held
//! until its member says that it has let go, or is removed.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{Partition, flatten};
use crate::kafka::protocol::messages::consumer_group::IdPartitions;

/// Each with the member's epoch when it was given.
pub type Held = BTreeMap<Partition, i32>;

#[derive(Clone, Default)]
pub struct Progress {
    pub epoch: i32,
    /// What a member that missed the last answer still has.
    pub previous_epoch: i32,
    pub state: State,
    pub assigned: Held,
    pub revoking: Held,
}

/// With Kafka's stored codes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Stable = 0,
    Revoking = 1,
    /// Others have yet to let go of some of its target.
    Waiting = 2,
}

impl Progress {
    /// The next step, if one can be taken. A member that does not say what it `owns` may own all.
    pub fn advance(
        &self,
        (target, target_epoch): (&BTreeSet<Partition>, i32),
        owns: Option<&[IdPartitions]>,
        holders: &Holders,
    ) -> Option<Self> {
        let owns_any = |of: &Held| {
            !of.is_empty() && owns.is_none_or(|owns| flatten(owns).any(|it| of.contains_key(&it)))
        };
        if self.has_reached(target_epoch) || owns_any(&self.revoking) {
            return None;
        }
        let previous_epoch = self.epoch;
        let (mut assigned, revoking): (Held, Held) =
            self.assigned.iter().partition(|(it, _)| target.contains(it));
        if owns_any(&revoking) {
            // A second revocation has its own epoch, so that the first is known to be over.
            let epoch = (self.epoch + i32::from(self.state == State::Revoking)).min(target_epoch);
            return Some(Self {
                epoch,
                previous_epoch,
                state: State::Revoking,
                assigned,
                revoking,
            });
        }

        for &partition in target.iter().filter(|it| self.may_take(it, holders)) {
            assigned.insert(partition, target_epoch);
        }
        let state = if assigned.len() == target.len() { State::Stable } else { State::Waiting };
        let is_step =
            (state, target_epoch) != (self.state, self.epoch) || assigned != self.assigned;
        let revoking = Held::new();
        is_step.then_some(Self { epoch: target_epoch, previous_epoch, state, assigned, revoking })
    }

    /// Whether it could be given this now, having let go of what it was revoking.
    pub fn may_take(&self, partition: &Partition, holders: &Holders) -> bool {
        holders.count(partition) == u32::from(self.revoking.contains_key(partition))
    }

    pub fn has_reached(&self, target_epoch: i32) -> bool {
        self.state == State::Stable && self.epoch == target_epoch
    }

    pub fn has_held_since(&self, partition: Partition, epoch: i32) -> bool {
        let since = self.assigned.get(&partition).or(self.revoking.get(&partition));
        since.is_some_and(|since| *since <= epoch)
    }

    pub fn held(&self) -> impl Iterator<Item = Partition> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub fn held_count(&self) -> usize {
        self.assigned.len() + self.revoking.len()
    }
}

/// How many members hold each partition. Only a classic leader can have given one to several.
#[derive(Default)]
pub struct Holders(FxHashMap<Partition, u32>);

impl Holders {
    pub fn claim(&mut self, progress: &Progress) {
        progress.held().for_each(|it| *self.0.entry(it).or_default() += 1);
    }

    pub fn release(&mut self, progress: &Progress) {
        for partition in progress.held() {
            match self.0.entry(partition) {
                Entry::Occupied(entry) if *entry.get() == 1 => drop(entry.remove()),
                Entry::Occupied(mut entry) => *entry.get_mut() -= 1,
                Entry::Vacant(_) => {}
            }
        }
        if self.0.len() < self.0.capacity() / 8 {
            self.0.shrink_to_fit();
        }
    }

    fn count(&self, partition: &Partition) -> u32 {
        self.0.get(partition).copied().unwrap_or(0)
    }
}
