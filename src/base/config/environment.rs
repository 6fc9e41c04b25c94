//! Settings in environment variables: sapwood's own, and those of the Apache, Confluent and Bitnami
//! images of Kafka. Many variables with the same prefixes are no settings, and are left alone.

use super::unknown_keys::{KeyClass, classify, starts_with_any};
use super::{Config, ConfigError, Endpoint, Origin, Result, jaas, table};

const OUR_PREFIX: &str = "SAPWOOD_";
const FALLBACK_PREFIX: &str = "SAPWOOD_FALLBACK_";
const KAFKA_PREFIX: &str = "KAFKA_";
const BITNAMI_PREFIX: &str = "KAFKA_CFG_";
const BITNAMI_PASSWORD: &str = "KAFKA_CERTIFICATE_PASSWORD";
const ADVERTISED: &str = "KAFKA_ADVERTISED_LISTENERS";
const INITIAL_CLUSTER_ID: &str = "sapwood.initial.cluster.id";
/// Where the Apache and Confluent images look for a store or a password that is given by its file's name.
const SECRETS_DIR: &str = "/etc/kafka/secrets";

/// What follows `KAFKA_` in variables that are not settings: those of Java, of the images' scripts,
/// and of the authentication between brokers. Each is a prefix.
const IMAGE_VARIABLES: &str = "
    BASE_DIR CERTIFICATE_PASSWORD CERTS_DIR CLIENT_LISTENER_NAME CONF_ CONTROLLER_PASSWORD
    CONTROLLER_USER DAEMON_ DEBUG GC_LOG_OPTS HEAP_OPTS HOME INITIAL_CONTROLLERS INITSCRIPTS_DIR
    INTER_BROKER_PASSWORD INTER_BROKER_USER JMX_ JVM_ KRAFT_VERSION LOG4J_ MOUNTED_CONF_DIR OPTS
    SKIP_KRAFT_STORAGE_INIT TLS_TYPE TOOLS_ VERSION VOLUME_DIR ZOOKEEPER_PASSWORD
    ZOOKEEPER_PROTOCOL ZOOKEEPER_TLS_ ZOOKEEPER_USER
";

/// What applications call their own Kafka settings, which a developer's shell may well have.
const CLIENT_KEYS: &str = "
    sasl.jaas.config sasl.mechanism sasl.mechanisms sasl.password sasl.user sasl.username
    security.protocol ssl ssl.ca ssl.ca.cert ssl.ca.location ssl.cafile ssl.cert
    ssl.certificate.location ssl.enabled ssl.key ssl.key.location tls tls.enabled topic.retention.ms
";

impl Config {
    /// Adds the settings among `variables`. Call it after reading the file. From weakest to
    /// strongest, the sources are then `SAPWOOD_FALLBACK_*`, the file, `KAFKA_*`, `KAFKA_CFG_*` and
    /// `SAPWOOD_*`. A variable that is refused does not keep the others from being added.
    pub(crate) fn read_environment(
        &mut self,
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<()> {
        let mut variables =
            Vec::from_iter(variables.filter(|(name, value)| !is_service_link(name, value)));
        variables.sort_by_key(|(name, _)| (name.starts_with(BITNAMI_PREFIX), name.clone()));

        let outcome = self.read_kafka_variables(&variables);
        for (name, value) in &variables {
            if let Some(rest) = name.strip_prefix(FALLBACK_PREFIX) {
                self.insert_fallback(&our_key(rest), value, name);
            } else if let Some(rest) = name.strip_prefix(OUR_PREFIX) {
                self.insert(&our_key(rest), value, Origin::Environment(name.clone()));
            }
        }
        self.listen_where_advertised();
        outcome
    }

    /// Adds the JAAS file that a value of `KAFKA_OPTS` names. Java's other options mean nothing here.
    pub(super) fn read_java_options(&mut self, options: &str) {
        if let Some(entry) = jaas::file_in(options) {
            self.entries.add(entry);
        }
    }

    fn insert_fallback(&mut self, key: &str, value: &str, variable: &str) {
        if self.entries.find(key).is_none() {
            self.insert(key, value, Origin::Fallback(variable.into()));
        }
    }

    /// Adds the settings in `KAFKA_*`. Unless one of them is a broker setting, the environment may
    /// be a developer's shell, so those that look like a client's are left alone.
    fn read_kafka_variables(&mut self, variables: &[(String, String)]) -> Result<()> {
        let mut settings = Vec::new();
        let mut refusals = Vec::new();
        for (name, value) in variables {
            match kafka_setting(name, value) {
                Ok(setting) => settings.extend(setting.map(|setting| (name, setting))),
                Err(refusal) => refusals.push(refusal),
            }
        }
        let is_for_a_broker = settings.iter().any(|(_, (key, _))| table::find(key).is_some());
        // Other software has a CLUSTER_ID too, so it counts only beside a broker's settings.
        if let Some((name, id)) = variables.iter().find(|(name, _)| name == "CLUSTER_ID")
            && is_for_a_broker
            && !id.is_empty()
        {
            self.insert(INITIAL_CLUSTER_ID, id, Origin::Environment(name.clone()));
        }
        // Bitnami's image asks clients of TLS for a certificate unless it is told not to.
        if variables.iter().any(|(name, _)| name == "KAFKA_CFG_LISTENERS") {
            self.insert_fallback("ssl.client.auth", "required", "KAFKA_TLS_CLIENT_AUTH");
        }
        for (name, value) in variables {
            if name == jaas::JAVA_OPTIONS {
                self.read_java_options(value);
            } else if name == BITNAMI_PASSWORD {
                self.insert_fallback("ssl.keystore.password", value, name);
                self.insert_fallback("ssl.truststore.password", value, name);
            }
        }
        for (name, (key, value)) in settings {
            let origin = Origin::Environment(name.clone());
            let is_for_a_client = CLIENT_KEYS.split_whitespace().any(|known| known == key)
                || matches!(classify(&key, &value), KeyClass::Unknown { meant: None });
            // Compose passes on an empty variable for one that the host has not set.
            if value.is_empty() && self.entries.given(&key).is_some_and(|old| !old.is_empty()) {
                let problem = "it is empty, and would cancel the setting of the same name; give it \
                               a value, or unset it";
                refusals.push(ConfigError::Syntax { origin, problem });
            } else if is_for_a_broker || !is_for_a_client {
                self.insert(&key, &value, origin);
            }
        }
        ConfigError::of_each(refusals).map_or(Ok(()), Err)
    }

    /// The Apache and Confluent images take the listeners' names and ports from the advertised
    /// ones, if only those are given. The interface stays the one that would have been used.
    fn listen_where_advertised(&mut self) {
        let origin = Origin::Environment(ADVERTISED.into());
        let advertised = self.entries.entry("advertised.listeners");
        let default = self.entries.entry("listeners");
        let has_listeners = !matches!(default.origin, Origin::Fallback(_) | Origin::Default);
        if has_listeners || advertised.origin != origin {
            return;
        }
        let split = |listener: &str| {
            let (name, endpoint) = listener.split_once("://")?;
            Some((name.to_owned(), endpoint.parse::<Endpoint>().ok()?))
        };
        let Some((_, Endpoint { host, .. })) = default.items().next().and_then(split) else {
            return;
        };
        let listeners = advertised.items().map(|listener| {
            let (name, Endpoint { port, .. }) = split(listener)?;
            Some(format!("{name}://{}", Endpoint { host: host.clone(), port }))
        });
        if let Some(listeners) = listeners.collect::<Option<Vec<_>>>() {
            self.insert("listeners", &listeners.join(","), origin);
        }
    }
}

/// The key and value that a variable of one of Kafka's images stands for. `None` if it is not a
/// setting.
fn kafka_setting(name: &str, value: &str) -> Result<Option<(String, String)>> {
    if let Some(rest) = name.strip_prefix(BITNAMI_PREFIX) {
        return Ok(Some((key_of(rest), value.into())));
    }
    let Some(rest) = name.strip_prefix(KAFKA_PREFIX) else { return Ok(None) };
    let in_secrets = format!("{SECRETS_DIR}/{value}");
    let listener = rest.strip_prefix("TLS_").and_then(|rest| rest.strip_suffix("_CLIENT_AUTH"));
    let (key, translated) = match (rest, listener) {
        ("LISTENERS", _) => ("listeners".into(), value),
        ("CLUSTER_ID" | "KRAFT_CLUSTER_ID", _) => (INITIAL_CLUSTER_ID.into(), value),
        ("SSL_KEYSTORE_FILENAME", _) => ("ssl.keystore.location".into(), &*in_secrets),
        ("SSL_TRUSTSTORE_FILENAME", _) => ("ssl.truststore.location".into(), &*in_secrets),
        ("SSL_KEYSTORE_CREDENTIALS" | "SSL_KEY_CREDENTIALS" | "SSL_TRUSTSTORE_CREDENTIALS", _) => (
            format!("sapwood.{}", key_of(rest).replace("credentials", "password.file")),
            &*in_secrets,
        ),
        ("TLS_TRUSTSTORE_FILE", _) => ("ssl.truststore.location".into(), value),
        ("TLS_CLIENT_AUTH", _) => ("ssl.client.auth".into(), value),
        (_, Some(name)) => {
            (format!("listener.name.{}.ssl.client.auth", name.to_lowercase()), value)
        }
        _ if starts_with_any(rest, "CLIENT_USERS CLIENT_PASSWORDS") => {
            let problem = "sapwood takes no users from this variable; add each with `sapwood user \
                           add`, and unset it";
            let refusal = ConfigError::Syntax { origin: Origin::Environment(name.into()), problem };
            return if value.is_empty() { Ok(None) } else { Err(refusal) };
        }
        _ if starts_with_any(rest, IMAGE_VARIABLES) => return Ok(None),
        _ => return Ok(Some((key_of(rest), value.into()))),
    };
    // The images' scripts take an empty one of these for one that is not set.
    Ok((!value.is_empty()).then(|| (key, translated.into())))
}

/// The key that a variable's name stands for. As in the images, `_` is a dot, `__` an underscore
/// and `___` a dash.
fn key_of(name: &str) -> String {
    name.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_")
}

/// The key for what follows `SAPWOOD_`: `LOG_DIRS` is `log.dirs`, and `SHARDS` is `sapwood.shards`.
fn our_key(name: &str) -> String {
    let key = key_of(name);
    let ours = format!("sapwood.{key}");
    if table::broker(&ours).is_some() { ours } else { key }
}

/// Whether Kubernetes or Docker made the variable to describe another service. For one named
/// `kafka-ssl` they include `KAFKA_SSL_SERVICE_HOST` and `KAFKA_SSL_PORT_9093_TCP_ADDR`.
fn is_service_link(name: &str, value: &str) -> bool {
    let words = Vec::from_iter(name.split('_'));
    let is_protocol = |word: &str| matches!(&*word.to_ascii_lowercase(), "tcp" | "udp" | "sctp");
    let is_address = value.split_once("://").is_some_and(|(scheme, _)| is_protocol(scheme));
    match words[..] {
        [.., "PORT"] if is_address => true,
        [_, "NAME"] | [_, "ENV", ..] => true,
        _ => (0..words.len()).any(|at| match words[at..] {
            ["SERVICE", "HOST"] | ["SERVICE", "PORT", ..] => true,
            ["PORT", _, protocol, ..] => is_protocol(protocol),
            _ => false,
        }),
    }
}
