//! Each group's lag in records, in seconds and in bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::clock::{Clock, SystemClock};
use crate::base::{Offset, PartitionId};
use crate::broker::shard::Inboxes;
use crate::catalog::Snapshot;
use crate::coordinator::group::{ConsumersReport, OffsetReport};
use crate::coordinator::lag::Progress;
use crate::coordinator::{ConsumerId, GroupReport, LostRecords};
use crate::storage::Partition;

/// How much [`measure`] finds out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Metrics,
    /// Also the lag in bytes and each partition's owner, which only `/advice` needs.
    Advice,
}

pub struct GroupLag {
    pub group: Arc<str>,
    pub rebalances: u64,
    /// The member that reads each partition. It is empty unless the detail is [`Detail::Advice`].
    pub owners: BTreeMap<PartitionId, ConsumerId>,
    pub lost_records: LostRecords,
    /// Sorted by topic, and then by index.
    pub partitions: Vec<PartitionLag>,
    /// The assigned partitions that hold records and have no offset, so that their lag is unknown.
    /// They are sorted likewise.
    pub uncommitted: Vec<(Arc<str>, PartitionId)>,
    pub consumers: ConsumersReport,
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
    /// The offset whose age that is. It skips the markers that the group has no need to read.
    next_record: Offset,
    pub(super) progress: Progress,
    /// The connection or the producer that committed the offset, if that was no member.
    pub(super) standalone: Option<ConsumerId>,
}

/// The lag of each of these groups.
pub async fn measure(
    inboxes: &Inboxes,
    catalog: &Snapshot,
    reports: Vec<GroupReport>,
    detail: Detail,
) -> Vec<GroupLag> {
    let mut groups = Vec::from_iter(reports.into_iter().map(|report| group_lag(catalog, report)));

    // Only a partition's own shard knows when a record was appended, and how large the rest are.
    let lags = groups.iter_mut().flat_map(|group| &mut group.partitions);
    let behind: Vec<_> = lags.filter(|lag| lag.records > 0).collect();
    let offsets = behind.iter().map(|lag| (lag.id, lag.next_record));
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
    groups
}

/// Works out a group's lag in records. A partition with a negative offset is left out, since that
/// is how clients say that they have committed nothing.
fn group_lag(catalog: &Snapshot, report: GroupReport) -> GroupLag {
    let GroupReport { group, rebalances, offsets, owners, lost_records, consumers } = report;
    let partitions = offsets.into_iter().filter_map(|report| {
        let OffsetReport { topic, index, offset: committed, next_record, progress, standalone } =
            report;
        let found = catalog.topic(&topic)?;
        let bounds = found.partition(index)?.bounds();
        let records =
            (bounds.records_end.0 as u64).saturating_sub(u64::try_from(committed.0).ok()?);
        let gap = LostRecords::gap(committed, bounds);
        let id = PartitionId { topic: found.id, index };
        let millis = (records == 0).then_some(0);
        let bytes = 0;
        Some(PartitionLag {
            topic,
            id,
            committed,
            records,
            gap,
            bytes,
            millis,
            next_record,
            progress,
            standalone,
        })
    });
    let partitions: Vec<_> = partitions.collect();

    let assigned = consumers.members.iter().flat_map(|member| &member.partitions);
    let uncommitted = assigned.filter_map(|id| {
        let topic = catalog.topic_by_id(id.topic)?;
        let bounds = topic.partition(id.index)?.bounds();
        let place = (&topic.name, id.index);
        let lag = partitions.binary_search_by_key(&place, |lag| (&lag.topic, lag.id.index));
        (lag.is_err() && bounds.start < bounds.records_end).then(|| (topic.name.clone(), *id))
    });
    let uncommitted = Vec::from_iter(BTreeSet::from_iter(uncommitted));
    GroupLag { group, rebalances, owners, lost_records, partitions, uncommitted, consumers }
}
