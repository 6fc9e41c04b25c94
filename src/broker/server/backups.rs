//! The daemon's side of backups. It answers `sapwood backup` on the [backup
//! socket](crate::broker::data_dir::backup_socket), and removes the earlier generations that come
//! along when a backup is restored by a plain copy.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::join_all;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::broker::data_dir::backup_socket::{Connection, Listener, Reply, Request};
use crate::broker::shard::Inboxes;
use crate::catalog::Snapshot;
use crate::disk::Volume;
use crate::security;
use crate::storage::StorageError;
use crate::storage::layout::{BACKUP_SOCKET, TRASH_DIR};
use crate::storage::offline::transfer::{GENERATIONS_DIR, Generation, LinkSnapshot};

/// One connection may hold a snapshot. The rest are there to be told so.
const MAX_CONNECTIONS: usize = 4;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request waits for the backup before it, which may have only just exited.
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause after a failure to bind or accept, as when the disk is full or descriptors have run
/// out.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Binds the socket at once, and returns the task that serves it and never ends. A daemon that
/// cannot have a socket still runs.
pub fn serve(
    volume: Volume,
    inboxes: Inboxes,
    catalogs: watch::Receiver<Arc<Snapshot>>,
) -> impl Future<Output = ()> {
    let mut bound = Listener::bind(volume.root()).inspect_err(|error| {
        let path = volume.path(BACKUP_SOCKET);
        tracing::warn!("cannot listen on {path:?}: {error}; stop the broker to back it up");
    });
    spawn_local(remove_earlier_generations(volume.clone(), catalogs).inspect_err(|error| {
        tracing::warn!("the earlier generations of the backup were not removed: {error}");
    }));
    async move {
        let listener = loop {
            match bound {
                Ok(listener) => break listener,
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
            bound = Listener::bind(volume.root());
        };
        let one_at_a_time = Mutex::new(());
        let accept_forever = async || loop {
            match listener.accept().await {
                Ok(backup) => drop(answer(backup, &volume, &inboxes, &one_at_a_time).await),
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        };
        join_all((0..MAX_CONNECTIONS).map(|_| accept_forever())).await;
    }
}

/// Serves one connection to its end. An error means only that the client has gone or has stalled.
async fn answer(
    mut backup: Connection,
    volume: &Volume,
    inboxes: &Inboxes,
    one_at_a_time: &Mutex<()>,
) -> io::Result<()> {
    let Ok(Request::LinkSnapshot) = timeout(REQUEST_TIMEOUT, backup.receive()).await? else {
        return backup.send(&Reply::Failed("this release does not know the request".into())).await;
    };
    let Ok(_guard) = timeout(BUSY_TIMEOUT, one_at_a_time.lock()).await else {
        return backup.send(&Reply::Busy).await;
    };
    backup.send(&Reply::Accepted).await?;
    let id = u64::from_le_bytes(security::random());
    let snapshot = LinkSnapshot { id, shards: inboxes.count() };
    let linked = async {
        volume.create_dir(TRASH_DIR).await?;
        inboxes.link_snapshot(snapshot).await
    };
    let warn = |error: &StorageError| tracing::warn!("a backup cannot be answered: {error}");
    let reply = match linked.await.inspect_err(warn) {
        Ok(true) => Reply::Linked(snapshot),
        Ok(false) => Reply::TryAgain,
        Err(error) => Reply::Failed(error.to_string()),
    };
    if backup.send(&reply).await.is_ok() && matches!(reply, Reply::Linked(_)) {
        backup.closed().await;
    }
    inboxes.release_snapshot(snapshot).await;
    Ok(())
}

/// The hard links of earlier generations would keep the space of everything that retention deletes.
/// They are removed when the operator lifts the hold on expiry, and never otherwise, since the
/// directory may be the backup itself.
async fn remove_earlier_generations(
    volume: Volume,
    mut catalogs: watch::Receiver<Arc<Snapshot>>,
) -> Result<(), StorageError> {
    let was_held = catalogs.borrow().expiry.hold.is_some();
    let generations = Generation::all_in(&volume).await?;
    let [_, .., newest] = &generations[..] else { return Ok(()) };
    let dir = volume.path(GENERATIONS_DIR);
    let found = format!("{dir:?} has earlier generations of a backup");
    if !was_held {
        tracing::warn!("{found}; remove it to free their space");
        return Ok(());
    }
    tracing::warn!("{found}; they go when the hold on expiry is lifted");
    if catalogs.wait_for(|catalog| catalog.expiry.hold.is_none()).await.is_ok() {
        Generation::remove_before(&volume, newest.number).await?;
        tracing::info!("removed the earlier generations in {dir:?}");
    }
    Ok(())
}
