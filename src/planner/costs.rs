//! What a partition count costs: keys that change partition, files and memory, and hosted capacity
//! units.

use std::fmt;

use num_integer::gcd;
use serde::{Deserialize, Serialize};

use super::disk::EMPTY_PARTITION_BYTES;
use super::exact::Exact;
use super::figures::Percent;
use super::{Inputs, Plan, Rate};

/// Each partition has a `.log` and its two indexes, a `partition.metadata` and an epoch file.
const FILES_EACH: u64 = 5;
/// This is from the benchmark of 10,000 partitions in `docs/performance.md`, rounded up.
const MEMORY_BYTES_EACH: u64 = 13_000;
const SERIES_EACH: u64 = 8;

/// What a topic takes on sapwood before it has records, with one segment in each partition.
#[derive(Serialize)]
pub struct Footprint {
    pub files: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub metric_series: u64,
}

impl Footprint {
    pub fn of(partitions: u32) -> Self {
        let [files, memory_bytes, disk_bytes, metric_series] =
            [FILES_EACH, MEMORY_BYTES_EACH, EMPTY_PARTITION_BYTES, SERIES_EACH]
                .map(|each| each * u64::from(partitions));
        Self { files, memory_bytes, disk_bytes, metric_series }
    }
}

/// A rise in a topic's count, under a partitioner that takes a key's hash modulo the count.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Growth {
    #[serde(rename = "current_partitions")]
    pub from: u32,
    #[serde(rename = "partitions")]
    pub to: u32,
    /// The share of keys that go to another partition than before, from 0 to 1.
    #[serde(rename = "keys_moved_ratio")]
    pub keys_moved: f64,
}

impl Growth {
    /// The rises to offer: to `needed`, and to the next multiple of `current` if that moves fewer
    /// keys. There are none if `current` is enough, since a count cannot fall.
    pub fn options(current: u32, needed: u32) -> Vec<Self> {
        let multiple = needed.next_multiple_of(current);
        let mut options = vec![Self::new(current, needed), Self::new(current, multiple)];
        options.dedup_by(|later, first| later.keys_moved >= first.keys_moved);
        options.retain(|option| needed > current && i32::try_from(option.to).is_ok());
        options
    }

    /// A key stays where it is if its hash has the same remainder by both counts. That is true of
    /// `gcd / max` of all hashes: from 24 to 100, of 4 in 100.
    fn new(from: u32, to: u32) -> Self {
        let most = from.max(to);
        Self { from, to, keys_moved: f64::from(most - gcd(from, to)) / f64::from(most) }
    }
}

impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {} moves {} of keys", self.from, self.to, Percent(self.keys_moved))
    }
}

/// The limits of one capacity unit of a Confluent Cloud cluster.
#[derive(Clone, Copy)]
pub struct Tier {
    pub name: &'static str,
    pub unit: &'static str,
    /// The limits on ingress and egress are in MB/s.
    pub ingress: u64,
    pub egress: u64,
    pub partitions: u64,
}

/// The year in which Confluent published [`TIERS`].
pub const TIERS_YEAR: u16 = 2026;

pub const TIERS: [Tier; 5] = [
    Tier { name: "basic", unit: "eCKU", ingress: 5, egress: 15, partitions: 30 },
    Tier { name: "standard", unit: "eCKU", ingress: 25, egress: 75, partitions: 250 },
    Tier { name: "enterprise", unit: "eCKU", ingress: 60, egress: 180, partitions: 3000 },
    Tier { name: "freight", unit: "eCKU", ingress: 60, egress: 180, partitions: 3000 },
    Tier { name: "dedicated", unit: "CKU", ingress: 60, egress: 180, partitions: 4500 },
];

/// How many capacity units of a tier a topic needs.
pub struct Units {
    pub needed: u64,
    /// The topic's ingress, egress and partitions, each as a multiple of one unit's limit.
    pub ratios: [f64; 3],
    /// The units needed while consumers read as fast as the plan lets them.
    pub while_catching_up: u64,
}

impl Tier {
    /// Counts the units for a topic with one group, which reads all that is written.
    pub fn units(&self, inputs: &Inputs, plan: &Plan, partitions: u32) -> Units {
        let share = |rate: &Rate, megabytes: u64| &rate.0 / &(megabytes * 1_000_000).into();
        let ratios = [
            share(inputs.peak(), self.ingress),
            share(inputs.peak(), self.egress),
            Exact::ratio(partitions.into(), self.partitions.into()),
        ];
        let needed = ratios.iter().map(Exact::ceil).fold(1, u64::max);
        let while_catching_up = needed.max(share(&plan.consumer_requirement, self.egress).ceil());
        Units { needed, ratios: ratios.map(|ratio| ratio.approximate()), while_catching_up }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::plan;

    #[test]
    fn the_share_of_keys_that_move_is_what_counting_them_gives() {
        for (from, to) in (1..30).flat_map(|from| (from + 1..110).map(move |to| (from, to))) {
            let moved = (0..from * to).filter(|hash| hash % from != hash % to).count();
            let counted = moved as f64 / f64::from(from * to);
            assert!((Growth::new(from, to).keys_moved - counted).abs() < 1e-12, "{from} to {to}");
        }
    }

    #[test]
    fn a_multiple_is_offered_only_if_it_moves_fewer() {
        let options =
            |from, to| Vec::from_iter(Growth::options(from, to).iter().map(Growth::to_string));
        let both = ["24 -> 100 moves 96% of keys", "24 -> 120 moves 80% of keys"];
        assert_eq!(options(24, 100), both);
        assert_eq!(options(12, 13), ["12 -> 13 moves 92% of keys", "12 -> 24 moves 50% of keys"]);
        assert_eq!(options(12, 24), ["12 -> 24 moves 50% of keys"]);
        assert!(options(12, 12).is_empty() && options(12, 5).is_empty());
        assert_eq!(options(i32::MAX as u32 - 1, i32::MAX as u32).len(), 1);
    }

    #[test]
    fn sixty_megabytes_at_the_defaults_just_fill_an_enterprise_unit() {
        let units = |avg: &str, tier: usize| {
            let inputs = Inputs::new(avg.parse().unwrap());
            let plan = plan(&inputs).unwrap();
            let units = TIERS[tier].units(&inputs, &plan, plan.partitions);
            (units.needed, units.while_catching_up)
        };
        assert_eq!([units("60", 2), units("60.01", 2), units("2", 0)], [(1, 2), (2, 2), (4, 4)]);
    }
}
