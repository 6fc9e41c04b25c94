//! Rebuilds the groups of one partition of `__consumer_offsets` from its records.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bytes::Bytes;

use super::classic::ClassicGroup;
use super::consumer::StoredConsumerGroup;
use super::context::GroupContext;
use super::membership::Membership;
use super::offsets::Offsets;
use super::pending_offsets::Commit;
use super::state::Group;
use crate::kafka::protocol::group_records::*;
use crate::kafka::protocol::{DecodeError, Versioned, version_of};

/// Collects the latest value of each key. Nothing else counts, so compaction changes nothing here.
#[derive(Default)]
pub struct GroupLoader(pub(super) BTreeMap<String, StoredGroup>);

#[derive(Default)]
pub(super) struct StoredGroup {
    pub offsets: Offsets,
    classic: Option<ClassicGroupValue>,
    consumer: StoredConsumerGroup,
}

impl GroupLoader {
    /// Takes the next record of the log, and skips it if it is of a kind that only Kafka uses.
    /// `open_producer` is the id of its producer if it is in a transaction that is still open.
    pub fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        open_producer: Option<i64>,
    ) -> Result<(), DecodeError> {
        let kind = version_of(key).ok_or(DecodeError::BadVersion)?;
        if !kind::ALL.contains(&kind) {
            return Ok(());
        }
        let Key { group, topic, partition, member_id } = Key::decode(&Bytes::copy_from_slice(key))?;
        let mut entry = match self.0.entry(group) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(StoredGroup::default()),
        };
        let StoredGroup { offsets, classic, consumer } = entry.get_mut();
        let topic = topic.into();
        let replayed = match (kind, value.map(Bytes::copy_from_slice)) {
            (kind::OLD_COMMIT | kind::COMMIT, Some(value)) => {
                CommitValue::decode(&value).map(|value| {
                    offsets.insert(
                        open_producer,
                        Commit { topic, partition, value, circumstances: Default::default() },
                    )
                })
            }
            (kind::OLD_COMMIT | kind::COMMIT, None) => {
                offsets.remove(&topic, partition);
                Ok(())
            }
            (kind::CLASSIC_GROUP, value) => {
                value.as_ref().map(ClassicGroupValue::decode).transpose().map(|new| *classic = new)
            }
            (_, value) => consumer.replay(kind, member_id, value),
        };
        if offsets.is_empty() && classic.is_none() && consumer.is_empty() {
            entry.remove();
        }
        replayed
    }
}

impl StoredGroup {
    pub fn restore(self, cx: &mut GroupContext<'_>) -> Group {
        cx.members_changed = true;
        let members = match (self.consumer.restore(cx), self.classic) {
            (Some(group), _) => Membership::Consumer(group),
            (None, Some(value)) => Membership::Classic(ClassicGroup::restore(cx, value)),
            (None, None) => Membership::default(),
        };
        Group { members, offsets: self.offsets, ..Group::default() }
    }
}
