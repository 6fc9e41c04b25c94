//! SCRAM's arithmetic (RFC 5802), and what is stored of a password. As in Kafka, neither names nor
//! passwords are normalised.

use std::fmt;
use std::num::NonZero;

use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::base::config::Hash;

/// Kafka's bounds.
pub const MIN_ITERATIONS: u32 = 4096;
pub const MAX_ITERATIONS: u32 = 16_384;
const MAX_SALT_BYTES: usize = 1024;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub hash: Hash,
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

/// A password after its slow hashing. It is enough to log in with, and so is never stored.
pub struct Salted {
    pub hash: Hash,
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub key: Vec<u8>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("hash", &self.hash).finish_non_exhaustive()
    }
}

impl Salted {
    /// Takes milliseconds.
    pub fn new(password: &[u8], hash: Hash, salt: Vec<u8>, iterations: u32) -> Self {
        let algorithm = match hash {
            Hash::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Hash::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let (mut key, rounds) = (vec![0; length(hash)], NonZero::new(iterations));
        pbkdf2::derive(algorithm, rounds.unwrap_or(NonZero::<u32>::MIN), &salt, password, &mut key);
        Self { hash, iterations, salt, key }
    }

    pub fn with_new_salt(password: &[u8], hash: Hash, iterations: u32) -> Self {
        Self::new(password, hash, salt_from(super::random()), iterations)
    }

    pub fn credential(&self) -> Credential {
        let Self { hash, iterations, ref salt, ref key } = *self;
        let (stored_key, server_key) =
            (sum(hash, &self.client_key()), sign(hash, key, b"Server Key"));
        Credential { hash, iterations, salt: salt.clone(), stored_key, server_key }
    }

    pub fn has_right_length(&self) -> bool {
        self.key.len() == length(self.hash)
    }

    pub(super) fn proof(&self, transcript: &str) -> Vec<u8> {
        self.credential().mask(&self.client_key(), transcript)
    }

    fn client_key(&self) -> Vec<u8> {
        sign(self.hash, &self.key, b"Client Key")
    }
}

impl Credential {
    /// The text goes back to the client.
    pub fn check(&self) -> Result<(), &'static str> {
        if !(MIN_ITERATIONS..=MAX_ITERATIONS).contains(&self.iterations) {
            Err("Iterations must be from 4096 to 16384.")
        } else if !(1..=MAX_SALT_BYTES).contains(&self.salt.len()) {
            Err("A salt has 1 to 1,024 bytes.")
        } else if [&self.stored_key, &self.server_key]
            .iter()
            .any(|it| it.len() != length(self.hash))
        {
            Err("The keys do not fit the mechanism.")
        } else {
            Ok(())
        }
    }

    pub(super) fn decoy(key: &[u8], name: &str, hash: Hash, iterations: u32) -> Self {
        let seed = sign(hash, key, name.as_bytes());
        let (salt, blank) = (salt_from(std::array::from_fn(|at| seed[at])), vec![0; length(hash)]);
        Self { hash, iterations, salt, stored_key: blank.clone(), server_key: blank }
    }

    /// Takes milliseconds.
    pub(super) fn is_of(&self, password: &[u8]) -> bool {
        let salted = Salted::new(password, self.hash, self.salt.clone(), self.iterations);
        salted.credential().stored_key.ct_eq(&self.stored_key).into()
    }

    pub(super) fn is_proved_by(&self, proof: &[u8], transcript: &str) -> bool {
        let found = sum(self.hash, &self.mask(proof, transcript));
        proof.len() == length(self.hash) && bool::from(found.ct_eq(&self.stored_key))
    }

    /// Shows the client that the server has this credential.
    pub(super) fn signature(&self, transcript: &str) -> Vec<u8> {
        sign(self.hash, &self.server_key, transcript.as_bytes())
    }

    /// Turns the client's key into its proof, and back.
    fn mask(&self, bytes: &[u8], transcript: &str) -> Vec<u8> {
        let mask = sign(self.hash, &self.stored_key, transcript.as_bytes());
        bytes.iter().zip(mask).map(|(a, b)| a ^ b).collect()
    }
}

/// 130 bits in base 36, as `kafka-configs` makes them, so that a decoy's does not stand out.
fn salt_from(mut number: [u8; 17]) -> Vec<u8> {
    number[0] &= 0b11;
    let mut digits = Vec::new();
    while digits.is_empty() || number != [0; 17] {
        let remainder = number.iter_mut().fold(0, |carry, byte| {
            let part = carry << 8 | u32::from(*byte);
            *byte = (part / 36) as u8;
            part % 36
        });
        digits.extend(char::from_digit(remainder, 36).map(|it| it as u8));
    }
    digits.reverse();
    digits
}

fn algorithm(hash: Hash) -> hmac::Algorithm {
    match hash {
        Hash::Sha256 => hmac::HMAC_SHA256,
        Hash::Sha512 => hmac::HMAC_SHA512,
    }
}

fn length(hash: Hash) -> usize {
    algorithm(hash).digest_algorithm().output_len()
}

fn sign(hash: Hash, key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithm(hash), key), message).as_ref().into()
}

fn sum(hash: Hash, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithm(hash).digest_algorithm(), bytes).as_ref().into()
}

/// In a time that tells nothing of either, not even its length.
pub fn are_equal(one: &[u8], other: &[u8]) -> bool {
    sum(Hash::Sha256, one).ct_eq(&sum(Hash::Sha256, other)).into()
}
