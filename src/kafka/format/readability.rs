//! Tells whether Java's consumer can get past a stored batch. A checksum cannot tell that, since a
//! producer computes it over whatever it sends.

use super::batch::{self, Batch};
use super::compression::{DecompressError, Decompressor, Framing, Levels};
use super::record::{self, Record, check_count};

pub enum Readability {
    /// Java can read the batch, or it expands too far to be checked.
    Readable,
    /// Java cannot read it, but its records can be recovered. This readable batch has the same
    /// ones.
    Repackable(Batch),
    /// Its records cannot be decoded.
    Unreadable,
}

/// Checks batch after batch, reusing its memory.
pub struct ReadabilityCheck(Decompressor);

impl Default for ReadabilityCheck {
    fn default() -> Self {
        Self(Decompressor::new(batch::MAX_BYTES))
    }
}

impl ReadabilityCheck {
    /// Judges a batch that matches its checksum.
    pub fn of(&mut self, Batch { header, records }: &Batch) -> Readability {
        // A consumer does not open a batch that compaction has emptied.
        if header.record_count == 0 {
            return Readability::Readable;
        }
        let Some(codec) = header.codec() else { return Readability::Unreadable };
        let (plain, framing) = match self.0.decode(codec, records) {
            Ok(decoded) => decoded,
            Err(DecompressError::TooLarge { .. }) => return Readability::Readable,
            Err(DecompressError::Undecodable) => return Readability::Unreadable,
        };
        let count = header.record_count;
        if framing != Framing::Broken && check_count(plain, count, Record::decode_as_java).is_ok() {
            return Readability::Readable;
        }
        if check_count(plain, count, Record::decode).is_err() {
            return Readability::Unreadable;
        }
        let mut encoded = Vec::with_capacity(plain.len());
        for record in record::iter(plain) {
            let headers = record::encode_headers(record.headers());
            Record { headers: &headers, ..record }.encode(&mut encoded);
        }
        let repacked = Batch::compress(*header, &encoded, codec, Levels::default());
        if repacked.size() > batch::MAX_BYTES {
            return Readability::Unreadable;
        }
        Readability::Repackable(repacked)
    }
}
