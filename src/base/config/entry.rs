//! One setting as it was given, for code that checks it later and must say where it came from.

use std::fmt::Display;
use std::io;

use super::kind::list;
use super::{ConfigError, Origin, file_access, table};

#[derive(Clone)]
pub struct ConfigEntry {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

impl ConfigEntry {
    pub(super) fn new(key: &str, value: &str, origin: Origin) -> Self {
        Self { key: key.into(), value: value.into(), origin }
    }

    /// The entry for a broker setting that was not given. Its value is empty if it has no default.
    pub(super) fn default_for(key: &str) -> Self {
        let default = table::broker(key).and_then(|setting| setting.default);
        Self::new(key, default.unwrap_or_default(), Origin::Default)
    }

    /// Whether the key has the form `listener.name.NAME.SETTING`.
    pub(super) fn is_per_listener(&self) -> bool {
        table::split_listener_key(&self.key).is_some()
    }

    /// The items of a comma-separated value.
    pub fn items(&self) -> impl Iterator<Item = &str> {
        list(&self.value)
    }

    /// An error that reads `ORIGIN: key="value" PROBLEM`. A secret value is hidden.
    pub fn error(&self, problem: impl Into<String>) -> ConfigError {
        let Self { key, value, origin } = self.clone();
        // A private key that has been pasted where its path belongs is a secret too.
        let is_hidden = is_secret(&key) || value.contains("PRIVATE KEY");
        let value = if is_hidden { "[hidden]".into() } else { value };
        ConfigError::BadValue { origin, key, value, problem: problem.into() }
    }

    /// An error that says why the value is not valid.
    pub fn invalid(&self, why: impl Display) -> ConfigError {
        self.error(format!("is not valid: {why}"))
    }

    /// An error that says why the file that the value names cannot be read, and what to do.
    pub fn unreadable(&self, error: &io::Error) -> ConfigError {
        let remedy = file_access::remedy(self.value.as_ref(), error);
        self.error(format!("cannot be read: {error}; {remedy}"))
    }
}

/// Whether a setting's value is to be kept out of errors and DescribeConfigs.
pub fn is_secret(key: &str) -> bool {
    let endings = [
        ".password",
        ".jaas.config",
        ".keystore.key",
        ".key.pem",
        ".certificate.chain",
        ".certificates",
    ];
    endings.iter().any(|ending| key.ends_with(ending))
}
