//! Sizes, times and counts as people read them.

use std::fmt;

/// Shows a size in powers of 1,000, as in `2.5 GB`.
pub struct Bytes(pub u64);

/// Shows a duration in the unit that suits it, from `0.12 ms` to `2.5 d`.
pub struct Seconds(pub f64);

/// Shows a count and a noun whose plural takes an `s`, as in `3 shards`.
pub struct Plural(pub usize, pub &'static str);

impl fmt::Display for Plural {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1e15, "PB"), (1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
        match units.into_iter().find(|(size, _)| self.0 as f64 >= size * 0.99995) {
            Some((size, unit)) => write!(f, "{:.1} {unit}", self.0 as f64 / size),
            None => write!(f, "{} B", self.0),
        }
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0.0 => f.write_str("0 s"),
            seconds @ ..0.01 => write!(f, "{:.2} ms", seconds * 1e3),
            seconds @ ..1.0 => write!(f, "{:.0} ms", seconds * 1e3),
            seconds @ ..120.0 => write!(f, "{seconds:.1} s"),
            seconds @ ..7200.0 => write!(f, "{:.1} min", seconds / 60.0),
            seconds @ ..172_800.0 => write!(f, "{:.1} h", seconds / 3600.0),
            seconds => write!(f, "{:.1} d", seconds / 86_400.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_takes_the_unit_that_suits_it() {
        let sizes = [0, 999, 1000, 999_990, 2_500_000_000].map(|size| Bytes(size).to_string());
        assert_eq!(sizes, ["0 B", "999 B", "1.0 kB", "1.0 MB", "2.5 GB"]);
        let times =
            [0.0, 0.000_12, 0.25, 90.0, 600.0, 9000.0].map(|time| Seconds(time).to_string());
        assert_eq!(times, ["0 s", "0.12 ms", "250 ms", "90.0 s", "10.0 min", "2.5 h"]);
    }
}
