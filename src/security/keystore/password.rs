//! How stores hash a password.

use der::Sequence;
use der::asn1::OctetString;
use hmac::digest::Digest;
use hmac::digest::block_api::BlockSizeUser;

use super::error::StoreError;

/// This is Java's limit too. It keeps a damaged count from holding up the start for hours.
const MAX_ITERATIONS: u32 = 5_000_000;

/// The parameters of most schemes.
#[derive(Sequence)]
pub struct Salted {
    pub salt: OctetString,
    pub iterations: u32,
}

/// What PKCS #12 derives bytes for, with its number for each.
#[derive(Clone, Copy)]
pub enum Purpose {
    Key = 1,
    Iv = 2,
    Mac = 3,
}

impl Salted {
    /// Derives `length` bytes from a password, as appendix B of RFC 7292 says.
    pub fn derive_for_pkcs12<D: Digest + BlockSizeUser>(
        &self,
        password: &str,
        purpose: Purpose,
        length: usize,
    ) -> Vec<u8> {
        let block = D::block_size();
        let fill_blocks = |bytes: &[u8]| {
            Vec::from_iter(bytes.iter().copied().cycle().take(bytes.len().next_multiple_of(block)))
        };
        let mut input = fill_blocks(self.salt.as_bytes());
        input.extend(fill_blocks(&[utf16(password), vec![0, 0]].concat()));
        let mut derived = Vec::new();
        while derived.len() < length {
            let first = D::digest([&vec![purpose as u8; block], &input[..]].concat());
            let hash = (1..self.iterations).fold(first, |last, _| D::digest(last));
            derived.extend_from_slice(&hash);
            let addend = fill_blocks(&hash);
            input.chunks_mut(block).for_each(|number| add_with_carry(number, &addend));
        }
        derived.truncate(length);
        derived
    }
}

pub fn check_iterations(count: u32) -> Result<(), StoreError> {
    match count {
        0 => Err(StoreError::Damaged),
        1..=MAX_ITERATIONS => Ok(()),
        _ => Err(StoreError::Unsupported(format!("{count} rounds of hashing"))),
    }
}

/// A password as Java's stores hash it.
pub fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// Adds `addend` and 1 to a big-endian `number` of the same size, which wraps around.
fn add_with_carry(number: &mut [u8], addend: &[u8]) {
    let mut carry = 1;
    for (byte, other) in number.iter_mut().zip(addend).rev() {
        [carry, *byte] = (u16::from(*byte) + u16::from(*other) + u16::from(carry)).to_be_bytes();
    }
}
