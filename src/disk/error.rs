//! A failed disk operation, with its file, and what kind of failure it is.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

use crate::base::metrics::DiskStats;

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action} {path:?}: {cause}")]
pub struct DiskError {
    action: &'static str,
    path: PathBuf,
    cause: Arc<io::Error>,
}

impl DiskError {
    /// `action` is the verb of the message, as in "cannot *sync* ...". Some methods go by it too.
    pub fn new(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self { action, path: path.into(), cause: cause.into() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The message without the path, for a caller that names the file itself.
    pub fn problem(&self) -> String {
        format!("cannot {} it: {}", self.action, self.cause)
    }

    pub fn is_missing(&self) -> bool {
        self.cause.kind() == ErrorKind::NotFound
    }

    /// Whether the disk, or the quota on it, is full.
    pub fn is_full(&self) -> bool {
        is_full(&self.cause)
    }

    /// Whether the device or the filesystem cannot give back what was stored.
    pub fn is_media_error(&self) -> bool {
        let codes = [Errno::IO, Errno::BADMSG, Errno::UCLEAN, Errno::NODATA, Errno::ILSEQ];
        self.errno().is_some_and(|errno| codes.contains(&errno))
    }

    /// Whether this is a hard link or a reflink that could not be made.
    pub fn is_failed_link(&self) -> bool {
        self.action == "link"
    }

    /// Whether this is a sync that failed. It must not be tried again, because the kernel may have
    /// dropped the data that it could not write.
    pub fn is_failed_sync(&self) -> bool {
        // Syncing a directory opens it first. If that ran out of descriptors, no sync was made.
        self.action == "sync" && !matches!(self.errno(), Some(Errno::MFILE | Errno::NFILE))
    }

    /// Whether space, descriptors or memory ran out, so that the same call may succeed later.
    pub fn is_shortage(&self) -> bool {
        self.is_full() || matches!(self.errno(), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
    }

    /// Counts this error in `stats` if the disk is to blame: it has failed, or is full.
    pub(super) fn counted(self, stats: &DiskStats) -> Self {
        match (self.errno(), self.action) {
            (None | Some(Errno::NOENT | Errno::MFILE | Errno::NFILE | Errno::NOMEM), _) => {}
            (_, "sync") => stats.sync_errors.add(1),
            (_, "read" | "list" | "examine" | "open") => stats.read_errors.add(1),
            _ => stats.write_errors.add(1),
        }
        self
    }

    fn errno(&self) -> Option<Errno> {
        Errno::from_io_error(&self.cause)
    }
}

pub(super) fn is_full(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
