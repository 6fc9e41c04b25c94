//! The broker's settings, checked and typed.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::data_dir::{data_dir, default_data_dir};
use super::listeners::{self, Endpoint, Listener};
use super::{
    Config, ConfigEntry, ConfigValues, DataDirConfig, Defaults, GroupsConfig, LogConfig,
    LoggingConfig, METRICS_LISTENER, MetricsConfig, Overrides, PlannerConfig, Result, Review,
    SecurityConfig, ServerTls, Source, TransactionsConfig, check_compaction_lags, jaas,
};

/// The size of the kernel's CPU mask, as the C library declares it.
const MAX_CPUS: usize = 1024;

/// How shards do their file I/O. `Auto` tries io_uring, and falls back to a thread pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoBackend {
    Auto,
    Uring,
    Blocking,
}

/// The settings that are fixed for a run. `resolve` shows which setting each field comes from, and
/// the table says what that does. Unless a field says otherwise, `None` stands for a default that
/// depends on the machine or on the data directory.
#[derive(Clone)]
pub struct BrokerConfig {
    pub data_dir: PathBuf,
    pub data_dir_config: DataDirConfig,
    pub listeners: Vec<Listener>,
    pub security: SecurityConfig,
    /// `None` if HTTP is not served.
    pub metrics_listen: Option<Endpoint>,
    pub metrics: MetricsConfig,
    pub logging: LoggingConfig,
    pub planner: PlannerConfig,
    pub node_id: Option<i32>,
    /// `None` if the broker is in no rack.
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
    /// The entries that were given, for the defaults of topic settings and for errors that name a
    /// source.
    pub values: ConfigValues,
}

impl BrokerConfig {
    /// Checks `config`, and fails with everything that is wrong in it. Whatever deserves a word but
    /// does not stop start-up goes to `warnings`.
    pub fn check(config: &Config, warnings: &mut Vec<String>) -> Result<Self> {
        let (draft, mut review) = Self::draft(config);
        warnings.append(&mut review.warnings);
        review.verdict().map(|()| draft)
    }

    /// Checks `config`, and leaves out whatever is refused, so that the checks of files and of the
    /// host can go on. A draft whose review has a refusal must never be served, since it may lack a
    /// listener's TLS or the authorizer.
    pub fn draft(config: &Config) -> (Self, Review) {
        let (values, mut review) = config.check();
        (Self::resolve(values, &mut review), review)
    }

    /// These settings, with the `inherited` ones in place of any that were not given.
    pub fn inheriting(&self, inherited: &Overrides) -> Result<Self> {
        let mut review = Review::default();
        let config = Self::resolve(self.values.inheriting(inherited), &mut review);
        review.verdict().map(|()| config)
    }

    /// The largest batch that can be written to a topic without settings of its own.
    pub fn max_batch_bytes(&self) -> usize {
        let log = LogConfig::resolve(&Overrides::new(), &Defaults::new(self.values.clone()));
        log.max_message_bytes.min(self.max_request_bytes)
    }

    /// The settings of each listener that has TLS, by its name. The HTTP listener is among them.
    pub fn tls_listeners(&self) -> impl Iterator<Item = (&str, &ServerTls)> {
        let listeners = self.listeners.iter().map(|listener| (&*listener.name, &listener.tls));
        let listeners = listeners.chain([(METRICS_LISTENER, &self.security.metrics_tls)]);
        listeners.filter_map(|(name, tls)| Some((name, tls.as_ref()?)))
    }

    /// The entries that name the files of keys, certificates, passwords and the token.
    pub fn secret_files(&self) -> impl Iterator<Item = &ConfigEntry> {
        let sources = self.tls_listeners().flat_map(|(_, tls)| tls.sources());
        let of_tls =
            sources.filter(|source| matches!(source, Source::File(_))).map(Source::setting);
        let has_sasl = self.listeners.iter().any(|listener| listener.sasl.is_some());
        let of_jaas =
            self.values.all().filter(move |entry| has_sasl && entry.key.ends_with(jaas::FILE));
        of_tls.chain(of_jaas).chain(self.values.find("sapwood.metrics.token.file"))
    }

    fn resolve(values: ConfigValues, review: &mut Review) -> Self {
        let single_copy_accepted: bool = values.get("sapwood.single.copy.accepted");
        if values.get::<i32>("default.replication.factor") > 1 && !single_copy_accepted {
            let problem = "asks for more copies than one node keeps; set it to 1, or set \
                           sapwood.single.copy.accepted=true";
            review.refuse(values.error("default.replication.factor", problem));
        }
        if let Err(why) = check_compaction_lags(&Overrides::new(), &Defaults::new(values.clone())) {
            review.refuse(values.entry("log.cleaner.min.compaction.lag.ms").invalid(why));
        }
        let broker_id = values.optional("broker.id").filter(|id| *id >= 0);
        let (data_dir, data_dir_entry) = data_dir(&values).unwrap_or_else(|error| {
            review.discard("log.dirs", error);
            default_data_dir()
        });
        let listeners = listeners::resolve(&values, review);
        let authenticates = listeners.iter().any(|listener| !listener.allows_anonymous());
        let metrics_listen = metrics_listen(&values.entry("sapwood.metrics.listen"));
        let has_cleaner: bool = values.get("log.cleaner.enable");
        Self {
            data_dir,
            data_dir_config: DataDirConfig::resolve(&values, data_dir_entry, review),
            security: SecurityConfig::resolve(&values, authenticates, review),
            listeners,
            metrics_listen: review.keep(metrics_listen).flatten(),
            metrics: MetricsConfig::resolve(&values),
            logging: LoggingConfig::resolve(&values),
            planner: or_defaults(&values, review, PlannerConfig::resolve),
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
            retention_check_interval: values.millis("log.retention.check.interval.ms"),
            cleaner_backoff: has_cleaner.then(|| values.millis("log.cleaner.backoff.ms")),
            groups: or_defaults(&values, review, GroupsConfig::resolve),
            transactions: TransactionsConfig::resolve(&values),
            shards: values.optional("sapwood.shards"),
            cpus: review.keep(cpus(&values.entry("sapwood.cpus"))).flatten(),
            memory_bytes: values.optional("sapwood.memory.bytes"),
            journal_bytes: values.get("sapwood.journal.bytes"),
            ballast_bytes: values.get("sapwood.disk.ballast.bytes"),
            io_backend: match values.get::<String>("sapwood.io.backend").as_str() {
                "uring" => IoBackend::Uring,
                "blocking" => IoBackend::Blocking,
                _ => IoBackend::Auto,
            },
            values,
        }
    }
}

/// Resolves one area's settings. If they are refused, that area's defaults take their place.
fn or_defaults<T>(
    values: &ConfigValues,
    review: &mut Review,
    resolve: fn(&ConfigValues) -> Result<T>,
) -> T {
    let resolved = review.keep(resolve(values));
    resolved.unwrap_or_else(|| resolve(&ConfigValues::default()).expect("the defaults are valid"))
}

/// `None` if the entry is empty, which turns the HTTP listener off.
fn metrics_listen(entry: &ConfigEntry) -> Result<Option<Endpoint>> {
    let endpoint = (!entry.value.is_empty()).then(|| entry.value.parse());
    endpoint.transpose().map_err(|why| entry.invalid(why))
}

/// Parses a list such as `0-3,8` into sorted numbers. `None` if it is empty.
fn cpus(entry: &ConfigEntry) -> Result<Option<Vec<usize>>> {
    let number = |text: &str| text.trim().parse::<usize>().ok().filter(|cpu| *cpu < MAX_CPUS);
    let mut cpus = BTreeSet::new();
    for item in entry.items() {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = number(first).zip(number(last)).filter(|(first, last)| first <= last);
        let (first, last) = range.ok_or_else(|| entry.invalid("expected a list such as 0-3,8"))?;
        cpus.extend(first..=last);
    }
    Ok((!cpus.is_empty()).then(|| Vec::from_iter(cpus)))
}
