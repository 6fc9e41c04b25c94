//! The rule that says whether a measured rate is steady enough to count.

/// The highest coefficient of variation, the standard deviation over the mean, of a stable rate.
pub const MAX_CV: f64 = 0.15;
/// A rate counts only once it has been measured over this many windows.
pub const MIN_WINDOWS: u32 = crate::base::config::PlannerConfig::MIN_WINDOWS;

/// The mean of some rates, and how much they vary.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub mean: f64,
    /// The coefficient of variation, from the sample standard deviation. There is none for a mean
    /// of zero, or for a single rate.
    pub cv: Option<f64>,
}

impl Spread {
    /// Takes pairs of a rate and its weight, which is the number of windows that it lasted.
    pub fn of(rates: impl Iterator<Item = (f64, f64)> + Clone) -> Self {
        let count = rates.clone().count() as f64;
        let windows: f64 = rates.clone().map(|(_, weight)| weight).sum();
        let mean_of = |value: &dyn Fn(f64) -> f64| {
            rates.clone().map(|(rate, weight)| value(rate) * weight).sum::<f64>() / windows
        };
        let mean = mean_of(&|rate| rate);
        let variance = mean_of(&|rate| (rate - mean).powi(2)) * count / (count - 1.0);
        Self { mean, cv: Some(variance.sqrt() / mean).filter(|cv| cv.is_finite()) }
    }

    pub fn is_stable(&self) -> bool {
        // A CV of just 0.15 must not fail by rounding.
        self.cv.is_some_and(|cv| cv <= MAX_CV + 1e-12)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(rates: &[f64]) -> Spread {
        Spread::of(rates.iter().map(|rate| (*rate, 1.0)))
    }

    #[test]
    fn the_deviation_is_the_samples_and_the_limit_is_inclusive() {
        let at_the_limit = spread(&[85.0, 85.0, 100.0, 115.0, 115.0]);
        assert!((at_the_limit.cv.unwrap() - 0.15).abs() < 1e-12 && at_the_limit.is_stable());
        assert!(!spread(&[84.0, 85.0, 100.0, 115.0, 116.0]).is_stable());
        assert!(!spread(&[0.0; 5]).is_stable() && !spread(&[7.0]).is_stable());
        assert_eq!(Spread::of([(10.0, 3.0), (30.0, 1.0)].into_iter()).mean, 15.0);
    }
}
