//! The settings that say where the data directory is, and what it must be before the broker serves
//! from it.

use std::path::PathBuf;

use super::{ConfigEntry, ConfigValues, Origin, Result, Review};
use crate::base::local_path;

/// Kafka's own ids have 22 characters, but it takes any word.
const MAX_CLUSTER_ID_BYTES: usize = 255;

/// What start-up checks of the data directory, so that a volume that is missing or temporary is
/// noticed.
#[derive(Clone)]
pub struct DataDirConfig {
    /// The entry that names the data directory, for errors.
    pub entry: ConfigEntry,
    pub temporary_storage: TemporaryStorage,
    /// The cluster that the directory must hold already.
    pub cluster_id: Option<ClusterId>,
    /// The id that the directory gets if it is new, and must have otherwise.
    pub initial_cluster_id: Option<ClusterId>,
    /// A file outside the data directory in which the broker remembers the cluster's id.
    pub cluster_id_file: Option<ConfigEntry>,
}

/// What to do about a data directory that will not last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TemporaryStorage {
    /// Refuses one that a stop of the service or the machine is certain to empty.
    Auto,
    Accept,
    /// Also refuses one that goes when its container is removed.
    Refuse,
}

/// A cluster's id as it was given, known to be one word.
#[derive(Clone)]
pub struct ClusterId(ConfigEntry);

impl DataDirConfig {
    pub(super) fn resolve(values: &ConfigValues, entry: ConfigEntry, review: &mut Review) -> Self {
        let given = |key| values.find(key).filter(|entry| !entry.value.is_empty()).cloned();
        let mut id = |key| review.keep(ClusterId::new(given(key)?));
        let temporary_storage = match values.given("sapwood.temporary.storage") {
            Some("accept") => TemporaryStorage::Accept,
            Some("refuse") => TemporaryStorage::Refuse,
            // A program that embeds the broker for its tests gives it a temporary directory.
            None if entry.origin == Origin::Program => TemporaryStorage::Accept,
            _ => TemporaryStorage::Auto,
        };
        Self {
            entry,
            temporary_storage,
            cluster_id: id("cluster.id"),
            initial_cluster_id: id("sapwood.initial.cluster.id"),
            cluster_id_file: given("sapwood.cluster.id.file"),
        }
    }
}

impl ClusterId {
    fn new(entry: ConfigEntry) -> Result<Self> {
        let is_word = entry.value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !is_word || entry.value.len() > MAX_CLUSTER_ID_BYTES {
            return Err(entry.invalid("expected one word of letters, digits, - and _"));
        }
        Ok(Self(entry))
    }

    pub fn as_str(&self) -> &str {
        &self.0.value
    }

    pub fn setting(&self) -> &ConfigEntry {
        &self.0
    }
}

pub(super) fn default_data_dir() -> (PathBuf, ConfigEntry) {
    ("data".into(), ConfigEntry::new("log.dirs", "data", Origin::Default))
}

/// The data directory, and the entry that names it.
pub(super) fn data_dir(values: &ConfigValues) -> Result<(PathBuf, ConfigEntry)> {
    let Some(entry) = values.under_any_name("log.dirs").next() else {
        return Ok(default_data_dir());
    };
    let value = &entry.value;
    if value.contains(char::is_control) {
        return Err(entry.error(r"has a control character; write \\ for a backslash"));
    }
    local_path::check(value.as_ref()).map_err(|why| entry.error(why.to_string()))?;
    // The flag takes a path, not a list, and the shell has already expanded it.
    if entry.origin == Origin::Flag("--data-dir") && !value.is_empty() {
        return Ok((value.into(), entry.clone()));
    }
    // Each of these would be a new directory beside the one that was meant.
    if value.starts_with(['"', '\'', '“', '~', '$']) || value.contains("${") || value.contains(" #")
    {
        let problem = "would be taken as it stands; write the path in full, with no quotes, \
                       variables or comment";
        return Err(entry.error(problem));
    }
    match Vec::from_iter(entry.items())[..] {
        [dir] => Ok((dir.into(), entry.clone())),
        [] => Err(entry.error("names no directory; give one, or remove the setting")),
        _ => Err(entry.error(
            "names several directories, and sapwood uses one. Join the disks with RAID or LVM, \
             or run a daemon for each",
        )),
    }
}
