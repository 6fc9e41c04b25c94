//! Reading a file that a setting or a flag names, which may be anything.

use std::io::{self, Read};
use std::path::Path;

/// Far beyond any properties file or bundle of certificates.
const MAX_BYTES: u64 = 4 << 20;

pub fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_BYTES => Ok(bytes),
        _ => {
            Err(io::Error::other("it is too large, at over 4 MiB; check that it is the right file"))
        }
    }
}
