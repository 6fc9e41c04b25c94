//! What rustls asks about the other side of a handshake, answered from a trust store.

use std::cell::Cell;
use std::io;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::certificate::{Certificate, Role};
use super::provider::ALGORITHMS;
use super::trust::Trust;
use crate::base::config::{ClientAuth, ClientTls, ConfigError};
use crate::security::principal::subject;

/// A stranger chooses the subject, so only this much of it goes into the log.
const MAX_SUBJECT_CHARS: usize = 256;

tokio::task_local! {
    /// The subject of the certificate that the handshake under way has refused. rustls forgets the
    /// certificate, and an error of our own would change the alert that the client gets.
    static REFUSED_SUBJECT: Cell<Option<String>>;
}

/// Runs the broker's side of a handshake. If that refuses the client's certificate, the error names
/// it, since behind a load balancer nothing else tells who the client is.
pub async fn naming_refused<T>(handshake: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let name = |error: io::Error| {
        let Some(subject) = REFUSED_SUBJECT.with(Cell::take) else { return error };
        let subject = String::from_iter(subject.chars().take(MAX_SUBJECT_CHARS));
        io::Error::new(error.kind(), format!("{error} (subject {subject:?})"))
    };
    REFUSED_SUBJECT.scope(Cell::default(), async { handshake.await.map_err(name) }).await
}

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
        self.trust.check(own, issuers, Role::Client, None, now).inspect_err(|_| {
            // There is no handshake when a new trust store is applied to open connections.
            let _ = REFUSED_SUBJECT.try_with(|refused| refused.set(subject(own)));
        })?;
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
