//! The records inside a batch, once decompressed. Numbers and lengths are zigzag varints, and a
//! length of −1 is null.
//!
//! ```text
//! length, attributes (one byte), timestamp delta, offset delta, key, value,
//! header count, then a key and a value for each header
//! ```

use crate::kafka::varint::{INT_BYTES, LONG_BYTES, put_signed, signed_size, take_signed};

/// [`Record::headers`](Record#structfield.headers) for a record that has none.
pub const NO_HEADERS: &[u8] = &[0];
/// The least and the most that a record takes besides its key, its value and its headers.
pub const MIN_FRAMING_BYTES: usize = 6;
pub const MAX_FRAMING_BYTES: usize = 1 + LONG_BYTES + 4 * INT_BYTES;

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The header count and the headers, still encoded.
    pub headers: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn new(offset_delta: i32, key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Self {
        Self { timestamp_delta: 0, offset_delta, key, value, headers: NO_HEADERS }
    }

    /// Takes one record off the front of `bytes`; `None` if it is malformed.
    #[inline]
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        Self::decode_with::<LONG_BYTES>(bytes)
    }

    /// Decodes a record in which a 32-bit number may take up to `MAX` bytes.
    #[inline]
    pub(super) fn decode_with<const MAX: usize>(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut body = take_nullable::<MAX>(bytes)??;
        let _attributes = body.split_off_first()?;
        let record = Self {
            timestamp_delta: take_signed::<LONG_BYTES>(&mut body)?,
            offset_delta: take_signed::<MAX>(&mut body)?.try_into().ok()?,
            key: take_nullable::<MAX>(&mut body)?,
            value: take_nullable::<MAX>(&mut body)?,
            headers: body,
        };
        for _ in 0..u32::try_from(take_signed::<MAX>(&mut body)?).ok()? {
            take_header::<MAX>(&mut body)?;
        }
        body.is_empty().then_some(record)
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let nullable_size = |bytes: Option<&[u8]>| {
            bytes.map_or(1, |bytes| signed_size(bytes.len() as i64) + bytes.len())
        };
        let rest_bytes = nullable_size(self.key) + nullable_size(self.value) + self.headers.len();
        let Self { timestamp_delta, offset_delta, .. } = *self;
        RecordFront { timestamp_delta, offset_delta, rest_bytes }.encode(out);
        put_nullable(out, self.key);
        put_nullable(out, self.value);
        out.extend_from_slice(self.headers);
    }

    /// The size of the key, the value and the encoded headers together.
    #[inline]
    pub fn content_bytes(&self) -> usize {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        length(self.key) + length(self.value) + self.headers.len()
    }

    /// Each header's key and value, in order. Keys may repeat.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut bytes = self.headers;
        take_signed::<LONG_BYTES>(&mut bytes);
        std::iter::from_fn(move || take_header::<LONG_BYTES>(&mut bytes))
    }
}

/// What stands before a record's key. The rest can be copied without being understood.
#[derive(Clone, Copy)]
pub(super) struct RecordFront {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    /// The size of the key, the value and the headers, with their lengths.
    pub rest_bytes: usize,
}

impl RecordFront {
    pub const MAX_BYTES: usize = 1 + 3 * LONG_BYTES;

    /// Takes the front of a record off `bytes`, which need not have the rest.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let length = take_length::<LONG_BYTES>(bytes)??;
        let before = bytes.len();
        let _attributes = bytes.split_off_first()?;
        Some(Self {
            timestamp_delta: take_signed::<LONG_BYTES>(bytes)?,
            offset_delta: take_signed::<LONG_BYTES>(bytes)?.try_into().ok()?,
            rest_bytes: length.checked_sub(before - bytes.len())?,
        })
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let deltas = signed_size(self.timestamp_delta) + signed_size(self.offset_delta.into());
        put_signed(out, (1 + deltas + self.rest_bytes) as i64);
        out.push(0);
        put_signed(out, self.timestamp_delta);
        put_signed(out, self.offset_delta.into());
    }
}

/// The records in `plain`, up to the first malformed one.
pub fn iter(mut plain: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || Record::decode(&mut plain))
}

/// Encodes keys and values in the form that [`Record::headers`](Record#structfield.headers) has.
pub fn encode_headers<'a>(
    headers: impl IntoIterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) -> Vec<u8> {
    let mut encoder = HeaderEncoder::default();
    headers.into_iter().for_each(|(key, value)| encoder.push(key, value));
    encoder.finish().to_vec()
}

/// Encodes the headers of record after record, reusing its memory.
#[derive(Default)]
pub struct HeaderEncoder {
    count: i64,
    /// The keys and values so far. They wait here because their count comes before them.
    entries: Vec<u8>,
    encoded: Vec<u8>,
}

impl HeaderEncoder {
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.count += 1;
        put_nullable(&mut self.entries, Some(key));
        put_nullable(&mut self.entries, value);
    }

    /// Encodes the headers that were pushed since the last call.
    pub fn finish(&mut self) -> &[u8] {
        self.encoded.clear();
        put_signed(&mut self.encoded, std::mem::take(&mut self.count));
        self.encoded.append(&mut self.entries);
        &self.encoded
    }
}

fn take_header<'a, const MAX: usize>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((take_nullable::<MAX>(bytes)??, take_nullable::<MAX>(bytes)?))
}

/// Takes a length and that many bytes. The outer `None` is malformed input, and the inner is null.
#[inline]
fn take_nullable<'a, const MAX: usize>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_length::<MAX>(bytes)? {
        Some(length) => bytes.split_off(..length).map(Some),
        None => Some(None),
    }
}

/// Takes a length. The outer `None` is malformed input, and the inner is null.
#[inline]
pub(super) fn take_length<const MAX: usize>(bytes: &mut &[u8]) -> Option<Option<usize>> {
    Some(usize::try_from(i32::try_from(take_signed::<MAX>(bytes)?).ok()?).ok())
}

#[inline]
fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_signed(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn repeated_header_keys_and_null_header_values_are_kept() {
        let bytes = [26, 0, 0, 0, 1, 1, 4, 2, b'h', 2, b'a', 2, b'h', 1];
        let record = Record::decode(&mut &bytes[..]).unwrap();
        let headers: Vec<_> = record.headers().collect();
        assert_eq!(headers, [(&b"h"[..], Some(&b"a"[..])), (&b"h"[..], None)]);
    }

    #[test]
    fn a_null_header_key_and_surplus_bytes_are_malformed() {
        assert_eq!(Record::decode(&mut &[16, 0, 0, 0, 1, 1, 2, 1, 1][..]), None);
        assert_eq!(Record::decode(&mut &[14, 0, 0, 0, 1, 1, 0, 0][..]), None);
    }

    proptest! {
        #[test]
        fn records_round_trip(
            timestamp_delta: i64, offset_delta: i32, key: Option<Vec<u8>>, value: Option<Vec<u8>>,
        ) {
            let record = Record::new(offset_delta, key.as_deref(), value.as_deref());
            let record = Record { timestamp_delta, ..record };
            let mut bytes = Vec::new();
            record.encode(&mut bytes);
            prop_assert_eq!(iter(&bytes).collect::<Vec<_>>(), [record]);
        }
    }
}
