//! Whether the listeners' addresses can be bound.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use procfs::net::TcpState;
use procfs::process::{FDTarget, Process};

use crate::base::config::{BrokerConfig, Review};
use crate::broker::server::sockets::{BindFailure, ListenError, Sockets};
use crate::disk::FileLock;
use crate::storage::layout::PROCESS_LOCK;

/// Binds every address, and lets go of it again. A port that the running broker of this data
/// directory holds is no obstacle, since a restart frees it.
pub async fn ports(config: &BrokerConfig, review: &Review) -> Vec<ListenError> {
    let mut errors = Sockets::bind(config).await.err().unwrap_or_default();
    let lock = config.data_dir.join(PROCESS_LOCK);
    let may_be_the_brokers = |port| {
        // Without the directory, or from another user's process, there is no telling.
        review.is_in_doubt("log.dirs")
            || (FileLock::is_held(&lock)
                && ports_of_holder(&lock).is_none_or(|own| own.contains(&port)))
    };
    errors.retain(|ListenError { endpoint, key, cause, .. }| {
        let is_taken = matches!(cause, BindFailure::Taken);
        !(review.is_in_doubt(key) || (is_taken && may_be_the_brokers(endpoint.port)))
    });
    errors
}

/// The ports on which the process that holds `lock` is listening, or `None` if it cannot be
/// examined.
fn ports_of_holder(lock: &Path) -> Option<BTreeSet<u16>> {
    let inode = lock.metadata().ok()?.ino();
    let holder = procfs::locks().ok()?.into_iter().find(|held| held.inode == inode)?;
    let descriptors = Process::new(holder.pid?).ok()?.fd().ok()?.flatten();
    let sockets = BTreeSet::from_iter(descriptors.filter_map(|open| match open.target {
        FDTarget::Socket(inode) => Some(inode),
        _ => None,
    }));
    let table = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let own = table.filter(|row| row.state == TcpState::Listen && sockets.contains(&row.inode));
    (!sockets.is_empty()).then(|| own.map(|row| row.local_address.port()).collect())
}
