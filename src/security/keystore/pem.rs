//! Keys and certificates in PEM. Line breaks mean nothing here, since a value in a properties file
//! has none. Text outside the blocks is ignored.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use encoding_rs::UTF_8;

use super::contents::{Contents, KeyEntry, StoredKey};
use super::encryption::PemEncryption;
use super::error::StoreError;

/// How a traditional encrypted key starts, once its white space is gone.
const ENCRYPTION_HEADERS: &str = "Proc-Type:4,ENCRYPTEDDEK-Info:";

pub fn parse(bytes: &[u8]) -> Result<Contents, StoreError> {
    let (text, ..) = UTF_8.decode(bytes);
    let mut contents = Contents::default();
    for block in text.split("-----BEGIN ").skip(1) {
        let (label, rest) = block.split_once("-----").ok_or(StoreError::Damaged)?;
        let body = || {
            let (body, _) = rest.split_once("-----END ").ok_or(StoreError::Damaged)?;
            Ok::<_, StoreError>(String::from_iter(body.split_whitespace()))
        };
        if label == "CERTIFICATE" {
            contents.certificates.push(decode(&body()?)?.into());
        } else if label.ends_with("PRIVATE KEY") {
            contents.keys.push(KeyEntry { key: key(label, &body()?)?, certificate: None });
        }
    }
    contents.trusted.clone_from(&contents.certificates);
    Ok(contents)
}

fn key(label: &str, body: &str) -> Result<StoredKey, StoreError> {
    if label == "ENCRYPTED PRIVATE KEY" {
        Ok(StoredKey::Encrypted(decode(body)?))
    } else if let Some(rest) = body.strip_prefix(ENCRYPTION_HEADERS) {
        let (encryption, rest) = PemEncryption::parse(rest)?;
        Ok(StoredKey::Traditional(encryption, decode(rest)?))
    } else {
        Ok(StoredKey::Clear(decode(body)?))
    }
}

fn decode(base64: &str) -> Result<Vec<u8>, StoreError> {
    BASE64.decode(base64).map_err(|_| StoreError::Damaged)
}
