//! The packed rows of all of one coordinator's groups and committed offsets.
//!
//! | Key | Value |
//! |---|---|
//! | A group's id, `FF` | What is kept of the group while it is idle |
//! | A group's id, `FF`, a topic's number, a partition | A committed offset |
//!
//! No text has the byte `FF`, so a group's rows lie together, and its id is stored about once for
//! them all. A group exists as long as it has any row.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::idle::IdleGroup;
use super::pending_offsets::Commit;
use super::topic_numbers::{DELETED, TopicNumbers};
use crate::base::{Offset, Timestamp};
use crate::catalog::Snapshot;
use crate::coordinator::PAGE_ROWS;
use crate::coordinator::claims::Claims;
use crate::coordinator::memory::long_id_bytes;
use crate::coordinator::packed::{PackedMap, pack, unpack};

const END_OF_ID: u8 = 0xff;
/// At most what an offset adds to the table, besides its metadata and a long id.
const OFFSET_BYTES: usize = 64;

#[derive(Default)]
pub struct GroupTable {
    rows: PackedMap,
    pub topics: TopicNumbers,
    pub claims: Claims,
}

/// A committed offset. A field that is usually near another is kept as the difference, which packs
/// smaller.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Committed<'a> {
    pub offset: Offset,
    pub leader_epoch: i32,
    pub metadata: &'a str,
    pub time: Timestamp,
    pub expires: Timestamp,
    /// The connection or the producer that sent it, if that was no member.
    pub standalone: Option<u64>,
    /// How long before `time` the offset last changed.
    unmoved_ms: i64,
    /// How many markers and aborted records were known to follow it.
    markers: i64,
    incarnation: u32,
}

pub struct OffsetRow<'a> {
    pub topic: &'a Arc<str>,
    pub partition: i32,
    pub value: Committed<'a>,
    /// Whether its topic has been deleted, so that it only waits for its tombstone.
    pub is_orphan: bool,
}

/// A run of one group's offsets, in the order of the table.
#[derive(Clone, Copy)]
pub struct Part {
    /// The lowest topic's number and partition that it may have.
    start: [u8; 8],
    /// The most offsets that it has.
    pub offsets: usize,
}

/// What a walk over the table learns of a group.
pub struct GroupSummary<'a> {
    pub id: String,
    row: Option<&'a [u8]>,
    pub offsets: usize,
    pub has_orphans: bool,
    /// The time of its oldest commit.
    pub oldest: Option<Timestamp>,
    /// Whether any of its offsets has an expiry time of its own.
    pub has_own_expiry: bool,
}

impl Committed<'_> {
    /// When the offset last changed.
    pub fn moved(&self) -> Timestamp {
        Timestamp(self.time.0.saturating_sub(self.unmoved_ms))
    }

    /// Up to here, only markers and aborted records are known to follow the offset.
    pub fn next_record(&self) -> Offset {
        self.offset + self.markers
    }
}

impl Part {
    /// As many offsets as one step of a sweep acts on.
    pub const FIRST: Self = Self { start: [0; 8], offsets: PAGE_ROWS / 4 };
    pub const ALL: Self = Self { offsets: usize::MAX, ..Self::FIRST };
}

impl GroupSummary<'_> {
    pub fn idle(&self) -> IdleGroup {
        self.row.map(unpack).unwrap_or_default()
    }
}

impl GroupTable {
    pub fn footprint(&self) -> usize {
        self.rows.footprint() + self.topics.footprint() + self.claims.long_id_bytes()
    }

    /// At most what one more offset of the group takes, besides its metadata.
    pub fn offset_bytes(group: &str) -> usize {
        OFFSET_BYTES + long_id_bytes(group)
    }

    /// What is kept of the group, or `None` if it does not exist.
    pub fn group(&self, group: &str) -> Option<IdleGroup> {
        let own = key_of(group, &[]);
        let mut rows = self.rows.rows_from(&own);
        let (key, value) = rows.next_row().filter(|(key, _)| key.starts_with(&own))?;
        Some(if key == own { unpack(value) } else { IdleGroup::default() })
    }

    pub fn set_group(&mut self, group: &str, idle: &IdleGroup) {
        if self.rows.insert(&key_of(group, &[]), pack(idle)) {
            self.claims.add_row(group);
        }
    }

    /// Removes the group's own row, and leaves its offsets.
    pub fn remove_group(&mut self, group: &str) {
        if self.rows.remove(&key_of(group, &[])).is_some() {
            self.claims.remove_row(group);
        }
    }

    pub fn offset(&self, group: &str, topic: &str, partition: i32) -> Option<OffsetRow<'_>> {
        let number = self.topics.find(topic)?;
        let value = self.rows.get(&offset_key(group, number, partition))?;
        Some(self.offset_row(number, partition, value))
    }

    /// The group's offsets. Those of one topic come together, by their partitions.
    pub fn offsets(&self, group: &str) -> impl Iterator<Item = OffsetRow<'_>> + use<'_> {
        self.offsets_in(group, Part::ALL)
    }

    pub fn offsets_in(
        &self,
        group: &str,
        part: Part,
    ) -> impl Iterator<Item = OffsetRow<'_>> + use<'_> {
        let prefix = key_of(group, &[]);
        let mut rows = self.rows.rows_from(&key_of(group, &part.start));
        let next = move || {
            let (key, value) = rows.next_row()?;
            let (number, partition) = parse_place(key.strip_prefix(&prefix[..])?)?;
            Some(self.offset_row(number, partition, value))
        };
        std::iter::from_fn(next).take(part.offsets)
    }

    /// The part of the same size that follows `part`, if the group has more offsets.
    pub fn part_after(&self, group: &str, part: Part) -> Option<Part> {
        let first =
            self.offsets_in(group, Part { start: part.start, ..Part::ALL }).nth(part.offsets)?;
        Some(Part { start: place_of(self.topics.find(first.topic)?, first.partition), ..part })
    }

    pub fn has_offsets_in(&self, group: &str, topic: &str) -> bool {
        self.topics.find(topic).is_some_and(|number| {
            let first = Part { start: place_of(number, 0), offsets: 1 };
            self.offsets_in(group, first).any(|row| **row.topic == *topic)
        })
    }

    /// Sets an offset. One that is loaded after its topic's deletion is an orphan from the start.
    pub fn put_offset(&mut self, catalog: &Snapshot, group: &str, commit: &Commit) {
        let Commit { topic, partition, value, circumstances } = commit;
        let number = self.topics.number(catalog, topic);
        let is_orphan = commit.is_orphan(catalog);
        let mut new = Committed {
            offset: value.offset,
            leader_epoch: value.leader_epoch,
            metadata: &value.metadata,
            time: value.time,
            expires: value.expires,
            standalone: circumstances.standalone.map(|consumer| consumer.0),
            unmoved_ms: 0,
            markers: (circumstances.markers_end - value.offset).max(0),
            incarnation: if is_orphan { DELETED } else { self.topics.get(number).incarnation },
        };
        self.topics.add_offset(number, new.incarnation);
        let is_new = self.rows.insert_with(&offset_key(group, number, *partition), |old| {
            if let Some(old) = old.map(unpack::<Committed<'_>>) {
                self.topics.remove_offset(number, old.incarnation);
                if (old.offset, old.incarnation) == (new.offset, new.incarnation) {
                    new.unmoved_ms = new.time.since(old.moved());
                }
            }
            pack(&new)
        });
        if is_new {
            self.claims.add_row(group);
        }
    }

    /// Returns whether the group had the offset.
    pub fn remove_offset(&mut self, group: &str, topic: &str, partition: i32) -> bool {
        let Some(number) = self.topics.find(topic) else { return false };
        let Some(old) = self.rows.remove(&offset_key(group, number, partition)) else {
            return false;
        };
        self.topics.remove_offset(number, unpack::<Committed<'_>>(&old).incarnation);
        self.claims.remove_row(group);
        true
    }

    /// Visits the groups that follow `after`, until about `limit` rows have been passed. `visit`
    /// returns how many rows its own work counts for. Returns the last group, if more may follow.
    pub fn walk(
        &self,
        after: Option<&str>,
        limit: usize,
        mut visit: impl FnMut(&GroupSummary<'_>) -> usize,
    ) -> Option<String> {
        // No topic's number begins with this byte.
        let mut rows = self.rows.rows_from(&after.map_or(Vec::new(), |id| key_of(id, &[u8::MAX])));
        let mut passed = 0;
        let mut current: Option<GroupSummary<'_>> = None;
        while let Some((key, value)) = rows.next_row() {
            let (id, place) = key.split_at(memchr::memchr(END_OF_ID, key).expect("each has one"));
            if let Some(complete) = current.take_if(|group| group.id.as_bytes() != id) {
                passed += 1 + complete.offsets + visit(&complete);
                if passed >= limit {
                    return Some(complete.id);
                }
            }
            let group = current.get_or_insert_with(|| GroupSummary {
                id: String::from_utf8_lossy(id).into(),
                row: None,
                offsets: 0,
                has_orphans: false,
                oldest: None,
                has_own_expiry: false,
            });
            let Some((number, partition)) = parse_place(&place[1..]) else {
                group.row = Some(value);
                continue;
            };
            let OffsetRow { value, is_orphan, .. } = self.offset_row(number, partition, value);
            group.offsets += 1;
            group.has_orphans |= is_orphan;
            group.oldest = Some(group.oldest.map_or(value.time, |time| time.min(value.time)));
            group.has_own_expiry |= value.expires != Timestamp::NONE;
        }
        current.inspect(|last| _ = visit(last));
        None
    }

    fn offset_row<'a>(&'a self, number: u32, partition: i32, value: &'a [u8]) -> OffsetRow<'a> {
        let topic = self.topics.get(number);
        let value: Committed<'_> = unpack(value);
        let is_orphan = value.incarnation != topic.incarnation;
        OffsetRow { topic: &topic.name, partition, value, is_orphan }
    }
}

fn key_of(group: &str, more: &[u8]) -> Vec<u8> {
    [group.as_bytes(), &[END_OF_ID], more].concat()
}

fn offset_key(group: &str, number: u32, partition: i32) -> Vec<u8> {
    key_of(group, &place_of(number, partition))
}

fn place_of(number: u32, partition: i32) -> [u8; 8] {
    ((u64::from(number) << 32) | u64::from(partition.cast_unsigned())).to_be_bytes()
}

/// The topic's number and the partition at the end of a key, or `None` for a group's own row.
fn parse_place(bytes: &[u8]) -> Option<(u32, i32)> {
    let (number, partition) = bytes.split_first_chunk()?;
    Some((u32::from_be_bytes(*number), i32::from_be_bytes(*partition.first_chunk()?)))
}
