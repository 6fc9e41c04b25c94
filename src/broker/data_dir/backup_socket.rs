//! The Unix socket in the data directory through which `sapwood backup` talks to a running daemon.
//!
//! Each message is one line of JSON:
//!
//! ```text
//! backup: "LinkSnapshot"
//! daemon: "Accepted"
//! daemon: {"Linked":{"id":7,"shards":2}}
//! ```
//!
//! The daemon keeps the snapshot until the connection closes, so a backup that is killed leaks
//! nothing. The socket's mode lets in only the daemon's user and root.

use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixSocket, UnixStream};

use crate::storage::layout::{BACKUP_SOCKET, STATE_DIR, file_name};
use crate::storage::offline::transfer::LinkSnapshot;

/// Ample for the longest reply, which is an error that names a path.
const MAX_MESSAGE_BYTES: u64 = 16 << 10;
const BACKLOG: u32 = 16;

#[derive(Serialize, Deserialize)]
pub enum Request {
    LinkSnapshot,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The daemon is at work on the request, and one of the other replies follows.
    Accepted,
    Linked(LinkSnapshot),
    /// A compaction or a stalled shard was in the way.
    TryAgain,
    /// The daemon is holding a snapshot for another backup.
    Busy,
    Failed(String),
}

/// The daemon's end of the socket. Dropping it removes the socket's file.
pub struct Listener {
    listener: UnixListener,
    path: PathBuf,
}

impl Listener {
    /// The caller has locked `data_dir`, so a socket that is there already is a killed daemon's.
    pub fn bind(data_dir: &Path) -> io::Result<Self> {
        let path = data_dir.join(BACKUP_SOCKET);
        let _ = fs::remove_file(&path);
        let socket = UnixSocket::new_stream()?;
        let (address, _dir) = address_in(data_dir)?;
        socket.bind(address)?;
        // Nobody can connect before `listen`, so the mode that the umask gave it has done no harm.
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        Ok(Self { listener: socket.listen(BACKLOG)?, path })
    }

    pub async fn accept(&self) -> io::Result<Connection> {
        Ok(Connection(BufReader::new(self.listener.accept().await?.0)))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub struct Connection(BufReader<UnixStream>);

impl Connection {
    pub(super) async fn open(data_dir: &Path) -> io::Result<Self> {
        let (address, _dir) = address_in(data_dir)?;
        Ok(Self(BufReader::new(UnixStream::connect(address).await?)))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        (&mut self.0).take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).await?;
        Ok(serde_json::from_slice(&line)?)
    }

    /// Waits until the other end closes the connection, or breaks the protocol by sending more.
    pub async fn closed(&mut self) {
        let _ = self.0.fill_buf().await;
    }
}

/// Returns the socket's address. An address holds only 107 bytes, so a longer path is reached
/// through a descriptor of its directory, which the caller keeps open while it uses the address.
fn address_in(data_dir: &Path) -> io::Result<(PathBuf, Option<fs::File>)> {
    let path = data_dir.join(BACKUP_SOCKET);
    if SocketAddr::from_pathname(&path).is_ok() {
        return Ok((path, None));
    }
    let dir = fs::File::open(data_dir.join(STATE_DIR))?;
    let address = format!("/proc/self/fd/{}/{}", dir.as_raw_fd(), file_name(BACKUP_SOCKET));
    Ok((address.into(), Some(dir)))
}
