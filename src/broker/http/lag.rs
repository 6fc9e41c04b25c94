//! How far behind each group is. This is the only part of a scrape that asks the shards.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::clock::{Clock, SystemClock};
use crate::base::{Offset, PartitionId};
use crate::broker::shard::Inboxes;
use crate::catalog::Snapshot;
use crate::coordinator::{ConsumerId, GroupReport, LostRecords};
use crate::storage::Partition;

/// How much [`gather`] finds out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Metrics,
    /// Also the lag in bytes and each partition's owner, which only `/advice` needs.
    Advice,
}

/// Every group's lag, sorted by the group's name.
pub struct LagReport {
    pub groups: Vec<GroupLag>,
    /// How many coordinators did not answer. A whole shard that did not counts as one.
    pub unanswered: usize,
}

pub struct GroupLag {
    pub group: Arc<str>,
    pub members: usize,
    pub rebalances: u64,
    /// The member that reads each partition. It is empty unless the detail is [`Detail::Advice`].
    pub owners: BTreeMap<PartitionId, ConsumerId>,
    pub lost_records: LostRecords,
    /// Sorted by topic, and then by index.
    pub partitions: Vec<PartitionLag>,
}

pub struct PartitionLag {
    pub topic: Arc<str>,
    pub id: PartitionId,
    pub committed: Offset,
    pub records: u64,
    /// The part of `records` that has been deleted.
    pub gap: i64,
    /// The lag in bytes. It is 0 unless the detail is [`Detail::Advice`].
    pub bytes: u64,
    /// How long the oldest uncommitted record has waited, or `None` if the partition's shard has
    /// not answered.
    pub millis: Option<u64>,
}

pub async fn gather(inboxes: &Inboxes, catalog: &Snapshot, detail: Detail) -> LagReport {
    let asking = inboxes.gather_from_groups(move |groups, cx| {
        groups.reports((detail == Detail::Advice).then_some(cx.catalog)).collect()
    });
    let (reports, unanswered) = asking.await;
    let mut groups = Vec::from_iter(reports.into_iter().map(|report| group_lag(catalog, report)));
    groups.sort_unstable_by(|a, b| a.group.cmp(&b.group));

    // Only a partition's own shard knows when a record was appended, and how large the rest are.
    let lags = groups.iter_mut().flat_map(|group| &mut group.partitions);
    let behind: Vec<_> = lags.filter(|lag| lag.records > 0).collect();
    let offsets = behind.iter().map(|lag| (lag.id, lag.committed));
    let look = move |partition: &Partition, offset| {
        let bounds = partition.bounds().ok().filter(|_| detail == Detail::Advice);
        let unread = bounds.map(|bounds| bounds.start.max(offset)..bounds.records_end);
        (partition.appended_at(offset), unread.map_or(0, |range| partition.bytes_in(range)))
    };
    let found = inboxes.gather_from_partitions(catalog, offsets, look).await;
    let now = SystemClock.now();
    for (lag, found) in behind.into_iter().zip(found) {
        let Some((appended_at, bytes)) = found else { continue };
        lag.millis = Some(appended_at.map_or(0, |then| now.since(then).max(0) as u64));
        lag.bytes = bytes;
    }
    LagReport { groups, unanswered }
}

/// Works out a group's lag in records. A partition with a negative offset is left out, since that
/// is how clients say that they have committed nothing.
fn group_lag(catalog: &Snapshot, report: GroupReport) -> GroupLag {
    let GroupReport { group, members, rebalances, offsets, owners, lost_records } = report;
    let partitions = offsets.into_iter().filter_map(|(topic, index, committed)| {
        let found = catalog.topic(&topic)?;
        let bounds = found.partition(index)?.bounds();
        let records =
            (bounds.records_end.0 as u64).saturating_sub(u64::try_from(committed.0).ok()?);
        let gap = LostRecords::gap(committed, bounds);
        let id = PartitionId { topic: found.id, index };
        let millis = (records == 0).then_some(0);
        Some(PartitionLag { topic, id, committed, records, gap, bytes: 0, millis })
    });
    GroupLag { group, members, rebalances, owners, lost_records, partitions: partitions.collect() }
}
