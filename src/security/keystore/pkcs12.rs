//! PKCS #12 (RFC 7292). A store is a list of parts under one MAC. A part is a list of bags, and may
//! be encrypted as a whole. A bag holds a key or a certificate, and an id that pairs the two.

use std::collections::HashMap;

use cms::content_info::ContentInfo;
use cms::encrypted_data::EncryptedData;
use der::asn1::{ObjectIdentifier as Oid, OctetString};
use der::{AnyRef, Decode};
use hmac::digest::block_api::BlockSizeUser;
use hmac::digest::{Digest, FixedOutputReset};
use hmac::{KeyInit, Mac, SimpleHmac};
use pkcs12::kdf::{Pkcs12KeyType, derive_key};
use pkcs12::{CertBag, MacData, Pfx, SafeBag};
use rustls::pki_types::CertificateDer;

use super::contents::{Contents, KeyEntry, StoredKey};
use super::encryption::{check_iterations, decrypt, terminated_utf16};
use super::error::StoreError;

const CLEAR_PART: Oid = Oid::new_unwrap("1.2.840.113549.1.7.1");
const ENCRYPTED_PART: Oid = Oid::new_unwrap("1.2.840.113549.1.7.6");
const LOCAL_KEY_ID: Oid = Oid::new_unwrap("1.2.840.113549.1.9.21");
/// keytool marks each certificate that was imported as trusted with this attribute.
const TRUSTED_BY_JAVA: Oid = Oid::new_unwrap("2.16.840.1.113894.746875.1.1");
const SHA1: Oid = Oid::new_unwrap("1.3.14.3.2.26");
const SHA224: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.4");
const SHA256: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.1");
const SHA384: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.2");
const SHA512: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.3");

/// Whether `bytes` start with a sequence that has a long length, as no text does.
pub fn is_one(bytes: &[u8]) -> bool {
    matches!(bytes, [0x30, 0x80..=0x84, ..])
}

/// Without a `password`, the MAC goes unchecked, as in Java, and the empty password is tried on
/// what is encrypted.
pub fn parse(bytes: &[u8], password: Option<&str>) -> Result<Contents, StoreError> {
    let Pfx { auth_safe, mac_data, .. } = Pfx::from_der(bytes)?;
    let parts: OctetString = auth_safe.content.decode_as()?;
    if let Some((mac, password)) = mac_data.zip(password) {
        check_mac(&mac, password, parts.as_bytes())?;
    }
    let mut bags = Vec::new();
    for part in Vec::<ContentInfo>::from_der(parts.as_bytes())? {
        bags.extend(Vec::<SafeBag>::from_der(&open_part(&part, password.unwrap_or_default())?)?);
    }
    contents(&bags)
}

fn check_mac(mac: &MacData, password: &str, parts: &[u8]) -> Result<(), StoreError> {
    check_iterations(mac.iterations)?;
    let check = match mac.mac.algorithm.oid {
        SHA1 => check_hmac::<sha1::Sha1>,
        SHA224 => check_hmac::<sha2::Sha224>,
        SHA256 => check_hmac::<sha2::Sha256>,
        SHA384 => check_hmac::<sha2::Sha384>,
        SHA512 => check_hmac::<sha2::Sha512>,
        other => return Err(StoreError::Unsupported(format!("the MAC {other}"))),
    };
    check(mac, &terminated_utf16(password), parts)
}

fn check_hmac<D: Digest + FixedOutputReset + BlockSizeUser>(
    mac: &MacData,
    password: &[u8],
    parts: &[u8],
) -> Result<(), StoreError> {
    let salt = mac.mac_salt.as_bytes();
    let length = <D as Digest>::output_size();
    let key = derive_key::<D>(password, salt, Pkcs12KeyType::Mac, mac.iterations, length)?;
    let hmac = SimpleHmac::<D>::new_from_slice(&key).expect("HMAC takes a key of any length");
    let verdict = hmac.chain_update(parts).verify_slice(mac.mac.digest.as_bytes());
    verdict.map_err(|_| StoreError::WrongPassword)
}

/// The DER of a part's bags.
fn open_part(part: &ContentInfo, password: &str) -> Result<Vec<u8>, StoreError> {
    match part.content_type {
        CLEAR_PART => Ok(part.content.decode_as::<OctetString>()?.as_bytes().into()),
        ENCRYPTED_PART => {
            let info = part.content.decode_as::<EncryptedData>()?.enc_content_info;
            let encrypted = info.encrypted_content.ok_or(StoreError::Damaged)?;
            decrypt(&info.content_enc_alg, password, encrypted.as_bytes())
        }
        _ => Err(StoreError::Unsupported("a public key in place of a password".into())),
    }
}

fn contents(bags: &[SafeBag]) -> Result<Contents, StoreError> {
    let mut contents = Contents::default();
    let mut keys = Vec::new();
    let mut by_key_id = HashMap::new();
    for bag in bags {
        // The value is wrapped in an explicit tag.
        let value = AnyRef::from_der(&bag.bag_value)?.value();
        let key_id = attribute(bag, LOCAL_KEY_ID);
        match bag.bag_id {
            pkcs12::PKCS_12_KEY_BAG_OID => keys.push((StoredKey::Clear(value.into()), key_id)),
            pkcs12::PKCS_12_PKCS8_KEY_BAG_OID => {
                keys.push((StoredKey::Encrypted(value.into()), key_id));
            }
            pkcs12::PKCS_12_CERT_BAG_OID => {
                let der = CertBag::from_der(value)?.cert_value;
                let certificate = CertificateDer::from(der.as_bytes().to_vec());
                if attribute(bag, TRUSTED_BY_JAVA).is_some() {
                    contents.trusted.push(certificate.clone());
                }
                by_key_id.extend(key_id.map(|id| (id, certificate.clone())));
                contents.certificates.push(certificate);
            }
            // Secret keys and revocation lists are of no use to TLS.
            _ => {}
        }
    }
    for (key, key_id) in keys {
        let certificate = key_id.and_then(|id| by_key_id.remove(id));
        contents.trusted.extend(certificate.clone());
        contents.keys.push(KeyEntry { key, certificate });
    }
    // `openssl pkcs12 -export -nokeys` marks nothing, but its result can only be a trust store.
    if contents.keys.is_empty() && contents.trusted.is_empty() {
        contents.trusted.clone_from(&contents.certificates);
    }
    Ok(contents)
}

fn attribute(bag: &SafeBag, oid: Oid) -> Option<&[u8]> {
    let found = bag.bag_attributes.as_ref()?.iter().find(|attribute| attribute.oid == oid)?;
    Some(found.values.iter().next()?.value())
}
