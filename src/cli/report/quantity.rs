//! Measurements: rounded and with their unit in a table, and plain numbers in JSON.

use std::fmt;

use serde::Serialize;

use crate::base::metrics::units::{Bytes, Seconds};
use crate::planner::figures::Figure;

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum Quantity {
    Bytes(u64),
    Seconds(f64),
    /// A count per second.
    Rate(f64),
    /// A share from 0 to 1, shown as a percentage.
    Ratio(f64),
    /// A number near 1 or below, shown with two decimals.
    Fraction(f64),
    /// A number whose unit is in its column's title.
    Figure(f64),
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bytes(bytes) => Bytes(bytes).fmt(f),
            Self::Seconds(seconds) => Seconds(seconds).fmt(f),
            Self::Rate(rate) if rate > 0.0 && rate < 10.0 => write!(f, "{rate:.1}"),
            Self::Rate(rate) => write!(f, "{rate:.0}"),
            Self::Ratio(ratio) => write!(f, "{:.0}%", ratio * 100.0),
            Self::Fraction(fraction) => write!(f, "{fraction:.2}"),
            Self::Figure(figure) => Figure(figure).fmt(f),
        }
    }
}
