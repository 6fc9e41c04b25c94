//! Whether the data directory can be served: it is the right one, and this process may use it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

use crate::base::config::{BrokerConfig, ConfigEntry, Review};
use crate::broker::data_dir::{check_servable, for_reading, read_catalog};
use crate::broker::server::error::{AccessError, Cause};
use crate::broker::server::identity;
use crate::disk::FileLock;
use crate::kafka::format::names;
use crate::storage::check_shard;
use crate::storage::layout::{DataDirState, IO_LOCK, PROCESS_LOCK, Run, STATE_DIR};

const FULL_ACCESS: Access = Access::READ_OK.union(Access::WRITE_OK).union(Access::EXEC_OK);

/// Checks the directory and what is stored in it, short of recovering the logs. It takes no lock, so
/// a broker may be running there.
pub async fn data_dir(config: &BrokerConfig, review: &Review) -> Vec<Cause> {
    let mut causes = check_place(config, review).await;
    if causes.is_empty() && !review.is_in_doubt("log.dirs") {
        causes.extend(check_contents(config).await.err());
    }
    causes
}

/// The checks that read none of the stored data.
pub(super) async fn check_place(config: &BrokerConfig, review: &Review) -> Vec<Cause> {
    if review.is_in_doubt("log.dirs") {
        return Vec::new();
    }
    let settings = &config.data_dir_config;
    let usable = check_creatable(&config.data_dir);
    let of_dir = usable.map_err(|cause| denied(&config.data_dir, &settings.entry, cause));
    let of_id_file = settings.cluster_id_file.as_ref().map_or(Ok(()), |file| {
        let path = Path::new(&file.value);
        check_id_file(path).map_err(|cause| denied(path, file, cause))
    });
    // A volume that has failed to mount often leaves a directory that is closed to the broker.
    let of_cluster =
        if of_id_file.is_ok() { identity::check_not_missing(config).await } else { of_id_file };
    [of_cluster, of_dir].into_iter().filter_map(Result::err).collect()
}

async fn check_contents(config: &BrokerConfig) -> Result<(), Cause> {
    let root = &config.data_dir;
    let denied = |(path, cause): Denial| denied(&path, &config.data_dir_config.entry, cause);
    check_tree(&root.join(STATE_DIR)).map_err(denied)?;
    for lock in [PROCESS_LOCK, IO_LOCK] {
        check_if_there(&root.join(lock), Access::WRITE_OK).map_err(denied)?;
    }
    let volume = for_reading(root);
    if check_servable(&volume).await? != DataDirState::Formatted {
        return Ok(());
    }
    let last_run = Run::last(&volume).await?;
    let catalog = read_catalog(&volume).await?;
    identity::check_stored(config, &catalog, last_run)?;
    config.inheriting(&catalog.inherited_settings)?;
    for topic in catalog.topics() {
        for id in topic.partition_ids() {
            check_tree(&root.join(names::partition_dir(&topic.name, id.index))).map_err(denied)?;
        }
    }
    // A running broker replaces its checkpoints and its journals' files as it goes.
    if !FileLock::is_held(&root.join(PROCESS_LOCK)) {
        for shard in 0..last_run.shards {
            check_shard(&volume, last_run, shard, |id| catalog.find_stored(id).is_some()).await?;
        }
    }
    Ok(())
}

fn denied(path: &Path, setting: &ConfigEntry, cause: io::Error) -> Cause {
    AccessError { path: path.into(), origin: setting.origin.clone(), cause }.into()
}

/// Checks that files can be made in `dir`, or if it is missing, that it can be made.
fn check_creatable(dir: &Path) -> io::Result<()> {
    match check_access(&dir.join("."), FULL_ACCESS) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let path = std::path::absolute(dir)?;
            let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&path);
            check_access(existing, Access::WRITE_OK | Access::EXEC_OK)
        }
        checked => checked,
    }
}

/// The first start writes this file, in a directory that has to exist.
fn check_id_file(path: &Path) -> io::Result<()> {
    if path.exists() {
        return check_access(path, Access::READ_OK);
    }
    let path = std::path::absolute(path)?;
    check_access(path.parent().unwrap_or(&path), FULL_ACCESS)
}

/// A path that cannot be used, and the reason.
type Denial = (PathBuf, io::Error);

/// Finds the first file or directory that is closed to this process, as one is that a command run by
/// root has left behind.
fn check_tree(dir: &Path) -> Result<(), Denial> {
    check_if_there(dir, FULL_ACCESS)?;
    for entry in dir.read_dir().into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => check_tree(&entry.path())?,
            Ok(kind) if kind.is_file() => check_if_there(&entry.path(), Access::READ_OK)?,
            _ => {}
        }
    }
    Ok(())
}

/// A running broker may remove a file at any time.
fn check_if_there(path: &Path, access: Access) -> Result<(), Denial> {
    match check_access(path, access) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err((path.into(), error)),
        _ => Ok(()),
    }
}

fn check_access(path: &Path, access: Access) -> io::Result<()> {
    match accessat(CWD, path, access, AtFlags::EACCESS) {
        // An older seccomp profile refuses the call itself, which says nothing about the file.
        Ok(()) | Err(Errno::PERM | Errno::NOSYS) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
