//! The last 16 bytes of a segment that is being written. They stand in the padding that `O_DIRECT`
//! needs anyway, and go when the padding is cut off.
//!
//! ```text
//! batches, zeros, magic "SWP" 0x01, durable offset i64, CRC-32 of the key and the offset
//! ```
//!
//! A trailer says which batches were durable before the write that carried it. For example, batches
//! 0 to 18 have been synced one by one, and the write of batch 19 ends in a trailer with offset 19.
//! If recovery finds batch 1 bad, no crash can have torn it, so it is damaged and nothing is cut.
//!
//! Integers are little-endian. No producer knows the key, so no record can pass for a trailer.

use std::ops::Range;

use crate::base::Offset;

pub const BYTES: usize = 16;
const MAGIC: &[u8; 4] = b"SWP\x01";

/// Makes the trailer which says that every offset below `durable` is durable.
pub fn encode(key: u32, durable: Offset) -> [u8; BYTES] {
    let mut trailer = [0; BYTES];
    let offset = durable.0.to_le_bytes();
    let mut hasher = crc32fast::Hasher::new_with_initial(key);
    hasher.update(&offset);
    trailer[..4].copy_from_slice(MAGIC);
    trailer[4..12].copy_from_slice(&offset);
    trailer[12..].copy_from_slice(&hasher.finalize().to_le_bytes());
    trailer
}

/// Returns the durable offset, if `bytes` are a trailer that was made with `key`.
pub fn decode(key: u32, bytes: &[u8]) -> Option<Offset> {
    let durable = Offset(i64::from_le_bytes(*bytes.strip_prefix(MAGIC)?.first_chunk()?));
    (encode(key, durable) == bytes).then_some(durable)
}

/// Whether `bytes`, which end where their file does, are zeros and perhaps a trailer.
pub fn is_padding(bytes: &[u8]) -> bool {
    let (zeros, last) = bytes.split_at(bytes.len().saturating_sub(BYTES));
    let has_trailer = last.len() == BYTES && last.starts_with(MAGIC);
    is_zero(if has_trailer { zeros } else { bytes })
}

/// Whether every byte is zero. Comparing slices is far faster than a loop that may stop early.
pub fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|chunk| ZEROS.starts_with(chunk))
}

/// The positions at which a file of this length would have its trailer.
pub fn place(file_len: u64) -> Range<u64> {
    file_len.saturating_sub(BYTES as u64)..file_len
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trailer_counts_only_with_its_key_and_every_bit() {
        let trailer = encode(7, Offset(19));
        assert_eq!([7, 8].map(|key| decode(key, &trailer)), [Some(Offset(19)), None]);
        for bit in 0..BYTES * 8 {
            let mut flipped = trailer;
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(decode(7, &flipped), None);
        }
        assert!(is_padding(&[&[0; 5][..], &trailer].concat()) && is_padding(&[0; 3]));
        assert!(!is_padding(&[&[1][..], &trailer].concat()) && !is_padding(&trailer[1..]));
    }
}
