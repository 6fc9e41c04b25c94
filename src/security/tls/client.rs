//! TLS for sapwood's own commands.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::certificate::Role;
use super::identity::Identities;
use super::provider::builder;
use super::verifier::ServerVerifier;
use crate::base::config::{ClientTls, ConfigError, both};
use crate::security::{Stream, tls_error};

/// Makes TLS connections to brokers.
#[derive(Clone)]
pub struct Connector(TlsConnector);

impl Connector {
    pub fn load(config: &ClientTls) -> Result<Self, ConfigError> {
        let builder = builder(&config.tls, ClientConfig::builder_with_provider);
        let identities = config.identity.as_ref().map(|own| Identities::load(own, Role::Client));
        let (builder, (verifier, identities)) =
            both(builder, both(ServerVerifier::load(config), identities.transpose()))?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let tls = match identities {
            Some(identities) => builder.with_client_cert_resolver(Arc::new(identities)),
            None => builder.with_no_client_auth(),
        };
        Ok(Self(Arc::new(tls).into()))
    }

    /// An error's kind is `InvalidData` only if another attempt would fail in the same way. That
    /// goes for the stream's reads too.
    pub async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        let stream = self.0.connect(name, socket).await.map_err(tls_error::explain)?;
        Ok(Stream::Tls(Box::new(stream.into())))
    }
}
