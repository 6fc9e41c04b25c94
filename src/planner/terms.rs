//! The terms of the formula, and their defaults.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::exact::Exact;
use super::figures::{Figure, Throughput};
use super::syntax::{self, ParseError};

const DAY: u64 = 24 * 3600;

/// In bytes per second. This is Confluent's guideline for one partition of an Enterprise cluster.
pub(crate) const DEFAULT_INGRESS: u64 = 6_000_000;
/// In bytes per second. This is a consumer that takes 50 ms over each record of
/// [`DEFAULT_RECORD_BYTES`].
pub(crate) const DEFAULT_EGRESS: u64 = 100_000;
pub(crate) const DEFAULT_RECORD_BYTES: u64 = 5000;
pub(crate) const DEFAULT_DOWNTIME: Duration = Duration::from_secs(4 * DAY);
pub(crate) const DEFAULT_CATCH_UP: Duration = Duration::from_secs(DAY);

/// A rate in bytes per second. It parses from text such as `2MB/s`, `500 kB/s` or `1.06`, which is
/// MB/s.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rate(pub(crate) Exact);

impl Rate {
    /// A rate of exactly this many bytes per second.
    pub fn from_bytes_per_second(bytes: u64) -> Self {
        Self(bytes.into())
    }

    /// The rate as the nearest `f64`.
    pub fn bytes_per_second(&self) -> f64 {
        self.0.approximate()
    }
}

impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        syntax::byte_rate(text).map(Self)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Throughput(self.bytes_per_second()).fmt(f)
    }
}

/// How many times the average rate consumers must be able to take. It parses from a number of 1 or
/// more. The default is 5: one share for live traffic, and four to clear four days' backlog in one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Multiplier(pub(crate) Exact);

impl Multiplier {
    /// `1 + downtime / catch_up`, or `None` if `catch_up` is zero.
    pub fn for_outage(downtime: Duration, catch_up: Duration) -> Option<Self> {
        let backlog = || Exact::seconds(downtime) / &Exact::seconds(catch_up);
        (!catch_up.is_zero()).then(|| Self(backlog() + &1.into()))
    }

    /// Like [`Self::for_outage`], with the default for a duration that is missing. The caller must
    /// have refused a `catch_up` of zero.
    pub(crate) fn or_default(downtime: Option<Duration>, catch_up: Option<Duration>) -> Self {
        let catch_up = catch_up.unwrap_or(DEFAULT_CATCH_UP);
        Self::for_outage(downtime.unwrap_or(DEFAULT_DOWNTIME), catch_up).expect("it is not zero")
    }

    /// The multiplier as the nearest `f64`.
    pub fn value(&self) -> f64 {
        self.0.approximate()
    }
}

impl Default for Multiplier {
    fn default() -> Self {
        Self::or_default(None, None)
    }
}

impl FromStr for Multiplier {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        syntax::multiplier(text).map(Self)
    }
}

impl fmt::Display for Multiplier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Figure(self.value()).fmt(f)
    }
}
