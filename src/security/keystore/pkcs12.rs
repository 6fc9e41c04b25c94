//! PKCS #12 (RFC 7292). A store is a list of parts under one MAC. A part is a list of bags, and may
//! be encrypted as a whole. A bag holds a key or a certificate, and an id that pairs the two.

use std::collections::HashMap;

use der::asn1::{ObjectIdentifier as Oid, OctetString};
use der::{Any, Decode, Encode, Sequence, Tag, Tagged};
use hmac::digest::Digest;
use hmac::digest::block_api::BlockSizeUser;
use hmac::{KeyInit, Mac, SimpleHmac};
use rustls::pki_types::CertificateDer;
use x509_cert::attr::Attributes;
use x509_cert::spki::AlgorithmIdentifierOwned;

use super::ber;
use super::contents::{Contents, KeyEntry, StoredKey};
use super::encryption::decrypt;
use super::error::StoreError;
use super::password::{Purpose, Salted, check_iterations};

const CLEAR_PART: Oid = Oid::new_unwrap("1.2.840.113549.1.7.1");
const ENCRYPTED_PART: Oid = Oid::new_unwrap("1.2.840.113549.1.7.6");
const CLEAR_KEY_BAG: Oid = Oid::new_unwrap("1.2.840.113549.1.12.10.1.1");
const ENCRYPTED_KEY_BAG: Oid = Oid::new_unwrap("1.2.840.113549.1.12.10.1.2");
const CERTIFICATE_BAG: Oid = Oid::new_unwrap("1.2.840.113549.1.12.10.1.3");
const LOCAL_KEY_ID: Oid = Oid::new_unwrap("1.2.840.113549.1.9.21");
/// keytool marks each certificate that was imported as trusted with this attribute.
const TRUSTED_BY_JAVA: Oid = Oid::new_unwrap("2.16.840.1.113894.746875.1.1");
const SHA1: Oid = Oid::new_unwrap("1.3.14.3.2.26");
const SHA224: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.4");
const SHA256: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.1");
const SHA384: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.2");
const SHA512: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.3");

/// The whole store.
#[derive(Sequence)]
struct Pfx {
    version: u8,
    parts: Typed,
    mac: Option<MacData>,
}

/// A value and its kind. A part, a bag and the certificate in a bag all have this form.
#[derive(Sequence)]
struct Typed {
    kind: Oid,
    #[asn1(context_specific = "0")]
    value: Any,
    /// Only a bag has any.
    attributes: Option<Attributes>,
}

#[derive(Sequence)]
struct MacData {
    expected: DigestInfo,
    salt: OctetString,
    iterations: Option<u32>,
}

#[derive(Sequence)]
struct DigestInfo {
    algorithm: AlgorithmIdentifierOwned,
    digest: OctetString,
}

#[derive(Sequence)]
struct EncryptedData {
    version: u8,
    info: EncryptedContentInfo,
}

#[derive(Sequence)]
struct EncryptedContentInfo {
    kind: Oid,
    algorithm: AlgorithmIdentifierOwned,
    /// A string of bytes under a tag of its own. If the tag is a constructed one, it is in pieces.
    encrypted: Any,
}

/// Whether `bytes` start with a sequence that has a long length, as no text does.
pub fn is_one(bytes: &[u8]) -> bool {
    matches!(bytes, [0x30, 0x80..=0x84, ..])
}

/// Without a `password`, the MAC goes unchecked, as in Java, and the empty password is tried on
/// what is encrypted.
pub fn parse(mut bytes: &[u8], password: Option<&str>) -> Result<Contents, StoreError> {
    let Pfx { parts, mac, .. } = Pfx::from_der(&ber::take(&mut bytes)?)?;
    let mut parts = parts.value.value();
    if let Some((mac, password)) = mac.zip(password) {
        check_mac(mac, password, parts)?;
    }
    let mut bags = Vec::new();
    for part in Vec::<Typed>::from_der(&ber::take(&mut parts)?)? {
        bags.extend(Vec::<Typed>::from_der(&open_part(&part, password.unwrap_or_default())?)?);
    }
    contents(&bags)
}

fn check_mac(mac: MacData, password: &str, parts: &[u8]) -> Result<(), StoreError> {
    let salted = Salted { salt: mac.salt, iterations: mac.iterations.unwrap_or(1) };
    check_iterations(salted.iterations)?;
    let compute = match mac.expected.algorithm.oid {
        SHA1 => hmac::<sha1::Sha1>,
        SHA224 => hmac::<sha2::Sha224>,
        SHA256 => hmac::<sha2::Sha256>,
        SHA384 => hmac::<sha2::Sha384>,
        SHA512 => hmac::<sha2::Sha512>,
        other => return Err(StoreError::Unsupported(format!("the MAC {other}"))),
    };
    let is_right = compute(&salted, password, parts) == mac.expected.digest.as_bytes();
    if is_right { Ok(()) } else { Err(StoreError::WrongPassword) }
}

fn hmac<D: Digest + BlockSizeUser>(salted: &Salted, password: &str, parts: &[u8]) -> Vec<u8> {
    let key = salted.derive_for_pkcs12::<D>(password, Purpose::Mac, <D as Digest>::output_size());
    let hmac = SimpleHmac::<D>::new_from_slice(&key).expect("HMAC takes a key of any length");
    hmac.chain_update(parts).finalize().into_bytes().to_vec()
}

/// The DER of a part's bags.
fn open_part(part: &Typed, password: &str) -> Result<Vec<u8>, StoreError> {
    match part.kind {
        CLEAR_PART => ber::take(&mut part.value.value()),
        ENCRYPTED_PART => {
            let info = part.value.decode_as::<EncryptedData>()?.info;
            decrypt(&info.algorithm, password, &joined(&info.encrypted)?)
        }
        _ => Err(StoreError::Unsupported("a public key in place of a password".into())),
    }
}

fn joined(string: &Any) -> der::Result<Vec<u8>> {
    if !string.tag().is_constructed() {
        return Ok(string.value().into());
    }
    let pieces: Vec<Any> = Any::new(Tag::Sequence, string.value())?.decode_as()?;
    Ok(pieces.iter().flat_map(Any::value).copied().collect())
}

fn contents(bags: &[Typed]) -> Result<Contents, StoreError> {
    let mut contents = Contents::default();
    let mut keys = Vec::new();
    let mut by_key_id = HashMap::new();
    for bag in bags {
        let key_id = attribute(bag, LOCAL_KEY_ID);
        match bag.kind {
            CLEAR_KEY_BAG => keys.push((StoredKey::Clear(bag.value.to_der()?), key_id)),
            ENCRYPTED_KEY_BAG => keys.push((StoredKey::Encrypted(bag.value.to_der()?), key_id)),
            CERTIFICATE_BAG => {
                let der = bag.value.decode_as::<Typed>()?.value;
                let certificate = CertificateDer::from(der.value().to_vec());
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

fn attribute(bag: &Typed, oid: Oid) -> Option<&[u8]> {
    let found = bag.attributes.as_ref()?.iter().find(|attribute| attribute.oid == oid)?;
    Some(found.values.iter().next()?.value())
}
