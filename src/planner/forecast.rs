//! Forecasts when a group will have caught up on a topic.
//!
//! A partition has one reader, and no other member can help it. So the group has caught up only
//! when its slowest member has, however much capacity the others have to spare.

use std::collections::{BTreeMap, BTreeSet};

/// A group's lag in one partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// An id of the member that reads the partition, or `None` if it is unassigned.
    pub owner: Option<u64>,
    pub records: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    /// The time until the group has caught up, which is infinite if it never will.
    pub seconds: f64,
    /// The busiest of the slowest member's partitions that are behind. It is `None` if the group is
    /// short of members to take its partitions.
    pub partition: Option<i32>,
}

/// Partitions that share one member's capacity.
#[derive(Default)]
struct Load {
    lag_bytes: u64,
    inflow: f64,
    /// The index and inflow of the busiest partition that is behind.
    busiest: Option<(i32, f64)>,
}

impl Load {
    fn add(&mut self, index: i32, backlog: Backlog, inflow: f64) {
        self.lag_bytes += backlog.bytes;
        self.inflow += inflow;
        if backlog.records > 0 && self.busiest.is_none_or(|(_, most)| inflow > most) {
            self.busiest = Some((index, inflow));
        }
    }

    /// The time to clear the lag with what the inflow leaves of `capacity`.
    fn seconds_at(&self, capacity: f64) -> f64 {
        let headway = capacity - self.inflow;
        if headway > 0.0 { self.lag_bytes as f64 / headway } else { f64::INFINITY }
    }
}

/// How many members own a partition.
pub fn count_members(backlogs: &BTreeMap<i32, Backlog>) -> usize {
    backlogs.values().filter_map(|backlog| backlog.owner).collect::<BTreeSet<_>>().len()
}

/// `inflows` has each partition's ingress, and `capacity` is one member's. Both are in bytes per
/// second.
pub fn forecast(backlogs: &BTreeMap<i32, Backlog>, inflows: &[f64], capacity: f64) -> Forecast {
    let mut whole = Load::default();
    let mut by_member = BTreeMap::<u64, Load>::new();
    // At best, each partition without an owner will get a member to itself.
    let mut unowned = BTreeMap::<i32, Load>::new();
    for (&index, &backlog) in backlogs {
        let inflow = inflows.get(index as usize).copied().unwrap_or(0.0);
        whole.add(index, backlog, inflow);
        let load = match backlog.owner {
            Some(owner) => by_member.entry(owner).or_default(),
            None => unowned.entry(index).or_default(),
        };
        load.add(index, backlog, inflow);
    }
    let together =
        Forecast { seconds: whole.seconds_at(by_member.len() as f64 * capacity), partition: None };
    let loads = by_member.values().chain(unowned.values());
    let behind = loads.filter_map(|load| Some((load.seconds_at(capacity), load.busiest?)));
    let slowest = behind.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.1.total_cmp(&b.1.1)));
    match slowest {
        Some((seconds, (index, _))) if unowned.is_empty() || seconds >= together.seconds => {
            Forecast { seconds, partition: Some(index) }
        }
        _ => together,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Forecasts from each partition's owner, lag and inflow. A member manages 100 bytes a second.
    fn outlook(partitions: &[(Option<u64>, u64, f64)]) -> (f64, Option<i32>) {
        let backlogs =
            partitions.iter().map(|&(owner, bytes, _)| Backlog { owner, records: bytes, bytes });
        let inflows: Vec<_> = partitions.iter().map(|partition| partition.2).collect();
        let found = forecast(&(0..).zip(backlogs).collect(), &inflows, 100.0);
        (found.seconds, found.partition)
    }

    const A: Option<u64> = Some(1);
    const B: Option<u64> = Some(2);

    #[test]
    fn a_partition_that_outruns_its_member_is_never_cleared_whatever_the_others_can_spare() {
        assert_eq!(outlook(&[(A, 0, 5.0), (B, 900, 110.0)]), (f64::INFINITY, Some(1)));
    }

    #[test]
    fn a_members_partitions_share_its_capacity() {
        assert_eq!(outlook(&[(A, 500, 50.0), (A, 9, 55.0), (B, 0, 5.0)]), (f64::INFINITY, Some(1)));
        assert_eq!(outlook(&[(A, 500, 50.0), (A, 0, 40.0), (B, 0, 5.0)]), (50.0, Some(0)));
    }

    #[test]
    fn a_backlog_in_one_partition_is_cleared_by_one_member() {
        assert_eq!(outlook(&[(A, 900, 10.0), (B, 90, 10.0)]), (10.0, Some(0)));
    }

    #[test]
    fn partitions_without_an_owner_wait_for_the_members_that_there_are() {
        assert_eq!(outlook(&[(None, 900, 10.0)]), (f64::INFINITY, None));
        assert_eq!(outlook(&[(A, 400, 10.0), (None, 400, 10.0)]), (10.0, None));
    }
}
