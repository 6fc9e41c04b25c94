//! Whether the listeners' addresses can be bound, and who has those that are taken.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use procfs::net::TcpState;
use procfs::process::{FDTarget, Process, all_processes};

use crate::base::config::{BrokerConfig, Review};
use crate::broker::server::sockets::{BindFailure, ListenError, Sockets};
use crate::disk::FileLock;
use crate::storage::layout::PROCESS_LOCK;

const KAFKAS_MAIN_CLASS: &str = "kafka.Kafka";

/// Finds the addresses that cannot be bound. A port that the running broker of this data directory
/// holds is no obstacle, since a restart frees it.
pub async fn ports(config: &BrokerConfig, review: &Review) -> Vec<ListenError> {
    let lock = config.data_dir.join(PROCESS_LOCK);
    let may_be_the_brokers = |port| {
        // Without the directory, or if its broker is hidden from this process, there is no telling.
        review.is_in_doubt("log.dirs")
            || (FileLock::is_held(&lock)
                && holder_of(&lock).is_none_or(|broker| listens_on(&broker, port)))
    };
    let mut errors = Sockets::probe(config).await;
    errors.retain_mut(|ListenError { endpoint, key, cause, .. }| {
        let is_taken = matches!(cause, BindFailure::Taken);
        if is_taken && kafkas().any(|kafka| listens_on(&kafka, endpoint.port)) {
            *cause = BindFailure::TakenByKafka;
        }
        !(review.is_in_doubt(key) || (is_taken && may_be_the_brokers(endpoint.port)))
    });
    errors
}

fn kafkas() -> impl Iterator<Item = Process> {
    let is_kafka = |process: &Process| {
        process.cmdline().is_ok_and(|words| words.iter().any(|word| word == KAFKAS_MAIN_CLASS))
    };
    all_processes().into_iter().flatten().flatten().filter(is_kafka)
}

fn holder_of(lock: &Path) -> Option<Process> {
    let inode = lock.metadata().ok()?.ino();
    let held = procfs::locks().ok()?.into_iter().find(|held| held.inode == inode)?;
    Process::new(held.pid?).ok()
}

/// Another user's descriptors cannot be examined, so for such a process the socket's owner decides.
fn listens_on(process: &Process, port: u16) -> bool {
    let descriptors = Vec::from_iter(process.fd().into_iter().flatten().flatten());
    let has_socket = |inode| {
        descriptors.iter().any(|open| matches!(open.target, FDTarget::Socket(own) if own == inode))
    };
    let owner = process.uid().ok().filter(|_| descriptors.is_empty());
    let table = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    table
        .filter(|row| row.state == TcpState::Listen && row.local_address.port() == port)
        .any(|row| has_socket(row.inode) || owner == Some(row.uid))
}
