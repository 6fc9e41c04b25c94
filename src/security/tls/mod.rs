//! TLS, by rustls. This file has what the broker and the commands share: turning settings into
//! rustls's configuration, with errors that name the setting at fault.

mod client;
mod hosts;
mod server;

use std::fmt::Display;
use std::sync::Arc;

use rustls::SupportedCipherSuite as Suite;
use rustls::crypto::{CryptoProvider, ring};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ConfigSide, Error, RootCertStore, WantsVerifier, WantsVersions};

pub use self::client::Connector;
pub use self::server::{Acceptor, ClientChain, ReloadingAcceptor};
use super::pem;
use crate::base::config::{ConfigError, PemSource, TlsConfig, TlsIdentity};

#[expect(
    deprecated,
    reason = "it lacks only post-quantum key exchange, and builds far faster than AWS-LC"
)]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Begins a client's or a server's configuration, with the versions and suites that `config`
/// allows.
fn builder<Side: ConfigSide>(
    config: &TlsConfig,
    begin: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> Result<ConfigBuilder<Side, WantsVerifier>, ConfigError> {
    let mut provider = provider();
    if let Some(suites) = &config.suites {
        // Java's names for the suites of TLS 1.3 have no version in them.
        let name = |suite: &Suite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
        let known = Vec::from_iter(provider.cipher_suites.iter().map(name)).join(", ");
        provider.cipher_suites.retain(|suite| suites.items().any(|wanted| wanted == name(suite)));
        if provider.cipher_suites.is_empty() {
            return Err(suites.error(format!("has none of {known}")));
        }
    }
    let is_enabled = |name| config.protocols.items().any(|item| item.eq_ignore_ascii_case(name));
    let mut versions = Vec::from_iter(is_enabled("TLSv1.2").then_some(&TLS12));
    versions.extend(is_enabled("TLSv1.3").then_some(&TLS13));
    let problem = "needs TLSv1.2 or TLSv1.3, and ssl.cipher.suites a suite of that version";
    let builder = begin(provider.into()).with_protocol_versions(&versions);
    builder.map_err(|_| config.protocols.error(problem))
}

/// Loads a key and its certificates, and checks that they belong together.
fn certified(TlsIdentity { key, chain }: &TlsIdentity) -> Result<CertifiedKey, ConfigError> {
    const WRONG_ORDER: &str =
        "does not begin with the key's certificate; put that before its issuers'";
    const BAD_KEY: &str = "has no key that is RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519";
    let certified = CertifiedKey::from_der(pem::certificates(chain)?, pem::key(key)?, &provider());
    certified.map_err(|error| match error {
        Error::InconsistentKeys(_) => chain.setting().error(WRONG_ORDER),
        Error::InvalidCertificate(why) => {
            unusable(chain, format!("{why}. It must be X.509 version 3"))
        }
        _ => key.setting().error(BAD_KEY),
    })
}

/// Loads the certificate authorities in `source`.
fn roots(source: &PemSource) -> Result<RootCertStore, ConfigError> {
    let mut roots = RootCertStore::empty();
    for certificate in pem::certificates(source)? {
        roots.add(certificate).map_err(|why| unusable(source, why))?;
    }
    Ok(roots)
}

fn unusable(source: &PemSource, why: impl Display) -> ConfigError {
    source.setting().error(format!("is not usable: {why}"))
}
