//! Every setting: its name, its type, its default and what it does. A test checks the tables in
//! `docs/configuration.md` against this file, and rewrites them if `UPDATE_DOCS=1` is set.

use std::sync::LazyLock;

use super::kind::ConfigType::{self, AnyOf, Bool, Int, List, Long, OneOf, Ratio, Text, Word};

#[derive(Clone, Debug)]
pub struct Setting {
    pub name: &'static str,
    pub kind: ConfigType,
    pub default: Option<&'static str>,
    /// What the setting does, in the manual's words. It is `None` for one that is checked and
    /// stored, but changes nothing.
    pub effect: Option<&'static str>,
    /// For a topic's or a group's setting, the broker settings that supply its default, strongest
    /// first.
    pub synonyms: &'static [Synonym],
}

impl Setting {
    /// The strongest of the broker settings that supply this one's default.
    pub fn broker_name(&self) -> Option<&'static str> {
        self.synonyms.first().map(|synonym| synonym.name)
    }
}

/// A broker-wide name for a topic setting.
#[derive(Clone, Copy, Debug)]
pub struct Synonym {
    pub name: &'static str,
    /// How many of the topic setting's units make one of the synonym's.
    pub scale: i64,
    /// The default in the synonym's units. If this is `None`, the weakest synonym has the topic
    /// setting's default.
    default: Option<&'static str>,
}

const HOUR_MS: i64 = 3_600_000;
const FOREVER: &str = "9223372036854775807";
const ANY: i64 = i64::MIN;
const MAX: i32 = i32::MAX;

/// A synonym in the same unit as its topic setting.
const fn same(name: &'static str) -> Synonym {
    Synonym { name, scale: 1, default: None }
}

const fn hours(name: &'static str, default: &'static str) -> Synonym {
    Synonym { name, scale: HOUR_MS, default: Some(default) }
}

const fn minutes(name: &'static str) -> Synonym {
    Synonym { name, scale: 60_000, default: None }
}

/// Rows read `name: kind = default, [synonyms] => effect;`, where only the first two are required.
macro_rules! settings {
    ($($name:literal: $kind:ident $(($($bound:expr),*))? $(= $default:tt)?
        $(, [$($synonym:expr),*])? $(=> $effect:literal)?;)*) => {
        &[$(Setting {
            name: $name,
            kind: $kind $(($($bound),*))?,
            default: settings!(@maybe $($default)?),
            effect: settings!(@maybe $($effect)?),
            synonyms: &[$($($synonym),*)?],
        },)*]
    };
    (@maybe) => { None };
    (@maybe $value:expr) => { Some($value) };
}

/// The settings that a topic can override.
pub const TOPIC: &[Setting] = settings! {
    // Kafka 4.1 raised the minimum to 1 MiB. We keep the old one, for watching segments roll.
    "segment.bytes": Int(14, MAX) = "1073741824", [same("log.segment.bytes")]
        => "A segment closes before it would pass this size. A larger batch gets one of its own.";
    "segment.ms": Long(1) = "604800000", [same("log.roll.ms"), hours("log.roll.hours", "168")]
        => "A segment closes this long after its first append, or when its records' timestamps \
            would span more.";
    "segment.jitter.ms": Long(0) = "0",
        [same("log.roll.jitter.ms"), hours("log.roll.jitter.hours", "0")]
        => "Each segment's `segment.ms` is shortened by a random time up to this.";
    "segment.index.bytes": Int(4, MAX) = "10485760", [same("log.index.size.max.bytes")]
        => "A segment closes when one of its indexes reaches this size.";
    "index.interval.bytes": Int(0, MAX) = "4096", [same("log.index.interval.bytes")]
        => "A batch is indexed when more than this lies between it and the last indexed one.";
    "max.message.bytes": Int(0, MAX) = "1048588", [same("message.max.bytes")]
        => "The largest batch, as compressed. None may exceed 128 MiB.";
    "max.decompressed.message.bytes": Int(1, MAX - 8) = "2147483639",
        [same("max.decompressed.message.bytes")]
        => "The largest record in a compressed batch.";
    "message.timestamp.type": OneOf(&["CreateTime", "LogAppendTime"]) = "CreateTime",
        [same("log.message.timestamp.type")]
        => "Whether records carry the producer's time or the broker's.";
    "message.timestamp.before.max.ms": Long(0) = FOREVER,
        [same("log.message.timestamp.before.max.ms")]
        => "Refuses a producer's timestamp that is further in the past.";
    "message.timestamp.after.max.ms": Long(0) = "3600000",
        [same("log.message.timestamp.after.max.ms")]
        => "Refuses a producer's timestamp that is further in the future.";
    "compression.type": OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"])
        = "producer", [same("compression.type")]
        => "The codec that batches are stored under. `producer` keeps each as it came.";
    "compression.gzip.level": Int(-1, 9) = "-1", [same("compression.gzip.level")]
        => "The level when `compression.type` recompresses to gzip; -1 is gzip's default.";
    "compression.zstd.level": Int(-131072, 22) = "3", [same("compression.zstd.level")]
        => "The level when `compression.type` recompresses to zstd.";
    "cleanup.policy": AnyOf(&["compact", "delete"]) = "delete", [same("log.cleanup.policy")]
        => "`delete` removes old segments. `compact` keeps each key's latest record, and needs keys.";
    "flush.messages": Long(1) = FOREVER, [same("log.flush.interval.messages")]
        => "Always met: every acknowledged record is on disk.";
    "flush.ms": Long(0) = FOREVER,
        [same("log.flush.interval.ms"), same("log.flush.scheduler.interval.ms")]
        => "Always met, likewise.";
    "min.insync.replicas": Int(1, MAX) = "1", [same("min.insync.replicas")]
        => "Always met: as in Kafka, it is capped at the number of replicas.";
    "retention.ms": Long(-1) = "604800000", [
        same("log.retention.ms"),
        minutes("log.retention.minutes"),
        hours("log.retention.hours", "168")
    ] => "Under `delete`, a segment goes when its newest record is this old; -1 keeps it.";
    "retention.bytes": Long(ANY) = "-1", [same("log.retention.bytes")]
        => "Under `delete`, the oldest segment goes if the partition holds this much without it.";
    "file.delete.delay.ms": Long(0) = "60000", [same("log.segment.delete.delay.ms")]
        => "How long an expired segment's files stay, renamed to `.deleted`.";
    "delete.retention.ms": Long(0) = "86400000", [same("log.cleaner.delete.retention.ms")]
        => "How long a tombstone stays after compaction first passes it.";
    "min.compaction.lag.ms": Long(0) = "0", [same("log.cleaner.min.compaction.lag.ms")]
        => "A segment with a younger record is not compacted.";
    "max.compaction.lag.ms": Long(1) = FOREVER, [same("log.cleaner.max.compaction.lag.ms")]
        => "An older record is compacted whatever the ratio. Also caps `segment.ms`.";
    "min.cleanable.dirty.ratio": Ratio = "0.5", [same("log.cleaner.min.cleanable.ratio")]
        => "Compaction starts when more than this share of the closed segments is uncompacted.";

    "compression.lz4.level": Int(1, 17) = "9", [same("compression.lz4.level")];
    "preallocate": Bool = "false", [same("log.preallocate")];
    "unclean.leader.election.enable": Bool = "false", [same("unclean.leader.election.enable")];
    "leader.replication.throttled.replicas": List("`partition:broker` pairs, or `*`") = "";
    "follower.replication.throttled.replicas": List("`partition:broker` pairs, or `*`") = "";
    "local.retention.bytes": Long(-2) = "-2", [same("log.local.retention.bytes")];
    "local.retention.ms": Long(-2) = "-2", [same("log.local.retention.ms")];
    "remote.storage.enable": Bool = "false";
    "remote.log.copy.disable": Bool = "false";
    "remote.log.delete.on.disable": Bool = "false";
    "remote.copy.lag.bytes": Long(-1) = "-1", [same("log.remote.copy.lag.bytes")];
    "remote.copy.lag.ms": Long(-1) = "0", [same("log.remote.copy.lag.ms")];
    "errors.deadletterqueue.group.enable": Bool = "false";
};

/// The broker's settings, less the synonyms of topic settings.
pub const BROKER: &[Setting] = settings! {
    "log.dirs": List("one directory")
        => "The data directory; `./data` unless this or `log.dir` is set. Flag: `--data-dir`.";
    "log.dir": List("one directory") => "Stands in for `log.dirs`.";
    "cluster.id": Text("an id")
        => "Start-up stops unless the data directory [holds this cluster](deployment.md#a-missing-volume).";
    "sapwood.cluster.id.file": Text("a path")
        => "A file outside the data directory. The first start writes the cluster's id there, and \
            later ones take it for `cluster.id`.";
    "sapwood.initial.cluster.id": Text("an id")
        => "The id that a new data directory gets; by default a random one. One in use must have it.";
    "sapwood.temporary.storage": Word(&["auto", "accept", "refuse"]) = "auto"
        => "Whether the data may be [where it will not last](deployment.md#temporary-storage).";
    "listeners": List("a list of `NAME://host:port`") = "PLAINTEXT://localhost:9092"
        => "Where clients connect. An empty host means every interface. Flag: `--listen`.";
    "advertised.listeners": List("a list of `NAME://host:port`")
        => "The address that each listener gives to clients. By default its own or, on every \
            interface, the one that the client reached, or [a name in the certificate](security.md#tls). Flag: `--advertise`.";
    "listener.security.protocol.map": Text("a list of `NAME:PROTOCOL`")
        => "Each listener's protocol, unless that is its name: `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or \
            `SASL_SSL`. See [security](security.md).";
    "authorizer.class.name": Text("a class's name")
        => "`org.apache.kafka.metadata.authorizer.StandardAuthorizer` turns [ACLs](security.md#acls) on.";
    "super.users": Text("a list such as `User:a;User:b`") => "Those whom no ACL binds.";
    "allow.everyone.if.no.acl.found": Bool = "false" => "Whether a resource that has no ACL is open to all.";
    "connection.failed.authentication.delay.ms": Int(0, MAX) = "100"
        => "A failed SASL login is answered this long after its last message.";
    "node.id": Int(0, MAX)
        => "The broker's id; 1 unless set. Fixed when the data directory is first used.";
    "broker.id": Int(-1, MAX) => "Stands in for `node.id`.";
    "broker.rack": Text("text") => "The rack that Metadata reports.";
    "auto.create.topics.enable": Bool = "true"
        => "Whether a Metadata request may create the topics that it names.";
    "delete.topic.enable": Bool = "true" => "Whether DeleteTopics is served.";
    "num.partitions": Int(1, MAX) = "1" => "Partitions of a topic created without a count.";
    "default.replication.factor": Int(1, 32767) = "1"
        => "Above 1, needs `sapwood.single.copy.accepted`.";
    "socket.request.max.bytes": Int(1, MAX) = "104857600"
        => "The largest request. So is a quarter of a shard's memory, if that is less.";
    "fetch.max.bytes": Int(1024, MAX) = "57671680"
        => "The most that a Fetch returns, beyond its first batch.";
    "connections.max.idle.ms": Long(-1) = "600000"
        => "A silent connection is closed after this long; -1 never does.";
    "max.connections": Int(0, MAX) = "2147483647"
        => "Further connections are closed at once, as are those that the descriptor limit has \
            no room for.";
    "producer.id.expiration.ms": Int(1, MAX) = "86400000"
        => "How long a partition remembers an idempotent producer after its last batch.";
    "log.retention.check.interval.ms": Long(1) = "300000"
        => "How often expired segments are looked for.";
    "log.cleaner.backoff.ms": Long(0) = "15000"
        => "How often partitions are checked for compaction.";
    "log.cleaner.enable": Bool = "true" => "Whether compaction runs at all.";

    "group.min.session.timeout.ms": Int(0, MAX) = "6000"
        => "The shortest session that a classic member may ask for.";
    "group.max.session.timeout.ms": Int(0, MAX) = "1800000" => "The longest.";
    "group.initial.rebalance.delay.ms": Int(0, MAX) = "3000"
        => "An empty classic group's first rebalance ends when nobody has joined for this long.";
    "group.max.size": Int(1, MAX) = "2147483647"
        => "The most members of a classic group. None takes more than 10,000.";
    "group.consumer.max.size": Int(1, MAX) = "2147483647" => "Likewise for a consumer group.";
    "group.consumer.session.timeout.ms": Int(1, MAX) = "45000"
        => "The default for a group's `consumer.session.timeout.ms`.";
    "group.consumer.min.session.timeout.ms": Int(1, MAX) = "45000" => "Its least value.";
    "group.consumer.max.session.timeout.ms": Int(1, MAX) = "60000" => "Its greatest value.";
    "group.consumer.heartbeat.interval.ms": Int(1, MAX) = "5000"
        => "The default for a group's `consumer.heartbeat.interval.ms`.";
    "group.consumer.min.heartbeat.interval.ms": Int(1, MAX) = "5000" => "Its least value.";
    "group.consumer.max.heartbeat.interval.ms": Int(1, MAX) = "15000" => "Its greatest value.";
    "group.consumer.assignors": List("`uniform`, `range` or both") = "uniform,range"
        => "The assignors that members may ask for. The first is the default.";
    "group.consumer.migration.policy": Word(&["bidirectional", "upgrade", "downgrade", "disabled"])
        = "bidirectional" => "Which way a live group may change between the two protocols.";
    "offset.metadata.max.bytes": Int(0, MAX) = "4096"
        => "The most characters of metadata in a committed offset.";
    "offsets.retention.minutes": Int(1, MAX) = "10080"
        => "How long offsets outlast their use; see [groups](groups.md#expiry).";
    "offsets.retention.check.interval.ms": Long(1) = "600000"
        => "How often expired offsets and groups are looked for.";
    "offsets.topic.num.partitions": Int(1, 10000) = "50"
        => "Partitions of `__consumer_offsets`, when it is created.";
    // Kafka's 100 MiB would let the active segments alone take 5 GiB, all of it read at start-up.
    "offsets.topic.segment.bytes": Int(1024, MAX) = "524288"
        => "Its `segment.bytes`, likewise. Start-up reads about this much of each partition.";

    "transaction.max.timeout.ms": Int(1, MAX) = "900000"
        => "The longest `transaction.timeout.ms` that a producer may ask for.";
    "transactional.id.expiration.ms": Int(1, MAX) = "604800000"
        => "A transactional id is forgotten this long after its last transaction.";
    "transaction.remove.expired.transaction.cleanup.interval.ms": Int(1, MAX) = "3600000"
        => "How often such ids are looked for.";
    "transaction.state.log.num.partitions": Int(1, 10000) = "50"
        => "Partitions of `__transaction_state`, when it is created.";
    "transaction.state.log.segment.bytes": Int(1024, MAX) = "524288"
        => "Its `segment.bytes`, likewise. Start-up reads about this much of each partition.";

    "sapwood.shards": Int(1, 1024)
        => "Threads that own partitions; by default one for each CPU that affinity and cgroup \
            quota allow. May change between runs. Flag: `--shards`.";
    "sapwood.cpus": Text("a list such as `0-3,8`")
        => "The CPUs to pin shards to. By default the affinity mask, unless a quota allows fewer.";
    "sapwood.memory.bytes": Long(16 << 20)
        => "Memory for requests, responses, caches and compaction, shared equally among the shards and \
            taken on demand. By default 256 MiB a shard, up to a quarter of the machine or cgroup.";
    "sapwood.journal.bytes": Long(1 << 20) = "268435456"
        => "The most that each shard's journal grows to. It also bounds what recovery reads.";
    "sapwood.disk.ballast.bytes": Long(0) = "67108864"
        => "Space held back for what must work on a [full disk](durability.md#a-full-disk). At most an \
            eighth of the filesystem.";
    "sapwood.io.backend": Word(&["auto", "uring", "blocking"]) = "auto"
        => "`auto` uses io_uring and falls back to a thread pool; `uring` fails instead.";
    "sapwood.metrics.listen": Text("`host:port`, or empty for none") = "127.0.0.1:9308"
        => "Where `/metrics`, `/advice`, `/healthz` and `/readyz` are served. Flag: `--metrics-listen`.";
    "sapwood.metrics.tls": Bool = "false"
        => "Serves those over HTTPS, with the settings of a listener named `METRICS`. `/healthz` and \
            `/readyz` answer plain HTTP too.";
    "sapwood.metrics.access": Word(&["auto", "token", "open"])
        => "Whether `/metrics` and `/advice` [need a token](security.md#http). By default `token` if \
            a token file is set, else `auto`.";
    "sapwood.metrics.token.file": Text("a path")
        => "Holds that bearer token, and is read for each request. By default the broker makes one, \
            in `.sapwood/metrics.token`.";
    "sapwood.login.timeout.ms": Int(1, MAX) = "10000"
        => "A connection that has not finished TLS's handshake and SASL's by then is closed.";
    "sapwood.metrics.detail": Word(&["partition", "topic"]) = "partition"
        => "`topic` gives each topic one series in place of one for each partition.";
    "sapwood.metrics.kafka.exporter": Word(&["basic", "full", "off"]) = "basic"
        => "Which of [kafka_exporter's names](monitoring.md#kafka_exporters-names) are served.";
    "sapwood.planner.window.ms": Int(100, MAX) = "60000"
        => "The [planner](partition-planning.md#advise) takes rates over windows this long.";
    "sapwood.planner.history.ms": Long(500) = "604800000"
        => "How long it keeps them, and what it has measured of each group. At least five windows.";
    "sapwood.logging.format": Word(&["text", "json"]) = "text"
        => "`json` writes the log as an object on each line. Flag: `--log-format`.";
    "sapwood.logging.level": Word(&["error", "warn", "info"]) = "info"
        => "The least that is logged.";
    "sapwood.batch.expanded.max.bytes": Int(1024, MAX) = "33554432"
        => "The most that a compressed batch may expand to. So is an eighth of a shard's memory, \
            if that is less.";
    "sapwood.partitions.max": Int(1, MAX) = "100000"
        => "The most partitions that the broker takes, over all topics.";
    "sapwood.groups.max": Int(1, MAX) = "100000" => "The most groups that the broker takes.";
    "sapwood.groups.memory.bytes": Long(1 << 20) = "268435456"
        => "Memory for all groups, their members and their offsets, taken on demand. New groups \
            are refused once three quarters are in use.";
    "sapwood.transactions.memory.bytes": Long(1 << 20) = "134217728"
        => "Memory for all transactional ids and the partitions in their transactions, taken on \
            demand. New ids are refused once three quarters are in use.";
    "sapwood.single.copy.accepted": Bool = "false"
        => "Accepts any replication factor, for tools that insist on 3. There is still one copy.";
};

/// Broker settings that may also be given for one listener, after `listener.name.NAME.`.
pub const LISTENER: &[Setting] = settings! {
    "ssl.keystore.location": Text("a path")
        => "A PEM file with the key, its certificate and that one's issuers. It is reloaded when it changes.";
    "sapwood.ssl.key.location": Text("a path") => "The key, if it has a file of its own.";
    "ssl.keystore.key": Text("PEM") => "The key itself, in place of a file.";
    "ssl.keystore.certificate.chain": Text("PEM") => "The certificates themselves.";
    "ssl.client.auth": Word(&["none", "requested", "required"]) = "none"
        => "Whether clients show a certificate. A `SASL_SSL` listener heeds only its own setting.";
    "ssl.truststore.location": Text("a path")
        => "A PEM file with the authorities of clients' certificates. It is reloaded too.";
    "ssl.truststore.certificates": Text("PEM") => "Those certificates themselves.";
    "ssl.principal.mapping.rules": Text("rules") = "DEFAULT"
        => "How a certificate's subject becomes a [user's name](security.md#client-certificates).";
    "ssl.enabled.protocols": List("`TLSv1.2`, `TLSv1.3` or both") = "TLSv1.2,TLSv1.3" => "The versions of TLS.";
    "ssl.cipher.suites": List("Java's names of suites") => "Narrows the suites, which all have forward secrecy and AEAD.";
    "sasl.enabled.mechanisms": List("any of `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`") = "SCRAM-SHA-256,SCRAM-SHA-512"
        => "What a SASL listener offers.";
    "plain.sasl.jaas.config": Text("a JAAS entry")
        => "Its `user_NAME=\"PASSWORD\"` options are users of PLAIN, beside the stored ones.";
    "connections.max.reauth.ms": Long(0) = "0"
        => "A SASL client must log in again this often, on the same connection; 0 never asks.";
};

/// What `kafka-configs` can set for one group. Classic members bring their own timeouts.
pub const GROUP: &[Setting] = settings! {
    "consumer.session.timeout.ms": Int(1, MAX) = "45000",
        [same("group.consumer.session.timeout.ms")]
        => "A member that is silent for this long is removed.";
    "consumer.heartbeat.interval.ms": Int(1, MAX) = "5000",
        [same("group.consumer.heartbeat.interval.ms")]
        => "How often members are told to send a heartbeat.";
};

/// `kafka-reassign-partitions --throttle` sets these. One node copies nothing, so they do nothing.
const THROTTLES: &[Setting] = settings! {
    "leader.replication.throttled.rate": Long(0);
    "follower.replication.throttled.rate": Long(0);
    "replica.alter.log.dirs.io.max.bytes.per.second": Long(0);
};

/// Every name that the broker's configuration takes.
pub static ALL_BROKER: LazyLock<Vec<Setting>> = LazyLock::new(|| {
    let synonyms = TOPIC.iter().flat_map(|topic| {
        topic.synonyms.iter().enumerate().map(move |(rank, synonym)| {
            let weakest = rank + 1 == topic.synonyms.len();
            let kind = match topic.kind {
                Long(min) if synonym.scale > 1 => Int(min as i32, MAX),
                kind => kind,
            };
            let default = synonym.default.or(topic.default).filter(|_| weakest);
            Setting { name: synonym.name, kind, default, effect: topic.effect, synonyms: &[] }
        })
    });
    BROKER.iter().chain(LISTENER).chain(THROTTLES).cloned().chain(synonyms).collect()
});

pub fn topic(name: &str) -> Option<&'static Setting> {
    TOPIC.iter().find(|setting| setting.name == name)
}

pub fn broker(name: &str) -> Option<&'static Setting> {
    ALL_BROKER.iter().find(|setting| setting.name == name)
}

/// Finds a broker setting by its name, or by one listener's form of that.
pub fn find(key: &str) -> Option<&'static Setting> {
    broker(key).or_else(|| Some(split_listener_key(key)?.1))
}

/// All the names of a broker setting, strongest first.
pub fn names_of(name: &str) -> Vec<&str> {
    match (name, topic_with_synonym(name)) {
        ("log.dirs" | "log.dir", _) => vec!["log.dirs", "log.dir"],
        ("node.id" | "broker.id", _) => vec!["node.id", "broker.id"],
        (_, Some(topic)) => topic.synonyms.iter().map(|synonym| synonym.name).collect(),
        _ => vec![name],
    }
}

/// Splits `listener.name.NAME.SETTING` into the listener's name and the setting.
pub fn split_listener_key(key: &str) -> Option<(&str, &'static Setting)> {
    let rest = key.strip_prefix("listener.name.")?;
    LISTENER
        .iter()
        .find_map(|found| Some((rest.strip_suffix(found.name)?.strip_suffix('.')?, found)))
}

/// The topic setting that the broker setting `name` supplies a default for.
pub fn topic_with_synonym(name: &str) -> Option<&'static Setting> {
    TOPIC.iter().find(|topic| topic.synonyms.iter().any(|synonym| synonym.name == name))
}

/// Whether a broker setting may change while running. As in Kafka, coarser units may not.
pub fn is_dynamic(name: &str) -> bool {
    topic_with_synonym(name).is_some_and(|topic| topic.synonyms[0].name == name)
        || THROTTLES.iter().any(|throttle| throttle.name == name)
}

/// The candidate that `name` is most likely a typo for, if any is near enough.
pub fn closest<'a>(name: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // No setting's name is longer, and the distance costs the product of the lengths.
    let name = name.get(..name.len().min(80))?.to_lowercase().replace(['_', '-'], ".");
    let most = (name.len() / 5).max(2);
    let len = name.chars().count();
    let near = candidates.filter(|other| other.len().abs_diff(len) <= most);
    let scored = near.map(|other| (strsim::damerau_levenshtein(&name, other), other));
    scored.min().filter(|(distance, _)| *distance <= most).map(|(_, other)| other)
}
