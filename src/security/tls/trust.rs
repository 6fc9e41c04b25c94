//! Whether a peer's certificate is trusted. The rules are those of Java's trust manager:
//!
//! 1. The certificate must be valid now, and allow its use by a client or by a server.
//! 2. It is trusted if the trust store holds that very certificate.
//! 3. Otherwise a chain of authorities must lead from it to one in the trust store.
//!
//! They are stricter than Java's in two ways. Java lets a certificate in the trust store outlive
//! its dates, and lets any of version 1 there issue others.
//!
//! webpki finds and checks the chain. It was made for the web, where no peer's certificate is of
//! version 1 or an authority's, so it is given the peer's [restated](Certificate::restated).

use std::collections::{BTreeSet, HashSet};

use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
    TrustAnchor, UnixTime,
};
use rustls::{CertificateError, DistinguishedName};
use webpki::{EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter, VerifiedPath};

use super::certificate::{Certificate, Restated, Role};
use crate::base::config::{ConfigError, Store};
use crate::security::keystore;
use crate::security::tls_error::refusal;

/// Java refuses a handshake message of over 32 KiB, so a longer list of issuers is not sent.
const MAX_ISSUERS_BYTES: usize = 30 << 10;

/// The certificates of a trust store.
#[derive(Debug, Default)]
pub struct Trust {
    certificates: HashSet<CertificateDer<'static>>,
    /// Those of them that may issue others.
    authorities: Vec<TrustAnchor<'static>>,
    /// The authorities' names, and those of the other certificates' issuers.
    issuers: BTreeSet<Vec<u8>>,
}

impl Trust {
    pub fn load(store: &Store) -> Result<Self, ConfigError> {
        let mut trust = Self::default();
        for der in keystore::trusted(store)? {
            let damaged = || store.setting().error("has a damaged certificate; copy it again");
            trust.add(der).ok_or_else(damaged)?;
        }
        Ok(trust)
    }

    /// The authorities that this machine trusts.
    pub fn of_system() -> Result<Self, ConfigError> {
        let mut trust = Self::default();
        let found = rustls_native_certs::load_native_certs().certs;
        let usable = found.into_iter().filter_map(|der| trust.add(der)).count();
        if usable == 0 { Err(ConfigError::NoRoots) } else { Ok(trust) }
    }

    /// `None` if the certificate cannot be read.
    fn add(&mut self, der: CertificateDer<'static>) -> Option<()> {
        let certificate = Certificate::parse(&der).ok()?;
        if certificate.is_authority() {
            self.authorities.push(webpki::anchor_from_trusted_cert(&der).ok()?.to_owned());
            self.issuers.insert(certificate.subject().into());
        } else {
            self.issuers.insert(certificate.issuer().into());
        }
        self.certificates.insert(der);
        Some(())
    }

    /// The issuers to name when asking for a certificate. Java shows only one that has an issuer
    /// in the list, or any if the list is empty.
    pub fn issuers(&self) -> Vec<DistinguishedName> {
        let names = self.issuers.iter().map(|name| DistinguishedName::in_sequence(name));
        let names = Vec::from_iter(names);
        let bytes: usize = names.iter().map(|name| size_of::<u16>() + name.as_ref().len()).sum();
        if bytes <= MAX_ISSUERS_BYTES { names } else { Vec::new() }
    }

    /// Checks a peer's `own` certificate. `issuers` are the others that it has sent, in any order.
    pub fn check(
        &self,
        own: &Certificate,
        issuers: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> Result<(), CertificateError> {
        own.check_validity(now)?;
        own.check_usage(role)?;
        if self.certificates.contains(own.der()) {
            return Ok(());
        }
        let restated = own.restated()?;
        let algorithms = algorithms.iter().map(|&real| AsSigned { real, restated: &restated });
        let algorithms = Vec::from_iter(algorithms);
        let algorithms = Vec::from_iter(algorithms.iter().map(|algorithm| algorithm as _));
        let peer = EndEntityCert::try_from(&restated.der).map_err(translate)?;
        let chain = peer.verify_for_usage(
            &algorithms,
            &self.authorities,
            issuers,
            now,
            AnyUsage,
            None,
            Some(&check_issuers),
        );
        chain.map(drop).map_err(translate)
    }
}

/// webpki does not look at whether an intermediate authority's key may sign certificates.
fn check_issuers(chain: &VerifiedPath<'_>) -> Result<(), webpki::Error> {
    let is_authority = |der: &[u8]| Certificate::parse(der).is_ok_and(|found| found.is_authority());
    if chain.intermediate_certificates().all(|issuer| is_authority(&issuer.der())) {
        Ok(())
    } else {
        Err(webpki::Error::EndEntityUsedAsCa)
    }
}

/// Where webpki would verify the signature of a restated certificate, this verifies that of the
/// real one. The restated one is no authority, so it can be nowhere else in a chain.
#[derive(Debug)]
struct AsSigned<'a> {
    real: &'a dyn SignatureVerificationAlgorithm,
    restated: &'a Restated,
}

impl SignatureVerificationAlgorithm for AsSigned<'_> {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let Restated { body, signed_body, .. } = self.restated;
        let message = if message == body { signed_body } else { message };
        self.real.verify_signature(public_key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.real.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.real.signature_alg_id()
    }
}

/// Java heeds the extended key usage only of the peer's own certificate, which has been checked.
struct AnyUsage;

impl ExtendedKeyUsageValidator for AnyUsage {
    fn validate(&self, mut usages: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        usages.try_for_each(|usage| usage.map(drop))
    }
}

fn translate(error: webpki::Error) -> CertificateError {
    use webpki::Error;
    match error {
        Error::CertExpired { time, not_after } => {
            CertificateError::ExpiredContext { time, not_after }
        }
        Error::CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        // An issuer of version 1 counts only if it is in the trust store.
        Error::UnknownIssuer | Error::UnsupportedCertVersion => CertificateError::UnknownIssuer,
        Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        Error::EndEntityUsedAsCa | Error::PathLenConstraintViolated => refusal(
            "has an issuer that may not issue it; have it signed by an authority with CA:TRUE, \
             keyCertSign and a long enough pathlen",
        ),
        Error::NameConstraintViolation => {
            refusal("has a name that its authority may not certify; have another issue it")
        }
        Error::UnsupportedCriticalExtension => refusal(
            "or an issuer's has a critical extension that sapwood does not know; issue it again \
             without that",
        ),
        Error::UnsupportedSignatureAlgorithmContext(_)
        | Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => refusal(
            "or an issuer's is signed in a way that sapwood does not accept, such as SHA-1; sign it \
             again with SHA-256 and an RSA, P-256 or P-384 key",
        ),
        Error::MaximumSignatureChecksExceeded
        | Error::MaximumPathBuildCallsExceeded
        | Error::MaximumPathDepthExceeded => {
            refusal("comes with too many issuers; add a nearer one to the trust store")
        }
        _ => CertificateError::BadEncoding,
    }
}
