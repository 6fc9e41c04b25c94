//! Telling a path from the name of a place on another machine.
//!
//! To the kernel, `s3://bucket/x` is the directory `bucket/x` in a local directory named `s3:`. A
//! command that made it would report success for data that never left the machine.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The error for a path that names another machine. Its text follows the path in a message.
#[derive(Debug, thiserror::Error)]
#[error(
    "is a URL or a remote path, and sapwood takes only local ones. Mount the storage and give its \
     mount point, or put ./ before a local name that has a colon"
)]
pub struct NotLocal;

/// Refuses a colon before the first slash, as in a URL and in the paths of `scp`, `rsync` and
/// `rclone`. A colon between digits is part of a time of day.
pub fn check(path: &Path) -> Result<(), NotLocal> {
    let first = path.as_os_str().as_bytes().split(|byte| *byte == b'/').next().unwrap_or_default();
    let is_digit = |at: usize| first.get(at).is_some_and(u8::is_ascii_digit);
    let is_separator = |at: usize| first[at] == b':' && !(is_digit(at - 1) && is_digit(at + 1));
    if (1..first.len()).any(is_separator) { Err(NotLocal) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_and_remote_paths_are_refused_and_local_names_with_colons_are_not() {
        let remote =
            ["s3://b/x", "s3:/b", "s3:b", "file:///x", "me@host:dir", "10.0.0.1:/x", "remote:"];
        for path in remote {
            assert!(check(Path::new(path)).is_err(), "{path}");
        }
        for path in ["", "data", "./s3://b", "/mnt/s3:/b", "a/b:c", "backup-2030-01-31T12:00:00"] {
            assert!(check(Path::new(path)).is_ok(), "{path}");
        }
    }
}
