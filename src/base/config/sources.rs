//! Collecting settings from their sources, and checking each against the table.
//!
//! A later entry replaces an earlier one, so callers read the file, then the environment, then
//! flags.

use std::fmt;
use std::path::Path;

use super::kind::list;
use super::{
    ConfigEntry, ConfigError, ConfigValues, Origin, Result, properties, read_small_file, table,
    unknown_keys,
};

/// A broker's settings, by the names in `docs/configuration.md`. They are checked when the broker
/// starts.
#[derive(Clone, Default)]
pub struct Config {
    /// The entries so far, which have not been checked.
    pub(super) entries: ConfigValues,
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

    pub(crate) fn read_file(&mut self, path: &Path) -> Result<()> {
        let bytes = read_small_file(path)
            .map_err(|error| ConfigError::Unreadable { path: path.into(), error: error.into() })?;
        self.read_properties(&bytes, path)
    }

    /// Reads the contents of a properties file. `path` is only for errors.
    pub(crate) fn read_properties(&mut self, bytes: &[u8], path: &Path) -> Result<()> {
        let at = |line| Origin::File { path: path.into(), line };
        let properties = properties::parse(bytes)
            .map_err(|bad| ConfigError::Syntax { origin: at(bad.line), problem: bad.problem })?;
        properties.iter().for_each(|found| self.insert(&found.key, &found.value, at(found.line)));
        Ok(())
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

    /// Checks each entry against the table, and normalises its value. What is merely odd goes to
    /// `warnings`.
    pub(super) fn check(&self, warnings: &mut Vec<String>) -> Result<ConfigValues> {
        let mut values = ConfigValues::default();
        let mut without_effect = Vec::new();
        let given = self.unchecked();
        for entry in given.all() {
            let mut checked = entry.clone();
            let setting = table::find(&entry.key);
            if let Some(table::Setting { kind, .. }) = setting {
                let has_comment = entry.value.contains('#');
                let hint = if has_comment { " (a comment needs its own line)" } else { "" };
                let invalid = || entry.invalid(format!("expected {kind}{hint}"));
                checked.value = kind.normalise(&entry.value).ok_or_else(invalid)?;
                check_not_shadowed(&checked, &given)?;
            } else if let Some(warning) = unknown_keys::check(entry)? {
                warnings.push(warning);
                continue;
            }
            if setting.is_none_or(|setting| setting.effect.is_none()) {
                without_effect.push(entry.key.as_str());
            }
            values.add(checked);
        }
        if !without_effect.is_empty() {
            let names = without_effect.join(", ");
            warnings.push(format!("these settings have no effect here: {}", names.escape_debug()));
        }
        Ok(values)
    }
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
