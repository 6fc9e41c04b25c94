//! Space on disk, as `du` counts it, while a daemon may be removing files.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Counts whatever has a name that starts with `prefix`, at any depth, with all that is in it.
pub fn bytes_under(dir: &Path, prefix: &str) -> io::Result<u64> {
    let mut bytes = 0;
    for entry in std::fs::read_dir(dir)? {
        let entry = entry?;
        let counts = entry.file_name().to_string_lossy().starts_with(prefix);
        let size = entry.metadata().and_then(|metadata| {
            let (own, prefix) = if counts { (metadata.blocks() * 512, "") } else { (0, prefix) };
            Ok(own + if metadata.is_dir() { bytes_under(&entry.path(), prefix)? } else { 0 })
        });
        bytes += match size {
            Err(error) if error.kind() == ErrorKind::NotFound => 0,
            size => size?,
        };
    }
    Ok(bytes)
}
