//! The experiments' flags, and their limits.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::config::Endpoint;
use crate::cli::bootstrap::ClientFlags;
use crate::cli::report::Format;
use crate::cli::{Failure, Result};
use crate::planner::stability::MIN_WINDOWS;
use crate::planner::{ParseError, syntax};
use crate::tools::measure::{Experiment, Parallelism, Settings};

/// Each partition takes a connection or two, and the usual limit on descriptors is 1,024.
const MAX_PARTITIONS: u32 = 256;
const MAX_WORKERS: u32 = 10_000;
const MAX_WINDOWS: u32 = 10_000;
const MAX_BYTES: u64 = 16_000_000;
const MIN_WINDOW: Duration = Duration::from_millis(100);
const HOUR: Duration = Duration::from_secs(3600);

/// Find what one partition sustains, on any Kafka-compatible broker
///
/// An experiment is a series of steps. Each step creates a topic named sapwood-measure-<random>,
/// and deletes it however the step ends. A step counts only if its windows' rates have a
/// coefficient of variation of 0.15 or less, and no quota has throttled it.
#[derive(clap::Subcommand)]
pub enum Measure {
    /// Measure write throughput and latency, as partitions are added
    ///
    /// It writes as fast as the broker acknowledges within --max-latency, so use a broker that has
    /// disk space and speed to spare.
    Ingress {
        #[command(flatten)]
        common: Common,
        /// The partition counts to step through
        #[arg(long, value_name = "N,...", default_value = "1,2,4,8,16", value_delimiter = ',', allow_hyphen_values = true, value_parser = count_up_to(MAX_PARTITIONS))]
        partitions: Vec<u32>,
        /// The load is paced to keep p99 latency within this, and a step fails if it is not
        #[arg(long, value_name = "DURATION", default_value = "100ms", allow_hyphen_values = true, value_parser = syntax::nonzero_duration)]
        max_latency: Duration,
    },
    /// Measure the rate of one consumer on one partition, as its handler gets slower
    Egress {
        #[command(flatten)]
        common: Common,
        /// The handler's times per record to step through
        #[arg(long, value_name = "DURATION,...", default_value = "0ms,1ms,10ms,50ms", value_delimiter = ',', allow_hyphen_values = true, value_parser = processing_time)]
        processing_time: Vec<Duration>,
    },
    /// Measure how a consumer's rate grows with more workers or more members
    ///
    /// The handler only waits, so real code will do no better than this.
    Scaling {
        #[command(flatten)]
        common: Common,
        /// The handler's time per record
        #[arg(long, value_name = "DURATION", default_value = "50ms", allow_hyphen_values = true, value_parser = processing_time)]
        processing_time: Duration,
        /// The numbers of workers in one consumer to step through [default: 1,2,4,8]
        #[arg(long, value_name = "N,...", value_delimiter = ',', allow_hyphen_values = true, value_parser = count_up_to(MAX_WORKERS))]
        workers: Vec<u32>,
        /// Step through these numbers of consumers, with a partition each, instead of workers
        #[arg(long, value_name = "N,...", value_delimiter = ',', allow_hyphen_values = true, value_parser = count_up_to(MAX_PARTITIONS))]
        members: Vec<u32>,
    },
}

#[derive(clap::Args)]
pub struct Common {
    /// The brokers to connect to, separated by commas; there is no default, since this puts load on
    /// them
    #[arg(long, alias = "bootstrap-server", value_name = "HOST:PORT", value_delimiter = ',')]
    bootstrap: Vec<Endpoint>,
    #[command(flatten)]
    client: ClientFlags,
    /// The size of each record's value, which is random
    #[arg(long, value_name = "SIZE", default_value = "5kB", allow_hyphen_values = true, value_parser = bytes)]
    record_size: usize,
    /// The largest size of a batch; a larger record is sent alone
    #[arg(long, value_name = "SIZE", default_value = "256kB", allow_hyphen_values = true, value_parser = bytes)]
    batch_size: usize,
    /// The length of each window; one below the default is reported as non-standard
    #[arg(long, value_name = "DURATION", default_value = "60s", allow_hyphen_values = true, value_parser = window)]
    window: Duration,
    /// How many windows count in each step, after one to warm up
    #[arg(long, value_name = "N", default_value = "5", allow_hyphen_values = true, value_parser = windows)]
    windows: u32,
    /// Also draw the steps in FILE, as HTML or, if its name ends in .svg, as SVG
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
    #[command(flatten)]
    pub format: Format,
}

impl Measure {
    pub(super) fn experiment(self) -> Result<(Experiment, Common)> {
        Ok(match self {
            Self::Ingress { common, partitions, max_latency } => {
                (Experiment::Ingress { partitions: rising(partitions), max_latency }, common)
            }
            Self::Egress { common, processing_time } => {
                (Experiment::Egress { processing_times: rising(processing_time) }, common)
            }
            Self::Scaling { common, processing_time, workers, members } => {
                if !workers.is_empty() && !members.is_empty() {
                    let list = |counts: Vec<_>| Vec::from_iter(counts.iter().map(u32::to_string));
                    let [workers, members] = [workers, members].map(|flag| list(flag).join(","));
                    return Err(Failure::usage(format!(
                        "--workers {workers} cannot be used with --members {members}; give one, \
                         such as --workers 1,2,4,8"
                    )));
                }
                let by =
                    if members.is_empty() { Parallelism::Workers } else { Parallelism::Members };
                let counts = [vec![1], workers, members].concat();
                let counts = if counts == [1] { vec![1, 2, 4, 8] } else { rising(counts) };
                (Experiment::Scaling { processing_time, by, counts }, common)
            }
        })
    }
}

impl Common {
    pub fn settings(&self) -> Result<Settings> {
        if self.bootstrap.is_empty() {
            let why = "--bootstrap is missing; name the broker to load, such as --bootstrap localhost:9092";
            return Err(Failure::usage(why));
        }
        Ok(Settings {
            cluster: self.client.cluster(&self.bootstrap)?,
            record_bytes: self.record_size,
            batch_bytes: self.batch_size,
            window: self.window,
            windows: self.windows,
        })
    }
}

/// Sorts the values and drops duplicates.
fn rising<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values.dedup();
    values
}

/// Checks that a parsed value is in `range`. `expected` describes the range in the error.
fn within<T: PartialOrd>(
    parsed: Result<T, ParseError>,
    range: RangeInclusive<T>,
    expected: impl Display,
) -> Result<T, String> {
    let value = parsed.map_err(|why| why.to_string())?;
    range.contains(&value).then_some(value).ok_or_else(|| format!("expected {expected}"))
}

fn count_up_to(most: u32) -> impl Fn(&str) -> Result<u32, String> + Clone {
    move |text| within(syntax::count(text), 1..=most, format!("up to {most}, such as 1,2,4,8"))
}

fn windows(text: &str) -> Result<u32, String> {
    let expected = format_args!("{MIN_WINDOWS} to {MAX_WINDOWS}, such as 10");
    within(syntax::count(text), MIN_WINDOWS..=MAX_WINDOWS, expected)
}

fn window(text: &str) -> Result<Duration, String> {
    within(syntax::duration(text), MIN_WINDOW..=HOUR, "100ms to 1h, such as 60s")
}

fn processing_time(text: &str) -> Result<Duration, String> {
    // In a list, `0,5ms` may have been meant as half a millisecond.
    if text.trim() == "0" {
        return Err("a number has no unit; expected a duration such as 0ms or 0.5ms".into());
    }
    within(syntax::duration(text), Duration::ZERO..=HOUR, "up to 1h, such as 50ms")
}

fn bytes(text: &str) -> Result<usize, String> {
    let whole = syntax::size(text).map(|size| size.whole().unwrap_or(0));
    within(whole, 1..=MAX_BYTES, "whole bytes up to 16MB, such as 5kB").map(|size| size as usize)
}
