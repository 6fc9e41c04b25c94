//! A Kafka client's properties file, Java's or librdkafka's. Only what secures a connection is read.

use std::path::Path;

use super::security::Protocol;
use super::sources::Scoped;
use super::{ClientTls, Config, ConfigError, Given, Mechanism, Values, jaas};

#[derive(Default)]
pub struct ClientConfig(Values);

#[derive(Clone)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: String,
}

impl ClientConfig {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let mut config = Config::new();
        config.read_file(path).map(|()| Self::from(config))
    }

    /// TLS and a login, as far as `security.protocol` asks for them.
    pub fn security(&self) -> Result<(Option<ClientTls>, Option<Login>), ConfigError> {
        let Some(wish) = self.settings().given("security.protocol") else {
            // Kafka's tools would go ahead without, and wait for ever.
            return match self
                .0
                .all()
                .find(|it| it.key.starts_with("ssl.") || it.key.starts_with("sasl."))
            {
                Some(it) => Err(ConfigError::Syntax {
                    origin: it.origin.clone(),
                    problem: "this needs a security.protocol, such as SASL_SSL",
                }),
                None => Ok((None, None)),
            };
        };
        let unknown = || wish.error(format!("is not valid: expected {}", Protocol::NAMES));
        let Protocol { has_tls, has_sasl } = Protocol::named(&wish.value).ok_or_else(unknown)?;
        Ok((
            has_tls.then(|| self.tls()).transpose()?,
            has_sasl.then(|| self.login(&wish)).transpose()?,
        ))
    }

    pub fn tls(&self) -> Result<ClientTls, ConfigError> {
        ClientTls::resolve(self.settings())
    }

    fn login(&self, wish: &Given) -> Result<Login, ConfigError> {
        let given = |key| self.settings().given(key);
        let named = given("sasl.mechanism").or(given("sasl.mechanisms"));
        let named =
            named.ok_or_else(|| wish.error("needs sasl.mechanism, such as SCRAM-SHA-512"))?;
        let mechanism = Mechanism::named(&named.value);
        let mechanism = mechanism
            .ok_or_else(|| named.error(format!("cannot be used: {}", Mechanism::EXPECTED)))?;
        let mut options =
            given("sasl.jaas.config").map(|it| jaas::options(&it)).transpose()?.unwrap_or_default();
        let mut find = |option, key| options.remove(option).or(given(key).map(|it| it.value));
        match (find("username", "sasl.username"), find("password", "sasl.password")) {
            (Some(user), Some(password)) => Ok(Login { mechanism, user, password }),
            _ => Err(wish.error("needs a username and a password, in sasl.jaas.config or as sasl.username and sasl.password")),
        }
    }

    fn settings(&self) -> Scoped<'_> {
        self.0.of_listener("")
    }
}

impl From<Config> for ClientConfig {
    fn from(config: Config) -> Self {
        Self(config.unchecked())
    }
}
