//! Rebuilds the groups of one partition from its records.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bytes::Bytes;

use super::classic::ClassicGroup;
use super::commits::Commits;
use super::consumer::StoredConsumers;
use super::group::{Group, Members};
use super::member::detach;
use super::{CoordinatorContext, Groups};
use crate::kafka::protocol::group_records::*;
use crate::kafka::protocol::{DecodeError, Versioned, version_of};

/// Only the latest value of each key counts, so compaction changes nothing here.
#[derive(Default)]
pub struct Loader(BTreeMap<String, Stored>);

#[derive(Default)]
struct Stored {
    commits: Commits,
    classic: Option<ClassicGroupValue>,
    consumers: StoredConsumers,
}

impl Loader {
    /// Records of kinds that are not ours are passed over. One in a transaction that is still open comes
    /// with its producer's id.
    pub fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        open_for: Option<i64>,
    ) -> Result<(), DecodeError> {
        let kind = version_of(key).ok_or(DecodeError::BadVersion)?;
        if !kind::ALL.contains(&kind) {
            return Ok(());
        }
        let Key { group, topic, partition, member_id } = Key::decode(&detach(key))?;
        let value: Option<Bytes> = value.map(detach);
        let mut entry = match self.0.entry(group) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Stored::default()),
        };
        let Stored { commits, classic, consumers } = entry.get_mut();
        let replayed = match (kind, value) {
            (kind::OLD_COMMIT | kind::COMMIT, Some(value)) => CommitValue::decode(&value)
                .map(|it| commits.insert(open_for, topic.into(), partition, it)),
            (kind::OLD_COMMIT | kind::COMMIT, None) => {
                commits.forget(&topic, partition);
                Ok(())
            }
            (kind::CLASSIC_GROUP, value) => {
                value.as_ref().map(ClassicGroupValue::decode).transpose().map(|it| *classic = it)
            }
            (_, value) => consumers.replay(kind, member_id, value),
        };
        if commits.is_empty() && classic.is_none() && consumers.is_empty() {
            entry.remove();
        }
        replayed
    }

    pub fn finish(self, scene: CoordinatorContext<'_>, rng: fastrand::Rng) -> Groups {
        let mut groups = Groups::new(scene, rng);
        for (name, Stored { commits, classic, consumers }) in self.0 {
            commits.pending.producers().for_each(|id| groups.await_marker(id, &name));
            groups.restore(scene, &name, |turn| {
                let members = match (consumers.restore(turn), classic) {
                    (Some(group), _) => Members::Consumer(group),
                    (None, Some(value)) => Members::Classic(ClassicGroup::restore(turn, value)),
                    (None, None) => Members::default(),
                };
                Group { members, commits, ..Group::default() }
            });
        }
        groups
    }
}
