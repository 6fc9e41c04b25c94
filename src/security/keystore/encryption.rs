//! The ways in which stores encrypt with a password. Each derives a key from the password and a
//! salt, and most then use a block cipher.
//!
//! | Scheme | Written by |
//! |---|---|
//! | PBES2 | Today's keytool and OpenSSL 3, and OpenSSL 1.1 for a PEM key |
//! | PKCS #12's own, with 3DES, RC2 and RC4 | Older keytool, OpenSSL 1, Windows, Bouncy Castle and NSS |
//! | PBES1, with MD5 and DES | OpenSSL 1.0 for a PEM key |
//! | Sun's two | keytool, for a key in JKS and in JCEKS |
//! | OpenSSL's traditional one | `openssl rsa` and `openssl ec` |

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, InnerIvInit, KeyInit};
use der::AnyRef;
use der::asn1::ObjectIdentifier as Oid;
use md5::{Digest, Md5};
use pkcs5::pbes2;
use rc4::{Rc4, StreamCipher};
use sha1::Sha1;
use x509_cert::spki::AlgorithmIdentifierOwned;

use super::ber;
use super::error::StoreError;
use super::password::{Purpose, Salted, check_iterations, utf16};

const PBES1_MD5_DES: Oid = Oid::new_unwrap("1.2.840.113549.1.5.3");
const PKCS12_RC4_128: Oid = Oid::new_unwrap("1.2.840.113549.1.12.1.1");
const PKCS12_RC4_40: Oid = Oid::new_unwrap("1.2.840.113549.1.12.1.2");
const PKCS12_TRIPLE_DES: Oid = Oid::new_unwrap("1.2.840.113549.1.12.1.3");
const PKCS12_TWO_KEY_DES: Oid = Oid::new_unwrap("1.2.840.113549.1.12.1.4");
const PKCS12_RC2_128: Oid = Oid::new_unwrap("1.2.840.113549.1.12.1.5");
const PKCS12_RC2_40: Oid = Oid::new_unwrap("1.2.840.113549.1.12.1.6");
const JKS: Oid = Oid::new_unwrap("1.3.6.1.4.1.42.2.17.1.1");
const JCEKS: Oid = Oid::new_unwrap("1.3.6.1.4.1.42.2.19.1");

const SEQUENCE: u8 = 0x30;
/// The most that scrypt's N × r × p may be, which takes up to 256 MiB. OpenSSL's default is 2^17.
const MAX_SCRYPT_COST: u64 = 1 << 21;

/// RC4, or a block cipher in CBC mode.
#[derive(Clone, Copy)]
enum Cipher {
    Aes128,
    Aes192,
    Aes256,
    Des,
    TwoKeyDes,
    TripleDes,
    Rc2 { key_bytes: usize },
    Rc4 { key_bytes: usize },
}

/// What the `DEK-Info` header of a traditional PEM key says.
pub struct PemEncryption {
    cipher: Cipher,
    iv: Vec<u8>,
}

/// Decrypts a key, or a part of a PKCS #12 store, and returns its DER.
pub fn decrypt(
    algorithm: &AlgorithmIdentifierOwned,
    password: &str,
    encrypted: &[u8],
) -> Result<Vec<u8>, StoreError> {
    let parameters = || algorithm.parameters.as_ref().ok_or(StoreError::Damaged);
    let salted = || {
        let salted: Salted = parameters()?.decode_as()?;
        check_iterations(salted.iterations).map(|()| salted)
    };
    let pkcs12 = |cipher| decrypt_pkcs12(cipher, &salted()?, password, encrypted);
    let decrypted = match algorithm.oid {
        pbes2::PBES2_OID => decrypt_pbes2(parameters()?.into(), password, encrypted),
        PKCS12_TRIPLE_DES => pkcs12(Cipher::TripleDes),
        PKCS12_TWO_KEY_DES => pkcs12(Cipher::TwoKeyDes),
        PKCS12_RC2_128 => pkcs12(Cipher::Rc2 { key_bytes: 16 }),
        PKCS12_RC2_40 => pkcs12(Cipher::Rc2 { key_bytes: 5 }),
        PKCS12_RC4_128 => pkcs12(Cipher::Rc4 { key_bytes: 16 }),
        PKCS12_RC4_40 => pkcs12(Cipher::Rc4 { key_bytes: 5 }),
        PBES1_MD5_DES => decrypt_pbes1(&salted()?, password, encrypted),
        JKS => decrypt_jks(password, encrypted),
        JCEKS => decrypt_jceks(&salted()?, password, encrypted),
        other => Err(StoreError::Unsupported(format!("the encryption {other}"))),
    };
    decrypted.and_then(sequence_in)
}

/// One wrong password in 256 gives valid padding, and RC4 has none, so the result must also be one
/// whole sequence.
fn sequence_in(decrypted: Vec<u8>) -> Result<Vec<u8>, StoreError> {
    let mut rest = &decrypted[..];
    let der = ber::take(&mut rest).ok().filter(|der| der[0] == SEQUENCE && rest.is_empty());
    der.ok_or(StoreError::WrongPassword)
}

fn decrypt_pbes2(
    parameters: AnyRef<'_>,
    password: &str,
    encrypted: &[u8],
) -> Result<Vec<u8>, StoreError> {
    let unsupported = |what: &str| StoreError::Unsupported(what.into());
    let parameters = pbes2::Parameters::try_from(parameters)
        .map_err(|_| unsupported("PBES2 with an unusual cipher or hash"))?;
    if let Some(pbkdf2) = parameters.kdf.pbkdf2() {
        check_iterations(pbkdf2.iteration_count)?;
    }
    if let Some(scrypt) = parameters.kdf.scrypt() {
        let blocks = u64::from(scrypt.block_size) * u64::from(scrypt.parallelization);
        if !(1..=MAX_SCRYPT_COST).contains(&scrypt.cost_parameter.saturating_mul(blocks)) {
            return Err(unsupported("scrypt at too high a cost"));
        }
    }
    parameters.decrypt(password, encrypted).map_err(|_| StoreError::WrongPassword)
}

fn decrypt_pkcs12(
    cipher: Cipher,
    salted: &Salted,
    password: &str,
    encrypted: &[u8],
) -> Result<Vec<u8>, StoreError> {
    let key = salted.derive_for_pkcs12::<Sha1>(password, Purpose::Key, cipher.key_bytes());
    let iv = salted.derive_for_pkcs12::<Sha1>(password, Purpose::Iv, cipher.block_bytes());
    cipher.decrypt(&key, &iv, encrypted)
}

/// The repeated hash of the password and the salt is the key and then the IV.
fn decrypt_pbes1(
    Salted { salt, iterations }: &Salted,
    password: &str,
    encrypted: &[u8],
) -> Result<Vec<u8>, StoreError> {
    let first = [password.as_bytes(), salt.as_bytes()].concat();
    let derived = (0..*iterations).fold(first, |last, _| Md5::digest(last).to_vec());
    let (key, iv) = derived.split_at(Cipher::Des.key_bytes());
    Cipher::Des.decrypt(key, iv, encrypted)
}

/// Each half of the salt is hashed repeatedly with the password. Together, the two results are the
/// key and then the IV.
fn decrypt_jceks(
    Salted { salt, iterations }: &Salted,
    password: &str,
    encrypted: &[u8],
) -> Result<Vec<u8>, StoreError> {
    let mut salt = <[u8; 8]>::try_from(salt.as_bytes()).map_err(|_| StoreError::Damaged)?;
    if salt[..4] == salt[4..] {
        salt[..4].reverse();
    }
    let round = |last, _| Md5::new().chain_update(last).chain_update(password).finalize().to_vec();
    let halves = salt.chunks(4).flat_map(|half| (0..*iterations).fold(half.to_vec(), round));
    let derived = Vec::from_iter(halves);
    let (key, iv) = derived.split_at(Cipher::TripleDes.key_bytes());
    Cipher::TripleDes.decrypt(key, iv, encrypted)
}

/// A salt, the key XORed with a chain of hashes that starts from the salt, and a hash of the key.
fn decrypt_jks(password: &str, encrypted: &[u8]) -> Result<Vec<u8>, StoreError> {
    let password = utf16(password);
    let hash = |bytes: &[u8]| -> [u8; 20] {
        Sha1::new().chain_update(&password).chain_update(bytes).finalize().into()
    };
    let (salt, rest) = encrypted.split_first_chunk::<20>().ok_or(StoreError::Damaged)?;
    let (masked, expected) = rest.split_last_chunk::<20>().ok_or(StoreError::Damaged)?;
    let mask = std::iter::successors(Some(hash(salt)), |last| Some(hash(last))).flatten();
    let key = Vec::from_iter(masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask));
    if hash(&key) == *expected { Ok(key) } else { Err(StoreError::WrongPassword) }
}

impl PemEncryption {
    /// Takes `CIPHER,IV` off the start of `text`, and returns it with the rest. The IV is in
    /// hexadecimal, and nothing need separate it from what follows.
    pub fn parse(text: &str) -> Result<(Self, &str), StoreError> {
        let (name, rest) = text.split_once(',').ok_or(StoreError::Damaged)?;
        let cipher = match name {
            "AES-128-CBC" => Cipher::Aes128,
            "AES-192-CBC" => Cipher::Aes192,
            "AES-256-CBC" => Cipher::Aes256,
            "DES-CBC" => Cipher::Des,
            "DES-EDE3-CBC" => Cipher::TripleDes,
            _ => return Err(StoreError::Unsupported("a cipher other than AES-CBC and DES".into())),
        };
        let length = cipher.block_bytes();
        let (hex, rest) = rest.split_at_checked(2 * length).ok_or(StoreError::Damaged)?;
        let iv = u128::from_str_radix(hex, 16).map_err(|_| StoreError::Damaged)?.to_be_bytes();
        Ok((Self { cipher, iv: iv[iv.len() - length..].into() }, rest))
    }

    /// The key is a chain of hashes of the password and the first 8 bytes of the IV.
    pub fn decrypt(&self, password: &str, encrypted: &[u8]) -> Result<Vec<u8>, StoreError> {
        let hash = |last: &[u8]| Md5::digest([last, password.as_bytes(), &self.iv[..8]].concat());
        let hashes = std::iter::successors(Some(hash(&[])), |last| Some(hash(last)));
        let key = Vec::from_iter(hashes.flatten().take(self.cipher.key_bytes()));
        self.cipher.decrypt(&key, &self.iv, encrypted).and_then(sequence_in)
    }
}

impl Cipher {
    fn key_bytes(self) -> usize {
        match self {
            Self::Des => 8,
            Self::Aes128 | Self::TwoKeyDes => 16,
            Self::Aes192 | Self::TripleDes => 24,
            Self::Aes256 => 32,
            Self::Rc2 { key_bytes } | Self::Rc4 { key_bytes } => key_bytes,
        }
    }

    fn block_bytes(self) -> usize {
        if matches!(self, Self::Aes128 | Self::Aes192 | Self::Aes256) { 16 } else { 8 }
    }

    fn decrypt(self, key: &[u8], iv: &[u8], encrypted: &[u8]) -> Result<Vec<u8>, StoreError> {
        let decrypt = match self {
            Self::Aes128 => decrypt_cbc::<aes::Aes128Dec>,
            Self::Aes192 => decrypt_cbc::<aes::Aes192Dec>,
            Self::Aes256 => decrypt_cbc::<aes::Aes256Dec>,
            Self::Des => decrypt_cbc::<des::Des>,
            Self::TwoKeyDes => decrypt_cbc::<des::TdesEde2>,
            Self::TripleDes => decrypt_cbc::<des::TdesEde3>,
            Self::Rc2 { .. } => decrypt_cbc::<rc2::Rc2>,
            Self::Rc4 { .. } => decrypt_rc4,
        };
        decrypt(key, iv, encrypted).ok_or(StoreError::WrongPassword)
    }
}

fn decrypt_cbc<C: KeyInit + BlockCipherDecrypt>(
    key: &[u8],
    iv: &[u8],
    encrypted: &[u8],
) -> Option<Vec<u8>> {
    let decryptor = cbc::Decryptor::inner_iv_slice_init(C::new_from_slice(key).ok()?, iv).ok()?;
    decryptor.decrypt_padded_vec::<Pkcs7>(encrypted).ok()
}

fn decrypt_rc4(key: &[u8], _iv: &[u8], encrypted: &[u8]) -> Option<Vec<u8>> {
    let mut decrypted = encrypted.to_vec();
    Rc4::new_from_slice(key).ok()?.apply_keystream(&mut decrypted);
    Some(decrypted)
}
