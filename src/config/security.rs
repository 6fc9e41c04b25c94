//! The settings of logins and of the authorizer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::sources::Scoped;
use super::{ConfigError, Given, ServerTls, Values, jaas};

pub const METRICS_LISTENER: &str = "METRICS";
const TOKEN_FILE: &str = "sapwood.metrics.token.file";
const AUTHORIZER: &str = "authorizer.class.name";
/// KRaft's and ZooKeeper's, which decide alike.
const AUTHORIZERS: [&str; 2] = [
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
}

/// A listener's, or a client's.
#[derive(Clone, Copy)]
pub(super) struct Protocol {
    pub has_tls: bool,
    pub has_sasl: bool,
}

#[derive(Clone)]
pub struct SecurityConfig {
    /// `None` if everyone may do everything.
    pub authorizer: Option<AuthorizerConfig>,
    pub failure_delay: Duration,
    pub login_timeout: Duration,
    pub metrics_tls: Option<ServerTls>,
    pub metrics_token_file: Option<Given>,
}

#[derive(Clone, Default)]
pub struct AuthorizerConfig {
    pub super_users: BTreeSet<String>,
    pub allows_without_acls: bool,
}

#[derive(Clone)]
pub struct SaslConfig {
    pub mechanisms: Vec<Mechanism>,
    /// PLAIN's users in the settings, beside those in the catalog.
    pub passwords: BTreeMap<String, String>,
    pub session: Option<Duration>,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// As requests number it.
    pub fn from_number(number: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|it| *it as i8 == number)
    }
}

impl Mechanism {
    pub(super) const EXPECTED: &str = "sapwood has only PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512";

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Hash::ALL
            .map(Self::Scram)
            .into_iter()
            .chain([Self::Plain])
            .find(|it| it.name().eq_ignore_ascii_case(name))
    }
}

impl Protocol {
    pub const NAMES: &str = "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";

    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_uppercase();
        let (has_sasl, transport) =
            name.strip_prefix("SASL_").map_or((false, &*name), |it| (true, it));
        ["PLAINTEXT", "SSL"]
            .contains(&transport)
            .then_some(Self { has_tls: transport == "SSL", has_sasl })
    }
}

impl SecurityConfig {
    pub(super) fn resolve(
        values: &Values,
        warnings: &mut Vec<String>,
    ) -> Result<Self, ConfigError> {
        let (metrics, millis) =
            (values.of_listener(METRICS_LISTENER), |key| Duration::from_millis(values.get(key)));
        let wish = metrics.given("sapwood.metrics.tls").filter(|it| it.value == "true");
        if values.given(TOKEN_FILE) == Some("") {
            return Err(values.error(TOKEN_FILE, "names no file; give one, or remove the setting"));
        }
        Ok(Self {
            authorizer: AuthorizerConfig::resolve(values, warnings)?,
            failure_delay: millis("connection.failed.authentication.delay.ms"),
            login_timeout: millis("sapwood.login.timeout.ms"),
            metrics_tls: ServerTls::resolve(metrics, wish, true)?,
            metrics_token_file: metrics.given(TOKEN_FILE),
        })
    }
}

impl AuthorizerConfig {
    fn resolve(values: &Values, warnings: &mut Vec<String>) -> Result<Option<Self>, ConfigError> {
        const USERS: &str = "super.users";
        const OPEN: &str = "allow.everyone.if.no.acl.found";
        // A certificate's name has commas in it.
        let users = values.given(USERS).unwrap_or_default().split(';').map(str::trim);
        let super_users = BTreeSet::from_iter(users.filter(|it| !it.is_empty()).map(String::from));
        if super_users
            .iter()
            .any(|it| !it.starts_with("User:") || it.replace(' ', "").contains(",User:"))
        {
            return Err(
                values.error(USERS, "is not valid: expected a list such as User:alice;User:bob")
            );
        }
        match values.given(AUTHORIZER).unwrap_or_default() {
            "" => {
                if !super_users.is_empty() || values.given(OPEN) == Some("false") {
                    warnings.push(format!("without {AUTHORIZER} everyone may do everything, whatever {USERS} and {OPEN} say"));
                }
                Ok(None)
            }
            class if AUTHORIZERS.contains(&class) => {
                Ok(Some(Self { super_users, allows_without_acls: values.get(OPEN) }))
            }
            _ => Err(values.error(
                AUTHORIZER,
                format!(
                    "cannot be honoured: sapwood runs no plug-ins. For ACLs, give {}",
                    AUTHORIZERS[0]
                ),
            )),
        }
    }
}

impl SaslConfig {
    pub(super) fn resolve(settings: Scoped<'_>) -> Result<Self, ConfigError> {
        let enabled = settings.or_default("sasl.enabled.mechanisms");
        let mechanisms = enabled
            .items()
            .map(Mechanism::named)
            .collect::<Option<Vec<_>>>()
            .filter(|it| !it.is_empty());
        let mechanisms = mechanisms
            .ok_or_else(|| enabled.error(format!("cannot be honoured: {}", Mechanism::EXPECTED)))?;
        let entry = settings.given("plain.sasl.jaas.config");
        if let Some(entry) = entry.as_ref().filter(|it| it.value.contains("${")) {
            return Err(entry.error("has a ${placeholder}, which would become the password: sapwood has no config.providers. Use `sapwood user add`"));
        }
        let options = entry.as_ref().map(jaas::options).transpose()?;
        let user =
            |(name, password): (String, _)| Some((name.strip_prefix("user_")?.into(), password));
        let session = settings.or_default("connections.max.reauth.ms").value.parse().ok();
        Ok(Self {
            mechanisms,
            passwords: options.into_iter().flatten().filter_map(user).collect(),
            session: session.filter(|it| *it > 0).map(Duration::from_millis),
        })
    }
}
