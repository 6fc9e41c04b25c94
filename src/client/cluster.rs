//! What the client needs to reach a cluster: its bootstrap brokers, the TLS and SASL settings, and
//! how long to keep trying.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::RetryPolicy;
use crate::base::config::{ClientConfig, ConfigError, Endpoint, SaslCredentials};
use crate::security::tls::Connector;

#[derive(Clone, Default)]
pub struct Cluster {
    /// The brokers that are asked first. A client needs at least one.
    pub bootstrap: Vec<Endpoint>,
    pub security: Security,
    pub retry: RetryPolicy,
    /// The brokers that Metadata last named. Clones share this, so a client that a command makes
    /// later does not depend on the bootstrap brokers either.
    learnt: Arc<Mutex<Vec<Endpoint>>>,
}

/// How connections are encrypted and authenticated. The default is plaintext with no login.
#[derive(Clone, Default)]
pub struct Security {
    pub(super) tls: Option<Connector>,
    pub(super) login: Option<SaslCredentials>,
}

impl Cluster {
    pub fn new(bootstrap: Vec<Endpoint>, security: Security, retry: RetryPolicy) -> Self {
        Self { bootstrap, security, retry, learnt: Arc::default() }
    }

    pub(super) fn learnt(&self) -> MutexGuard<'_, Vec<Endpoint>> {
        self.learnt.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Security {
    /// Reads the settings from a Kafka client's properties file.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let (tls, login) = ClientConfig::read(path)?.security()?;
        Ok(Self { tls: tls.as_ref().map(Connector::load).transpose()?, login })
    }
}
