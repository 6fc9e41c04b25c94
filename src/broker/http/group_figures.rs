//! The groups' figures at one scrape, packed.
//!
//! All the series of a metric must stand together on the page, so the page goes through the groups
//! once for each metric. Their lag is measured only once, and is kept here meanwhile. An offset
//! takes about 12 bytes, where its series take 400.
//!
//! Packed items can only be read in order. So topics and partitions are packed in *runs*, each
//! after its length. A piece that goes on at partition 90,000 skips 351 runs, and then 144 offsets.

use std::iter::from_fn;

use serde::{Deserialize, Serialize};

use super::lag::{GroupLag, PartitionLag};
use super::planner::GroupPlans;
use crate::base::memory::Charge;
use crate::coordinator::lag::{Finding, Findings};

const RUN_ITEMS: usize = 256;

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
        let mut lags = &group.partitions[..];
        let mut uncommitted = &group.uncommitted[..];
        let mut append_topic = |run, name: &str| {
            let lags = take_front(&mut lags, |lag| *lag.topic == *name);
            let uncommitted = take_front(&mut uncommitted, |(topic, _)| **topic == *name);
            let gaps = lags.iter().map(|lag| lag.gap).sum();
            let topic = TopicFigures {
                name,
                lost_records: (!lags.is_empty()).then(|| group.lost_records.total(name, gaps)),
                needed_partitions: plans.needed_partitions.get(name).copied(),
                causes: &pack(findings.get(name).into_iter().flatten().filter_map(cause_figures)),
                uncommitted: &pack_runs(uncommitted, |run, (_, id)| append(run, id.index)),
                offsets: &pack_runs(lags, |run, lag| append(run, OffsetFigures::of(lag))),
            };
            append(run, topic)
        };
        let topics = pack_runs(&names, |run, name| append_topic(run, name));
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

impl GroupFigures<'_> {
    /// The topics whose names are `name` or come after it, in order.
    pub fn topics_from<'a>(&'a self, name: &'a str) -> impl Iterator<Item = TopicFigures<'a>> {
        unpack_runs(self.topics, move |topic: &TopicFigures<'a>| topic.name < name)
    }
}

impl TopicFigures<'_> {
    /// Why the group is behind.
    pub fn causes(&self) -> impl Iterator<Item = CauseFigures<'_>> {
        unpack(self.causes)
    }

    /// The assigned partitions that hold records and have no offset, in order from `first` on.
    pub fn uncommitted_from(&self, first: i32) -> impl Iterator<Item = i32> {
        unpack_runs(self.uncommitted, move |index: &i32| *index < first)
    }

    /// The offsets in order, from partition `first` on.
    pub fn offsets_from(&self, first: i32) -> impl Iterator<Item = OffsetFigures> {
        unpack_runs(self.offsets, move |offset: &OffsetFigures| offset.partition < first)
    }

    /// The sum of the offsets and of their lags in records, with the longest lag in time.
    pub fn total(&self) -> Option<OffsetFigures> {
        self.offsets_from(0).reduce(|total, more| OffsetFigures {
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

/// `append_item` adds an item to the run that it is given.
fn pack_runs<T>(items: &[T], mut append_item: impl FnMut(Vec<u8>, &T) -> Vec<u8>) -> Vec<u8> {
    let mut packed = Vec::new();
    for items in items.chunks(RUN_ITEMS) {
        let run = items.iter().fold(Vec::new(), &mut append_item);
        packed = append(packed, run.len());
        packed.extend(run);
    }
    packed
}

/// The items that follow those which are `unwanted`. The unwanted ones must all be at the front.
fn unpack_runs<'a, T: Deserialize<'a>>(
    packed: &'a [u8],
    unwanted: impl Fn(&T) -> bool,
) -> impl Iterator<Item = T> {
    let mut runs = unpack::<&'a [u8]>(packed).peekable();
    let begins_early =
        |&run: &&'a [u8]| unpack::<T>(run).next().is_some_and(|item| unwanted(&item));
    let last_early = from_fn(|| runs.next_if(begins_early)).last();
    last_early.into_iter().chain(runs).flat_map(unpack::<T>).skip_while(unwanted)
}

#[test]
fn a_piece_goes_on_among_very_many_items_without_reading_those_before_it() {
    let items = Vec::from_iter(0..100_000);
    let packed = pack_runs(&items, |run, item: &i32| append(run, *item));
    for first in [0, 1, 255, 256, 257, 90_000, 99_999, 100_000] {
        let looked_at = std::cell::Cell::new(0);
        let unwanted = |item: &i32| {
            looked_at.update(|count| count + 1);
            *item < first
        };
        assert!(unpack_runs(&packed, unwanted).eq(first..100_000));
        assert!(looked_at.get() < 700, "{looked_at:?} for {first}");
    }
}
