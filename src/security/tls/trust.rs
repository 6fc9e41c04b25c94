//! Whether a peer's certificate is trusted. The rules are those of Java's trust manager:
//!
//! 1. The certificate must be valid now, and allow its use by a client or by a server.
//! 2. It is trusted if the trust store holds that very certificate.
//! 3. Otherwise a chain of authorities must lead from it to one in the trust store.
//!
//! webpki finds and checks every chain, with the issuers' certificates as they were sent. It was
//! made for the web, where no peer's certificate is of version 1 or an authority's, so it is given
//! such a one [restated](Certificate::restated). `docs/security.md` lists where the result is
//! stricter than Java.

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};

use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName,
    SignatureVerificationAlgorithm, TrustAnchor, UnixTime,
};
use rustls::{CertificateError, DistinguishedName};
use webpki::{EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter, KeyUsage, VerifiedPath};

use super::certificate::{Certificate, Restated, Role};
use super::hosts::Hosts;
use super::provider::ALGORITHMS;
use crate::base::config::{ConfigError, Store};
use crate::security::keystore;
use crate::security::tls_error::refusal;

/// How many times a chain may be extended in the search for a trusted one. Three levels of
/// authorities that are each cross-signed take 15.
const MAX_SEARCH_STEPS: usize = 32;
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
    /// Whether these are the machine's authorities, which vouch for the whole web.
    is_the_systems: bool,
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
        let mut trust = Self { is_the_systems: true, ..Self::default() };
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

    /// Checks a peer's `own` certificate, and that it is valid for `host` if there is one. `issuers`
    /// are the others that the peer has sent, in any order.
    pub fn check(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        role: Role,
        host: Option<&ServerName<'_>>,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let own = Certificate::parse(own)?;
        own.check_validity(now)?;
        own.check_usage(role)?;
        if !self.certificates.contains(own.der()) {
            // Name constraints must hold for a common name that may be taken for the host's. Java
            // applies them to any other too, but only those of an intermediate authority.
            let with_common_name = matches!(host, Some(ServerName::DnsName(_)))
                || issuers.iter().any(|issuer| self.is_constraining_intermediate(issuer));
            match own.restated(with_common_name)? {
                Some(restated) => self.check_restated_chain(&restated, issuers, role, now),
                None => self.check_chain(own.der(), issuers, role, now, ALGORITHMS.all),
            }?;
        }
        host.map_or(Ok(()), |host| self.check_host(&own, host))
    }

    fn is_constraining_intermediate(&self, issuer: &CertificateDer<'_>) -> bool {
        !self.certificates.contains(issuer)
            && Certificate::parse(issuer).is_ok_and(|issuer| issuer.constrains_names())
    }

    fn check_restated_chain(
        &self,
        restated: &Restated,
        issuers: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let wrapped =
            Vec::from_iter(ALGORITHMS.all.iter().map(|&real| AsSigned { real, restated }));
        let algorithms = Vec::from_iter(wrapped.iter().map(|algorithm| algorithm as _));
        self.check_chain(&restated.der, issuers, role, now, &algorithms)
    }

    fn check_chain(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> Result<(), CertificateError> {
        let peer = EndEntityCert::try_from(own).map_err(translate)?;
        let chain = peer.verify_for_usage(
            algorithms,
            &self.authorities,
            issuers,
            now,
            BoundedSearch::new(role),
            None,
            Some(&check_issuers),
        );
        chain.map(drop).map_err(translate)
    }

    /// Under the system's authorities, the web's stricter rules for names hold too.
    fn check_host(&self, own: &Certificate, host: &ServerName<'_>) -> Result<(), CertificateError> {
        const NOT_ON_THE_WEB: &str = "has this host only as its common name or by an unusual \
                                      wildcard; name its authority in ssl.truststore.location, or \
                                      issue it again with the host as an alternative name";
        Hosts::new(own).check(host)?;
        if self.is_the_systems {
            let peer = EndEntityCert::try_from(own.der());
            let verdict = peer.and_then(|peer| peer.verify_is_valid_for_subject_name(host));
            verdict.map_err(|_| refusal(NOT_ON_THE_WEB))?;
        }
        Ok(())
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

/// webpki's check of extended key usages, which also counts the steps of its search for a chain.
///
/// webpki makes this check once in each step, and then parses all that the peer has sent. Its own
/// limit is 200,000 steps, with which a stranger could hold up a shard for seconds.
struct BoundedSearch {
    usage: KeyUsage,
    steps: Cell<usize>,
}

impl BoundedSearch {
    fn new(role: Role) -> Self {
        let usage = match role {
            Role::Server => KeyUsage::server_auth(),
            Role::Client => KeyUsage::client_auth(),
        };
        Self { usage, steps: Cell::new(0) }
    }
}

impl ExtendedKeyUsageValidator for BoundedSearch {
    fn validate(&self, usages: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        self.steps.update(|steps| steps + 1);
        if self.steps.get() > MAX_SEARCH_STEPS {
            return Err(webpki::Error::MaximumPathBuildCallsExceeded);
        }
        self.usage.validate(usages)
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
        Error::RequiredEkuNotFoundContext(_) => refusal(
            "has an issuer whose extended key usage rules out this use; have it signed by an \
             authority that has serverAuth and clientAuth, or no extended key usage",
        ),
        Error::NameConstraintViolation | Error::MalformedDnsIdentifier => {
            refusal("has a name that its authority may not certify; have another issue it")
        }
        Error::UnsupportedCriticalExtension => refusal(
            "or an issuer's has a critical extension that sapwood does not know; issue it again \
             without that",
        ),
        Error::UnsupportedSignatureAlgorithmContext(_)
        | Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => refusal(
            "or an issuer's is signed in a way that sapwood does not accept, such as SHA-1; sign it \
             again with SHA-256 and an RSA or P-256 key",
        ),
        Error::MaximumSignatureChecksExceeded
        | Error::MaximumPathBuildCallsExceeded
        | Error::MaximumPathDepthExceeded => {
            refusal("comes with too many issuers; add a nearer one to the trust store")
        }
        _ => CertificateError::BadEncoding,
    }
}
