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
    pub fn new(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self { action, path: path.into(), cause: cause.into() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Without the file.
    pub fn problem(&self) -> String {
        format!("cannot {} it: {}", self.action, self.cause)
    }

    pub fn is_missing(&self) -> bool {
        self.cause.kind() == ErrorKind::NotFound
    }

    pub fn is_full(&self) -> bool {
        is_full(&self.cause)
    }

    /// Whether the device or the filesystem cannot give back what was stored.
    pub fn is_bad_medium(&self) -> bool {
        matches!(
            self.errno(),
            Some(Errno::IO | Errno::BADMSG | Errno::UCLEAN | Errno::NODATA | Errno::ILSEQ)
        )
    }

    pub fn is_failed_link(&self) -> bool {
        self.action == "link"
    }

    /// Such a sync must not be tried again: the kernel may have dropped what it could not write.
    pub fn is_failed_sync(&self) -> bool {
        // Syncing a directory opens it first.
        self.action == "sync" && !matches!(self.errno(), Some(Errno::MFILE | Errno::NFILE))
    }

    /// Whether space, descriptors or memory ran out, so that the same call may succeed later.
    pub fn is_shortage(&self) -> bool {
        self.is_full() || matches!(self.errno(), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
    }

    /// Counts it, if the disk is to blame: it has failed, or is full.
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
