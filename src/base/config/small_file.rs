//! Reading a file that a setting or a flag names, which may be anything.

use std::io::{self, Read};
use std::path::Path;

/// This is far more than any properties file or bundle of certificates has.
const MAX_BYTES: u64 = 4 << 20;

/// Reads a whole file, with a limit, so that a wrong path such as `/dev/zero` cannot use up memory.
pub fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    let too_large = "it is too large, at over 4 MiB; check that it is the right file";
    if bytes.len() as u64 > MAX_BYTES { Err(io::Error::other(too_large)) } else { Ok(bytes) }
}
