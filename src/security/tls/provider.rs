//! The cryptography that TLS uses, and the versions and cipher suites that the settings leave of it.

use std::sync::{Arc, LazyLock};

use rustls::SupportedCipherSuite as Suite;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring};
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ConfigSide, WantsVerifier, WantsVersions};

use crate::base::config::{ConfigError, TlsConfig};

/// The ways of signing that are accepted, in certificates and in the handshake.
pub static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| provider().signature_verification_algorithms);

#[expect(
    deprecated,
    reason = "it lacks only post-quantum key exchange, and builds far faster than AWS-LC"
)]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Begins a client's or a server's configuration, with the versions and suites that `config`
/// allows.
pub fn builder<Side: ConfigSide>(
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
