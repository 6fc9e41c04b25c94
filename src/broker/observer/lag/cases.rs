//! Picks out the topics in which a group may be behind, and asks the shards about them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::measure::{GroupLag, PartitionLag};
use crate::base::clock::{Clock, SystemClock};
use crate::base::{Offset, PartitionId, Timestamp};
use crate::broker::shard::{Inboxes, shortened};
use crate::catalog::{Snapshot, Topic};
use crate::coordinator::TransactionCoordinator;
use crate::coordinator::lag::{Traffic, may_be_late};
use crate::storage::Partition;

/// A group's place in one topic in which it may be behind.
pub struct Case<'a> {
    /// The group's place among those that are being explained.
    pub group: usize,
    pub topic: &'a Topic,
    pub lags: &'a [PartitionLag],
    /// The partitions without an offset in which an open transaction holds back every record.
    pub held_from_start: Vec<i32>,
    pub traffic: Arc<Traffic>,
}

impl Case<'_> {
    /// Whether any connection may be reading for the group.
    pub fn may_be_read(&self, group: &GroupLag) -> bool {
        !group.consumers.members.is_empty()
            || group.consumers.has_only_offsets
            || self.lags.iter().any(|lag| lag.standalone.is_some())
    }
}

/// The topics in which the group at `at` may be behind. Nearly every group has some lag, but one
/// with members gets no new cause until a record has waited for the threshold.
pub fn cases<'a>(catalog: &'a Snapshot, groups: &'a [GroupLag], at: usize) -> Vec<Case<'a>> {
    let consumers = &groups[at].consumers;
    let last = consumers.last_findings.get(Instant::now()).unwrap_or_default();
    let is_suspect = |lag: &PartitionLag| {
        let is_old = Duration::from_millis(lag.millis.unwrap_or(0)) >= consumers.lag_threshold;
        let may_have_cause =
            || is_old || consumers.members.is_empty() || last.contains_key(&lag.topic);
        lag.gap > 0 || (lag.records > 0 && may_have_cause())
    };
    let new = |topic, lags| Case {
        group: at,
        topic,
        lags,
        held_from_start: vec![],
        traffic: Arc::default(),
    };
    let mut cases = BTreeMap::new();
    for lags in groups[at].partitions.chunk_by(|a, b| a.id.topic == b.id.topic) {
        if let Some(topic) = catalog.topic_by_id(lags[0].id.topic)
            && lags.iter().any(is_suspect)
        {
            cases.insert(topic.id, new(topic, lags));
        }
    }
    for (_, id) in &groups[at].uncommitted {
        if let Some(topic) = catalog.topic_by_id(id.topic)
            && held_since(topic, id.index, Offset(0)).is_some()
        {
            cases.entry(topic.id).or_insert_with(|| new(topic, &[])).held_from_start.push(id.index);
        }
    }
    cases.into_values().collect()
}

/// When the partition's oldest open transaction began, if a consumer at `offset` has read all that
/// comes before it, and none of it.
pub fn held_since(topic: &Topic, index: i32, offset: Offset) -> Option<Timestamp> {
    let status = &topic.partition(index)?.status;
    let bounds = status.bounds();
    let stands_at_it =
        (status.held_from()..=bounds.last_stable).contains(&offset.max(bounds.start));
    status.open_since().filter(|_| stands_at_it && bounds.last_stable < bounds.high_watermark)
}

/// The id of each open transaction, by its producer, once the coordinators have been asked.
#[derive(Default)]
pub struct TransactionNames(Option<BTreeMap<i64, Arc<str>>>);

impl TransactionNames {
    /// The name of the oldest open transaction in each partition where a group stands at one.
    pub async fn of(
        &mut self,
        inboxes: &Inboxes,
        catalog: &Snapshot,
        cases: &[Case<'_>],
    ) -> BTreeMap<PartitionId, String> {
        let mut held = BTreeSet::new();
        for Case { topic, lags, held_from_start, .. } in cases {
            let waiting =
                lags.iter().filter(|lag| held_since(topic, lag.id.index, lag.committed).is_some());
            held.extend(waiting.map(|lag| lag.id));
            held.extend(
                held_from_start.iter().map(|&index| PartitionId { topic: topic.id, index }),
            );
        }
        if held.is_empty() {
            return BTreeMap::new();
        }
        let questions = held.iter().map(|id| (*id, ()));
        let oldest = |partition: &Partition, ()| partition.oldest_open_producer();
        let producers = inboxes.gather_from_partitions(catalog, questions, oldest).await;
        if self.0.is_none() {
            let asking = inboxes.gather_from_coordinators(|all: &mut TransactionCoordinator, _| {
                all.open_transactions()
            });
            self.0 = Some(BTreeMap::from_iter(asking.await.0));
        }
        // No coordinator knows of a hanging transaction.
        let name = |producer| match self.0.as_ref().and_then(|ids| ids.get(&producer)) {
            Some(id) => shortened(id.as_bytes()).to_string(),
            None => format!("producer {producer}"),
        };
        held.into_iter()
            .zip(producers)
            .filter_map(|(id, producer)| Some((id, name(producer??))))
            .collect()
    }
}

/// Fills in the traffic of the cases in which a partition may be hot. Each topic is counted once for
/// each window, however many groups read it.
pub async fn add_traffic(
    inboxes: &Inboxes,
    catalog: &Snapshot,
    groups: &[GroupLag],
    cases: &mut [Case<'_>],
) {
    let now = SystemClock.now();
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    for case in cases.iter_mut().filter(|case| case.topic.partitions.len() > 1) {
        let consumers = &groups[case.group].consumers;
        let oldest = case.lags.iter().filter_map(|lag| lag.millis).max().unwrap_or(0);
        let oldest = Duration::from_millis(oldest);
        // A group that has never committed twice, and has no member, has nobody to overload.
        let is_read = !consumers.members.is_empty() || consumers.commit_interval.is_some();
        if is_read && may_be_late(oldest, consumers.lag_threshold) {
            let window = Traffic::window(oldest, consumers.lag_threshold);
            let since = Timestamp(now.0.saturating_sub(window.as_millis() as i64));
            wanted.entry((case.topic.id, since)).or_default().push(case);
        }
    }
    let questions = wanted.iter().flat_map(|((_, since), cases)| {
        cases[0].topic.partition_ids().zip(std::iter::repeat(*since))
    });
    let questions = Vec::from_iter(questions).into_iter();
    let found = inboxes.gather_from_partitions(catalog, questions, Partition::records_since).await;
    let mut found = found.into_iter().map(|records| records.unwrap_or(0) as f64);
    for cases in wanted.into_values() {
        let partitions = cases[0].topic.partitions.len();
        let traffic = Arc::new(Traffic::from_iter(found.by_ref().take(partitions)));
        cases.into_iter().for_each(|case| case.traffic = traffic.clone());
    }
}
