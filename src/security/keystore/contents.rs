//! What a store of any format holds, with its keys still encrypted. They may have another password
//! than the store, and a trust store's are never needed.

use der::asn1::OctetString;
use der::{Decode, Sequence};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::spki::AlgorithmIdentifierOwned;

use super::encryption::{self, PemEncryption};
use super::error::StoreError;

#[derive(Default)]
pub struct Contents {
    pub keys: Vec<KeyEntry>,
    pub certificates: Vec<CertificateDer<'static>>,
    /// Those of the certificates that count if this is a trust store. As in Java, they include a
    /// key's own certificate, but not the issuers that are only part of its chain.
    pub trusted: Vec<CertificateDer<'static>>,
}

pub struct KeyEntry {
    pub key: StoredKey,
    pub certificate: Option<CertificateDer<'static>>,
}

/// A private key as it is in the file. Decrypted, it is in the DER of PKCS #8, PKCS #1 or SEC 1.
pub enum StoredKey {
    Clear(Vec<u8>),
    /// PKCS #8's `EncryptedPrivateKeyInfo`, which all the formats use.
    Encrypted(Vec<u8>),
    /// OpenSSL's traditional form, in which the PEM block's headers name the cipher.
    Traditional(PemEncryption, Vec<u8>),
}

#[derive(Sequence)]
struct EncryptedPrivateKeyInfo {
    algorithm: AlgorithmIdentifierOwned,
    encrypted: OctetString,
}

impl StoredKey {
    pub fn is_encrypted(&self) -> bool {
        !matches!(self, Self::Clear(_))
    }

    pub fn decrypt(self, password: &str) -> Result<PrivateKeyDer<'static>, StoreError> {
        let der = match self {
            Self::Clear(der) => der,
            Self::Encrypted(der) => {
                let info = EncryptedPrivateKeyInfo::from_der(&der)?;
                encryption::decrypt(&info.algorithm, password, info.encrypted.as_bytes())?
            }
            Self::Traditional(encryption, encrypted) => encryption.decrypt(password, &encrypted)?,
        };
        PrivateKeyDer::try_from(der).map_err(|_| StoreError::Damaged)
    }
}
