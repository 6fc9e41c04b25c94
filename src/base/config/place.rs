//! The settings that say where the data directory is, and what it must be before the broker serves from it.

use std::path::PathBuf;

use super::kind::list;
use super::{ConfigError, Given, Origin, Values};
use crate::base::local_path;

/// Kafka's own ids have 22 characters, but it takes any word.
const MAX_CLUSTER_ID_BYTES: usize = 255;

#[derive(Clone)]
pub struct PlaceConfig {
    /// The setting that names the data directory, for errors.
    pub data_dir: Given,
    pub temporary_storage: TemporaryStorage,
    /// The cluster that the directory must hold already.
    pub cluster_id: Option<ClusterId>,
    /// The id that the directory gets if it is new, and must have otherwise.
    pub initial_cluster_id: Option<ClusterId>,
    pub cluster_id_file: Option<Given>,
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
pub struct ClusterId(Given);

impl PlaceConfig {
    pub(super) fn resolve(values: &Values, data_dir: Given) -> Result<Self, ConfigError> {
        let given = |key| Some(values.setting(key)).filter(|it| !it.value.is_empty());
        let id = |key| given(key).map(ClusterId::new).transpose();
        let temporary_storage = match values.given("sapwood.temporary.storage") {
            Some("accept") => TemporaryStorage::Accept,
            Some("refuse") => TemporaryStorage::Refuse,
            // A program that embeds the broker for its tests gives it a temporary directory.
            None if data_dir.origin == Origin::Program => TemporaryStorage::Accept,
            _ => TemporaryStorage::Auto,
        };
        Ok(Self {
            data_dir,
            temporary_storage,
            cluster_id: id("cluster.id")?,
            initial_cluster_id: id("sapwood.initial.cluster.id")?,
            cluster_id_file: given("sapwood.cluster.id.file"),
        })
    }
}

impl ClusterId {
    fn new(given: Given) -> Result<Self, ConfigError> {
        let is_word = given.value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !is_word || given.value.len() > MAX_CLUSTER_ID_BYTES {
            return Err(given.error("is not valid: expected one word of letters, digits, - and _"));
        }
        Ok(Self(given))
    }

    pub fn as_str(&self) -> &str {
        &self.0.value
    }

    pub fn setting(&self) -> &Given {
        &self.0
    }
}

/// The data directory, and the setting that names it.
pub(super) fn data_dir(values: &Values) -> Result<(PathBuf, Given), ConfigError> {
    let given = ["log.dirs", "log.dir"].into_iter().find_map(|key| Some((key, values.given(key)?)));
    let Some((key, value)) = given else {
        return Ok(("data".into(), Given { value: "data".into(), ..values.setting("log.dirs") }));
    };
    if value.contains(char::is_control) {
        return Err(values.error(key, r"has a control character; write \\ for a backslash"));
    }
    local_path::check(value.as_ref()).map_err(|why| values.error(key, why.to_string()))?;
    // The flag takes a path, not a list.
    let literal = *values.origin(key) == Origin::Flag("--data-dir") && !value.is_empty();
    // Each of these would be a new directory beside the one that was meant.
    let is_for_a_shell = value.starts_with(['"', '\'', '“', '~', '$']) || value.contains("${");
    if !literal && (is_for_a_shell || value.contains(" #")) {
        let problem = "would be taken as it stands; write the path in full, with no quotes, \
                       variables or comment";
        return Err(values.error(key, problem));
    }
    match list(value).collect::<Vec<_>>()[..] {
        _ if literal => Ok((value.into(), values.setting(key))),
        [dir] => Ok((dir.into(), values.setting(key))),
        [] => Err(values.error(key, "names no directory; give one, or remove the setting")),
        _ => Err(values.error(
            key,
            "names several directories, and sapwood uses one. Join the disks with RAID or LVM, \
             or run a daemon for each",
        )),
    }
}
