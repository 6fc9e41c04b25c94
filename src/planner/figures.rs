//! The planner's numbers as people read them. Each can be typed back in as a flag's value.

use std::fmt;

const DIGITS: i32 = 4;

/// Shows a number to four significant digits, or whole if it has more, without trailing zeros.
pub struct Figure(pub f64);

/// Shows bytes per second in MB/s.
pub struct Throughput(pub f64);

/// Shows seconds in the two largest units that they fill, such as `1h 30m`.
pub struct Span(pub f64);

/// Shows a share from 0 to 1 as a percentage. A share below 1 is never rounded up to 100%.
pub struct Percent(pub f64);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let magnitude = if self.0 > 0.0 { self.0.log10().floor() as i32 } else { 0 };
        let text = format!("{:.*}", (DIGITS - 1).saturating_sub(magnitude).max(0) as usize, self.0);
        let trimmed = text.trim_end_matches('0').trim_end_matches('.');
        f.pad(if text.contains('.') { trimmed } else { &text })
    }
}

impl Throughput {
    pub fn megabytes(&self) -> Figure {
        Figure(self.0 / 1e6)
    }
}

impl fmt::Display for Throughput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MB/s", self.megabytes())
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((large, name), (small, small_name)) = match self.0 {
            ..1.0 => return write!(f, "{}ms", Figure(self.0 * 1e3)),
            ..60.0 => return write!(f, "{}s", Figure((self.0 * 10.0).round() / 10.0)),
            ..3600.0 => ((60, "m"), (1, "s")),
            ..86_400.0 => ((3600, "h"), (60, "m")),
            _ => ((86_400, "d"), (3600, "h")),
        };
        let count = (self.0 / small as f64).round() as u64;
        let per_large = large / small;
        match (count / per_large, count % per_large) {
            (whole, 0) => write!(f, "{whole}{name}"),
            (whole, rest) => write!(f, "{whole}{name} {rest}{small_name}"),
        }
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 * 100.0 {
            share if (99.5..100.0).contains(&share) => f.write_str("over 99%"),
            share => write!(f, "{share:.0}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_what_matters_and_no_more() {
        let figures = [0.0, 0.1, 1.06, 5.0 / 3.0, 100.0, 123_456.7, 0.000_012_345_6, 9.999_99];
        let shown = figures.map(|number| Figure(number).to_string());
        assert_eq!(shown, ["0", "0.1", "1.06", "1.667", "100", "123457", "0.00001235", "10"]);
        let spans = [0.0, 0.05, 1.26, 900.0, 5400.0, 532_900.0, 345_600.0];
        let shown = spans.map(|seconds| Span(seconds).to_string());
        assert_eq!(shown, ["0ms", "50ms", "1.3s", "15m", "1h 30m", "6d 4h", "4d"]);
        assert_eq!([0.96, 0.999].map(|share| Percent(share).to_string()), ["96%", "over 99%"]);
    }
}
