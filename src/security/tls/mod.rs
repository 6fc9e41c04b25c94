//! From TLS settings to rustls's.

mod client;
mod hosts;
mod server;

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ConfigSide, RootCertStore, WantsVerifier, WantsVersions};

pub use self::client::Connector;
pub use self::server::{Acceptor, ClientChain, Renewing};
use super::pem;
use crate::base::config::{ConfigError, Identity, Pem, TlsConfig};

#[expect(
    deprecated,
    reason = "it lacks only post-quantum key exchange, and builds far faster than AWS-LC"
)]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn builder<Side: ConfigSide>(
    config: &TlsConfig,
    begin: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> Result<ConfigBuilder<Side, WantsVerifier>, ConfigError> {
    let mut provider = provider();
    if let Some(suites) = &config.suites {
        // Java's names for the suites of TLS 1.3 have no version in them.
        let name = |it: &rustls::SupportedCipherSuite| {
            format!("{:?}", it.suite()).replace("TLS13_", "TLS_")
        };
        let known = Vec::from_iter(provider.cipher_suites.iter().map(name)).join(", ");
        provider.cipher_suites.retain(|it| suites.items().any(|wanted| wanted == name(it)));
        if provider.cipher_suites.is_empty() {
            return Err(suites.error(format!("has none of {known}")));
        }
    }
    let is_enabled = |name| config.protocols.items().any(|it| it.eq_ignore_ascii_case(name));
    let versions = [("TLSv1.2", &TLS12), ("TLSv1.3", &TLS13)].into_iter();
    let versions = Vec::from_iter(versions.filter(|it| is_enabled(it.0)).map(|it| it.1));
    let problem = "needs TLSv1.2 or TLSv1.3, and ssl.cipher.suites a suite of that version";
    begin(provider.into())
        .with_protocol_versions(&versions)
        .map_err(|_| config.protocols.error(problem))
}

fn certified(Identity { key, chain }: &Identity) -> Result<CertifiedKey, ConfigError> {
    let certified = CertifiedKey::from_der(pem::certificates(chain)?, pem::key(key)?, &provider());
    certified.map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => chain
            .setting()
            .error("does not begin with the key's certificate; put that before its issuers'"),
        rustls::Error::InvalidCertificate(why) => {
            chain.setting().error(format!("is not usable: {why}. It must be X.509 version 3"))
        }
        _ => key
            .setting()
            .error("has no key that is RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519"),
    })
}

fn roots(source: &Pem) -> Result<RootCertStore, ConfigError> {
    let mut roots = RootCertStore::empty();
    for certificate in pem::certificates(source)? {
        roots
            .add(certificate)
            .map_err(|why| source.setting().error(format!("is not usable: {why}")))?;
    }
    Ok(roots)
}
