//! Key stores and trust stores: JKS, JCEKS, PKCS #12 and PEM.
//!
//! A store's first bytes tell its format, so `ssl.keystore.type` is not needed. Java, too, opens a
//! PKCS #12 file under the type JKS, and the reverse. A password is read only if the store needs
//! it. Keys and certificates come out in DER, and `tls` makes sense of them.

mod ber;
mod contents;
mod encryption;
mod error;
mod jks;
mod password;
mod pem;
mod pkcs12;

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use self::contents::Contents;
use self::error::StoreError;
use super::secret;
use crate::base::config::{ConfigError, Source, Store, TlsIdentity};

/// What a key store holds. It has at least one key and one certificate.
pub struct KeyStore {
    pub keys: Vec<Key>,
    /// The keys' certificates, their issuers and any others, in no particular order.
    pub certificates: Vec<CertificateDer<'static>>,
}

/// A private key, decrypted.
pub struct Key {
    pub der: PrivateKeyDer<'static>,
    /// The certificate that the store files the key with. PEM has no way to say so.
    pub certificate: Option<CertificateDer<'static>>,
}

impl KeyStore {
    pub fn read(identity: &TlsIdentity) -> Result<Self, ConfigError> {
        const NO_KEY: &str = "has no private key; give the store that has it, or name the key's \
                              PEM file in sapwood.ssl.key.location";
        let Contents { keys, mut certificates, .. } = open(&identity.key)?;
        if identity.chain.setting().key != identity.key.setting().key {
            certificates = open(&identity.chain)?.certificates;
        }
        if keys.is_empty() {
            return Err(identity.key.setting().error(NO_KEY));
        }
        if certificates.is_empty() {
            return Err(no_certificate(&identity.chain));
        }
        let password = identity.key_password.as_ref().or(identity.key.password.as_ref());
        let password = password.filter(|_| keys.iter().any(|stored| stored.key.is_encrypted()));
        let text = password.map(secret::read_password).transpose()?.unwrap_or_default();
        let keys = keys.into_iter().map(|stored| {
            let der = stored.key.decrypt(&text).map_err(|error| {
                explain(error, &identity.key, "has a key that", password, "ssl.key.password")
            })?;
            Ok(Key { der, certificate: stored.certificate })
        });
        Ok(Self { keys: keys.collect::<Result<_, _>>()?, certificates })
    }
}

/// The certificates that a trust store vouches for. There is at least one.
pub fn trusted(store: &Store) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let trusted = open(store)?.trusted;
    if trusted.is_empty() { Err(no_certificate(store)) } else { Ok(trusted) }
}

fn open(store: &Store) -> Result<Contents, ConfigError> {
    let bytes = secret::read(&store.source)?;
    let password = || store.password.as_ref().map(secret::read_password).transpose();
    let contents = if jks::is_one(&bytes) {
        jks::parse(&bytes, password()?.as_deref())
    } else if pkcs12::is_one(&bytes) {
        pkcs12::parse(&bytes, password()?.as_deref())
    } else {
        pem::parse(&bytes)
    };
    let password = store.password.as_ref();
    contents.map_err(|error| explain(error, store, "is a store that", password, store.password_key))
}

fn no_certificate(store: &Store) -> ConfigError {
    store.setting().error("has no certificate; give a JKS, PKCS #12 or PEM file that does")
}

/// Words an `error` about `store`. If it is about the password, `subject` says what did not open,
/// and `password_key` is the setting to add if there is no `password`.
fn explain(
    error: StoreError,
    store: &Store,
    subject: &str,
    password: Option<&Source>,
    password_key: &str,
) -> ConfigError {
    let problem = match (&error, password.map(Source::setting)) {
        (StoreError::WrongPassword, None) => {
            format!("{subject} needs a password; set {password_key}")
        }
        (StoreError::WrongPassword, Some(given)) => {
            let remedy = if given.value.starts_with("${") {
                format!("sapwood has no config.providers, so use sapwood.{password_key}.file")
            } else {
                format!(
                    "set {password_key} to its password, or copy the file again if it is damaged"
                )
            };
            format!("{subject} does not open with {} from {}; {remedy}", given.key, given.origin)
        }
        _ => error.to_string(),
    };
    store.setting().error(problem)
}
