//! What the client needs to reach a cluster: its bootstrap brokers, and the TLS and SASL settings.

use std::path::Path;

use crate::base::config::{ClientConfig, ConfigError, Endpoint, SaslCredentials};
use crate::security::tls::Connector;

#[derive(Clone, Default)]
pub struct Cluster {
    /// The brokers that are asked first. A client needs at least one.
    pub bootstrap: Vec<Endpoint>,
    pub security: Security,
}

/// How connections are encrypted and authenticated. The default is plaintext with no login.
#[derive(Clone, Default)]
pub struct Security {
    pub(super) tls: Option<Connector>,
    pub(super) login: Option<SaslCredentials>,
}

impl Security {
    /// Reads the settings from a Kafka client's properties file.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let (tls, login) = ClientConfig::read(path)?.security()?;
        Ok(Self { tls: tls.as_ref().map(Connector::load).transpose()?, login })
    }
}
