//! Picks the figures that `sapwood top` shows out of one `/metrics` page.

use std::collections::BTreeMap;

use jiff::Timestamp;
use prometheus_parse::{Sample, Value};
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use crate::coordinator::lag::Cause;

/// The broker's gauges and counters at one moment.
pub struct Scrape {
    pub(super) at: Instant,
    pub(super) broker: Broker,
    pub(super) shards: BTreeMap<usize, Shard>,
    /// Keyed by topic and partition. There is no partition under `sapwood.metrics.detail=topic`.
    pub(super) partitions: FxHashMap<(String, Option<i32>), Traffic>,
    /// Keyed by group and topic.
    pub(super) lags: BTreeMap<(String, String), Lag>,
    /// The number of members in each group.
    pub(super) members: BTreeMap<String, u64>,
    /// Keyed by user and client id. A user's total has no client id.
    pub(super) clients: BTreeMap<(String, Option<String>), Usage>,
}

#[derive(Clone, Default)]
pub struct Broker {
    pub version: String,
    pub backend: String,
    pub connections: u64,
    pub partitions_offline: u64,
    pub disk_errors: u64,
    pub disk_free_bytes: Option<u64>,
    pub disk_size_bytes: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct Shard {
    pub busy_seconds: f64,
    pub syncs: f64,
    pub sync_seconds: f64,
    pub memory_used_bytes: u64,
    pub memory_budget_bytes: u64,
}

/// The traffic and size of a partition or a topic.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// The counters of bytes in, records in, bytes out and records out, in that order.
    pub flows: [f64; 4],
    pub size_bytes: u64,
}

/// How far a group is behind on one topic.
#[derive(Clone, Default)]
pub struct Lag {
    /// It is `None` if the group has committed nothing, and so is `seconds`.
    pub records: Option<u64>,
    /// Records that were deleted before the group had read them.
    pub lost_records: u64,
    /// The age of the oldest uncommitted record in any of the partitions.
    pub seconds: Option<f64>,
    /// In the order of the causes.
    pub causes: Vec<LagCause>,
}

#[derive(Clone)]
pub struct LagCause {
    pub cause: Cause,
    pub subject: String,
    pub client_id: String,
}

/// What a user or a client has asked of the broker.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Usage {
    pub received_bytes: f64,
    pub sent_bytes: f64,
    pub requests: f64,
    pub throttled_seconds: f64,
}

impl Scrape {
    /// Returns `None` if the page is not sapwood's. Lines that cannot be parsed are skipped.
    pub fn parse(page: &str, only_topic: Option<&str>) -> Option<Self> {
        let (broker, shards, partitions, lags, members, clients) = Default::default();
        let mut scrape =
            Self { at: Instant::now(), broker, shards, partitions, lags, members, clients };
        // Up to half of a large page is `kafka_exporter`'s series, of which only one family is
        // needed.
        let is_needed = |line: &&str| {
            line.starts_with("sapwood_") || line.starts_with("kafka_consumergroup_members")
        };
        // The parser allocates a map for each sample, so it is given one line at a time.
        for line in page.lines().filter(is_needed) {
            let line = std::iter::once(Ok(line.to_owned()));
            for sample in prometheus_parse::Scrape::parse_at(line, Timestamp::MIN).ok()?.samples {
                if sample.labels.get("topic").zip(only_topic).is_none_or(|(a, b)| a == b) {
                    scrape.add(&sample);
                }
            }
        }
        (!scrape.broker.version.is_empty()).then_some(scrape)
    }

    pub fn has_partitions(&self) -> bool {
        !self.partitions.is_empty()
    }

    /// Stores the sample if `top` shows it. Returns `None` if it lacks a label that it should have.
    fn add(&mut self, Sample { metric, labels, value, .. }: &Sample) -> Option<()> {
        // The parser has seen no `# TYPE` line.
        let &Value::Untyped(value) = value else { return None };
        let whole = value as u64;
        let text = |label| labels.get(label).map(String::from);
        let name = metric.trim_start_matches("sapwood_");
        if let Some(name) = name.strip_prefix("partition_") {
            let index = labels.get("partition").and_then(|index| index.parse().ok());
            let traffic = self.partitions.entry((text("topic")?, index)).or_default();
            match name {
                "ingress_bytes_total" => traffic.flows[0] = value,
                "ingress_records_total" => traffic.flows[1] = value,
                "egress_bytes_total" => traffic.flows[2] = value,
                "egress_records_total" => traffic.flows[3] = value,
                "size_bytes" => traffic.size_bytes = whole,
                _ => {}
            }
        } else if let Some(name) = name.strip_prefix("consumergroup_") {
            let lag = self.lags.entry((text("consumergroup")?, text("topic")?)).or_default();
            match name {
                "lag_records" => lag.records = Some(whole.saturating_add(lag.records.unwrap_or(0))),
                "lag_seconds" => lag.seconds = Some(value.max(lag.seconds.unwrap_or(0.0))),
                "lost_records_total" => lag.lost_records = whole,
                "lag_cause" => lag.causes.push(LagCause {
                    cause: Cause::from_name(labels.get("cause")?)?,
                    subject: text("subject")?,
                    client_id: text("client_id")?,
                }),
                _ => {}
            }
        } else if let Some(name) = name.strip_prefix("user_").or(name.strip_prefix("client_")) {
            let usage = self.clients.entry((text("user")?, text("client_id"))).or_default();
            match name {
                "received_bytes_total" => usage.received_bytes = value,
                "sent_bytes_total" => usage.sent_bytes = value,
                "requests_total" => usage.requests = value,
                "throttled_seconds_total" => usage.throttled_seconds = value,
                _ => {}
            }
        } else if let Some(index) = labels.get("shard") {
            let shard = self.shards.entry(index.parse().ok()?).or_default();
            match name {
                "shard_busy_seconds_total" => shard.busy_seconds = value,
                "disk_sync_duration_seconds_count" => shard.syncs = value,
                "disk_sync_duration_seconds_sum" => shard.sync_seconds = value,
                "memory_used_bytes" => shard.memory_used_bytes = whole,
                "memory_budget_bytes" => shard.memory_budget_bytes = whole,
                _ => {}
            }
        } else if name == "kafka_consumergroup_members" {
            self.members.insert(text("consumergroup")?, whole);
        } else {
            let broker = &mut self.broker;
            let errors = &mut broker.disk_errors;
            match name {
                "build_info" => broker.version = text("version")?,
                "io_backend_info" => broker.backend = text("backend")?,
                "connections" => broker.connections = whole,
                "partitions_offline" => broker.partitions_offline = whole,
                "disk_errors_total" => *errors = errors.saturating_add(whole),
                "disk_free_bytes" => broker.disk_free_bytes = Some(whole),
                "disk_size_bytes" => broker.disk_size_bytes = Some(whole),
                _ => {}
            }
        }
        Some(())
    }
}
