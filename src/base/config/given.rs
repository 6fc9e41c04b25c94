//! One setting as it was given, for those who check it later and must say where it came from.

use super::kind::list;
use super::{ConfigError, Origin};

#[derive(Clone)]
pub struct Given {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

impl Given {
    pub fn items(&self) -> impl Iterator<Item = &str> {
        list(&self.value)
    }

    pub fn error(&self, problem: impl Into<String>) -> ConfigError {
        let Self { key, value, origin } = self.clone();
        // A key that has been pasted where its path belongs is as secret.
        let value = if is_secret(&key) || value.contains("PRIVATE KEY") {
            "[hidden]".into()
        } else {
            value
        };
        ConfigError::BadValue { origin, key, value, problem: problem.into() }
    }
}

/// Whether a setting's value is to be kept out of errors and DescribeConfigs.
pub fn is_secret(key: &str) -> bool {
    let endings =
        [".password", ".jaas.config", ".keystore.key", ".certificate.chain", ".certificates"];
    endings.iter().any(|it| key.ends_with(it))
}
