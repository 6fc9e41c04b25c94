//! A lock on a file, which the kernel lifts when its holder dies.

use std::fs::{self, TryLockError};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::FlockOperation;
use rustix::io::Errno;

const RETRY_EVERY: Duration = Duration::from_millis(2);

pub struct Lock(fs::File);

impl Lock {
    /// Blocks the thread for up to `patience`. `None` means that someone else still has it.
    pub fn take(path: &Path, patience: Duration) -> io::Result<Option<Self>> {
        let file = fs::File::options().append(true).create(true).open(path)?;
        Self::wait_for(file, patience)
    }

    /// The same, for a file that exists, and with no need to write it.
    pub fn take_existing(path: &Path, patience: Duration) -> io::Result<Option<Self>> {
        Self::wait_for(fs::File::open(path)?, patience)
    }

    /// A file that cannot be opened is not.
    pub fn is_held(path: &Path) -> bool {
        fs::File::open(path)
            .is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Keeps a Java program from locking the existing file. Its locks are of another kind.
    pub fn keep_from_java(path: &Path) -> io::Result<Option<Self>> {
        let file = fs::File::open(path)?;
        match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
            Ok(()) => Ok(Some(Self(file))),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn wait_for(file: fs::File, patience: Duration) -> io::Result<Option<Self>> {
        let deadline = Instant::now() + patience;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Self(file))),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(None),
                Err(TryLockError::WouldBlock) => std::thread::sleep(RETRY_EVERY),
            }
        }
    }
}

impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Lock {
    /// Closing is not enough: a ring that holds the file lets go of it only some time later.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
