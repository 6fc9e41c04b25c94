//! Where a cluster is, and how to get in.

use std::path::Path;

use crate::base::config::{ClientConfig, ConfigError, Endpoint, Login};
use crate::security::tls::Connector;

#[derive(Clone, Default)]
pub struct Cluster {
    pub bootstrap: Vec<Endpoint>,
    pub security: Security,
}

#[derive(Clone, Default)]
pub struct Security {
    pub(super) tls: Option<Connector>,
    pub(super) login: Option<Login>,
}

impl Security {
    /// From a Kafka client's properties file.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let (tls, login) = ClientConfig::read(path)?.security()?;
        Ok(Self { tls: tls.as_ref().map(Connector::load).transpose()?, login })
    }
}
