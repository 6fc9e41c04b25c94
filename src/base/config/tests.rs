//! Settings in a file and in flags, and the table of settings.

use std::path::Path;

use super::listeners::Listener;
use super::table::{self, Setting};
use super::*;

/// The settings of the file that Kafka 4 ships for a combined KRaft node.
const KRAFT: &str = include_str!("../../../tests/data/kraft.properties");

pub(super) fn from_file(text: &str) -> Config {
    let mut config = Config::new();
    config.read_properties(text.as_bytes(), Path::new("server.properties")).unwrap();
    config
}

/// The settings of `file` and of `variables`, which are `NAME=value` words.
pub(super) fn gather(file: &str, variables: &str) -> Result<Config, ConfigError> {
    let mut config = from_file(file);
    let pairs = variables.split_whitespace().map(|word| word.split_once('=').unwrap());
    config.read_environment(pairs.map(|(name, value)| (name.into(), value.into())))?;
    Ok(config)
}

/// Each TLS listener's key file, and whether it requires a client's certificate, if it asks for
/// one.
pub(super) fn tls_settings(config: &BrokerConfig) -> Vec<(&str, Option<bool>)> {
    let all = config.listeners.iter().filter_map(|listener| listener.tls.as_ref());
    let is_required = |tls: &ServerTls| tls.client_auth.as_ref().map(|auth| auth.is_required);
    all.map(|tls| (&*tls.identity.key.setting().value, is_required(tls))).collect()
}

pub(super) fn accepted(config: &Config) -> (BrokerConfig, Vec<String>) {
    let mut warnings = Vec::new();
    (BrokerConfig::check(config, &mut warnings).unwrap(), warnings)
}

pub(super) fn refusal(text: &str) -> String {
    let checked = BrokerConfig::check(&from_file(text), &mut Vec::new());
    checked.err().unwrap_or_else(|| panic!("{text:?} was accepted")).to_string()
}

pub(super) fn listeners(config: &Config) -> Vec<String> {
    let show = |Listener { bind, advertise, .. }: &_| format!("{bind} as {advertise}");
    accepted(config).0.listeners.iter().map(show).collect()
}

#[test]
fn a_kraft_file_works_with_one_warning() {
    let (config, warnings) = accepted(&from_file(KRAFT));
    assert_eq!(listeners(&from_file(KRAFT)), [":9092 as localhost:9092"]);
    assert_eq!((config.data_dir.to_str(), config.node_id), (Some("/tmp/kraft-logs"), Some(1)));
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    for name in ["controller.listener.names", "offsets.topic.replication.factor"] {
        assert!(warning.contains(name), "{warning}");
    }
    assert!(!warning.contains("log.segment.bytes"), "{warning}");
}

#[test]
fn flags_beat_the_environment_which_beats_the_file() {
    let variables = "SAPWOOD_NUM_PARTITIONS=3 SAPWOOD_SHARDS=3 NODE_ID=3";
    let mut config = gather("num.partitions=2\nsapwood.shards=2\nnode.id=2", variables).unwrap();
    config.insert("sapwood.shards", "4", Origin::Flag("--shards"));
    let (config, _) = accepted(&config);
    assert_eq!((config.node_id, config.default_partitions, config.shards), (Some(2), 3, Some(4)));
}

#[test]
fn a_misspelt_name_that_is_not_critical_gets_a_suggestion() {
    for (typed, meant) in [
        ("log.segmnet.bytes", "log.segment.bytes"),
        ("NUM_PARTITIONS", "num.partitions"),
        ("num.io.thread", "num.io.threads"),
    ] {
        let (_, warnings) = accepted(&from_file(&format!("\n{typed}=1")));
        assert!(warnings[0].contains("line 2"), "{warnings:?}");
        assert!(warnings[0].ends_with(&format!("did you mean {meant}?")), "{warnings:?}");
    }
}

#[test]
fn a_bad_value_is_named_with_its_key_and_line() {
    for (text, expected) in [
        ("#\n\nlog.segment.bytes=1GB", r#"line 3: log.segment.bytes="1GB" is not valid"#),
        ("log.roll.hours=0", r#"line 1: log.roll.hours="0" is not valid"#),
        ("num.partitions=3 # three", "a comment needs its own line"),
        ("listeners=PLAINTEXT://host", "expected host:port"),
        ("sapwood.cpus=3-1", "such as 0-3,8"),
        ("log.dirs=/a, /b", "run a daemon for each"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:9092", "wildcard"),
        ("advertised.listeners=PLAINTEXT://[::]:9092", "wildcard"),
        ("advertised.listeners=OTHER://host:9092", "not in listeners"),
        (
            "log.cleaner.min.compaction.lag.ms=2\nlog.cleaner.max.compaction.lag.ms=1",
            "would exceed max.compaction.lag.ms (1)",
        ),
        ("default.replication.factor=3", "sapwood.single.copy.accepted"),
    ] {
        assert!(refusal(text).contains(expected), "{}", refusal(text));
    }
}

#[test]
fn security_that_cannot_be_honoured_stops_start_up_and_shows_no_secret() {
    let tls = |lines| format!("listeners=SSL://:1\n{lines}");
    let sasl = |line: &str| format!("listeners=SASL_PLAINTEXT://:1\n{line}");
    let builder = "principal.builder.class=com.example.Builder";
    let authorizer = "kafka.security.authorizer.AclAuthorizer";
    let jaas = "listener.name.sasl_plaintext.plain.sasl.jaas.config";
    for (text, expected) in [
        ("listeners=SSL://:9093", "needs ssl.keystore.location"),
        ("listener.security.protocol.map=PLAINTEXT:sasl_ssl", "needs ssl.keystore.location"),
        (&tls("ssl.keystore.location=k\nssl.client.auth=required"), "needs ssl.truststore"),
        (&tls("ssl.keystore.key=hunter2"), "needs its certificate"),
        ("ssl.clientauth=required", "did you mean ssl.client.auth?"),
        ("listener.name.plaintxt.ssl.client.auth=required", "not in listeners"),
        ("authorizer.class.name=com.example.Authorizer", "cannot be honoured"),
        (builder, "cannot be honoured"),
        (&format!("listener.name.plaintext.{builder}"), "cannot be honoured"),
        (&format!("authoriser.class.name={authorizer}"), "did you mean authorizer"),
        ("sapwood.metrics.token=hunter2", "did you mean sapwood.metrics.token.file?"),
        ("sapwood.metrics.token.file=", "names no file"),
        ("listener.name.plaintext.ssl.client.auth=required", "without TLS"),
        ("listener.name.metrics.ssl.client.auth=required", "without TLS"),
        (&sasl("plain.sasl.jaas.config=M required user_a='${env:hunter2}';"), "config.providers"),
        ("delegation.token.secret.key=hunter2", "cannot be honoured"),
        ("super.users=User:a,User:b", "User:alice;User:bob"),
        (&sasl("sasl.enabled.mechanisms=PLAIN,GSSAPI"), "cannot be honoured"),
        (&sasl(&format!("{jaas}=user_a=hunter2")), "expected a login module"),
    ] {
        let message = refusal(text);
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
    let (_, warnings) =
        accepted(&from_file("MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\nssl.keystore.type=MIIEv"));
    assert!(warnings.len() == 2 && !warnings.concat().contains("MIIEv"), "{warnings:?}");
    let off = "authorizer.class.name=\nsecurity.inter.broker.protocol=PLAINTEXT";
    assert_eq!(accepted(&from_file(off)).1.len(), 1);
}

#[test]
fn a_listeners_own_settings_beat_the_brokers() {
    let file = "listeners=SSL://:1,SASL_SSL://:2,MY_OWN://:3\nlistener.security.protocol.map=MY_OWN:SASL_SSL\n\
         ssl.keystore.location=shared\nssl.truststore.location=t\nssl.client.auth=required\n\
         listener.name.my_own.ssl.keystore.location=own\nlistener.name.MY_OWN.ssl.client.auth=none";
    let config = gather(file, "SAPWOOD_LISTENER_NAME_MY_OWN_SSL_CLIENT_AUTH=requested").unwrap();
    let expected = [("shared", Some(true)), ("shared", None), ("own", Some(false))];
    assert_eq!(tls_settings(&accepted(&config).0), expected);
}

#[test]
fn listen_and_advertise_flags_fit_in_with_a_file() {
    let with = |flag, key, value| {
        let mut config = from_file(KRAFT);
        config.insert(key, value, Origin::Flag(flag));
        listeners(&config)
    };
    assert_eq!(with("--listen", "listeners", "0.0.0.0:9092"), ["0.0.0.0:9092 as localhost:9092"]);
    assert_eq!(with("--listen", "listeners", "0.0.0.0:1234"), ["0.0.0.0:1234 as :1234"]);
    assert_eq!(with("--advertise", "advertised.listeners", "[::1]:1"), [":9092 as [::1]:1"]);
}

#[test]
fn the_listen_flag_moves_a_listener_with_its_security() {
    let mut config = from_file("listeners=C://:1,SASL_PLAINTEXT://:2\ncontroller.listener.names=C");
    config.insert("listeners", "0.0.0.0:3", Origin::Flag("--listen"));
    let [listener] = &accepted(&config).0.listeners[..] else { panic!() };
    assert_eq!((listener.bind.port, listener.allows_anonymous()), (3, false));
    config.insert("listeners", "0.0.0.0:3,0.0.0.0:4", Origin::Flag("--listen"));
    let refusal = BrokerConfig::check(&config, &mut Vec::new()).err().unwrap().to_string();
    assert!(refusal.contains("a name of its own"), "{refusal}");
}

#[test]
fn a_topic_overrides_the_broker_whose_finer_unit_wins() {
    let segment_ms = |file, overrides: &[(&str, Option<&str>)]| {
        let overrides = check_overrides(overrides.iter().copied()).unwrap();
        let defaults = Defaults::new(accepted(&from_file(file)).0.values);
        LogConfig::resolve(&overrides, &defaults).segment_ms
    };
    assert_eq!(segment_ms("", &[]), 7 * 24 * 3_600_000);
    assert_eq!(segment_ms("log.roll.hours=2", &[]), 7_200_000);
    assert_eq!(segment_ms("log.roll.ms=5\nlog.roll.hours=2", &[]), 5);
    assert_eq!(segment_ms("log.roll.ms=5", &[("segment.ms", Some(" 9 "))]), 9);
}

#[test]
fn words_that_kafka_takes_in_any_case_are_taken_so_and_ours_too() {
    let text = "group.consumer.migration.policy=UPGRADE\nsapwood.logging.format=Json";
    let (config, _) = accepted(&from_file(text));
    assert!(config.groups.upgrades && !config.groups.downgrades && config.logging.json);
}

#[test]
fn every_default_is_of_its_kind() {
    for setting in table::TOPIC.iter().chain(table::GROUP).chain(table::ALL_BROKER.iter()) {
        let normal = setting.default.and_then(|default| setting.kind.normalise(default));
        assert_eq!(normal.as_deref(), setting.default, "{}", setting.name);
    }
}

/// Run with `UPDATE_DOCS=1` to rewrite the tables.
#[test]
fn the_manual_matches_the_table() {
    let default = |setting: &Setting| match setting.default {
        None | Some("") => String::new(),
        Some("9223372036854775807") => "no limit".into(),
        Some(default) => format!("`{default}`"),
    };
    let row = |setting: &Setting| {
        let mut name = format!("`{}`", setting.name);
        name.extend(setting.synonyms.iter().map(|other| format!("<br>broker: `{}`", other.name)));
        let effect = setting.effect.map(|effect| format!(" {effect} |")).unwrap_or_default();
        format!("| {name} | {} | {} |{effect}\n", default(setting), setting.kind)
    };
    let (working, inert): (Vec<_>, _) = table::TOPIC.iter().partition(|row| row.effect.is_some());
    let [broker, listener, group] =
        [table::BROKER, table::LISTENER, table::GROUP].map(Vec::from_iter);
    let tables = [broker, listener, working, inert, group];

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/configuration.md");
    let manual = std::fs::read_to_string(&path).unwrap();
    let mut tables = tables.iter();
    let mut expected = String::new();
    let mut lines = manual.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        expected.push_str(line);
        if line.starts_with("| Setting | Default |") {
            expected.extend(lines.next());
            while lines.next_if(|line| line.starts_with('|')).is_some() {}
            expected.extend(tables.next().unwrap().iter().copied().map(row));
        }
    }
    assert!(tables.next().is_none(), "a table is missing from the manual");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &expected).unwrap();
    }
    assert_eq!(std::fs::read_to_string(&path).unwrap(), expected);
}
