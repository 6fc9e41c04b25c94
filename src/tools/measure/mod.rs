//! The experiments of `sapwood measure`, which find what one partition sustains. They use only
//! Kafka's protocol.
//!
//! An experiment is a series of steps, each on a topic of its own. A step runs for one window to
//! warm up, and then for the windows that count.

mod egress;
mod ingress;
mod limit;
mod meter;
mod pacer;
mod payload;
mod topic;
mod verdict;

use std::time::Duration;

pub use self::meter::Meter;
pub use self::topic::{ScratchTopic, check_reachable};
pub use self::verdict::{Outcome, Step};
use crate::client::{Cluster, Result};

/// A result from shorter windows is reported as non-standard.
pub const STANDARD_WINDOW: Duration = Duration::from_secs(60);

/// What all steps of an experiment share.
pub struct Settings {
    pub cluster: Cluster,
    pub record_bytes: usize,
    pub batch_bytes: usize,
    pub window: Duration,
    /// How many windows count in each step, after the warm-up.
    pub windows: u32,
}

/// An experiment, and the values that it steps through. Each list is in rising order.
pub enum Experiment {
    Ingress {
        partitions: Vec<u32>,
        max_latency: Duration,
    },
    Egress {
        processing_times: Vec<Duration>,
    },
    /// The counts start at 1, which the others are compared with.
    Scaling {
        processing_time: Duration,
        by: Parallelism,
        counts: Vec<u32>,
    },
}

/// What a scaling experiment adds with each step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parallelism {
    /// Workers inside one consumer, on one partition.
    Workers,
    /// Consumers, with a partition each.
    Members,
}

/// What one step does.
#[derive(Clone, Copy)]
pub struct Load {
    pub partitions: u32,
    /// The number of workers in each partition's consumer.
    pub workers: u32,
    pub work: Work,
}

#[derive(Clone, Copy)]
pub enum Work {
    /// Writes, paced to stay within this latency.
    Write { max_latency: Duration },
    /// Reads, by workers that take this long over each record.
    Read { processing_time: Duration },
}

impl Settings {
    pub fn step_time(&self) -> Duration {
        self.window * (self.windows + 1)
    }

    pub fn is_standard(&self) -> bool {
        self.window >= STANDARD_WINDOW
    }
}

impl Parallelism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Workers => "workers",
            Self::Members => "members",
        }
    }
}

impl Experiment {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ingress { .. } => "ingress",
            Self::Egress { .. } => "egress",
            Self::Scaling { .. } => "scaling",
        }
    }

    /// The load of each step, in order.
    pub fn loads(&self) -> Vec<Load> {
        let load = |partitions, workers, work| Load { partitions, workers, work };
        let read = |&processing_time| Work::Read { processing_time };
        match self {
            Self::Ingress { partitions, max_latency } => {
                let write = Work::Write { max_latency: *max_latency };
                partitions.iter().map(|count| load(*count, 1, write)).collect()
            }
            Self::Egress { processing_times } => {
                processing_times.iter().map(|time| load(1, 1, read(time))).collect()
            }
            Self::Scaling { processing_time, by, counts } => {
                let load = |&count| match by {
                    Parallelism::Workers => load(1, count, read(processing_time)),
                    Parallelism::Members => load(count, 1, read(processing_time)),
                };
                counts.iter().map(load).collect()
            }
        }
    }
}

impl Load {
    /// The number that the experiment varies: partitions, workers or members.
    pub fn count(&self) -> u32 {
        self.partitions * self.workers
    }

    /// How long a worker takes over each record, or `None` if the step measures writes.
    pub fn processing_time(&self) -> Option<Duration> {
        match self.work {
            Work::Write { .. } => None,
            Work::Read { processing_time } => Some(processing_time),
        }
    }

    /// Puts this load on `topic`, and returns when the meter's last window is over.
    pub async fn run(&self, settings: &Settings, topic: &str, meter: &Meter) -> Result<()> {
        match self.work {
            Work::Write { max_latency } => ingress::run(settings, topic, max_latency, meter).await,
            Work::Read { processing_time } => {
                egress::run(settings, topic, self.workers, processing_time, meter).await
            }
        }
    }
}
