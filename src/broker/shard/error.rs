//! Why the shards could not start, and what an operator can do about it.

use std::io;

use rustix::io::Errno;

use crate::storage::StorageError;

#[derive(Debug, thiserror::Error)]
pub enum ShardSetError {
    #[error("{0}{remedy}", remedy = .0.remedy())]
    Storage(#[from] StorageError),
    #[error("cannot start a shard's thread: {0}; lower --shards, or check sapwood.cpus")]
    Thread(io::Error),
    #[error("io_uring is refused: {0}. {remedy}, or set sapwood.io.backend=auto", remedy = ring_remedy(.0))]
    Ring(io::Error),
}

/// What an operator can do about this refusal of io_uring.
pub fn ring_remedy(error: &io::Error) -> &'static str {
    match Errno::from_io_error(error) {
        Some(Errno::NOMEM) => "Raise the memlock limit (ulimit -l, or LimitMEMLOCK in systemd)",
        Some(Errno::PERM | Errno::ACCESS | Errno::NOSYS) => {
            "In a container, use the seccomp profile in deploy/seccomp.json, which allows \
             io_uring_setup, io_uring_enter and io_uring_register. On the host, set the sysctl \
             kernel.io_uring_disabled to 0"
        }
        _ => "It needs Linux 5.6 or later",
    }
}
