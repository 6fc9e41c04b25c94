//! A group's members, with the totals that requests need. The totals change with each member, so
//! that a join or a heartbeat costs no more in a large group than in a small one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

pub trait GroupMember {
    type Totals: Default + PartialEq;

    /// The `group.instance.id` of a static member, which keeps its place when it restarts.
    fn instance_id(&self) -> Option<&str>;
    /// Adds the member to the totals if `sign` is 1, and takes it out again if that is -1.
    fn count(&self, id: &str, totals: &mut Self::Totals, sign: isize);
}

/// It derefs to the members by their ids.
pub struct Members<M: GroupMember> {
    by_id: BTreeMap<String, M>,
    /// The instance id and the member id of each static member.
    statics: BTreeSet<(String, String)>,
    totals: M::Totals,
}

/// How many members have named each protocol, assignor, topic or pattern.
#[derive(Default, PartialEq)]
pub struct Mentions(BTreeMap<String, usize>);

impl<M: GroupMember> Default for Members<M> {
    fn default() -> Self {
        Self { by_id: BTreeMap::new(), statics: BTreeSet::new(), totals: M::Totals::default() }
    }
}

impl<M: GroupMember> Deref for Members<M> {
    type Target = BTreeMap<String, M>;

    fn deref(&self) -> &Self::Target {
        &self.by_id
    }
}

impl<M: GroupMember> FromIterator<(String, M)> for Members<M> {
    fn from_iter<I: IntoIterator<Item = (String, M)>>(all: I) -> Self {
        let mut members = Self::default();
        all.into_iter().for_each(|(id, member)| members.insert(id, member));
        members
    }
}

impl<M: GroupMember> Members<M> {
    pub fn totals(&self) -> &M::Totals {
        &self.totals
    }

    /// The member id of the static member with this instance id.
    pub fn static_id(&self, instance_id: &str) -> Option<&String> {
        let (found, id) = self.statics.range((instance_id.to_owned(), String::new())..).next()?;
        (found == instance_id).then_some(id)
    }

    pub fn insert(&mut self, id: String, member: M) {
        self.remove(&id);
        member.count(&id, &mut self.totals, 1);
        self.statics.extend(member.instance_id().map(|name| (name.to_owned(), id.clone())));
        self.by_id.insert(id, member);
    }

    pub fn remove(&mut self, id: &str) -> Option<M> {
        let (id, member) = self.by_id.remove_entry(id)?;
        member.count(&id, &mut self.totals, -1);
        if let Some(instance_id) = member.instance_id() {
            self.statics.remove(&(instance_id.to_owned(), id));
        }
        let is_right = !self.by_id.is_empty() || self.totals == M::Totals::default();
        assert!(is_right, "a member has changed without being counted");
        Some(member)
    }

    /// For changes that touch neither the totals nor the instance id, such as to a deadline.
    pub fn get_mut(&mut self, id: &str) -> Option<&mut M> {
        self.by_id.get_mut(id)
    }

    /// Like [`Self::get_mut`], for every member.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&String, &mut M)> {
        self.by_id.iter_mut()
    }

    /// Changes every member in any way but its instance id, and counts them anew.
    pub fn edit_all(&mut self, mut edit: impl FnMut(&str, &mut M)) {
        self.totals = M::Totals::default();
        for (id, member) in &mut self.by_id {
            edit(id, member);
            member.count(id, &mut self.totals, 1);
        }
    }
}

impl Mentions {
    pub fn of(&self, name: &str) -> usize {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn count(&mut self, name: &str, sign: isize) {
        match self.0.get_mut(name) {
            Some(1) if sign < 0 => _ = self.0.remove(name),
            Some(count) => add(count, 1, sign),
            None => add(self.0.entry(name.into()).or_default(), 1, sign),
        }
    }
}

/// Adds `amount` to a total, or takes it away, as `sign` says.
pub fn add(total: &mut usize, amount: usize, sign: isize) {
    *total = total.strict_add_signed(sign * amount.cast_signed());
}
