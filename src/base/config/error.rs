//! What can be wrong with a configuration.

use std::io;
use std::path::PathBuf;

use super::Origin;

pub type Result<T, E = ConfigError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the settings file {path:?}: {error}")]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{origin}: {problem}")]
    Syntax { origin: Origin, problem: &'static str },
    #[error("{origin}: {key}={value:?} {problem}")]
    BadValue { origin: Origin, key: String, value: String, problem: String },
    /// A security setting that sapwood lacks. The value is left out, since it may be a secret.
    #[error(
        "{origin}: {key:?} cannot be honoured: sapwood has no plug-ins, Kerberos, OAuth, delegation \
         tokens or limits by address, and would leave open what it is meant to close. See docs/security.md, and remove it"
    )]
    Insecure { origin: Origin, key: String },
    #[error("{origin}: {problem}")]
    Unknown { origin: Origin, problem: String },
    #[error(
        "this machine has no certificate authorities; set ssl.truststore.location in --command-config"
    )]
    NoRoots,
    #[error("{0:?} has no log.dirs or node.id; give the server.properties that Kafka ran with")]
    NotServerProperties(PathBuf),
}

impl ConfigError {
    /// Whether the mistake is on the command line rather than in a file or the environment.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Unreadable { .. } | Self::NoRoots | Self::NotServerProperties(_) => false,
            Self::Syntax { origin, .. }
            | Self::BadValue { origin, .. }
            | Self::Insecure { origin, .. }
            | Self::Unknown { origin, .. } => matches!(origin, Origin::Flag(_)),
        }
    }
}
