//! Seeing what the broker will see when systemd runs it.
//!
//! A unit gives the broker its own user, flags, variables and working directory, takes away its
//! capabilities, and hides most files or makes them read-only. So a check that passes in a shell says
//! little. There are two ways to do better:
//!
//! - Root can have systemd run the checks inside the unit's sandbox: see `rerun.rs`.
//! - Anyone can read the unit's files, and apply the commonest restrictions: see `sandbox.rs`.

mod rerun;
mod sandbox;
mod syntax;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Finding;
use crate::base::config::read_small_file;

/// The name of the unit that the package installs.
pub const PACKAGED_UNIT: &str = "sapwood";
/// The name of the findings about a unit.
const CHECK: &str = "unit";
/// Where systemd looks for a system unit and its drop-ins, strongest first.
const UNIT_DIRS: [&str; 7] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
/// The settings that have systemd make a directory for the service, and where it makes each.
const OWN_DIRS: [(&str, &str); 4] = [
    ("StateDirectory", "/var/lib"),
    ("CacheDirectory", "/var/cache"),
    ("LogsDirectory", "/var/log"),
    ("RuntimeDirectory", "/run"),
];

/// A systemd service that runs `sapwood serve`.
pub struct Unit {
    /// With `.service`.
    name: String,
    /// The settings in `[Service]`, from the unit's file and then from its drop-ins. Their
    /// specifiers are resolved.
    settings: Vec<(String, String)>,
    /// The path by which the unit runs sapwood.
    program: String,
    /// The words that follow `serve`.
    pub arguments: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum UnitError {
    #[error("there is no systemd unit {0:?}; `systemctl list-unit-files` shows their names")]
    Missing(String),
    #[error("cannot read {0:?}: {1}; check as root")]
    Unreadable(PathBuf, io::Error),
    #[error("the unit {0:?} does not run `sapwood serve`; give one that does")]
    NotABroker(String),
}

impl Unit {
    /// Reads the unit's files, as `systemctl daemon-reload` would. systemd need not be running.
    pub fn load(name: &str) -> Result<Self, UnitError> {
        let stem = name.strip_suffix(".service").unwrap_or(name);
        let name = format!("{stem}.service");
        let mut settings = Vec::new();
        for path in files_of(stem).ok_or_else(|| UnitError::Missing(name.clone()))? {
            let bytes =
                read_small_file(&path).map_err(|error| UnitError::Unreadable(path, error))?;
            settings.extend(syntax::service_settings(&String::from_utf8_lossy(&bytes), stem));
        }
        let mut unit = Self { name, settings, program: String::new(), arguments: Vec::new() };
        let command = syntax::expand(unit.list("ExecStart"), &unit.variables());
        // Another program, such as `numactl`, may come first.
        let Some(serve @ 1..) = command.iter().position(|word| word == "serve") else {
            return Err(UnitError::NotABroker(unit.name));
        };
        unit.program = command[serve - 1].trim_start_matches(['@', '-', ':', '+', '!']).into();
        unit.arguments = command[serve + 1..].into();
        Ok(unit)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The variables that the unit sets, less those in any file that this user cannot read.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let assignments = self.list("Environment");
        let pairs = assignments.iter().filter_map(|assignment| assignment.split_once('='));
        let state_dirs =
            self.list("StateDirectory").into_iter().map(|dir| format!("/var/lib/{dir}"));
        let mut variables = BTreeMap::from([
            ("CREDENTIALS_DIRECTORY".into(), format!("/run/credentials/{}", self.name)),
            ("STATE_DIRECTORY".into(), Vec::from_iter(state_dirs).join(":")),
        ]);
        variables.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        for path in self.list("EnvironmentFile") {
            let bytes = read_small_file(path.trim_start_matches('-').as_ref()).unwrap_or_default();
            variables.extend(syntax::environment_file(&String::from_utf8_lossy(&bytes)));
        }
        variables
    }

    /// The directory from which the broker takes a relative path.
    pub fn working_dir(&self) -> &Path {
        let dir = self.value("WorkingDirectory").map(|dir| dir.trim_start_matches('-'));
        dir.unwrap_or("/").as_ref()
    }

    /// Whether `path` is in a directory that the next start will create, or will take from root for
    /// the broker's user, as it does with a disk that has just been mounted.
    pub(super) fn will_prepare(&self, path: &Path) -> bool {
        let is_unprepared = |dir: &Path| match dir.metadata() {
            Ok(metadata) => metadata.uid() == 0 && self.user().is_some(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        self.own_dirs().any(|dir| path.starts_with(&dir) && is_unprepared(&dir))
    }

    /// The finding that says how the unit was taken into account, if its sandbox was not entered.
    pub(super) fn outside_finding(&self) -> Finding {
        Finding::ok(CHECK, format!("{}, checked against its files", self.name))
    }

    /// The broker's user, unless that is root.
    fn user(&self) -> Option<&str> {
        self.value("User").filter(|user| !matches!(*user, "root" | "0"))
    }

    /// The directories that systemd makes for the broker. A name may be followed by `:LINK`.
    fn own_dirs(&self) -> impl Iterator<Item = PathBuf> {
        OWN_DIRS.into_iter().flat_map(|(key, base)| {
            let in_base =
                move |word: String| Path::new(base).join(word.split(':').next().unwrap_or(""));
            self.list(key).into_iter().map(in_base)
        })
    }

    fn is_on(&self, key: &str) -> bool {
        let is_yes = |value: &str| matches!(&*value.to_lowercase(), "1" | "yes" | "true" | "on");
        self.value(key).is_some_and(is_yes)
    }

    /// The value of a setting that has one, which the last assignment gives.
    fn value(&self, key: &str) -> Option<&str> {
        let (_, value) = self.settings.iter().rfind(|(name, _)| name == key)?;
        Some(value.as_str()).filter(|value| !value.is_empty())
    }

    /// The words of a setting that is a list. Each assignment adds to it, and an empty one clears
    /// it.
    fn list(&self, key: &str) -> Vec<String> {
        let mut words = Vec::new();
        for (_, value) in self.settings.iter().filter(|(name, _)| name == key) {
            if value.is_empty() {
                words.clear();
            }
            words.extend(syntax::words(value));
        }
        words
    }
}

/// The file of the service `stem`, and then its drop-ins in the order in which they apply.
fn files_of(stem: &str) -> Option<Vec<PathBuf>> {
    let mut names = vec![format!("{stem}.service")];
    names.extend(stem.split_once('@').map(|(template, _)| format!("{template}@.service")));
    let in_each_dir = |name: &String| UNIT_DIRS.map(|dir| Path::new(dir).join(name));
    let file = names.iter().flat_map(in_each_dir).find(|path| path.exists())?;

    // Drop-ins apply in the order of their names, and the strongest of each name hides the others.
    let mut drop_ins = BTreeMap::new();
    for name in names.iter().map(String::as_str).chain(["service"]) {
        let dirs = in_each_dir(&format!("{name}.d"));
        for entry in dirs.iter().flat_map(|dir| dir.read_dir()).flatten().flatten() {
            if entry.path().extension().is_some_and(|extension| extension == "conf") {
                drop_ins.entry(entry.file_name()).or_insert(entry.path());
            }
        }
    }
    Some([file].into_iter().chain(drop_ins.into_values()).collect())
}
