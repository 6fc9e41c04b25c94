//! A Kafka client's properties file, Java's or librdkafka's. Only what secures a connection is
//! read.

use std::path::Path;

use super::sasl::Protocol;
use super::unknown_keys::starts_with_any;
use super::values::ListenerValues;
use super::{
    ClientTls, Config, ConfigEntry, ConfigError, ConfigValues, Result, SaslMechanism, jaas,
};

/// The file that a command's `--command-config` names.
#[derive(Default)]
pub struct ClientConfig(ConfigValues);

/// What a client authenticates with.
#[derive(Clone)]
pub struct SaslCredentials {
    pub mechanism: SaslMechanism,
    pub user: String,
    pub password: String,
}

impl ClientConfig {
    /// Reads the file, and notes the JAAS file that `KAFKA_OPTS` names.
    pub fn read(path: &Path) -> Result<Self> {
        let mut config = Config::new();
        config.read_file(path)?;
        config.read_java_options(&std::env::var(jaas::JAVA_OPTIONS).unwrap_or_default());
        Ok(Self::from(config))
    }

    /// The settings of TLS and of SASL, each if `security.protocol` asks for it.
    pub fn security(&self) -> Result<(Option<ClientTls>, Option<SaslCredentials>)> {
        let Some(entry) = self.settings().find("security.protocol") else {
            // Kafka's tools would go ahead without TLS or SASL, and wait for ever.
            let stray = self.0.all().find(|entry| starts_with_any(&entry.key, "ssl. sasl."));
            let Some(ConfigEntry { origin, .. }) = stray.cloned() else { return Ok((None, None)) };
            let problem = "this needs a security.protocol, such as SASL_SSL";
            return Err(ConfigError::Syntax { origin, problem });
        };
        let unknown = || entry.invalid(format!("expected {}", Protocol::NAMES));
        let Protocol { has_tls, has_sasl } = Protocol::named(&entry.value).ok_or_else(unknown)?;
        let tls = has_tls.then(|| self.tls()).transpose()?;
        Ok((tls, has_sasl.then(|| self.login(&entry)).transpose()?))
    }

    /// The settings of TLS, whatever `security.protocol` says.
    pub fn tls(&self) -> Result<ClientTls> {
        ClientTls::resolve(self.settings())
    }

    /// `protocol` is the entry that asks for SASL. Errors about a missing setting name it.
    fn login(&self, protocol: &ConfigEntry) -> Result<SaslCredentials> {
        let find = |key| self.settings().find(key);
        let missing = || protocol.error("needs sasl.mechanism, such as SCRAM-SHA-512");
        let entry = find("sasl.mechanism").or(find("sasl.mechanisms")).ok_or_else(missing)?;
        let unknown = || entry.error(format!("cannot be used: {}", SaslMechanism::EXPECTED));
        let mechanism = SaslMechanism::from_name(&entry.value).ok_or_else(unknown)?;
        // As in Java, the JAAS file counts only if the properties give no login.
        let file = find(jaas::FILE).filter(|_| find("sasl.username").is_none());
        let mut options = match (find("sasl.jaas.config"), file) {
            (Some(entry), _) => jaas::options(&entry)?,
            (None, Some(file)) => {
                jaas::options_in_file(&file, &["KafkaClient"], mechanism.login_module())?
            }
            (None, None) => jaas::Options::new(),
        };
        let mut take = |option, key| options.remove(option).or(find(key).map(|entry| entry.value));
        match (take("username", "sasl.username"), take("password", "sasl.password")) {
            (Some(user), Some(password)) => Ok(SaslCredentials { mechanism, user, password }),
            _ => Err(protocol.error(format!(
                "needs a username and a password: in sasl.jaas.config, as sasl.username and \
                 sasl.password, or under {} in the KafkaClient section of a JAAS file",
                mechanism.login_module()
            ))),
        }
    }

    fn settings(&self) -> ListenerValues<'_> {
        self.0.for_listener("")
    }
}

impl From<Config> for ClientConfig {
    fn from(config: Config) -> Self {
        Self(config.unchecked())
    }
}
