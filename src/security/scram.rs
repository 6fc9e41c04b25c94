//! SCRAM's arithmetic (RFC 5802), and what is stored of a password. As in Kafka, neither names nor
//! passwords are normalised.

use std::fmt;
use std::num::NonZero;

use num_bigint::BigUint;
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::base::config::ScramHash;

/// This and `MAX_ITERATIONS` are Kafka's bounds.
pub const MIN_ITERATIONS: u32 = 4096;
pub const MAX_ITERATIONS: u32 = 16_384;
const MAX_SALT_BYTES: usize = 1024;

/// What the catalog stores of a password. It can check a login, but is not enough to make one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub hash: ScramHash,
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

/// A password after its slow hashing: the RFC's `SaltedPassword`. It is enough to log in with, and
/// so is never stored.
pub struct SaltedPassword {
    pub hash: ScramHash,
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub key: Vec<u8>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("hash", &self.hash).finish_non_exhaustive()
    }
}

impl SaltedPassword {
    /// Runs PBKDF2, which takes milliseconds.
    pub fn new(password: &[u8], hash: ScramHash, salt: Vec<u8>, iterations: u32) -> Self {
        let algorithm = match hash {
            ScramHash::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            ScramHash::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let mut key = vec![0; digest_len(hash)];
        let rounds = NonZero::new(iterations).unwrap_or(NonZero::<u32>::MIN);
        pbkdf2::derive(algorithm, rounds, &salt, password, &mut key);
        Self { hash, iterations, salt, key }
    }

    pub fn with_new_salt(password: &[u8], hash: ScramHash, iterations: u32) -> Self {
        Self::new(password, hash, salt_from(super::random()), iterations)
    }

    pub fn credential(&self) -> Credential {
        let Self { hash, iterations, ref salt, ref key } = *self;
        let stored_key = digest_of(hash, &self.client_key());
        let server_key = sign(hash, key, b"Server Key");
        Credential { hash, iterations, salt: salt.clone(), stored_key, server_key }
    }

    /// The RFC's `ClientProof`.
    pub(super) fn proof(&self, auth_message: &str) -> Vec<u8> {
        self.credential().mask(&self.client_key(), auth_message)
    }

    fn client_key(&self) -> Vec<u8> {
        sign(self.hash, &self.key, b"Client Key")
    }
}

impl Credential {
    /// Checks the bounds of each field. The error is sent to the client.
    pub fn check(&self) -> Result<(), &'static str> {
        if !(MIN_ITERATIONS..=MAX_ITERATIONS).contains(&self.iterations) {
            Err("Iterations must be from 4096 to 16384.")
        } else if !(1..=MAX_SALT_BYTES).contains(&self.salt.len()) {
            Err("A salt has 1 to 1,024 bytes.")
        } else if [self.stored_key.len(), self.server_key.len()] != [digest_len(self.hash); 2] {
            Err("The keys do not fit the mechanism.")
        } else {
            Ok(())
        }
    }

    /// A credential for an unknown user, which no password matches. Its salt depends only on `key`,
    /// `name` and `hash`, so it is the same at every attempt, as a real one is.
    pub(super) fn decoy(key: &[u8], name: &str, hash: ScramHash, iterations: u32) -> Self {
        let seed = sign(hash, key, name.as_bytes());
        let salt = salt_from(std::array::from_fn(|at| seed[at]));
        let blank = vec![0; digest_len(hash)];
        Self { hash, iterations, salt, stored_key: blank.clone(), server_key: blank }
    }

    /// Checks a PLAIN password. This runs PBKDF2, which takes milliseconds.
    pub(super) fn matches_password(&self, password: &[u8]) -> bool {
        let salted = SaltedPassword::new(password, self.hash, self.salt.clone(), self.iterations);
        salted.credential().stored_key.ct_eq(&self.stored_key).into()
    }

    /// Checks a SCRAM client's proof.
    pub(super) fn is_proved_by(&self, proof: &[u8], auth_message: &str) -> bool {
        let found = digest_of(self.hash, &self.mask(proof, auth_message));
        proof.len() == digest_len(self.hash) && bool::from(found.ct_eq(&self.stored_key))
    }

    /// The RFC's `ServerSignature`, which shows the client that the server has this credential.
    pub(super) fn signature(&self, auth_message: &str) -> Vec<u8> {
        sign(self.hash, &self.server_key, auth_message.as_bytes())
    }

    /// XORs `bytes` with the RFC's `ClientSignature`. That turns the client's key into its proof,
    /// and back.
    fn mask(&self, bytes: &[u8], auth_message: &str) -> Vec<u8> {
        let mask = sign(self.hash, &self.stored_key, auth_message.as_bytes());
        bytes.iter().zip(mask).map(|(a, b)| a ^ b).collect()
    }
}

/// Writes 130 bits in base 36. `kafka-configs` makes its salts so, and a decoy's must not stand
/// out.
fn salt_from(mut number: [u8; 17]) -> Vec<u8> {
    number[0] &= 0b11;
    BigUint::from_bytes_be(&number).to_str_radix(36).into_bytes()
}

fn algorithm(hash: ScramHash) -> hmac::Algorithm {
    match hash {
        ScramHash::Sha256 => hmac::HMAC_SHA256,
        ScramHash::Sha512 => hmac::HMAC_SHA512,
    }
}

fn digest_len(hash: ScramHash) -> usize {
    algorithm(hash).digest_algorithm().output_len()
}

fn sign(hash: ScramHash, key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithm(hash), key), message).as_ref().into()
}

fn digest_of(hash: ScramHash, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithm(hash).digest_algorithm(), bytes).as_ref().into()
}

/// Compares two secrets in a time that tells nothing of either, not even its length.
pub fn constant_time_eq(one: &[u8], other: &[u8]) -> bool {
    digest_of(ScramHash::Sha256, one).ct_eq(&digest_of(ScramHash::Sha256, other)).into()
}
