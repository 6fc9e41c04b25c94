//! The part of a topic's traffic that more partitions would not spread.
//!
//! A broker sees only each partition's bytes. If one partition takes far more than the others, the
//! excess is put down to a key, which goes whole to one partition at any count. With rates of
//! 150, 10, 10, 10, 10 and 10, the key brings 140 of the 200, and the other 60 are spread.

use super::exact::Exact;
use super::{Inputs, Plan, PlanError, Rate, plan};

/// A partition is hot above this many times the mean of all.
const MAX_SKEW: f64 = 2.0;
/// One of two or three partitions can hardly take twice the mean. So a partition is also hot above
/// this many times the median of the others, which a second hot key does not raise.
const MAX_RATIO_TO_OTHERS: f64 = 3.0;
/// As a key comes near to filling its partition, the count that makes room for the other keys grows
/// without bound. From this percentage on, the key is taken to fill it.
const FULL_PERCENT: u128 = 90;
/// A share is rounded to this many parts, to make it an exact fraction.
const SHARE_PARTS: u128 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HotKey {
    pub partition: i32,
    /// The key's share of the topic's traffic, from 0 to 1.
    pub share: f64,
    /// The traffic of the key's partition over the mean of all.
    pub skew: f64,
}

/// A count for a topic that has a hot key.
pub struct SkewedPlan {
    pub plan: Plan,
    /// Whether the key overloads its partition at any count. The plan is then for the other keys
    /// alone.
    pub is_beyond_help: bool,
}

impl HotKey {
    /// Finds the hot key, if there is one, given each partition's traffic in any unit.
    pub fn among(traffic: &[f64]) -> Option<Self> {
        let (partition, &busiest) = (0..).zip(traffic).max_by(|a, b| a.1.total_cmp(b.1))?;
        let count = traffic.len() as f64;
        let total: f64 = traffic.iter().sum();
        if traffic.len() == 1 || total == 0.0 {
            return None;
        }
        let mut sorted = traffic.to_vec();
        let usual = *sorted.select_nth_unstable_by((traffic.len() - 2) / 2, f64::total_cmp).1;
        let skew = busiest * count / total;
        let is_hot = skew > MAX_SKEW || busiest > MAX_RATIO_TO_OTHERS * usual;
        is_hot.then(|| Self { partition, share: (busiest - usual) / total, skew })
    }

    /// Applies the formula to the other keys, with what the hot key leaves of a partition's
    /// capacity. The topic has `current` partitions.
    pub fn plan(&self, inputs: &Inputs, current: u32) -> Result<SkewedPlan, PlanError> {
        let parts = ((self.share * SHARE_PARTS as f64).round() as u128).min(SHARE_PARTS);
        let hot = Exact::ratio(parts, SHARE_PARTS);
        let rest = Exact::ratio(SHARE_PARTS - parts, SHARE_PARTS);
        let hot_partition = &rest / &u64::from(current).into() + &hot;
        // `left` gives what the key leaves of `capacity` when the topic brings `demand`, or `None`
        // if the key fills it.
        let left = |capacity: &Rate, demand: &Exact| {
            let is_enough_now = demand * &hot_partition < capacity.0;
            let has_room = demand * &hot < &capacity.0 * &Exact::ratio(FULL_PERCENT, 100);
            (is_enough_now || has_room).then(|| Rate(&capacity.0 - &(demand * &hot)))
        };
        let peak = &inputs.peak().0;
        let ingress = left(&inputs.ingress, peak);
        let egress = left(&inputs.egress, &(&inputs.avg.0 * &inputs.multiplier.0));
        let is_beyond_help = ingress.is_none() || egress.is_none();
        let mut plan = plan(&Inputs {
            avg: Rate(&inputs.avg.0 * &rest),
            peak: Some(Rate(peak * &rest)),
            ingress: ingress.unwrap_or_else(|| inputs.ingress.clone()),
            egress: egress.unwrap_or_else(|| inputs.egress.clone()),
            ..inputs.clone()
        })?;
        if is_beyond_help {
            // A lower count would look like room to spare, and would only add to the hot partition.
            plan.partitions = plan.partitions.max(current);
        }
        let to_keep_up =
            left(&inputs.egress, peak).map_or(u64::MAX, |left| (peak * &rest / &left.0).ceil());
        plan.partitions_to_keep_up =
            Some(to_keep_up).filter(|count| *count > plan.partitions.into() && !is_beyond_help);
        Ok(SkewedPlan { plan, is_beyond_help })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_hot_key_is_the_excess_of_one_partition_over_the_others() {
        let found = |traffic: &[f64]| HotKey::among(traffic).map(|key| (key.partition, key.share));
        assert_eq!(found(&[10.0, 10.0, 10.0, 150.0, 10.0, 10.0]), Some((3, 0.7)));
        assert_eq!(found(&[85.0, 15.0]), Some((0, 0.7)));
        assert_eq!(found(&[10.0, 85.0, 10.0, 95.0]), Some((3, 0.425)));
        for even in [&[][..], &[9.0], &[0.0, 0.0], &[70.0, 30.0], &[13.0, 9.0, 9.0, 9.0]] {
            assert_eq!(found(even), None, "{even:?}");
        }
    }

    proptest! {
        #[test]
        fn a_count_that_is_said_to_help_serves_the_hot_partition_and_one_fewer_does_not(
            percent in 35..100_u32, avg in 1000..50_000_u64,
        ) {
            let share = f64::from(percent) / 100.0;
            let hot = HotKey { partition: 0, share, skew: 0.0 };
            let planned = hot.plan(&Inputs::new(Rate::from_bytes_per_second(avg)), 6).unwrap();
            let load = |count: u32| 5.0 * avg as f64 * (share + (1.0 - share) / f64::from(count));
            let count = planned.plan.partitions;
            if planned.is_beyond_help {
                prop_assert!(load(6) >= 99_999.9 && load(u32::MAX) >= 89_999.9 && count >= 6);
            } else {
                prop_assert!(load(count) <= 100_000.1 && load(count - 1) > 99_999.9);
            }
        }
    }
}
