//! Messages that are stored or sent outside a request, and so begin with a version of their own.

use bytes::Bytes;

use super::wire::{DecodeError, Reader, Wire, Writer};

/// The most memory that decoding may take for each byte of input.
pub(super) const DECODED_PER_BYTE: usize = 64;

pub trait Versioned: Wire {
    const FLEXIBLE_FROM: i16 = i16::MAX;

    fn encode(&self, version: i16) -> Bytes {
        let mut writer = Writer::new(version, version >= Self::FLEXIBLE_FROM);
        version.write(&mut writer);
        self.write(&mut writer);
        writer.into_bytes()
    }

    /// Newer versions only add fields at the end, so whatever follows is ignored. Byte fields
    /// share `bytes`.
    fn decode(bytes: &Bytes) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(bytes.clone(), bytes.len().saturating_mul(DECODED_PER_BYTE));
        let version = reader.read()?;
        reader.set_version(version, Self::FLEXIBLE_FROM);
        if version < 0 { Err(DecodeError::BadVersion) } else { reader.read() }
    }
}

/// The version that an encoded [`Versioned`] message begins with.
pub fn version_of(bytes: &[u8]) -> Option<i16> {
    bytes.first_chunk().copied().map(i16::from_be_bytes)
}
