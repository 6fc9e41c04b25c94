//! Collecting settings from their sources, and checking each against the table.
//!
//! A later entry replaces an earlier one, so callers read the file, then the environment, then
//! flags.

use std::fmt;
use std::path::Path;

use super::kind::list;
use super::properties::SyntaxError;
use super::table::Setting;
use super::{
    ConfigEntry, ConfigError, ConfigValues, Origin, Result, Review, properties, read_small_file,
    table, unknown_keys,
};

/// A broker's settings, by the names in `docs/configuration.md`. They are checked when the broker
/// starts.
#[derive(Clone, Default)]
pub struct Config {
    /// The entries so far, which have not been checked.
    pub(super) entries: ConfigValues,
    /// Has the lines and the variables that could not be made into entries.
    review: Review,
}

/// Shows only the names, since a value may be a secret.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.entries.all().map(|entry| &entry.key)).finish()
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

    /// Sets `key` as `origin` gives it, replacing any earlier value.
    pub(crate) fn insert(&mut self, key: &str, value: &str, origin: Origin) {
        let mut entry = ConfigEntry::new(key.trim(), value.trim(), origin);
        if entry.origin == Origin::Flag("--listen")
            && let Some(name) = self.first_client_listener()
        {
            // The flag moves a listener. It keeps its name, and with that its TLS and SASL.
            let named = |item: &str| {
                if item.contains("://") { item.into() } else { format!("{name}://{item}") }
            };
            entry.value = Vec::from_iter(entry.items().map(named)).join(",");
        }
        self.entries.add(entry);
    }

    /// The name of the first listener that is not a KRaft controller's.
    fn first_client_listener(&self) -> Option<&str> {
        let items = |key| list(self.entries.given(key).unwrap_or_default());
        let controllers = || items("controller.listener.names");
        let listeners = items("listeners").filter_map(|item| item.split_once("://"));
        let mut names = listeners.map(|(name, _)| name.trim());
        names.find(|name| !controllers().any(|controller| controller.eq_ignore_ascii_case(name)))
    }

    /// Reads a file whose entries will not all be checked, such as a client's. It fails with every
    /// bad line.
    pub(crate) fn read_file(&mut self, path: &Path) -> Result<()> {
        self.read_broker_file(path)?;
        self.review.verdict()
    }

    /// Like [`Self::read_properties`], for the file at `path`.
    pub(crate) fn read_broker_file(&mut self, path: &Path) -> Result<()> {
        let bytes = read_small_file(path)
            .map_err(|error| ConfigError::Unreadable { path: path.into(), error: error.into() })?;
        self.read_properties(&bytes, path)
    }

    /// Reads the contents of a properties file, and fails only if they are not text. Bad lines are
    /// reported when the settings are checked. `path` is only for errors.
    pub(crate) fn read_properties(&mut self, bytes: &[u8], path: &Path) -> Result<()> {
        let at = |line| Origin::File { path: path.into(), line };
        let refusal =
            |bad: SyntaxError| ConfigError::Syntax { origin: at(bad.line), problem: bad.problem };
        for parsed in properties::parse_each(bytes).map_err(refusal)? {
            match parsed {
                Ok(found) => self.insert(&found.key, &found.value, at(found.line)),
                Err(bad) => self.review.discard(&bad.key, refusal(bad.error)),
            }
        }
        Ok(())
    }

    /// Keeps a mistake in one of the sources, to be reported when the settings are checked.
    pub(crate) fn refuse(&mut self, error: ConfigError) {
        self.review.refuse(error);
    }

    /// The entries as they are, less each fallback whose setting is given under another name.
    pub(super) fn unchecked(&self) -> ConfigValues {
        let is_fallback = |entry: &ConfigEntry| matches!(entry.origin, Origin::Fallback(_));
        let mut values = ConfigValues::default();
        for entry in self.entries.all() {
            if !is_fallback(entry) || self.entries.under_any_name(&entry.key).all(is_fallback) {
                values.add(entry.clone());
            }
        }
        values
    }

    /// Checks each entry against the table. Returns those that pass, with their values normalised.
    pub(super) fn check(&self) -> (ConfigValues, Review) {
        let mut review = self.review.clone();
        let mut values = ConfigValues::default();
        let mut without_effect = Vec::new();
        let given = self.unchecked();
        for entry in given.all() {
            let setting = table::find(&entry.key);
            let accepted = match setting {
                Some(setting) => check_value(entry, setting, &given)
                    .map_err(|error| review.discard(setting.name, error))
                    .ok(),
                None => unknown_keys::check(entry, &mut review).then(|| entry.clone()),
            };
            let Some(accepted) = accepted else { continue };
            if setting.is_none_or(|setting| setting.effect.is_none()) {
                without_effect.push(entry.key.as_str());
            }
            values.add(accepted);
        }
        if !without_effect.is_empty() {
            let names = without_effect.join(", ");
            let warning = format!("these settings have no effect here: {}", names.escape_debug());
            review.warnings.push(warning);
        }
        (values, review)
    }
}

/// Returns `entry` with its value in normal form. `given` has all the entries.
fn check_value(
    entry: &ConfigEntry,
    setting: &Setting,
    given: &ConfigValues,
) -> Result<ConfigEntry> {
    let hint = if entry.value.contains('#') { " (a comment needs its own line)" } else { "" };
    let invalid = || entry.invalid(format!("expected {}{hint}", setting.kind));
    let value = setting.kind.normalise(&entry.value).ok_or_else(invalid)?;
    let checked = ConfigEntry { value, ..entry.clone() };
    check_not_shadowed(&checked, given).map(|()| checked)
}

/// Where a setting has several names, the first that is given counts, as in Kafka, whichever source
/// has it. That would let a file quietly beat a variable or a flag, so such a pair is refused.
fn check_not_shadowed(entry: &ConfigEntry, given: &ConfigValues) -> Result<()> {
    match given.under_any_name(&entry.key).next() {
        Some(ConfigEntry { key, origin, .. }) if origin.strength() < entry.origin.strength() => {
            let remedy = "give it under that name, or remove one of the two";
            Err(entry.error(format!("would be overridden by {key} in {origin}; {remedy}")))
        }
        _ => Ok(()),
    }
}
