//! Settings that are not in our table: Kafka's that mean nothing here, Kafka's that it would be
//! unsafe to ignore, and mistakes.

use super::table::{self, Setting};

/// Kafka 3's and 4's broker settings that we have no use for.
const MEANINGLESS: &str = "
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

/// Whole families of them, and those of Kafka's vendors and plug-ins. None of ours is among them.
const FOREIGN_FAMILIES: &str = "
    add.partitions.to.txn. config.providers confluent. controlled.shutdown. controller.
    cruise.control. errors.deadletterqueue. group.coordinator. group.share. group.streams.
    internal.metadata. kafka.metrics. metadata. password.encoder. quota. remote. replica.
    replication. rlmm.config. rsm.config. share. unstable. zookeeper.
";

/// Families that have some of ours too, so a name in one may be a slip.
const SHARED_FAMILIES: &str = "group. listener.name. metrics. offsets. transaction.";

/// Settings that guard a broker. Ignoring one would leave open what its author meant to close.
const SECURITY: &str = "
    alter.config.policy.class.name create.topic.policy.class.name principal.builder.class
    security.protocol security.providers
";

/// Of Kafka's TLS and SASL settings, those that only Java's stores or a broker's own logins need.
/// They may follow a listener's name.
const HARMLESS_ENDINGS: &str = "
    sasl.mechanism.controller.protocol sasl.mechanism.inter.broker.protocol
    sasl.server.max.receive.size scram-sha-256.sasl.jaas.config scram-sha-512.sasl.jaas.config
    scram.sha.256.sasl.jaas.config scram.sha.512.sasl.jaas.config ssl.allow.dn.changes
    ssl.allow.san.changes ssl.endpoint.identification.algorithm ssl.key.password
    ssl.keymanager.algorithm ssl.keystore.password ssl.keystore.type ssl.protocol
    ssl.secure.random.implementation ssl.trustmanager.algorithm ssl.truststore.password
    ssl.truststore.type
";

/// The starts of the names of our settings that only tune the broker. Every other one guards data
/// or access, so that a slip in its name stops start-up.
const TUNING: &str = "
    broker.rack compression. connections.max.idle.ms fetch. group. log.cleaner.backoff.ms log.flush.
    log.index. log.roll.jitter. log.segment.bytes num.partitions offset.metadata. offsets.topic.
    sapwood.cpus sapwood.groups. sapwood.io. sapwood.journal. sapwood.logging. sapwood.memory.
    sapwood.metrics.detail sapwood.metrics.kafka. sapwood.planner. sapwood.shards
    sapwood.transactions. transaction.
";

/// A name that has one of these in it is meant as a guard, however far it is from a real one. Each
/// has the setting to suggest. Earlier ones go first, and a dot matches either end of the name too.
const GUARD_WORDS: &[(&str, &str)] = &[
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

/// Values that ask for no more than there is.
const GUARD_OFF: &[(&str, &str)] = &[
    ("security.protocol", "PLAINTEXT"),
    (
        "principal.builder.class",
        "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder",
    ),
];

const SHORTEST_SECRET: usize = 20;

pub enum Foreign {
    /// Kafka's, and safe to ignore.
    Meaningless,
    /// Kafka's, and a guard that sapwood lacks.
    Insecure,
    /// A slip for a setting that guards data or access.
    Misspelt { meant: &'static str },
    /// A topic's name for what the broker calls `meant`.
    OfTopic { meant: &'static str },
    /// A slip for a setting that guards nothing, or a name that is near none.
    Unknown { meant: Option<&'static str> },
}

/// Whether `key` is one of Kafka's broker settings, as opposed to a mistake.
pub fn is_kafkas(key: &str) -> bool {
    matches!(classify(key, ""), Foreign::Meaningless)
}

/// For a `key` that is not in the table.
pub fn classify(key: &str, value: &str) -> Foreign {
    let is_in = |families: &str| families.split_whitespace().any(|it| key.starts_with(it));
    // With no connection allowed from an address, the overrides are a list of who may connect.
    if key == "max.connections.per.ip" && value == "0" {
        return Foreign::Insecure;
    }
    if MEANINGLESS.split_whitespace().any(|it| it == key)
        || HARMLESS_ENDINGS.split_whitespace().any(|it| key.ends_with(it))
        || is_in("listener.name.controller. zookeeper.")
    {
        return Foreign::Meaningless;
    }
    // Other formats' comments, which Java takes for names.
    if key.starts_with([';', '/']) {
        return Foreign::Unknown { meant: None };
    }
    let name = intended_name(key, value);
    let nearest = nearest(&name);
    if asks_for_security(&name) {
        let is_off =
            |(guard, off): &(&str, &str)| key.ends_with(guard) && off.eq_ignore_ascii_case(value);
        return match nearest.filter(|it| table::broker(it).is_some()) {
            _ if value.is_empty() || GUARD_OFF.iter().any(is_off) => Foreign::Meaningless,
            Some(meant) => Foreign::Misspelt { meant },
            None => Foreign::Insecure,
        };
    }
    if is_in(FOREIGN_FAMILIES) {
        return Foreign::Meaningless;
    }
    if let Some(topic) = table::topic(&name).filter(|it| it.effect.is_some() && it.name == key) {
        return Foreign::OfTopic { meant: topic.synonyms[0].name };
    }
    let dotted = format!(".{name}.");
    let by_word = GUARD_WORDS.iter().find(|(word, _)| dotted.contains(word));
    match (nearest.filter(|it| table::broker(it).is_some_and(guards)), by_word) {
        (Some(meant), _) | (None, Some(&(_, meant))) => Foreign::Misspelt { meant },
        _ if nearest.is_none() && is_in(SHARED_FAMILIES) => Foreign::Meaningless,
        _ => Foreign::Unknown { meant: nearest },
    }
}

/// Says that `key` is no setting, and what may have been meant.
pub fn describe_unknown(key: &str, meant: Option<&str>) -> String {
    match meant {
        Some(meant) => format!("unknown setting {key:?}; did you mean {meant}?"),
        // It may be a line of a private key, and so is not quoted.
        None if !key.contains('.') && key.len() >= SHORTEST_SECRET => {
            r"this is no setting; if it goes on with a value, end the line before it with \".into()
        }
        None => format!("unknown setting {key:?}; see docs/configuration.md"),
    }
}

/// In lower case with dots, and without what comes along when a line is pasted from a script or a
/// Compose file. `export KAFKA_CFG_LOG_DIRS=/a`, whose key is `export`, gives `log.dirs`.
fn intended_name(key: &str, value: &str) -> String {
    let key = match value.split_once('=') {
        Some((name, _)) if ["export", "set", "env", "-"].contains(&&*key.to_lowercase()) => name,
        _ => key,
    };
    let name = key.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
    let name = name.replace(['_', '-'], ".");
    let prefixes = ["kafka.cfg.", "kafka.", "sapwood."];
    prefixes.iter().find_map(|it| name.strip_prefix(it)).unwrap_or(&name).into()
}

/// The broker setting, ours or Kafka's, that `name` is most likely a slip for.
fn nearest(name: &str) -> Option<&'static str> {
    // Each setting goes by its own name less `sapwood.`, and by the name that a topic has for it.
    let short = |name: &'static str| name.strip_prefix("sapwood.").unwrap_or(name);
    let ours = table::ALL_BROKER.iter().map(|it| (short(it.name), it.name));
    let of_topics = table::TOPIC.iter().filter_map(|it| Some((it.name, it.synonyms.first()?.name)));
    let theirs = MEANINGLESS.split_whitespace().chain(SECURITY.split_whitespace());
    let known = Vec::from_iter(ours.chain(of_topics).chain(theirs.map(|it| (it, it))));
    let found = table::closest(name, known.iter().map(|(spelling, _)| *spelling))?;
    known.iter().find(|(spelling, _)| *spelling == found).map(|(_, setting)| *setting)
}

fn guards(setting: &Setting) -> bool {
    setting.effect.is_some() && !TUNING.split_whitespace().any(|it| setting.name.starts_with(it))
}

/// `listener.name.internal.ssl.…` and `listener.name.internal.plain.sasl.…` count too, and so do
/// slips for the guards that sapwood lacks.
fn asks_for_security(name: &str) -> bool {
    const WORDS: [&str; 5] = ["ssl", "tls", "sasl", "delegation", "authorizer"];
    let of_listener = name.strip_prefix("listener.name.").and_then(|it| it.split_once('.'));
    let setting = of_listener.map_or(name, |(_, setting)| setting);
    name.split('.').any(|word| WORDS.contains(&word))
        || SECURITY.split_whitespace().any(|it| name.ends_with(it))
        || table::closest(setting, SECURITY.split_whitespace()).is_some()
        || table::closest(setting, table::LISTENER.iter().map(|it| it.name)).is_some()
}
