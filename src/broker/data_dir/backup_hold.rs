//! Keeping the files of a data directory in place while a backup copies them.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::backup_socket::{Connection, Reply, Request};
use super::error::DataDirError;
use super::open::DataDir;
use crate::disk::{DiskError, FileLock, Volume};
use crate::storage::layout::{BACKUP_SOCKET, OLD_BACKUP_LOCK, PROCESS_LOCK};
use crate::storage::offline::transfer::LinkSnapshot;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait for a daemon that is still recovering, or for a command that has the locks.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// By this time, a daemon that has just taken the locks has removed [`OLD_BACKUP_LOCK`].
const OLD_DAEMON_TIMEOUT: Duration = Duration::from_secs(3);
/// How long to go on asking a daemon whose compactions are in the way.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(900);

/// The files stay in place until this is dropped.
pub enum BackupHold {
    /// The broker is stopped, and the locks keep it from starting.
    Stopped(#[expect(dead_code, reason = "it holds the locks")] DataDir),
    /// The daemon keeps the snapshot for as long as the connection is open.
    Running(LinkSnapshot, Connection),
}

impl BackupHold {
    pub async fn take(volume: &Volume) -> Result<Self, DataDirError> {
        let root = volume.root();
        let started = Instant::now();
        let mut answered = started;
        while FileLock::is_held(&volume.path(PROCESS_LOCK)) {
            match request_snapshot(volume, &mut answered).await {
                Ok((Reply::Linked(links), daemon)) => return Ok(Self::Running(links, daemon)),
                Ok((Reply::Busy, _)) => return Err(DataDirError::BackupUnderWay(root.into())),
                Ok((Reply::Failed(reason), _)) => return Err(DataDirError::SnapshotFailed(reason)),
                Ok(_) if started.elapsed() > SNAPSHOT_TIMEOUT => {
                    return Err(DataDirError::SnapshotFailed("a compaction does not end".into()));
                }
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                    let socket = volume.path(BACKUP_SOCKET);
                    return Err(DiskError::new("connect to", &socket, cause).into());
                }
                Err(_) if answered.elapsed() > ANSWER_TIMEOUT => {
                    return Err(DataDirError::Unanswered(root.into()));
                }
                _ => sleep(RETRY_INTERVAL).await,
            }
            if answered.elapsed() > OLD_DAEMON_TIMEOUT && volume.exists(OLD_BACKUP_LOCK).await? {
                return Err(DataDirError::OldDaemon(root.into()));
            }
        }
        Ok(Self::Stopped(DataDir::open(root, false).await?))
    }

    /// Returns `None` if the broker is stopped, and the backup is to read the logs' own files.
    pub fn snapshot(&self) -> Option<LinkSnapshot> {
        if let Self::Running(snapshot, _) = self { Some(*snapshot) } else { None }
    }

    /// Whether the daemon has stopped since it made the snapshot. Its next start removes the links.
    pub async fn is_lost(&mut self) -> bool {
        let Self::Running(_, daemon) = self else { return false };
        timeout(RETRY_INTERVAL, daemon.closed()).await.is_ok()
    }
}

/// Asks once, and returns the daemon's final reply. Sets `answered` if a daemon was there at all.
async fn request_snapshot(
    volume: &Volume,
    answered: &mut Instant,
) -> io::Result<(Reply, Connection)> {
    let mut daemon = Connection::open(volume.root()).await?;
    daemon.send(&Request::LinkSnapshot).await?;
    let mut reply = timeout(ANSWER_TIMEOUT, daemon.receive()).await?;
    if let Ok(Reply::Accepted) = reply {
        // There is no limit here, since the work grows with the number of segments.
        reply = daemon.receive().await;
        *answered = Instant::now();
    }
    Ok((reply?, daemon))
}
