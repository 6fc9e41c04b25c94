//! A lock on a file, which the kernel lifts when its holder dies.
//!
//! NFS grants an exclusive lock only on a descriptor that can write, and a shared one only on a
//! descriptor that can read.

use std::fs::{self, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::FlockOperation;
use rustix::io::Errno;

use super::permissions::FILE_MODE;

const RETRY_EVERY: Duration = Duration::from_millis(2);

pub struct FileLock(fs::File);

impl FileLock {
    /// Locks the file, and creates it if it is missing. This blocks the thread for up to `timeout`,
    /// and returns `None` if another process still holds the lock by then.
    pub fn take(path: &Path, timeout: Duration) -> io::Result<Option<Self>> {
        let file = fs::File::options().append(true).create(true).mode(FILE_MODE).open(path)?;
        Self::wait_for(file, fs::File::try_lock, timeout)
    }

    /// Like [`Self::take`], for a file that exists. If the file cannot be written, as on a
    /// read-only mount, the lock is a shared one, which still keeps out everyone who can write.
    pub fn take_existing(path: &Path, timeout: Duration) -> io::Result<Option<Self>> {
        use ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
        match fs::File::options().append(true).open(path) {
            Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => {
                Self::wait_for(fs::File::open(path)?, fs::File::try_lock_shared, timeout)
            }
            opened => Self::wait_for(opened?, fs::File::try_lock, timeout),
        }
    }

    /// Whether a process holds an exclusive lock on the file. Returns false if it cannot be opened.
    pub fn is_held(path: &Path) -> bool {
        fs::File::open(path)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Keeps a Java program from locking the existing file, or returns `None` if one already has.
    /// Java's locks are `fcntl` locks, which do not see the `flock` locks of the other methods.
    pub fn take_against_java(path: &Path) -> io::Result<Option<Self>> {
        let file = fs::File::open(path)?;
        match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
            Ok(()) => Ok(Some(Self(file))),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn wait_for(
        file: fs::File,
        try_lock: fn(&fs::File) -> Result<(), TryLockError>,
        timeout: Duration,
    ) -> io::Result<Option<Self>> {
        let deadline = Instant::now() + timeout;
        loop {
            match try_lock(&file) {
                Ok(()) => return Ok(Some(Self(file))),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(None),
                Err(TryLockError::WouldBlock) => std::thread::sleep(RETRY_EVERY),
            }
        }
    }
}

impl AsFd for FileLock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for FileLock {
    /// Closing is not enough: a ring that holds the file lets go of it only some time later.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use rustix::fs::OFlags;
    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

    use super::*;

    /// Checks the rule of NFS on the lock's descriptor, and says whether the lock is exclusive.
    fn is_exclusive(lock: &FileLock, path: &Path) -> bool {
        let access = rustix::fs::fcntl_getfl(lock).unwrap() & OFlags::RWMODE;
        let is_exclusive = FileLock::is_held(path);
        assert_ne!(access, if is_exclusive { OFlags::RDONLY } else { OFlags::WRONLY });
        is_exclusive
    }

    #[test]
    fn an_exclusive_lock_is_on_a_descriptor_that_can_write() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for take in [FileLock::take, FileLock::take_existing] {
            let lock = take(file.path(), Duration::ZERO).unwrap().unwrap();
            assert!(is_exclusive(&lock, file.path()));
        }
    }

    #[test]
    fn one_who_may_only_read_takes_a_shared_lock_that_keeps_writers_out() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let set_mode = |mode| fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
        set_mode(0o400);
        let as_a_reader = || {
            // Root may write anything, unless its thread gives that up.
            let mut sets = capabilities(None).unwrap();
            sets.effective = CapabilitySet::empty();
            set_capabilities(None, sets).unwrap();
            FileLock::take_existing(file.path(), Duration::ZERO).unwrap().unwrap()
        };
        let lock = std::thread::scope(|scope| scope.spawn(as_a_reader).join().unwrap());
        assert!(!is_exclusive(&lock, file.path()));
        set_mode(0o600);
        assert!(FileLock::take(file.path(), Duration::ZERO).unwrap().is_none());
    }
}
