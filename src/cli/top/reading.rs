//! What one metrics page says.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::exposition::Sample;

pub struct Reading {
    pub at: Instant,
    pub broker: Broker,
    pub shards: BTreeMap<usize, Shard>,
    /// By topic and index. There is no index under `sapwood.metrics.detail=topic`.
    pub partitions: BTreeMap<(String, Option<i32>), Traffic>,
    /// By group and topic.
    pub lags: BTreeMap<(String, String), Lag>,
    pub members: BTreeMap<String, u64>,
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

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// Bytes and records in, then bytes and records out.
    pub flows: [f64; 4],
    pub size_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Lag {
    pub records: u64,
    pub lost_records: u64,
    pub seconds: f64,
}

impl Reading {
    /// `None` if the page is not sapwood's.
    pub fn of(page: &str, only_topic: Option<&str>) -> Option<Self> {
        let (broker, shards, partitions, lags, members) = Default::default();
        let mut reading = Self { at: Instant::now(), broker, shards, partitions, lags, members };
        let is_wanted =
            |it: &Sample<'_>| it.label("topic").zip(only_topic).is_none_or(|(a, b)| a == b);
        for sample in page.lines().filter_map(Sample::parse).filter(is_wanted) {
            reading.take(&sample);
        }
        Some(reading).filter(|it| !it.broker.version.is_empty())
    }

    fn take(&mut self, sample: &Sample<'_>) -> Option<()> {
        let (value, whole, broker) = (sample.value, sample.value as u64, &mut self.broker);
        let text = |label| sample.label(label).map(String::from);
        let name = sample.name.trim_start_matches("sapwood_");
        if let Some(name) = name.strip_prefix("partition_") {
            let index = sample.label("partition").and_then(|it| it.parse().ok());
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
                "lag_records" => lag.records = lag.records.saturating_add(whole),
                "lag_seconds" => lag.seconds = lag.seconds.max(value),
                "lost_records_total" => lag.lost_records = whole,
                _ => {}
            }
        } else if let Some(index) = sample.label("shard") {
            let shard = self.shards.entry(index.parse().ok()?).or_default();
            match name {
                "shard_busy_seconds_total" => shard.busy_seconds = value,
                "disk_sync_duration_seconds_count" => shard.syncs = value,
                "disk_sync_duration_seconds_sum" => shard.sync_seconds = value,
                "memory_used_bytes" => shard.memory_used_bytes = whole,
                "memory_budget_bytes" => shard.memory_budget_bytes = whole,
                _ => {}
            }
        } else {
            match name {
                "build_info" => broker.version = text("version")?,
                "io_backend_info" => broker.backend = text("backend")?,
                "connections" => broker.connections = whole,
                "partitions_offline" => broker.partitions_offline = whole,
                "disk_errors_total" => {
                    broker.disk_errors = broker.disk_errors.saturating_add(whole)
                }
                "disk_free_bytes" => broker.disk_free_bytes = Some(whole),
                "disk_size_bytes" => broker.disk_size_bytes = Some(whole),
                "kafka_consumergroup_members" => {
                    self.members.insert(text("consumergroup")?, whole);
                }
                _ => {}
            }
        }
        Some(())
    }
}
