//! The cryptography that TLS uses, and the versions and cipher suites that the settings leave of it.

use std::sync::{Arc, LazyLock};

use rustls::SupportedCipherSuite as Suite;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ConfigSide, WantsVerifier, WantsVersions};

use super::ecdsa;
use crate::base::config::{ConfigError, TlsConfig};

/// The ways of signing that are accepted, in certificates and in the handshake.
pub static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    let WebPkiSupportedAlgorithms { all, mapping } = provider().signature_verification_algorithms;
    let all = [all, &ecdsa::VERIFICATIONS].concat().leak();
    let schemes = mapping.iter().map(|(scheme, algorithms)| (*scheme, algorithms[0]));
    // TLS 1.3 takes only a scheme's first algorithm. In TLS 1.2 a scheme does not fix the curve.
    let mapping =
        schemes.chain([(ecdsa::SCHEME, ecdsa::VERIFICATIONS[0])]).map(|(scheme, first)| {
            let other_curves = all.iter().copied().filter(|other| {
                other.signature_alg_id() == first.signature_alg_id()
                    && other.public_key_alg_id() != first.public_key_alg_id()
            });
            (scheme, &*Vec::from_iter([first].into_iter().chain(other_curves)).leak())
        });
    WebPkiSupportedAlgorithms { mapping: Vec::from_iter(mapping).leak(), all }
});

#[expect(
    deprecated,
    reason = "it lacks only post-quantum key exchange, and builds far faster than AWS-LC"
)]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// `None` if the key is of a kind or a size that cannot be used.
pub fn signing_key(key: &PrivateKeyDer<'_>) -> Option<Arc<dyn SigningKey>> {
    let load = |key| provider().key_provider.load_private_key(key).ok();
    load(key.clone_key())
        .or_else(|| load(ecdsa::with_public_half(key)?))
        .or_else(|| ecdsa::p521_key(key))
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
