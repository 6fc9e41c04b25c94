//! What is known of a record without holding its value or its headers, and a parser that finds that
//! in a record which arrives in pieces.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

use super::batch::Header;
use super::record::Record;
use crate::base::{Offset, Timestamp};
use crate::kafka::varint::{LONG_BYTES, take_signed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordHead<'a> {
    pub offset: Offset,
    /// The timestamp that a consumer sees.
    pub timestamp: Timestamp,
    /// A small batch can hold a key of 2 GB. So a key that is longer than the reader's
    /// [limit](super::reader::RecordReader::with_key_limit) may be cut short, though never to a
    /// length within that limit.
    pub key: Option<&'a [u8]>,
    /// The SHA-256 of what has been cut off the key. A reader whose limit is 0 leaves it out.
    pub cut_digest: Option<&'a [u8; 32]>,
    pub has_value: bool,
    /// The size of the whole record, uncompressed.
    pub size: usize,
}

impl<'a> RecordHead<'a> {
    /// The key in a form that is the same whether or not it was cut short. `limit` is the reader's.
    /// A longer key becomes its first `limit + 1` bytes and the SHA-256 of the rest, so it never
    /// equals one that is within the limit.
    #[inline]
    pub fn comparable_key(&self, limit: usize) -> Option<Cow<'a, [u8]>> {
        let key = self.key?;
        let Some((kept, rest)) = key.split_at_checked(limit + 1) else { return Some(key.into()) };
        let digest = self.cut_digest.copied().unwrap_or_else(|| Sha256::digest(rest).into());
        Some([kept, &digest[..]].concat().into())
    }

    /// Takes a record off the front of `bytes`, in which a 32-bit number may take up to `MAX`
    /// bytes. If it is cut off or malformed, this leaves it for a [`HeadParser`].
    #[inline]
    pub(super) fn take<const MAX: usize>(header: &Header, bytes: &mut &'a [u8]) -> Option<Self> {
        let mut rest = *bytes;
        let record = Record::decode_with::<MAX>(&mut rest)?;
        Some(Self {
            offset: header.offset_of(&record),
            timestamp: header.timestamp_of(&record),
            key: record.key,
            cut_digest: None,
            has_value: record.value.is_some(),
            size: std::mem::replace(bytes, rest).len() - rest.len(),
        })
    }
}

pub(super) struct Malformed;

/// A record's numbers, in their order. A key's or a value's is its length.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Field {
    #[default]
    Length,
    TimestampDelta,
    OffsetDelta,
    Key,
    Value,
    HeaderCount,
    HeaderKey,
    HeaderValue,
    End,
}

/// Parses one record after another from pieces of any size.
///
/// A record is a series of numbers, each followed by some bytes of content or none. For example,
/// when a piece ends 100 bytes into a value of 1,000, the parser is left with 900 `content_bytes`
/// to pass, and the header count as its `next` number.
#[derive(Default)]
pub(super) struct HeadParser {
    record: PartialRecord,
    key: Vec<u8>,
    max_key_bytes: usize,
    /// The hash of what `key` has had no room for, while its record is being read, and afterwards.
    cut_hasher: Option<Sha256>,
    cut_digest: Option<[u8; 32]>,
}

#[derive(Default)]
struct PartialRecord {
    next: Field,
    content_bytes: usize,
    /// How much of the record's length is left, after the content.
    unread_bytes: usize,
    unread_headers: u32,
    size: usize,
    timestamp_delta: i64,
    offset_delta: i32,
    has_key: bool,
    has_value: bool,
}

impl HeadParser {
    pub fn with_key_limit(max_key_bytes: usize) -> Self {
        Self { max_key_bytes, ..Self::default() }
    }

    #[inline]
    pub fn is_between_records(&self) -> bool {
        self.record.next == Field::Length
    }

    #[inline]
    pub fn reset(&mut self) {
        self.record.next = Field::Length;
        self.record.content_bytes = 0;
    }

    pub fn memory_bytes(&self) -> usize {
        self.key.capacity()
    }

    /// Takes what it can of a record from `bytes`, and returns its head if that was the end of it.
    /// It leaves a number that is cut off, which must be offered again with what follows.
    pub fn feed<const MAX: usize>(
        &mut self,
        header: &Header,
        bytes: &mut &[u8],
    ) -> Result<Option<RecordHead<'_>>, Malformed> {
        loop {
            let (content, rest) = bytes.split_at(bytes.len().min(self.record.content_bytes));
            *bytes = rest;
            self.record.content_bytes -= content.len();
            if self.record.next == Field::Value {
                self.add_to_key(content);
            }
            if self.record.content_bytes > 0 {
                return Ok(None);
            }
            if self.record.next == Field::End {
                return self.finish(header).map(Some);
            }
            let (number, max_bytes) = match self.record.next {
                Field::TimestampDelta => (take_signed::<LONG_BYTES>(bytes), LONG_BYTES),
                _ => (take_signed::<MAX>(bytes), MAX),
            };
            let Some(number) = number else {
                *bytes = rest;
                return if rest.len() < max_bytes { Ok(None) } else { Err(Malformed) };
            };
            if self.is_between_records() {
                self.key.clear();
                self.cut_hasher = None;
            }
            self.record.note(number, rest.len() - bytes.len()).ok_or(Malformed)?;
        }
    }

    fn add_to_key(&mut self, piece: &[u8]) {
        let room = self.max_key_bytes + 1 - self.key.len();
        let (kept, cut) = piece.split_at(piece.len().min(room));
        self.key.extend_from_slice(kept);
        if self.max_key_bytes > 0 && !cut.is_empty() {
            self.cut_hasher.get_or_insert_default().update(cut);
        }
    }

    fn finish(&mut self, header: &Header) -> Result<RecordHead<'_>, Malformed> {
        let record = std::mem::take(&mut self.record);
        if record.unread_bytes > 0 {
            return Err(Malformed);
        }
        self.cut_digest = self.cut_hasher.take().map(|hasher| hasher.finalize().into());
        Ok(RecordHead {
            offset: header.offset_at(record.offset_delta),
            timestamp: header.timestamp_at(record.timestamp_delta),
            key: record.has_key.then_some(&self.key),
            cut_digest: self.cut_digest.as_ref(),
            has_value: record.has_value,
            size: record.size,
        })
    }
}

impl PartialRecord {
    /// Notes the next number, which took `number_bytes`. Returns `None` if the record is malformed.
    fn note(&mut self, number: i64, number_bytes: usize) -> Option<()> {
        let int =
            if self.next == Field::TimestampDelta { 0 } else { i32::try_from(number).ok()? };
        let length = usize::try_from(int).ok();
        let (content_bytes, next) = match self.next {
            Field::Length => {
                self.size = number_bytes + length?;
                self.unread_bytes = self.size;
                // The content is the byte of attributes, which mean nothing.
                (1, Field::TimestampDelta)
            }
            Field::TimestampDelta => {
                self.timestamp_delta = number;
                (0, Field::OffsetDelta)
            }
            Field::OffsetDelta => {
                self.offset_delta = int;
                (0, Field::Key)
            }
            Field::Key => {
                self.has_key = length.is_some();
                (length.unwrap_or(0), Field::Value)
            }
            Field::Value => {
                self.has_value = length.is_some();
                (length.unwrap_or(0), Field::HeaderCount)
            }
            Field::HeaderCount => {
                self.unread_headers = length? as u32;
                (0, self.next_header())
            }
            Field::HeaderKey => (length?, Field::HeaderValue),
            Field::HeaderValue => {
                self.unread_headers -= 1;
                (length.unwrap_or(0), self.next_header())
            }
            Field::End => unreachable!("no number follows the end"),
        };
        self.unread_bytes = self.unread_bytes.checked_sub(number_bytes + content_bytes)?;
        self.content_bytes = content_bytes;
        self.next = next;
        Some(())
    }

    fn next_header(&self) -> Field {
        if self.unread_headers == 0 { Field::End } else { Field::HeaderKey }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::kafka::format::record::encode_headers;
    use crate::kafka::varint::INT_BYTES;

    /// The first record's head, from a parser that gets `step` more bytes at a time.
    fn in_pieces(bytes: &[u8], step: usize) -> Option<String> {
        let mut parser = HeadParser::with_key_limit(1000);
        let mut taken = 0;
        for end in (step..bytes.len() + step).step_by(step) {
            let piece = &bytes[taken..end.min(bytes.len())];
            let mut rest = piece;
            if let Some(head) = parser.feed::<INT_BYTES>(&Header::BLANK, &mut rest).ok()? {
                return Some(format!("{head:?}"));
            }
            taken += piece.len() - rest.len();
        }
        None
    }

    #[test]
    fn a_key_that_is_cut_short_compares_as_it_does_whole() {
        const LIMIT: usize = 3;
        let keys = ["aaa", "aaaa", "aaab", "aaaaa", "aaaab", "aaaaaaaaab", "aaaaaaaaac", "a"];
        let mut parser = HeadParser::with_key_limit(LIMIT);
        let forms = keys.map(|key| {
            let mut bytes = Vec::new();
            Record::new(0, Some(key.as_bytes()), None).encode(&mut bytes);
            let whole = RecordHead::take::<INT_BYTES>(&Header::BLANK, &mut &bytes[..]).unwrap();
            let cut = bytes.chunks(1).find_map(|mut piece| {
                let head = parser.feed::<INT_BYTES>(&Header::BLANK, &mut piece).ok()??;
                head.comparable_key(LIMIT).map(Cow::into_owned)
            });
            assert_eq!(cut.as_deref(), whole.comparable_key(LIMIT).as_deref(), "{key}");
            cut
        });
        assert_eq!(std::collections::BTreeSet::from(forms).len(), keys.len());
    }

    proptest! {
        #[test]
        fn a_record_in_pieces_is_judged_as_it_is_whole(
            timestamp_delta: i64, offset_delta: i32, key: Option<Vec<u8>>, value: Option<Vec<u8>>,
            headers in prop::collection::vec(any::<([u8; 2], Option<[u8; 1]>)>(), 0..3),
            changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
            step in 1..20usize,
        ) {
            let headers = headers.iter().map(|(key, value)| (&key[..], value.as_ref().map(|it| &it[..])));
            let headers = &encode_headers(headers);
            let record = Record::new(offset_delta, key.as_deref(), value.as_deref());
            let mut bytes = Vec::new();
            Record { timestamp_delta, headers, ..record }.encode(&mut bytes);
            for (at, byte) in changes {
                *at.get_mut(&mut bytes) = byte;
            }
            let whole = RecordHead::take::<INT_BYTES>(&Header::BLANK, &mut &bytes[..]);
            prop_assert_eq!(in_pieces(&bytes, step), whole.map(|head| format!("{head:?}")));
        }
    }
}
