//! Variable-length integers, as in Protocol Buffers: seven bits to a byte, the lowest first, with
//! the top bit set on every byte but the last.
//!
//! The wire protocol's flexible versions use unsigned ones. Records use signed ones, which are
//! zigzag-encoded first (0, −1, 1, −2 become 0, 1, 2, 3) so that small negative numbers stay short.

use bytes::BufMut;

/// The most bytes that a varint of 32 bits needs.
pub const INT_BYTES: usize = 5;
/// The most bytes that a varint of 64 bits needs.
pub const LONG_BYTES: usize = 10;

/// Takes a varint off the front of `bytes`. Returns `None` if they end before it does, or if it
/// does not end within `MAX_BYTES`.
#[inline]
pub fn take_unsigned<const MAX_BYTES: usize>(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..7 * MAX_BYTES).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[inline]
pub fn take_signed<const MAX_BYTES: usize>(bytes: &mut &[u8]) -> Option<i64> {
    take_unsigned::<MAX_BYTES>(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline]
pub fn put_unsigned(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

#[inline]
pub fn put_signed(out: &mut impl BufMut, value: i64) {
    put_unsigned(out, zigzag(value));
}

/// The number of bytes that [`put_signed`] writes for `value`.
pub fn signed_size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
