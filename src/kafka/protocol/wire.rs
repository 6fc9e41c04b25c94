//! The protocol's primitive types, in their classic and their flexible encodings.
//!
//! No length from the wire sizes an allocation until it has been checked against the bytes that
//! are left and against the reader's allowance.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::ErrorCode;
use crate::base::{Offset, Timestamp, Uuid};
use crate::kafka::varint::{self, INT_BYTES};

/// Records shorter than this are copied into the response: an `iovec` of their own costs more.
pub const SHARE_FROM_BYTES: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("it has a null or negative length where a value is required")]
    BadLength,
    #[error("it has a string that is not UTF-8")]
    NotUtf8,
    #[error("it has too many elements to decode")]
    TooManyElements,
    #[error("it has a version that is not known")]
    BadVersion,
    #[error("it answers a request that was not made")]
    OutOfTurn,
}

impl From<bytes::TryGetError> for DecodeError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Truncated
    }
}

/// A value with an encoding on the wire.
pub trait Wire: Sized {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError>;
    fn write(&self, writer: &mut Writer);

    /// How long a response asks its client to wait: its field of this name, if it has one.
    fn throttle_time_ms(&self) -> i32 {
        0
    }
}

/// How a classic version encodes a length: in 16 bits or in 32. Flexible versions use a varint for
/// both.
#[derive(Clone, Copy)]
pub enum Prefix {
    Short,
    Long,
}

/// Decodes values from the front of a buffer. Byte fields share that buffer, and are not copied.
#[derive(Clone)]
pub struct Reader {
    bytes: Bytes,
    pub(super) version: i16,
    pub(super) flexible: bool,
    /// The memory that decoding may still take. It needs a limit, since one byte on the wire can
    /// stand for a whole struct.
    allowance: usize,
}

impl Reader {
    pub fn new(bytes: Bytes, allowance: usize) -> Self {
        Self { bytes, version: 0, flexible: false, allowance }
    }

    /// The memory that decoding may still take.
    pub fn allowance(&self) -> usize {
        self.allowance
    }

    /// Reads what follows as `version` of a message that is flexible from `flexible_from` on.
    pub(super) fn set_version(&mut self, version: i16, flexible_from: i16) {
        self.version = version;
        self.flexible = version >= flexible_from;
    }

    pub fn read<T: Wire>(&mut self) -> Result<T, DecodeError> {
        T::read(self)
    }

    /// Looks ahead for one of the tagged fields that come next.
    pub(super) fn find_tag<T: Wire>(&mut self, wanted: u32) -> Result<Option<T>, DecodeError> {
        let mut ahead = self.clone();
        for _ in 0..ahead.tag_count()? {
            let (tag, bytes) = ahead.tagged_field()?;
            if tag == wanted {
                let mut field = Self { bytes, ..ahead };
                let value = field.read()?;
                self.allowance = field.allowance;
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// Looks at the bytes of the string that comes next, in the classic encoding. A null or a
    /// malformed string has none.
    pub fn peek_string(&self) -> &[u8] {
        let string = || {
            let (length, rest) = self.bytes.split_first_chunk()?;
            rest.get(..usize::try_from(i16::from_be_bytes(*length)).ok()?)
        };
        string().unwrap_or_default()
    }

    pub(super) fn skip_string(&mut self) -> Result<(), DecodeError> {
        self.length(Prefix::Short).map(|length| self.bytes.advance(length.unwrap_or(0)))
    }

    /// Skips a struct's tagged fields.
    pub(super) fn skip_tags(&mut self) -> Result<(), DecodeError> {
        (0..self.tag_count()?).try_for_each(|_| self.tagged_field().map(drop))
    }

    fn tag_count(&mut self) -> Result<u32, DecodeError> {
        if self.flexible { self.varint() } else { Ok(0) }
    }

    /// Reads one tagged field, and returns its tag and its bytes.
    fn tagged_field(&mut self) -> Result<(u32, Bytes), DecodeError> {
        let tag = self.varint()?;
        let length = self.varint()?;
        Ok((tag, self.take(length as usize)?))
    }

    pub(super) fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut rest = &self.bytes[..];
        let Some(value) = varint::take_unsigned::<INT_BYTES>(&mut rest) else {
            let is_short = self.bytes.len() < INT_BYTES;
            return Err(if is_short { DecodeError::Truncated } else { DecodeError::BadLength });
        };
        self.bytes.advance(self.bytes.len() - rest.len());
        Ok(value as u32)
    }

    /// Reads a length, where `None` means null. Every element takes at least a byte, so a length
    /// above what is left is an error.
    fn length(&mut self, prefix: Prefix) -> Result<Option<usize>, DecodeError> {
        let length: i64 = match prefix {
            _ if self.flexible => i64::from(self.varint()?) - 1,
            Prefix::Short => self.bytes.try_get_i16()?.into(),
            Prefix::Long => self.bytes.try_get_i32()?.into(),
        };
        match usize::try_from(length) {
            Ok(length) if length > self.bytes.len() => Err(DecodeError::Truncated),
            length => Ok(length.ok()),
        }
    }

    fn take(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        if length > self.bytes.len() {
            return Err(DecodeError::Truncated);
        }
        Ok(self.bytes.split_to(length))
    }

    /// Takes `bytes` off the allowance, before they are allocated.
    pub fn spend(&mut self, bytes: usize) -> Result<(), DecodeError> {
        self.allowance = self.allowance.checked_sub(bytes).ok_or(DecodeError::TooManyElements)?;
        Ok(())
    }
}

/// Builds a message as a list of buffers, so that records are shared rather than copied.
pub struct Writer {
    /// The finished buffers, which come before `current`.
    done: Vec<Bytes>,
    done_bytes: usize,
    current: BytesMut,
    pub(super) version: i16,
    pub(super) flexible: bool,
    /// Each error code that has been written, once. The metrics count these, so no handler can
    /// forget to report an error.
    pub(super) errors: Vec<ErrorCode>,
    /// Where each [`Records`] that is not empty has been written.
    pub(super) record_ranges: Vec<Range<usize>>,
}

impl Writer {
    pub(super) fn new(version: i16, flexible: bool) -> Self {
        let current = BytesMut::with_capacity(256);
        let (done, done_bytes, errors, record_ranges) = Default::default();
        Self { done, done_bytes, current, version, flexible, errors, record_ranges }
    }

    /// How many bytes have been written.
    fn position(&self) -> usize {
        self.done_bytes + self.current.len()
    }

    /// Starts a frame, leaving room for its length.
    pub(super) fn frame(version: i16) -> Self {
        let mut writer = Self::new(version, false);
        writer.current.put_i32(0);
        writer
    }

    /// Returns all that was written, in one buffer.
    pub(super) fn into_bytes(mut self) -> Bytes {
        if self.done.is_empty() {
            return self.current.freeze();
        }
        self.done.push(self.current.freeze());
        self.done.concat().into()
    }

    /// Fills in the length of a [frame](Self::frame), and returns its buffers.
    pub(super) fn finish(mut self) -> Vec<Bytes> {
        let length = (self.position() as i32 - 4).to_be_bytes();
        match self.done.first_mut() {
            Some(first) => *first = [&length, &first[4..]].concat().into(),
            None => self.current[..4].copy_from_slice(&length),
        }
        self.done.push(self.current.freeze());
        self.done
    }

    /// Writes the number of tagged fields that follow. Classic versions have none.
    pub(super) fn count_tags(&mut self, count: u32) {
        if self.flexible {
            self.varint(count);
        }
    }

    pub(super) fn tag(&mut self, tag: u32, value: &impl Wire) {
        if self.flexible {
            let mut field = Self::new(self.version, true);
            value.write(&mut field);
            let field = field.into_bytes();
            [tag, field.len() as u32].into_iter().for_each(|number| self.varint(number));
            self.share(&field);
        }
    }

    fn varint(&mut self, value: u32) {
        varint::put_unsigned(&mut self.current, value.into());
    }

    fn length(&mut self, prefix: Prefix, length: Option<usize>) {
        let length = length.map_or(-1, |length| length as i32);
        match prefix {
            _ if self.flexible => self.varint((length + 1) as u32),
            Prefix::Short => self.current.put_i16(length as i16),
            Prefix::Long => self.current.put_i32(length),
        }
    }

    /// Writes `bytes`, without a copy unless they are short.
    fn share(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARE_FROM_BYTES {
            return self.current.extend_from_slice(bytes);
        }
        self.done_bytes = self.position() + bytes.len();
        if !self.current.is_empty() {
            self.done.push(self.current.split().freeze());
        }
        self.done.push(bytes.clone());
    }
}

impl Wire for ErrorCode {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        reader.read().map(Self)
    }

    fn write(&self, writer: &mut Writer) {
        if self.is_error() && !writer.errors.contains(self) {
            writer.errors.push(*self);
        }
        self.0.write(writer);
    }
}

/// Implements [`Wire`] for types of a fixed size, each from how it is read and how it is written.
macro_rules! fixed_size {
    ($($type:ty: |$bytes:ident| $read:expr, |$value:ident, $out:ident| $write:expr;)*) => {$(
        impl Wire for $type {
            #[inline]
            fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
                let $bytes = &mut reader.bytes;
                Ok($read)
            }

            #[inline]
            fn write(&self, writer: &mut Writer) {
                let $value = *self;
                let $out = &mut writer.current;
                $write
            }
        }
    )*};
}

fixed_size! {
    bool: |bytes| bytes.try_get_u8()? != 0, |value, out| out.put_u8(value.into());
    i8: |bytes| bytes.try_get_i8()?, |value, out| out.put_i8(value);
    i16: |bytes| bytes.try_get_i16()?, |value, out| out.put_i16(value);
    u16: |bytes| bytes.try_get_u16()?, |value, out| out.put_u16(value);
    i32: |bytes| bytes.try_get_i32()?, |value, out| out.put_i32(value);
    i64: |bytes| bytes.try_get_i64()?, |value, out| out.put_i64(value);
    f64: |bytes| bytes.try_get_f64()?, |value, out| out.put_f64(value);
    Offset: |bytes| Offset(bytes.try_get_i64()?), |value, out| out.put_i64(value.0);
    Timestamp: |bytes| Timestamp(bytes.try_get_i64()?), |value, out| out.put_i64(value.0);
    Uuid: |bytes| Uuid(bytes.try_get_u128()?.to_be_bytes()), |value, out| out.put_slice(&value.0);
}

/// A value that is written after its length. A length of −1 gives it a null form too.
pub trait Prefixed: Sized {
    const PREFIX: Prefix;
    fn wire_length(&self) -> usize;
    fn read_body(reader: &mut Reader, length: usize) -> Result<Self, DecodeError>;
    fn write_body(&self, writer: &mut Writer);
}

impl<T: Prefixed> Wire for T {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Option::read(reader)?.ok_or(DecodeError::BadLength)
    }

    fn write(&self, writer: &mut Writer) {
        writer.length(T::PREFIX, Some(self.wire_length()));
        self.write_body(writer);
    }
}

impl<T: Prefixed> Wire for Option<T> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        reader.length(T::PREFIX)?.map(|length| T::read_body(reader, length)).transpose()
    }

    fn write(&self, writer: &mut Writer) {
        match self {
            Some(value) => value.write(writer),
            None => writer.length(T::PREFIX, None),
        }
    }
}

/// Kafka's limit on a string, in either encoding.
const MAX_STRING_BYTES: usize = i16::MAX as usize;

impl Prefixed for String {
    const PREFIX: Prefix = Prefix::Short;

    /// An error message that quotes a long name is cut to fit.
    fn wire_length(&self) -> usize {
        self.floor_char_boundary(MAX_STRING_BYTES)
    }

    fn read_body(reader: &mut Reader, length: usize) -> Result<Self, DecodeError> {
        if length > MAX_STRING_BYTES {
            return Err(DecodeError::BadLength);
        }
        reader.spend(length)?;
        let text = str::from_utf8(&reader.bytes[..length]).map(Self::from);
        reader.bytes.advance(length);
        text.map_err(|_| DecodeError::NotUtf8)
    }

    fn write_body(&self, writer: &mut Writer) {
        writer.current.put_slice(&self.as_bytes()[..self.wire_length()]);
    }
}

impl Prefixed for Bytes {
    const PREFIX: Prefix = Prefix::Long;

    fn wire_length(&self) -> usize {
        self.len()
    }

    fn read_body(reader: &mut Reader, length: usize) -> Result<Self, DecodeError> {
        reader.take(length)
    }

    fn write_body(&self, writer: &mut Writer) {
        writer.share(self);
    }
}

impl<T: Wire> Prefixed for Vec<T> {
    const PREFIX: Prefix = Prefix::Long;

    fn wire_length(&self) -> usize {
        self.len()
    }

    fn read_body(reader: &mut Reader, length: usize) -> Result<Self, DecodeError> {
        reader.spend(length.saturating_mul(size_of::<T>()))?;
        let mut elements = Vec::with_capacity(length);
        for _ in 0..length {
            elements.push(T::read(reader)?);
        }
        Ok(elements)
    }

    fn write_body(&self, writer: &mut Writer) {
        self.iter().for_each(|element| element.write(writer));
    }
}

/// Fetched batches, in pieces that may break anywhere.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Records(pub Vec<Bytes>);

impl Wire for Records {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self(reader.read::<Option<Bytes>>()?.into_iter().collect()))
    }

    /// Records are never written as null, even beside an error, because librdkafka cannot parse
    /// that.
    fn write(&self, writer: &mut Writer) {
        writer.length(Prefix::Long, Some(self.0.iter().map(Bytes::len).sum()));
        let start = writer.position();
        self.0.iter().for_each(|piece| writer.share(piece));
        if writer.position() > start {
            writer.record_ranges.push(start..writer.position());
        }
    }
}
