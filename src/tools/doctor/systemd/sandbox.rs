//! What a unit lets the broker do, worked out from outside its sandbox. This knows the restrictions
//! of the packaged unit, and the settings that lift them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::syntax::quoted;
use super::{CHECK, Unit};
use crate::base::config::file_access::{HOME_DIRS, TEMP_DIRS, real_path};
use crate::base::config::{BrokerConfig, ConfigEntry, Review};
use crate::tools::doctor::Finding;

const BIND_CAPABILITY: &str = "CAP_NET_BIND_SERVICE";
/// The settings whose paths have to exist before the unit can start.
const NEEDED_PATHS: [&str; 6] = [
    "ReadWritePaths",
    "ReadOnlyPaths",
    "InaccessiblePaths",
    "BindPaths",
    "BindReadOnlyPaths",
    "EnvironmentFile",
];

impl Unit {
    /// Finds the files in the settings that the unit hides, and those that the broker has to write
    /// and the unit makes read-only.
    pub fn examine_paths(&self, config: &BrokerConfig, review: &Review) -> Vec<Finding> {
        let settings = &config.data_dir_config;
        let data_dir = Some(&settings.entry).filter(|_| !review.is_in_doubt("log.dirs"));
        let of_data = data_dir.and_then(|entry| self.check_writable(entry, &config.data_dir));
        let of_id = settings.cluster_id_file.as_ref().and_then(|entry| {
            let file = Path::new(&entry.value);
            if file.exists() {
                self.check_visible(entry, file)
            } else {
                self.check_writable(entry, file.parent()?)
            }
        });
        // Listeners often share a store.
        let files = BTreeMap::from_iter(config.secret_files().map(|entry| (&entry.key, entry)));
        let of_others =
            files.into_values().filter_map(|entry| self.check_visible(entry, entry.value.as_ref()));
        of_data.into_iter().chain(of_id).chain(of_others).collect()
    }

    /// Fails for the first path that systemd needs for the unit, and that does not exist.
    pub fn examine_needed_paths(&self) -> Option<Finding> {
        let is_missing = |word: &String| {
            let path = word.trim_start_matches('+').split(':').next().unwrap_or_default();
            // A `-` marks a path that may be missing.
            !word.starts_with('-')
                && matches!(Path::new(path).try_exists(), Ok(false))
                && !self.will_prepare(path.as_ref())
        };
        let mut paths = NEEDED_PATHS
            .into_iter()
            .flat_map(|key| self.list(key).into_iter().map(move |word| (key, word)));
        let (key, path) = paths.find(|(_, word)| is_missing(word))?;
        let found = format!("{} has {key}={path}, which does not exist", self.name);
        Some(Finding::ok(CHECK, found).fail("Create it or mount it, or take it out of the unit"))
    }

    /// Whether the unit lets the broker listen on a port below 1024.
    pub fn may_bind_low_ports(&self) -> bool {
        let has =
            |key| self.list(key).iter().any(|word| word.eq_ignore_ascii_case(BIND_CAPABILITY));
        let is_bounded = self.settings.iter().any(|(key, _)| key == "CapabilityBoundingSet");
        has("AmbientCapabilities") && (has("CapabilityBoundingSet") || !is_bounded)
    }

    fn check_visible(&self, entry: &ConfigEntry, path: &Path) -> Option<Finding> {
        let (dir, setting) = self.hidden_dirs().find(|(dir, _)| is_within(path, dir))?;
        let mut mounts = self.paths("BindPaths").chain(self.paths("BindReadOnlyPaths"));
        if mounts.any(|mount| is_within(path, &mount)) {
            return None;
        }
        let problem = format!("is in {}, which {} hides with {setting}=", dir.display(), self.name);
        let remedy =
            "Move it: keys and other settings to /etc/sapwood, and data to a disk of its own";
        Some(Finding::ok(CHECK, entry.error(problem)).fail(remedy))
    }

    fn check_writable(&self, entry: &ConfigEntry, dir: &Path) -> Option<Finding> {
        if let Some(hidden) = self.check_visible(entry, dir) {
            return Some(hidden);
        }
        let protected: &[&str] = match self.value("ProtectSystem") {
            Some("strict") => &["/"],
            Some("full") => &["/usr", "/boot", "/etc"],
            _ if self.is_on("ProtectSystem") => &["/usr", "/boot"],
            _ => &[],
        };
        let read_only = protected.iter().map(PathBuf::from).chain(self.paths("ReadOnlyPaths"));
        let writable =
            self.own_dirs().chain(self.paths("ReadWritePaths")).chain(self.paths("BindPaths"));
        // Of the rules that cover the directory, the one with the longest path counts.
        let rules = read_only.map(|top| (top, false)).chain(writable.map(|top| (top, true)));
        let covering = rules.filter(|(top, _)| is_within(dir, top));
        let (_, is_writable) = covering.max_by_key(|(top, _)| top.components().count())?;
        let problem = format!("is outside the directories that {} may write to", self.name);
        let remedy = if dir.is_relative() {
            format!("Give the path in full, since it is taken from {:?}", self.working_dir())
        } else {
            let line = format!("ReadWritePaths={}", quoted(real_path(dir)).replace('%', "%%"));
            format!("Add {line} under [Service] with `systemctl edit {}`", self.name)
        };
        (!is_writable).then(|| Finding::ok(CHECK, entry.error(problem)).fail(remedy))
    }

    /// Each directory whose contents the broker does not see, with the setting that hides it.
    fn hidden_dirs(&self) -> impl Iterator<Item = (PathBuf, &'static str)> {
        let hides_homes = self.is_on("ProtectHome") || self.value("ProtectHome") == Some("tmpfs");
        let homes = HOME_DIRS
            .into_iter()
            .filter(move |_| hides_homes)
            .map(|dir| (dir.into(), "ProtectHome"));
        let temps = TEMP_DIRS
            .into_iter()
            .filter(|_| self.is_on("PrivateTmp"))
            .map(|dir| (dir.into(), "PrivateTmp"));
        homes
            .chain(temps)
            .chain(self.paths("InaccessiblePaths").map(|dir| (dir, "InaccessiblePaths")))
    }

    /// The paths in a list. Of a mount, which reads `SOURCE:TARGET:OPTIONS`, it gives the target.
    fn paths(&self, key: &str) -> impl Iterator<Item = PathBuf> + use<> {
        self.list(key).into_iter().map(|word| {
            let path = word.trim_start_matches(['-', '+']);
            path.split(':').nth(1).unwrap_or(path).into()
        })
    }
}

fn is_within(path: &Path, dir: &Path) -> bool {
    real_path(path).starts_with(real_path(dir))
}
