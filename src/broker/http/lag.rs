//! How far behind each group is. This is the only part of a scrape that asks the shards.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::clock::{Clock, SystemClock};
use crate::base::{Offset, PartitionId};
use crate::broker::shard::Inboxes;
use crate::catalog::Snapshot;
use crate::coordinator::{Committer, Losses, Report};
use crate::storage::Partition;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Metrics,
    /// With lag in bytes, and each partition's owner.
    Advice,
}

pub struct Survey {
    pub groups: Vec<GroupLag>,
    /// Coordinators that did not answer. A shard that did not counts as one.
    pub silent: usize,
}

pub struct GroupLag {
    pub group: Arc<str>,
    pub members: usize,
    pub rebalances: u64,
    pub owners: BTreeMap<PartitionId, Committer>,
    pub losses: Losses,
    /// By topic, then index.
    pub partitions: Vec<PartitionLag>,
}

pub struct PartitionLag {
    pub topic: Arc<str>,
    pub id: PartitionId,
    pub committed: Offset,
    pub records: u64,
    /// The part of `records` that has been deleted.
    pub gap: i64,
    pub bytes: u64,
    /// `None` if the partition's shard has not said.
    pub millis: Option<u64>,
}

pub async fn survey(inboxes: &Inboxes, catalog: &Snapshot, detail: Detail) -> Survey {
    let asking = inboxes.survey_groups(move |groups, scene| {
        groups.reports((detail == Detail::Advice).then_some(scene.catalog)).collect()
    });
    let (reports, silent) = asking.await;
    let mut groups: Vec<_> = reports.into_iter().map(|it| count_records(catalog, it)).collect();
    groups.sort_unstable_by(|a, b| a.group.cmp(&b.group));

    let behind = groups.iter_mut().flat_map(|it| &mut it.partitions).filter(|it| it.records > 0);
    let behind: Vec<_> = behind.collect();
    let offsets = behind.iter().map(|it| (it.id, it.committed));
    let look = move |partition: &Partition, offset| {
        let unread = partition.bounds().ok().filter(|_| detail == Detail::Advice);
        let bytes = unread.map(|it| partition.bytes_in(it.start.max(offset)..it.records_end));
        (partition.appended_at(offset), bytes.unwrap_or(0))
    };
    let (found, now) = (inboxes.survey_partitions(catalog, offsets, look).await, SystemClock.now());
    for (lag, found) in behind.into_iter().zip(found) {
        let Some((appended_at, bytes)) = found else { continue };
        lag.millis = Some(appended_at.map_or(0, |then| now.since(then).max(0) as u64));
        lag.bytes = bytes;
    }
    Survey { groups, silent }
}

/// A negative offset is how clients say that they have committed nothing.
fn count_records(catalog: &Snapshot, report: Report) -> GroupLag {
    let Report { group, members, rebalances, offsets, owners, losses } = report;
    let partitions = offsets.into_iter().filter_map(|(topic, index, committed)| {
        let found = catalog.topic(&topic)?;
        let bounds = found.partition(index)?.bounds();
        let records =
            (bounds.records_end.0 as u64).saturating_sub(u64::try_from(committed.0).ok()?);
        let gap = Losses::gap(committed, bounds);
        let (id, millis) = (PartitionId { topic: found.id, index }, (records == 0).then_some(0));
        Some(PartitionLag { topic, id, committed, records, gap, bytes: 0, millis })
    });
    GroupLag { group, members, rebalances, owners, losses, partitions: partitions.collect() }
}
