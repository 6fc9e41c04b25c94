//! The broker's settings, checked and typed.

use std::path::PathBuf;
use std::time::Duration;

use super::kind::list;
use super::listeners::{self, Endpoint, Listener};
use super::place::data_dir;
use super::{
    Config, ConfigError, Defaults, GroupsConfig, LoggingConfig, MetricsConfig, Overrides,
    PlaceConfig, PlannerConfig, SecurityConfig, TransactionsConfig, Values, check_together,
};

/// The size of the kernel's CPU mask, as the C library declares it.
const MAX_CPUS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoBackend {
    Auto,
    Uring,
    Blocking,
}

/// `None` stands for a default that depends on the machine or on the data directory.
#[derive(Clone)]
pub struct BrokerConfig {
    pub data_dir: PathBuf,
    pub place: PlaceConfig,
    pub listeners: Vec<Listener>,
    pub security: SecurityConfig,
    pub metrics_listen: Option<Endpoint>,
    pub metrics: MetricsConfig,
    pub logging: LoggingConfig,
    pub planner: PlannerConfig,
    pub node_id: Option<i32>,
    pub rack: Option<String>,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub default_partitions: i32,
    pub max_partitions: usize,
    pub single_copy_accepted: bool,
    pub max_request_bytes: usize,
    pub max_fetch_bytes: usize,
    pub max_expanded_bytes: usize,
    pub max_connections: usize,
    pub idle_timeout: Duration,
    pub producer_expiry_ms: i64,
    pub retention_check_interval: Duration,
    /// `None` if compaction is turned off.
    pub cleaner_backoff: Option<Duration>,
    pub groups: GroupsConfig,
    pub transactions: TransactionsConfig,
    pub shards: Option<usize>,
    pub cpus: Option<Vec<usize>>,
    pub memory_bytes: Option<usize>,
    pub journal_bytes: u64,
    pub ballast_bytes: u64,
    pub io_backend: IoBackend,
    /// What was given, for the defaults of topic settings and for errors that name a source.
    pub values: Values,
}

impl BrokerConfig {
    /// Checks `config`. Whatever deserves a word but does not stop start-up goes to `warnings`.
    pub fn check(config: &Config, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        Self::resolve(config.check(warnings)?, warnings)
    }

    /// With what an import has taken over from Kafka's file.
    pub fn inheriting(&self, inherited: &Overrides) -> Result<Self, ConfigError> {
        Self::resolve(self.values.inheriting(inherited), &mut Vec::new())
    }

    fn resolve(values: Values, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        let single_copy_accepted: bool = values.get("sapwood.single.copy.accepted");
        if values.get::<i32>("default.replication.factor") > 1 && !single_copy_accepted {
            let problem = "asks for more copies than one node keeps; set it to 1, or set \
                           sapwood.single.copy.accepted=true";
            return Err(values.error("default.replication.factor", problem));
        }
        check_together(&Overrides::new(), &Defaults::new(values.clone())).map_err(|why| {
            values.error("log.cleaner.min.compaction.lag.ms", format!("is not valid: {why}"))
        })?;
        let millis = |key| Duration::from_millis(values.get(key));
        let broker_id = values.optional("broker.id").filter(|id| *id >= 0);
        let (data_dir, data_dir_setting) = data_dir(&values)?;
        let listeners = listeners::resolve(&values, warnings)?;
        Ok(Self {
            data_dir,
            place: PlaceConfig::resolve(&values, data_dir_setting)?,
            security: SecurityConfig::resolve(
                &values,
                listeners.iter().any(|it| !it.is_open()),
                warnings,
            )?,
            listeners,
            metrics_listen: metrics_listen(&values)?,
            metrics: MetricsConfig::resolve(&values),
            logging: LoggingConfig::resolve(&values),
            planner: PlannerConfig::resolve(&values)?,
            node_id: values.optional("node.id").or(broker_id),
            rack: values.optional("broker.rack").filter(|rack: &String| !rack.is_empty()),
            auto_create_topics: values.get("auto.create.topics.enable"),
            delete_topics: values.get("delete.topic.enable"),
            default_partitions: values.get("num.partitions"),
            max_partitions: values.get("sapwood.partitions.max"),
            single_copy_accepted,
            max_request_bytes: values.get("socket.request.max.bytes"),
            max_fetch_bytes: values.get("fetch.max.bytes"),
            max_expanded_bytes: values.get("sapwood.batch.expanded.max.bytes"),
            max_connections: values.get("max.connections"),
            idle_timeout: u64::try_from(values.get::<i64>("connections.max.idle.ms"))
                .map_or(Duration::MAX, Duration::from_millis),
            producer_expiry_ms: values.get("producer.id.expiration.ms"),
            retention_check_interval: millis("log.retention.check.interval.ms"),
            cleaner_backoff: values
                .get::<bool>("log.cleaner.enable")
                .then(|| millis("log.cleaner.backoff.ms")),
            groups: GroupsConfig::resolve(&values)?,
            transactions: TransactionsConfig::resolve(&values),
            shards: values.optional("sapwood.shards"),
            cpus: cpus(&values)?,
            memory_bytes: values.optional("sapwood.memory.bytes"),
            journal_bytes: values.get("sapwood.journal.bytes"),
            ballast_bytes: values.get("sapwood.disk.ballast.bytes"),
            io_backend: match values.get::<String>("sapwood.io.backend").as_str() {
                "uring" => IoBackend::Uring,
                "blocking" => IoBackend::Blocking,
                _ => IoBackend::Auto,
            },
            values,
        })
    }
}

fn metrics_listen(values: &Values) -> Result<Option<Endpoint>, ConfigError> {
    const KEY: &str = "sapwood.metrics.listen";
    let text = Some(values.get::<String>(KEY)).filter(|text| !text.is_empty());
    let parsed = text.map(|text| text.parse()).transpose();
    parsed.map_err(|why| values.error(KEY, format!("is not valid: {why}")))
}

fn cpus(values: &Values) -> Result<Option<Vec<usize>>, ConfigError> {
    const KEY: &str = "sapwood.cpus";
    let Some(text) = values.given(KEY).filter(|text| list(text).next().is_some()) else {
        return Ok(None);
    };
    let number = |text: &str| text.trim().parse::<usize>().ok().filter(|cpu| *cpu < MAX_CPUS);
    let mut cpus = Vec::new();
    for item in list(text) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = number(first).zip(number(last)).filter(|(first, last)| first <= last);
        let invalid = || values.error(KEY, "is not valid: expected a list such as 0-3,8");
        let (first, last) = range.ok_or_else(invalid)?;
        cpus.extend(first..=last);
        cpus.sort_unstable();
        cpus.dedup();
    }
    Ok(Some(cpus))
}
