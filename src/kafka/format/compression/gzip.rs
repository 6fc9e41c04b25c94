//! The gzip codec. A standard stream is one member, with a header and a checksum.

use std::io::{self, Write};

use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;

use super::{DecompressError, Framing, Output};

/// The size of a member's header and trailer. Java does not look for another member in so few
/// bytes.
const MEMBER_OVERHEAD_BYTES: usize = 18;

/// A negative `level` is the codec's own default.
pub fn compress(plain: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let level = u32::try_from(level).map(flate2::Compression::new);
    let mut encoder = GzEncoder::new(Vec::new(), level.unwrap_or_default());
    encoder.write_all(plain)?;
    encoder.finish()
}

pub fn decompress(mut stream: &[u8], out: &mut Output) -> Result<Framing, DecompressError> {
    out.read_all(GzDecoder::new(&mut stream))?;
    if stream.is_empty() {
        return Ok(Framing::Standard);
    }
    // Java reads further members, and ignores whatever follows that has no member's header.
    while stream.len() > MEMBER_OVERHEAD_BYTES {
        let member = GzDecoder::new(&mut stream);
        if member.header().is_none() {
            break;
        }
        out.read_all(member)?;
    }
    Ok(Framing::Tolerated)
}
