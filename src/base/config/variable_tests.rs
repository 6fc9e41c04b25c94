//! Settings in environment variables.

use super::tests::{accepted, gather, listeners, tls_settings};
use super::*;

const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

/// Asserts that start-up is refused, by a message that names the first of `variables`.
fn assert_refused(file: &str, variables: &str, expected: &str) {
    let checked = gather(file, variables).and_then(|all| BrokerConfig::check(&all, &mut vec![]));
    let message = checked.err().expect(variables).to_string();
    let (name, _) = variables.split_once('=').unwrap();
    assert!(message.contains(name) && message.contains(expected), "{message}");
    assert!(!message.contains("hunter2"), "{message}");
}

fn checked(file: &str, variables: &str) -> BrokerConfig {
    accepted(&gather(file, variables).unwrap()).0
}

fn image() -> String {
    let lines = include_str!("../../../deploy/Dockerfile").lines();
    Vec::from_iter(lines.filter_map(|line| line.strip_prefix("ENV "))).join(" ")
}

#[test]
fn the_variables_of_kafkas_images_apply() {
    for prefix in ["KAFKA_", "KAFKA_CFG_"] {
        let variables =
            format!("{prefix}LOG_RETENTION_HOURS=-1 {prefix}AUTHORIZER_CLASS_NAME={AUTHORIZER}");
        let config = checked("log.retention.hours=1", &variables);
        assert!(config.security.authorizer.is_some());
        let log = LogConfig::resolve(&Overrides::new(), &Defaults::new(config.values));
        assert_eq!(log.retention_ms, None);
    }
    let all = "SAPWOOD_NODE_ID=4 KAFKA_CFG_NODE_ID=3 KAFKA_NODE_ID=2";
    let node_id =
        |skipped: usize| checked("", all.splitn(skipped + 1, ' ').last().unwrap()).node_id;
    assert_eq!([0, 1, 2].map(node_id), [4, 3, 2].map(Some));
}

#[test]
fn the_variables_that_the_images_scripts_translate_apply_too() {
    let config = checked(
        "",
        "KAFKA_LISTENERS=MY_OWN://:1,SSL://:2 KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=MY_OWN:SSL \
         KAFKA_SSL_KEYSTORE_FILENAME=key.pem KAFKA_SSL_KEYSTORE_CREDENTIALS=creds CLUSTER_ID=abc \
         KAFKA_LISTENER_NAME_MY__OWN_SSL_KEYSTORE_LOCATION=own KAFKA_TLS_TRUSTSTORE_FILE=trust \
         KAFKA_TLS_CLIENT_AUTH=required KAFKA_TLS_MY_OWN_CLIENT_AUTH=requested",
    );
    let expected = [("own", Some(false)), ("/etc/kafka/secrets/key.pem", Some(true))];
    assert_eq!(tls_settings(&config), expected);
    let password = &config.listeners[1].tls.as_ref().unwrap().identity.key.password;
    assert!(
        matches!(password, Some(Source::File(file)) if file.value == "/etc/kafka/secrets/creds")
    );
    assert_eq!(config.data_dir_config.initial_cluster_id.unwrap().as_str(), "abc");

    let bitnami = "KAFKA_CFG_LISTENERS=SSL://:1 KAFKA_CFG_SSL_KEYSTORE_LOCATION=key \
                   KAFKA_TLS_TRUSTSTORE_FILE=trust";
    let allows_anonymous = |variables: &str| checked("", variables).listeners[0].allows_anonymous();
    assert!(!allows_anonymous(bitnami));
    assert!(allows_anonymous(&format!("{bitnami} KAFKA_TLS_CLIENT_AUTH=none")));

    let advertised = "KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://kafka:29092";
    assert_eq!(listeners(&gather("", advertised).unwrap()), ["localhost:29092 as kafka:29092"]);
    let in_image = gather("", &format!("{} {advertised}", image())).unwrap();
    assert_eq!(listeners(&in_image), [":29092 as kafka:29092"]);
}

#[test]
fn bitnamis_password_opens_the_stores_that_have_none_of_their_own() {
    let file = "listeners=SSL://:1\nssl.keystore.location=k\nssl.truststore.location=t\n\
                ssl.client.auth=required\nsapwood.ssl.truststore.password.file=own";
    let tls = checked(file, "KAFKA_CERTIFICATE_PASSWORD=shared").listeners.remove(0).tls.unwrap();
    let passwords = [tls.identity.key.password, tls.client_auth.unwrap().trust.password];
    assert_eq!(passwords.map(|source| source.unwrap().setting().value.clone()), ["shared", "own"]);
}

#[test]
fn the_jaas_file_is_named_as_for_java_and_read_only_for_plain() {
    let option = "KAFKA_OPTS=-Djava.security.auth.login.config";
    let listener = "listeners=SASL_PLAINTEXT://:1";
    let plain = format!("{listener}\nsasl.enabled.mechanisms=PLAIN");
    for form in ["=/no/jaas", "==/no/jaas", "=file:/no/jaas", "=file:///no/jaas", "='/no/jaas'"] {
        assert_refused(&plain, &format!("{option}{form}"), r#"="/no/jaas" cannot be read"#);
    }
    let config = checked(listener, &format!("{option}=/no/jaas"));
    assert!(config.listeners[0].sasl.as_ref().unwrap().passwords.is_empty());
}

#[test]
fn a_critical_variable_that_cannot_be_applied_stops_start_up() {
    for (variables, expected) in [
        ("KAFKA_LOG_RETENTION_HOUR=1", "did you mean log.retention.hours?"),
        ("KAFKA_CFG_RETENTION_MS=1", "did you mean log.retention.ms?"),
        ("SAPWOOD_DATA_DIR=/a", "did you mean log.dirs?"),
        ("KAFKA_PRINCIPAL_BUILDER_CLASS=a.B", "cannot be honoured"),
        ("KAFKA_SECURITY_PROTOCOL=SSL KAFKA_NODE_ID=1", "cannot be honoured"),
        ("KAFKA_LOG_DIRS='/a'", "as it stands"),
        ("KAFKA_CLIENT_PASSWORDS=hunter2", "sapwood user add"),
    ] {
        assert_refused("", variables, expected);
    }
}

#[test]
fn a_variable_is_neither_overridden_by_the_file_nor_cancels_it_by_being_empty() {
    let authorizer = format!("authorizer.class.name={AUTHORIZER}");
    for (file, variable, expected) in [
        ("log.retention.ms=1", "KAFKA_LOG_RETENTION_HOURS=720", "overridden by log.retention.ms"),
        ("log.roll.ms=1", "SAPWOOD_LOG_ROLL_HOURS=1", "overridden by log.roll.ms"),
        ("log.dirs=/a", "KAFKA_LOG_DIR=/b", "overridden by log.dirs"),
        (&authorizer, "KAFKA_AUTHORIZER_CLASS_NAME=", "is empty"),
        ("super.users=User:a", "KAFKA_CFG_SUPER_USERS=", "is empty"),
    ] {
        assert_refused(file, variable, expected);
    }
    let finer = checked("log.retention.hours=1", "KAFKA_LOG_RETENTION_MS=5 KAFKA_SUPER_USERS=");
    let log = LogConfig::resolve(&Overrides::new(), &Defaults::new(finer.values));
    assert_eq!(log.retention_ms, Some(5));
}

#[test]
fn variables_that_are_no_settings_are_left_alone() {
    let links = ["KAFKA", "SAPWOOD", "KAFKA_SSL", "SAPWOOD_METRICS", "KAFKA_RETENTION"].map(|name| {
        format!(
            "{name}_SERVICE_HOST=10.0.0.1 {name}_SERVICE_PORT=1 {name}_SERVICE_PORT_TLS=1 \
             {name}_PORT=tcp://10.0.0.1:1 {name}_PORT_1_TCP=tcp://10.0.0.1:1 {name}_PORT_1_TCP_PROTO=tcp \
             {name}_PORT_1_TCP_PORT=1 {name}_PORT_1_TCP_ADDR=10.0.0.1"
        )
    });
    let of_images = format!(
        "{} KAFKA_HEAP_OPTS=-Xmx1g KAFKA_OPTS=-Da KAFKA_JMX_PORT=1 KAFKA_LOG4J_ROOT_LOGLEVEL=WARN \
         KAFKA_HOME=/opt KAFKA_VERSION=4 KAFKA_ENV_KAFKA_SSL_CLIENT_AUTH=required",
        links.join(" ")
    );
    let of_a_shell = "KAFKA_BOOTSTRAP_SERVERS=a:1 KAFKA_TOPIC=t KAFKA_SECURITY_PROTOCOL=SASL_SSL \
                      KAFKA_SASL_PASSWORD=p KAFKA_SSL=true KAFKA_TLS_ENABLED=true CLUSTER_ID=eu/1";
    for (variables, count) in [(format!("{of_images} KAFKA_NODE_ID=1"), 1), (of_a_shell.into(), 0)]
    {
        let (config, warnings) = accepted(&gather("", &variables).unwrap());
        assert_eq!((config.values.all().count(), warnings), (count, vec![]));
    }
}

#[test]
fn a_file_beats_the_images_defaults() {
    let alone = checked("", &image());
    assert_eq!(alone.data_dir.to_str(), Some("/var/lib/sapwood"));
    assert!(alone.listeners[0].bind.is_wildcard() && alone.metrics_listen.unwrap().is_wildcard());

    let file = "listeners=SASL_PLAINTEXT://:9093\nlog.dir=/a\nsapwood.metrics.listen=";
    let pod = "SAPWOOD_FALLBACK_ADVERTISED_LISTENERS=PLAINTEXT://pod:9092";
    let config = checked(file, &format!("{} {pod}", image()));
    let [listener] = &config.listeners[..] else { panic!() };
    assert_eq!(listener.advertise.to_string(), ":9093");
    assert!(!listener.allows_anonymous());
    assert_eq!((config.data_dir.to_str(), config.metrics_listen), (Some("/a"), None));

    let config = checked("", &format!("{} KAFKA_LOG_DIRS=/b", image()));
    assert_eq!(config.data_dir.to_str(), Some("/b"));
}
