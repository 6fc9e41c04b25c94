//! Where settings come from, and which source wins.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::foreign::{self, Foreign};
use super::kind::list;
use super::{ConfigError, Given, properties, read_small_file, table};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File {
        path: PathBuf,
        line: usize,
    },
    Environment(String),
    /// A variable that counts only if nothing else gives the setting, such as the image's own.
    Fallback(String),
    Flag(&'static str),
    Program,
    Import,
    Default,
}

impl Origin {
    /// A stronger source beats a weaker one.
    fn strength(&self) -> u8 {
        match self {
            Self::Default | Self::Import | Self::Fallback(_) => 0,
            Self::File { .. } => 1,
            Self::Environment(_) => 2,
            Self::Flag(_) | Self::Program => 3,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{} line {line}", path.display()),
            Self::Environment(name) | Self::Fallback(name) => write!(f, "${}", name.escape_debug()),
            Self::Flag(flag) => f.write_str(flag),
            Self::Program => f.write_str("Config::set"),
            Self::Import => f.write_str("the settings that came with the data"),
            Self::Default => f.write_str("the default"),
        }
    }
}

/// A broker's settings, by the names in `docs/configuration.md`. They are checked when the broker
/// starts.
#[derive(Clone, Default)]
pub struct Config {
    entries: BTreeMap<String, Given>,
}

/// Names only: a value may be a secret.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.entries.keys()).finish()
    }
}

impl Config {
    /// Every setting at its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `key`, replacing any earlier value.
    #[must_use]
    pub fn set(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.insert(key, &value.to_string(), Origin::Program);
        self
    }

    pub(crate) fn insert(&mut self, key: &str, value: &str, origin: Origin) {
        let (key, mut value) = (key.trim().to_owned(), value.trim().to_owned());
        if origin == Origin::Flag("--listen")
            && let Some(name) = self.first_listener()
        {
            // It moves a listener, and must not take its guards away.
            let named =
                |it: &str| if it.contains("://") { it.into() } else { format!("{name}://{it}") };
            value = Vec::from_iter(list(&value).map(named)).join(",");
        }
        if let Some((listener, setting)) = table::of_listener(&key) {
            self.entries.retain(|key, _| !names_own(key, listener, setting.name));
        }
        self.entries.insert(key.clone(), Given { key, value, origin });
    }

    /// The name of the first that is for clients.
    fn first_listener(&self) -> Option<&str> {
        let items = |key| self.entries.get(key).into_iter().flat_map(Given::items);
        let mut names = items("listeners").filter_map(|it| Some(it.split_once("://")?.0.trim()));
        names.find(|name| {
            !items("controller.listener.names").any(|it| it.eq_ignore_ascii_case(name))
        })
    }

    pub(crate) fn read_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let bytes = read_small_file(path)
            .map_err(|error| ConfigError::Unreadable { path: path.into(), error })?;
        self.read_properties(&bytes, path)
    }

    pub(crate) fn read_properties(&mut self, bytes: &[u8], path: &Path) -> Result<(), ConfigError> {
        let origin = |line| Origin::File { path: path.into(), line };
        let properties = properties::parse(bytes).map_err(|bad| ConfigError::Syntax {
            origin: origin(bad.line),
            problem: bad.problem,
        })?;
        properties.iter().for_each(|it| self.insert(&it.key, &it.value, origin(it.line)));
        Ok(())
    }

    pub(super) fn given(&self, key: &str) -> Option<&Given> {
        self.entries.get(key)
    }

    /// Whether `entry` is a fallback for a setting that is given under another of its names.
    fn is_needless_fallback(&self, entry: &Given) -> bool {
        let is_fallback = |it: &Given| matches!(it.origin, Origin::Fallback(_));
        let names = table::names_of(&entry.key);
        is_fallback(entry)
            && names.iter().filter_map(|it| self.given(it)).any(|it| !is_fallback(it))
    }

    pub(super) fn unchecked(&self) -> Values {
        let needed = self.entries.iter().filter(|(_, it)| !self.is_needless_fallback(it));
        Values { entries: needed.map(|(key, it)| (key.clone(), it.clone())).collect() }
    }

    /// Checks each entry against the table. What is merely odd goes to `warnings`.
    pub(super) fn check(&self, warnings: &mut Vec<String>) -> Result<Values, ConfigError> {
        let mut values = Values::default();
        let mut without_effect = Vec::new();
        let given = self.unchecked();
        for (key, entry) in &given.entries {
            let origin = entry.origin.clone();
            let mut entry = entry.clone();
            if let Some(setting) = table::find(key) {
                entry.value = setting.kind.normalise(&entry.value).ok_or_else(|| {
                    let hint = if entry.value.contains('#') {
                        " (a comment needs its own line)"
                    } else {
                        ""
                    };
                    entry.error(format!("is not valid: expected {}{hint}", setting.kind))
                })?;
                if setting.effect.is_none() {
                    without_effect.push(key.as_str());
                }
                given.check_not_shadowed(&entry)?;
            } else {
                match foreign::classify(key, &entry.value) {
                    Foreign::Meaningless => without_effect.push(key),
                    Foreign::Insecure => {
                        return Err(ConfigError::Insecure { origin, key: key.clone() });
                    }
                    Foreign::Misspelt { meant } => {
                        let problem = foreign::describe_unknown(key, Some(meant));
                        return Err(ConfigError::Unknown { origin, problem });
                    }
                    Foreign::OfTopic { meant } => {
                        let problem = format!("{key} is a topic's setting; did you mean {meant}?");
                        return Err(ConfigError::Unknown { origin, problem });
                    }
                    Foreign::Unknown { meant } => {
                        let problem = foreign::describe_unknown(key, meant);
                        if matches!(origin, Origin::Flag(_) | Origin::Program) {
                            return Err(ConfigError::Unknown { origin, problem });
                        }
                        // It may be a plug-in's, in a file that works on Kafka.
                        warnings.push(format!("{origin}: {problem}"));
                        continue;
                    }
                }
            }
            values.entries.insert(key.clone(), entry);
        }
        if !without_effect.is_empty() {
            let names = without_effect.join(", ");
            warnings.push(format!("these settings have no effect here: {}", names.escape_debug()));
        }
        Ok(values)
    }
}

/// The settings that were given, each known to be of its kind.
#[derive(Clone, Default)]
pub struct Values {
    entries: BTreeMap<String, Given>,
}

/// The settings as one listener has them: its own, else the broker's.
#[derive(Clone, Copy)]
pub(super) struct Scoped<'a> {
    pub values: &'a Values,
    listener: &'a str,
}

impl Scoped<'_> {
    pub fn is_own(key: &str) -> bool {
        table::of_listener(key).is_some()
    }

    /// An empty value counts as none.
    pub fn given(self, key: &str) -> Option<Given> {
        let is_own = |it: &&Given| names_own(&it.key, self.listener, key);
        let found = self.values.all().find(is_own).or(self.values.entries.get(key));
        found.filter(|it| !it.value.is_empty()).cloned()
    }

    pub fn or_default(self, key: &str) -> Given {
        let default = table::broker(key).and_then(|it| it.default).unwrap_or_default();
        self.given(key).unwrap_or(Given {
            key: key.into(),
            value: default.into(),
            origin: Origin::Default,
        })
    }
}

/// Whether `key` is this listener's own form of `setting`.
fn names_own(key: &str, listener: &str, setting: &str) -> bool {
    table::of_listener(key)
        .is_some_and(|(named, it)| it.name == setting && is_same_listener(named, listener))
}

/// A variable's name has `_` for whatever stands between the words.
pub(super) fn is_same_listener(one: &str, other: &str) -> bool {
    one.replace(['_', '-'], ".").eq_ignore_ascii_case(&other.replace(['_', '-'], "."))
}

impl Values {
    pub(super) fn all(&self) -> impl Iterator<Item = &Given> {
        self.entries.values()
    }

    /// Of a setting's names the first that is given counts, as in Kafka, whichever source has it.
    /// That would let a file quietly beat a variable or a flag.
    fn check_not_shadowed(&self, entry: &Given) -> Result<(), ConfigError> {
        match table::names_of(&entry.key).into_iter().find_map(|it| self.entries.get(it)) {
            Some(Given { key, origin, .. }) if origin.strength() < entry.origin.strength() => {
                Err(entry.error(format!(
                    "would be overridden by {key} in {origin}; give it under that name, or remove \
                     one of the two"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn add(&mut self, given: Given) {
        self.entries.insert(given.key.clone(), given);
    }

    pub(super) fn of_listener<'a>(&'a self, listener: &'a str) -> Scoped<'a> {
        Scoped { values: self, listener }
    }

    /// The value that was given, if any.
    pub fn given(&self, key: &str) -> Option<&str> {
        self.entries.get(key).map(|entry| entry.value.as_str())
    }

    /// The value that was given, else the default, if there is one.
    pub(super) fn optional<T: FromStr>(&self, key: &str) -> Option<T> {
        let setting = table::broker(key).expect("the name is in the table");
        self.given(key).or(setting.default)?.parse().ok()
    }

    pub(super) fn get<T: FromStr>(&self, key: &str) -> T {
        self.optional(key).expect("the setting has a default and was checked against its kind")
    }

    /// The names of the variables of Kafka's images that a setting was taken from.
    pub fn kafka_variables(&self) -> BTreeSet<&str> {
        let applied = self.all().filter(|it| table::find(&it.key).is_some());
        let names = applied.filter_map(|it| match &it.origin {
            Origin::Environment(name) if !name.starts_with("SAPWOOD_") => Some(name.as_str()),
            _ => None,
        });
        names.collect()
    }

    pub(super) fn origin(&self, key: &str) -> &Origin {
        self.entries.get(key).map_or(&Origin::Default, |entry| &entry.origin)
    }

    /// An error that names `key`, its value and where it was set.
    pub fn error(&self, key: &str, problem: impl Into<String>) -> ConfigError {
        self.setting(key).error(problem)
    }

    pub(super) fn setting(&self, key: &str) -> Given {
        let value = self.given(key).map(Into::into).or_else(|| self.optional(key));
        Given {
            key: key.into(),
            value: value.unwrap_or_default(),
            origin: self.origin(key).clone(),
        }
    }
}
