//! The flags of `sapwood plan` that size the disk, and what follows from them.

use std::time::Duration;

use crate::base::config::{Defaults, LogConfig};
use crate::cli::values::{Typed, typed};
use crate::cli::{Failure, Result};
use crate::planner::disk::{Cleanup, DAY_SECONDS, Ingress, Limit, Usage, with_headroom};
use crate::planner::exact::Exact;
use crate::planner::figures::Span;
use crate::planner::{Inputs, syntax};

#[derive(clap::Args)]
#[command(next_help_heading = "Disk")]
pub struct DiskFlags {
    /// How long records are kept, or unlimited: the topic's retention.ms [default: 7d]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = typed(syntax::time_limit))]
    pub retention: Option<Typed<Option<Duration>>>,
    /// How much each partition keeps: the topic's retention.bytes [default: unlimited]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = typed(syntax::size_limit))]
    pub retention_bytes: Option<Typed<Option<Exact>>>,
    /// Plan a compacted topic, whose keys' latest records take this much in all. Nothing else
    /// expires unless a retention is given
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = syntax::size)]
    pub compacted: Option<Exact>,
    /// The size at which a segment rolls: the topic's segment.bytes [default: 1GiB]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = syntax::segment_size)]
    pub segment_bytes: Option<usize>,
    /// The age at which a segment rolls: the topic's segment.ms [default: 7d]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = syntax::nonzero_duration)]
    pub segment_time: Option<Duration>,
    /// The size of records after compression, as a share of what --avg and --compacted count. A
    /// Java producer reports it as compression-rate-avg [default: 1]
    #[arg(long, value_name = "SHARE", allow_hyphen_values = true, value_parser = typed(syntax::share))]
    pub compression_ratio: Option<Typed<Exact>>,
    /// How many copies of each partition are kept [default: 1]
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = syntax::count)]
    pub replication_factor: Option<u32>,
    /// How many brokers share the copies [default: the replication factor]
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = syntax::count)]
    pub brokers: Option<u32>,
}

/// The disk that a topic needs, with the values that it rests on.
pub struct DiskPlan {
    pub config: LogConfig,
    pub compression_ratio: f64,
    pub replication_factor: u32,
    pub brokers: u32,
    pub headroom: f64,
    /// The whole topic's write rate, as stored.
    pub ingress: Ingress,
    /// What all copies gain in a day, until they reach their limit.
    pub daily_bytes: f64,
    /// It is `None` if nothing limits the topic's size.
    pub need: Option<Need>,
}

#[derive(Clone, Copy)]
pub struct Need {
    /// One copy of the whole topic.
    pub copy: Usage,
    /// All copies, with headroom.
    pub total_bytes: f64,
    /// The copies on the broker that has the most, with headroom.
    pub broker_bytes: f64,
}

impl DiskFlags {
    pub fn plan(&self, inputs: &Inputs, partitions: u32, headroom: f64) -> Result<DiskPlan> {
        let replication_factor = self.replication_factor.unwrap_or(1);
        let brokers = self.brokers.unwrap_or(replication_factor);
        if brokers < replication_factor {
            return Err(Failure::usage(format!(
                "--replication-factor {replication_factor} needs a broker for each copy, and there \
                 is only --brokers {brokers}; give fewer copies or more brokers"
            )));
        }
        let compression_ratio =
            self.compression_ratio.as_ref().map_or(1.0, |flag| flag.value.approximate());
        let [avg, peak] = [&inputs.avg, inputs.peak()].map(|rate| rate.bytes_per_second());
        let ingress = Ingress { avg, peak }.times(compression_ratio);
        let live_bytes =
            self.compacted.as_ref().map_or(0.0, Exact::approximate) * compression_ratio;

        let defaults = Defaults::default();
        let config = self.config(&defaults);
        let count = f64::from(partitions);
        let each =
            Cleanup::new(&config, &defaults).usage(ingress.times(1.0 / count), live_bytes / count);
        let replicas = u64::from(partitions) * u64::from(replication_factor);
        let need = each.map(|each| {
            let disk_for = |replicas: u64| with_headroom(each.total() * replicas as f64, headroom);
            Need {
                copy: each.times(count),
                total_bytes: disk_for(replicas),
                broker_bytes: disk_for(replicas.div_ceil(brokers.into())),
            }
        });
        let daily_bytes = ingress.avg * DAY_SECONDS * f64::from(replication_factor);
        if need.map_or(0.0, |need| need.total_bytes).max(daily_bytes) >= u64::MAX as f64 {
            return Err(Failure::usage(format!(
                "at --avg {}, the topic would take over 18,000 PB of disk; check the rate, the \
                 retention and the copies, or plan one part of the traffic at a time",
                inputs.avg
            )));
        }
        Ok(DiskPlan {
            config,
            compression_ratio,
            replication_factor,
            brokers,
            headroom,
            ingress,
            daily_bytes,
            need,
        })
    }

    /// The settings of a topic that is created as the flags say.
    fn config(&self, defaults: &Defaults) -> LogConfig {
        let millis = |time: Duration| time.as_millis() as i64;
        let usual = LogConfig::with_delete_policy(defaults);
        let compact = self.compacted.is_some();
        let retention_ms = match &self.retention {
            Some(flag) => flag.value.map(millis),
            None => usual.retention_ms.filter(|_| !compact),
        };
        let retention_bytes = self.retention_bytes.as_ref().and_then(|flag| flag.value.as_ref());
        LogConfig {
            compact,
            retention_ms,
            retention_bytes: retention_bytes.map(Exact::ceil),
            segment_bytes: self.segment_bytes.unwrap_or(usual.segment_bytes),
            segment_ms: self.segment_time.map_or(usual.segment_ms, millis),
            ..usual
        }
    }
}

impl DiskPlan {
    /// A warning, if retention deletes records before consumers are back from their outage.
    pub fn loss_during(&self, downtime: Duration, partitions: u32) -> Option<String> {
        let by_time = self.config.retention_ms.map(|millis| (millis as f64 / 1e3, Limit::Time));
        let lasts = |bytes: u64| self.ingress.seconds_for(bytes as f64 * f64::from(partitions));
        let by_size = self.config.retention_bytes.map(|bytes| (lasts(bytes), Limit::Size));
        let (kept, limit) =
            by_time.into_iter().chain(by_size).min_by(|a, b| a.0.total_cmp(&b.0))?;
        (kept < downtime.as_secs_f64()).then(|| {
            format!(
                "{} keeps records for {}, so an outage of {} would lose some; keep more, or plan \
                 for a shorter --downtime",
                limit.name(),
                Span(kept),
                Span(downtime.as_secs_f64()),
            )
        })
    }
}
