//! What to do about a key that is not in the table.
//!
//! A `server.properties` that works on Kafka should start here, so Kafka's settings that have no
//! effect are accepted. But ignoring a *critical* setting, one that protects data or access, would
//! lose the one or open the other. So a typo in such a name stops start-up, as does a security
//! setting that sapwood lacks. Any other unknown key in a file or a variable gets a warning.

use super::table::{self, Setting};
use super::{ConfigEntry, ConfigError, Origin, Review};

/// Kafka 3's and 4's broker settings that we have no use for.
const NO_EFFECT: &str = "
    alter.log.dirs.replication.quota.window.num alter.log.dirs.replication.quota.window.size.seconds
    alter.config.policy.kraft.compatibility.enable auto.include.jmx.reporter
    auto.leader.rebalance.enable background.threads broker.heartbeat.interval.ms
    broker.id.generation.enable broker.session.timeout.ms client.quota.callback.class
    control.plane.listener.name
    controller.listener.names cordoned.log.dirs delete.records.purgatory.purge.interval.requests
    early.start.listeners eligible.leader.replicas.enable fetch.purgatory.purge.interval.requests
    follower.fetch.last.tiered.offset.enable initial.broker.registration.timeout.ms
    inter.broker.listener.name inter.broker.protocol.version leader.imbalance.check.interval.seconds
    leader.imbalance.per.broker.percentage log.cleaner.dedupe.buffer.size
    log.cleaner.io.buffer.load.factor log.cleaner.io.buffer.size
    log.cleaner.io.max.bytes.per.second log.cleaner.threads log.dir.failure.timeout.ms
    log.flush.offset.checkpoint.interval.ms log.flush.start.offset.checkpoint.interval.ms
    log.initial.task.delay.ms log.message.downconversion.enable log.message.format.version
    log.message.timestamp.difference.max.ms
    max.connection.creation.rate max.connections.per.ip max.connections.per.ip.overrides
    max.incremental.fetch.session.cache.slots max.request.partition.size.limit metric.reporters
    num.io.threads num.network.threads num.recovery.threads.per.data.dir
    num.replica.alter.log.dirs.threads num.replica.fetchers process.roles
    producer.id.expiration.check.interval.ms producer.purgatory.purge.interval.requests
    queued.max.request.bytes queued.max.requests request.timeout.ms reserved.broker.max.id
    security.inter.broker.protocol server.max.startup.time.ms
    socket.connection.setup.timeout.max.ms socket.connection.setup.timeout.ms
    socket.listen.backlog.size socket.receive.buffer.bytes socket.send.buffer.bytes
    telemetry.max.bytes transaction.abort.timed.out.transaction.cleanup.interval.ms
    unclean.leader.election.interval.ms
";

/// The prefixes of whole families of such settings, and of those of Kafka's vendors and plug-ins.
const NO_EFFECT_PREFIXES: &str = "
    add.partitions.to.txn. config.providers confluent. controlled.shutdown. controller.
    cruise.control. errors.deadletterqueue. group.coordinator. group.share. group.streams.
    internal.metadata. kafka.metrics. metadata. password.encoder. quota. remote. replica.
    replication. rlmm.config. rsm.config. share. unstable. zookeeper.
";

/// The prefixes of families that have both our settings and Kafka's others. A name in one has no
/// effect, unless it is near enough to a known name to be a typo.
const SHARED_PREFIXES: &str = "group. listener.name. metrics. offsets. transaction.";

/// Kafka's settings that restrict a broker. Ignoring one would leave open what its author meant to
/// close.
const SECURITY: &str = "
    alter.config.policy.class.name create.topic.policy.class.name principal.builder.class
    security.protocol security.providers
";

/// Of Kafka's TLS and SASL settings, those that only Java's stores or a broker's own logins need.
/// They may follow a listener's name.
const NO_EFFECT_SUFFIXES: &str = "
    sasl.mechanism.controller.protocol sasl.mechanism.inter.broker.protocol
    sasl.server.max.receive.size scram-sha-256.sasl.jaas.config scram-sha-512.sasl.jaas.config
    scram.sha.256.sasl.jaas.config scram.sha.512.sasl.jaas.config ssl.allow.dn.changes
    ssl.allow.san.changes ssl.endpoint.identification.algorithm ssl.keymanager.algorithm
    ssl.keystore.type ssl.protocol ssl.secure.random.implementation ssl.trustmanager.algorithm
    ssl.truststore.type
";

/// The prefixes of our settings that only tune the broker. Every other one is critical.
const TUNING: &str = "
    broker.rack compression. connections.max.idle.ms fetch. group. log.cleaner.backoff.ms log.flush.
    log.index. log.roll.jitter. log.segment.bytes num.partitions offset.metadata. offsets.topic.
    sapwood.cpus sapwood.groups. sapwood.io. sapwood.journal. sapwood.logging. sapwood.memory.
    sapwood.metrics.detail sapwood.metrics.kafka. sapwood.planner. sapwood.shards
    sapwood.transactions. transaction.
";

/// A name that contains one of these is taken for a typo in the critical setting beside it, however
/// far apart the two are. Earlier rows win, and a dot also matches either end of the name.
const CRITICAL_WORDS: &[(&str, &str)] = &[
    ("offsets.retention", "offsets.retention.minutes"),
    ("offset.retention", "offsets.retention.minutes"),
    ("retention.size", "log.retention.bytes"),
    ("retention.bytes", "log.retention.bytes"),
    ("retention", "log.retention.hours"),
    (".retain", "log.retention.hours"),
    (".log.cleanup", "log.cleanup.policy"),
    ("cleanup.policy", "log.cleanup.policy"),
    ("compact", "log.cleanup.policy"),
    (".data.dir", "log.dirs"),
    (".datadir", "log.dirs"),
    (".log.dir", "log.dirs"),
    (".log.path.", "log.dirs"),
    ("metrics.token", "sapwood.metrics.token.file"),
    ("metrics.auth", "sapwood.metrics.access"),
    ("allow.everyone", "allow.everyone.if.no.acl.found"),
    (".listen.", "listeners"),
    (".acl.", "authorizer.class.name"),
    (".acls.", "authorizer.class.name"),
    ("authorization", "authorizer.class.name"),
    (".super.user", "super.users"),
];

/// Security settings, each with the value that asks for nothing that sapwood lacks.
const SECURITY_OFF: &[(&str, &str)] = &[
    ("security.protocol", "PLAINTEXT"),
    (
        "principal.builder.class",
        "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder",
    ),
];

/// A key of this length with no dot in it may be part of a secret.
const SHORTEST_SECRET: usize = 20;

/// What a key that is not in the table appears to be.
pub enum KeyClass {
    /// A setting of Kafka's that is safe to ignore.
    NoEffect,
    /// A security setting of Kafka's that sapwood lacks.
    Insecure,
    /// A typo for the critical setting `meant`.
    Misspelt { meant: &'static str },
    /// A topic's name for what the broker calls `meant`.
    TopicSetting { meant: &'static str },
    /// A typo for a setting that is not critical, or a name that is near none.
    Unknown { meant: Option<&'static str> },
}

/// Whether `key` is one of Kafka's broker settings, as opposed to a mistake.
pub fn is_kafka_setting(key: &str) -> bool {
    matches!(classify(key, ""), KeyClass::NoEffect)
}

/// Checks an entry whose key is not in the table. Returns true if it is one of Kafka's that has no
/// effect here. Any other gets a warning or a refusal in `review`.
pub fn check(entry: &ConfigEntry, review: &mut Review) -> bool {
    let ConfigEntry { key, value, origin } = entry.clone();
    let unknown = |problem| ConfigError::Unknown { origin: origin.clone(), problem };
    match classify(&key, &value) {
        KeyClass::NoEffect => return true,
        KeyClass::Insecure => review.refuse(ConfigError::Insecure { origin, key }),
        KeyClass::Misspelt { meant } => {
            review.discard(meant, unknown(describe_unknown(&key, Some(meant))));
        }
        KeyClass::TopicSetting { meant } => {
            let problem = format!("{key} is a topic's setting; did you mean {meant}?");
            review.discard(meant, unknown(problem));
        }
        // It may be a plug-in's, in a file or an environment that works on Kafka.
        KeyClass::Unknown { meant } if !matches!(origin, Origin::Flag(_) | Origin::Program) => {
            review.warnings.push(format!("{origin}: {}", describe_unknown(&key, meant)));
        }
        KeyClass::Unknown { meant } => {
            review.discard(meant.unwrap_or(&key), unknown(describe_unknown(&key, meant)));
        }
    }
    false
}

/// Classifies a `key` that is not in the table.
pub fn classify(key: &str, value: &str) -> KeyClass {
    // With no connection allowed from an address, the overrides are a list of who may connect.
    if key == "max.connections.per.ip" && value == "0" {
        return KeyClass::Insecure;
    }
    if NO_EFFECT.split_whitespace().any(|known| known == key)
        || ends_with_any(key, NO_EFFECT_SUFFIXES)
        || starts_with_any(key, "listener.name.controller. zookeeper.")
    {
        return KeyClass::NoEffect;
    }
    // These begin comments in other formats, and Java takes them for keys.
    if key.starts_with([';', '/']) {
        return KeyClass::Unknown { meant: None };
    }
    let name = intended_name(key, value);
    let nearest = nearest(&name);
    if asks_for_security(&name) {
        let is_off = |(setting, off): &(&str, &str)| {
            key.ends_with(setting) && off.eq_ignore_ascii_case(value)
        };
        let meant = nearest.or_else(|| self::nearest(without_listener(&name)));
        return match meant.filter(|meant| table::broker(meant).is_some()) {
            _ if value.is_empty() || SECURITY_OFF.iter().any(is_off) => KeyClass::NoEffect,
            Some(meant) => KeyClass::Misspelt { meant },
            None => KeyClass::Insecure,
        };
    }
    if starts_with_any(key, NO_EFFECT_PREFIXES) {
        return KeyClass::NoEffect;
    }
    if let Some(topic) = table::topic(key).filter(|topic| topic.effect.is_some() && name == key) {
        return KeyClass::TopicSetting { meant: topic.synonyms[0].name };
    }
    let dotted = format!(".{name}.");
    let by_word = CRITICAL_WORDS.iter().find(|(word, _)| dotted.contains(word));
    match (nearest.filter(|meant| table::broker(meant).is_some_and(is_critical)), by_word) {
        (Some(meant), _) | (None, Some(&(_, meant))) => KeyClass::Misspelt { meant },
        _ if nearest.is_none() && starts_with_any(key, SHARED_PREFIXES) => KeyClass::NoEffect,
        _ => KeyClass::Unknown { meant: nearest },
    }
}

/// Says that `key` is no setting, and what may have been meant.
fn describe_unknown(key: &str, meant: Option<&str>) -> String {
    match meant {
        Some(meant) => format!("unknown setting {key:?}; did you mean {meant}?"),
        // It may be a line of a private key, and so is not quoted.
        None if !key.contains('.') && key.len() >= SHORTEST_SECRET => {
            r"this is no setting; if it goes on with a value, end the line before it with \".into()
        }
        None => format!("unknown setting {key:?}; see docs/configuration.md"),
    }
}

/// The key in lower case with dots, and without what comes along when a line is pasted from a
/// script or a Compose file. `export KAFKA_CFG_LOG_DIRS=/a`, whose key is `export`, gives
/// `log.dirs`.
fn intended_name(key: &str, value: &str) -> String {
    let key = match value.split_once('=') {
        Some((name, _)) if ["export", "set", "env", "-"].contains(&&*key.to_lowercase()) => name,
        _ => key,
    };
    let name = key.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
    let name = name.replace(['_', '-'], ".");
    let prefixes = ["kafka.cfg.", "kafka.", "sapwood."];
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).into()
}

/// The broker setting, ours or Kafka's, that `name` is most likely a typo for.
fn nearest(name: &str) -> Option<&'static str> {
    // A setting goes by its own name less `sapwood.`, and by the name that a topic has for it.
    let short = |name: &'static str| name.strip_prefix("sapwood.").unwrap_or(name);
    let ours = table::ALL_BROKER.iter().map(|setting| (short(setting.name), setting.name));
    let of_topics =
        table::TOPIC.iter().filter_map(|topic| Some((topic.name, topic.broker_name()?)));
    let theirs = NO_EFFECT.split_whitespace().chain(SECURITY.split_whitespace());
    let known = Vec::from_iter(ours.chain(of_topics).chain(theirs.map(|known| (known, known))));
    let found = table::closest(name, known.iter().map(|(spelling, _)| *spelling))?;
    known.iter().find(|(spelling, _)| *spelling == found).map(|(_, setting)| *setting)
}

fn is_critical(setting: &Setting) -> bool {
    setting.effect.is_some() && !starts_with_any(setting.name, TUNING)
}

/// Whether `name` is a security setting or a typo for one, with or without a prefix such as
/// `listener.name.internal.`.
fn asks_for_security(name: &str) -> bool {
    const WORDS: [&str; 5] = ["ssl", "tls", "sasl", "delegation", "authorizer"];
    let setting = without_listener(name);
    name.split('.').any(|word| WORDS.contains(&word))
        || ends_with_any(name, SECURITY)
        || table::closest(setting, SECURITY.split_whitespace()).is_some()
        || table::closest(setting, table::LISTENER.iter().map(|setting| setting.name)).is_some()
}

/// `name` without any `listener.name.NAME.` before it.
fn without_listener(name: &str) -> &str {
    let of_listener = name.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
    of_listener.map_or(name, |(_, setting)| setting)
}

/// Whether `name` starts with one of `prefixes`, which are separated by white space.
pub fn starts_with_any(name: &str, prefixes: &str) -> bool {
    prefixes.split_whitespace().any(|prefix| name.starts_with(prefix))
}

fn ends_with_any(name: &str, suffixes: &str) -> bool {
    suffixes.split_whitespace().any(|suffix| name.ends_with(suffix))
}
