//! How far behind each group is. This is the only part of a scrape that asks the shards.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::scrape::PATIENCE;
use crate::catalog::Snapshot;
use crate::coordinator::Report;
use crate::format::Offset;
use crate::shard::Inboxes;
use crate::storage::PartitionId;

/// A shard looks up this many at a time, and serves clients in between.
const AGES_AT_ONCE: usize = 256;

pub struct Survey {
    pub groups: Vec<GroupLag>,
    /// Coordinators that did not answer. A shard that did not counts as one.
    pub silent: usize,
}

pub struct GroupLag {
    pub group: Arc<str>,
    pub members: usize,
    pub rebalances: u64,
    /// By topic, then index.
    pub partitions: Vec<PartitionLag>,
}

pub struct PartitionLag {
    pub topic: Arc<str>,
    pub index: i32,
    pub committed: Offset,
    pub records: u64,
    /// `None` if the partition's shard has not said.
    pub millis: Option<u64>,
}

pub async fn survey(inboxes: &Inboxes, catalog: &Snapshot) -> Survey {
    let deadline = Instant::now() + PATIENCE;
    let asking = (0..inboxes.count()).map(|shard| {
        timeout_at(deadline, inboxes.ask_coordinators(shard, |it| it.reports().collect::<Vec<_>>()))
    });
    let (mut groups, mut silent) = (Vec::new(), 0);
    for answers in join_all(asking).await {
        let answers = answers.ok().flatten();
        silent += usize::from(answers.is_none());
        for answer in answers.unwrap_or_default() {
            match timeout_at(deadline, answer).await {
                Ok(Ok(reports)) => {
                    groups.extend(reports.into_iter().map(|it| count_records(catalog, it)));
                }
                _ => silent += 1,
            }
        }
    }
    groups.sort_unstable_by(|a, b| a.group.cmp(&b.group));

    let mut by_shard = BTreeMap::<usize, (Vec<_>, Vec<_>)>::new();
    for lag in groups.iter_mut().flat_map(|it| &mut it.partitions).filter(|it| it.records > 0) {
        let Some(topic) = catalog.topic(&lag.topic) else { continue };
        let owner = inboxes.owner(topic.partitions[lag.index as usize].slot);
        let (offsets, ages) = by_shard.entry(owner).or_default();
        offsets.push((PartitionId { topic: topic.id, index: lag.index }, lag.committed));
        ages.push(&mut lag.millis);
    }
    let asking = by_shard.into_iter().map(|(shard, (offsets, ages))| async move {
        let found = tokio::time::timeout(PATIENCE, ages_ms(inboxes, shard, offsets)).await;
        ages.into_iter().zip(found.unwrap_or_default()).for_each(|(age, found)| *age = found);
    });
    join_all(asking).await;
    Survey { groups, silent }
}

/// A negative offset is how clients say that they have committed nothing.
fn count_records(catalog: &Snapshot, report: Report) -> GroupLag {
    let Report { group, members, rebalances, offsets } = report;
    let partitions = offsets.into_iter().filter_map(|(topic, index, committed)| {
        let high_watermark = catalog.topic(&topic)?.partition(index)?.stats.high_watermark.get();
        let records = high_watermark.saturating_sub(u64::try_from(committed.0).ok()?);
        Some(PartitionLag { topic, index, committed, records, millis: (records == 0).then_some(0) })
    });
    GroupLag { group, members, rebalances, partitions: partitions.collect() }
}

/// Of the first record at or after each offset that can still be read.
async fn ages_ms(
    inboxes: &Inboxes,
    shard: usize,
    offsets: Vec<(PartitionId, Offset)>,
) -> Vec<Option<u64>> {
    let asking = inboxes.ask(shard, async move |shard| {
        let mut ages = Vec::with_capacity(offsets.len());
        for chunk in offsets.chunks(AGES_AT_ONCE) {
            let now = shard.clock.now();
            ages.extend(chunk.iter().map(|&(id, offset)| {
                let partition = shard.store.partition(id).filter(|it| it.bounds().is_ok())?;
                Some(partition.appended_at(offset).map_or(0, |then| now.since(then).max(0) as u64))
            }));
            tokio::task::yield_now().await;
        }
        ages
    });
    asking.await.unwrap_or_default()
}
