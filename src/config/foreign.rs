//! Settings that are not in our table: Kafka's that mean nothing here, Kafka's that it would be
//! unsafe to ignore, and mistakes.

use super::table;

/// Kafka 3's and 4's broker settings that we have no use for.
const MEANINGLESS: &str = "
    alter.log.dirs.replication.quota.window.num alter.log.dirs.replication.quota.window.size.seconds
    auto.leader.rebalance.enable background.threads broker.heartbeat.interval.ms
    broker.id.generation.enable broker.session.timeout.ms client.quota.callback.class
    control.plane.listener.name
    controller.listener.names cordoned.log.dirs delete.records.purgatory.purge.interval.requests
    early.start.listeners fetch.purgatory.purge.interval.requests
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

/// Whole families of them.
const MEANINGLESS_PREFIXES: &str = "
    add.partitions.to.txn. config.providers controlled.shutdown. controller. errors.deadletterqueue.
    group. internal.metadata. kafka.metrics. listener.name. metadata. metrics. offsets. quota.
    remote. replica. replication. share. transaction. unstable. zookeeper.
";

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

/// Ours. A slip in one of these names is not let pass either.
const GUARDS: [&str; 3] =
    ["authorizer.class.name", "sapwood.metrics.tls", "sapwood.metrics.token.file"];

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
    Meaningless,
    Security {
        meant: Option<&'static str>,
    },
    /// With a sentence that says so, and suggests what was meant.
    Unknown(String),
}

/// Whether `key` is one of Kafka's broker settings, as opposed to a mistake.
pub fn is_kafkas(key: &str) -> bool {
    !matches!(classify(key, ""), Foreign::Unknown(_))
}

pub fn classify(key: &str, value: &str) -> Foreign {
    let listed = |names: &str| names.split_whitespace().any(|name| name == key);
    if listed(MEANINGLESS) || HARMLESS_ENDINGS.split_whitespace().any(|it| key.ends_with(it)) {
        return Foreign::Meaningless;
    }
    // `listener.name.internal.ssl.…` and `listener.name.internal.plain.sasl.…` count too.
    let secures =
        key.split('.').any(|word| matches!(word, "ssl" | "sasl" | "delegation" | "authorizer"));
    let meant = table::closest(key, table::LISTENER.iter().map(|it| it.name).chain(GUARDS));
    let meant = key.contains("metrics.token").then_some(GUARDS[2]).or(meant);
    if secures || meant.is_some() || SECURITY.split_whitespace().any(|it| key.ends_with(it)) {
        let off =
            |(name, off): &(&str, &str)| key.ends_with(name) && off.eq_ignore_ascii_case(value);
        let elsewhere =
            key.starts_with("listener.name.controller.") || key.starts_with("zookeeper.");
        let harmless = value.is_empty() || elsewhere || GUARD_OFF.iter().any(off);
        return if harmless { Foreign::Meaningless } else { Foreign::Security { meant } };
    }
    if key == "data.dir" {
        return Foreign::Unknown(
            r#"unknown setting "data.dir"; did you mean log.dirs, or SAPWOOD_LOG_DIRS?"#.into(),
        );
    }
    if let Some(synonym) = table::topic(key).and_then(|topic| topic.synonyms.first()) {
        let meant = synonym.name;
        return Foreign::Unknown(format!("{key} is a topic's setting; did you mean {meant}?"));
    }
    let ours = table::ALL_BROKER.iter().map(|setting| setting.name);
    let theirs = MEANINGLESS.split_whitespace().chain(SECURITY.split_whitespace());
    match table::closest(key, ours.chain(theirs)) {
        Some(meant) => Foreign::Unknown(format!("unknown setting {key:?}; did you mean {meant}?")),
        None if MEANINGLESS_PREFIXES.split_whitespace().any(|it| key.starts_with(it)) => {
            Foreign::Meaningless
        }
        // It may be a line of a private key, and so is not quoted.
        None if !key.contains('.') && key.len() >= SHORTEST_SECRET => Foreign::Unknown(
            r"this is no setting; if it goes on with a value, end the line before it with \".into(),
        ),
        None => Foreign::Unknown(format!("unknown setting {key:?}; see docs/configuration.md")),
    }
}
