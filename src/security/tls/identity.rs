//! This side's own keys, each with its chain of certificates, and which of them to show to a peer.

use std::sync::Arc;

use der::asn1::{BitStringRef, ObjectIdentifier as Oid, OctetStringRef};
use der::{Any, AnyRef, Decode, Encode, Sequence};
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{PrivateKeyDer, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SigningKey};

use super::certificate::{Certificate, Role};
use super::hosts::Hosts;
use super::provider::provider;
use crate::base::config::{ConfigError, TlsIdentity};
use crate::security::keystore::{Key, KeyStore};

const P256: Oid = Oid::new_unwrap("1.2.840.10045.3.1.7");
const P384: Oid = Oid::new_unwrap("1.3.132.0.34");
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
        let provider = &provider();
        let KeyStore { keys, certificates } = KeyStore::read(config)?;
        let chain_error = |problem| config.chain.setting().error(problem);
        let certificates: Vec<_> = (certificates.iter().map(|der| Certificate::parse(der)))
            .collect::<Result<_, _>>()
            .map_err(|_| chain_error("has a damaged certificate; copy it again"))?;
        let mut all = Vec::new();
        let mut failure = None;
        for key in &keys {
            match pair(key, &certificates, provider) {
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
                "has no key that is RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519; make one, \
                 such as with keytool's -keyalg RSA",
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
    provider: &CryptoProvider,
) -> Result<(Arc<dyn SigningKey>, &'a Certificate), Unusable> {
    let load = |der| provider.key_provider.load_private_key(der).ok();
    let filed = store.iter().filter(|own| key.certificate.as_ref() == Some(own.der()));
    let mut candidates = filed.chain(store);
    let found = if let Some(loaded) = load(key.der.clone_key()) {
        let public = loaded.public_key().ok_or(Unusable::Algorithm)?;
        candidates.find(|own| own.has_key(&public)).map(|own| (loaded.clone(), own))
    } else {
        // Java leaves the public half out of an EC key, and ring needs it. ring checks that the
        // two halves belong together, so only the key's own certificate can supply it.
        let secret = ec_secret(&key.der).ok_or(Unusable::Algorithm)?;
        candidates.find_map(|own| Some((load(ec_key(&secret, own.public_key()).ok()?)?, own)))
    };
    found.ok_or(Unusable::NoCertificate)
}

/// The secret number of a P-256 or P-384 key in PKCS #8, padded to the curve's size.
fn ec_secret(key: &PrivateKeyDer<'_>) -> Option<Vec<u8>> {
    let fields = |der| Vec::<Any>::from_der(der).ok();
    let info = fields(key.secret_der())?;
    let [_version, algorithm, inner, ..] = &info[..] else { return None };
    let size = match algorithm.decode_as::<Vec<Oid>>().ok()?[..] {
        [_, P256] => 32,
        [_, P384] => 48,
        _ => return None,
    };
    let inner = fields(inner.value())?;
    let padded = [&vec![0; size], inner.get(1)?.value()].concat();
    Some(padded[padded.len() - size..].into())
}

/// An EC key in the form of SEC 1.
fn ec_key(secret: &[u8], public: &[u8]) -> der::Result<PrivateKeyDer<'static>> {
    #[derive(Sequence)]
    struct EcPrivateKey<'a> {
        version: u8,
        secret: &'a OctetStringRef,
        #[asn1(context_specific = "1")]
        public: BitStringRef<'a>,
    }
    let secret = OctetStringRef::new(secret)?;
    let key = EcPrivateKey { version: 1, secret, public: BitStringRef::from_bytes(public)? };
    Ok(PrivateKeyDer::Sec1(key.to_der()?.into()))
}
