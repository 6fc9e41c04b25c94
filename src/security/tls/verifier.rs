//! What rustls asks about the other side of a handshake, answered from a trust store.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::certificate::{Certificate, Role};
use super::provider::ALGORITHMS;
use super::trust::Trust;
use crate::base::config::{ClientAuth, ClientTls, ConfigError};

/// The broker's check of its clients.
#[derive(Debug)]
pub struct ClientVerifier {
    trust: Trust,
    issuers: Vec<DistinguishedName>,
    is_required: bool,
}

/// A command's check of a broker.
#[derive(Debug)]
pub struct ServerVerifier {
    trust: Trust,
    checks_host_name: bool,
}

/// Defines the methods that both of rustls's traits have, which check that the peer holds its
/// certificate's key.
macro_rules! verify_handshake_signatures {
    ($($method:ident),*) => {
        $(fn $method(
            &self,
            message: &[u8],
            own: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            $method(message, &Certificate::parse(own)?.for_its_key()?, signed, &ALGORITHMS)
        })*

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            ALGORITHMS.supported_schemes()
        }
    };
}

impl ClientVerifier {
    pub fn load(config: &ClientAuth) -> Result<Self, ConfigError> {
        let trust = Trust::load(&config.trust)?;
        Ok(Self { issuers: trust.issuers(), trust, is_required: config.is_required })
    }
}

impl ServerVerifier {
    pub fn load(config: &ClientTls) -> Result<Self, ConfigError> {
        Ok(Self {
            trust: config.trust.as_ref().map_or_else(Trust::of_system, Trust::load)?,
            checks_host_name: config.checks_host_name,
        })
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.trust.check(own, issuers, Role::Client, None, now)?;
        Ok(ClientCertVerified::assertion())
    }

    verify_handshake_signatures!(verify_tls12_signature, verify_tls13_signature);
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.trust.check(own, issuers, Role::Server, self.checks_host_name.then_some(host), now)?;
        Ok(ServerCertVerified::assertion())
    }

    verify_handshake_signatures!(verify_tls12_signature, verify_tls13_signature);
}
