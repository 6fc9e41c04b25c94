//! Settings that are not in our table: Kafka's that mean nothing here, Kafka's that it would be
//! unsafe to ignore, and mistakes.

use super::table;

/// Kafka 3's and 4's broker settings that we have no use for.
const MEANINGLESS: &str = "
    alter.log.dirs.replication.quota.window.num alter.log.dirs.replication.quota.window.size.seconds
    auto.leader.rebalance.enable background.threads broker.heartbeat.interval.ms
    broker.id.generation.enable broker.session.timeout.ms client.quota.callback.class
    connection.failed.authentication.delay.ms connections.max.reauth.ms control.plane.listener.name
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
    sasl.mechanism.controller.protocol server.max.startup.time.ms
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
    allow.everyone.if.no.acl.found alter.config.policy.class.name authorizer.class.name
    create.topic.policy.class.name principal.builder.class security.inter.broker.protocol
    security.protocol security.providers super.users
";

/// Values that turn a guard off, and so are honoured as things stand.
const GUARD_OFF: &[(&str, &str)] = &[
    ("security.inter.broker.protocol", "PLAINTEXT"),
    ("security.protocol", "PLAINTEXT"),
    ("ssl.client.auth", "none"),
    ("allow.everyone.if.no.acl.found", "true"),
];

pub enum Foreign {
    Meaningless,
    Security,
    /// With a sentence that says so, and suggests what was meant.
    Unknown(String),
}

/// Whether `key` is one of Kafka's broker settings, as opposed to a mistake.
pub fn is_kafkas(key: &str) -> bool {
    !matches!(classify(key, ""), Foreign::Unknown(_))
}

pub fn classify(key: &str, value: &str) -> Foreign {
    let listed = |names: &str| names.split_whitespace().any(|name| name == key);
    if listed(MEANINGLESS) {
        return Foreign::Meaningless;
    }
    // `listener.name.internal.ssl.…` and `listener.name.internal.plain.sasl.…` count too.
    let secures = key.split('.').any(|word| matches!(word, "ssl" | "sasl" | "delegation"));
    if listed(SECURITY) || secures {
        let off = |(name, off): &(&str, &str)| *name == key && off.eq_ignore_ascii_case(value);
        let elsewhere =
            key.starts_with("listener.name.controller.") || key.starts_with("zookeeper.");
        let harmless = value.is_empty() || elsewhere || GUARD_OFF.iter().any(off);
        return if harmless { Foreign::Meaningless } else { Foreign::Security };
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
        None => Foreign::Unknown(format!("unknown setting {key:?}; see docs/configuration.md")),
    }
}
