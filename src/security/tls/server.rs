//! The broker's side of TLS, and reloading its certificates when their files change.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::certificate::Role;
use super::identity::Identities;
use super::provider::builder;
use super::verifier::{ClientVerifier, naming_refused};
use crate::base::config::{ConfigError, ServerTls, both};
use crate::base::metrics::Count;
use crate::security::{Principal, PrincipalMapper, Stream, secret, tls_error};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Accepts TLS connections with one version of a listener's key, certificates and trust store.
#[derive(Clone)]
pub struct Acceptor {
    tls: TlsAcceptor,
    verifier: Arc<dyn ClientCertVerifier>,
    mapper: Arc<PrincipalMapper>,
    identities: Arc<Identities>,
    /// When the broker's certificate expires, in seconds since 1970.
    expiry: u64,
}

/// The certificates that a client was admitted with, kept to check them against a later trust
/// store.
pub struct ClientChain {
    own: CertificateDer<'static>,
    issuers: Vec<CertificateDer<'static>>,
    verified_at: UnixTime,
    reloads: watch::Receiver<Acceptor>,
}

/// A listener's acceptor, which is replaced when its files change.
pub struct ReloadingAcceptor {
    config: Arc<ServerTls>,
    current: watch::Sender<Acceptor>,
    /// The contents of the files at start-up.
    loaded_from: Vec<Option<Vec<u8>>>,
    /// The metric of when the certificate in use expires, in seconds since 1970.
    pub expiry: Arc<Count>,
    /// Makes `watch_files` reload at once, whether or not a file has changed.
    pub reload_requested: Arc<Notify>,
}

impl Acceptor {
    fn load(config: &ServerTls) -> Result<Self, ConfigError> {
        let builder = builder(&config.tls, ServerConfig::builder_with_provider);
        let identities = Identities::load(&config.identity, Role::Server).map(Arc::new);
        let verifier = config.client_auth.as_ref().map(ClientVerifier::load).transpose();
        let rules = &config.principal_rules;
        let mapper = PrincipalMapper::parse(&rules.value).map_err(|why| rules.invalid(why));
        let ((builder, identities), (verifier, mapper)) =
            both(both(builder, identities), both(verifier, mapper))?;
        let verifier = match verifier {
            Some(verifier) => Arc::new(verifier),
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let expiry = identities.for_host(None).certificate.expiry();
        let mut tls = builder
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(identities.clone());
        // A resumed session would skip the check of a client's certificate, which may have expired.
        tls.session_storage = Arc::new(NoServerSessionStorage {});
        tls.send_tls13_tickets = 0;
        Ok(Self { tls: Arc::new(tls).into(), verifier, mapper: mapper.into(), identities, expiry })
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let handshake = async { self.tls.accept(socket).await.map_err(tls_error::explain) };
        let stream = naming_refused(handshake).await?;
        Ok(Stream::Tls(Box::new(stream.into())))
    }

    /// The principal that the client's certificate maps to. It is anonymous if the client has shown
    /// none.
    pub fn principal(&self, stream: &Stream) -> Result<Principal, String> {
        let own = stream.certificates().first();
        own.map_or(Ok(Principal::anonymous()), |own| self.mapper.of_certificate(own))
    }

    /// The name to advertise in place of the address that the client has `reached`, if the
    /// certificate is not valid for that address.
    pub fn name_for(&self, reached: IpAddr, stream: &Stream) -> Option<String> {
        let asked = stream.server_name();
        self.identities.for_host(asked).hosts.name_for(reached, asked)
    }
}

impl ClientChain {
    /// `None` if the client has shown no certificate. `reloads` must have seen the acceptor that
    /// verified `stream`, and no later one.
    pub fn of(stream: &Stream, reloads: watch::Receiver<Acceptor>) -> Option<Self> {
        let (own, issuers) = stream.certificates().split_first()?;
        let verified_at = UnixTime::now();
        Some(Self { own: own.clone(), issuers: issuers.into(), verified_at, reloads })
    }

    /// Completes when the listener loads a trust store that would have refused these certificates.
    /// It goes by the time of the handshake, so that renewing the broker's own certificate closes
    /// no connection.
    pub async fn distrusted(mut self) {
        while self.reloads.changed().await.is_ok() {
            let verifier = self.reloads.borrow().verifier.clone();
            if verifier.verify_client_cert(&self.own, &self.issuers, self.verified_at).is_err() {
                return;
            }
        }
        std::future::pending().await
    }
}

impl ReloadingAcceptor {
    pub fn load(config: &ServerTls) -> Result<Self, ConfigError> {
        // The contents are read first, so that a change in between is noticed.
        let loaded_from = contents(config);
        let acceptor = Acceptor::load(config)?;
        let expiry = Arc::<Count>::default();
        expiry.set(acceptor.expiry);
        let current = watch::Sender::new(acceptor);
        let reload_requested = Arc::default();
        Ok(Self { config: config.clone().into(), current, loaded_from, expiry, reload_requested })
    }

    pub fn current(&self) -> Acceptor {
        self.current.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Acceptor> {
        self.current.subscribe()
    }

    /// Polls the files, and reloads them when they change. If the new ones are unusable, the old
    /// stay in use. It compares contents, since a file's time does not show that a link to it has
    /// moved.
    pub async fn watch_files(&self, listener: &str) {
        let mut last = self.loaded_from.clone();
        loop {
            let is_requested =
                timeout(POLL_INTERVAL, self.reload_requested.notified()).await.is_ok();
            let config = self.config.clone();
            let poll = spawn_blocking(move || {
                let now = contents(&config);
                ((is_requested || now != last).then(|| Acceptor::load(&config)), now)
            });
            let Ok((loaded, now)) = poll.await else { return };
            last = now;
            let Some(loaded) = loaded else { continue };
            match loaded {
                Ok(acceptor) => {
                    self.expiry.set(acceptor.expiry);
                    self.current.send_replace(acceptor);
                    tracing::info!("listener {listener} has reloaded its certificates");
                }
                Err(why) => tracing::warn!("listener {listener} keeps its old certificates: {why}"),
            }
        }
    }
}

/// The contents of the stores and of their passwords. One that cannot be read is `None`.
fn contents(config: &ServerTls) -> Vec<Option<Vec<u8>>> {
    config.sources().map(|source| secret::read(source).ok()).collect()
}
