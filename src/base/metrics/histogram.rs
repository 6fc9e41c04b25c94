//! Histograms whose bounds grow by a power of two, so that finding a bucket takes no search.

use std::time::Duration;

use super::Count;

/// Durations in nanoseconds, with bounds that double from 50 µs to 13 s.
pub type Latencies = Histogram<50_000, 1, 20>;
/// Sizes in bytes, with bounds that grow fourfold from 64 bytes to 16 MiB.
pub type Sizes = Histogram<64, 2, 11>;
/// Counts, with bounds that grow fourfold from 1 to 65,536.
pub type Amounts = Histogram<1, 2, 10>;

/// The first bucket has the upper bound `FIRST`, and each later bound is the one before shifted
/// left by `SHIFT`. The last bucket has no bound.
#[derive(Debug)]
pub struct Histogram<const FIRST: u64, const SHIFT: u32, const BUCKETS: usize> {
    buckets: [Count; BUCKETS],
    sum: Count,
}

/// Several shards' histograms, added up.
pub struct Distribution {
    /// Each bound, with the count of values that are no larger.
    pub cumulative: Vec<(u64, u64)>,
    pub count: u64,
    pub sum: u64,
}

impl<const FIRST: u64, const SHIFT: u32, const BUCKETS: usize> Histogram<FIRST, SHIFT, BUCKETS> {
    pub fn observe(&self, value: u64) {
        let bits = u64::BITS - (value.saturating_sub(1) / FIRST).leading_zeros();
        self.buckets[(bits.div_ceil(SHIFT) as usize).min(BUCKETS - 1)].add(1);
        self.sum.add(value);
    }

    pub fn merge<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Distribution {
        let mut counts = [0; BUCKETS];
        let mut sum = 0;
        for part in parts {
            counts.iter_mut().zip(&part.buckets).for_each(|(count, bucket)| *count += bucket.get());
            sum += part.sum.get();
        }
        (1..BUCKETS).for_each(|at| counts[at] += counts[at - 1]);
        let bounds = (0..BUCKETS as u32 - 1).map(|at| FIRST << (at * SHIFT));
        Distribution { cumulative: bounds.zip(counts).collect(), count: counts[BUCKETS - 1], sum }
    }
}

impl Latencies {
    pub fn observe_time(&self, time: Duration) {
        self.observe(time.as_nanos() as u64);
    }
}

impl<const FIRST: u64, const SHIFT: u32, const BUCKETS: usize> Default
    for Histogram<FIRST, SHIFT, BUCKETS>
{
    fn default() -> Self {
        Self { buckets: std::array::from_fn(|_| Count::default()), sum: Count::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_counts_from_the_first_bound_that_is_no_smaller() {
        let parts = [Sizes::default(), Sizes::default()];
        let bounds: Vec<_> = Sizes::merge(&parts).cumulative.iter().map(|pair| pair.0).collect();
        assert_eq!((bounds[0], bounds[1], bounds[9]), (64, 256, 16 << 20));
        let values: Vec<_> =
            bounds.iter().flat_map(|&bound| [0, bound - 1, bound, bound + 1, bound * 9]).collect();
        values.iter().zip(parts.iter().cycle()).for_each(|(&value, part)| part.observe(value));

        let Distribution { cumulative, count, sum } = Sizes::merge(&parts);
        assert_eq!((count, sum), (values.len() as u64, values.iter().sum()));
        for (bound, count) in cumulative {
            let expected = values.iter().filter(|value| **value <= bound).count();
            assert_eq!(count as usize, expected, "{bound}");
        }
    }
}
