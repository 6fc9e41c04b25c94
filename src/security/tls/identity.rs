//! This side's own keys, each with its chain of certificates, and which of them to show to a peer.

use std::sync::Arc;

use der::{AnyRef, Decode};
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::UnixTime;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SigningKey};

use super::certificate::{Certificate, Role};
use super::hosts::Hosts;
use super::provider::signing_key;
use crate::base::config::{ConfigError, TlsIdentity};
use crate::security::keystore::{Key, KeyStore};

/// Java refuses a longer chain.
const MAX_CHAIN: usize = 10;

/// The usable keys of a key store. There is at least one.
#[derive(Debug)]
pub struct Identities {
    all: Vec<Identity>,
    role: Role,
}

#[derive(Debug)]
pub struct Identity {
    certified: Arc<CertifiedKey>,
    pub certificate: Certificate,
    pub hosts: Hosts,
    /// The names of the issuers along the chain.
    issuers: Vec<Vec<u8>>,
}

/// Why a key cannot be used.
enum Unusable {
    Algorithm,
    NoCertificate,
}

impl Identities {
    /// A key that cannot be used, such as an old DSA one, is passed over if there is another.
    pub fn load(config: &TlsIdentity, role: Role) -> Result<Self, ConfigError> {
        let KeyStore { keys, certificates } = KeyStore::read(config)?;
        let chain_error = |problem| config.chain.setting().error(problem);
        let certificates: Vec<_> = (certificates.iter().map(|der| Certificate::parse(der)))
            .collect::<Result<_, _>>()
            .map_err(|_| chain_error("has a damaged certificate; copy it again"))?;
        let mut all = Vec::new();
        let mut failure = None;
        for key in &keys {
            match pair(key, &certificates) {
                Ok((key, own)) => all.push(Identity::new(key, own, &certificates)),
                Err(why) => failure = Some(why),
            }
        }
        match failure.filter(|_| all.is_empty()) {
            None => Ok(Self { all, role }),
            Some(Unusable::NoCertificate) => {
                Err(chain_error("lacks the key's certificate; give the one issued for this key"))
            }
            Some(Unusable::Algorithm) => Err(config.key.setting().error(
                "has no key that is RSA of 2,048 to 4,096 bits, P-256, P-384, P-521 or Ed25519; \
                 make one, such as with keytool's -keyalg RSA",
            )),
        }
    }

    /// The identity that a client gets if it has asked for this host, and takes any kind of key.
    pub fn for_host(&self, asked: Option<&str>) -> &Identity {
        let best = self.best(self.all.iter(), |identity| identity.is_for(asked));
        best.expect("there is at least one")
    }

    /// The key to show to a peer that verifies these `schemes`. If it can verify none, any key will
    /// do, and rustls tells the peer why the handshake fails.
    fn choose(
        &self,
        schemes: &[SignatureScheme],
        is_asked_for: impl Fn(&Identity) -> bool,
    ) -> Option<Arc<CertifiedKey>> {
        let can_sign =
            |identity: &&Identity| identity.certified.key.choose_scheme(schemes).is_some();
        let best = self.best(self.all.iter().filter(can_sign), is_asked_for);
        best.or(self.all.first()).map(|identity| identity.certified.clone())
    }

    /// A store may also hold a key that has been replaced, or the authority's own, so those come
    /// last.
    fn best<'a>(
        &self,
        candidates: impl Iterator<Item = &'a Identity>,
        is_asked_for: impl Fn(&Identity) -> bool,
    ) -> Option<&'a Identity> {
        let now = UnixTime::now();
        candidates.max_by_key(|identity| {
            let own = &identity.certificate;
            let is_usable = own.check_validity(now).and(own.check_usage(self.role)).is_ok();
            (is_usable, is_asked_for(identity), !own.is_authority(), own.expiry())
        })
    }
}

impl ResolvesServerCert for Identities {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.choose(hello.signature_schemes(), |identity| identity.is_for(hello.server_name()))
    }
}

impl ResolvesClientCert for Identities {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let names = issuers.iter().filter_map(|name| AnyRef::from_der(name).ok());
        self.choose(schemes, |identity| {
            names.clone().any(|name| identity.issuers.iter().any(|issuer| issuer == name.value()))
        })
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl Identity {
    /// Builds the chain of `own` from the certificates in its `store`. An authority that has been
    /// renewed may be there twice, so the issuer is the one whose key fits and that lasts longest.
    fn new(key: Arc<dyn SigningKey>, own: &Certificate, store: &[Certificate]) -> Self {
        let mut chain = vec![own];
        let mut last = own;
        while !last.is_self_issued() && chain.len() < MAX_CHAIN {
            let is_new = |other: &&Certificate| chain.iter().all(|seen| seen.der() != other.der());
            let mut others = store.iter().filter(is_new);
            let has_signed = |other: &Certificate| last.is_signed_by(other);
            let named = others.clone().filter(|other| other.subject() == last.issuer());
            let named = named.max_by_key(|other| (has_signed(other), other.expiry()));
            // Java also takes a name that is spelt with another of X.509's types of string.
            let respelt = || others.find(|other| other.is_authority() && has_signed(other));
            let Some(issuer) = named.or_else(respelt) else { break };
            chain.push(issuer);
            last = issuer;
        }
        let ders = chain.iter().map(|link| link.der().clone()).collect();
        Self {
            certified: CertifiedKey::new(ders, key).into(),
            certificate: own.clone(),
            hosts: Hosts::new(own),
            issuers: chain.iter().map(|link| link.issuer().into()).collect(),
        }
    }

    fn is_for(&self, asked: Option<&str>) -> bool {
        asked.is_some_and(|host| self.hosts.covers(host))
    }
}

/// Loads `key`, and finds its certificate in the `store`. Of several, it takes the one that the key
/// is filed with, or else the first.
fn pair<'a>(
    key: &Key,
    store: &'a [Certificate],
) -> Result<(Arc<dyn SigningKey>, &'a Certificate), Unusable> {
    let loaded = signing_key(&key.der).ok_or(Unusable::Algorithm)?;
    let public = loaded.public_key().ok_or(Unusable::Algorithm)?;
    let filed = store.iter().filter(|own| key.certificate.as_ref() == Some(own.der()));
    let own = filed.chain(store).find(|own| own.has_key(&public)).ok_or(Unusable::NoCertificate)?;
    Ok((loaded.clone(), own))
}
