//! The broker's end of TLS, and the renewal of its certificates.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;

use super::hosts::Hosts;
use super::{builder, certified, roots};
use crate::base::config::{ConfigError, ServerTls};
use crate::base::metrics::Count;
use crate::security::{Names, Principal, Stream, pem};

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Acceptor {
    tls: TlsAcceptor,
    verifier: Arc<dyn ClientCertVerifier>,
    names: Arc<Names>,
    hosts: Arc<Hosts>,
    /// In seconds since 1970.
    expiry: u64,
}

/// The certificates that a client was let in with.
pub struct ClientChain {
    own: CertificateDer<'static>,
    issuers: Vec<CertificateDer<'static>>,
    verified_at: UnixTime,
    renewals: watch::Receiver<Acceptor>,
}

/// A listener's acceptor, which follows its files.
pub struct Renewing {
    config: Arc<ServerTls>,
    current: watch::Sender<Acceptor>,
    loaded_from: Vec<Option<String>>,
    /// Of the certificate in use, in seconds since 1970.
    pub expiry: Arc<Count>,
}

impl Acceptor {
    fn load(config: &ServerTls) -> Result<Self, ConfigError> {
        let (builder, key) = (
            builder(&config.tls, ServerConfig::builder_with_provider)?,
            certified(&config.identity)?,
        );
        let verifier = match &config.clients {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(clients) => {
                let provider = builder.crypto_provider().clone();
                let verifier = WebPkiClientVerifier::builder_with_provider(
                    roots(&clients.trust)?.into(),
                    provider,
                );
                let verifier =
                    if clients.is_required { verifier } else { verifier.allow_unauthenticated() };
                verifier
                    .build()
                    .map_err(|why| clients.trust.setting().error(format!("is not usable: {why}")))?
            }
        };
        let own = x509_cert::Certificate::from_der(&key.cert[0]).ok();
        let hosts = own.as_ref().map(Hosts::of).unwrap_or_default().into();
        let expiry = own
            .map_or(0, |it| it.tbs_certificate().validity().not_after.to_unix_duration().as_secs());
        let mut tls = builder
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        // A resumed session would skip the check of a client's certificate, which may have expired.
        (tls.session_storage, tls.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        let names = Names::parse(&config.names.value)
            .map_err(|why| config.names.error(format!("is not valid: {why}")))?;
        Ok(Self { tls: Arc::new(tls).into(), verifier, names: names.into(), hosts, expiry })
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        Ok(Stream::Tls(Box::new(self.tls.accept(socket).await?.into())))
    }

    /// Whom the client's certificate names, if it has shown one.
    pub fn principal(&self, stream: &Stream) -> Result<Principal, String> {
        let own = stream.certificates().first();
        own.map_or(Ok(Principal::anonymous()), |it| self.names.of_certificate(it))
    }

    /// The name to advertise in place of the address that the client has `reached`, if the
    /// certificate is not valid for that address.
    pub fn name_for(&self, reached: IpAddr, stream: &Stream) -> Option<String> {
        self.hosts.name_for(reached, stream.server_name())
    }
}

impl ClientChain {
    /// `renewals` has seen the acceptor that verified `stream`, and no later one.
    pub fn of(stream: &Stream, renewals: watch::Receiver<Acceptor>) -> Option<Self> {
        let (own, issuers) = stream.certificates().split_first()?;
        let verified_at = UnixTime::now();
        Some(Self { own: own.clone(), issuers: issuers.into(), verified_at, renewals })
    }

    /// Ends when the listener has a trust store that would have refused these. It goes by the time
    /// of the handshake, so that renewing the broker's own certificate closes no connection.
    pub async fn distrusted(mut self) {
        while self.renewals.changed().await.is_ok() {
            let verifier = self.renewals.borrow().verifier.clone();
            if verifier.verify_client_cert(&self.own, &self.issuers, self.verified_at).is_err() {
                return;
            }
        }
        std::future::pending().await
    }
}

impl Renewing {
    pub fn load(config: &ServerTls) -> Result<Self, ConfigError> {
        let (loaded_from, acceptor) = (texts(config), Acceptor::load(config)?);
        let expiry = Arc::<Count>::default();
        expiry.set(acceptor.expiry);
        let current = watch::Sender::new(acceptor);
        Ok(Self { config: config.clone().into(), current, loaded_from, expiry })
    }

    pub fn current(&self) -> Acceptor {
        self.current.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Acceptor> {
        self.current.subscribe()
    }

    /// Compares contents, since a file's time does not show that a link to it has moved.
    pub async fn follow_files(&self, listener: &str) {
        let mut last = self.loaded_from.clone();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let config = self.config.clone();
            let look = spawn_blocking(move || {
                let now = texts(&config);
                ((now != last).then(|| Acceptor::load(&config)), now)
            });
            let Ok((loaded, now)) = look.await else { return };
            last = now;
            match loaded {
                Some(Ok(acceptor)) => {
                    self.expiry.set(acceptor.expiry);
                    self.current.send_replace(acceptor);
                    tracing::info!("listener {listener} has reloaded its certificates");
                }
                Some(Err(error)) => {
                    tracing::warn!("listener {listener} keeps its old certificates: {error}")
                }
                None => {}
            }
        }
    }
}

fn texts(ServerTls { identity, clients, .. }: &ServerTls) -> Vec<Option<String>> {
    let sources =
        [&identity.key, &identity.chain].into_iter().chain(clients.as_ref().map(|it| &it.trust));
    sources.map(|it| pem::text(it).ok()).collect()
}
