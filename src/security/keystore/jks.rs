//! Java's JKS format, and JCEKS, which differs only in how it encrypts keys. Numbers are big-endian.
//!
//! ```text
//! store        magic: 4 bytes, version: u32, count: u32, entry * count, SHA-1: 20 bytes
//! entry        kind: u32, alias: string, date: u64, and then
//!                for kind 1   encrypted key: blob, count: u32, certificate * count
//!                for kind 2   certificate
//! certificate  type: string (not in version 1), DER: blob
//! string       length: u16, bytes
//! blob         length: u32, bytes
//! ```

use bytes::Buf;
use rustls::pki_types::CertificateDer;
use sha1::{Digest, Sha1};

use super::contents::{Contents, KeyEntry, StoredKey};
use super::error::StoreError;
use super::password::utf16;

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const JCEKS_MAGIC: [u8; 4] = [0xce; 4];
/// The store's hash covers the password, these words and the rest of the file.
const HASHED_WORDS: &str = "Mighty Aphrodite";

const PRIVATE_KEY: u32 = 1;
const TRUSTED_CERTIFICATE: u32 = 2;
const SECRET_KEY: u32 = 3;

pub fn is_one(bytes: &[u8]) -> bool {
    bytes.starts_with(&JKS_MAGIC) || bytes.starts_with(&JCEKS_MAGIC)
}

/// Certificates are not encrypted, so without a `password` only the hash goes unchecked, as in Java.
/// Java also ignores what follows the hash, such as a line break that a script has added.
pub fn parse(bytes: &[u8], password: Option<&str>) -> Result<Contents, StoreError> {
    // The entries come first, so that a file that is cut short is not blamed on the password.
    let mut reader = Reader::new(bytes)?;
    let contents = reader.entries()?;
    let hashed = &bytes[..bytes.len() - reader.rest.len()];
    let expected = reader.rest.first_chunk::<20>().ok_or(StoreError::Damaged)?;
    if let Some(password) = password {
        let hash = Sha1::new().chain_update(utf16(password)).chain_update(HASHED_WORDS);
        if hash.chain_update(hashed).finalize()[..] != *expected {
            return Err(StoreError::WrongPassword);
        }
    }
    Ok(contents)
}

struct Reader<'a> {
    rest: &'a [u8],
    version: u32,
}

impl<'a> Reader<'a> {
    fn new(mut rest: &'a [u8]) -> Result<Self, StoreError> {
        let _magic = rest.try_get_u32()?;
        let version = rest.try_get_u32()?;
        if matches!(version, 1 | 2) { Ok(Self { rest, version }) } else { Err(StoreError::Damaged) }
    }

    fn entries(&mut self) -> Result<Contents, StoreError> {
        let mut contents = Contents::default();
        for _ in 0..self.rest.try_get_u32()? {
            let kind = self.rest.try_get_u32()?;
            let _alias = self.string()?;
            let _date = self.rest.try_get_u64()?;
            let chain = match kind {
                PRIVATE_KEY => {
                    let key = StoredKey::Encrypted(self.blob()?.into());
                    let count = self.rest.try_get_u32()?;
                    let chain = (0..count).map(|_| self.certificate());
                    let chain = chain.collect::<Result<Vec<_>, _>>()?;
                    contents.keys.push(KeyEntry { key, certificate: chain.first().cloned() });
                    chain
                }
                TRUSTED_CERTIFICATE => vec![self.certificate()?],
                // It is a serialised Java object, with no length to skip it by.
                SECRET_KEY => return Err(StoreError::Unsupported("a secret key's entry".into())),
                _ => return Err(StoreError::Damaged),
            };
            contents.trusted.extend(chain.first().cloned());
            contents.certificates.extend(chain);
        }
        Ok(contents)
    }

    fn certificate(&mut self) -> Result<CertificateDer<'static>, StoreError> {
        if self.version > 1 {
            let _type = self.string()?;
        }
        Ok(self.blob()?.to_vec().into())
    }

    fn string(&mut self) -> Result<&'a [u8], StoreError> {
        let length = self.rest.try_get_u16()?;
        self.rest.split_off(..usize::from(length)).ok_or(StoreError::Damaged)
    }

    fn blob(&mut self) -> Result<&'a [u8], StoreError> {
        let length = self.rest.try_get_u32()?;
        self.rest.split_off(..length as usize).ok_or(StoreError::Damaged)
    }
}
