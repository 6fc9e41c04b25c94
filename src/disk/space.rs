//! How full a filesystem is.

use std::io;
use std::path::PathBuf;

pub struct Space {
    pub total_bytes: u64,
    /// What a process without privileges may still write.
    pub usable_bytes: u64,
}

impl Space {
    /// Measures the filesystem that holds `path`. It asks on tokio's thread pool, since a network
    /// filesystem may be slow to answer.
    pub async fn of(path: PathBuf) -> io::Result<Self> {
        let stat = tokio::task::spawn_blocking(move || rustix::fs::statvfs(path)).await??;
        let bytes = |blocks: u64| blocks.saturating_mul(stat.f_frsize);
        Ok(Self { total_bytes: bytes(stat.f_blocks), usable_bytes: bytes(stat.f_bavail) })
    }
}
