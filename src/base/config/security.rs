//! The security settings that are not those of one listener: the authorizer, the limits on
//! authentication, and access to HTTP.

use std::collections::BTreeSet;
use std::time::Duration;

use super::data_dir::data_dir;
use super::{Config, ConfigEntry, ConfigValues, Origin, Result, Review, ServerTls};

/// The name under which the HTTP listener takes `listener.name.NAME.` settings.
pub const METRICS_LISTENER: &str = "METRICS";
const TOKEN_FILE: &str = "sapwood.metrics.token.file";
/// The token's path in the data directory, if no other is set. The broker makes this file when it
/// needs a token.
pub const DEFAULT_TOKEN_FILE: &str = ".sapwood/metrics.token";
const AUTHORIZER: &str = "authorizer.class.name";
/// The classes of KRaft's authorizer and of ZooKeeper's, which decide alike.
const STANDARD: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const ZOOKEEPERS: &str = "kafka.security.authorizer.AclAuthorizer";

#[derive(Clone)]
pub struct SecurityConfig {
    /// `None` if everyone may do everything.
    pub authorizer: Option<AuthorizerConfig>,
    /// How long the answer to a failed authentication is held back.
    pub failure_delay: Duration,
    /// How long a connection has to finish its TLS and SASL handshakes.
    pub login_timeout: Duration,
    pub metrics_tls: Option<ServerTls>,
    pub metrics_access: MetricsAccess,
    pub metrics_token_file: ConfigEntry,
}

/// When the HTTP routes that name topics and groups need a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricsAccess {
    Open,
    TokenBeyondLoopback,
    Token,
}

#[derive(Clone, Default)]
pub struct AuthorizerConfig {
    pub super_users: BTreeSet<String>,
    /// Whether a resource that no ACL covers is open to everyone.
    pub allows_without_acls: bool,
}

impl SecurityConfig {
    /// `authenticates` says that some listener admits only clients that prove who they are.
    pub(super) fn resolve(values: &ConfigValues, authenticates: bool, review: &mut Review) -> Self {
        let metrics = values.for_listener(METRICS_LISTENER);
        let enables_tls = metrics.find("sapwood.metrics.tls").filter(|entry| entry.value == "true");
        let authorizer = AuthorizerConfig::resolve(values, review);
        let is_restricted = authorizer.is_some() || authenticates;
        let access = review.keep(MetricsAccess::resolve(values, is_restricted));
        let token_file = review.keep(token_file(values));
        Self {
            authorizer,
            metrics_access: access.unwrap_or(MetricsAccess::Token),
            failure_delay: values.millis("connection.failed.authentication.delay.ms"),
            login_timeout: values.millis("sapwood.login.timeout.ms"),
            metrics_tls: ServerTls::resolve(metrics, enables_tls, true, review),
            metrics_token_file: token_file.unwrap_or_else(|| ConfigEntry::default_for(TOKEN_FILE)),
        }
    }
}

impl Config {
    /// The token file of a broker with these settings. The other settings are not checked.
    pub(crate) fn metrics_token_file(&self) -> Result<ConfigEntry> {
        token_file(&self.unchecked())
    }
}

fn token_file(values: &ConfigValues) -> Result<ConfigEntry> {
    let entry = values.entry(TOKEN_FILE);
    match values.given(TOKEN_FILE) {
        Some("") => Err(entry.error("names no file; give one, or remove the setting")),
        Some(_) => Ok(entry),
        None => {
            let (data_dir, _) = data_dir(values)?;
            let value = data_dir.join(DEFAULT_TOKEN_FILE).to_string_lossy().into();
            Ok(ConfigEntry { value, ..entry })
        }
    }
}

impl MetricsAccess {
    /// Unless the broker `is_restricted`, by authentication or by ACLs, its clients can list the
    /// names anyway.
    fn resolve(values: &ConfigValues, is_restricted: bool) -> Result<Self> {
        const ACCESS: &str = "sapwood.metrics.access";
        let has_file = !matches!(values.origin(TOKEN_FILE), Origin::Default | Origin::Fallback(_));
        match values.given(ACCESS).unwrap_or(if has_file { "token" } else { "auto" }) {
            "open" if has_file => {
                Err(values.error(ACCESS, format!("contradicts {TOKEN_FILE}; remove one of them")))
            }
            "token" => Ok(Self::Token),
            "auto" if is_restricted => Ok(Self::TokenBeyondLoopback),
            _ => Ok(Self::Open),
        }
    }
}

impl AuthorizerConfig {
    fn resolve(values: &ConfigValues, review: &mut Review) -> Option<Self> {
        const USERS: &str = "super.users";
        const OPEN: &str = "allow.everyone.if.no.acl.found";
        // They are separated by semicolons, since a certificate's subject has commas in it.
        let users = values.given(USERS).unwrap_or_default().split(';').map(str::trim);
        let super_users: BTreeSet<_> =
            users.filter(|user| !user.is_empty()).map(String::from).collect();
        let is_one =
            |user: &String| user.starts_with("User:") && !user.replace(' ', "").contains(",User:");
        if !super_users.iter().all(is_one) {
            let expected = "expected a list such as User:alice;User:bob";
            review.refuse(values.entry(USERS).invalid(expected));
        }
        let class = values.given(AUTHORIZER).unwrap_or_default();
        if class == STANDARD || class == ZOOKEEPERS {
            return Some(Self { super_users, allows_without_acls: values.get(OPEN) });
        }
        if !class.is_empty() {
            let problem = "cannot be honoured: sapwood runs no plug-ins";
            review
                .refuse(values.error(AUTHORIZER, format!("{problem}. For ACLs, give {STANDARD}")));
        } else if values.given(OPEN) == Some("false") {
            let remedy = format!("set {AUTHORIZER}={STANDARD}, or remove it");
            let problem = format!("closes nothing without an authorizer; {remedy}");
            review.refuse(values.error(OPEN, problem));
        } else if !super_users.is_empty() {
            review
                .warn(format!("without {AUTHORIZER} everyone may do everything, not only {USERS}"));
        }
        None
    }
}
