//! The settings of logins and of the authorizer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::place::data_dir;
use super::sources::Scoped;
use super::{Config, ConfigError, Given, Origin, ServerTls, Values, jaas};

pub const METRICS_LISTENER: &str = "METRICS";
const TOKEN_FILE: &str = "sapwood.metrics.token.file";
/// In the data directory. The broker makes it if a token is needed and no file is set.
pub const OWN_TOKEN: &str = ".sapwood/metrics.token";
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
    pub metrics_access: MetricsAccess,
    pub metrics_token_file: Given,
}

/// When the routes that name topics and groups need a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricsAccess {
    Open,
    TokenBeyondLoopback,
    Token,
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
        has_guarded_listener: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Self, ConfigError> {
        let (metrics, millis) =
            (values.of_listener(METRICS_LISTENER), |key| Duration::from_millis(values.get(key)));
        let wish = metrics.given("sapwood.metrics.tls").filter(|it| it.value == "true");
        let authorizer = AuthorizerConfig::resolve(values, warnings)?;
        let is_guarded = authorizer.is_some() || has_guarded_listener;
        Ok(Self {
            authorizer,
            metrics_access: MetricsAccess::resolve(values, is_guarded)?,
            failure_delay: millis("connection.failed.authentication.delay.ms"),
            login_timeout: millis("sapwood.login.timeout.ms"),
            metrics_tls: ServerTls::resolve(metrics, wish, true)?,
            metrics_token_file: token_file(values)?,
        })
    }
}

impl Config {
    /// The file that has the token of a broker with these settings. The others are not checked.
    pub(crate) fn metrics_token_file(&self) -> Result<Given, ConfigError> {
        token_file(&self.unchecked())
    }
}

fn token_file(values: &Values) -> Result<Given, ConfigError> {
    let setting = values.setting(TOKEN_FILE);
    match values.given(TOKEN_FILE) {
        Some("") => Err(setting.error("names no file; give one, or remove the setting")),
        Some(_) => Ok(setting),
        None => {
            let (data_dir, _) = data_dir(values)?;
            Ok(Given { value: data_dir.join(OWN_TOKEN).to_string_lossy().into(), ..setting })
        }
    }
}

impl MetricsAccess {
    /// Unless the broker `is_guarded`, by a login or by ACLs, its clients can list the names anyway.
    fn resolve(values: &Values, is_guarded: bool) -> Result<Self, ConfigError> {
        const ACCESS: &str = "sapwood.metrics.access";
        let has_file = !matches!(values.origin(TOKEN_FILE), Origin::Default | Origin::Fallback(_));
        match values.given(ACCESS).unwrap_or(if has_file { "token" } else { "auto" }) {
            "open" if has_file => {
                Err(values.error(ACCESS, format!("contradicts {TOKEN_FILE}; remove one of them")))
            }
            "token" => Ok(Self::Token),
            "auto" if is_guarded => Ok(Self::TokenBeyondLoopback),
            _ => Ok(Self::Open),
        }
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
                if values.given(OPEN) == Some("false") {
                    let problem = format!(
                        "closes nothing without an authorizer; set {AUTHORIZER}={}, or remove it",
                        AUTHORIZERS[0]
                    );
                    return Err(values.error(OPEN, problem));
                }
                if !super_users.is_empty() {
                    warnings.push(format!(
                        "without {AUTHORIZER} everyone may do everything, not only {USERS}"
                    ));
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
