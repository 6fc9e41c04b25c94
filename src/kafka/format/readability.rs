//! Whether Java's consumer can get past a stored batch. A checksum cannot tell, since a producer
//! computes it over whatever it sends.

use super::batch::{self, Batch};
use super::compression::{DecompressError, Decompressor, Framing, Levels};
use super::record::{self, Record};

pub enum Readability {
    /// Also if it expands too far to be checked.
    Readable,
    /// Its records can be recovered. This batch has the same ones, and is readable.
    Repackable(Batch),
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
    /// `batch` matches its checksum.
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
        if framing != Framing::Broken && holds_exactly(plain, count, Record::decode_as_java) {
            return Readability::Readable;
        }
        if !holds_exactly(plain, count, Record::decode) {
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

fn holds_exactly<'a>(
    mut plain: &'a [u8],
    count: i32,
    decode: impl Fn(&mut &'a [u8]) -> Option<Record<'a>>,
) -> bool {
    count >= 0 && (0..count).all(|_| decode(&mut plain).is_some()) && plain.is_empty()
}
