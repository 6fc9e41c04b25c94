//! Turning BER into DER, which is all that the parsers read. Bouncy Castle and NSS write PKCS #12 in
//! BER, where a value may end with two zeros in place of having a length, and a string of bytes may
//! come in pieces.

use bytes::Buf;
use der::{Encode, Length};

use super::error::StoreError;

const CONSTRUCTED: u8 = 0x20;
const OCTET_STRING: u8 = 0x04;
const END_OF_CONTENTS: [u8; 2] = [0, 0];
/// A store nests about 10 deep. The limit keeps a damaged one from overflowing the stack.
const MAX_DEPTH: usize = 32;

/// Takes one value off the start of `ber`, and returns its DER.
pub fn take(ber: &mut &[u8]) -> Result<Vec<u8>, StoreError> {
    let (tag, contents) = take_value(ber, 0)?;
    encode(tag, contents)
}

/// Returns the value's tag and contents, as DER has them.
fn take_value(rest: &mut &[u8], depth: usize) -> Result<(u8, Vec<u8>), StoreError> {
    let tag = rest.try_get_u8()?;
    let mut bounded = match take_length(rest)? {
        Some(length) => Some(rest.split_off(..length).ok_or(StoreError::Damaged)?),
        None => None,
    };
    if tag & CONSTRUCTED == 0 {
        return Ok((tag, bounded.ok_or(StoreError::Damaged)?.into()));
    }
    if depth == MAX_DEPTH {
        return Err(StoreError::Damaged);
    }
    let is_in_pieces = tag == CONSTRUCTED | OCTET_STRING;
    let has_length = bounded.is_some();
    let items = bounded.as_mut().unwrap_or(rest);
    let mut contents = Vec::new();
    while !(if has_length { items.is_empty() } else { items.starts_with(&END_OF_CONTENTS) }) {
        let (tag, item) = take_value(items, depth + 1)?;
        contents.extend(if is_in_pieces { item } else { encode(tag, item)? });
    }
    if !has_length {
        items.advance(END_OF_CONTENTS.len());
    }
    Ok((if is_in_pieces { OCTET_STRING } else { tag }, contents))
}

/// `None` if the value goes on until its end is marked.
fn take_length(rest: &mut &[u8]) -> Result<Option<usize>, StoreError> {
    match rest.try_get_u8()? {
        length @ ..0x80 => Ok(Some(length.into())),
        0x80 => Ok(None),
        first @ 0x81..=0x84 => Ok(Some(rest.try_get_uint(usize::from(first - 0x80))? as usize)),
        _ => Err(StoreError::Damaged),
    }
}

fn encode(tag: u8, contents: Vec<u8>) -> Result<Vec<u8>, StoreError> {
    Ok([vec![tag], Length::try_from(contents.len())?.to_der()?, contents].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_are_filled_in_and_pieces_joined() {
        let ber = b"\x30\x80\x24\x80\x04\x01a\x24\x04\x04\x81\x01b\0\0\x30\x00\0\0\n";
        let mut rest = &ber[..];
        assert_eq!(take(&mut rest).unwrap(), b"\x30\x06\x04\x02ab\x30\x00");
        assert_eq!(rest, b"\n");
        for length in 0..ber.len() - 1 {
            assert_eq!(take(&mut &ber[..length]), Err(StoreError::Damaged), "{length}");
        }
    }

    #[test]
    fn endless_nesting_is_damage() {
        assert_eq!(take(&mut &[0x30, 0x80].repeat(1 << 20)[..]), Err(StoreError::Damaged));
    }
}
