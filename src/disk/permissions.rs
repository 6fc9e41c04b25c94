//! Who may use our files: their owner alone, whatever the umask. They hold records and the hashes
//! of passwords.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::{fs, io};

use super::DiskError;

pub(super) const FILE_MODE: u32 = 0o600;
pub(super) const DIR_MODE: u32 = 0o700;
/// The permission bits of the group, and of all other users.
const GROUP_BITS: u32 = 0o070;
const OTHER_BITS: u32 = 0o007;
/// This bit marks a directory that is meant to be shared, such as `/tmp`.
const STICKY_BIT: u32 = 0o1000;

pub fn is_open_to_others(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.mode() & OTHER_BITS != 0)
}

/// Takes away the rights of the group and of other users, if other users have any right to `path`.
/// If they have none, someone has chosen its mode, and the group keeps its rights.
pub fn close_to_others(path: &Path) -> Result<(), DiskError> {
    let close = || {
        let mode = path.metadata()?.mode();
        if mode & OTHER_BITS == 0 || mode & STICKY_BIT != 0 {
            return Ok(());
        }
        fs::set_permissions(path, fs::Permissions::from_mode(mode & !(GROUP_BITS | OTHER_BITS)))
    };
    close().map_err(|cause| DiskError::new("change the mode of", path, cause))
}

/// Applies [`close_to_others`] to everything in `dir`, and then to `dir`. It carries on after a
/// failure, and returns the first error.
///
/// Links are left as they are, behind the closed directory, since the file may be Kafka's too.
pub fn close_tree_to_others(dir: &Path) -> Result<(), DiskError> {
    let unlisted = |cause| DiskError::new("list", dir, cause);
    let close_entry = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.map_err(unlisted)?;
        let metadata = entry.metadata().map_err(unlisted)?;
        if metadata.is_dir() {
            close_tree_to_others(&entry.path())
        } else if metadata.is_file() && metadata.nlink() == 1 {
            close_to_others(&entry.path())
        } else {
            Ok(())
        }
    };
    let inside = fs::read_dir(dir).map_err(unlisted)?.map(close_entry).fold(Ok(()), Result::and);
    inside.and(close_to_others(dir))
}
