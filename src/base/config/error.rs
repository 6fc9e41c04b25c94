//! What can be wrong with a configuration.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Origin, file_access};

pub type Result<T, E = ConfigError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(
        "cannot read the settings file {path:?}: {error}; {}",
        file_access::remedy(path, error)
    )]
    Unreadable { path: PathBuf, error: Arc<io::Error> },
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
    #[error(
        "the limit of {limit} open files leaves none for clients, since a broker with sapwood.shards={shards} \
         keeps {kept}. Raise it with ulimit -Hn, LimitNOFILE in systemd or --ulimit nofile, or lower \
         sapwood.shards"
    )]
    FewDescriptors { limit: usize, shards: usize, kept: usize },
    /// Two or more of the others, which are displayed one to a line.
    #[error("{}", Vec::from_iter(.0.iter().map(ToString::to_string)).join("\n"))]
    Several(Vec<ConfigError>),
}

impl ConfigError {
    /// One error that has each of `errors` once, or `None` if there are none.
    pub fn of_each(errors: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut errors = Vec::from_iter(errors.into_iter().flat_map(Self::into_each));
        let mut seen = HashSet::new();
        errors.retain(|error| seen.insert(error.to_string()));
        if errors.len() > 1 { Some(Self::Several(errors)) } else { errors.pop() }
    }

    /// The single errors that this one is made of.
    pub fn into_each(self) -> Vec<Self> {
        match self {
            Self::Several(errors) => errors,
            error => vec![error],
        }
    }

    /// Where the mistake is, if it is in one entry.
    pub fn origin(&self) -> Option<&Origin> {
        match self {
            Self::Syntax { origin, .. }
            | Self::BadValue { origin, .. }
            | Self::Insecure { origin, .. }
            | Self::Unknown { origin, .. } => Some(origin),
            _ => None,
        }
    }

    /// Whether there is a mistake on the command line, and not only in a file or the environment.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Several(errors) => errors.iter().any(Self::is_usage),
            error => matches!(error.origin(), Some(Origin::Flag(_))),
        }
    }
}

/// The outcomes of two independent checks. If both have failed, the error has both causes.
pub fn both<A, B>(first: Result<A>, second: Result<B>) -> Result<(A, B)> {
    match (first, second) {
        (Ok(first), Ok(second)) => Ok((first, second)),
        (first, second) => {
            let errors = first.err().into_iter().chain(second.err());
            Err(ConfigError::of_each(errors).expect("one of them has failed"))
        }
    }
}
