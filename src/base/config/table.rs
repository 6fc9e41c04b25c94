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
        => "A segment closes before it would pass this size. A larger batch gets its own segment.";
    "segment.ms": Long(1) = "604800000", [same("log.roll.ms"), hours("log.roll.hours", "168")]
        => "A segment closes this long after its first append, or when its records' timestamps \
            would span more than this.";
    "segment.jitter.ms": Long(0) = "0",
        [same("log.roll.jitter.ms"), hours("log.roll.jitter.hours", "0")]
        => "Each segment's `segment.ms` is shortened by a random time of up to this much.";
    "segment.index.bytes": Int(4, MAX) = "10485760", [same("log.index.size.max.bytes")]
        => "A segment closes when one of its indexes reaches this size.";
    "index.interval.bytes": Int(0, MAX) = "4096", [same("log.index.interval.bytes")]
        => "A batch is indexed when more than this many bytes follow the last indexed batch.";
    "max.message.bytes": Int(0, MAX) = "1048588", [same("message.max.bytes")]
        => "A batch may be at most this large, as compressed, and never more than 128 MiB.";
    "max.decompressed.message.bytes": Int(1, MAX - 8) = "2147483639",
        [same("max.decompressed.message.bytes")]
        => "A record in a compressed batch may be at most this large once decompressed.";
    "message.timestamp.type": OneOf(&["CreateTime", "LogAppendTime"]) = "CreateTime",
        [same("log.message.timestamp.type")]
        => "Records carry the producer's time (`CreateTime`) or the broker's (`LogAppendTime`).";
    "message.timestamp.before.max.ms": Long(0) = FOREVER,
        [same("log.message.timestamp.before.max.ms")]
        => "The broker refuses a producer's timestamp that is more than this far in the past.";
    "message.timestamp.after.max.ms": Long(0) = "3600000",
        [same("log.message.timestamp.after.max.ms")]
        => "The broker refuses a producer's timestamp that is more than this far in the future.";
    "compression.type": OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"])
        = "producer", [same("compression.type")]
        => "Batches are stored with this codec. `producer` keeps each batch as it was sent.";
    "compression.gzip.level": Int(-1, 9) = "-1", [same("compression.gzip.level")]
        => "When `compression.type` recompresses to gzip, it uses this level; -1 is gzip's default.";
    "compression.zstd.level": Int(-131072, 22) = "3", [same("compression.zstd.level")]
        => "When `compression.type` recompresses to zstd, it uses this level. Levels above 19 keep \
            that level's window of 8 MiB.";
    "cleanup.policy": AnyOf(&["compact", "delete"]) = "delete", [same("log.cleanup.policy")]
        => "`delete` removes old segments. `compact` keeps the latest record of each key, and \
            requires records to have keys.";
    "flush.messages": Long(1) = FOREVER, [same("log.flush.interval.messages")]
        => "Any flush interval is always met, because every acknowledged record is on disk.";
    "flush.ms": Long(0) = FOREVER,
        [same("log.flush.interval.ms"), same("log.flush.scheduler.interval.ms")]
        => "Any flush interval is always met, because every acknowledged record is on disk.";
    "min.insync.replicas": Int(1, MAX) = "1", [same("min.insync.replicas")]
        => "This minimum is always met because, as in Kafka, it is capped at the replica count.";
    "retention.ms": Long(-1) = "604800000", [
        same("log.retention.ms"),
        minutes("log.retention.minutes"),
        hours("log.retention.hours", "168")
    ] => "Under the `delete` policy, a segment is deleted when its newest record is this old; -1 \
            sets no limit.";
    "retention.bytes": Long(ANY) = "-1", [same("log.retention.bytes")]
        => "Under the `delete` policy, the oldest segment is deleted if the partition holds this \
            many bytes without it.";
    "file.delete.delay.ms": Long(0) = "60000", [same("log.segment.delete.delay.ms")]
        => "An expired segment's files are renamed to `.deleted`, and removed this much later.";
    "delete.retention.ms": Long(0) = "86400000", [same("log.cleaner.delete.retention.ms")]
        => "A tombstone is kept for this long after compaction first passes it.";
    "min.compaction.lag.ms": Long(0) = "0", [same("log.cleaner.min.compaction.lag.ms")]
        => "A segment is not compacted while it has a record that is younger than this.";
    "max.compaction.lag.ms": Long(1) = FOREVER, [same("log.cleaner.max.compaction.lag.ms")]
        => "A record older than this is compacted whatever `min.cleanable.dirty.ratio` says. On a \
            compacted topic, it also caps `segment.ms`.";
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
        => "The broker keeps its data in this directory, or in `./data` if neither this nor \
            `log.dir` is set. Flag: `--data-dir`.";
    "log.dir": List("one directory")
        => "The broker keeps its data in this directory if `log.dirs` is not set.";
    "cluster.id": Text("an id")
        => "The broker starts only if the data directory [holds the cluster with this \
            id](deployment.md#a-missing-volume).";
    "sapwood.cluster.id.file": Text("a path")
        => "The first start writes the cluster's id to this file, outside the data directory, and \
            later starts use that id as `cluster.id`.";
    "sapwood.initial.cluster.id": Text("an id")
        => "A new data directory gets this cluster id, or a random one by default. A directory \
            that is already in use must have this id.";
    "sapwood.temporary.storage": Word(&["auto", "accept", "refuse"]) = "auto"
        => "This decides whether the data may be on [storage that will not \
            last](deployment.md#temporary-storage).";
    "listeners": List("a list of `NAME://host:port`") = "PLAINTEXT://localhost:9092"
        => "Clients connect to these addresses. An empty host means every interface. Flag: \
            `--listen`.";
    "advertised.listeners": List("a list of `NAME://host:port`")
        => "Each listener tells clients to connect to its address in this list. The default is the \
            listener's own address. For a listener on every interface, it is the address that the \
            client reached, or [a name in the certificate](security.md#tls). Flag: `--advertise`.";
    "listener.security.protocol.map": Text("a list of `NAME:PROTOCOL`")
        => "This gives each listener its [security protocol](security.md), unless it is named \
            after one: `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.";
    "authorizer.class.name": Text("a class's name")
        => "Setting this to `org.apache.kafka.metadata.authorizer.StandardAuthorizer` turns on \
            [ACLs](security.md#acls).";
    "super.users": Text("a list such as `User:a;User:b`")
        => "These users may do everything, whatever the ACLs say.";
    "allow.everyone.if.no.acl.found": Bool = "false"
        => "If true, everyone may use a resource that has no ACL.";
    "connection.failed.authentication.delay.ms": Int(0, MAX) = "100"
        => "The broker answers a failed SASL login this long after the client's last message.";
    "node.id": Int(0, MAX)
        => "The broker has this id, or 1 by default. It is fixed at the data directory's first use.";
    "broker.id": Int(-1, MAX) => "The broker has this id if `node.id` is not set.";
    "broker.rack": Text("text") => "Metadata responses report that the broker is in this rack.";
    "auto.create.topics.enable": Bool = "true"
        => "If true, a Metadata request may create the topics that it names.";
    "delete.topic.enable": Bool = "true" => "If false, the broker refuses DeleteTopics requests.";
    "num.partitions": Int(1, MAX) = "1"
        => "A topic that is created without a partition count gets this many partitions.";
    "default.replication.factor": Int(1, 32767) = "1"
        => "A topic that is created without a replication factor gets this one. A value above 1 \
            needs `sapwood.single.copy.accepted`.";
    "socket.request.max.bytes": Int(1, MAX) = "104857600"
        => "A request may be at most this large, and at most half of `sapwood.memory.bytes`.";
    "fetch.max.bytes": Int(1024, MAX) = "57671680"
        => "A Fetch response holds at most this many bytes, though its first batch may be larger.";
    "connections.max.idle.ms": Long(-1) = "600000"
        => "The broker closes a connection that is silent for this long; -1 sets no limit.";
    "max.connections": Int(0, MAX) = "2147483647"
        => "The broker closes a new connection at once if it already has this many, or if the \
            limit on file descriptors leaves no room.";
    "producer.id.expiration.ms": Int(1, MAX) = "86400000"
        => "A partition remembers an idempotent producer for this long after its last batch.";
    "log.retention.check.interval.ms": Long(1) = "300000"
        => "The broker looks for expired segments this often.";
    "log.cleaner.backoff.ms": Long(0) = "15000"
        => "The broker looks for partitions that need compaction this often.";
    "log.cleaner.enable": Bool = "true" => "If false, no topic is compacted.";

    "group.min.session.timeout.ms": Int(0, MAX) = "6000"
        => "A member of a classic group must ask for a session timeout of at least this.";
    "group.max.session.timeout.ms": Int(0, MAX) = "1800000"
        => "A member of a classic group may ask for a session timeout of at most this.";
    "group.initial.rebalance.delay.ms": Int(0, MAX) = "3000"
        => "An empty classic group's first rebalance ends when no member has joined for this long.";
    "group.max.size": Int(1, MAX) = "2147483647"
        => "A classic group may have at most this many members.";
    "group.consumer.max.size": Int(1, MAX) = "2147483647"
        => "A consumer group may have at most this many members.";
    "group.consumer.session.timeout.ms": Int(1, MAX) = "45000"
        => "A group that does not set `consumer.session.timeout.ms` uses this value.";
    "group.consumer.min.session.timeout.ms": Int(1, MAX) = "45000"
        => "A group's `consumer.session.timeout.ms` must be at least this.";
    "group.consumer.max.session.timeout.ms": Int(1, MAX) = "60000"
        => "A group's `consumer.session.timeout.ms` may be at most this.";
    "group.consumer.heartbeat.interval.ms": Int(1, MAX) = "5000"
        => "A group that does not set `consumer.heartbeat.interval.ms` uses this value.";
    "group.consumer.min.heartbeat.interval.ms": Int(1, MAX) = "5000"
        => "A group's `consumer.heartbeat.interval.ms` must be at least this.";
    "group.consumer.max.heartbeat.interval.ms": Int(1, MAX) = "15000"
        => "A group's `consumer.heartbeat.interval.ms` may be at most this.";
    "group.consumer.assignors": List("`uniform`, `range` or both") = "uniform,range"
        => "Members of a consumer group may ask for these assignors. The first is the default.";
    "group.consumer.migration.policy": Word(&["bidirectional", "upgrade", "downgrade", "disabled"])
        = "bidirectional"
        => "A live group may change from the classic protocol to the consumer protocol \
            (`upgrade`), the other way (`downgrade`), both ways or neither.";
    "offset.metadata.max.bytes": Int(0, MAX) = "4096"
        => "The metadata of a committed offset may have at most this many characters.";
    "offsets.retention.minutes": Int(1, MAX) = "10080"
        => "Committed offsets [expire](groups.md#expiry) when they have been unused for this long.";
    "offsets.retention.check.interval.ms": Long(1) = "600000"
        => "The broker looks for expired offsets and groups this often.";
    "offsets.topic.num.partitions": Int(1, 10000) = "50"
        => "`__consumer_offsets` is created with this many partitions.";
    // Kafka's 100 MiB would let the active segments alone take 5 GiB, all of it read at start-up.
    "offsets.topic.segment.bytes": Int(1024, MAX) = "524288"
        => "`__consumer_offsets` is created with this `segment.bytes`. Start-up reads about this \
            much of each of its partitions.";

    "transaction.max.timeout.ms": Int(1, MAX) = "900000"
        => "A producer may ask for a `transaction.timeout.ms` of at most this.";
    "transactional.id.expiration.ms": Int(1, MAX) = "604800000"
        => "A transactional id is forgotten this long after its last transaction.";
    "transaction.remove.expired.transaction.cleanup.interval.ms": Int(1, MAX) = "3600000"
        => "The broker looks for expired transactional ids this often.";
    "transaction.state.log.num.partitions": Int(1, 10000) = "50"
        => "`__transaction_state` is created with this many partitions.";
    "transaction.state.log.segment.bytes": Int(1024, MAX) = "524288"
        => "`__transaction_state` is created with this `segment.bytes`. Start-up reads about this \
            much of each of its partitions.";

    "sapwood.shards": Int(1, 1024)
        => "This many threads own partitions. The default is one for each CPU that the affinity \
            mask and the cgroup's quota allow. It may change between runs. Flag: `--shards`.";
    "sapwood.cpus": Text("a list such as `0-3,8`")
        => "Shards are pinned to these CPUs. The default is those in the affinity mask, unless a \
            quota allows fewer.";
    "sapwood.memory.bytes": Long(16 << 20)
        => "All shards borrow from this [one budget](architecture.md#memory), on demand. The \
            default is 256 MiB a shard, up to a quarter of the machine's or the cgroup's memory, \
            or what a batch of `message.max.bytes` needs if that is more.";
    "sapwood.journal.bytes": Long(1 << 20) = "268435456"
        => "Each shard's journal grows to at most this size, which also bounds what recovery reads.";
    "sapwood.disk.ballast.bytes": Long(0) = "67108864"
        => "The broker holds back this much space, but at most an eighth of the filesystem, for \
            what must still work on a [full disk](durability.md#a-full-disk).";
    "sapwood.io.backend": Word(&["auto", "uring", "blocking"]) = "auto"
        => "`auto` uses io_uring for file I/O, and falls back to a thread pool. `uring` fails \
            instead of falling back, and `blocking` always uses the pool.";
    "sapwood.metrics.listen": Text("`host:port`, or empty for none") = "127.0.0.1:9308"
        => "The broker serves `/metrics`, `/advice`, `/healthz` and `/readyz` at this address. \
            Flag: `--metrics-listen`.";
    "sapwood.metrics.tls": Bool = "false"
        => "If true, the metrics listener serves HTTPS, with the settings of a listener named \
            `METRICS`. `/healthz` and `/readyz` answer plain HTTP too.";
    "sapwood.metrics.access": Word(&["auto", "token", "open"])
        => "This decides whether `/metrics` and `/advice` [need a token](security.md#http). The \
            default is `token` if a token file is set, and `auto` otherwise.";
    "sapwood.metrics.token.file": Text("a path")
        => "The metrics listener reads its bearer token from this file for each request. By \
            default the broker makes a token in `.sapwood/metrics.token`.";
    "sapwood.login.timeout.ms": Int(1, MAX) = "10000"
        => "A connection is closed unless it finishes its TLS and SASL handshakes within this time.";
    "sapwood.metrics.detail": Word(&["partition", "topic"]) = "partition"
        => "With `topic`, metrics have one series for each topic, not one for each partition.";
    "sapwood.metrics.kafka.exporter": Word(&["basic", "full", "off"]) = "basic"
        => "This chooses which of [kafka_exporter's metric \
            names](monitoring.md#kafka_exporters-names) are served.";
    "sapwood.planner.window.ms": Int(100, MAX) = "60000"
        => "The [planner](partition-planning.md#advise) measures rates over windows this long.";
    "sapwood.planner.history.ms": Long(500) = "604800000"
        => "The planner keeps its windows, and what it has measured of each group, for this long. \
            It must be at least five windows.";
    "sapwood.logging.format": Word(&["text", "json"]) = "text"
        => "With `json`, each line of the broker's log is a JSON object. Flag: `--log-format`.";
    "sapwood.logging.level": Word(&["error", "warn", "info"]) = "info"
        => "The broker logs only messages that are at least this severe.";
    "sapwood.batch.expanded.max.bytes": Long(1024) = FOREVER
        => "A produced batch is refused if its records expand to more than this. Expanding takes \
            time but little memory, so by default there is no limit, as in Kafka.";
    "sapwood.partitions.max": Int(1, MAX) = "1000000"
        => "The broker holds at most this many partitions, apart from those of its own topics.";
    "sapwood.groups.max": Int(1, MAX)
        => "The broker holds at most this many groups. By default, only their memory is limited.";
    "sapwood.groups.memory.bytes": Long(1 << 20)
        => "All groups, with their members and offsets, may take this much \
            [memory](groups.md#memory) on demand. The default is half of `sapwood.memory.bytes`.";
    "sapwood.groups.lag.threshold.ms": Int(1000, 3_600_000) = "10000"
        => "A group's consumers count as behind, and the lag gets a cause, once records have waited \
            this much longer than the time between the group's commits.";
    "sapwood.transactions.memory.bytes": Long(1 << 20)
        => "All transactional ids, with their open transactions, may take this much \
            [memory](transactions.md#limits) on demand. The default is half of \
            `sapwood.memory.bytes`.";
    "sapwood.single.copy.accepted": Bool = "false"
        => "If true, the broker accepts any replication factor, for tools that insist on 3. It \
            still keeps only one copy.";
};

/// Broker settings that may also be given for one listener, after `listener.name.NAME.`.
pub const LISTENER: &[Setting] = settings! {
    "ssl.keystore.location": Text("a path")
        => "This JKS, PKCS #12 or PEM file holds the listener's private key, its certificate and the \
            certificate's issuers. It is reloaded when it changes.";
    "ssl.keystore.password": Text("a password") => "This opens a JKS or PKCS #12 key store.";
    "ssl.key.password": Text("a password")
        => "This decrypts the private key. Without it, the key store's password is used.";
    "sapwood.ssl.keystore.password.file": Text("a path")
        => "This file holds `ssl.keystore.password`, and is reloaded with the store.";
    "sapwood.ssl.key.password.file": Text("a path")
        => "This file holds `ssl.key.password`, and is reloaded with the store.";
    "sapwood.ssl.key.location": Text("a path")
        => "This PEM file holds the listener's private key, if that is in a file of its own.";
    "ssl.keystore.key": Text("PEM")
        => "This gives the listener's private key as text, in place of a file.";
    "ssl.keystore.certificate.chain": Text("PEM")
        => "This gives the listener's certificate and its issuers as text, in place of a file.";
    "ssl.client.auth": Word(&["none", "requested", "required"]) = "none"
        => "This decides whether clients are asked for a certificate, and must show one. A \
            `SASL_SSL` listener uses only its own `listener.name.NAME.ssl.client.auth`.";
    "ssl.truststore.location": Text("a path")
        => "This JKS, PKCS #12 or PEM file holds the authorities that issue clients' certificates, \
            or those certificates themselves. It is reloaded when it changes.";
    "ssl.truststore.password": Text("a password")
        => "This opens a PKCS #12 trust store. A JKS one opens without it, and is checked against it \
            if it is set.";
    "sapwood.ssl.truststore.password.file": Text("a path")
        => "This file holds `ssl.truststore.password`, and is reloaded with the store.";
    "ssl.truststore.certificates": Text("PEM")
        => "This gives the authorities of clients' certificates as text, in place of a file.";
    "ssl.principal.mapping.rules": Text("rules") = "DEFAULT"
        => "These rules turn the subject of a client's certificate into a [user's \
            name](security.md#client-certificates).";
    "ssl.enabled.protocols": List("`TLSv1.2`, `TLSv1.3` or both") = "TLSv1.2,TLSv1.3"
        => "The listener accepts these versions of TLS.";
    "ssl.cipher.suites": List("Java's names of suites")
        => "The listener accepts only these cipher suites. All that sapwood supports have forward \
            secrecy and AEAD.";
    "sasl.enabled.mechanisms": List("any of `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`") = "SCRAM-SHA-256,SCRAM-SHA-512"
        => "A SASL listener offers these mechanisms.";
    "plain.sasl.jaas.config": Text("a JAAS entry")
        => "Each `user_NAME=\"PASSWORD\"` option in this entry adds a PLAIN user to the stored ones.";
    "java.security.auth.login.config": Text("a path")
        => "This [JAAS file](security.md#users-in-a-jaas-file) gives PLAIN's users, unless \
            `plain.sasl.jaas.config` is set. `KAFKA_OPTS` can name it, as for Kafka.";
    "connections.max.reauth.ms": Long(0) = "0"
        => "A SASL client must log in again this often, on the same connection; 0 means never.";
};

/// What `sapwood config` can set for one group. Classic members bring their own timeouts.
pub const GROUP: &[Setting] = settings! {
    "consumer.session.timeout.ms": Int(1, MAX) = "45000",
        [same("group.consumer.session.timeout.ms")]
        => "A member that is silent for this long is removed from the group.";
    "consumer.heartbeat.interval.ms": Int(1, MAX) = "5000",
        [same("group.consumer.heartbeat.interval.ms")]
        => "The group's members are told to send a heartbeat this often.";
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
