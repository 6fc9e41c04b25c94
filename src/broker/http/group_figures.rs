//! The groups' figures at one scrape, packed.
//!
//! All the series of a metric must stand together on the page, so the page goes through the groups
//! once for each metric. Their lag is measured only once, and is kept here meanwhile. An offset
//! takes about 12 bytes, where its series take 400.

use std::iter::from_fn;

use serde::{Deserialize, Serialize};

use super::lag::{GroupLag, PartitionLag};
use super::planner::GroupPlans;
use crate::base::memory::Charge;
use crate::coordinator::lag::{Finding, Findings};

/// Each group's figures in postcard's encoding, which writes a small number in few bytes.
pub struct PackedGroups {
    groups: Vec<Box<[u8]>>,
    charge: Charge,
}

#[derive(Serialize, Deserialize)]
pub struct GroupFigures<'a> {
    /// It comes first, so that it can be read alone.
    pub name: &'a str,
    pub rebalances: u64,
    pub members: usize,
    /// What a member has been measured to process, in bytes a second.
    pub capacity: Option<f64>,
    topics: &'a [u8],
}

/// A group's figures in one topic.
#[derive(Serialize, Deserialize)]
pub struct TopicFigures<'a> {
    pub name: &'a str,
    /// It is `None` if the group has no offset in the topic.
    pub lost_records: Option<u64>,
    /// The partitions that the group needs, if its capacity has been measured.
    pub needed_partitions: Option<u32>,
    causes: &'a [u8],
    uncommitted: &'a [u8],
    offsets: &'a [u8],
}

#[derive(Serialize, Deserialize)]
pub struct CauseFigures<'a> {
    pub cause: &'a str,
    pub subject: &'a str,
    pub client_id: &'a str,
}

/// A group's figures in one partition, or in several together.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OffsetFigures {
    pub partition: i32,
    pub committed: u64,
    pub lag_records: u64,
    pub lag_millis: Option<u64>,
}

impl PackedGroups {
    /// `charge` grows with the groups.
    pub fn new(charge: Charge) -> Self {
        Self { groups: Vec::new(), charge }
    }

    pub fn add(&mut self, group: &GroupLag, findings: &Findings, plans: &GroupPlans) {
        let mut names = Vec::from_iter(group.uncommitted.iter().map(|(topic, _)| &**topic));
        names.extend(group.partitions.iter().map(|lag| &*lag.topic));
        names.dedup();
        names.sort_unstable();
        names.dedup();
        let mut topics = Vec::new();
        let mut lags = &group.partitions[..];
        let mut uncommitted = &group.uncommitted[..];
        for name in names {
            let lags = take_front(&mut lags, |lag| *lag.topic == *name);
            let uncommitted = take_front(&mut uncommitted, |(topic, _)| **topic == *name);
            let gaps = lags.iter().map(|lag| lag.gap).sum();
            let topic = TopicFigures {
                name,
                lost_records: (!lags.is_empty()).then(|| group.lost_records.total(name, gaps)),
                needed_partitions: plans.needed_partitions.get(name).copied(),
                causes: &pack(findings.get(name).into_iter().flatten().filter_map(cause_figures)),
                uncommitted: &pack(uncommitted.iter().map(|(_, id)| id.index)),
                offsets: &pack(lags.iter().map(OffsetFigures::of)),
            };
            topics = append(topics, topic);
        }
        let packed = pack([GroupFigures {
            name: &group.group,
            rebalances: group.rebalances,
            members: group.consumers.members.len(),
            capacity: plans.capacity,
            topics: &topics,
        }]);
        self.charge.grow(size_of::<Box<[u8]>>() + packed.len());
        self.groups.push(packed[..].into());
    }

    /// Call this after the last [`Self::add`].
    pub fn sort(&mut self) {
        self.groups.sort_unstable_by(|a, b| name_of(a).cmp(name_of(b)));
    }

    /// The groups whose names are `name` or come after it, in order.
    pub fn starting_at(&self, name: &str) -> impl Iterator<Item = GroupFigures<'_>> {
        let first = self.groups.partition_point(|group| name_of(group) < name.as_bytes());
        self.groups[first..].iter().flat_map(|group| unpack(group))
    }
}

impl<'a> GroupFigures<'a> {
    /// In the order of their names.
    pub fn topics(&self) -> impl Iterator<Item = TopicFigures<'a>> + use<'a> {
        unpack(self.topics)
    }
}

impl TopicFigures<'_> {
    /// Why the group is behind.
    pub fn causes(&self) -> impl Iterator<Item = CauseFigures<'_>> {
        unpack(self.causes)
    }

    /// The assigned partitions that hold records and have no offset, in order.
    pub fn uncommitted(&self) -> impl Iterator<Item = i32> {
        unpack(self.uncommitted)
    }

    /// In the order of their partitions.
    pub fn offsets(&self) -> impl Iterator<Item = OffsetFigures> {
        unpack(self.offsets)
    }

    /// The sum of the offsets and of their lags in records, with the longest lag in time.
    pub fn total(&self) -> Option<OffsetFigures> {
        self.offsets().reduce(|total, more| OffsetFigures {
            partition: total.partition,
            committed: total.committed.saturating_add(more.committed),
            lag_records: total.lag_records.saturating_add(more.lag_records),
            lag_millis: total.lag_millis.max(more.lag_millis),
        })
    }
}

impl OffsetFigures {
    fn of(lag: &PartitionLag) -> Self {
        Self {
            partition: lag.id.index,
            committed: lag.committed.0 as u64,
            lag_records: lag.records,
            lag_millis: lag.millis,
        }
    }
}

fn cause_figures(Finding { reason, subject, client_id, .. }: &Finding) -> Option<CauseFigures<'_>> {
    Some(CauseFigures { cause: reason.cause()?.name(), subject, client_id })
}

/// Takes the items that are `wanted` from the front of `items`. They must all be there.
fn take_front<'a, T>(items: &mut &'a [T], wanted: impl Fn(&T) -> bool) -> &'a [T] {
    let (front, rest) = items.split_at(items.partition_point(wanted));
    *items = rest;
    front
}

/// A group's name, as bytes, which sort as the text does and need no check.
fn name_of(group: &[u8]) -> &[u8] {
    unpack(group).next().expect("a group begins with its name")
}

fn pack(items: impl IntoIterator<Item: Serialize>) -> Vec<u8> {
    items.into_iter().fold(Vec::new(), append)
}

fn append(packed: Vec<u8>, item: impl Serialize) -> Vec<u8> {
    postcard::to_extend(&item, packed).expect("figures hold nothing that postcard cannot encode")
}

fn unpack<'a, T: Deserialize<'a>>(mut packed: &'a [u8]) -> impl Iterator<Item = T> {
    from_fn(move || {
        let unread = Some(packed).filter(|unread| !unread.is_empty())?;
        let (item, rest) = postcard::take_from_bytes(unread).expect("`pack` has written it");
        packed = rest;
        Some(item)
    })
}
