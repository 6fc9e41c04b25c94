//! Measures how fast groups consume. The coordinators report the ranges of offsets that each member
//! has committed. The partitions turn those into bytes, and the planner's estimators take the
//! result.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Observer;
use super::history::Record;
use crate::base::Timestamp;
use crate::broker::shard::Inboxes;
use crate::catalog::{OFFSETS_TOPIC, Snapshot};
use crate::coordinator::{ConsumerId, GroupActivity, WorkPeriod, partition_of};
use crate::planner::capacity::{CapacityEstimate, GroupWindow};
use crate::planner::sample::Sample;
use crate::storage::Partition;

impl Observer {
    /// Gives each group's estimator the last window's work, and records the estimates that have
    /// changed.
    pub(super) async fn estimate_groups(&mut self, catalog: &Snapshot, now: Timestamp) {
        // A period of work ends on a commit, so it may fall a little short of its window.
        let at_least = self.config.window / 2;
        let asking =
            self.inboxes.gather_from_groups(move |all, cx| all.take_activity(cx, at_least));
        let (activities, unanswered) = asking.await;

        // Ask the partitions for the size of every range. `samples` takes the sizes in this order.
        let members =
            activities.iter().flat_map(|(_, all)| all.under_backlog.iter().chain(&all.throughputs));
        let periods = members.flat_map(|(_, period)| period);
        let ranges = periods.flat_map(|period| period.ranges.iter().cloned());
        let asking = self.inboxes.gather_from_partitions(catalog, ranges, Partition::bytes_in);
        let mut sizes = asking.await.into_iter();

        let mut unreported = std::mem::take(&mut self.estimators);
        for (group, activity) in activities {
            let GroupActivity { has_moved, has_members, keeps_up, .. } = activity;
            let members = samples(activity.under_backlog, &mut sizes);
            let throughputs = samples(activity.throughputs, &mut sizes);
            let window = GroupWindow { has_moved, has_members, keeps_up, members, throughputs };
            let mut estimator = unreported.remove(&group).unwrap_or_default();
            estimator.add(window, self.config.window, now);
            self.estimators.insert(group, estimator);
        }
        // If every coordinator has answered, the other groups are idle or gone. An idle one keeps its
        // estimator only if that has measured something.
        if unanswered > 0 {
            self.estimators.append(&mut unreported);
        }
        let measured = unreported.iter().filter(|(_, known)| {
            known.estimate.capacity.is_some() || known.estimate.floor.is_some()
        });
        for group in existing(&self.inboxes, catalog, measured.map(|(group, _)| group)).await {
            let mut estimator = unreported.remove(&group).unwrap_or_default();
            estimator.add(GroupWindow::default(), self.config.window, now);
            self.estimators.insert(group, estimator);
        }
        self.estimators.values_mut().for_each(|each| each.expire(now, self.config.history));

        let estimates = self.estimators.iter().map(|(group, known)| (group, known.estimate));
        let gone = unreported.keys().map(|group| (group, CapacityEstimate::default()));
        for (group, CapacityEstimate { capacity, floor, .. }) in estimates.chain(gone) {
            if self.history.state.capacities.get(&**group) != capacity.as_ref() {
                self.history.add(Record::Capacity(group.to_string(), capacity));
            }
            if self.history.state.floors.get(&**group) != floor.as_ref() {
                self.history.add(Record::Floor(group.to_string(), floor));
            }
        }
    }
}

/// Those of `groups` that exist, or whose coordinator does not answer.
async fn existing<'a>(
    inboxes: &Inboxes,
    catalog: &Snapshot,
    groups: impl Iterator<Item = &'a Arc<str>>,
) -> Vec<Arc<str>> {
    let Some(topic) = catalog.topic(OFFSETS_TOPIC) else { return Vec::new() };
    let mut by_partition = BTreeMap::<_, Vec<_>>::new();
    for group in groups {
        by_partition
            .entry(partition_of(group, topic.partitions.len()))
            .or_default()
            .push(group.clone());
    }
    let ask = async |(index, groups): (usize, Vec<Arc<str>>)| {
        let (reply, answer) = oneshot::channel();
        let mut found = groups.clone();
        let sending =
            inboxes.send(inboxes.owner(topic.partitions[index].placement), move |shard| {
                shard.groups.post(index as i32, move |coordinator, _| {
                    found.retain(|group| coordinator.contains(group));
                    let _ = reply.send(found);
                });
            });
        let asking = async {
            sending.await;
            answer.await.ok()
        };
        timeout(Inboxes::GATHER_TIMEOUT, asking).await.ok().flatten().unwrap_or(groups)
    };
    join_all(by_partition.into_iter().map(&ask)).await.concat()
}

/// Each member's id, and its sample for this window. It takes one of `sizes` for each range of the
/// member's period. There is no sample if a size is unknown, or their total is zero.
fn samples(
    periods: Vec<(ConsumerId, Option<WorkPeriod>)>,
    sizes: &mut impl Iterator<Item = Option<u64>>,
) -> Vec<(u64, Option<Sample>)> {
    let mut sample = |WorkPeriod { time, ranges }| {
        // Collecting first takes all of this period's sizes, even after an unknown one.
        let bytes: Option<u64> = Vec::from_iter(sizes.take(ranges.len())).into_iter().sum();
        let records = ranges.iter().map(|(_, range)| (range.end - range.start) as u64).sum();
        Some(Sample { time, records, bytes: bytes.filter(|bytes| *bytes > 0)? })
    };
    periods.into_iter().map(|(member, period)| (member.0, period.and_then(&mut sample))).collect()
}
